"""Animated GIF, WebP and PNG files as video frames, through Pillow."""

import os
from collections.abc import Generator
from pathlib import Path

from PIL import Image, ImageSequence

from slidewise.core.errors import InputError
from slidewise.core.storage.output import StrPath

from .frames import Frame
from .pillow_images import convert_to_rgb

_FORMATS = ("GIF", "WEBP", "PNG")
_SIGNATURE_BYTES = 4096
_WEBP_ANIMATION_FLAG = 2
_DEFAULT_MILLISECONDS = 100  # what browsers use for a frame whose duration is 10 ms or less


def is_animation(path: StrPath) -> bool:
    """Whether `path` is a GIF, WebP or PNG file with more than one frame."""
    if not os.fspath(path).lower().endswith((".gif", ".webp", ".png")) or not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            start = file.read(_SIGNATURE_BYTES)
            # Still images are the rule, and these tests cost far less than opening one.
            if not (
                start.startswith(b"GIF8")
                or (start[8:16] == b"WEBPVP8X" and start[20] & _WEBP_ANIMATION_FLAG)
                or b"acTL" in start.partition(b"IDAT")[0]
            ):
                return False
            return bool(getattr(Image.open(file, formats=_FORMATS), "is_animated", False))
    except Exception:  # the image loader reports what is wrong with the file
        return False


def count_animation_frames(path: Path) -> int:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            return int(getattr(image, "n_frames", 1))
    except Exception:  # read_animation_frames reports it
        return 0


def read_animation_frames(path: Path, stride: int, max_pixels: int) -> Generator[Frame]:
    """Every `stride`th frame, composited as a browser shows it."""
    milliseconds = 0.0
    try:
        with Image.open(path, formats=_FORMATS) as animation:
            for number, image in enumerate(ImageSequence.Iterator(animation)):
                if image.width * image.height > max_pixels:
                    raise ValueError(f"frames exceed the limit of {max_pixels / 1e6:g} megapixels")
                image.load()
                duration = image.info.get("duration") or 0
                duration = duration if duration > 10 else _DEFAULT_MILLISECONDS
                if number % stride == 0:
                    rgb = convert_to_rgb(image.copy())
                    yield Frame(number, milliseconds / 1000, duration / 1000, rgb)
                milliseconds += duration
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise a dozen unrelated types
        raise InputError(f"{path}: cannot decode the animation ({error}); copy it again") from error
