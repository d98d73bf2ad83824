"""`ranker train` on a site's judgments, with fine-tuning, and on MQ2008 beside LightGBM.

Usage: python -m benchmarks.ranker.training DATA [site] [tuning] [letor]
"""

import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.timing import (
    ONE_THREAD,
    format_duration,
    get_program_path,
    print_table,
    run_process,
)
from slidewise.ranker import Model, Plan, Ranker, evaluate, read_judgments, retrain
from slidewise.ranker.evaluation.measures import measure_queries
from slidewise.ranker.evaluation.results import Estimate
from slidewise.ranker.formats.judgments import FeatureJudgments
from slidewise.ranker.training.examples import split_examples
from slidewise.ranker.training.measurement import Measurer

MEASURE = "nDCG@10"
TUNING_SOURCES = ("fiqa-answers", "cosqa")
TUNING_QUERY_COUNT, TEST_QUERY_COUNT = 1200, 300
OPTIONS = ([], ["--signal", "pagerank"], ["--hidden", "0"], ["--from", "scratch"])


def measure_site_search(directory: Path) -> Iterator[list[object]]:
    dev = read_judgments(directory / "dev.csv.gz", signals=["pagerank"])
    lite, bm25 = (system.values[MEASURE] for system in evaluate(dev, Ranker.load()).systems)
    yield ["BM25", float(bm25.mean()), Estimate.from_values(bm25 - lite).format_interval("+"), ""]
    yield ["lite", float(lite.mean()), "", ""]
    with tempfile.TemporaryDirectory() as work_directory:
        output = Path(work_directory, "mine.safetensors")
        train = [
            get_program_path("ranker"),
            "train",
            directory / "train.csv.gz",
            "--output",
            output,
        ]
        for options in OPTIONS:
            seconds = run_process([*train, *options], env=ONE_THREAD).seconds
            ours = evaluate(dev, Ranker.load(output)).systems[0].values[MEASURE]
            name = f"Retrained with `{' '.join(options)}`" if options else "Retrained, no options"
            yield [
                name,
                float(ours.mean()),
                Estimate.from_values(ours - lite).format_interval("+"),
                format_duration(seconds),
            ]


def measure_tuning(directory: Path) -> Iterator[list[object]]:
    """Retrain on enough queries for fine-tuning, and test on others of the same collection."""
    lite = Model.load()
    for name in TUNING_SOURCES:
        data = read_judgments(directory / name, "train")
        queries = sorted(data.labels)
        np.random.default_rng(0).shuffle(queries)
        training, test = (
            replace(data, labels={query: data.labels[query] for query in part})
            for part in (
                queries[:TUNING_QUERY_COUNT],
                queries[TUNING_QUERY_COUNT:][:TEST_QUERY_COUNT],
            )
        )
        outcome = retrain([training], Plan(lite))
        _, examples = split_examples([test], [test], lite.language, 0)
        figures = [Measurer(model).compute_figures(examples) for model in (lite, outcome.model)]
        yield [name, *(each.ndcg for each in figures), outcome.notes[1]]


def predict_lambdamart(
    training: list[FeatureJudgments], validation: FeatureJudgments, rows: np.ndarray
) -> np.ndarray:
    import lightgbm

    def build_dataset(parts: list[FeatureJudgments]) -> lightgbm.Dataset:
        sizes = [
            len(group) for part in parts for group in part.group_by_query(part.labels).values()
        ]
        x, y = np.vstack([p.features for p in parts]), np.concatenate([p.labels for p in parts])
        return lightgbm.Dataset(x, y, group=sizes)

    settings = {"objective": "lambdarank", "eval_at": 10, "learning_rate": 0.05, "num_threads": 1}
    settings |= {"verbose": -1, "early_stopping_round": 30}
    model = lightgbm.train(settings, build_dataset(training), 500, [build_dataset([validation])])
    return np.asarray(model.predict(rows))


def measure_letor(directory: Path) -> Iterator[list[object]]:
    """Each fold trains on three parts, validates on the next and is tested on the last."""
    parts = [read_judgments(directory / f"S{number}.txt.gz") for number in range(1, 6)]
    results: dict[str, list[float]] = {}
    for fold in range(5):
        *training, validation, test = parts[fold:] + parts[:fold]
        scores = {}
        for name, hidden in ("No options", ()), ("`--hidden 32`", (32,)):
            model = retrain(training, Plan(hidden=hidden, validation=[validation])).model
            scores[name] = Ranker(model).score_features(test.features)
        scores["LightGBM LambdaMART"] = predict_lambdamart(training, validation, test.features)
        for name, values in scores.items():
            ndcg = measure_queries(
                test.group_by_query(test.labels), test.group_by_query(values), [MEASURE]
            )[MEASURE]
            results.setdefault(name, []).append(float(ndcg.mean()))
    for name, folds in results.items():
        yield [name, *folds, f"{np.mean(folds):.4f}"]


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    data, parts = Path(sys.argv[1], "relevance"), sys.argv[2:] or ("site", "tuning", "letor")
    if "site" in parts:
        print_table(
            ["stanford-web, dev", MEASURE, "Against lite", "Time"],
            measure_site_search(data / "stanford-web"),
        )
    if "tuning" in parts:
        print_table([MEASURE, "lite", "Retrained", "Note"], measure_tuning(data / "train"))
    if "letor" in parts:
        print_table(
            [f"MQ2008, {MEASURE}", *(f"Fold {n}" for n in range(1, 6)), "Mean"],
            measure_letor(data / "mq2008"),
        )
