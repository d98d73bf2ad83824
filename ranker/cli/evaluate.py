"""`ranker evaluate`: models or a run against judgments."""

import json
from collections.abc import Sequence
from pathlib import Path

import click

from slidewise.core.cli.console import ProgressBar, print_status
from slidewise.core.cli.group import format_examples
from slidewise.core.cli.options import PATH, overwrite_option, threads_option
from slidewise.core.storage.claims import Outputs
from slidewise.core.storage.destination import select_format
from slidewise.core.storage.escaping import escape_for_terminal

from .options import (
    collection_option,
    depth_option,
    page_root_option,
    queries_option,
    run_option,
    shortlist_option,
)


@click.command(
    "evaluate",
    epilog=format_examples(
        "ranker evaluate judgments.csv --collection site-index --report report.html",
        "ranker evaluate judgments.csv --model lite --model mine.safetensors",
        "ranker evaluate scifact --split test --run bm25.trec --model deep",
    ),
)
@click.argument("data", type=PATH)
@click.option(
    "--model",
    "models",
    multiple=True,
    metavar="lite|deep|FILE",
    help="Repeat it to compare models with the first.  [default: lite, unless --run is given]",
)
@collection_option
@queries_option
@click.option("--split", metavar="NAME", help="A BEIR directory's split.  [default: test]")
@run_option
@click.option("--baseline", type=PATH, metavar="FILE", help="A TREC run to use in place of BM25.")
@depth_option
@shortlist_option
@page_root_option
@click.option(
    "--measure",
    "measures",
    multiple=True,
    metavar="NAME",
    help="Such as MRR@10 or MAP(rel=2); repeatable.  [default: nDCG@10, MRR, MAP, P@10, R@100]",
)
@click.option(
    "--format",
    type=click.Choice(["text", "json"]),
    default="text",
    show_default=True,
    help="How to write the figures.",
)
@click.option("--per-query", is_flag=True, help="Add each query's values to the JSON.")
@click.option("--report", type=PATH, metavar="FILE", help="Also write an HTML report.")
@overwrite_option
@threads_option
def command(
    data: Path,
    models: tuple[str, ...],
    collection: Path | None,
    queries: Path | None,
    split: str | None,
    run: Path | None,
    baseline: Path | None,
    depth: int | None,
    shortlist: int | None,
    page_root: Path | None,
    measures: tuple[str, ...],
    format: str,
    per_query: bool,
    report: Path | None,
    overwrite: bool,
    threads: int | None,
) -> None:
    """Measure models or a saved run, beside BM25.

    DATA is a table of labelled pairs, a BEIR directory, TREC qrels or LETOR features. With --run
    alone, the run is measured as it stands; with --model too, the model reranks it.
    """
    from ..evaluation.comparison import evaluate
    from ..evaluation.datasets import read_judgments
    from ..evaluation.measures import MEASURES
    from ..formats.judgments import Judgments
    from ..formats.runs import read_run
    from ..ranker import Ranker
    from ..scoring.model import get_model_path

    select_format(report, {"HTML": [".html", ".htm"]}, allow_gzip=False)
    models = models or (() if run else ("lite",))
    rankers = {
        name: Ranker.load(model, threads=threads, shortlist=shortlist)
        for name, model in zip(_name_models(models), models, strict=True)
    }
    signals = list(dict.fromkeys(name for each in rankers.values() for name in each.extra_signals))
    judgments = read_judgments(
        data, split, run, signals, collection, queries=queries, page_root=page_root
    )
    with Outputs(overwrite, [*judgments.files, baseline, *map(get_model_path, models)]) as outputs:
        outputs.claim_file(report)
        if isinstance(judgments, Judgments):
            print_status(*judgments.list_notes())
        with ProgressBar("Ranking") as bar:
            evaluation = evaluate(
                judgments,
                rankers,
                run_name=run.name if run else None,
                baseline=None if baseline is None else read_run(baseline),
                depth=depth,
                measures=measures or MEASURES,
                progress=bar.update,
            )
        if format == "json" or per_query:
            print(json.dumps(evaluation.to_json(per_query), indent=2))
        else:
            print(*map(escape_for_terminal, evaluation.format_lines()), sep="\n")
        if evaluation.baseline is None:
            print_status("BM25 needs the pages: pass --collection, or a run as --baseline")
        if report:
            evaluation.write_report(report)
            print_status(f"Wrote {report}")


def _name_models(models: Sequence[str]) -> list[str]:
    """Distinct names: the files' stems, or else their paths, or else numbered."""
    from ..scoring.model import get_model_name

    for names in (list(map(get_model_name, models)), list(models)):
        if len(set(names)) == len(names):
            return names
    return [f"{model} ({number})" for number, model in enumerate(models, 1)]
