"""A BERT checkpoint as an ONNX graph, built from its safetensors weights without PyTorch.

The graph takes `ids` and `segments`, both (batch, tokens), and has no mask: pairs are run one at
a time, so nothing is padded, and a pair's 8-bit score does not depend on its neighbours.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from slidewise.core.arrays import Array
from slidewise.core.errors import ModelError
from slidewise.core.inference.graph import Graph

_FUSED = {"DynamicQuantizeMatMul", "MultiHeadAttention", "Gelu"}  # ONNX Runtime's own operators
_WEIGHT_LEVELS = 63  # 7 bits: 8 would saturate the 16-bit sums of CPUs without VNNI


def build_bert_graph(directory: Path, quantise: bool = True) -> bytes:
    """The graph of a cross-encoder, which gives one logit a pair."""
    config = json.loads((directory / "config.json").read_bytes())
    if (config.get("model_type"), config.get("hidden_act")) != ("bert", "gelu"):
        raise ModelError(f"{directory} must hold a BERT model with GELU; see its config.json")
    weights = {
        name.removeprefix("bert."): array.astype(np.float32)
        for name, array in load_file(directory / "model.safetensors").items()
    }
    bert = _Bert(weights, config, quantise)
    states = bert.add_embeddings()
    *earlier, last = (f"encoder.layer.{n}" for n in range(config["num_hidden_layers"]))
    for layer in earlier:
        states = bert.add_layer(layer, states, bert.add_attention(layer, states))
    first = bert.add_node("Gather", states, np.array([0]), axis=1)  # (batch, 1, width)
    first = bert.add_layer(last, first, bert.attend_from_first(last, first, states))
    pooled = bert.add_node("Tanh", bert.add_dense("pooler.dense", first))
    return bert.finish(bert.add_node("Flatten", bert.add_dense("classifier", pooled, exact=True)))


class _Bert:
    def __init__(self, weights: dict[str, Array], config: dict[str, Any], quantise: bool) -> None:
        self.weights, self.quantise = weights, quantise
        self.heads: int = config["num_attention_heads"]
        self.width: int = config["hidden_size"]
        self.epsilon: float = config["layer_norm_eps"]
        self.graph = Graph()
        for name in "ids", "segments":
            self.graph.input(name, ["batch", "tokens"], np.int64)

    def add_node(self, operator: str, *inputs: str | Array, **attributes: Any) -> str:
        domain = "com.microsoft" if operator in _FUSED else ""
        return self.graph.add(operator, *inputs, domain=domain, **attributes)

    def add_embeddings(self) -> str:
        words, segments, positions = (
            self.weights[f"embeddings.{kind}_embeddings.weight"]
            for kind in ("word", "token_type", "position")
        )
        length = self.add_node("Shape", "ids", start=1)
        positioned = self.add_node(
            "Add",
            self.add_node("Gather", segments, "segments"),
            self.add_node("Slice", positions, np.array([0]), length),
        )
        return self.add_layer_norm("embeddings", self.add_node("Gather", words, "ids"), positioned)

    def add_dense(self, name: str, x: str, exact: bool = False) -> str:
        weight, bias = self.weights[f"{name}.weight"].T, self.weights[f"{name}.bias"]
        if exact or not self.quantise:
            return self.add_node("Add", self.add_node("MatMul", x, weight), bias)
        scale = np.maximum(np.abs(weight).max(axis=0), 1e-12) / _WEIGHT_LEVELS
        levels = np.rint(weight / scale).astype(np.int8)
        return self.add_node("DynamicQuantizeMatMul", x, levels, scale, "", bias)

    def add_layer_norm(self, name: str, x: str, skip: str) -> str:
        gamma, beta = (self.weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        total = self.add_node("Add", x, skip)
        return self.add_node("LayerNormalization", total, gamma, beta, epsilon=self.epsilon)

    def add_attention(self, layer: str, x: str) -> str:
        parts = (
            self.add_dense(f"{layer}.attention.self.{p}", x) for p in ("query", "key", "value")
        )
        return self.add_node("MultiHeadAttention", *parts, num_heads=self.heads)

    def attend_from_first(self, layer: str, first: str, x: str) -> str:
        """Attention for the first token alone, the only one that the classifier reads.

        With one query, q·(Wx) = (qW)·x and Σp(Vx) = V(Σpx), so no token needs a key or a value.
        The key's bias moves all of a head's scores alike, and drops out of the softmax.
        """
        prefix = f"{layer}.attention.self"
        size = self.width // self.heads
        keys = self.weights[f"{prefix}.key.weight"].reshape(self.heads, size, -1) / size**0.5
        values = self.weights[f"{prefix}.value.weight"].reshape(self.heads, size, -1)

        def reshape(name: str, *shape: int) -> str:
            return self.add_node("Reshape", name, np.array([0, *shape]))

        query = reshape(self.add_dense(f"{prefix}.query", first), self.heads, 1, size)
        probes = reshape(self.add_node("MatMul", query, keys), self.heads, self.width)
        scores = self.add_node("MatMul", probes, self.add_node("Transpose", x, perm=[0, 2, 1]))
        mixed = self.add_node(
            "MatMul", self.add_node("Softmax", scores), x
        )  # (batch, heads, width)
        heads = self.add_node(
            "MatMul", reshape(mixed, self.heads, 1, -1), values.transpose(0, 2, 1)
        )
        return self.add_node("Add", reshape(heads, 1, -1), self.weights[f"{prefix}.value.bias"])

    def add_layer(self, name: str, x: str, attended: str) -> str:
        attention = f"{name}.attention.output"
        x = self.add_layer_norm(attention, self.add_dense(f"{attention}.dense", attended), x)
        inner = self.add_node("Gelu", self.add_dense(f"{name}.intermediate.dense", x))
        return self.add_layer_norm(
            f"{name}.output", self.add_dense(f"{name}.output.dense", inner), x
        )

    def finish(self, output: str) -> bytes:
        self.graph.output(output, "scores")
        return self.graph.to_bytes()
