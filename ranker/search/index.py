"""BM25 over a collection in memory: the first stage of `rerank`, and the baseline of `evaluate`."""

from array import array
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import chain

import numpy as np

from slidewise.core.arrays import Array

from ..pages.page import Page
from ..text.analyser import analyse_query, extract_terms, get_stop_terms
from ..text.bm25 import saturate
from ..text.languages import AUTO, detect_collection_language, resolve_language

DEPTH = 100  # candidates a query


def compute_idf(document_frequencies: Array, page_count: int) -> Array:
    """BM25's inverse document frequency, in the form that is never negative."""
    frequencies = np.minimum(document_frequencies, page_count)
    return np.asarray(np.log1p((page_count - frequencies + 0.5) / (frequencies + 0.5)))


class Index:
    """A collection, indexed once by title and text, and searched for many queries.

    Stop words count only in a query that has no other words, such as "to be or not to be".
    """

    def __init__(self, pages: Mapping[str, Page], language: str = AUTO) -> None:
        language = resolve_language(language)
        if language == AUTO:
            language = detect_collection_language(pages.values())
        self._ids, self._language = list(pages), language
        self._rows = {page_id: row for row, page_id in enumerate(pages)}
        self._term_ids = term_ids = dict[str, int]()

        @cache  # no term spans white space, and most chunks recur
        def encode_chunk(chunk: str) -> bytes:
            terms = extract_terms(chunk, language, aliases=True)
            ids = [term_ids.setdefault(term, len(term_ids)) for term in terms]
            return array("I", ids).tobytes()

        documents = [
            b"".join(map(encode_chunk, f"{page.title} {page.text}".split()))
            for page in pages.values()
        ]
        page_count = max(len(documents), 1)
        lengths = np.array([len(document) // 4 for document in documents], np.intp)
        keys = np.frombuffer(b"".join(documents), np.uint32) * np.int64(page_count)
        keys += np.repeat(np.arange(len(documents), dtype=np.int32), lengths)
        keys, counts = np.unique(keys, return_counts=True)
        # The postings of term t are self._pages[self._starts[t] : self._starts[t + 1]].
        terms, self._pages = np.divmod(keys, page_count)
        self._starts = np.searchsorted(terms, np.arange(len(term_ids) + 1))
        idf = compute_idf(np.diff(self._starts), page_count)
        relative_lengths = lengths * page_count / max(int(lengths.sum()), 1)
        weights = idf[terms] * saturate(counts, relative_lengths[self._pages])
        self._weights = weights.astype(np.float32)

    def search(self, query: str, top: int = DEPTH) -> dict[str, float]:
        """The best pages that share a word with the query: their scores by id, best first."""
        scores = self._compute_scores(query)
        rows = np.flatnonzero(scores)
        if len(rows) > top > 0:
            rows = rows[scores[rows] >= np.partition(scores[rows], -top)[-top]]
        best = rows[np.argsort(-scores[rows], kind="stable")[:top]]
        return {self._ids[row]: float(scores[row]) for row in best}

    def score(self, query: str, ids: Iterable[str]) -> dict[str, float]:
        """The scores of these pages, in the order given. Unknown ids are left out."""
        scores = self._compute_scores(query)
        return {name: float(scores[self._rows[name]]) for name in ids if name in self._rows}

    def _compute_scores(self, query: str) -> Array:
        words, stop_terms = analyse_query(query, self._language), get_stop_terms(self._language)
        scores = np.zeros(len(self._ids), np.float32)
        words = [word for word in words if word.term not in stop_terms or word.variants] or words
        terms = [
            term for w in words for term in ([w.term] if w.term in self._term_ids else w.parts)
        ]
        # An identifier such as "os.path" also counts once as a whole.
        for term in chain(terms, dict.fromkeys(term for word in words for term in word.variants)):
            if (term_id := self._term_ids.get(term)) is not None:
                postings = slice(*self._starts[term_id : term_id + 2])
                scores[self._pages[postings]] += self._weights[postings]
        return scores
