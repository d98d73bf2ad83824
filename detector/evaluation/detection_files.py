"""Detections that any tool saved: COCO results or data sets, MOT tables, or our JSON Lines."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.errors import InputError
from slidewise.core.storage.output import StrPath
from slidewise.core.storage.reading import parse_json, read_text

from ..labels import LabelledImage, Labels
from ..labels.classes import match_class_name
from ..labels.coco import normalise_id, parse_bbox, parse_category
from ..labels.mot import read_mot_rows
from ..labels.raw import MAX_LABEL_BYTES, Category, get_records, parse_coordinates, parse_image_size
from .consistency import (
    check_coverage,
    check_detection_convention,
    compute_agreement,
    is_far_better,
)
from .image_lookup import ImageLookup
from .matching import ScoredBoxes

_MAX_TRIED_CATEGORIES = 100
_UNLABELLED = -1  # the image index of a detection on an image that the labels do not have


def read_detections(
    path: StrPath, labels: Labels, on_note: Callable[[str], object] | None = None
) -> list[ScoredBoxes]:
    """The (boxes, scores) of each labelled image. `on_note` is called with each assumption made."""
    path = Path(path)
    text = read_text(path, MAX_LABEL_BYTES).strip()
    if not text:
        raise InputError(f"{path}: the file is empty; COCO results without detections are []")
    if text.startswith("{") and '"detections"' in text.partition("\n")[0]:
        lines = {f"{path}, line {n}": line for n, line in enumerate(text.split("\n"), 1)}
        entries = {key: parse_json(line, key) for key, line in lines.items() if line.strip()}
        return _read_detect_output(entries, path, labels)
    if labels.format == "MOT" and not text.startswith(("{", "[")):
        return _read_mot_detections(path, labels, on_note)
    document = parse_json(text, str(path))
    first = document[0] if isinstance(document, list) and document else None
    if isinstance(first, dict) and "detections" in first:  # JSON Lines, collected into an array
        entries = {f"{path}, item {number}": item for number, item in enumerate(document, 1)}
        return _read_detect_output(entries, path, labels)
    if not isinstance(document, dict):
        document = {"annotations": document}
    elif "annotations" not in document:
        raise InputError(f"{path}: not COCO results; give a list of image_id, bbox and score")
    return _CocoResults(document, path, labels, on_note or (lambda note: None)).read()


class _CocoResults:
    def __init__(
        self, document: dict[str, Any], path: Path, labels: Labels, on_note: Callable[[str], object]
    ) -> None:
        self._document, self._path, self._labels, self._on_note = document, path, labels, on_note
        self._records = get_records(document, "annotations", path)
        rows = []
        for number, record in enumerate(self._records, 1):
            location = f"{path}, detection {number}"
            # A box without a score was drawn or confirmed by somebody.
            score = parse_coordinates([record.get("score", 1)], location)
            rows.append([*parse_bbox(record, location), *score])
        self._table = np.array(rows, np.float64).reshape(-1, 5)
        self._category_ids = [normalise_id(record.get("category_id")) for record in self._records]
        self._rows_by_category: dict[str, list[int]] = {}
        for row, key in enumerate(self._category_ids):
            self._rows_by_category.setdefault(key, []).append(row)

    def read(self) -> list[ScoredBoxes]:
        lookup = ImageLookup(self._labels, self._path)
        if images := get_records(self._document, "images", self._path):
            indices = self._match_listed_images(images, lookup)
        else:
            indices = self._match_images(lookup)
            if note := check_coverage(self._path, self._labels, set(indices) - {_UNLABELLED}):
                self._on_note(note)
        detections = self._select_detections(indices, self._choose_categories(indices))
        check_detection_convention(self._path, self._labels.images, detections)
        return detections

    def _match_listed_images(self, images: list[dict[str, Any]], lookup: ImageLookup) -> list[int]:
        index_by_name = lookup.match_paths([str(image.get("file_name")) for image in images])
        lookup.require_all_images(set(index_by_name.values()))
        index_by_id = {}
        for image in images:
            index = index_by_name.pop(str(image.get("file_name")), _UNLABELLED)
            index_by_id[normalise_id(image.get("id"))] = index
            if index != _UNLABELLED:
                _check_image_size(image, self._labels.images[index], self._path)
        image_ids = [normalise_id(record.get("image_id")) for record in self._records]
        if unknown := set(image_ids) - index_by_id.keys():
            raise InputError(f'{self._path}: image_id {min(unknown)} is not in "images"; add it')
        return [index_by_id[image_id] for image_id in image_ids]

    def _match_images(self, lookup: ImageLookup) -> list[int]:
        """Ultralytics writes a file's stem as its image_id, and the name too in later versions."""
        if self._records and all("file_name" in record for record in self._records):
            names = [str(record["file_name"]) for record in self._records]
            index_by_name = lookup.match_paths(names)
            return [index_by_name.get(name, _UNLABELLED) for name in names]
        mappings = lookup.list_id_mappings([record.get("image_id") for record in self._records])
        by_id, by_stem = mappings.get("id"), mappings.get("stem")
        if by_stem is None or by_id == by_stem:
            return mappings["id"]
        if by_id is not None and not self._fits_better(by_stem, by_id):
            return by_id
        if self._labels.format == "COCO":
            self._on_note(f"{self._path}: image_id is read as the stem of the image's name")
        return by_stem

    def _fits_better(self, candidate: list[int], current: list[int]) -> bool:
        # The target's category is not known yet, so each mapping gets its best one.
        common = [key for key, _ in Counter(self._category_ids).most_common(_MAX_TRIED_CATEGORIES)]
        agreement, current_agreement = (
            max(self._measure_agreement(indices, {key}) for key in common)
            for indices in (candidate, current)
        )
        # Consecutive video frames are alike, so any gain counts, and not only a large one.
        return is_far_better(agreement, 0) and agreement > current_agreement

    def _choose_categories(self, indices: list[int]) -> set[str]:
        """The category ids under which the file reports the target class."""
        labels, used = self._labels, Counter(self._category_ids)
        if named := self._match_category_names():
            return named
        expected = {str(category_id) for category_id in labels.category_ids}
        if not used or (len(used) == 1 and not labels.summary.other_box_count):
            return set(used)
        agreement = self._measure_agreement(indices, expected)
        others = [key for key, _ in used.most_common(_MAX_TRIED_CATEGORIES) if key not in expected]
        agreements = {
            key: self._measure_agreement(indices, {key})
            for key in (others if is_far_better(1, agreement) else ())
        }
        best = max(agreements, key=agreements.__getitem__, default=None)
        has_better = best is not None and is_far_better(agreements[best], agreement)
        known = {str(category.id) for category in labels.categories}
        if not has_better and (expected & used.keys() or (expected and used.keys() <= known)):
            return expected
        for offset in (1, -1):  # Ultralytics adds 1 to a YOLO class; other tools count from 0
            shifted = {str(category_id + offset) for category_id in labels.category_ids}
            all_shifted = {str(c.id + offset) for c in labels.categories if c.id is not None}
            is_plausible = (labels.format == "YOLO" and offset == 1) or not used.keys() <= known
            if has_better and best in shifted and is_plausible and used.keys() <= all_shifted:
                self._on_note(
                    f"{self._path}: category ids are offset by {offset:+} from the labels', "
                    f"so {labels.class_name} is category {best}"
                )
                return shifted
        evidence = f", and category {best} matches its boxes" if has_better else ""
        raise InputError(
            f"{self._path}: has the category ids {', '.join(sorted(used)[:20])}, but "
            f"{labels.class_name} in {labels.path} has {', '.join(sorted(expected)) or 'no id'}"
            f"{evidence}; keep only that class, under the labels' id"
        )

    def _match_category_names(self) -> set[str]:
        items = get_records(self._document, "categories", self._path)
        pairs = {(normalise_id(item.get("id")), str(item.get("name") or "")) for item in items}
        pairs |= {  # as SAHI writes them
            (key, str(record["category_name"]))
            for key, record in zip(self._category_ids, self._records, strict=True)
            if "category_name" in record
        }
        keys = {parse_category(key, name): key for key, name in pairs}
        matches = _match_target_class(self._labels, keys)
        return {keys[category] for category in matches}

    def _select_detections(self, indices: list[int], category_ids: set[str]) -> list[ScoredBoxes]:
        rows = sorted(row for key in category_ids for row in self._rows_by_category.get(key, ()))
        selected_indices = np.array([indices[row] for row in rows], np.int64)
        return _group_by_image(self._table[rows], selected_indices, self._labels)

    def _measure_agreement(self, indices: list[int], category_ids: set[str]) -> float:
        return compute_agreement(
            self._labels.images, self._select_detections(indices, category_ids)
        )


