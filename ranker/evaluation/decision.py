"""Measures of the yes/no decision: is this page relevant?"""

from dataclasses import dataclass

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.calibration import expected_calibration_error

from ..scoring.classifier import RELEVANCE_THRESHOLD


@dataclass(frozen=True)
class Predictions:
    """One entry a candidate. A candidate that nobody judged counts as not relevant."""

    probabilities: Array
    relevant: Array


@dataclass(frozen=True)
class Decision:
    """How good the yes/no answers are. A measure is None where it is undefined."""

    pairs: int
    relevant: int
    accuracy: float
    precision: float | None
    recall: float | None
    auc: float | None
    calibration_error: float


def measure_decision(probabilities: Array, relevant: Array) -> Decision:
    predicted = probabilities >= RELEVANCE_THRESHOLD
    true_positive_count = int((predicted & relevant).sum())
    return Decision(
        pairs=len(relevant),
        relevant=int(relevant.sum()),
        accuracy=float((predicted == relevant).mean()),
        precision=true_positive_count / int(predicted.sum()) if predicted.any() else None,
        recall=true_positive_count / int(relevant.sum()) if relevant.any() else None,
        auc=_compute_auc(probabilities[relevant], probabilities[~relevant]),
        calibration_error=float(expected_calibration_error(probabilities, relevant)),
    )


def _compute_auc(positives: Array, negatives: Array) -> float | None:
    """The probability that a relevant pair outscores an irrelevant one; a tie counts half."""
    if not len(positives) or not len(negatives):
        return None
    negatives = np.sort(negatives)
    below = np.searchsorted(negatives, positives) + np.searchsorted(negatives, positives, "right")
    return float(below.mean() / 2 / len(negatives))
