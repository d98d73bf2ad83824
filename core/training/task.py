"""What the trainer needs from a model and from a task."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Protocol

import numpy as np

from ..arrays import Array
from ..layers import Parameter


class Trainable(Protocol):
    """The protocol that `layers.Module`, and so every layer, implements."""

    def parameters(self) -> dict[str, Parameter]:
        """The parameters that the optimiser updates."""

    def state(self) -> dict[str, Array]:
        """The live arrays that make up the model: parameters, moving averages and so on."""


class Task(Protocol):
    """The data and the loss, tied to one model."""

    def gradient(self, step: int, rng: np.random.Generator) -> float:
        """Draw batch number `step`, run forward and backward, and return the loss.

        Runs repeat and resume exactly if the batch depends only on `step` and `rng`.
        """

    def validate(self) -> float | None:
        """Measure the model on held-out data, if there is any. Lower is better."""


def copy_state(model: Trainable) -> dict[str, Array]:
    """A copy of the model's state."""
    return {name: array.copy() for name, array in model.state().items()}


def restore_state(model: Trainable, state: Mapping[str, Array]) -> None:
    """Write a snapshot back into the model's own arrays."""
    for name, array in model.state().items():
        array[...] = state[name]


@contextmanager
def preserve_state(model: Trainable) -> Iterator[None]:
    """Revert the block's changes to the model's state."""
    before = copy_state(model)
    try:
        yield
    finally:
        restore_state(model, before)
