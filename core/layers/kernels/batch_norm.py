"""Batch norm's CPU kernels, each one pass over memory."""

from functools import partial

import numpy as np

from ...arrays import Array
from .jit import compile_kernel
from .threads import run_parallel

_BLOCK_ROWS = 256  # summed in the input's precision; the blocks are summed in float64


@compile_kernel(fastmath={"contract"})
def _sum_moments(x: Array, sums: Array, start: int, stop: int) -> None:
    origin = x[0]  # measuring x from one of its rows avoids cancellation in the variance
    for block in range(start, stop):
        total, squares = sums[0, block], sums[1, block]
        for i in range(block * _BLOCK_ROWS, min((block + 1) * _BLOCK_ROWS, len(x))):
            for j in range(x.shape[1]):
                value = x[i, j] - origin[j]
                total[j] += value
                squares[j] += value * value


@compile_kernel(fastmath={"contract"})
def _apply_affine(x: Array, factors: Array, relu: bool, y: Array, start: int, stop: int) -> None:
    scale, shift, floor = factors[0], factors[1], x.dtype.type(0 if relu else -np.inf)
    for i in range(start, stop):
        for j in range(x.shape[1]):
            value = x[i, j] * scale[j] + shift[j]
            y[i, j] = floor if value < floor else value


@compile_kernel(fastmath={"contract"})
def _sum_gradients(
    x: Array, grad: Array, factors: Array, relu: bool, sums: Array, start: int, stop: int
) -> None:
    scale, shift, mean = factors[0], factors[1], factors[2]
    zero, floor = x.dtype.type(0), x.dtype.type(0 if relu else -np.inf)
    for block in range(start, stop):
        total, products = sums[0, block], sums[1, block]
        for i in range(block * _BLOCK_ROWS, min((block + 1) * _BLOCK_ROWS, len(x))):
            for j in range(x.shape[1]):
                value, dy = x[i, j], grad[i, j]
                dy = dy if value * scale[j] + shift[j] > floor else zero
                total[j] += dy
                products[j] += dy * (value - mean[j])


@compile_kernel(fastmath={"contract"})
def _combine_gradients(
    x: Array, grad: Array, factors: Array, relu: bool, dx: Array, start: int, stop: int
) -> None:
    scale, shift, slope, offset = factors[0], factors[1], factors[2], factors[3]
    zero, floor = x.dtype.type(0), x.dtype.type(0 if relu else -np.inf)
    for i in range(start, stop):
        for j in range(x.shape[1]):
            value, dy = x[i, j], grad[i, j]
            dy = dy if value * scale[j] + shift[j] > floor else zero
            dx[i, j] = dy * scale[j] + value * slope[j] + offset[j]


def _reduce_blocks(kernel: partial[None], x: Array) -> Array:
    block_count = -(-len(x) // _BLOCK_ROWS)
    sums = np.zeros((2, block_count, x.shape[1]), x.dtype)
    run_parallel(partial(kernel, sums), block_count, x.size)
    return np.asarray(sums.sum(axis=1, dtype=np.float64))


def _map_rows(kernel: partial[None], x: Array) -> Array:
    result = np.empty_like(x)
    run_parallel(partial(kernel, result), len(x), x.size)
    return result


def compute_moments(x: Array) -> tuple[Array, Array]:
    x = np.ascontiguousarray(x)
    mean, squares = _reduce_blocks(partial(_sum_moments, x), x) / len(x)
    return (mean + x[0]).astype(x.dtype), np.maximum(squares - mean**2, 0).astype(x.dtype)


def apply_affine(x: Array, scale: Array, shift: Array, relu: bool) -> Array:
    x = np.ascontiguousarray(x)
    return _map_rows(partial(_apply_affine, x, np.array([scale, shift], x.dtype), relu), x)


def sum_gradients(
    x: Array, grad: Array, scale: Array, shift: Array, relu: bool, mean: Array
) -> tuple[Array, Array]:
    x, grad = np.ascontiguousarray(x), np.ascontiguousarray(grad, x.dtype)
    factors = np.array([scale, shift, mean], x.dtype)
    sums = _reduce_blocks(partial(_sum_gradients, x, grad, factors, relu), x).astype(x.dtype)
    return sums[0], sums[1]


def combine_gradients(
    x: Array, grad: Array, scale: Array, shift: Array, relu: bool, slope: Array, offset: Array
) -> Array:
    x, grad = np.ascontiguousarray(x), np.ascontiguousarray(grad, x.dtype)
    factors = np.array([scale, shift, slope, offset], x.dtype)
    return _map_rows(partial(_combine_gradients, x, grad, factors, relu), x)
