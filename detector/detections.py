"""The detections in one image or frame, and the results that carry them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from slidewise.core.arrays import Array

from .class_names import PERSON


class BoxArray(np.ndarray[tuple[int, ...], np.dtype[np.float64]]):
    """An array of boxes whose rows can be passed to Pillow's `Image.crop`.

    That method tests `if box == (0, 0, width, height)`, which a plain array cannot answer.
    """

    def __eq__(self, other: object) -> Any:
        equal = np.asarray(self) == other
        return equal.all() if isinstance(other, tuple) and self.ndim == 1 else equal

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """Arithmetic gives plain arrays and scalars."""
        return array[()] if return_scalar else np.asarray(array)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


@dataclass(frozen=True, eq=False)
class Detections:
    """The objects detected in one image, best first. There may be none.

    Indexing by an integer, a slice, a mask or a list gives a `Detections` with those rows.
    Iterating gives (box, score) pairs.
    """

    boxes: Array  # float64 (n, 4), in the upright image
    scores: Array  # float64 (n,): the probability that each box is an object of the class
    width: int
    height: int
    min_height: float  # the smallest height that was searched for
    class_name: str = PERSON
    track_ids: Array | None = None  # (n,), from `Detector.track`

    def __post_init__(self) -> None:
        # float64 scalars are Python floats, which Pillow and json accept and float32 ones are not.
        boxes = np.asarray(self.boxes, np.float64).reshape(-1, 4)
        object.__setattr__(self, "boxes", boxes.view(BoxArray))
        object.__setattr__(self, "scores", np.asarray(self.scores, np.float64))

    def __len__(self) -> int:
        return len(self.scores)

    def __iter__(self) -> Iterator[tuple[Array, float]]:
        return zip(self.boxes, self.scores.tolist(), strict=True)

    def __getitem__(self, index: int | slice | Sequence[int] | Array) -> Self:
        rows = np.atleast_1d(np.arange(len(self))[index])
        track_ids = None if self.track_ids is None else self.track_ids[rows]
        return replace(self, boxes=self.boxes[rows], scores=self.scores[rows], track_ids=track_ids)


@dataclass(frozen=True)
class Result:
    """The detections in one image, or in one frame of a video."""

    source: str  # the file's path
    detections: Detections
    frame: int | None = None  # from 0, in the source's own count
    time: float | None = None  # seconds from the start of the video
    stem: str = ""  # names the source's outputs; no other source of the batch has the same

    @property
    def count(self) -> int:
        return len(self.detections)


@dataclass(frozen=True)
class Failure:
    """A file that could not be read, or not to its end."""

    source: str
    message: str
