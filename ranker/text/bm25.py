"""BM25's term-frequency saturation, shared by the first stage and the signals."""

from slidewise.core.arrays import Array


def saturate(counts: Array, relative_lengths: Array, k1: float = 1.2, b: float = 0.75) -> Array:
    """From 0 to 1. `relative_lengths` are each text's length over the mean length."""
    saturated: Array = counts / (counts + k1 * (1 - b + b * relative_lengths))
    return saturated
