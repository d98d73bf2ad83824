"""`detector train`"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from slidewise.core.cli.console import print_status
from slidewise.core.cli.group import format_examples
from slidewise.core.cli.options import PATH, overwrite_option
from slidewise.core.cli.training import (
    add_training_options,
    claim_training_files,
    show_training_progress,
)

from ..class_names import PERSON
from ..scan import DEFAULT_MIN_HEIGHT
from .options import class_option, split_option

if TYPE_CHECKING:
    from ..network.model import Model


@click.command(
    "train",
    epilog=format_examples(
        "detector train labelled empty-frames --output mine.safetensors",
        "detector train raccoons --class-name raccoon --minutes 5 --output raccoon.safetensors",
        "detector train labelled --from scratch --arch hog --minutes 5 --output hog.safetensors",
    ),
)
@click.argument("data", type=PATH, nargs=-1, required=True)
@click.option("--output", type=PATH, metavar="FILE", required=True, help="The model to write.")
@click.option(
    "--from",
    "origin",
    metavar="FILE|street|scratch",
    help="The model to start from.  [default: the shipped one]",
)
@click.option(
    "--arch",
    type=click.Choice(["cnn", "hog", "linear"], case_sensitive=False),
    help="The classifier to train; hog and linear start from scratch.  [default: cnn]",
)
@click.option(
    "--min-height",
    type=click.FloatRange(8),
    default=DEFAULT_MIN_HEIGHT,
    metavar="PX",
    help="The height of the smallest objects that you will look for.",
    show_default=True,
)
@click.option(
    "--class-name",
    metavar="NAME",
    help="The class to learn: the name that the model reports, and that is selected in the labels "
    "unless --class selects others.  [default: the starting model's, or person]",
)
@class_option
@split_option
@overwrite_option
@add_training_options
def command(
    data: tuple[Path, ...],
    output: Path,
    origin: str | None,
    arch: str | None,
    min_height: float,
    class_name: str | None,
    classes: tuple[str, ...],
    split: str | None,
    overwrite: bool,
    overrides: dict[str, Any],
    resume: bool,
    report: Path | None,
) -> None:
    """Retrain the detector on your own images, by default for two minutes.

    Each DATA is labelled in COCO, VOC, YOLO or MOT format, or is a directory of empty scenes.
    """
    from ..inputs.images import lift_pillow_limit
    from ..labels import read_labels
    from ..network.model import get_model_path
    from ..training import Plan, describe_scenes, retrain

    start = _load_starting_model(origin, arch)
    class_name = class_name or (start.object_class.name if start else PERSON)
    plan = Plan(start, arch or "cnn", overrides, min_height, resume=resume, class_name=class_name)
    with lift_pillow_limit():
        sets = [read_labels(path, classes, class_name=class_name, split=split) for path in data]
        print_status(*(labels.describe() for labels in sets), describe_scenes(sets, min_height))
        inputs = [get_model_path(origin), *(file for labels in sets for file in labels.files)]
        inputs += [image.path for labels in sets for image in labels.images]
        with claim_training_files(
            output, report, inputs, overwrite=overwrite, resume=resume
        ) as files:
            with show_training_progress() as progress:
                outcome = retrain(sets, replace(plan, checkpoint=files.checkpoint), progress)
            files.save_outcome(outcome, outcome.lines())


def _load_starting_model(origin: str | None, arch: str | None) -> Model | None:
    from ..network.model import Model

    if origin is None:
        return Model.load() if arch in (None, "cnn") else None
    if origin.lower() == "scratch":
        return None
    if arch:
        raise click.UsageError("a model given with --from has its own architecture; drop --arch")
    return Model.load(origin)
