"""Writing frames as an H.264 video."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import IO

from slidewise.core.arrays import Array
from slidewise.core.errors import import_extra
from slidewise.core.storage.output import whole_file

from ..inputs.video import Frame

_TIME_BASE = Fraction(1, 90_000)  # seconds; represents the usual frame rates exactly

FrameWriter = Callable[[Array, float], None]  # adds RGB pixels at a time in seconds


@contextmanager
def open_video_writer(path: Path, like: Frame, stride: int = 1) -> Iterator[FrameWriter]:
    """`encode_video`, to a file that takes the name `path` when the block ends."""
    with whole_file(path, "wb") as file, encode_video(file, like, stride) as write_frame:
        yield write_frame


@contextmanager
def encode_video(file: IO[bytes], like: Frame, stride: int = 1) -> Iterator[FrameWriter]:
    """Write an MP4 with the size and pixel aspect of `like`, and its frame rate over `stride`."""
    av = import_extra("av", "video")
    rate = max(Fraction(1 / (like.interval * stride)).limit_denominator(1001), Fraction(1, 1000))
    timestamp = -1

    def write_frame(pixels: Array, time: float) -> None:
        nonlocal timestamp
        timestamp = max(round(time / _TIME_BASE), timestamp + 1)
        frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
        frame.pts, frame.time_base = timestamp, _TIME_BASE
        container.mux(stream.encode(frame))

    try:
        # By name: when a write to a Python file object fails, PyAV prints its own traceback.
        with av.open(f"file:{file.name}", "w", "mp4") as container:
            stream = container.add_stream("h264", rate, {"preset": "veryfast"})
            encoder = stream.cctx
            # Players need 4:2:0 chroma, which needs even sides.
            encoder.width, encoder.height = (side + side % 2 for side in (like.width, like.height))
            encoder.pix_fmt = "yuv420p"
            stream.time_base = encoder.time_base = _TIME_BASE
            encoder.sample_aspect_ratio = Fraction(like.aspect).limit_denominator(255)
            yield write_frame
            container.mux(stream.encode())
    except av.FFmpegError as error:
        raise OSError(error.errno, error.strerror, file.name) from error
