"""Collecting the evidence that `core` needs to diagnose a detector's run.

The loss is 1 - AP50, so a model that detects nothing, the best guess, has a loss of 1.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.diagnosis import (
    Change,
    Diagnosis,
    Experiment,
    Measurement,
    Trouble,
    create_continuations,
    diagnose,
    run_experiments,
)
from slidewise.core.training import History, Settings

from ..class_names import is_person
from ..evaluation import Curve
from ..inputs.images import load_image
from ..network.compile import compile_model
from ..network.model import Model, ObjectClass
from . import plan as presets
from .plan import Plan
from .samples.dataset import Scene
from .tasks.fine_tuning import FineTuningTask
from .tasks.labelled import LabelledTask
from .validation import evaluate_model, sample_scenes

_UNTRIED_REMEDIES = {Trouble.POOR_OPTIMISATION: "more --minutes"}
_TIME_FRACTION = 0.2  # of a time budget, for the trials
_MIN_DIAGNOSED_STEPS = 10  # a shorter run is not worth trials that are longer than itself
_TRAINING_SAMPLE_SIZE = 16
_RATE_TOLERANCE = 3  # a learning rate within this factor of the default counts as the default
_MIN_SIGNAL_STEPS = 100  # fine-tuning finds a learnable class within this many steps
_HIGH_LOSS = 0.25  # above it, a run from scratch is undecided until fine-tuning is compared


def diagnose_run(
    task: LabelledTask,
    history: History,
    validation: Sequence[Scene],
    plan: Plan,
    object_class: ObjectClass,
) -> Diagnosis:
    """The verdict on a task whose network is as `history` left it."""
    training = task.sampler.scenes
    sample = sample_scenes(training, _TRAINING_SAMPLE_SIZE)
    held_out = sample_scenes(validation) if validation else []

    def measure_model(model: Model | None = None) -> Measurement:
        model = model or compile_model(task.network, task.sampler.window)
        evaluate = partial(evaluate_model, replace(model, object_class=object_class))
        loss = 1 - (evaluate(sample, plan.min_height).ap50 or 0)
        if not held_out:
            return Measurement(loss, None)
        result = evaluate(held_out, plan.min_height)
        return Measurement(loss, _compute_image_losses(result.precision_curve), result.ap50)

    baseline = measure_model()
    default_rate = _get_preset(task, plan).learning_rate
    ratio = history.settings.learning_rate / default_rate
    has_default_rate = 1 / _RATE_TOLERANCE <= ratio <= _RATE_TOLERANCE
    experiments = create_continuations(
        task.network, task, history, measure_model, None if has_default_rate else [default_rate]
    )
    if plan.start is None:
        experiments[:0] = _plan_pretrained_trial(baseline, object_class, measure_model)
    evidence = run_experiments(
        baseline,
        1.0,
        experiments,
        seconds=_compute_trial_budget(history, plan),
        inputs=(_describe_images(training), _describe_images(validation)) if held_out else None,
        score_name="AP50",
    )
    is_long = history.step >= _MIN_SIGNAL_STEPS
    evidence = replace(
        evidence,
        method=f"{len(held_out)} images held out; the loss is 1 - AP50",
        has_ample_capacity=plan.start is not None and has_default_rate and is_long,
    )
    return diagnose(history, evidence, _UNTRIED_REMEDIES, flags=True)


def _compute_trial_budget(history: History, plan: Plan) -> float:
    """Seconds. Only a run that was itself given a time budget depends on the machine's speed."""
    if history.step < _MIN_DIAGNOSED_STEPS:
        return 0
    minutes = None if plan.overrides.get("steps") else history.settings.minutes
    return _TIME_FRACTION * 60 * minutes if minutes else math.inf


def _get_preset(task: LabelledTask, plan: Plan) -> Settings:
    if plan.start is None:
        return presets.FROM_SCRATCH[plan.architecture]
    return presets.FINE_TUNING if isinstance(task, FineTuningTask) else presets.NEW_CLASS


def _plan_pretrained_trial(
    baseline: Measurement, object_class: ObjectClass, measure: Callable[[Model], Measurement]
) -> Iterator[Experiment]:
    """Starting from the shipped model. For another class that is a whole run, so it is skipped."""
    experiment = Experiment(Change.LARGER, {"from": "shipped"}, lambda: measure(Model.load()))
    if is_person(object_class.name):
        yield replace(experiment, note="in place of --arch; tried before any fine-tuning")
    elif 1 - (baseline.score or 0) > _HIGH_LOSS:
        yield replace(experiment, seconds=math.inf, note="in place of --arch")


def _compute_image_losses(curve: Curve) -> Array:
    """Jackknife pseudo-values: their mean is 1 - AP, and their spread gives its standard error."""
    count = len(curve.label_counts)
    omitted = np.array(
        [curve.resample(1 - row).compute_average_precision() for row in np.eye(count, dtype=int)]
    )
    losses: Array = 1 - curve.compute_average_precision() + (count - 1) * (omitted - omitted.mean())
    return losses


def _describe_images(scenes: Sequence[Scene]) -> Array:
    """A row for each of a sample of images: each colour's mean, deviation and mean gradient."""
    rows = []
    for scene in sample_scenes(scenes):
        pixels = load_image(scene.image.path, 4).pixels.reshape(-1, 3).astype(np.float32)
        gradient = np.abs(pixels - np.roll(pixels, 1, axis=0)).mean(axis=0)
        rows.append([*pixels.mean(axis=0), *pixels.std(axis=0), *gradient])
    return np.array(rows)
