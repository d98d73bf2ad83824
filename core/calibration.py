"""Calibration: matching predicted probabilities to observed frequencies."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .arrays import Array
from .errors import InputError
from .probability import sigmoid, softmax

# A calibration may flatten scores, but never reverse their order.
_MIN_SCALE = 1e-3


@dataclass(frozen=True)
class Calibration:
    """An increasing map of scores: scale * score + shift."""

    scale: float = 1.0
    shift: float = 0.0

    def logits(self, scores: ArrayLike) -> Array:
        """The calibrated scores, in float64, so that large scores remain distinct."""
        return self.scale * np.asarray(scores, np.float64) + self.shift

    def probabilities(self, scores: ArrayLike) -> Array:
        """The calibrated probabilities of a binary classifier's scores."""
        return sigmoid(self.logits(scores))


@dataclass(frozen=True)
class Reliability:
    """Predictions in bins of equal width, without the empty bins."""

    predicted: Array  # each bin's mean probability
    observed: Array  # the frequency of positive labels in it
    fraction: Array  # its fraction of all predictions

    @property
    def error(self) -> float:
        """The expected calibration error: the mean gap between predicted and observed."""
        return float(self.fraction @ np.abs(self.predicted - self.observed))


def fit_calibration(
    logits: ArrayLike, labels: ArrayLike, weights: ArrayLike | None = None
) -> Calibration:
    """Fit a binary classifier's held-out scores to their labels (Platt scaling).

    As Platt advises, labels are smoothed by one pseudo-count, so that a few perfectly
    separated examples don't produce certainty.
    """
    from .losses import binary_cross_entropy  # here, so that using a model loads no training code

    scores, actual, weight = _convert_inputs(logits, labels, weights)
    positive_count = np.count_nonzero(actual[weight > 0] > 0)
    negative_count = np.count_nonzero(actual[weight > 0] < 1)
    if not positive_count or not negative_count:
        raise InputError(
            f"labels must contain both classes, got {positive_count} positives of {len(actual)}"
        )
    targets = actual * (1 - 1 / (positive_count + 2)) + (1 - actual) / (negative_count + 2)

    def fit_linear(inputs: Array, offset: Array | float) -> Array:
        def compute_derivatives(point: Array) -> tuple[float, Array, Array]:
            z = inputs @ point + offset
            loss, gradient = binary_cross_entropy(z, targets, weight)
            curvature = weight * sigmoid(z) * sigmoid(-z)
            return loss, gradient @ inputs, (inputs.T * curvature) @ inputs

        return _minimise_convex(compute_derivatives, np.zeros(inputs.shape[1]))

    ones = np.ones((len(scores), 1))
    scale, shift = fit_linear(np.column_stack([scores, ones]), 0.0)
    if scale < _MIN_SCALE / max(scores.std(), 1):
        scale = _MIN_SCALE / max(scores.std(), 1)
        (shift,) = fit_linear(ones, scale * (scores - scores.mean())) - scale * scores.mean()
    return Calibration(float(scale), float(shift))


def fit_temperature(
    scores: ArrayLike, labels: ArrayLike, weights: ArrayLike | None = None
) -> Calibration:
    """Fit held-out softmax scores (n, classes) to class indices. The scale is 1 / temperature."""
    from .losses import cross_entropy

    logits = np.asarray(scores, np.float64)
    count, classes = logits.shape
    weight = np.ones(count) if weights is None else np.array(weights, np.float64)
    weight /= weight.sum()
    targets = np.full(logits.shape, 1 / (count + 2) / (classes - 1))
    targets[np.arange(count), np.asarray(labels, np.intp)] = (count + 1) / (count + 2)

    def compute_derivatives(point: Array) -> tuple[float, Array, Array]:
        loss, gradient = cross_entropy(point * logits, targets, weight)
        p = softmax(point * logits)
        variance = (p * logits**2).sum(axis=1) - (p * logits).sum(axis=1) ** 2
        return loss, np.array([np.vdot(gradient, logits)]), np.array([[weight @ variance]])

    return Calibration(
        max(float(_minimise_convex(compute_derivatives, np.zeros(1))[0]), _MIN_SCALE)
    )


def reliability(
    probabilities: ArrayLike, labels: ArrayLike, weights: ArrayLike | None = None, bins: int = 10
) -> Reliability:
    """Compare the probabilities of the positive class with how often the label is 1."""
    p, actual, weight = _convert_inputs(probabilities, labels, weights)
    index = np.clip((p * bins).astype(np.intp), 0, bins - 1)
    fraction, predicted, observed = (np.bincount(index, weight * v, bins) for v in (1, p, actual))
    used = fraction > 0
    return Reliability(
        predicted[used] / fraction[used], observed[used] / fraction[used], fraction[used]
    )


def expected_calibration_error(
    probabilities: ArrayLike, labels: ArrayLike, weights: ArrayLike | None = None, bins: int = 10
) -> float:
    """The mean gap between predicted and observed frequency; 0 is perfect."""
    return reliability(probabilities, labels, weights, bins).error


def _convert_inputs(
    values: ArrayLike, labels: ArrayLike, weights: ArrayLike | None
) -> tuple[Array, Array, Array]:
    """Three float64 vectors, of which the weights sum to 1."""
    x, actual = np.ravel(values).astype(np.float64), np.ravel(labels).astype(np.float64)
    weight = np.ones_like(x) if weights is None else np.ravel(weights).astype(np.float64)
    if not len(x) == len(actual) == len(weight):
        raise InputError(
            f"got {len(x)} scores, {len(actual)} labels and {len(weight)} weights; they must match"
        )
    if not (np.isfinite(x).all() and ((actual >= 0) & (actual <= 1)).all()):
        raise InputError("scores must be finite, and labels must lie from 0 to 1")
    return x, actual, weight / (weight.sum() or 1)


def _minimise_convex(
    objective: Callable[[Array], tuple[float, Array, Array]], point: Array
) -> Array:
    """Newton's method, for an `objective` that returns its value, gradient and Hessian."""
    loss, gradient, hessian = objective(point)
    for _ in range(100):
        step = np.linalg.lstsq(hessian, gradient)[0]
        if step @ gradient < 1e-10:
            break
        while (trial := objective(point - step))[0] > loss and step @ gradient > 1e-14:
            step = step / 2
        point = point - step
        loss, gradient, hessian = trial
    return point
