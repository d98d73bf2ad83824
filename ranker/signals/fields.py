"""Features of whole pages: exact matches by field and by line, and matches of substrings.

Each feature is (pages,). Coverage is the fraction of the query's IDF that is matched.
"""

import re
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from slidewise.core.arrays import Array

from ..pages.page import Page
from ..text.passages import BODY, FIELD_COUNT, HEADINGS, TITLE
from ..text.query import Query
from ..text.token_codes import IS_INFORMATIVE, IS_KEYWORD
from .pair_batch import PairBatch, count_cells, find_run_starts

_AFFIX_CHARACTERS = 5
_MIN_SUBSTRING_CHARACTERS = 3  # nearly every text contains a shorter word
_MAX_LITERALS = 8
_FULL_COVERAGE = 0.8
_LITERAL = re.compile(r"\w(?:\.|_|::|/)\w*[^\W\d]|^(?:__|--?|[\\$@%])[^\W\d]")
_FIELD_TEXTS: dict[int, Callable[[Page], str]] = {
    TITLE: lambda page: page.title,
    BODY: lambda page: page.text,
    HEADINGS: lambda page: " ".join(page.headings),
}


class FieldMatches:
    """The exact matches of a batch's queries in the title, body, URL and headings."""

    def __init__(self, batch: PairBatch) -> None:
        self.batch, self.page_count = batch, len(batch.pages)
        self._words, self._tokens = batch.hits
        self._segments = np.searchsorted(batch.field_ends.ravel(), self._tokens, "right")
        self.counts = self._count_by_field(slice(None))  # (fields, words, pages)
        self.text_counts = self.counts[TITLE] + self.counts[BODY]
        self.text_lengths = batch.field_lengths[:, TITLE] + batch.body_lengths + 1

    def average(self, values: Array) -> Array:
        """The IDF-weighted mean of (words, pages) `values`."""
        return np.asarray(np.einsum("wp,wp->p", self.batch.weights, values))

    def compute_coverage(self, field: int) -> Array:
        return self.average(self.counts[field] > 0)

    @cached_property
    def phrase_counts(self) -> Array:
        """(fields, words, pages): matches beside a match of the next or previous query word."""
        exact, words, tokens = self.batch.exact, self._words, self._tokens
        return self._count_by_field(
            exact[words - 1, tokens - 1]
            | exact[words + 1, tokens + 1]
            | exact[words - 1, tokens]
            | (self.batch.word_counts[self._hit_queries] == 1)
        )

    @cached_property
    def same_form_counts(self) -> Array:
        query_forms = self.batch.query_forms[self._hit_queries, self._words]
        return self._count_by_field(self.batch.forms[self._tokens] == query_forms)

    def compute_title_focus(self) -> Array:
        """The fraction of the title's words that are in the query."""
        is_word = self.batch.terms != 0
        words = self._sum_by_field(is_word)[:, TITLE]
        return np.asarray(self._sum_by_field(self._is_matched)[:, TITLE] / np.maximum(words, 1))

    @cached_property
    def new_word_counts(self) -> Array:
        """Words of the title and body that are neither in the query nor stop words."""
        is_new = (self.batch.forms & IS_INFORMATIVE).astype(np.bool_) & ~self._is_matched
        return np.asarray(self._sum_by_field(is_new)[:, [TITLE, BODY]].sum(axis=1))

    def find_echoes(self) -> Array:
        """True where the query is a question or sentence, and the text only repeats its words.

        A short keyword query is exempt: a text that equals it, such as a product's name, is a
        good result.
        """
        batch = self.batch
        has_stop_word = (batch.is_word & ~batch.query_forms & IS_INFORMATIVE).any(axis=1)
        is_sentence = batch.word_counts >= np.where(has_stop_word, 3, 5)
        has_text = batch.body_lengths > 0
        return np.asarray(is_sentence[batch.query_of_page] & has_text & (self.new_word_counts == 0))

    @cached_property
    def line_features(self) -> dict[str, Array]:
        """(pages, fields) maxima and counts over lines: paragraphs, table rows and headings.

        A line's *match* is its coverage times the fraction of its keywords that are matched.
        """
        batch, words, tokens = self.batch, self._words, self._tokens
        line_starts = np.append(0, batch.line_ends[:-1])
        lines = np.searchsorted(batch.line_ends, tokens, "right")
        firsts = find_run_starts(words * len(line_starts) + lines)
        words, tokens, segments = words[firsts], tokens[firsts], self._segments[firsts]
        lines, first_hits, line_of_hit = np.unique(
            lines[firsts], return_index=True, return_inverse=True
        )
        coverage = np.bincount(line_of_hit, batch.weights[words, segments // FIELD_COUNT])
        is_keyword = (batch.forms & IS_KEYWORD).astype(np.bool_)
        keywords_before = np.append(0, np.cumsum(is_keyword, dtype=np.int32))
        start_counts = keywords_before[line_starts[lines]]
        keyword_counts = keywords_before[batch.line_ends[lines]] - start_counts
        focus = np.bincount(line_of_hit, is_keyword[tokens]) / np.maximum(keyword_counts, 1)
        is_first = is_keyword[tokens] & (keywords_before[tokens] == start_counts[line_of_hit])
        segments = segments[first_hits]
        values = {
            "coverage": coverage,
            "match": coverage * np.minimum(focus, 1),
            "start": coverage * (np.bincount(line_of_hit, is_first) > 0),
            "first match": coverage
            * np.minimum(focus, 1)
            * (line_starts[lines] == batch.field_starts.ravel()[segments]),
        }
        features: dict[str, Array] = {
            name: np.zeros(self.page_count * FIELD_COUNT) for name in values
        }
        for name, value in values.items():
            np.maximum.at(features[name], segments, value)
        full_segments = segments[coverage.round(9) > _FULL_COVERAGE]
        features["full count"] = np.bincount(full_segments, minlength=batch.field_ends.size)
        return {name: value.reshape(-1, FIELD_COUNT) for name, value in features.items()}

    def compute_first_position(self) -> Array:
        """How early in the body each word first occurs, from 0 (absent) to 1, averaged."""
        in_body = self._segments % FIELD_COUNT == BODY
        pages = self._segments[in_body] // FIELD_COUNT
        positions = self._tokens[in_body] - self.batch.field_starts[pages, BODY]
        earliness = np.zeros(self.batch.weights.size)
        keys = self._words[in_body] * self.page_count + pages
        np.maximum.at(earliness, keys, 50 / (50 + positions))
        return self.average(earliness.reshape(-1, self.page_count))

    def count_affixes(self, field: int) -> Array:
        """(words, pages): mean occurrences of the first and last five letters of each term.

        This finds the parts of German compounds, and inflections that a stemmer misses.
        """
        counts = np.zeros((self.page_count, self.batch.width))
        for index, query, text in self._iterate_texts(_FIELD_TEXTS[field]):
            counts[index, : len(query.words)] = [
                (text.count(prefix) + text.count(suffix)) / 2
                if prefix != suffix
                else text.count(prefix)
                for prefix, suffix in self._affixes[query.text]
            ]
        # The text keeps its accents and vowel marks, so an exact match may be no substring.
        return np.asarray(np.maximum(counts.T, self.counts[field]))

    @cached_property
    def body_affix_counts(self) -> Array:
        return self.count_affixes(BODY)

    def compute_missing_literals(self) -> Array:
        """The fraction of the query's identifiers, such as `os.path.join`, not found verbatim."""
        missing = np.zeros(self.page_count)
        literals = {query.text: _find_literals(query.text) for query in self.batch.queries}
        if any(literals.values()):
            for index, query, text in self._iterate_texts(lambda p: f"{p.title} {p.text}"):
                if expected := literals[query.text]:
                    missing[index] = sum(each not in text for each in expected) / len(expected)
        return missing

    @cached_property
    def url_features(self) -> dict[str, Array]:
        part, depth, length = np.zeros((3, self.page_count))
        for index, query, url in self._iterate_texts(lambda page: page.url):
            url = url.rpartition("://")[2].rstrip("/")
            words = [word for word in query.text.casefold().split()[:32] if len(word) > 2]
            part[index] = sum(word in url for word in words) / max(len(words), 1)
            depth[index], length[index] = min(url.count("/"), 8), np.log1p(len(url))
        return {"part": part, "depth": depth, "length": length}

    def has_any_match(self) -> Array:
        return np.asarray(self.counts.any(axis=(0, 1)))

    def has_any_substring(self) -> Array:
        """Whether the body contains part of a query word of `_MIN_SUBSTRING_CHARACTERS` or more."""
        batch = self.batch
        is_long = np.zeros(batch.is_word.shape, np.bool_)
        lengths = [len(word.word) for query in batch.queries for word in query.words]
        is_long[batch.is_word] = np.array(lengths) >= _MIN_SUBSTRING_CHARACTERS
        return np.asarray((self.body_affix_counts * is_long[batch.query_of_page].T).any(axis=0))

    @cached_property
    def _hit_queries(self) -> Array:
        return self.batch.query_of_page[self._segments // FIELD_COUNT]

    @cached_property
    def _is_matched(self) -> Array:
        is_matched = np.zeros(len(self.batch.terms), np.bool_)
        is_matched[self._tokens] = True
        return is_matched

    @cached_property
    def _affixes(self) -> dict[str, list[tuple[str, str]]]:
        """Taken from each word cut to the length of its term, so that accents stay."""
        return {
            query.text: [
                (stem[:_AFFIX_CHARACTERS], stem[-_AFFIX_CHARACTERS:])
                for stem in (word.word[: max(len(word.term), 3)] for word in query.words)
            ]
            for query in self.batch.queries
        }

    def _iterate_texts(self, get_text: Callable[[Page], str]) -> Iterator[tuple[int, Query, str]]:
        """The index, query and case-folded text of each page for which that is not empty."""
        queries = self.batch.query_of_page.tolist()
        for index, prepared in enumerate(self.batch.pages):
            if text := get_text(prepared.page):
                yield index, self.batch.queries[queries[index]], text.casefold()

    def _count_by_field(self, selected: Array | slice) -> Array:
        shape = self.batch.width, self.page_count * FIELD_COUNT
        counts = count_cells(self._words[selected], self._segments[selected], *shape)
        return counts.reshape(self.batch.width, -1, FIELD_COUNT).transpose(2, 0, 1)

    def _sum_by_field(self, flags: Array) -> Array:
        """(pages, fields): how many of the tokens are flagged."""
        sums = np.add.reduceat(flags, self.batch.field_starts.ravel(), dtype=np.int32)
        return np.asarray(sums.reshape(-1, FIELD_COUNT) * (self.batch.field_lengths > 0))


def _find_literals(query: str) -> list[str]:
    chunks = (chunk.strip("\"'`()[],;?!").rstrip(".:") for chunk in query.casefold().split())
    return [chunk for chunk in chunks if _LITERAL.search(chunk)][:_MAX_LITERALS]
