"""Pages from wherever a user keeps them: files, directories, tables, standard input, the web."""

import io
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from slidewise.core.errors import InputError, MissingExtraError
from slidewise.core.storage.directories import walk_files
from slidewise.core.storage.reading import GB, make_read_error, read_bytes
from slidewise.core.storage.urls import mask_url

from ..pages.files import (
    DOCUMENT_MODULES,
    PAGE_SUFFIXES,
    get_format_suffix,
    parse_page,
    read_page,
)
from ..pages.page import Page
from .lines import Lines, list_page_roots, open_lines
from .page_rows import PAGES, read_row_page, select_page_role
from .tables import SPREADSHEET_SUFFIXES, TABLE_SUFFIXES, read_rows

FETCH_SECONDS = 20.0
MAX_PIPED_BYTES = GB  # of pages on standard input

type NoteHandler = Callable[[str], None]
type ErrorHandler = Callable[[InputError], None]


@dataclass(frozen=True, slots=True)
class Entry:
    """A page, with the id that its source gave it."""

    id: Any  # the path, the URL, or a table's id exactly as written
    page: Page
    columns: Mapping[str, Any] = field(default_factory=dict)  # a table's other columns


def raise_error(error: InputError) -> None:
    raise error


def read_pages(
    sources: Iterable[str | Path],
    *,
    signals: Sequence[str] = (),
    timeout: float = FETCH_SECONDS,
    page_root: str | Path | None = None,
    on_error: ErrorHandler | None = None,
    on_note: NoteHandler | None = None,
) -> list[Entry]:
    """Read page files, directories of them, tables of pages, http(s) URLs and "-", in order.

    A source that cannot be read raises InputError or, given `on_error`, is reported and skipped.
    `on_note` is told which columns were read, and how many files of other formats were skipped.
    Only URLs in `sources` are fetched, never those inside a table. A table's paths must stay
    below its directory, the working directory or `page_root`.
    """
    on_error = on_error or raise_error
    names = [os.fspath(source) for source in sources]
    downloads: dict[str, Page | InputError] = {}
    if urls := list(dict.fromkeys(filter(_is_url, names))):
        from .download import fetch_pages

        downloads = dict(zip(urls, fetch_pages(urls, timeout), strict=True))
    entries: list[Entry] = []
    for name in names:
        download = downloads.get(name)
        if isinstance(download, Page):
            entries.append(Entry(mask_url(name), download))
        elif download is not None:
            on_error(download)
        else:
            is_directory = name != "-" and os.path.isdir(name)
            for path in list_page_files(name, on_error, on_note) if is_directory else [name]:
                try:
                    entries += _read_file(path, signals, page_root, on_note)
                except InputError as error:
                    on_error(error)
                except MissingExtraError as error:
                    on_error(InputError(f"{path}: {error}"))
    return entries


def list_page_files(
    directory: str, on_error: ErrorHandler = raise_error, on_note: NoteHandler | None = None
) -> list[str]:
    """The paths of the pages below `directory`. `on_note` is told of the other files."""
    unreadable = {suffix for suffix, module in DOCUMENT_MODULES.items() if not find_spec(module)}
    paths = []
    skipped: Counter[str] = Counter()
    for path in walk_files(directory, lambda e: on_error(make_read_error(e.filename, e))):
        suffix = get_format_suffix(path.name)
        if suffix in PAGE_SUFFIXES and suffix not in unreadable and not path.is_fifo():
            paths.append(os.path.join(directory, path.relative_to(directory)))
        else:
            skipped[suffix or "no suffix"] += 1
    counts = ", ".join(f"{count:,} {suffix}" for suffix, count in skipped.most_common(8))
    if not unreadable.isdisjoint(skipped):
        counts += "; PDF and Word need the 'documents' extra"
    if not paths:
        others = f" (only {counts})" if counts else ""
        on_error(InputError(f"{directory} has no HTML, Markdown, text, PDF or Word files{others}"))
    elif skipped and on_note:
        noun = "file" if skipped.total() == 1 else "files"
        on_note(f"{directory}: skipped {skipped.total():,} {noun} of other formats ({counts})")
    return paths


def iterate_table_pages(
    path: str | Path,
    signals: Sequence[str] = (),
    page_root: str | Path | None = None,
    on_note: NoteHandler | None = None,
) -> Iterator[Entry]:
    """Stream a table of pages, such as a corpus."""
    with open_lines(path, page_root=page_root) as lines:
        yield from _read_entries(lines, signals, on_note)


def _is_url(name: str) -> bool:
    return name.lower().startswith(("http://", "https://"))


def _read_file(
    path: str, signals: Sequence[str], page_root: str | Path | None, on_note: NoteHandler | None
) -> list[Entry]:
    if get_format_suffix(path) in TABLE_SUFFIXES + SPREADSHEET_SUFFIXES:
        return list(iterate_table_pages(path, signals, page_root, on_note))
    if path != "-":
        return [Entry(path, read_page(path))]
    content = read_bytes("-", MAX_PIPED_BYTES).removeprefix(b"\xef\xbb\xbf")
    if not content.strip():
        raise InputError("standard input is empty; pipe in a page, or JSON Lines of pages")
    if not content.lstrip().startswith(b"{"):
        return [Entry("-", parse_page(content, ""))]
    try:
        stream = io.StringIO(content.decode(), newline="")
    except UnicodeDecodeError:
        raise InputError("standard input is not UTF-8, which JSON Lines must be") from None
    lines = Lines("standard input", stream, list_page_roots("-", page_root))
    return list(_read_entries(lines, signals, on_note))


def _read_entries(
    lines: Lines, signals: Sequence[str], on_note: NoteHandler | None
) -> Iterator[Entry]:
    page_roles: set[str] = set()
    for row in read_rows(lines, PAGES):
        roles, page_role = row.roles, select_page_role(row)
        if on_note and page_role not in page_roles:
            on_note(row.describe_columns({"page": page_role, "title": "title", "id": "id"}))
        page_roles.add(page_role)
        ids = (row.cells[roles[role]] for role in ("id", "path", "url") if role in roles)
        page_id = next((value for value in ids if value not in ("", None)), None)
        if isinstance(page_id, str) and _is_url(page_id):
            page_id = mask_url(page_id)
        consumed = {roles.get(role) for role in ("text", "html", "title")}
        if page_role != "path":
            consumed.add(roles.get(page_role))
        if "id" in roles and roles["id"].lower() == "id":
            consumed.add(roles["id"])
        columns = {name: value for name, value in row.cells.items() if name not in consumed}
        page = read_row_page(row, signals)
        yield Entry(f"{row.source}:{row.line}" if page_id is None else page_id, page, columns)
    if not page_roles:
        raise InputError(f"{lines.source} has a header but no pages; add rows")
