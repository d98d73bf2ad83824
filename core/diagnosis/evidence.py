"""Experiments, and the evidence that running them within a time budget yields."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array
from ..errors import TrainingError
from .shift import compute_shift_auc


class Change(StrEnum):
    """How an experiment differs from the run under diagnosis."""

    OPTIMISER = "other optimiser settings"
    LONGER = "a longer run"
    SHALLOWER = "a shallower model"
    LARGER = "a larger model"
    MORE_REGULARISATION = "more regularisation"
    LESS_REGULARISATION = "less regularisation"
    HALF_DATA = "half of the training data"


@dataclass(frozen=True)
class Measurement:
    """One trained model's losses.

    `held_out` has one loss for each independent item (row, query or image), in the same order for
    every model, so that differences are paired. A single mean is accepted, with no standard error.
    """

    training: float
    held_out: ArrayLike | None
    score: float | None = None  # the held-out figure that users know, such as accuracy


@dataclass(frozen=True)
class Experiment:
    """A change to try. `run` trains with `options` and measures the result."""

    change: Change
    options: Mapping[str, Any]  # the caller's parameter names and values: the remedy, if it helps
    run: Callable[[], Measurement]
    seconds: float = 0.0  # the estimated duration; infinity lists the trial without running it
    note: str = ""  # how the trial differs from a full run with `options`


@dataclass(frozen=True)
class Trial:
    """An experiment's mean losses. They are infinite if it diverged, and NaN if it was skipped."""

    change: Change
    options: Mapping[str, Any]
    training: float
    held_out: float | None
    error: float = 0.0  # the standard error of the difference from the run's held-out loss
    guess_error: float = 0.0  # likewise, from the guess's
    score: float | None = None
    note: str = ""

    @property
    def is_skipped(self) -> bool:
        return math.isnan(self.training)


@dataclass(frozen=True)
class Evidence:
    """Mean losses of the run, all by one measure, and its trials. None is not measured."""

    training: float
    held_out: float | None
    guess: float  # the held-out loss of the best constant prediction
    trials: tuple[Trial, ...] = ()
    guess_error: float = 0.0  # the standard error of `guess - held_out`
    item_count: int | None = None  # held-out items
    score: float | None = None
    score_name: str = "score"
    method: str = ""  # how the held-out loss was measured
    shift: float | None = None  # `compute_shift_auc` of training and held-out inputs
    # One model's losses on unseen training rows and on the validation set, and the standard
    # error of their difference.
    transfer: tuple[float, float, float] | None = None
    has_ample_capacity: bool = False  # the run itself would have found any signal
    sample_fraction: float = 1.0  # of the run's training rows, which these models trained on


def run_experiments(
    baseline: Measurement,
    guess: ArrayLike,
    experiments: Iterable[Experiment],
    *,
    seconds: float = math.inf,
    inputs: tuple[Array, Array] | None = None,
    score_name: str = "score",
) -> Evidence:
    """Run the experiments in order, and skip each one that would exceed the budget of `seconds`.

    `baseline` measures the run under diagnosis, and `guess` has the held-out losses of the best
    constant prediction. `inputs` are feature rows of training and of held-out examples.
    """
    deadline, trials = time.perf_counter() + seconds, []
    for experiment in experiments:
        result = Measurement(math.nan, None)
        if time.perf_counter() + experiment.seconds < deadline:
            result = _run_experiment(experiment)
        trials.append(
            Trial(
                experiment.change,
                experiment.options,
                result.training,
                _compute_mean(result.held_out),
                compute_paired_error(result.held_out, baseline.held_out),
                compute_paired_error(result.held_out, guess),
                result.score,
                experiment.note,
            )
        )
    return Evidence(
        baseline.training,
        _compute_mean(baseline.held_out),
        float(np.mean(np.asarray(guess))),
        tuple(trials),
        compute_paired_error(baseline.held_out, guess),
        np.size(baseline.held_out) if np.ndim(baseline.held_out) else None,  # type: ignore[arg-type]
        baseline.score,
        score_name,
        shift=compute_shift_auc(*inputs) if inputs else None,
    )


def compute_paired_error(first: ArrayLike | None, second: ArrayLike | None) -> float:
    """The standard error of the mean difference of per-item losses; 0 if it is unknown."""
    if first is None or second is None or np.size(first) < 2:
        return 0.0
    differences = np.asarray(first, np.float64) - np.asarray(second, np.float64)
    return float(differences.std(ddof=1) / math.sqrt(differences.size))


def _run_experiment(experiment: Experiment) -> Measurement:
    diverged = Measurement(math.inf, math.inf)
    try:
        with np.errstate(all="ignore"):
            result = experiment.run()
    except TrainingError:
        return diverged
    total = result.training + (_compute_mean(result.held_out) or 0)
    return result if math.isfinite(total) else diverged


def _compute_mean(losses: ArrayLike | None) -> float | None:
    return None if losses is None else float(np.mean(np.asarray(losses, np.float64)))
