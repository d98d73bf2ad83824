"""One source's frames, through scanning, tracking and counting."""

from collections.abc import Generator, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from PIL import Image

from slidewise.core.arrays import Array
from slidewise.core.errors import InputError

from ..detections import Detections
from ..inputs.frames import Frame
from ..inputs.images import ImageSource, LoadedImage
from ..scan.scanner import Scanner
from ..scan.search import Search
from .background import Background
from .counting import Counter
from .events import Event, TrackResult
from .motion import CELLS_PER_MIN_HEIGHT, MotionDetector
from .options import TrackingOptions
from .regions import scan_regions
from .tracker import Tracker


@dataclass
class PreparedFrame:
    source: Frame | LoadedImage
    search: Search
    number: int
    time: float
    thumbnail: Array
    regions: Array | None  # (n, 4) to scan, as fractions of the frame; None for all of it

    @cached_property
    def image(self) -> LoadedImage:
        """Converted on first use, which a frame with nothing to scan never reaches."""
        return self.search.load(self.source)


class TrackingPipeline:
    """Call `process` for each frame in order, and `finish` when the frames end or pause.

    `process` is `prepare`, `scan` and `update`. Only `scan` uses the network, and it changes no
    state, so a resumed run passes journalled detections to `update` and reaches the same state.
    """

    def __init__(self, scanner: Scanner, options: TrackingOptions, source: str = "") -> None:
        self._scanner, self._options, self._source = scanner, options, source
        self._class_name = scanner.model.object_class.name
        self._tracker, self._motion = Tracker(options.threshold), MotionDetector()
        self._background = Background()
        self._counter = Counter(options, self._class_name)
        self._position = 0, 0.0

    def process(self, image: ImageSource, frame: int, time: float) -> TrackResult:
        """`time` is in seconds, and must rise from frame to frame."""
        prepared = self.prepare(image, frame, time)
        return self.update(prepared, self.scan(prepared))

    def prepare(self, image: ImageSource, frame: int, time: float) -> PreparedFrame:
        """Predict the tracks' positions, and choose the regions to scan."""
        search = self._options.search
        source = image if isinstance(image, Frame) else search.load(image)
        min_height = search.resolve_min_height(source.width, source.height)
        thumbnail = _create_thumbnail(source, min_height / CELLS_PER_MIN_HEIGHT)
        cell_counts = np.array(thumbnail.shape[1::-1] * 2)
        cell_size = (source.width, source.height) * 2 / cell_counts
        motion = self._motion.compare(thumbnail, time)
        shift = None if motion.camera_shift is None else motion.camera_shift * cell_size[:2]
        expected_boxes = self._tracker.predict(time, shift, motion.is_camera_moving)
        if self._options.full_scan:
            motion = replace(motion, changed=None)
        regions = self._motion.select_regions(motion, expected_boxes / cell_size, time)
        fractions = None if regions is None else regions / cell_counts
        return PreparedFrame(source, search, frame, time, thumbnail, fractions)

    def scan(self, frame: PreparedFrame) -> Array:
        """(n, 5): the boxes and scores in the frame's regions."""
        if frame.regions is not None:
            if not len(frame.regions):
                return np.empty((0, 5))
            arguments = frame.search, frame.image, frame.regions, self._options.threshold
            if (scanned := scan_regions(self._scanner, *arguments)) is not None:
                return scanned
        detections = frame.search.run(self._scanner, frame.image)
        return np.column_stack([detections.boxes, detections.scores])

    def update(self, frame: PreparedFrame, scanned: Array) -> TrackResult:
        """Continue the tracks with what `scan` returned, and count."""
        size, exclude = (frame.source.width, frame.source.height), self._options.exclude
        if exclude:
            scanned = scanned[exclude.contains(scanned[:, :4], *size, self._class_name)]
        pixels = frame.image.pixels if len(scanned) else None
        boxes, to_cells = scanned[:, :4], np.divide(frame.thumbnail.shape[1::-1] * 2, size * 2)
        is_foreground = self._background.find_foreground(frame.thumbnail, boxes * to_cells)
        tracked = self._tracker.update(boxes, scanned[:, 4], is_foreground, size, pixels)
        self._background.update(frame.thumbnail, frame.time, tracked.boxes * to_cells)
        self._position = frame.number, frame.time
        events = tuple(self._counter.update(tracked, size, *self._position))
        min_height = frame.search.resolve_min_height(*size)
        detections = Detections(
            tracked.boxes, tracked.scores, *size, min_height, self._class_name, tracked.ids
        )
        return TrackResult(
            self._source,
            detections,
            frame=frame.number,
            time=frame.time,
            events=events,
            counts=self._counter.get_counts(),
        )

    def finish(self) -> tuple[Event, ...]:
        """End every track. More frames may follow; ids and totals then continue."""
        self._motion = MotionDetector()
        return tuple(self._counter.end_tracks(self._tracker.end_tracks(), *self._position))

    def create_empty_result(
        self, events: tuple[Event, ...], frame: int, time: float
    ) -> TrackResult:
        """A result that only carries events, for a moment that has no frame."""
        no_ids = np.empty(0, np.int64)
        detections = Detections(np.empty((0, 4)), np.empty(0), 0, 0, 0, self._class_name, no_ids)
        counts = self._counter.get_counts()
        return TrackResult(
            self._source, detections, frame=frame, time=time, events=events, counts=counts
        )

    def finish_last(self, results: Iterable[TrackResult]) -> Generator[TrackResult]:
        """Yield this pipeline's results one frame late, adding `finish`'s events to the last.

        If reading fails, the frames before the failure are finished and yielded first.
        """
        previous, failure = None, None
        try:
            for result in results:
                if previous is not None:
                    yield previous
                previous = result
        except InputError as error:
            failure = error
        if previous is not None:
            events = previous.events + self.finish()
            yield replace(previous, events=events, counts=self._counter.get_counts())
        if failure:
            raise failure


def _create_thumbnail(source: Frame | LoadedImage, cell_size: float) -> Array:
    if isinstance(source, Frame):
        return source.to_image(max(round(cell_size), 1), square_pixels=False).pixels
    factor = max(round(cell_size / float(source.scale[1])), 1)
    return np.asarray(Image.fromarray(source.pixels).reduce(factor))
