"""`detector detect`"""

from pathlib import Path
from typing import Any

import click

from slidewise.core.cli.console import ProgressBar, print_status
from slidewise.core.cli.group import FAILED, format_examples
from slidewise.core.cli.options import PATH, add_batch_options, overwrite_option

from .options import model_option

_FORMATS = "table jsonl csv counts list list0 coco coco-results voc yolo mot".split()
_DIRECTORY = click.Path(file_okay=False, path_type=Path)


@click.command(
    "detect",
    epilog=format_examples(
        "detector detect photo.jpg --draw drawn",
        "detector detect photos 'more/**/*.heic' --output people.csv",
        "detector detect photos --format list0 | xargs -0 cp -t with-people",
        "detector detect door.mp4 --stride 5 --zone '0,300 640,300 640,480 0,480' --format counts",
        "detector detect door.mp4 --stride 250 --frames set --format yolo --output set",
    ),
)
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@model_option
@click.option("--threshold", default=0.5, metavar="P", help="Minimum score.  [default: 0.5]")
@click.option(
    "--min-height",
    type=float,
    metavar="PX",
    help="Minimum box height; larger is faster.  [default: 48, and more beyond 4K]",
)
@click.option("--max-height", type=float, metavar="PX", help="Maximum box height.")
@click.option(
    "--zone",
    multiple=True,
    metavar="CORNERS",
    help="Keep only detections in a polygon, 'x,y x,y x,y', or a rectangle, 'x0,y0,x1,y1'. "
    "Pixels, or fractions from 0 to 1. May be repeated.",
)
@click.option("--exclude", multiple=True, metavar="CORNERS", help="Drop detections in a zone.")
@click.option("--stride", default=1, metavar="N", help="Process every Nth frame of a video.")
@click.option(
    "--format",
    type=click.Choice(_FORMATS, case_sensitive=False),
    help="How to write the results.  [default: as the suffix of --output says, or table]",
)
@click.option(
    "--output", "-o", type=PATH, help="A file, which may end in .gz; a directory for voc and yolo."
)
@click.option(
    "--ids-from", type=PATH, metavar="LABELS", help="Give COCO output the ids of this ground truth."
)
@overwrite_option
@click.option("--draw", type=_DIRECTORY, metavar="DIR", help="Save copies with the boxes drawn in.")
@click.option(
    "--blur", type=_DIRECTORY, metavar="DIR", help="Save copies with the detections blurred."
)
@click.option("--crops", type=_DIRECTORY, metavar="DIR", help="Save each detection as an image.")
@click.option("--heat-map", type=_DIRECTORY, metavar="DIR", help="Save maps of the window scores.")
@click.option(
    "--frames", type=_DIRECTORY, metavar="DIR", help="Save the frames and images, for labelling."
)
@add_batch_options
def command(
    sources: tuple[str, ...],
    zone: tuple[str, ...],
    exclude: tuple[str, ...],
    output: Path | None,
    **options: Any,
) -> None:
    """Detect people, or a retrained model's class, in images, videos, directories and patterns.

    A file that cannot be read is named and skipped, and the exit code is then 1.
    """
    import numpy as np

    from ..batch import detect_files
    from ..inputs.images import lift_pillow_limit
    from ..zones import Zones

    # Once glibc has freed a block this large, it keeps smaller ones for reuse. Until then, each
    # image's buffers are unmapped and faulted in again, which takes a tenth of a batch's time.
    np.empty(30 << 20, np.uint8)
    is_printing = output is None or str(output) == "-"
    with lift_pillow_limit(), ProgressBar("Detecting", printing=is_printing) as bar:
        summary = detect_files(
            sources,
            output,
            zones=Zones(zone, exclude),
            on_error=lambda error: print_status(f"Error: {error}"),
            progress=bar.update if bar.is_visible else None,
            **options,
        )
    if options["blur"] and summary.result_count:
        print_status("Anyone whom the detector missed is still visible; review the blurred copies")
    if summary.failures:
        if summary.source_count > 1:
            counts = f"{len(summary.failures):,} of {summary.source_count:,}"
            print_status(f"{counts} inputs could not be read in full")
        raise click.exceptions.Exit(FAILED)
