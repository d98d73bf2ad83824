"""Sliding the window classifier over every level of the pyramid.

The network is convolutional, so one pass scores all of a level's windows, and overlapping windows
share their work.
"""

import math

import numpy as np
from PIL import Image

from slidewise.core.arrays import Array
from slidewise.core.inference.runtime import Session
from slidewise.core.probability import sigmoid

from ..boxes import compute_longer_sides
from ..network.model import Model
from ..network.window import BASE_STRIDE, LOGIT, OUTPUT_COUNT, PADDING_VALUE
from .nms import apply_nms
from .pyramid import Level, Pyramid, Region, Tile, select_levels
from .rescoring import LOGIT_GAIN_LIMIT, rescore_boxes


class Scanner:
    """Finds objects in arrays of pixels. Safe to share between threads."""

    def __init__(self, model: Model, threads: int | None = 1) -> None:
        self.model = model
        self._session = Session(model.graph, threads)

    def classify_windows(self, pixels: Array) -> tuple[Array, Array]:
        """The outputs (windows, 5) and locations (windows, 3) of one image's windows."""
        window, (height, width) = self.model.window, pixels.shape[:2]
        size = height + -height % window.alignment, width + -width % window.alignment
        if size != (height, width):
            pixels, unpadded = np.full((*size, 3), PADDING_VALUE, np.uint8), pixels
            pixels[:height, :width] = unpadded
        return self.classify_batch(np.ascontiguousarray(pixels)[None])[0], window.locate_windows(
            *size
        )

    def scan(
        self,
        pixels: Array,
        min_height: float,
        max_height: float | None = None,
        threshold: float = 0.5,
        region: Region | None = None,
    ) -> tuple[Array, Array]:
        """Boxes and probabilities, best first, for uint8 pixels of shape (height, width, 3).

        The heights choose the levels, and `region` bounds the objects' anchor points. Both only
        save work: objects a little outside them may be found too.
        """
        pyramid, window = Pyramid(pixels), self.model.window
        boxes, logits = _clip_boxes(
            pyramid, *self._find_candidates(pyramid, min_height, max_height, region)
        )
        min_logit = self.convert_to_logit(threshold)
        if window.rescore:
            boxes, logits = apply_nms(window, boxes, logits, min_logit - LOGIT_GAIN_LIMIT)
            rescored = rescore_boxes(self.classify_batch, window, pyramid, boxes, logits)
            boxes, logits = _clip_boxes(pyramid, *rescored)
        boxes, logits = apply_nms(window, boxes, logits, min_logit, vote=not window.rescore)
        return boxes, self._convert_to_probabilities(logits)

    def compute_heat_map(
        self, pixels: Array, min_height: float, max_height: float | None = None
    ) -> Array:
        """The highest probability at each position over all levels, on a grid over the image."""
        pyramid, window = Pyramid(pixels), self.model.window
        scales = [level.scale for level in self._select_levels(pyramid, min_height, max_height)]
        cells_per_pixel = max(scales, default=1.0) / BASE_STRIDE
        heat = np.full([math.ceil(side * cells_per_pixel) for side in pixels.shape[:2]], -np.inf)
        for scale in scales:
            factor = cells_per_pixel / scale
            for tile in pyramid.iterate_tiles(window, scale):
                outputs, locations = self.classify_windows(tile.pixels)
                x0, y0, x1, y1 = tile.core
                target = heat[int((tile.top + y0) * factor) :, int((tile.left + x0) * factor) :]
                size = math.ceil((x1 - x0) * factor), math.ceil((y1 - y0) * factor)
                target = target[: size[1], : size[0]]
                for stride in window.strides:
                    logits = outputs[locations[:, 2] == stride, LOGIT]
                    grid = Image.fromarray(
                        logits.reshape(-1, int(locations[:, 0].max()) // stride + 1)
                    )
                    box = x0 / stride, y0 / stride, x1 / stride, y1 / stride
                    resized = np.asarray(grid.resize(size, Image.Resampling.BILINEAR, box))
                    np.maximum(target, resized[: len(target), : target.shape[1]], out=target)
        return self._convert_to_probabilities(heat)

    def convert_to_logit(self, probability: float) -> float:
        """The network's output that stands for a calibrated probability."""
        scale, shift = self.model.calibration
        if probability in (0, 1):
            return math.inf if probability else -math.inf
        return (math.log(probability / (1 - probability)) - shift) / scale

    def _convert_to_probabilities(self, logits: Array) -> Array:
        scale, shift = self.model.calibration
        return sigmoid(scale * logits.astype(np.float64) + shift)

    def classify_batch(self, images: Array) -> Array:
        """The outputs (n, windows, 5) for images whose sides are aligned."""
        outputs = self._session.run(self.model.window.compute_inputs(images))[0]
        return outputs.reshape(len(images), -1, OUTPUT_COUNT)

    def _select_levels(
        self, pyramid: Pyramid, min_height: float, max_height: float | None
    ) -> list[Level]:
        return select_levels(
            self.model.window, min_height, min(max_height or math.inf, pyramid.height)
        )

    def _find_candidates(
        self, pyramid: Pyramid, min_height: float, max_height: float | None, region: Region | None
    ) -> tuple[Array, Array]:
        """The boxes, in the image's pixels, and the logits of every level's candidate windows."""
        parts: list[tuple[Array, Array]] = [(np.zeros((0, 4), np.float32), np.zeros(0, np.float32))]
        has_large_box = False
        for level in self._select_levels(pyramid, min_height, max_height):
            if level.is_optional and not has_large_box:
                continue
            has_large_box = False
            for tile in pyramid.iterate_tiles(self.model.window, level.scale, region):
                boxes, logits = self._scan_tile(tile)
                sizes = compute_longer_sides(boxes)
                has_large_box |= bool((sizes >= level.large_size).any())
                selected = (sizes >= level.min_size) & (sizes <= level.max_size)
                parts.append((boxes[selected] / level.scale, logits[selected]))
        boxes, logits = map(np.concatenate, zip(*parts, strict=True))
        return boxes, logits

    def _scan_tile(self, tile: Tile) -> tuple[Array, Array]:
        """The boxes, in the level's pixels, and the logits of a tile's candidate windows."""
        window = self.model.window
        outputs, locations = self.classify_windows(tile.pixels)
        indices = np.flatnonzero(outputs[:, LOGIT] > window.min_candidate_logit)
        outputs, locations = outputs[indices], locations[indices]
        corners = locations[:, :2] - locations[:, 2:] / 2
        selected = ((corners >= tile.core[:2]) & (corners < tile.core[2:])).all(axis=1)
        locations[:, :2] += tile.left, tile.top
        return window.decode_boxes(outputs, locations)[selected], outputs[selected, LOGIT]


def _clip_boxes(pyramid: Pyramid, boxes: Array, logits: Array) -> tuple[Array, Array]:
    """The part of each box that is in the image, for those that have one."""
    boxes = np.clip(boxes, 0, np.array([pyramid.width, pyramid.height] * 2, np.float32))
    inside = (boxes[:, 2:] - boxes[:, :2] >= 1).all(axis=1)
    return boxes[inside], logits[inside]
