"""Recall and false positives as functions of the score threshold, per box and per image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.errors import InputError

from ..labels import LabelledImage
from .matching import FALSE_POSITIVE, TRUE_POSITIVE, ImageMatches

_TABLE_THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
_THRESHOLD_STEPS = 10_000  # a recommended threshold has four decimals


@dataclass(frozen=True)
class OperatingPoint:
    """The figures at one threshold. An undefined ratio is None."""

    threshold: float
    true_positives: int
    false_positives: int
    recall: float | None
    precision: float | None
    false_positives_per_image: float
    image_recall: float | None  # of the images with a labelled box, those with any detection
    image_false_positive_rate: float | None  # the same, of the images with nothing labelled


class ThresholdSweep:
    def __init__(self, images: Sequence[LabelledImage], matches: Sequence[ImageMatches]) -> None:
        scores = np.concatenate([match.scores for match in matches]).astype(np.float64)
        outcomes = np.concatenate([match.outcomes for match in matches])
        best_scores = np.array([match.scores.max(initial=-np.inf) for match in matches], np.float64)
        label_counts = np.array([len(image.boxes) for image in images])
        has_ignore_region = np.array([len(image.ignore) > 0 for image in images])
        self.label_count = int(label_counts.sum())
        self._image_count = len(images)
        self._min_score = float(scores.min(initial=1))
        self._true_scores = np.sort(scores[outcomes == TRUE_POSITIVE])
        self._false_scores = np.sort(scores[outcomes == FALSE_POSITIVE])
        self._positive_image_scores = np.sort(best_scores[label_counts > 0])
        self._empty_image_scores = np.sort(best_scores[(label_counts == 0) & ~has_ignore_region])

    @property
    def empty_image_count(self) -> int:
        return len(self._empty_image_scores)

    def measure_at(self, threshold: float) -> OperatingPoint:
        def count(scores: Array) -> int:
            return len(scores) - int(np.searchsorted(scores, threshold))

        true_count, false_count = count(self._true_scores), count(self._false_scores)
        return OperatingPoint(
            threshold,
            true_count,
            false_count,
            _compute_ratio(true_count, self.label_count),
            _compute_ratio(true_count, true_count + false_count),
            false_count / self._image_count,
            _compute_ratio(count(self._positive_image_scores), len(self._positive_image_scores)),
            _compute_ratio(count(self._empty_image_scores), self.empty_image_count),
        )

    def tabulate(self, thresholds: Sequence[float] = ()) -> list[OperatingPoint]:
        """The figures at each of `thresholds`; by default at round ones from 0.05 to 0.95."""
        return [self.measure_at(threshold) for threshold in thresholds or _TABLE_THRESHOLDS]

    def find_threshold(self, false_positive_rate: float, per: str = "box") -> OperatingPoint | None:
        """The lowest threshold that keeps within `false_positive_rate`.

        Per "box", the rate is false positives per image. Per "image", it is the fraction of empty
        images that get a detection. None if there is no empty image, or no threshold up to 1 does.
        """
        if not 0 <= false_positive_rate < math.inf or per not in ("box", "image"):
            raise InputError(
                "false_positive_rate must be at least 0 and per must be 'box' or 'image', "
                f"got {false_positive_rate} and {per!r}"
            )
        scores, image_count = self._false_scores, self._image_count
        if per == "image":
            scores, image_count = self._empty_image_scores, self.empty_image_count
        allowed_count = math.floor(false_positive_rate * image_count + 1e-9)
        # Below the weakest detection that was measured, the rate is unknown.
        steps = math.floor(max(self._min_score, 0) * _THRESHOLD_STEPS)
        if allowed_count < len(scores) and (first_excluded := scores[-allowed_count - 1]) >= 0:
            steps = math.floor(first_excluded * _THRESHOLD_STEPS + 1e-6) + 1
        if not image_count or steps > _THRESHOLD_STEPS:
            return None
        return self.measure_at(steps / _THRESHOLD_STEPS)


def _compute_ratio(numerator: int, denominator: int) -> float | None:
    return numerator / denominator if denominator else None
