"""The window that slides over a page's tokens, and the choice of the passages to score."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slidewise.core.arrays import Array

from ..text.passages import BODY
from ..text.vocabulary import FULL_STOP
from .pair_batch import PairBatch, Similarities, concatenate_ranges

WHOLE_TOKENS = 400  # a text of up to this length, such as an abstract, is one passage
STRIDE = 80  # in a longer one, a window of two strides starts at each stride
_MIN_COSINE = 0.3


@dataclass(frozen=True)
class Windowing:
    """How a model reads long pages. It is saved with the model."""

    count: int = 2  # windows scored for each page
    follows_sections: bool = True
    """Windows start at lines where they can and never overlap, and the encoders read only the
    best one, with its heading."""


class Windows(NamedTuple):
    """Ranges of body tokens, in page order and then best first. Every page has at least one."""

    pages: Array  # the index of each one's page
    starts: Array
    stops: Array


def select_windows(batch: PairBatch, windowing: Windowing) -> Windows:
    """For each page, the windows that cover the query best; or its whole text, if that is short."""
    lengths = batch.body_lengths
    is_long = lengths > WHOLE_TOKENS
    short_pages = (~is_long).nonzero()[0]
    whole = Windows(short_pages, np.zeros(len(short_pages), np.intp), lengths[short_pages])
    if len(short_pages) == len(lengths):
        return whole
    long_pages = np.flatnonzero(is_long)
    best = find_best_windows(
        batch, Windows(long_pages, np.zeros_like(long_pages), lengths[is_long]), STRIDE, windowing
    )
    order = np.argsort(np.append(whole.pages, best.pages), kind="stable")
    return Windows(*(np.append(*parts)[order] for parts in zip(whole, best, strict=True)))


def find_best_windows(
    batch: PairBatch, ranges: Windows, stride: int, windowing: Windowing
) -> Windows:
    """The best windows of two strides in each range. A range spans over one and a half strides."""
    body_starts = batch.field_starts[ranges.pages, BODY]
    lengths = ranges.stops - ranges.starts
    counts = -(-(lengths - stride // 2) // stride)  # strides in each range
    range_of_stride = np.repeat(np.arange(len(counts)), counts)
    last_strides = np.cumsum(counts) - 1
    first_strides = last_strides - counts + 1
    stride_numbers = np.arange(len(range_of_stride)) - first_strides[range_of_stride]
    starts = (body_starts + ranges.starts)[range_of_stride] + stride * stride_numbers
    starts = np.where(stride_numbers, _snap_to_boundaries(batch, starts, stride, windowing), starts)
    stops = np.roll(starts, -1)
    stops[last_strides] = body_starts + ranges.stops

    scores = _score_windows(batch, starts, stops, ranges.pages[range_of_stride])
    scores[last_strides] = -1  # a window that started there would run into the next range
    selected = []
    for _ in range(windowing.count):
        maxima = np.maximum.reduceat(scores, first_strides)
        best = np.flatnonzero(scores == maxima[range_of_stride])
        best = best[np.searchsorted(best, first_strides)][maxima >= 0]
        selected.append(best)
        for offset in (-1, 0, 1) if windowing.follows_sections else (0,):
            scores[best + offset] = -1
    best = np.concatenate(selected)
    best = best[np.argsort(range_of_stride[best], kind="stable")]
    offsets = body_starts[range_of_stride[best]]
    pages = ranges.pages[range_of_stride[best]]
    return Windows(pages, starts[best] - offsets, stops[best + 1] - offsets)


def _snap_to_boundaries(
    batch: PairBatch, starts: Array, stride: int, windowing: Windowing
) -> Array:
    """Move each start to the nearest start of a line, or else of a sentence, if one is close."""
    snapped = starts
    sentence_starts = np.flatnonzero(batch.rows == FULL_STOP) + 1
    for boundaries in (sentence_starts, batch.line_ends)[: 1 + windowing.follows_sections]:
        nearest = boundaries[np.searchsorted((boundaries[:-1] + boundaries[1:]) / 2, starts)]
        snapped = np.where(np.abs(nearest - starts) < stride // 2, nearest, snapped)
    return snapped


def _score_windows(batch: PairBatch, starts: Array, stops: Array, pages: Array) -> Array:
    """How well each stride and the next cover the query, by exact matches or similar words."""
    lengths, queries = stops - starts, batch.query_of_page[pages]
    words, tokens = batch.hits
    strides = np.searchsorted(starts, tokens, "right") - 1
    inside = (strides >= 0) & (tokens < stops[strides])
    keys = words[inside] * len(starts) + strides[inside]
    counts = np.bincount(keys, minlength=batch.width * len(starts)).reshape(batch.width, -1)
    counts += np.roll(counts, -1, axis=1)
    coverage = 1.4 * counts / (counts + 0.4)
    if batch.encoder.uses_vectors:
        rows = batch.rows.take(concatenate_ranges(starts, lengths))
        similarities = Similarities(batch, rows, np.repeat(queries, lengths))
        offsets = np.cumsum(lengths) - lengths
        for word, cosines in enumerate(similarities.cosines):  # by word, to bound the memory
            nearest = np.maximum.reduceat(cosines.take(similarities.entry_of_token), offsets)
            nearest = np.maximum(nearest, np.roll(nearest, -1)) - _MIN_COSINE
            np.maximum(coverage[word], nearest, out=coverage[word])
    scores: Array = np.einsum("ws,sw->s", coverage, batch.general_idf[queries]).round(6)
    return scores
