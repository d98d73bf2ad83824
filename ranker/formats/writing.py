"""Records out, as JSON Lines, CSV, TSV or a table to read."""

import csv
import io
import json
from collections.abc import Iterable, Mapping
from typing import IO, Any

from slidewise.core.errors import InputError
from slidewise.core.storage.escaping import escape_for_spreadsheet, escape_for_terminal

from .page_rows import select_page_role
from .rows import Row

SEPARATORS = {"csv": ",", "tsv": "\t"}
SUFFIXES_BY_FORMAT = {
    "jsonl": (".jsonl", ".ndjson"),
    "csv": (".csv",),
    "tsv": (".tsv",),
    "table": (),
}
_COLUMN_WIDTHS = (5, 8, 32, 48)  # of a table of scored pairs: it streams, so it cannot be measured

# Legal inside a JSON string, but line ends to many readers, or commands to a terminal.
_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(0x7F, 0xA0), 0x2028, 0x2029)}


def check_format(format: str) -> None:
    if format not in SUFFIXES_BY_FORMAT:
        raise InputError(f"unknown format {format!r}; expected {', '.join(SUFFIXES_BY_FORMAT)}")


def rename_conflicting_columns(
    user_columns: Mapping[str, Any], added: Iterable[str]
) -> dict[str, Any]:
    """A user's columns, with `input_` before each name that one of ours would replace."""
    reserved = {name.casefold() for name in added}
    if reserved.isdisjoint(map(str.casefold, user_columns)):
        return dict(user_columns)
    renamed = {}
    for name, value in user_columns.items():
        if name.casefold() in reserved:
            name = f"input_{name}"
            while name in user_columns:
                name = f"input_{name}"
        renamed[name] = value
    return renamed


class RecordWriter:
    """In CSV and TSV, the first record's names are the header, unless `columns` are given."""

    def __init__(self, stream: IO[str], format: str, columns: Iterable[str] = ()) -> None:
        check_format(format)
        self._stream, self._format = stream, format
        self._columns = dict.fromkeys(columns)
        self._has_header = False
        self._on_terminal = stream.isatty()
        self._line = io.StringIO(newline="")
        self._csv = csv.writer(self._line, delimiter=SEPARATORS.get(format, ","))

    def write(self, record: Mapping[str, Any]) -> None:
        if self._format == "jsonl":
            self._write_json(json.dumps(record, ensure_ascii=False))
            return
        if not self._has_header:
            self._columns = self._columns or dict.fromkeys(record)
            self._write_cells(self._columns)
            self._has_header = True
        if not record.keys() <= self._columns.keys():
            new_name = next(name for name in record if name not in self._columns)
            raise InputError(
                f"{new_name!r} is in a later row but not in the first; use --format jsonl"
            )
        self._write_cells([record.get(name) for name in self._columns])

    def write_row(self, row: Row, added: Mapping[str, Any]) -> None:
        """Write an input row back, with more columns."""
        cells = rename_conflicting_columns(row.cells, added)
        if self._format == "table":
            page = row.get_text("title") or row.get_text(select_page_role(row))
            self.write({**added, "query": row.get_text("query"), "page": page})
        elif self._format == "jsonl" and row.json and cells.keys() == row.cells.keys():
            # Spliced, since parsing and printing again would respell numbers such as 1.10.
            self._write_json(f"{row.json.strip()[:-1]}, {json.dumps(added)[1:]}")
        else:
            self.write(cells | dict(added))

    def _write_json(self, line: str) -> None:
        self._stream.write((line if line.isascii() else line.translate(_ESCAPES)) + "\n")

    def _write_cells(self, values: Iterable[Any]) -> None:
        if self._format == "table":
            self._stream.write(
                "  ".join(map(_fit_to_width, values, _COLUMN_WIDTHS, strict=False)).rstrip() + "\n"
            )
            return
        self._line.seek(0)
        self._line.truncate()
        self._csv.writerow([self._format_cell(value) for value in values])
        # Only with CRLF as its line end does `csv` quote both characters in every Python.
        self._stream.write(self._line.getvalue()[:-2] + "\n")

    def _format_cell(self, value: Any) -> object:
        if isinstance(value, str):
            return escape_for_spreadsheet(
                escape_for_terminal(value) if self._on_terminal else value
            )
        if isinstance(value, bool):
            return "true" if value else "false"
        return json.dumps(value) if isinstance(value, list | dict) else value


def _fit_to_width(value: Any, width: int) -> str:
    if isinstance(value, bool):
        value = "yes" if value else "no"
    text = f"{value:.3f}" if isinstance(value, float) else " ".join(value[: 4 * width].split())
    text = escape_for_terminal(text)
    return text.ljust(width) if len(text) <= width else text[: width - 1] + "…"
