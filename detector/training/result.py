"""What retraining returns, as lines of text and as a report."""

from dataclasses import dataclass

from slidewise.core.calibration import reliability
from slidewise.core.diagnosis import Diagnosis
from slidewise.core.reports.training import training_report
from slidewise.core.storage.output import StrPath
from slidewise.core.training import History

from ..evaluation import Evaluation
from ..evaluation.formatting import align_columns, format_measures
from ..network.model import Model
from .validation import list_outcomes


@dataclass(frozen=True)
class Outcome:
    """A trained model, with its evaluations and the record of its run."""

    model: Model
    history: History
    before: Evaluation | None  # None without a starting model of the same class
    after: Evaluation
    held_out: bool  # False if nothing could be held out, and those are training images' figures
    improved: bool  # if not, `model` is the starting model
    diagnosis: Diagnosis | None  # None after Ctrl-C, and for empty scenes alone

    def lines(self) -> list[str]:
        """The measures before and after, then the verdict."""
        verdict = self.diagnosis.format_lines() if self.diagnosis else []
        return [*align_columns(self._format_table()), *self._format_notes(), *verdict]

    def write_report(self, path: StrPath) -> None:
        """One HTML page: the verdict, loss curves, calibration, and the measures."""
        calibration = reliability(*list_outcomes(self.after)) if self.after.hits else None
        page = training_report("Detector training", self.history, self.diagnosis, calibration)
        page.add_heading(f"Measures for the class {self.model.object_class.name}")
        header, *rows = self._format_table()
        page.add_table(header, rows)
        for note in self._format_notes():
            page.add_text(note)
        page.save(path)

    def _format_table(self) -> list[list[str]]:
        columns = {"Before": self.before, "After": self.after}
        cells = {name: dict(format_measures(result)) for name, result in columns.items() if result}
        rows = [[row, *(column[row] for column in cells.values())] for row in cells["After"]]
        return [["Held-out images" if self.held_out else "Training images", *cells], *rows]

    def _format_notes(self) -> list[str]:
        notes = []
        if not self.improved:
            notes.append("Training did not help on these images, so the starting model was kept.")
        if not self.after.people and not self.history.interrupted:
            notes.append(
                f"Verdict: {self.after.false_alarms} false positives remain in these scenes. They "
                "are empty, so measure recall with `detector evaluate` on labelled ones."
            )
        return notes
