"""The training loop."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ..errors import InputError
from .budget import estimate_step_count
from .checkpoint import Checkpoint
from .history import History, Progress
from .settings import Settings
from .state import Run
from .task import Task, Trainable, restore_state

CHECKPOINT_SECONDS = 30.0
PROGRESS_SECONDS = 0.1


def train(
    model: Trainable,
    task: Task,
    settings: Settings,
    *,
    checkpoint: Path | None = None,
    resume: bool = False,
    progress: Callable[[Progress], None] | None = None,
    data: str = "",
) -> History:
    """Train `model` in place, and leave it in the state that validated best.

    That holds however the run ends: on Ctrl-C, which returns with `History.interrupted` set, and
    on `DivergenceError` too. The starting state is a candidate, so the model never gets worse.

    `checkpoint` is rewritten at each validation, every 30 seconds and on Ctrl-C. Delete it once
    the trained model is saved. With `resume`, a run continues from it if it exists, provided that
    the starting model, `data` (any string that identifies the data) and the settings are
    unchanged. Only `steps` may differ: a larger count extends the run.
    """
    if settings.steps is None and settings.minutes is None:
        raise InputError("the run has no length; set steps or minutes")
    run = Run(model, task, settings)
    file = Checkpoint(Path(checkpoint), run, data) if checkpoint else None
    interrupted = False
    try:
        with np.errstate(over="ignore", invalid="ignore"):  # `Run` raises DivergenceError instead
            if file and resume and file.path.exists():
                file.load()
            else:
                _start_run(run)
            with _defer_interrupt(enabled=file is not None) as interrupt:
                _run_steps(run, file, progress or (lambda _: None), interrupt)
    except KeyboardInterrupt:
        interrupted = True
    finally:
        restore_state(model, run.best)
    return run.create_history(interrupted)


def _start_run(run: Run) -> None:
    """Validate the starting model, and determine the step count."""
    start_time = time.perf_counter()
    run.validate_model()
    if run.settings.steps is None and run.settings.minutes is not None:
        elapsed = time.perf_counter() - start_time
        remaining = 60 * run.settings.minutes - elapsed
        run.state.steps = estimate_step_count(remaining, run.model, run.task, run.settings, elapsed)
    run.state.seconds = time.perf_counter() - start_time


def _run_steps(
    run: Run,
    file: Checkpoint | None,
    report_progress: Callable[[Progress], None],
    interrupt: threading.Event,
) -> None:
    state, count = run.state, run.settings.validations
    validation_steps = {-(-state.steps * k // count) for k in range(1, count + 1)}
    start_time = time.perf_counter() - state.seconds
    next_save = next_report = 0.0
    while True:
        state.seconds = time.perf_counter() - start_time
        is_validated, is_interrupted = state.step in validation_steps, interrupt.is_set()
        if file and (is_validated or is_interrupted or state.seconds >= next_save):
            file.save()
            next_save = state.seconds + CHECKPOINT_SECONDS
        if is_interrupted:
            raise KeyboardInterrupt
        if is_validated or state.seconds >= next_report:
            report_progress(run.get_progress())
            next_report = state.seconds + PROGRESS_SECONDS
        if is_validated and (state.step == state.steps or run.should_stop_early):
            return
        run.take_step()
        if state.step in validation_steps:
            run.validate_model()
            if run.settings.escape_saddles and state.step < state.steps:
                run.escape_if_stalled()


@contextmanager
def _defer_interrupt(enabled: bool) -> Iterator[threading.Event]:
    """Record the first SIGINT in an event, since a checkpoint is consistent only between steps.

    A second SIGINT raises at once. A handler that the host program installed is left in place.
    """
    event = threading.Event()

    def record_interrupt(*_: object) -> None:
        event.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    is_default = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not (enabled and is_default and threading.current_thread() is threading.main_thread()):
        yield event
        return
    signal.signal(signal.SIGINT, record_interrupt)
    try:
        yield event
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if event.is_set():
        raise KeyboardInterrupt
