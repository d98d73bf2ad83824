"""What a run's loss curves show without any further training."""

from statistics import fmean

from ..training import History

_CLEAR_FRACTION = 0.1  # a loss has clearly changed when it has changed by this fraction


def has_overshot(history: History) -> bool:
    """Whether validation loss clearly rose after `best_step` while training loss clearly fell."""
    best = history.best_validation
    if best is None or not history.losses:
        return False
    final, selected = (_smooth_loss(history, step) for step in (history.step, history.best_step))
    scale = max(abs(best), abs(history.first_validation or 0) / 2)
    rise = history.validations[-1][1] - best
    return final < (1 - _CLEAR_FRACTION) * selected and rise > _CLEAR_FRACTION * scale


def has_loss_risen(history: History, min_rise: float) -> bool:
    """Whether training loss rose to twice its first value, and no step beat the starting model.

    A pretrained model's first loss is small, so any validation loss must rise by `min_rise` too.
    """
    validations = [loss for _, loss in history.validations]
    if history.best_step or not history.losses:
        return False
    if validations and max(validations) - validations[0] < min_rise:
        return False
    peak = max(_smooth_loss(history, step) for step, _ in history.losses[::10])
    return peak > 2 * _smooth_loss(history, 0) > 0


def compute_final_loss(history: History) -> float:
    return _smooth_loss(history, history.step)


def compute_late_improvement(history: History) -> float:
    """The fraction by which the best validation loss fell in the last 30% of the run."""
    earlier = [loss for step, loss in history.validations if step <= 0.7 * history.step + 1]
    best = history.best_validation
    return 1 - best / min(earlier) if best is not None and earlier and min(earlier) > 0 else 0.0


def _smooth_loss(history: History, step: int) -> float:
    """The mean of the twentieth of the training curve that is nearest to `step`."""
    nearest = sorted(history.losses, key=lambda entry: abs(entry[0] - step))
    count = max(len(nearest) // (20 if step else 50), 1)  # the curve is steepest at step 0
    return fmean(loss for _, loss in nearest[:count])
