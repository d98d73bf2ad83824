"""Model selection: choosing the L2 penalty and the number of steps on held-out rows."""

from dataclasses import dataclass, replace
from functools import cache

from .parameters import MIN_DEFAULT_STEPS, Parameters, create_settings
from .runs import (
    Evaluation,
    Problem,
    compute_guess_losses,
    create_splits,
    evaluate_fits,
    run_training,
)

MIN_SELECTION_ROWS = 10
MIN_TRIAL_STEPS = 500

# A penalty is one of these strengths divided by the row count, so that it acts as a fixed prior.
DEFAULT_STRENGTH = 4.0
_STRENGTHS = (0.0, 0.15, 0.5, 1.5, DEFAULT_STRENGTH, 10.0, 25.0, 60.0, 150.0, 500.0)
_PROBE_INDEX = 2
_LARGE_ROW_COUNT = 5000  # from here on, the search starts without a penalty
_LENGTH_FACTOR, _EXTENDED_STEP_LIMIT = 4, 10_000
# Fractions of the guess's loss:
_NEGLIGIBLE_GAP = 0.02  # between held-out and training loss: no penalty is needed
_NEGLIGIBLE_LOSS = 0.01


@dataclass(frozen=True)
class Choice:
    """The selected settings for all the rows, and the held-out results that justify them."""

    l2: float
    steps: int
    evaluation: Evaluation


def select_settings(problem: Problem, parameters: Parameters) -> Choice:
    """Hill-climb over the penalties, and then try a longer run if the best one underfits."""
    splits = create_splits(problem, parameters)
    row_count, split_rows = len(problem.data), len(splits[0][0])
    steps = create_settings(parameters, split_rows, MIN_TRIAL_STEPS).steps or 0
    is_fixed = parameters.l2 is not None or parameters.weight_decay > 0

    @cache
    def cross_validate(index: int, steps: int) -> Evaluation:
        l2 = parameters.l2 if is_fixed else _STRENGTHS[index] / split_rows
        candidate = replace(parameters, l2=l2)
        fits = [
            run_training(
                problem, candidate, *split, steps=steps, select_state=False, phase="selection"
            )
            for split in splits
        ]
        return evaluate_fits(problem.targets, fits, splits)

    def compute_loss(index: int) -> float:
        return cross_validate(index, steps).loss

    def find_local_minimum(index: int) -> int:
        for neighbour in (index + 1, index - 1):
            if 0 <= neighbour < len(_STRENGTHS) and compute_loss(neighbour) < compute_loss(index):
                return find_local_minimum(neighbour)
        return index

    default_index = _STRENGTHS.index(DEFAULT_STRENGTH)
    index = 0 if is_fixed or row_count >= _LARGE_ROW_COUNT else default_index
    best = cross_validate(index, steps)
    guess = float(compute_guess_losses(problem, best.held_out).mean())
    if not is_fixed and (index or best.loss - best.training_loss > _NEGLIGIBLE_GAP * guess):
        index = min(index, find_local_minimum(default_index), key=compute_loss)
        # A strong penalty collapses the network to a linear or constant model, so the loss has a
        # plateau there that hides any non-linear signal.
        if index >= default_index and compute_loss(_PROBE_INDEX) < compute_loss(index):
            index = find_local_minimum(_PROBE_INDEX)
        best = cross_validate(index, steps)

    factor = 1
    may_underfit = index < default_index and best.loss > _NEGLIGIBLE_LOSS * guess
    if may_underfit and _LENGTH_FACTOR * steps <= _EXTENDED_STEP_LIMIT:
        longer = cross_validate(index, _LENGTH_FACTOR * steps)
        if longer.loss < best.loss:
            best, factor = longer, _LENGTH_FACTOR
    full_steps = create_settings(parameters, row_count, MIN_TRIAL_STEPS).steps or 0
    l2 = (parameters.l2 or 0.0) if is_fixed else _STRENGTHS[index] / row_count
    return Choice(l2, max(factor * full_steps, MIN_DEFAULT_STEPS), best)
