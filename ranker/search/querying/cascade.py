"""Ordering candidates: site signals for all, then the pair classifier for a shortlist."""

from collections.abc import Mapping, Sequence

import numpy as np

from slidewise.core.arrays import Array

from ...ranker import Ranker
from ...text.languages import ENGLISH
from ...text.statistics import TermStatistics
from .offsets import OffsetFeatures, extract_offset_features
from .passages import Excerpt
from .query import SiteQuery
from .signals import SITE_SIGNALS, measure_site_signals
from .site_model import COLUMNS, CONTEXT_SIGNALS, SiteModel
from .site_vectors import VECTOR_SIGNALS, SiteVectors
from .snapshot import Snapshot

CANDIDATE_COUNT = 40
SHORTLIST_SIZE = 12

_MAX_PAIR_LOGIT = 10
_LOGIT_GAP = 1e-3
_SMALL_SITE_PAGES = 20
_CJK_LANGUAGES = ("chinese", "japanese", "korean")
_CONTEXT_COLUMNS = [COLUMNS.index(name) for name in CONTEXT_SIGNALS]


class Candidates:
    """A query's candidate pages. `values` has one row for each, and COLUMNS."""

    def __init__(self, snapshot: Snapshot, query: SiteQuery, scores: Mapping[int, float]) -> None:
        """`scores` are the first stage's, by page number and best first; at least one."""
        self._snapshot, self.query, self.numbers = snapshot, query, list(scores)
        self._analyses = snapshot.store.get_analyses(self.numbers)
        measurement = measure_site_signals(query, self._analyses, snapshot.statistics)
        self.values = np.full((len(self.numbers), len(COLUMNS)), np.nan)
        self.values[:, : len(SITE_SIGNALS)] = measurement.values
        relative_scores = np.array([*scores.values()]) / (max(scores.values()) or 1)
        self.values[:, COLUMNS.index("first stage")] = relative_scores
        self.values[:, _CONTEXT_COLUMNS] = _measure_context(snapshot, measurement.values[0])
        self._best_lines = measurement.best_lines.tolist()
        self._excerpts: dict[int, Excerpt] = {}

    def compute_logits(self, ranker: Ranker, model: SiteModel) -> Array:
        """The best page's logit is its confidence, and the others keep their distances from it.

        The shortlist comes from the first CANDIDATE_COUNT, so more leave the top unchanged.
        """
        offsets = np.zeros(len(self.numbers))
        if model.offsets:
            features = self.extract_offset_features(range(len(self.numbers)))
            offsets = model.offsets.compute_offsets(features)
        logits = model.compute_logits("screen", self.values) + offsets
        shortlist = np.argsort(-logits[:CANDIDATE_COUNT], kind="stable")[:SHORTLIST_SIZE]
        self.measure_passages(ranker, shortlist.tolist())
        if model.vectors:
            self.measure_similarities(model.vectors, shortlist.tolist())
        full_logits = model.compute_logits(model.ordering_stage, self.values[shortlist])
        full_logits = full_logits + offsets[shortlist]
        if len(logits) > len(shortlist):
            logits[shortlist] = -np.inf
            logits += min(full_logits.min() - _LOGIT_GAP - logits.max(), 0)
        logits[shortlist] = full_logits
        best = shortlist[[full_logits.argmax()]]
        confidence = model.compute_logits("confidence", self.values[best]) + offsets[best]
        return np.asarray(logits - logits[best] + confidence)

    def extract_offset_features(self, rows: Sequence[int]) -> OffsetFeatures:
        page_ids = self._snapshot.store.get_ids([self.numbers[row] for row in rows])
        return extract_offset_features(self.query, page_ids, [self._analyses[row] for row in rows])

    def measure_similarities(self, vectors: SiteVectors, rows: Sequence[int]) -> None:
        """Fill in the VECTOR_SIGNALS of these rows."""
        similarities = vectors.compute_similarities(self.query, [self._analyses[r] for r in rows])
        self.values[rows, -len(VECTOR_SIGNALS) :] = similarities

    def measure_passages(self, ranker: Ranker, rows: Sequence[int]) -> None:
        """Fill in the PASSAGE_SIGNALS of these rows."""
        excerpts, text = self.get_excerpts(rows), self.query.text
        frequencies = {
            term: word.page_count for word in self.query.words for term in word.term_weights
        }
        statistics = TermStatistics.from_frequencies(len(self._snapshot), frequencies)
        logits = np.empty(len(rows))
        for hit in ranker.rank(text, [each.to_page() for each in excerpts], statistics=statistics):
            logits[hit.index] = hit.logit
        literal = text.strip().strip('"')
        counts = [excerpt.page.text.count(literal) for excerpt in excerpts]
        clipped_logits = np.clip(logits, -_MAX_PAIR_LOGIT, _MAX_PAIR_LOGIT)
        self.values[rows, COLUMNS.index("pair logit")] = clipped_logits
        self.values[rows, COLUMNS.index("literal matches")] = np.log1p(counts)

    def get_excerpts(self, rows: Sequence[int]) -> list[Excerpt]:
        missing = [row for row in rows if row not in self._excerpts]
        pages = self._snapshot.store.get_pages([self.numbers[row] for row in missing])
        for row, page in zip(missing, pages, strict=True):
            self._excerpts[row] = Excerpt(page, self._analyses[row], self._best_lines[row])
        return [self._excerpts[row] for row in rows]


def retrieve_pages(snapshot: Snapshot, query: SiteQuery, count: int) -> dict[int, float]:
    """The first stage: BM25 by field. Scores by page number, best first."""
    return snapshot.postings.search(query.term_boosts, query.phrases, count)


def _measure_context(snapshot: Snapshot, site_values: Array) -> list[float]:
    """The CONTEXT_SIGNALS, given any candidate's SITE_SIGNALS."""
    length = site_values[SITE_SIGNALS.index("query length")]
    unknown_words = site_values[SITE_SIGNALS.index("unknown words")]
    is_cjk = snapshot.languages[0] in _CJK_LANGUAGES
    is_other = not is_cjk and snapshot.languages[0] != ENGLISH
    smallness = 1 / (1 + len(snapshot) / _SMALL_SITE_PAGES)
    return [
        *(is_cjk, is_cjk * length, is_other, is_other * length),
        *(smallness, smallness * unknown_words),
    ]
