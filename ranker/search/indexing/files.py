"""Local sources: directories, single files, and tables of pages."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from slidewise.core.batch import Execution, map_job
from slidewise.core.errors import InputError, MissingExtraError
from slidewise.core.storage.directories import walk_directories
from slidewise.core.storage.manifest import hash_text
from slidewise.core.storage.numbers import parse_number
from slidewise.core.storage.reading import make_read_error, read_bytes

from ...pages.encoding import MAX_PAGE_BYTES
from ...pages.files import PAGE_SUFFIXES, Document, get_format_suffix, parse_document
from ..storage.pages import Origin
from . import readings
from .readings import Reading

_BATCH_SIZE = 16


class SourceFile(NamedTuple):
    id: str  # the path relative to the source directory, with "/" as its separator
    path: str


def list_files(directory: str, index_directory: Path) -> list[SourceFile]:
    """Every file below `directory` that is not hidden, apart from the index's own."""

    def raise_error(error: OSError) -> None:
        raise make_read_error(error.filename, error)

    files, index_path = [], os.path.realpath(index_directory) + os.sep
    for parent, names in walk_directories(directory, raise_error):
        if not (os.path.realpath(parent) + os.sep).startswith(index_path):
            prefix = f"{Path(parent).relative_to(directory).as_posix()}/".removeprefix("./")
            parent = os.path.join(os.path.abspath(parent), "")
            files += [SourceFile(prefix + name, parent + name) for name in sorted(names)]
    return files


def is_page_file(name: str) -> bool:
    return name.lower().removesuffix(".gz").endswith(PAGE_SUFFIXES)


def read_files(
    files: Sequence[SourceFile],
    origins: Mapping[str, Origin],
    is_excluded: Callable[[str], bool],
    execution: Execution,
) -> Iterator[Reading]:
    """A reading for each file. One whose size and times are unchanged is not opened."""
    pending = []
    for name, path in files:
        page_id = os.fsencode(name).decode(errors="backslashreplace")
        previous = origins.get(page_id)
        if is_excluded(page_id):
            yield readings.skip_origin(page_id, readings.EXCLUDED)
        elif not is_page_file(name):
            yield readings.skip_origin(page_id, readings.UNSUPPORTED)
        elif (stamp := _get_stamp(path)) and previous and stamp == previous.stamp:
            yield Reading(previous)
        else:
            url = quote(os.fsencode(name))
            pending.append(_PendingFile(Origin(page_id, stamp), previous, path, url))
    batches = batched(pending, _BATCH_SIZE, strict=False)
    is_long = len(pending) >= readings.LONG_BATCH_PAGES
    with closing(map_job(_ReadingJob(), batches, execution, is_long=is_long)) as results:
        for _, batch_readings in results:
            yield from batch_readings


def read_table(
    path: str,
    page_root: Path | None,
    origins: Mapping[str, Origin],
    is_excluded: Callable[[str], bool],
) -> Iterator[Reading]:
    """A reading for each row. Its numeric columns become the page's signals."""
    from ...formats.sources import iterate_table_pages

    for entry in iterate_table_pages(path, page_root=page_root):
        page_id = str(entry.id).replace(
            f"{path}:", f"{os.path.basename(path)}:"
        )  # a row's location
        page_id = page_id.encode(errors="backslashreplace").decode()
        if is_excluded(page_id):
            yield readings.skip_origin(page_id, readings.EXCLUDED)
            continue
        page = replace(entry.page, signals=dict(_parse_signals(entry.columns)))
        origin, previous = Origin(page_id, digest=hash_text(repr(page))), origins.get(page_id)
        if previous and previous.digest == origin.digest:
            yield Reading(previous)
        else:
            yield readings.convert_document(origin, Document(page))


class _PendingFile(NamedTuple):
    origin: Origin
    previous: Origin | None
    path: str
    url: str


@dataclass(frozen=True)
class _ReadingJob:
    def start(self) -> Callable[[Sequence[_PendingFile]], list[Reading]]:
        return lambda files: [_read_file(*file) for file in files]


def _read_file(origin: Origin, previous: Origin | None, path: str, url: str) -> Reading:
    if not os.path.isfile(path):  # a dangling symlink, or a pipe that would block
        return readings.skip_origin(origin.id, readings.UNSUPPORTED)
    try:
        content = read_bytes(path, MAX_PAGE_BYTES)
    except InputError as error:
        return readings.keep_after_failure(origin.id, previous, str(error))
    origin = origin._replace(digest=hash_text(content))
    if previous and previous.digest == origin.digest:  # site generators rewrite every file
        return Reading(previous._replace(stamp=origin.stamp))
    try:
        document = parse_document(content, get_format_suffix(path), url)
    except MissingExtraError:
        return readings.keep_without_extra(origin.id, previous)
    except InputError as error:
        return readings.keep_after_failure(origin.id, previous, f"{path}: {error}")
    return readings.convert_document(origin, document)


def _get_stamp(path: str) -> str:
    try:
        status = os.stat(path)
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _parse_signals(columns: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
    for name, value in columns.items():
        with suppress(TypeError, ValueError, OverflowError):
            if math.isfinite(number := parse_number(value)):
                yield name, number
