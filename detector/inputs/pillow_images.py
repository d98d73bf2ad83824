"""Opening images with Pillow, and converting any of its modes to 8-bit RGB."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO

import numpy as np
from PIL import Image, UnidentifiedImageError

from slidewise.core.arrays import Array
from slidewise.core.errors import import_extra

from .bit_depth import to_rgb
from .pixels import ORIENTATION_TAG, parse_orientation

# Listed, because Pillow would otherwise pass some files to other programs, such as Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*")
_BITS_PER_SAMPLE_TAG = 258
_PNG_BIT_DEPTH_OFFSET = 24

SizeCheck = Callable[[int, int], None]


def open_with_pillow(file: IO[bytes], check_size: SizeCheck) -> Image.Image:
    """Read the header. `check_size(width, height)` runs before any pixels are decoded."""
    file.seek(0)
    signature = file.read(12)
    formats: tuple[str, ...] = _FORMATS
    if signature[4:8] == b"ftyp" and signature[8:10] in (b"he", b"mi", b"ms"):
        # Instantiated directly: registering the plugin would change `Image.open` for the host.
        heif = import_extra("pillow_heif", "heic")
        file.seek(0)
        with suppress(SyntaxError):  # AVIF files may carry the same brand
            image: Image.Image = heif.HeifImageFile(file)
            check_size(*image.size)
            return image
    try:
        image = Image.open(file, "r", formats)
    except UnidentifiedImageError:
        if not signature.startswith(_TIFF_SIGNATURES):
            raise
        return _read_with_tifffile(file, check_size)  # Pillow has no floating-point colour mode
    check_size(*image.size)
    return image


def get_orientation(image: Image.Image) -> int:
    """The EXIF orientation that remains to be applied after decoding."""
    if image.format == "TIFF":  # Pillow applies it
        return 1
    try:
        # The base method, because a PNG's override decodes the whole file to find a late tag.
        return parse_orientation(Image.Image.getexif(image).get(ORIENTATION_TAG))
    except Exception:  # corrupt metadata does not make the pixels unusable
        return 1


def convert_to_rgb(image: Image.Image) -> Image.Image:
    """An image of any mode as 8-bit RGB."""
    if image.mode.startswith(("I", "F")):  # convert() would clip these at 255
        return Image.fromarray(to_rgb(np.asarray(image)))
    if image.has_transparency_data:
        return Image.fromarray(to_rgb(np.asarray(image.convert("RGBA"))))
    return image if image.mode == "RGB" else image.convert("RGB")


def restore_bit_depth(image: Image.Image, file: IO[bytes], check_size: SizeCheck) -> Image.Image:
    """A 16-bit colour file, scaled from all of its bits; any other image unchanged.

    Pillow keeps only the high byte of such files, which leaves 12-bit sensor data 16 levels.
    """
    if image.mode not in ("RGB", "RGBA"):
        return image
    if image.format == "TIFF" and np.max(image.getexif().get(_BITS_PER_SAMPLE_TAG, 8)) == 16:
        try:
            return _read_with_tifffile(file, check_size)
        except ValueError, KeyError, ImportError:  # LZW, which tifffile alone cannot decode
            return Image.fromarray(to_rgb(np.asarray(image).astype(np.uint16) * 257))
    if image.format == "PNG":
        file.seek(_PNG_BIT_DEPTH_OFFSET)
        depth, colour_type, _, _, interlace = file.read(5)
        if depth == 16 and colour_type in (2, 6):
            data = b"".join(_read_png_data(file))
            # Read as little-endian, the big-endian samples give their low bytes.
            low = Image.frombytes(
                image.mode, image.size, data, "zip", f"{image.mode};16L", interlace
            )
            values: Array = np.asarray(image).astype(np.uint16) << 8 | np.asarray(low)
            return Image.fromarray(to_rgb(values))
    return image


def _read_png_data(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(8)
    while len(header := file.read(8)) == 8 and header[4:] != b"IEND":
        payload = file.read(int.from_bytes(header[:4]) + 4)[:-4]
        if header[4:] == b"IDAT":
            yield payload


def _read_with_tifffile(file: IO[bytes], check_size: SizeCheck) -> Image.Image:
    import tifffile

    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        check_size(page.size // 4, 1)
        check_size(page.imagewidth, page.imagelength)
        values = page.asarray()
        image = Image.fromarray(to_rgb(np.moveaxis(values, 0, 2) if page.axes == "SYX" else values))
        image.getexif()[ORIENTATION_TAG] = int(page.tags.valueof(ORIENTATION_TAG, 1))
    return image
