"""The recipe's sources of images, their sampling weights, and the validation split."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from slidewise.detector.boxes import (
    compute_heights,
    compute_pairwise_coverage,
)
from slidewise.detector.labels import LabelledImage, read_labels
from slidewise.detector.training.samples.dataset import Scene, ignore_small_boxes

MIN_HEIGHT = 16  # px; a smaller box is an ignore region
HELD_OUT_THINGS = 100


@dataclass(frozen=True)
class Source:
    weight: float = 1.0  # how often each of its images is sampled
    stretch: float = 1.0  # for images that were resized to a square, mostly from landscape
    validation: str = ""  # the validation set that takes one of its images in five


SOURCES = {
    "train/ai-challenger": Source(0.4),
    "train/backgrounds": Source(0.7),
    "train/camvid": Source(1.5),
    "train/coco": Source(2.0),
    "train/coco-more": Source(3.0, validation="photos"),
    "train/crowdhuman": Source(1.2),
    "train/inria-train": Source(1.5),
    "train/open-images": Source(1.0),
    "train/street-fashion": Source(0.4),
    "train/voc": Source(1.2),
    "train/worksites": Source(0.8),
    "more/coco-small": Source(1.4, stretch=1.2),
    "more/flickr8k": Source(0.5, stretch=1.15),
    "more/inria-people": Source(3.0, validation="streets"),
    "more/open-images-2": Source(1.0, stretch=1.25),
    "more/open-images-3": Source(1.0, stretch=1.25),
    "more/osie": Source(1.5),
    "more/things": Source(5.0),
}


def read_scenes(
    data_directory: Path, names: Sequence[str]
) -> tuple[list[Scene], dict[str, list[Scene]]]:
    """The training scenes, and the validation sets `photos`, `streets` and `things`."""
    training: list[Scene] = []
    validation: dict[str, list[Scene]] = {}
    for name in names:
        source = SOURCES[name]
        images = sorted(read_labels(data_directory / "people" / name).images, key=hash_name)
        scenes = [Scene(image, source.weight, source.stretch) for image in images]
        held_out = set()
        if name == "more/things":
            empty = [s for s in scenes if not len(s.image.boxes) + len(s.image.ignore)]
            held_out = set(validation.setdefault("things", empty[:HELD_OUT_THINGS]))
        elif source.validation:
            held_out = set(validation.setdefault(source.validation, scenes[: len(scenes) // 5]))
        scenes = [scene for scene in scenes if scene not in held_out]
        images = [scene.image for scene in scenes]
        if name == "train/crowdhuman":
            images = list(map(ignore_hidden_boxes, images))
        training += [
            replace(scene, image=ignore_small_boxes(image, MIN_HEIGHT))
            for scene, image in zip(scenes, images, strict=True)
        ]
    return training, validation


def hash_name(image: LabelledImage) -> int:
    return zlib.crc32(image.path.stem.encode())


def ignore_hidden_boxes(image: LabelledImage) -> LabelledImage:
    """For labels that include hidden parts: ignore a box that is mostly behind a nearer one."""
    boxes, heights = image.boxes, compute_heights(image.boxes)
    # Whoever stands lower in the image is nearer, and hides those of a similar size.
    nearer = (boxes[None, :, 3] > boxes[:, None, 3]) & (heights[None] < 3 * heights[:, None])
    hidden = (compute_pairwise_coverage(boxes, boxes) * nearer).max(axis=1, initial=0) > 0.75
    return replace(
        image, boxes=boxes[~hidden], ignore=np.concatenate([image.ignore, boxes[hidden]])
    )
