"""Layers that reduce a grid of shape (n, height, width, channels)."""

import math
from functools import reduce

import numpy as np

from ..arrays import Array, convert_to_float
from ..errors import InputError
from .base import Layer


class _Pool(Layer):
    """Non-overlapping windows of `size` x `size`. Rows and columns that fill none are dropped."""

    arguments = ("size",)

    def __init__(self, size: int = 2) -> None:
        if not isinstance(size, int) or size < 1:
            raise InputError(f"the pooling size must be a positive integer, got {size!r}")
        self.size = size

    def _slice_windows(self, x: Array) -> list[Array]:
        """For each offset within a window, a view of that cell of every window."""
        size = self.size
        if x.ndim != 4 or min(x.shape[1:3]) < size:
            raise InputError(
                f"{type(self).__name__} expects shape (n, height, width, channels) with height "
                f"and width of at least {size}, got {x.shape}"
            )
        height, width = (length - length % size for length in x.shape[1:3])
        return [x[:, i:height:size, j:width:size] for i, j in np.ndindex(size, size)]


class MaxPool(_Pool):
    """Each window's maximum. The gradient flows to the first cell that has it."""

    def forward(self, x: Array, training: bool = False) -> Array:
        x = convert_to_float(x)
        y = reduce(np.maximum, self._slice_windows(x))
        if training:
            self._x, self._y = x, y
        return y

    def backward(self, grad: Array, need_input: bool = True) -> Array:
        dx, remaining = np.zeros_like(self._x), convert_to_float(grad)
        for cell, d_cell in zip(self._slice_windows(self._x), self._slice_windows(dx), strict=True):
            routed = remaining * (cell == self._y)
            d_cell[...], remaining = routed, remaining - routed
        return dx


class AveragePool(_Pool):
    """Each window's mean."""

    def forward(self, x: Array, training: bool = False) -> Array:
        x = convert_to_float(x)
        if training:
            self._x = x
        return reduce(np.add, self._slice_windows(x)) / self.size**2

    def backward(self, grad: Array, need_input: bool = True) -> Array:
        dx = np.zeros_like(self._x)
        for d_cell in self._slice_windows(dx):
            d_cell[...] = convert_to_float(grad) / self.size**2
        return dx


class GlobalAveragePool(Layer):
    """Each channel's mean over the whole grid: the output has shape (n, channels)."""

    def forward(self, x: Array, training: bool = False) -> Array:
        x = convert_to_float(x)
        if training:
            self._shape = x.shape
        return np.mean(x, axis=(1, 2))

    def backward(self, grad: Array, need_input: bool = True) -> Array:
        d_cell = convert_to_float(grad)[:, None, None] / math.prod(self._shape[1:3])
        return np.broadcast_to(d_cell, self._shape).copy()


class Flatten(Layer):
    """Each example as one row: the output has shape (n, height * width * channels)."""

    def forward(self, x: Array, training: bool = False) -> Array:
        x = convert_to_float(x)
        if training:
            self._shape = x.shape
        return x.reshape(len(x), math.prod(x.shape[1:]))

    def backward(self, grad: Array, need_input: bool = True) -> Array:
        return convert_to_float(grad).reshape(self._shape)
