"""Writes an ONNX graph as one would write the computation: each call adds a node, and returns its output's name."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

FLOAT, INTEGER = TensorProto.FLOAT, TensorProto.INT64
_OPSET, _FILE_VERSION = 18, 8


class Graph:
    def __init__(self) -> None:
        self._inputs, self._nodes, self._constants = list[Any](), list[Any](), list[Any]()

    def input(self, name: str, dimensions: int, kind: int = FLOAT) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, kind, [None] * dimensions))
        return name

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        return self.several(1, operator, *inputs, **attributes)[0]

    def several(self, outputs: int, operator: str, *inputs: Any, **attributes: Any) -> list[str]:
        """Add a node with several outputs, and return their names. An input that is not a name becomes a constant."""
        names = [f"{operator}{len(self._nodes)}.{number}" for number in range(outputs)]
        given = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self._nodes.append(helper.make_node(operator, given, names, **attributes))
        return names

    def finish(self, outputs: Mapping[str, int], integers: Collection[str] = ()) -> Any:
        """The ONNX model. `outputs` maps each output's name to its number of dimensions."""
        described = [
            helper.make_tensor_value_info(name, INTEGER if name in integers else FLOAT, [None] * dimensions)
            for name, dimensions in outputs.items()
        ]
        graph = helper.make_graph(self._nodes, "m2scale", self._inputs, described, self._constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_FILE_VERSION)

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self._constants.append(numpy_helper.from_array(array, f"constant{len(self._constants)}"))
        return self._constants[-1].name
