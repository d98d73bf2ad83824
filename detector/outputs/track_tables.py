"""Tracked frames as rows of text, written as they arrive."""

import csv
import json
from collections.abc import Iterable, Iterator
from typing import IO

from slidewise.core.storage.escaping import escape_for_spreadsheet, escape_for_terminal

from ..tracking.events import TrackResult
from .label_files import format_mot
from .tables import round_detections
from .track_drawing import format_counts

SUFFIXES_BY_FORMAT = {
    "table": [".txt"],
    "jsonl": [".jsonl", ".ndjson"],
    "csv": [".csv"],
    "mot": [".txt", ".csv"],
}


def write_tracks(results: Iterable[TrackResult], stream: IO[str], format: str) -> None:
    writers = {"table": _write_table, "jsonl": _write_jsonl, "csv": _write_csv, "mot": _write_mot}
    writers[format](results, stream)


def _write_table(results: Iterable[TrackResult], stream: IO[str]) -> None:
    """For reading: each event, and then the totals."""
    result = None
    for result in results:
        for event in result.events:
            details = [event.type, event.line or event.zone, event.direction]
            if event.duration is not None:
                details.append(f"after {event.duration:.1f} s")
            subject = f"{result.detections.class_name} {event.track_id}"
            line = f"{event.time:9.2f} s  {subject:<12}  {' '.join(filter(None, details))}"
            stream.write(escape_for_terminal(line) + "\n")
    if result:
        stream.writelines(f"{escape_for_terminal(text)}\n" for text in format_counts(result.counts))


def _write_jsonl(results: Iterable[TrackResult], stream: IO[str]) -> None:
    for result in results:
        record = {
            "source": result.source,
            "frame": result.frame,
            "time": round(result.time, 4),
            "width": result.detections.width,
            "height": result.detections.height,
            "class_name": result.detections.class_name,
            "detections": [
                {"track_id": track_id, "box": box, "score": score}
                for track_id, box, score in _list_rows(result)
            ],
            "events": [event.to_dict() for event in result.events],
            "counts": result.counts,
        }
        stream.write(json.dumps(record) + "\n")


def _write_csv(results: Iterable[TrackResult], stream: IO[str]) -> None:
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(["frame", "time", "track_id", "class_name", "x0", "y0", "x1", "y1", "score"])
    for result in results:
        name = escape_for_spreadsheet(escape_for_terminal(result.detections.class_name))
        writer.writerows(
            [result.frame, round(result.time, 4), track_id, name, *box, score]
            for track_id, box, score in _list_rows(result)
        )


def _write_mot(results: Iterable[TrackResult], stream: IO[str]) -> None:
    for result in results:
        stream.write(format_mot(result, result.frame + 1, _get_ids(result)))


def _get_ids(result: TrackResult) -> list[int]:
    ids = result.detections.track_ids
    return [] if ids is None else list(map(int, ids))


def _list_rows(result: TrackResult) -> Iterator[tuple[int, list[float], float]]:
    for track_id, (box, score) in zip(_get_ids(result), round_detections(result), strict=True):
        yield track_id, box, score