def _read_detect_output(entries: dict[str, Any], path: Path, labels: Labels) -> list[ScoredBoxes]:
    """`entries` has each image's JSON object by its location in the file."""
    for location, entry in entries.items():
        if not isinstance(entry, dict) or not {"source", "detections"} <= entry.keys():
            raise InputError(f'{location}: needs "source" and "detections"; run detect again')
    lookup = ImageLookup(labels, path)
    index_by_name = lookup.match_paths([_get_image_name(entry) for entry in entries.values()])
    lookup.require_all_images(set(index_by_name.values()))
    rows, indices = [], []
    for location, entry in entries.items():
        if (index := index_by_name.pop(_get_image_name(entry), None)) is None:
            continue
        _check_image_size(entry, labels.images[index], location)
        class_name = str(entry.get("class_name") or labels.class_name)
        if not _match_target_class(labels, [Category(None, class_name)]):
            raise InputError(
                f"{location}: has detections of {class_name!r}, not {labels.class_name!r}; "
                "give that name as --class-name"
            )
        for item in get_records(entry, "detections", location):
            box = item.get("box")
            if not isinstance(box, list) or len(box) != 4:
                raise InputError(f'{location}: needs "box": [x0, y0, x1, y1]; run detect again')
            rows.append(parse_coordinates([*box, item.get("score")], location))
            indices.append(index)
    return _group_by_image(np.array(rows).reshape(-1, 5), np.array(indices, np.int64), labels)


