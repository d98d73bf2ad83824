"""Elementwise non-linearities."""

import numpy as np

from ..arrays import Array, convert_to_float
from ..probability import sigmoid
from .base import Layer


class ReLU(Layer):
    """y = max(0, x)."""

    def forward(self, x: Array, training: bool = False) -> Array:
        x = convert_to_float(x)
        if training:
            self._active = x > 0
        # NumPy's maximum has a vector loop for two arrays, but not for an array and a scalar.
        y: Array = np.zeros(x.shape, x.dtype)
        return np.maximum(x, y, out=y)

    def backward(self, grad: Array, need_input: bool = True) -> Array:
        dx: Array = grad * self._active
        return dx


class Sigmoid(Layer):
    """y = 1 / (1 + exp(-x))."""

    def forward(self, x: Array, training: bool = False) -> Array:
        y = sigmoid(x)
        if training:
            self._y = y
        return y

    def backward(self, grad: Array, need_input: bool = True) -> Array:
        dx: Array = grad * self._y * (1 - self._y)
        return dx
