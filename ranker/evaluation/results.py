"""The figures of an evaluation."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.bootstrap import compute_mean_interval

from ..formats.judgments import FeatureJudgments, Judgments
from ..formats.runs import Run, sort_page_ids
from .decision import Decision, Predictions, measure_decision


@dataclass(frozen=True)
class Estimate:
    """A mean over queries, with its 95% bootstrap interval."""

    mean: float
    low: float
    high: float

    @classmethod
    def from_values(cls, values: Array) -> Estimate:
        interval = compute_mean_interval(values)
        return cls(float(values.mean()), interval.low, interval.high)

    def format_interval(self, sign: str = "") -> str:
        return f"{self.mean:{sign}.3f} ({self.low:{sign}.3f} to {self.high:{sign}.3f})"


@dataclass(frozen=True)
class System:
    """One way of ranking, and each measure of it for each query."""

    name: str
    run: Run
    values: dict[str, Array]
    predictions: Predictions | None = None  # None for a run, whose scores are not probabilities

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        return {measure: Estimate.from_values(values) for measure, values in self.values.items()}

    @cached_property
    def decision(self) -> Decision | None:
        if self.predictions is None:
            return None
        return measure_decision(self.predictions.probabilities, self.predictions.relevant)


class QueryChange(NamedTuple):
    query: str  # its id
    before: float  # the first measure, under the reference
    after: float
    rank_before: int | None  # of the first page with the query's highest grade
    rank_after: int | None


@dataclass(frozen=True)
class Comparison:
    """`system` minus `reference`, paired by query."""

    system: System
    reference: System
    labels: Mapping[str, Mapping[str, float]]

    @property
    def measure(self) -> str:
        return next(iter(self.system.values))

    @cached_property
    def differences(self) -> dict[str, Estimate]:
        return {
            measure: Estimate.from_values(values - self.reference.values[measure])
            for measure, values in self.system.values.items()
        }

    @property
    def query_differences(self) -> Array:
        """In the first measure, for each query."""
        return np.asarray(self.system.values[self.measure] - self.reference.values[self.measure])

    def find_changed_queries(self, count: int = 10) -> list[QueryChange]:
        """The `count` queries that changed most, from the largest gain to the largest loss."""
        differences, query_ids = self.query_differences, list(self.labels)
        rows = np.argsort(-np.abs(differences), kind="stable")[:count]
        return [
            QueryChange(
                query_ids[row],
                float(self.reference.values[self.measure][row]),
                float(self.system.values[self.measure][row]),
                self._find_best_rank(self.reference, query_ids[row]),
                self._find_best_rank(self.system, query_ids[row]),
            )
            for row in sorted(rows, key=lambda row: -differences[row])
            if differences[row]
        ]

    def _find_best_rank(self, system: System, query_id: str) -> int | None:
        ranked_ids = sort_page_ids(system.run.get(query_id, {}))
        return _find_best_page(ranked_ids, self.labels[query_id])[1]


@dataclass(frozen=True)
class QueryResult:
    """One query's result, by the first measure."""

    query: str
    value: float
    baseline: float | None
    first: str  # the id of the page ranked first; empty if there is none
    best: str  # the id of the best-graded page
    best_rank: int | None  # None if it is not among the candidates


@dataclass(frozen=True)
class Results:
    judgments: Judgments | FeatureJudgments
    systems: list[System]  # the models in the order given, then any saved run, then the baseline
    baseline: System | None  # None if there was no text for BM25
    model_count: int

    @cached_property
    def labels(self) -> Mapping[str, Mapping[str, float]]:
        if isinstance(self.judgments, FeatureJudgments):
            return self.judgments.group_by_query(self.judgments.labels)
        return self.judgments.labels

    @property
    def predictions(self) -> Predictions | None:
        return self.systems[0].predictions

    @property
    def decision(self) -> Decision | None:
        return self.systems[0].decision

    @cached_property
    def baseline_comparison(self) -> Comparison | None:
        if self.baseline is None:
            return None
        return Comparison(self.systems[0], self.baseline, self.labels)

    @property
    def gains(self) -> dict[str, Estimate]:
        """The first system minus the baseline, paired by query."""
        return self.baseline_comparison.differences if self.baseline_comparison else {}

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """Each later model against the first."""
        later_models = self.systems[1 : self.model_count]
        return [Comparison(system, self.systems[0], self.labels) for system in later_models]

    def get_query_text(self, query_id: str) -> str:
        queries = self.judgments.queries if isinstance(self.judgments, Judgments) else {}
        return queries.get(query_id, query_id)

    def worst_queries(self, count: int = 20) -> list[QueryResult]:
        """The lowest by the first measure, among queries that have a relevant page."""
        measure, values = next(iter(self.systems[0].values.items()))
        baseline = None if self.baseline is None else self.baseline.values[measure]
        query_ids = list(self.labels)
        results: list[QueryResult] = []
        for row in np.lexsort([values] if baseline is None else [-baseline, values]):
            if len(results) == count:
                break
            if max((grades := self.labels[query_ids[row]]).values()) > 0:
                ranked_ids = sort_page_ids(self.systems[0].run.get(query_ids[row], {}))
                results.append(
                    QueryResult(
                        query_ids[row],
                        float(values[row]),
                        None if baseline is None else float(baseline[row]),
                        ranked_ids[0] if ranked_ids else "",
                        *_find_best_page(ranked_ids, grades),
                    )
                )
        return results


def _find_best_page(ranked_ids: list[str], grades: Mapping[str, float]) -> tuple[str, int | None]:
    """The id and the rank of the first page that has the highest grade."""
    best = max([*filter(grades.__contains__, ranked_ids), *grades], key=grades.__getitem__)
    return best, ranked_ids.index(best) + 1 if best in ranked_ids else None
