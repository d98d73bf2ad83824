"""Query/page pairs as flat arrays, and the exact matches of each query's words in its pages.

Queries are padded to one width. In shapes, `words` is that width.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, chain, pairwise, starmap

import numpy as np

from slidewise.core.arrays import Array

from ..text.passages import BODY, FIELD_COUNT, PreparedPage
from ..text.query import Query
from ..text.statistics import TermStatistics
from ..text.token_codes import ALIAS_ROW, CODE
from ..text.vocabulary import UNKNOWN, compute_norms

_PADDING_CODE = (-1, 0, UNKNOWN)  # Python never hashes to -1


def concatenate_ranges(starts: Array, lengths: Array) -> Array:
    """The indices of every range from a start to before start + length, in order."""
    indices: Array = (starts - lengths.cumsum() + lengths).repeat(lengths)
    indices += np.arange(len(indices))
    return indices


def find_run_starts(keys: Array) -> Array:
    """The index of the first of each run of equal `keys`."""
    is_start = np.ones(len(keys), np.bool_)
    np.not_equal(keys[1:], keys[:-1], out=is_start[1:])
    return is_start.nonzero()[0]


def find_distinct(values: Array, limit: int) -> tuple[Array, Array]:
    """`np.unique(values, return_inverse=True)` for integers below `limit`, without sorting."""
    present = np.zeros(limit, np.bool_)
    present[values] = True
    distinct = present.nonzero()[0]
    inverse = np.empty(limit, np.int32)
    inverse[distinct] = np.arange(len(distinct))
    return distinct, inverse.take(values).astype(np.intp)


def count_cells(rows: Array, columns: Array, height: int, width: int) -> Array:
    """(height, width) float32: how often each (row, column) occurs."""
    counts = np.zeros(height * width, np.float32)
    np.add.at(counts, rows * width + columns, np.float32(1))
    return counts.reshape(height, width)


class PairBatch:
    """Pages of one language, end to end. Each query has at least one word and one page."""

    def __init__(
        self,
        queries: Sequence[Query],
        pages: Sequence[PreparedPage],
        page_counts: Sequence[int],
        statistics: TermStatistics,
    ) -> None:
        """The first `page_counts[0]` pages are the first query's, and so on."""
        self.queries, self.pages, self.statistics = queries, pages, statistics
        self.encoder = pages[0].encoder
        self.vocabulary = self.encoder.vocabulary
        self.query_of_page = np.arange(len(queries)).repeat(page_counts)
        self.page_edges = [0, *accumulate(page_counts)]  # of each query's pages
        self._read_queries()
        self._read_pages()

    def _read_queries(self) -> None:
        self.word_counts = np.array([len(query.words) for query in self.queries])
        self.width = width = int(self.word_counts.max())
        self.is_word = np.arange(width) < self.word_counts[:, None]  # (queries, words)
        codes = [[*q.codes, *[_PADDING_CODE] * (width - len(q.codes))] for q in self.queries]
        self.query_terms, self.query_forms, self.query_rows = np.array(codes).transpose(2, 0, 1)
        general_idf = np.array([*chain.from_iterable(q.general_idf for q in self.queries)])
        terms = [word.term for query in self.queries for word in query.words]
        self.general_idf, self.idf = np.zeros((2, *self.is_word.shape))
        self.general_idf[self.is_word] = general_idf
        self.idf[self.is_word] = self.statistics.compute_idf(terms, general_idf)
        # (words, pages): each word's fraction of its query's IDF
        self.weights = (self.idf / self.idf.sum(axis=1, keepdims=True))[self.query_of_page].T

    def _read_pages(self) -> None:
        codes = np.frombuffer(b"".join([page.codes for page in self.pages]), CODE)
        rows = np.ascontiguousarray(codes["row"])
        tokens = (rows >= 0).nonzero()[0]
        self.terms, self.forms = codes["term"][tokens], codes["form"][tokens]
        self.rows = rows.take(tokens).astype(np.intp)
        markers = (rows < 0).nonzero()[0]
        positions = markers - np.arange(len(markers))  # of the token after each marker
        is_alias = rows[markers] == ALIAS_ROW
        self._alias_terms = codes["term"][markers[is_alias]]
        self._alias_tokens = positions[is_alias] - 1
        self.line_ends = positions[~is_alias]

        sizes = chain.from_iterable([page.field_sizes for page in self.pages])
        last_codes = np.fromiter(sizes, np.intp).cumsum() // CODE.itemsize - 1
        ends = positions[markers.searchsorted(last_codes)]
        # Each is (pages, fields), in tokens.
        self.field_ends = ends.reshape(-1, FIELD_COUNT)
        self.field_starts = np.concatenate([[0], ends[:-1]]).reshape(-1, FIELD_COUNT)
        self.field_lengths = self.field_ends - self.field_starts
        self.body_lengths = self.field_lengths[:, BODY]

    @cached_property
    def query_vectors(self) -> Array:
        """(queries, words, dimensions); zero for padding."""
        return self.vocabulary.unpack_vectors(self.query_rows)

    @cached_property
    def query_norms(self) -> Array:
        return compute_norms(self.query_vectors)

    @cached_property
    def exact(self) -> Array:
        """(words + 1, tokens) bool: where each word matches.

        The last row is False, so that the first and last words have a neighbour to look up.
        """
        exact = np.zeros((self.width + 1, len(self.terms)), np.bool_)
        token_edges = [*self.field_starts[self.page_edges[:-1], 0].tolist(), len(self.terms)]
        alias_edges = self._alias_tokens.searchsorted(token_edges).tolist()
        for index, query in enumerate(self.queries):
            tokens = slice(*token_edges[index : index + 2])
            aliases = slice(*alias_edges[index : index + 2])
            terms, query_terms = self.terms[tokens], self.query_terms[index, :, None]
            alias_terms, alias_tokens = self._alias_terms[aliases], self._alias_tokens[aliases]
            np.equal(query_terms, terms, out=exact[:-1, tokens])
            if len(alias_terms):
                rows, columns = (query_terms == alias_terms).nonzero()
                exact[rows, alias_tokens[columns]] = True
            for row, word in enumerate(query.words):
                for variant in map(hash, word.variants):
                    exact[row, tokens] |= terms == variant
                    exact[row, alias_tokens[alias_terms == variant]] = True
                if word.parts:
                    exact[row, self._find_sequence(word.parts, tokens)] = True
        return exact

    @cached_property
    def hits(self) -> tuple[Array, Array]:
        """The word and the token of each exact match, sorted by word and then by token."""
        return np.divmod(self.exact.ravel().nonzero()[0], len(self.terms))

    def _find_sequence(self, terms: Sequence[str], tokens: slice) -> Array:
        """The tokens at which `terms` start to occur in a row."""
        starts: Array = np.flatnonzero(self.terms[tokens] == hash(terms[0])) + tokens.start
        for offset, term in enumerate(terms[1:], 1):  # a page ends in a full stop, so none overruns
            starts = starts[self.terms[starts + offset] == hash(term)]
        return starts


