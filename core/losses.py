"""Losses. Each takes (scores, targets, weights=None) and returns (loss, d loss / d scores).

Scores are a network's raw outputs: a loss applies its own softmax or sigmoid, which is stabler
than taking the logarithm of a probability. The loss is the weighted mean over examples, so a
weight of 2 counts an example twice, and a weight of 0 excludes it.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from .arrays import Array, convert_to_float
from .errors import InputError
from .probability import log_softmax, one_hot, sigmoid

Loss = Callable[[Array, Array, Array | None], tuple[float, Array]]


def cross_entropy(
    scores: ArrayLike, targets: ArrayLike, weights: ArrayLike | None = None
) -> tuple[float, Array]:
    """-sum_i L_i log S_i, where S is the softmax of the last axis.

    Targets are class indices, or rows of probabilities L that sum to 1 (one-hot or soft).
    """
    scores = convert_to_float(scores)
    if (targets := np.asarray(targets)).ndim < scores.ndim:
        targets = one_hot(targets, scores.shape[-1], scores.dtype)
    scores, targets = _align_targets(scores, targets)
    log_probabilities = log_softmax(scores)
    factor = _normalise_weights(scores, weights) * scores.shape[-1]  # the sum over classes
    gradient = np.exp(log_probabilities)
    gradient -= targets
    gradient *= factor
    log_probabilities *= factor
    return -float(np.vdot(targets, log_probabilities)), gradient


def binary_cross_entropy(
    scores: ArrayLike, targets: ArrayLike, weights: ArrayLike | None = None
) -> tuple[float, Array]:
    """-t log p - (1 - t) log(1 - p), where p = sigmoid(score) and t lies from 0 to 1."""
    scores, targets = _align_targets(scores, targets)
    softplus = _compute_softplus(scores)  # -log(1 - p), so log p = score - softplus
    factor = _normalise_weights(scores, weights)
    return _reduce_losses(softplus - targets * scores, np.exp(scores - softplus) - targets, factor)


def focal_cross_entropy(
    scores: ArrayLike,
    targets: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    gamma: float = 2.0,
    total: float | None = None,
) -> tuple[float, Array]:
    """|p - t|^gamma times the binary cross-entropy, which down-weights easy examples.

    `gamma` is at least 1. The weighted sum is divided by `total`, such as the number of
    positives, or else by the sum of the weights.
    """
    if gamma < 1:
        raise InputError(f"gamma must be at least 1, got {gamma}")
    scores, targets = _align_targets(scores, targets)
    p = sigmoid(scores)
    error, losses = p - targets, compute_binary_losses(scores, targets)
    modulation = np.abs(error) ** gamma
    d_modulation = gamma * np.abs(error) ** (gamma - 1) * np.sign(error) * p * (1 - p)
    factor = _normalise_weights(scores, weights, total)
    return _reduce_losses(modulation * losses, modulation * error + d_modulation * losses, factor)


def listwise_cross_entropy(
    scores: ArrayLike,
    targets: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    mask: ArrayLike | None = None,
) -> tuple[float, Array]:
    """Cross-entropy between each list's softmax and its gains, normalised to sum to 1.

    Scores and targets are (lists, items), and weights (lists,). Targets are non-negative gains,
    such as grades or a teacher's softmax. `mask` is False on the padding of short lists. A list
    whose gains are all 0 is excluded.
    """
    scores, gains = _align_targets(scores, targets)
    if mask is not None:
        gains = np.where(mask, gains, 0)
        scores = np.where(mask, scores, np.finfo(scores.dtype).min / 4)
    totals = gains.sum(axis=-1, keepdims=True)
    has_gain = totals[..., 0] > 0
    probabilities = gains / np.where(totals > 0, totals, 1)
    return cross_entropy(
        scores, probabilities, has_gain if weights is None else np.multiply(has_gain, weights)
    )


def mean_squared_error(
    scores: ArrayLike, targets: ArrayLike, weights: ArrayLike | None = None
) -> tuple[float, Array]:
    """The mean of (y - t)^2."""
    error = np.subtract(*_align_targets(scores, targets))
    return _reduce_losses(error * error, 2 * error, _normalise_weights(error, weights))


def mean_absolute_error(
    scores: ArrayLike, targets: ArrayLike, weights: ArrayLike | None = None
) -> tuple[float, Array]:
    """The mean of |y - t|."""
    error = np.subtract(*_align_targets(scores, targets))
    return _reduce_losses(np.abs(error), np.sign(error), _normalise_weights(error, weights))


def compute_binary_losses(scores: ArrayLike, targets: ArrayLike) -> Array:
    """Each element's binary cross-entropy, in a form that cannot overflow."""
    scores, targets = _align_targets(scores, targets)
    losses: Array = _compute_softplus(scores) - targets * scores
    return losses


def _compute_softplus(y: Array) -> Array:
    """log(1 + exp(y)), without overflow."""
    result: Array = np.maximum(y, 0) + np.log1p(np.exp(-np.abs(y)))
    return result


def _align_targets(scores: ArrayLike, targets: ArrayLike) -> tuple[Array, Array]:
    """Float arrays of one dtype and shape: (n,) against (n, 1) must not broadcast to (n, n)."""
    scores, targets = convert_to_float(scores), convert_to_float(targets)
    if targets.shape != scores.shape:
        if targets.squeeze().shape != scores.squeeze().shape:
            raise InputError(f"targets must have the shape {scores.shape}, got {targets.shape}")
        targets = targets.reshape(scores.shape)
    return scores, targets.astype(scores.dtype, copy=False)


def _normalise_weights(
    scores: Array, weights: ArrayLike | None, total: float | None = None
) -> Array | float:
    """Each element's factor in the weighted mean. `weights` follows the scores' leading axes."""
    if weights is None:
        total = scores.size if total is None else total
        return 1 / float(total) if total else 0.0
    factors = convert_to_float(weights).astype(scores.dtype, copy=False)
    factors = factors.reshape(factors.shape + (1,) * (scores.ndim - factors.ndim))
    if total is None:
        total = float(factors.sum()) * scores.size / max(factors.size, 1)
    normalised: Array = factors * (1 / float(total) if total else 0.0)
    return normalised


def _reduce_losses(losses: Array, gradient: Array, factor: Array | float) -> tuple[float, Array]:
    gradient *= factor
    losses *= factor
    return float(losses.sum()), gradient
