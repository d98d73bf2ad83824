"""Scanning rectangular regions of a frame, packed into one mosaic for one pass of the network."""

import math

import numpy as np

from slidewise.core.arrays import Array

from ..boxes import compute_areas, compute_heights, compute_intersections, compute_longer_sides
from ..inputs.images import LoadedImage
from ..network.window import PADDING_VALUE
from ..scan.scanner import Scanner
from ..scan.search import Search

_EDGE_DISTANCE = 2  # px; a box this near a region's edge may be a part of something larger
_CUT_MARGIN = 0.4  # how far a region grows around such a box, as a fraction of its longer side
_ATTEMPT_COUNT = 2
_ROW_SLACK = 1.15  # a row may be this much wider than an equal share, since widths are indivisible


def pad_boxes(boxes: Array, fractions: Array | float, size: Array, min_margin: int = 0) -> Array:
    """Integer regions within `size` (width, height). Margins are fractions of the longer sides."""
    margins = np.maximum(fractions * compute_longer_sides(boxes), min_margin)[:, None]
    padded = np.hstack([np.floor(boxes[:, :2] - margins), np.ceil(boxes[:, 2:] + margins)])
    regions: Array = padded.clip(0, np.tile(size, 2)).astype(np.intp)
    return regions[compute_areas(regions) > 0]


def merge_regions(regions: Array) -> Array:
    """Replace intersecting rectangles by their bounding box, until none intersect."""
    while len(regions) > 1:
        intersects = compute_intersections(regions[:, None], regions[None]) > 0
        if np.count_nonzero(intersects) == len(regions):
            break
        starts = np.where(intersects[:, :, None], regions[:, :2], regions.max()).min(axis=1)
        ends = np.where(intersects[:, :, None], regions[:, 2:], 0).max(axis=1)
        regions = np.array(sorted({*map(tuple, np.hstack([starts, ends]).tolist())}))
    return regions


def scan_regions(
    scanner: Scanner, search: Search, image: LoadedImage, fractions: Array, cut_score: float
) -> Array | None:
    """(n, 5): the boxes and scores in disjoint regions, given as fractions of the image.

    A region that cuts through a box of `cut_score` is enlarged and scanned again. If it still does,
    the result is None, and the whole image must be scanned.
    """
    size, scale = np.array(image.pixels.shape[1::-1]), float(image.scale[1])
    min_height, max_height = search.resolve_min_height(image.width, image.height), search.max_height
    regions = np.rint(fractions * np.tile(size, 2)).astype(np.intp)
    for _ in range(_ATTEMPT_COUNT):
        mosaic, slots = _build_mosaic(image.pixels, regions)
        boxes, scores = scanner.scan(
            mosaic, min_height / scale, max_height and max_height / scale, search.threshold
        )
        indices = compute_intersections(boxes[:, None], slots[None]).argmax(axis=1)
        bounds = regions[indices]
        boxes = boxes + (bounds - slots[indices])
        boxes = boxes.clip(np.tile(bounds[:, :2], 2), np.tile(bounds[:, 2:], 2))
        is_inner_edge = (bounds > 0) & (bounds < np.tile(size, 2))
        is_cut = ((np.abs(boxes - bounds) < _EDGE_DISTANCE) & is_inner_edge).any(axis=1)
        cut_boxes = boxes[is_cut & (scores >= cut_score)]
        if not len(cut_boxes):
            boxes = boxes * image.scale
            heights = compute_heights(boxes)
            selected = ~is_cut & (heights >= min_height) & (heights <= (max_height or math.inf))
            return np.column_stack([boxes[selected], scores[selected]])
        regions = merge_regions(np.vstack([regions, pad_boxes(cut_boxes, _CUT_MARGIN, size)]))
    return None


def _build_mosaic(pixels: Array, regions: Array) -> tuple[Array, Array]:
    """The regions' pixels in one image, and each region's box in that image."""
    sizes = (regions[:, 2:] - regions[:, :2]).tolist()
    widths = [width for width, _ in sizes]
    layouts = (
        _pack_rows(sizes, max(_ROW_SLACK * sum(widths) / row_count, *widths))
        for row_count in (1, 2, 3, math.sqrt(len(sizes)) + 2)
    )
    slots = min(layouts, key=lambda layout: layout[:, 2:].max(axis=0).prod())
    mosaic = np.full((slots[:, 3].max(), slots[:, 2].max(), 3), PADDING_VALUE, np.uint8)
    for (left, top, right, bottom), (x0, y0, x1, y1) in zip(slots, regions, strict=True):
        mosaic[top:bottom, left:right] = pixels[y0:y1, x0:x1]
    return mosaic, slots


def _pack_rows(sizes: list[list[int]], max_width: float) -> Array:
    """Boxes of these widths and heights, tallest first, in rows of at most `max_width`."""
    slots, left, top, bottom = np.empty((len(sizes), 4), np.intp), 0, 0, 0
    for index, (width, height) in sorted(enumerate(sizes), key=lambda item: -item[1][1]):
        if left + width > max_width:
            left, top = 0, bottom
        slots[index] = left, top, left + width, top + height
        left, bottom = left + width, max(bottom, top + height)
    return slots
