"""Making detected objects unrecognisable, with a bias toward blurring too much."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from slidewise.core.arrays import Array

from ..boxes import compute_longer_sides, compute_pairwise_iou
from ..detections import Result
from ..inputs.frames import Frame

BLUR_THRESHOLD = 0.15  # a missed person costs more than a blurred shadow

_MARGIN = 0.1  # added on every side, as a fraction of the box's longer side
_CELLS_PER_SIDE = 8  # along the longer side; one cell is larger than a standing person's face
_MAX_GAP_SECONDS = 1.5  # the longest run of missed frames that is interpolated
_MAX_DELAYED_FRAMES = 45  # bounds the memory at high frame rates
_HOLD_SECONDS = 0.5  # a box is also blurred this long before and after its track
_CONTINUATION_IOU = 0.3
_MAX_SPEED = 2  # box sides per second


@dataclass(frozen=True)
class BlurResult(Result):
    """A result with the boxes to blur, which include low scores and ignore the zones."""

    blur_boxes: Array = field(kw_only=True)


def blur_boxes(pixels: Array, boxes: Array) -> Image.Image:
    """A copy in which each box is reduced to a few averaged cells, which cannot be undone."""
    original = Image.fromarray(pixels)
    output = original.copy()
    sides = compute_longer_sides(boxes).clip(1)
    padded = np.clip(boxes + np.outer(sides * _MARGIN, (-1, -1, 1, 1)), 0, original.size * 2)
    for index in np.argsort(sides):  # the coarsest last, so that no finer one reveals detail
        x0, y0, x1, y1 = np.rint(padded[index]).astype(int).tolist()
        if x1 > x0 and y1 > y0:
            size = x1 - x0, y1 - y0
            columns, rows = (max(round(_CELLS_PER_SIDE * side / max(size)), 1) for side in size)
            cells = original.resize((columns, rows), Image.Resampling.BOX, (x0, y0, x1, y1))
            output.paste(cells.resize(size, Image.Resampling.BILINEAR), (x0, y0))
    return output


@dataclass
class _DelayedFrame:
    frame: Frame
    boxes: list[Array]  # (n, 4) each: those detected, then those filled in


class GapFiller:
    """Delays a video's frames, to fill in the boxes of objects that were missed for a moment."""

    def __init__(self) -> None:
        self._frames: deque[_DelayedFrame] = deque()
        self._previous_time, self._previous_boxes = 0.0, np.empty((0, 4))
        self._lost = np.empty((0, 5))  # the last box and time of each track that has no box now

    def push(self, frame: Frame, boxes: Array) -> Iterator[tuple[Frame, Array]]:
        """Add a frame, and yield the earlier ones whose boxes are final."""
        continues = compute_pairwise_iou(boxes, self._previous_boxes) >= _CONTINUATION_IOU
        ended = self._previous_boxes[~continues.any(axis=0)]
        lost = np.vstack([self._lost, np.c_[ended, np.full(len(ended), self._previous_time)]])
        self._lost = lost[frame.time - lost[:, 4] <= _MAX_GAP_SECONDS]
        for box in boxes[~continues.any(axis=1)]:
            self._fill_backward(box, frame.time)
        held = self._lost[frame.time - self._lost[:, 4] <= _HOLD_SECONDS, :4]
        self._frames.append(_DelayedFrame(frame, [boxes, held]))
        self._previous_time, self._previous_boxes = frame.time, boxes
        while (
            len(self._frames) > _MAX_DELAYED_FRAMES
            or frame.time - self._frames[0].frame.time > _MAX_GAP_SECONDS
        ):
            yield self._pop_frame()

    def flush(self) -> Iterator[tuple[Frame, Array]]:
        while self._frames:
            yield self._pop_frame()

    def _pop_frame(self) -> tuple[Frame, Array]:
        delayed = self._frames.popleft()
        return delayed.frame, np.vstack(delayed.boxes)

    def _fill_backward(self, box: Array, time: float) -> None:
        """Interpolate from the nearest lost track that could have moved here, or else hold."""
        start_box, start_time = box, time - _HOLD_SECONDS - 1e-6
        distances = np.abs(self._lost[:, :4] - box).max(axis=1) / compute_longer_sides(
            box[None]
        ).clip(1)
        distances[distances > 0.5 + _MAX_SPEED * (time - self._lost[:, 4])] = np.inf
        if np.isfinite(distances).any():
            nearest = distances.argmin()
            start_box, start_time = self._lost[nearest, :4], self._lost[nearest, 4]
            self._lost = np.delete(self._lost, nearest, axis=0)
        for delayed in self._frames:
            if delayed.frame.time > start_time:
                weight = (delayed.frame.time - start_time) / (time - start_time)
                delayed.boxes.append((start_box + weight * (box - start_box))[None])
