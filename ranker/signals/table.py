"""The named signals: what each means to a site's owner, and how it is computed from a batch."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from slidewise.core.arrays import Array

from ..text.bm25 import saturate
from ..text.passages import BODY, HEADINGS, TITLE, URL
from ..text.token_codes import IS_INFORMATIVE
from ..text.vocabulary import UNKNOWN
from .fields import FieldMatches
from .matcher import OUTPUTS, Matcher
from .matches import Matches, saturate_counts
from .pair_batch import PairBatch
from .windows import Windowing, select_windows

_TYPICAL_PAGE_TOKENS = 800
_DIRICHLET_PRIOR = 500  # tokens
_WORDS_PER_PASSAGE = 50  # converts a passage IDF to a probability per token


class SignalSource:
    """The intermediate results for a batch. Each is computed when a signal first needs it."""

    def __init__(self, batch: PairBatch, windowing: Windowing, matcher: Matcher | None) -> None:
        self.batch, self._matcher = batch, matcher
        self.windows = select_windows(batch, windowing)

    @cached_property
    def fields(self) -> FieldMatches:
        return FieldMatches(self.batch)

    @cached_property
    def matches(self) -> Matches:
        return Matches(self.batch, self.windows)

    @cached_property
    def matcher_outputs(self) -> dict[str, Array]:
        assert self._matcher is not None  # checked when a model is loaded
        outputs = self._matcher.forward(self.matches.build_matcher_input())
        return dict(zip(OUTPUTS, outputs.T, strict=True))

    def average_cells(self, cells: Array) -> Array:
        """The IDF-weighted mean of (words, passages) `cells`."""
        return np.asarray(np.einsum("wp,wp->p", self._passage_weights, cells))

    def compute_table(self, names: Sequence[str]) -> Array:
        """(passages, names)."""
        table = np.empty((len(names), len(self.windows.pages)))
        indices = {
            "page": self.windows.pages,
            "query": self.batch.query_of_page[self.windows.pages],
        }
        for row, name in enumerate(names):
            signal = SIGNALS[name]
            values = signal.compute(self)
            table[row] = values if signal.scope == "passage" else values[indices[signal.scope]]
        return table.T

    def find_comparable_passages(self, names: Sequence[str]) -> Array:
        """False where the signals `names` find nothing in common with the query."""
        pages = self.windows.pages
        is_comparable = np.zeros(len(pages), np.bool_)
        if any(SIGNALS[name].needs_vectors for name in names):
            is_comparable |= self.matches.topic_features["topic"] != 0
        if not is_comparable.all():
            is_comparable |= self.fields.has_any_match()[pages]
        if not is_comparable.all():
            is_comparable |= self.fields.url_features["part"][pages] > 0
            if "partial words" in names:
                is_comparable |= self.fields.has_any_substring()[pages]
        return is_comparable

    @cached_property
    def _passage_weights(self) -> Array:
        return np.asarray(self.batch.weights[:, self.windows.pages])


class Signal(NamedTuple):
    description: str
    scope: Literal["passage", "page", "query"]  # `compute` gives one value for each of these
    compute: Callable[[SignalSource], Array]
    needs_vectors: bool = False


def _define_exact_cell(description: str, cell: str) -> Signal:
    return Signal(description, "passage", lambda s: s.average_cells(s.matches.exact_cells[cell]))


def _define_soft_cell(description: str, cell: str) -> Signal:
    return Signal(
        description, "passage", lambda s: s.average_cells(s.matches.soft_cells[cell]), True
    )


def _define_topic(description: str, name: str) -> Signal:
    return Signal(description, "passage", lambda s: s.matches.topic_features[name], True)


def _define_page(description: str, compute: Callable[[FieldMatches], Array]) -> Signal:
    return Signal(description, "page", lambda s: compute(s.fields))


def _define_line(description: str, name: str, field: int) -> Signal:
    return _define_page(description, lambda f: f.line_features[name][:, field])


def _define_query(description: str, compute: Callable[[PairBatch], Array]) -> Signal:
    return Signal(description, "query", lambda s: compute(s.batch))


def _compute_passage_bm25(source: SignalSource) -> Array:
    relative_lengths = source.matches.lengths / source.batch.statistics.mean_length
    return source.average_cells(saturate_counts(source.matches.counts, relative_lengths))


def _get_relative_lengths(fields: FieldMatches) -> Array:
    return np.asarray(fields.text_lengths / fields.batch.statistics.mean_length)


def _saturate_long_page(fields: FieldMatches, counts: Array) -> Array:
    return fields.average(saturate(counts, fields.text_lengths / _TYPICAL_PAGE_TOKENS, k1=2))


def _compute_query_likelihood(fields: FieldMatches) -> Array:
    """The log-ratio of the query's probability under the page's and the general word counts."""
    batch = fields.batch
    idf, is_word = batch.idf[batch.query_of_page].T, batch.is_word[batch.query_of_page].T
    expected = _DIRICHLET_PRIOR * np.exp(-idf) / _WORDS_PER_PASSAGE
    ratios = np.log1p(fields.text_counts / expected)
    ratios -= np.log1p(fields.text_lengths / _DIRICHLET_PRIOR)
    return np.asarray((ratios * is_word).sum(axis=0) / (idf + 2 * is_word).sum(axis=0))


def _compute_stuffing(source: SignalSource) -> Array:
    stuffing = np.zeros(len(source.batch.pages))
    np.maximum.at(stuffing, source.windows.pages, source.matches.compute_stuffing())
    return stuffing


def _count_stop_words(batch: PairBatch) -> Array:
    return np.asarray((batch.is_word & ~batch.query_forms & IS_INFORMATIVE).sum(axis=1))


SIGNALS: dict[str, Signal] = {
    # The best passage
    "learned match": Signal(
        "how well the passage matches the query's meaning",
        "passage",
        lambda s: s.matcher_outputs["learned match"],
        True,
    ),
    "learned answer": Signal(
        "how much the passage reads like an answer",
        "passage",
        lambda s: s.matcher_outputs["learned answer"],
        True,
    ),
    "topic": _define_topic("how close the passage's topic is to the query's", "topic"),
    "title topic": _define_topic("how close the title's topic is to the query's", "title topic"),
    "similar words": _define_soft_cell("query words or synonyms in the passage", "nearest in body"),
    "similar title words": _define_soft_cell(
        "query words or synonyms in the title", "nearest in title"
    ),
    "position": _define_soft_cell("how early the passage mentions the query", "earliness"),
    "coverage": _define_exact_cell("query words in the passage", "found"),
    "same spelling": _define_exact_cell("query words spelt as typed in the passage", "same form"),
    "phrase": _define_exact_cell("query words in order in the passage", "follows"),
    "proximity": _define_exact_cell("query words within a sentence of each other", "near 12"),
    "close proximity": _define_exact_cell("query words next to each other", "near 4"),
    "passage BM25": Signal(
        "how often the passage uses the query's words", "passage", _compute_passage_bm25
    ),
    # The whole text
    "page BM25": _define_page(
        "how often the page uses the query's words",
        lambda f: f.average(saturate_counts(f.text_counts, _get_relative_lengths(f))),
    ),
    "long page BM25": _define_page(
        "how often the page uses the query's words, for its length",
        lambda f: _saturate_long_page(f, f.text_counts),
    ),
    "query likelihood": _define_page(
        "how typical the query's words are of this page", _compute_query_likelihood
    ),
    "page coverage": _define_page(
        "query words anywhere on the page", lambda f: f.average(f.text_counts > 0)
    ),
    "page frequency": _define_page(
        "total mentions of the query's words", lambda f: f.average(np.log1p(f.text_counts))
    ),
    "page phrases": _define_page(
        "how often the page has the query's words in order",
        lambda f: _saturate_long_page(f, f.phrase_counts[TITLE] + f.phrase_counts[BODY]),
    ),
    "page spelling": _define_page(
        "how often the page spells the query's words as typed",
        lambda f: _saturate_long_page(f, f.same_form_counts[TITLE] + f.same_form_counts[BODY]),
    ),
    "partial words": _define_page(
        "parts of the query's words on the page",
        lambda f: _saturate_long_page(f, f.body_affix_counts),
    ),
    "missing identifier": _define_page(
        "a name such as os.path.join is not on the page as typed",
        FieldMatches.compute_missing_literals,
    ),
    "first mention": _define_page(
        "how early the page mentions the query", FieldMatches.compute_first_position
    ),
    "paragraph coverage": _define_line("query words in one paragraph", "coverage", BODY),
    "line match": _define_line("a line that is mostly the query", "match", BODY),
    "line start": _define_line("a line that starts with the query, as a definition", "start", BODY),
    "matching paragraphs": _define_page(
        "paragraphs that hold the whole query",
        lambda f: np.log1p(f.line_features["full count"][:, BODY]),
    ),
    "page length": _define_page(
        "the page's length, up to a few paragraphs",
        lambda f: np.log(np.minimum(_get_relative_lengths(f), 4)),
    ),
    "text length": _define_page("the page's length", lambda f: np.log(f.text_lengths + 10)),
    "echo": _define_page("the text only repeats the query", FieldMatches.find_echoes),
    "stuffing": Signal("the query's words are repeated like spam", "page", _compute_stuffing),
    # The title and headings
    "title": _define_exact_cell("query words in the title", "in title"),
    "title focus": _define_page(
        "how much of the title is the query", FieldMatches.compute_title_focus
    ),
    "title match": _define_line("how nearly the title equals the query", "match", TITLE),
    "title phrase": _define_page(
        "query words in order in the title", lambda f: f.average(f.phrase_counts[TITLE] > 0)
    ),
    "partial title": _define_page(
        "parts of the query's words in the title",
        lambda f: f.average(np.minimum(f.count_affixes(TITLE), 1)),
    ),
    "has title": _define_page(
        "the page has a title", lambda f: f.batch.field_lengths[:, TITLE] > 0
    ),
    "headings": _define_page("query words in the headings", lambda f: f.compute_coverage(HEADINGS)),
    "heading coverage": _define_line("query words in one heading", "coverage", HEADINGS),
    "heading match": _define_line("how nearly a heading equals the query", "match", HEADINGS),
    "main heading match": _define_line(
        "how nearly the first heading equals the query", "first match", HEADINGS
    ),
    "partial headings": _define_page(
        "parts of the query's words in the headings",
        lambda f: f.average(np.minimum(f.count_affixes(HEADINGS), 1)),
    ),
    "headings length": _define_page(
        "how many words the headings have", lambda f: np.log(f.batch.field_lengths[:, HEADINGS])
    ),
    # The URL
    "address": _define_page("query words in the URL", lambda f: f.compute_coverage(URL)),
    "address part": _define_page(
        "query words inside the URL's words", lambda f: f.url_features["part"]
    ),
    "address depth": _define_page("how deep the URL's path is", lambda f: f.url_features["depth"]),
    "address length": _define_page("the URL's length", lambda f: f.url_features["length"]),
    # The query: equal for all its pages
    "query length": _define_query("the query's length", lambda b: np.log(b.word_counts)),
    "query rarity": _define_query(
        "how specific the query's words are", lambda b: np.log1p(b.idf.sum(axis=1))
    ),
    "query stop words": _define_query(
        "how much the query reads like a sentence", lambda b: _count_stop_words(b) / b.word_counts
    ),
    "query unknown words": Signal(
        "query words that the model has no vector for",
        "query",
        lambda s: (
            (s.batch.is_word & (s.batch.query_rows == UNKNOWN)).sum(axis=1) / s.batch.word_counts
        ),
        True,
    ),
}
"""Saved models name their signals, so a name keeps its meaning in every release."""
