"""Merging batch norm into the layer before it, so that it costs nothing at inference."""

import copy

import numpy as np

from ..layers import BatchNorm, Branches, Conv, Dense, Layer, ReLU, Sequential


def fold_network(network: Layer) -> list[Layer]:
    """A float32 copy of the network as a flat list of layers, with the same inference result.

    Each `Conv` in it has a bias, and no `BatchNorm` has a ReLU.
    """
    match network:
        case Branches():
            branches = (Sequential(*fold_network(child)) for child in network.layers)
            return [Branches(*branches, sources=network.sources)]
        case Sequential():
            layers = _fold_sequence(network)
            return layers if type(network) is Sequential else [type(network)(*layers)]
        case BatchNorm(relu=True):
            return [_copy_layer(network, relu=False), ReLU()]
        case Conv():
            return [_copy_layer(network, use_bias=True)]
    return [_copy_layer(network)]


def _copy_layer(layer: Layer, **changes: object) -> Layer:
    if not layer.state():
        return copy.copy(layer)
    result = type(layer)(**{key: getattr(layer, key) for key in layer.arguments} | changes)
    result.load_state(result.state() | layer.state())
    return result.astype(np.float32)


def _fold_sequence(sequence: Sequential) -> list[Layer]:
    layers: list[Layer] = []
    for layer in (part for child in sequence.layers for part in fold_network(child)):
        previous = layers[-1] if layers else None
        if isinstance(layer, BatchNorm) and isinstance(previous, Conv | Dense):
            scale, shift = layer.compute_affine()
            previous.weight.value *= scale
            previous.bias.value = previous.bias.value * scale + shift
        else:
            layers.append(layer)
    return layers
