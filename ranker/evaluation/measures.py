"""Ranking measures for each query, as `trec_eval` defines them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.errors import InputError

from ..formats.runs import sort_page_ids

MEASURES = ("nDCG@10", "MRR", "MAP", "P@10", "R@100")

_UNJUDGED = -1
_NAME = re.compile(r"([A-Za-z]+)(?:\(rel=([1-9]\d{0,2})\))?(?:@([1-9]\d{0,5}))?")


@dataclass(frozen=True, slots=True)
class _Ranking:
    """One query's ranking, under one measure's parameters."""

    grades: Array  # of the ranked pages up to the cut-off, best first; `_UNJUDGED` if unknown
    judged_grades: Array  # of all the query's judged pages, in descending order
    cutoff: int | None
    min_grade: int  # that counts as relevant

    @property
    def relevant_ranks(self) -> Array:
        return np.flatnonzero(self.grades >= self.min_grade) + 1

    @property
    def relevant_count(self) -> int:
        """At least 1, since it is a divisor; the dividend is 0 if nothing is relevant."""
        return max(int((self.judged_grades >= self.min_grade).sum()), 1)


def _compute_dcg(grades: Array) -> float:
    return float(np.maximum(grades, 0) @ (1 / np.log2(np.arange(len(grades)) + 2)))


def _compute_ndcg(ranking: _Ranking) -> float:
    ideal = _compute_dcg(ranking.judged_grades[: ranking.cutoff])
    return _compute_dcg(ranking.grades) / ideal if ideal else 0.0


def _compute_reciprocal_rank(ranking: _Ranking) -> float:
    return float((1 / ranking.relevant_ranks[:1]).sum())


def _compute_average_precision(ranking: _Ranking) -> float:
    ranks = ranking.relevant_ranks
    return float((np.arange(1, len(ranks) + 1) / ranks).sum()) / ranking.relevant_count


def _compute_r_precision(ranking: _Ranking) -> float:
    return int((ranking.relevant_ranks <= ranking.relevant_count).sum()) / ranking.relevant_count


def _compute_bpref(ranking: _Ranking) -> float:
    """Each relevant page loses by the fraction of judged irrelevant pages that rank above it."""
    relevant_count = ranking.relevant_count
    irrelevant_count = int((ranking.judged_grades < ranking.min_grade).sum())
    is_irrelevant = (ranking.grades != _UNJUDGED) & (ranking.grades < ranking.min_grade)
    counts_above = np.minimum(np.cumsum(is_irrelevant)[ranking.relevant_ranks - 1], relevant_count)
    penalties = counts_above / max(min(relevant_count, irrelevant_count), 1)
    return float((1 - penalties).sum()) / relevant_count


_FUNCTIONS: dict[str, Callable[[_Ranking], float]] = {
    "nDCG": _compute_ndcg,
    **dict.fromkeys(("MRR", "RR"), _compute_reciprocal_rank),
    **dict.fromkeys(("MAP", "AP"), _compute_average_precision),
    "P": lambda ranking: len(ranking.relevant_ranks) / (ranking.cutoff or 1),
    "R": lambda ranking: len(ranking.relevant_ranks) / ranking.relevant_count,
    "Success": lambda ranking: float(len(ranking.relevant_ranks) > 0),
    "Judged": lambda ranking: float((ranking.grades != _UNJUDGED).mean()),
    "Rprec": _compute_r_precision,
    "Bpref": _compute_bpref,
}
_FAMILY_BY_LOWER_CASE = {family.lower(): family for family in _FUNCTIONS}


def parse_measure(name: str) -> tuple[str, int | None, int]:
    """The family, the cut-off and the lowest relevant grade of a name such as `P(rel=2)@10`."""
    if (match := _NAME.fullmatch(name)) and (family := _FAMILY_BY_LOWER_CASE.get(match[1].lower())):
        min_grade, cutoff = match[2], match[3]
        is_invalid = (
            (not cutoff and family in ("P", "R", "Success", "Judged"))
            or (cutoff and family in ("Rprec", "Bpref"))
            or (min_grade and family in ("nDCG", "Judged"))
        )
        if not is_invalid:
            return family, int(cutoff) if cutoff else None, int(min_grade or 1)
    raise InputError(f"unknown measure {name!r}; try {', '.join(MEASURES)} or MAP(rel=2)")


def measure_queries(
    labels: Mapping[str, Mapping[str, float]],
    run: Mapping[str, Mapping[str, float]],
    measures: Sequence[str] = MEASURES,
) -> dict[str, Array]:
    """Each measure for every judged query, in the order of `labels`.

    Gain is the grade. A query that the run lacks, or that has no relevant page, counts 0.
    """
    parameters = {name: parse_measure(name) for name in measures}
    values = {name: np.zeros(len(labels)) for name in measures}
    for row, (query_id, grade_by_id) in enumerate(labels.items()):
        if not grade_by_id or not run.get(query_id):
            continue
        ranked_ids = sort_page_ids(run[query_id])
        grades = np.array([grade_by_id.get(page_id, _UNJUDGED) for page_id in ranked_ids])
        judged_grades = np.array(sorted(grade_by_id.values(), reverse=True))
        for name, (family, cutoff, min_grade) in parameters.items():
            ranking = _Ranking(grades[:cutoff], judged_grades, cutoff, min_grade)
            values[name][row] = _FUNCTIONS[family](ranking)
    return values
