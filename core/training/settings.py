"""How a model is to be trained."""

import math
import secrets
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Self

from ..errors import InputError
from ..optimisers import OPTIMISERS
from ..schedules import DECAYS


def draw_seed() -> int:
    return secrets.randbits(32)


@dataclass(frozen=True)
class Settings:
    """Everything that determines a run, besides the model and the data."""

    optimiser: str = "adamw"  # or "sgd", "adagrad" or "muon"
    learning_rate: float = 1e-3
    momentum: float = 0.9  # AdamW's first beta; Adagrad has none
    weight_decay: float = 0.0
    decay: str = "linear"  # or "cosine", "exponential" or "constant"
    warmup: float = 0.05  # the fraction of the steps over which the rate rises
    batch_size: int = 64  # read by the task, which draws the batches
    steps: int | None = None
    minutes: float | None = None  # without `steps`, a few timed steps pick a count that fits
    seed: int = 0  # None draws one
    averaging: float = 0.0  # the decay of a moving average of the state; 0 disables it
    patience: int | None = None  # stop after this many validations with no new best
    clip: float = 0.0  # the maximum gradient norm; 0 is no limit
    validations: int = 10  # the count, excluding the one at step 0
    escape_saddles: bool = False  # when the loss stalls, try a step along negative curvature
    l2: float = 0.0  # add the penalty l2 / 2 * w^2 to the loss, whatever the optimiser

    def __post_init__(self) -> None:
        if self.seed is None:
            object.__setattr__(self, "seed", draw_seed())
        for name, choices in (("optimiser", OPTIMISERS), ("decay", DECAYS)):
            self._check_field(name, getattr(self, name) in choices, f"one of {', '.join(choices)}")
        for name in ("learning_rate", "minutes"):
            value = getattr(self, name)
            is_positive = isinstance(value, Real) and 0 < float(value) < math.inf
            self._check_field(
                name, is_positive or (name, value) == ("minutes", None), "a number above 0"
            )
        for name in ("weight_decay", "l2", "clip"):
            self._check_field(name, _is_in_range(getattr(self, name), math.inf), "0 or more")
        for name in ("momentum", "warmup", "averaging"):
            self._check_field(name, _is_in_range(getattr(self, name), 1), "at least 0 and below 1")
        for name in ("batch_size", "steps", "patience", "validations", "seed"):
            value, minimum = getattr(self, name), 0 if name == "seed" else 1
            if value is not None or name not in ("steps", "patience"):
                is_valid = isinstance(value, Integral) and int(value) >= minimum
                self._check_field(name, is_valid, f"an integer of at least {minimum}")
        for name, value in vars(self).items():
            if hasattr(value, "item"):  # a NumPy scalar, which JSON could not store
                object.__setattr__(self, name, value.item())

    def updated(self, **changes: Any) -> Self:
        """A copy with changes. Setting `minutes` clears `steps`, which would take precedence."""
        if changes.get("minutes") is not None:
            changes.setdefault("steps", None)
        return replace(self, **changes)

    def _check_field(self, name: str, is_valid: bool, expected: str) -> None:
        if not is_valid:
            value = getattr(self, name)
            raise InputError(f"the setting {name} must be {expected}, got {value!r}")


def _is_in_range(value: object, upper_bound: float) -> bool:
    return isinstance(value, Real) and 0 <= float(value) < upper_bound
