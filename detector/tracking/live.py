"""Tracking on a live camera."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ..inputs.camera import Camera, CameraUpdate
from .events import Event, TrackResult
from .pipeline import TrackingPipeline


@dataclass(frozen=True)
class LiveResult:
    """The events of one camera update. `tracks` is None unless the update is a frame."""

    update: CameraUpdate
    events: tuple[Event, ...]
    tracks: TrackResult | None = None

    def format_events(self) -> list[dict[str, Any]]:
        """The events as JSON objects, each with the update's local time in ISO 8601."""
        time = datetime.fromtimestamp(self.update.timestamp).astimezone()
        fields = {"timestamp": time.isoformat(timespec="milliseconds")}
        return [event.to_dict() | fields for event in self.events]


def watch_camera(camera: Camera, pipeline: TrackingPipeline) -> Iterator[LiveResult]:
    """A result for each update of an open camera. All tracks end when it goes offline or stops."""
    for update in camera:
        if update.frame:
            tracks = pipeline.process(update.frame, update.number, update.time)
            yield LiveResult(update, tracks.events, tracks)
        elif update.is_online:
            yield LiveResult(update, (Event("camera_online", update.number, update.time),))
        else:
            offline = Event("camera_offline", update.number, update.time)
            yield LiveResult(update, (*pipeline.finish(), offline))
    yield LiveResult(camera.create_update(), pipeline.finish())
