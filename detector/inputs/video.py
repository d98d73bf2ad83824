"""Video files as upright frames, through PyAV."""

import os
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from slidewise.core.errors import InputError, SlidewiseError, import_extra
from slidewise.core.storage.output import StrPath

from .animations import count_animation_frames, is_animation, read_animation_frames
from .decoding import MAX_FRAME_PIXELS, DecodeStatistics, get_frame_interval
from .decoding import decode_frames as decode_frames
from .frames import Frame as Frame

if TYPE_CHECKING:
    from av import VideoStream
    from av.container import InputContainer

VIDEO_SUFFIXES = frozenset(
    {
        *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".ogv"),
        *(".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".mxf", ".dav"),
        *(".264", ".h264", ".265", ".h265", ".hevc", ".mjpg", ".mjpeg"),
    }
)
# FFmpeg probes the content, and a playlist with a video's suffix would make it open other files.
_OPTIONS = {
    "protocol_whitelist": "file",
    "format_whitelist": "mov,matroska,avi,asf,flv,ogg,mpegts,mpeg,mpegvideo,m4v,mxf,dhav,"
    "h264,hevc,mjpeg,jpeg_pipe",
    "max_pixels": str(MAX_FRAME_PIXELS),
}
_MIN_DURATION_FRACTION = 0.9  # of the header's duration; a video that ends earlier is truncated
_UNREADABLE = (
    "not a video, or it is corrupt, or its frames exceed the limit of "
    f"{MAX_FRAME_PIXELS // 10**6} megapixels; copy or convert it again"
)


def is_video(path: StrPath) -> bool:
    """Whether `path` has a video's suffix, or is an animated image."""
    return os.path.splitext(path)[1].lower() in VIDEO_SUFFIXES or is_animation(path)


def read_frames(path: Path, stride: int = 1, threads: int = 1) -> Generator[Frame]:
    """Every `stride`th frame. A corrupt video yields the frames that decode, then raises."""
    if is_animation(path):
        yield from read_animation_frames(path, stride, MAX_FRAME_PIXELS)
        return
    with _open_video(path) as (container, stream):
        statistics = DecodeStatistics()
        yield from decode_frames(container, stream, stride, threads, statistics)
        if not statistics.frame_count:
            raise InputError(_UNREADABLE)
        # Packets, not frames: those before the first keyframe are present but do not decode.
        actual = statistics.end - (statistics.start or 0)
        expected = _get_stated_duration(container, stream)
        if actual + 3 * get_frame_interval(stream) < _MIN_DURATION_FRACTION * expected:
            raise InputError(f"truncated at {actual:.1f} of {expected:.1f} s; copy it again")
        if count := statistics.corrupt_packet_count:
            raise InputError(f"{count:,} corrupt frames were skipped; copy it again")


def count_frames(path: Path) -> int:
    """The approximate frame count, from the header; 0 if it is unknown."""
    if is_animation(path):
        return count_animation_frames(path)
    try:
        with _open_video(path) as (container, stream):
            rate = float(stream.average_rate or 0)
            return stream.frames or round((container.duration or 0) / 1e6 * rate)
    except InputError:
        return 0


def _get_stated_duration(container: InputContainer, stream: VideoStream) -> float:
    """In seconds; 0 for a container whose duration FFmpeg only estimates."""
    if container.format.name == "avi":  # FFmpeg shortens its duration to fit the file's size
        return stream.frames * float(stream.time_base or 0)
    if "mp4" in container.format.name:
        return (stream.duration or 0) * float(stream.time_base or 0)
    if "matroska" in container.format.name and len(container.streams) == 1:
        return ((container.duration or 0) - (container.start_time or 0)) / 1e6
    return 0


@contextmanager
def _open_video(path: Path) -> Iterator[tuple[InputContainer, VideoStream]]:
    """Open the best video stream. Errors in the block become InputErrors that name `path`."""
    try:
        av = import_extra("av", "video")
        try:
            with av.open(f"file:{path}", options=_OPTIONS) as container:
                stream = container.streams.best("video")
                if stream is None or stream.codec_context is None:
                    raise InputError(_UNREADABLE)
                yield container, stream
        except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
            raise InputError(f"{str(error.strerror).lower()}; check the path") from None
        except av.FFmpegError as error:
            raise InputError(_UNREADABLE) from error
    except SlidewiseError as error:
        raise InputError(f"{path}: {error}") from error.__cause__
