"""One row of a table, and what its cells mean, whatever the user called the columns."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from slidewise.core.errors import InputError
from slidewise.core.storage.numbers import parse_number

MAX_GRADE = 1000  # of a label

# For each role, the column names that fill it, best first, as `normalise_name` spells them.
ROLES = {
    "query": ("query", "question", "querytext", "searchquery", "searchterm", "search", "keywords"),
    "text": ("text", "passage", "body", "content", "contents", "pagetext"),
    "html": ("html",),
    "path": ("path", "file", "filename", "filepath"),
    "page": ("page", "document", "doc"),  # may hold a text, a path, an id or a page number
    "summary": ("answer", "snippet", "description"),  # the page only if the row has no other
    "title": ("title", "pagetitle"),
    "url": ("url", "address", "link"),
    "id": ("docid", "pageid", "corpusid", "documentid", "passageid", "docno", "pid", "id"),
    "query_id": ("queryid", "qid", "topicid", "topic"),
    "label": ("label", "grade", "relevance", "judgment", "judgement", "rating", "rel", "relevant",
              "isrelevant", "score"),
}  # fmt: skip
CONTENT_ROLES = ("text", "html", "path", "page", "summary")  # in order of precedence

_GRADE_BY_WORD = dict.fromkeys(("yes", "y", "true", "relevant"), 1) | dict.fromkeys(
    ("no", "n", "false", "irrelevant", "notrelevant", "nonrelevant"), 0
)


def normalise_name(name: str) -> str:
    """A name without case, spaces or punctuation, so that `Query ID` is `query_id`."""
    return "".join(filter(str.isalnum, name.casefold()))


@lru_cache(maxsize=256)
def assign_roles(columns: tuple[str, ...]) -> dict[str, str]:
    """The column that fills each role, for the roles that these columns fill."""
    column_by_name = {normalise_name(column): column for column in reversed(columns)}
    return {
        role: column_by_name[alias]
        for role, aliases in ROLES.items()
        for alias in reversed(aliases)
        if alias in column_by_name
    }


def parse_grade(value: object) -> int:
    """A yes/no or graded label. Grades below zero, which TREC gives to spam, count as zero."""
    text = "" if value is None else str(value).strip()
    if text.isdecimal() and len(text) < 4:
        return int(text)
    if (grade := _GRADE_BY_WORD.get(normalise_name(text))) is not None:
        return grade
    try:
        number = parse_number(text)
    except ValueError:
        number = math.nan
    if not number.is_integer() or number > MAX_GRADE:
        raise ValueError(
            f"{text[:40]!r} is not a label; expected yes, no or an integer up to {MAX_GRADE}"
        )
    return max(int(number), 0)


@dataclass(frozen=True, slots=True)
class Row:
    """A record of a file. `cells` are exactly as the file has them."""

    source: str
    line: int
    cells: Mapping[str, Any]
    json: str = ""  # the line itself, in JSON Lines
    page_roots: tuple[str, ...] = ()  # see `Lines`
    separator: str | None = None
    roles: dict[str, str] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "roles", assign_roles(tuple(self.cells)))

    def make_error(self, cause: object) -> InputError:
        return InputError(f"{self.source}, line {self.line}: {cause}")

    def get_text(self, role: str) -> str:
        """The trimmed text in the column with this role; empty if there is none."""
        column = self.roles.get(role)
        value = None if column is None else self.cells[column]
        if value is None:
            return ""
        if isinstance(value, (list, dict)):
            raise self.make_error(f"{column!r} must be text, not a list or an object")
        text = str(value).strip()
        # JSON can spell half of a surrogate pair, which no encoder accepts.
        return text if text.isascii() else text.encode(errors="replace").decode()

    def get_grade(self) -> int:
        column = self.roles.get("label")
        if column is None:
            raise self.make_error("no label; add one under the name 'label'")
        try:
            return parse_grade(self.cells[column])
        except ValueError as error:
            raise self.make_error(f"in {column!r}, {error}") from None

    def get_number(self, column: str) -> float:
        """The number in `column`, or under that name in a BEIR `metadata` object."""
        metadata = self.cells.get("metadata")
        cells = {**metadata, **self.cells} if isinstance(metadata, dict) else self.cells
        if column not in cells:
            matches = [name for name in cells if normalise_name(name) == normalise_name(column)]
            if not matches:
                raise self.make_error(
                    f"no {column!r} column for that signal; found {', '.join(cells)}"
                )
            column = matches[0]
        try:
            return parse_number(cells[column], self.separator)
        except ValueError as error:
            raise self.make_error(f"in {column!r}, {error}") from None

    def list_unknown_columns(self) -> list[str]:
        known = self.roles.values()
        return [column for column in self.cells if column not in known]

    def describe_columns(self, roles: Mapping[str, str]) -> str:
        """`roles` maps each field that is read, such as "page", to the role that holds it."""
        columns = (
            f"{name} from {self.roles[role]!r}"
            for name, role in roles.items()
            if role in self.roles
        )
        return f"{self.source}: {', '.join(columns)}"
