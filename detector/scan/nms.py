"""Non-maximum suppression (NMS): from many windows that each see an object to one box for each."""

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.probability import sigmoid

from ..boxes import compute_areas, compute_intersections
from ..network.window import Window

VOTING_IOU = 0.6  # boxes above this IoU with a selected box vote on its corners
# A box that lies this far inside one with a logit this much higher is probably a part of that
# object, so its logit is lowered. It may still be another, such as a child in front of an adult.
PART_COVERAGE, PART_LOGIT_GAP = 0.85, 0.3


def apply_nms(
    window: Window, boxes: Array, logits: Array, min_logit: float, vote: bool = True
) -> tuple[Array, Array]:
    """Each object's box and logit, best first, down to `min_logit`.

    With `vote`, a box is the mean of those that agree with it, weighted by their scores.
    """
    order = np.argsort(boxes[:, 0] + boxes[:, 2], kind="stable")
    boxes, logits = boxes[order], logits[order]
    centres, areas, votes = (boxes[:, 0] + boxes[:, 2]) / 2, compute_areas(boxes), sigmoid(logits)
    # Only boxes whose centres lie between a box's sides can be merged into it.
    starts, stops = np.searchsorted(centres, boxes[:, 0]), np.searchsorted(centres, boxes[:, 2])
    is_active, is_part = np.ones(len(boxes), bool), np.zeros(len(boxes), bool)
    can_be_part = logits - window.part_penalty > window.min_candidate_logit  # and stay a candidate
    candidates = np.flatnonzero(logits >= min_logit)
    selected, merged = [], []
    for index in candidates[np.argsort(-logits[candidates], kind="stable")].tolist():
        if not is_active[index]:
            continue
        near = slice(starts[index], stops[index])
        common = compute_intersections(boxes[index], boxes[near])
        ious = common / (areas[index] + areas[near] - common)
        weights = votes[near] * (ious > VOTING_IOU) * is_active[near]
        selected.append(index)
        merged.append(weights @ boxes[near] / weights.sum() if vote else boxes[index])
        is_weaker = logits[near] < logits[index] - PART_LOGIT_GAP
        is_part[near] |= is_weaker & (common > PART_COVERAGE * areas[near])
        is_active[near] &= (ious < window.nms_iou) & (can_be_part[near] | ~is_part[near])
    logits = logits[selected] - np.float32(window.part_penalty) * is_part[selected]
    order = np.argsort(-logits, kind="stable")[: np.count_nonzero(logits >= min_logit)]
    return np.array(merged, np.float32).reshape(-1, 4)[order], logits[order]
