"""`ranker train`: a model from the user's own judgments."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from slidewise.core.cli.console import ProgressBar, print_status
from slidewise.core.cli.group import format_examples
from slidewise.core.cli.options import PATH, overwrite_option, threads_option
from slidewise.core.cli.training import (
    add_training_options,
    claim_training_files,
    show_training_progress,
)

from .options import collection_option, page_root_option, queries_option, run_option

if TYPE_CHECKING:
    from ..formats.judgments import Judgments


def _parse_sizes(
    context: click.Context, option: click.Parameter, text: str | None
) -> list[int] | None:
    if text is None:
        return None
    try:
        sizes = [int(size) for size in text.split(",")]
    except ValueError:
        raise click.BadParameter("expected integers, such as 32 or 64,32") from None
    return [] if sizes == [0] else sizes


@click.command(
    "train",
    epilog=format_examples(
        "ranker train judgments.csv --output mine.safetensors",
        "ranker train judgments.csv --signal clicks --hidden 32 --output mine.safetensors",
        "ranker train site-index --click-log clicks.jsonl --output mine.safetensors",
        "ranker train scifact --split train --from deep --output mine.safetensors",
    ),
)
@click.argument("data", type=PATH, nargs=-1, required=True)
@click.option("--output", type=PATH, metavar="FILE", required=True, help="The model to write.")
@click.option(
    "--from",
    "origin",
    metavar="lite|deep|FILE|scratch",
    help="The model to start from.  [default: lite; scratch for LETOR features]",
)
@click.option(
    "--hidden",
    callback=_parse_sizes,
    metavar="N[,N...]",
    help="Hidden layers of a deeper classifier; 0 for logistic.  [default: as it starts]",
)
@click.option(
    "--signal",
    "signals",
    multiple=True,
    metavar="NAME",
    help="A numeric column to learn from, such as clicks; repeatable.",
)
@click.option(
    "--language",
    metavar="NAME",
    help="Read every page in this language.  [default: each page's own]",
)
@click.option("--split", metavar="NAME", help="A BEIR directory's split.  [default: train]")
@run_option
@collection_option
@queries_option
@page_root_option
@click.option(
    "--click-log", type=PATH, metavar="FILE", help="With an index: the clicks to learn from."
)
@click.option(
    "--validation",
    type=PATH,
    metavar="FILE",
    help="Judgments to validate on.  [default: a fifth of the queries]",
)
@threads_option
@overwrite_option
@add_training_options
def command(
    data: tuple[Path, ...],
    output: Path,
    origin: str | None,
    hidden: list[int] | None,
    signals: tuple[str, ...],
    language: str | None,
    split: str | None,
    run: Path | None,
    collection: Path | None,
    queries: Path | None,
    page_root: Path | None,
    click_log: Path | None,
    validation: Path | None,
    threads: int | None,
    overwrite: bool,
    overrides: dict[str, Any],
    resume: bool,
    report: Path | None,
) -> None:
    """Retrain the ranker on your own judgments, or adapt it to an indexed site.

    Each DATA is a table of labelled pairs, a BEIR directory, TREC qrels or LETOR features. An
    index needs no judgments: the model learns from the site's pages, and from --click-log.
    """
    from ..evaluation.datasets import read_judgments
    from ..formats.judgments import FeatureJudgments, Judgments
    from ..scoring.model import Model, get_model_path
    from ..search.storage.manifest import is_index, list_index_files

    index = next((path for path in (*data, collection) if path and is_index(path)), None)
    if index is None and click_log:
        raise click.UsageError("--click-log needs an index, as DATA or as --collection")
    if index is not None:
        unused = {"--hidden": hidden is not None, "--signal": signals, "--language": language}
        unused |= {"--validation": validation, "--run": run, "--from scratch": origin == "scratch"}
        unused |= {f"--{name.replace('_', '-')}": name != "seed" for name in overrides}
        if option := next((name for name, is_given in unused.items() if is_given), None):
            raise click.UsageError(
                f"{option} does not apply to an index; to retrain the pair classifier with it, "
                "give the directory of pages as --collection"
            )
    start = None if origin == "scratch" else Model.load(origin or "lite")
    signals = tuple(dict.fromkeys([*(start.extra_signals if start else ()), *signals]))

    def read_data(path: Path, split: str | None, default: str) -> Judgments | FeatureJudgments:
        judgments = read_judgments(
            path,
            split,
            run,
            signals,
            index or collection,
            default,
            queries=queries,
            page_root=page_root,
        )
        if isinstance(judgments, Judgments):
            print_status(*judgments.list_notes(), f"Pages: {judgments.describe_pages()}")
        return judgments

    sets = [read_data(path, split, "train") for path in data if path != index]
    held_out = [read_data(validation, None, "dev")] if validation else []
    inputs = [
        get_model_path(origin or "lite"),
        click_log,
        *(list_index_files(index) if index else ()),
    ]
    inputs += [file for each in (*sets, *held_out) for file in each.files]
    with claim_training_files(output, report, inputs, overwrite=overwrite, resume=resume) as files:
        with ProgressBar("Measuring") as bar, show_training_progress() as progress:
            outcome: Any
            if index is not None:
                from ..training.site.adapt import adapt_to_site

                outcome = adapt_to_site(
                    index,
                    start,
                    judgments=_merge_by_query([e for e in sets if isinstance(e, Judgments)])
                    or None,
                    click_log=click_log,
                    seed=overrides.get("seed", 0),
                    progress=progress,
                )
            else:
                from ..training.retrain import Plan, retrain

                if origin is None and isinstance(sets[0], FeatureJudgments):
                    start = None
                checkpoint = files.checkpoint
                plan = Plan(
                    start,
                    hidden,
                    signals,
                    language,
                    overrides,
                    held_out,
                    checkpoint,
                    resume,
                    threads,
                )
                outcome = retrain(sets, plan, progress, bar.update)
        files.save_outcome(outcome, outcome.format_lines())


def _merge_by_query(sets: list[Judgments]) -> dict[str, dict[str, int]]:
    """Grades by query text and page id."""
    grades: dict[str, dict[str, int]] = {}
    for judgments in sets:
        for query_id, labels in judgments.labels.items():
            grades.setdefault(judgments.queries[query_id], {}).update(labels)
    return grades
