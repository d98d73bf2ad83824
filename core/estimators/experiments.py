"""Which changes to an estimator's parameters a diagnosis tries."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ..diagnosis import Change, Evidence
from ..diagnosis.rules import compute_margin
from ..errors import InputError
from ..optimisers import OPTIMISERS
from ..training import History
from .networks import count_outputs, widen_network
from .parameters import Parameters, create_settings, get_widths
from .runs import Problem
from .selection import DEFAULT_STRENGTH, MIN_TRIAL_STEPS

_OPTIMISER_OPTIONS = "optimiser momentum decay warmup sigma batch_size patience standardise"
_DEFAULT_WIDTH, _LARGER_WIDTH, _WIDENING_FACTOR = 64, 128, 3
LARGE_ROW_COUNT = 8000  # from here on, trials are unpenalised and shortened to bound the cost
_SHORT_STEP_FRACTION = 0.1  # of the run's steps
_NEAR_GUESS_FRACTION = 0.9  # of the guess's loss; a loss above it may mean that there is no signal
_SIGNAL_SEARCH_STEPS = 3 * MIN_TRIAL_STEPS
_WEAK_STRENGTH, _STRONG_STRENGTH = DEFAULT_STRENGTH / 8, DEFAULT_STRENGTH * 6


@dataclass(frozen=True)
class TrialPlan:
    change: Change
    options: dict[str, Any]  # what a user would pass to apply the change
    overrides: dict[str, Any]  # `options`, and the penalty that model selection would determine
    steps: int
    note: str = ""


@dataclass(frozen=True)
class _WidenedNetwork:
    """A `network` option whose text is the call that creates it."""

    def __repr__(self) -> str:
        return f"core.estimators.widen_network(model.network, {_WIDENING_FACTOR})"


def resolve_options(parameters: Parameters, options: Mapping[str, Any]) -> dict[str, Any]:
    """`options` as values for `set_params`."""
    if parameters.network and isinstance(options.get("network"), _WidenedNetwork):
        return {**options, "network": widen_network(parameters.network, _WIDENING_FACTOR)}
    return dict(options)


class Planner:
    """Plans trials on `row_count` rows. Each resets the run's optimiser options to the defaults,
    so that a fault in those does not mask the effect of its own change.
    """

    def __init__(
        self, problem: Problem, p: Parameters, history: History, row_count: int, is_selected: bool
    ) -> None:
        self.problem, self.p, self.history, self.row_count = problem, p, history, row_count
        self.is_selected = is_selected  # whether `select_settings` chose the penalty and length
        self.is_large = row_count >= LARGE_ROW_COUNT
        self.is_penalised = bool(p.l2 or p.weight_decay)
        self.is_tuned = is_selected and p.l2 is None and not p.weight_decay
        self.steps = create_settings(Parameters(), row_count, MIN_TRIAL_STEPS).steps or 0
        if self.is_large:
            short_steps = max(int(_SHORT_STEP_FRACTION * history.step), MIN_TRIAL_STEPS)
            self.steps = min(short_steps, self.steps)
        defaults = Parameters(learning_rate=OPTIMISERS["adamw"].default_rate)
        names = _OPTIMISER_OPTIONS.split() + ["learning_rate"] * (p.learning_rate is not None)
        self.resets = {
            n: getattr(defaults, n) for n in names if getattr(p, n) != getattr(defaults, n)
        }

    def plan_trials(self, run: Evidence) -> Iterator[TrialPlan]:
        loss, history = run.held_out or 0.0, self.history
        margin = compute_margin(loss, run.guess)
        if loss <= run.guess / 100:  # no trial could gain enough to matter
            return
        is_near_guess = loss > _NEAR_GUESS_FRACTION * run.guess
        long_steps = _SIGNAL_SEARCH_STEPS if is_near_guess else 2 * MIN_TRIAL_STEPS
        long_steps = self.steps if self.is_large else max(self.steps, long_steps)
        yield from self._plan_optimisation(long_steps, run.training > margin)
        if (
            is_near_guess
            and self._can_imitate_linear()
            and not (self.is_large or self.is_penalised)
        ):
            # A penalised linear model is the most sensitive test for a weak signal.
            yield self._create_plan(Change.SHALLOWER, {"hidden": ()}, 3 * DEFAULT_STRENGTH)
        if self.is_penalised:
            yield self._create_plan(Change.LESS_REGULARISATION, {}, 2 * _WEAK_STRENGTH)
        overshoot = (
            history.validations[-1][1] - (history.best_validation or 0)
            if history.validations
            else 0
        )
        gap = loss - run.training - (run.guess_error if self.is_large else 0)
        if max(gap * run.sample_fraction, overshoot) > margin / 2 and not self.is_tuned:
            # With resets and no penalty, the default strength is the optimiser's trial.
            if (self.is_penalised or not self.resets) and not self.is_large:
                yield self._create_plan(Change.MORE_REGULARISATION, {}, DEFAULT_STRENGTH)
            yield self._create_plan(Change.MORE_REGULARISATION, {}, _STRONG_STRENGTH)
        if run.training > margin:  # otherwise the model has capacity to spare
            yield from self._plan_larger_models(long_steps)

    def plan_signal_search(self, run: Evidence) -> Iterator[TrialPlan]:
        """A longer trial on a large table, if neither the run nor a short trial found a signal."""
        losses = [run.held_out or 0.0, *(trial.held_out or 0.0 for trial in run.trials)]
        is_near_guess = min(losses) > _NEAR_GUESS_FRACTION * run.guess
        if is_near_guess and self.is_large and self.steps < _SIGNAL_SEARCH_STEPS:
            yield from self._plan_larger_models(_SIGNAL_SEARCH_STEPS)

    def plan_reference(self) -> TrialPlan:
        """A sound run, to compare the validation set with unseen training rows."""
        options = {"hidden": (_DEFAULT_WIDTH,), "activation": "relu", "batch_norm": False}
        return self._create_plan(Change.OPTIMISER, options, DEFAULT_STRENGTH)

    def _plan_optimisation(self, long_steps: int, may_underfit: bool) -> Iterator[TrialPlan]:
        """Trials that add no capacity, so they keep any penalty that the user set."""
        history, widths = self.history, get_widths(self.p)
        strength: float | None = 0 if self.is_large else DEFAULT_STRENGTH
        if self.is_penalised:
            strength = None
        elif self.is_selected and not self.resets:
            strength = history.settings.l2 * len(self.problem.data)
        weak_strength = strength and min(strength, _WEAK_STRENGTH)
        if self.resets:
            yield self._create_plan(Change.OPTIMISER, {}, strength)
            if may_underfit and (strength or long_steps > self.steps):  # as for the larger model
                yield self._create_plan(Change.OPTIMISER, {}, weak_strength, long_steps)
        else:
            options = {"learning_rate": round(3 * OPTIMISERS["adamw"].default_rate, 6)}
            yield self._create_plan(Change.OPTIMISER, options, strength)
        if not self.is_selected and not self.resets and history.step < 2 * self.steps:
            if history.step < self.steps / 2:
                yield self._create_plan(Change.LONGER, {}, strength)
            if may_underfit:
                steps = max(long_steps, 3 * history.step)
                yield self._create_plan(Change.LONGER, {}, weak_strength, steps)
        # The run's model can imitate these, so they fit better only if optimisation has failed.
        strength = strength and min(strength, DEFAULT_STRENGTH)
        if len(widths) > 1 and not self.p.network:
            yield self._create_plan(Change.SHALLOWER, {"hidden": (min(widths),)}, strength)
        elif self._can_imitate_linear() and not self.is_large:
            yield self._create_plan(Change.SHALLOWER, {"hidden": ()}, strength)

    def _can_imitate_linear(self) -> bool:
        rank = min(math.prod(self.problem.data.x.shape[1:]), self.problem.targets.output_count)
        return not self.p.network and min(get_widths(self.p), default=0) >= 2 * rank

    def _plan_larger_models(self, steps: int) -> Iterator[TrialPlan]:
        p, widths = self.p, get_widths(self.p)
        options: dict[str, Any] = {} if p.activation == "relu" else {"activation": "relu"}
        if p.network:
            options = {"network": _WidenedNetwork()}
            try:
                count_outputs(resolve_options(p, options)["network"], self.problem.data.x.shape[1:])
            except InputError:  # it has no hidden layer, or a layer whose width is not known
                options = {"network": None, "hidden": (_LARGER_WIDTH, _LARGER_WIDTH)}
        elif min(widths, default=0) < _DEFAULT_WIDTH / 2:
            if not self.is_large:
                single_layer = options | {"hidden": (_DEFAULT_WIDTH,)}
                yield self._create_plan(Change.LARGER, single_layer, DEFAULT_STRENGTH)
            options["hidden"] = _DEFAULT_WIDTH, _DEFAULT_WIDTH
        elif self.is_large and len(widths) == 1 and widths[0] <= _DEFAULT_WIDTH:
            options["hidden"] = _DEFAULT_WIDTH, _DEFAULT_WIDTH  # half the cost of a wider one
        elif len(widths) > 1 and min(widths) >= _LARGER_WIDTH:
            options["hidden"] = *widths, _LARGER_WIDTH
        else:
            options["hidden"] = _LARGER_WIDTH, _LARGER_WIDTH
        yield self._create_plan(
            Change.LARGER, options, 0 if self.is_large else _WEAK_STRENGTH, steps
        )

    def _create_plan(
        self, change: Change, options: dict[str, Any], strength: float | None, steps: int = 0
    ) -> TrialPlan:
        """`strength` is the L2 penalty times the row count; None keeps the run's penalties."""
        p, steps, note = self.p, steps or self.steps, ""
        options, penalty = self.resets | options, dict[str, Any]()
        if strength is not None:
            penalty = {"l2": float(f"{strength / self.row_count:.2g}"), "weight_decay": 0}
        overrides = resolve_options(p, options) | penalty
        if not self.is_tuned:
            options |= {name: v for name, v in penalty.items() if v != (getattr(p, name) or 0)}
        if (self.is_large and steps < self.history.step) or (
            self.is_selected and change is Change.OPTIMISER and steps > self.steps
        ):
            note = f"tried for {steps:,} steps"
        elif not self.is_selected:
            epochs = math.ceil(steps / math.ceil(self.row_count / (Parameters.batch_size or 1)))
            options |= {"epochs": epochs} | ({"minutes": None} if p.minutes else {})
        return TrialPlan(change, options, overrides, steps, note)
