"""`detector export`"""

from pathlib import Path

import click

from slidewise.core.cli.console import print_status
from slidewise.core.cli.group import format_examples
from slidewise.core.cli.options import PATH, overwrite_option
from slidewise.core.storage.claims import Outputs
from slidewise.core.storage.destination import select_format
from slidewise.core.storage.output import whole_file

from ..scan import DEFAULT_MIN_HEIGHT
from .options import model_option


@click.command("export", epilog=format_examples("detector export --output pedestrians.onnx"))
@click.option("--output", type=PATH, metavar="FILE", required=True, help="The ONNX file to write.")
@model_option
@click.option(
    "--min-height",
    type=float,
    default=DEFAULT_MIN_HEIGHT,
    show_default=True,
    metavar="PX",
    help="The height of the smallest objects to find.",
)
@click.option(
    "--max-height",
    default=1000.0,
    metavar="PX",
    help="The height of the tallest objects to find.  [default: 1000]",
)
@click.option(
    "--threshold",
    type=click.FloatRange(0, 1),
    default=0.5,
    metavar="P",
    help="The lowest score to report.  [default: 0.5]",
)
@overwrite_option
def command(
    output: Path,
    model: Path | None,
    min_height: float,
    max_height: float,
    threshold: float,
    overwrite: bool,
) -> None:
    """Write the detector, pyramid and non-maximum suppression included, as one ONNX file."""
    from ..network.model import Model, get_model_path
    from ..scan.export import to_onnx

    select_format(output, {"onnx": [".onnx"]}, allow_gzip=False)
    with Outputs(overwrite, [get_model_path(model)]) as outputs:
        outputs.claim_file(output)
        graph = to_onnx(Model.load(model), min_height, max_height, threshold)
        with whole_file(output, "wb") as stream:
            stream.write(graph)
    print_status(f"Saved {output}")