class Similarities:
    """The cosines of each query's words with the distinct words among some of a batch's tokens.

    An *entry* is a distinct (query, vocabulary row); each query's entries are adjacent.
    """

    def __init__(self, batch: PairBatch, rows: Array, query_of_token: Array) -> None:
        query_count = len(batch.queries)
        self.rows, self.entry_of_token = find_distinct(rows, len(batch.vocabulary.stems))
        self.query_of_entry = np.zeros(len(self.rows), np.intp)
        if query_count > 1:
            row_count = len(self.rows)
            keys = query_of_token * row_count + self.entry_of_token
            keys, self.entry_of_token = find_distinct(keys, query_count * row_count)
            self.query_of_entry, self.rows = keys // row_count, self.rows[keys % row_count]
        self.edges = self.query_of_entry.searchsorted(np.arange(query_count + 1))
        self.slices = list(starmap(slice, pairwise(self.edges.tolist())))
        self.vectors = batch.vocabulary.unpack_vectors(self.rows)
        self.cosines = np.empty((batch.width, len(self.rows)), np.float32)  # (words, entries)
        for vectors, entries in zip(batch.query_vectors, self.slices, strict=True):
            self.cosines[:, entries] = vectors @ self.vectors[entries].T
        self.cosines /= compute_norms(self.vectors)
        self.cosines /= batch.query_norms.T.take(self.query_of_entry, axis=1)
