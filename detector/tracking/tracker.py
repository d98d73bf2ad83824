"""Associating each frame's detections with tracks, by motion and appearance."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from slidewise.core.arrays import Array

from ..boxes import compute_pairwise_coverage
from . import kalman
from .appearance import DESCRIPTOR_LENGTH, compute_descriptors

_MAX_COST = 16.0  # of a match; above it, a strong detection starts a track
_MAX_WEAK_COST = 8.0
_MOVING_CAMERA_ALLOWANCE = 3.0  # added to both, since every prediction is then less certain
_APPEARANCE_WEIGHT = 15.0  # the cost of having no colour in common
_AVERAGING_SECONDS = 3.0  # the time constant of a track's descriptor and mean score
_MAX_LOST_SECONDS = 3.0
_MAX_COAST_SECONDS = 1.2  # how long a hidden track's predicted box is reported
# A track with only moderate scores must persist, move and differ from the background.
_CONFIRMATION_SECONDS = 0.15
_CONFIRMATION_DISTANCE = 0.15  # as a fraction of the box's longer side
_CERTAIN_FRACTION = 0.8  # of the way from the threshold to 1: a mean score that confirms
# A track that matches the background for this long ends, unless its mean score is nearly certain.
_MAX_BACKGROUND_SECONDS = 1.0
_CERTAIN_HYSTERESIS = 0.1  # subtracted from that fraction, for a track that has an id
_HIDDEN_COVERAGE = 0.5  # of a box, by another
_DUPLICATE_COVERAGE = 0.85
_MIN_VISIBLE_FRACTION = 0.5  # of a lost track's predicted box that is inside the image

_TRACK = np.dtype(
    [
        ("id", np.int64),  # 0 until the track is confirmed
        ("state", np.float64, (5, 4)),
        ("descriptor", np.float64, DESCRIPTOR_LENGTH),
        ("score", np.float64),
        ("mean_score", np.float64),  # a moving average
        ("background_seconds", np.float64),  # since its box last differed from the background
        ("first_centre", np.float64, 2),
        ("first_seen", np.float64),
        ("last_seen", np.float64),
    ]
)


class EndedTrack(NamedTuple):
    id: int
    first_seen: float
    last_seen: float


@dataclass(frozen=True)
class TrackedBoxes:
    ids: Array
    boxes: Array
    scores: Array
    is_detected: Array  # false for the predicted box of a track that is hidden for a moment
    started_ids: list[int]
    ended: list[EndedTrack]


class Tracker:
    """Call `predict` and then `update` for each frame. Scores of `threshold` start tracks."""

    def __init__(self, threshold: float = 0.5) -> None:
        self._threshold = threshold
        self._tracks = np.zeros(0, _TRACK)
        self._time = self._interval = 0.0
        self._next_id = 1
        self._is_camera_moving = False

    def predict(
        self, time: float, camera_shift: Array | None = None, is_camera_moving: bool = False
    ) -> Array:
        """Advance to `time`, and return the expected boxes of the tracks that need scanning."""
        self._interval, self._time = max(time - self._time, 0), time
        self._is_camera_moving = is_camera_moving
        if not len(self._tracks):
            return np.empty((0, 4))
        # Bounded, so that a pause of hours cannot overflow the sizes.
        states = kalman.predict_states(
            self._tracks["state"], min(self._interval, _MAX_LOST_SECONDS), is_camera_moving
        )
        if camera_shift is not None:
            states[:, kalman.POSITION, :2] += camera_shift
        self._tracks["state"] = states
        is_background = self._tracks["background_seconds"] > _MAX_BACKGROUND_SECONDS
        return kalman.convert_to_boxes(states[(self._tracks["id"] > 0) | ~is_background])

    def update(
        self,
        boxes: Array,
        scores: Array,
        is_foreground: Array,
        size: tuple[int, int],
        pixels: Array | None,
    ) -> TrackedBoxes:
        """`size` is the frame's width and height. `pixels`, at any scale, go with boxes."""
        boxes, extent = np.asarray(boxes), np.array(size * 2)
        if len(boxes) and pixels is not None:
            scale = np.array(pixels.shape[1::-1] * 2) / extent
            descriptors = compute_descriptors(pixels, boxes * scale)
            self._add_detections(boxes, scores, is_foreground | self._is_camera_moving, descriptors)
        return self._report_tracks(extent)

    def end_tracks(self) -> list[EndedTrack]:
        return self._remove_tracks(np.ones(len(self._tracks), bool))

    def _add_detections(
        self, boxes: Array, scores: Array, is_foreground: Array, descriptors: Array
    ) -> None:
        tracks, coordinates = self._tracks, kalman.convert_to_coordinates(boxes)
        costs = kalman.compute_costs(tracks["state"], coordinates)
        costs += _APPEARANCE_WEIGHT * (1 - tracks["descriptor"] @ descriptors.T)
        is_strong = scores >= self._threshold
        # Each pair's gain over leaving both unmatched. Confirmed tracks win ties.
        gains = (
            np.where(is_strong, _MAX_COST, _MAX_WEAK_COST) - costs - (tracks["id"] == 0)[:, None]
        )
        gains += _MOVING_CAMERA_ALLOWANCE * self._is_camera_moving
        gains[self._time - tracks["last_seen"] > 2 * _MAX_LOST_SECONDS] = 0  # the video paused
        rows, columns = linear_sum_assignment(np.maximum(gains, 0), maximize=True)
        is_match = gains[rows, columns] > 0
        rows, columns = rows[is_match], columns[is_match]

        coverage = compute_pairwise_coverage(boxes, boxes)
        np.fill_diagonal(coverage, 0)
        noise_factors = np.where(is_strong[columns], 1, 2)
        tracks["state"][rows] = kalman.correct_states(
            tracks["state"][rows], coordinates[columns], noise_factors
        )
        # An overlapped box shows two objects, so it says less about either's appearance.
        clarity = 1 - (coverage * is_strong).max(axis=1)[columns, None]
        weight = -np.expm1(-self._interval / _AVERAGING_SECONDS)
        tracks["mean_score"][rows] += weight * (scores[columns] - tracks["mean_score"][rows])
        seconds = tracks["background_seconds"][rows] + self._interval
        tracks["background_seconds"][rows] = np.where(is_foreground[columns], 0, seconds)
        rate = clarity * weight
        squares = (1 - rate) * tracks["descriptor"][rows] ** 2 + rate * descriptors[columns] ** 2
        tracks["descriptor"][rows] = np.sqrt(squares)
        tracks["score"][rows], tracks["last_seen"][rows] = scores[columns], self._time

        is_new = is_strong & (coverage[:, columns].max(axis=1, initial=0) < _DUPLICATE_COVERAGE)
        is_new[columns] = False
        if is_new.any():
            new = np.zeros(is_new.sum(), _TRACK)
            new["state"] = kalman.create_states(coordinates[is_new])
            new["descriptor"], new["score"] = descriptors[is_new], scores[is_new]
            new["mean_score"], new["first_centre"] = scores[is_new], coordinates[is_new, :2]
            new["first_seen"] = new["last_seen"] = self._time
            self._tracks = np.concatenate([tracks, new])

    def _report_tracks(self, extent: Array) -> TrackedBoxes:
        ended = self._revoke_background_ids()
        tracks = self._tracks
        boxes = kalman.convert_to_boxes(tracks["state"])
        clipped = boxes.clip(0, extent)
        lost_seconds = self._time - tracks["last_seen"]
        is_detected = lost_seconds == 0

        has_persisted = self._time - tracks["first_seen"] >= _CONFIRMATION_SECONDS
        coordinates = tracks["state"][:, kalman.POSITION]
        distances = np.abs(coordinates[:, :2] - tracks["first_centre"]).max(axis=1)
        has_moved = distances >= _CONFIRMATION_DISTANCE * np.exp(coordinates[:, 2:].max(axis=1))
        has_moved |= self._is_camera_moving  # positions in the image then say nothing
        is_convincing = has_persisted & has_moved & (tracks["score"] >= self._threshold)
        is_convincing &= tracks["background_seconds"] == 0
        is_convincing |= tracks["mean_score"] >= self._interpolate_score(_CERTAIN_FRACTION)
        starts = np.flatnonzero((tracks["id"] == 0) & is_detected & is_convincing)
        started_ids = list(range(self._next_id, self._next_id + len(starts)))
        tracks["id"][starts] = started_ids
        self._next_id += len(starts)

        is_shown, has_ended = is_detected, ~is_detected
        if not is_detected.all():
            visible = compute_pairwise_coverage(boxes, np.array([[0, 0, *extent[:2]]]))[:, 0]
            is_inside = visible >= _MIN_VISIBLE_FRACTION
            coverage = compute_pairwise_coverage(boxes, boxes[is_detected]).max(axis=1, initial=0)
            is_hidden = (coverage >= _HIDDEN_COVERAGE) & (lost_seconds <= _MAX_COAST_SECONDS)
            is_shown = is_detected | (is_hidden & is_inside)
            has_ended &= (tracks["id"] == 0) | (lost_seconds > _MAX_LOST_SECONDS) | (visible == 0)
        rows = np.flatnonzero(is_shown & (tracks["id"] > 0))
        rows = rows[np.argsort(-tracks["score"][rows], kind="stable")]
        ids, scores = tracks["id"][rows], tracks["score"][rows]
        ended += self._remove_tracks(has_ended) if has_ended.any() else []
        return TrackedBoxes(ids, clipped[rows], scores, is_detected[rows], started_ids, ended)

    def _interpolate_score(self, fraction: float) -> float:
        return self._threshold + fraction * (1 - self._threshold)

    def _revoke_background_ids(self) -> list[EndedTrack]:
        """A revoked track stays, unconfirmed, so that its detections start no other."""
        tracks = self._tracks
        mask = (tracks["background_seconds"] > _MAX_BACKGROUND_SECONDS) & (tracks["id"] > 0)
        mask &= tracks["mean_score"] < self._interpolate_score(
            _CERTAIN_FRACTION - _CERTAIN_HYSTERESIS
        )
        if not mask.any():
            return []
        ended = _list_ended(tracks[mask])
        tracks["id"][mask] = 0
        tracks["first_centre"][mask] = tracks["state"][mask, kalman.POSITION, :2]
        tracks["first_seen"][mask] = self._time
        return ended

    def _remove_tracks(self, mask: Array) -> list[EndedTrack]:
        removed, self._tracks = self._tracks[mask], self._tracks[~mask]
        return _list_ended(removed)


def _list_ended(tracks: Array) -> list[EndedTrack]:
    """Those of `tracks` that were confirmed."""
    rows = tracks[["id", "first_seen", "last_seen"]].tolist()
    return [EndedTrack(*row) for row in rows if row[0]]
