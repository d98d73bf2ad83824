"""`ranker search`: the best pages of an index for one query."""

import sys
from pathlib import Path
from urllib.parse import quote

import click

from slidewise.core.cli.console import print_status
from slidewise.core.cli.group import format_examples
from slidewise.core.cli.options import PATH, threads_option
from slidewise.core.errors import InputError

from .options import model_option

_COLUMNS = ("id", "score", "relevant", "url", "title", "heading", "anchor", "passage", "matches")


@click.command(
    "search",
    epilog=format_examples(
        'ranker search site-index "reset my password"',
        "ranker search site-index '\"connection refused\" proxy' --top 3 --format jsonl",
    ),
)
@click.argument("index_directory", type=PATH, metavar="INDEX_DIR")
@click.argument("query")
@click.option(
    "--top",
    type=click.IntRange(1),
    default=10,
    show_default=True,
    metavar="K",
    help="Hits to show.",
)
@model_option
@click.option(
    "--format",
    type=click.Choice(["table", "jsonl", "csv"]),
    default="table",
    show_default=True,
    help="How to write the hits.",
)
@threads_option
def command(
    index_directory: Path, query: str, top: int, model: str, format: str, threads: int | None
) -> None:
    """Search an index that `ranker index` built.

    Typos are corrected, the last word may be incomplete, and a phrase in double quotes must occur
    as it is written. Put -- before a QUERY that starts with a hyphen.
    """
    from ..formats.writing import RecordWriter
    from ..ranker import Ranker
    from ..search.site_index import SearchIndex
    from .hits import TableRow, print_table

    if not query.strip():
        raise InputError("the query is blank; expected at least one word")
    index = SearchIndex.open(index_directory)
    if index.get_snapshot().temporary_directory:
        print_status(
            f"{index_directory} was re-analysed for this search; run `ranker index` again."
        )
    hits = index.search(query, top, Ranker.load(model, threads=threads))
    if not hits:
        print_status("No page matches the query.")
    elif not hits[0].relevant:
        print_status("No page matches the query well; these are the closest.")
    if format == "table":
        rows = [
            TableRow(
                hit.score,
                hit.relevant,
                f"{hit.title} › {hit.heading}" if hit.heading not in hit.title else hit.title,
                (hit.url or hit.id) + (hit.anchor and f"#{quote(hit.anchor)}"),
                hit.passage,
                hit.matches,
            )
            for hit in hits
        ]
        if rows:
            print_table(sys.stdout, rows)
        return
    writer = RecordWriter(sys.stdout, format)
    for rank, hit in enumerate(hits, 1):
        writer.write({"rank": rank} | {name: getattr(hit, name) for name in _COLUMNS})
