"""From files, directories and glob patterns to a list of inputs, each with a unique stem."""

import glob
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from slidewise.core.storage.directories import get_natural_sort_key, walk_directories
from slidewise.core.storage.manifest import Manifest, hash_text
from slidewise.core.storage.output import StrPath
from slidewise.core.storage.urls import mask_url

from .images import IMAGE_SUFFIXES
from .video import VIDEO_SUFFIXES, is_video

MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES
# The manifest's `source` for drawings, crops, heat maps and blurred copies, as opposed to frames.
DERIVED_IMAGE = "derived image"

_RESERVED_STEMS = ("classes",)  # YOLO output has a classes.txt


@dataclass(frozen=True, slots=True)
class Source:
    """One input file. Paths are strings, because there may be a million."""

    path: str  # as the user would write it
    stem: str = ""  # a relative path without suffix, which no other input's outputs share
    error: str | None = None  # why it cannot be read
    is_video: bool = False


def find_sources(paths: Iterable[StrPath]) -> list[Source]:
    """Expand directories and glob patterns, in natural order. An empty match is an error."""
    arguments = [os.fspath(path) for path in paths]
    try:
        root = os.path.commonpath([os.path.abspath(_get_root(path)) for path in arguments])
    except ValueError:  # no arguments, or paths on several drives
        root = ""
    used_stems = set(_RESERVED_STEMS)
    return [
        Source(path, error=error)
        if error
        else Source(path, _choose_stem(path, root, used_stems), is_video=is_video(path))
        for argument in arguments
        for path, error in _expand_argument(argument)
    ]


def walk_input_files(
    directory: Path, on_error: Callable[[OSError], None] | None = None, *, frames: bool = False
) -> Iterator[Path]:
    """The files below `directory`, except the images that Slidewise saved in its subdirectories.

    With `frames`, those of `--frames` are included, since they equal their sources.
    """
    derived_digest, skipped = hash_text(DERIVED_IMAGE), set[str]()
    for parent, names in walk_directories(directory, on_error):
        if parent != os.fspath(directory):
            skipped.update(
                os.path.join(parent, *name.split("/"))
                for name, history in Manifest(Path(parent)).read_records().items()
                if not frames or history[-1].source_digest == derived_digest
            )
        for name in sorted(names, key=get_natural_sort_key):
            if not skipped or os.path.join(parent, name) not in skipped:
                yield Path(parent, name)


def _is_pattern(argument: str) -> bool:
    return any(character in argument for character in "*?[") and not os.path.lexists(argument)


def _get_root(argument: str) -> str:
    """The directory relative to which an argument's files are named."""
    while _is_pattern(argument):
        argument = os.path.dirname(argument)
    return argument if os.path.isdir(argument) else os.path.dirname(argument)


def _expand_argument(argument: str) -> Iterator[tuple[str, str | None]]:
    """Each path, with an error message if it cannot be read."""
    if "://" in argument and not os.path.lexists(argument):
        url = mask_url(argument)
        yield url, f"{url}: expected a local path, got a URL; download it, or use `detector watch`"
        return
    errors: list[OSError] = []
    if os.path.isdir(argument):
        paths = list(_list_media(Path(argument), errors))
    elif _is_pattern(argument):
        paths = list(_match_pattern(argument, errors))
    else:
        paths = [argument]
    yield from ((path, None) for path in paths)
    if not paths and not errors:
        yield argument, f"{argument}: contains no images or videos; check the path"
    for error in errors:
        yield error.filename, f"{error.filename}: {error.strerror}; check the directory"


def _match_pattern(pattern: str, errors: list[OSError]) -> Iterator[str]:
    for match in sorted(glob.iglob(pattern, recursive=True), key=get_natural_sort_key):
        if not os.path.isdir(match):
            if os.path.splitext(match)[1].lower() in MEDIA_SUFFIXES:
                yield match
        elif "**" not in pattern:  # which matches that directory's files by itself
            yield from _list_media(Path(match), errors)


def _list_media(directory: Path, errors: list[OSError]) -> Iterator[str]:
    files = walk_input_files(directory, errors.append)
    return (str(file) for file in files if file.suffix.lower() in MEDIA_SUFFIXES)


def _choose_stem(path: str, root: str, used_stems: set[str]) -> str:
    absolute = os.path.abspath(path)
    relative = absolute.removeprefix(root) if root else absolute.replace(":", "")
    name = relative.replace(os.sep, "/").lstrip("/")
    numbered = (f"{name}-{number}" for number in itertools.count(2))
    candidates = itertools.chain([os.path.splitext(name)[0], name], numbered)
    stem = next(candidate for candidate in candidates if candidate.casefold() not in used_stems)
    folded = stem.casefold()  # the file system may be case-insensitive
    used_stems.add(stem if folded == stem else folded)  # shares the string where it can
    return stem
