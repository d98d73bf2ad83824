"""Holding out data for validation."""

from collections.abc import Hashable, Iterable

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array


def split_by_group(
    groups: Iterable[Hashable], fraction: float = 0.1, seed: int = 0, max_count: int | None = None
) -> tuple[Array, Array]:
    """The indices of the training rows and of the held-out rows, with no group in both.

    `groups` names each row's group, such as its query or its video. About `fraction` of the
    groups are held out: at least one, unless that is all there is, and at most `max_count`.
    """
    group_indices: dict[Hashable, int] = {}
    rows = np.array(
        [group_indices.setdefault(group, len(group_indices)) for group in groups], np.intp
    )
    count = min(
        max(round(fraction * len(group_indices)), int(fraction > 0)), len(group_indices) - 1
    )
    if max_count is not None:
        count = min(count, max_count)
    held_out = np.random.default_rng(seed).permutation(len(group_indices))[rows] < count
    return np.flatnonzero(~held_out), np.flatnonzero(held_out)


def split_by_class(labels: ArrayLike, fraction: float = 0.1, seed: int = 0) -> tuple[Array, Array]:
    """Likewise, but holding out `fraction` of each class, rounded down so that none vanishes."""
    labels = np.asarray(labels)
    order = _shuffle_within_classes(labels, seed)
    _, starts, counts = np.unique(labels[order], return_index=True, return_counts=True)
    index_in_class = np.arange(len(order)) - np.repeat(starts, counts)
    held_out = index_in_class < np.repeat((fraction * counts).astype(np.intp), counts)
    return np.sort(order[~held_out]), np.sort(order[held_out])


def split_into_folds(labels: ArrayLike, count: int, seed: int = 0) -> list[tuple[Array, Array]]:
    """The training and held-out indices of each of `count` stratified cross-validation folds."""
    folds = np.argsort(_shuffle_within_classes(np.asarray(labels), seed)) % count
    return [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(count)]


def _shuffle_within_classes(labels: Array, seed: int) -> Array:
    """Row indices sorted by label, in random order within each label."""
    order = np.random.default_rng(seed).permutation(len(labels))
    return order[np.argsort(labels[order], kind="stable")]
