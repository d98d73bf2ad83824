"""The reliability diagram, for training and evaluation reports."""

from ..calibration import Reliability
from .page import ReportPage, create_figure


def add_reliability_plot(page: ReportPage, bins: Reliability) -> None:
    """Add observed frequency against predicted probability, beside the size of each bin."""
    figure = create_figure(8.4, 3.2)
    curve, histogram = figure.subplots(1, 2, sharex=True)
    curve.plot([0, 1], [0, 1], color="grey", linestyle=":")
    curve.plot(bins.predicted, bins.observed, "o-", markersize=4)
    curve.set(xlabel="Predicted probability", ylabel="Observed frequency")
    histogram.vlines(bins.predicted, 0, bins.fraction, linewidth=8)
    histogram.set(xlabel="Predicted probability", ylabel="Fraction of predictions", ylim=(0, None))
    page.add_figure(
        figure,
        f"The expected calibration error is {bins.error:.3f}. "
        "Calibrated probabilities lie on the dotted line.",
    )
