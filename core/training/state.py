"""A run in progress: its state, one step, and one validation."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from ..arrays import Array
from ..errors import DivergenceError, TrainingError
from ..optimisers import OPTIMISERS, Optimiser
from ..schedules import rate_factor
from .history import History, Progress
from .saddles import try_escape_step
from .settings import Settings
from .task import Task, Trainable, copy_state, preserve_state, restore_state

_CURVE_POINTS = 200
_STALL_RATIO = 0.99  # the loss has stalled if it remains above this fraction of its earlier value
# Divergence is a loss above this multiple of max(first loss, 1) for this many consecutive steps.
_DIVERGENCE_FACTOR, _DIVERGENCE_STEPS = 1000, 3


def create_optimiser(model: Trainable, settings: Settings) -> Optimiser:
    """The optimiser that `settings` describes, over the model's parameters."""
    return OPTIMISERS[settings.optimiser](
        model.parameters().values(),
        momentum=settings.momentum,
        weight_decay=settings.weight_decay,
        l2=settings.l2,
        clip=settings.clip,
    )


@dataclass
class TrainingState:
    """The part of a run's state that is not arrays. Checkpoints store these field names as JSON."""

    steps: int = 0  # planned
    step: int = 0
    seconds: float = 0.0
    losses: list[tuple[int, float]] = field(default_factory=list)
    recent: list[float] = field(default_factory=list)  # losses not yet averaged into `losses`
    validations: list[tuple[int, float]] = field(default_factory=list)
    escapes: list[int] = field(default_factory=list)
    best_step: int = 0
    stale: int = 0  # validations since `best_step`
    ceiling: float = 0.0  # the divergence threshold of the loss
    above_ceiling: int = 0  # consecutive steps


class Run:
    """Everything that changes during training."""

    def __init__(self, model: Trainable, task: Task, settings: Settings) -> None:
        self.model, self.task, self.settings = model, task, settings
        self.optimiser = create_optimiser(model, settings)
        self.rng = np.random.default_rng(settings.seed)
        self.state = TrainingState(steps=settings.steps or 0)
        self.best = copy_state(model)
        self.average = copy_state(model) if settings.averaging else {}

    @property
    def should_stop_early(self) -> bool:
        return self.settings.patience is not None and self.state.stale >= self.settings.patience

    def take_step(self) -> None:
        settings, state = self.settings, self.state
        loss = float(self.task.gradient(state.step, self.rng))
        if not loss < state.ceiling or state.above_ceiling or state.step == 0:
            self._check_divergence(loss)
        factor = rate_factor(state.step, state.steps, settings.decay, settings.warmup)
        self.optimiser.step(settings.learning_rate * factor)
        state.step += 1
        state.recent.append(loss)
        if len(state.recent) * _CURVE_POINTS >= state.steps or state.step == state.steps:
            state.losses.append((state.step, sum(state.recent) / len(state.recent)))
            state.recent.clear()
        if self.average:
            self._update_average()

    def validate_model(self) -> None:
        """Validate the model, or its moving average, and copy it if it is the best so far."""
        state = self.state
        arrays = self.check_finite_weights()
        if self.average:
            with preserve_state(self.model):
                restore_state(self.model, self.average)
                value = self.task.validate()
        else:
            value = self.task.validate()
        if value is None:
            is_best = not state.above_ceiling
        elif not math.isfinite(value):
            raise self._create_error(f"the validation loss is {value}")
        else:
            is_best = all(value < earlier for _, earlier in state.validations)
            state.validations.append((state.step, float(value)))
        state.stale = 0 if is_best else state.stale + 1
        if is_best:
            self.best = {name: array.copy() for name, array in (self.average or arrays).items()}
            state.best_step = state.step

    def escape_if_stalled(self) -> None:
        """Try a step off a saddle, if the loss has stalled since the last validation."""
        state = self.state
        start_step = state.step - state.steps / self.settings.validations
        losses = [loss for step, loss in state.losses if step >= start_step]
        half = len(losses) // 2
        is_stalled = half and sum(losses[-half:]) > _STALL_RATIO * sum(losses[:half])
        if is_stalled and try_escape_step(self.model, self.task):
            state.escapes.append(state.step)
            state.stale = 0

    def check_finite_weights(self) -> dict[str, Array]:
        """The model's state. An infinity or a NaN in it raises a TrainingError."""
        arrays = self.model.state()
        for name, array in arrays.items():
            if not np.isfinite(array).all():
                raise self._create_error(f"{name} is not finite")
        return arrays

    def get_progress(self) -> Progress:
        state = self.state
        loss = state.losses[-1][1] if state.losses else None
        if loss is None and state.recent:
            loss = sum(state.recent) / len(state.recent)
        validation = state.validations[-1][1] if state.validations else None
        return Progress(state.step, state.steps, loss, validation, state.seconds)

    def create_history(self, interrupted: bool) -> History:
        state = self.state
        return History(
            settings=replace(self.settings, steps=state.steps or None),
            step=state.step,
            losses=tuple((step, loss) for step, loss in state.losses),
            validations=tuple((step, value) for step, value in state.validations),
            best_step=state.best_step,
            seconds=state.seconds,
            interrupted=interrupted,
            stopped_early=self.should_stop_early and state.step < state.steps,
            escapes=tuple(state.escapes),
        )

    def _check_divergence(self, loss: float) -> None:
        state = self.state
        if not math.isfinite(loss):
            raise self._create_error(f"the loss is {loss}")
        if state.step == 0:
            state.ceiling = _DIVERGENCE_FACTOR * max(abs(loss), 1)
        state.above_ceiling = state.above_ceiling + 1 if loss >= state.ceiling else 0
        if state.above_ceiling >= _DIVERGENCE_STEPS:
            raise self._create_error(f"the loss has grown to {loss:.3g}")

    def _create_error(self, symptom: str) -> TrainingError:
        if self.state.step == 0:
            return TrainingError(
                f"at step 0, {symptom}; check the data for NaN or very large values"
            )
        return DivergenceError(
            f"training diverged at step {self.state.step}: {symptom}; "
            f"use a learning rate well below {self.settings.learning_rate:g}"
        )

    def _update_average(self) -> None:
        # The decay starts low, so that the initial weights do not dominate the average.
        decay = min(self.settings.averaging, self.state.step / (self.state.step + 9))
        for name, array in self.model.state().items():
            mean: Array = self.average[name]
            if array.dtype.kind == "f":
                mean -= array
                mean *= decay
                mean += array
            else:
                mean[...] = array
