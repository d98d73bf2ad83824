"""Images that a network classifies as its object, made from the network alone.

They stand in for real objects when the training data has none to prevent forgetting them.
"""

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.layers import Layer

from ...network.window import LOGIT, OUTPUT_COUNT, Window

_STEP_COUNT = 24
_STEP_SIZE = 5.0  # grey levels
_TARGET_LOGIT = 1.0


def synthesise_positives(network: Layer, window: Window, mosaics: Array) -> Array:
    """Change mosaics by gradient ascent on their pixels, until a lattice of windows is positive."""
    locations = window.locate_windows(*mosaics.shape[1:3])
    columns, rows = (locations[:, :2] // locations[:, 2:]).T
    strides = np.resize(window.strides, (len(mosaics), 1))  # one size of object in each mosaic
    selected = (locations[:, 2] == strides) & (columns % 6 == 3) & np.isin(rows % 10, (5, 6))
    pixels = mosaics.astype(np.float32)
    for _ in range(_STEP_COUNT):
        outputs = network.forward(pixels, training=True)
        gradient = np.zeros((*selected.shape, OUTPUT_COUNT), np.float32)
        gradient[..., LOGIT] = selected & (
            outputs[..., LOGIT].reshape(selected.shape) < _TARGET_LOGIT
        )
        ascent = network.backward(gradient.reshape(outputs.shape))
        ascent *= _STEP_SIZE / (ascent.std() + 1e-12)
        pixels = (pixels + ascent.clip(-3 * _STEP_SIZE, 3 * _STEP_SIZE)).clip(0, 255)
    return pixels.astype(np.uint8)
