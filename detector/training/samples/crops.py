"""Batches of training crops, tiled into mosaics.

In a mosaic, a window's surroundings are other images, as in a real scan, and not the blank padding
that would fill most of its view in a small crop of its own.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.layers.kernels.threads import run_parallel

from ...boxes import compute_areas, compute_heights
from ...network.window import Window
from . import augment
from .dataset import Scene
from .image_cache import LEVEL_COUNT, ImageCache
from .warp import warp_crops

MOSAIC_SIDE = 384  # px
CROPS_PER_MOSAIC = 4  # about, on average

_MAX_ENLARGEMENT = 1.8
_MIN_COVERAGE = 0.8  # of a crop's side that its image fills, unless that needs more enlargement
_MIN_VISIBLE_FRACTION = 0.3  # of a box's area; an object that is cropped further is ignored
_STEPS_PER_PART = 400  # of a data set that is too large for the cache


@dataclass(frozen=True)
class SamplingMix:
    """Where crops come from, as fractions of them. The remaining crops are centred on an object."""

    random: float = 0.2  # any position and scale
    empty: float = 0.12  # scenes without objects
    unaugmented: float = 0.0  # as the same camera would give them
    occluded: float = 0.1  # of the centred objects
    rotated: float = 0.12  # by up to 25 degrees


@dataclass(frozen=True)
class Batch:
    """Mosaics, and the labelled boxes of their crops in the mosaics' pixels."""

    pixels: Array  # uint8 (mosaics, MOSAIC_SIDE, MOSAIC_SIDE, 3)
    boxes: Array  # (n, 4), clipped to their crops, in the order of their mosaics
    is_ignored: Array  # (n,)
    mosaic_indices: Array  # (n,)


class _Part:
    """The scenes that are decoded at one time, with their labels as flat tables."""

    def __init__(self, scenes: Sequence[Scene], targets: Sequence[Array]) -> None:
        images = [scene.image for scene in scenes]
        self.cache = ImageCache(scenes)
        self.sizes = np.array([(image.width, image.height) for image in images])
        self.stretches = np.array([scene.stretch for scene in scenes])
        self.boxes = np.concatenate([np.concatenate([i.boxes, i.ignore]) for i in images])
        counts = np.array([(len(image.boxes), len(image.ignore)) for image in images])
        self.is_ignored = np.tile([False, True], len(images)).repeat(counts.ravel())
        self.box_counts = counts.sum(axis=1)
        self.box_starts = self.box_counts.cumsum() - self.box_counts

        self.weights = np.array([scene.weight for scene in scenes])
        self.empty_weights = self.weights * (counts[:, 0] == 0)
        target_counts = np.array([len(boxes) for boxes in targets])
        self.targets = np.concatenate(targets)
        self.target_scenes = np.arange(len(scenes)).repeat(target_counts)
        # A crowded scene is chosen only a little more often, since its crops hold many objects.
        self.target_weights = (self.weights / target_counts.clip(1) ** 0.75)[self.target_scenes]


