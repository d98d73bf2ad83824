"""Conversion and validation of the arrays that callers pass. Each error names the row at fault."""

import math
import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array
from ..errors import InputError
from .conventions import warn_of_column_vector

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def convert_to_array(values: Any, name: str, *, keep_times: bool = False) -> Array:
    """An array in which masked entries are NaN or None, and times are float seconds.

    `keep_times` preserves their dtype if none is missing.
    """
    if values is None:
        raise InputError(f"this estimator requires {name} to be passed, but the target y is None")
    try:
        array = np.atleast_1d(np.asarray(values))
    except ValueError as error:
        raise InputError(f"{name} must have rows of equal length ({error})") from error
    if array.dtype.kind in "US" and isinstance(values, list | tuple):
        array = np.array(values, object)  # NumPy would convert a NaN among strings to "nan"
    if array.dtype.kind == "c":
        raise InputError(f"Complex data not supported: {name} must hold real numbers")
    if array.dtype.kind in "mM" and not (keep_times and not np.isnat(array).any()):
        offsets = array - np.datetime64(0, "s") if array.dtype.kind == "M" else array
        array = offsets / np.timedelta64(1, "s")
    if np.ma.is_masked(values):
        missing: Any = np.nan if array.dtype.kind in "biuf" else None
        array = np.where(np.ma.getmaskarray(values), missing, array)
    return array


def is_missing(value: object) -> bool:
    """Whether `value` is None, NaN, NaT or pandas' NA."""
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def format_cell(value: object) -> str:
    """A cell as text: "" if it is missing, and the same for 3 and 3.0. Times become seconds."""
    match value:
        case str() if _ISO_DATE.match(value):
            with suppress(ValueError):
                return format_cell(datetime.fromisoformat(value.strip()))
            return value.strip()
        case str():
            return value.strip()
        case bytes():
            return value.decode(errors="replace").strip()
        case _ if is_missing(value):
            return ""
        case datetime():
            return format_cell(value.replace(tzinfo=value.tzinfo or UTC).timestamp())
        case date():
            return format_cell(datetime.combine(value, datetime.min.time()))
        case timedelta():
            return format_cell(value.total_seconds())
        case bool() | np.bool_():
            return str(int(value))
    return str(value).removesuffix(".0")


def check_finite(array: Array, name: str, *, allow_nan: bool = False) -> None:
    is_invalid = np.isinf(array) if allow_nan else ~np.isfinite(array)
    if is_invalid.any():
        index = tuple(np.argwhere(is_invalid)[0])
        value = "NaN" if math.isnan(array[index]) else array[index]
        column = f", column {index[1]}" if len(index) == 2 else ""
        raise InputError(f"{name} is {value} in row {index[0]}{column}; fill in or drop such rows")


def read_numbers(values: ArrayLike, row_count: int, name: str) -> Array:
    """A finite float64 array with `row_count` rows."""
    array = _check_row_count(convert_to_array(values, name), row_count, name)
    try:
        if array.dtype.kind == "O":
            array = np.vectorize(lambda value: float(format_cell(value) or "nan"))(array)
        array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold real numbers ({error})") from error
    check_finite(array, name)
    return array


def read_labels(y: ArrayLike, row_count: int) -> Array:
    """One class label for each row: strings, bytes, integers or booleans."""
    labels = _check_row_count(convert_to_array(y, "y", keep_times=True), row_count, "y")
    if labels.shape[1:] == (1,):
        warn_of_column_vector()
    elif labels.ndim != 1:
        raise InputError(
            f"y must hold one label a row, got shape {labels.shape}; "
            "for one-hot rows, pass y.argmax(axis=1)"
        )
    labels = labels.ravel()
    if labels.dtype.kind in "OT":
        for row, label in enumerate(values := labels.tolist()):
            if is_missing(label):
                raise InputError(f"y has no label in row {row}; fill in or drop such rows")
        labels = np.array(values)
    if labels.dtype.kind == "f" and (read_numbers(labels, row_count, "y") % 1).any():
        raise InputError("y holds continuous values, expected class labels; use a Regressor")
    return labels


def read_weights(sample_weight: ArrayLike | None, row_count: int) -> Array | None:
    if sample_weight is None:
        return None
    weights = read_numbers(sample_weight, row_count, "sample_weight")
    if weights.ndim != 1 or (weights < 0).any() or not weights.any():
        raise InputError("sample_weight must be one number a row, none negative and not all zero")
    return weights


def _check_row_count(values: Array, row_count: int, name: str) -> Array:
    if len(values) != row_count or not row_count:
        raise InputError(
            f"x has {row_count} rows and {name} has {len(values)}; expected equal counts above 0"
        )
    return values
