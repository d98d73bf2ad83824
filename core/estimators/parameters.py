"""The estimators' parameters, and the network and training settings that they describe."""

import copy
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from ..errors import InputError
from ..layers import BatchNorm, Flatten, Layer, Sequential
from ..optimisers import OPTIMISERS
from ..training import Settings
from ..training.array_task import Augmentation
from .conventions import Conventions
from .networks import ACTIVATIONS, build_perceptron, initialise_zero_weights

DEFAULT_EPOCHS, MIN_DEFAULT_STEPS = 20, 1000


@dataclass(eq=False, repr=False)
class Parameters(Conventions):
    hidden: Sequence[int] | int = (64,)  # the layers' widths; () is a linear model
    _: KW_ONLY
    activation: str = "relu"  # or "sigmoid"
    batch_norm: bool = False
    sigma: float | None = None  # of the initial weights; by default, from the fan-in
    network: Layer | None = None  # replaces the four parameters above; `fit` trains a copy
    augment: Augmentation | None = None  # (batch, rng) -> batch, in the data's units
    standardise: bool = True
    epochs: int | None = None  # by default, selected on held-out rows
    minutes: float | None = None  # a time budget, in place of epochs
    batch_size: int | None = 64  # None is the full batch
    optimiser: str = "adamw"
    learning_rate: float | str | None = None  # the optimiser's default; "auto" is a range test
    momentum: float = 0.9
    weight_decay: float = 0.0
    l2: float | None = None  # by default, selected with `epochs`; 0 if that is set
    decay: str = "linear"
    warmup: float = 0.05
    patience: int | None = None
    escape_saddles: bool = False
    validation_fraction: float = 0.1
    diagnose: bool = False
    seed: int | None = 0  # None draws one


def get_widths(parameters: Parameters) -> tuple[int, ...]:
    return tuple(np.ravel(parameters.hidden).tolist())


def is_length_automatic(parameters: Parameters) -> bool:
    """Whether no parameter says when to stop, which leaves that to model selection."""
    return (parameters.epochs, parameters.minutes, parameters.patience) == (None, None, None)


def validate_parameters(p: Parameters) -> None:
    def check_parameter(name: str, is_valid: bool, expected: str) -> None:
        if not is_valid:
            raise InputError(f"{name} must be {expected}, got {getattr(p, name)!r}")

    def is_positive_integer(value: object) -> bool:
        return isinstance(value, Integral) and int(value) > 0

    fraction = p.validation_fraction
    check_parameter("hidden", all(map(is_positive_integer, get_widths(p))), "positive integers")
    check_parameter("activation", p.activation in ACTIVATIONS, " or ".join(ACTIVATIONS))
    check_parameter("optimiser", p.optimiser in OPTIMISERS, f"one of {', '.join(OPTIMISERS)}")
    check_parameter("sigma", p.sigma is None or p.sigma >= 0, "0 or more")
    check_parameter(
        "epochs", p.epochs is None or is_positive_integer(p.epochs), "an integer above 0"
    )
    is_fraction = isinstance(fraction, Real) and 0 <= fraction < 1
    check_parameter("validation_fraction", is_fraction, "at least 0 and below 1")
    check_parameter("network", isinstance(p.network, Layer | None), "a layer from core.layers")
    check_parameter("augment", p.augment is None or callable(p.augment), "a function (x, rng)")
    has_batch_norm = p.batch_norm and bool(get_widths(p))
    if p.network:  # on grids, batch norm also averages over cells
        layers = [layer for _, layer in p.network.walk()]
        is_grid = any(hasattr(layer, "geometry") for layer in layers)
        has_batch_norm = not is_grid and any(isinstance(layer, BatchNorm) for layer in layers)
    check_parameter(
        "batch_size", p.batch_size != 1 or not has_batch_norm, "above 1 with batch_norm"
    )
    create_settings(p, 1)


def create_settings(p: Parameters, row_count: int, min_steps: int = MIN_DEFAULT_STEPS) -> Settings:
    """The settings of one run on `row_count` rows. `min_steps` applies if `epochs` is None."""
    rate: Any = p.learning_rate
    settings = Settings(
        optimiser=p.optimiser,
        learning_rate=OPTIMISERS[p.optimiser].default_rate if rate in (None, "auto") else rate,
        momentum=p.momentum,
        weight_decay=p.weight_decay,
        l2=p.l2 or 0.0,
        decay=p.decay,
        warmup=p.warmup,
        batch_size=row_count if p.batch_size is None else p.batch_size,
        minutes=p.minutes,
        seed=p.seed or 0,
        patience=p.patience,
        escape_saddles=p.escape_saddles,
    )
    epoch_steps = math.ceil(row_count / settings.batch_size)
    steps = epoch_steps * p.epochs if p.epochs else max(epoch_steps * DEFAULT_EPOCHS, min_steps)
    return settings if p.minutes else settings.updated(steps=steps)


def build_network(p: Parameters, row_shape: Sequence[int], output_count: int) -> Layer:
    rng = np.random.default_rng(p.seed)
    if p.network:
        return initialise_zero_weights(copy.deepcopy(p.network), rng)
    widths = [math.prod(row_shape), *get_widths(p), output_count]
    perceptron = build_perceptron(widths, rng, p.activation, p.batch_norm, p.sigma)
    return perceptron if len(row_shape) == 1 else Sequential(Flatten(), *perceptron.layers)
