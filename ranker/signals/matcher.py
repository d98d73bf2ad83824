"""The network that reads a query's matches in a passage, distilled from the cross-encoders."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.layers import Dense, Layer, Module, Parameter, ReLU, Sequential, gaussian

from ..text.vocabulary import CLASS_COUNT
from .pair_batch import concatenate_ranges, find_run_starts

# The order of each tuple is that of saved matchers' weights.
CELL_FEATURES = (
    *("found", "count", "saturated", "in title", "same form", "follows", "precedes"),
    *("near 4", "near 12", "near 30", "neighbour near"),
    *("nearest other", "nearest in title", "nearest in lead", "nearest in body", "earliness"),
    "nearest in focus",
    *("similar 0.2", "similar 0.35", "similar 0.5", "similar 0.65", "on topic"),
)
"""A cell is one word of the query in one passage."""
PAIR_FEATURES = (
    *("topic", "lead topic", "length", "has title"),
    *("title topic", "variety", "unknown", "focus topic"),
)
WORD_FEATURES = (
    *("idf", "weight", "idf fraction", "centrality"),
    *("unknown", "first", "last", "word count"),
)
OUTPUTS = ("learned match", "learned answer")
"""The estimate of the cross-encoders' score, and the logit of a relevant judgment."""

_VECTOR_SCALE = 1 / 48  # brings a vector's norm to about 2


class MatcherInput(NamedTuple):
    """Ragged features of several queries: their words, their pairs, and each pair's cells."""

    word_counts: Array  # (queries,)
    words: Array  # (words, WORD_FEATURES)
    vectors: Array  # (words, dimensions)
    classes: Array  # (words,)
    pair_counts: Array  # (queries,)
    pairs: Array  # (pairs, PAIR_FEATURES)
    contents: Array  # (pairs, 2 * CLASS_COUNT): class counts in the passage, then in its focus
    cells: Array  # (cells, CELL_FEATURES)
    contexts: Array  # (cells, 3): the classes before, after and two after the best match

    @classmethod
    def concatenate(cls, parts: Sequence[MatcherInput]) -> MatcherInput:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def select_queries(self, queries: Array) -> MatcherInput:
        words, pairs, cells = (
            concatenate_ranges((np.cumsum(counts) - counts)[queries], counts[queries])
            for counts in (self.word_counts, self.pair_counts, self.word_counts * self.pair_counts)
        )
        indices = (queries, words, words, words, queries, pairs, pairs, cells, cells)
        return MatcherInput(*(a.take(i, axis=0) for a, i in zip(self, indices, strict=True)))


class _Layout:
    """The query, pair and word of each row of a `MatcherInput`, and where each one's rows start."""

    def __init__(self, word_counts: Array, pair_counts: Array) -> None:
        self.query_of_word = np.arange(len(word_counts)).repeat(word_counts)
        self.query_of_pair = np.arange(len(pair_counts)).repeat(pair_counts)
        self.first_word = word_counts.cumsum() - word_counts
        self.first_pair = pair_counts.cumsum() - pair_counts
        cell_counts = word_counts[self.query_of_pair]
        self.first_cell = cell_counts.cumsum() - cell_counts
        self.pair_of_cell = np.arange(len(cell_counts)).repeat(cell_counts)
        self.word_of_cell = concatenate_ranges(self.first_word[self.query_of_pair], cell_counts)


class ClassVectors(Layer):
    """The sum of a learned vector for each of a row's classes, with one table a column."""

    def __init__(self, columns: int, width: int, rng: np.random.Generator | None) -> None:
        self.table = Parameter(gaussian((columns * CLASS_COUNT, width), rng, 0.02))

    def forward(self, x: Array, training: bool = False) -> Array:
        rows = x.T + CLASS_COUNT * np.arange(x.shape[1])[:, None]
        if training:
            self._rows = rows
        return np.asarray(self.table.value.take(rows, axis=0).sum(axis=0))

    def backward(self, grad: Array, need_input: bool = True) -> Array:
        self.table.grad[:] = 0
        for rows in self._rows:
            add_rows(self.table.grad, rows, grad)
        return grad


def add_rows(totals: Array, rows: Array, values: Array) -> None:
    """totals[rows] += values, where rows repeat. Sorting is several times faster than `add.at`."""
    order = np.argsort(rows.astype(np.uint16 if len(totals) < 2**16 else np.intp), kind="stable")
    firsts = find_run_starts(rows[order])
    totals[rows[order[firsts]]] += np.add.reduceat(values.take(order, axis=0), firsts)


