"""From scores to probabilities, and from labels to targets."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .arrays import Array, convert_to_float
from .errors import InputError


def softmax(scores: ArrayLike, axis: int = -1, temperature: float = 1.0) -> Array:
    """exp(y_i / T) / sum_j exp(y_j / T): the higher the score, the higher the probability.

    A temperature above 1 flattens the distribution, and one below 1 sharpens it.
    """
    powers: Array = np.exp(_shift_scores(scores, axis, temperature))
    powers /= powers.sum(axis=axis, keepdims=True)
    return powers


def log_softmax(scores: ArrayLike, axis: int = -1, temperature: float = 1.0) -> Array:
    """The logarithm of `softmax`, finite even where the probability rounds to 0."""
    shifted = _shift_scores(scores, axis, temperature)
    shifted -= np.log(np.exp(shifted).sum(axis=axis, keepdims=True))
    return shifted


def sigmoid(scores: ArrayLike) -> Array:
    """1 / (1 + exp(-y)), without overflow and accurate in both tails."""
    y = convert_to_float(scores)
    probabilities: Array = np.exp(np.minimum(y, 0)) / (1 + np.exp(-np.abs(y)))
    return probabilities


def one_hot(labels: ArrayLike, classes: int | None = None, dtype: DTypeLike = np.float32) -> Array:
    """Add a last axis that holds 1 at each label's index, and 0 elsewhere."""
    indices = np.asarray(labels)
    if indices.size and (indices.dtype.kind not in "iub" or indices.min() < 0):
        raise InputError("one_hot expects labels that are non-negative integers")
    indices = indices.astype(np.intp, copy=False)
    min_classes = int(indices.max(initial=-1)) + 1
    if classes is None:
        classes = min_classes
    elif min_classes > classes:
        raise InputError(
            f"label {min_classes - 1} requires {min_classes} classes, but classes={classes}"
        )
    encoded: Array = (indices[..., None] == np.arange(classes)).astype(dtype)
    return encoded


def _shift_scores(scores: ArrayLike, axis: int, temperature: float) -> Array:
    """Scores minus their maximum: the same softmax, and an exp that cannot overflow."""
    if not temperature > 0:
        raise InputError(f"temperature must be above 0, got {temperature}")
    y = convert_to_float(scores)
    shifted: Array = y - y.max(axis=axis, keepdims=True)
    if temperature != 1:
        shifted /= temperature
    return shifted
