"""Layers that enlarge a grid of shape (n, height, width, channels)."""

import numpy as np

from ..arrays import Array, convert_to_float
from .base import Layer


class Upsample(Layer):
    """Nearest-neighbour upsampling: each cell is repeated `factor` times along both axes."""

    arguments = ("factor",)

    def __init__(self, factor: int = 2) -> None:
        self.factor = factor

    def forward(self, x: Array, training: bool = False) -> Array:
        x, f = convert_to_float(x), self.factor
        n, height, width, channels = x.shape
        cells = np.broadcast_to(x[:, :, None, :, None], (n, height, f, width, f, channels))
        return cells.reshape(n, height * f, width * f, channels)

    def backward(self, grad: Array, need_input: bool = True) -> Array:
        f = self.factor
        first, *others = (grad[:, row::f, column::f] for row, column in np.ndindex(f, f))
        return sum(others, first)


class DepthToSpace(Layer):
    """Rearrange each cell's channels into `factor` x `factor` cells with fewer channels."""

    arguments = ("factor",)

    def __init__(self, factor: int = 2) -> None:
        self.factor = factor

    def forward(self, x: Array, training: bool = False) -> Array:
        n, height, width, _ = x.shape
        f = self.factor
        cells = x.reshape(n, height, width, f, f, -1).swapaxes(2, 3)
        return cells.reshape(n, height * f, width * f, -1)

    def backward(self, grad: Array, need_input: bool = True) -> Array:
        n, height, width, _ = grad.shape
        f = self.factor
        cells = grad.reshape(n, height // f, f, width // f, f, -1).swapaxes(2, 3)
        return cells.reshape(n, height // f, width // f, -1)
