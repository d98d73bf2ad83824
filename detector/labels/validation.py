"""Checking labels against their images: size, orientation and clipping."""

from collections import Counter
from collections.abc import Container
from pathlib import Path

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.errors import InputError

from ..inputs.images import read_image_size, read_orientation
from .dataset import LabelledImage
from .raw import Category, ImageAnnotations

_CLIPPING_TOLERANCE = 0.01  # px; a box that leaves its image by less is not reported


def validate_annotations(
    image: ImageAnnotations,
    targets: Container[Category],
    ignored: Container[Category],
    counts: Counter[str],
    *,
    clip: bool,
    need_image: bool,
) -> LabelledImage:
    """One image's labels in its upright pixels. `counts` accumulates the fields of `Summary`."""
    if image.error:
        raise InputError(image.error)
    size = read_image_size(image.path) if need_image or not image.size else image.size
    selected = [a for a in image.annotations if a.category in targets or a.category in ignored]
    for category, shape_name in image.unboxed.items():
        if category in targets and not selected:  # the image must not count as background
            raise InputError(
                f"{image.label_file}: labels {category} in {image.path.name} only by a "
                f"{shape_name} shape, which gives no box; label it with a box or a polygon"
            )
    boxes = np.array([item.box for item in selected], np.float64).reshape(-1, 4)
    is_ignored = np.array([item.ignore or item.category in ignored for item in selected], bool)
    extent = np.array(size * 2)
    if image.is_fractional:
        boxes *= extent
    elif selected and image.size and image.size != size:
        boxes = _transform_boxes(boxes, image.size, size, image.path)
        counts["transformed_image_count"] += 1
    clipped = np.clip(boxes, 0, extent)
    has_area = (clipped[:, 2:] > clipped[:, :2]).all(axis=1)
    counts["other_box_count"] += len(image.annotations) - len(selected)
    counts["empty_box_count"] += int((~has_area).sum())
    if clip:
        was_clipped = np.abs(clipped - boxes).max(axis=1) > _CLIPPING_TOLERANCE
        counts["clipped_box_count"] += int((was_clipped & has_area).sum())
        boxes = clipped
    boxes = boxes.astype(np.float32)
    objects, ignore_regions = boxes[has_area & ~is_ignored], boxes[has_area & is_ignored]
    return LabelledImage(
        image.path, *size, objects, ignore_regions, image.id, image.sequence, image.frame
    )


def _transform_boxes(
    boxes: Array, stated: tuple[int, int], actual: tuple[int, int], path: Path
) -> Array:
    """Map boxes that were drawn on a resized copy, or by a tool that ignores EXIF orientation."""
    fractions = boxes / np.array(stated * 2)
    if (stated[0] - stated[1]) * (actual[0] - actual[1]) < 0:
        orientation = read_orientation(path)
        if orientation < 5:
            raise InputError(
                f"{path}: is {actual[0]}x{actual[1]}, but was labelled as {stated[0]}x{stated[1]}; "
                "rotate it back or label it again"
            )
        fractions = fractions[:, [1, 0, 3, 2]]
        if orientation in (6, 7):
            fractions[:, [0, 2]] = 1 - fractions[:, [2, 0]]
        if orientation in (7, 8):
            fractions[:, [1, 3]] = 1 - fractions[:, [3, 1]]
    transformed: Array = fractions * np.array(actual * 2)
    return transformed
