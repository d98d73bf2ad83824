"""The experiments behind a retraining's verdict. Each retrains the classifiers with one change."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import starmap
from typing import Any

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.calibration import fit_calibration
from slidewise.core.diagnosis import (
    Change,
    Diagnosis,
    Experiment,
    Measurement,
    Trouble,
    diagnose,
    run_experiments,
)
from slidewise.core.diagnosis.rules import is_mismatched
from slidewise.core.training import History, Settings

from .lists import QueryGroups, compute_pair_loss
from .task import RankingTask

type Refit = Callable[[Settings, Sequence[int], QueryGroups, QueryGroups], RankingTask]

_SAMPLE_QUERIES = 500  # on which the training loss is measured
_RATE_TOLERANCE = 3  # a learning rate within this factor of the default counts as the default
_DEFAULT_WIDTH, _MAX_TRIAL_WIDTH = 32, 256
_MIN_LONGER_STEPS = 150
_MIN_TRANSFER_QUERIES = 50
_GUESS_ORDER_COUNT = 8


def diagnose_training(
    task: RankingTask, history: History, refit: Refit, defaults: Settings, is_user_validation: bool
) -> Diagnosis:
    """`refit` trains afresh with other settings, hidden sizes, training and validation queries.

    No trial takes over twice the default steps, which bounds the cost of diagnosing a long run.
    """
    training, validation, settings = task.training, task.validation, history.settings
    assert validation is not None
    query_count = len(training.sizes)
    sample = training.select_queries(np.arange(0, query_count, 1 + query_count // _SAMPLE_QUERIES))
    last_stage = task.model.stages[-1]
    hidden = tuple(task.model.classifiers[last_stage].hidden)
    steps = min(settings.steps or 1, defaults.steps or 1)

    def measure_task(trained: RankingTask) -> Measurement:
        inside, outside = (
            _compute_calibrated_losses(trained.model.forward(groups), groups)
            for groups in (sample, validation)
        )
        return Measurement(float(inside.mean()), outside, trained.compute_ndcg(validation))

    def create_experiment(change: Change, options: dict[str, Any]) -> Experiment:
        changes = {"steps": steps} | {n: value for n, value in options.items() if n != "hidden"}
        sizes = [size for size in options.get("hidden", hidden) if size]
        return Experiment(
            change,
            options,
            lambda: measure_task(refit(settings.updated(**changes), sizes, training, validation)),
            note=f"tried for {steps:,} steps" if changes["steps"] < history.step else "",
        )

    collect_evidence = partial(
        run_experiments,
        measure_task(task),
        _compute_guess_losses(validation),
        inputs=(_average_by_query(sample), _average_by_query(validation)),
        score_name="nDCG@10",
    )
    evidence, transfer = collect_evidence([]), None
    if is_user_validation and query_count >= _MIN_TRANSFER_QUERIES and not history.interrupted:
        transfer = _measure_transfer(partial(refit, defaults, hidden), sample, validation)
    if not is_mismatched(replace(evidence, transfer=transfer)):
        experiments = starmap(create_experiment, _list_changes(settings, defaults, hidden))
        evidence = collect_evidence(experiments, seconds=0 if history.interrupted else math.inf)
    method = f"{len(validation.sizes):,} queries held out"
    advice = {} if last_stage == "features" else {Trouble.MODEL_BIAS: "--signal NAME"}
    evidence = replace(evidence, transfer=transfer, method=method)
    return diagnose(history, evidence, advice, flags=True)


def _list_changes(
    settings: Settings, defaults: Settings, hidden: tuple[int, ...]
) -> Iterator[tuple[Change, dict[str, Any]]]:
    """Each trial's options, simplest first."""
    steps, default_steps = settings.steps or 1, defaults.steps or 1
    ratio, decay = settings.learning_rate / defaults.learning_rate, settings.weight_decay
    resets = {
        name: getattr(defaults, name)
        for name in ("optimiser", "momentum", "decay", "batch_size")
        if getattr(settings, name) != getattr(defaults, name)
    }
    if resets or not 1 / _RATE_TOLERANCE <= ratio <= _RATE_TOLERANCE:
        resets["learning_rate"] = defaults.learning_rate
    if resets:
        yield Change.OPTIMISER, resets
    elif steps >= default_steps / 2:
        yield Change.OPTIMISER, {"learning_rate": float(f"{10 * settings.learning_rate:.3g}")}
    longer = resets | {"steps": max(2 * steps, _MIN_LONGER_STEPS)}
    if steps <= default_steps:
        yield Change.LONGER, longer
    if hidden:
        yield Change.SHALLOWER, resets | {"hidden": (0,)}
        yield Change.MORE_REGULARISATION, resets | {"weight_decay": 10 * decay or 1}
    if decay > defaults.weight_decay:
        yield Change.LESS_REGULARISATION, resets | {"weight_decay": defaults.weight_decay}
    if max(hidden, default=0) < _MAX_TRIAL_WIDTH:
        larger = tuple(max(2 * size, _DEFAULT_WIDTH) for size in hidden or (0,))
        yield Change.LARGER, (longer if steps < default_steps / 2 else resets) | {"hidden": larger}


