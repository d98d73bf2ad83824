"""The whole of training, from labelled images to a calibrated model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial

import numpy as np

from slidewise.core.errors import InputError
from slidewise.core.layers import BatchNorm, Layer
from slidewise.core.training import History, Progress, Settings, compute_fingerprint, train
from slidewise.core.training.guard import select_model

from ..class_names import PERSON, is_person, normalise_class_name
from ..evaluation import Evaluation
from ..labels import Labels
from ..network.architectures import create_network, get_backbone_stages
from ..network.compile import build_network, compile_model
from ..network.model import Model, ObjectClass
from ..network.window import Window
from . import plan as presets
from .diagnosis import diagnose_run
from .plan import Plan
from .result import Outcome
from .samples.crops import Sampler, SamplingMix
from .samples.dataset import Scene, create_scene
from .samples.split import has_objects, split_scenes
from .tasks.false_positives import FalsePositiveTask
from .tasks.fine_tuning import FineTuningTask
from .tasks.labelled import LabelledTask
from .validation import calibrate_model, compute_error, evaluate_model, validate_network

_FINE_TUNING_MIX = SamplingMix(random=0.25, empty=0.05, unaugmented=0.5, occluded=0.05, rotated=0)
_BLEND_FRACTIONS = 0.85, 0.6, 0.3  # of the trained weights
_DESCENT_FRACTION = 0.8  # of a time budget; the rest is for the diagnosis and the measurements
_EXAMPLE_MOSAIC_COUNT = 6  # to measure the 8-bit ranges on
_UNVALIDATED_SCENE_LIMIT = 300  # training scenes to measure, if none can be held out


def describe_scenes(data: Sequence[Labels], min_height: float) -> str:
    """How many of the labelled boxes training can use, in one line."""
    images = [image for labels in data for image in labels.images]
    usable = sum(len(create_scene(image, min_height).image.boxes) for image in images)
    ignored = sum(len(image.boxes) for image in images) - usable
    return f"Boxes to learn from {usable:,}; ignored as too small {ignored:,}"


def retrain(
    data: Sequence[Labels], plan: Plan, progress: Callable[[Progress], None] | None = None
) -> Outcome:
    """Train on labelled sets and empty scenes, holding out a part to validate on.

    The outcome's model never validates worse than a starting model of the same class.
    """
    scenes = [create_scene(image, plan.min_height) for labels in data for image in labels.images]
    object_class = _describe_class(scenes, plan)
    baseline = plan.start if plan.start and _is_same_class(plan.start, object_class) else None
    _require_objects(data, scenes, baseline)
    training, validation = split_scenes(scenes, plan.overrides.get("seed", 0))
    measured = validation or training[:_UNVALIDATED_SCENE_LIMIT]
    start = (baseline, evaluate_model(baseline, measured, plan.min_height)) if baseline else None

    task = _create_task(training, validation, plan, baseline, object_class)
    settings = task.settings
    identity = (x for s in scenes for x in (s.image.path.name, s.image.boxes, s.image.ignore))
    history = train(
        task.network,
        task,
        replace(settings, minutes=settings.minutes and _DESCENT_FRACTION * settings.minutes),
        checkpoint=plan.checkpoint,
        resume=plan.resume,
        progress=progress,
        data=compute_fingerprint(*identity),
    )
    history = replace(history, settings=replace(history.settings, minutes=settings.minutes))

    def evaluate_candidate(model: Model) -> tuple[Model, Evaluation]:
        model = replace(model, object_class=object_class)
        result = evaluate_model(model, measured, plan.min_height)
        return calibrate_model(model, result) if validation else (model, result)

    candidates = map(evaluate_candidate, _iterate_candidates(task, history, baseline))
    best = select_model(start, candidates, compute_error)
    diagnosis = None
    if plan.diagnose and not history.interrupted and isinstance(task, LabelledTask):
        diagnosis = diagnose_run(task, history, validation, plan, object_class)
    return Outcome(
        best.model, history, best.before, best.after, bool(validation), best.improved, diagnosis
    )


def _describe_class(scenes: Sequence[Scene], plan: Plan) -> ObjectClass:
    name = plan.class_name or (plan.start.object_class.name if plan.start else PERSON)
    boxes = np.concatenate([np.zeros((0, 4)), *(scene.image.boxes for scene in scenes)])
    sizes = boxes[:, 2:] - boxes[:, :2]
    if len(sizes):
        return ObjectClass(name, round(float(np.median(sizes[:, 0] / sizes[:, 1])), 3))
    return replace(plan.start.object_class if plan.start else ObjectClass(), name=name)


def _is_same_class(model: Model, object_class: ObjectClass) -> bool:
    names = model.object_class.name, object_class.name
    return all(map(is_person, names)) or len(set(map(normalise_class_name, names))) == 1


def _require_objects(
    data: Sequence[Labels], scenes: Sequence[Scene], baseline: Model | None
) -> None:
    if any(map(has_objects, scenes)):
        return
    paths = ", ".join(str(labels.path) for labels in data)
    if any(len(image.boxes) for labels in data for image in labels.images):
        raise InputError(f"{paths}: every box is too small to learn from; lower min_height")
    if baseline is None or not scenes:
        raise InputError(
            f"{paths}: has only one class, background; label some objects, "
            "or start from a model of the same class"
        )


def _create_task(
    training: Sequence[Scene],
    validation: Sequence[Scene],
    plan: Plan,
    baseline: Model | None,
    object_class: ObjectClass,
) -> LabelledTask | FalsePositiveTask:
    window: Window
    if plan.start is None:
        settings = presets.FROM_SCRATCH[plan.architecture].updated(**plan.overrides)
        rng = np.random.default_rng(settings.seed)
        network, window = create_network(plan.architecture, rng, object_class.aspect_ratio)
    else:
        network, window = _load_for_fine_tuning(plan.start), plan.start.window
        if baseline and not any(map(has_objects, training)):
            settings = presets.FALSE_POSITIVES.updated(**plan.overrides)
            return FalsePositiveTask(
                network, training, settings, baseline, plan.min_height, plan.megapixels
            )
        preset: Settings = presets.FINE_TUNING if baseline else presets.NEW_CLASS
        settings = preset.updated(**plan.overrides)
    validate = partial(validate_network, network, window, object_class, plan.min_height, validation)
    mix = _FINE_TUNING_MIX if baseline else SamplingMix()
    sampler = Sampler(training, window, mix, plan.megapixels)
    if baseline:
        return FineTuningTask(network, sampler, settings, validate, baseline)
    return LabelledTask(network, sampler, settings, validate)


def _load_for_fine_tuning(model: Model) -> Layer:
    """Batch norm keeps the statistics of many scenes, and the costly first stage is frozen."""
    network = build_network(model)
    for _, layer in network.walk():
        if isinstance(layer, BatchNorm):
            layer.frozen = True
    for stage in get_backbone_stages(network)[:1]:
        stage.freeze()
    return network


def _iterate_candidates(
    task: LabelledTask | FalsePositiveTask, history: History, baseline: Model | None
) -> Iterator[Model]:
    """The trained model; then, in case it validates worse than `baseline`, blends of the two.

    A fine-tuned model is always blended, which keeps most of its gain and forgets less.
    """
    network, window = task.network, task.sampler.window
    examples, record = task.sampler.sample_examples(_EXAMPLE_MOSAIC_COUNT), asdict(history.settings)
    if baseline is None:
        yield replace(compile_model(network, window, examples), training=record)
        return
    trained = {name: array.copy() for name, array in network.state().items()}
    fractions = _BLEND_FRACTIONS if isinstance(task, FineTuningTask) else (1, *_BLEND_FRACTIONS)
    for fraction in fractions if history.best_step else ():
        blended = build_network(baseline)
        for name, array in blended.state().items():
            array += fraction * (trained[name] - array)
        model = compile_model(blended, window, examples)
        yield replace(
            model, calibration=baseline.calibration, training=record | {"blend": fraction}
        )
