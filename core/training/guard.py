"""The before/after guard: retraining never returns a model that is worse than its start."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Selection[Model, Evaluation]:
    """The model to return, with the held-out evaluations before and after retraining."""

    model: Model
    before: Evaluation | None  # None without a starting model
    after: Evaluation
    improved: bool  # if False, `model` is the starting model


def select_model[Model, Evaluation](
    start: tuple[Model, Evaluation] | None,
    candidates: Iterable[tuple[Model, Evaluation]],
    get_loss: Callable[[Evaluation], float],
) -> Selection[Model, Evaluation]:
    """The first candidate whose held-out loss is no higher than that of `start`, or else `start`.

    `candidates` is consumed lazily, so a generator evaluates only the models that are needed. A
    NaN loss never passes. Without `start`, the first candidate is selected.
    """
    for model, after in candidates:
        if start is None or get_loss(after) <= get_loss(start[1]):
            return Selection(model, start[1] if start else None, after, True)
    if start is None:
        raise ValueError("candidates must not be empty when start is None")
    return Selection(start[0], start[1], start[1], False)
