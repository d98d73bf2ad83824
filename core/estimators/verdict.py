"""An estimator's diagnosis: measuring its run and each planned trial on the same held-out rows."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..arrays import Array
from ..diagnosis import (
    Change,
    Diagnosis,
    Evidence,
    Experiment,
    Measurement,
    Trial,
    compute_shift_auc,
    diagnose,
    run_experiments,
)
from ..diagnosis.rules import compute_margin, has_memorised, is_mismatched
from ..errors import DivergenceError
from ..training import Examples, History
from .experiments import LARGE_ROW_COUNT, Planner, TrialPlan, resolve_options
from .parameters import Parameters
from .runs import (
    Evaluation,
    Fit,
    Problem,
    Split,
    compute_guess_losses,
    create_splits,
    evaluate_fits,
    hold_out_rows,
    run_training,
    sample_rows,
)
from .scaling import fit_scaler, scale_features
from .selection import MIN_SELECTION_ROWS

_SHIFT_SAMPLE_ROWS = 400
_REPETITION_FRACTION = 0.4  # of the rows of a large table


def diagnose_fit(
    problem: Problem,
    p: Parameters,
    history: History,
    baseline: Evaluation | None,
    is_selected: bool,
) -> Diagnosis:
    """`baseline` is the run's held-out evaluation. Without one, the run is cross-validated."""
    if len(problem.data) < MIN_SELECTION_ROWS:
        guess = float(compute_guess_losses(problem, problem.data).mean())
        return diagnose(history, Evidence(history.losses[-1][1], None, guess, item_count=0))
    splits = baseline.splits if baseline else _create_repetition_splits(problem, p)
    planner = Planner(problem, p, history, len(splits[0][0]), is_selected)
    method, fraction = "cross-validated" if len(splits) > 1 else "held out", 1.0
    if baseline is None and planner.is_large:
        method += f" from a repetition on {planner.row_count:,} rows"
        fraction = planner.row_count / len(problem.data)
    baseline = baseline or _repeat_run(planner, splits)
    collect_evidence = partial(
        run_experiments,
        _convert_evaluation(problem, baseline),
        compute_guess_losses(problem, baseline.held_out),
        score_name=problem.targets.score_name,
    )
    method = f"{len(baseline.row_losses):,} rows {method}"
    evidence = replace(collect_evidence([]), method=method, sample_fraction=fraction)
    if problem.validation:
        evidence = _add_transfer(planner, evidence, problem.validation, splits)

    def measure_trial(plan: TrialPlan) -> Measurement:
        return _convert_evaluation(
            problem, evaluate_fits(problem.targets, *_run_plan(planner, plan, splits))
        )

    def measure_half_data() -> Measurement:
        halves = [(sample_rows(data, len(data) // 2), held_out) for data, held_out in splits]
        return _convert_evaluation(problem, _repeat_run(planner, halves))

    def run_trials(plans: Iterable[TrialPlan]) -> tuple[Trial, ...]:
        distinct = {(str(plan.overrides), plan.steps): plan for plan in plans}
        return collect_evidence(
            Experiment(plan.change, plan.options, partial(measure_trial, plan), note=plan.note)
            for plan in distinct.values()
        ).trials

    if not is_mismatched(evidence):
        evidence = replace(evidence, trials=run_trials(planner.plan_trials(evidence)))
        trials = evidence.trials + run_trials(planner.plan_signal_search(evidence))
        if planner.is_tuned and has_memorised(evidence):
            trials += collect_evidence([Experiment(Change.HALF_DATA, {}, measure_half_data)]).trials
        evidence = replace(evidence, trials=trials)
    diagnosis = diagnose(history, evidence)
    return replace(diagnosis, options=resolve_options(p, diagnosis.options))


def _create_repetition_splits(problem: Problem, p: Parameters) -> list[Split]:
    """Splits on which to repeat a run that held out too few rows.

    A large table is sampled, which bounds the cost. The epochs stay the same, so the repetition
    memorises at least as much as the run did.
    """
    row_count = max(int(_REPETITION_FRACTION * len(problem.data)), LARGE_ROW_COUNT)
    return [(sample_rows(data, row_count), rest) for data, rest in create_splits(problem, p)]


def _repeat_run(planner: Planner, splits: list[Split]) -> Evaluation:
    """Cross-validate the run under diagnosis, with its own early stopping."""
    problem, history = planner.problem, planner.history
    train = partial(run_training, problem, phase="diagnosis")
    p, fits = replace(planner.p, l2=history.settings.l2), []
    steps = history.settings.steps if p.minutes or planner.is_selected else None
    if steps and p.minutes:  # the same number of epochs
        steps = math.ceil(steps * planner.row_count / len(problem.data))
    for training, _ in splits:
        held_out = None
        if history.validations and not planner.is_selected:
            rows, held_out_rows = hold_out_rows(
                training.y, problem.targets, p.validation_fraction, p.seed
            )
            if held_out_rows is not None:
                training, held_out = training.take(rows), training.take(held_out_rows)
        try:
            fits.append(train(p, training, held_out, steps=steps))
        except DivergenceError:  # count the fold as untrained
            fits.append(train(replace(p, learning_rate=1e-12), training, steps=1))
    return evaluate_fits(problem.targets, fits, splits)


def _run_plan(
    planner: Planner, plan: TrialPlan, splits: list[Split]
) -> tuple[list[Fit], list[Split]]:
    """One fit for each split, and the splits as those fits expect them to be scaled."""
    problem, p = planner.problem, replace(planner.p, **plan.overrides)
    if not planner.p.standardise and not p.network:
        scaler = fit_scaler(problem.data.x)
        problem = replace(problem, scaler=scaler)
        splits = [
            (replace(a, x=scale_features(scaler, a.x)), replace(b, x=scale_features(scaler, b.x)))
            for a, b in splits
        ]
    train = partial(run_training, problem, p, steps=plan.steps, phase="diagnosis")
    return [train(training) for training, _ in splits], splits


def _add_transfer(
    planner: Planner, evidence: Evidence, validation: Examples, run_splits: list[Split]
) -> Evidence:
    """Compare the validation set with unseen training rows, by models that saw neither."""
    problem = planner.problem
    folds = create_splits(replace(problem, validation=None), planner.p)
    fits, scaled = _run_plan(planner, planner.plan_reference(), folds)
    inside = evaluate_fits(problem.targets, fits, scaled).row_losses
    if scaled is not folds:
        validation = replace(validation, x=scale_features(fit_scaler(problem.data.x), validation.x))
    results = (
        evaluate_fits(problem.targets, [fit], [(training, validation)]).row_losses
        for fit, (training, _) in zip(fits, scaled, strict=True)
    )
    outside = np.mean(list(results), axis=0)
    error = math.sqrt(inside.var() / len(inside) + outside.var() / len(outside))
    inside_loss, outside_loss = float(inside.mean()), float(outside.mean())
    if run_splits[0][1] is problem.validation and (loss := evidence.held_out) is not None:
        is_unaffected = loss - inside_loss < compute_margin(loss, evidence.guess)
        outside_loss = min(loss, outside_loss) if is_unaffected else outside_loss
    shift = compute_shift_auc(_sample_dense_rows(scaled[0][0]), _sample_dense_rows(validation))
    return replace(evidence, transfer=(inside_loss, outside_loss, error), shift=shift)


def _convert_evaluation(problem: Problem, evaluation: Evaluation) -> Measurement:
    score = problem.targets.compute_score(evaluation.scores, evaluation.held_out)
    return Measurement(evaluation.training_loss, evaluation.row_losses, score)


def _sample_dense_rows(data: Examples) -> Array:
    x: Any = data.x[np.random.default_rng(0).permutation(len(data))[:_SHIFT_SAMPLE_ROWS]]
    return np.asarray(x.toarray() if hasattr(x, "toarray") else x)
