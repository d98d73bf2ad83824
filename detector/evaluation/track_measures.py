"""IDF1 (Ristani et al. 2016), MOTA (Bernardin and Stiefelhagen 2008) and HOTA (Luiten et al. 2021).

Ties and edge cases follow TrackEval, the MOTChallenge's evaluation code.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from slidewise.core.arrays import Array
from slidewise.core.errors import InputError

MAX_TRACK_PAIRS = 25_000_000  # labelled ids times tracked ids
MIN_IOU = 0.5

_EPSILON = float(np.finfo(float).eps)
_HOTA_IOUS = np.arange(0.05, 0.99, 0.05)
_CONTINUITY_BONUS = 1000  # outweighs any IoU, so MOTA keeps the previous frame's pairs


class FramePairs(NamedTuple):
    """One frame's ids, each numbered from 0 across the sequence, and the IoU of every pair."""

    label_ids: Array
    track_ids: Array
    ious: Array  # (labels, tracks)


@dataclass(frozen=True)
class TrackEvaluation:
    idf1: float
    mota: float
    hota: float
    detection_accuracy: float  # HOTA's DetA
    association_accuracy: float  # HOTA's AssA
    id_switches: int
    misses: int
    false_positives: int
    label_count: int  # of boxes
    label_id_count: int
    track_id_count: int

    def measures(self) -> dict[str, float]:
        """The figures by name, ready for JSON."""
        return asdict(self)


def measure_tracks(frames: Sequence[FramePairs]) -> TrackEvaluation:
    """`frames` are in order of time, and have at least one labelled box."""
    label_lengths = np.bincount(np.concatenate([frame.label_ids for frame in frames]))
    track_lengths = np.bincount(np.concatenate([frame.track_ids for frame in frames]))
    shape = len(label_lengths), len(track_lengths)
    if shape[0] * shape[1] > MAX_TRACK_PAIRS:
        raise InputError(
            f"{shape[0]:,} labelled ids times {shape[1]:,} tracked ids exceeds the limit of "
            f"{MAX_TRACK_PAIRS:,}; evaluate the video in parts"
        )
    label_count, track_box_count = int(label_lengths.sum()), int(track_lengths.sum())
    match_count, id_switches = _count_clear_matches(frames, len(label_lengths))
    false_positives = track_box_count - match_count
    detection, association = _compute_hota_terms(frames, label_lengths, track_lengths)
    return TrackEvaluation(
        idf1=2 * _count_identity_matches(frames, shape) / (label_count + track_box_count),
        mota=(match_count - false_positives - id_switches) / label_count,
        hota=float(np.sqrt(detection * association).mean()),
        detection_accuracy=float(detection.mean()),
        association_accuracy=float(association.mean()),
        id_switches=id_switches,
        misses=label_count - match_count,
        false_positives=false_positives,
        label_count=label_count,
        label_id_count=shape[0],
        track_id_count=shape[1],
    )


def match_overlapping(ious: Array, bonus: Array | float = 0) -> tuple[Array, Array]:
    """The rows and columns of the best one-to-one pairing among pairs of at least MIN_IOU."""
    scores = np.where(ious >= MIN_IOU - _EPSILON, ious + bonus, 0)
    rows, columns = linear_sum_assignment(-scores)
    is_match = scores[rows, columns] > 0
    return rows[is_match], columns[is_match]


def _count_identity_matches(frames: Sequence[FramePairs], shape: tuple[int, int]) -> int:
    """The boxes matched when each labelled id is paired with one tracked id for good."""
    overlap_counts = np.zeros(shape)
    for label_ids, track_ids, ious in frames:
        overlap_counts[np.ix_(label_ids, track_ids)] += ious >= MIN_IOU
    return int(overlap_counts[linear_sum_assignment(overlap_counts, maximize=True)].sum())


def _count_clear_matches(frames: Sequence[FramePairs], label_id_count: int) -> tuple[int, int]:
    """The boxes matched frame by frame, and the times that a label's tracked id changed."""
    last_ids, previous_frame_ids = np.full((2, label_id_count), -1)
    match_count = switch_count = 0
    for label_ids, track_ids, ious in frames:
        if not ious.size:
            continue
        continues = previous_frame_ids[label_ids, None] == track_ids
        rows, columns = match_overlapping(ious, _CONTINUITY_BONUS * continues)
        labels, tracks = label_ids[rows], track_ids[columns]
        match_count += len(labels)
        switch_count += int(((last_ids[labels] >= 0) & (last_ids[labels] != tracks)).sum())
        previous_frame_ids[:] = -1
        last_ids[labels] = previous_frame_ids[labels] = tracks
    return match_count, switch_count


def _compute_hota_terms(
    frames: Sequence[FramePairs], label_lengths: Array, track_lengths: Array
) -> tuple[Array, Array]:
    """DetA and AssA at each IoU threshold."""
    # How well each pair of ids agrees over the whole sequence guides the matching in each frame.
    alignment = np.zeros((len(label_lengths), len(track_lengths)))
    for label_ids, track_ids, ious in frames:
        competition = ious.sum(axis=0) + ious.sum(axis=1, keepdims=True) - ious
        alignment[np.ix_(label_ids, track_ids)] += ious / competition.clip(_EPSILON)
    alignment /= label_lengths[:, None] + track_lengths - alignment
    pairs, pair_ious = [], []
    for label_ids, track_ids, ious in frames:
        rows, columns = linear_sum_assignment(-alignment[np.ix_(label_ids, track_ids)] * ious)
        pairs.append(np.c_[label_ids[rows], track_ids[columns]])
        pair_ious.append(ious[rows, columns])
    all_pairs, all_ious = np.vstack(pairs), np.concatenate(pair_ious)
    detection, association = np.zeros((2, len(_HOTA_IOUS)))
    for index, min_iou in enumerate(_HOTA_IOUS):
        ids, counts = np.unique(
            all_pairs[all_ious >= min_iou - _EPSILON], axis=0, return_counts=True
        )
        unions = label_lengths[ids[:, 0]] + track_lengths[ids[:, 1]] - counts
        detection[index] = counts.sum() / (label_lengths.sum() + track_lengths.sum() - counts.sum())
        association[index] = (counts**2 / unions).sum() / max(counts.sum(), 1)
    return detection, association
