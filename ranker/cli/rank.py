"""`ranker rank`: the best pages for one query."""

import sys
from pathlib import Path

import click

from slidewise.core.cli.console import print_status
from slidewise.core.cli.group import FAILED, format_examples
from slidewise.core.cli.options import threads_option
from slidewise.core.errors import InputError

from .options import model_option, page_root_option, shortlist_option


@click.command(
    "rank",
    epilog=format_examples(
        'ranker rank "how do I fix a flat tyre" pages/ --top 5',
        'ranker rank "opening hours" https://example.org/a https://example.org/b --explain',
        'ranker rank "refund policy" - --format jsonl < candidates.jsonl',
    ),
)
@click.argument("query")
@click.argument("sources", nargs=-1, required=True, metavar="PAGE...")
@model_option
@shortlist_option
@click.option("--top", type=click.IntRange(1), metavar="K", help="Show only the best K.")
@click.option(
    "--format",
    type=click.Choice(["table", "jsonl", "csv"]),
    default="table",
    show_default=True,
    help="How to write the hits.",
)
@click.option("--explain", is_flag=True, help="Show the signals that moved each score most.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 3600, min_open=True),
    default=20,
    show_default=True,
    metavar="SECONDS",
    help="The time allowed for each URL.",
)
@page_root_option
@threads_option
def command(
    query: str,
    sources: tuple[str, ...],
    model: str,
    shortlist: int | None,
    top: int | None,
    format: str,
    explain: bool,
    timeout: float,
    page_root: Path | None,
    threads: int | None,
) -> None:
    """Rank pages for a query, best first.

    A PAGE is an HTML, Markdown or text file, a directory of them, a table of pages (JSON Lines, CSV
    or TSV), an http(s) URL, or - for standard input. One that cannot be read is named and
    skipped, and the exit code is then 1.
    """
    from ..formats.sources import read_pages
    from ..ranker import Ranker
    from ..text.query import validate_query
    from .hits import print_hits

    validate_query(query)
    ranker = Ranker.load(model, threads=threads, shortlist=shortlist)
    failures: list[InputError] = []
    entries = read_pages(
        sources,
        signals=ranker.extra_signals,
        timeout=timeout,
        page_root=page_root,
        on_error=failures.append,
        on_note=print_status,
    )
    print_status(*(f"Error: {failure}" for failure in failures))
    empty = [entry.id for entry in entries if not (entry.page.text or entry.page.title)]
    if len(empty) == len(entries) == 1:
        raise InputError(f"{empty[0]} has no text; give a page that has some")
    print_status(*(f"{name} has no text" for name in empty))
    if entries:
        hits = ranker.rank(query, [entry.page for entry in entries], top=top)
        print_hits(sys.stdout, format, entries, hits, explain)
    if failures:
        raise click.exceptions.Exit(FAILED)
