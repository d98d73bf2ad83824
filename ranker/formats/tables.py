"""CSV, TSV and JSON Lines as a stream of rows, however a person or a spreadsheet saved them."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from slidewise.core.errors import InputError
from slidewise.core.storage.numbers import guess_separators, is_total_row
from slidewise.core.storage.reading import MB, describe_size, parse_json

from .delimited import Header, split_csv_records, split_tsv_records
from .lines import Line, Lines
from .rows import CONTENT_ROLES, Row, assign_roles

TABLE_SUFFIXES = (".jsonl", ".tsv", ".csv", ".ndjson", ".json")
SPREADSHEET_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers", ".parquet")  # refused, with a remedy
MAX_LINES_ABOVE_HEADER = 30  # title rows and export details, not counting blank lines
MAX_COLUMNS = 10_000  # of a CSV or TSV file
MAX_JSON_ARRAY_CHARACTERS = 256 * MB  # unlike JSON Lines, an array is parsed whole

_RECORD_START = re.compile(r'\s*"?[a-zA-Z_-]{0,20}\d{1,20}"?([\t,;|])(?=.*\w)')  # a numbered id
_ARRAY_START = re.compile(r"\s*\[\s*(?:\{|$)")


@dataclass(frozen=True, slots=True)
class Schema:
    """What makes a line the header of one kind of table."""

    required_roles: tuple[tuple[str, ...], ...]  # one role out of each group
    remedy: str
    default_columns: tuple[str, ...] = ()  # of a file that has no header

    def accepts_columns(self, columns: Iterable[str]) -> bool:
        roles = assign_roles(tuple(columns))
        return all(any(role in roles for role in group) for group in self.required_roles)


def read_rows(lines: Lines, schema: Schema) -> Iterator[Row]:
    """The rows that are not empty. The content decides the format; the file's name does not."""
    if _is_json(lines):
        return _read_json_rows(lines, schema)
    header = _find_header(lines, schema)
    if header is not None:
        return _read_delimited_rows(lines, header)
    first = lines.peek(1)
    if not first:
        raise InputError(f"{lines.source} is empty; {schema.remedy}")
    start = first[0].text.strip()[:80]
    raise InputError(
        f"{lines.source} starts with {start!r} and has no header with the required columns; "
        f"{schema.remedy}"
    )


def matches_schema(lines: Lines, schema: Schema) -> bool:
    """Whether `read_rows` would recognise the table. It consumes nothing."""
    if not _is_json(lines):
        return _find_header(lines, schema) is not None
    first = next(line for line in lines.peek(MAX_LINES_ABOVE_HEADER) if not _is_comment(line))
    return schema.accepts_columns(_parse_json_row(lines, first).cells)


def _is_comment(line: Line) -> bool:
    return line.text.lstrip().startswith(("//", "#", "```"))


def _is_json(lines: Lines) -> bool:
    """Whether `lines` are JSON Lines, to which an array is first converted."""
    if any(_ARRAY_START.match(line.text) for line in lines.peek(1)):
        lines.replace_texts(_split_json_array(lines))
    count = 1 if not any(map(_is_comment, lines.peek(1))) else MAX_LINES_ABOVE_HEADER
    first = next((line.text for line in lines.peek(count) if not _is_comment(line)), "")
    return first.lstrip().startswith("{")


def _split_json_array(lines: Lines) -> list[str]:
    """An array's items as JSON Lines, so that an error's line number counts items."""
    text = io.StringIO()
    for line in lines:
        text.write(line.text)
        if text.tell() > MAX_JSON_ARRAY_CHARACTERS:
            limit = describe_size(MAX_JSON_ARRAY_CHARACTERS)
            raise InputError(f"{lines.source} is a JSON array of over {limit}; use JSON Lines")
    items = parse_json(text.getvalue(), lines.source)
    if not all(isinstance(item, dict) for item in items):
        raise InputError(f"{lines.source}: expected a JSON object for each item of the array")
    return [json.dumps(item, ensure_ascii=False) for item in items]


def _parse_json_row(lines: Lines, line: Line) -> Row:
    try:
        cells = json.loads(line.text)
    except (ValueError, RecursionError) as error:
        cause = error.msg if isinstance(error, json.JSONDecodeError) else "too large or too deep"
        raise InputError(
            f"{lines.source}, line {line.number}: not valid JSON ({cause}); "
            "write one whole object a line"
        ) from None
    if not isinstance(cells, dict):
        raise InputError(f"{lines.source}, line {line.number}: not a JSON object; write one a line")
    return Row(lines.source, line.number, cells, line.text, lines.page_roots)


