"""Fitting the site classifiers, and offsets for pages, to judged or clicked queries."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from slidewise.core.arrays import Array
from slidewise.core.probability import softmax
from slidewise.core.training import Settings, train

from ...ranker import Ranker
from ...search.querying.cascade import CANDIDATE_COUNT, Candidates, retrieve_pages
from ...search.querying.offsets import OffsetFeatures, Offsets
from ...search.querying.query import MAX_SEARCH_CHARACTERS
from ...search.querying.site_model import SiteModel
from ...search.querying.snapshot import Snapshot
from .task import CandidateLists, SiteTask, pad_rows

_MEASURED_COUNT = 20  # of a query's candidates, which the pair classifier reads
_PRIOR_PRECISION = 50.0
_SETTINGS = Settings(learning_rate=0.02, steps=80, batch_size=1024)
_PAIR_SMOOTHING = 0.02  # the gain that a query-page pair needs before its offset departs from 0


class JudgedQuery(NamedTuple):
    values: Array  # (candidates, COLUMNS)
    gains: Array
    is_observed: Array  # whether a candidate's gain is known
    features: OffsetFeatures
    ideal_gains: list[float]  # of all its judged pages, highest first


def measure_query(
    snapshot: Snapshot,
    ranker: Ranker,
    model: SiteModel,
    text: str,
    gains: Mapping[str, float],
    *,
    is_exhaustive: bool,
) -> JudgedQuery | None:
    """None if nothing matches. If `is_exhaustive`, a page that `gains` lacks is irrelevant."""
    query = snapshot.parser.parse_query(text[:MAX_SEARCH_CHARACTERS])
    if not (scores := retrieve_pages(snapshot, query, CANDIDATE_COUNT)):
        return None
    candidates = Candidates(snapshot, query, scores)
    rows = list(range(len(scores)))
    if "screen" in model.classifiers:  # the recipe starts without one
        rows = np.argsort(-model.compute_logits("screen", candidates.values), stable=True).tolist()
    rows = rows[:_MEASURED_COUNT]
    candidates.measure_passages(ranker, rows)
    if model.vectors:
        candidates.measure_similarities(model.vectors, rows)
    ids = snapshot.store.get_ids([candidates.numbers[row] for row in rows])
    return JudgedQuery(
        candidates.values[rows].astype(np.float32),
        np.array([gains.get(page_id, 0.0) for page_id in ids], np.float32),
        np.array([is_exhaustive or page_id in gains for page_id in ids]),
        candidates.extract_offset_features(rows),
        sorted(gains.values(), reverse=True),
    )


def compute_query_logits(model: SiteModel, query: JudgedQuery) -> Array:
    logits = model.compute_logits(model.ordering_stage, query.values)
    return np.asarray(logits + _compute_offsets(model, query))


def compute_query_ndcg(model: SiteModel, query: JudgedQuery) -> float:
    """Of the observed pages only: counting unshown ones as irrelevant would punish any change."""
    discounts = 1 / np.log2(np.arange(2, 12))
    order = np.argsort(-compute_query_logits(model, query), kind="stable")
    gains = query.gains[order[query.is_observed[order]][:10]]
    ideal_dcg = float(np.dot(query.ideal_gains[:10], discounts[: len(query.ideal_gains)]))
    return float(gains @ discounts[: len(gains)]) / max(ideal_dcg, 1e-9)


def fit_weights(start: SiteModel, queries: Sequence[JudgedQuery], seed: int) -> SiteModel:
    """What carries over to new queries: the ordering stage with the offsets, then the screen."""
    queries = [query for query in queries if query.gains.any()]
    if not queries:
        return start
    lists = CandidateLists.stack([query[:3] for query in queries])
    settings = replace(_SETTINGS, seed=seed)

    def fit_stage(model: SiteModel, stage: str, features: csr_array | None = None) -> Array:
        offsets = pad_rows([_compute_offsets(model, query) for query in queries])
        classifier = model.classifiers[stage]
        task = SiteTask(classifier, lists, settings, _PRIOR_PRECISION, offsets, features)
        if train(task, task, settings).interrupted:
            raise KeyboardInterrupt
        return task.feature_weights.value

    keys, features = _stack_features([query.features for query in queries], lists.mask.shape[1])
    model = replace(start, classifiers=deepcopy(start.classifiers))
    model = _add_offsets(model, keys, fit_stage(model, model.ordering_stage, features))
    fit_stage(model, "screen")
    return model


def fit_pair_offsets(start: SiteModel, queries: Sequence[JudgedQuery]) -> SiteModel:
    """For queries that recur, each observed page gets log(observed / expected gain)."""
    keys, offsets = [], []
    for query in filter(lambda each: each.gains.any(), queries):
        gains = query.gains[query.is_observed]
        expected = softmax(compute_query_logits(start, query)[query.is_observed]) * gains.sum()
        keys.append(query.features.pair_keys[query.is_observed])
        offsets.append(np.log((gains + _PAIR_SMOOTHING) / (expected + _PAIR_SMOOTHING)))
    if not keys:
        return start
    # Several spellings of one query share their keys.
    unique_keys, inverse = np.unique(np.concatenate(keys), return_inverse=True)
    means = np.bincount(inverse, np.concatenate(offsets)) / np.bincount(inverse)
    return _add_offsets(start, unique_keys, means)


def _compute_offsets(model: SiteModel, query: JudgedQuery) -> Array:
    if model.offsets is None:
        return np.zeros(len(query.gains))
    return model.offsets.compute_offsets(query.features)


def _stack_features(features: Sequence[OffsetFeatures], row_count: int) -> tuple[Array, csr_array]:
    """The distinct keys, and a matrix with a column for each and `row_count` rows a query."""
    keys, columns = np.unique(np.concatenate([f.keys for f in features]), return_inverse=True)
    rows = np.concatenate([f.rows + index * row_count for index, f in enumerate(features)])
    values = np.concatenate([f.values for f in features], dtype=np.float32)
    return keys, csr_array((values, (rows, columns)), (len(features) * row_count, len(keys)))


def _add_offsets(model: SiteModel, keys: Array, weights: Array) -> SiteModel:
    if model.offsets:
        keys = np.concatenate([model.offsets.keys, keys])
        weights = np.concatenate([model.offsets.weights, weights])
    keys, inverse = np.unique(keys, return_inverse=True)
    return replace(model, offsets=Offsets(keys, np.bincount(inverse, weights).astype(np.float32)))
