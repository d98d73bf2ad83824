"""Layers made of layers."""

from collections.abc import Sequence
from functools import reduce
from operator import add

import numpy as np

from ..arrays import Array
from .base import Config, Layer, Module


class Container(Layer):
    """A layer whose children are named by their index."""

    def __init__(self, *layers: Layer) -> None:
        self.layers = layers
        self.parameters()  # refuses a repeated instance

    def children(self) -> dict[str, Module]:
        return {str(index): layer for index, layer in enumerate(self.layers)}

    def is_trainable(self) -> bool:
        return any(layer.is_trainable() for layer in self.layers)

    def config(self) -> Config:
        return super().config() | {"layers": [layer.config() for layer in self.layers]}

    def _find_backward_stop(self, need_input: bool) -> int:
        """The index of the first layer that backpropagation must reach."""
        indices = (i for i, layer in enumerate(self.layers) if need_input or layer.is_trainable())
        return next(indices, len(self.layers))


class Sequential(Container):
    """One layer after another; backpropagation is the chain rule, last layer first."""

    def forward(self, x: Array, training: bool = False) -> Array:
        for layer in self.layers:
            x = layer.forward(x, training)
        return x

    def backward(self, grad: Array, need_input: bool = True) -> Array:
        first = self._find_backward_stop(need_input)
        for index in reversed(range(first, len(self.layers))):
            grad = self.layers[index].backward(grad, need_input or index > first)
        return grad


class Residual(Sequential):
    """y = x + f(x), where f is the given layers in sequence."""

    def forward(self, x: Array, training: bool = False) -> Array:
        y: Array = x + super().forward(x, training)
        return y

    def backward(self, grad: Array, need_input: bool = True) -> Array:
        branch_grad = super().backward(grad, need_input)
        return grad + branch_grad if need_input else grad


class Branches(Container):
    """A directed acyclic graph of layers: branches that split, and join by addition.

    Tensor 0 is the input, and tensor i + 1 is the output of layer i, which takes the sum of the
    tensors `sources[i]`. The tensors that no layer takes are the results: each is flattened to
    (n, cells, channels), and they are concatenated along the cells.
    """

    arguments = ("sources",)

    def __init__(self, *layers: Layer, sources: Sequence[Sequence[int]]) -> None:
        super().__init__(*layers)
        self.sources = [list(indices) for indices in sources]
        ordered = all(s and 0 <= min(s) <= max(s) <= i for i, s in enumerate(self.sources))
        if len(sources) != len(layers) or not ordered:
            raise ValueError(f"sources must name earlier tensors for each layer, got {sources}")
        self.results = sorted(set(range(len(layers) + 1)).difference(*self.sources))

    def forward(self, x: Array, training: bool = False) -> Array:
        tensors = [x]
        for layer, indices in zip(self.layers, self.sources, strict=True):
            tensors.append(layer.forward(reduce(add, (tensors[i] for i in indices)), training))
        results = [tensors[index] for index in self.results]
        if training:
            self._shapes = [result.shape for result in results]
        return np.concatenate([y.reshape(len(y), -1, y.shape[-1]) for y in results], axis=1)

    def backward(self, grad: Array, need_input: bool = True) -> Array:
        grads, start = {}, 0
        for index, shape in zip(self.results, self._shapes, strict=True):
            stop = start + int(np.prod(shape[1:-1]))
            grads[index], start = grad[:, start:stop].reshape(shape), stop
        first = self._find_backward_stop(need_input)
        for index in reversed(range(first, len(self.layers))):
            sources = [i for i in self.sources[index] if need_input or i > first]
            dx = self.layers[index].backward(grads.pop(index + 1), bool(sources))
            for source in sources:
                grads[source] = grads[source] + dx if source in grads else dx
        return grads.get(0, grad)
