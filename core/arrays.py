"""The array type that every signature uses. Shapes and dtypes are given in docstrings."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Array = NDArray[Any]


def convert_to_float(values: ArrayLike) -> Array:
    """`values` as an array. Floating-point dtypes are preserved, and others become float64."""
    array = np.asarray(values)
    return array if array.dtype.kind == "f" else array.astype(np.float64)
