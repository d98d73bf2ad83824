"""What adapting to a site gave, as lines of text and as a report."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from slidewise.core.storage.output import StrPath
from slidewise.core.training import History

from ...scoring.model import Model


class Step(NamedTuple):
    name: str
    is_kept: bool
    note: str  # how nDCG@10 was measured, or why the step was skipped
    ndcg_before: float | None = None
    ndcg_after: float | None = None

    def describe_result(self) -> str:
        if self.ndcg_before is None:
            return f"{self.name}: {'' if self.is_kept else 'skipped; '}{self.note}."
        figures = f"nDCG@10 {self.ndcg_before:.3f} before, {self.ndcg_after:.3f} after"
        return f"{self.name}: {figures} ({self.note}){'' if self.is_kept else '; discarded'}."


@dataclass(frozen=True)
class SiteOutcome:
    model: Model
    page_count: int
    steps: Sequence[Step]
    history: History  # of the word vectors

    @property
    def improved(self) -> bool:
        """If False, `model` is the starting model."""
        return any(step.is_kept for step in self.steps)

    def format_lines(self) -> list[str]:
        lines = [f"Pages: {self.page_count:,}", *(step.describe_result() for step in self.steps)]
        return lines if self.improved else [*lines, "The starting model was kept."]

    def write_report(self, path: StrPath) -> None:
        from slidewise.core.reports.page import ReportPage
        from slidewise.core.reports.training import training_report

        title = "Site training"
        page = ReportPage(title)
        if self.history.step:
            page = training_report(title, self.history, validation_name="1 - held-out nDCG@10")
        page.add_heading("Before and after")
        page.add_bullets(self.format_lines())
        page.save(Path(path))
