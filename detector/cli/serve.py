"""`detector serve`"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from slidewise.core.cli.group import format_examples
from slidewise.core.cli.options import threads_option
from slidewise.core.cli.serving import create_port_option, host_option, serve_app
from slidewise.core.threads import resolve_thread_count

from ..scan import DEFAULT_MIN_HEIGHT
from .options import model_option

if TYPE_CHECKING:
    from slidewise.core.serving.app import ServerApp


@click.command(
    "serve",
    epilog=format_examples(
        "detector serve --port 5000",
        "SLIDEWISE_API_KEY=secret detector serve --host 0.0.0.0 --model mine.safetensors",
    ),
)
@host_option
@create_port_option(5000)
@model_option
@click.option(
    "--threshold",
    default=0.5,
    show_default=True,
    metavar="P",
    help="Minimum score, for requests that give no min_confidence.",
)
@click.option(
    "--min-height",
    type=float,
    metavar="PX",
    help=f"Smallest object; larger is faster.  [default: {DEFAULT_MIN_HEIGHT}, and more beyond 4K]",
)
@threads_option
def command(
    host: str,
    port: int,
    model: Path | None,
    threshold: float,
    min_height: float | None,
    threads: int | None,
) -> None:
    """Answer DeepStack's detection API over HTTP, for Frigate, Home Assistant and Blue Iris.

    If SLIDEWISE_API_KEY is set, requests must carry it; any address but loopback needs it.
    """
    name = model.stem if model else "the shipped detector"

    def load_app(api_key: str) -> ServerApp:
        import numpy as np

        from ..detector import Detector
        from ..server.app import create_app

        detector = Detector.load(model, threads)
        detector.detect(np.zeros((320, 320, 3), np.uint8))  # so that no request waits for a session
        return create_app(
            detector,
            name=name,
            api_key=api_key,
            workers=resolve_thread_count(threads),
            min_height=min_height,
            threshold=threshold,
        )

    serve_app(load_app, name, host, port)
