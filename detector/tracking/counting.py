"""Counting tracks that cross lines, and that enter and leave zones."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.errors import InputError

from ..boxes import compute_longer_sides
from ..zones import Polygon, compute_anchors, contains_points, scale_to_pixels
from .events import Event
from .options import TrackingOptions
from .tracker import EndedTrack, TrackedBoxes

# How far an anchor must get past a line, or outside a zone, as a fraction of the box's longer side.
_HYSTERESIS = 0.1
_NEIGHBOURS = np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])


@dataclass
class _LineState:
    """One track's position relative to one line."""

    distance: float  # signed; positive on the "in" side
    position: float  # along the line: 0 and 1 are its ends
    side: int = 0  # the last side that the track was clearly on
    crossed_between_ends: bool = False  # at its latest change of sign

    def advance(self, distance: float, position: float, margin: float) -> bool:
        """Move the track, and return whether that completes a crossing."""
        if (distance > 0) != (self.distance > 0):
            weight = self.distance / (self.distance - distance)
            self.crossed_between_ends = (
                0 <= self.position + weight * (position - self.position) <= 1
            )
        self.distance, self.position = distance, position
        if abs(distance) < margin:
            return False
        previous_side, self.side = self.side, 1 if distance > 0 else -1
        return previous_side == -self.side and self.crossed_between_ends


@dataclass
class _TrackState:
    lines: dict[str, _LineState] = field(default_factory=dict)
    entry_times: dict[str, float] = field(default_factory=dict)  # of the zones that it is in


class Counter:
    """Turns tracks into events and totals. Its memory is that of the live tracks alone."""

    def __init__(self, options: TrackingOptions, class_name: str) -> None:
        self._options, self._class_name = options, class_name
        self._tracks: dict[int, _TrackState] = {}
        self._track_count = 0
        self._lines = {name: {"in": 0, "out": 0} for name in options.lines}
        self._zones: dict[str, dict[str, float]] = {
            name: {"entries": 0, "exits": 0, "occupancy": 0, "seconds": 0.0}
            for name in options.zones
        }
        self._checked_size = (0, 0)

    def get_counts(self) -> dict[str, Any]:
        """A copy of the totals. A zone's "seconds" sums the stays that have ended."""
        return {
            "tracks": self._track_count,
            "lines": {name: dict(counts) for name, counts in self._lines.items()},
            "zones": {name: dict(counts) for name, counts in self._zones.items()},
        }

    def update(
        self, tracked: TrackedBoxes, size: tuple[int, int], frame: int, time: float
    ) -> Iterator[Event]:
        if size != self._checked_size:
            _check_shapes(self._options, size)
            self._checked_size = size
        for track_id in tracked.started_ids:
            self._tracks[track_id] = _TrackState()
            self._track_count += 1
            yield Event("track_start", frame, time, track_id)
        if (self._lines or self._zones) and tracked.is_detected.any():
            boxes, ids = tracked.boxes[tracked.is_detected], tracked.ids[tracked.is_detected]
            anchors = compute_anchors(boxes, self._class_name)
            margins = _HYSTERESIS * compute_longer_sides(boxes)
            arguments = ids.tolist(), anchors, margins, size, frame, time
            for name in self._lines:
                yield from self._count_crossings(name, *arguments)
            for name in self._zones:
                yield from self._count_visits(name, *arguments)
        yield from self.end_tracks(tracked.ended, frame, time)

    def end_tracks(self, ended: list[EndedTrack], frame: int, time: float) -> Iterator[Event]:
        for track in ended:
            for name in list(self._tracks[track.id].entry_times):
                yield self._leave_zone(name, track.id, track.last_seen, frame, time)
            del self._tracks[track.id]
            duration = track.last_seen - track.first_seen
            yield Event("track_end", frame, time, track.id, duration=duration)

    def _count_crossings(
        self,
        name: str,
        ids: list[int],
        anchors: Array,
        margins: Array,
        size: tuple[int, int],
        frame: int,
        time: float,
    ) -> Iterator[Event]:
        start, end = scale_to_pixels(self._options.lines[name], *size)
        length = math.dist(start, end)
        dx, dy = (end - start) / length
        distances = ((anchors - start) @ (dy, -dx)).tolist()
        positions = ((anchors - start) @ (dx, dy) / length).tolist()
        for track_id, distance, position, margin in zip(
            ids, distances, positions, margins.tolist(), strict=True
        ):
            state = self._tracks[track_id].lines.setdefault(name, _LineState(distance, position))
            if state.advance(distance, position, margin):
                direction = "in" if state.side > 0 else "out"
                self._lines[name][direction] += 1
                yield Event("line_cross", frame, time, track_id, line=name, direction=direction)

    def _count_visits(
        self,
        name: str,
        ids: list[int],
        anchors: Array,
        margins: Array,
        size: tuple[int, int],
        frame: int,
        time: float,
    ) -> Iterator[Event]:
        points = (anchors[:, None] + margins[:, None, None] * _NEIGHBOURS).reshape(-1, 2)
        is_inside = contains_points([self._options.zones[name]], points, *size)
        for track_id, (anchor_is_inside, *is_near) in zip(
            ids, is_inside.reshape(len(ids), -1).tolist(), strict=True
        ):
            entry_times = self._tracks[track_id].entry_times
            if anchor_is_inside and name not in entry_times:
                entry_times[name] = time
                self._zones[name]["entries"] += 1
                self._zones[name]["occupancy"] += 1
                yield Event("zone_enter", frame, time, track_id, zone=name)
            elif name in entry_times and not anchor_is_inside and not any(is_near):
                yield self._leave_zone(name, track_id, time, frame, time)

    def _leave_zone(
        self, name: str, track_id: int, exit_time: float, frame: int, time: float
    ) -> Event:
        duration, counts = (
            exit_time - self._tracks[track_id].entry_times.pop(name),
            self._zones[name],
        )
        counts["exits"] += 1
        counts["occupancy"] -= 1
        counts["seconds"] = round(counts["seconds"] + duration, 4)
        return Event("zone_exit", frame, time, track_id, zone=name, duration=duration)


def _check_shapes(options: TrackingOptions, size: tuple[int, int]) -> None:
    """A line or zone outside the frame would count 0, as if nobody had come."""
    shapes: list[tuple[str, str, Polygon]] = [
        *(("line", *item) for item in options.lines.items()),
        *(("zone", *item) for item in options.zones.items()),
    ]
    for kind, name, shape in shapes:
        corners = scale_to_pixels(shape, *size)
        if (corners.min(axis=0) >= size).any() or (corners.max(axis=0) <= 0).any():
            raise InputError(
                f"{kind} {name!r} lies outside this {size[0]}x{size[1]} frame; correct it"
            )
