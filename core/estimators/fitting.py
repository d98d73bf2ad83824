"""The steps of `fit`: scale the features, select settings, train, and diagnose."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import Array
from ..diagnosis import Diagnosis
from ..layers import CentrePixels, Standardise
from ..probability import one_hot
from ..training import Examples, Progress, compute_fingerprint
from ..training.checkpoint import read_data_fingerprint
from .parameters import Parameters, is_length_automatic
from .runs import (
    Evaluation,
    Fit,
    Problem,
    RunInterruptedError,
    attach_validations,
    evaluate_fits,
    hold_out_rows,
    is_sufficient,
    run_training,
)
from .scaling import create_scaler, fit_scaler, scale_features
from .selection import MIN_SELECTION_ROWS, select_settings
from .targets import Targets
from .verdict import diagnose_fit

_FINGERPRINT_PREFIX = "2:"  # checkpoints of version 0.1 have none


@dataclass(frozen=True)
class FitResult:
    scaler: Standardise
    fit: Fit
    evaluation: Evaluation | None = None  # on held-out rows
    diagnosis: Diagnosis | None = None


def fit_model(
    p: Parameters,
    targets: Targets,
    data: Examples,
    validation: Examples | None,
    checkpoint: Path | None,
    resume: bool,
    progress: Callable[[Progress], None] | None,
) -> FitResult:
    """Fit a network to unscaled examples. After Ctrl-C, the result's history is interrupted."""
    # A run that version 0.1 began must finish as it would have: one run, every feature centred.
    saved = read_data_fingerprint(checkpoint) if checkpoint and resume else None
    is_version_1 = saved is not None and not saved.startswith(_FINGERPRINT_PREFIX)
    data = data if is_version_1 else _merge_duplicate_rows(data, p.batch_size or 0)
    is_selected = is_length_automatic(p) and bool(p.validation_fraction or validation)
    is_selected &= len(data) >= MIN_SELECTION_ROWS and not is_version_1
    fraction = 0 if is_selected or validation else p.validation_fraction
    rows, held_out_rows = hold_out_rows(data.y, targets, fraction, p.seed)

    scaler = create_scaler(data.x.shape[-1])
    if p.standardise and not _scales_its_input(p):
        scaler = scaler.fit(data.x[rows]) if is_version_1 else fit_scaler(data.x[rows])

    def scale_examples(examples: Examples) -> Examples:
        x = scale_features(scaler, examples.x, allow_sparse=not (p.network or p.augment))
        return replace(examples, x=x)

    data, validation = scale_examples(data), validation and scale_examples(validation)
    problem = Problem(data, validation, targets, scaler, progress)
    training = data.take(rows)
    held_out = validation if held_out_rows is None else data.take(held_out_rows)

    try:
        choice = select_settings(problem, p) if is_selected else None
    except RunInterruptedError as interruption:
        return FitResult(scaler, interruption.fit)
    options: dict[str, Any] = {"steps": choice and choice.steps}
    if checkpoint:
        fingerprint = _compute_data_fingerprint(p, targets, training, held_out, is_version_1)
        options |= {"checkpoint": checkpoint, "resume": resume, "data": fingerprint}
    final = replace(p, l2=choice.l2) if choice else p
    fit = run_training(problem, final, training, held_out, **options)

    evaluation = choice.evaluation if choice else None
    if held_out:
        evaluation = evaluate_fits(targets, [fit], [(training, held_out)])
    elif evaluation and not fit.history.interrupted:
        curves = [[loss for _, loss in each.history.validations] for each in evaluation.fits]
        fit = replace(fit, history=attach_validations(fit.history, np.mean(curves, 0).tolist()))
    if not p.diagnose or fit.history.interrupted:
        return FitResult(scaler, fit, evaluation)

    baseline = choice.evaluation if choice else None
    if held_out and is_sufficient(problem, p, held_out):
        baseline = evaluation
    try:
        diagnosis = diagnose_fit(problem, p, fit.history, baseline, is_selected)
    except KeyboardInterrupt:
        fit, diagnosis = Fit(fit.network, replace(fit.history, interrupted=True)), None
    return FitResult(scaler, fit, evaluation, diagnosis)


def _scales_its_input(p: Parameters) -> bool:
    layers = (layer for _, layer in p.network.walk() if not layer.children()) if p.network else ()
    return isinstance(next(iter(layers), None), CentrePixels | Standardise)


def _merge_duplicate_rows(data: Examples, batch_size: int) -> Examples:
    """In a table that fits one batch, replace repeated rows by their total weight.

    The gradient is unchanged, and no row is then both trained on and held out.
    """
    if len(data) > batch_size or data.x.shape[1] > 1000:
        return data
    x = data.x if isinstance(data.x, np.ndarray) else data.x.toarray()
    rows = np.column_stack([x.reshape(len(x), -1), data.y])
    _, first, inverse = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    weights = np.bincount(inverse, data.weights).astype(np.float64)
    return Examples(x[first], data.y[first], weights if np.ptp(weights) else None)


def _compute_data_fingerprint(
    p: Parameters,
    targets: Targets,
    training: Examples,
    held_out: Examples | None,
    is_version_1: bool,
) -> str:
    arrays: list[Array] = []
    for data in filter(None, (training, held_out)):
        x: Any = data.x
        arrays += [x] if isinstance(x, np.ndarray) else [x.data, x.indices, x.indptr]
        is_one_hot = is_version_1 and data.y.ndim == 1
        arrays.append(one_hot(data.y, targets.output_count) if is_one_hot else data.y)
        arrays += [] if data.weights is None else [data.weights]
    prefix = "" if is_version_1 else _FINGERPRINT_PREFIX
    return prefix + compute_fingerprint(p.activation, *arrays)