def _measure_transfer(
    fit: Callable[[QueryGroups, QueryGroups], RankingTask],
    training: QueryGroups,
    validation: QueryGroups,
) -> tuple[float, float, float]:
    """One model's losses on unseen training queries and on `validation`: see `Evidence.transfer`.

    The sets may differ in their pages for each query, so the first is scaled by guessing's losses.
    """
    is_unseen = np.arange(len(training.sizes)) % 4 == 0
    seen, unseen = (training.select_queries(np.flatnonzero(m)) for m in (~is_unseen, is_unseen))
    task = fit(seen, unseen)
    task.model.calibrate(unseen)
    inside, outside = (
        _compute_query_losses(task.model.forward(groups), groups) for groups in (unseen, validation)
    )
    inside *= _compute_guess_losses(validation).mean() / _compute_guess_losses(unseen).mean()
    error = math.sqrt(inside.var() / len(inside) + outside.var() / len(outside))
    return float(inside.mean()), float(outside.mean()), error


def _compute_guess_losses(groups: QueryGroups) -> Array:
    """Each query's loss if every pair gets the same probability, and the order is random.

    Exact ties would put the worst page first, so that any noise would beat them.
    """
    rate = np.clip(np.average(groups.relevant, weights=groups.weights + 1e-9), 1e-3, 1 - 1e-3)
    orders = np.random.default_rng(0).normal(0, 1e-6, (_GUESS_ORDER_COUNT, len(groups.x)))
    losses = [_compute_query_losses(np.log(rate / (1 - rate)) + order, groups) for order in orders]
    return np.asarray(np.mean(losses, axis=0))


def _compute_calibrated_losses(logits: Array, groups: QueryGroups) -> Array:
    """The saved model is calibrated, so a trial gains nothing by only scaling its logits."""
    if 0 < groups.weights @ groups.relevant < groups.weights.sum():
        logits = fit_calibration(logits, groups.relevant, groups.weights).logits(logits)
    return _compute_query_losses(logits, groups)


def _compute_query_losses(logits: Array, groups: QueryGroups) -> Array:
    """A query's loss grows with its pages, so it is normalised, lest a few queries dominate."""
    return np.asarray(compute_pair_loss(logits, groups)[0] * np.median(groups.sizes) / groups.sizes)


def _average_by_query(groups: QueryGroups) -> Array:
    """Over the pairs with a weight, since validation queries have more mined negatives."""
    starts, weights = np.cumsum(groups.sizes) - groups.sizes, groups.weights[:, None] + 1e-9
    sums = np.add.reduceat(np.nan_to_num(groups.x) * weights, starts)
    return np.asarray(sums / np.add.reduceat(weights, starts))
