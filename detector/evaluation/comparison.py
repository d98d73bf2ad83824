"""Comparing two evaluations."""

from slidewise.core.storage.output import StrPath

from .differences import Differences
from .measures import Measures


class Comparison(Differences):
    """Two evaluations, 95% intervals for their differences, and the images that changed most."""

    def write_report(self, path: StrPath) -> None:
        """Write the figures, both detectors' curves and the changed images as one HTML page."""
        from .report import write_comparison_report

        write_comparison_report(path, self)


def compare(baseline: Measures, candidate: Measures) -> Comparison:
    """Compare two results of `evaluate` on the same labels, by a paired bootstrap over images."""
    return Comparison.compute(baseline, candidate)
