"""Random changes to crops' appearance that leave their boxes where they are."""

from functools import cache

import numpy as np

from slidewise.core.arrays import Array

_LUMA = np.array([0.299, 0.587, 0.114])
_NOISE_SIGMAS = 0, 0, 0, 0, 0, 2, 3, 6  # grey levels; usually there is none


def sample_colour_matrices(augmented: Array, rng: np.random.Generator) -> Array:
    """(n, 3, 4): changes of saturation, hue, white balance, contrast and brightness."""
    count = len(augmented)
    saturation = (rng.uniform(0.5, 1.4, count) * (rng.random(count) > 0.07))[:, None, None]
    matrices = (1 - saturation) * _LUMA + saturation * np.eye(3)
    order = np.tile(np.arange(3), (count, 1))
    order = np.where(rng.random((count, 1)) < 0.08, rng.permuted(order, axis=1), order)
    gain = np.exp(rng.uniform(-0.5, 0.3, (count, 1, 1)))
    balance = 1 + rng.uniform(-0.08, 0.08, (count, 3, 1)) * (saturation > 0)
    matrices = np.take_along_axis(matrices, order[..., None], axis=1) * gain * balance
    shift = (1 - gain) * rng.uniform(0, 150, gain.shape) + rng.uniform(-15, 15, gain.shape)
    matrices = np.concatenate([matrices, shift.repeat(3, axis=1)], axis=2)
    return np.where(augmented[:, None, None], matrices, np.eye(3, 4)).astype(np.float32)


@cache
def get_noise_table() -> Array:
    """(choices, 3, n) of sensor noise. The first choice is none."""
    rng = np.random.default_rng(0)
    noise = rng.normal(0, 1, 8192) + rng.normal(0, 0.5, (3, 8192))
    return np.multiply.outer(_NOISE_SIGMAS, noise).astype(np.float32)


def sample_occluders(boxes: Array, rng: np.random.Generator) -> Array:
    """A rectangle over part of each box: shaped like a post, a low wall or a sign."""
    count = len(boxes)
    # Each shape's ranges of width, height, centre x and centre y, as fractions of the box.
    ranges = np.array(
        [
            [(0.15, 0.45), (1.0, 1.6), (0.1, 0.9), (0.3, 0.6)],
            [(1.0, 2.0), (0.2, 0.4), (0.3, 0.7), (0.55, 0.8)],
            [(0.5, 1.2), (0.15, 0.35), (0.0, 1.0), (0.2, 0.8)],
        ]
    )[rng.integers(3, size=count)]
    fractions, sizes = rng.uniform(ranges[..., 0], ranges[..., 1]), boxes[:, 2:] - boxes[:, :2]
    centres, halves = boxes[:, :2] + fractions[:, 2:] * sizes, fractions[:, :2] * sizes / 2
    return np.hstack([centres - halves, centres + halves])
