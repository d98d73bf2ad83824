"""A cheap appearance descriptor: colour histograms of three horizontal bands of a box."""

import numpy as np

from slidewise.core.arrays import Array

_BAND_COUNT, _ROWS_PER_BAND, _COLUMN_COUNT = 3, 8, 8
# Sample positions as fractions of the box. Its edges are mostly background.
_ROWS = np.linspace(0.12, 0.88, _BAND_COUNT * _ROWS_PER_BAND)
_COLUMNS = np.linspace(0.27, 0.73, _COLUMN_COUNT)
_BIN_COUNT = 6 * 3 * 3  # of brightness, red minus green, and blue minus green
DESCRIPTOR_LENGTH = _BAND_COUNT * _BIN_COUNT

_BRIGHTNESS_BINS = (6 * np.sqrt(np.arange(766) / 766)).astype(np.intp) * 9  # finer when dark
_CHROMA_BINS = np.digitize(np.arange(-255, 256), (-12, 13))


def compute_descriptors(pixels: Array, boxes: Array) -> Array:
    """(n, DESCRIPTOR_LENGTH) unit vectors, whose dot product is the Bhattacharyya coefficient."""
    height, width = pixels.shape[:2]
    x0, y0, x1, y1 = boxes.T[:, :, None]
    rows = np.minimum(y0 + (y1 - y0) * _ROWS, height - 1).astype(np.intp)
    columns = np.minimum(x0 + (x1 - x0) * _COLUMNS, width - 1).astype(np.intp)
    samples = pixels[rows[:, :, None], columns[:, None]].astype(np.intp)
    red, green, blue = samples.reshape(-1, _ROWS_PER_BAND * _COLUMN_COUNT, 3).transpose(2, 0, 1)
    bins = _BRIGHTNESS_BINS[red + green + blue] + 3 * _CHROMA_BINS[red - green + 255]
    bins += _CHROMA_BINS[blue - green + 255] + _BIN_COUNT * np.arange(len(bins))[:, None]
    counts = np.bincount(bins.ravel(), minlength=len(boxes) * DESCRIPTOR_LENGTH)
    descriptors: Array = np.sqrt(counts / (len(_ROWS) * _COLUMN_COUNT))
    return descriptors.reshape(-1, DESCRIPTOR_LENGTH)
