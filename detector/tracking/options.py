"""What to track, and where to count it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from slidewise.core.errors import InputError

from ..scan.search import Search
from ..zones import Polygon, Zones, parse_points, parse_polygon

# {name: shape}, or a list of shapes, each of which may be the text "NAME=SHAPE".
NamedShapes = Mapping[str, ArrayLike] | Iterable[ArrayLike]

_WEAK_THRESHOLD = 0.3  # a weak detection may continue a track, but never starts one
_MIN_LINE_LENGTH = 2  # px


@dataclass(frozen=True, init=False)
class TrackingOptions:
    """`lines` and `zones` are where to count; detections in `exclude` are never tracked.

    A line is x0, y0, x1, y1, and a zone is as in `Zones`. `threshold` is the score that starts a
    track. `full_scan` scans every frame whole, and not only where it changed.
    """

    lines: dict[str, Polygon]
    zones: dict[str, Polygon]
    exclude: Zones
    threshold: float
    full_scan: bool
    search: Search

    def __init__(
        self,
        lines: NamedShapes = (),
        zones: NamedShapes = (),
        exclude: Iterable[ArrayLike] = (),
        threshold: float = 0.5,
        min_height: float | None = None,
        max_height: float | None = None,
        full_scan: bool = False,
    ) -> None:
        Search(threshold=threshold)  # validates it
        vars(self).update(
            lines=_parse_named_shapes(lines, "line", _parse_line),
            zones=_parse_named_shapes(zones, "zone", parse_polygon),
            exclude=Zones(exclude=exclude),
            threshold=threshold,
            full_scan=full_scan,
            search=Search(min_height, min(threshold, _WEAK_THRESHOLD), max_height),
        )


def _parse_named_shapes(
    shapes: NamedShapes, kind: str, parse_shape: Callable[[ArrayLike], Polygon]
) -> dict[str, Polygon]:
    if isinstance(shapes, Mapping):
        return {str(name): parse_shape(shape) for name, shape in shapes.items()}
    parsed: dict[str, Polygon] = {}
    for number, shape in enumerate([shapes] if isinstance(shapes, str) else shapes, 1):
        name = ""
        if isinstance(shape, str):
            name, _, shape = shape.rpartition("=")
        name = name.strip() or f"{kind}{number}"
        if name in parsed:
            raise InputError(f"two {kind}s are named {name!r}; give each its own name")
        parsed[name] = parse_shape(shape)
    return parsed


def _parse_line(line: ArrayLike) -> Polygon:
    ends = parse_points(line)
    if len(ends) != 2 or (ends[0] == ends[1]).all():
        raise InputError(f"line {line!r} must be two different points, as 'NAME=x0,y0,x1,y1'")
    if ends.max() > 1 and np.hypot(*(ends[1] - ends[0])) < _MIN_LINE_LENGTH:
        raise InputError(
            f"line {line!r} has the value {ends.max():g}, above 1, so it is in pixels and under "
            f"{_MIN_LINE_LENGTH} px long; give only fractions from 0 to 1, or only pixels"
        )
    return tuple((x, y) for x, y in ends.tolist())
