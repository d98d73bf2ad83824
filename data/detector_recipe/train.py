"""Rebuild the shipped detector from the ImageNet backbone, or train a model for more steps.

    python data/detector_recipe/train.py DATA --output detector/models/pedestrian.safetensors

DATA holds people/train/SOURCE and people/more/SOURCE, one COCO directory a source. To omit sources,
for their terms, list the others with --sources. Run the same command again to resume after an
interruption.
"""

import argparse
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from mining import list_crop_targets
from sources import SOURCES, read_scenes

from slidewise.core.calibration import expected_calibration_error
from slidewise.core.cli.training import show_training_progress
from slidewise.core.layers import Layer
from slidewise.core.storage.downloads import download_model
from slidewise.core.training import Settings, train
from slidewise.detector.evaluation import Evaluation
from slidewise.detector.network import backbone
from slidewise.detector.network.architectures import create_network, get_backbone_stages
from slidewise.detector.network.compile import build_network, compile_model
from slidewise.detector.network.model import Model
from slidewise.detector.network.window import Window
from slidewise.detector.training.samples.crops import Sampler, SamplingMix
from slidewise.detector.training.samples.dataset import Scene
from slidewise.detector.training.tasks.labelled import LabelledTask
from slidewise.detector.training.validation import (
    calibrate_model,
    compute_error,
    evaluate_model,
    list_outcomes,
)

SETTINGS = Settings(
    optimiser="muon",
    learning_rate=2e-3,
    weight_decay=0.05,
    batch_size=20,
    steps=9000,
    warmup=0.01,
    averaging=0.995,
    clip=10,
    validations=8,
)
MIX = SamplingMix(random=0.12, empty=0.13)
BACKBONE_RATE_FACTOR = 0.3
FROZEN_UNIT_COUNT = 3  # of the backbone's first stage: its convolutions down to stride 4
MEGAPIXELS = 2500  # all sources stay decoded, in 9 GB
# The validation photos are reduced from 640 to 448 px, so this is their default `min_height`.
VALIDATION_MIN_HEIGHT = 34
EXAMPLE_MOSAIC_COUNT = 16  # to measure the 8-bit ranges on


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--from", dest="start", type=Path, help="a model to train for more steps")
    parser.add_argument("--sources", nargs="+", choices=SOURCES, default=list(SOURCES))
    parser.add_argument("--work", type=Path, default=Path("build/detector"), help="for checkpoints")
    for name in ("steps", "batch_size", "learning_rate", "seed"):
        default = getattr(SETTINGS, name)
        parser.add_argument(f"--{name.replace('_', '-')}", type=type(default), default=default)
    return parser.parse_args()


def prepare_network(start: Model | None) -> tuple[Layer, Window]:
    if start:
        network, window = build_network(start), start.window
    else:
        directory = download_model(backbone.REPOSITORY, backbone.REVISION, [backbone.WEIGHTS_FILE])
        path = directory / backbone.WEIGHTS_FILE
        network, window = create_network("cnn", np.random.default_rng(0), backbone_path=path)
    stages = get_backbone_stages(network)
    for stage in stages:
        stage.scale_learning_rate(BACKBONE_RATE_FACTOR)
    for unit in list(stages[0].children().values())[:FROZEN_UNIT_COUNT]:
        unit.freeze()
    return network, window


def measure_error(model: Model, validation_sets: Sequence[Sequence[Scene]]) -> float | None:
    errors = [
        compute_error(evaluate_model(model, s, VALIDATION_MIN_HEIGHT)) for s in validation_sets
    ]
    return float(np.mean(errors)) if errors else None


def finish_model(
    network: Layer, window: Window, training: list[Scene], validation: dict[str, list[Scene]]
) -> Model:
    """The network at 8 bits, calibrated on all validation sets together."""
    sampler = Sampler(training[:: max(len(training) // 300, 1)], window, SamplingMix())
    model = compile_model(network, window, sampler.sample_examples(EXAMPLE_MOSAIC_COUNT))
    if scenes := [scene for subset in validation.values() for scene in subset]:
        model, _ = calibrate_model(model, evaluate_model(model, scenes, VALIDATION_MIN_HEIGHT))
    return model


def describe_evaluation(evaluation: Evaluation) -> str:
    if not evaluation.people:
        flagged = sum((matches.scores >= 0.5).any() for matches in evaluation.matches)
        return f"{flagged} of {evaluation.images} images have a detection"
    error = expected_calibration_error(*list_outcomes(evaluation))
    return f"AP50 {evaluation.ap50:.3f}, miss rate {evaluation.miss_rate:.1%}, ECE {error:.3f}"


def main() -> None:
    arguments = parse_arguments()
    names = "steps", "batch_size", "learning_rate", "seed"
    settings = SETTINGS.updated(**{name: getattr(arguments, name) for name in names})
    training, validation = read_scenes(arguments.data, arguments.sources)
    start = Model.load(arguments.start) if arguments.start else None
    network, window = prepare_network(start)
    targets = list_crop_targets(start, training) if start else None
    sampler = Sampler(training, window, MIX, MEGAPIXELS, targets)
    labelled = [validation[name] for name in ("photos", "streets") if name in validation]
    task = LabelledTask(
        network, sampler, settings, lambda: measure_error(compile_model(network, window), labelled)
    )
    arguments.work.mkdir(parents=True, exist_ok=True)
    checkpoint = arguments.work / "checkpoint.safetensors"
    with show_training_progress() as progress:
        history = train(
            network, task, settings, checkpoint=checkpoint, resume=True, progress=progress
        )
    if history.interrupted:
        raise SystemExit("Interrupted; run the same command to resume.")

    model = finish_model(network, window, training, validation)
    model = replace(model, training=asdict(history.settings))
    model.save(arguments.output)
    checkpoint.unlink()
    for name, subset in validation.items():
        print(name, describe_evaluation(evaluate_model(model, subset, VALIDATION_MIN_HEIGHT)))


if __name__ == "__main__":
    main()
