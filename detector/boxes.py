"""Box geometry. Boxes are rows of x0 y0 x1 y1, in pixels from the image's top left corner."""

import numpy as np

from slidewise.core.arrays import Array


def compute_longer_sides(boxes: Array) -> Array:
    sides: Array = (boxes[:, 2:] - boxes[:, :2]).max(axis=1)
    return sides


def compute_areas(boxes: Array) -> Array:
    area: Array = (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])
    return area


def compute_heights(boxes: Array) -> Array:
    height: Array = boxes[..., 3] - boxes[..., 1]
    return height


def compute_intersections(a: Array, b: Array) -> Array:
    """The area common to a and b, whose leading axes broadcast."""
    width = np.minimum(a[..., 2], b[..., 2]) - np.maximum(a[..., 0], b[..., 0])
    height = np.minimum(a[..., 3], b[..., 3]) - np.maximum(a[..., 1], b[..., 1])
    area: Array = np.maximum(width, 0) * np.maximum(height, 0)
    return area


def compute_iou(a: Array, b: Array) -> Array:
    """Intersection over union of a and b, whose leading axes broadcast."""
    common = compute_intersections(a, b)
    ratio: Array = common / np.maximum(compute_areas(a) + compute_areas(b) - common, 1e-9)
    return ratio


def compute_pairwise_iou(a: Array, b: Array) -> Array:
    """(len(a), len(b)): the intersection over union of every pair."""
    return compute_iou(a[:, None], b[None])


def compute_pairwise_coverage(a: Array, b: Array) -> Array:
    """(len(a), len(b)): the fraction of each box of a that lies inside each box of b."""
    coverage: Array = (
        compute_intersections(a[:, None], b[None]) / np.maximum(compute_areas(a), 1e-9)[:, None]
    )
    return coverage
