"""One video, directory of frames or iterable of images, as numbered and timed frames."""

import math
import os
import re
from collections.abc import Generator, Iterable
from pathlib import Path
from typing import NamedTuple

from slidewise.core.errors import InputError
from slidewise.core.storage.output import StrPath
from slidewise.core.storage.reading import KB, read_text

from .frames import Frame
from .images import ImageSource
from .sources import Source, find_sources
from .video import read_frames

DEFAULT_FPS = 25.0  # of an iterable of images

FrameSource = StrPath | Iterable[ImageSource]


class TimedImage(NamedTuple):
    image: ImageSource
    number: int  # from 0, counting the frames that a stride skips
    time: float
    interval: float  # the nominal seconds between frames, without the stride


def read_sequence(
    source: FrameSource, fps: float | None = None, stride: int = 1, threads: int = 1
) -> Generator[TimedImage]:
    """Every `stride`th frame. `fps` overrides a video's timestamps, and a directory needs it."""
    if stride < 1:
        raise InputError(f"stride must be at least 1, got {stride}")
    if fps is not None and not 0 < fps < math.inf:
        raise InputError(f"fps must be a positive number, got {fps}")
    if not isinstance(source, str | os.PathLike):
        if not isinstance(source, Iterable) or getattr(source, "ndim", 4) != 4:
            raise InputError("source must be a path or an iterable of frames, got a single value")
        numbered = (
            (image.number if isinstance(image, Frame) else index, image)
            for index, image in enumerate(source)
            if index % stride == 0
        )
        return _add_times(numbered, fps)
    files = list_sequence_files(source)
    if files[0].is_video:
        frames = read_frames(Path(files[0].path), stride, threads)
        return _add_times(((frame.number, frame) for frame in frames), fps)
    if (fps := fps or _read_frame_rate(Path(source))) is None:
        raise InputError(f"{source}: images have no timestamps; give their frame rate with --fps")
    paths = [file.path for file in files]
    return _add_times(list(zip(_number_frames(paths), paths, strict=True))[::stride], fps)


def list_sequence_files(source: StrPath) -> list[Source]:
    """One video, or the images of one directory."""
    files = find_sources([source])
    if error := next((file.error for file in files if file.error), None):
        raise InputError(error)
    if not os.path.exists(files[0].path):
        raise InputError(f"{source}: no such file or directory; check the path")
    has_video = any(file.is_video for file in files)
    if len(files) > 1 and (has_video or len({os.path.dirname(file.path) for file in files}) > 1):
        raise InputError(
            f"{source}: contains several sequences; name one video, or one directory of frames"
        )
    return files


def _add_times(
    images: Iterable[tuple[int, ImageSource]], fps: float | None
) -> Generator[TimedImage]:
    for number, image in images:
        if fps is None and isinstance(image, Frame):
            yield TimedImage(image, number, image.time, image.interval)
        else:
            yield TimedImage(image, number, number / (fps or DEFAULT_FPS), 1 / (fps or DEFAULT_FPS))


def _number_frames(paths: list[str]) -> list[int]:
    """From the names if those count from 0 or 1, so that gaps keep their time; or else in order."""
    matches = (re.search(r"[0-9]{1,9}$", Path(path).stem) for path in paths)
    numbers = [int(match[0]) for match in matches if match]
    if len(numbers) == len(paths) and numbers == sorted(set(numbers)) and numbers[0] <= 1:
        return [number - numbers[0] for number in numbers]
    return list(range(len(paths)))


def _read_frame_rate(directory: Path) -> float | None:
    """From the seqinfo.ini of a MOTChallenge sequence."""
    for file in (directory / "seqinfo.ini", directory / ".." / "seqinfo.ini"):
        if os.path.isfile(file):
            match = re.search(
                r"(?im)^\s*frameRate\s*=\s*(\d{1,4}(\.\d+)?)", read_text(file, 64 * KB)
            )
            return (float(match[1]) or None) if match else None
    return None
