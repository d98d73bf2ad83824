"""Files, videos and in-memory images as one stream of images and frames."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
from PIL import Image

from slidewise.core.errors import InputError

from .frames import Frame
from .images import EncodedImage, ImageSource
from .pixels import LoadedImage
from .sources import Source, find_sources
from .video import read_frames

Sources = ImageSource | Source | Iterable[ImageSource | Source]


@dataclass(frozen=True, eq=False)
class Input:
    """One image or video frame, for `load_image`; or a failure, if `source.error` is set."""

    source: Source
    image: ImageSource

    @property
    def frame(self) -> int | None:
        return self.image.number if isinstance(self.image, Frame) else None

    @property
    def time(self) -> float | None:
        return self.image.time if isinstance(self.image, Frame) else None


def read_inputs(sources: Sources, stride: int = 1, threads: int = 1) -> Iterator[Input]:
    """Each image and every `stride`th video frame, in order. `sources` is consumed lazily.

    Paths may name files, directories and glob patterns. An in-memory image is named by its index
    in `sources`, as "<image 0>". `threads` is the number that will process the inputs.
    """
    if stride < 1:
        raise InputError(f"stride must be at least 1, got {stride}")
    is_single = isinstance(
        sources, str | os.PathLike | EncodedImage | Image.Image | LoadedImage | Frame | Source
    ) or (isinstance(sources, np.ndarray) and sources.ndim < 4)
    if not is_single and not isinstance(sources, Iterable):
        raise InputError(f"sources must be paths or images, got {type(sources).__name__}")
    # A threaded decoder uses more CPU in total, so it pays only where decoding dominates.
    decoder_threads = threads if stride > 1 else max(threads // 2, 1)
    items = [sources] if is_single else sources
    return _expand_items(items, stride, decoder_threads)  # type: ignore[arg-type]


def _expand_items(
    items: Iterable[ImageSource | Source], stride: int, threads: int
) -> Iterator[Input]:
    for is_path, run in groupby(
        enumerate(items), lambda pair: isinstance(pair[1], str | os.PathLike)
    ):
        if is_path:  # together, so that their output names are distinct
            for source in find_sources(path for _, path in run):  # type: ignore[misc]
                yield from _read_source(source, stride, threads)
            continue
        for index, item in run:
            if isinstance(item, Source):
                yield from _read_source(item, stride, threads)
            else:
                yield Input(Source(f"<image {index}>", f"image-{index}"), item)


def _read_source(source: Source, stride: int, threads: int) -> Iterator[Input]:
    if source.error or not source.is_video:
        yield Input(source, source.path)
        return
    try:
        for frame in read_frames(Path(source.path), stride, threads):
            yield Input(source, frame)
    except InputError as error:
        yield Input(Source(source.path, source.stem, str(error)), source.path)