def _read_mot_detections(
    path: Path, labels: Labels, on_note: Callable[[str], object] | None
) -> list[ScoredBoxes]:
    index_by_frame = {image.frame: index for index, image in enumerate(labels.images)}
    if len(index_by_frame) < len(labels.images):
        raise InputError(f"{path}: is for one sequence, but {labels.path} has several; name one")
    rows = read_mot_rows(path)
    indices = [index_by_frame.get(row.frame, _UNLABELLED) for row in rows]
    if (note := check_coverage(path, labels, set(indices))) and on_note:
        on_note(note)
    table = np.array([(*row.box, row.confidence) for row in rows]).reshape(-1, 5)
    return _group_by_image(table, np.array(indices, np.int64), labels)


def _get_image_name(entry: Mapping[str, Any]) -> str:
    """For a video's frame, the name under which `detect --frames` saves it."""
    source, frame = str(entry["source"]), entry.get("frame")
    if not isinstance(frame, int):
        return source
    stem = PurePosixPath(source.replace("\\", "/")).stem
    return f"{stem}/{frame + 1:06d}.jpg"


def _match_target_class(labels: Labels, categories: Iterable[Category]) -> set[Category]:
    candidates = list(categories)
    names = (labels.class_name, *labels.summary.classes)
    return {category for name in names for category in match_class_name(name, candidates)}


def _check_image_size(record: Mapping[str, Any], image: LabelledImage, location: object) -> None:
    size = parse_image_size(record.get("width"), record.get("height"))
    if size and size != (image.width, image.height):
        raise InputError(
            f"{location}: the detections are for a {size[0]}x{size[1]} image, but {image.path} is "
            f"labelled as {image.width}x{image.height}; run the detector on the labelled images"
        )


def _group_by_image(table: Array, indices: Array, labels: Labels) -> list[ScoredBoxes]:
    """Split rows of x0 y0 x1 y1 score by their image indices, dropping the negative ones."""
    order = np.argsort(indices, kind="stable")
    starts = np.searchsorted(indices[order], np.arange(len(labels.images)))
    return [(rows[:, :4], rows[:, 4]) for rows in np.split(table[order], starts)[1:]]
