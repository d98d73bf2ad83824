"""A file in and files out: tracking one sequence as a resumable batch."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from slidewise.core.arrays import Array
from slidewise.core.batch import Execution, file_stamp, run_batch
from slidewise.core.errors import InputError
from slidewise.core.storage.claims import Outputs
from slidewise.core.storage.destination import open_destination, select_format
from slidewise.core.storage.output import StrPath

from .detector import Detector
from .inputs.frames import Frame
from .inputs.sequences import TimedImage, list_sequence_files, read_sequence
from .inputs.sources import DERIVED_IMAGE
from .inputs.video import count_frames
from .network.model import get_model_path
from .outputs.track_drawing import draw_tracks
from .outputs.track_tables import SUFFIXES_BY_FORMAT, write_tracks
from .outputs.video import FrameWriter, encode_video
from .tracking.events import TrackResult
from .tracking.options import TrackingOptions
from .tracking.pipeline import PreparedFrame, TrackingPipeline

if TYPE_CHECKING:
    from .outputs.track_report import TrackReport


@dataclass(frozen=True)
class _ScanJob:
    """A `core.batch.Job`. Its fields tell a resumed run whether the settings are the same."""

    options: TrackingOptions
    fps: float | None
    stride: int
    pipeline: TrackingPipeline = field(repr=False)

    def start(self) -> Callable[[PreparedFrame], Array]:
        return self.pipeline.scan


def track_file(
    source: StrPath,
    output: StrPath | IO[str] | None = None,
    options: TrackingOptions | None = None,
    *,
    model: StrPath | None = None,
    format: str | None = None,
    fps: float | None = None,
    stride: int = 1,
    events: StrPath | None = None,
    report: StrPath | None = None,
    draw: StrPath | None = None,
    threads: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: Callable[[int, int], object] | None = None,
) -> dict[str, Any]:
    """What `detector track` does, for a video or a directory of frames. Returns the totals.

    If a frame cannot be read, the outputs cover the frames before it, and InputError is raised.
    """
    options = options or TrackingOptions()
    output_path = output if isinstance(output, str | os.PathLike) else None
    if format not in (None, *SUFFIXES_BY_FORMAT):
        raise InputError(f"format must be one of {', '.join(SUFFIXES_BY_FORMAT)}, got {format!r}")
    format = select_format(output_path, SUFFIXES_BY_FORMAT, format)
    select_format(events, {"jsonl": SUFFIXES_BY_FORMAT["jsonl"]})
    select_format(report, {"html": [".html", ".htm"]}, allow_gzip=False)
    files = list_sequence_files(source)
    frames = read_sequence(source, fps, stride)
    frame_count = count_frames(Path(files[0].path)) if files[0].is_video else len(files)
    pipeline = Detector.load(model, threads).create_pipeline(options, os.fspath(source))

    with ExitStack() as stack:
        outputs = stack.enter_context(Outputs(overwrite, [model, *(file.path for file in files)]))
        for path in (output_path, events, report):
            outputs.claim_file(path)
        run = _TrackingRun(pipeline, options, stack)
        if draw:
            name = files[0].stem if files[0].is_video else _get_sequence_name(files[0].path)
            run.claim_video(outputs, draw, f"{name}.mp4", stride)
        batch = run_batch(
            _ScanJob(options, fps, stride, pipeline),
            run.prepare_frames(frames),
            Execution(1, resume=resume, overwrite=overwrite),  # each scan depends on the last one
            output=output_path,
            key=lambda frame: f"{frame.number} {run.stamp}",
            encode=np.ndarray.tolist,
            decode=lambda rows: np.reshape(rows, (-1, 5)),
            depends_on=[get_model_path(model), *([files[0].path] if files[0].is_video else [])],
        )
        scans = stack.enter_context(batch)
        if report:
            from .outputs.track_report import TrackReport

            run.report = TrackReport(options)
        expected_count = -(-frame_count // stride)
        results = run.generate_results(scans, lambda n: progress and progress(n, expected_count))
        first = next(results)  # before any output is replaced
        with open_destination(output) as stream, ExitStack() as event_stack:
            run.event_stream = (
                event_stack.enter_context(open_destination(events)) if events else None
            )
            write_tracks(map(run.record_result, chain([first], results)), stream, format)
        if report and run.report:
            run.report.save(report, run.last)
    if run.error:
        raise run.error
    return run.last.counts


class _TrackingRun:
    """The state of one call of `track_file`."""

    last: TrackResult

    def __init__(
        self, pipeline: TrackingPipeline, options: TrackingOptions, stack: ExitStack
    ) -> None:
        self._pipeline, self._options, self._stack = pipeline, options, stack
        self._open_video: Callable[[Frame], FrameWriter] | None = None
        self._write_frame: FrameWriter | None = None
        self._interval = 0.0
        self.stamp = ""  # of the current frame's file, if it has its own
        self.error: InputError | None = None
        self.report: TrackReport | None = None
        self.event_stream: IO[str] | None = None

    def claim_video(self, outputs: Outputs, path: StrPath, name: str, stride: int) -> None:
        directory = outputs.claim_directory(path, "(.+)", [name])

        def open_video(like: Frame) -> FrameWriter:
            file = self._stack.enter_context(directory.open(name, "wb", source=DERIVED_IMAGE))
            return self._stack.enter_context(encode_video(file, like, stride))

        self._open_video = open_video

    def prepare_frames(self, frames: Iterator[TimedImage]) -> Iterator[PreparedFrame]:
        """Lazily, since each frame is prepared from the state that the previous one left."""
        has_frames = False
        try:
            for image, number, time, self._interval in frames:
                self.stamp = file_stamp(image) if isinstance(image, str) else ""
                yield self._pipeline.prepare(image, number, time)
                has_frames = True
        except InputError as error:
            if not has_frames:
                raise
            self.error = error

    def generate_results(
        self, scans: Iterator[tuple[PreparedFrame, Array]], progress: Callable[[int], object]
    ) -> Iterator[TrackResult]:
        def update_tracks() -> Iterator[TrackResult]:
            for count, (frame, scanned) in enumerate(scans, 1):
                result = self._pipeline.update(frame, scanned)
                self._show_frame(frame, result)
                progress(count)
                yield result

        return self._pipeline.finish_last(update_tracks())

    def record_result(self, result: TrackResult) -> TrackResult:
        self.last = result
        if self.event_stream:
            self.event_stream.writelines(f"{json.dumps(e.to_dict())}\n" for e in result.events)
        return result

    def _show_frame(self, frame: PreparedFrame, result: TrackResult) -> None:
        if self.report:
            self.report.add(frame.source, result)
        if self._open_video:
            image: Image.Image = draw_tracks(frame.source, result, self._options)
            like = frame.source if isinstance(frame.source, Frame) else None
            self._write_frame = self._write_frame or self._open_video(
                like or Frame(0, 0, self._interval, image)
            )
            self._write_frame(np.asarray(image), frame.time)


def _get_sequence_name(first_frame: str) -> str:
    directory = Path(os.path.abspath(first_frame)).parent
    return (directory.parent if directory.name == "img1" else directory).name
