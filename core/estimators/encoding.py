"""From a data frame, array or sparse matrix to numeric features, in which NaN is missing."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from ..arrays import Array
from ..errors import InputError
from ..storage.numbers import parse_number
from .inputs import check_finite, convert_to_array, format_cell

MAX_CATEGORIES = 100  # of one column; rarer ones are encoded as all zeros
_MISSING_MARKERS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "."}
_NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?")
_MIN_NUMERIC_FRACTION = 0.9  # of a text column's distinct values, for it to be numeric


@dataclass(frozen=True)
class Table:
    """The caller's `x`: a numeric `matrix` (dense, or CSR), or else `columns` of any dtype."""

    shape: tuple[int, ...]
    names: list[str] | None = None
    matrix: Any = None
    columns: list[Array] = field(default_factory=list)
    categorical: frozenset[int] = frozenset()  # columns that the frame declares as categories


def read_table(x: Any, names: list[str] | None = None) -> Table:
    """With `names`, select those columns of a data frame, in that order."""
    if hasattr(x, "tocsr"):
        return Table(_check_shape(x.shape), matrix=x.tocsr())
    if hasattr(x, "columns") and hasattr(x, "dtypes"):
        return _read_frame(x, names)
    array = convert_to_array(x, "x")
    if array.dtype.kind in "biuf":
        return Table(_check_shape(array.shape), matrix=array)
    if array.ndim > 2:
        raise InputError(f"x of shape {array.shape} must hold numbers, got dtype {array.dtype}")
    return Table(_check_shape(array.shape), columns=list(array.T))


@dataclass(frozen=True)
class Encoder:
    """One-hot encodes categories, and appends an indicator for each column that had gaps."""

    shape: tuple[int, ...]  # of one row
    names: list[str] | None = None
    categories: dict[int, list[str]] = field(default_factory=dict)  # by column index
    indicators: list[int] = field(default_factory=list)  # indices of encoded features

    @classmethod
    def fit_transform(cls, table: Table) -> tuple[Self, Array]:
        categories = {}
        for index, column in enumerate(table.columns):
            if index in table.categorical or column.dtype.kind not in "biuf":
                counts = Counter(map(format_cell, column.tolist()))
                if index in table.categorical or not _is_numeric(counts):
                    categories[index] = _select_categories(counts)
        encoder = cls(table.shape[1:], table.names, categories)
        features = encoder._encode_columns(table)
        if not features.shape[1]:
            raise InputError("x has no usable feature: its columns hold text that never repeats")
        if isinstance(features, np.ndarray) and features.ndim == 2:
            encoder.indicators.extend(np.flatnonzero(np.isnan(features).any(axis=0)).tolist())
        return encoder, encoder._append_indicators(features)

    def transform(self, x: Any, model_name: str) -> Array:
        table = read_table(x, self.names)
        if table.shape[1:] != self.shape:
            actual, expected = ("x".join(map(str, s)) for s in (table.shape[1:], self.shape))
            raise InputError(
                f"X has {actual} features, but {model_name} is expecting {expected} features as "
                "input; pass the columns that were fitted"
            )
        return self._append_indicators(self._encode_columns(table))

    def list_feature_names(self) -> list[str]:
        names: list[str] = []
        for index, name in enumerate(self.names or (f"x{i}" for i in range(self.shape[0]))):
            categories = self.categories.get(index)
            names += [name] if categories is None else [f"{name}={c}" for c in categories]
        return [*names, *(f"{names[index]} is missing" for index in self.indicators)]

    def _encode_columns(self, table: Table) -> Array:
        features: Any = table.matrix
        if hasattr(features, "tocsr") and (self.categories or self.indicators):
            features = features.toarray()
        if features is None or self.categories:
            features = np.column_stack(list(self._iterate_blocks(table.columns or features.T)))
        elif hasattr(features, "tocsr"):
            if (invalid := np.flatnonzero(np.isinf(features.data))).size:
                row = np.searchsorted(features.indptr, invalid[0], "right") - 1
                raise InputError(f"x is infinite in row {row}; fill in or drop such rows")
        else:
            check_finite(features, "x", allow_nan=True)
        result: Array = features.astype(np.result_type(features.dtype, np.float32), copy=False)
        return result

    def _iterate_blocks(self, columns: Any) -> Iterator[Array]:
        for index, column in enumerate(columns):
            name = f"column {self.names[index]!r}" if self.names else f"column {index}"
            if index in self.categories:
                codes = {category: code for code, category in enumerate(self.categories[index])}
                indices = np.array([codes.get(format_cell(v), -1) for v in column.tolist()], int)
                yield indices[:, None] == np.arange(len(codes))
            else:
                numbers = column if column.dtype.kind in "biuf" else _parse_column(column, name)
                check_finite(numbers, f"{name} of x", allow_nan=True)
                yield numbers

    def _append_indicators(self, features: Array) -> Array:
        if not self.indicators:
            return features
        return np.column_stack([features, np.isnan(features[:, self.indicators])])


def _read_frame(frame: Any, names: list[str] | None) -> Table:
    labels = list(frame.columns)
    if repeated := [label for label, count in Counter(labels).items() if count > 1]:
        raise InputError(f"x has more than one column named {repeated[0]!r}; rename or drop one")
    is_named = all(isinstance(label, str) for label in labels)
    if names and is_named:
        if absent := sorted(set(names) - set(labels)):
            raise InputError(f"x lacks the fitted columns {absent}; it has {labels}")
        labels = names
    series = [frame[label] for label in labels]
    return Table(
        _check_shape((len(frame), len(labels))),
        labels if is_named else None,
        columns=[convert_to_array(column.to_numpy(), "x") for column in series],
        categorical=frozenset(
            index
            for index, column in enumerate(series)
            if str(column.dtype).lower().startswith(("categor", "enum"))
        ),
    )


def _check_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    if len(shape) < 2:
        raise InputError(
            f"x must have the shape (rows, features), got {shape}. Reshape your data: "
            "x.reshape(-1, 1) for one feature, or x.reshape(1, -1) for one row"
        )
    if 0 in shape[1:]:
        raise InputError(f"x has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
    return shape


def _is_numeric(counts: Counter[str]) -> bool:
    """Whether a text column holds numbers. A few other values are then errors, not categories."""
    cells = [cell for cell in counts if cell.lower() not in _MISSING_MARKERS]
    numeric_count = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
    return numeric_count >= _MIN_NUMERIC_FRACTION * len(cells)


def _select_categories(counts: Counter[str]) -> list[str]:
    """The most frequent values. In a column of identifiers, those that occur once are excluded."""
    min_count = 2 if len(counts) > counts.total() / 4 and len(counts) > 10 else 1
    ranked = sorted((c for c in counts if counts[c] >= min_count), key=lambda c: (-counts[c], c))
    return sorted(ranked[:MAX_CATEGORIES])


def _parse_column(column: Array, name: str) -> Array:
    numbers = np.full(len(column), np.nan)
    for row, cell in enumerate(map(format_cell, column.tolist())):
        if cell.lower() not in _MISSING_MARKERS:
            try:
                numbers[row] = parse_number(cell)
            except ValueError as error:
                raise InputError(
                    f"{name} of x holds numbers, but in row {row}: {error}; "
                    "fix that cell, or give the column a categorical dtype"
                ) from error
    return numbers
