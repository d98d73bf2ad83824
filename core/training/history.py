"""A run's progress reports, and its final record."""

from dataclasses import dataclass

from .settings import Settings


@dataclass(frozen=True)
class Progress:
    """The current position of a run."""

    step: int  # steps done
    steps: int  # steps planned
    loss: float | None  # the mean over recent batches; None before the first
    validation: float | None  # the latest
    seconds: float
    phase: str = "training"  # an estimator's auxiliary runs are "selection" and "diagnosis"

    def __str__(self) -> str:
        return f"{self.phase.capitalize()}: {self.format_status()}"

    def format_status(self) -> str:
        return ", ".join([f"step {self.step} of {self.steps}", *self.format_losses()])

    def format_losses(self) -> list[str]:
        losses = {"loss": self.loss, "validation": self.validation}
        return [f"{name} {value:.4g}" for name, value in losses.items() if value is not None]


@dataclass(frozen=True)
class History:
    """The record of a run."""

    settings: Settings  # with `steps` filled in, so that they repeat the run
    step: int  # steps done
    losses: tuple[tuple[int, float], ...]  # (step, mean training loss since the entry before)
    validations: tuple[tuple[int, float], ...]  # (step, value), from step 0
    best_step: int  # the step whose state the model now holds; 0 if training never helped
    seconds: float
    interrupted: bool = False  # by Ctrl-C
    stopped_early: bool = False  # by `settings.patience`
    escapes: tuple[int, ...] = ()  # the steps at which the run stepped off a saddle

    @property
    def first_validation(self) -> float | None:
        """The validation of the model as it was before training."""
        return dict(self.validations).get(0)

    @property
    def best_validation(self) -> float | None:
        """The validation of the model as it is now."""
        return dict(self.validations).get(self.best_step)
