"""An evaluation as tables, as text and as JSON."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from ..formats.judgments import Judgments
from ..scoring.classifier import RELEVANCE_THRESHOLD
from .results import Comparison, Results, System

type Table = tuple[list[str], list[list[str]]]  # a header and rows

_DECISION_MEASURES = {
    "precision": "Precision",
    "recall": "Recall",
    "accuracy": "Accuracy",
    "auc": "AUC",
    "calibration_error": "Calibration error",
}
_MAX_QUERY_WIDTH = 60


def describe_comparison(comparison: Comparison) -> str:
    name, reference = comparison.system.name, comparison.reference.name
    estimate, differences = comparison.differences[comparison.measure], comparison.query_differences
    if estimate.low <= 0 <= estimate.high or len(differences) < 2:
        conclusion = f"These queries show no significant difference between {name} and {reference}"
    else:
        conclusion = f"{name} is {'better' if estimate.mean > 0 else 'worse'} than {reference}"
    return (
        f"{conclusion}: {comparison.measure} {estimate.format_interval('+')}. Queries: "
        f"{(differences > 0).sum():,} better, {(differences < 0).sum():,} worse, "
        f"{(differences == 0).sum():,} unchanged."
    )


def describe_decision_scope(results: Results) -> str:
    decision = results.decision
    counts = decision and f"{decision.pairs:,} candidates, {decision.relevant:,}"
    return f"Yes or no at {RELEVANCE_THRESHOLD}, over {counts} of them judged relevant:"


def build_ranking_table(results: Results) -> Table:
    """A row for each measure. The differences are between the models, or from the baseline."""
    comparisons = results.comparisons or list(filter(None, [results.baseline_comparison]))
    header = ["Measure", *(system.name for system in results.systems)]
    header += [f"{each.system.name} - {each.reference.name}" for each in comparisons]
    return header, [
        [
            measure,
            *(system.estimates[measure].format_interval() for system in results.systems),
            *(each.differences[measure].format_interval("+") for each in comparisons),
        ]
        for measure in results.systems[0].values
    ]


def build_decision_table(results: Results) -> Table:
    decisions = {
        system.name: asdict(system.decision) for system in results.systems if system.decision
    }
    return ["Measure", *decisions], [
        [
            title,
            *(
                "undefined" if each[key] is None else f"{each[key]:.3f}"
                for each in decisions.values()
            ),
        ]
        for key, title in _DECISION_MEASURES.items()
    ]


def build_change_table(results: Results, comparison: Comparison, count: int, width: int) -> Table:
    header = ["Query", comparison.reference.name, comparison.system.name, "Change"]
    rows = []
    for change in comparison.find_changed_queries(count):
        query = " ".join(results.get_query_text(change.query).split())
        rows.append([
            query if len(query) <= width else query[: width - 1] + "…",
            f"{change.before:.3f}",
            f"{change.after:.3f}",
            f"{change.after - change.before:+.3f}",
            f"{change.rank_before or 'none'} to {change.rank_after or 'none'}",
        ])  # fmt: skip
    return [*header, "Best page's rank"], rows


def format_lines(results: Results) -> Iterator[str]:
    yield f"{results.judgments.name}: {len(results.labels):,} queries; means and 95% intervals"
    if isinstance(results.judgments, Judgments):
        yield f"Pages searched: {results.judgments.describe_pages()}"
    yield from _align_columns(build_ranking_table(results))
    for comparison in results.comparisons:
        yield from ("", describe_comparison(comparison))
        table = build_change_table(results, comparison, 10, _MAX_QUERY_WIDTH)
        if table[1]:
            yield from _align_columns(table)
    if results.decision:
        yield from ("", describe_decision_scope(results))
        yield from _align_columns(build_decision_table(results))


def _align_columns(table: Table) -> Iterator[str]:
    header, rows = table
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    yield ""
    for row in (header, *rows):
        yield "  ".join(map(str.ljust, row, widths, strict=True)).rstrip()


def convert_to_json(results: Results, per_query: bool = False) -> dict[str, Any]:
    def convert_system(system: System) -> dict[str, Any]:
        measures = {name: asdict(estimate) for name, estimate in system.estimates.items()}
        record: dict[str, Any] = {"name": system.name, "measures": measures}
        if system.decision:
            record["decision"] = asdict(system.decision)
        if per_query:
            record["per_query"] = {
                name: dict(zip(results.labels, values.tolist(), strict=True))
                for name, values in system.values.items()
            }
        return record

    def convert_comparison(comparison: Comparison) -> dict[str, Any]:
        return {
            "model": comparison.system.name,
            "reference": comparison.reference.name,
            "difference": {name: asdict(each) for name, each in comparison.differences.items()},
            "changed_queries": [
                change._asdict() | {"text": results.get_query_text(change.query)}
                for change in comparison.find_changed_queries(20)
            ],
        }

    judgments = results.judgments
    return {
        "data": judgments.name,
        "queries": len(results.labels),
        "pages_searched": judgments.describe_pages() if isinstance(judgments, Judgments) else None,
        "systems": [convert_system(system) for system in results.systems],
        "baseline": results.baseline and results.baseline.name,
        "difference": {name: asdict(gain) for name, gain in results.gains.items()},
        "comparisons": [convert_comparison(comparison) for comparison in results.comparisons],
        "decision": results.decision and asdict(results.decision),
    }
