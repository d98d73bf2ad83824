"""The append-only record of a batch's finished results, from which an interrupted run resumes.

A header line, then one line for each item: `checksum [key digest, result]`. A line with a wrong
checksum is ignored.
"""

import json
import os
import zlib
from array import array
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..storage.manifest import hash_text
from ..storage.output import StrPath, add_path_to_errors
from .job import Execution

_HEADER_PREFIX = b"slidewise journal "
_KEY_DIGITS = slice(2, 17)  # of a record: the first 60 bits of its key's digest


def file_stamp(path: StrPath) -> str:
    """A file's name, size and modification time: a cheap test that it has not changed."""
    try:
        status = os.stat(path)
    except OSError:
        return f"{path} missing"
    return f"{path} {status.st_size} {status.st_mtime_ns}"


def get_journal_path(output: StrPath) -> Path:
    return Path(f"{os.path.abspath(output)}.journal")


class Journal:
    def __init__(self, output: StrPath, settings: Iterable[str], execution: Execution) -> None:
        self.path = get_journal_path(output)
        header = _HEADER_PREFIX + hash_text("\n".join(settings)).encode() + b"\n"
        previous_header, self._keys, self._offsets = self._read_index()
        is_resumed = execution.resume and previous_header == header
        if len(self._keys) and not is_resumed:
            if not execution.overwrite:
                raise InputError(
                    f"{output} was begun with another model or other options; "
                    "repeat those, or pass --overwrite to start again"
                    if execution.resume
                    else f"{self.path.name} holds the results of an interrupted run; "
                    "pass --resume to complete it, or --overwrite to start again"
                )
            self._keys = self._keys[:0]
        self.previous_count = self.record_count = len(self._keys)
        self._file = self.path.open("r+b" if is_resumed else "w+b")
        self._file.seek(0, os.SEEK_END)
        self._file.write(b"\n" if is_resumed else header)  # the newline ends a truncated record

    def find_result(self, key: str | bytes) -> tuple[Any] | None:
        """The latest result that an earlier run recorded for `key`."""
        digest = hash_text(key)
        index = self._keys.searchsorted(int(digest[:15], 16), side="right") - 1
        if index < 0:
            return None
        self._file.seek(self._offsets[index])
        recorded_digest, result = json.loads(self._file.readline().partition(b" ")[2])
        return (result,) if recorded_digest == digest else None

    def append_result(self, key: str | bytes, result: Any) -> None:
        record = json.dumps([hash_text(key), result], separators=(",", ":")).encode() + b"\n"
        with add_path_to_errors(self.path):
            self._file.seek(0, os.SEEK_END)
            self._file.write(b"%08x %b" % (zlib.crc32(record), record))
            self._file.flush()
        self.record_count += 1

    def close(self, keep: bool) -> None:
        with suppress(OSError):  # `append_result` has already reported a full disk
            self._file.close()
        if not (keep and self.record_count):
            self.path.unlink(missing_ok=True)

    def _read_index(self) -> tuple[bytes, Any, Any]:
        """The existing header, and the records' sorted keys with their offsets: 16 bytes each."""
        import numpy as np  # late, so that --help starts quickly

        header, keys, offsets = b"", array("q"), array("q")
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            header = file.readline(256)
            if not _HEADER_PREFIX.startswith(header[: len(_HEADER_PREFIX)]):
                raise InputError(f"{self.path} is not a Slidewise journal; move or rename it")
            offset = len(header)
            for line in file:
                checksum, _, record = line.partition(b" ")
                if record and checksum == b"%08x" % zlib.crc32(record):
                    keys.append(int(record[_KEY_DIGITS], 16))
                    offsets.append(offset)
                offset += len(line)
        order = np.argsort(keys, kind="stable")
        return header, np.asarray(keys)[order], np.asarray(offsets)[order]
