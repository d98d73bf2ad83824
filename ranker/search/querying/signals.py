"""The site signals: how a query matches each candidate's lines, from the forward index."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from slidewise.core.arrays import Array

from ...text.bm25 import saturate
from ..index import compute_idf
from ..storage import forward_index as layout
from ..storage.forward_index import BODY, HEADING, INCOMING_LINK, KIND_COUNT, TITLE
from ..storage.pages import Analysis
from .query import SiteQuery

_KIND_NAMES = ("title", "url", "incoming link", "heading", "line", "outgoing link")
# Of one line. Coverage is the IDF-weighted fraction of the query's words that it has, and
# exactness that times the fraction of its own words that the query has.
_LINE_SIGNALS = ("coverage", "exactness", "spelling", "phrase", "opening")
_PAGE_SIGNALS = (
    *("relative BM25", "page BM25", "page coverage", "page phrase", "page spelling"),
    *("passage BM25", "section coverage", "section and title coverage", "position"),
    *("matching lines", "matching links", "exact links", "density"),
    *("page length", "title length", "heading words", "incoming links", "link density"),
    *("label coverage", "frequency", "proximity"),
    *("query length", "query IDF", "unknown words"),
)
SITE_SIGNALS = (
    *(f"{kind} {signal}" for kind in _KIND_NAMES for signal in _LINE_SIGNALS),
    *(f"{kind} BM25" for kind in _KIND_NAMES),
    *_PAGE_SIGNALS,
)
"""Saved models name them, so a name keeps its meaning."""

_ALIAS_WEIGHT = 0.5
_FIELD_WEIGHT = 0.15


class SiteStatistics(NamedTuple):
    page_count: int
    mean_word_counts: Array  # by kind of line


class Measurement(NamedTuple):
    values: Array  # (pages, SITE_SIGNALS)
    best_lines: Array  # each page's best line of its best passage; -1 if its text has no match


class _MatchedLines(NamedTuple):
    """The lines that have a word of the query, in order."""

    table: Array  # their rows of the forward index
    pages: Array
    indices: Array  # within their pages
    counts: Array  # (lines, words): weighted matches
    spelled: Array  # (lines, words): matches with the query's spelling
    pairs: Array  # (lines, words - 1): matches of two consecutive words
    proximity: Array  # the sum of 1 / distance, over neighbouring matches of different words
    opens: Array  # whether the line starts with a match


def measure_site_signals(
    query: SiteQuery,
    analyses: Sequence[Analysis],
    statistics: SiteStatistics,
) -> Measurement:
    page_count = len(analyses)
    frequencies = np.array([word.page_count for word in query.words])
    # A word that no page has weighs as one that few have, or one typo would dominate.
    typical_frequency = statistics.page_count / 20
    idf = compute_idf(np.where(frequencies, frequencies, typical_frequency), statistics.page_count)
    weights = idf / idf.sum()
    summaries = np.frombuffer(b"".join([each.summary for each in analyses]), layout.SUMMARY)
    word_counts = summaries["word_counts"].astype(np.float64)
    lines = _match_lines(query, analyses)
    kinds, pages = lines.table["kind"], lines.pages
    fields = pages * KIND_COUNT + kinds

    presence = np.minimum(lines.counts, 1)
    coverage = presence @ weights
    precision = np.minimum(presence.sum(axis=1) / np.maximum(lines.table["word_count"], 1), 1)
    exactness = coverage * precision
    pair_weights = np.minimum(idf[:-1], idf[1:])
    pair_weights /= pair_weights.sum() or 1
    line_values = {
        "coverage": coverage,
        "exactness": exactness,
        "spelling": np.minimum(lines.spelled, 1) @ weights * precision,
        "phrase": np.minimum(lines.pairs, 1) @ pair_weights if len(idf) > 1 else coverage,
        "opening": coverage * lines.opens,
    }
    best = [_max_by_group(fields, line_values[n], page_count * KIND_COUNT) for n in _LINE_SIGNALS]

    link_counts = (kinds == INCOMING_LINK) * lines.table["weight"]
    repeats = 1 + np.log2(np.maximum(link_counts, 1))
    field_counts = _sum_by_group(fields, lines.counts * repeats[:, None], page_count * KIND_COUNT)
    field_counts = field_counts.reshape(page_count, KIND_COUNT, -1)
    relative_lengths = (word_counts + 1) / (statistics.mean_word_counts + 1)
    page_counts = field_counts.sum(axis=1)
    page_lengths = word_counts[:, HEADING:].sum(axis=1) + 1
    relative_page_lengths = page_lengths / (statistics.mean_word_counts[HEADING:].sum() + 1)
    in_text = kinds >= HEADING
    is_complete = coverage**4
    title_counts = field_counts[:, TITLE]
    passage_signals, best_lines = _measure_passages(lines, weights, exactness, title_counts)

    def saturate_page(counts: Array) -> Array:
        return saturate(counts, relative_page_lengths[:, None])

    def count_lines(amounts: Array) -> Array:
        return np.asarray(np.log1p(np.bincount(pages, amounts, page_count)))

    page_bm25 = saturate_page(page_counts) @ weights
    field_bm25 = saturate(field_counts, relative_lengths[:, :, None]) @ weights
    total_bm25 = page_bm25 + _FIELD_WEIGHT * field_bm25[:, [TITLE, INCOMING_LINK, HEADING]].sum(1)
    position = in_text * coverage / (1 + lines.table["start"] / 300)
    signals = passage_signals | {
        "relative BM25": total_bm25 / max(total_bm25.max(), 1e-9),
        "page BM25": page_bm25,
        "page coverage": np.minimum(page_counts, 1) @ weights,
        "page phrase": saturate_page(_sum_by_group(pages, lines.pairs, page_count)) @ pair_weights,
        "page spelling": saturate_page(_sum_by_group(pages, lines.spelled, page_count)) @ weights,
        "position": _max_by_group(pages, position, page_count),
        "matching lines": count_lines(is_complete * (kinds == BODY)),
        "matching links": count_lines(is_complete * link_counts),
        "exact links": count_lines(exactness**4 * link_counts),
        "density": np.log1p(100 * page_counts / (page_lengths[:, None] + 30)) @ weights,
        "label coverage": np.minimum(field_counts[:, :BODY].sum(axis=1), 1) @ weights,
        "frequency": np.log1p(page_counts) @ weights,
        "proximity": saturate(
            np.bincount(pages, lines.proximity, page_count), relative_page_lengths
        ),
        "page length": np.log(relative_page_lengths),
        "title length": np.log(relative_lengths[:, TITLE]),
        "heading words": np.log(relative_lengths[:, HEADING]),
        "incoming links": np.log1p(summaries["incoming_links"]),
        "link density": summaries["link_density"],
        "query length": np.log(len(idf)),
        "query IDF": np.log1p(idf.sum() / compute_idf(np.ones(1), statistics.page_count)),
        "unknown words": weights @ (frequencies == 0),
    }
    values = np.empty((page_count, len(SITE_SIGNALS)))
    first_column = len(SITE_SIGNALS) - len(_PAGE_SIGNALS)
    values[:, : first_column - KIND_COUNT] = np.stack(best, axis=1).reshape(page_count, -1)
    values[:, first_column - KIND_COUNT : first_column] = field_bm25
    for column, name in enumerate(_PAGE_SIGNALS, first_column):
        values[:, column] = signals[name]
    return Measurement(values, best_lines)


def _match_lines(query: SiteQuery, analyses: Sequence[Analysis]) -> _MatchedLines:
    words = query.words
    hashes = sorted({layout.hash_term(term) for word in words for term in word.term_weights})
    term_weights = np.zeros((len(hashes), len(words)))
    for column, word in enumerate(words):
        for term, weight in word.term_weights.items():
            term_weights[hashes.index(layout.hash_term(term)), column] = weight
    term_hashes = np.array(hashes, layout.CODE)
    spellings = np.array([layout.hash_spelling(word.spelling) for word in words], layout.CODE)

    # One pass over the tokens tests 16 bits of each hash; the few survivors are then verified.
    codes = np.frombuffer(b"".join([each.codes for each in analyses]), layout.CODE)
    bloom_filter = np.zeros(2**16, np.bool_)
    bloom_filter[term_hashes >> (16 - layout.TERM_SHIFT)] = True
    positions = np.flatnonzero(bloom_filter.take(codes.view("<u2")[1::2]))
    candidate_hashes = codes[positions] >> layout.TERM_SHIFT
    terms = np.minimum(np.searchsorted(term_hashes, candidate_hashes), len(hashes) - 1)
    is_match = term_hashes[terms] == candidate_hashes
    positions, terms = positions[is_match], terms[is_match]
    matched_codes = codes[positions]
    is_word = (matched_codes & layout.ALIAS_FLAG) == 0

    table = np.frombuffer(b"".join([each.lines for each in analyses]), layout.LINE)
    line_ends = np.cumsum(table["token_count"], dtype=np.intp)
    match_lines = np.searchsorted(line_ends, positions, "right")
    first_matches, rows = _find_runs(match_lines)
    line_numbers, line_count = match_lines[first_matches], len(first_matches)
    match_weights = term_weights[terms]
    is_spelled = (matched_codes & layout.SPELLING_MASK)[:, None] == spellings

    word_positions, word_weights = positions[is_word], match_weights[is_word]
    gaps = 1 + (codes[word_positions[:-1] + 1] & layout.ALIAS_FLAG)
    adjacent = np.flatnonzero(word_positions[1:] - word_positions[:-1] == gaps)
    pair_matches = word_weights[adjacent, :-1] * word_weights[adjacent + 1, 1:]

    content = np.flatnonzero(match_weights @ [not word.is_stop_word for word in words])
    content_rows, content_words = rows[content], match_weights[content].argmax(axis=1)
    is_near = (content_words[1:] != content_words[:-1]) & (content_rows[1:] == content_rows[:-1])

    page_sizes = np.array([len(each.lines) // layout.LINE.itemsize for each in analyses])
    page_ends = np.cumsum(page_sizes)
    pages = np.searchsorted(page_ends, line_numbers, "right")
    matched_table = table.take(line_numbers)
    match_weights *= np.where(is_word, 1, _ALIAS_WEIGHT)[:, None]
    return _MatchedLines(
        matched_table,
        pages,
        line_numbers - (page_ends - page_sizes)[pages],
        _sum_by_group(rows, match_weights, line_count),
        _sum_by_group(rows, match_weights * is_spelled, line_count),
        _sum_by_group(rows[is_word][adjacent], pair_matches, line_count),
        np.bincount(content_rows[1:], is_near / np.diff(positions[content]), line_count),
        positions[first_matches] == line_ends[line_numbers] - matched_table["token_count"],
    )


def _measure_passages(
    lines: _MatchedLines, weights: Array, exactness: Array, title_counts: Array
) -> tuple[dict[str, Array], Array]:
    """The signals of each page's best passage and section, and that passage's best line."""
    page_count = len(title_counts)
    rows = np.flatnonzero(lines.table["kind"] >= HEADING)
    table, pages, counts = lines.table.take(rows), lines.pages[rows], lines.counts[rows]
    passage_starts, passages = _find_runs(pages << 32 | table["passage"])
    section_starts, sections = _find_runs(pages << 32 | table["section"])
    passage_bm25 = (
        saturate(_sum_by_group(passages, counts, len(passage_starts)), np.ones(1)) @ weights
    )
    section_counts = _sum_by_group(sections, counts, len(section_starts))
    section_pages = pages[section_starts]

    coverage = np.minimum(counts, 1) @ weights
    line_scores = (coverage + exactness[rows]) * np.where(table["kind"] == HEADING, 1.5, 1)
    line_scores[table["kind"] == layout.OUTGOING_LINK] *= 0.4
    line_scores += 2 * passage_bm25[passages]
    winners = np.flatnonzero(line_scores == _max_by_group(pages, line_scores, page_count)[pages])
    winners = winners[_find_runs(pages[winners])[0]]  # the first of equals
    best_lines = np.full(page_count, -1)
    best_lines[pages[winners]] = lines.indices[rows[winners]]

    with_title = np.minimum(section_counts + title_counts[section_pages], 1) @ weights
    section_coverage = np.minimum(section_counts, 1) @ weights
    return {
        "passage BM25": _max_by_group(pages[passage_starts], passage_bm25, page_count),
        "section coverage": _max_by_group(section_pages, section_coverage, page_count),
        "section and title coverage": _max_by_group(section_pages, with_title, page_count),
    }, best_lines


def _find_runs(keys: Array) -> tuple[Array, Array]:
    """The first index of each run of equal keys, and each key's run."""
    is_first = np.ones(len(keys), np.bool_)
    is_first[1:] = keys[1:] != keys[:-1]
    return np.flatnonzero(is_first), np.cumsum(is_first) - 1


def _sum_by_group(groups: Array, values: Array, group_count: int) -> Array:
    """(rows, columns) to (groups, columns)."""
    sums = np.empty((values.shape[1], group_count))
    for column, column_values in enumerate(values.T):
        sums[column] = np.bincount(groups, column_values, group_count)
    return sums.T


def _max_by_group(groups: Array, values: Array, group_count: int) -> Array:
    """0 for an empty group."""
    maxima = np.zeros(group_count)
    np.maximum.at(maxima, groups, values)
    return maxima
