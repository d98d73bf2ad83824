"""Adapting a model to an indexed site."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import compress, islice
from pathlib import Path

import numpy as np

from slidewise.core.errors import InputError
from slidewise.core.storage.output import StrPath
from slidewise.core.threads import one_blas_thread
from slidewise.core.training import History, Progress, Settings, train

from ...ranker import Ranker
from ...scoring.model import Model
from ...search.click_log import read_click_log
from ...search.querying.site_model import SiteModel
from ...search.querying.snapshot import Snapshot
from ...search.site_index import SearchIndex, get_site_model
from .clicks import estimate_gains
from .feedback import JudgedQuery, compute_query_ndcg, fit_pair_offsets, fit_weights, measure_query
from .outcome import SiteOutcome, Step
from .vectors import VectorTask, collect_site_text

MAX_TRAINING_PAGES = 10_000  # a random sample, for the site's word vectors
MAX_FEEDBACK_QUERIES = 5000  # of a click log, the most searched ones

_MIN_LABELS = 50
_MIN_FEEDBACK_QUERIES = 5
_FOLD_COUNT = 4
_VECTOR_SETTINGS = Settings(learning_rate=0.008, steps=200, batch_size=128, validations=1)

type Gains = Mapping[str, Mapping[str, float]]  # by query text and page id


def adapt_to_site(
    index: SearchIndex | StrPath,
    start: Model | None = None,
    *,
    judgments: Gains | None = None,
    click_log: StrPath | None = None,
    seed: int = 0,
    progress: Callable[[Progress], None] | None = None,
) -> SiteOutcome:
    """Learn the site's word vectors, and then its signals' weights from any clicks or judgments.

    `start` is lite by default; its pair classifier is not changed. `judgments` holds grades by
    query text and page id, and pages that it does not list count as irrelevant.
    """
    snapshot = (index if isinstance(index, SearchIndex) else SearchIndex.open(index)).get_snapshot()
    ranker = Ranker(start or Model.load())
    ranker.rank("test", ["test"])  # a model that cannot read text fails now
    click_gains = _read_click_gains(snapshot, Path(click_log)) if click_log else {}
    judged_gains = _convert_grades(judgments) if judgments is not None else {}
    with snapshot.translate_errors(), one_blas_thread:
        model, vector_step, history = learn_vectors(
            snapshot, get_site_model(ranker), seed, progress
        )
        steps = [vector_step]
        if (click_gains or judged_gains) and not history.interrupted:
            measured = [
                measure_query(snapshot, ranker, model, text, gains, is_exhaustive=is_judged)
                for is_judged, queries in [(False, click_gains), (True, judged_gains)]
                for text, gains in queries.items()
            ]
            queries = [query for query in measured if query and query.gains.any()]
            model, weight_step = _learn_weights(model, queries, seed)
            model = fit_pair_offsets(model, queries)
            name = f"Offsets for {len(queries):,} queries' pages"
            note = "they apply when a query recurs" if queries else "no relevant page was retrieved"
            steps += [weight_step, Step(name, bool(queries), note)]
    is_changed = any(step.is_kept for step in steps)
    adapted = replace(ranker.model, site=model.to_arrays()) if is_changed else ranker.model
    return SiteOutcome(adapted, len(snapshot), steps, history)


def _read_click_gains(snapshot: Snapshot, path: Path) -> Gains:
    gains = dict(islice(estimate_gains(read_click_log(path)).items(), MAX_FEEDBACK_QUERIES))
    clicked = [page_id for each in gains.values() for page_id, gain in each.items() if gain]
    if not clicked:
        raise InputError(f"{path} has no click on a page that was shown; log more searches")
    if not any(page_id in snapshot for page_id in clicked):
        raise InputError(
            f"{snapshot.directory} has none of the pages clicked in {path}, such as "
            f"{clicked[0]!r}; expected ids such as {next(iter(snapshot))!r}"
        )
    return gains


def _convert_grades(judgments: Gains) -> Gains:
    max_grade = max((grade for each in judgments.values() for grade in each.values()), default=0)
    if max_grade <= 0:
        raise InputError("the judgments have no relevant page; expected a grade above 0")
    return {
        text: {page_id: max(grade, 0) / max_grade for page_id, grade in grades.items()}
        for text, grades in judgments.items()
    }


def learn_vectors(
    snapshot: Snapshot, start: SiteModel, seed: int, progress: Callable[[Progress], None] | None
) -> tuple[SiteModel, Step, History]:
    rng, settings = np.random.default_rng(seed), replace(_VECTOR_SETTINGS, seed=seed)
    numbers = rng.permutation(list(snapshot.store.get_numbers().values()))[:MAX_TRAINING_PAGES]
    text = collect_site_text(snapshot.store.get_analyses([n])[0] for n in numbers.tolist())
    label_count = len(text.label_pages)
    name = f"Word vectors, from {label_count:,} titles, headings and link texts"
    if label_count < _MIN_LABELS:
        step = Step(name, False, f"at least {_MIN_LABELS} are needed")
        return start, step, History(settings, 0, (), (), 0, 0.0)
    task = VectorTask(text, settings.batch_size, rng)
    history = train(task, task, settings, progress=progress)
    before, after = (1 - (v or 0) for v in (history.first_validation, history.best_validation))
    step = Step(name, True, "held-out ones, ranked by the vectors alone", before, after)
    return replace(start, vectors=task.get_site_vectors()), step, history


def _learn_weights(
    start: SiteModel, queries: Sequence[JudgedQuery], seed: int
) -> tuple[SiteModel, Step]:
    """Cross-validated, since a few dozen queries are too few to set some aside."""
    name = f"Signal weights, from {len(queries):,} queries"
    if len(queries) < _MIN_FEEDBACK_QUERIES:
        return start, Step(name, False, f"at least {_MIN_FEEDBACK_QUERIES} are needed")
    folds = np.random.default_rng(seed).permutation(len(queries)) % _FOLD_COUNT
    before = np.array([compute_query_ndcg(start, query) for query in queries])
    after = np.zeros(len(queries))
    for fold in range(_FOLD_COUNT):
        model = fit_weights(start, list(compress(queries, folds != fold)), seed)
        for row in np.flatnonzero(folds == fold).tolist():
            after[row] = compute_query_ndcg(model, queries[row])
    # A loss within two standard errors passes, since clicks favour the order that was shown.
    is_kept = np.mean(after - before) >= -2 * np.std(after - before) / np.sqrt(len(queries))
    step = Step(name, bool(is_kept), "cross-validated", float(before.mean()), float(after.mean()))
    return fit_weights(start, queries, seed) if is_kept else start, step
