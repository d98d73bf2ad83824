"""YOLO labels: a text file for each image, with coordinates as fractions of its size."""

from pathlib import Path

from slidewise.core.errors import InputError

from .class_lists import NAMES_FILES, ClassList, find_class_list
from .number_tables import read_number_rows
from .pairing import LabelDirectory
from .raw import (
    MAX_YOLO_BYTES,
    Annotation,
    Category,
    ImageAnnotations,
    RawLabels,
    enclose_points,
)

_MAX_OVERSHOOT = 0.5  # a box may leave the image by rounding or by a hidden part, but no further
_COCO_POSE_LENGTH = 56  # a class, a box and 17 keypoints with confidences


def read_yolo(
    files: list[Path], directory: LabelDirectory, class_list: ClassList | None = None
) -> RawLabels | None:
    """The labels in those of `files` that are named after an image, or None if there is none."""
    files = [file for file in files if file.name.lower() not in NAMES_FILES]
    paths = {file: directory.find_image_for_label(file) for file in files}
    if (first := next((file for file in files if paths[file]), None)) is None:
        return None
    class_list = class_list or find_class_list(first.parent)
    raw, orphans = RawLabels("YOLO"), []
    if class_list:
        raw.names_file = class_list.file
        raw.categories = [Category(*entry) for entry in class_list.names.items()]
    for file, path in paths.items():
        try:
            annotations = _read_annotations(file, class_list)
        except InputError:
            if path:
                raise
            continue  # a README, a list of images, or some other text
        image = ImageAnnotations(path or file, annotations, is_fractional=True)
        if path or annotations:
            raw.add_file(file, [image])
        if annotations and not path:
            image.error = f"{file}: has no image with the stem {file.stem!r}; add or remove it"
            orphans.append(image)
    directory.add_backgrounds(raw, orphans)
    return raw


def _read_annotations(file: Path, class_list: ClassList | None) -> list[Annotation]:
    rows = list(read_number_rows(file, MAX_YOLO_BYTES))
    names = class_list.names if class_list else {}
    has_keypoints = class_list is not None and "kpt_shape" in class_list.settings
    # Ultralytics' trackers end a row with a score and an id, which is as long as a triangle's row.
    has_track_ids = all(_could_be_track(row) for _, row in rows)
    annotations = []
    for location, row in rows:
        if len(row) < 5 or not row[0].is_integer():
            raise InputError(
                f"{location}: a YOLO row must be 'class x_centre y_centre width height'"
            )
        is_outline = not (has_keypoints or has_track_ids) and _could_be_outline(row)
        values = row[1 : len(row) - 1 + len(row) % 2] if is_outline else row[1:5]  # not the score
        _check_fractions(values, location)
        if is_outline:
            box = enclose_points(values)
        else:
            x, y, width, height = values
            box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        annotations.append(Annotation(box, Category(int(row[0]), names.get(int(row[0]), ""))))
    return annotations


def _could_be_track(row: list[float]) -> bool:
    if len(row) != 7 or not row[6].is_integer() or row[6] < 1:
        return False
    # With an id of 1, it may be a triangle that touches the lower edge. A box lies in the image.
    x, y, width, height = row[1:5]
    return row[6] > 1 or max(abs(x - 0.5) + width / 2, abs(y - 0.5) + height / 2) <= 0.501


def _could_be_outline(row: list[float]) -> bool:
    if len(row) < 7 or len(row) == _COCO_POSE_LENGTH:
        return False
    has_visibility_flags = len(row) % 3 == 2 and all(flag in (0, 1, 2) for flag in row[7::3])
    return not has_visibility_flags


def _check_fractions(values: list[float], location: str) -> None:
    if max(values) > 1 + _MAX_OVERSHOOT:
        raise InputError(
            f"{location}: {max(values):g} is far above 1, so the row is probably in pixels; "
            "divide by the image's width and height"
        )
    if min(values) < -_MAX_OVERSHOOT:
        raise InputError(f"{location}: YOLO values must be from 0 to 1, got {min(values):g}")
