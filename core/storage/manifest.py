"""The record of the files that Slidewise wrote in a directory.

It is one hidden JSON Lines file of `[relative name, content digest, source digest]`. A record is
appended before its file is renamed into position, and older records stay until compaction, so
after a kill either version of the file is recognised. Losing a record only causes a refusal.
"""

import hashlib
import json
import os
from collections.abc import Container, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .output import open_for_append

MANIFEST_NAME = ".slidewise-outputs"

_DIGEST_LENGTH = 24  # hexadecimal digits


class Record(NamedTuple):
    name: str
    digest: str
    source_digest: str


def hash_file(path: str | Path) -> str:
    digest = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        while block := file.read(2**16):
            digest.update(block)
    return digest.hexdigest()[:_DIGEST_LENGTH]


def hash_text(text: str | bytes) -> str:
    content = text.encode(errors="surrogatepass") if isinstance(text, str) else text
    return hashlib.sha256(content).hexdigest()[:_DIGEST_LENGTH]


class Manifest:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._path = directory / MANIFEST_NAME

    def read_records(self, name: str | None = None) -> dict[str, list[Record]]:
        """The records of each file, oldest first; with `name`, of that file alone."""
        try:
            lines = self._path.read_bytes().splitlines()
        except FileNotFoundError, NotADirectoryError, PermissionError:
            return {}
        if name is not None:
            prefix = json.dumps([name])[:-1].encode()
            lines = [line for line in lines if line.startswith(prefix)]
        return _parse_records(lines)

    def append_record(self, name: str, content_path: Path, source: str = "") -> None:
        """Record that `name` is about to receive the content of `content_path`."""
        record = Record(name, hash_file(content_path), source and hash_text(source))
        self._append_bytes(_format_records([record]))

    def compact(self, written_names: Container[str]) -> None:
        """Drop the records of deleted files, and all but the latest of each of `written_names`."""
        temporary_path = self._directory / f"{MANIFEST_NAME}.{os.urandom(4).hex()}.part"
        with suppress(OSError), self._path.open("rb") as previous:
            records = [
                record
                for name, history in sorted(_parse_records(previous.read().splitlines()).items())
                if os.path.exists(os.path.join(self._directory, name))
                for record in (history[-1:] if name in written_names else history)
            ]
            if os.name == "nt":  # an open file cannot be replaced there
                previous.close()
            try:
                temporary_path.write_bytes(_format_records(records))
                temporary_path.replace(self._path)
            finally:
                temporary_path.unlink(missing_ok=True)
            if not previous.closed and (concurrent := previous.read()):  # from other processes
                self._append_bytes(concurrent)
            elif not records:
                self._path.unlink()

    def _append_bytes(self, content: bytes) -> None:
        # In a shared directory, the manifest may belong to another user.
        with suppress(PermissionError), open_for_append(self._path) as file:
            file.write(content)  # one system call, so concurrent appends never interleave


def _format_records(records: Iterable[Record]) -> bytes:
    # The newline comes first, so that a truncated record cannot corrupt the next one.
    return "".join("\n" + json.dumps(record) for record in records).encode()


def _parse_records(lines: Iterable[bytes]) -> dict[str, list[Record]]:
    records: dict[str, list[Record]] = {}
    for line in lines:
        try:
            record = Record(*map(str, json.loads(line.decode())))
        except ValueError, TypeError, RecursionError:  # a truncated or corrupt line
            continue
        records.setdefault(record.name, []).append(record)
    return records
