"""Results as rows of text, written as they arrive."""

import csv
import io
import json
import os
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import IO

from slidewise.core.storage.escaping import escape_for_spreadsheet, escape_for_terminal

from ..class_names import PERSON, describe_count
from ..detections import Result

_IMAGE_COLUMNS = ("source", "frame", "time", "width", "height", "min_height")
_BOX_COLUMNS = ("x0", "y0", "x1", "y1", "score")


def round_detections(result: Result) -> list[tuple[list[float], float]]:
    """Each box to two decimals, with its score to five."""
    boxes, scores = result.detections.boxes.astype(float), result.detections.scores.astype(float)
    return list(zip(boxes.round(2).tolist(), scores.round(5).tolist(), strict=True))


def write_table(results: Iterable[Result], stream: IO[str]) -> None:
    for result in results:
        detections = result.detections
        position = "" if result.frame is None else f", frame {result.frame} at {result.time:.2f} s"
        count = describe_count(result.count, detections.class_name)
        size = f"{detections.width}x{detections.height}, min height {detections.min_height:g}"
        lines = [escape_for_terminal(f"{result.source}{position}: {count} ({size})")]
        if result.count:
            lines.append("".join(f"{name:>7}" for name in ("score", "x0", "y0", "x1", "y1")))
        for box, score in round_detections(result):
            lines.append(f"{score:7.2f}" + "".join(f"{side:7.0f}" for side in box))
        stream.write("\n".join(lines) + "\n")


def write_jsonl(results: Iterable[Result], stream: IO[str]) -> None:
    for result in results:
        position = {"frame": result.frame, "time": _round_time(result)}
        record = {
            "source": result.source,
            **({} if result.frame is None else position),
            "width": result.detections.width,
            "height": result.detections.height,
            "min_height": _get_min_height(result),
            "class_name": result.detections.class_name,
            "detections": [{"box": box, "score": score} for box, score in round_detections(result)],
        }
        stream.write(json.dumps(record) + "\n")


def write_csv(results: Iterable[Result], stream: IO[str]) -> None:
    """A row for each detection. An image with none has one row with no box, unlike a bad file."""
    writer = csv.writer(stream, lineterminator="\n")
    for index, result in enumerate(results):
        if not index:
            writer.writerow([*_get_image_header(result), *_BOX_COLUMNS])
        rows: list[list[float | None]] = [[*box, score] for box, score in round_detections(result)]
        image_cells = _get_image_cells(result)
        writer.writerows([*image_cells, *cells] for cells in rows or [[None] * len(_BOX_COLUMNS)])


def write_counts(results: Iterable[Result], stream: IO[str]) -> None:
    writer = csv.writer(stream, lineterminator="\n")
    for index, result in enumerate(results):
        if not index:
            writer.writerow(_get_image_header(result))
        writer.writerow(_get_image_cells(result))


def write_list(results: Iterable[Result], stream: IO[str]) -> None:
    """Each source that has a detection: its path, a tab and its best score."""
    for path, score in _find_best_scores(results):
        stream.write(f"{escape_for_terminal(path)}\t{score:.5f}\n")


def write_null_separated_list(results: Iterable[Result], stream: IO[str]) -> None:
    """The exact path of each source that has a detection, for `xargs -0`."""
    for path, _ in _find_best_scores(results):
        if isinstance(stream, io.TextIOWrapper):  # as bytes, since a name need not be valid UTF-8
            stream.flush()
            stream.buffer.write(os.fsencode(path) + b"\0")
        else:
            stream.write(path + "\0")


def _find_best_scores(results: Iterable[Result]) -> Iterator[tuple[str, float]]:
    for path, frames in groupby(results, lambda result: result.source):
        scores = (float(frame.detections.scores.max()) for frame in frames if frame.count)
        if (score := max(scores, default=None)) is not None:
            yield (f"./{path}" if path.startswith("-") else path), score  # never like an option


def _get_image_header(result: Result) -> list[object]:
    """The column of counts is named after the class."""
    name = result.detections.class_name
    return [*_IMAGE_COLUMNS, "people" if name == PERSON else _escape_cell(name)]


def _get_image_cells(result: Result) -> list[object]:
    sizes = result.detections.width, result.detections.height, _get_min_height(result)
    return [_escape_cell(result.source), result.frame, _round_time(result), *sizes, result.count]


def _escape_cell(text: str) -> object:
    # Escaping the control codes also keeps a lone carriage return from ending the row.
    return escape_for_spreadsheet(escape_for_terminal(text))


def _round_time(result: Result) -> float | None:
    return None if result.time is None else round(result.time, 4)


def _get_min_height(result: Result) -> float:
    height = float(result.detections.min_height)
    return int(height) if height.is_integer() else height
