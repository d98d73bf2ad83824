"""What a model knows of each English stem: its vector, weight, IDF and class."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from slidewise.core.arrays import Array

from .analyser import PUNCTUATION

SPECIAL = ("<unknown>", "<digit>", "<year>", "<number>", *sorted(PUNCTUATION))
"""The first rows of every vocabulary. They have no vector, and each is a class of its own."""
UNKNOWN, DIGIT, YEAR, NUMBER = range(4)
FULL_STOP = SPECIAL.index(".")
UNKNOWN_IDF = 12.0
CLASS_COUNT = 384

# A byte holds two components, each an odd number from -15 to 15. Vectors and weights are integers
# so that their sums are exact in float32, whatever else is in the batch.
_LEVELS = np.arange(-15, 16, 2, dtype=np.float32)
_PAIRS = np.stack([np.tile(_LEVELS, 16), np.repeat(_LEVELS, 16)], axis=1).view(np.uint64).ravel()
_STEP = 0.335  # in standard deviations: the uniform step that best fits a Gaussian with 16 levels
_SAVED_COLUMNS = {"weights": np.uint8, "rarity": np.float16, "classes": np.uint16}


@dataclass(frozen=True, eq=False)
class Vocabulary:
    stems: Sequence[str]  # SPECIAL, then the rest sorted
    packed: Array  # (stems, dimensions / 2) uint8
    weights: Array  # uint8: a word's weight in the vector of a text; 0 if it has no vector
    idf: Array  # float16: -log(fraction of passages that hold the stem); saved as "rarity"
    classes: Array  # uint16: a common word's own, or else its cluster

    @classmethod
    def create_empty(cls) -> Self:
        """A vocabulary to which every word is unknown."""
        count = len(SPECIAL)
        idf = np.full(count, UNKNOWN_IDF, np.float16)
        idf[[DIGIT, YEAR, NUMBER]] = 4, 6, 8
        zeros = np.zeros(count, np.uint8)
        return cls(SPECIAL, zeros[:, None], zeros, idf, np.arange(count, dtype=np.uint16))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        stems, packed = arrays["stems"].tobytes().decode().split("\n"), arrays["packed"]
        if packed.dtype != np.uint8 or packed.ndim != 2 or len(packed) != len(stems):
            raise ValueError(
                f"vocabulary.packed must be 2-D uint8 with {len(stems)} rows, "
                f"got {packed.dtype} {packed.shape}"
            )
        for name, dtype in _SAVED_COLUMNS.items():
            if arrays[name].dtype != dtype or arrays[name].shape != (len(stems),):
                raise ValueError(
                    f"vocabulary.{name} must be {dtype.__name__} of shape ({len(stems)},), "
                    f"got {arrays[name].dtype} {arrays[name].shape}"
                )
        if tuple(stems[: len(SPECIAL)]) != SPECIAL or arrays["classes"].max() >= CLASS_COUNT:
            raise ValueError(
                f"vocabulary.stems must start with {SPECIAL}, with classes below {CLASS_COUNT}"
            )
        return cls(stems, packed, *(arrays[name] for name in _SAVED_COLUMNS))

    def to_arrays(self) -> dict[str, Array]:
        stems = np.frombuffer("\n".join(self.stems).encode(), np.uint8)
        columns = zip(_SAVED_COLUMNS, (self.weights, self.idf, self.classes), strict=True)
        return {"stems": stems, "packed": self.packed, **dict(columns)}

    @cached_property
    def _row_by_stem(self) -> dict[str, int]:
        return dict(zip(self.stems, range(len(self.stems)), strict=True))

    def find_row(self, stem: str, use_hash_table: bool = False) -> int:
        """The hash table is four times as fast as bisection, but costs 5 ms and 4 MB to build."""
        if stem.isdigit():
            if len(stem) == 4 and stem.startswith(("1", "20")):
                return YEAR
            return DIGIT if len(stem) == 1 else NUMBER
        if use_hash_table:
            return self._row_by_stem.get(stem, UNKNOWN)
        if stem in PUNCTUATION:
            return SPECIAL.index(stem)
        row = bisect_left(self.stems, stem, len(SPECIAL))
        return row if row < len(self.stems) and self.stems[row] == stem else UNKNOWN

    def unpack_vectors(self, rows: Array) -> Array:
        """(*rows.shape, dimensions) integers in float32, of nearly equal norm; or zeros."""
        packed = self.packed.take(rows, axis=0)
        vectors: Array = _PAIRS.take(packed, mode="wrap").view(np.float32)  # skips bounds checks
        vectors[rows < len(SPECIAL)] = 0
        return vectors


def pack_vectors(vectors: Array) -> Array:
    """Quantise to four bits a component. Only the vectors' directions are kept."""
    deviation = np.sqrt(np.mean(vectors**2, axis=1, keepdims=True)) + 1e-12
    levels = np.clip(np.floor(vectors / (deviation * _STEP)) + 8, 0, 15).astype(np.uint8)
    packed: Array = levels[:, 0::2] | levels[:, 1::2] << 4
    return packed


def compute_norms(vectors: Array) -> Array:
    """Along the last axis, and never 0."""
    norms: Array = np.sqrt(np.einsum("...i,...i->...", vectors, vectors)) + 1e-6
    return norms
