"""The learning-rate range test."""

import math
from dataclasses import dataclass

import numpy as np

from ..arrays import Array
from ..errors import TrainingError
from .settings import Settings
from .state import create_optimiser
from .task import Task, Trainable, preserve_state

_SMOOTHING_STEPS = 9  # steps over which the loss is smoothed


@dataclass(frozen=True)
class RangeTest:
    """The smoothed loss at each rate that was tried, and the rate to train with."""

    rates: Array
    losses: Array
    suggestion: float


def range_test(
    model: Trainable,
    task: Task,
    settings: Settings,
    lowest: float = 1e-6,
    highest: float = 10.0,
    steps: int = 140,
) -> RangeTest:
    """Raise the rate step by step until the loss diverges, and then restore the model.

    Near the rate at which the loss is lowest, training is about to turn unstable. The suggestion is
    half of the first rate that achieves 95% of the fall to that loss.
    """
    optimiser, rng = create_optimiser(model, settings), np.random.default_rng(settings.seed)
    rates = np.geomspace(lowest, highest, steps)
    losses: list[float] = []
    with preserve_state(model), np.errstate(all="ignore"):
        for step, rate in enumerate(rates.tolist()):
            loss = task.gradient(step, rng)
            if not math.isfinite(loss) or (
                step > _SMOOTHING_STEPS and loss > 10 * max(losses[:_SMOOTHING_STEPS])
            ):
                break
            losses.append(loss)
            optimiser.step(rate)
    if len(losses) < _SMOOTHING_STEPS:
        raise TrainingError(
            f"the range test diverged at once; check the data, or reduce lowest={lowest:g}"
        )
    smoothed = np.convolve(losses, np.full(_SMOOTHING_STEPS, 1 / _SMOOTHING_STEPS), "valid")
    rates = rates[_SMOOTHING_STEPS // 2 :][: len(smoothed)]
    is_near_minimum = smoothed <= smoothed.min() + (smoothed[0] - smoothed.min()) / 20
    return RangeTest(rates, smoothed, float(rates[is_near_minimum.argmax()] / 2))
