"""The task of fitting a network to arrays that are held in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..arrays import Array
from ..errors import InputError
from ..layers import Dropout, Layer
from ..losses import Loss
from .settings import Settings

type Augmentation = Callable[[Array, np.random.Generator], Array]

# Inference runs in chunks of at most this many rows and input values, which bounds its memory.
_CHUNK_ROWS, _CHUNK_VALUES = 1024, 1 << 18


@dataclass(frozen=True)
class Examples:
    """Inputs, with a target and optionally a weight for each row. `x` may be a CSR matrix."""

    x: Array
    y: Array
    weights: Array | None = None

    def __post_init__(self) -> None:
        for name, values in vars(self).items():
            if values is not None and not hasattr(values, "dtype"):
                object.__setattr__(self, name, np.asarray(values))

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Array | slice) -> Self:
        weights = None if self.weights is None else self.weights[rows]
        return type(self)(self.x[rows], self.y[rows], weights)


class Epochs:
    """Batches of row indices that cover every row once an epoch, in a new order each time.

    A batch size of 1 gives single-example descent, and one of `count` or more, full-batch descent.
    """

    def __init__(self, count: int, batch_size: int, seed: int = 0) -> None:
        self.count, self.batch_size, self.seed = count, batch_size, seed
        self.steps_per_epoch = -(-count // batch_size)
        self._epoch = -1

    def get_rows(self, step: int) -> Array:
        """The rows of batch number `step`. The result does not depend on earlier calls."""
        epoch, batch = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            self._order = np.random.default_rng([self.seed, epoch]).permutation(self.count)
            self._epoch = epoch
        return self._order[batch * self.batch_size : (batch + 1) * self.batch_size]


class ArrayTask:
    """Minimise a network's loss on `training`, and validate it on `held_out`.

    `augment(x, rng)` returns a randomly transformed version of each training batch.
    """

    def __init__(
        self,
        network: Layer,
        loss: Loss,
        training: Examples,
        settings: Settings,
        held_out: Examples | None = None,
        *,
        augment: Augmentation | None = None,
    ) -> None:
        if training.x.shape[0] != len(training):
            raise InputError(f"x has {training.x.shape[0]} rows and y has {len(training)}")
        self.network, self.loss, self.training, self.held_out = network, loss, training, held_out
        self.augment = augment
        self._epochs = Epochs(len(training), settings.batch_size, settings.seed)
        self._mean_weight = 1.0 if training.weights is None else float(training.weights.mean())
        self._dropouts = [layer for _, layer in network.walk() if isinstance(layer, Dropout)]

    def gradient(self, step: int, rng: np.random.Generator) -> float:
        rows, data = self._epochs.get_rows(step), self.training
        x = data.x.take(rows, 0) if isinstance(data.x, np.ndarray) else data.x[rows]
        weights = None if data.weights is None else data.weights.take(rows, 0)
        for dropout in self._dropouts:
            dropout.rng = rng  # checkpoints save this generator, so a run resumes exactly
        scores = self.network.forward(self.augment(x, rng) if self.augment else x, True)
        loss, gradient = self.loss(scores, data.y.take(rows, 0), weights)
        if weights is not None:
            # The loss is normalised by the batch's total weight, so rescale it to the data set's.
            scale = float(weights.mean()) / self._mean_weight
            loss, gradient = loss * scale, gradient * scale
        self.network.backward(gradient, False)
        return loss

    def validate(self) -> float | None:
        return self.compute_loss(self.held_out) if self.held_out else None

    def compute_loss(self, examples: Examples) -> float:
        """The network's mean loss on any examples."""
        loss_sum = weight_sum = 0.0
        for rows in iterate_chunks(examples.x):
            chunk = examples.take(rows)
            weight = len(chunk) if chunk.weights is None else float(chunk.weights.sum())
            loss_sum += weight * self.loss(self.network.forward(chunk.x), chunk.y, chunk.weights)[0]
            weight_sum += weight
        return loss_sum / (weight_sum or 1)


def iterate_chunks(x: Array) -> Iterator[slice]:
    """Slices that cover the rows of `x`, each small enough for one forward pass."""
    row_count = max(x.shape[0], 1)
    size = min(max(_CHUNK_VALUES * row_count // max(x.size, 1), 1), _CHUNK_ROWS)
    return (slice(start, start + size) for start in range(0, row_count, size))
