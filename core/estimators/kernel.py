"""A fast path for the commonest network: dense layers with ReLUs between them.

A step of a small network is mostly call overhead, so this makes fewer NumPy calls than the
layers do. A test checks that both give the same gradients.
"""

from collections.abc import Sequence

import numpy as np

from ..arrays import Array
from ..layers import Dense, Layer, ReLU, Sequential
from ..losses import Loss, binary_cross_entropy, cross_entropy

_IDENTITY_SIZE_LIMIT = 128  # classes
_SAFE_SCORE = 60  # exp(60) is far from float32's limits


def create_perceptron_kernel(network: Layer) -> PerceptronKernel | None:
    """The kernel for `network`, or None if it has any other architecture."""
    layers = network.layers if type(network) is Sequential else ()
    dense = [layer for layer in layers[::2] if type(layer) is Dense]
    if 2 * len(dense) - 1 != len(layers) or any(type(layer) is not ReLU for layer in layers[1::2]):
        return None
    return PerceptronKernel(network, dense)


def accelerate_loss(loss: Loss, class_count: int) -> Loss:
    """`loss`, with a fast path for the cross-entropies of float32 scores and valid targets."""
    if loss is binary_cross_entropy:
        return _compute_binary_cross_entropy
    if loss is not cross_entropy or class_count > _IDENTITY_SIZE_LIMIT:
        return loss
    identity, ones = np.eye(class_count, dtype=np.float32), np.ones((class_count, 1), np.float32)

    def compute_cross_entropy(
        scores: Array, y: Array, weights: Array | None
    ) -> tuple[float, Array]:
        if weights is not None or not np.abs(scores).max() < _SAFE_SCORE:
            return cross_entropy(scores, y, weights)
        gradient, targets = np.exp(scores), identity.take(y, 0)
        totals = gradient.dot(ones)
        gradient /= totals
        gradient -= targets
        gradient /= len(y)
        return max(float(np.log(totals).sum() - np.vdot(targets, scores)), 0) / len(y), gradient

    return compute_cross_entropy


def _compute_binary_cross_entropy(
    scores: Array, y: Array, weights: Array | None
) -> tuple[float, Array]:
    if weights is not None or not scores.max() < _SAFE_SCORE:
        return binary_cross_entropy(scores, y, weights)
    gradient = np.exp(scores)
    loss = float(np.log1p(gradient).sum() - np.vdot(y, scores))
    gradient /= gradient + 1
    gradient -= y
    gradient /= len(y)
    return max(loss, 0) / len(y), gradient


class PerceptronKernel(Layer):
    """The training passes of `network`, with each bias stored as the last row of its weights.

    Activations are (width + 1, rows) with a last row of ones, so a layer is one matrix product.
    `backward` never computes the input's gradient.
    """

    def __init__(self, network: Layer, layers: Sequence[Dense]) -> None:
        self.network = network
        self._weights, self._gradients = [], []
        for layer in layers:
            weights = np.vstack([layer.weight.value, layer.bias.value])
            gradients = np.zeros_like(weights)
            layer.weight.value, layer.bias.value = weights[:-1], weights[-1]
            layer.weight.grad, layer.bias.grad = gradients[:-1], gradients[-1]
            self._weights.append(weights)
            self._gradients.append(gradients)
        self._buffers: dict[int, tuple[list[Array], list[Array]]] = {}

    def forward(self, x: Array, training: bool = False) -> Array:
        if not training:
            return self.network.forward(x)
        if len(x) not in self._buffers:
            ones = [np.ones((len(weights), len(x)), x.dtype) for weights in self._weights]
            ones[0] = np.asfortranarray(ones[0])  # so that copying `x` does not transpose it
            self._buffers[len(x)] = ones, [np.zeros_like(buffer) for buffer in ones]
        inputs, zeros = self._buffers[len(x)]
        inputs[0][:-1] = x.T
        for index in range(1, len(inputs)):
            self._weights[index - 1].T.dot(inputs[index - 1], inputs[index][:-1])
            np.maximum(inputs[index], zeros[index], out=inputs[index])
        self._inputs = inputs
        scores: Array = inputs[-1].T.dot(self._weights[-1])
        return scores

    def backward(self, grad: Array, need_input: bool = True) -> Array:
        for index in range(len(self._inputs) - 1, -1, -1):
            self._inputs[index].dot(grad, self._gradients[index])
            if index:
                transposed = self._weights[index][:-1].dot(grad.T)
                transposed *= self._inputs[index][:-1] > 0
                grad = transposed.T
        return grad
