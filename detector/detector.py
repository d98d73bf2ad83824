"""The public `Detector`: a facade over scanning, tracking and evaluation."""

import os
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from slidewise.core.arrays import Array
from slidewise.core.batch import Execution, map_job
from slidewise.core.errors import InputError
from slidewise.core.storage.output import StrPath
from slidewise.core.threads import resolve_thread_count

from .detections import Detections, Result
from .inputs.images import ImageSource
from .inputs.stream import Input, Sources, read_inputs
from .network.model import Model
from .scan.scanner import Scanner
from .scan.search import Search
from .zones import ZonesLike, to_zones

if TYPE_CHECKING:
    from .evaluation import Evaluation
    from .inputs.sequences import FrameSource
    from .labels import Labels
    from .tracking.events import TrackResult
    from .tracking.options import TrackingOptions
    from .tracking.pipeline import TrackingPipeline


class Detector:
    """Detects its model's class of object. It may be shared between threads, and pickled.

    `threads` is how many cores it may use; None means all.
    """

    def __init__(self, model: Model, threads: int | None = None) -> None:
        self.model = model
        self._execution = Execution(threads)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.model, self._execution.threads)

    @classmethod
    def load(cls, path: StrPath | None = None, threads: int | None = None) -> Detector:
        """The shipped model, or one that `detector train` saved."""
        return cls(Model.load(path), threads)

    @property
    def class_name(self) -> str:
        return self.model.object_class.name

    def detect(
        self,
        image: ImageSource,
        min_height: float | None = None,
        threshold: float = 0.5,
        *,
        max_height: float | None = None,
        zones: ZonesLike = None,
    ) -> Detections:
        """The detections in a path, a file's bytes, a PIL image or an RGB array, best first.

        `min_height` is 48 px unless given, and more in images beyond 4K; the result says which
        was used. A larger one is faster.
        """
        search = Search(min_height, threshold, max_height, to_zones(zones))
        return search.run(self._scanner, search.load(image))

    def stream(
        self,
        sources: Sources,
        min_height: float | None = None,
        threshold: float = 0.5,
        *,
        max_height: float | None = None,
        zones: ZonesLike = None,
        stride: int = 1,
        on_error: Callable[[InputError], object] | None = None,
    ) -> Generator[Result]:
        """A result for each image and each `stride`th video frame, in order.

        `sources` are files, directories, glob patterns or in-memory images. An unreadable one
        raises InputError in its turn, or is passed to `on_error` if that is given.
        """
        search = Search(min_height, threshold, max_height, to_zones(zones))
        inputs = read_inputs(sources, stride, resolve_thread_count(self._execution.threads))
        return self._generate_results(inputs, search, on_error)

    def track(
        self, source: FrameSource, *, fps: float | None = None, stride: int = 1, **options: Any
    ) -> Generator[TrackResult]:
        """Track through a video, a directory of frames, an iterable of images or a camera's URL.

        `options` are those of `TrackingOptions`, such as `lines` and `zones`. `fps` is required
        for a directory, and is 25 for an iterable unless given. The last result also has the
        events that end the remaining tracks.
        """
        from .inputs.sequences import read_sequence
        from .tracking.options import TrackingOptions

        if isinstance(source, str) and "://" in source:
            if fps is not None or stride != 1:
                raise InputError("a URL always gives its newest frame; omit fps and stride")
            return self._track_camera(source, TrackingOptions(**options))
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else "<frames>"
        pipeline = self.create_pipeline(TrackingOptions(**options), name)
        frames = read_sequence(source, fps, stride)
        return pipeline.finish_last(pipeline.process(*frame[:3]) for frame in frames)

    def create_pipeline(self, options: TrackingOptions, source: str = "") -> TrackingPipeline:
        """A tracker to which the caller passes frames one at a time. `source` names its results."""
        from .tracking.pipeline import TrackingPipeline

        return TrackingPipeline(self._scanner, options, source)

    def heat_map(
        self, image: ImageSource, min_height: float | None = None, max_height: float | None = None
    ) -> Array:
        """A grid that covers the image, with the best window's probability at each position."""
        search = Search(min_height, max_height=max_height)
        return search.heat_map(self._scanner, search.load(image))

    def evaluate(
        self,
        labels: Labels | StrPath,
        min_height: float | None = None,
        threshold: float = 0.5,
        *,
        progress: Callable[[], object] | None = None,
    ) -> Evaluation:
        """Measure this detector on a labelled set. `progress` is called after each image."""
        from .evaluation import evaluate

        return evaluate(labels, self, threshold=threshold, min_height=min_height, progress=progress)

    def _track_camera(self, url: str, options: TrackingOptions) -> Generator[TrackResult]:
        from .inputs.camera import Camera
        from .tracking.live import watch_camera

        with Camera(url) as camera:
            pipeline = self.create_pipeline(options, camera.name)
            for live in watch_camera(camera, pipeline):
                position = live.update.number, live.update.time
                yield live.tracks or pipeline.create_empty_result(live.events, *position)

    def _generate_results(
        self,
        inputs: Iterable[Input],
        search: Search,
        on_error: Callable[[InputError], object] | None,
    ) -> Generator[Result]:
        scanner = self._single_thread_scanner  # an image per thread beats all threads per image

        def detect_input(item: Input) -> Detections | InputError:
            if item.source.error:
                return InputError(item.source.error)
            try:
                return search.run(scanner, search.load(item.image))
            except InputError as error:
                path = item.source.path
                return InputError(f"{path}: {str(error).removeprefix(f'{path}: ')}")

        with closing(map_job(_LocalJob(detect_input), inputs, self._execution)) as outcomes:
            for item, outcome in outcomes:
                if isinstance(outcome, Detections):
                    yield Result(item.source.path, outcome, item.frame, item.time, item.source.stem)
                elif on_error:
                    on_error(outcome)
                else:
                    raise outcome

    @cached_property
    def _scanner(self) -> Scanner:
        if resolve_thread_count(self._execution.threads) == 1:
            return self._single_thread_scanner
        return Scanner(self.model, self._execution.threads)

    @cached_property
    def _single_thread_scanner(self) -> Scanner:
        return Scanner(self.model, 1)


@dataclass(frozen=True)
class _LocalJob[Item, Output]:
    """A `core.batch.Job` that runs in this process, and so needs no loading."""

    function: Callable[[Item], Output]

    def start(self) -> Callable[[Item], Output]:
        return self.function
