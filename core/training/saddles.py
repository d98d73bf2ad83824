"""A model's loss as a function of one vector of weights, for `critical_points` to analyse."""

from collections.abc import Sequence

import numpy as np

from ..arrays import Array
from ..critical_points import Objective, escape_saddle
from .task import Task, Trainable, preserve_state

_BATCHES, _ITERATIONS = 4, 20  # of an escape: about 250 gradients in total


def flat_weights(model: Trainable) -> Array:
    """A copy of all the model's parameters, concatenated."""
    return np.concatenate([parameter.value.ravel() for parameter in model.parameters().values()])


def set_flat_weights(model: Trainable, weights: Array) -> None:
    """The inverse of `flat_weights`."""
    start = 0
    for parameter in model.parameters().values():
        value = parameter.value
        value[...] = weights[start : start + value.size].reshape(value.shape)
        start += value.size


def objective_of(model: Trainable, task: Task, batches: Sequence[int] = (0,)) -> Objective:
    """The mean loss on the task's batches with these indices. The model is not modified."""

    def compute_loss_and_gradient(weights: Array) -> tuple[float, Array]:
        loss, gradient = 0.0, np.zeros(len(weights))
        with preserve_state(model):
            set_flat_weights(model, weights)
            for batch in batches:
                loss += task.gradient(batch, np.random.default_rng(batch))
                gradient += np.concatenate([p.grad.ravel() for p in model.parameters().values()])
        return loss / len(batches), gradient / len(batches)

    return compute_loss_and_gradient


def try_escape_step(model: Trainable, task: Task) -> bool:
    """Move the model along negative curvature, if that also lowers the loss on other batches."""
    current = flat_weights(model)
    candidate = escape_saddle(objective_of(model, task, range(_BATCHES)), current, _ITERATIONS)
    validation_objective = objective_of(model, task, range(_BATCHES, 2 * _BATCHES))
    if (
        candidate is None
        or not validation_objective(candidate)[0] < validation_objective(current)[0]
    ):
        return False
    set_flat_weights(model, candidate)
    return True
