"""`ranker score`: a probability for each row of a table."""

import sys
from dataclasses import replace
from pathlib import Path

import click

from slidewise.core.batch import Execution
from slidewise.core.cli.console import ProgressBar, print_status
from slidewise.core.cli.group import format_examples
from slidewise.core.cli.options import PATH, add_batch_options, overwrite_option

from .options import model_option, page_root_option


@click.command(
    "score",
    epilog=format_examples(
        "ranker score pairs.csv --output scored.csv",
        "ranker score pairs.jsonl.gz --model deep --output scored.jsonl --resume",
    ),
)
@click.argument("pairs", type=PATH)
@model_option
@click.option(
    "--format",
    type=click.Choice(["table", "jsonl", "csv", "tsv"]),
    help="How to write the rows.  [default: as the output's suffix, or else as the input]",
)
@page_root_option
@click.option(
    "--output", "-o", type=PATH, metavar="PATH", help="Write here, not to standard output."
)
@overwrite_option
@add_batch_options
def command(
    pairs: Path,
    model: str,
    format: str | None,
    page_root: Path | None,
    output: Path | None,
    overwrite: bool,
    execution: Execution,
) -> None:
    """Add `score` and `relevant` to each query/page pair.

    PAIRS is CSV, TSV or JSON Lines, gzipped or not, or - for standard input. It has a `query`
    column and one of `text`, `html` or `path`. All columns pass through, in order.
    """
    from ..batch.scoring import score_file

    writes_file = output is not None and str(output) != "-"
    with ProgressBar("Scoring", printing=not writes_file) as bar:
        row_count = score_file(
            pairs,
            output or sys.stdout,
            model=model,
            format=format,
            page_root=page_root,
            overwrite=overwrite,
            execution=replace(execution, processes=True),
            progress=bar.advance,
            on_note=print_status,
        )
    if writes_file:
        print_status(f"Wrote {row_count:,} scored pairs to {output}")
