"""The detector's loss: cross-entropy of the windows' scores, plus the GIoU loss of their boxes."""

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.losses import binary_cross_entropy

from ..boxes import compute_areas
from ..network.window import LOG_SIZE, LOGIT, SHIFT, SHIFT_STRIDES, Window
from .assignment import Targets

_BOX_WEIGHT = 3.0


def compute_loss(
    outputs: Array, targets: Targets, window: Window, locations: Array
) -> tuple[float, Array]:
    """The loss for each unit of target score, and its gradient with respect to `outputs`."""
    qualities = targets.scores[targets.positives]
    total = max(float(qualities.sum()), 2.0 * len(outputs))
    logits, factor = np.ascontiguousarray(outputs[..., LOGIT]), float(targets.weights.sum()) / total
    score_loss, d_logits = binary_cross_entropy(logits, targets.scores, targets.weights)
    gradient = np.zeros_like(outputs)
    gradient[..., LOGIT] = factor * d_logits

    mosaics, windows = targets.positives
    locations = locations[windows]
    boxes = window.decode_boxes(outputs[targets.positives], locations)
    losses, d_corners = compute_giou_loss(boxes, targets.boxes)
    weights = _BOX_WEIGHT * qualities / total
    d_low, d_high = np.split(d_corners * weights[:, None], 2, axis=1)
    gradient[mosaics, windows, SHIFT] = SHIFT_STRIDES * locations[:, 2:] * (d_low + d_high)
    gradient[mosaics, windows, LOG_SIZE] = (boxes[:, 2:] - boxes[:, :2]) / 2 * (d_high - d_low)
    return factor * score_loss + float(losses @ weights), gradient


def compute_giou_loss(boxes: Array, truth: Array) -> tuple[Array, Array]:
    """2 - common / union - union / hull (Rezatofighi et al. 2019), and its gradient by corner."""
    outward = np.array([-1, -1, 1, 1], boxes.dtype)
    inner = outward * boxes < outward * truth  # the edges that bound the common part

    def compute_area(box: Array, is_variable: Array | bool) -> tuple[Array, Array]:
        size = np.maximum(box[:, 2:] - box[:, :2], 0)
        value = size.prod(axis=1, keepdims=True)
        return value, outward * np.tile(size[:, ::-1], 2) * (is_variable & (value > 0))

    predicted, d_predicted = compute_area(boxes, True)
    common, d_common = compute_area(np.where(inner, boxes, truth), inner)
    hull, d_hull = compute_area(np.where(inner, truth, boxes), ~inner)
    union, d_union = predicted + compute_areas(truth)[:, None] - common, d_predicted - d_common
    gradient = (common * d_union / union - d_common) / union + (
        union * d_hull / hull - d_union
    ) / hull
    return (2 - common / union - union / hull)[:, 0], gradient
