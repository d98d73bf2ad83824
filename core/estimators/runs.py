"""One training run of an estimator, and its cross-validation."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..arrays import Array
from ..errors import InputError
from ..layers import Layer, Standardise
from ..threads import one_blas_thread
from ..training import (
    ArrayTask,
    Examples,
    History,
    Progress,
    range_test,
    split_by_class,
    split_into_folds,
    train,
)
from ..training.array_task import Augmentation
from .kernel import accelerate_loss, create_perceptron_kernel
from .networks import compute_outputs, count_weights
from .parameters import Parameters, build_network, create_settings
from .targets import Targets

_MIN_HELD_OUT_ROWS = 20  # fewer would select among a run's states by chance
_MIN_VALIDATION_ROWS = 50  # a smaller validation set is replaced by cross-validation
_FOLD_COUNT = 5
# Folds are used until this many rows have been held out: fewer for an expensive network.
_HELD_OUT_ROWS, _EXPENSIVE_HELD_OUT_ROWS = 1000, 200
_EXPENSIVE_WEIGHT_COUNT = 300_000
_THREADED_MULTIPLICATIONS = 10**7  # in a forward pass; smaller ones are faster on one thread
_TRAINING_SAMPLE_ROWS = 2000
_HELD_OUT_SCORES = 1 << 20  # rows times outputs

type Split = tuple[Examples, Examples]  # training rows, then held-out rows


@dataclass(frozen=True)
class Problem:
    """Scaled examples, and what every run on them shares."""

    data: Examples
    validation: Examples | None  # the caller's
    targets: Targets
    scaler: Standardise
    progress: Callable[[Progress], None] | None = None


@dataclass(frozen=True)
class Fit:
    network: Layer
    history: History


@dataclass(frozen=True)
class Evaluation:
    """The results of one run for each split, with their held-out rows concatenated."""

    training_loss: float
    row_losses: Array  # multiplied by the rows' relative weights
    scores: Array
    held_out: Examples  # without `x`
    fits: Sequence[Fit]
    splits: list[Split]

    @property
    def loss(self) -> float:
        return float(self.row_losses.mean())


class RunInterruptedError(KeyboardInterrupt):
    """Ctrl-C in an auxiliary run. `fit` is that run's best state."""

    def __init__(self, fit: Fit) -> None:
        super().__init__()
        self.fit = fit


class _MonitoredTask(ArrayTask):
    """Records the held-out loss without selecting a state by it."""

    curve: list[float]

    def validate(self) -> None:
        if (loss := super().validate()) is not None:
            self.curve.append(loss)


def run_training(
    problem: Problem,
    parameters: Parameters,
    training: Examples,
    held_out: Examples | None = None,
    *,
    steps: int | None = None,
    select_state: bool = True,
    phase: str = "training",
    **train_options: Any,
) -> Fit:
    """Train a new network. With `select_state`, keep the state that does best on `held_out`."""
    network = build_network(parameters, training.x.shape[1:], problem.targets.output_count)
    settings = create_settings(parameters, len(training))
    settings = settings.updated(steps=steps) if steps else settings
    augment = parameters.augment and _wrap_augmentation(parameters.augment, problem.scaler)
    task_class = ArrayTask if select_state else _MonitoredTask
    kernel = create_perceptron_kernel(network) if isinstance(training.x, np.ndarray) else None
    loss = accelerate_loss(problem.targets.loss, problem.targets.output_count)
    task = task_class(kernel or network, loss, training, settings, held_out, augment=augment)
    if isinstance(task, _MonitoredTask):
        task.curve = []
    report = problem.progress
    progress = report and (lambda progress: report(replace(progress, phase=phase)))
    work = min(settings.batch_size, len(training)) * count_weights(network)
    with nullcontext() if work > _THREADED_MULTIPLICATIONS else one_blas_thread:
        if parameters.learning_rate == "auto":
            rate = range_test(network, task, settings).suggestion
            settings = settings.updated(learning_rate=rate)
        history = train(network, task, settings, progress=progress, **train_options)
    if history.interrupted and phase != "training":
        raise RunInterruptedError(Fit(network, history))
    if isinstance(task, _MonitoredTask):
        history = attach_validations(history, task.curve)
    return Fit(network, history)


