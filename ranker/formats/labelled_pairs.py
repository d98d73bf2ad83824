"""Judgments from a table that holds each query's text."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from slidewise.core.storage.urls import mask_url

from ..pages.page import Page
from .judgments import Judgments
from .lines import Lines
from .page_rows import find_page_file, select_page_role
from .pairs import PAIRS, get_row_query, read_row_pair
from .qrels import ID_ROLES, Labels, add_label, check_grades
from .queries import normalise_query
from .rows import Row, normalise_name
from .tables import Schema, read_rows

PAIRS_BY_ID = Schema(
    (("query",), ID_ROLES),
    "with --collection or --run, name the columns 'query' and one of 'path', 'url' or 'doc_id'",
)


def read_labelled_pairs(lines: Lines, signals: Sequence[str]) -> Judgments:
    """A table that holds its pages. A query's id is its text, so no split can separate its rows."""
    pages: dict[str, Page] = {}
    id_by_content: dict[tuple[object, ...], str] = {}
    labels: Labels = {}
    files = [Path(lines.source)]
    note_by_role: dict[str, str] = {}
    for row, grade in _read_grades(read_rows(lines, PAIRS), signals):
        query, page = read_row_pair(row, signals)
        role = select_page_role(row)
        if role not in note_by_role:
            fields = {"query": "query", "page": role, "title": "title", "label": "label"}
            note_by_role[role] = row.describe_columns(fields)
        if file := find_page_file(row):
            files.append(file)
        grades = labels.setdefault(normalise_query(query), {})
        if "label" not in row.roles and signals and (grades or not all(page.signals.values())):
            raise row.make_error(
                f"no label column, and the signal {signals[0]!r} is not one; add a 'label' column, "
                "with 0 for a page that is not relevant and 1 for one that is"
            )
        given_id = row.get_text("id") or mask_url(page.url) or (row.get_text(role) if file else "")
        key = (given_id, page, *page.signals.values())
        page_id = id_by_content.get(key)
        if page_id is None or grades.get(page_id, grade) != grade:  # keep rows that disagree
            is_free = given_id and given_id not in pages
            page_id = given_id if is_free else f"{given_id} (line {row.line})".lstrip()
            id_by_content[key] = page_id
            pages[page_id] = page
        grades[page_id] = grade
    distinct_grades = check_grades(lines.source, labels, max_positive_only_grade=0)
    listed = {query: dict.fromkeys(grades, 0.0) for query, grades in labels.items()}
    return Judgments(
        lines.source,
        {query: query for query in labels},
        pages,
        labels,
        listed if 0 in distinct_grades else None,
        files=files,
        notes=list(note_by_role.values()),
    )


def read_pairs_by_id(lines: Lines, signals: Sequence[str], prefer_paths: bool) -> Judgments:
    """A table that only names its pages. The result has no `pages`."""
    roles = ("path", "url", "page", "id") if prefer_paths else ID_ROLES
    queries: dict[str, str] = {}
    labels: Labels = {}
    note_by_role: dict[str, str] = {}
    for row, grade in _read_grades(read_rows(lines, PAIRS_BY_ID), signals):
        query = get_row_query(row)
        query_id = row.get_text("query_id") or normalise_query(query)
        if normalise_query(queries.setdefault(query_id, query)) != normalise_query(query):
            query_id = normalise_query(query)  # the column, such as `topic`, is a category
            queries[query_id] = query
        role = next(filter(row.get_text, roles), None)
        if role is None:
            raise row.make_error("the page's path, URL or id is blank; fill it in")
        if role not in note_by_role:
            fields = {"query": "query", "page id": role, "label": "label"}
            note_by_role[role] = row.describe_columns(fields)
        add_label(labels, row, query_id, row.get_text(role), grade)
    check_grades(lines.source, labels, max_positive_only_grade=3)
    return Judgments(lines.source, queries, {}, labels, notes=list(note_by_role.values()))


def _read_grades(rows: Iterable[Row], signals: Sequence[str]) -> Iterator[tuple[Row, int]]:
    """A table with no label lists relevant pairs."""
    has_labels: bool | None = None
    for row in rows:
        if has_labels is None:
            has_labels = "label" in row.roles
        if not has_labels:
            _check_unlabelled_row(row, signals)
        yield row, row.get_grade() if has_labels else 1


def _check_unlabelled_row(row: Row, signals: Sequence[str]) -> None:
    """An unknown column may be the label, and then not every pair is relevant."""
    if "label" in row.roles:
        raise row.make_error("this row has a label but the first has none; label every row")
    signal_names = set(map(normalise_name, signals))
    for column in row.list_unknown_columns():
        if normalise_name(column) not in signal_names:
            raise row.make_error(
                f"no label column; if {column!r} or another holds the labels, name it 'label', "
                "and if every pair is relevant, add a 'label' of 1 to every row"
            )
