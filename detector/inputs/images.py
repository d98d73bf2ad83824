"""The one image loader, for detection and training alike: anything in, upright 8-bit RGB out."""

import io
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, UnidentifiedImageError

from slidewise.core.arrays import Array
from slidewise.core.errors import InputError, SlidewiseError
from slidewise.core.storage.output import StrPath

from .bit_depth import to_rgb
from .frames import Frame
from .jpeg import JpegHeader, decode_jpeg, read_jpeg_header
from .pillow_images import convert_to_rgb, get_orientation, open_with_pillow, restore_bit_depth
from .pixels import LoadedImage as LoadedImage
from .pixels import Reduction, copy_upright, get_reduction_factor, orient_size

MAX_PIXELS = 250_000_000  # of one image; a phone's largest photo has 200 million

IMAGE_SUFFIXES = frozenset(
    {
        *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".avif", ".tif", ".tiff"),
        *(".bmp", ".gif", ".jp2", ".pgm", ".ppm", ".pnm", ".pfm", ".heic", ".heif", ".hif"),
    }
)

EncodedImage = bytes | bytearray | memoryview
ImageSource = StrPath | EncodedImage | Image.Image | Array | LoadedImage | Frame

_UNNAMED = "image"  # in errors about an image that has no path


def load_image(
    source: ImageSource, reduce: Reduction = 1, *, max_pixels: int = MAX_PIXELS
) -> LoadedImage:
    """Load a path, a file's bytes, a PIL image, an array or a video frame as upright RGB.

    `reduce` allows downscaling by up to that factor, which makes decoding a JPEG much cheaper.
    Arrays are never reduced, and an 8-bit RGB one is not copied. An image of more than
    `max_pixels` is refused before it is decoded.
    """
    check_size = partial(_check_size, max_pixels=max_pixels)
    if isinstance(source, LoadedImage):
        return source
    if isinstance(source, Frame):
        return source.to_image(get_reduction_factor(reduce, source.width, source.height))
    if isinstance(source, np.ndarray):
        with _translate_errors(_UNNAMED):
            check_size(math.prod(source.shape[:2]), 1)
            pixels = to_rgb(source)
        return LoadedImage(pixels, pixels.shape[1], pixels.shape[0])
    if isinstance(source, Image.Image):
        with _translate_errors(getattr(source, "filename", "") or _UNNAMED):
            check_size(*source.size)
            orientation = get_orientation(source)
            size = orient_size(*source.size, orientation)
            return _convert_image(source, orientation, get_reduction_factor(reduce, *size), size)
    with _open_file(source) as file:
        if header := _read_header_if_jpeg(file):
            check_size(header.width, header.height)
            size = orient_size(header.width, header.height, header.orientation)
            file.seek(0)
            stored = decode_jpeg(file.read(), header, get_reduction_factor(reduce, *size))
            if stored is not None:
                return LoadedImage(copy_upright(stored, header.orientation), *size)
        image = open_with_pillow(file, check_size)
        orientation = get_orientation(image)
        size = orient_size(*image.size, orientation)
        factor, stored_width = get_reduction_factor(reduce, *size), image.width
        if factor > 1:
            image.draft(None, (max(image.width // factor, 1), max(image.height // factor, 1)))
            factor //= round(stored_width / image.width)
        restored = restore_bit_depth(image, file, check_size)
        if restored is not image and image.format == "TIFF":
            orientation = get_orientation(restored)
        return _convert_image(restored, orientation, factor, size)


def read_image_size(path: Path) -> tuple[int, int]:
    """The upright width and height, without decoding any pixels."""
    return orient_size(*_read_geometry(path))


def read_orientation(path: Path) -> int:
    """A file's EXIF orientation, from 1 (stored upright) to 8."""
    return _read_geometry(path)[2]


@contextmanager
def lift_pillow_limit() -> Iterator[None]:
    """Let Pillow open images of up to MAX_PIXELS. This is process-wide, so only commands use it."""
    previous, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
    try:
        yield
    finally:
        Image.MAX_IMAGE_PIXELS = previous


def _read_geometry(path: Path) -> tuple[int, int, int]:
    """The stored width and height, and the orientation."""
    with _open_file(path) as file:
        if header := _read_header_if_jpeg(file):
            _check_size(header.width, header.height)
            return header.width, header.height, header.orientation
        image = open_with_pillow(file, _check_size)
        return *image.size, get_orientation(image)


def _read_header_if_jpeg(file: IO[bytes]) -> JpegHeader | None:
    if not (signature := file.read(2)):
        raise InputError("the file is empty; copy it again")
    return read_jpeg_header(file) if signature == b"\xff\xd8" else None


def _convert_image(
    image: Image.Image, orientation: int, factor: int, size: tuple[int, int]
) -> LoadedImage:
    if not all(size):
        raise InputError(f"width and height must be positive, got {size[0]}x{size[1]}")
    rgb = convert_to_rgb(image)
    return LoadedImage(copy_upright(rgb.reduce(factor) if factor > 1 else rgb, orientation), *size)


def _check_size(width: int, height: int, max_pixels: int = MAX_PIXELS) -> None:
    if width * height > max_pixels:
        raise InputError(
            f"{width * height / 1e6:,.1f} megapixels exceeds the limit of "
            f"{max_pixels / 1e6:g} megapixels; downscale the image"
        )


@contextmanager
def _open_file(source: object) -> Iterator[IO[bytes]]:
    if isinstance(source, EncodedImage):
        with _translate_errors(_UNNAMED):
            yield io.BytesIO(source)
        return
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"image must be a path, bytes, a PIL image or an array, got {type(source).__name__}"
        )
    if "://" in os.fspath(source) and not os.path.exists(source):  # it may hold a password
        raise InputError("image must be a local file, got a URL; download it and pass its bytes")
    path = Path(source)
    with _translate_errors(path):
        if os.path.exists(path) and not os.path.isfile(path):
            raise InputError("expected an image file, got a directory, a pipe or a device")
        with path.open("rb") as file:
            yield file


@contextmanager
def _translate_errors(name: object) -> Iterator[None]:
    """Convert whatever a decoder raises to an InputError that starts with `name`."""
    try:
        yield
    except MemoryError:
        raise
    except SlidewiseError as error:
        raise InputError(f"{name}: {error}") from None
    except Image.DecompressionBombError, Image.DecompressionBombWarning:
        limit = min(2 * (Image.MAX_IMAGE_PIXELS or 0), MAX_PIXELS)
        remedy = "" if limit == MAX_PIXELS else ", or raise PIL.Image.MAX_IMAGE_PIXELS"
        raise InputError(
            f"{name}: exceeds the limit of {limit / 1e6:.0f} megapixels; "
            f"downscale the image{remedy}"
        ) from None
    except UnidentifiedImageError:
        raise InputError(
            f"{name}: not an image, or its header is corrupt; use JPEG, PNG, WebP, TIFF or HEIC"
        ) from None
    except Exception as error:  # the decoders raise a dozen unrelated types
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"{name}: {error.strerror.lower()}; check the path") from None
        raise InputError(f"{name}: the image is corrupt ({error}); copy it again") from error
