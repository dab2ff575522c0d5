"""An ONNX graph, built one step at a time. Import it only to export, as onnx is an extra."""

from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import compose, helper, numpy_helper

from fedskew_common import __version__
from fedskew_common.stats.scaling import Scaling

OPSET = 20
ML = "ai.onnx.ml"
ROWS = "rows"
_OWN = "fedskew/"


class Graph:
    """A value is its name. Wherever a step takes one, an array stands for a constant."""

    def __init__(self) -> None:
        self.opsets = {"": OPSET, ML: 3}
        self._graph = helper.make_graph([], "fedskew", [], [])
        self._numbers = count()

    @property
    def outputs(self) -> list[str]:
        return [output.name for output in self._graph.output]

    def input(self, name: str, dtype: DTypeLike, *shape: int) -> str:
        """`shape` is of one row."""
        self._graph.input.append(_declared(name, dtype, shape))
        return name

    def output(self, name: str, value: str, dtype: DTypeLike, *shape: int) -> None:
        self._graph.node.append(helper.make_node("Identity", [value], [name]))
        self._graph.output.append(_declared(name, dtype, shape))

    def step(self, operator: str, *inputs: Any, domain: str = "", **attributes: Any) -> str:
        """One of ONNX's operators, with one output. An attribute that is an array is a tensor."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        tensors = {
            key: numpy_helper.from_array(value)
            for key, value in attributes.items()
            if isinstance(value, np.ndarray)
        }
        output = self._name()
        node = helper.make_node(operator, names, [output], domain=domain, **attributes | tensors)
        self._graph.node.append(node)
        return output

    def cast(self, value: str, dtype: DTypeLike) -> str:
        return self.step("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def first_column(self, value: str) -> str:
        return self.step("Gather", value, np.int64(0), axis=1)

    def scaled(self, x: str, scaling: Scaling | None, features: int, dtype: DTypeLike) -> str:
        """A table's features in this type, with the numbers scaled and 0 for a missing one."""
        mean, deviation = np.zeros(features, dtype), np.ones(features, dtype)
        if scaling:
            mean[: len(scaling.mean)], deviation[: len(scaling.std)] = scaling.mean, scaling.std
        scaled = self.step("Div", self.step("Sub", self.cast(x, dtype), mean), deviation)
        return self.step("Where", self.step("IsNaN", x), np.zeros(1, dtype), scaled)

    def include(self, model: onnx.ModelProto, value: str) -> str:
        """Another model, with one input and one output, as a step."""
        inner = compose.add_prefix_graph(model.graph, f"{self._name()}/", inplace=True)
        self._graph.node.append(helper.make_node("Identity", [value], [inner.input[0].name]))
        self._graph.node.extend(inner.node)
        self._graph.initializer.extend(inner.initializer)
        return str(inner.output[0].name)

    def finished(self, description: str) -> bytes:
        opsets = [helper.make_opsetid(domain, version) for domain, version in self.opsets.items()]
        model = helper.make_model(
            self._graph,
            opset_imports=opsets,
            ir_version=helper.find_min_ir_version_for(opsets),  # So that older runtimes read it.
            producer_name="fedskew",
            producer_version=__version__,
            doc_string=description,
        )
        onnx.checker.check_model(model)
        return bytes(model.SerializeToString())

    def _constant(self, value: Any) -> str:
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value), self._name()))
        return str(self._graph.initializer[-1].name)

    def _name(self) -> str:
        return f"{_OWN}{next(self._numbers)}"


def _declared(name: str, dtype: DTypeLike, shape: tuple[int, ...]) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(object if dtype is str else dtype))
    return helper.make_tensor_value_info(name, kind, [ROWS, *shape])
