"""Convolution's CPU kernels, as products with the patch matrix P."""

from functools import partial
from itertools import product

import numpy as np

from ...arrays import Array
from ..geometry import Geometry
from .pointwise import convolve_pointwise, differentiate_pointwise
from .strips import Taps, multiply_patches, multiply_transposed_patches


def _list_taps(geometry: Geometry) -> Taps:
    down, across = (
        tuple(range(-padding, size * dilation - padding, dilation))
        for size, dilation, padding in zip(
            geometry.size, geometry.dilation, geometry.padding, strict=True
        )
    )
    return down, across


def convolve(x: Array, weight: Array, geometry: Geometry, depthwise: bool = False) -> Array:
    if geometry.is_pointwise and not depthwise:
        return convolve_pointwise(x, weight)
    y = np.empty((len(x), *geometry.get_output_size(*x.shape[1:3]), weight.shape[3]), x.dtype)
    matrix = weight.reshape(-1, weight.shape[3])
    multiply_patches(x, _list_taps(geometry), geometry.stride, matrix, depthwise, y)
    return y


def differentiate_convolution(
    x: Array,
    weight: Array,
    geometry: Geometry,
    grad: Array,
    need_input: bool,
    depthwise: bool = False,
) -> tuple[Array, Array]:
    if geometry.is_pointwise and not depthwise:
        return differentiate_pointwise(x, weight, grad, need_input)
    taps = _list_taps(geometry)
    d_weight = multiply_transposed_patches(x, taps, geometry.stride, grad, depthwise)
    dx = _compute_input_gradient(x.shape, weight, geometry, grad, depthwise) if need_input else grad
    return d_weight.reshape(weight.shape), dx


convolve_depthwise = partial(convolve, depthwise=True)
differentiate_depthwise = partial(differentiate_convolution, depthwise=True)


def _compute_input_gradient(
    shape: tuple[int, ...], weight: Array, geometry: Geometry, grad: Array, depthwise: bool
) -> Array:
    """dx as a convolution of dy.

    With a stride, inputs at different phases of it meet different taps, so each phase is a separate
    product.
    """
    stride, taps, dx = geometry.stride, _list_taps(geometry), np.empty(shape, grad.dtype)
    transposed = weight if depthwise else weight.swapaxes(2, 3)
    for row, column in product(range(stride), repeat=2):
        # Input i meets the tap at offset t in the patch at index (i - t) / stride.
        lags = row - np.array(taps[0]), column - np.array(taps[1])
        is_used = [lag % stride == 0 for lag in lags]
        down, across = (tuple((lags[a][is_used[a]] // stride).tolist()) for a in (0, 1))
        matrix = transposed[is_used[0]][:, is_used[1]].reshape(-1, shape[3])
        multiply_patches(grad, (down, across), 1, matrix, depthwise, dx, (row, column), stride)
    return dx
