"""A fixed camera's background, which tells a person from a post that looks like one."""

import numpy as np

from slidewise.core.arrays import Array

_LEVELS_PER_SECOND = 8  # the fastest that the background follows the frames
_UPDATE_SECONDS = 0.4
_MIN_DIFFERENCE = 14  # of a cell's colour, out of 255
_MIN_FOREGROUND_FRACTION = 0.35  # of a box's samples
_SAMPLE_POSITIONS = np.linspace(0.25, 0.75, 3), np.linspace(0.1, 0.9, 8)  # across and down a box


class Background:
    """An approximate running median of each thumbnail cell. Boxes are in cells."""

    def __init__(self) -> None:
        self._colours = np.empty((0, 0, 3), np.float32)
        self._time = 0.0

    def find_foreground(self, thumbnail: Array, boxes: Array) -> Array:
        """Whether each box differs from the background."""
        if self._colours.shape != thumbnail.shape:
            return np.zeros(len(boxes), bool)
        x0, y0, x1, y1 = boxes.T[:, :, None]
        across, down = _SAMPLE_POSITIONS
        rows = np.minimum(y0 + (y1 - y0) * down, len(thumbnail) - 1).astype(np.intp)
        columns = np.minimum(x0 + (x1 - x0) * across, thumbnail.shape[1] - 1).astype(np.intp)
        cells = rows[:, :, None], columns[:, None]
        differs = np.abs(thumbnail[cells] - self._colours[cells]).max(axis=3) > _MIN_DIFFERENCE
        return np.asarray(differs.mean(axis=(1, 2)) >= _MIN_FOREGROUND_FRACTION)

    def update(self, thumbnail: Array, time: float, tracked_boxes: Array) -> None:
        """Cells under a track are not learnt, so whoever stops walking stays in the foreground."""
        if self._colours.shape != thumbnail.shape:
            self._colours, self._time = thumbnail.astype(np.float32), time
        if time - self._time < _UPDATE_SECONDS:
            return
        limit, self._time = _LEVELS_PER_SECOND * (time - self._time), time
        steps = (thumbnail - self._colours).clip(-limit, limit)
        for x0, y0, x1, y1 in tracked_boxes.tolist():
            steps[int(y0) : int(y1) + 1, int(x0) : int(x1) + 1] = 0
        self._colours += steps
