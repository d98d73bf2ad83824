"""The page that `train --report` writes: the verdict, the loss curves and the calibration."""

from dataclasses import asdict
from typing import TYPE_CHECKING

from ..calibration import Reliability
from ..diagnosis import Diagnosis
from ..training import History
from .page import ReportPage, create_figure
from .reliability import add_reliability_plot

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def training_report(
    title: str,
    history: History,
    diagnosis: Diagnosis | None = None,
    calibration: Reliability | None = None,
    validation_name: str = "Held-out loss",
) -> ReportPage:
    """The page of a run. The caller may add sections before `save`."""
    page = ReportPage(title)
    if diagnosis:
        page.add_text(diagnosis.summary, callout=True)
        page.add_bullets(diagnosis.findings)
        if diagnosis.remedy:
            page.add_text(f"Remedy: {diagnosis.remedy}")
    page.add_heading("Loss curves")
    page.add_figure(plot_loss_curves(history, validation_name), _describe_ending(history))
    if calibration is not None and calibration.fraction.size:
        page.add_heading("Calibration")
        add_reliability_plot(page, calibration)
    page.add_heading("Settings")
    settings = asdict(history.settings).items()
    page.add_table(
        ["Setting", "Value"],
        [(name.replace("_", " "), str(value)) for name, value in settings if value is not None],
    )
    return page


def plot_loss_curves(history: History, validation_name: str = "Held-out loss") -> Figure:
    """Two panels, since a task may validate by another measure than its loss."""
    curves = [("Training loss", history.losses, "C0-")]
    if history.validations:
        curves.append((validation_name, history.validations, "C1o-"))
    figure = create_figure(4.2 * len(curves), 3.2)
    for axes, (name, points, style) in zip(
        figure.subplots(1, len(curves), squeeze=False)[0], curves, strict=True
    ):
        values = [value for _, value in points]
        axes.plot([step for step, _ in points], values, style, markersize=4)
        axes.axvline(history.best_step, color="grey", linestyle=":", label="selected step")
        axes.set(title=name, xlabel="Step")
        if values and max(values) > 20 * min(values) > 0:
            axes.set_yscale("log")
        axes.grid(alpha=0.25)
    axes.legend()
    return figure


def _describe_ending(history: History) -> str:
    outcome = "was interrupted" if history.interrupted else "ended"
    outcome = "stopped early" if history.stopped_early else outcome
    return (
        f"The run {outcome} after {history.step:,} steps and {history.seconds:.1f} seconds. "
        f"The model is that of step {history.best_step:,}."
    )
