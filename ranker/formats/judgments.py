"""Graded pairs of a query and a page, as texts or as LETOR features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from slidewise.core.arrays import Array

from ..pages.page import Page
from .qrels import Labels
from .runs import Run


@dataclass(frozen=True)
class Judgments:
    """Graded pairs of a query and a page. A grade above 0 means relevant.

    A judged page may be missing from `pages`. Bare qrels have neither queries nor pages.
    """

    name: str
    queries: dict[str, str]  # the judged ones, by id
    pages: Mapping[str, Page]  # the whole collection, by id
    labels: Labels
    candidates: Run | None = None  # the pages to rank for each query, if the data lists them
    collection_name: str = ""  # empty if `pages` are only those that a table of pairs lists
    index_path: Path | None = None  # set if the collection is a saved index
    files: Sequence[Path] = ()  # all that were read, which no output may replace
    notes: Sequence[str] = ()  # the split and the columns that were chosen, and skipped files

    def describe_pages(self) -> str:
        """Which pages a query is ranked over."""
        count = f"{len(self.pages):,}"
        if self.collection_name and self.candidates is None:
            return f"all {count} pages of {self.collection_name}"
        if self.collection_name or not self.pages:
            return "the candidates in the run"
        if self.candidates is None:
            return f"only the {count} pages that {self.name} lists; --collection names a whole site"
        return f"only each query's rows in {self.name}; --collection names a whole site"

    def list_notes(self) -> list[str]:
        """`notes`, and the ids that do not join up, by design or because they were altered."""
        missing_ids: dict[str, set[str]] = {}
        if self.collection_name:
            relevant = {
                page_id for grades in self.labels.values() for page_id in grades if grades[page_id]
            }
            ranked = {page_id for scores in (self.candidates or {}).values() for page_id in scores}
            for kind, ids in ("relevant pages", relevant), ("candidates", ranked):
                missing_ids[f"{kind} not in the corpus"] = ids.difference(self.pages)
        if self.candidates is not None:
            missing_ids["judged queries not in the run"] = self.labels.keys() - self.candidates
        return [
            *self.notes,
            *(
                f"Note: {kind}: {len(ids):,}, such as {min(ids)!r}"
                for kind, ids in missing_ids.items()
                if ids
            ),
        ]


@dataclass(frozen=True)
class FeatureJudgments:
    """Graded pairs that are already numbers, as in LETOR files."""

    name: str
    features: Array  # (n, d) float32
    labels: Array  # (n,) grades
    queries: Array  # (n,) query ids
    files: Sequence[Path] = ()

    def group_by_query(self, values: Array) -> dict[str, dict[str, float]]:
        """One value a row, such as its score, by query id and then by row number."""
        grouped: dict[str, dict[str, float]] = {}
        pairs = zip(self.queries.tolist(), values.tolist(), strict=True)
        for row, (query_id, value) in enumerate(pairs):
            grouped.setdefault(query_id, {})[str(row)] = value
        return grouped
