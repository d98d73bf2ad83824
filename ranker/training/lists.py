"""Rows of signals grouped by query, and the ranking measures and losses over them."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.losses import compute_binary_losses, listwise_cross_entropy
from slidewise.core.probability import sigmoid

from ..signals.pair_batch import concatenate_ranges

_TOP_RANKS = 20  # LambdaRank forms only the pairs that have a page this high


class QueryGroups(NamedTuple):
    """One run of rows for each query."""

    x: Array  # (pairs, signals)
    relevant: Array  # from 0 to 1
    gains: Array  # the grades, as nDCG counts them
    weights: Array  # of each pair in the binary loss and in calibration
    is_lexical: Array  # True where the lexical classifier scores the pair
    sizes: Array  # (queries,), none 0

    @classmethod
    def concatenate(cls, parts: Iterable[QueryGroups]) -> QueryGroups:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def select_queries(self, queries: Array) -> QueryGroups:
        sizes = self.sizes[queries]
        rows = concatenate_ranges((np.cumsum(self.sizes) - self.sizes)[queries], sizes)
        x, relevant, gains, weights, is_lexical = (a.take(rows, axis=0) for a in self[:-1])
        return QueryGroups(x, relevant, gains, weights, is_lexical, sizes)


def compute_ndcg(scores: Array, grades: Array, sizes: Array, gains: Array | None = None) -> Array:
    """Each query's nDCG@10. `gains` replace `grades` everywhere but in the ideal ranking."""
    ideal = np.maximum(_compute_dcg(grades, grades, sizes), 1e-12)
    return np.asarray(_compute_dcg(scores, grades if gains is None else gains, sizes) / ideal)


def compute_ranking_loss(scores: Array, grades: Array, sizes: Array) -> tuple[Array, Array]:
    """LambdaRank (Burges et al.): each query's term of the mean loss, and the gradient.

    Each two pages of a query cost log(1 + e^(worse - better)), times the change in nDCG that
    swapping them would make.
    """
    queries, ranks = _compute_ranks(scores, grades, sizes)
    starts = np.cumsum(sizes) - sizes
    row_by_rank = np.empty_like(ranks)
    row_by_rank[starts[queries] + ranks] = np.arange(len(ranks))
    top = np.flatnonzero(ranks < _TOP_RANKS)
    lower_counts = sizes[queries[top]] - ranks[top] - 1
    high = np.repeat(top, lower_counts)
    low = row_by_rank[concatenate_ranges(starts[queries[top]] + ranks[top] + 1, lower_counts)]
    differ = grades[high] != grades[low]
    high, low = high[differ], low[differ]

    ideal, discounts = _compute_dcg(grades, grades, sizes), 1 / np.log2(ranks + 2)
    change = (grades[high] - grades[low]) * (discounts[high] - discounts[low])
    change /= ideal[queries[high]] * max(np.count_nonzero(ideal), 1)
    errors = np.sign(change) * (scores[low] - scores[high])
    lambdas = change * sigmoid(errors)
    gradient = np.bincount(low, lambdas, len(scores)) - np.bincount(high, lambdas, len(scores))
    losses = np.bincount(queries[high], np.abs(change) * np.logaddexp(0, errors), len(sizes))
    return losses, gradient.astype(scores.dtype)


def compute_pair_loss(scores: Array, groups: QueryGroups) -> tuple[Array, Array]:
    """The binary loss plus the ranking loss: per query, and the gradient of their mean."""
    weights = groups.weights / max(groups.weights.sum(), 1e-12)
    binary = weights * compute_binary_losses(scores, groups.relevant)
    losses, gradient = compute_ranking_loss(scores, groups.gains, groups.sizes)
    losses = losses + np.add.reduceat(binary, np.cumsum(groups.sizes) - groups.sizes)
    gradient += weights * (sigmoid(scores) - groups.relevant)
    return losses * len(losses), gradient


def compute_listwise_loss(scores: Array, gains: Array, sizes: Array) -> tuple[float, Array]:
    """The listwise cross-entropy of runs of scores, and its gradient."""
    mask = np.arange(sizes.max()) < sizes[:, None]
    padded = np.zeros((2, *mask.shape), scores.dtype)
    padded[:, mask] = scores, gains
    loss, gradient = listwise_cross_entropy(padded[0], padded[1], mask=mask)
    return loss, gradient[mask]


def _compute_ranks(keys: Array, grades: Array, sizes: Array) -> tuple[Array, Array]:
    """Each row's query, and its rank there from 0, highest key first.

    Ties put the worse page first, so that the order of a file cannot raise a model's score.
    """
    queries = np.repeat(np.arange(len(sizes)), sizes)
    ranks = np.empty(len(queries), np.intp)
    starts = np.cumsum(sizes) - sizes
    ranks[np.lexsort((grades, -keys, queries))] = np.arange(len(queries)) - starts[queries]
    return queries, ranks


def _compute_dcg(keys: Array, grades: Array, sizes: Array) -> Array:
    queries, ranks = _compute_ranks(keys, grades, sizes)
    return np.bincount(queries, grades * (ranks < 10) / np.log2(ranks + 2))
