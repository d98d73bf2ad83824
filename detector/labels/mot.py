"""MOTChallenge labels: one table for a sequence of frames, all counted from 1."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from slidewise.core.errors import InputError

from .class_lists import read_class_names
from .number_tables import read_number_rows
from .raw import MAX_LABEL_BYTES, Annotation, Box, Category, RawLabels
from .sequences import attach_frames

# MOT16's classes from 1. As in the benchmark, 2, 7, 8 and 12 are ignore regions: see classes.py.
_CLASS_NAMES = (
    *("pedestrian", "person on vehicle", "car", "bicycle", "motorbike", "non-motorized vehicle"),
    *("static person", "distractor", "occluder", "occluder on the ground", "occluder full"),
    *("reflection", "crowd area"),
)
_MIN_VISIBILITY = 0.5


class MotRow(NamedTuple):
    frame: int
    track_id: float
    box: Box
    confidence: float  # a detection's score; in ground truth, 0 means that it does not count
    category: Category
    has_class: bool
    visibility: float  # negative if unknown


def read_mot(files: list[Path]) -> RawLabels | None:
    """The labels of one sequence for each file, or None if there is no file."""
    raw = RawLabels("MOT", has_classes=False)
    for file in files:
        annotations = defaultdict(list)
        for row in read_mot_rows(file):
            ignore = row.confidence == 0 or 0 <= row.visibility < _MIN_VISIBILITY
            annotations[row.frame].append(Annotation(row.box, row.category, ignore))
            raw.has_classes |= row.has_class
        raw.add_file(file, attach_frames(annotations, file, first_number=1))
    return raw if files else None


def read_mot_rows(file: Path) -> list[MotRow]:
    """The rows of ground truth, detections or tracks."""
    names_file = file.with_name("labels.txt")
    has_names = names_file != file and names_file.is_file()
    names = dict(enumerate(read_class_names(names_file) if has_names else _CLASS_NAMES, 1))
    rows = []
    for location, values in read_number_rows(file, MAX_LABEL_BYTES):
        if len(values) < 6 or not values[0].is_integer() or values[0] < 0:
            raise InputError(
                f"{location}: a MOT row must start with 'frame,id,left,top,width,height'"
            )
        frame, track_id, left, top, width, height, *others = values
        box = left - 1, top - 1, left - 1 + width, top - 1 + height
        # With ten columns, the last three are a world position, and there is no class.
        has_class = len(others) in (2, 3) and others[1] > 0
        class_id = int(others[1]) if has_class else 1
        category = Category(class_id, names.get(class_id, ""))
        confidence, visibility = others[0] if others else 1, others[2] if len(others) == 3 else -1
        rows.append(MotRow(int(frame), track_id, box, confidence, category, has_class, visibility))
    return rows
