"""Messages and progress, which go to standard error and leave standard output to results."""

import sys
from time import monotonic
from typing import TYPE_CHECKING, Self

from ..storage.escaping import escape_for_terminal
from ..storage.urls import mask_passwords

if TYPE_CHECKING:
    from rich.progress import Progress

_BAR_DELAY_SECONDS = 0.5  # a shorter run does not import rich


def print_status(*lines: str) -> None:
    """Print lines on standard error. Control codes are escaped, and URLs' passwords masked."""
    for line in lines:
        print(escape_for_terminal(mask_passwords(line)), file=sys.stderr, flush=True)


class ProgressBar:
    """A bar on a terminal, and nothing in a log.

    Pass `printing=True` when results go to standard output meanwhile: if they go to the terminal,
    they show the progress by themselves.
    """

    def __init__(self, title: str, total: float | None = None, *, printing: bool = False) -> None:
        self.is_visible = sys.stderr.isatty() and not (printing and sys.stdout.isatty())
        self._title, self._total = title, total
        self._completed, self._start_time = 0.0, monotonic()
        self._bar: Progress | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar:
            self._bar.stop()

    def advance(self, amount: float = 1) -> None:
        self.update(self._completed + amount)

    def update(self, completed: float, total: float | None = None, note: str = "") -> None:
        self._completed, self._total = completed, total or self._total
        if (
            not self._bar
            and self.is_visible
            and monotonic() - self._start_time > _BAR_DELAY_SECONDS
        ):
            self._bar = self._start_bar()
        if self._bar:
            task = self._bar.task_ids[0]
            self._bar.update(
                task, completed=completed, total=self._total, note=escape_for_terminal(note)
            )

    def _start_bar(self) -> Progress:
        from rich import progress
        from rich.console import Console

        bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.fields[note]}", markup=False),
            console=Console(stderr=True),
            refresh_per_second=4,
            transient=True,
            redirect_stdout=False,
        )
        bar.add_task(escape_for_terminal(self._title), total=self._total, note="")
        bar.start()
        return bar
