"""Labelled images as the trainer sees them."""

from dataclasses import dataclass, replace

import numpy as np

from ...boxes import compute_heights
from ...labels import LabelledImage
from ...scan import DEFAULT_MIN_HEIGHT

_MIN_HEIGHT_FRACTION = 0.5  # of `min_height`; a smaller object is too blurred to learn from
_SUFFICIENT_HEIGHT = 200  # px: an object needs no more than this to be cropped at every size
_MAX_SCAN_PIXELS = 3840 * 2160  # the scanner reduces larger images too


@dataclass(frozen=True, eq=False)
class Scene:
    """One labelled image, and how to sample it."""

    image: LabelledImage
    weight: float = 1.0  # relative sampling frequency
    stretch: float = 1.0  # the factor on widths that restores the true aspect ratio

    @property
    def reduction(self) -> int:
        """How much the image can shrink when it is decoded, with nothing lost to training."""
        image = self.image
        for_scan = (image.width * image.height / _MAX_SCAN_PIXELS) ** 0.5
        for_objects = compute_heights(image.boxes).min(initial=np.inf) / _SUFFICIENT_HEIGHT
        return max(int(for_scan), int(min(for_objects, 2 * for_scan)), 1)

    @property
    def pixel_count(self) -> int:
        return self.image.width * self.image.height // self.reduction**2


def create_scene(image: LabelledImage, min_height: float = DEFAULT_MIN_HEIGHT) -> Scene:
    """Objects that are much smaller than `min_height` become ignore regions."""
    return Scene(ignore_small_boxes(image, _MIN_HEIGHT_FRACTION * min_height))


def ignore_small_boxes(image: LabelledImage, min_height: float) -> LabelledImage:
    small = compute_heights(image.boxes) < min_height
    ignore = np.concatenate([image.ignore, image.boxes[small]])
    return replace(image, boxes=image.boxes[~small], ignore=ignore)
