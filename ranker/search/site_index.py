"""The public face of a saved index."""

import os
import re
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np

from slidewise.core.errors import InputError
from slidewise.core.probability import sigmoid
from slidewise.core.storage.output import StrPath

from ..pages.page import Page
from ..ranker import Ranker
from ..scoring.classifier import RELEVANCE_THRESHOLD
from .index import DEPTH
from .querying.cascade import CANDIDATE_COUNT, Candidates, retrieve_pages
from .querying.highlighting import Highlighter
from .querying.site_model import SiteModel, load_shipped_site_model
from .querying.snapshot import Snapshot, open_snapshot
from .storage.manifest import MANIFEST_NAME

_UNMATCHED_LOGIT = -40.0
_RELATIVE_URL = re.compile(r"[^:/?#]+(?:[/?#]|$)")

_site_models: WeakKeyDictionary[Ranker, SiteModel] = WeakKeyDictionary()


@dataclass(frozen=True)
class SearchHit:
    id: str
    url: str  # without the anchor; relative to the site's root if the index has no base URL
    title: str
    heading: str  # of the best section
    anchor: str  # its URL fragment, without "#" and not percent-encoded
    passage: str
    matches: list[tuple[int, int]] = field(hash=False)  # character offsets in `passage`
    score: float  # from 0 to 1

    @property
    def relevant(self) -> bool:
        return self.score >= RELEVANCE_THRESHOLD


class SearchIndex:
    """A site's saved index. Safe to share between threads, and follows updates by itself."""

    def __init__(self, directory: StrPath, ranker: Ranker | StrPath | None = None) -> None:
        self.directory = Path(directory)
        self._path = self.directory.absolute()
        self._ranker = ranker or "lite"
        self._lock = threading.Lock()
        self._stamp = self._get_manifest_stamp()
        self._snapshot = open_snapshot(self.directory)

    @classmethod
    def open(cls, directory: StrPath, ranker: Ranker | StrPath | None = None) -> Self:
        """`ranker` is a `Ranker`, "lite" (the default), "deep" or a model file."""
        return cls(directory, ranker)

    def __reduce__(self) -> tuple[type[Self], tuple[Path, Ranker | StrPath]]:
        return type(self), (self._path, self._ranker)

    @cached_property
    def ranker(self) -> Ranker:
        return self._ranker if isinstance(self._ranker, Ranker) else Ranker.load(self._ranker)

    @property
    def pages(self) -> Mapping[str, Page]:
        """The stored pages by id. Each is read when it is accessed."""
        return self.get_snapshot()

    @property
    def language(self) -> str:
        """The language of most pages."""
        return self.get_snapshot().languages[0]

    def search(self, query: str, top: int = 10, ranker: Ranker | None = None) -> list[SearchHit]:
        """The best pages, best first. If no hit is `relevant`, no page matches well."""
        snapshot, ranker = self.get_snapshot(), ranker or self.ranker
        with snapshot.translate_errors():
            parsed = snapshot.parser.parse_query(query)
            scores = retrieve_pages(snapshot, parsed, max(_check_top(top), CANDIDATE_COUNT))
            if not scores:
                return []
            candidates = Candidates(snapshot, parsed, scores)
            logits = candidates.compute_logits(ranker, get_site_model(ranker))
            rows = np.argsort(-logits, kind="stable")[:top]
            excerpts = candidates.get_excerpts(rows.tolist())
        highlighter = Highlighter(parsed.term_boosts)
        return [
            SearchHit(
                excerpt.page.id,
                self.resolve_url(excerpt.page.url),
                excerpt.analysis.title,
                *excerpt.select_snippet(highlighter),
                score,
            )
            for excerpt, score in zip(excerpts, sigmoid(logits[rows]).tolist(), strict=True)
        ]

    def retrieve(self, query: str, top: int = DEPTH) -> dict[str, float]:
        """The first stage alone: BM25 scores by id, best first."""
        snapshot = self.get_snapshot()
        with snapshot.translate_errors():
            scores = retrieve_pages(snapshot, snapshot.parser.parse_query(query), _check_top(top))
            return dict(zip(snapshot.store.get_ids(list(scores)), scores.values(), strict=True))

    def rank(
        self,
        query: str,
        ids: Iterable[str] | None = None,
        *,
        top: int = DEPTH,
        ranker: Ranker | None = None,
    ) -> dict[str, float]:
        """Logits by id, in the order of `search`: of the `top` pages, or of those in `ids`.

        Unknown ids are left out.
        """
        snapshot, ranker = self.get_snapshot(), ranker or self.ranker
        with snapshot.translate_errors():
            parsed = snapshot.parser.parse_query(query)
            scores = retrieve_pages(snapshot, parsed, max(_check_top(top), CANDIDATE_COUNT))
            if ids is not None:
                numbers = [n for n in map(snapshot.store.get_number, ids) if n is not None]
                numbers.sort(key=lambda number: -scores.get(number, 0))
                scores, top = {number: scores.get(number, 0) for number in numbers}, len(numbers)
            logits = np.full(len(scores), _UNMATCHED_LOGIT)
            if scores and parsed.term_boosts:
                candidates = Candidates(snapshot, parsed, scores)
                logits = candidates.compute_logits(ranker, get_site_model(ranker))
            page_ids = snapshot.store.get_ids(list(scores))
        rows = np.argsort(-logits, kind="stable")[:top]
        return {page_ids[row]: float(logits[row]) for row in rows}

    def resolve_url(self, url: str) -> str:
        """A stored page's URL, after the index's base URL if it is a relative one."""
        return self._snapshot.manifest.base_url + url if _RELATIVE_URL.match(url) else url

    def get_snapshot(self) -> Snapshot:
        """The current generation or, while the directory is being replaced, the last one."""
        stamp = self._get_manifest_stamp()
        if stamp != self._stamp and self._lock.acquire(blocking=False):
            try:
                with suppress(InputError, OSError):
                    self._snapshot, self._stamp = open_snapshot(self._path), stamp
            finally:
                self._lock.release()
        return self._snapshot

    def _get_manifest_stamp(self) -> tuple[int, int] | None:
        try:
            status = os.stat(self._path / MANIFEST_NAME)
        except OSError:
            return None
        return status.st_ino, status.st_ctime_ns


def get_site_model(ranker: Ranker) -> SiteModel:
    """The site classifiers that `ranker` was trained with, or else the shipped ones."""
    if not ranker.model.site:
        return load_shipped_site_model()
    if ranker not in _site_models:
        _site_models[ranker] = SiteModel.from_arrays(ranker.model.site)
    return _site_models[ranker]


def _check_top(top: int) -> int:
    if top < 0:
        raise InputError(f"top must be at least 0, got {top}")
    return top
