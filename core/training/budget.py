"""Converting a time budget into a step count."""

import time

import numpy as np

from .settings import Settings
from .state import create_optimiser
from .task import Task, Trainable, preserve_state

_TRIAL_FRACTION = 0.03  # of the budget
_MAX_TRIAL_SECONDS = 20.0


def estimate_step_count(
    seconds: float, model: Trainable, task: Task, settings: Settings, validation_seconds: float
) -> int:
    """How many steps fit into `seconds`, after the validations, estimated from a short trial.

    The trial is reverted, so the run is the same as one that received this count as `steps`.
    """
    optimiser, rng = create_optimiser(model, settings), np.random.default_rng(settings.seed)
    times = [time.perf_counter()]
    deadline = times[0] + min(_TRIAL_FRACTION * seconds, _MAX_TRIAL_SECONDS)
    with preserve_state(model):
        while len(times) < 3 or times[-1] < deadline:
            task.gradient(len(times) - 1, rng)
            optimiser.step(0.0)
            times.append(time.perf_counter())
    # The first steps fill caches and buffers, so only the later half is typical.
    step_seconds = float(np.diff(times)[(len(times) - 1) // 2 :].mean())
    remaining = seconds - (times[-1] - times[0]) - settings.validations * validation_seconds
    return max(int(max(remaining, seconds / 4) / step_seconds), 1)
