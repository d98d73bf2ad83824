"""Tracks, lines, zones and counts on a frame."""

import colorsys
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from ..inputs.frames import Frame
from ..inputs.images import ImageSource
from ..tracking.events import TrackResult
from ..tracking.options import TrackingOptions
from ..zones import Zones, scale_to_pixels
from .drawing import BLUE, INK, Colour, draw, get_line_width_and_font

_YELLOW = (255, 220, 40)
_GOLDEN_RATIO = 0.618034  # steps of this size keep consecutive hues far apart


def draw_tracks(image: ImageSource, result: TrackResult, options: TrackingOptions) -> Image.Image:
    """A copy of the frame with each track's box and id, and the lines and zones with their counts.

    The arrow on a line points in its "in" direction.
    """
    detections = result.detections
    ids = [] if detections.track_ids is None else detections.track_ids.tolist()
    output = draw(
        image.to_image(square_pixels=False) if isinstance(image, Frame) else image,
        detections,
        Zones(options.zones.values(), options.exclude.exclude),
        [f"{detections.class_name} {track_id}" for track_id in ids],
        [_choose_colour(track_id) for track_id in ids],
    )
    canvas, (line_width, font) = ImageDraw.Draw(output), get_line_width_and_font(output.size)
    size = detections.width, detections.height
    for line in options.lines.values():
        ends = scale_to_pixels(line, *size) * np.divide(output.size, size)
        _draw_counting_line(canvas, np.clip(ends, -1e6, 1e6), line_width)
    top = 2 * line_width
    for text in format_counts(result.counts) if result.counts else ():
        box = canvas.textbbox((3 * line_width, top + line_width), text, font)
        canvas.rectangle(np.add(box, np.array([-1, -1, 1, 1]) * line_width).tolist(), INK)
        colour = {"Line": _YELLOW, "Zone": BLUE}.get(text[:4], "white")
        canvas.text((3 * line_width, top + line_width), text, colour, font)
        top = int(box[3])
    return output


def format_counts(counts: dict[str, Any]) -> list[str]:
    """A line of text for the tracks, and for each counting line and zone."""
    return [
        f"Tracks: {counts['tracks']:,}",
        *(f"Line {name}: {n['in']:,} in, {n['out']:,} out" for name, n in counts["lines"].items()),
        *(
            f"Zone {name}: {n['entries']:,} entered, {n['occupancy']:,} inside"
            + (f", mean stay {n['seconds'] / n['exits']:.1f} s" if n["exits"] else "")
            for name, n in counts["zones"].items()
        ),
    ]


def _draw_counting_line(canvas: ImageDraw.ImageDraw, ends: Any, line_width: int) -> None:
    along = (ends[1] - ends[0]) / np.linalg.norm(ends[1] - ends[0]) * 5 * line_width
    inward, middle = np.array([along[1], -along[0]]), ends.mean(axis=0)
    canvas.line(ends.ravel().tolist(), _YELLOW, line_width)
    canvas.line([*middle, *(middle + 2 * inward)], _YELLOW, line_width)
    head = (
        middle + 3 * inward,
        middle + 1.6 * inward + 0.7 * along,
        middle + 1.6 * inward - 0.7 * along,
    )
    canvas.polygon(np.ravel(head).tolist(), _YELLOW, INK)


def _choose_colour(track_id: int) -> Colour:
    red, green, blue = colorsys.hsv_to_rgb(track_id * _GOLDEN_RATIO % 1, 0.55, 1)
    return round(255 * red), round(255 * green), round(255 * blue)
