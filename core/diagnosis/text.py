"""The diagnosis as users read it: the verdict, each trial's result, and the remedy."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..training import History
from .evidence import Evidence, Trial
from .rules import Conclusion, Trouble, apply_rules, compute_gain

_MEANINGS = {
    Trouble.HEALTHY: "The model generalises, and no change that was tried does clearly better.",
    Trouble.MODEL_BIAS: "The model is too limited to fit its training data.",
    Trouble.POOR_OPTIMISATION: "The model could fit its training data better than this run did.",
    Trouble.OVERFITTING: "The model learns its training examples better than it learns the task.",
    Trouble.MISMATCH: "The held-out data has another distribution than the training data.",
    Trouble.NO_SIGNAL: "The features do not predict the labels.",
    Trouble.UNDECIDED: "The evidence neither shows a failure nor rules one out.",
}
_ADVICE = {
    Trouble.MODEL_BIAS: "Add features or layers",
    Trouble.POOR_OPTIMISATION: "Train for longer, or at another learning rate",
    Trouble.OVERFITTING: "Add training data, augment it, or constrain the model",
    Trouble.MISMATCH: "Train on data like the held-out data; more of the same will not help",
    Trouble.NO_SIGNAL: "Check that each label belongs to its row, then add features or examples",
    Trouble.UNDECIDED: "Label about four times as much data, which halves the standard errors",
}


@dataclass(frozen=True)
class Diagnosis:
    """A verdict, the findings that led to it, and what to do."""

    trouble: Trouble
    findings: tuple[str, ...]
    remedy: str  # empty for a healthy run
    evidence: Evidence
    options: Mapping[str, Any] = field(default_factory=dict)  # the remedy, for `set_params`

    @property
    def summary(self) -> str:
        return f"Verdict: {self.trouble}. {_MEANINGS[self.trouble]}"

    def format_lines(self) -> list[str]:
        remedy = [f"Remedy: {self.remedy}"] if self.remedy else []
        return [self.summary, *(f"  - {finding}" for finding in self.findings), *remedy]

    def __str__(self) -> str:
        return "\n".join(self.format_lines())


def diagnose(
    history: History,
    evidence: Evidence,
    options: Mapping[Trouble, str] | None = None,
    *,
    flags: bool = False,
) -> Diagnosis:
    """Name the run's main failure mode.

    `options` has the caller's advice for a failure mode, which is shown as untried when no trial
    supplies a remedy. With `flags`, options are formatted for a command line.
    """
    conclusion = apply_rules(history, evidence)
    findings = [_describe_run(evidence)]
    findings += [_describe_trial(evidence, trial, flags) for trial in evidence.trials]
    findings += [conclusion.reason] if conclusion.reason else []
    if history.best_step == 0:
        findings.append("No step validated better than the starting model.")
    remedy = _describe_remedy(conclusion, evidence, (options or {}).get(conclusion.trouble), flags)
    changes = conclusion.trial.options if conclusion.trial else {}
    return Diagnosis(conclusion.trouble, tuple(findings), remedy, evidence, changes)


def _describe_run(evidence: Evidence) -> str:
    losses = _format_losses(evidence, evidence.score_name)
    method = f" ({evidence.method})" if evidence.method else ""
    return f"This run{method}: {losses}. Guessing: {evidence.guess:.3g}."


def _describe_trial(evidence: Evidence, trial: Trial, flags: bool) -> str:
    details = "; ".join(filter(None, [_format_options(trial.options, flags), trial.note]))
    result = _format_losses(trial, evidence.score_name)
    if not math.isfinite(trial.training):
        result = "skipped for lack of time" if trial.is_skipped else "diverged"
    return f"{trial.change.capitalize()}{details and f' ({details})'}: {result}."


def _describe_remedy(
    conclusion: Conclusion, evidence: Evidence, untried: str | None, flags: bool
) -> str:
    if conclusion.trouble is Trouble.HEALTHY:
        return ""
    advice, trial = conclusion.advice or _ADVICE[conclusion.trouble], conclusion.trial
    if not trial or not trial.options:
        return f"{advice}." + (f" Not tried: {untried}." if untried else "")
    options = _format_options(trial.options, flags)
    if conclusion.trouble is Trouble.UNDECIDED:
        return f"{advice}. The change to compare is {options}."
    name, loss = "held-out", evidence.held_out
    if loss is None or trial.held_out is None:
        name, loss = "training", evidence.training
    gain = f"{name} loss from {loss:.3g} to {loss - compute_gain(evidence, trial):.3g}"
    if evidence.score is not None and trial.score is not None:
        gain += f", and {evidence.score_name} from {evidence.score:.3f} to {trial.score:.3f}"
    return f"Use {options}. In its trial, that took {gain}."


def _format_losses(result: Evidence | Trial, score_name: str) -> str:
    text = f"training loss {result.training:.3g}"
    if result.held_out is not None:
        text += f", held-out loss {result.held_out:.3g}"
    return text if result.score is None else f"{text}, {score_name} {result.score:.3f}"


def _format_options(options: Mapping[str, Any], flags: bool) -> str:
    """Keyword arguments, or command-line options in which a tuple is a comma-separated list."""
    if not flags:
        return ", ".join(f"{name}={value!r}" for name, value in options.items())
    return " ".join(
        f"--{name.replace('_', '-')} "
        + (",".join(map(str, value)) if isinstance(value, tuple) else str(value))
        for name, value in options.items()
    )
