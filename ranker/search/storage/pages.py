"""The SQLite file of a generation.

The tables `pages` and `origins` are the index format, which every later release reads. The other
tables, like the postings, are derived from `pages` and are rebuilt when the analyser changes.
"""

import json
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import quote

from ...pages.page import Page, Section

_SCHEMA = """
CREATE TABLE IF NOT EXISTS pages (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, url TEXT NOT NULL, title TEXT NOT NULL,
    language TEXT NOT NULL, signals TEXT NOT NULL, sections TEXT NOT NULL, text TEXT NOT NULL,
    links TEXT NOT NULL
);
CREATE TABLE IF NOT EXISTS origins (
    id TEXT PRIMARY KEY, stamp TEXT NOT NULL, digest TEXT NOT NULL, skip_reason TEXT NOT NULL,
    crawl_urls TEXT NOT NULL
);
"""
_DERIVED_SCHEMA = """
DROP TABLE IF EXISTS links;
DROP TABLE IF EXISTS analyses;
DROP TABLE IF EXISTS properties;
CREATE TABLE links (
    target TEXT, text TEXT, source INTEGER, PRIMARY KEY (target, text, source)
) WITHOUT ROWID;
CREATE TABLE analyses (
    number INTEGER PRIMARY KEY, language TEXT, title TEXT, summary BLOB, lines BLOB, codes BLOB
);
CREATE TABLE properties (name TEXT PRIMARY KEY, value TEXT);
"""
_PAGE_COLUMNS = "id, url, title, language, signals, sections, text, links"
_WRITER_CACHE_KILOBYTES = 128_000
_READER_MAPPED_BYTES = 2**31
_MAX_PARAMETERS = 900

_dump_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class PageRow(NamedTuple):
    """A row of `pages`."""

    id: str
    url: str  # absolute, or percent-encoded and relative to the site's root, or empty
    title: str
    language: str  # the tag that the page declares, or empty
    signals: str  # JSON: {name: number}
    sections: str  # JSON: [[start offset in `text`, heading level or 0, anchor], ...]
    text: str
    links: str  # JSON: [[URL without fragment, text], ...], of the main text

    @classmethod
    def from_page(cls, page_id: str, page: Page, links: Iterable[tuple[str, str]] = ()) -> Self:
        sections = [(each.start, each.level, each.anchor) for each in page.get_sections()]
        values = [page_id, page.url, page.title, page.language, _dump_json(dict(page.signals))]
        values += [_dump_json(sections), page.text, _dump_json(list(links))]
        # SQLite cannot store a lone surrogate, which JSON input may hold.
        return cls(*(v if v.isascii() else v.encode(errors="replace").decode() for v in values))

    def to_page(self) -> Page:
        starts = json.loads(self.sections)
        ends = [start - 1 for start, _, _ in starts[1:]] + [len(self.text)]
        sections = tuple(
            Section(self.get_line(start) if level else "", anchor, start, end, level)
            for (start, level, anchor), end in zip(starts, ends, strict=False)
        )
        headings = tuple(section.heading for section in sections if section.heading)
        signals = json.loads(self.signals)
        return Page(self.text, self.title, self.url, headings, signals, self.language, sections)

    def get_line(self, start: int) -> str:
        """The line of `text` that starts at this offset."""
        end = self.text.find("\n", start)
        return self.text[start:end] if end >= 0 else self.text[start:]

    def parse_links(self) -> list[list[str]]:
        links: list[list[str]] = json.loads(self.links)
        return links


class Origin(NamedTuple):
    """A row of `origins`: what tells the next update whether a file or a URL has changed."""

    id: str
    stamp: str = ""  # a file's size and times, or a response's validators; empty to read it again
    digest: str = ""  # of the content
    skip_reason: str = ""  # empty if it is in `pages`
    crawl_urls: str = ""  # what a crawled page links to, one URL a line


class Analysis(NamedTuple):
    """A row of `analyses`: the forward index of a page. See `storage.forward_index`."""

    language: str
    title: str  # without the parts that repeat across the site
    summary: bytes
    lines: bytes
    codes: bytes


