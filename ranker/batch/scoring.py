"""Scoring a table of pairs of any length, in constant memory."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import IO

from slidewise.core.batch import Execution, file_stamp, run_batch
from slidewise.core.errors import InputError
from slidewise.core.storage.claims import Outputs
from slidewise.core.storage.destination import open_destination, select_format

from ..formats.lines import open_lines
from ..formats.page_rows import find_page_file, select_page_role
from ..formats.pairs import PAIRS, read_row_pair
from ..formats.rows import Row
from ..formats.sources import NoteHandler
from ..formats.tables import read_rows
from ..formats.writing import SUFFIXES_BY_FORMAT, RecordWriter, check_format
from ..scoring.classifier import RELEVANCE_THRESHOLD
from .models import ModelReference

_CHUNK_ROW_COUNT = 1024  # rows of a chunk that share a query are scored together
_DEEP_CHUNK_ROW_COUNT = 128
_CHUNK_CHARACTER_COUNT = 1_000_000
_FILE_CHARACTER_COUNT = 10_000  # what a row that names a file counts as


@dataclass(frozen=True)
class Chunk:
    rows: list[Row] = field(default_factory=list)
    file_stamps: list[str] = field(default_factory=list)  # of the files that the rows name

    def get_journal_key(self) -> str:
        return "\n".join([*(row.json or repr(row.cells) for row in self.rows), *self.file_stamps])


@dataclass(frozen=True)
class ScoreJob:
    model: ModelReference

    def start(self) -> Callable[[Chunk], list[float]]:
        ranker = self.model.create_ranker()

        def score_chunk(chunk: Chunk) -> list[float]:
            pairs = [read_row_pair(row, ranker.extra_signals) for row in chunk.rows]
            return [float(probability) for probability in ranker.score(pairs)]

        return score_chunk


def score_file(
    pairs: str | Path,
    output: str | Path | IO[str],
    *,
    model: str | Path = "lite",
    format: str | None = None,
    page_root: str | Path | None = None,
    overwrite: bool = False,
    execution: Execution | None = None,
    progress: Callable[[int], None] | None = None,
    on_note: NoteHandler | None = None,
) -> int:
    """Write each row of `pairs` back, in order, with `score` and `relevant`; return how many.

    `format` is jsonl, csv, tsv or table; by default the output's suffix, or else the input's.
    `progress` is told each number of rows that are newly done, and `on_note` the columns read.
    """
    if format is not None:
        check_format(format)
    reference = ModelReference.from_name(model)
    execution = reference.select_execution(execution, overwrite)
    output_path = output if isinstance(output, str | os.PathLike) else None
    row_count = 0
    with (
        Outputs(execution.overwrite, [pairs, *reference.list_files()]) as outputs,
        open_lines(pairs, limit=None, page_root=page_root) as lines,
    ):
        rows = read_rows(lines, PAIRS)
        first = next(rows, None)
        if first is None:
            raise InputError(f"{lines.source} has a header but no pairs; add rows")
        input_format = "jsonl" if first.json else "tsv" if first.separator == "\t" else "csv"
        format = select_format(output_path, {input_format: ()} | SUFFIXES_BY_FORMAT, format)
        outputs.claim_file(output_path)
        max_row_count = _DEEP_CHUNK_ROW_COUNT if reference.model.encoders else _CHUNK_ROW_COUNT
        batch = run_batch(
            ScoreJob(reference),
            _split_into_chunks(chain([first], rows), max_row_count, output_path, on_note),
            execution,
            output=output_path,
            key=Chunk.get_journal_key,
            depends_on=reference.list_files(),
        )
        with batch as results, open_destination(output) as stream:
            writer = RecordWriter(stream, format)
            for chunk, scores in results:
                for row, score in zip(chunk.rows, scores, strict=True):
                    writer.write_row(
                        row, {"score": score, "relevant": score >= RELEVANCE_THRESHOLD}
                    )
                row_count += len(scores)
                if progress:
                    progress(len(scores))
    return row_count


def _split_into_chunks(
    rows: Iterable[Row],
    max_row_count: int,
    output: str | os.PathLike[str] | None,
    on_note: NoteHandler | None,
) -> Iterator[Chunk]:
    output_exists = output is not None and os.path.isfile(output)
    page_roles: set[str] = set()
    chunk, size = Chunk(), 0
    for row in rows:
        role = select_page_role(row)
        if role in ("path", "page") and (file := find_page_file(row)):
            # Checked as the rows stream by, which is before the output is replaced.
            if output and output_exists and file.samefile(output):
                raise InputError(f"{output} is also an input; choose another output")
            chunk.file_stamps.append(file_stamp(file))
            size += _FILE_CHARACTER_COUNT
        if on_note and role not in page_roles:
            page_roles.add(role)
            on_note(row.describe_columns({"query": "query", "page": role, "title": "title"}))
        chunk.rows.append(row)
        size += len(row.json) or sum(map(len, row.cells.values()))
        if len(chunk.rows) == max_row_count or size > _CHUNK_CHARACTER_COUNT:
            yield chunk
            chunk, size = Chunk(), 0
    if chunk.rows:
        yield chunk
