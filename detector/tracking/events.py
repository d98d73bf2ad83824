"""What tracking reports besides boxes."""

from dataclasses import asdict, dataclass
from typing import Any

from ..detections import Result


@dataclass(frozen=True)
class Event:
    """A track_start, track_end, line_cross, zone_enter or zone_exit, or a camera's event."""

    type: str
    frame: int
    time: float
    track_id: int | None = None
    line: str | None = None
    direction: str | None = None  # "in" or "out"
    zone: str | None = None
    duration: float | None = None  # seconds, of a track that ends or a stay in a zone

    def to_dict(self) -> dict[str, Any]:
        """The fields that are set, ready for JSON."""
        fields = {"type": self.type, "track_id": self.track_id} | asdict(self)
        return {
            name: round(value, 4) if isinstance(value, float) else value
            for name, value in fields.items()
            if value is not None
        }


@dataclass(frozen=True, kw_only=True)
class TrackResult(Result):
    """One frame's tracked boxes, its events, and the totals so far."""

    frame: int
    time: float
    events: tuple[Event, ...]
    # {"tracks": n, "lines": {name: {"in", "out"}}, "zones": {name: {"entries", "exits", ...}}}
    counts: dict[str, Any]
