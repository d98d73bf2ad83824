"""Term vectors learnt from one site, and how well a page fits a query by them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from slidewise.core.arrays import Array

from ...text.vocabulary import compute_norms
from ..storage import forward_index as layout
from ..storage.pages import Analysis
from .query import SiteQuery

VECTOR_SIGNALS = ("site topic", "site title topic", "site label topic", "site label coherence")
"""The query's cosine with the page, with its title and with its closest label; and the page's mean
cosine with its labels, which is low if it covers more than they name."""
LABEL_KINDS = (layout.TITLE, layout.INCOMING_LINK, layout.HEADING)

_IS_LABEL_KIND = np.isin(np.arange(layout.KIND_COUNT), LABEL_KINDS)
_MAX_TOKENS = 4000  # from the start of a page
_KIND_WEIGHTS = np.array([3, 1, 1, 2, 1, 0.5], np.float32)  # by kind of line


@dataclass(frozen=True, eq=False)
class SiteVectors:
    """A text's vector is the sum of its terms', so pages added after training have one too."""

    hashes: Array  # of the terms, sorted
    vectors: Array  # (terms, dimensions) float32, already multiplied by each term's IDF

    def compute_similarities(self, query: SiteQuery, analyses: Sequence[Analysis]) -> Array:
        """(pages, VECTOR_SIGNALS)."""
        weights = {
            layout.hash_term(term): weight
            for word in query.words
            for term, weight in word.term_weights.items()
        }
        hashes, counts = np.array([*weights], layout.CODE), np.array([*weights.values()])
        query_vector = _normalise_rows(self._embed_terms(hashes, counts).sum(axis=0))
        return np.array([self._compare_page(query_vector, analysis) for analysis in analyses])

    def _compare_page(self, query_vector: Array, analysis: Analysis) -> Array:
        hashes, lines, kinds = read_tokens(analysis)
        if not (in_label := _IS_LABEL_KIND[kinds]).any():
            return np.full(len(VECTOR_SIGNALS), np.nan)
        terms, inverse = np.unique(hashes, return_inverse=True)
        counts = np.log1p(np.bincount(inverse, _KIND_WEIGHTS[kinds]))
        page_vector = _normalise_rows(self._embed_terms(terms, counts).sum(axis=0))
        starts = np.flatnonzero(np.diff(lines[in_label], prepend=-1))
        labels = _normalise_rows(np.add.reduceat(self._embed_terms(hashes[in_label], 1), starts))
        cosines = labels @ query_vector  # the first is the title's, if the page has one
        coherence = np.mean(labels @ page_vector)
        return np.array([page_vector @ query_vector, cosines[0], cosines.max(), coherence])

    def _embed_terms(self, hashes: Array, counts: Array | int) -> Array:
        """Each term's vector times its count; zeros for an unknown term."""
        rows = np.minimum(self.hashes.searchsorted(hashes), len(self.hashes) - 1)
        vectors: Array = self.vectors.take(rows, axis=0)
        vectors *= (counts * (self.hashes[rows] == hashes)).astype(np.float32)[:, None]
        return vectors


def read_tokens(analysis: Analysis) -> tuple[Array, Array, Array]:
    """The page's first tokens: each one's term hash, line index and kind of line."""
    hashes = np.frombuffer(analysis.codes, layout.CODE)[:_MAX_TOKENS] >> layout.TERM_SHIFT
    table = np.frombuffer(analysis.lines, layout.LINE)
    lines = np.cumsum(hashes == layout.SEPARATOR_CODE, dtype=np.int32)[hashes > 0]
    return hashes[hashes > 0], lines, table["kind"][lines]


def _normalise_rows(vectors: Array) -> Array:
    return np.asarray(vectors / compute_norms(vectors)[..., None])