def attach_validations(history: History, curve: Sequence[float]) -> History:
    """`history` with validation losses that are spaced evenly from step 0 to its last."""
    steps = (-(-history.step * k // max(len(curve) - 1, 1)) for k in range(len(curve)))
    return replace(history, validations=tuple(zip(steps, map(float, curve), strict=True)))


def hold_out_rows(
    y: Array, targets: Targets, fraction: float, seed: int | None
) -> tuple[Array | slice, Array | None]:
    """The training and held-out rows of a single run. Too few held-out rows give None."""
    if fraction:
        training, held_out = split_by_class(targets.get_strata(y), fraction, seed or 0)
        if len(held_out) >= _MIN_HELD_OUT_ROWS:
            return training, held_out
    return slice(None), None


def is_sufficient(problem: Problem, parameters: Parameters, held_out: Examples) -> bool:
    """Whether runs can be compared on `held_out` alone, without cross-validation."""
    if held_out is problem.validation:
        return len(held_out) >= _MIN_VALIDATION_ROWS
    return len(held_out) >= 0.9 * _count_required_rows(problem, parameters)


def _count_required_rows(problem: Problem, parameters: Parameters) -> int:
    """The number of held-out rows that suffices to compare two runs."""
    network = build_network(parameters, problem.data.x.shape[1:], problem.targets.output_count)
    is_expensive = parameters.network or count_weights(network) > _EXPENSIVE_WEIGHT_COUNT
    return _EXPENSIVE_HELD_OUT_ROWS if is_expensive else _HELD_OUT_ROWS


def create_splits(problem: Problem, parameters: Parameters) -> list[Split]:
    """The caller's validation set, or as many stratified folds as hold out enough rows."""
    data = problem.data
    if problem.validation and is_sufficient(problem, parameters, problem.validation):
        return [(data, problem.validation)]
    required_rows = _count_required_rows(problem, parameters)
    fold_count = min(_FOLD_COUNT, len(data))
    if len(data) * (fraction := parameters.validation_fraction or 0.1) >= required_rows:
        fold_count = max(round(1 / fraction), 2)
    folds = split_into_folds(problem.targets.get_strata(data.y), fold_count, parameters.seed or 0)
    folds = folds[: math.ceil(required_rows * fold_count / len(data))]
    return [(data.take(training), data.take(held_out)) for training, held_out in folds]


def evaluate_fits(targets: Targets, fits: Sequence[Fit], splits: list[Split]) -> Evaluation:
    row_limit = max(_HELD_OUT_SCORES // targets.output_count, _EXPENSIVE_HELD_OUT_ROWS)
    training_losses, scores, samples = [], [], []
    with one_blas_thread:
        for fit, (training, held_out) in zip(fits, splits, strict=True):
            sample = sample_rows(training, min(_TRAINING_SAMPLE_ROWS, row_limit))
            losses = targets.compute_row_losses(compute_outputs(fit.network, sample.x), sample.y)
            training_losses.append(np.average(losses, weights=sample.weights))
            samples.append(sample_rows(held_out, row_limit))
            scores.append(compute_outputs(fit.network, samples[-1].x))
    y, all_scores = np.concatenate([sample.y for sample in samples]), np.concatenate(scores)
    row_losses, weights = targets.compute_row_losses(all_scores, y).astype(np.float64), None
    if weight_arrays := [sample.weights for sample in samples if sample.weights is not None]:
        weights = np.concatenate(weight_arrays)
        row_losses *= weights / weights.mean()
    held_out = Examples(np.empty((len(y), 0)), y, weights)
    return Evaluation(
        float(np.mean(training_losses)), row_losses, all_scores, held_out, fits, splits
    )


def compute_guess_losses(problem: Problem, held_out: Examples) -> Array:
    """Each held-out row's weighted loss under the best constant prediction."""
    scores = np.tile(problem.targets.compute_constant_scores(problem.data), (len(held_out), 1))
    losses = problem.targets.compute_row_losses(scores, held_out.y)
    return (
        losses if held_out.weights is None else losses * held_out.weights / held_out.weights.mean()
    )


def sample_rows(data: Examples, max_count: int) -> Examples:
    """At most `max_count` rows. Each call selects the same ones."""
    if len(data) <= max_count:
        return data
    return data.take(np.random.default_rng(0).choice(len(data), max_count, replace=False))


def _wrap_augmentation(augment: Augmentation, scaler: Standardise) -> Augmentation:
    """Apply `augment` in the data's units to batches that are scaled."""
    mean, deviation = scaler.mean.astype(np.float32), scaler.deviation.astype(np.float32)

    def augment_scaled_batch(x: Array, rng: np.random.Generator) -> Array:
        augmented = np.asarray(augment(x * deviation + mean, rng), np.float32)
        if augmented.shape != x.shape:
            raise InputError(f"augment must return the shape {x.shape}, got {augmented.shape}")
        return np.asarray((augmented - mean) / deviation)

    return augment_scaled_batch
