"""Decoded pixels, and the eight EXIF orientations in which they may be stored."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from slidewise.core.arrays import Array

ORIENTATION_TAG = 0x0112

Reduction = int | Callable[[int, int], int]  # a factor, or one chosen from the width and height

_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_STRIP_PIXELS = 1 << 19


@dataclass(frozen=True, eq=False)
class LoadedImage:
    """Upright pixels, perhaps reduced, with the size of the upright image at full resolution."""

    pixels: Array  # uint8 (rows, columns, 3)
    width: int
    height: int

    @property
    def scale(self) -> Array:
        """Multiply a box in `pixels` by this to get its coordinates in the full image."""
        rows, columns = self.pixels.shape[:2]
        return np.array([self.width / columns, self.height / rows] * 2, np.float32)

    @property
    def is_full_size(self) -> bool:
        return bool(self.pixels.shape[:2] == (self.height, self.width))


def get_reduction_factor(reduce: Reduction, width: int, height: int) -> int:
    return reduce(width, height) if callable(reduce) else reduce


def parse_orientation(tag: object) -> int:
    """The value of an EXIF orientation tag, or 1 (upright) if it is absent or invalid."""
    return tag if isinstance(tag, int) and tag in _TRANSPOSITIONS else 1


def orient_size(width: int, height: int, orientation: int) -> tuple[int, int]:
    """The upright width and height of an image that is stored with this size."""
    return (height, width) if orientation > 4 else (width, height)


def copy_upright(source: Image.Image | Array, orientation: int) -> Array:
    """An RGB image's pixels as an upright, contiguous array.

    Pillow transposes several times faster than NumPy, but pads pixels to four bytes. Copying in
    strips keeps that padded copy small.
    """
    if isinstance(source, np.ndarray) and orientation == 1:
        return np.ascontiguousarray(source)
    width, height = source.size if isinstance(source, Image.Image) else source.shape[1::-1]
    upright = np.empty((*orient_size(width, height, orientation)[::-1], 3), np.uint8)
    row_count = max(_STRIP_PIXELS // width, 1)
    for top in range(0, height, row_count):
        bottom = min(top + row_count, height)
        if isinstance(source, np.ndarray):
            strip = Image.fromarray(source[top:bottom])
        else:
            strip = source if height <= row_count else source.crop((0, top, width, bottom))
        if orientation != 1:
            strip = strip.transpose(_TRANSPOSITIONS[orientation])
        is_reversed = orientation in (3, 4, 6, 7)
        span = slice(height - bottom, height - top) if is_reversed else slice(top, bottom)
        upright[np.s_[:, span] if orientation > 4 else span] = np.asarray(strip)
    return upright
