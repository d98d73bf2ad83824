"""What a retraining gave, as lines of text and as a report."""

from dataclasses import dataclass
from pathlib import Path

from slidewise.core.calibration import Reliability
from slidewise.core.diagnosis import Diagnosis
from slidewise.core.training import History

from ..scoring.model import Model


@dataclass(frozen=True)
class Figures:
    """One way of ranking, on the held-out queries. BM25 gives no probabilities."""

    ndcg: float
    accuracy: float | None = None  # this and the rest are of the `relevant` flag
    calibration: Reliability | None = None
    precision: float | None = None
    recall: float | None = None


@dataclass(frozen=True)
class Outcome:
    model: Model
    summary: str  # of the data
    bm25: Figures
    before: Figures | None  # None from scratch
    after: Figures
    improved: bool  # if not, `model` is the one that training started from
    history: History
    diagnosis: Diagnosis
    notes: tuple[str, ...] = ()

    @property
    def kept_start(self) -> bool:
        return not self.improved

    def format_lines(self) -> list[str]:
        header, rows = self._build_table()
        table = ["".join(cell.ljust(11) for cell in row).rstrip() for row in [header, *rows]]
        return [self.summary, "", *table, *self.notes, "", *self.diagnosis.format_lines()]

    def write_report(self, path: str | Path) -> None:
        from slidewise.core.reports.training import training_report

        page = training_report(
            "Ranker training", self.history, self.diagnosis, self.after.calibration
        )
        page.add_heading("Before and after")
        page.add_text(" ".join([self.summary, *self.notes]))
        page.add_table(*self._build_table())
        page.save(Path(path))

    def _build_table(self) -> tuple[list[str], list[list[str]]]:
        rows = []
        for name, figures in ("BM25", self.bm25), ("Before", self.before), ("After", self.after):
            if figures:
                error = figures.calibration.error if figures.calibration else None
                cells = figures.ndcg, figures.precision, figures.recall, error
                rows.append([name, *("" if cell is None else f"{cell:.3f}" for cell in cells)])
        return ["Held out", "nDCG@10", "Precision", "Recall", "Calibration error"], rows
