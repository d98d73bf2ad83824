"""The CPU kernels, by the names of the plain functions that they replace."""

from .batch_norm import apply_affine, combine_gradients, compute_moments, sum_gradients
from .patches import (
    convolve,
    convolve_depthwise,
    differentiate_convolution,
    differentiate_depthwise,
)

__all__ = [
    "apply_affine",
    "combine_gradients",
    "compute_moments",
    "convolve",
    "convolve_depthwise",
    "differentiate_convolution",
    "differentiate_depthwise",
    "sum_gradients",
]
