"""Evidence for a task that is too expensive to train again: short continuations of its run."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array
from ..optimisers import AdamW
from ..training import History, Settings, Task, Trainable
from ..training.state import Run
from ..training.task import preserve_state
from .evidence import Change, Evidence, Experiment, Measurement, run_experiments

_STEP_FRACTION = 0.05  # of the run's steps, for each trial
_MIN_STEPS = 10
_RATE_FACTOR = 10


def create_continuations(
    model: Trainable,
    task: Task,
    history: History,
    measure: Callable[[], Measurement],
    rates: Iterable[float] | None = None,
) -> list[Experiment]:
    """Experiments that continue the run at its own learning rate, and at each of `rates`.

    By default those are ten times and a tenth of the run's. Each experiment takes a twentieth of
    the run's steps, calls `measure`, and restores the model.
    """
    settings, steps = history.settings, _count_trial_steps(history)

    def continue_run(rate: float) -> Measurement:
        with preserve_state(model):
            changes = {"learning_rate": rate, "steps": steps, "warmup": 0.3, "averaging": 0}
            run = Run(model, task, settings.updated(**changes, seed=settings.seed + 1))
            for _ in range(steps):
                run.take_step()
            return measure()

    def create_experiment(change: Change, rate: float, **options: float) -> Experiment:
        seconds = history.seconds * steps / max(history.step, 1)
        note = f"tried as {steps:,} further steps"
        return Experiment(change, options, partial(continue_run, rate), seconds, note)

    rate = settings.learning_rate
    rates = rates or [float(f"{rate * factor:.2g}") for factor in (_RATE_FACTOR, 1 / _RATE_FACTOR)]
    return [
        create_experiment(Change.LONGER, rate, steps=2 * (settings.steps or history.step)),
        *(create_experiment(Change.OPTIMISER, other, learning_rate=other) for other in rates),
    ]


def gather(
    model: Trainable,
    task: Task,
    history: History,
    *,
    training_loss: Callable[[], float],
    held_out: Callable[[], ArrayLike] | float | None,
    guess: ArrayLike,
    shallower: Callable[[Settings], float] | None = None,
    inputs: tuple[Array, Array] | None = None,
    experiments: Iterable[Experiment] = (),
    seconds: float = math.inf,
) -> Evidence:
    """Measure a trained model, try `create_continuations` and `experiments`, and restore it.

    `training_loss` measures the model on a fixed sample of training examples, and `held_out` on
    each held-out item; a number in its place is the mean, which `task.validate` must reproduce for
    trials to be validated. `shallower` trains a shallower model with the settings that it
    receives, and returns its training loss. For the other parameters, see `run_experiments`.
    """
    is_validation = held_out is not None and held_out == history.best_validation

    def measure() -> Measurement:
        if callable(held_out):
            return Measurement(training_loss(), held_out())
        return Measurement(training_loss(), task.validate() if is_validation else None)

    planned = [*create_continuations(model, task, history, measure), *experiments]
    if shallower:
        settings = Settings(learning_rate=5 * AdamW.default_rate, validations=1)
        steps, batch_size = _count_trial_steps(history), history.settings.batch_size

        def train_shallower() -> Measurement:
            with preserve_state(model):
                loss = shallower(replace(settings, steps=steps, batch_size=batch_size))
            return Measurement(loss, None)

        planned.append(Experiment(Change.SHALLOWER, {}, train_shallower))
    with np.errstate(all="ignore"):
        baseline = measure() if callable(held_out) else Measurement(training_loss(), held_out)
    return run_experiments(baseline, guess, planned, seconds=seconds, inputs=inputs)


def _count_trial_steps(history: History) -> int:
    return max(int(_STEP_FRACTION * history.step), _MIN_STEPS)
