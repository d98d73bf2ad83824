"""Label Studio's JSON and JSON-MIN exports, and its target storage: regions in percent."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from slidewise.core.errors import InputError
from slidewise.core.storage.reading import parse_json, read_text

from ..inputs.images import IMAGE_SUFFIXES, read_image_size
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
    parse_points,
)

_LABEL_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "labels")
_UNBOXED_KEYS = {"brushlabels": "brush", "keypointlabels": "keypoint"}
_EXPORT_KEY = re.compile(r'"(original_width|from_name|rectanglelabels)"\s*:')

_Region = dict[str, Any]


def read_label_studio(files: list[Path], directory: LabelDirectory) -> RawLabels | None:
    """The labels in those of `files` that are Label Studio exports, or None if there is none.

    A task that nobody has annotated, or that was skipped, is left out.
    """
    raw = RawLabels("Label Studio")
    for file in files:
        text = read_text(file, MAX_LABEL_BYTES)
        if not _EXPORT_KEY.search(text):
            continue
        images = []
        for number, task in enumerate(_list_tasks(parse_json(text, str(file)), file), 1):
            location = f"{file}, task {number}"
            if (regions := _get_regions(task, location)) is not None:
                path = directory.locate_image(_get_image_name(task, location), file)
                images.append(_parse_regions(path, regions, location))
        raw.add_file(file, images)
    return raw if raw.files else None


def _list_tasks(document: object, file: Path) -> list[dict[str, Any]]:
    """Target storage has a file for each task, or for each annotation with its task inside."""
    if isinstance(document, dict):
        if isinstance(task := document.get("task"), dict):
            return [task | {"annotations": [document]}]
        return [document] if "data" in document else []
    return get_records({"tasks": document}, "tasks", file)


def _get_image_name(task: dict[str, Any], location: str) -> str:
    """The field's name is whatever the labelling configuration chose."""
    data = task["data"] if isinstance(task.get("data"), dict) else task
    for value in (data.get("image"), *data.values()):
        if isinstance(value, str) and any(
            PurePosixPath(unquote(part)).suffix.lower() in IMAGE_SUFFIXES
            for part in value.split("?")
        ):
            return value
    raise InputError(f'{location}: has no image path in "data"; export it again as JSON')


def _get_regions(task: dict[str, Any], location: str) -> list[_Region] | None:
    if "data" not in task:  # JSON-MIN
        if not task.get("annotation_id", True):
            return None
        lists = [value for value in task.values() if isinstance(value, list)]
        return [item for items in lists for item in items if isinstance(item, dict)]
    key = "completions" if "completions" in task else "annotations"  # before version 1.0
    annotations = get_records(task, key, location)
    completed = [item for item in annotations if not item.get("was_cancelled")]
    if not completed:
        return None
    chosen = next((item for item in completed if item.get("ground_truth")), completed[-1])
    regions: dict[str, _Region] = {}
    # With separate <Rectangle> and <Labels> tags, a region is two results that share an id.
    for index, result in enumerate(get_records(chosen, "result", location)):
        if isinstance(value := result.get("value"), dict):
            regions.setdefault(str(result.get("id", index)), {}).update(result, **value)
    return list(regions.values())


def _parse_regions(path: Path, regions: list[_Region], location: str) -> ImageAnnotations:
    image = ImageAnnotations(path)
    for region in regions:
        if not ("points" in region or "height" in region or "radiusX" in region):
            for key in _UNBOXED_KEYS.keys() & region.keys():
                image.unboxed |= dict.fromkeys(_get_categories(region, [key]), _UNBOXED_KEYS[key])
            continue
        size = parse_image_size(region.get("original_width"), region.get("original_height"))
        image.size = image.size or size or read_image_size(path)
        box = _parse_shape(region, image.size, location)
        image.annotations += [Annotation(box, c) for c in _get_categories(region, _LABEL_KEYS)]
    return image


def _get_categories(region: _Region, keys: Iterable[str]) -> list[Category]:
    names = next((region[key] for key in keys if region.get(key)), "")
    names = names if isinstance(names, list) else [names]
    return [Category(None, str(name).strip()) for name in names]


def _parse_shape(region: _Region, size: tuple[int, int], location: str) -> Box:
    def to_pixels(percentages: list[float]) -> list[float]:
        return [value * size[index % 2] / 100 for index, value in enumerate(percentages)]

    if "points" in region:
        return enclose_points(to_pixels(parse_points(region["points"], location)), location)
    is_ellipse = "radiusX" in region
    keys = ("x", "y", "radiusX", "radiusY") if is_ellipse else ("x", "y", "width", "height")
    x, y, dx, dy = to_pixels(parse_coordinates([region.get(key) for key in keys], location))
    (degrees,) = parse_coordinates([region.get("rotation") or 0], location)
    if is_ellipse:
        return enclose_rotated_box((x - dx, y - dy, x + dx, y + dy), degrees, ellipse=True)
    return enclose_rotated_box((x, y, x + dx, y + dy), degrees, pivot=(x, y))
