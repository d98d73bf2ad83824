"""Greedy matching of one image's detections to its labels, in descending order of score."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from slidewise.core.arrays import Array

from ..boxes import compute_pairwise_coverage, compute_pairwise_iou
from ..labels import LabelledImage

TRUE_POSITIVE, FALSE_POSITIVE, IGNORED = 1, 0, -1
PEDESTRIAN_ASPECT = 0.41  # width over height (Dollar et al. 2012)

ScoredBoxes = tuple[Array, Array]  # one image's boxes (n, 4) and scores (n,)

_MAX_BLOCK_PAIRS = 1 << 15


@dataclass(frozen=True, eq=False)
class ImageMatches:
    """One image's detections, best first, and the outcome of each at one IoU threshold."""

    boxes: Array  # (n, 4)
    scores: Array  # (n,)
    outcomes: Array  # (n,): TRUE_POSITIVE, FALSE_POSITIVE or IGNORED
    label_scores: Array  # (labels,): the score of the detection that matched each, or -inf


def match_detections(
    image: LabelledImage,
    boxes: Array,
    scores: Array,
    min_iou: float = 0.5,
    aspect: float | None = None,
) -> ImageMatches:
    """Match at one IoU threshold. With `aspect`, every box is first given that width to height."""
    order = np.argsort(-scores, kind="stable")
    boxes, scores = boxes[order], scores[order]
    outcomes, matched_indices = assign_detections(image, boxes, [min_iou], aspect)
    return ImageMatches(boxes, scores, outcomes[0], np.append(scores, -np.inf)[matched_indices[0]])


def assign_detections(
    image: LabelledImage, boxes: Array, min_ious: Sequence[float], aspect: float | None = None
) -> tuple[Array, Array]:
    """Match boxes that are sorted by score, at several IoU thresholds.

    Returns the outcomes (thresholds, boxes), and the index of the box that matched each label
    (thresholds, labels), or -1. An unmatched box is ignored if enough of it lies in an ignore
    region.
    """
    labels, boxes = _apply_aspect(image.boxes, aspect), _apply_aspect(boxes, aspect)
    outcomes = np.full((len(min_ious), len(boxes)), FALSE_POSITIVE, np.int8)
    matched_indices = np.full((len(min_ious), len(labels)), -1)
    regions = image.ignore.astype(np.float64)
    for rows, columns in _split_into_blocks(boxes, regions):
        coverage = compute_pairwise_coverage(boxes[rows], regions[columns]).max(axis=1)
        outcomes[:, rows] = np.where(coverage >= np.c_[list(min_ious)], IGNORED, FALSE_POSITIVE)
    pairs = []
    for rows, columns in _split_into_blocks(boxes, labels):
        ious = compute_pairwise_iou(boxes[rows], labels[columns])
        row, column = np.nonzero(ious >= min(min_ious))
        pairs += np.c_[rows[row], -ious[row, column], -columns[column]].tolist()
    # Each box takes the free label with the highest IoU; of equals, the last, as COCO does.
    pairs.sort()
    for level, min_iou in enumerate(min_ious):
        box_by_label: dict[int, int] = {}
        last_matched = -1
        for box, negated_iou, negated_label in pairs:
            label = int(-negated_label)
            if box != last_matched and -negated_iou >= min_iou and label not in box_by_label:
                box_by_label[label] = last_matched = int(box)
        matched_indices[level, list(box_by_label)] = list(box_by_label.values())
        outcomes[level, list(box_by_label.values())] = TRUE_POSITIVE
    return outcomes, matched_indices


def _split_into_blocks(first: Array, second: Array) -> Iterator[tuple[Array, Array]]:
    """Blocks of row indices, which hold each box of `first` once and all that it intersects.

    `first` is halved as in a k-d tree, so that a crowd costs about n log n and not n squared.
    """
    pending = [(np.arange(len(first)), np.arange(len(second)))]
    while pending:
        rows, columns = pending.pop()
        if not len(rows) or not len(columns):
            continue
        if len(rows) == 1 or len(rows) * len(columns) <= _MAX_BLOCK_PAIRS:
            yield rows, columns
            continue
        centres = first[rows, :2] + first[rows, 2:]
        order = np.argsort(centres[:, np.ptp(centres, axis=0).argmax()])
        for half in np.array_split(rows[order], 2):
            low, high = first[half, :2].min(axis=0), first[half, 2:].max(axis=0)
            intersects = ((second[columns, 2:] > low) & (second[columns, :2] < high)).all(axis=1)
            pending.append((half, columns[intersects]))


def _apply_aspect(boxes: Array, aspect: float | None) -> Array:
    boxes = boxes.astype(np.float64)
    if aspect is not None:
        centres = (boxes[:, 0] + boxes[:, 2]) / 2
        half_widths = aspect * (boxes[:, 3] - boxes[:, 1]) / 2
        boxes[:, 0], boxes[:, 2] = centres - half_widths, centres + half_widths
    return boxes
