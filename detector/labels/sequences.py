"""The frames of a labelled video: pairing numbers with images, and recognising numbered runs."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Set
from dataclasses import replace
from pathlib import Path

from slidewise.core.errors import InputError

from ..inputs.sources import walk_input_files
from .dataset import LabelledImage
from .pairing import select_images
from .raw import Annotation, ImageAnnotations

_MIN_SEQUENCE_LENGTH = 3
_TRAILING_NUMBER = re.compile(r"[0-9]{1,18}$")
_ROBOFLOW_SUFFIX = re.compile(r"_[a-z]{3,4}\.rf\.\w+$", re.IGNORECASE)


def attach_frames(
    annotations: Mapping[int, list[Annotation]], file: Path, first_number: int
) -> list[ImageAnnotations]:
    """Pair the frame numbers of `file`, which count from `first_number`, with images near it."""
    first_number = 0 if 0 in annotations else first_number
    frames = _number_frames(_find_frames(file), annotations.keys(), first_number)
    directory = next(iter(frames.values())).parent
    return [
        ImageAnnotations(
            frames.get(number, directory / f"{number:06d}.jpg"),
            annotations.get(number, []),
            sequence=str(directory),
            frame=number,
        )
        for number in sorted(frames.keys() | annotations.keys())
    ]


def assign_sequences(images: list[LabelledImage]) -> list[LabelledImage]:
    """Mark images of one size, whose names differ only by a trailing number, as video frames."""
    runs: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for index, image in enumerate(images):
        stem = _ROBOFLOW_SUFFIX.sub("", image.path.stem)
        if image.sequence is None and (match := _TRAILING_NUMBER.search(stem)):
            name = f"{image.path.parent / stem[: match.start()]}@{image.width}x{image.height}"
            runs[name].append((index, int(match[0])))
    images = list(images)
    for name, run in runs.items():
        for index, frame in run if len(run) >= _MIN_SEQUENCE_LENGTH else ():
            images[index] = replace(images[index], sequence=name, frame=frame)
    return images


def _number_frames(images: list[Path], labelled: Set[int], first_number: int) -> dict[int, Path]:
    """The images by frame number: from their names if those fit, or else from their order."""
    numbered = {int(m[0]): image for image in images if (m := _TRAILING_NUMBER.search(image.stem))}
    if len(numbered) == len(images):
        if first_number == 1 and 0 in numbered:
            numbered = {number + 1: image for number, image in numbered.items()}
        names_fit = min(numbered) <= first_number and labelled <= numbered.keys()
        # An export of a part of a video keeps its frame numbers, so they need not start at 0.
        names_fit |= first_number == 0 and min(numbered) > 1 and labelled <= numbered.keys()
        if names_fit or max(labelled, default=0) >= len(images) + first_number:
            return numbered
    return dict(enumerate(images, first_number))


def _find_frames(file: Path) -> list[Path]:
    is_nested = Path(os.path.abspath(file)).parent.name.lower() in ("gt", "det")
    root = Path(os.path.normpath(file.parent / "..")) if is_nested else file.parent
    for directory in (root / "img1", root / file.stem, root):
        images = select_images(walk_input_files(directory, frames=True))
        if len({image.parent for image in images}) == 1:
            return images
    raise InputError(f"{file}: its frames are not beside it; save them in {root / 'img1'}")
