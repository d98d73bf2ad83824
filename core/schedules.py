"""Learning-rate schedules: a linear warm-up, then a decay."""

import math
from collections.abc import Callable

# The fraction of the peak rate that remains when a fraction t of the steps after warm-up is done.
DECAYS: dict[str, Callable[[float], float]] = {
    "linear": lambda t: 1 - t,
    "cosine": lambda t: (1 + math.cos(math.pi * t)) / 2,
    "exponential": lambda t: math.pow(0.01, t),
    "constant": lambda t: 1.0,
}


def rate_factor(step: int, steps: int, decay: str = "linear", warmup: float = 0.0) -> float:
    """The fraction of the peak rate at `step`, counted from 0. `warmup` is a fraction of steps."""
    warmup_steps = int(warmup * steps)
    if step < warmup_steps:
        return (step + 1) / (warmup_steps + 1)
    return DECAYS[decay]((step - warmup_steps) / (steps - warmup_steps))