class Sampler:
    """Samples batches from scenes, of which `megapixels` stay decoded at a time.

    Most crops are centred on a box of `targets`, which defaults to each scene's labelled boxes.
    """

    def __init__(
        self,
        scenes: Sequence[Scene],
        window: Window,
        mix: SamplingMix,
        megapixels: float = 400,
        targets: Sequence[Array] | None = None,
    ) -> None:
        self.scenes, self.window, self.mix = scenes, window, mix
        self._targets = targets or [scene.image.boxes for scene in scenes]
        part_count = math.ceil(sum(scene.pixel_count for scene in scenes) / 1e6 / megapixels)
        self._part_count = min(part_count, len(scenes))
        self._parts: dict[int, _Part] = {}

    def sample_batch(self, crop_count: int, step: int, rng: np.random.Generator) -> Batch:
        """About `crop_count` crops, from the part of the scenes that `step` selects."""
        part, mix = self._load_part(step // _STEPS_PER_PART % self._part_count), self.mix
        mosaic_indices, areas = _tile_mosaics(max(round(crop_count / CROPS_PER_MOSAIC), 1), rng)
        count, crop_sizes = len(areas), areas[:, 2:] - areas[:, :2]
        augmented = rng.random(count) >= mix.unaugmented
        scenes, targets, centred = self._choose_targets(part, count, rng)

        stretches = part.stretches[scenes] * np.exp(augmented * rng.uniform(-0.17, 0.17, count))
        scales = self._choose_scales(part, scenes, targets, centred, crop_sizes, rng)
        scales = np.column_stack([scales * stretches, scales])
        centres = _choose_centres(targets, part.sizes[scenes], crop_sizes / scales, rng)
        scales[:, 0] *= np.where(augmented & (rng.random(count) < 0.5), -1, 1)
        wide = rng.random(count) < mix.rotated
        angles = augmented * np.where(wide, rng.uniform(-25, 25, count), rng.normal(0, 1.5, count))
        cos, sin = np.cos(np.radians(angles)), np.sin(np.radians(angles))
        # A point p of the scene lies at matrix @ p + offset in the mosaic.
        matrices = np.array([[cos, -sin], [sin, cos]]).transpose(2, 0, 1) * scales[:, None]
        offsets = (areas[:, :2] + areas[:, 2:]) / 2 - np.matvec(matrices, centres)

        # An occluder is one more crop, of the scene beside its object, with no labels.
        crops = np.flatnonzero(centred & augmented & (rng.random(count) < mix.occluded))
        boxes = _transform_boxes(targets[crops], matrices[crops], offsets[crops])
        occluders = _clip_boxes(augment.sample_occluders(boxes, rng), areas[crops]).astype(int)
        shifts = (boxes[:, 2:] - boxes[:, :2]) * rng.choice([-1.5, 1.5], (len(crops), 2)) * (1, 0.3)
        rows = np.append(np.arange(count), crops)
        pixels = _render_crops(
            part,
            scenes[rows],
            matrices[rows],
            np.concatenate([offsets, offsets[crops] + shifts]),
            mosaic_indices[rows],
            np.concatenate([areas, occluders]),
            augmented[rows],
            rng,
        )

        counts = part.box_counts[scenes]
        crops = np.arange(count).repeat(counts)
        rows = np.arange(len(crops)) + (part.box_starts[scenes] - counts.cumsum() + counts)[crops]
        whole = _transform_boxes(part.boxes[rows], matrices[crops], offsets[crops])
        boxes = _clip_boxes(whole, areas[crops]).astype(np.float32)
        visible = compute_areas(boxes) > 1
        is_cropped = compute_areas(boxes) < _MIN_VISIBLE_FRACTION * compute_areas(whole)
        is_ignored = part.is_ignored[rows] | is_cropped
        return Batch(pixels, boxes[visible], is_ignored[visible], mosaic_indices[crops][visible])

    def sample_examples(self, mosaic_count: int) -> Array:
        """The same typical mosaics on every call."""
        return self.sample_batch(
            mosaic_count * CROPS_PER_MOSAIC, 0, np.random.default_rng(0)
        ).pixels

    def _load_part(self, index: int) -> _Part:
        if index not in self._parts:
            self._parts.clear()
            subset = slice(index, None, self._part_count)
            self._parts[index] = _Part(self.scenes[subset], self._targets[subset])
        return self._parts[index]

    def _choose_targets(
        self, part: _Part, count: int, rng: np.random.Generator
    ) -> tuple[Array, Array, Array]:
        """Each crop's scene, the box to include, and whether that box is an object or a point."""
        mix, kinds = self.mix, rng.random(count)
        scenes = _sample_indices(part.weights, count, rng)
        if part.empty_weights.any():
            empty = kinds < mix.empty
            scenes[empty] = _sample_indices(part.empty_weights, int(empty.sum()), rng)
        targets = np.tile(rng.random((count, 2)) * part.sizes[scenes], 2)
        centred = (kinds >= mix.empty + mix.random) & bool(len(part.targets))
        if centred.any():
            indices = _sample_indices(part.target_weights, int(centred.sum()), rng)
            scenes[centred], targets[centred] = part.target_scenes[indices], part.targets[indices]
        return scenes, targets, centred

    def _choose_scales(
        self,
        part: _Part,
        scenes: Array,
        targets: Array,
        centred: Array,
        crop_sizes: Array,
        rng: np.random.Generator,
    ) -> Array:
        window, sizes = self.window, part.sizes[scenes]
        highest = _MAX_ENLARGEMENT * part.cache.sizes[scenes, 0, 1] / sizes[:, 1]
        covering = (
            crop_sizes / sizes / np.column_stack([part.stretches[scenes], np.ones(len(scenes))])
        )
        lowest = np.minimum(_MIN_COVERAGE * covering.max(axis=1), highest)
        heights = np.maximum(compute_heights(targets), 1)
        low = 0.85 * window.min_box_height / heights
        high = 1.12 * np.minimum(window.max_box_height, crop_sizes[:, 1]) / heights
        if window.is_multiscale:  # any size is in range, so prefer crops that are full and sharp
            low, high = low.clip(0.8 * lowest, highest), high.clip(0.8 * lowest, highest)
        # Half of the other crops show most of their image, so that a whole salient object, such as
        # a dog, is also seen as background.
        is_whole = rng.random(len(scenes)) < 0.5
        highest = np.where(is_whole, np.minimum(highest, 1.3 * lowest), highest)
        low, high = np.log(np.where(centred, low, lowest)), np.log(np.where(centred, high, highest))
        return np.asarray(np.exp(low + rng.random(len(scenes)) * (high - low)))


def _sample_indices(weights: Array, count: int, rng: np.random.Generator) -> Array:
    return rng.choice(len(weights), count, p=weights / weights.sum())


def _tile_mosaics(count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Each crop's mosaic index and area. A mosaic has up to three rows of up to three crops."""

    def split_side(parts: int) -> list[tuple[int, int]]:
        cuts = (
            round((i + rng.uniform(-0.25, 0.25)) / parts * MOSAIC_SIDE) for i in range(1, parts)
        )
        return list(pairwise([0, *cuts, MOSAIC_SIDE]))

    crops = []
    for index, row_count in enumerate(rng.choice([1, 2, 3], count, p=[0.35, 0.45, 0.2]).tolist()):
        for y0, y1 in split_side(row_count):
            column_count = row_count + (row_count < 3 and rng.random() < 0.3)
            crops += [(index, x0, y0, x1, y1) for x0, x1 in split_side(column_count)]
    table = np.array(crops)
    return table[:, 0], table[:, 1:]


def _choose_centres(targets: Array, sizes: Array, views: Array, rng: np.random.Generator) -> Array:
    """The centre of each view of a scene: it holds most of its target, and little padding."""
    extents = targets[:, 2:] - targets[:, :2]
    slack = np.abs(views - extents) / 2 + 0.08 * extents
    centres = targets[:, :2] + extents / 2 + slack * rng.uniform(-1, 1, slack.shape)
    limits = np.sort([views / 2, sizes - views / 2], axis=0)
    return np.asarray(centres.clip(*limits))


def _transform_boxes(boxes: Array, matrices: Array, offsets: Array) -> Array:
    """A rotated object's extent lies between those of its box and of the inscribed ellipse."""
    centres = np.matvec(matrices, (boxes[:, :2] + boxes[:, 2:]) / 2) + offsets
    axes = np.abs(matrices) * (boxes[:, None, 2:] - boxes[:, None, :2]) / 2
    halves = 0.8 * np.hypot(axes[..., 0], axes[..., 1]) + 0.2 * axes.sum(axis=2)
    return np.hstack([centres - halves, centres + halves])


def _clip_boxes(boxes: Array, areas: Array) -> Array:
    return np.clip(boxes, np.tile(areas[:, :2], 2), np.tile(areas[:, 2:], 2))


def _render_crops(
    part: _Part,
    scenes: Array,
    matrices: Array,
    offsets: Array,
    mosaic_indices: Array,
    areas: Array,
    augmented: Array,
    rng: np.random.Generator,
) -> Array:
    count, cache, noises = len(scenes), part.cache, augment.get_noise_table()
    # Sampling a larger or a smaller halving makes the crop sharper or softer.
    blurred = augmented & (rng.random(count) < 0.08)
    detail = np.where(blurred, rng.uniform(0.3, 0.6, count), rng.uniform(0.75, 1, count))
    scales = detail * np.linalg.norm(matrices[:, :, 1], axis=1)
    levels = np.log2(cache.sizes[scenes, 0, 1] / part.sizes[scenes, 1] / scales)
    levels = levels.astype(int).clip(0, LEVEL_COUNT - 1)
    sizes = cache.sizes[scenes, levels]
    inverses = np.linalg.inv(matrices) * (sizes / part.sizes[scenes])[..., None]
    origins = np.matvec(inverses, areas[:, :2] - offsets)
    pixels = np.empty((mosaic_indices.max() + 1, MOSAIC_SIDE, MOSAIC_SIDE, 3), np.uint8)
    kernel = partial(
        warp_crops,
        cache.buffer,
        np.column_stack([cache.offsets[scenes, levels], sizes]),
        np.concatenate([inverses, origins[..., None]], axis=2),
        augment.sample_colour_matrices(augmented, rng),
        noises,
        augmented * rng.integers(len(noises), size=count),
        mosaic_indices,
        areas,
        pixels,
    )
    run_parallel(kernel, len(pixels), pixels.size)
    return pixels
