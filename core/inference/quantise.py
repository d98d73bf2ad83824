"""The 8-bit form of a convolutional network over pixels.

A tensor of bytes q stands for gains * scale * (q - zero), with a gain for each channel. The runtime
knows only `scale`; the gains are folded into the weights on both sides of the tensor, so that every
channel uses most of the 8 bits. Weights use 7 bits, because a CPU without VNNI adds pairs of byte
products in 16 bits, which full weights overflow.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from .. import layers
from ..arrays import Array
from ..errors import ModelError
from ..layers.normalisation import PIXEL_CENTRE
from .export import (
    add_depth_to_space,
    add_network,
    add_upsampling,
    concatenate_cells,
    describe_geometry,
)
from .folding import fold_network
from .graph import Graph

WEIGHT_LIMIT = 64  # 2 * 255 * 64 < 2 ** 15
_DEPTHWISE_LIMIT = 127  # depthwise kernels widen each product before they add it
_CLIPPED_FRACTION = 1e-4  # of a tensor's values, at each end of its range
# ONNX Runtime's own operators take channels last. Rewriting standard ones would slow every start.
_RUNTIME_DOMAIN = "com.microsoft"
_CHANNEL_MULTIPLE = 4  # the runtime's fastest kernel needs a multiple of this many input channels
_MIN_GAIN = 1 / 4  # a channel that the examples barely activate keeps room for other images


def quantise_weights(weights: Array, limit: int = WEIGHT_LIMIT) -> tuple[Array, Array]:
    """int8 weights from -limit to limit, and a float32 scale for each output (the last axis)."""
    largest = np.abs(weights).reshape(-1, weights.shape[-1]).max(axis=0)
    scales = (np.maximum(largest, 1e-6) / limit).astype(np.float32)
    return np.rint(weights / scales).astype(np.int8), scales


@dataclass(frozen=True)
class _Tensor:
    """A quantised tensor of the graph, and its float values on the example images."""

    name: str
    scale: np.float32
    zero: np.uint8
    gains: Array
    examples: Array

    def dequantise(self, graph: Graph) -> str:
        """The tensor in float32, still divided by its gains."""
        return graph.add("DequantizeLinear", self.name, self.scale, self.zero)


def add_quantised_network(graph: Graph, network: layers.Layer, pixels: str, examples: Array) -> str:
    """Add `network` over the uint8 tensor `pixels`, with each range measured on `examples`.

    The last convolution before each result stays in float32, so that the results are not rounded.
    If the examples' width is a multiple of 4, so must every input's be.
    """
    first, *others = fold_network(network)
    if not isinstance(first, layers.CentrePixels):
        raise ModelError("only a network that starts with CentrePixels has an 8-bit form")
    # Centring is free: bytes with this scale and zero point already mean (x - 128) / 128.
    scale, zero = np.float32(1 / PIXEL_CENTRE), np.uint8(PIXEL_CENTRE)
    x = _Tensor(pixels, scale, zero, np.ones(examples.shape[3]), first.forward(examples))
    return _Quantiser(graph).add_results(others, x)


class _Quantiser:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def add_results(self, sequence: Sequence[layers.Layer], x: _Tensor) -> str:
        """Add layers that end in a `Conv` or `Branches`, and return the float32 result."""
        match sequence:
            case [*body, layers.Branches() as branches]:
                return self._add_branches(branches, self._add_layers(body, x))
            case [*body, layers.Conv() as head]:
                x = self._add_layers(body, x)
                head.weight.value = _absorb_gains(head, x.gains).astype(np.float32)
                if not head.geometry.is_pointwise:
                    return add_network(self.graph, head, x.dequantise(self.graph))
                y = self.graph.add("MatMul", x.dequantise(self.graph), head.weight.value[0, 0])
                return self.graph.add("Add", y, head.bias.value)
        raise ModelError("only a network that ends in a convolution has an 8-bit form")

    def _add_branches(self, branches: layers.Branches, x: _Tensor) -> str:
        tensors, results = {0: x}, []
        for index, (child, sources) in enumerate(
            zip(branches.layers, branches.sources, strict=True), 1
        ):
            x, sequence = reduce(self._add_sum, (tensors[i] for i in sources)), fold_network(child)
            if index in branches.results:
                results.append(self.add_results(sequence, x))
            else:
                # Tensors that are added must have equal gains.
                joined = any(index in s and len(s) > 1 for s in branches.sources)
                tensors[index] = self._add_layers(sequence, x, np.ones(1) if joined else None)
        return concatenate_cells(self.graph, results)

    def _add_layers(
        self, sequence: Sequence[layers.Layer], x: _Tensor, gains: Array | None = None
    ) -> _Tensor:
        """`gains` are those that the result must have; None leaves them to be measured."""
        match sequence:
            case []:
                return x
            case [*body, layers.Conv() as conv, layers.ReLU() as relu]:
                # A range that starts at zero clips negative values, which is all that ReLU does.
                x = self._add_layers(body, x)
                return self._add_conv(conv, x, relu.forward(conv.forward(x.examples)), gains)
            case [*body, layers.Conv() as conv]:
                x = self._add_layers(body, x)
                return self._add_conv(conv, x, conv.forward(x.examples), gains)
            case [*body, layers.Upsample() as upsample]:
                x = self._add_layers(body, x, gains)
                name = add_upsampling(self.graph, upsample, x.name)
                return replace(x, name=name, examples=upsample.forward(x.examples))
            case [*body, layers.DepthToSpace() as shuffle]:
                x = self._add_layers(body, x, np.ones(1))
                name = add_depth_to_space(self.graph, shuffle, x.name)
                return replace(x, name=name, examples=shuffle.forward(x.examples))
            case [*body, layers.Residual() as residual]:
                x = self._add_layers(body, x, np.ones(1))
                return self._add_sum(x, self._add_layers(residual.layers, x, x.gains))
        raise ModelError(f"a {type(sequence[-1]).__name__} layer has no 8-bit form here")

    def _add_sum(self, a: _Tensor, b: _Tensor) -> _Tensor:
        if not np.all(a.gains == b.gains):
            raise ModelError("a sum has an 8-bit form only if a convolution produces each term")
        y = _measure_tensor(a.examples + b.examples, a.gains)
        operands = a.name, a.scale, a.zero, b.name, b.scale, b.zero, y.scale, y.zero
        return replace(y, name=self.graph.add("QLinearAdd", *operands, domain=_RUNTIME_DOMAIN))

    def _add_conv(
        self, conv: layers.Conv, x: _Tensor, outputs: Array, gains: Array | None
    ) -> _Tensor:
        y = _measure_tensor(outputs, gains)
        depthwise = isinstance(conv, layers.DepthwiseConv)
        exact = _absorb_gains(conv, x.gains) / y.gains
        weights, scales = quantise_weights(exact, _DEPTHWISE_LIMIT if depthwise else WEIGHT_LIMIT)
        # Rounding the weights shifts each output's mean; the bias corrects that.
        error = (exact - weights * scales).sum(axis=(0, 1))
        means = x.examples.mean(axis=(0, 1, 2), dtype=np.float64) / x.gains
        bias = conv.bias.value / y.gains + (means * error[0] if depthwise else means @ error)
        integer_bias = np.rint(bias / (scales * x.scale)).clip(-(2**30), 2**30).astype(np.int32)
        geometry, source, repeats = describe_geometry(conv), x.name, 1
        if is_packed := _can_pack_columns(conv, x):
            weights, geometry = _pack_columns(conv, weights)
            repeats = weights.shape[3] // conv.outputs
            source = self.graph.add("Reshape", source, np.array([0, 0, -1, weights.shape[2]]))
        name = self.graph.add(
            "QLinearConv",
            *(source, x.scale, x.zero),
            weights.transpose(3, 2, 0, 1),
            *(np.tile(scales, repeats), np.zeros(weights.shape[3], np.int8)),
            *(y.scale, y.zero, np.tile(integer_bias, repeats)),
            domain=_RUNTIME_DOMAIN,
            channels_last=1,
            **geometry,
        )
        if is_packed:
            name = self.graph.add("Reshape", name, np.array([0, 0, -1, conv.outputs]))
        return replace(y, name=name)


def _can_pack_columns(conv: layers.Conv, x: _Tensor) -> bool:
    """Whether `conv` reads RGB pixels, and each group of columns gives whole output cells."""
    width, stride = x.examples.shape[2], conv.stride
    keeps_width = conv.geometry.get_output_size(width, width)[1] * stride == width
    fits_groups = _CHANNEL_MULTIPLE % stride == 0 == width % _CHANNEL_MULTIPLE
    return (
        conv.weight.value.shape[2] == 3 and conv.dilation == (1, 1) and keeps_width and fits_groups
    )


def _pack_columns(conv: layers.Conv, weights: Array) -> tuple[Array, dict[str, Any]]:
    """The same convolution, on a grid whose cells each hold four adjacent columns."""
    (height, width, inputs, outputs), count = weights.shape, _CHANNEL_MULTIPLE
    top, padding = conv.padding
    left, right = -(-padding // count), (count - conv.stride + width - padding - 1) // count
    packed = np.zeros((height, (left + 1 + right) * count, inputs, count // conv.stride, outputs))
    for cell in range(count // conv.stride):
        start = left * count - padding + cell * conv.stride
        packed[:, start : start + width, :, cell] = weights
    packed = packed.reshape(height, left + 1 + right, count * inputs, -1).astype(weights.dtype)
    return packed, {"strides": [conv.stride, 1], "pads": [top, left, top, right]}


def _absorb_gains(conv: layers.Conv, gains: Array) -> Array:
    """The weights for an input that is divided by `gains`."""
    return conv.weight.value * (gains if isinstance(conv, layers.DepthwiseConv) else gains[:, None])


def _measure_tensor(examples: Array, gains: Array | None) -> _Tensor:
    """A tensor, not yet named, whose range covers the examples."""
    rows = examples.reshape(-1, examples.shape[-1])
    if gains is None:
        peaks = np.maximum(rows.max(axis=0), -rows.min(axis=0)) + 1e-6
        # The square root shares the imbalance between the tensor and the next layer's weights.
        gains = np.sqrt(np.maximum(peaks / peaks.max(), _MIN_GAIN))
    low, high = np.quantile(
        rows / gains.astype(rows.dtype),
        [_CLIPPED_FRACTION, 1 - _CLIPPED_FRACTION],
        overwrite_input=True,
    )
    low, high = min(float(low), 0), max(float(high), 1e-6)
    scale = (high - low) / 255
    return _Tensor("", np.float32(scale), np.uint8(round(-low / scale)), gains, examples)
