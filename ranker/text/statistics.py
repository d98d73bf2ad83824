"""Inverse document frequencies: of a language in general, and of a user's collection."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Self
from zlib import crc32

import numpy as np
from safetensors import safe_open

from slidewise.core.arrays import Array

from ..pages.page import Page
from .analyser import extract_terms
from .languages import AUTO, detect_page_language
from .vocabulary import UNKNOWN_IDF

TYPICAL_LENGTH = 100.0  # tokens, in the passages that the matcher learnt from
LANGUAGE_TABLES = Path(__file__).parents[1] / "models/languages.safetensors"
IDF_STEPS = 20  # a language table stores IDF * IDF_STEPS as uint8
_PRIOR_PAGES = 50  # the general IDF has the weight of this many of the user's pages


def hash_terms(terms: Iterable[str]) -> Array:
    """The keys of saved frequencies: CRC-32s, of which a collision only merges two counts."""
    return np.array([crc32(term.encode(errors="replace")) or 1 for term in terms], np.uint32)


@dataclass(frozen=True, eq=False)
class TermStatistics:
    """A collection's document frequencies. Scoring never changes them."""

    page_count: int = 0
    mean_length: float = TYPICAL_LENGTH
    hashes: Array = field(default_factory=lambda: np.zeros(0, np.uint32))  # sorted
    frequencies: Array = field(default_factory=lambda: np.zeros(0, np.uint32))

    @classmethod
    def from_frequencies(cls, page_count: int, frequencies: Mapping[str, int]) -> Self:
        """`frequencies` is the number of pages that hold each term. A query's terms suffice."""
        hashes, indices = np.unique(hash_terms(frequencies), return_index=True)
        counts = np.fromiter(frequencies.values(), np.uint32, len(frequencies))
        return cls(page_count, TYPICAL_LENGTH, hashes, counts[indices])

    @classmethod
    def from_pages(cls, pages: Iterable[Page], language: str) -> Self:
        frequencies: Counter[str] = Counter()
        page_count = 0
        for page in pages:
            page_language = detect_page_language(page) if language == AUTO else language
            chunks = " ".join({*page.title.split(), *page.text.split()})
            frequencies.update(set(extract_terms(chunks, page_language, aliases=True)))
            page_count += 1
        return cls.from_frequencies(page_count, frequencies)

    def compute_idf(self, terms: Sequence[str], general_idf: Array) -> Array:
        """Each term's IDF in the collection, smoothed toward `general_idf`."""
        if not len(self.hashes):
            return np.asarray(general_idf.clip(0.05, 14))
        counts = _look_up_terms(self.hashes, self.frequencies, terms, 0)
        rates = (counts + _PRIOR_PAGES * np.exp(-general_idf)) / (self.page_count + _PRIOR_PAGES)
        return np.asarray(np.clip(-np.log(rates), 0.05, 14))


def get_language_idf(terms: Sequence[str], language: str) -> Array:
    """Each term's IDF in general text. Without a table for `language`, longer terms are rarer."""
    if (table := _load_language_table(language)) is None:
        return np.array([min(1.5 * len(term), UNKNOWN_IDF) for term in terms])
    return _look_up_terms(*table, terms, UNKNOWN_IDF * IDF_STEPS) / IDF_STEPS


def _look_up_terms(hashes: Array, values: Array, terms: Sequence[str], default: float) -> Array:
    keys = hash_terms(terms)
    indices = np.minimum(np.searchsorted(hashes, keys), len(hashes) - 1)
    return np.where(hashes[indices] == keys, values[indices].astype(np.float64), default)


@cache
def _load_language_table(language: str) -> tuple[Array, Array] | None:
    with safe_open(LANGUAGE_TABLES, "numpy") as file:
        if f"{language}.hashes" not in list(file.keys()):
            return None
        return file.get_tensor(f"{language}.hashes"), file.get_tensor(f"{language}.idf")