class Matcher(Module):
    """Three paths meet in the scores.

    - Words: each query word gets a state from its vector, class and IDF, and a weight, which is
      a softmax over the query.
    - Cells: a word's state, its matches and the classes around its best match go through two
      layers, and are averaged by those weights.
    - Intent: the query's state multiplies the passage's class counts, so that "how much" can
      look for a price.
    """

    def __init__(self, dimensions: int, width: int, rng: np.random.Generator | None = None) -> None:
        self.dimensions, self.width = dimensions, width
        self.word = Dense(len(WORD_FEATURES) + dimensions, width, rng, 0.05)
        self.word_class = ClassVectors(1, width, rng)
        self.word_relu = ReLU()
        self.word_out = Dense(width, 1 + 2 * width, rng, 0.05)  # weight, for cells, for intent
        self.cell = Dense(len(CELL_FEATURES), width, rng)
        self.context = ClassVectors(3, width, rng)
        self.cell_out = Sequential(ReLU(), Dense(width, width, rng), ReLU())
        self.content = Dense(2 * CLASS_COUNT, width, rng, 0.01)
        head_inputs = 2 * width + len(PAIR_FEATURES)
        self.head = Sequential(Dense(head_inputs, width, rng), ReLU(), Dense(width, 2, rng))

    def forward(self, x: MatcherInput, training: bool = False) -> Array:
        """(pairs, OUTPUTS).

        Inference is in float64: in float32, rounding would depend on a row's index in the batch.
        """
        dtype = self.cell.weight.value.dtype if training else np.dtype(np.float64)
        layout = _Layout(x.word_counts, x.pair_counts)
        words = np.concatenate([x.words, x.vectors.astype(dtype) * _VECTOR_SCALE], axis=1)
        state = self.word.forward(words, training)
        state += self.word_class.forward(x.classes[:, None], training)
        word_outputs = self.word_out.forward(self.word_relu.forward(state, training), training)
        cell_offsets, intents = word_outputs[:, 1 : -self.width], word_outputs[:, -self.width :]
        weights = np.exp(word_outputs[:, 0].clip(-20, 20))
        weights *= words[:, WORD_FEATURES.index("idf")] + 1.25
        weights /= np.add.reduceat(weights, layout.first_word)[layout.query_of_word]

        cells = self.cell.forward(x.cells.astype(dtype), training)
        cells += self.context.forward(x.contexts, training)
        cells += cell_offsets.take(layout.word_of_cell, axis=0)
        cells = self.cell_out.forward(cells, training)
        pooled = np.add.reduceat(cells * weights[layout.word_of_cell, None], layout.first_cell)

        intent = np.tanh(np.add.reduceat(intents, layout.first_word))
        content = self.content.forward(
            np.sqrt(x.contents, dtype=np.float32).astype(dtype), training
        )
        if training:
            self._cache = layout, weights, cells, intent, content
        joined = np.concatenate([pooled, intent[layout.query_of_pair] * content, x.pairs], axis=1)
        return self.head.forward(joined, training)

    def backward(self, grad: Array) -> None:
        layout, weights, cells, intent, content = self._cache
        joined_grad = self.head.backward(grad)
        pooled_grad, product_grad, _ = np.split(joined_grad, [self.width, 2 * self.width], axis=1)

        self.content.backward(product_grad * intent[layout.query_of_pair], need_input=False)
        intent_grad = np.add.reduceat(product_grad * content, layout.first_pair) * (1 - intent**2)

        pooled_grad = pooled_grad.take(layout.pair_of_cell, axis=0)
        weight_grad = np.bincount(layout.word_of_cell, np.einsum("ij,ij->i", pooled_grad, cells))
        scaled = weights * weight_grad.astype(grad.dtype)
        totals = np.add.reduceat(scaled, layout.first_word)[layout.query_of_word]
        logit_grad = scaled - weights * totals

        cell_grad = self.cell_out.backward(pooled_grad * weights[layout.word_of_cell, None])
        self.cell.backward(cell_grad, need_input=False)
        self.context.backward(cell_grad)
        offset_grad = np.zeros((len(weights), self.width), grad.dtype)
        add_rows(offset_grad, layout.word_of_cell, cell_grad)

        output_grad = np.column_stack([logit_grad, offset_grad, intent_grad[layout.query_of_word]])
        state_grad = self.word_relu.backward(self.word_out.backward(output_grad))
        self.word_class.backward(state_grad)
        self.word.backward(state_grad, need_input=False)
