"""The names of the files that are written for each source, and the claims that cover them."""

import os
import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from slidewise.core.batch import file_stamp
from slidewise.core.storage.claims import OutputDirectory, Outputs, list_recorded_files
from slidewise.core.storage.manifest import hash_text

from ..detections import Result
from ..inputs.sources import Source

FRAME_PATTERN = r"/\d{6,}"  # what `append_frame_number` adds

_MAX_STEM_BYTES = 190  # leaves room for a class name and a number in a 255-byte file name
_IDENTIFYING_BYTES = 1 << 16


def append_frame_number(stem: str, frame: int | None) -> str:
    """The stem of one image's or frame's outputs. Frames' files count from 1, as MOT's do."""
    return stem if frame is None else f"{stem}/{frame + 1:06d}"


def get_image_name(path: str, stem: str, frame: int | None = None) -> str:
    """An image, or a saved frame, relative to the directory that all the sources share."""
    if frame is not None:
        return f"{append_frame_number(stem, frame)}.jpg"
    return "/".join([*stem.split("/")[:-1], os.path.basename(path)])


def get_result_image_name(result: Result) -> str:
    return get_image_name(result.source, result.stem, result.frame)


def shorten_stem(stem: str) -> str:
    """`stem`, with a very long last component cut and made unique by a hash."""
    directory, slash, name = stem.rpartition("/")
    if len(encoded := os.fsencode(name)) <= _MAX_STEM_BYTES:
        return stem
    prefix = encoded[: _MAX_STEM_BYTES - 9].decode(errors="ignore")
    return f"{directory}{slash}{prefix}-{hash_text(encoded)[:8]}"


def identify_source(path: str, is_video: bool, directory: Path) -> str:
    """A string that tells two sources with the same stem apart, such as two days' door.mp4.

    A video is identified by its content, because recorders reuse paths. An image is identified by
    its path relative to `directory`, so that it may be edited, and a project may be moved.
    """
    if is_video:
        return _hash_file_start(path, file_stamp(path))
    try:
        return os.path.relpath(path, directory)
    except ValueError:  # on another drive
        return os.path.abspath(path)


def claim_frame_files(
    outputs: Outputs, path: Path, videos: Iterable[Source], suffix: str
) -> OutputDirectory:
    """Claim a file for each frame. Those that an earlier run wrote with another stride stay."""
    identities = {video.stem: identify_source(video.path, True, path) for video in videos}
    pattern = f"(.+){FRAME_PATTERN}{re.escape(suffix)}"
    directory = outputs.claim_directory(path, pattern, identities)
    for name in list_recorded_files(directory.path) if identities else ():
        if (match := re.fullmatch(pattern, name, re.DOTALL)) and match[1] in identities:
            outputs.reuse_file(directory, name)
    return directory


def keep_earlier_files(outputs: Outputs, directory: OutputDirectory, stems: set[str]) -> None:
    """Keep the files that an earlier run wrote for sources that failed in this one."""
    stems = stems | set(map(shorten_stem, stems))
    for name in list_recorded_files(directory.path):
        if any(name[: match.start()] in stems for match in re.finditer(r"[./]", name)):
            outputs.reuse_file(directory, name)


@lru_cache(maxsize=16)
def _hash_file_start(path: str, stamp: str) -> str:
    try:
        with open(path, "rb") as file:
            return f"{os.path.getsize(path)} {hash_text(file.read(_IDENTIFYING_BYTES))}"
    except OSError:  # reported when the video is read
        return ""
