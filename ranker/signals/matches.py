"""Where and how each word of a query is matched in each passage, for a whole batch at once."""

from functools import cached_property
from itertools import pairwise, starmap

import numpy as np

from slidewise.core.arrays import Array

from ..text.bm25 import saturate
from ..text.passages import BODY, TITLE
from ..text.statistics import TYPICAL_LENGTH
from ..text.vocabulary import CLASS_COUNT, UNKNOWN, compute_norms
from .matcher import CELL_FEATURES, PAIR_FEATURES, WORD_FEATURES, MatcherInput
from .pair_batch import PairBatch, Similarities, concatenate_ranges, count_cells, find_run_starts
from .windows import Windows

TITLE_TOKENS = 40  # of the title, read with each passage
_LEAD_TOKENS = 16
_FOCUS_OFFSETS = np.arange(-14, 15)  # around the densest match, where an answer tends to be
_CONTEXT_OFFSETS = np.array([-1, 1, 2])
_COSINE_THRESHOLDS = (0.2, 0.35, 0.5, 0.65)
_NEAR_RADII = (30, 12, 4)
_TYPICAL_REPEATS = 4
_MIN_STUFFING = 0.05  # prose repeats less than this fraction of its tokens
_POSITION_LIMIT = 1024  # more than a passage has

type Features = dict[str, Array]


def saturate_counts(counts: Array, relative_lengths: Array) -> Array:
    """BM25's saturation as the models were trained with it: length counts up to four times."""
    return saturate(counts, np.minimum(relative_lengths, 4), b=0.6)


