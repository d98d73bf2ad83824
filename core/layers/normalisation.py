"""Layers that keep their outputs near mean 0 and variance 1, where gradient descent works best."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array, convert_to_float
from .base import Layer, Parameter
from .kernels import use_kernel

PIXEL_CENTRE = 128


def centre_pixels(pixels: ArrayLike) -> Array:
    """(x - 128) / 128: values from 0 to 255 become -1 to 1. Bytes come out as float32."""
    array = np.asarray(pixels)
    centred: Array = array.astype(np.result_type(array.dtype, np.float32))
    centred -= PIXEL_CENTRE
    centred *= 1 / PIXEL_CENTRE
    return centred


class CentrePixels(Layer):
    """`centre_pixels` as a network's first layer, so that it is saved and exported with it."""

    def forward(self, x: Array, training: bool = False) -> Array:
        return centre_pixels(x)

    def backward(self, grad: Array, need_input: bool = True) -> Array:
        return convert_to_float(grad) / PIXEL_CENTRE


class Standardise(Layer):
    """y = (x - mean) / deviation, for each feature, by the statistics that `fit` saw."""

    arguments = ("features",)
    buffers = ("mean", "deviation")

    def __init__(self, features: int) -> None:
        self.features = features
        self.mean = np.zeros(features, np.float32)
        self.deviation = np.ones(features, np.float32)

    def fit(self, x: Array) -> Self:
        """Fit to the rows. A feature that is constant but for rounding is only shifted."""
        rows = convert_to_float(x).reshape(-1, self.features)
        self.mean[:] = rows.mean(axis=0, dtype=np.float64)
        varies = np.ptp(rows, axis=0) > 2 * np.finfo(self.mean.dtype).eps * np.abs(self.mean)
        self.deviation[:] = np.where(varies, rows.std(axis=0, dtype=np.float64), 1)
        return self

    def forward(self, x: Array, training: bool = False) -> Array:
        y: Array = (x - self.mean) / self.deviation
        return y

    def backward(self, grad: Array, need_input: bool = True) -> Array:
        dx: Array = grad / self.deviation
        return dx


class BatchNorm(Layer):
    """y = gamma * (x - mean) / sqrt(variance + epsilon) + beta, for each channel.

    Training uses the batch's mean and variance, and keeps moving averages of them for inference:
    average = momentum * average + (1 - momentum) * batch's. While `frozen`, training uses the
    averages too, which suits fine-tuning on a few similar examples. `relu` applies a ReLU to y in
    the same pass over memory.
    """

    arguments = ("channels", "momentum", "epsilon", "relu")
    buffers = ("mean", "variance")

    def __init__(
        self, channels: int, momentum: float = 0.9, epsilon: float = 1e-5, relu: bool = False
    ) -> None:
        self.channels, self.momentum, self.epsilon, self.relu = channels, momentum, epsilon, relu
        self.gamma = Parameter(np.ones(channels, np.float32), decays=False)
        self.beta = Parameter(np.zeros(channels, np.float32), decays=False)
        self.mean = np.zeros(channels, np.float32)
        self.variance = np.ones(channels, np.float32)
        self.frozen = False

    def freeze(self) -> Self:
        self.frozen = True
        return super().freeze()

    def compute_affine(self) -> tuple[Array, Array]:
        """The scale and shift that the layer amounts to at inference, before any ReLU."""
        scale = self.gamma.value / np.sqrt(self.variance + self.epsilon)
        return scale, self.beta.value - self.mean * scale

    def forward(self, x: Array, training: bool = False) -> Array:
        x = convert_to_float(x)
        rows = x.reshape(-1, self.channels)
        mean: Array = self.mean
        variance: Array = self.variance
        if training and not self.frozen:
            mean, variance = compute_moments(rows)
            unbiased = variance * (len(rows) / max(len(rows) - 1, 1))
            self.mean += (1 - self.momentum) * (mean - self.mean)
            self.variance += (1 - self.momentum) * (unbiased - self.variance)
        deviation = np.sqrt(variance + self.epsilon)
        scale = self.gamma.value / deviation
        shift = self.beta.value - mean * scale
        if training:
            self._cache = rows, mean, deviation, scale, shift
        return apply_affine(rows, scale, shift, self.relu).reshape(x.shape)

    def backward(self, grad: Array, need_input: bool = True) -> Array:
        rows, mean, deviation, scale, shift = self._cache
        grad = convert_to_float(grad)
        operands = rows, grad.reshape(rows.shape), scale, shift, self.relu
        d_beta, centred_sum = sum_gradients(*operands, mean)
        d_gamma = centred_sum / deviation
        self.beta.grad[...], self.gamma.grad[...] = d_beta, d_gamma
        # dx = scale * (dy - d_beta / n - (x - mean) / deviation * d_gamma / n). The last two terms
        # are the paths through the batch's mean and variance.
        factor = scale * (0 if self.frozen else -1 / len(rows))
        slope = factor * d_gamma / deviation
        return combine_gradients(*operands, slope, factor * d_beta - slope * mean).reshape(
            grad.shape
        )


@use_kernel
def compute_moments(x: Array) -> tuple[Array, Array]:
    """Each column's mean and variance."""
    return x.mean(axis=0), x.var(axis=0)


@use_kernel
def apply_affine(x: Array, scale: Array, shift: Array, relu: bool) -> Array:
    y: Array = x * scale + shift
    return np.maximum(y, 0) if relu else y


@use_kernel
def sum_gradients(
    x: Array, grad: Array, scale: Array, shift: Array, relu: bool, mean: Array
) -> tuple[Array, Array]:
    """Each column's sums of dy and of dy * (x - mean), where dy is `grad` before the ReLU."""
    dy = grad * (x * scale + shift > 0) if relu else grad
    return dy.sum(axis=0), (dy * (x - mean)).sum(axis=0)


@use_kernel
def combine_gradients(
    x: Array, grad: Array, scale: Array, shift: Array, relu: bool, slope: Array, offset: Array
) -> Array:
    """dy * scale + x * slope + offset, where dy is `grad` before the ReLU."""
    dy = grad * (x * scale + shift > 0) if relu else grad
    dx: Array = dy * scale + x * slope + offset
    return dx
