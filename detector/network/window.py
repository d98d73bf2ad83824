"""Where the classifier's windows lie, and what their outputs mean.

At each stride, window (row, column) is centred at ((column + 0.5) * stride, (row + 0.5) * stride).
It has five outputs: the logit of the object class, then dx, dy, log width and log height, which
move a prior box onto the object. Shifts and the prior box grow in proportion to the stride.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from slidewise.core.arrays import Array

BASE_STRIDE = 8  # px between the finest windows
OUTPUT_COUNT = 5
LOGIT, SHIFT, LOG_SIZE = 0, slice(1, 3), slice(3, 5)  # indices of the outputs
PADDING_VALUE = 128  # zero once centred
SHIFT_STRIDES = 2.0  # how far one unit of dx or dy moves a box
LOG_SIZE_LIMIT = 2.0


@dataclass(frozen=True)
class Window:
    """What the windows look at, and the heights of object, in px, that they are trained for."""

    min_box_height: float
    max_box_height: float
    levels_per_octave: float  # of the pyramid
    features: str = "pixels"  # or "hog"
    rescore: bool = False  # whether the best boxes are cropped and classified again
    strides: tuple[int, ...] = (BASE_STRIDE,)
    prior_size: tuple[float, float] = (28, 68)  # width and height at BASE_STRIDE, px
    min_candidate_logit: float = -1.5  # a lower window is neither reported nor counted in voting
    nms_iou: float = 0.45  # NMS suppresses a box with this IoU with a higher-scoring one
    part_penalty: float = 100.0  # NMS subtracts this from the logit of a box inside a stronger one

    def __post_init__(self) -> None:
        valid = (
            8 <= self.min_box_height < self.max_box_height <= 16 * max(self.strides)
            and 0.25 <= self.levels_per_octave <= 16
            and self.features in ("pixels", "hog")
            and self.strides in ((8,), (8, 16, 32))
            and len(self.prior_size) == 2
            and min(self.prior_size) > 0
            and 0 < self.nms_iou <= 1
            and self.part_penalty >= 0
        )
        if not valid:
            raise ValueError(f"unsupported window settings: {self}")

    @property
    def is_multiscale(self) -> bool:
        """Whether one pyramid level covers several octaves of object size."""
        return len(self.strides) > 1

    @property
    def alignment(self) -> int:
        """An input's sides must be multiples of this: the stride of the network's coarsest grid."""
        return max(16, *self.strides)

    def compute_inputs(self, pixels: Array) -> Array:
        """What the network takes for uint8 images of shape (n, height, width, 3)."""
        if self.features == "pixels":
            return pixels
        from skimage.feature import hog

        # Blocks of 2x2 cells are one fewer than cells each way; padding restores the grid.
        padded = np.pad(pixels, [(0, 0), (4, 4), (4, 4), (0, 0)], mode="edge").astype(np.float32)
        blocks = [
            hog(image, 9, (BASE_STRIDE,) * 2, (2, 2), feature_vector=False, channel_axis=-1)
            for image in padded
        ]
        return np.array([grid.reshape(*grid.shape[:2], -1) for grid in blocks], np.float32)

    def locate_windows(self, height: int, width: int) -> Array:
        """(windows, 3): the x, y and stride of an aligned input's windows, in output order."""
        return _locate_windows(self.strides, height, width)

    def decode_boxes(self, outputs: Array, locations: Array) -> Array:
        """(..., 4): the boxes that windows with these outputs (..., 5) and locations propose."""
        strides = locations[..., 2:]
        centres = locations[..., :2] + SHIFT_STRIDES * strides * outputs[..., SHIFT]
        half_prior = strides * np.array(self.prior_size, np.float32) / (2 * BASE_STRIDE)
        half = half_prior * np.exp(outputs[..., LOG_SIZE].clip(-LOG_SIZE_LIMIT, LOG_SIZE_LIMIT))
        return np.concatenate([centres - half, centres + half], axis=-1)


@lru_cache(maxsize=16)
def _locate_windows(strides: tuple[int, ...], height: int, width: int) -> Array:
    grids = []
    for stride in strides:
        y, x = np.mgrid[stride // 2 : height : stride, stride // 2 : width : stride]
        grids.append(np.stack([x, y, np.full_like(x, stride)], -1, dtype=np.float32).reshape(-1, 3))
    locations = np.concatenate(grids)
    locations.flags.writeable = False
    return locations
