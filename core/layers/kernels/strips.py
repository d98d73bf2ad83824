"""Products with a grid's patch matrix P, one strip of rows at a time.

A strip is padded in a buffer that stays in the cache. P is never built: its entry (i, j) is that
buffer's element `starts[i] + within[j]`. Results are the same on any number of threads.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ..geometry import Pair
from .jit import compile_kernel
from .products import TILE_COLUMNS, TILE_ROWS, add_product
from .threads import run_parallel

type Taps = tuple[tuple[int, ...], tuple[int, ...]]  # output (i, j) reads (i, j) * stride + these

_STRIP_SIZE = 1 << 15  # elements of input and output, without the rows that strips share
_MIN_STRIP_ROWS = 4
_PARTIAL_SUM_COUNT = 8


class _Layout(NamedTuple):
    """How each strip of one image maps to the buffer, and to the output."""

    buffer_shape: tuple[int, int]  # rows, and elements in a row
    top: int  # the input row of the first strip's first row; negative in the padding
    left: int  # likewise, in elements
    stride: int
    strip_rows: int  # of output
    output_size: Pair
    strip_count: int
    starts: Array
    within: Array
    depthwise: bool


def multiply_patches(
    x: Array,
    taps: Taps,
    stride: int,
    matrix: Array,
    depthwise: bool,
    out: Array,
    phase: Pair = (0, 0),
    step: int = 1,
) -> None:
    """Write P @ matrix to the cells `out[:, phase[0]::step, phase[1]::step]`."""
    size = tuple(len(range(phase[axis], out.shape[1 + axis], step)) for axis in (0, 1))
    layout = _create_layout(x.shape[3], out.shape[3], size, taps, stride, depthwise, False)
    right = _allocate_tiles(len(matrix), matrix.shape[1], x)
    right[: len(matrix), : matrix.shape[1]] = matrix
    x = np.ascontiguousarray(x)

    def run_range(start: int, stop: int) -> None:
        buffers = _allocate_buffers(layout, x, out.shape[3])
        _multiply_strips(x, layout, right, out, phase, step, *buffers, start, stop)

    work = out.size // step**2 * len(matrix) // (8 if depthwise else 32)
    run_parallel(run_range, len(x) * layout.strip_count, work)


def multiply_transposed_patches(
    x: Array, taps: Taps, stride: int, grad: Array, depthwise: bool
) -> Array:
    """P' @ grad, with a row for each tap and input; if `depthwise`, for each tap alone."""
    width = grad.shape[3]
    layout = _create_layout(x.shape[3], width, grad.shape[1:3], taps, stride, depthwise, True)
    row_count = len(taps[0]) * len(taps[1]) * (1 if depthwise else x.shape[3])
    x, grad = np.ascontiguousarray(x), np.ascontiguousarray(grad)
    total = len(x) * layout.strip_count
    sums = [_allocate_tiles(row_count, width, x) for _ in range(min(_PARTIAL_SUM_COUNT, total))]

    def run_range(start: int, stop: int) -> None:
        buffers = _allocate_buffers(layout, x, width)
        for index in range(start, stop):
            bounds = total * index // len(sums), total * (index + 1) // len(sums)
            _accumulate_strips(x, layout, grad, sums[index], *buffers, *bounds)

    run_parallel(run_range, len(sums), grad.size * row_count // (8 if depthwise else 32))
    return sum(sums[1:], sums[0])[:row_count, :width]


@lru_cache(maxsize=256)  # every batch of a run needs the same ones
def _create_layout(
    inputs: int,
    outputs: int,
    size: Pair,
    taps: Taps,
    stride: int,
    depthwise: bool,
    transposed: bool,
) -> _Layout:
    down, across = (np.array(offsets, np.intp) for offsets in taps)
    top, left = int(down.min(initial=0)), int(across.min(initial=0))
    row_size = max(size[1], 1) * (inputs * stride**2 + outputs)
    strip_count = max(-(-size[0] // max(_STRIP_SIZE // row_size, _MIN_STRIP_ROWS)), 1)
    strip_rows = -(-size[0] // strip_count)
    height = strip_rows * stride + int(down.max(initial=0)) - top
    # A depthwise tile may read past the last cell's channels.
    width = (size[1] * stride + int(across.max(initial=0)) - left) * inputs + 2 * TILE_COLUMNS

    def list_offsets(rows: Array, columns: Array, channel_count: int, is_tiled: bool) -> Array:
        cells = np.add.outer(rows * width, columns * inputs)
        offsets = np.add.outer(cells, np.arange(channel_count)).ravel()
        return np.pad(offsets, (0, -len(offsets) % TILE_ROWS * is_tiled))

    starts = list_offsets(stride * np.arange(strip_rows), stride * np.arange(size[1]), 1, True)
    within = list_offsets(down - top, across - left, 1 if depthwise else inputs, transposed)
    geometry = (height, width), top, left * inputs, stride, strip_rows, size, strip_count
    return _Layout(*geometry, starts, within, depthwise)


def _allocate_tiles(row_count: int, column_count: int, like: Array) -> Array:
    """Zeros for whole tiles."""
    shape = row_count + -row_count % TILE_ROWS, column_count + -column_count % TILE_COLUMNS
    return _allocate_aligned(shape, like)


def _allocate_buffers(layout: _Layout, x: Array, outputs: int) -> tuple[Array, Array]:
    """For one strip's padded input, and for its output cells."""
    return _allocate_aligned(layout.buffer_shape, x), _allocate_tiles(
        len(layout.starts), outputs, x
    )


def _allocate_aligned(shape: Pair, like: Array) -> Array:
    """A matrix of zeros that starts on a cache line, so that no vector straddles two."""
    size = shape[0] * shape[1]
    memory = np.zeros(size + 16, like.dtype)
    skip = -memory.ctypes.data % 64 // like.itemsize
    return memory[skip : skip + size].reshape(shape)


@compile_kernel()
def _copy_values(source: Array, target: Array) -> None:
    """Numba vectorises this loop, but not a slice assignment."""
    for i in range(min(len(source), len(target))):
        target[i] = source[i]


@compile_kernel()
def _load_strip(x: Array, layout: _Layout, index: int, buffer: Array) -> tuple[int, int, int]:
    """Copy strip `index` to `buffer`. Returns its image, first output row and output row count."""
    image, first = index // layout.strip_count, index % layout.strip_count * layout.strip_rows
    for row in range(len(buffer)):
        source_row = first * layout.stride + layout.top + row
        if 0 <= source_row < x.shape[1]:
            _copy_values(x[image, source_row].reshape(-1), buffer[row, -layout.left :])
        else:
            buffer[row] = 0
    return image, first, max(min(layout.strip_rows, layout.output_size[0] - first), 0)


@compile_kernel()
def _multiply_strips(
    x: Array,
    layout: _Layout,
    right: Array,
    out: Array,
    phase: Pair,
    step: int,
    buffer: Array,
    cells: Array,
    start: int,
    stop: int,
) -> None:
    column_count = layout.output_size[1]
    for index in range(start, stop):
        image, first, row_count = _load_strip(x, layout, index, buffer)
        cells.reshape(-1)[:] = 0
        add_product(
            buffer.reshape(-1), layout.starts, layout.within, right, cells, layout.depthwise
        )
        for row in range(row_count):
            target = out[image, (first + row) * step + phase[0]]
            if step == 1 and cells.shape[1] == out.shape[3]:
                _copy_values(cells[row * column_count :].reshape(-1), target.reshape(-1))
                continue
            for column in range(column_count):
                _copy_values(cells[row * column_count + column], target[column * step + phase[1]])


@compile_kernel()
def _accumulate_strips(
    x: Array,
    layout: _Layout,
    grad: Array,
    total: Array,
    buffer: Array,
    cells: Array,
    start: int,
    stop: int,
) -> None:
    for index in range(start, stop):
        image, first, row_count = _load_strip(x, layout, index, buffer)
        right = grad[image, first : first + row_count].reshape(-1, grad.shape[3])
        starts = layout.starts[: len(right)]
        if cells.shape[1] > grad.shape[3]:
            cells[: len(right), : grad.shape[3]] = right
            right = cells
        # Swapping the two lists of offsets transposes P.
        add_product(buffer.reshape(-1), layout.within, starts, right, total, layout.depthwise)
