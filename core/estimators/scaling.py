"""Feature standardisation that gives dense and sparse matrices the same values."""

from typing import Any

import numpy as np

from ..arrays import Array
from ..layers import Standardise

_SPARSE_DENSITY = 0.1  # a feature with fewer non-zero values than this fraction is not centred
_DENSE_VALUES = 1 << 22  # a sparse matrix of at most this size is faster as a dense one
_ROUNDING_ULPS = 4  # a feature whose deviation is within this many ulps of its mean is constant


def create_scaler(feature_count: int) -> Standardise:
    """An identity scaler in float64, which preserves small differences between timestamps."""
    return Standardise(feature_count).astype(np.float64)


def fit_scaler(x: Any) -> Standardise:
    """Mean 0 and variance 1 for each feature, or each channel of a grid, ignoring NaN.

    A feature that is mostly zero is only divided by the root mean square of its other values:
    centring would make it dense, and its small variance would inflate rare values.
    """
    scaler = create_scaler(x.shape[-1])
    # The second term bounds the rounding error of the mean itself.
    tolerance = _ROUNDING_ULPS * np.finfo(x.dtype).eps + x.shape[0] * np.finfo(np.float64).eps / 4
    if isinstance(x, np.ndarray):
        rows = x.reshape(-1, x.shape[-1])
        mean = rows.mean(axis=0, dtype=np.float64)
        if np.isnan(mean).any():
            is_missing = np.isnan(rows)
            mean = np.nansum(rows, 0, np.float64) / np.maximum((~is_missing).sum(axis=0), 1)
            rows = np.where(is_missing, mean, rows)
        density = np.count_nonzero(rows, axis=0) / len(rows)
        centred = rows - mean
        deviation = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(rows))
    else:
        x = _zero_missing_values(x)
        density = np.bincount(x.indices, x.data != 0, x.shape[1]) / x.shape[0]
        mean = np.bincount(x.indices, x.data, x.shape[1]) / x.shape[0]
        squares = np.bincount(x.indices, (x.data - mean[x.indices]) ** 2, x.shape[1])
        implicit_zero_count = x.shape[0] - np.bincount(x.indices, minlength=x.shape[1])
        deviation = np.sqrt((squares + implicit_zero_count * mean**2) / x.shape[0])
    is_sparse = (density > 0) & (density < _SPARSE_DENSITY)
    deviation[is_sparse] = np.hypot(mean, deviation)[is_sparse] / np.sqrt(density[is_sparse])
    mean[is_sparse] = 0
    is_constant = deviation <= tolerance * np.abs(mean)
    scaler.mean[:], scaler.deviation[:] = mean, np.where(is_constant, 1, deviation)
    return scaler


def scale_features(scaler: Standardise, x: Any, *, allow_sparse: bool = True) -> Array:
    """The float32 inputs of the network. A missing value becomes 0, the feature's centre."""
    scaled: Any
    if isinstance(x, np.ndarray):
        centred = x - scaler.mean
        scaled = np.divide(centred, scaler.deviation, out=centred).astype(np.float32, order="C")
        scaled[np.isnan(scaled)] = 0
    elif not allow_sparse or x.shape[0] * x.shape[1] <= _DENSE_VALUES:
        scaled = scale_features(scaler, _zero_missing_values(x).toarray())
    else:
        from scipy.sparse import csr_array

        means = csr_array(np.ones((x.shape[0], 1))) @ csr_array(scaler.mean[None])
        scaled = csr_array(_zero_missing_values(x)) - means
        scaled.data = (scaled.data / scaler.deviation[scaled.indices]).astype(np.float32)
    result: Array = scaled
    return result


def _zero_missing_values(x: Any) -> Any:
    """A float64 copy of a CSR matrix, in which NaN is 0 and each entry is stored once."""
    x = x.astype(np.float64)
    x.sum_duplicates()
    x.data[np.isnan(x.data)] = 0
    return x
