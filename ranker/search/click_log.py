"""Click logs: JSON Lines of searches, each with the pages shown and the pages clicked.

    {"query": "reset password", "shown": ["a.html", "b.html"], "clicked": ["b.html"]}

A line with a `search_id` and no query adds clicks to the earlier search with that id.
"""

import json
import os
import re
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from slidewise.core.errors import InputError
from slidewise.core.storage.reading import open_text, parse_json

from .querying.query import QueryParser

# An e-mail or IP address, or a number as long as a phone, card or account number.
_PERSONAL_DATA = re.compile(
    r"[\w.+-]@\w|\d(?:[\s()./-]{0,2}\d){6}|\d+\.\d+\.\d+\.\d|[0-9a-f]:[0-9a-f:]*:[0-9a-f]*\d", re.I
)
_EXPECTED_LINE = '{"query": TEXT, "shown": [ID, ...], "clicked": [ID, ...]}'


class LoggedSearch(NamedTuple):
    query: str
    shown: list[str]  # page ids, in the order shown
    clicked: set[str]


class ClickLogWriter:
    """Appends to `path`. It records nothing of the client: no address, header or time."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).absolute()
        if self._path.is_file() and self._path.stat().st_size:
            with self._path.open("rb") as file:
                if not re.match(rb'\{"(search_id|query)"', file.read(20)):
                    raise InputError(f"{path} exists and is not a click log; choose another file")
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._append_bytes(b"")

    def record_search(self, query: str, shown: Sequence[str]) -> str:
        """`query` comes from `get_loggable_query`. Returns the search's random id."""
        search_id = secrets.token_hex(8)
        self._append_record({"search_id": search_id, "query": query, "shown": shown})
        return search_id

    def record_click(self, search_id: str, page_id: str) -> None:
        self._append_record({"search_id": search_id, "clicked": [page_id]})

    def _append_record(self, record: dict[str, Any]) -> None:
        self._append_bytes(json.dumps(record).encode() + b"\n")

    def _append_bytes(self, content: bytes) -> None:
        """The file is opened each time, so that it can be rotated."""
        with open(self._path, "ab", 0, opener=lambda path, f: os.open(path, f, 0o600)) as file:
            file.write(content)


def get_loggable_query(parser: QueryParser, query: str) -> str:
    """`query` with its corrections; empty if it may hold personal data.

    A name cannot be told from other words, so every word must be one that the site publishes.
    """
    corrected = parser.parse_query(query).text
    is_public = not _PERSONAL_DATA.search(query) and parser.has_only_site_words(corrected)
    return corrected if is_public else ""


def read_click_log(path: str | os.PathLike[str]) -> list[LoggedSearch]:
    """The searches, each with only the clicks on pages that it showed."""
    searches: list[LoggedSearch] = []
    searches_by_id: dict[str, LoggedSearch] = {}
    for location, record in _read_records(Path(path)):
        query, search_id = record.get("query"), str(record.get("search_id", ""))
        if isinstance(query, str) and "shown" in record:
            search = LoggedSearch(query, _parse_ids(record["shown"], location), set())
            searches.append(search)
            if search_id:
                searches_by_id[search_id] = search
        elif query is not None or not search_id:
            raise InputError(f"{location}: expected {_EXPECTED_LINE}")
        elif search_id in searches_by_id:
            search = searches_by_id[search_id]
        else:
            continue  # its search is in a rotated file
        clicked = _parse_ids(record.get("clicked") or [], location)
        search.clicked.update(set(clicked).intersection(search.shown))
    return searches


def _read_records(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    with open_text(path, None) as file:
        for line_number, line in enumerate(file, 1):
            location = f"{path}:{line_number}"
            try:
                record = parse_json(line, location) if line.strip() else None
            except InputError:
                if line.startswith('{"search_id"'):  # truncated by a kill or a full disk
                    continue
                raise InputError(f"{location}: expected JSON Lines of {_EXPECTED_LINE}") from None
            if isinstance(record, dict):
                yield location, record
            elif record is not None:
                raise InputError(f"{location}: expected {_EXPECTED_LINE}")


def _parse_ids(value: object, location: str) -> list[str]:
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str | int) for item in items):
        raise InputError(f"{location}: 'shown' and 'clicked' must be lists of page ids")
    return list(map(str, items))
