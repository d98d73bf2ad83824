"""Bounded reading of users' files, gzipped or not. The path "-" is standard input.

Limits count bytes after decompression. Every failure is an InputError that names the file.
"""

import gzip
import io
import json
import os
import stat
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TextIO, cast

from ..errors import InputError
from .output import StrPath

KB, MB, GB = 2**10, 2**20, 2**30
MAX_LINE_BYTES = 64 * MB  # of a file that is read line by line

_BLOCK_BYTES = 64 * KB
_MAX_COMPRESSION_RATIO = 1032  # of deflate


def describe_size(size: int) -> str:
    """`size` in bytes, formatted as "64 MB"."""
    for unit, name in ((GB, "GB"), (MB, "MB"), (KB, "KB")):
        if size >= unit:
            return f"{round(size / unit, 1):g} {name}"
    return f"{size} bytes"


@contextmanager
def open_bytes(
    path: StrPath, limit: int | None, line_limit: int | None = None
) -> Iterator[io.BufferedReader]:
    """Open `path` as a stream of at most `limit` bytes, in lines of at most `line_limit`."""
    name = _describe_path(path)
    file: io.BufferedReader[Any]
    size = 0  # unknown for a stream
    with ExitStack() as stack:
        try:
            if os.fspath(path) == "-":
                file = io.BufferedReader(cast(io.RawIOBase, sys.stdin.buffer))
                stack.callback(file.detach)
            else:
                file = stack.enter_context(open(path, "rb"))
                status = os.fstat(file.fileno())
                size = status.st_size if stat.S_ISREG(status.st_mode) else 0
            is_compressed = file.peek(2).startswith(b"\x1f\x8b")
        except OSError as error:
            raise make_read_error(name, error) from error
        if limit is not None and size > limit:
            raise _make_size_error(name, limit)
        source = stack.enter_context(gzip.GzipFile(fileobj=file)) if is_compressed else file
        if is_compressed and limit is not None and size * _MAX_COMPRESSION_RATIO > limit:
            # Counting first is far quicker than parsing up to the limit, and needs no memory.
            counter, block = _BoundedReader(source, name, limit, None), bytearray(_BLOCK_BYTES)
            while counter.readinto(block):
                pass
            source.seek(0)
        yield io.BufferedReader(_BoundedReader(source, name, limit, line_limit), _BLOCK_BYTES)


@contextmanager
def open_text(
    path: StrPath,
    limit: int | None,
    line_limit: int | None = MAX_LINE_BYTES,
    newline: str | None = "",
) -> Iterator[TextIO]:
    """As `open_bytes`, decoded as UTF-8 or as a byte-order mark says.

    Lines end at LF, CR or CRLF only. By default they keep their ends, as `csv` needs.
    """
    from w3lib.encoding import read_bom

    with open_bytes(path, limit, line_limit) as stream:
        encoding, bom = read_bom(stream.peek(4))
        stream.read(len(bom or b""))
        try:
            yield io.TextIOWrapper(stream, encoding or "utf-8", newline=newline)
        except UnicodeDecodeError as error:
            context = error.object[max(0, error.start - 20) : error.end + 20]
            raise InputError(
                f"{_describe_path(path)} is not UTF-8 text (near {repr(context)[1:]}); "
                "save it as UTF-8"
            ) from error


def read_bytes(path: StrPath, limit: int) -> bytes:
    with open_bytes(path, limit) as stream:
        return stream.read()


def read_text(path: StrPath, limit: int) -> str:
    """The whole text of `path`, with every kind of line end turned into LF."""
    with open_text(path, limit, line_limit=None, newline=None) as stream:
        return stream.read()


def parse_json(text: str | bytes, location: str) -> Any:
    """Parse JSON; an error message starts with `location`, such as "pairs.jsonl, line 3"."""
    try:
        return json.loads(text)
    except RecursionError:
        raise InputError(f"{location}: the JSON is nested too deeply") from None
    except ValueError as error:
        raise InputError(f"{location}: not valid JSON ({error})") from error


def make_read_error(path: StrPath, error: OSError) -> InputError:
    """The error to raise for an input that the system would not open."""
    if isinstance(error, FileNotFoundError):
        return InputError(f"{path}: no such file; check the path")
    if isinstance(error, IsADirectoryError):
        return InputError(f"{path} is a directory; name a file")
    return InputError(f"cannot read {path}: {error.strerror or error}")


def _describe_path(path: StrPath) -> str:
    return "standard input" if os.fspath(path) == "-" else os.fspath(path)


def _make_size_error(name: str, limit: int) -> InputError:
    return InputError(f"{name} exceeds the limit of {describe_size(limit)}; split or shorten it")


class _BoundedReader(io.RawIOBase):
    """Counts the bytes read, so that a decompression bomb cannot exhaust memory."""

    def __init__(
        self, source: io.BufferedIOBase, name: str, limit: int | None, line_limit: int | None
    ) -> None:
        self.name = name
        self._source, self._limit, self._line_limit = source, limit, line_limit
        self._total_bytes = self._line_bytes = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            block = self._source.read1(min(len(buffer), _BLOCK_BYTES))
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(
                f"{self.name} is a truncated or corrupt gzip file; copy it again"
            ) from error
        except OSError as error:
            raise make_read_error(self.name, error) from error
        self._total_bytes += len(block)
        if self._limit is not None and self._total_bytes > self._limit:
            raise _make_size_error(self.name, self._limit)
        if self._line_limit is not None:
            end = max(block.rfind(b"\n"), block.rfind(b"\r"))
            self._line_bytes = self._line_bytes + len(block) if end < 0 else len(block) - end - 1
            if self._line_bytes > self._line_limit:
                size = describe_size(self._line_limit)
                raise InputError(f"{self.name} has a line longer than the limit of {size}")
        buffer[: len(block)] = block
        return len(block)
