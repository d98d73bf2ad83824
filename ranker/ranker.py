"""The ranker's public class: rank pages for a query, or score pairs."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import batched, groupby
from operator import itemgetter
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from slidewise.core.arrays import Array
from slidewise.core.errors import InputError
from slidewise.core.probability import sigmoid

from .pages.page import Page, Section
from .scoring.cascade import Scored, Scorer, load_encoders
from .scoring.classifier import RELEVANCE_THRESHOLD
from .scoring.explanation import Effect, explain_logit
from .scoring.model import Model
from .signals.snippets import find_matches, select_snippet
from .text.passages import PreparedPage, find_section
from .text.query import Query, encode_query
from .text.statistics import TermStatistics

SHORTLIST = 24  # pages that deep's large encoder reads in `rank`
_PAIRS_PER_CALL = 2000  # bounds the memory of `logits`

type AnyPage = str | Page | PreparedPage


class _Ranking(NamedTuple):
    """What the hits of one call share."""

    scorer: Scorer
    query: str
    pages: list[PreparedPage]
    scored: Scored


@dataclass(frozen=True)
class Hit:
    """A ranked page. Its passage and explanation are computed on first access."""

    index: int  # in the list that was given
    score: float  # the probability that the page is relevant
    logit: float  # the same before the sigmoid, which rounds very high scores together
    _ranking: _Ranking = field(repr=False, compare=False)

    @property
    def relevant(self) -> bool:
        return self.score >= RELEVANCE_THRESHOLD

    @cached_property
    def passage(self) -> str:
        """The few sentences that match best, with white space collapsed."""
        return self._snippet[0]

    @cached_property
    def matches(self) -> list[tuple[int, int]]:
        """The start and end in `passage` of each of the query's words."""
        language = self._ranking.pages[self.index].encoder.language
        return find_matches(self._query, self.passage, language)

    @cached_property
    def section(self) -> Section | None:
        """The section of the page that `passage` is from; None if the page has no text."""
        return find_section(self._ranking.pages[self.index].page, self._snippet[1])

    @cached_property
    def explanation(self) -> list[Effect]:
        """The signals behind this `score`, strongest first."""
        return explain_logit(self._ranking.scorer, self._ranking.scored, self.index)

    @cached_property
    def _query(self) -> Query:
        return encode_query(self._ranking.query, self._ranking.pages[self.index].encoder)

    @cached_property
    def _snippet(self) -> tuple[str, int]:
        start, stop = self._ranking.scored.windows[self.index].tolist()
        return select_snippet(self._query, self._ranking.pages[self.index], start, stop)

    def __getstate__(self) -> dict[str, object]:
        """A pickled hit carries its results, not the model that computes them."""
        names = ("index", "score", "logit", "passage", "matches", "section", "explanation")
        return {name: getattr(self, name) for name in names}


class Ranker:
    """Scores how relevant pages are to a query. Safe to share between threads.

    `threads` (by default one a core) run deep's encoders; lite works on the calling thread.
    `shortlist` is how many pages deep's large encoder reads in `rank`. `encoders` is a directory
    that holds copies of deep's two checkpoints, in place of the download.
    """

    def __init__(
        self,
        model: Model,
        threads: int | None = None,
        shortlist: int | None = None,
        encoders: str | os.PathLike[str] | None = None,
    ) -> None:
        if shortlist is not None and shortlist < 0:
            raise InputError(f"shortlist must be at least 0, got {shortlist}")
        self.model, self.threads = model, threads
        self.shortlist = SHORTLIST if shortlist is None else shortlist
        self.encoder_directory = encoders
        self.scorer = Scorer(model, load_encoders(model, threads, encoders))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.model, self.threads, self.shortlist, self.encoder_directory)

    @classmethod
    def load(
        cls,
        model: str | os.PathLike[str] = "lite",
        threads: int | None = None,
        shortlist: int | None = None,
        encoders: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Open "lite", "deep" or a model file."""
        return cls(Model.load(model), threads, shortlist, encoders)

    @property
    def kind(self) -> str:
        """One of "lite", "deep" and "features", which scores LETOR rows."""
        return self.model.kind

    @property
    def language(self) -> str:
        """The language that every page is read in; or "auto", for each page's own."""
        return self.model.language

    @property
    def extra_signals(self) -> tuple[str, ...]:
        """What the model reads from `Page.signals`. A page that lacks one gets its mean."""
        return self.model.extra_signals

    def prepare(self, pages: Iterable[AnyPage]) -> list[PreparedPage]:
        """Tokenise pages once, for ranking them against many queries."""
        if isinstance(pages, str | bytes | Page | PreparedPage):
            raise InputError(f"pages must be a list, got one {type(pages).__name__}")
        return list(map(self.scorer.prepare, pages))

    def rank(
        self,
        query: str,
        pages: Iterable[AnyPage],
        top: int | None = None,
        *,
        statistics: TermStatistics | None = None,
    ) -> list[Hit]:
        """The `top` pages, or all, best first. Equal scores keep the order given.

        `statistics` are the document frequencies of the collection that the pages come from.
        """
        if top is not None and top < 0:
            raise InputError(f"top must be at least 0, got {top}")
        prepared = self.prepare(pages)
        scored = self.scorer.score([(query, prepared)], self.shortlist, statistics)
        ranking = _Ranking(self.scorer, query, prepared, scored)
        order = np.argsort(-scored.logits, kind="stable")[:top]
        logits = scored.logits[order]
        columns = order.tolist(), sigmoid(logits).tolist(), logits.tolist()
        return [Hit(*row, ranking) for row in zip(*columns, strict=True)]

    def score(self, pairs: Iterable[tuple[str, AnyPage]]) -> Array:
        """Each pair's probability of being relevant, in the order given. There is no shortlist."""
        return sigmoid(self.logits(pairs))

    def logits(self, pairs: Iterable[tuple[str, AnyPage]]) -> Array:
        """`score` before the sigmoid."""
        pages: list[AnyPage] = []
        rows_by_query = defaultdict(list)
        for row, (query, page) in enumerate(pairs):
            rows_by_query[query].append(row)
            pages.append(page)
        logits = np.zeros(len(pages))
        ordered = ((query, row) for query, rows in rows_by_query.items() for row in rows)
        for chunk in batched(ordered, _PAIRS_PER_CALL, strict=False):
            groups = [
                (query, self.prepare(pages[row] for _, row in group))
                for query, group in groupby(chunk, itemgetter(0))
            ]
            logits[[row for _, row in chunk]] = self.scorer.score(groups).logits
        return logits

    def explain(self, query: str, page: AnyPage) -> list[Effect]:
        """The signals behind a pair's `score`, strongest first. See also `Hit.explanation`."""
        return explain_logit(self.scorer, self.scorer.score([(query, self.prepare([page]))]), 0)

    def score_features(self, features: ArrayLike) -> Array:
        """The probability of each LETOR row, for a model that was trained on such rows."""
        if self.kind != "features":
            raise InputError("this model reads text, not LETOR features; train one on them first")
        rows, width = np.asarray(features, np.float64), len(self.model.columns)
        if rows.ndim != 2 or rows.shape[1] > width:
            raise InputError(f"features must have shape (rows, {width}), got {rows.shape}")
        if len(invalid := np.flatnonzero(~np.isfinite(rows).all(axis=1))):
            raise InputError(f"row {invalid[0] + 1} of features contains NaN or infinity")
        rows = np.pad(rows, [(0, 0), (0, width - rows.shape[1])])  # the format omits zeros
        return sigmoid(self.scorer.classify("features", rows))
