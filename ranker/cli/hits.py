"""Printing ranked pages."""

import json
import shutil
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any, NamedTuple

import click

from slidewise.core.storage.escaping import escape_for_terminal

from ..formats.sources import Entry
from ..formats.writing import RecordWriter, rename_conflicting_columns
from ..ranker import Hit
from ..scoring.explanation import Effect

_INDENT = " " * 13
_EFFECTS_SHOWN = 5
_OPEN, _CLOSE = "\x01", "\x02"  # placeholders for the highlighting while a passage is wrapped


class TableRow(NamedTuple):
    score: float
    relevant: bool
    title: str
    name: str  # the page's id or URL
    passage: str
    matches: Sequence[tuple[int, int]]
    effects: Sequence[Effect] = ()


def print_hits(
    stream: IO[str], format: str, entries: Sequence[Entry], hits: Sequence[Hit], explain: bool
) -> None:
    results = [(entries[hit.index], hit, hit.explanation if explain else []) for hit in hits]
    if format == "table":
        print_table(stream, (_build_row(*result) for result in results))
        return
    records = [_build_record(rank, *result) for rank, result in enumerate(results, 1)]
    writer = RecordWriter(stream, format, (name for record in records for name in record))
    for record in records:
        writer.write(record)


def print_table(stream: IO[str], rows: Iterable[TableRow]) -> None:
    width = max(min(shutil.get_terminal_size((100, 24)).columns, 110), 40)
    click.echo(click.style("Rank  Score  Page", bold=True), stream)
    for rank, row in enumerate(rows, 1):
        click.echo("\n".join(_format_row(rank, row, width, stream.isatty())), stream)


def _build_row(entry: Entry, hit: Hit, effects: Sequence[Effect]) -> TableRow:
    name = entry.id if isinstance(entry.id, str) else json.dumps(entry.id)
    title = entry.page.title
    return TableRow(hit.score, hit.relevant, title, name, hit.passage, hit.matches, effects)


def _build_record(rank: int, entry: Entry, hit: Hit, effects: Sequence[Effect]) -> dict[str, Any]:
    record = {
        "rank": rank,
        "id": entry.id,
        "score": hit.score,
        "relevant": hit.relevant,
        "title": entry.page.title,
        "passage": hit.passage,
    }
    if effects:
        record["explanation"] = [e._asdict() | {"description": e.description} for e in effects]
    return record | rename_conflicting_columns(entry.columns, record)


def _format_row(rank: int, row: TableRow, width: int, is_styled: bool) -> Iterator[str]:
    name = escape_for_terminal(row.name)
    title = escape_for_terminal(" ".join(row.title.split())[: width - len(_INDENT)])
    score = click.style(f"{row.score:.3f}", fg="green" if row.relevant else None)
    yield f"{rank:>4}  {score}  {click.style(title or name, bold=True)}"
    if title:
        yield _INDENT + click.style(name, dim=True)
    styles = (click.style("", fg="yellow", bold=True, reset=False), click.style(""))
    opening, closing = styles if is_styled else ("*", "*")
    for line in textwrap.wrap(
        _highlight_matches(row), width - len(_INDENT), break_on_hyphens=False
    ):
        yield _INDENT + line.replace(_OPEN, opening).replace(_CLOSE, closing)
    for effect in row.effects[:_EFFECTS_SHOWN]:
        change = click.style(f"{effect.effect:+6.2f}", fg="green" if effect.effect > 0 else "red")
        detail = click.style(escape_for_terminal(f"({effect.name} = {effect.value:.3g})"), dim=True)
        yield f"{_INDENT}{change}  {escape_for_terminal(effect.description)} {detail}"


def _highlight_matches(row: TableRow) -> str:
    pieces, offset = [], 0
    for start, end in row.matches:
        before, match = row.passage[offset:start], row.passage[start:end]
        pieces += [escape_for_terminal(before), _OPEN, escape_for_terminal(match), _CLOSE]
        offset = end
    return "".join([*pieces, escape_for_terminal(row.passage[offset:])])
