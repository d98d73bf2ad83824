"""`ranker rerank`: a TREC run for a collection."""

import sys
from dataclasses import replace
from pathlib import Path

import click

from slidewise.core.batch import Execution
from slidewise.core.cli.console import ProgressBar, print_status
from slidewise.core.cli.group import format_examples
from slidewise.core.cli.options import PATH, add_batch_options, overwrite_option

from .options import (
    depth_option,
    model_option,
    page_root_option,
    queries_option,
    run_option,
    shortlist_option,
)


@click.command(
    "rerank",
    epilog=format_examples(
        "ranker rerank site-index --queries queries.csv --output site.trec",
        "ranker rerank scifact --split test --output lite.trec",
        "ranker rerank scifact --split test --run bm25.trec --model deep --output deep.trec",
    ),
)
@click.argument("collection", type=PATH)
@queries_option
@click.option("--split", metavar="NAME", help="Only the queries of qrels/NAME.tsv.  [default: all]")
@run_option
@depth_option
@model_option
@shortlist_option
@page_root_option
@click.option(
    "--output", "-o", type=PATH, metavar="RUN", help="Write here, not to standard output."
)
@overwrite_option
@add_batch_options
def command(
    collection: Path,
    queries: Path | None,
    split: str | None,
    run: Path | None,
    depth: int | None,
    model: str,
    shortlist: int | None,
    page_root: Path | None,
    output: Path | None,
    overwrite: bool,
    execution: Execution,
) -> None:
    """Rank a collection's pages for each of its queries.

    COLLECTION is a directory of pages, an index or a BEIR directory. Without --run, BM25 selects
    the candidates from all its pages. The result is a TREC run.
    """
    from ..batch.reranking import rerank

    writes_file = output is not None and str(output) != "-"
    with ProgressBar("Reranking", printing=not writes_file) as bar:
        counts = rerank(
            collection,
            output or sys.stdout,
            queries=queries,
            split=split,
            run=run,
            model=model,
            shortlist=shortlist,
            depth=depth,
            page_root=page_root,
            overwrite=overwrite,
            execution=replace(execution, processes=True),
            progress=bar.update,
            on_note=print_status,
        )
    if counts.without_text:
        print_status(
            f"{counts.without_text:,} candidates are not in the corpus, and were placed last"
        )
    if counts.without_candidates:
        print_status(
            f"{counts.without_candidates:,} of {counts.queries:,} queries have no candidates"
        )
    if writes_file:
        print_status(
            f"Wrote {counts.pairs:,} ranked pages for {counts.queries:,} queries to {output}"
        )
