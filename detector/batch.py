"""Files in and files out: detection as a resumable batch, on threads or on a cluster."""

import errno
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.batch import Execution, file_stamp, run_batch
from slidewise.core.errors import InputError
from slidewise.core.storage.claims import Outputs
from slidewise.core.storage.output import StrPath
from slidewise.core.threads import resolve_thread_count

from .detections import Detections, Failure, Result
from .detector import Detector
from .inputs.frames import Frame
from .inputs.images import LoadedImage, load_image
from .inputs.sources import Source, find_sources
from .inputs.stream import Input, read_inputs
from .inputs.video import count_frames
from .network.model import get_model_path
from .outputs.blur import BLUR_THRESHOLD, BlurResult
from .outputs.destination import Destination
from .outputs.images import ImageOutputs, get_copy_name
from .outputs.naming import keep_earlier_files
from .scan.search import Search
from .zones import ZonesLike, to_zones

_Outcome = Result | Failure
_Processed = tuple[Input, _Outcome]


@dataclass(frozen=True)
class BatchSummary:
    source_count: int
    result_count: int  # of images and frames
    failures: tuple[Failure, ...]  # one for each source that could not be read in full


def detect_files(
    sources: StrPath | Iterable[StrPath],
    output: StrPath | IO[str] | None = None,
    *,
    model: StrPath | None = None,
    format: str | None = None,
    min_height: float | None = None,
    max_height: float | None = None,
    threshold: float = 0.5,
    zones: ZonesLike = None,
    stride: int = 1,
    ids_from: StrPath | None = None,
    draw: StrPath | None = None,
    blur: StrPath | None = None,
    crops: StrPath | None = None,
    heat_map: StrPath | None = None,
    frames: StrPath | None = None,
    overwrite: bool = False,
    execution: Execution | None = None,
    on_error: Callable[[InputError], object] | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> BatchSummary:
    """What `detector detect` does: detect in files, directories and patterns, and write results.

    `output` is a file, a directory for the formats that need one, a stream, or None for standard
    output. A file that cannot be read is skipped, passed to `on_error`, and listed in the summary.
    `progress` gets the numbers of finished and of expected images and frames.
    """
    execution = execution or Execution()
    overwrite = overwrite or execution.overwrite
    execution = replace(execution, overwrite=overwrite)
    search = Search(min_height, threshold, max_height, to_zones(zones))
    listed = find_sources([sources] if isinstance(sources, str | os.PathLike) else sources)
    existing = [source for source in listed if not source.error and os.path.exists(source.path)]
    directories = (draw, blur, crops, heat_map, frames)
    images = ImageOutputs(*(None if d is None else Path(d).resolve() for d in directories))

    # With no second image for other threads to take, they all work on the one.
    is_single = len(listed) == 1 and not (listed[0].is_video or execution.cluster)
    detector = Detector.load(model, execution.threads if is_single else 1)
    execution = replace(execution, threads=1) if is_single else execution
    job = DetectJob(model, search, stride, images, detector=None if execution.cluster else detector)
    items = read_inputs(listed, stride, resolve_thread_count(execution.threads))
    if execution.cluster:  # sending frames would cost more than decoding them on the worker
        items = (Input(source, source.path) for source in listed)
    destination = Destination(
        output, format, existing, detector.class_name, images.frames, ids_from
    )
    inputs = chain((source.path for source in existing), destination.label_files, [model])

    tally = _Tally(on_error, progress, _count_images(listed, stride) if progress else 0)
    with ExitStack() as stack:
        outputs = stack.enter_context(Outputs(overwrite, inputs))
        destination.claim(outputs)
        images.claim(outputs, existing, detector.class_name)
        batch = run_batch(
            job,
            items,
            execution,
            output=destination.path,
            key=_get_key,
            encode=_encode_outcomes,
            decode=_decode_outcomes,
            depends_on=[get_model_path(model)],
            is_reusable=partial(_reuse_files, outputs, images),
            is_failure=lambda outcomes: any(isinstance(each, Failure) for each in outcomes),
        )
        processed: Iterable[_Processed] = (
            (item, outcome) for item, outcomes in stack.enter_context(batch) for outcome in outcomes
        )
        if not execution.cluster and any(source.is_video for source in existing):
            processed = job.write_video_copies(processed, stack)
        results = tally.select_results(outcome for _, outcome in processed)
        if first := next(results, None):  # or else an earlier output stays as it is
            destination.write(chain([first], results))
        if failed_stems := {source.stem for source in existing if source.path in tally.failures}:
            for directory in filter(None, [destination.directory, *images.list_directories()]):
                keep_earlier_files(outputs, directory, failed_stems)
    return BatchSummary(len(listed), tally.result_count, tuple(tally.failures.values()))


@dataclass(frozen=True)
class DetectJob:
    """Everything that decides a batch's results. See `core.batch.Job`."""

    model: StrPath | None
    search: Search
    stride: int
    images: ImageOutputs
    working_directory: str = field(default_factory=os.getcwd)  # for a cluster's workers
    detector: Detector | None = field(default=None, repr=False)  # if one is already loaded

    def start(self) -> Callable[[Input], list[_Outcome]]:
        path = self.model and self._resolve_path(self.model)
        # A shipped model's name is not a path; each worker has its own copy.
        detector = self.detector or Detector.load(
            path if os.path.isfile(path or "") else self.model, 1
        )
        return partial(self._process_input, detector)

    def write_video_copies(
        self, processed: Iterable[_Processed], stack: ExitStack
    ) -> Iterable[_Processed]:
        if not (self.images.draw or self.images.blur):
            return processed
        from .outputs.video_copies import write_video_copies

        copying = write_video_copies(processed, self.images, self.stride, self.search.zones)
        return stack.enter_context(closing(copying))

    def _resolve_path(self, path: StrPath) -> str:
        is_local = os.getcwd() == self.working_directory
        return os.fspath(path) if is_local else os.path.join(self.working_directory, path)

    def _process_input(self, detector: Detector, item: Input) -> list[_Outcome]:
        """An image, a decoded frame, or on a cluster a whole video."""
        name, source = item.source.path, item.source
        if source.error or item.frame is not None:
            return [self._process_image(detector, item, name)]
        inputs = read_inputs(replace(source, path=self._resolve_path(name)), self.stride)
        processed: Iterable[_Processed] = (
            (each, self._process_image(detector, each, name)) for each in inputs
        )
        with ExitStack() as stack:
            processed = self.write_video_copies(processed, stack) if source.is_video else processed
            return [outcome for _, outcome in processed]

    def _process_image(self, detector: Detector, item: Input, name: str) -> _Outcome:
        """`name` is the path as the user wrote it, so a cluster's messages match local ones."""
        try:
            if item.source.error:
                raise InputError(item.source.error)
            return self._detect_and_save(detector, item, name)
        except InputError as error:
            cause = str(error).removeprefix(f"{item.source.path}: ")
        except Exception as error:
            if isinstance(error, OSError) and error.errno == errno.ENAMETOOLONG:
                cause = "the name is too long for its outputs; shorten it"
            elif _is_out_of_memory(error):
                cause = "out of memory; raise --min-height, or use fewer --threads"
            else:
                raise
        return Failure(name, f"{name}: {cause}")

    def _detect_and_save(self, detector: Detector, item: Input, name: str) -> Result:
        search, image = self.search, self.search.load(item.image)
        result = self._detect_objects(detector, image, item, name)

        def load_pixels() -> Array:
            if image.is_full_size:
                return image.pixels
            if isinstance(item.image, Frame):
                return item.image.to_image(square_pixels=False).pixels
            return load_image(item.image).pixels

        def compute_heat_map() -> tuple[Array, Array]:
            return image.pixels, detector.heat_map(image, search.min_height, search.max_height)

        self.images.save(item.source, result, search.zones, load_pixels, compute_heat_map)
        return result

    def _detect_objects(
        self, detector: Detector, image: LoadedImage, item: Input, name: str
    ) -> Result:
        search, position = self.search, (item.frame, item.time, item.source.stem)
        detect = partial(detector.detect, image, search.min_height)
        detect_selected = partial(
            detect, search.threshold, max_height=search.max_height, zones=search.zones
        )
        if not self.images.blur:
            return Result(name, detect_selected(), *position)
        candidates = detect(min(search.threshold, BLUR_THRESHOLD))
        if search.zones or search.max_height:
            detections = detect_selected()
        else:
            detections = candidates[candidates.scores >= search.threshold]
        return BlurResult(name, detections, *position, blur_boxes=candidates.boxes)


@dataclass
class _Tally:
    on_error: Callable[[InputError], object] | None
    progress: Callable[[int, int], object] | None
    expected_count: int
    result_count: int = 0
    failures: dict[str, Failure] = field(default_factory=dict)

    def select_results(self, outcomes: Iterable[_Outcome]) -> Iterator[Result]:
        """Report each source's first failure, and yield the results."""
        for finished_count, outcome in enumerate(outcomes, 1):
            if self.progress:
                self.progress(finished_count, self.expected_count)
            if isinstance(outcome, Result):
                self.result_count += 1
                yield outcome
            elif self.failures.setdefault(outcome.source, outcome) is outcome and self.on_error:
                self.on_error(InputError(outcome.message))


def _count_images(sources: Sequence[Source], stride: int) -> int:
    return sum(-(-count_frames(Path(s.path)) // stride) if s.is_video else 1 for s in sources)


def _is_out_of_memory(error: Exception) -> bool:
    """ONNX Runtime reports a failed allocation with its own exception types."""
    message = str(error)
    return isinstance(error, MemoryError) or "bad_alloc" in message or "to allocate" in message


def _get_key(item: Input) -> str:
    return f"{item.source} {file_stamp(item.source.path)} {item.frame}"


def _reuse_files(
    outputs: Outputs, images: ImageOutputs, item: Input, outcomes: list[_Outcome]
) -> bool:
    """Whether every file that was saved with journalled outcomes is still as it was written."""
    results = [outcome for outcome in outcomes if isinstance(outcome, Result)]
    files = [file[:2] for result in results for file in images.list_files(item.source, result)]
    if results and item.source.is_video and item.frame is None:  # a cluster's worker copied it
        kinds = [kind for kind in ("draw", "blur") if getattr(images, kind)]
        files += [(kind, get_copy_name(item.source)) for kind in kinds]
    return all(outputs.reuse_file(images.get_directory(kind), name) for kind, name in files)


def _encode_outcomes(outcomes: list[_Outcome]) -> list[Any]:
    """As JSON values, for the journal."""
    records: list[Any] = []
    for outcome in outcomes:
        if isinstance(outcome, Failure):
            records.append({"failure": [outcome.source, outcome.message]})
            continue
        detections = outcome.detections
        arrays = [detections.boxes.tolist(), detections.scores.tolist()]
        fields = [detections.width, detections.height, detections.min_height, detections.class_name]
        position = [outcome.frame, outcome.time, outcome.stem]
        records.append({"result": [outcome.source, arrays + fields, position]})
        if isinstance(outcome, BlurResult):
            records[-1]["blur"] = outcome.blur_boxes.tolist()
    return records


def _decode_outcomes(records: list[Any]) -> list[_Outcome]:
    outcomes: list[_Outcome] = []
    for record in records:
        if "failure" in record:
            outcomes.append(Failure(*record["failure"]))
            continue
        source, fields, position = record["result"]
        frame, time, stem = position
        arguments = source, Detections(*fields), frame, time, stem
        if "blur" in record:
            outcomes.append(BlurResult(*arguments, blur_boxes=np.reshape(record["blur"], (-1, 4))))
        else:
            outcomes.append(Result(*arguments))
    return outcomes
