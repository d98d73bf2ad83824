"""Tables with one query and one page a row."""

from collections.abc import Sequence

from ..pages.page import Page
from ..text.query import MAX_QUERY_CHARACTERS
from .page_rows import PAGE_ROLES, read_row_page
from .rows import Row, normalise_name
from .tables import Schema

PAIRS = Schema(
    required_roles=(("query",), PAGE_ROLES),
    remedy="name the columns 'query' and one of 'text', 'html' or 'path'",
)


def get_row_query(row: Row) -> str:
    query = row.get_text("query")
    if not query:
        raise row.make_error("the query is blank; fill it in on every row, or delete the row")
    if len(query) > MAX_QUERY_CHARACTERS:
        raise row.make_error(f"the query is over {MAX_QUERY_CHARACTERS:,} characters; shorten it")
    return query


def read_row_pair(row: Row, signals: Sequence[str] = ()) -> tuple[str, Page]:
    query, page = get_row_query(row), read_row_page(row, signals)
    if not (page.text or page.title or page.url) and normalise_name(query) in ("total", "sum"):
        raise row.make_error("this is a row of totals, not a pair; delete it")
    return query, page
