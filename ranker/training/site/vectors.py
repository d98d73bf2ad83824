"""Learning a site's word vectors from its own titles, headings and link texts.

Each such label is a query whose answer is the page that it names. The vectors start from a
truncated SVD of the pages' TF-IDF matrix, and then learn to match each label to its page's body
rather than to the other pages of the batch.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array

from slidewise.core.arrays import Array
from slidewise.core.layers import Module, Parameter
from slidewise.core.losses import cross_entropy

from ...search.index import compute_idf
from ...search.querying.site_vectors import LABEL_KINDS, SiteVectors, read_tokens
from ...search.storage import forward_index as layout
from ...search.storage.pages import Analysis

MAX_SITE_TERMS = 40_000  # the most frequent terms, which get a vector
DIMENSIONS = 128

_POWER_ITERATIONS = 2
_LOGIT_SCALE = 10
_MAX_HELD_OUT_LABELS = 300
_TERM_DROPOUT = 0.3  # of a label's terms


class SiteText(NamedTuple):
    hashes: Array  # of the terms, sorted
    idf: Array
    bodies: csr_array  # (pages, terms): TF-IDF, each row of length 1
    labels: csr_array  # (labels, terms): IDF
    label_pages: Array


def collect_site_text(analyses: Iterable[Analysis]) -> SiteText:
    tokens = list(map(read_tokens, analyses))
    page_terms = np.concatenate([np.unique(hashes) for hashes, _, _ in tokens])
    hashes, frequencies = np.unique(page_terms, return_counts=True)
    kept = np.sort(np.argsort(-frequencies, kind="stable")[:MAX_SITE_TERMS])
    hashes, idf = hashes[kept], compute_idf(frequencies[kept], len(tokens)).astype(np.float32)

    body_rows, label_rows, label_pages = [], [], []
    for page, (page_hashes, lines, kinds) in enumerate(tokens):
        terms = np.minimum(hashes.searchsorted(page_hashes), len(hashes) - 1)
        is_known = hashes[terms] == page_hashes
        body_rows.append(terms[is_known & (kinds >= layout.BODY)])
        in_label = is_known & np.isin(kinds, LABEL_KINDS)
        labels = np.split(terms[in_label], np.flatnonzero(np.diff(lines[in_label])) + 1)
        if len(body_rows[-1]) and in_label.any():
            label_rows += labels
            label_pages += [page] * len(labels)
    bodies = _count_terms(body_rows, len(hashes)).log1p() @ diags_array(idf)
    bodies = diags_array(1 / np.sqrt((bodies * bodies).sum(axis=1) + 1e-9)) @ bodies
    label_matrix = _count_terms(label_rows, len(hashes)).sign() @ diags_array(idf)
    return SiteText(hashes, idf, bodies.tocsr(), label_matrix.tocsr(), np.array(label_pages, int))


class VectorTask(Module):
    """The vectors, and their contrastive loss."""

    def __init__(self, text: SiteText, batch_size: int, rng: np.random.Generator) -> None:
        self._text, self._batch_size = text, batch_size
        self.table = Parameter(_compute_initial_vectors(text.bodies, rng))
        # A page with many headings is drawn more often, but not in proportion.
        weights = np.bincount(text.label_pages)[text.label_pages] ** -0.5
        held_out_count = min(len(weights) // 10, _MAX_HELD_OUT_LABELS)
        self._held_out = rng.choice(len(weights), held_out_count, replace=False)
        weights[self._held_out] = 0
        self._label_probabilities = weights / weights.sum()

    def gradient(self, step: int, rng: np.random.Generator) -> float:
        text, table = self._text, self.table.value
        rows = rng.choice(len(text.label_pages), self._batch_size, p=self._label_probabilities)
        pages, targets = np.unique(text.label_pages[rows], return_inverse=True)
        labels, bodies = text.labels[rows], text.bodies[pages]
        labels.data *= rng.random(labels.nnz) >= _TERM_DROPOUT
        label_vectors, label_norms = _normalise_rows(labels @ table)
        body_vectors, body_norms = _normalise_rows(bodies @ table)
        one_hot = np.eye(len(pages), dtype=np.float32)[targets]
        loss, gradient = cross_entropy(_LOGIT_SCALE * label_vectors @ body_vectors.T, one_hot)
        gradient *= _LOGIT_SCALE
        self.table.grad[:] = labels.T @ _backpropagate_normalisation(
            gradient @ body_vectors, label_vectors, label_norms
        )
        self.table.grad += bodies.T @ _backpropagate_normalisation(
            gradient.T @ label_vectors, body_vectors, body_norms
        )
        return loss

    def validate(self) -> float:
        """1 - nDCG@10 of finding each held-out label's page among all pages."""
        text, rows = self._text, self._held_out
        body_vectors = _normalise_rows(text.bodies @ self.table.value)[0]
        scores = (text.labels[rows] @ self.table.value) @ body_vectors.T
        target_scores = scores[np.arange(len(rows)), text.label_pages[rows]]
        ranks = (scores >= target_scores[:, None]).sum(axis=1)
        return 1 - float(np.mean((ranks <= 10) / np.log2(ranks + 1)))

    def get_site_vectors(self) -> SiteVectors:
        """Rounded as a model file stores them."""
        text = self._text
        vectors = (self.table.value * text.idf[:, None]).astype(np.float16).astype(np.float32)
        return SiteVectors(text.hashes, vectors)


def _count_terms(rows: Sequence[Array], term_count: int) -> csr_array:
    starts = np.cumsum([0, *map(len, rows)])
    terms = np.concatenate([np.zeros(0, np.intp), *rows])
    counts = csr_array((np.ones(len(terms), np.float32), terms, starts), (len(rows), term_count))
    counts.sum_duplicates()
    return counts


def _compute_initial_vectors(bodies: csr_array, rng: np.random.Generator) -> Array:
    """An orthonormal basis of the leading right singular vectors, by subspace iteration."""
    dimensions = min(DIMENSIONS, *bodies.shape)
    basis = rng.standard_normal((bodies.shape[0], dimensions), np.float32)
    for _ in range(_POWER_ITERATIONS):
        basis = np.linalg.qr(bodies @ (bodies.T @ basis)).Q
    return np.asarray(np.linalg.qr(bodies.T @ basis).Q, np.float32, order="C")


def _normalise_rows(vectors: Array) -> tuple[Array, Array]:
    norms = np.linalg.norm(vectors, axis=1, keepdims=True) + np.float32(1e-3)
    return vectors / norms, norms


def _backpropagate_normalisation(gradient: Array, unit_vectors: Array, norms: Array) -> Array:
    radial = (gradient * unit_vectors).sum(axis=1, keepdims=True)
    return np.asarray((gradient - radial * unit_vectors) / norms)
