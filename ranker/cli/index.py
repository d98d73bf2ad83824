"""`ranker index`: build or update a site's search index."""

import os
import sys
from contextlib import ExitStack
from pathlib import Path

import click

from slidewise.core.batch import Execution
from slidewise.core.cli.console import ProgressBar, print_status
from slidewise.core.cli.group import FAILED, format_examples
from slidewise.core.cli.options import PATH, threads_option

from .options import page_root_option

_MAX_PRINTED_ERRORS = 20


@click.command(
    "index",
    epilog=format_examples(
        "ranker index public/ --output site-index --base-url https://example.org/",
        'ranker index docs/ --output site-index --exclude "drafts/*" --exclude 404.html',
        "ranker index https://example.org/sitemap.xml --output site-index",
    ),
)
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.option("--output", "-o", type=PATH, required=True, metavar="INDEX_DIR", help="The index.")
@click.option("--base-url", default="", metavar="URL", help="Where the directory is published.")
@click.option(
    "--exclude", multiple=True, metavar="GLOB", help="Skip the paths that match; repeatable."
)
@click.option(
    "--language",
    default="auto",
    metavar="NAME",
    help="Analyse all pages in this language.  [default: each page's own]",
)
@page_root_option
@click.option(
    "--max-pages",
    type=click.IntRange(1),
    default=10_000,
    show_default=True,
    metavar="N",
    help="The most URLs to request from one site.",
)
@click.option(
    "--rate",
    type=click.FloatRange(0, min_open=True),
    default=10,
    show_default=True,
    metavar="N",
    help="The most requests a second to one site.",
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, 3600, min_open=True),
    default=20,
    show_default=True,
    metavar="SECONDS",
    help="The time allowed for each response.",
)
@click.option(
    "--overwrite",
    is_flag=True,
    help="Allow an update that removes most pages, or replace a corrupt index.",
)
@threads_option
def command(
    sources: tuple[str, ...],
    output: Path,
    base_url: str,
    exclude: tuple[str, ...],
    language: str,
    page_root: Path | None,
    max_pages: int,
    rate: float,
    timeout: float,
    overwrite: bool,
    threads: int | None,
) -> None:
    """Build or update a search index.

    A SOURCE is a directory, an HTML, Markdown, text, PDF or Word file, a table or collection of
    pages, or the URL of a site or its sitemap. A second run reads only what changed, and drops
    what is gone. A page that cannot be read is named, and the exit code is then 1.
    """
    if "numpy" not in sys.modules:  # indexing needs no BLAS threads, which spin in each new process
        os.environ["OMP_NUM_THREADS"] = "1"
    from ..search.indexing.readings import CrawlSettings
    from ..search.indexing.update import build_index

    with ExitStack() as stack:
        bars: dict[str, ProgressBar] = {}

        def show_progress(stage: str, done: int, total: int | None) -> None:
            if stage not in bars:
                stack.close()
                bars[stage] = stack.enter_context(ProgressBar(stage))
            bars[stage].update(done, total)

        summary = build_index(
            sources,
            output,
            base_url=base_url,
            exclude=exclude,
            language=language,
            page_root=page_root,
            crawl=CrawlSettings(max_pages, rate, timeout),
            execution=Execution(threads, processes=True),
            overwrite=overwrite,
            progress=show_progress,
        )
    print_status(*(f"Error: {error}" for error in summary.errors[:_MAX_PRINTED_ERRORS]))
    if len(summary.errors) > _MAX_PRINTED_ERRORS:
        print_status(f"Errors not shown: {len(summary.errors) - _MAX_PRINTED_ERRORS:,}")
    print_status(
        *(f"Skipped {count:,}: {reason}" for reason, count in summary.skipped.most_common()),
        f"{output} has {summary.page_count:,} page{'s' * (summary.page_count != 1)}: "
        f"{summary.added:,} added, {summary.changed:,} changed, {summary.removed:,} removed",
    )
    if summary.errors:
        raise click.exceptions.Exit(FAILED)
