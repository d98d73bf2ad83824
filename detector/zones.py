"""Regions of the image in which detections are kept or dropped."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from slidewise.core.arrays import Array
from slidewise.core.errors import InputError

from .class_names import PERSON, is_person

Polygon = tuple[tuple[float, float], ...]
Rectangle = tuple[float, float, float, float]

# A person's anchor is this fraction of the height above the box's lower edge, which keeps them
# inside a zone that ends at that edge.
_FEET_OFFSET = 0.05
_GRID_SIZE = 128  # cells per side, in the search for the area that is not excluded
_MIN_SIDE = 2  # px; a thinner zone is a mistyped fractional one


@dataclass(frozen=True, init=False)
class Zones:
    """A detection is kept if its anchor is in an `include` zone, and in no `exclude` zone.

    The anchor is a person's feet, or any other object's centre. A zone is three or more (x, y)
    corners, or two opposite corners of a rectangle, or the same as text: "10,20 300,20 150,400".
    If no number exceeds 1, they are fractions of the width and height. With no `include` zone,
    the whole image is included.
    """

    include: tuple[Polygon, ...]
    exclude: tuple[Polygon, ...]

    def __init__(
        self, include: Iterable[ArrayLike] = (), exclude: Iterable[ArrayLike] = ()
    ) -> None:
        for name, zones in (("include", include), ("exclude", exclude)):
            listed = [zones] if isinstance(zones, str) else zones
            object.__setattr__(self, name, tuple(parse_polygon(zone) for zone in listed))

    def __bool__(self) -> bool:
        return bool(self.include or self.exclude)

    def contains(self, boxes: Array, width: int, height: int, class_name: str = PERSON) -> Array:
        """A mask of the boxes to keep, in an image of this size."""
        anchors = compute_anchors(boxes, class_name)
        mask = ~contains_points(self.exclude, anchors, width, height)
        if self.include:
            mask &= contains_points(self.include, anchors, width, height)
        return mask

    def compute_bounds(self, width: int, height: int) -> Rectangle | None:
        """A rectangle around every allowed anchor position; None if all are excluded."""
        return _compute_bounds(self, width, height)


ZonesLike = Zones | Iterable[ArrayLike] | None


def to_zones(zones: ZonesLike) -> Zones | None:
    """`zones` itself, or a `Zones` that includes a zone or a list of zones."""
    return zones if zones is None or isinstance(zones, Zones) else Zones(zones)


def compute_anchors(boxes: Array, class_name: str = PERSON) -> Array:
    """(n, 2): the point that locates each box, which is a person's feet or an object's centre."""
    offset = _FEET_OFFSET if is_person(class_name) else 0.5
    y = boxes[:, 3] - offset * (boxes[:, 3] - boxes[:, 1])
    return np.column_stack([(boxes[:, 0] + boxes[:, 2]) / 2, y])


def scale_to_pixels(polygon: Polygon, width: int, height: int) -> Array:
    corners = np.array(polygon)
    return corners * (width, height) if corners.max() <= 1 else corners


def parse_points(shape: ArrayLike) -> Array:
    """(n, 2), from numbers or text; empty unless they are pairs of finite numbers."""
    try:
        values = re.findall(r"[^\s,;()\[\]]+", shape) if isinstance(shape, str) else shape
        points = np.array(values, np.float64).reshape(-1, 2)
    except TypeError, ValueError:
        return np.empty((0, 2))
    return points if (np.abs(points) < 1e9).all() else points[:0]


def parse_polygon(zone: ArrayLike) -> Polygon:
    """The corners of a zone in any spelling that `Zones` takes."""
    corners = parse_points(zone)
    if len(corners) == 2:
        (x0, y0), (x1, y1) = corners
        corners = np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)])
    if len(corners) < 3 or np.linalg.matrix_rank(corners - corners[0]) < 2:
        raise InputError(
            f"zone {zone!r} has no area; give three or more corners as 'x,y x,y x,y', "
            "or a rectangle as 'x0,y0,x1,y1'"
        )
    if corners.max() > 1 and np.ptp(corners, axis=0).min() < _MIN_SIDE:
        raise InputError(
            f"zone {zone!r} has the value {corners.max():g}, above 1, so it is in pixels and less "
            f"than {_MIN_SIDE} px across; give only fractions from 0 to 1, or only pixels"
        )
    if _has_crossing_edges(corners):
        raise InputError(
            f"zone {zone!r} has edges that cross; list its corners in order around the outline"
        )
    return tuple((float(x), float(y)) for x, y in corners)


def contains_points(polygons: Iterable[Polygon], points: Array, width: int, height: int) -> Array:
    """A mask of the (n, 2) points that are in any of the polygons, by the even-odd rule."""
    x, y = points.T
    mask = np.zeros(len(points), bool)
    for polygon in polygons:
        corners = scale_to_pixels(polygon, width, height)
        is_odd = np.zeros(len(points), bool)
        for (x0, y0), (x1, y1) in zip(corners, np.roll(corners, 1, axis=0), strict=True):
            if y0 != y1:
                is_odd ^= ((y0 > y) != (y1 > y)) & (x < x0 + (y - y0) * (x1 - x0) / (y1 - y0))
        mask |= is_odd
    return mask


def _has_crossing_edges(corners: Array) -> bool:
    """Two edges cross if each has the other's end points on opposite sides."""
    edges = np.roll(corners, -1, axis=0) - corners
    offsets = corners[None] - corners[:, None]  # [edge, corner]
    cross_products = edges[:, None, 0] * offsets[..., 1] - edges[:, None, 1] * offsets[..., 0]
    sides = np.sign(cross_products.round(12))
    straddles = sides * np.roll(sides, -1, axis=1) < 0
    return bool((straddles & straddles.T).any())


@lru_cache(maxsize=16)
def _compute_bounds(zones: Zones, width: int, height: int) -> Rectangle | None:
    low, high = np.zeros(2), np.array([width, height], np.float64)
    if zones.include:
        corners = np.vstack([scale_to_pixels(polygon, width, height) for polygon in zones.include])
        low, high = np.maximum(low, corners.min(axis=0)), np.minimum(high, corners.max(axis=0))
    if (high <= low).any():
        raise InputError(f"the zones lie outside this {width}x{height} image; check their corners")
    cell = (high - low) / _GRID_SIZE
    centres = low + (np.indices((_GRID_SIZE, _GRID_SIZE)).reshape(2, -1).T + 0.5) * cell
    allowed = centres[~contains_points(zones.exclude, centres, width, height)]
    if not len(allowed):
        return None
    x0, y0 = np.maximum(low, allowed.min(axis=0) - cell)
    x1, y1 = np.minimum(high, allowed.max(axis=0) + cell)
    return float(x0), float(y0), float(x1), float(y1)
