"""The fully connected layer."""

import numpy as np

from ..arrays import Array, convert_to_float
from .base import Layer, Parameter, gaussian


class Dense(Layer):
    """y = xW + b, for x of shape (rows, inputs). x may be a SciPy sparse matrix."""

    arguments = ("inputs", "outputs")

    def __init__(
        self,
        inputs: int,
        outputs: int,
        rng: np.random.Generator | None = None,
        sigma: float | None = None,
    ) -> None:
        self.inputs, self.outputs = inputs, outputs
        self.weight = Parameter(gaussian((inputs, outputs), rng, sigma))
        self.bias = Parameter(np.zeros(outputs, np.float32), decays=False)

    def forward(self, x: Array, training: bool = False) -> Array:
        if not hasattr(x, "dot"):
            x = convert_to_float(x)
        if training:
            self._x = x
        y: Array = x.dot(self.weight.value)  # on small matrices, `dot` is faster than @
        y += self.bias.value
        return y

    def backward(self, grad: Array, need_input: bool = True) -> Array:
        grad = convert_to_float(grad)
        self.weight.grad[...] = self._x.T.dot(grad)
        self.bias.grad[...] = grad.sum(axis=0)
        return grad.dot(self.weight.value.T) if need_input else grad

    def is_trainable(self) -> bool:
        return bool(self.weight.rate_scale or self.bias.rate_scale)
