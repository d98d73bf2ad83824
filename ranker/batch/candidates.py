"""A query's candidates: where they come from, and how a model orders them."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from ..formats.collection import Collection, read_collection
from ..formats.queries import normalise_query
from ..formats.runs import Run, break_ties, escape_run_id
from ..pages.page import Page
from ..ranker import Ranker
from ..search.index import DEPTH, Index
from ..search.storage.manifest import is_index, list_index_files

if TYPE_CHECKING:
    from ..search.site_index import SearchIndex

_CACHED_PAGE_COUNT = 8192
_MAX_CACHED_CHARACTERS = 20_000  # of one page


def open_index(path: Path, ranker: Ranker | None = None) -> SearchIndex:
    from ..search.site_index import SearchIndex  # imports the search engine

    return SearchIndex.open(path, ranker)


def open_collection(
    path: str | Path,
    signals: Sequence[str] = (),
    page_root: str | Path | None = None,
    page_ids: Container[str] | None = None,
) -> Collection:
    """An index, a directory with a corpus, or a directory of pages. See `read_collection`."""
    path = Path(path)
    if is_index(path):
        pages = open_index(path).pages
        return Collection(path, pages, list_index_files(path), is_site=True, is_index=True)
    return read_collection(path, signals, page_root, page_ids)


def restore_run_ids(run: Run, query_ids: Iterable[str], page_ids: Iterable[str]) -> Run:
    """Undo `escape_run_id`, for the ids that are known."""
    if not any("%" in name for query_id, scores in run.items() for name in (query_id, *scores)):
        return run
    queries, pages = ({escape_run_id(name): name for name in ids} for ids in (query_ids, page_ids))
    return {
        queries.get(query_id, query_id): {
            pages.get(page_id, page_id): score for page_id, score in scores.items()
        }
        for query_id, scores in run.items()
    }


def drop_query_page(
    query_id: str, query: str, scores: Mapping[str, float], pages: Mapping[str, Page]
) -> dict[str, float]:
    """BEIR's rule for a corpus that holds the queries: a query is not its own result.

    The text must match as well as the id, since queries and pages may both be numbered from 1.
    """
    if query_id in scores and query_id in pages:
        page = pages[query_id]
        texts = (page.text, page.title, f"{page.title} {page.text}")
        if normalise_query(query) in map(normalise_query, texts):
            return {page_id: score for page_id, score in scores.items() if page_id != query_id}
    return dict(scores)


def retrieve_candidates(
    index: Index, query_id: str, query: str, pages: Mapping[str, Page], depth: int | None
) -> dict[str, float]:
    """BM25's best `depth` pages, other than the query itself."""
    depth = depth or DEPTH
    scores = drop_query_page(query_id, query, index.search(query, depth + 1), pages)
    return dict(list(scores.items())[:depth])


@dataclass(frozen=True)
class Candidates:
    """One query, and the pages to rank for it."""

    query_id: str
    query: str
    ids: list[str] | None  # None leaves the choice to a saved index
    pages: dict[str, Page]  # those of `ids` that the collection has; empty for a saved index

    @classmethod
    def from_ids(
        cls, query_id: str, query: str, ids: Iterable[str] | None, pages: Mapping[str, Page]
    ) -> Candidates:
        ids = None if ids is None else list(ids)
        return cls(query_id, query, ids, {name: pages[name] for name in ids or () if name in pages})

    def build_run(self, logits: Mapping[str, float]) -> dict[str, float]:
        """`logits` without ties, followed by the candidates that have no text."""
        floor = min(logits.values(), default=0.0) - 1
        missing = [(page_id, floor) for page_id in self.ids or () if page_id not in logits]
        return break_ties([*logits.items(), *missing])


class CandidateRanker:
    """Orders candidates, and prepares each page only once for many queries."""

    def __init__(
        self, ranker: Ranker, index_path: Path | None = None, depth: int | None = None
    ) -> None:
        self._ranker, self._depth = ranker, depth or DEPTH
        self._index = None if index_path is None else open_index(index_path, ranker)
        self._prepare = lru_cache(_CACHED_PAGE_COUNT)(lambda page: ranker.prepare([page])[0])

    def compute_logits(self, candidates: Candidates) -> dict[str, float]:
        """By id, best first. A run holds logits: as float32, high probabilities would all be 1."""
        if self._index is not None:
            return self._index.rank(candidates.query, candidates.ids, top=self._depth)
        pages = [
            self._prepare(page) if len(page.text) < _MAX_CACHED_CHARACTERS else page
            for page in candidates.pages.values()
        ]
        ids = list(candidates.pages)
        return {ids[hit.index]: hit.logit for hit in self._ranker.rank(candidates.query, pages)}
