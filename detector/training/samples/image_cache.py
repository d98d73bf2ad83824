"""Decoded images and their halvings in one buffer, where a compiled kernel can sample them."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from slidewise.core.threads import count_usable_cores

from ...inputs.images import load_image
from .dataset import Scene

LEVEL_COUNT = 5  # the decoded image and four halvings


class ImageCache:
    """Level l of scene i is `buffer[offsets[i, l]:]`, with the width and height `sizes[i, l]`.

    All levels together take four bytes a pixel.
    """

    def __init__(self, scenes: Sequence[Scene]) -> None:
        full_sizes = np.array([(scene.image.width, scene.image.height) for scene in scenes])
        factors = np.outer([scene.reduction for scene in scenes], 2 ** np.arange(LEVEL_COUNT))
        self.sizes = -(-full_sizes[:, None] // factors[..., None])
        lengths = 3 * self.sizes.prod(axis=2)
        self.offsets = lengths.cumsum().reshape(lengths.shape) - lengths
        self.buffer = np.empty(lengths.sum(), np.uint8)
        with ThreadPoolExecutor(count_usable_cores()) as pool:
            list(pool.map(self._decode_scene, range(len(scenes)), scenes))

    def _decode_scene(self, index: int, scene: Scene) -> None:
        image = Image.fromarray(load_image(scene.image.path, scene.reduction).pixels)
        for size, offset in zip(self.sizes[index].tolist(), self.offsets[index], strict=True):
            image = image.resize(size, Image.Resampling.HAMMING)
            pixels = np.asarray(image).ravel()
            self.buffer[offset : offset + pixels.size] = pixels
