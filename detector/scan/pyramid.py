"""The image at a series of scales, so that a fixed set of windows finds objects of every size."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from slidewise.core.arrays import Array

from ..network.window import Window
from .resampling import halve_image, resize_image

type Region = tuple[float, float, float, float]  # x0 y0 x1 y1

# Fractions of the largest size that a level reports.
_OVERLAP_FRACTION = 0.6  # the next level reports a larger box too
_LARGE_FRACTION = 0.9  # a larger candidate shows that an optional next level is needed
_MAX_TILE_SIDE = 3072  # px; bounds the memory of one pass through the network


@dataclass(frozen=True)
class Level:
    """A scale, and the sizes of box that it reports: the longer side, in the level's pixels."""

    scale: float
    min_image_height: float  # a smaller image does not need this level
    min_size: float = 0
    max_size: float = math.inf
    is_optional: bool = False  # scanned only if the finer level has a candidate of `large_size`

    @property
    def large_size(self) -> float:
        return _LARGE_FRACTION * self.max_size


def select_levels(window: Window, min_height: float, max_size: float) -> list[Level]:
    """The levels that bring objects of these sizes into the window's range, finest first.

    The first level costs more than all others together, so it covers the window's whole range
    alone. Later levels overlap, and each object is seen at more than one size. A multiscale window
    also proposes rough boxes for objects twice its range, so every second level is optional.
    """
    if max_size < min_height:
        return []
    scales, step = [window.min_box_height / min_height], 2 ** (-1 / window.levels_per_octave)
    span = window.min_box_height / window.max_box_height
    limit = window.max_box_height * (1 if window.is_multiscale else math.sqrt(span))
    while max_size * scales[-1] > limit * (1 + 1e-9):
        scales.append(scales[-1] * (step if window.is_multiscale or len(scales) > 1 else span))
    heights = [0, *(limit / scale for scale in scales[:-1])]
    if not window.is_multiscale:
        return list(map(Level, scales, heights, strict=True))
    # A larger box would be a part of an object that a coarser level sees whole.
    return [
        Level(
            scale,
            height,
            min_size=_OVERLAP_FRACTION * limit * step if index else 0,
            max_size=limit if scale > scales[-1] else math.inf,
            is_optional=index % 2 == 1,
        )
        for index, (scale, height) in enumerate(zip(scales, heights, strict=True))
    ]


@dataclass(frozen=True)
class Tile:
    """A part of a level. Only the windows in `core` report; the rest of it is context."""

    pixels: Array
    left: int
    top: int
    core: tuple[int, int, int, int]  # x0 y0 x1 y1, in the tile's pixels


class Pyramid:
    """One image at any scale. Halving is cheap, so every scale starts from the nearest half."""

    def __init__(self, pixels: Array) -> None:
        self._halves = [pixels]
        self.height, self.width = pixels.shape[:2]

    def get_size(self, scale: float) -> tuple[int, int]:
        """The width and height of a level."""
        return int(self.width * scale + 1e-6), int(self.height * scale + 1e-6)

    def iterate_tiles(
        self, window: Window, scale: float, region: Region | None = None
    ) -> Iterator[Tile]:
        """Tiles that cover a level, or only the objects whose anchor point is in `region`."""
        width, height = self.get_size(scale)
        size, alignment = window.max_box_height, window.alignment
        # The context around a tile exceeds half of the largest object that it reports.
        margin = math.ceil(0.6 * size / alignment) * alignment
        x0, y0, x1, y1 = 0.0, 0.0, float(width), float(height)
        if region is not None:
            x0, y0, x1, y1 = np.multiply(region, scale) + size * np.array([-0.25, -1, 0.25, 0.25])
        across, down = _split_span(x0, x1, width, alignment), _split_span(y0, y1, height, alignment)
        for (y0, y1), (x0, x1) in product(down, across):
            left, top = max(x0 - margin, 0), max(y0 - margin, 0)
            extent = min(x1 + margin, width) - left, min(y1 + margin, height) - top
            core = x0 - left, y0 - top, x1 - left, y1 - top
            yield Tile(self.crop_level(scale, left, top, extent), left, top, core)

    def crop_level(self, scale: float, left: float, top: float, size: tuple[int, int]) -> Array:
        """The pixels of a level from (left, top), for a `size` (width, height) that lies in it."""
        halvings = max(int(1e-9 - math.log2(scale)), 0)
        while len(self._halves) <= halvings:
            self._halves.append(halve_image(self._halves[-1]))
        source, scale = self._halves[halvings], scale * 2**halvings
        if math.isclose(scale, 1) and left % 1 == top % 1 == 0:
            return source[int(top) :, int(left) :][: size[1], : size[0]]
        return resize_image(source, scale, left, top, size)


def _split_span(low: float, high: float, size: int, alignment: int) -> list[tuple[int, int]]:
    """Nearly equal spans, on the network's grid, that cover low to high within 0 to size."""
    start = int(max(low, 0)) // alignment * alignment
    stop = min(math.ceil(min(high, size) / alignment) * alignment, size)
    if stop <= start:
        return []
    part_count = math.ceil((stop - start) / _MAX_TILE_SIDE)
    step = math.ceil((stop - start) / part_count / alignment) * alignment
    return [(first, min(first + step, stop)) for first in range(start, stop, step)]
