"""Equations and networks written as an ONNX graph, in float64, with one value a row in each input and output."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from adm1opt.dae.equations import NUMPY, Ops, Scalar
from adm1opt.dae.perceptron import Perceptron

_OPSET, _IR = 17, 8  # old enough for every runtime in use


def _binary(operator: str, swapped: bool = False) -> Callable[["Tensor", Scalar], "Tensor"]:
    return lambda own, other: Tensor(operator, *((other, own) if swapped else (own, other)))


class Tensor:
    """The result of an ONNX operator on tensors and constants. One without arguments is the input of that name."""

    __array_ufunc__ = None  # so that a NumPy number on the left leaves the arithmetic to this class

    def __init__(self, operator: str, *arguments: Any, **attributes: Any) -> None:
        self.operator, self.arguments, self.attributes = operator, arguments, attributes

    __add__, __sub__, __mul__, __truediv__, __pow__ = map(_binary, ("Add", "Sub", "Mul", "Div", "Pow"))
    __radd__, __rsub__, __rmul__, __rtruediv__, __rpow__ = (
        _binary(op, True) for op in ("Add", "Sub", "Mul", "Div", "Pow")
    )

    def __neg__(self) -> "Tensor":
        return Tensor("Neg", self)


def _unary(name: str) -> Callable[[Scalar], Scalar]:
    operator = "Relu" if name == "ramp" else name.title()
    return lambda x: Tensor(operator, x) if isinstance(x, Tensor) else float(getattr(NUMPY, name)(x))


ONNX = Ops(_unary("exp"), _unary("log"), _unary("ramp"), _unary("tanh"))


def through(network: Perceptron, inputs: Sequence[Tensor]) -> list[Any]:
    """A network's outputs."""
    x = Tensor("Concat", *(Tensor("Flatten", own, axis=1) for own in inputs), axis=1)
    for weights, bias, activation in network.layers:
        x = Tensor("Gemm", x, weights, bias)
        x = x if activation == "linear" else Tensor(activation.title(), x)
    return [Tensor("Gather", x, np.array(j, dtype=np.int64), axis=1) for j in range(len(bias))]


def written(inputs: Sequence[str], outputs: Mapping[str, Scalar]) -> onnx.ModelProto:
    """With only the operations that the outputs need."""
    nodes: list[Any] = []
    constants: list[Any] = []
    names: dict[int, str] = {}

    def named(item: Any) -> str:
        if not isinstance(item, Tensor):
            array = item if isinstance(item, np.ndarray) else np.array(item, dtype=float)
            constants.append(numpy_helper.from_array(array, f"/constant{len(constants)}"))
            return str(constants[-1].name)
        if item.arguments and id(item) not in names:
            arguments = [named(own) for own in item.arguments]
            name = names[id(item)] = f"/{item.operator}{len(nodes)}"
            nodes.append(helper.make_node(item.operator, arguments, [name], name, **item.attributes))
        return names.get(id(item), item.operator)

    rows = {name: own if isinstance(own, Tensor) else 0 * Tensor(inputs[0]) + own for name, own in outputs.items()}
    for name, own in rows.items():
        nodes.append(helper.make_node("Identity", [named(own)], [name]))
    ports = (
        [helper.make_tensor_value_info(n, onnx.TensorProto.DOUBLE, ["rows"]) for n in own] for own in (inputs, rows)
    )
    graph = helper.make_graph(nodes, "adm1opt", *ports, constants)
    return helper.make_model(
        graph, producer_name="adm1opt", ir_version=_IR, opset_imports=[helper.make_opsetid("", _OPSET)]
    )
