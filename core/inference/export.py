"""Each layer's ONNX form, in float32."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .. import layers
from ..errors import ModelError
from ..layers.normalisation import PIXEL_CENTRE
from .folding import fold_network
from .graph import Graph, Shape

_OUTPUT_RANKS: dict[type, int] = {
    layers.Branches: 3,
    layers.Flatten: 2,
    layers.GlobalAveragePool: 2,
}


def to_onnx(network: layers.Layer, input_shape: Shape, dtype: DTypeLike = np.float32) -> bytes:
    """The network's inference pass as a graph from `input` to `output`, batch norm folded in."""
    graph = Graph()
    x = graph.add("Cast", graph.input("input", input_shape, dtype), to=1)
    rank = len(input_shape)
    for _, layer in network.walk():
        rank = _OUTPUT_RANKS.get(type(layer), rank)
    graph.output(add_network(graph, network, x), "output", [None] * rank)
    return graph.to_bytes()


def add_network(graph: Graph, network: layers.Layer, x: str) -> str:
    """Add the network's inference pass over the float32 tensor `x` to a larger graph."""
    for layer in fold_network(network):
        x = _add_layer(graph, layer, x)
    return x


def describe_geometry(layer: layers.Conv) -> dict[str, Any]:
    """The attributes of the layer's ONNX node."""
    return {
        "kernel_shape": layer.size,
        "strides": [layer.stride] * 2,
        "dilations": layer.dilation,
        "pads": layer.padding * 2,
        "group": layer.inputs // layer.weight.value.shape[2],
    }


def add_depth_to_space(graph: Graph, layer: layers.DepthToSpace, x: str) -> str:
    # In (n, height, width, factor, rest), swapping two axes moves long runs of memory at once.
    f = layer.factor
    size = graph.add("Mul", graph.add("Shape", x, end=3), np.array([1, f, f]))
    rows = graph.add("Reshape", x, np.array([0, 0, 0, f, -1]))
    cells = graph.add("Transpose", rows, perm=[0, 1, 3, 2, 4])
    return graph.add("Reshape", cells, graph.add("Concat", size, np.array([-1]), axis=0))


def add_upsampling(graph: Graph, layer: layers.Upsample, x: str) -> str:
    scales = np.array([1, layer.factor, layer.factor, 1], np.float32)
    return graph.add(
        "Resize", x, "", scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )


def concatenate_cells(graph: Graph, tensors: Sequence[str]) -> str:
    """The result of `Branches`: (n, cells, channels) from tensors of shape (n, ..., channels)."""
    rows = []
    for x in tensors:
        shape = graph.add("Concat", np.array([0, -1]), graph.add("Shape", x, start=-1), axis=0)
        rows.append(graph.add("Reshape", x, shape))
    return graph.add("Concat", *rows, axis=1)


def _add_layer(graph: Graph, layer: layers.Layer, x: str) -> str:
    match layer:
        case layers.Dense():
            return graph.add("Add", graph.add("MatMul", x, layer.weight.value), layer.bias.value)
        case layers.Conv():
            weights = layer.weight.value.transpose(3, 2, 0, 1)
            # ONNX convolves channels-first; the runtime cancels the transposes between layers.
            x = graph.add("Transpose", x, perm=[0, 3, 1, 2])
            y = graph.add("Conv", x, weights, layer.bias.value, **describe_geometry(layer))
            return graph.add("Transpose", y, perm=[0, 2, 3, 1])
        case layers.DepthToSpace():
            return add_depth_to_space(graph, layer, x)
        case layers.Upsample():
            return add_upsampling(graph, layer, x)
        case layers.Branches():
            tensors = [x]
            for child, sources in zip(layer.layers, layer.sources, strict=True):
                total = reduce(partial(graph.add, "Add"), (tensors[i] for i in sources))
                tensors.append(add_network(graph, child, total))
            return concatenate_cells(graph, [tensors[index] for index in layer.results])
        case layers.BatchNorm():
            scale, shift = layer.compute_affine()
            return graph.add("Add", graph.add("Mul", x, scale), shift)
        case layers.Standardise():
            return graph.add("Div", graph.add("Sub", x, layer.mean), layer.deviation)
        case layers.CentrePixels():
            centre = np.float32(PIXEL_CENTRE)
            return graph.add("Div", graph.add("Sub", x, centre), centre)
        case layers.MaxPool() | layers.AveragePool():
            operator = "MaxPool" if isinstance(layer, layers.MaxPool) else "AveragePool"
            window, x = [layer.size] * 2, graph.add("Transpose", x, perm=[0, 3, 1, 2])
            y = graph.add(operator, x, kernel_shape=window, strides=window)
            return graph.add("Transpose", y, perm=[0, 2, 3, 1])
        case layers.GlobalAveragePool():
            return graph.add("ReduceMean", x, axes=[1, 2], keepdims=0)
        case layers.Flatten():
            return graph.add("Flatten", x)
        case layers.Dropout():
            return x
        case layers.ReLU():
            return graph.add("Relu", x)
        case layers.Sigmoid():
            return graph.add("Sigmoid", x)
        case layers.Residual():
            return graph.add("Add", x, add_network(graph, layers.Sequential(*layer.layers), x))
    raise ModelError(f"a {type(layer).__name__} layer has no ONNX form; run it with forward()")
