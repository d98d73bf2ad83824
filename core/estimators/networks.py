"""Building and running the estimators' networks."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ..arrays import Array
from ..errors import InputError
from ..layers import (
    BatchNorm,
    Config,
    Conv,
    Dense,
    Layer,
    ReLU,
    Sequential,
    Sigmoid,
    build_layer,
    gaussian,
)
from ..training.array_task import iterate_chunks

ACTIVATIONS = {"relu": ReLU, "sigmoid": Sigmoid}


def build_perceptron(
    widths: Sequence[int],
    rng: np.random.Generator,
    activation: str = "relu",
    batch_norm: bool = False,
    sigma: float | None = None,
) -> Sequential:
    """Dense layers of these widths, from the inputs' to the outputs', with activations between."""
    layers: list[Layer] = []
    for fan_in, width in pairwise(widths[:-1]):
        layers.append(Dense(fan_in, width, rng, sigma))
        layers += [BatchNorm(width)] if batch_norm else []
        layers.append(ACTIVATIONS[activation]())
    # Small weights in the last layer keep the initial outputs near 0.
    last_sigma = 0.3 / widths[-2] ** 0.5 if sigma is None else sigma
    return Sequential(*layers, Dense(widths[-2], widths[-1], rng, last_sigma))


def initialise_zero_weights(network: Layer, rng: np.random.Generator) -> Layer:
    """Draw Gaussian weights for each trainable layer that was constructed without a generator."""
    for _, layer in network.walk():
        if isinstance(layer, Conv | Dense) and layer.is_trainable():
            weight = layer.weight.value
            if not weight.any():
                weight[...] = gaussian(weight.shape, rng)
    return network


def widen_network(network: Layer, factor: int) -> Layer:
    """An untrained copy of `network` with `factor` times as many hidden channels and units."""

    def list_leaves(config: Config) -> list[Config]:
        children = config.get("layers")
        return [config] if children is None else [c for x in children for c in list_leaves(x)]

    config = network.config()
    leaves = list_leaves(config)
    mixing = [index for index, leaf in enumerate(leaves) if "outputs" in leaf]
    if len(mixing) < 2:
        raise InputError("network must have at least two Dense or Conv layers to be widened")
    first, last = mixing[0], mixing[-1]
    leaves[first]["outputs"] *= factor
    leaves[last]["inputs"] *= factor
    for leaf in leaves[first + 1 : last]:
        leaf |= {key: factor * leaf[key] for key in leaf.keys() & {"inputs", "outputs", "channels"}}
    return build_layer(config)


def compute_outputs(network: Layer, x: Array) -> Array:
    """The network's inference outputs for any number of rows."""
    return np.concatenate([network.forward(x[rows]) for rows in iterate_chunks(x)])


def count_outputs(network: Layer, row_shape: Sequence[int]) -> int:
    """The width of the network's output. A network that does not fit the rows is an InputError."""
    try:
        shape = network.forward(np.zeros((1, *row_shape), np.float32)).shape
    except ValueError as error:
        message = f"network does not accept rows of shape {tuple(row_shape)} ({error})"
        raise InputError(f"{message}; check its layers' sizes, with channels last") from error
    if len(shape) != 2:
        raise InputError(
            f"network must output (rows, outputs), got {shape}; end it with Flatten and Dense"
        )
    return int(shape[1])


def count_weights(network: Layer) -> int:
    return sum(parameter.value.size for parameter in network.parameters().values())
