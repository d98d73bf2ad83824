"""`detector watch`"""

import json
import signal
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import click

from slidewise.core.cli.console import print_status
from slidewise.core.cli.group import format_examples
from slidewise.core.cli.options import PATH, threads_option
from slidewise.core.storage.reading import MB

from .options import add_tracking_options, model_option

if TYPE_CHECKING:
    from ..outputs.snapshots import Snapshots
    from ..tracking.live import LiveResult
    from ..tracking.options import TrackingOptions


@click.command(
    "watch",
    epilog=format_examples(
        "detector watch rtsp://camera.local/live --line door=320,0,320,480",
        "detector watch 0 --zone yard=0,0.5,1,1 --snapshots events",
        "detector watch http://camera.local/video.mjpg --webhook http://127.0.0.1:8123/hook",
    ),
)
@click.argument("source", envvar="SLIDEWISE_CAMERA")
@model_option
@add_tracking_options
@click.option(
    "--snapshots",
    "snapshot_directory",
    type=PATH,
    metavar="DIR",
    help="Save an image of each event.",
)
@click.option(
    "--snapshot-limit",
    type=click.IntRange(1),
    default=1000,
    show_default=True,
    metavar="MB",
    help="Disk space for snapshots; the oldest are deleted.",
)
@click.option(
    "--webhook",
    "webhook_url",
    envvar="SLIDEWISE_WEBHOOK",
    show_envvar=True,
    metavar="URL",
    help="Also POST each event to this URL.",
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, 3600, min_open=True),
    default=10,
    show_default=True,
    metavar="SECONDS",
    help="Time without a frame before reconnecting.",
)
@threads_option
def command(
    source: str,
    model: Path | None,
    options: TrackingOptions,
    snapshot_directory: Path | None,
    snapshot_limit: int,
    webhook_url: str | None,
    timeout: float,
    threads: int | None,
) -> None:
    """Track and count on a live camera, printing each event as a line of JSON.

    SOURCE, or else SLIDEWISE_CAMERA, is an RTSP or HTTP URL or a webcam's number. The command
    takes the newest frame, reconnects when the camera fails, and runs until Ctrl-C or SIGTERM.
    """
    from slidewise.core.storage.claims import Outputs

    from ..detector import Detector
    from ..inputs.camera import Camera
    from ..outputs.snapshots import Snapshots
    from ..tracking.live import watch_camera

    camera = Camera(source, timeout)
    pipeline = Detector.load(model, threads).create_pipeline(options, source=camera.name)
    with ExitStack() as stack:
        snapshots = webhook = None
        if webhook_url:
            from ..outputs.webhook import Webhook

            webhook = stack.enter_context(Webhook(webhook_url, print_status))
        if snapshot_directory:
            outputs = stack.enter_context(Outputs())
            snapshots = Snapshots(outputs, snapshot_directory, snapshot_limit * MB)
        for number in (signal.SIGINT, signal.SIGTERM):
            previous = signal.signal(number, lambda *_: camera.request_stop())
            stack.callback(signal.signal, number, previous)
        print_status(f"Watching {camera.name}; Ctrl-C stops it")
        for result in watch_camera(stack.enter_context(camera), pipeline):
            if not result.update.is_online:
                print_status(f"{camera.name} is offline ({result.update.cause}); reconnecting")
            if not result.events:
                continue
            path = snapshots and _save_snapshot(snapshots, result, options)
            for event in result.format_events():
                event |= {"snapshot": str(path)} if path else {}
                print(json.dumps(event), flush=True)
                if webhook:
                    webhook.enqueue_event(event)


def _save_snapshot(
    snapshots: Snapshots, result: LiveResult, options: TrackingOptions
) -> Path | None:
    """One image for the frame's events. A frame in which tracks only end shows nobody."""
    from ..outputs.track_drawing import draw_tracks

    types = [event.type for event in result.events if event.type != "track_end"]
    if not (types and result.tracks and result.update.frame):
        return None
    image = draw_tracks(result.update.frame, result.tracks, options)
    try:
        return snapshots.save_image(image, result.update.timestamp, types[-1])
    except OSError as error:  # a full disk must not stop the events
        print_status(f"Could not save a snapshot: {error.strerror}")
        return None
