"""A text file as numbered lines. Its start can be inspected first, even on standard input."""

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, cast

from slidewise.core.errors import InputError
from slidewise.core.storage.reading import GB, MB, open_text

MAX_TABLE_BYTES = 4 * GB  # of a file that is held in memory; pairs to score are streamed
MAX_BLANK_LINES = 2**20  # in a row: as many as a spreadsheet has
_MAX_HEAD_CHARACTERS = MB
_BINARY_FORMATS = {
    b"PK\x03\x04": "a spreadsheet or a ZIP archive",
    b"\xd0\xcf\x11\xe0": "an Excel 97-2003 workbook",
    b"PAR1\x15": "a Parquet file",
}


class Line(NamedTuple):
    number: int
    text: str  # with its line end


class Lines:
    """Can be iterated once, after any number of calls to `peek`.

    `page_roots` are the directories in which the rows' paths are looked up, and which they must
    not leave.
    """

    def __init__(self, source: str, texts: Iterable[str], page_roots: Iterable[Path] = ()) -> None:
        self.source = source
        self.page_roots = tuple(dict.fromkeys(map(os.path.realpath, page_roots)))
        self.replace_texts(texts)

    def replace_texts(self, texts: Iterable[str]) -> None:
        self._unread = self._number_lines(texts)
        self._buffered: list[Line] = []
        self._head: list[Line] = []

    def peek(self, count: int) -> list[Line]:
        """The first `count` lines that are not blank; fewer if they are very long."""
        size = sum(len(line.text) for line in self._head)
        while len(self._head) < count and size < _MAX_HEAD_CHARACTERS:
            line = next(self._unread, None)
            if line is None:
                break
            self._buffered.append(line)
            size += len(line.text) if self._head else 0
            if not line.text.isspace():
                self._head.append(line)
        return self._head[:count]

    def __iter__(self) -> Iterator[Line]:
        yield from self._buffered
        yield from self._unread

    def _number_lines(self, texts: Iterable[str]) -> Iterator[Line]:
        last_non_blank = 0
        for number, raw_text in enumerate(texts, 1):
            text = raw_text.lstrip("\ufeff") or "\n"  # each of several joined files has a BOM
            if not text.isspace():
                last_non_blank = number
            elif number - last_non_blank > MAX_BLANK_LINES:
                raise InputError(f"{self.source} has over {MAX_BLANK_LINES:,} blank lines in a row")
            yield Line(number, text)


def list_page_roots(table: str | Path, page_root: str | Path | None = None) -> list[Path]:
    """The table's directory, the working directory and `page_root`."""
    if page_root is not None and not os.path.isdir(page_root):
        raise InputError(f"--page-root {page_root} is not a directory")
    return [Path(table).parent, Path(), *([] if page_root is None else [Path(page_root)])]


@contextmanager
def open_lines(
    path: str | Path, limit: int | None = MAX_TABLE_BYTES, page_root: str | Path | None = None
) -> Iterator[Lines]:
    source = "standard input" if str(path) == "-" else str(path)
    with open_text(path, limit) as stream:
        start = cast(io.BufferedReader, stream.buffer).peek(8)
        for signature, description in _BINARY_FORMATS.items():
            if start.startswith(signature):
                raise InputError(f"{source} is {description}; save as CSV (UTF-8)")
        yield Lines(source, stream, list_page_roots(path, page_root))
