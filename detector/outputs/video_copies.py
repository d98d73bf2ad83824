"""Drawn and blurred copies of the videos in a batch, from the frames that were scanned."""

from collections.abc import Generator, Iterable
from contextlib import ExitStack
from itertools import groupby

import numpy as np

from slidewise.core.arrays import Array

from ..detections import Failure, Result
from ..inputs.frames import Frame
from ..inputs.sources import DERIVED_IMAGE, Source
from ..inputs.stream import Input
from ..zones import Zones
from .blur import BlurResult, GapFiller, blur_boxes
from .drawing import draw
from .images import ImageOutputs, get_copy_name
from .video import FrameWriter, encode_video

Processed = tuple[Input, Result | Failure]


def write_video_copies(
    items: Iterable[Processed], outputs: ImageOutputs, stride: int, zones: Zones | None
) -> Generator[Processed]:
    """Yield `items` unchanged. Each video's copies are complete once its last frame is consumed."""
    for source, group in groupby(items, lambda item: item[0].source):
        with ExitStack() as stack:
            copies, gap_filler = _VideoCopies(source, outputs, stride, stack), GapFiller()
            for item, result in group:
                if isinstance(frame := item.image, Frame) and isinstance(result, Result):
                    if outputs.draw:
                        copies.write_drawn(frame, result, zones)
                    if isinstance(result, BlurResult):
                        copies.write_blurred(gap_filler.push(frame, result.blur_boxes))
                yield item, result
            copies.write_blurred(gap_filler.flush())


class _VideoCopies:
    """One video's copies, each opened at its first frame and closed with `stack`."""

    def __init__(
        self, source: Source, outputs: ImageOutputs, stride: int, stack: ExitStack
    ) -> None:
        self._source, self._outputs, self._stride, self._stack = source, outputs, stride, stack
        self._writers: dict[str, FrameWriter] = {}

    def write_drawn(self, frame: Frame, result: Result, zones: Zones | None) -> None:
        image = draw(frame.to_image(square_pixels=False), result, zones)
        self._write_frame("draw", frame, np.asarray(image))

    def write_blurred(self, frames: Iterable[tuple[Frame, Array]]) -> None:
        for frame, boxes in frames:
            image = blur_boxes(frame.to_image(square_pixels=False).pixels, boxes)
            self._write_frame("blur", frame, np.asarray(image))

    def _write_frame(self, kind: str, frame: Frame, pixels: Array) -> None:
        if kind not in self._writers:
            directory, name = self._outputs.get_directory(kind), get_copy_name(self._source)
            file = self._stack.enter_context(directory.open(name, "wb", source=DERIVED_IMAGE))
            self._writers[kind] = self._stack.enter_context(encode_video(file, frame, self._stride))
        self._writers[kind](pixels, frame.time)
