"""Options that several of the detector's commands share."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from slidewise.core.cli.options import PATH

model_option = click.option(
    "--model",
    type=PATH,
    metavar="FILE",
    help="A model from `detector train`, or 'street' for the shipped one for upright people on "
    "street cameras.  [default: the shipped one for any pose]",
)
class_option = click.option(
    "--class",
    "classes",
    multiple=True,
    metavar="NAME",
    help="The name or id of a class in the labels to use; may be repeated.  "
    "[default: those named like the model's class]",
)
split_option = click.option(
    "--split",
    type=click.Choice(["train", "val", "test", "all"], case_sensitive=False),
    help="The split to read, where the labels have several.  "
    "[default: train for training; val, or else test, for evaluation]",
)

_TRACKING_OPTIONS = (
    click.option(
        "--line",
        "lines",
        multiple=True,
        metavar="NAME=X0,Y0,X1,Y1",
        help="Count crossings. 'in' is left to right for a line drawn downward. Pixels, or "
        "fractions from 0 to 1. May be repeated.",
    ),
    click.option(
        "--zone",
        "zones",
        multiple=True,
        metavar="[NAME=]CORNERS",
        help="Count entries, exits and time in a polygon, 'x,y x,y x,y', or a rectangle, "
        "'x0,y0,x1,y1'. May be repeated.",
    ),
    click.option("--exclude", multiple=True, metavar="CORNERS", help="Track nothing in a zone."),
    click.option(
        "--threshold",
        default=0.5,
        metavar="P",
        help="The score that starts a track.  [default: 0.5]",
    ),
    click.option(
        "--min-height",
        type=float,
        metavar="PX",
        help="Minimum box height; larger is faster.  [default: 48, and more beyond 4K]",
    ),
    click.option("--max-height", type=float, metavar="PX", help="Maximum box height."),
    click.option(
        "--full-scan", is_flag=True, help="Scan every frame whole, and not only where it changed."
    ),
)


def add_tracking_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add --line, --zone and the like, which reach the command as `options: TrackingOptions`."""

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        from ..tracking.options import TrackingOptions

        names = "lines zones exclude threshold min_height max_height full_scan".split()
        options = TrackingOptions(**{name: arguments.pop(name) for name in names})
        command(options=options, **arguments)

    decorated: Callable[..., None] = run_command
    for option in reversed(_TRACKING_OPTIONS):
        decorated = option(decorated)
    return decorated