class PageStore:
    """Safe to share between threads."""

    def __init__(self, path: Path, *, writable: bool = False) -> None:
        self._lock = threading.Lock()
        mode = "mode=rwc" if writable else "immutable=1"
        # Not `Path.as_uri`, which imports the HTTP client and so slows every start.
        uri = f"file:///{quote(os.fsencode(path.absolute().as_posix().removeprefix('/')))}?{mode}"
        self._connection = sqlite3.connect(uri, uri=True, check_same_thread=False)
        if writable:  # an unpublished generation needs no journal: on failure it is deleted
            self._connection.executescript(
                "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA secure_delete = ON;"
                f"PRAGMA cache_size = -{_WRITER_CACHE_KILOBYTES}; {_SCHEMA}"
            )
        else:
            self._connection.execute(f"PRAGMA mmap_size = {_READER_MAPPED_BYTES}")

    def __del__(self) -> None:
        self.close()

    def close(self) -> None:
        if hasattr(self, "_connection"):
            self._connection.close()

    def commit(self) -> None:
        self._connection.commit()

    def check_integrity(self) -> None:
        if (rows := self._fetch_rows("PRAGMA quick_check(1)")) != [("ok",)]:
            raise sqlite3.DatabaseError(rows[0][0])

    def get_page(self, number: int) -> PageRow:
        [row] = self._fetch_rows(f"SELECT {_PAGE_COLUMNS} FROM pages WHERE number = ?", number)
        return PageRow(*row)

    def get_pages(self, numbers: Sequence[int]) -> list[PageRow]:
        """The rows of `numbers`, without their links."""
        columns = _PAGE_COLUMNS.replace("links", "'[]'")
        return list(map(PageRow._make, self._fetch_by_number("pages", columns, numbers)))

    def get_number(self, page_id: str) -> int | None:
        rows = self._fetch_rows("SELECT number FROM pages WHERE id = ?", page_id)
        return rows[0][0] if rows else None

    def get_numbers(self) -> dict[str, int]:
        """Every page's number by its id, in the order of the ids."""
        return dict(self._fetch_rows("SELECT id, number FROM pages ORDER BY id"))

    def get_ids(self, numbers: Sequence[int]) -> list[str]:
        return [row[0] for row in self._fetch_by_number("pages", "id", numbers)]

    def get_urls(self) -> dict[int, str]:
        return dict(self._fetch_rows("SELECT number, url FROM pages"))

    def get_origins(self) -> dict[str, Origin]:
        return {row[0]: Origin(*row) for row in self._fetch_rows("SELECT * FROM origins")}

    def get_analyses(self, numbers: Sequence[int]) -> list[Analysis]:
        rows = self._fetch_by_number("analyses", ", ".join(Analysis._fields), numbers)
        return list(map(Analysis._make, rows))

    def get_property(self, name: str) -> Any:
        rows = self._fetch_rows("SELECT value FROM properties WHERE name = ?", name)
        return json.loads(rows[0][0]) if rows else None

    def count_link_texts(self, targets: Sequence[str], number: int) -> list[tuple[str, int]]:
        """Each text of the links to `targets`, with how many pages other than `number` use it."""
        return self._fetch_rows(
            "SELECT text, count(DISTINCT source) AS page_count FROM links "
            f"WHERE target IN ({_format_placeholders(targets)}) AND source != ? "
            "GROUP BY text ORDER BY page_count DESC, text",
            *targets,
            number,
        )

    def put_page(self, page: PageRow, number: int | None) -> int:
        """Replace the page `number`, or add a page. Returns its number."""
        statement = f"REPLACE INTO pages (number, {_PAGE_COLUMNS}) VALUES (?{', ?' * len(page)})"
        return self._connection.execute(statement, (number, *page)).lastrowid or 0

    def delete_page(self, number: int) -> None:
        for table in ("pages", "analyses"):
            self._connection.execute(f"DELETE FROM {table} WHERE number = ?", [number])

    def put_origin(self, origin: Origin) -> None:
        self._connection.execute("REPLACE INTO origins VALUES (?, ?, ?, ?, ?)", origin)

    def delete_origin(self, origin_id: str) -> None:
        self._connection.execute("DELETE FROM origins WHERE id = ?", [origin_id])

    def reset_derived_tables(self) -> None:
        self._connection.executescript(_DERIVED_SCHEMA)

    def put_analysis(self, number: int, analysis: Analysis) -> None:
        row = number, *analysis
        self._connection.execute(f"REPLACE INTO analyses VALUES ({_format_placeholders(row)})", row)

    def put_property(self, name: str, value: Any) -> None:
        self._connection.execute("REPLACE INTO properties VALUES (?, ?)", (name, json.dumps(value)))

    def add_links(self, source: int, links: Iterable[tuple[str, str]]) -> None:
        rows = ((target, text, source) for target, text in links)
        self._connection.executemany("INSERT OR IGNORE INTO links VALUES (?, ?, ?)", rows)

    def delete_links(self, source: int, links: Iterable[tuple[str, str]]) -> None:
        self._connection.executemany(
            "DELETE FROM links WHERE target = ? AND text = ? AND source = ?",
            ((target, text, source) for target, text in links),
        )

    def _fetch_rows(self, statement: str, *parameters: object) -> list[Any]:
        with self._lock:
            return self._connection.execute(statement, parameters).fetchall()

    def _fetch_by_number(self, table: str, columns: str, numbers: Sequence[int]) -> Iterator[Any]:
        """The rows of `numbers`, in that order."""
        for batch in batched(numbers, _MAX_PARAMETERS, strict=False):
            condition = f"number IN ({_format_placeholders(batch)})"
            statement = f"SELECT number, {columns} FROM {table} WHERE {condition}"
            rows = {row[0]: row[1:] for row in self._fetch_rows(statement, *batch)}
            yield from (rows[number] for number in batch)


def _format_placeholders(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))
