"""Halving and bilinear resizing of uint8 RGB images, in integer arithmetic.

Both work on flat strips that fit the cache, which is about twice as fast as a round trip through
Pillow.
"""

import numpy as np

from slidewise.core.arrays import Array

_STRIP_PIXELS = 1 << 16


def halve_image(pixels: Array) -> Array:
    """The mean of each 2x2 block of pixels. An odd last row or column counts twice."""
    height, width = pixels.shape[:2]
    half = np.empty(((height + 1) // 2, (width + 1) // 2, 3), np.uint8)
    rows = max(_STRIP_PIXELS // width, 1)  # of the half; a strip stays in the cache
    for top in range(0, len(half), rows):
        strip = pixels[2 * top : 2 * (top + rows)]
        if len(strip) % 2:
            strip = np.concatenate([strip, strip[-1:]])
        if width % 2:
            strip = np.concatenate([strip, strip[:, -1:]], axis=1)
        # Flat, and for every pair of neighbours: NumPy is slow on an axis of three.
        pairs = np.add(strip[::2], strip[1::2], dtype=np.uint16).ravel()
        sums = pairs[:-3] + pairs[3:]
        sums += 2
        sums >>= 2
        target = half[top : top + rows].ravel()
        for channel in range(3):
            target[channel::3] = sums[channel::6]
    return half


def resize_image(
    pixels: Array, scale: float, left: float, top: float, size: tuple[int, int]
) -> Array:
    """The area of `size` (width, height) at (left, top) of the image resized by `scale`.

    There is no antialiasing, so `scale` should be above one half.
    """
    width, height = size
    above, below, row_weights = _compute_taps(top, height, scale, len(pixels))
    before, after, column_weights = _compute_taps(left, width, scale, pixels.shape[1])
    source = pixels[:, before[0] : after[-1] + 1]
    before, after = ((3 * (x[:, None] - before[0]) + np.arange(3)).ravel() for x in (before, after))
    column_weights = column_weights.repeat(3)
    result = np.empty((height, 3 * width), np.uint8)
    row_count = max(_STRIP_PIXELS // max(width, source.shape[1]), 1)
    for start in range(0, height, row_count):
        part = slice(start, start + row_count)
        rows = _interpolate_pixels(
            source[above[part]], source[below[part]], row_weights[part, None, None]
        )
        rows = rows.reshape(len(rows), -1)
        result[part] = _interpolate_pixels(
            rows.take(before, 1), rows.take(after, 1), column_weights
        )
    return result.reshape(height, width, 3)


def _compute_taps(start: float, count: int, scale: float, limit: int) -> tuple[Array, Array, Array]:
    """For each output pixel, its two source indices and the second one's weight out of 256."""
    positions = np.minimum(
        np.maximum((np.arange(count) + (start + 0.5)) / scale - 0.5, 0), limit - 1
    )
    first = positions.astype(np.intp)
    return first, np.minimum(first + 1, limit - 1), ((positions - first) * 256).astype(np.uint16)


def _interpolate_pixels(first: Array, second: Array, weights: Array) -> Array:
    """first + (second - first) * weights / 256. Negative differences wrap around, and back."""
    steps = second.astype(np.uint16)
    steps -= first
    steps *= weights
    steps += 128
    steps >>= 8
    result: Array = steps.astype(np.uint8) + first
    return result
