"""Dropout: regularisation by zeroing random activations during training."""

import numpy as np

from ..arrays import Array, convert_to_float
from ..errors import InputError
from .base import Layer


class Dropout(Layer):
    """In training, zero each value with probability `rate`, and divide the others by 1 - rate.

    That preserves the expected value, so inference is the identity. `ArrayTask` replaces `rng`
    with the run's generator.
    """

    arguments = ("rate",)

    def __init__(self, rate: float = 0.5, rng: np.random.Generator | None = None) -> None:
        if not 0 <= rate < 1:
            raise InputError(f"the dropout rate must be at least 0 and below 1, got {rate}")
        self.rate, self.rng = rate, rng or np.random.default_rng(0)

    def forward(self, x: Array, training: bool = False) -> Array:
        x = convert_to_float(x)
        if not training:
            return x
        is_active = self.rng.random(x.shape, np.float32) >= self.rate
        self._mask = is_active.astype(x.dtype) / (1 - self.rate)
        y: Array = x * self._mask
        return y

    def backward(self, grad: Array, need_input: bool = True) -> Array:
        dx: Array = grad * self._mask
        return dx