def _read_json_rows(lines: Lines, schema: Schema) -> Iterator[Row]:
    previous: Row | None = None
    for line in lines:
        if line.text.isspace() or _is_comment(line):
            continue
        row = _parse_json_row(lines, line)
        if previous is None or row.cells.keys() != previous.cells.keys():
            if not schema.accepts_columns(row.cells):
                keys = ", ".join(row.cells)[:200] or "{}"
                raise row.make_error(f"found only {keys}; {schema.remedy}")
            if previous is not None:
                _check_for_mistyped_key(row, previous)
        previous = row
        yield row


def _check_for_mistyped_key(row: Row, previous: Row) -> None:
    """A row that has a new, unknown key in place of the page's is most likely a typo."""
    expected = [previous.roles[role] for role in CONTENT_ROLES if role in previous.roles]
    new_keys = [key for key in row.list_unknown_columns() if key not in previous.cells]
    if expected and new_keys and expected[0] not in row.cells:
        other_roles = [role for role in CONTENT_ROLES if role in row.roles]
        if all(row.roles[role] in previous.cells for role in other_roles):
            raise row.make_error(
                f"found the key {new_keys[0]!r} but not {expected[0]!r}, which the row before has; "
                f"rename it, or add an empty {expected[0]!r}"
            )


def _find_header(lines: Lines, schema: Schema) -> Header | None:
    columns = list(schema.default_columns)
    for count in range(1, MAX_LINES_ABOVE_HEADER + 1):
        for number, text in lines.peek(count)[count - 1 :]:
            if columns and (record := _RECORD_START.match(text)):  # so there is no header
                return Header(number - 1, columns, record[1], text.startswith('"'))
            for separator, names in guess_separators(text, MAX_COLUMNS):
                if separator != "\t" and "\t" in names[0].strip():
                    continue  # `id<TAB>text`, with commas in the text
                if schema.accepts_columns(name[:100] for name in names):
                    is_spaced = separator + " " in text
                    return Header(number, names, separator, text.startswith('"'), is_spaced)
    first = lines.peek(1)
    if first and first[0].text.rstrip().count("\t") + 1 == len(columns):
        return Header(0, columns, "\t")
    return None


def _get_column_names(source: str, header: Header) -> list[str]:
    names = [name.strip() for name in header.names]
    while not names[-1]:
        names.pop()
    names = [name or f"column_{number}" for number, name in enumerate(names, 1)]
    seen: set[str] = set()
    for name in names:
        if name.casefold() in seen:
            raise InputError(f"{source} has two columns called {name!r}; rename one")
        seen.add(name.casefold())
    return names


def _drop_total_row(records: Iterable[tuple[int, list[str]]]) -> Iterator[tuple[int, list[str]]]:
    """The records that are not empty, without a last one that holds a spreadsheet's totals."""
    pending = None
    for number, cells in records:
        if not any(map(str.strip, cells)):
            continue
        if pending:
            yield pending
        pending = (number, cells) if "" in cells and is_total_row(cells) else None
        if not pending:
            yield number, cells


def _read_delimited_rows(lines: Lines, header: Header) -> Iterator[Row]:
    names = _get_column_names(lines.source, header)
    name_by_key = {name.casefold(): name for name in names}
    body = (line for line in lines if line.number > header.line)
    is_plain_tsv = header.separator == "\t" and not header.is_quoted
    split_records = split_tsv_records if is_plain_tsv else split_csv_records
    for number, cells in _drop_total_row(split_records(lines.source, body, header)):
        if cells == header.names:
            continue
        if cells[0].strip().casefold() in name_by_key:
            keys = [cell.strip().casefold() for cell in cells if cell]
            if sorted(keys) == sorted(name_by_key):  # the header of a joined file, in any order
                names = [name_by_key[key] for key in keys]
                continue
        if len(cells) < len(names) or any(map(str.strip, cells[len(names) :])):
            if cells[0].strip() == "```":
                continue
            raise InputError(
                f"{lines.source}, line {number}: {len(cells)} cells under {len(names)} columns; "
                f"complete the row, or put quotes around cells that hold {header.separator!r}"
            )
        cell_by_name = dict(zip(names, cells, strict=False))
        yield Row(lines.source, number, cell_by_name, "", lines.page_roots, header.separator)
