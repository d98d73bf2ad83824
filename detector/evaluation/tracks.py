"""Evaluating a MOT file of tracks against MOT ground truth."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from math import gcd
from pathlib import Path

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.errors import InputError
from slidewise.core.storage.output import StrPath

from ..boxes import compute_pairwise_iou
from ..class_names import PERSON
from ..labels.classes import select_classes
from ..labels.mot import MotRow, read_mot_rows
from ..labels.raw import Annotation, ImageAnnotations, RawLabels
from .track_measures import FramePairs, TrackEvaluation, match_overlapping, measure_tracks

_MIN_FRAMES_FOR_STRIDE = 5  # fewer could be evenly spaced by chance


def evaluate_tracks(
    labels: StrPath,
    tracks: StrPath,
    *,
    classes: Sequence[str] | None = None,
    class_name: str = PERSON,
    on_note: Callable[[str], object] | None = None,
) -> TrackEvaluation:
    """IDF1, MOTA and HOTA of one sequence. `labels` is a gt.txt, or its sequence's directory.

    If the tracks are on every Nth frame alone, so is the evaluation, and `on_note` is told.
    """
    labels_file, tracks_file = _find_ground_truth(Path(labels)), Path(tracks)
    label_rows, track_rows = read_mot_rows(labels_file), read_mot_rows(tracks_file)
    if not track_rows and on_note:
        on_note(f"{tracks_file}: has no rows, so every labelled box counts as missed")
    annotations = [Annotation(row.box, row.category) for row in label_rows]
    raw = RawLabels("MOT", [ImageAnnotations(labels_file, annotations)])
    raw.has_classes = any(row.has_class for row in label_rows)
    targets, distractors = select_classes(raw, classes, class_name, labels_file)

    def is_target(row: MotRow) -> bool:
        return row.category in targets and row.confidence != 0

    _check_ids(filter(is_target, label_rows), labels_file)
    _check_ids(track_rows, tracks_file)
    labels_by_frame, tracks_by_frame = _group_by_frame(label_rows), _group_by_frame(track_rows)
    if 0 in tracks_by_frame and 0 not in labels_by_frame:
        raise InputError(f"{tracks_file}: has a frame 0; number the frames from 1, as MOT does")
    numbers = sorted(labels_by_frame.keys() | tracks_by_frame.keys())
    if (stride := _infer_stride(tracks_by_frame)) > 1:
        phase = min(tracks_by_frame) % stride
        numbers = [number for number in numbers if number % stride == phase]
        if on_note:
            on_note(f"{tracks_file}: has a stride of {stride}, so only those frames are evaluated")

    frames, label_indices, track_indices = [], dict[float, int](), dict[float, int]()
    for number in numbers:
        truth, tracked = labels_by_frame.get(number, []), tracks_by_frame.get(number, [])
        ious = compute_pairwise_iou(_stack_boxes(truth), _stack_boxes(tracked))
        # As in the benchmark, a tracked box that matches a distractor is not counted at all.
        matches = zip(*match_overlapping(ious), strict=True)
        dropped = {column for row, column in matches if truth[row].category in distractors}
        rows = [index for index, row in enumerate(truth) if is_target(row)]
        columns = [index for index in range(len(tracked)) if index not in dropped]
        label_ids = _index_ids([truth[row] for row in rows], label_indices)
        track_ids = _index_ids([tracked[column] for column in columns], track_indices)
        frames.append(FramePairs(label_ids, track_ids, ious[rows][:, columns]))
    if not label_indices:
        raise InputError(f"{labels_file}: has no {class_name} box to evaluate; check the file")
    return measure_tracks(frames)


def _find_ground_truth(path: Path) -> Path:
    if not path.is_dir():
        return path
    for file in (path / "gt" / "gt.txt", path / "gt.txt"):
        if file.is_file():
            return file
    raise InputError(f"{path}: has no gt.txt or gt/gt.txt; name one sequence's MOT ground truth")


def _check_ids(rows: Iterable[MotRow], file: Path) -> None:
    seen = set()
    for row in rows:
        if row.track_id < 0:
            raise InputError(
                f"{file}: has the id {row.track_id:g}, so it holds detections and not tracks; "
                "write tracks with `detector track --format mot`"
            )
        if (row.frame, row.track_id) in seen:
            raise InputError(
                f"{file}: has id {row.track_id:g} twice in frame {row.frame}; "
                "give one sequence, with one box for each id in a frame"
            )
        seen.add((row.frame, row.track_id))


def _group_by_frame(rows: Iterable[MotRow]) -> dict[int, list[MotRow]]:
    frames = defaultdict(list)
    for row in rows:
        frames[row.frame].append(row)
    return frames


def _infer_stride(frame_numbers: Iterable[int]) -> int:
    numbers = list(frame_numbers)
    if len(numbers) < _MIN_FRAMES_FOR_STRIDE:
        return 1
    return gcd(*(number - numbers[0] for number in numbers))


def _stack_boxes(rows: list[MotRow]) -> Array:
    return np.array([row.box for row in rows]).reshape(-1, 4)


def _index_ids(rows: list[MotRow], indices: dict[float, int]) -> Array:
    """Number ids from 0 in order of appearance, extending `indices`."""
    return np.array([indices.setdefault(row.track_id, len(indices)) for row in rows], np.int64)
