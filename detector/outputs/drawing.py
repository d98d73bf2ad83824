"""Boxes, zones and heat maps on images, legible at any size."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from slidewise.core.arrays import Array

from ..class_names import PERSON
from ..detections import Detections, Result
from ..inputs.images import ImageSource, load_image
from ..zones import ZonesLike, scale_to_pixels, to_zones

Colour = tuple[int, int, int]

GREEN, BLUE, RED = (40, 240, 110), (70, 170, 255), (255, 70, 70)
INK = (10, 14, 20)
_COLOUR_MAP = np.array([(40, 20, 120), (190, 40, 120), (250, 130, 30), (255, 250, 150)])


def draw(
    image: ImageSource,
    detections: Detections | Result,
    zones: ZonesLike = None,
    labels: Sequence[str] | None = None,
    colours: Sequence[Colour] | None = None,
) -> Image.Image:
    """An upright copy of the image with each box and its label; zones blue, exclusions red.

    A box is green by default. Its label is its score, after the class's name unless that is
    "person".
    """
    detections = detections.detections if isinstance(detections, Result) else detections
    loaded = load_image(image)
    output = Image.fromarray(loaded.pixels)
    canvas = ImageDraw.Draw(output)
    line_width, font = get_line_width_and_font(output.size)
    zones = to_zones(zones)
    for polygons, colour in ((zones.include, BLUE), (zones.exclude, RED)) if zones else ():
        for polygon in polygons:
            corners = scale_to_pixels(polygon, loaded.width, loaded.height) / loaded.scale[:2]
            points = np.clip(corners, -1e6, 1e6).ravel().tolist()
            canvas.line(points + points[:4], colour, line_width, joint="curve")
    if labels is None:
        prefix = "" if detections.class_name == PERSON else f"{detections.class_name} "
        labels = [f"{prefix}{score:.2f}" for score in detections.scores]
    boxes = (detections.boxes / loaded.scale).round().tolist()
    items = list(zip(boxes, labels, colours or [GREEN] * len(boxes), strict=True))
    for box, _, colour in items:
        draw_box(canvas, box, colour, line_width)
    # After all the boxes, so that no line crosses a label; the best is drawn last, on top.
    for (x0, y0, _, _), label, colour in reversed(items):
        left, top, right, bottom = canvas.textbbox((0, 0), label, font)
        width, height = right - left + 2 * line_width, bottom - top + 2 * line_width
        x, y = max(min(x0, output.width - width), 0), max(y0 - height, 0)
        canvas.rectangle((x, y, x + width, y + height), colour)
        canvas.text((x + line_width - left, y + line_width - top), label, INK, font)
    return output


def draw_box(
    canvas: ImageDraw.ImageDraw, box: list[float], colour: Colour, line_width: int
) -> None:
    """A box with a dark edge, which shows on any background."""
    x0, y0, x1, y1 = box
    x1, y1 = max(x0, x1 - 1), max(y0, y1 - 1)
    canvas.rectangle((x0 - 1, y0 - 1, x1 + 1, y1 + 1), outline=INK, width=1)
    canvas.rectangle((x0, y0, x1, y1), outline=colour, width=line_width)


def draw_heat_map(image: ImageSource, heat: Array) -> Image.Image:
    """The image in grey under its window probabilities, with a legend from 0 to 1 below it."""
    grey = Image.fromarray(load_image(image).pixels).convert("L").point(lambda level: level * 0.7)
    line_width, font = get_line_width_and_font(grey.size)
    legend_height = 9 * line_width
    output = Image.new("RGB", (grey.width, grey.height + legend_height))
    output.paste(grey)
    levels = Image.fromarray(np.rint(np.clip(heat, 0, 1) * 255).astype(np.uint8))
    levels = levels.resize(grey.size, Image.Resampling.BILINEAR)
    opacity = levels.point(lambda level: 230 * math.sqrt(level / 255))
    output.paste(_apply_colour_map(levels), mask=opacity)
    ramp = Image.fromarray(np.arange(256, dtype=np.uint8)[None]).resize((grey.width, legend_height))
    output.paste(_apply_colour_map(ramp), (0, grey.height))
    canvas, middle = ImageDraw.Draw(output), grey.height + legend_height / 2
    canvas.text((2 * line_width, middle), "0", "white", font, "lm")
    canvas.text((grey.width / 2, middle), "0.5", INK, font, "mm")
    canvas.text((grey.width - 2 * line_width, middle), "1", INK, font, "rm")
    return output


def _apply_colour_map(levels: Image.Image) -> Image.Image:
    stops = np.linspace(0, 255, len(_COLOUR_MAP))
    palette = np.stack([np.interp(np.arange(256), stops, band) for band in _COLOUR_MAP.T], axis=1)
    indexed = levels.copy()
    indexed.putpalette(palette.astype(np.uint8).tobytes())
    return indexed.convert("RGB")


def get_line_width_and_font(
    size: tuple[int, int],
) -> tuple[int, ImageFont.FreeTypeFont | ImageFont.ImageFont]:
    """Both grow with the image, so that they look the same once it is fitted to a screen."""
    side = math.sqrt(size[0] * size[1])
    return max(round(side / 360), 2), _load_font(max(round(side / 48), 12))


@lru_cache(maxsize=8)
def _load_font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
