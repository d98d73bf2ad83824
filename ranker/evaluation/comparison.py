"""Models or a saved run, measured beside BM25 on the same candidates."""

from collections.abc import Callable, Mapping, Sequence
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np

from slidewise.core.errors import InputError
from slidewise.core.probability import sigmoid

from ..batch.candidates import (
    CandidateRanker,
    Candidates,
    drop_query_page,
    open_index,
    retrieve_candidates,
)
from ..formats.judgments import FeatureJudgments, Judgments
from ..formats.letor import compute_feature_baseline
from ..formats.runs import Run
from ..ranker import Ranker
from ..search.index import DEPTH, Index
from ..text.languages import AUTO
from .datasets import align_run
from .decision import Predictions
from .measures import MEASURES, measure_queries, parse_measure
from .results import Results, System
from .summary import convert_to_json, format_lines


class Evaluation(Results):
    """The figures, and the forms in which they can be written."""

    def format_lines(self) -> list[str]:
        return list(format_lines(self))

    def to_json(self, per_query: bool = False) -> dict[str, Any]:
        return convert_to_json(self, per_query)

    def write_report(self, path: str | Path) -> None:
        from .report import write_report  # imports the plotting code

        write_report(self, path)


def evaluate(
    judgments: Judgments | FeatureJudgments,
    ranker: Ranker | Mapping[str, Ranker] | None = None,
    *,
    name: str = "model",
    run_name: str | None = None,
    baseline: Run | None = None,
    depth: int | None = None,
    measures: Sequence[str] = MEASURES,
    progress: Callable[[int, int], None] | None = None,
) -> Evaluation:
    """Measure `ranker`'s order of the candidates; without a ranker, the candidates' own order.

    Given several rankers by name, `comparisons` sets each later one against the first. The
    candidates are the judgments', or else BM25's best 100; `depth` is how many to take. Their own
    order is also shown if it has a `run_name`. `baseline` is a saved run to use in place of BM25.
    """
    rankers = {name: ranker} if isinstance(ranker, Ranker) else dict(ranker or {})
    for measure in measures:
        parse_measure(measure)  # a misspelt name fails before the long work
    if isinstance(judgments, FeatureJudgments):
        return _evaluate_features(judgments, rankers, measures)
    if rankers and not judgments.pages:
        raise InputError(f"{judgments.name} holds ids only; name their pages with --collection")
    if not rankers and judgments.candidates is None:
        raise InputError("there is nothing to measure; pass a model or a run")
    if baseline is not None:
        baseline = _drop_query_pages(align_run(baseline, "the baseline", judgments), judgments)
    language = next((each.language for each in rankers.values()), AUTO)
    candidates, bm25 = _run_first_stage(judgments, language, depth, needs_bm25=baseline is None)

    def measure_run(name: str, run: Run, predictions: Predictions | None = None) -> System:
        return System(name, run, measure_queries(judgments.labels, run, measures), predictions)

    done_counts = count(1)

    def report_progress() -> None:
        if progress:
            progress(next(done_counts), len(rankers) * len(candidates))

    systems = [
        measure_run(name, *_rerank_candidates(judgments, candidates, each, depth, report_progress))
        for name, each in rankers.items()
    ]
    if run_name is not None or not rankers:
        systems.append(measure_run(run_name or "run", candidates))
    if baseline is None and not bm25:
        return Evaluation(judgments, systems, None, len(rankers))
    systems.append(measure_run("baseline", baseline) if baseline else measure_run("BM25", bm25))
    return Evaluation(judgments, systems, systems[-1], len(rankers))


def _evaluate_features(
    judgments: FeatureJudgments, rankers: Mapping[str, Ranker], measures: Sequence[str]
) -> Evaluation:
    if not rankers:
        raise InputError(f"{judgments.name} holds LETOR features; pass a model trained on them")
    labels = judgments.group_by_query(judgments.labels)
    systems = []
    for name, ranker in rankers.items():
        scores = ranker.score_features(judgments.features)
        # Dense ranks, since float32 would tie the highest scores.
        run = judgments.group_by_query(np.unique(scores, return_inverse=True)[1])
        predictions = Predictions(scores, judgments.labels > 0)
        systems.append(System(name, run, measure_queries(labels, run, measures), predictions))
    name, run = compute_feature_baseline(judgments)
    systems.append(System(name, run, measure_queries(labels, run, measures)))
    return Evaluation(judgments, systems, systems[-1], len(rankers))


def _drop_query_pages(run: Run, judgments: Judgments) -> Run:
    return {
        query_id: drop_query_page(
            query_id, judgments.queries.get(query_id, ""), scores, judgments.pages
        )
        for query_id, scores in run.items()
    }


def _run_first_stage(
    judgments: Judgments, language: str, depth: int | None, needs_bm25: bool
) -> tuple[Run, Run]:
    """Each query's candidates, and BM25's scores for them."""
    queries, pages = judgments.queries, judgments.pages
    if judgments.candidates is None:
        if judgments.index_path is not None:
            site = open_index(judgments.index_path)
            run = {key: site.retrieve(query, depth or DEPTH) for key, query in queries.items()}
        else:
            index = Index(pages, language)
            run = {
                key: retrieve_candidates(index, key, query, pages, depth)
                for key, query in queries.items()
            }
        return run, run
    run = {
        query_id: dict(islice(scores.items(), depth))
        for query_id, scores in _drop_query_pages(judgments.candidates, judgments).items()
    }
    if not pages:
        return run, {}
    if not any(page_id in pages for scores in run.values() for page_id in scores):
        raise InputError(f"the run ranks no page of {judgments.name}; check the page ids")
    if not needs_bm25:
        return run, {}
    index = Index(pages, language)
    return run, {key: index.score(queries[key], scores) for key, scores in run.items()}


def _rerank_candidates(
    judgments: Judgments,
    first_stage: Run,
    ranker: Ranker,
    depth: int | None,
    report_progress: Callable[[], None],
) -> tuple[Run, Predictions | None]:
    candidate_ranker = CandidateRanker(ranker, judgments.index_path, depth)
    has_index = judgments.index_path is not None
    run: Run = {}
    all_logits: list[float] = []
    relevant: list[bool] = []
    for query_id, scores in first_stage.items():
        # An index selects its own candidates, so that the order is that of `ranker search`.
        ids = None if has_index and judgments.candidates is None else scores
        pages = {} if has_index else judgments.pages
        candidates = Candidates.from_ids(query_id, judgments.queries[query_id], ids, pages)
        logits = candidate_ranker.compute_logits(candidates)
        run[query_id] = candidates.build_run(logits)
        all_logits += logits.values()
        relevant += [judgments.labels[query_id].get(page_id, 0) > 0 for page_id in logits]
        report_progress()
    if not relevant:
        return run, None
    return run, Predictions(sigmoid(np.array(all_logits)), np.array(relevant))
