"""Measuring and calibrating a model on validation scenes, through the code that users run."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.calibration import fit_calibration
from slidewise.core.layers import Layer

from ..detector import Detector
from ..evaluation import IGNORED, TRUE_POSITIVE, Evaluation, evaluate
from ..network.compile import compile_model
from ..network.model import Model, ObjectClass
from ..network.window import Window
from .samples.dataset import Scene, ignore_small_boxes
from .samples.split import has_objects

_MIN_CALIBRATION_COUNT = 10  # true positives, and as many false positives
_SAMPLE_SIZE = 40  # scenes that a validation scans while training runs


def evaluate_model(model: Model, scenes: Sequence[Scene], min_height: float) -> Evaluation:
    images = tuple(ignore_small_boxes(scene.image, min_height) for scene in scenes)
    return evaluate(images, Detector(model), min_height=min_height)


def compute_error(evaluation: Evaluation) -> float:
    """The mean of the miss rate and 1 - AP50; without objects, the false positives per image."""
    if evaluation.miss_rate is None or evaluation.ap50 is None:
        return evaluation.false_alarms / evaluation.images
    return (evaluation.miss_rate + 1 - evaluation.ap50) / 2


def validate_network(
    network: Layer,
    window: Window,
    object_class: ObjectClass,
    min_height: float,
    scenes: Sequence[Scene],
) -> float | None:
    """The error of a network in training, on an even sample of `scenes`.

    A little of AP50:95 is added, which separates networks that are equal on a few images.
    """
    if not scenes:
        return None
    model = replace(compile_model(network, window), object_class=object_class)
    evaluation = evaluate_model(model, sample_scenes(scenes), min_height)
    return compute_error(evaluation) + (1 - (evaluation.ap50_95 or 0)) / 2


def sample_scenes(scenes: Sequence[Scene], size: int = _SAMPLE_SIZE) -> list[Scene]:
    """Up to `size` of the scenes that have objects, evenly spaced."""
    labelled = list(filter(has_objects, scenes))
    return labelled[:: -(-len(labelled) // size)]


def calibrate_model(model: Model, evaluation: Evaluation) -> tuple[Model, Evaluation]:
    """The model with scores fitted to how often its detections were right, and its evaluation."""
    scores, is_correct = list_outcomes(evaluation)
    if min(is_correct.sum(), (~is_correct).sum()) < _MIN_CALIBRATION_COUNT:
        return model, evaluation
    line = fit_calibration(_compute_logits(scores), is_correct)
    scale, shift = model.calibration
    model = replace(model, calibration=(line.scale * scale, line.scale * shift + line.shift))
    detections = [
        (matches.boxes, line.probabilities(_compute_logits(matches.scores)))
        for matches in evaluation.matches
    ]
    return model, evaluate(evaluation.labelled_images, detections, class_name=evaluation.class_name)


def _compute_logits(scores: Array) -> Array:
    scores = scores.astype(np.float64).clip(1e-12, 1 - 1e-12)
    return np.asarray(np.log(scores / (1 - scores)))


def list_outcomes(evaluation: Evaluation) -> tuple[Array, Array]:
    """The score of each detection that counts, and whether it is a true positive."""
    scores = np.concatenate([matches.scores for matches in evaluation.matches]).astype(np.float64)
    outcomes = np.concatenate([matches.outcomes for matches in evaluation.matches])
    return scores[outcomes != IGNORED], outcomes[outcomes != IGNORED] == TRUE_POSITIVE
