"""Relevance judgments by id: TREC's four columns, or a table such as BEIR's."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from slidewise.core.errors import InputError
from slidewise.core.storage.numbers import is_total_row, split_fields

from .lines import Line, Lines
from .rows import ROLES, Row, normalise_name
from .tables import MAX_LINES_ABOVE_HEADER, Schema, matches_schema, read_rows

type Labels = dict[str, dict[str, int]]  # query id -> page id -> grade

ID_ROLES = ("id", "path", "page", "url")  # the columns that can identify a page, best first

_REMEDY = "write 'query 0 page grade' a line, or use the columns query-id, corpus-id and score"
_TABLE = Schema((("query_id", "query"), (*ID_ROLES, "text"), ("label",)), _REMEDY)
_TABLE_OF_IDS = Schema((("query_id",), ID_ROLES, ("label",)), _REMEDY)
_TREC_COLUMNS = {3: ("query_id", "id", "label"), 4: ("query_id", "iteration", "id", "label")}
_ITERATION = re.compile(r"Q?[\d.]+", re.IGNORECASE)  # the unused second column
_TREC_LINE = re.compile(r"\s*(?:[^\s,;]+[\s,;]+){2,3}-?\d+(?:\.0*)?[\s,;]*")


def is_qrels(lines: Lines) -> bool:
    head = lines.peek(MAX_LINES_ABOVE_HEADER)
    return matches_schema(lines, _TABLE_OF_IDS) or any(
        _TREC_LINE.fullmatch(line.text[:1000]) for line in head[-2:]
    )


def read_qrels(lines: Lines) -> Labels:
    labels: Labels = {}
    rows = read_rows(lines, _TABLE) if matches_schema(lines, _TABLE) else _read_trec_rows(lines)
    for row in rows:
        query_id = row.get_text("query_id") or row.get_text("query")
        page_id = next(filter(None, map(row.get_text, (*ID_ROLES, "text"))), "")
        if not query_id or not page_id:
            raise row.make_error("an id is blank; fill it in, or delete the row")
        add_label(labels, row, query_id, page_id, row.get_grade())
    if not labels:
        raise InputError(f"{lines.source} holds no judgments; {_REMEDY}")
    check_grades(lines.source, labels, max_positive_only_grade=4)  # as in Cranfield
    return labels


def add_label(labels: Labels, row: Row, query_id: str, page_id: str, grade: int) -> None:
    if labels.setdefault(query_id, {}).setdefault(page_id, grade) != grade:
        raise row.make_error(f"query {query_id!r} and page {page_id!r} have two grades; keep one")


def check_grades(source: str, labels: Labels, max_positive_only_grade: int) -> set[int]:
    """Refuse a scale such as 1 to 5, on which the lowest grade probably means not relevant."""
    grades = {grade for by_page in labels.values() for grade in by_page.values()}
    if not grades:
        raise InputError(f"{source} has a header but no pairs; add rows")
    if len(grades) > 1 and min(grades) > 0 and max(grades) > max_positive_only_grade:
        raise InputError(
            f"{source} has labels from {min(grades)} to {max(grades)}, so every row would count as "
            "relevant; use 0 for not relevant (on a scale from 1, subtract 1 from each label)"
        )
    return grades


def iterate_trec_records(lines: Lines) -> Iterator[tuple[Line, list[str]]]:
    """Each line with its fields, but for comments, leading titles and rows of totals."""
    head = [_split_trec_line(lines.source, line) for line in lines.peek(MAX_LINES_ABOVE_HEADER)]
    head = list(filter(None, head))
    title_count = next((i for i in range(len(head)) if not _is_title(head[i], head[i + 1 :])), 0)
    records = ((line, fields) for line in lines if (fields := _split_trec_line(lines.source, line)))
    field_count = 0
    for line, fields in islice(records, title_count, None):
        field_count = field_count or len(fields)
        if len(fields) >= field_count or not is_total_row(fields):
            yield line, fields


def _is_title(fields: list[str], later: list[list[str]]) -> bool:
    """Whether a line is unlike the records below it. A corrupt record must not be skipped."""
    if not later or normalise_name(fields[-1]) in ("score", "rank"):
        return False
    ((field_count, _),) = Counter(map(len, reversed(later))).most_common(1)
    if len(fields) == field_count == 3:
        return False
    has_id = any(map(str.isdigit, fields[0])) and len(fields) >= field_count - 1
    has_iteration = len(fields) > 2 and (
        bool(_ITERATION.fullmatch(fields[1])) or any(fields[1:2] == other[1:2] for other in later)
    )
    return not (has_id or has_iteration or any(fields[0] == other[0] for other in later))


def _split_trec_line(source: str, line: Line) -> list[str]:
    """The fields of a TREC line, also after a spreadsheet has saved it with other separators."""
    if line.text.lstrip().startswith(("#", "```")):
        return []
    fields = line.text.split()
    if len(fields) >= 3 and not fields[0].endswith((",", ";", "|")) and fields[1] != "|":
        return [field.strip('"') for field in fields]
    try:
        return [field for field in split_fields(line.text, 3)[1] if field]
    except ValueError as error:
        raise InputError(f"{source}, line {line.number}: {error}") from None


def _read_trec_rows(lines: Lines) -> Iterator[Row]:
    field_count = 0
    for line, fields in iterate_trec_records(lines):
        is_first = not field_count
        field_count = field_count or len(fields)
        if is_first and normalise_name(fields[-1]) in ROLES["label"]:
            continue  # a header, with spaces between the names
        if len(fields) != field_count or field_count not in _TREC_COLUMNS:
            raise InputError(
                f"{lines.source}, line {line.number}: "
                f"{line.text.strip()[:60]!r} is not a judgment; {_REMEDY}"
            )
        cells = dict(zip(_TREC_COLUMNS[field_count], fields, strict=True))
        yield Row(lines.source, line.number, cells)
