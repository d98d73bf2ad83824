"""The page in a table's row: which column holds it, and which files it may name."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from unicodedata import normalize

from slidewise.core.errors import InputError

from ..pages.files import PAGE_SUFFIXES, get_format_suffix, parse_string, read_page
from ..pages.page import Page
from .rows import CONTENT_ROLES, Row
from .tables import Schema

PAGE_ROLES = (*CONTENT_ROLES, "title")
PAGES = Schema((PAGE_ROLES,), "give each page a 'text', an 'html' or a 'path'")

# A URL, a page number or an id such as "doc-12".
_IDENTIFIER = re.compile(r"https?://\S+|(?:pp?\.|page)? ?[\d ,.–-]+|(?=[!-~]*[\d/])[!-~]+", re.I)
_MAX_PATH_LENGTH = 1024
_MIN_ARTICLE_LENGTH = 200  # of an unknown column that is taken to outrank a description


def select_page_role(row: Row) -> str:
    """The role of the column that holds the row's page: one of `CONTENT_ROLES`, or "title"."""
    identifier = ""
    for role in CONTENT_ROLES:
        if role not in row.roles or not (value := row.get_text(role)):
            continue
        if role == "page" and not _is_path(value) and _IDENTIFIER.fullmatch(value):
            identifier = value
            continue
        if role == "summary":
            _check_unknown_columns(row, role, max(2 * len(value), _MIN_ARTICLE_LENGTH))
        return role
    if identifier:
        raise row.make_error(
            f"{row.roles['page']!r} holds {identifier[:80]!r}, which is neither a page's text nor "
            "a page file; add a 'text', an 'html' or a 'path' column"
        )
    if row.roles.keys().isdisjoint(("text", "html", "path", "summary")):
        _check_unknown_columns(row, "title", len(row.get_text("title")))
    return "title"


def find_page_file(row: Row) -> Path | None:
    """The file that holds a row's page, unless the row itself does."""
    return _find_file(row, select_page_role(row))


def read_row_page(row: Row, signals: Sequence[str] = ()) -> Page:
    """The page in a row's text, HTML or file. The row's title and URL take precedence."""
    role = select_page_role(row)
    file = _find_file(row, role)
    value = "" if role == "title" else row.get_text(role)
    try:
        if file is not None:
            page = read_page(file)
        else:
            page = Page.from_html(value) if role == "html" else parse_string(value)
    except InputError as error:
        raise row.make_error(error) from None
    title, url = row.get_text("title"), row.get_text("url")
    if not (title or url or signals):
        return page
    numbers = {name: row.get_number(name) for name in signals}
    return replace(page, title=title or page.title, url=url or page.url, signals=numbers)


def _is_path(value: str) -> bool:
    if len(value) > _MAX_PATH_LENGTH or "\n" in value or "://" in value:
        return False
    return get_format_suffix(value) in PAGE_SUFFIXES


def _check_unknown_columns(row: Row, role: str, min_length: int) -> None:
    """Refuse to score a title or a description if another column evidently holds the page."""
    for column in row.list_unknown_columns():
        value = row.cells[column]
        if not isinstance(value, str):
            continue
        is_text = len(value.split(None, 2)) > 2 or not value.isascii() or value.startswith("<")
        if (is_text and len(value) > min_length) or (role == "title" and _is_path(value)):
            used = row.roles.get(role, role)
            raise row.make_error(
                f"cannot tell whether the page is in {column!r} or {used!r}; "
                "rename the page's column to 'text', 'html' or 'path'"
            )


def _find_file(row: Row, role: str) -> Path | None:
    if role not in ("path", "page"):
        return None
    name = row.get_text(role)
    if role == "page" and not _is_path(name):
        return None
    if (path := _resolve_path(row, name)) is not None:
        return path
    if role == "page" and len(name.split()) > 3 and "/" not in name and "\\" not in name:
        return None  # a sentence that ends in a file name
    raise row.make_error(
        f"no page file {name[:200]!r} (column {row.roles[role]!r}); "
        "expected a path relative to the table's directory"
    )


def _resolve_path(row: Row, name: str) -> Path | None:
    """A table may come from anyone, so it reads no hidden file and nothing outside its roots."""
    if "\0" in name or len(name) > _MAX_PATH_LENGTH:
        return None
    portable = name.replace("\\", "/")
    spellings = dict.fromkeys([name, portable, *(normalize(f, portable) for f in ("NFC", "NFD"))])
    is_refused = False
    for root in row.page_roots:
        for spelling in spellings:
            if not os.path.isfile(path := os.path.join(root, spelling)):
                continue
            real_path = os.path.realpath(path)
            if any(_is_visible_below(real_path, allowed) for allowed in row.page_roots):
                # Not `real_path`: a symlink's own suffix gives the format.
                return Path(path)
            is_refused = True
    if is_refused:
        raise row.make_error(
            f"{name[:200]!r} is hidden, or outside the table's directory and the working "
            "directory; pass --page-root DIR to allow the directory that holds it"
        )
    return None


def _is_visible_below(path: str, directory: str) -> bool:
    prefix = os.path.join(directory, "")
    return path.startswith(prefix) and f"{os.sep}." not in path[len(prefix) - 1 :]
