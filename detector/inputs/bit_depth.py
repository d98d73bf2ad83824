"""Arrays of any depth and channel layout, as 8-bit RGB."""

import math

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.errors import InputError

_WHITE_LEVELS = (255, 1023, 4095, 16383, 65535)  # of 8, 10, 12, 14 and 16 bits
_OVERSHOOT = 0.1  # resampling and sharpening take floats slightly outside 0 to 1
_SAMPLED_PIXELS = 250_000
_STRIP_ROWS = 128


def to_rgb(values: Array) -> Array:
    """Grey or colour, with or without alpha, of any number type, as uint8 (rows, columns, 3).

    An array that already has this layout is returned unchanged.
    """
    if values.ndim == 2:
        values = values[:, :, None]
    if values.ndim != 3 or values.shape[2] > 4 or not values.size:
        raise InputError(
            f"shape must be (height, width) or (height, width, 1 to 4), got {values.shape}"
        )
    if values.dtype.kind not in "buif":
        raise InputError(f"dtype must be boolean, integer or floating-point, got {values.dtype}")
    channels = values.shape[2]
    colour = values if channels in (1, 3) else values[:, :, :-1]
    if colour.dtype != np.uint8:
        colour = _scale_to_bytes(colour)
    if channels in (2, 4):
        colour = _composite_on_white(colour, values[:, :, -1:])
    return np.repeat(colour, 3, axis=2) if channels < 3 else np.ascontiguousarray(colour)


def _scale_to_bytes(values: Array) -> Array:
    black, white = _choose_levels(values)
    result = np.empty(values.shape, np.uint8)
    for top in range(0, len(values), _STRIP_ROWS):  # avoids a full-size float64 copy
        strip = np.clip(values[top : top + _STRIP_ROWS].astype(np.float64), black, white)
        strip = (strip - black) * (255 / (white - black))
        result[top : top + _STRIP_ROWS] = np.rint(np.nan_to_num(strip, copy=False))
    return result


def _choose_levels(values: Array) -> tuple[float, float]:
    """The values that map to black and to white.

    Floats from 0 to 1, whole numbers up to 255 and data that spans half of a standard bit depth
    keep their tones. Any other range, such as a thermal camera's, is stretched. The extreme 0.1%
    at each end are excluded, so that a hot pixel cannot darken the rest.
    """
    step = max(math.isqrt(values.shape[0] * values.shape[1] // _SAMPLED_PIXELS), 1)
    sample = values[::step, ::step].astype(np.float64)
    sample = sample[np.isfinite(sample)]
    if not sample.size:
        raise InputError("all pixel values are NaN or infinite")
    low, high = (float(level) for level in np.quantile(sample, [0.001, 0.999]))
    if values.dtype.kind in "bf" and low >= -_OVERSHOOT and high <= 1 + _OVERSHOOT:
        return 0, 1
    white = next((level for level in _WHITE_LEVELS if level >= high), math.inf)
    is_bytes = white == 255 and bool((sample == np.rint(sample)).all())
    if low >= 0 and (is_bytes or high - low >= white / 2):
        return 0, white
    return low, high if high > low else low + max(abs(low), 1)


def _composite_on_white(colour: Array, alpha: Array) -> Array:
    """Blend with a white background. A constant alpha channel is treated as padding."""
    opaque = float(alpha.max())
    if not opaque > max(float(alpha.min()), 0):
        return colour
    result = np.empty(colour.shape, np.uint8)
    for top in range(0, len(colour), _STRIP_ROWS):
        rows = slice(top, top + _STRIP_ROWS)
        weight = np.clip(alpha[rows].astype(np.float32) / opaque, 0, 1)
        result[rows] = np.rint(255 - weight * (255 - colour[rows]))
    return result
