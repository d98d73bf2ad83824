"""JPEG decoding with libjpeg-turbo, which reports missing data where Pillow fills in grey."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np
import simplejpeg
from PIL import Image

from slidewise.core.arrays import Array

from .pixels import ORIENTATION_TAG, parse_orientation

_APP1, _START_OF_SCAN = 0xE1, 0xDA
_START_OF_FRAME = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
# libjpeg's warnings that mean lost pixels. Its others concern headers that cameras get wrong.
_DATA_LOSS = re.compile(r"premature end|bad huffman|bad arithmetic|instead of RST", re.IGNORECASE)
_UNUSED_SCAN_DATA = re.compile(r"(\d+) extraneous bytes before marker 0xd[0-79]")
_MAX_PADDING_BYTES = 32


@dataclass(frozen=True)
class JpegHeader:
    """The size as stored, before `orientation` is applied."""

    width: int
    height: int
    orientation: int
    channel_count: int


def read_jpeg_header(file: IO[bytes]) -> JpegHeader | None:
    """The header of a JPEG file, or None if its segments are malformed."""
    frame, exif = b"", b""
    for marker, payload in _read_segments(file):
        if marker in _START_OF_FRAME:
            frame = payload
        elif marker == _APP1 and payload.startswith(b"Exif\0\0"):
            exif = exif or payload
    height, width = int.from_bytes(frame[1:3]), int.from_bytes(frame[3:5])
    if len(frame) < 6 or not width or not height:
        return None
    return JpegHeader(width, height, _read_exif_orientation(exif), frame[5])


def decode_jpeg(data: bytes, header: JpegHeader, factor: int) -> Array | None:
    """RGB pixels as stored, reduced by up to `factor`. None means that Pillow must decode them.

    Raises ValueError if pixel data is missing or corrupt.
    """
    try:
        pixels: Array = simplejpeg.decode_jpeg(
            data, min_height=-(-header.height // factor), min_width=-(-header.width // factor)
        )
    except ValueError as error:
        if _DATA_LOSS.search(str(error)) or _has_unused_scan_data(data, str(error)):
            raise
        return None
    if header.channel_count == 4:  # Pillow knows Adobe's inverted CMYK
        return None
    if (remainder := factor * len(pixels) // header.height) > 1:  # libjpeg stops at an eighth
        return np.asarray(Image.fromarray(pixels).reduce(remainder))
    return pixels


def _has_unused_scan_data(data: bytes, warning: str) -> bool:
    """Whether the decoder lost synchronisation and finished early. Webcams' padding is harmless."""
    match = _UNUSED_SCAN_DATA.search(warning)
    if not match or int(match[1]) <= _MAX_PADDING_BYTES:
        return False
    end = data.rfind(b"\xff\xd9")
    return len(set(data[end - _MAX_PADDING_BYTES : end])) > 1


def _read_segments(file: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """Each marker and its payload, up to the first scan."""
    file.seek(2)
    while len(start := file.read(4)) == 4 and start[0] == 0xFF and start[1] != _START_OF_SCAN:
        if (length := int.from_bytes(start[2:])) < 2:
            return
        yield start[1], file.read(length - 2)


def _read_exif_orientation(payload: bytes) -> int:
    if not payload:
        return 1
    exif = Image.Exif()
    try:
        exif.load(payload)
        return parse_orientation(exif.get(ORIENTATION_TAG))
    except Exception:  # corrupt metadata does not make the pixels unusable
        return 1