class Matches:
    """The passages end to end: each one's title, its window, and a closing full stop.

    Cell features are (words, passages). No feature depends on what else is in the batch.
    """

    def __init__(self, batch: PairBatch, windows: Windows) -> None:
        self.batch, self.count = batch, len(windows.pages)
        self.queries = batch.query_of_page[windows.pages]
        field_starts = batch.field_starts[windows.pages]
        self.title_lengths = np.minimum(batch.field_lengths[windows.pages, TITLE], TITLE_TOKENS)
        self._has_titles = self.title_lengths.any()
        full_stops = batch.field_ends[windows.pages, -1] - 1
        starts = [field_starts[:, TITLE], field_starts[:, BODY] + windows.starts, full_stops]
        lengths = np.ones((3, self.count), np.intp)
        lengths[0], lengths[1] = self.title_lengths, windows.stops - windows.starts
        self.sources = concatenate_ranges(np.array(starts).ravel("F"), lengths.ravel("F"))
        self.lengths = lengths.sum(axis=0)
        self.ends = self.lengths.cumsum()
        self.starts = self.ends - self.lengths
        self.passages = np.arange(self.count).repeat(self.lengths)  # of each token
        body_starts = (self.starts + self.title_lengths).repeat(self.lengths)
        self.positions = np.arange(len(self.sources)) - body_starts  # negative in the title
        self.exact = batch.exact.take(self.sources, axis=1)
        self._words, self._tokens = np.divmod(self.exact.ravel().nonzero()[0], len(self.sources))
        self._hit_passages = self.passages[self._tokens]
        self.counts = count_cells(self._words, self._hit_passages, batch.width, self.count)
        idf = (batch.general_idf + 0.05) * batch.is_word
        self._idf_fractions = idf / idf.sum(axis=1, keepdims=True)  # (queries, words)

    @cached_property
    def exact_cells(self) -> Features:
        cells = {
            "found": self.counts > 0,
            "count": np.log1p(self.counts),
            "saturated": saturate_counts(self.counts, self.lengths / TYPICAL_LENGTH),
        }
        keys = self._words * self.count + self._hit_passages
        firsts = find_run_starts(keys)
        maxima = np.zeros((len(self._hit_features), self.counts.size), np.float32)
        if len(keys):
            features = np.array(list(self._hit_features.values()), np.float32)
            maxima[:, keys[firsts]] = np.maximum.reduceat(features, firsts, axis=1)
        by_name = zip(self._hit_features, maxima.reshape(-1, *self.counts.shape), strict=True)
        return cells | dict(by_name)

    @cached_property
    def _hit_features(self) -> Features:
        """One value for each exact match. A cell takes the maximum over its matches."""
        words, tokens, exact = self._words, self._tokens, self.exact
        queries = self.queries[self._hit_passages]
        forms = self.batch.forms[self.sources[tokens]]
        # A passage ends in a full stop, so a match's neighbours never belong to another passage.
        # Parts of one identifier, as in "userProfile", match at the same token.
        features = {
            "in title": self.positions[tokens] < 0,
            "same form": forms == self.batch.query_forms[queries, words],
            "follows": exact[words - 1, tokens - 1] | exact[words - 1, tokens],
            "precedes": exact[words + 1, tokens + 1] | exact[words + 1, tokens],
        }
        # Running counts of each word, over the matches in token order.
        order = tokens.argsort(kind="stable")
        totals = np.zeros((len(tokens) + 1, len(exact)), np.int32)
        totals[np.arange(1, len(tokens) + 1), words[order]] = 1
        totals.cumsum(axis=0, out=totals)
        hits_before = np.bincount(tokens + 1, minlength=len(self.sources) + 1).cumsum()
        starts, ends = self.starts[self._hit_passages], self.ends[self._hit_passages]
        radii = np.array(_NEAR_RADII)[:, None]
        high = hits_before[np.minimum(tokens + radii + 1, ends)]
        low = hits_before[np.maximum(tokens - radii, starts)]
        present = totals.take(high, axis=0) > totals.take(low, axis=0)  # (radii, hits, words + 1)
        coverage = np.einsum("rhw,hw->rh", present[..., :-1], self._idf_fractions[queries])
        features.update(zip((f"near {radius}" for radius in _NEAR_RADII), coverage, strict=True))
        hits, nearest = np.arange(len(words)), present[-1]
        features["neighbour near"] = 0.5 * nearest[hits, words - 1] + 0.5 * nearest[hits, words + 1]
        return features

    @cached_property
    def _focus(self) -> Array:
        """(passages, offsets): the tokens around the first of the body's densest matches."""
        features, last = self._hit_features, _POSITION_LIMIT - 1
        density = (features["near 12"] + features["near 4"] / 4) * ~features["in title"]
        keys = np.rint(64 * density).astype(np.intp) * _POSITION_LIMIT
        keys += last - (self._tokens - self.starts[self._hit_passages])
        best = last - self.title_lengths
        np.maximum.at(best, self._hit_passages, keys)
        centres = self.starts + last - best % _POSITION_LIMIT
        return self._clip_tokens(np.arange(self.count)[:, None], centres[:, None] + _FOCUS_OFFSETS)

    def compute_stuffing(self) -> Array:
        """From 0 to 1 for each passage. Short repeats, as in price lists, count an eighth."""
        is_rare = self._idf_fractions > 0.5 / self.batch.word_counts[:, None]  # excludes "the"
        excess = np.maximum(self.counts - _TYPICAL_REPEATS, 0) * is_rare[self.queries].T
        is_candidate = excess.sum(axis=0) > _MIN_STUFFING * self.lengths  # an upper bound
        if not is_candidate.any():
            return np.zeros(self.count)
        is_repeated = (excess > 0) & is_candidate
        tokens = np.unique(self._tokens[is_repeated[self._words, self._hit_passages]])
        repeats = np.array([self._compute_repeats(tokens, radius) for radius in (1, 4)])
        short, long = ((repeats - _MIN_STUFFING) * 10).clip(0, 1)
        return np.asarray(np.maximum(0.125 * short, long))

    def _compute_repeats(self, tokens: Array, radius: int) -> Array:
        """The fraction of each passage that is in `tokens`, with the neighbours of four others."""
        passages, offsets = self.passages[tokens], np.arange(-radius, radius + 1)
        neighbours = self._clip_tokens(passages[:, None], tokens[:, None] + offsets)
        contexts = self.batch.terms[self.sources[neighbours]].astype(np.uint32)
        hashes = contexts @ np.uint32(1_000_003) ** np.arange(len(offsets), dtype=np.uint32)
        keys, counts = np.unique(passages << 32 | hashes, return_counts=True)
        excess = np.bincount(keys >> 32, np.maximum(counts - _TYPICAL_REPEATS, 0), self.count)
        return np.asarray(excess / self.lengths)

    @cached_property
    def rows(self) -> Array:
        return self.batch.rows.take(self.sources)

    @cached_property
    def _similarities(self) -> Similarities:
        return Similarities(self.batch, self.rows, self.queries.repeat(self.lengths))

    @cached_property
    def _bags(self) -> list[tuple[slice, slice, Array]]:
        """For each query: its passages, its entries, and how often each holds each."""
        similarities = self._similarities
        first_entries = similarities.edges[self.queries].repeat(self.lengths)
        columns = similarities.entry_of_token - first_entries
        width = max(entries.stop - entries.start for entries in similarities.slices)
        counts = count_cells(self.passages, columns, self.count, width)
        edges = self.queries.searchsorted(np.arange(len(self.batch.queries) + 1)).tolist()
        return [
            (passages, entries, counts[passages, : entries.stop - entries.start])
            for passages, entries in zip(
                starmap(slice, pairwise(edges)), similarities.slices, strict=True
            )
        ]

    @cached_property
    def soft_cells(self) -> Features:
        """Features of similar words, and "best token": that of the best, earliest match."""
        similarities, width = self._similarities, self.batch.width
        query_rows = self.batch.query_rows.T.take(similarities.query_of_entry, axis=1)
        cosines = np.where(query_rows == similarities.rows, 0, similarities.cosines)
        thresholds = np.array(_COSINE_THRESHOLDS, np.float32)[:, None, None]
        ramps = np.rint(((cosines - thresholds) * 100).clip(0, 16))  # integers, for exact sums
        ramps = ramps.reshape(-1, len(similarities.rows))
        sums = np.concatenate([ramps[:, entries] @ bags.T for _, entries, bags in self._bags], 1)
        names = [f"similar {threshold}" for threshold in _COSINE_THRESHOLDS]
        cells = dict(zip(names, np.log1p(sums.reshape(-1, width, self.count) / 16), strict=True))

        def find_maxima(levels: Array) -> Array:
            return np.maximum.reduceat(levels, self.starts, axis=1)

        levels = np.maximum(cosines * 100, 0).astype(np.int32)
        levels = levels.take(similarities.entry_of_token, axis=1)
        cells["nearest other"] = find_maxima(levels) / 100
        levels[self._words, self._tokens] = 100
        cells["nearest in focus"] = levels.take(self._focus.T, axis=1).max(axis=1) / 100
        cells["nearest in title"] = np.zeros((width, self.count))
        if self._has_titles:
            cells["nearest in title"] = find_maxima(levels * (self.positions < 0)) / 100
            levels *= self.positions >= 0
        cells["nearest in lead"] = levels.take(self._lead.T, axis=1).max(axis=1) / 100
        # One maximum finds both the best similarity and the first position that has it.
        levels *= _POSITION_LIMIT
        levels += (_POSITION_LIMIT - 1 - np.maximum(self.positions, 0)).astype(np.int32)
        level, position = np.divmod(find_maxima(levels), _POSITION_LIMIT)
        position = _POSITION_LIMIT - 1 - position
        cells["nearest in body"] = level / 100
        cells["earliness"] = level / 100 * 10 / (10 + position)
        cells["best token"] = self.starts + self.title_lengths + position
        return cells

    @cached_property
    def _lead(self) -> Array:
        """(passages, offsets): the first tokens of each window."""
        tokens = (self.starts + self.title_lengths)[:, None] + np.arange(_LEAD_TOKENS)
        return np.asarray(np.minimum(tokens, self.ends[:, None] - 1))

    @cached_property
    def topic_features(self) -> Features:
        """Cosines of text vectors, each the weighted sum of its words' vectors.

        "on topic" is a cell feature, "centrality" a word feature, and the rest pair features.
        """
        batch, similarities = self.batch, self._similarities
        query_weights = batch.vocabulary.weights[batch.query_rows].astype(np.float64)
        query_sums = np.einsum("qw,qwd->qd", query_weights, batch.query_vectors)
        probes = np.concatenate([batch.query_vectors, query_sums[:, None]], axis=1)
        probes /= compute_norms(probes)[..., None]  # (queries, words + 1, dimensions)

        weights = batch.vocabulary.weights[similarities.rows].astype(np.float32)
        cosines, distinct_counts = np.empty((batch.width + 1, self.count)), np.empty(self.count)
        for probe, (passages, entries, bags) in zip(probes, self._bags, strict=True):
            distinct_counts[passages] = (bags > 0).sum(axis=1, dtype=np.int16)
            damped = np.sqrt(bags)
            damped *= 2
            np.rint(damped, out=damped)
            damped *= weights[entries]
            sums = (damped @ similarities.vectors[entries]).astype(np.float64)  # exact
            cosines[:, passages] = probe @ sums.T / compute_norms(sums)

        # For short spans, treat the words' vectors as orthogonal: that avoids summing them.
        directions = query_weights / (compute_norms(query_weights)[:, None] + 1)
        directions = directions[similarities.query_of_entry]
        projections = weights * np.einsum("ew,we->e", directions, similarities.cosines)

        def compute_span_cosines(tokens: Array) -> Array:
            passages, entries = self.passages[tokens], similarities.entry_of_token[tokens]
            norms = np.sqrt(np.bincount(passages, weights[entries] ** 2, self.count) + 1)
            return np.asarray(np.bincount(passages, projections[entries], self.count) / norms)

        return {
            "on topic": cosines[:-1],
            "centrality": np.einsum("qwd,qd->qw", probes[:, :-1], probes[:, -1]),
            "topic": cosines[-1],
            "lead topic": compute_span_cosines(self._lead.ravel()),
            "title topic": compute_span_cosines((self.positions < 0).nonzero()[0])
            if self._has_titles
            else np.zeros(self.count),
            "focus topic": compute_span_cosines(self._focus.ravel()),
            "variety": distinct_counts / self.lengths**0.85,
        }

    def build_matcher_input(self) -> MatcherInput:
        batch, passages = self.batch, np.arange(self.count)[:, None]
        classes = batch.vocabulary.classes[self.rows]
        contents = count_cells(self.passages, classes, self.count, 2 * CLASS_COUNT)
        pairs = self.topic_features | {
            "length": np.log(self.lengths / TYPICAL_LENGTH),
            "has title": self.title_lengths > 0,
            "unknown": contents[:, UNKNOWN] / self.lengths,
        }
        contents[passages, CLASS_COUNT + classes[self._focus]] = 1

        indices, word_counts = np.arange(batch.width), batch.word_counts[:, None]
        words = {
            "idf": (batch.general_idf + 0.05) / 4 - 1,
            "weight": batch.vocabulary.weights[batch.query_rows] / 40 - 1,
            "idf fraction": self._idf_fractions * 3 - 0.5,
            "centrality": self.topic_features["centrality"],
            "unknown": batch.query_rows == UNKNOWN,
            "first": indices == 0,
            "last": indices == word_counts - 1,
            "word count": np.log(word_counts / 6),
        }
        cells = self.exact_cells | self.soft_cells | self.topic_features
        is_cell = batch.is_word[self.queries]  # (passages, words)
        best_tokens = self.soft_cells["best token"].T[:, :, None]
        contexts = self._clip_tokens(passages[:, None], best_tokens + _CONTEXT_OFFSETS)
        return MatcherInput(
            word_counts=batch.word_counts,
            words=_stack_features(words, WORD_FEATURES).transpose(1, 2, 0)[batch.is_word],
            vectors=batch.query_vectors[batch.is_word],
            classes=batch.vocabulary.classes[batch.query_rows[batch.is_word]],
            pair_counts=np.bincount(self.queries),
            pairs=_stack_features(pairs, PAIR_FEATURES).T,
            contents=contents,
            cells=_stack_features(cells, CELL_FEATURES).T[is_cell],
            contexts=classes[contexts[is_cell]],
        )

    def _clip_tokens(self, passages: Array, tokens: Array) -> Array:
        """`tokens`, with any that lies outside its passage replaced by the closing full stop."""
        last = self.ends[passages] - 1
        return np.where(tokens < self.starts[passages], last, np.minimum(tokens, last))


def _stack_features(features: Features, names: tuple[str, ...]) -> Array:
    """(names, *shape) float32. Each feature broadcasts to the shape of the first."""
    stacked = np.empty((len(names), *features[names[0]].shape), np.float32)
    for index, name in enumerate(names):
        stacked[index] = features[name]
    return stacked
