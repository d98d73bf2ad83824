"""Which input cells each output cell of a convolution reads."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..arrays import Array

type Pair = tuple[int, int]  # along height, along width


@dataclass(frozen=True)
class Geometry:
    """Output (i, j) reads input (i, j) * stride - padding + tap * dilation, for each tap."""

    size: Pair
    stride: int
    dilation: Pair
    padding: Pair

    @property
    def is_pointwise(self) -> bool:
        return (self.size, self.stride, self.padding) == ((1, 1), 1, (0, 0))

    def get_output_size(self, height: int, width: int) -> Pair:
        rows, columns = (
            (side + 2 * pad - dilation * (size - 1) - 1) // self.stride + 1
            for side, pad, dilation, size in zip(
                (height, width), self.padding, self.dilation, self.size, strict=True
            )
        )
        return rows, columns

    def pad_grid(self, x: Array) -> Array:
        return np.pad(x, [(0, 0), *((side, side) for side in self.padding), (0, 0)])

    def crop_padding(self, padded: Array) -> Array:
        top, left = self.padding
        return padded[:, top : padded.shape[1] - top, left : padded.shape[2] - left]

    def iterate_taps(self, padded: Array) -> Iterator[tuple[Pair, Array]]:
        """Each tap, with a view of the cell that it reads for every output cell."""
        rows, columns = self.get_output_size(*self.crop_padding(padded).shape[1:3])
        for i, j in np.ndindex(self.size):
            view = padded[
                :, i * self.dilation[0] :: self.stride, j * self.dilation[1] :: self.stride
            ]
            yield (i, j), view[:, :rows, :columns]
