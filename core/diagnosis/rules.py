"""Rules from evidence to a failure mode. The trial that beats the run identifies the cause."""

import math
from dataclasses import dataclass
from enum import StrEnum

from ..training import History
from .curves import compute_final_loss, compute_late_improvement, has_loss_risen, has_overshot
from .evidence import Change, Evidence, Trial

_SIGNIFICANT_Z = 2.0  # standard errors
_SUGGESTIVE_Z = 1.0
_WEAK_SIGNAL_Z = 2.6  # for "healthy": the held-out items also selected the model
_MIN_ITEMS = 20  # held out; fewer cannot show that a run is healthy or has no signal
_MIN_COMPARED_ITEMS = 5  # fewer cannot show that a trial is better
_SHIFTED_AUC = 0.7
_LATE_IMPROVEMENT = 0.1

# Fractions of the guess's loss:
_MATERIAL_GAIN = 0.05
_MIN_GAIN = 0.01
_MISMATCH_GAP = 0.1
_UNSTABLE_RISE = 0.2
_CONFIRMING_FIT = 0.25
_MEMORISATION_GAP = 0.15

_CAPACITY_CHANGES = Change.LARGER, Change.LESS_REGULARISATION
_OPTIMISATION_CHANGES = Change.OPTIMISER, Change.LONGER
_CONSTRAINING_CHANGES = Change.MORE_REGULARISATION, Change.SHALLOWER


class Trouble(StrEnum):
    HEALTHY = "healthy"
    MODEL_BIAS = "model bias"
    POOR_OPTIMISATION = "poor optimisation"
    OVERFITTING = "overfitting"
    MISMATCH = "mismatch"
    NO_SIGNAL = "no signal"
    UNDECIDED = "undecided"


@dataclass(frozen=True)
class Conclusion:
    trouble: Trouble
    reason: str
    trial: Trial | None = None  # whose options are the remedy
    advice: str = ""  # replaces the failure mode's general advice


def apply_rules(history: History, evidence: Evidence) -> Conclusion:
    """The conclusion of the first rule that applies."""
    return (
        _check_mismatch(evidence)
        or _check_signal(evidence)
        or _check_improvements(history, evidence)
        or _check_curves(history, evidence)
        or _check_sufficiency(history, evidence)
        or _conclude_healthy(evidence)
    )


def compute_gain(evidence: Evidence, trial: Trial) -> float:
    """How much lower the trial's held-out loss is than the run's; without one, training loss."""
    if evidence.held_out is None or trial.held_out is None:
        return evidence.training - trial.training
    return evidence.held_out - trial.held_out


def compute_margin(loss: float, guess: float) -> float:
    """The smallest gain from `loss` that matters.

    It is 5% of the guess's loss. Less suffices where that halves a small loss, or adds half to
    what a model explains of a weak signal.
    """
    material = _MATERIAL_GAIN * guess
    return max(min(material, max(loss, material) / 2, (guess - loss) / 2), _MIN_GAIN * guess)


def has_memorised(evidence: Evidence) -> bool:
    min_gap = max(_MEMORISATION_GAP * evidence.guess, 2 * evidence.training, evidence.guess_error)
    return _compute_gap(evidence) > min_gap


def is_mismatched(evidence: Evidence) -> bool:
    """Whether one model does clearly worse on the validation set than on unseen training rows."""
    if evidence.transfer is None:
        return False
    inside, outside, error = evidence.transfer
    # Shifted inputs are independent evidence, so a smaller gap then suffices.
    if _is_shifted(evidence):
        return outside - inside > max(_MATERIAL_GAIN * evidence.guess / 2, _SUGGESTIVE_Z * error)
    return outside - inside > max(_MISMATCH_GAP * evidence.guess, 3 * error)


def _check_mismatch(evidence: Evidence) -> Conclusion | None:
    inputs = "The inputs of the two sets look alike, so compare their labels."
    if _is_shifted(evidence):
        inputs = f"The inputs alone separate the two sets (AUC above {evidence.shift:.2f})."
    if evidence.transfer and is_mismatched(evidence):
        inside, outside, _ = evidence.transfer
        losses = f"A model with a loss of {inside:.3g} on unseen training rows has {outside:.3g}"
        return Conclusion(Trouble.MISMATCH, f"{losses} on the validation set. {inputs}")
    has_gap = _compute_gap(evidence) > _MISMATCH_GAP * evidence.guess
    if evidence.transfer is None and has_gap and _is_shifted(evidence):
        return Conclusion(Trouble.MISMATCH, f"Held-out loss is far above training loss. {inputs}")
    return None


