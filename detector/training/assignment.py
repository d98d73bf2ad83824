"""Label assignment: which windows learn from each object, and what they should output.

The assignment is task-aligned (Feng et al. 2021): an object goes to the windows inside it that
already score and locate it best. Their target score is the quality of their box, so that
non-maximum suppression prefers the well-placed boxes.
"""

from dataclasses import dataclass

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.layers.kernels.jit import compile_kernel
from slidewise.core.layers.kernels.threads import run_parallel

from ..boxes import compute_heights
from ..network.window import LOGIT, Window
from .samples.crops import Batch

_WINDOWS_PER_OBJECT = 8
_IOU_POWER = 5
_MIN_HALF_SIDE = 4.5  # px: even a thin box holds some windows' centres
_IGNORED_COVERAGE = 0.5  # a window whose box lies this far inside an ignore region has no target
_DUPLICATE_IOU = 0.3  # unless that box overlaps an object by this much


@dataclass(frozen=True)
class Targets:
    """For each window, a score and its weight; for the positive windows, a box."""

    scores: Array  # (mosaics, windows)
    weights: Array  # likewise; 0 where any output is acceptable
    positives: tuple[Array, ...]  # mosaic and window indices
    boxes: Array  # (positives, 4)


def assign_targets(batch: Batch, outputs: Array, window: Window) -> Targets:
    """Objects just outside the window's range of heights are ignored.

    For a single-scale window, those far outside it are background: they belong to another level.
    """
    heights = compute_heights(batch.boxes)
    low, high = heights / window.min_box_height, heights / window.max_box_height
    if window.is_multiscale:
        is_ignored, is_used = batch.is_ignored | (low < 0.55), np.ones(len(heights), bool)
    else:
        is_ignored = batch.is_ignored | (low < 0.85) | (high > 1.12)
        is_used = (low > 0.6) & (batch.is_ignored | (high < 1.45))
    boxes, locations = batch.boxes[is_used], window.locate_windows(*batch.pixels.shape[1:3])
    starts = np.searchsorted(batch.mosaic_indices[is_used], np.arange(len(outputs) + 1))
    owners = np.full(outputs.shape[:2], -1, np.int32)
    scores, weights = np.zeros(owners.shape, np.float32), np.ones(owners.shape, np.float32)

    def assign_mosaics(start: int, stop: int) -> None:
        part = slice(start, stop)
        predicted = window.decode_boxes(outputs[part], locations).astype(np.float32)
        logits = outputs[part, :, LOGIT].astype(np.float32)
        labels = boxes, is_ignored[is_used], starts[start : stop + 1]
        _assign_mosaics(
            locations, predicted, logits, *labels, owners[part], scores[part], weights[part]
        )

    run_parallel(assign_mosaics, len(outputs), 4 * outputs.size)
    positives = np.nonzero(owners >= 0)
    return Targets(scores, weights, positives, boxes[owners[positives]])


@compile_kernel()
def _measure_overlap(a: Array, b: Array) -> tuple[float, float]:
    """The IoU of two boxes, and the fraction of `a` that is inside `b`."""
    width, height = min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])
    common, area = max(width, 0) * max(height, 0), (a[2] - a[0]) * (a[3] - a[1])
    return common / (area + (b[2] - b[0]) * (b[3] - b[1]) - common), common / (area or 1)


@compile_kernel()
def _assign_mosaics(
    locations: Array,
    predicted: Array,
    logits: Array,
    boxes: Array,
    is_ignored: Array,
    starts: Array,
    owners: Array,
    scores: Array,
    weights: Array,
) -> None:
    for mosaic in range(len(predicted)):
        owner, score = owners[mosaic], scores[mosaic]
        ious, is_duplicate = np.zeros(len(locations)), np.zeros(len(locations), np.bool_)
        alignments = np.zeros(len(locations))
        for index in range(starts[mosaic], starts[mosaic + 1]):
            box = boxes[index]
            x, half_width = (box[0] + box[2]) / 2, max((box[2] - box[0]) / 2, _MIN_HALF_SIDE)
            y, half_height = (box[1] + box[3]) / 2, max((box[3] - box[1]) / 2, _MIN_HALF_SIDE)
            best, best_windows = np.zeros(_WINDOWS_PER_OBJECT), np.full(_WINDOWS_PER_OBJECT, -1)
            worst = 0
            for i in range(len(locations)):
                if abs(locations[i, 1] - y) > half_height or abs(locations[i, 0] - x) > half_width:
                    continue
                iou, coverage = _measure_overlap(predicted[mosaic, i], box)
                if is_ignored[index]:
                    weights[mosaic, i] *= coverage < _IGNORED_COVERAGE
                    continue
                is_duplicate[i] |= iou > _DUPLICATE_IOU
                alignment = iou**_IOU_POWER / np.sqrt(1 + np.exp(-np.float64(logits[mosaic, i])))
                if alignment > best[worst]:
                    best[worst], best_windows[worst] = alignment, i
                    worst = int(np.argmin(best))
            for rank, i in enumerate(best_windows):
                iou = _measure_overlap(predicted[mosaic, i], box)[0] if i >= 0 else 0.0
                if iou > ious[i]:  # a contested window goes to the object that it overlaps more
                    owner[i], ious[i], alignments[i] = index, iou, best[rank]
        # Scale each object's alignments so that the best one equals its best IoU.
        peaks = np.zeros((starts[mosaic + 1] - starts[mosaic], 2))
        for j in np.flatnonzero(owner >= 0):
            peak = peaks[owner[j] - starts[mosaic]]
            peak[0], peak[1] = max(peak[0], ious[j]), max(peak[1], alignments[j])
        for i in range(len(locations)):
            if owner[i] >= 0:
                peak = peaks[owner[i] - starts[mosaic]]
                score[i] = alignments[i] * peak[0] / peak[1]
            if owner[i] >= 0 or is_duplicate[i]:
                weights[mosaic, i] = 1
