"""The records of CSV and TSV files."""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, tee
from threading import Lock

from slidewise.core.errors import InputError
from slidewise.core.storage.reading import MAX_LINE_BYTES

from .lines import Line

_QUOTED = re.compile(r'"[^"]*+(?:""[^"]*+)*+"')
_OPEN_QUOTE = re.compile(r'"[^"]*+(?:""[^"]*+)*+')
_FIELD_LIMIT_LOCK = Lock()


@dataclass(frozen=True, slots=True)
class Header:
    line: int  # the records start on the next
    names: list[str]
    separator: str
    is_quoted: bool = False
    is_spaced: bool = False  # a space follows each separator


def split_csv_records(
    source: str, lines: Iterator[Line], header: Header
) -> Iterator[tuple[int, list[str]]]:
    """Each record's first line number and its cells."""
    for first in lines:
        texts, replay = tee(chain([first.text], (line.text for line in lines)))
        try:
            try:
                cells = _parse_record(texts, header)
            except csv.Error:
                cells = _parse_long_record(replay, header)
        except csv.Error as error:
            raise InputError(
                f"{source}, line {first.number}: bad quoting ({error}); "
                'put quotes around the whole cell, and write each quote inside it as ""'
            ) from None
        yield first.number, cells


def _parse_record(texts: Iterable[str], header: Header) -> list[str]:
    return next(
        csv.reader(
            texts, delimiter=header.separator, skipinitialspace=header.is_spaced, strict=True
        )
    )


def _parse_long_record(texts: Iterable[str], header: Header) -> list[str]:
    """`csv`'s limit on a cell's length is process-wide, so it is raised for this record only."""
    with _FIELD_LIMIT_LOCK:
        previous_limit = csv.field_size_limit(MAX_LINE_BYTES)
        try:
            return _parse_record(texts, header)
        finally:
            csv.field_size_limit(previous_limit)


def split_tsv_records(
    source: str, lines: Iterator[Line], header: Header
) -> Iterator[tuple[int, list[str]]]:
    """Programs write TSV with no quoting at all, and spreadsheets quote as in CSV.

    A quote is therefore plain text, unless the row only makes sense as a spreadsheet's.
    """
    column_count = len(header.names)
    lookahead: deque[Line] = deque()

    def iterate_remaining() -> Iterator[Line]:
        while line := (lookahead.popleft() if lookahead else next(lines, None)):
            yield line

    def has_next_row() -> bool:
        if not lookahead:
            for line in islice(lines, 1000):
                lookahead.append(line)
                if not line.text.isspace():
                    break
        return (
            not lookahead
            or lookahead[-1].text.isspace()
            or lookahead[-1].text.count("\t") + 1 >= column_count
        )

    for line in iterate_remaining():
        cells = line.text.rstrip("\r\n").split("\t")
        if '"' not in line.text:
            yield line.number, cells
        elif _has_open_quote(cells, column_count, has_next_row):
            yield next(split_csv_records(source, chain([line], iterate_remaining()), header))
        else:
            yield line.number, [_unquote_cell(cell, column_count) for cell in cells]


def _has_open_quote(
    cells: Sequence[str], column_count: int, has_next_row: Callable[[], bool]
) -> bool:
    """Whether a quoted cell holds a tab or a line break."""
    if len(cells) != column_count:
        return any(map(_OPEN_QUOTE.fullmatch, cells))
    return _OPEN_QUOTE.fullmatch(cells[-1]) is not None and not has_next_row()


def _unquote_cell(cell: str, column_count: int) -> str:
    """A file with one column may as well be CSV, which quotes a cell that holds a comma."""
    needs_quotes = '""' in cell[1:-1] or (column_count == 1 and ("," in cell or ";" in cell))
    return cell[1:-1].replace('""', '"') if needs_quotes and _QUOTED.fullmatch(cell) else cell
