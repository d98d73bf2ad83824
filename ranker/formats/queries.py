"""Tables of queries."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from unicodedata import normalize

from slidewise.core.errors import InputError

from ..pages.files import get_format_suffix
from .collection import find_table
from .lines import Lines, open_lines
from .rows import Row
from .tables import TABLE_SUFFIXES, Schema, matches_schema, read_rows

_QUERIES = Schema(
    (("text", "query"),),
    "name the columns 'query_id' and 'query', or write id<TAB>query a line",
    ("id", "text"),
)
_QUERIES_WITH_IDS = replace(_QUERIES, required_roles=(("id", "query_id"), ("text", "query")))


def normalise_query(text: str) -> str:
    """The id of a query that has no other."""
    return normalize("NFC", " ".join(text.split()))


def find_query_files(directory: Path) -> list[Path]:
    """`queries.jsonl` or the like, or else all such files as MS MARCO's `queries.dev.tsv`."""
    if (path := find_table(directory, ("queries", "topics"))) is not None:
        return [path]
    paths = directory.glob("*queries*", case_sensitive=False)
    return sorted(
        path
        for path in paths
        if get_format_suffix(path.name) in TABLE_SUFFIXES and not path.name.startswith(".")
    )


def read_queries(paths: Iterable[Path]) -> dict[str, str]:
    """The queries by id. A .txt file may hold one query a line."""
    queries: dict[str, str] = {}
    for path in paths:
        with open_lines(path) as lines:
            for row in _read_query_rows(lines):
                text = row.get_text("query") or row.get_text("text")
                query_id = _get_query_id(row, text)
                if normalise_query(queries.setdefault(query_id, text)) != normalise_query(text):
                    raise row.make_error(
                        f"another query has the id {query_id!r}; make the ids unique"
                    )
        if not queries:
            raise InputError(f"{path} holds no queries; add rows")
    return queries


def select_queries(
    queries: Mapping[str, str], query_ids: Iterable[str], source: object
) -> dict[str, str]:
    """The queries with these ids, in their order. `source` names the queries in an error."""
    selected = {query_id: queries.get(query_id, "") for query_id in query_ids}
    if missing := [query_id for query_id, text in selected.items() if not text]:
        raise InputError(
            f"{source} has no text for the query {missing[0]!r}; add it to the queries"
        )
    return selected


def _read_query_rows(lines: Lines) -> Iterator[Row]:
    is_text_file = get_format_suffix(lines.source) == ".txt"
    if is_text_file and not matches_schema(lines, _QUERIES_WITH_IDS):
        texts = ((number, text.strip()) for number, text in lines if not text.isspace())
        return (Row(lines.source, number, {"query": text}) for number, text in texts)
    return read_rows(lines, _QUERIES)


def _get_query_id(row: Row, text: str) -> str:
    # In a table of pairs, `id` is the page's.
    is_pair = "query" in row.roles and not row.roles.keys().isdisjoint(("label", "path", "text"))
    role = "query_id" if "query_id" in row.roles or is_pair else "id"
    query_id = row.get_text(role) if role in row.roles else normalise_query(text)
    if not query_id:
        raise row.make_error("the query or its id is blank; fill it in, or delete the row")
    return query_id
