"""The content of label files, before classes are selected and boxes are checked."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from slidewise.core.errors import InputError
from slidewise.core.storage.numbers import parse_number

MAX_LABEL_BYTES = 512 * 2**20  # a JSON or MOT file; COCO's own training set has 448 MiB
MAX_XML_BYTES = 128 * 2**20  # a CVAT or VOC file
MAX_YOLO_BYTES = 8 * 2**20  # a YOLO file, a list of class names, or a data.yaml
MAX_COORDINATE = 1e9  # px; any larger number in a label file is an error

Box = tuple[float, float, float, float]  # x0 y0 x1 y1


class Category(NamedTuple):
    """A class, by whichever of id and name the format has."""

    id: int | None
    name: str = ""

    def __str__(self) -> str:
        return self.name or str(self.id)


class Annotation(NamedTuple):
    box: Box
    category: Category
    ignore: bool = False


@dataclass
class ImageAnnotations:
    path: Path
    annotations: list[Annotation] = field(default_factory=list)
    size: tuple[int, int] | None = None  # as the labels state it
    is_fractional: bool = False  # boxes are fractions of the width and height
    label_file: Path | None = None
    id: int | str | None = None
    sequence: str | None = None
    frame: int | None = None
    split: str | None = None  # as the labels state it
    unboxed: dict[Category, str] = field(default_factory=dict)  # shapes that give no box, by class
    error: str | None = None  # why the image cannot be used


@dataclass
class RawLabels:
    """All that one format's reader found."""

    format: str
    images: list[ImageAnnotations] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    categories: list[Category] = field(default_factory=list)  # those declared, used or not
    has_classes: bool = True
    names_file: Path | None = None  # where YOLO's class names came from
    split: str | None = None

    def add_file(self, file: Path, images: Sequence[ImageAnnotations]) -> None:
        for image in images:
            image.label_file = file
        self.images += images
        self.files.append(file)


def parse_coordinates(
    values: Sequence[Any], location: str, separator: str | None = None
) -> list[float]:
    """Numbers from a label file. `location` names the file and the line, for errors."""
    try:
        numbers = [
            value if type(value) in (float, int) else parse_number(value, separator)
            for value in values
        ]
    except ValueError as error:
        raise InputError(f"{location}: {error}") from None
    for number in numbers:
        if not abs(number) < MAX_COORDINATE:
            raise InputError(
                f"{location}: expected a finite number below {MAX_COORDINATE:,.0f}, "
                f"got {str(number)[:40]}"
            )
    return [float(number) for number in numbers]


def parse_image_size(width: object, height: object) -> tuple[int, int] | None:
    """An image's stated size, or None. Tools that do not know it write 0 or nothing."""
    try:
        columns, rows = (round(side) for side in parse_coordinates((width, height), ""))
    except InputError:
        return None
    return (columns, rows) if columns > 0 and rows > 0 else None


def parse_points(points: object, location: str) -> list[float]:
    """A JSON list of [x, y] pairs, flattened."""
    if not isinstance(points, list) or not all(isinstance(p, list) and len(p) == 2 for p in points):
        raise InputError(f'{location}: "points" must be a list of [x, y]; export the labels again')
    return parse_coordinates([value for point in points for value in point], location)


def get_records(document: dict[str, Any], key: str, location: object) -> list[dict[str, Any]]:
    """The JSON objects listed under `key`."""
    records = document.get(key) or []
    if not isinstance(records, list) or not all(isinstance(item, dict) for item in records):
        raise InputError(f'{location}: "{key}" must be a list of objects; export the file again')
    return records


def enclose_points(coordinates: Sequence[float], location: str = "") -> Box:
    """The bounding box of x0, y0, x1, y1, and so on."""
    if len(coordinates) < 2 or len(coordinates) % 2:
        raise InputError(f"{location}: expected pairs of x and y, got {len(coordinates)} numbers")
    xs, ys = coordinates[::2], coordinates[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def merge_parts(parts: Iterable[tuple[object, Annotation]]) -> list[Annotation]:
    """One annotation for the parts that share a class and a group id. An id of None is no group."""
    merged: dict[object, Annotation] = {}
    for index, (group_id, part) in enumerate(parts):
        key = index if group_id is None else (part.category, str(group_id))
        first = merged.get(key, part)
        box = enclose_points([*first.box, *part.box]) if key in merged else part.box
        merged[key] = Annotation(box, part.category, first.ignore or part.ignore)
    return list(merged.values())


def enclose_rotated_box(
    box: Box, degrees: float, pivot: tuple[float, float] | None = None, *, ellipse: bool = False
) -> Box:
    """The bounding box of `box`, or of the ellipse in it, rotated clockwise about `pivot`.

    The default pivot is the centre.
    """
    if not degrees:
        return box
    x0, y0, x1, y1 = box
    x, y, half_width, half_height = (x0 + x1) / 2, (y0 + y1) / 2, (x1 - x0) / 2, (y1 - y0) / 2
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    if pivot:
        dx, dy = x - pivot[0], y - pivot[1]
        x, y = pivot[0] + dx * cos - dy * sin, pivot[1] + dx * sin + dy * cos
    radius_x, radius_y = (
        math.hypot(a, b) if ellipse else abs(a) + abs(b)
        for a, b in ((half_width * cos, half_height * sin), (half_width * sin, half_height * cos))
    )
    return x - radius_x, y - radius_y, x + radius_x, y + radius_y
