"""An evaluation as one HTML page."""

from pathlib import Path

import numpy as np

from slidewise.core.calibration import reliability
from slidewise.core.reports.page import ReportPage, create_figure
from slidewise.core.reports.reliability import add_reliability_plot

from ..formats.judgments import Judgments
from .decision import Predictions
from .results import Comparison, Results
from .summary import (
    build_change_table,
    build_decision_table,
    build_ranking_table,
    describe_comparison,
    describe_decision_scope,
)

_POSITIVE_COLOUR, _NEGATIVE_COLOUR = "#2f6fc4", "#d9822b"
_MAX_QUERY_WIDTH = 300


def write_report(evaluation: Results, path: str | Path) -> None:
    system, judgments = evaluation.systems[0], evaluation.judgments
    measure = next(iter(system.values))
    names = " and ".join(each.name for each in evaluation.systems[: evaluation.model_count or 1])
    page = ReportPage(f"{names} on {Path(judgments.name).name}")
    comparisons = evaluation.comparisons or list(filter(None, [evaluation.baseline_comparison]))
    opening = f"{system.name} has {measure} {system.estimates[measure].mean:.3f}."
    page.add_text(" ".join([opening, *map(describe_comparison, comparisons)]), callout=True)
    page.add_heading("Ranking")
    page.add_text(f"Means over {len(evaluation.labels):,} queries, with 95% intervals.")
    if isinstance(judgments, Judgments):
        page.add_text(f"Pages searched: {judgments.describe_pages()}.")
    page.add_table(*build_ranking_table(evaluation))
    for comparison in comparisons:
        page.add_heading(f"{comparison.system.name} against {comparison.reference.name}")
        _plot_differences(page, comparison)
        header, rows = build_change_table(evaluation, comparison, 20, _MAX_QUERY_WIDTH)
        if rows:
            page.add_table(header, rows)
    if system.predictions is not None:
        page.add_heading("Relevant or not")
        page.add_text(describe_decision_scope(evaluation))
        page.add_table(*build_decision_table(evaluation))
        predictions = system.predictions
        page.add_heading(f"Calibration of {system.name}")
        add_reliability_plot(page, reliability(predictions.probabilities, predictions.relevant))
        _plot_score_histograms(page, system.name, predictions)
    _list_worst_queries(page, evaluation, measure)
    page.save(path)


def _plot_differences(page: ReportPage, comparison: Comparison) -> None:
    differences = np.sort(comparison.query_differences)[::-1]
    figure = create_figure(7, 3)
    axes = figure.subplots()
    axes.stairs(np.maximum(differences, 0), fill=True, color=_POSITIVE_COLOUR)
    axes.stairs(np.minimum(differences, 0), fill=True, color=_NEGATIVE_COLOUR)
    axes.axhline(0, color="black", linewidth=0.6)
    axes.set(xlabel="Queries, by gain", ylabel=f"Gain in {comparison.measure}")
    axes.set_xlim(0, len(differences))
    page.add_figure(figure, "Each query's gain or loss. The table lists the largest.")


def _plot_score_histograms(page: ReportPage, name: str, predictions: Predictions) -> None:
    figure = create_figure(7, 2.5)
    axes = figure.subplots()
    classes = (False, _NEGATIVE_COLOUR, "not relevant"), (True, _POSITIVE_COLOUR, "relevant")
    for relevant, colour, label in classes:
        scores = predictions.probabilities[predictions.relevant == relevant]
        counts, edges = np.histogram(scores, 20, (0, 1))
        axes.stairs(counts / max(len(scores), 1), edges, color=colour, label=label)
    axes.set(xlabel="Score", ylabel="Fraction of the class")
    axes.legend()
    page.add_figure(figure, f"The scores of {name}, by class.")


def _list_worst_queries(page: ReportPage, evaluation: Results, measure: str) -> None:
    judgments = evaluation.judgments
    pages = judgments.pages if isinstance(judgments, Judgments) else {}

    def describe_page(query_id: str, page_id: str) -> str:
        start = pages[page_id].title or pages[page_id].text if page_id in pages else ""
        grade = evaluation.labels[query_id].get(page_id)
        note = "not judged" if grade is None else f"grade {grade:g}"
        return page_id and f"{start[:140]} [{page_id[:80]}, {note}]".lstrip()

    page.add_heading(f"Worst queries of {evaluation.systems[0].name}")
    baseline_name = evaluation.baseline.name if evaluation.baseline else ""
    page.add_table(
        ["Query", measure, baseline_name, "Ranked first", "Best-graded page", "Its rank"],
        (
            [
                evaluation.get_query_text(result.query)[:_MAX_QUERY_WIDTH],
                result.value,
                result.baseline,
                describe_page(result.query, result.first),
                describe_page(result.query, result.best),
                result.best_rank or "not found",
            ]
            for result in evaluation.worst_queries()
        ),
    )
