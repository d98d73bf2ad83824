"""Classifying the best few boxes again, each cropped so that it fills a single-scale window.

A scan meets an object at whatever size and offset the pyramid gives. A mirrored crop at the
window's full height is a second, nearly independent prediction, and costs little.
"""

import math
from collections.abc import Callable

import numpy as np

from slidewise.core.arrays import Array

from ..boxes import compute_heights
from ..network.window import BASE_STRIDE, LOGIT, PADDING_VALUE, Window
from .pyramid import Pyramid

LOGIT_GAIN_LIMIT = 0.25  # so a box further below the threshold than this needs no rescoring

_CROP_SIZE = np.array([64, 128])  # width and height
_BATCH_SIZE = 256


def rescore_boxes(
    classify: Callable[[Array], Array],
    window: Window,
    pyramid: Pyramid,
    boxes: Array,
    logits: Array,
) -> tuple[Array, Array]:
    """The mean of the two predictions of each box and its logit."""
    width, height = _CROP_SIZE.tolist()
    locations = window.locate_windows(height, width)
    central = (np.abs(locations[:, :2] - _CROP_SIZE / 2) < BASE_STRIDE).all(axis=1)
    boxes, logits = boxes.copy(), logits.copy()
    for start in range(0, len(boxes), _BATCH_SIZE):
        part = slice(start, start + _BATCH_SIZE)
        scales = (window.max_box_height / compute_heights(boxes[part]))[:, None]
        corners = (boxes[part, :2] + boxes[part, 2:] - _CROP_SIZE / scales) / 2
        crops = np.full((len(scales), height, width, 3), PADDING_VALUE, np.uint8)
        for crop, (x, y), (scale,) in zip(crops, corners.tolist(), scales.tolist(), strict=True):
            _paste_mirrored_crop(pyramid, crop, x * scale, y * scale, scale)
        outputs = classify(crops)[:, central]
        second = window.decode_boxes(outputs, locations[central]).mean(axis=1)
        second[:, ::2] = width - second[:, 2::-2]
        boxes[part] = (boxes[part] + second / scales + np.tile(corners, 2)) / 2
        gains = (outputs[..., LOGIT].mean(axis=1) - logits[part]) / 2
        logits[part] += np.minimum(gains, LOGIT_GAIN_LIMIT)
    return boxes, logits


def _paste_mirrored_crop(pyramid: Pyramid, target: Array, x: float, y: float, scale: float) -> None:
    """Fill `target` from the point (x, y) of a level on, as far as the level reaches."""
    height, width = target.shape[:2]
    left, top = max(math.ceil(-x), 0), max(math.ceil(-y), 0)
    right = min(int(pyramid.width * scale - x), width)
    bottom = min(int(pyramid.height * scale - y), height)
    if left < right and top < bottom:
        crop = pyramid.crop_level(scale, x + left, y + top, (right - left, bottom - top))
        for channel in range(3):  # NumPy is slow on an innermost axis of three
            target[top:bottom, width - right : width - left, channel] = crop[:, ::-1, channel]
