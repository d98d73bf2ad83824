"""Convolutions over grids of shape (n, height, width, channels)."""

from typing import ClassVar

import numpy as np

from ..arrays import Array, convert_to_float
from .base import Layer, Parameter, gaussian
from .geometry import Geometry, Pair
from .kernels import use_kernel


def _make_pair(size: int | Pair) -> Pair:
    return (size, size) if isinstance(size, int) else (size[0], size[1])


class Conv(Layer):
    """A dense layer applied to every patch: y = PW + b, where each row of P is one patch.

    The default zero padding gives an output of size input / stride. `use_bias=False` omits b,
    which a following batch norm would cancel.
    """

    arguments: ClassVar[tuple[str, ...]] = (
        "inputs",
        "outputs",
        "size",
        "stride",
        "dilation",
        "padding",
        "use_bias",
    )

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: int | Pair = 3,
        stride: int = 1,
        dilation: int | Pair = 1,
        padding: int | Pair | None = None,
        rng: np.random.Generator | None = None,
        sigma: float | None = None,
        use_bias: bool = True,
    ) -> None:
        self.inputs, self.outputs, self.stride, self.use_bias = inputs, outputs, stride, use_bias
        self.size, self.dilation = _make_pair(size), _make_pair(dilation)
        if padding is None:
            spans = (d * (k - 1) + 1 for k, d in zip(self.size, self.dilation, strict=True))
            top, left = (max(span - stride + 1, 0) // 2 for span in spans)
            padding = top, left
        self.padding = _make_pair(padding)
        self.geometry = Geometry(self.size, stride, self.dilation, self.padding)
        self.weight = Parameter(gaussian((*self.size, inputs, outputs), rng, sigma))
        if use_bias:
            self.bias = Parameter(np.zeros(outputs, np.float32), decays=False)

    def forward(self, x: Array, training: bool = False) -> Array:
        x = convert_to_float(x).astype(self.weight.value.dtype, copy=False)
        if x.ndim != 4 or x.shape[3] != self.inputs:  # the kernels do not check their bounds
            raise ValueError(f"expected shape (n, height, width, {self.inputs}), got {x.shape}")
        if training:
            self._x = x
        y = self._convolve_input(x)
        if self.use_bias:
            y += self.bias.value
        return y

    def backward(self, grad: Array, need_input: bool = True) -> Array:
        grad = convert_to_float(grad).astype(self._x.dtype, copy=False)
        if self.use_bias:
            rows = grad.reshape(-1, self.outputs)
            self.bias.grad[...] = np.ones(len(rows), rows.dtype) @ rows
        self.weight.grad[...], dx = self._compute_gradients(grad, need_input)
        return dx

    def _convolve_input(self, x: Array) -> Array:
        return convolve(x, self.weight.value, self.geometry)

    def _compute_gradients(self, grad: Array, need_input: bool) -> tuple[Array, Array]:
        return differentiate_convolution(
            self._x, self.weight.value, self.geometry, grad, need_input
        )


class DepthwiseConv(Conv):
    """A convolution that filters each channel separately: y[c] = sum over taps of x[c] * w[c]."""

    arguments = ("channels", "size", "stride", "use_bias")

    def __init__(
        self,
        channels: int,
        size: int | Pair = 3,
        stride: int = 1,
        rng: np.random.Generator | None = None,
        sigma: float | None = None,
        use_bias: bool = True,
    ) -> None:
        super().__init__(1, channels, size, stride, rng=rng, sigma=sigma, use_bias=use_bias)
        self.channels = self.inputs = channels

    def _convolve_input(self, x: Array) -> Array:
        return convolve_depthwise(x, self.weight.value, self.geometry)

    def _compute_gradients(self, grad: Array, need_input: bool) -> tuple[Array, Array]:
        return differentiate_depthwise(self._x, self.weight.value, self.geometry, grad, need_input)


def _extract_patches(x: Array, geometry: Geometry) -> Array:
    """P: a row for each output cell, which holds the input cells that its taps read."""
    if not geometry.is_pointwise:
        x = np.concatenate([cells for _, cells in geometry.iterate_taps(geometry.pad_grid(x))], 3)
    return x.reshape(-1, x.shape[3])


@use_kernel
def convolve(x: Array, weight: Array, geometry: Geometry) -> Array:
    """y = PW, for a `weight` of shape (height, width, inputs, outputs)."""
    y: Array = _extract_patches(x, geometry) @ weight.reshape(-1, weight.shape[3])
    return y.reshape(len(x), *geometry.get_output_size(*x.shape[1:3]), -1)


@use_kernel
def differentiate_convolution(
    x: Array, weight: Array, geometry: Geometry, grad: Array, need_input: bool
) -> tuple[Array, Array]:
    """dW = P'dy; and dx, where each input cell sums dy W' over the patches that contain it."""
    dy = grad.reshape(-1, weight.shape[3])
    d_weight = (_extract_patches(x, geometry).T @ dy).reshape(weight.shape)
    if not need_input:
        return d_weight, grad
    if geometry.is_pointwise:
        return d_weight, (dy @ weight[0, 0].T).reshape(x.shape)
    d_padded = geometry.pad_grid(np.zeros_like(x))
    for tap, cells in geometry.iterate_taps(d_padded):
        cells += (dy @ weight[tap].T).reshape(cells.shape)
    return d_weight, geometry.crop_padding(d_padded)


@use_kernel
def convolve_depthwise(x: Array, weight: Array, geometry: Geometry) -> Array:
    """The depthwise y, for a `weight` of shape (height, width, 1, channels)."""
    taps = geometry.iterate_taps(geometry.pad_grid(x))
    return np.asarray(sum(cells * weight[tap] for tap, cells in taps))


@use_kernel
def differentiate_depthwise(
    x: Array, weight: Array, geometry: Geometry, grad: Array, need_input: bool
) -> tuple[Array, Array]:
    """The depthwise dW and dx."""
    d_weight, d_padded = np.empty_like(weight), geometry.pad_grid(np.zeros_like(x))
    for tap, cells in geometry.iterate_taps(geometry.pad_grid(x)):
        d_weight[tap] = (cells * grad).sum(axis=(0, 1, 2))
    for tap, cells in geometry.iterate_taps(d_padded):
        cells += grad * weight[tap]
    return d_weight, geometry.crop_padding(d_padded)
