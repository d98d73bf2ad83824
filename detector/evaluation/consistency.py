"""Telling detections and labels that follow different conventions from a poor detector.

Where few boxes match, other readings of the same numbers are tried. If one of them matches far
better, the score would measure the mismatch, and the files are refused.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.errors import InputError

from ..labels import LabelledImage, Labels
from .matching import TRUE_POSITIVE, ScoredBoxes, match_detections

_MIN_IMPROVEMENT = 3  # times as many matches
_MIN_MATCHED_FRACTION = 0.3
_MAX_SAMPLED_IMAGES = 300
_MIN_MISSING_IMAGES = 3
_MIN_MISSING_TAIL = 10

# What a "bbox" may hold in place of [x, y, width, height], and the boxes that it then denotes.
_CONVENTIONS: dict[str, Callable[[Array, LabelledImage], Array]] = {
    "corners [x0, y0, x1, y1]": lambda b, _: np.c_[b[:, :2], b[:, 2:] - b[:, :2]],
    "centres [x_centre, y_centre, width, height]": lambda b, _: b - _get_half_sizes(b),
    "fractions of the image's size": lambda b, image: b * _get_extent(image),
    "fractional centres and sizes": lambda b, image: (b - _get_half_sizes(b)) * _get_extent(image),
}


def compute_agreement(images: Sequence[LabelledImage], detections: Sequence[ScoredBoxes]) -> float:
    """The fraction of labels matched by as many top detections, in images that have both."""
    pairs = [
        (image, boxes, scores)
        for image, (boxes, scores) in zip(images, detections, strict=True)
        if len(image.boxes) and len(scores)
    ]
    match_count, label_count = 0, 0
    for image, boxes, scores in pairs[:: len(pairs) // _MAX_SAMPLED_IMAGES + 1]:
        outcomes = match_detections(image, boxes, scores).outcomes[: len(image.boxes)]
        match_count += int((outcomes == TRUE_POSITIVE).sum())
        label_count += len(image.boxes)
    return match_count / max(label_count, 1)


def is_far_better(alternative: float, current: float) -> bool:
    """Whether one agreement is too far above another for chance to explain."""
    return alternative >= max(_MIN_MATCHED_FRACTION, _MIN_IMPROVEMENT * current)


def check_label_convention(labels: Labels, detections: Sequence[ScoredBoxes]) -> None:
    """Refuse COCO labels whose "bbox" evidently holds something else."""
    if labels.format != "COCO" or labels.box_count < 3:  # too few to tell from a poor detector
        return
    detections = [(np.reshape(boxes, (-1, 4)), np.asarray(scores)) for boxes, scores in detections]
    agreement = compute_agreement(labels.images, detections)
    for description, convert in _CONVENTIONS.items() if is_far_better(1, agreement) else ():
        images = [replace(image, boxes=convert(image.boxes, image)) for image in labels.images]
        if is_far_better(compute_agreement(images, detections), agreement):
            raise _create_convention_error(labels.files[0], description, "the detections")


def check_detection_convention(
    path: Path, images: Sequence[LabelledImage], detections: Sequence[ScoredBoxes]
) -> None:
    """Refuse COCO results whose "bbox" evidently holds something else."""
    agreement = compute_agreement(images, detections)
    for description, convert in _CONVENTIONS.items() if is_far_better(1, agreement) else ():
        converted = [
            (convert(boxes, image), scores)
            for image, (boxes, scores) in zip(images, detections, strict=True)
        ]
        if is_far_better(compute_agreement(images, converted), agreement):
            raise _create_convention_error(path, description, "the labels")


def check_coverage(path: Path, labels: Labels, covered: set[int]) -> str | None:
    """Refuse COCO results that were evidently made for a part of the set, or return a note.

    Such a list cannot say whether an absent image was skipped or had no detection.
    """
    indices = [index for index, image in enumerate(labels.images) if len(image.boxes)]
    missing = [index for index in indices if index not in covered]
    if not missing or not covered:
        return None
    summary = (
        f"{path}: has detections for {len(indices) - len(missing):,} of the {len(indices):,} "
        f"images that have labels (none for {labels.images[missing[0]].path})"
    )
    is_mostly_missing = len(missing) >= _MIN_MISSING_IMAGES and 2 * len(missing) > len(indices)
    tail = indices[-_MIN_MISSING_TAIL:]  # all missing if the run was interrupted
    is_truncated = len(tail) == _MIN_MISSING_TAIL and covered.isdisjoint(tail)
    if is_mostly_missing or is_truncated:
        raise InputError(
            f"{summary}; run the detector on all of them with a low threshold, or save a COCO "
            'data set whose "images" lists every image that it was run on'
        )
    return f"{summary}; the boxes in the others count as missed"


def _create_convention_error(path: Path, description: str, other: str) -> InputError:
    return InputError(
        f'{path}: its boxes match {other} only if each "bbox" holds {description}; '
        "write [x, y, width, height] in pixels, from the top left corner"
    )


def _get_half_sizes(boxes: Array) -> Array:
    return np.tile((boxes[:, 2:] - boxes[:, :2]) / 2, 2)


def _get_extent(image: LabelledImage) -> Array:
    return np.array([image.width, image.height] * 2)