def _check_signal(evidence: Evidence) -> Conclusion | None:
    if evidence.held_out is None:
        return None
    trials = _list_completed_trials(evidence)
    losses = [(t.held_out, t.guess_error) for t in trials if t.held_out is not None]
    losses.append((evidence.held_out, evidence.guess_error))

    def is_above_chance(z: float) -> bool:
        min_gain = _MIN_GAIN * evidence.guess
        return any(evidence.guess - loss > max(z * error, min_gain) for loss, error in losses)

    # Unless a model with enough capacity has failed too, the run itself may be at fault.
    if is_above_chance(_SIGNIFICANT_Z) or not _has_tested_capacity(evidence):
        return None
    if is_above_chance(_SUGGESTIVE_Z) or _has_few_items(evidence):
        if _list_improvements(evidence, _SIGNIFICANT_Z):  # the run has a fault in any case
            return None
        reason = "No model beats guessing by more than chance would explain."
        return Conclusion(Trouble.UNDECIDED, reason)
    reason = "No model that was tried beats guessing on held-out data."
    if evidence.training < evidence.guess / 2:
        reason += " The low training loss comes from memorising the training data."
    return Conclusion(Trouble.NO_SIGNAL, reason)


def _check_improvements(history: History, evidence: Evidence) -> Conclusion | None:
    improvements = _list_improvements(evidence, _SIGNIFICANT_Z)
    if not improvements:
        return None
    # A larger model also benefits from sound settings, so a change that adds no capacity is the
    # cause if it achieves half of the best gain.
    best_gain = max(compute_gain(evidence, trial) for trial in improvements)
    major = [t for t in improvements if compute_gain(evidence, t) >= best_gain / 2]
    if major[0].change is Change.LESS_REGULARISATION:  # a penalty constrains depth most
        major = [t for t in major if t.change is not Change.SHALLOWER]
    trial = next((t for t in major if t.change not in _CAPACITY_CHANGES), major[0])
    fits_better = evidence.training - trial.training > compute_gain(evidence, trial) / 4
    if fits_better and trial.change in _CAPACITY_CHANGES:
        reason = f"With {trial.change}, both losses fall, so the cause is not noisy labels."
        return Conclusion(Trouble.MODEL_BIAS, reason, trial)
    needs_steps = all(t.change is Change.LONGER for t in major)
    # An early best state has a high training loss although the run went on to a lower one.
    is_early_state = has_overshot(history) and compute_final_loss(history) < 0.9 * evidence.training
    if needs_steps or (fits_better and not is_early_state):
        trial = next((t for t in major if t.change in _OPTIMISATION_CHANGES), trial)
        reason = "The loss falls without added capacity, so the model is large enough."
        return Conclusion(Trouble.POOR_OPTIMISATION, reason, trial)
    trial = next((t for t in major if t.change in _CONSTRAINING_CHANGES), trial)
    reason = f"With {trial.change}, held-out loss falls on the same training data."
    return Conclusion(Trouble.OVERFITTING, reason, trial)


def _check_curves(history: History, evidence: Evidence) -> Conclusion | None:
    if has_loss_risen(history, _UNSTABLE_RISE * evidence.guess):
        advice = f"Use a learning rate well below {history.settings.learning_rate:g}"
        return Conclusion(Trouble.POOR_OPTIMISATION, "Training loss rose in the run.", None, advice)
    if has_memorised(evidence) and (conclusion := _explain_memorisation(evidence)):
        return conclusion
    is_constrained = any(t.change is Change.MORE_REGULARISATION for t in evidence.trials)
    if has_overshot(history) and not is_constrained:
        reason = f"After step {history.best_step:,}, training loss fell and validation loss rose."
        return Conclusion(Trouble.OVERFITTING, reason)
    return None


def _explain_memorisation(evidence: Evidence) -> Conclusion | None:
    reason = "Held-out loss is over three times training loss."
    trials = _list_improvements(evidence, _SUGGESTIVE_Z)
    if trial := next((t for t in trials if t.change in _CONSTRAINING_CHANGES), None):
        return Conclusion(Trouble.OVERFITTING, reason, trial)
    advice = "Add training data, or augment it"
    for trial in _list_completed_trials(evidence):
        if trial.change is Change.HALF_DATA:
            # A tuned model may fit its training data exactly, and still generalise well.
            if -compute_gain(evidence, trial) < _MEMORISATION_GAP * evidence.guess:
                return None
            losses = f"from {trial.held_out:.3g} to {evidence.held_out:.3g}"
            advice += f". Going from half of the data to all of it took held-out loss {losses}"
    return Conclusion(Trouble.OVERFITTING, reason, advice=advice)


