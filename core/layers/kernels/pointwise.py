"""1x1 convolutions as BLAS products, divided among the kernels' own threads.

BLAS's threads would spin between calls, and take cores from the other kernels. The blocks depend
only on the shapes, so the result is the same on any number of threads.
"""

from collections.abc import Callable

import numpy as np

from ...arrays import Array
from ...threads import one_blas_thread
from .threads import run_parallel

_MIN_BLOCK_ROWS, _BLOCK_LIMIT = 128, 8


def convolve_pointwise(x: Array, weight: Array) -> Array:
    rows, matrix = x.reshape(-1, x.shape[3]), weight[0, 0]
    y = np.empty((len(rows), matrix.shape[1]), x.dtype)
    _run_blocks(lambda _, block: np.matmul(rows[block], matrix, out=y[block]), rows, matrix)
    return y.reshape(*x.shape[:3], -1)


def differentiate_pointwise(
    x: Array, weight: Array, grad: Array, need_input: bool
) -> tuple[Array, Array]:
    rows, matrix, dy = x.reshape(-1, x.shape[3]), weight[0, 0], grad.reshape(-1, grad.shape[3])
    d_weights, dx = np.empty((_count_blocks(rows), *matrix.shape), x.dtype), np.empty_like(rows)

    def differentiate_block(index: int, block: slice) -> None:
        np.matmul(rows[block].T, dy[block], out=d_weights[index])
        if need_input:
            np.matmul(dy[block], matrix.T, out=dx[block])

    _run_blocks(differentiate_block, rows, matrix)
    return d_weights.sum(axis=0).reshape(weight.shape), dx.reshape(x.shape)


def _count_blocks(rows: Array) -> int:
    """A power of two, which divides evenly among the usual numbers of cores."""
    return min(1 << (len(rows) // (2 * _MIN_BLOCK_ROWS)).bit_length(), _BLOCK_LIMIT)


def _run_blocks(function: Callable[[int, slice], object], rows: Array, matrix: Array) -> None:
    count = _count_blocks(rows)

    def run_range(start: int, stop: int) -> None:
        for index in range(start, stop):
            function(index, slice(index * len(rows) // count, (index + 1) * len(rows) // count))

    with one_blas_thread:
        run_parallel(run_range, count, len(rows) * matrix.size // 32)
