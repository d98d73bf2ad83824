"""The differences between two detectors' results on the same images."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.bootstrap import Interval, compute_interval
from slidewise.core.errors import InputError

from .matching import FALSE_POSITIVE
from .measures import Measures

_CHANGED_IMAGE_COUNT = 10


@dataclass(frozen=True)
class ChangedImage:
    """One image's errors at the threshold, as (baseline, candidate)."""

    index: int
    path: Path
    misses: tuple[int, int]
    false_positives: tuple[int, int]


@dataclass(frozen=True, eq=False)
class Differences:
    baseline: Measures
    candidate: Measures
    intervals: dict[str, Interval]  # candidate minus baseline, by the keys of `measures()`
    changed_images: tuple[ChangedImage, ...]  # those that changed most, first

    @classmethod
    def compute(cls, baseline: Measures, candidate: Measures) -> Self:
        paths = [image.path for image in baseline.labelled_images]
        if paths != [image.path for image in candidate.labelled_images]:
            raise InputError("baseline and candidate must be evaluated on the same images")
        label_counts = baseline.miss_curve.label_counts
        errors = np.stack([_count_errors(baseline), _count_errors(candidate)], axis=-1)
        miss_changes, false_positive_changes = (errors[..., 1] - errors[..., 0]).T

        def create_difference(
            measure: Callable[[Measures, Array], float],
        ) -> Callable[[Array], float]:
            return lambda weights: (
                measure(candidate, weights) - measure(baseline, weights)
                if label_counts @ weights
                else np.nan
            )

        statistics: dict[str, Callable[[Array], float]] = {
            "miss_rate": create_difference(
                lambda m, weights: m.miss_curve.resample(weights).compute_log_average_miss_rate()
            ),
            "ap50": create_difference(
                lambda m, weights: m.precision_curve.resample(weights).compute_average_precision()
            ),
            "recall": lambda weights: (
                -(miss_changes @ weights) / (label_counts @ weights or np.nan)
            ),
        }
        statistics = statistics if label_counts.any() else {}
        statistics["false_alarms"] = lambda weights: false_positive_changes @ weights
        intervals = {key: compute_interval(each, len(paths)) for key, each in statistics.items()}
        sizes = np.abs(miss_changes) + np.abs(false_positive_changes)
        indices = np.argsort(-sizes, kind="stable")[:_CHANGED_IMAGE_COUNT].tolist()
        changed = [
            ChangedImage(index, paths[index], *map(tuple, errors[index].tolist()))
            for index in indices
            if sizes[index]
        ]
        return cls(baseline, candidate, intervals, tuple(changed))


def _count_errors(measures: Measures) -> Array:
    """(images, 2): the misses and the false positives at the threshold."""
    threshold = measures.threshold
    return np.array(
        [
            (
                (match.label_scores < threshold).sum(),
                ((match.outcomes == FALSE_POSITIVE) & (match.scores >= threshold)).sum(),
            )
            for match in measures.matches
        ]
    )
