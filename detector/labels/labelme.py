"""LabelMe labels: a JSON file for each image, with shapes in pixels."""

import math
from pathlib import Path
from typing import Any

from slidewise.core.storage.reading import parse_json, read_text

from .pairing import LabelDirectory
from .raw import (
    MAX_LABEL_BYTES,
    Annotation,
    Category,
    ImageAnnotations,
    RawLabels,
    enclose_points,
    get_records,
    merge_parts,
    parse_image_size,
    parse_points,
)

_SHAPES_WITHOUT_AREA = ("point", "points", "line", "linestrip")


def read_labelme(files: list[Path], directory: LabelDirectory) -> RawLabels | None:
    """The labels in those of `files` that LabelMe wrote, or None if there is none."""
    raw, orphans = RawLabels("LabelMe"), []
    for file in files:
        text = read_text(file, MAX_LABEL_BYTES)
        document = parse_json(text, str(file)) if '"shapes"' in text else None
        if not isinstance(document, dict):
            continue
        shapes = get_records(document, "shapes", file)
        annotations = _parse_shapes(shapes, file)
        name = str(document.get("imagePath") or "")
        path = directory.find_image_for_label(file, name)
        size = parse_image_size(document.get("imageWidth"), document.get("imageHeight"))
        image = ImageAnnotations(
            path or directory.locate_image(name or f"{file.stem}.jpg", file), annotations, size
        )
        image.unboxed = {
            _get_category(shape): shape["shape_type"]
            for shape in shapes
            if shape.get("shape_type") in _SHAPES_WITHOUT_AREA
        }
        raw.add_file(file, [image])
        if annotations and not path:
            orphans.append(image)
    if not raw.files:
        return None
    directory.add_backgrounds(raw, orphans)
    return raw


def _parse_shapes(shapes: list[dict[str, Any]], file: Path) -> list[Annotation]:
    """Shapes with one label and `group_id` are the visible parts of one object."""
    parts = []
    for number, shape in enumerate(shapes, 1):
        if shape.get("shape_type") in _SHAPES_WITHOUT_AREA:
            continue
        location = f"{file}, shape {number}"
        points = parse_points(shape.get("points"), location)
        if shape.get("shape_type") == "circle" and len(points) == 4:  # the centre and a rim point
            x, y, radius = *points[:2], math.dist(points[:2], points[2:])
            points = [x - radius, y - radius, x + radius, y + radius]
        is_ignored = shape.get("difficult") is True  # X-AnyLabeling's extension
        annotation = Annotation(enclose_points(points, location), _get_category(shape), is_ignored)
        parts.append((shape.get("group_id"), annotation))
    return merge_parts(parts)


def _get_category(shape: dict[str, Any]) -> Category:
    return Category(None, str(shape.get("label") or "").strip())