def _check_sufficiency(history: History, evidence: Evidence) -> Conclusion | None:
    def create_conclusion(reason: str, advice: str = "", trial: Trial | None = None) -> Conclusion:
        return Conclusion(Trouble.UNDECIDED, reason, trial, advice)

    trials = [t for t in _list_completed_trials(evidence) if t.held_out is not None]
    if _has_few_items(evidence):
        return create_conclusion(f"Fewer than {_MIN_ITEMS} items could be held out.")
    if evidence.held_out is None:
        return create_conclusion(
            "No data was held out, so overfitting is undetectable.", "Hold data out"
        )
    if suggestive := _list_improvements(evidence, _SUGGESTIVE_Z):
        reason = f"The gain from {suggestive[0].change} would matter, but may be chance."
        return create_conclusion(reason, trial=suggestive[0])
    if evidence.guess - evidence.held_out <= _MIN_GAIN * evidence.guess:
        return create_conclusion(
            "The model does not beat guessing.", "Train for longer, on more data"
        )
    if evidence.guess - evidence.held_out <= _WEAK_SIGNAL_Z * evidence.guess_error:
        reason = "The model beats guessing by little more than chance would explain."
        return create_conclusion(reason)
    if skipped := [t for t in evidence.trials if t.is_skipped]:
        reason = f"The time budget did not allow a trial of {skipped[0].change}."
        return create_conclusion(reason, "Repeat the run with each untried change", skipped[0])
    if not trials and evidence.held_out > _MIN_GAIN * evidence.guess:
        return create_conclusion(
            "No change was validated.", "Repeat the run at other learning rates"
        )
    # A continuation is too short to show what a longer run would gain.
    longer = next((t for t in trials if t.change is Change.LONGER and t.note), None)
    fraction = compute_late_improvement(history)
    is_material = (
        fraction * evidence.held_out > compute_margin(evidence.held_out, evidence.guess) / 2
    )
    if longer and is_material and fraction > _LATE_IMPROVEMENT:
        reason = f"Validation loss still fell by {fraction:.0%} in the last 30% of the run."
        return create_conclusion(reason, "Train for twice as long", longer)
    return None


def _conclude_healthy(evidence: Evidence) -> Conclusion:
    reason, is_inexact = "", (evidence.held_out or 0) > 0.25 * evidence.guess
    if _is_shifted(evidence):
        reason = "Held-out inputs differ from training inputs, but the loss is hardly affected."
    elif has_memorised(evidence):
        reason = "Training loss is far below held-out loss, so more data may help."
    elif is_inexact and any(t.change is Change.LARGER for t in evidence.trials):
        reason = "A larger model is not clearly better, which points to noisy labels or missing "
        reason += "features as the source of the remaining loss."
    return Conclusion(Trouble.HEALTHY, reason)


def _list_improvements(evidence: Evidence, z: float) -> list[Trial]:
    """The trials whose gain matters and exceeds `z` standard errors, best first.

    Those within 10% of the best gain keep the order of their experiments, simplest first.
    """
    loss = evidence.training if evidence.held_out is None else evidence.held_out
    margin = compute_margin(loss, evidence.guess)
    if count := evidence.item_count:  # approximately the quantile of Student's t
        z *= 1 + 2 / (count - 1) if count >= _MIN_COMPARED_ITEMS else math.inf

    def is_improvement(trial: Trial) -> bool:
        gain = compute_gain(evidence, trial)
        # A gain from fitting less closely is variance, which is inversely proportional to rows.
        scale = evidence.sample_fraction if trial.training > evidence.training else 1
        # A much lower training loss, with no added capacity, is independent evidence.
        is_confirmed = trial.change in _OPTIMISATION_CHANGES and (
            evidence.training - trial.training > _CONFIRMING_FIT * evidence.guess
        )
        min_gain = z * trial.error / (2 if is_confirmed else 1)
        return trial.change is not Change.HALF_DATA and gain * scale > margin and gain > min_gain

    improvements = list(filter(is_improvement, _list_completed_trials(evidence)))
    cap = 0.9 * max((compute_gain(evidence, trial) for trial in improvements), default=0)
    return sorted(improvements, key=lambda trial: -min(compute_gain(evidence, trial), cap))


def _list_completed_trials(evidence: Evidence) -> list[Trial]:
    return [trial for trial in evidence.trials if math.isfinite(trial.training)]


def _has_tested_capacity(evidence: Evidence) -> bool:
    """Whether a larger model was tried, or a regularised version of one that memorised."""
    changes = {trial.change for trial in _list_completed_trials(evidence)}
    fits_closely = evidence.training < evidence.guess / 4
    is_regularised = fits_closely and Change.MORE_REGULARISATION in changes
    return evidence.has_ample_capacity or Change.LARGER in changes or is_regularised


def _compute_gap(evidence: Evidence) -> float:
    return 0.0 if evidence.held_out is None else evidence.held_out - evidence.training


def _has_few_items(evidence: Evidence) -> bool:
    return evidence.item_count is not None and evidence.item_count < _MIN_ITEMS


def _is_shifted(evidence: Evidence) -> bool:
    return evidence.shift is not None and evidence.shift > _SHIFTED_AUC
