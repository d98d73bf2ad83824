"""From a network in training to a model that the scanner can run, and back."""

from slidewise.core.arrays import Array
from slidewise.core.inference.export import to_onnx
from slidewise.core.inference.graph import Graph
from slidewise.core.inference.quantise import add_quantised_network
from slidewise.core.layers import BatchNorm, Layer, build_layer

from .model import Model
from .window import Window


def compile_model(network: Layer, window: Window, examples: Array | None = None) -> Model:
    """A deep network runs at 8 bits if there are `examples`, images to measure its ranges on."""
    weights = {name: array.copy() for name, array in network.state().items()}
    if examples is None or not any(isinstance(layer, BatchNorm) for _, layer in network.walk()):
        dtype = "uint8" if window.features == "pixels" else "float32"
        return Model(window, network.config(), weights, to_onnx(network, [None] * 4, dtype))
    graph = Graph()
    pixels = graph.input("input", [None, None, None, 3], "uint8")
    graph.output(add_quantised_network(graph, network, pixels, examples), "output")
    return Model(window, network.config(), weights, graph.to_bytes())


def build_network(model: Model) -> Layer:
    network = build_layer(model.network)
    network.load_state(model.weights)
    return network
