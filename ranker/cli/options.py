"""Options that several of the ranker's commands share."""

import click

from slidewise.core.cli.options import PATH

model_option = click.option(
    "--model", default="lite", show_default=True, metavar="lite|deep|FILE", help="The model to use."
)
run_option = click.option("--run", type=PATH, metavar="FILE", help="A TREC run of candidates.")
collection_option = click.option(
    "--collection",
    type=PATH,
    metavar="DIR",
    help="The pages to search: a directory of pages, an index or a BEIR directory.",
)
queries_option = click.option(
    "--queries", type=PATH, metavar="FILE", help="A table of queries.  [default: the collection's]"
)
page_root_option = click.option(
    "--page-root",
    type=PATH,
    metavar="DIR",
    help="Another directory from which a table's paths may read pages.",
)
depth_option = click.option(
    "--depth",
    type=click.IntRange(1),
    metavar="N",
    help="Candidates for each query.  [default: all of the run's, or BM25's best 100]",
)
shortlist_option = click.option(
    "--shortlist",
    type=click.IntRange(0),
    metavar="N",
    help="How many of a query's pages deep's large encoder reads: more is slower.",
)
