"""`detector track`"""

from pathlib import Path
from typing import Any

import click

from slidewise.core.cli.console import ProgressBar, print_status
from slidewise.core.cli.group import format_examples
from slidewise.core.cli.options import PATH, overwrite_option, threads_option

from .options import add_tracking_options, model_option


@click.command(
    "track",
    epilog=format_examples(
        "detector track door.mp4 --line door=320,0,320,480 --draw drawn",
        "detector track yard.mp4 --zone gate=0.6,0.5,1,1 --events events.jsonl --report yard.html",
        "detector track frames --fps 10 --format mot --output tracks.txt",
    ),
)
@click.argument("source")
@model_option
@add_tracking_options
@click.option(
    "--fps",
    type=float,
    metavar="N",
    help="The frame rate of a directory.  [default: a video's own]",
)
@click.option("--stride", default=1, metavar="N", help="Process every Nth frame.")
@click.option(
    "--format",
    type=click.Choice(["table", "jsonl", "csv", "mot"], case_sensitive=False),
    help="How to write the tracks.  [default: as the suffix of --output says, or table]",
)
@click.option("--output", "-o", type=PATH, help="A file, which may end in .gz.")
@click.option("--events", type=PATH, metavar="FILE", help="Write each event as a line of JSON.")
@click.option("--report", type=PATH, metavar="FILE", help="Write counts and a heat map as HTML.")
@click.option(
    "--draw",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Save a video with ids and counts drawn in.",
)
@overwrite_option
@threads_option
@click.option("--resume", is_flag=True, help="Complete an interrupted run to this --output.")
def command(source: str, output: Path | None, **arguments: Any) -> None:
    """Follow each person through a video or a directory of frames, and count at lines and zones."""
    from ..outputs.track_drawing import format_counts
    from ..track_batch import track_file

    is_printing = output is None or str(output) == "-"
    with ProgressBar("Tracking", printing=is_printing) as bar:
        counts = track_file(source, output, progress=bar.update, **arguments)
    if not is_printing or arguments["format"] not in (None, "table"):
        print_status(*format_counts(counts))
