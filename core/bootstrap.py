"""The paired bootstrap: a confidence interval for the difference between two models' scores."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .arrays import Array

CONFIDENCE = 0.95
_MAX_BATCH_VALUES = 250_000  # drawn at once, which bounds the memory


@dataclass(frozen=True, slots=True)
class Interval:
    """A statistic of the whole sample, and its 95% percentile interval."""

    value: float
    low: float
    high: float

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0


def compute_interval(
    statistic: Callable[[Array], float], item_count: int, resample_count: int = 1000, seed: int = 0
) -> Interval:
    """Resample `item_count` items with replacement.

    `statistic(counts)` gets the number of times that each item was drawn, shape (item_count,).
    It returns NaN for a resample on which it is undefined, and that resample is left out. To pair
    two models, return the difference of their scores under the same `counts`.
    """
    rng = np.random.default_rng(seed)
    values = np.array([
        statistic(np.bincount(rng.integers(item_count, size=item_count), minlength=item_count))
        for _ in range(resample_count if item_count else 0)
    ])  # fmt: skip
    values = values[~np.isnan(values)]
    value = statistic(np.ones(item_count, np.int64)) if len(values) else np.nan
    return _build_interval(value, values)


def compute_mean_interval(values: ArrayLike, resample_count: int = 2000, seed: int = 0) -> Interval:
    """The interval of a mean, such as that of per-query differences in nDCG."""
    array = np.asarray(values, np.float64)
    if not len(array):
        return _build_interval(np.nan, array)
    rng = np.random.default_rng(seed)
    batch_size = max(_MAX_BATCH_VALUES // len(array), 1)
    means = [
        rng.choice(array, (min(batch_size, resample_count - start), len(array))).mean(axis=1)
        for start in range(0, resample_count, batch_size)
    ]
    return _build_interval(array.mean(), np.concatenate(means))


def _build_interval(value: float, resampled_values: Array) -> Interval:
    if not len(resampled_values):
        return Interval(np.nan, np.nan, np.nan)
    low, high = np.quantile(resampled_values, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return Interval(float(value), float(low), float(high))
