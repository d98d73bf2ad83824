"""A small builder of ONNX graphs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from ..arrays import Array

type Shape = Sequence[int | str | None]  # a name or None for a size that varies
type Operand = str | Array | np.generic  # a tensor's name, or a constant

_OPSET = 17
_IR_VERSION = 8  # the oldest that has that opset, so that older runtimes open the file


def _create_value_info(name: str, shape: Shape | None, dtype: DTypeLike) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, shape)


class Graph:
    """Nodes in the order that they are added; each call gives the name of its result."""

    def __init__(self) -> None:
        self._graph = onnx.GraphProto(name="slidewise")
        self._constant_names: dict[bytes, str] = {}
        self._opsets = {"": _OPSET}

    def input(self, name: str, shape: Shape, dtype: DTypeLike = np.float32) -> str:
        self._graph.input.append(_create_value_info(name, shape, dtype))
        return name

    def constant(self, value: Array | np.generic) -> str:
        """The name of a constant. Equal constants are stored once."""
        tensor = numpy_helper.from_array(np.asarray(value))
        key = tensor.SerializeToString()
        if key not in self._constant_names:
            tensor.name = self._constant_names[key] = f"c{len(self._constant_names)}"
            self._graph.initializer.append(tensor)
        return self._constant_names[key]

    def add(self, operator: str, *operands: Operand, domain: str = "", **attributes: Any) -> str:
        """Add a node with one output."""
        return self.add_many(operator, 1, *operands, domain=domain, **attributes)[0]

    def add_many(
        self, operator: str, count: int, *operands: Operand, domain: str = "", **attributes: Any
    ) -> list[str]:
        """Add a node with `count` outputs."""
        inputs = [x if isinstance(x, str) else self.constant(x) for x in operands]
        outputs = [f"t{len(self._graph.node)}.{index}" for index in range(count)]
        self._opsets.setdefault(domain, 1)
        node = helper.make_node(operator, inputs, outputs, domain=domain or None, **attributes)
        self._graph.node.append(node)
        return outputs

    def output(
        self, tensor: str, name: str, shape: Shape | None = None, dtype: DTypeLike = np.float32
    ) -> None:
        self._graph.node.append(helper.make_node("Identity", [tensor], [name]))
        self._graph.output.append(_create_value_info(name, shape, dtype))

    def to_bytes(self, metadata: dict[str, str] | None = None) -> bytes:
        model = helper.make_model(
            self._graph,
            ir_version=_IR_VERSION,
            producer_name="slidewise",
            opset_imports=[helper.make_opsetid(*opset) for opset in self._opsets.items()],
        )
        helper.set_model_props(model, metadata or {})
        serialised: bytes = model.SerializeToString()
        return serialised
