"""What the two `train` commands share: options, progress and output files."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import click

from ..errors import DivergenceError, InputError
from ..storage.claims import Outputs
from ..storage.destination import select_format
from ..storage.escaping import escape_for_terminal
from ..storage.output import StrPath, is_stream
from .console import ProgressBar, print_status
from .group import INTERRUPTED
from .options import PATH

if TYPE_CHECKING:
    from ..training.history import History, Progress

# Fields of `Settings`, which checks the values. The choices are spelt out so that --help need not
# import the training code; a test checks that they match.
SETTINGS: dict[str, tuple[Any, str | None, str]] = {
    "minutes": (float, "M", "Time budget, from which the number of steps is picked."),
    "steps": (int, "N", "Exact number of steps, in place of a time budget."),
    "optimiser": (
        click.Choice(["adamw", "sgd", "adagrad", "muon"]),
        None,
        "How weights are updated.",
    ),
    "learning_rate": (float, "RATE", "Peak learning rate."),
    "decay": (
        click.Choice(["linear", "cosine", "exponential", "constant"]),
        None,
        "How the learning rate falls.",
    ),
    "momentum": (float, "BETA", "Momentum of SGD, or AdamW's first beta."),
    "weight_decay": (float, "W", "Strength of weight decay."),
    "batch_size": (int, "N", "Size of the batch for one step."),
    "patience": (int, "N", "Stop after this many validations with no new best."),
    "seed": (int, "N", "Seed of every random choice."),
}


def add_training_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the optimiser's options, --resume and --report.

    The command receives `resume`, `report` and `overrides`: the settings that the user passed.
    """

    @click.option("--resume", is_flag=True, help="Continue an interrupted run to this --output.")
    @click.option(
        "--report",
        type=PATH,
        metavar="FILE",
        help="Write an HTML page of loss curves, calibration and the verdict.",
    )
    @wraps(command)
    def collect_overrides(**values: Any) -> None:
        settings = {name: values.pop(name) for name in SETTINGS}
        overrides = {name: value for name, value in settings.items() if value is not None}
        command(overrides=overrides, **values)

    decorated: Callable[..., None] = collect_overrides
    for name, (kind, metavar, text) in reversed(SETTINGS.items()):
        flag = "--" + name.replace("_", "-")
        decorated = click.option(flag, type=kind, metavar=metavar, help=text)(decorated)
    return decorated


@contextmanager
def show_training_progress(title: str = "Training") -> Iterator[Callable[[Progress], None]]:
    """The `progress` callback of a run: a bar on a terminal, or a line each tenth in a log."""
    logged_tenth = -1

    def show_progress(progress: Progress) -> None:
        nonlocal logged_tenth
        bar.update(progress.step, progress.steps, ", ".join(progress.format_losses()))
        tenth = 10 * progress.step // max(1, progress.steps)
        if not bar.is_visible and tenth != logged_tenth:
            logged_tenth = tenth
            print_status(f"{title}: {progress.format_status()}")

    with ProgressBar(title) as bar:
        yield show_progress


class Outcome(Protocol):
    """What `TrainingFiles.save_outcome` needs of a retraining's result."""

    @property
    def model(self) -> Any: ...
    @property
    def history(self) -> History: ...
    def write_report(self, path: Path, /) -> None: ...


@dataclass(frozen=True)
class TrainingFiles:
    """The claimed outputs of a `train` command."""

    output: Path
    report: Path | None
    checkpoint: Path
    interrupted_paths: dict[Path, Path]  # for each output that exists, where Ctrl-C saves instead
    obsolete_paths: list[Path]  # the partial results that a resumed run supersedes

    def save_outcome(self, outcome: Outcome, summary: Iterable[str]) -> None:
        """Save the model and the report, and print `summary`. After Ctrl-C, exit with 130."""
        is_interrupted = outcome.history.interrupted
        paths = self.interrupted_paths if is_interrupted else {}
        output = paths.get(self.output, self.output)
        outcome.model.save(output)
        if self.report:
            outcome.write_report(paths.get(self.report, self.report))
        print_status(f"Saved {output}")
        if not is_interrupted:
            for path in (self.checkpoint, *self.obsolete_paths):
                path.unlink(missing_ok=True)
        print(*map(escape_for_terminal, summary), sep="\n")
        if is_interrupted:
            print_status("Interrupted: that is the best model so far. Add --resume to continue.")
            raise click.exceptions.Exit(INTERRUPTED)


@contextmanager
def claim_training_files(
    output: Path,
    report: Path | None,
    inputs: Iterable[StrPath | None],
    *,
    overwrite: bool,
    resume: bool,
) -> Iterator[TrainingFiles]:
    """Apply the output rule to the model, the report and the checkpoint, before any work."""
    select_format(output, {"model": [".safetensors"]}, allow_gzip=False)
    if is_stream(output):
        raise InputError(f"--output must name a model file, got {output}")
    if report:
        select_format(report, {"html": [".html", ".htm"]}, allow_gzip=False)
    checkpoint, inputs = output.with_name(f"{output.name}.checkpoint"), list(inputs)
    interrupted_paths = {
        path: path.with_stem(f"{path.stem}.interrupted")
        for path in (output, report)
        if path and path.is_file() and path.stat().st_size
    }
    # A checkpoint that is resumed is verified by its content, and needs no record in the manifest.
    with Outputs(overwrite, inputs) as outputs, Outputs(overwrite or resume, inputs) as state:
        for path in (output, report, *interrupted_paths.values()):
            outputs.claim_file(path)
        state.claim_file(checkpoint)
        if checkpoint.exists() and not (resume or overwrite):
            raise InputError(
                f"{checkpoint} holds an unfinished run; "
                "pass --resume to continue it, or --overwrite to start again"
            )
        is_new = not checkpoint.exists()
        obsolete_paths = list(interrupted_paths.values()) if resume and not is_new else []
        try:
            yield TrainingFiles(output, report, checkpoint, interrupted_paths, obsolete_paths)
        except DivergenceError:
            if is_new:  # resuming would diverge again
                checkpoint.unlink(missing_ok=True)
            raise
