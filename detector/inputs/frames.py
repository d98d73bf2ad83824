"""A decoded video frame, and its conversion to upright RGB."""

import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from slidewise.core.arrays import Array
from slidewise.core.errors import InputError

from .pixels import LoadedImage, copy_upright, orient_size

if TYPE_CHECKING:
    from av import VideoFrame

_YCGCO = 8  # among the matrix coefficients of ITU-T H.273
_YCGCO_TO_RGB = np.array([[1, 1, 1], [-1, 1, -1], [1, 0, -1]], np.int16)

_thread_state = threading.local()  # creating a reformatter costs more than converting a frame


@dataclass(frozen=True, eq=False)
class Frame:
    """A decoded frame. Its colours are converted on request, by the calling thread."""

    number: int  # from 0, counting the frames that a stride skips
    time: float  # of presentation, in seconds from the first frame
    interval: float  # the nominal seconds between frames
    _decoded: VideoFrame | Image.Image
    _orientation: int = 1  # as EXIF numbers them
    _pixel_aspect: float = 1  # a stored pixel's width over its height

    @property
    def width(self) -> int:
        return orient_size(self._decoded.width, self._decoded.height, self._orientation)[0]

    @property
    def height(self) -> int:
        return orient_size(self._decoded.width, self._decoded.height, self._orientation)[1]

    @property
    def aspect(self) -> float:
        """An upright pixel's width over its height."""
        return 1 / self._pixel_aspect if self._orientation > 4 else self._pixel_aspect

    def to_image(self, reduce: int = 1, *, square_pixels: bool = True) -> LoadedImage:
        """Upright RGB. `square_pixels` restores the true shape of an anamorphic frame."""
        if isinstance(self._decoded, Image.Image):
            stored: Image.Image | Array = self._decoded.reduce(reduce)
        else:
            stretch = self._pixel_aspect if square_pixels else 1
            width = max(round(self._decoded.width * stretch / reduce), 1)
            height = max(round(self._decoded.height / reduce), 1)
            stored = convert_frame(self._decoded, width, height)
        return LoadedImage(copy_upright(stored, self._orientation), self.width, self.height)


def convert_frame(decoded: VideoFrame, width: int, height: int) -> Array:
    """A PyAV frame as RGB pixels of this size."""
    from av import FFmpegError, VideoFrame
    from av.video.reformatter import VideoReformatter

    if not hasattr(_thread_state, "reformatter"):
        _thread_state.reformatter = VideoReformatter()
    reformat = _thread_state.reformatter.reformat
    options = {"width": width, "height": height, "interpolation": "AREA", "threads": 1}
    try:
        if decoded.colorspace != _YCGCO:
            pixels: Array = reformat(decoded, format="rgb24", **options).to_ndarray()
            return pixels
        # libswscale refuses this matrix. It can still scale an untagged copy's planes.
        untagged = VideoFrame(decoded.width, decoded.height, decoded.format.name)
        for source, target in zip(decoded.planes, untagged.planes, strict=True):
            row_bytes = min(source.line_size, target.line_size)
            rows = [np.frombuffer(p, np.uint8).reshape(p.height, -1) for p in (source, target)]
            rows[1][:, :row_bytes] = rows[0][:, :row_bytes]
        untagged.color_range = decoded.color_range
        planes = reformat(untagged, format="yuv444p", dst_color_range="JPEG", **options)
    except FFmpegError as error:
        raise InputError(
            f"cannot convert pixel format {decoded.format.name} with colour matrix "
            f"{decoded.colorspace} to RGB; re-encode the video with BT.709 colour"
        ) from error
    centred = planes.to_ndarray(channel_last=True) - np.array([0, 128, 128], np.int16)
    rgb: Array = np.clip(centred @ _YCGCO_TO_RGB, 0, 255).astype(np.uint8)
    return rgb
