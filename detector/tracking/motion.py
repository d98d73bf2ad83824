"""Choosing the parts of a frame to scan: those that changed, and those that hold a track."""

from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from slidewise.core.arrays import Array

from ..boxes import compute_areas, compute_intersections
from .regions import merge_regions, pad_boxes

CELLS_PER_MIN_HEIGHT = 6  # the thumbnail's resolution

_FULL_SCAN_SECONDS = 5.0  # finds whoever has stood still since before they could be detected
_MIN_CHANGE = 10  # of a cell's colour, out of 255
_NOISE_FACTOR = 7  # times the median change, which is the sensor's noise in a still scene
_MAX_NOISE = 2.5  # a larger median change means that the camera or the light moved
_MOVING_SECONDS = 2.0  # how long the camera then counts as moving
_MAX_SCANNED_FRACTION = 0.6  # above it, one whole scan is cheaper than its parts
_MAX_BLOBS = 100  # more, as in rain, are not worth separating
# Margins, as fractions of a box's longer side. A change may show only an edge of a new object.
_MARGIN, _NEW_BLOB_MARGIN = 0.25, 0.5
_MIN_MARGIN_CELLS = 2
_MAX_RESIDUAL = 0.7  # of the difference between two frames, after a shift that explains it


@dataclass(frozen=True)
class Motion:
    camera_shift: Array | None  # (dx, dy) in cells since the previous frame; None if it is still
    changed: Array | None  # a mask of the cells; None if the whole frame must be scanned
    is_camera_moving: bool = False  # lately, in any way


class MotionDetector:
    """Works on thumbnails, whose cells average out noise. Call `compare`, then `select_regions`."""

    def __init__(self) -> None:
        self._reference: Array | None = None  # each cell as it was when it was last scanned
        self._previous = np.empty((0, 0, 3), np.int16)
        self._full_scan_time = self._last_moving_time = -np.inf

    def compare(self, thumbnail: Array, time: float) -> Motion:
        previous, current = self._previous, thumbnail.astype(np.int16)
        self._previous = current
        if self._reference is None or previous.shape != current.shape:
            return Motion(None, None)
        changes = _measure_changes(current, self._reference)
        noise = _find_median(changes[::3, ::3])
        changed = changes > max(_MIN_CHANGE, _NOISE_FACTOR * min(noise, _MAX_NOISE))
        has_large_change = noise > _MAX_NOISE or changed.mean() > 0.15
        shift = _estimate_shift(previous[:, :, 1], current[:, :, 1]) if has_large_change else None
        is_due = time - self._full_scan_time >= _FULL_SCAN_SECONDS
        # The reference may be seconds old, and differ only because the exposure drifted.
        if shift is not None or (
            noise > _MAX_NOISE
            and _find_median(_measure_changes(current[::3, ::3], previous[::3, ::3])) > _MAX_NOISE
        ):
            self._last_moving_time = time
        is_camera_moving = time - self._last_moving_time < _MOVING_SECONDS
        return Motion(shift, None if is_due or shift is not None else changed, is_camera_moving)

    def select_regions(self, motion: Motion, tracked_boxes: Array, time: float) -> Array | None:
        """Disjoint rectangles of cells to scan, or None for the whole frame. Boxes are in cells."""
        current = self._previous
        blobs = None if motion.changed is None else _find_blobs(motion.changed)
        if blobs is not None and len(blobs) <= _MAX_BLOBS and self._reference is not None:
            if not len(blobs) and not len(tracked_boxes):
                return np.empty((0, 4), np.intp)
            rows, columns = current.shape[:2]
            is_tracked = compute_intersections(blobs[:, None], tracked_boxes[None]).any(axis=1)
            margins = np.where(is_tracked, _MARGIN, _NEW_BLOB_MARGIN)
            margins = np.append(margins, np.full(len(tracked_boxes), _MARGIN))
            boxes = np.vstack([blobs, tracked_boxes])
            regions = merge_regions(
                pad_boxes(boxes, margins, np.array([columns, rows]), _MIN_MARGIN_CELLS)
            )
            if compute_areas(regions).sum() <= _MAX_SCANNED_FRACTION * rows * columns:
                for x0, y0, x1, y1 in regions.tolist():
                    self._reference[y0:y1, x0:x1] = current[y0:y1, x0:x1]
                return regions
        self._reference, self._full_scan_time = current.copy(), time
        return None


def _measure_changes(first: Array, second: Array) -> Array:
    """Each cell's largest difference in any channel."""
    red, green, blue = np.abs(first - second).transpose(2, 0, 1)
    return np.asarray(np.maximum(np.maximum(red, green), blue))


def _find_median(values: Array) -> float:
    return float(np.sort(values, axis=None)[values.size // 2])


def _find_blobs(changed: Array) -> Array:
    """The bounding boxes of groups of changed cells. A single cell is noise."""
    if np.count_nonzero(changed) < 2:
        return np.empty((0, 4))
    labels, _ = ndimage.label(changed, np.ones((3, 3)))
    boxes = np.array([(x.start, y.start, x.stop, y.stop) for y, x in ndimage.find_objects(labels)])
    return boxes[compute_areas(boxes) > 1]


def _estimate_shift(previous: Array, current: Array) -> Array | None:
    """The camera's pan by phase correlation, or None if no shift explains the difference."""
    rows, columns = current.shape
    window = np.outer(np.hanning(rows), np.hanning(columns)).astype(np.float32)
    before, after = (
        fft.rfft2((g - g.mean(dtype=np.float32)) * window) for g in (previous, current)
    )
    spectrum = after * before.conj()
    correlation = fft.irfft2(spectrum / np.sqrt(np.abs(spectrum) + 1e-6), current.shape)
    row, column = np.unravel_index(correlation.argmax(), current.shape)
    dy, dx = (row + rows // 2) % rows - rows // 2, (column + columns // 2) % columns - columns // 2
    residual = np.abs(np.roll(previous, (dy, dx), (0, 1)) - current).mean()
    if residual >= _MAX_RESIDUAL * np.abs(previous - current).mean():
        return None
    return np.array([dx, dy], np.float64)
