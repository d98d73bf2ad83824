"""`ranker serve`: the rerank API, and a site's search, over HTTP."""

from pathlib import Path
from typing import Any

import click

from slidewise.core.batch.run import DEFAULT_MAX_PROCESSES
from slidewise.core.cli.group import format_examples
from slidewise.core.cli.options import PATH, threads_option
from slidewise.core.cli.serving import (
    allow_host_option,
    allow_origin_option,
    create_port_option,
    host_option,
    serve_app,
)
from slidewise.core.threads import resolve_thread_count

from .options import model_option, shortlist_option


@click.command(
    "serve",
    epilog=format_examples(
        "ranker serve --index site-index",
        "ranker serve --index site-index --allow-host search.example.org \\",
        "    --allow-origin https://example.org",
        "SLIDEWISE_API_KEY=secret ranker serve --host 0.0.0.0 --model deep",
    ),
)
@click.option(
    "--index", "index_directory", type=PATH, metavar="INDEX_DIR", help="Also search this index."
)
@allow_origin_option
@allow_host_option
@click.option(
    "--click-log",
    type=PATH,
    metavar="FILE",
    help="Append searches and clicks to this file, for `ranker train`.",
)
@host_option
@create_port_option(8000)
@model_option
@shortlist_option
@threads_option
def command(
    index_directory: Path | None,
    allowed_origins: tuple[str, ...],
    allowed_hosts: tuple[str, ...],
    click_log: Path | None,
    host: str,
    port: int,
    model: str,
    shortlist: int | None,
    threads: int | None,
) -> None:
    """Answer rerank and search requests over HTTP.

    It speaks Cohere's /v2/rerank, Jina's /v1/rerank and Text Embeddings Inference's /rerank. With
    --index it also serves GET /search, a search page at /, and /search.js, which puts a search box
    on any page. Only those need no SLIDEWISE_API_KEY from the allowed hosts and origins.
    """
    from ..scoring.model import get_model_name

    if not index_directory and (click_log or allowed_origins or allowed_hosts):
        raise click.UsageError("--click-log, --allow-origin and --allow-host need --index")
    name = get_model_name(model)

    def load_app(api_key: str) -> Any:
        from ..ranker import Ranker
        from ..server.app import create_app

        ranker = Ranker.load(model, threads=1, shortlist=shortlist)
        ranker.rank("warm up", ["warm up"])  # a model that cannot rank text fails now
        workers = resolve_thread_count(threads or DEFAULT_MAX_PROCESSES)
        processes = workers > 1 and ranker.kind == "lite"
        app = create_app(
            ranker,
            name=name,
            api_key=api_key,
            workers=workers,
            processes=processes,
            allowed_origins=allowed_origins,
            allowed_hosts=allowed_hosts,
        )
        if index_directory:
            from ..search.site_index import SearchIndex
            from ..server.search_routes import add_search_routes

            index = SearchIndex.open(index_directory, ranker)
            add_search_routes(app, index, click_log=click_log, workers=workers, processes=processes)
        return app

    serve_app(load_app, name, host, port, allowed_origins, allowed_hosts)
