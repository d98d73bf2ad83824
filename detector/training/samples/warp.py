"""Cropping, scaling, rotating, recolouring and adding noise, in one compiled pass.

Done a step at a time in Pillow, these take a quarter of the training time.
"""

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.layers.kernels.jit import compile_kernel

from ...network.window import PADDING_VALUE

_F = np.float32


@compile_kernel(fastmath=True)
def warp_crop(source: Array, transform: Array, colour: Array, noise: Array, out: Array) -> None:
    """out[y, x] = colour @ (*source[v, u], 1) + noise[y, x], where (u, v) = transform @ (x, y, 1).

    `source` and `out` are uint8 (height, width, 3); `transform` is (2, 3) and `colour` (3, 4).
    Coordinates measure from the corner of the first pixel. Sampling is bilinear, and gives
    PADDING_VALUE outside the source. `noise` is (3, n), and is read from a new start on each row.
    """
    rows, columns = out.shape[:2]
    height, width = source.shape[:2]
    flat = source.reshape(-1)
    # Each loop below does one thing to a whole row, so that all but the gather are vectorised.
    offsets, right_steps, down_steps = np.empty((3, columns), np.uint32)
    across, down, inside = np.empty((3, columns), _F)
    corners = np.empty((12, columns), np.uint8)
    sampled, painted = np.empty((3, columns), _F), np.empty((3, columns), np.uint8)
    du, dv = _F(transform[0, 0]), _F(transform[1, 0])
    for y in range(rows):
        u0 = _F(du * 0.5 + transform[0, 1] * (y + 0.5) + transform[0, 2])
        v0 = _F(dv * 0.5 + transform[1, 1] * (y + 0.5) + transform[1, 2])
        for x in range(columns):
            u, v = u0 + du * _F(x), v0 + dv * _F(x)
            inside[x] = (u >= 0) & (u <= _F(width)) & (v >= 0) & (v <= _F(height))
            u = min(max(u - _F(0.5), _F(0)), _F(width - 1))
            v = min(max(v - _F(0.5), _F(0)), _F(height - 1))
            column, row = np.int32(u), np.int32(v)
            across[x], down[x] = u - _F(column), v - _F(row)
            offsets[x] = 3 * (row * width + column)
            right_steps[x], down_steps[x] = 3 * (column < width - 1), 3 * width * (row < height - 1)
        for x in range(columns):
            first, right, lower = offsets[x], right_steps[x], down_steps[x]
            for c in range(3):
                i = np.uint64(first + c)
                corners[c, x], corners[3 + c, x] = flat[i], flat[i + right]
                corners[6 + c, x], corners[9 + c, x] = flat[i + lower], flat[i + lower + right]
        for c in range(3):
            for x in range(columns):
                upper = _F(corners[c, x]) + across[x] * (_F(corners[3 + c, x]) - _F(corners[c, x]))
                left = _F(corners[6 + c, x])
                under = left + across[x] * (_F(corners[9 + c, x]) - left)
                sampled[c, x] = upper + down[x] * (under - upper)
        for c in range(3):
            red, green, blue, shift = colour[c]
            row_noise = noise[c, y * 997 % (noise.shape[1] - columns) :]
            for x in range(columns):
                value = red * sampled[0, x] + green * sampled[1, x] + blue * sampled[2, x]
                value = min(max(value + shift + row_noise[x] + _F(0.5), _F(0)), _F(255))
                painted[c, x] = value if inside[x] else _F(PADDING_VALUE)
        line = out[y]
        for x in range(columns):
            line[x, 0], line[x, 1], line[x, 2] = painted[0, x], painted[1, x], painted[2, x]


@compile_kernel()
def warp_crops(
    buffer: Array,
    sources: Array,
    transforms: Array,
    colours: Array,
    noises: Array,
    noise_indices: Array,
    mosaic_indices: Array,
    areas: Array,
    mosaics: Array,
    start: int,
    stop: int,
) -> None:
    """`warp_crop` for the crops of mosaics start to stop. A source is offset, width and height."""
    for i in range(len(sources)):
        if start <= mosaic_indices[i] < stop:
            offset, width, height = sources[i]
            source = buffer[offset : offset + 3 * width * height].reshape(height, width, 3)
            x0, y0, x1, y1 = areas[i]
            out = mosaics[mosaic_indices[i], y0:y1, x0:x1]
            warp_crop(source, transforms[i], colours[i], noises[noise_indices[i]], out)
