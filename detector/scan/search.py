"""What to look for in an image, and the steps from a source to its detections."""

import math
from dataclasses import dataclass

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.errors import InputError

from ..boxes import compute_heights
from ..detections import Detections
from ..inputs.images import ImageSource, LoadedImage, load_image
from ..zones import Zones
from . import DEFAULT_MIN_HEIGHT
from .scanner import Scanner

MAX_SCANNED_PIXELS = 1_000_000_000  # of an image once it is enlarged for a small `min_height`

_4K_PIXELS = 4096 * 2160


@dataclass(frozen=True)
class Search:
    """Heights are in pixels of the upright image at full size."""

    min_height: float | None = None
    threshold: float = 0.5
    max_height: float | None = None
    zones: Zones | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.threshold <= 1:
            raise InputError(f"threshold must be a probability from 0 to 1, got {self.threshold}")
        for name, height in (("min_height", self.min_height), ("max_height", self.max_height)):
            if height is not None and not 1 <= height < math.inf:
                raise InputError(f"{name} must be a finite number of pixels from 1, got {height}")
        min_height = self.min_height or DEFAULT_MIN_HEIGHT
        if self.max_height is not None and self.max_height < min_height:
            raise InputError(
                f"max_height={self.max_height:g} must be at least min_height={min_height:g}"
            )

    def resolve_min_height(self, width: int, height: int) -> float:
        """The default grows with images beyond 4K, so that none costs more than a 4K one."""
        if self.min_height is not None:
            return self.min_height
        raised = round(DEFAULT_MIN_HEIGHT * math.sqrt(max(width * height / _4K_PIXELS, 1)))
        if self.max_height is not None:  # leave an octave below a limit that the caller chose
            raised = min(raised, max(int(self.max_height / 2), DEFAULT_MIN_HEIGHT))
        return raised

    def load(self, source: ImageSource) -> LoadedImage:
        """The source's pixels, reduced as far as `min_height` allows."""
        return load_image(source, self.select_reduction)

    def select_reduction(self, width: int, height: int) -> int:
        """The largest factor that loses no detail: a power of two, as JPEG decoders offer."""
        excess = int(self.resolve_min_height(width, height) / DEFAULT_MIN_HEIGHT)
        return 1 << max(min(excess, height).bit_length() - 1, 0)

    def run(self, scanner: Scanner, image: LoadedImage) -> Detections:
        width, height, scale = image.width, image.height, image.scale
        min_height, class_name = (
            self.resolve_min_height(width, height),
            scanner.model.object_class.name,
        )
        bounds = self.zones.compute_bounds(width, height) if self.zones else None
        if self.zones and bounds is None:
            boxes, scores = np.empty((0, 4), np.float32), np.empty(0, np.float32)
        else:
            x0, y0, x1, y1 = (np.array(bounds or (0, 0, width, height)) / scale).tolist()
            boxes, scores = scanner.scan(
                image.pixels,
                *self._scale_height_limits(image),
                threshold=self.threshold,
                region=(x0, y0, x1, y1) if bounds else None,
            )
        boxes = np.minimum(boxes * scale, np.array([width, height] * 2, np.float32))
        heights = compute_heights(boxes)
        selected = (heights >= min_height) & (heights <= (self.max_height or math.inf))
        if self.zones:
            selected &= self.zones.contains(boxes, width, height, class_name)
        return Detections(
            boxes[selected], scores[selected], width, height, min_height, class_name=class_name
        )

    def heat_map(self, scanner: Scanner, image: LoadedImage) -> Array:
        return scanner.compute_heat_map(image.pixels, *self._scale_height_limits(image))

    def _scale_height_limits(self, image: LoadedImage) -> tuple[float, float | None]:
        """The height limits in the image's decoded pixels, which may be reduced."""
        min_height = self.resolve_min_height(image.width, image.height)
        lowest = DEFAULT_MIN_HEIGHT * math.sqrt(image.width * image.height / MAX_SCANNED_PIXELS)
        if min_height < lowest:
            raise InputError(
                f"min_height={min_height:g} would enlarge this image past the limit of "
                f"{MAX_SCANNED_PIXELS // 10**6:,} megapixels; use {math.ceil(lowest)} or more"
            )
        factor = len(image.pixels) / image.height
        return min_height * factor, self.max_height and self.max_height * factor
