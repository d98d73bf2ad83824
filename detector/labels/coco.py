"""COCO labels: one JSON file that lists images, categories and annotations."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from slidewise.core.errors import InputError
from slidewise.core.storage.reading import parse_json, read_text

from .pairing import LabelDirectory
from .raw import (
    MAX_LABEL_BYTES,
    Annotation,
    Box,
    Category,
    ImageAnnotations,
    RawLabels,
    enclose_points,
    enclose_rotated_box,
    get_records,
    parse_coordinates,
    parse_image_size,
)

JSON_SUFFIXES = (".json", ".json.gz")
IMAGE_DIRECTORY_KEY = "image_directory"  # in the "info" of our own output; relative to the file

# What COCO's own layout keeps beside instances_*.json, for the same images.
_OTHER_TASKS = ("captions_", "image_info_", "person_keypoints_", "panoptic_", "stuff_")
_MAX_FRACTION = 1.5
_MAX_OVERSHOOT = 0.05  # of the image's size; a box that leaves it by more is suspect


def read_coco(files: list[Path], directory: LabelDirectory) -> RawLabels | None:
    """The labels in those of `files` that are COCO data sets, or None if there is none."""
    instance_files = [file for file in files if not file.name.lower().startswith(_OTHER_TASKS)]
    if 0 < len(instance_files) < len(files) and (raw := read_coco(instance_files, directory)):
        return raw
    raw, without_boxes = RawLabels("COCO"), []
    for file in files:
        if (document := _read_document(file)) is None:
            continue
        annotations = get_records(document, "annotations", file)
        if any("bbox" in item or "segmentation" in item for item in annotations):
            _add_document(raw, document, file, directory)
        else:
            without_boxes.append((file, document))
    labelled = {image.path for image in raw.images}
    for file, document in without_boxes:
        if document.get("annotations") == []:  # empty scenes, unless it only lists images again
            images = _read_images(document, file, directory)
            if labelled.isdisjoint(image.path for image in images.values()):
                _add_document(raw, document, file, directory)
    if without_boxes and not raw.files:
        raise InputError(
            f'{without_boxes[0][0]}: has no "annotations" with a "bbox"; name the instances file'
        )
    return raw if raw.files else None


def parse_bbox(record: dict[str, Any], location: str) -> Box:
    """An annotation's or a result's box, as x0 y0 x1 y1."""
    bbox = record.get("bbox")
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise InputError(f'{location}: needs "bbox": [x, y, width, height]; export it with boxes')
    x, y, width, height = parse_coordinates(bbox, location)
    return x, y, x + width, y + height


def normalise_id(value: object) -> str:
    """Tools write the same id as 7, 7.0 or "7"."""
    return str(value).removesuffix(".0")


def parse_category(class_id: object, name: object) -> Category:
    key = normalise_id(class_id)
    if key.isdecimal() and len(key) < 19:
        return Category(int(key), str(name or "").strip())
    return Category(None, str(name or key).strip())


def _read_document(file: Path) -> dict[str, Any] | None:
    text = read_text(file, MAX_LABEL_BYTES)
    if text[:100].lstrip().startswith("[") or not ('"images"' in text or '"annotations"' in text):
        return None
    document = parse_json(text, str(file))
    return document if isinstance(document, dict) and "images" in document else None


def _add_document(
    raw: RawLabels, document: dict[str, Any], file: Path, directory: LabelDirectory
) -> None:
    categories = {
        normalise_id(item.get("id")): parse_category(item.get("id"), item.get("name"))
        for item in get_records(document, "categories", file)
    }
    images = _read_images(document, file, directory)
    for number, item in enumerate(get_records(document, "annotations", file), 1):
        location = f"{file}, annotation {number}"
        image = images.get(normalise_id(item.get("image_id")))
        if image is None:
            raise InputError(
                f'{location}: image_id {item.get("image_id")} is not in "images"; add it'
            )
        class_id = item.get("category_id", 1)
        category = categories.get(normalise_id(class_id)) or parse_category(class_id, "")
        ignore = any(item.get(key) not in (None, 0, "0", "") for key in ("iscrowd", "ignore"))
        image.annotations.append(Annotation(_parse_shape(item, location), category, ignore))
    _check_box_convention(list(images.values()), file)
    raw.add_file(file, list(images.values()))
    raw.categories += categories.values()


def _read_images(
    document: dict[str, Any], file: Path, directory: LabelDirectory
) -> dict[str, ImageAnnotations]:
    info = document.get("info")
    stated = info.get(IMAGE_DIRECTORY_KEY) if isinstance(info, dict) else None
    bases = [Path(os.path.normpath(file.parent / stated))] if isinstance(stated, str) else []
    images: dict[str, ImageAnnotations] = {}
    for number, item in enumerate(get_records(document, "images", file), 1):
        name, image_id = item.get("file_name"), item.get("id")
        if not isinstance(name, str) or not isinstance(image_id, int | float | str):
            raise InputError(f'{file}: image {number} needs an "id" and a "file_name"; add them')
        if (key := normalise_id(image_id)) in images:
            raise InputError(f"{file}: two images have the id {image_id}; make the ids unique")
        images[key] = ImageAnnotations(
            directory.locate_image(name, file, bases),
            size=parse_image_size(item.get("width"), item.get("height")),
            id=key if isinstance(image_id, float) else image_id,
        )
    return images


def _parse_shape(item: dict[str, Any], location: str) -> Box:
    """The box around an annotation, which may be an outline or one of CVAT's rotated boxes."""
    outlines, attributes = item.get("segmentation"), item.get("attributes")
    if item.get("bbox") in (None, [], [0] * 4) and isinstance(outlines, list) and outlines:
        values = [v for part in outlines for v in (part if isinstance(part, list) else [part])]
        return enclose_points(parse_coordinates(values, location), location)
    box = parse_bbox(item, location)
    if isinstance(attributes, dict) and isinstance(attributes.get("rotation"), int | float):
        return enclose_rotated_box(box, parse_coordinates([attributes["rotation"]], location)[0])
    return box


def _check_box_convention(images: list[ImageAnnotations], file: Path) -> None:
    """Refuse a file whose every "bbox" holds fractions or corners."""
    rows = [
        (*annotation.box, *(image.size or (np.inf, np.inf)))
        for image in images
        for annotation in image.annotations
    ]
    if not rows:
        return
    starts, ends, sizes = np.hsplit(np.array(rows), 3)
    last_pairs = ends - starts  # the third and fourth values as written
    if 0 < max(starts.max(), last_pairs.max()) <= _MAX_FRACTION and sizes.min() > 8:
        raise InputError(
            f'{file}: every "bbox" value is at most {_MAX_FRACTION:g}, so they are fractions; '
            "write [x, y, width, height] in pixels"
        )
    max_ends = sizes * (1 + _MAX_OVERSHOOT)
    fits_as_corners = ((last_pairs > starts) & (last_pairs <= sizes + 1)).all()
    if fits_as_corners and (overshoots := (ends > max_ends).any(axis=1)).mean() >= 0.2:
        raise InputError(
            f"{file}: {overshoots.sum():,} of {len(rows):,} boxes leave their image, and all "
            'would fit as corners; write each "bbox" as [x, y, width, height], not [x0, y0, x1, y1]'
        )
