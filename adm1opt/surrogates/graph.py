"""An ONNX graph as perceptrons and the arithmetic between them, which any back end can then run."""

import operator
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import onnx
from onnx import helper, numpy_helper

from adm1opt.arrays import Array
from adm1opt.dae.equations import NUMPY, Ops
from adm1opt.dae.perceptron import ACTIVATIONS, Layer, Perceptron

_FLOATS = (onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)  # the coarsest first
_BINARY = {"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Div": operator.truediv, "Pow": operator.pow}
_UNARY: dict[str, Callable[[Any, Ops], Any]] = {
    "Identity": lambda x, ops: x,
    "Neg": lambda x, ops: -x,
    "Exp": lambda x, ops: ops.exp(x),
    "Log": lambda x, ops: ops.log(x),
    "Sqrt": lambda x, ops: x**0.5,
    "Relu": lambda x, ops: ops.ramp(x),
    "Tanh": lambda x, ops: ops.tanh(x),
    "Sigmoid": lambda x, ops: (1 + ops.tanh(x / 2)) / 2,
    "Softplus": lambda x, ops: ops.log(1 + ops.exp(x)),
    "Flatten": lambda x, ops: x.reshape(len(x), -1),
}
_DENSE = ("Gemm", "MatMul")


class Backend(NamedTuple):
    """How to run a graph on one kind of array: a `perceptron`, a `constant`, and joining columns."""

    ops: Ops
    perceptron: Callable[[Perceptron, Any], Any]
    constant: Callable[[Array], Any] = np.asarray
    joined: Callable[[list[Any]], Any] = np.hstack


ON_NUMPY = Backend(NUMPY, Perceptron.__call__)


class _Step(NamedTuple):
    """`action` is an operator's name, a perceptron, or the columns to gather."""

    action: Any
    inputs: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Graph:
    """From rows of all inputs side by side to rows of all outputs.

    Attributes:
        inputs: each input tensor's shape without its rows: () or (columns,).
        steps: by the tensor that each gives, in order.
    """

    inputs: dict[str, tuple[int, ...]]
    constants: dict[str, Array]
    steps: dict[str, _Step]
    outputs: tuple[str, ...]
    uses: Counter[str]

    @classmethod
    def of(cls, model: onnx.ModelProto) -> Self:
        """Raises `ValueError` for what cannot be embedded."""
        graph = model.graph
        constants = {own.name: _array(own) for own in graph.initializer}
        for port in (*graph.input, *graph.output):
            if port.name not in constants and port.type.tensor_type.elem_type not in _FLOATS:
                raise ValueError(f"{port.name!r:.60} should be a tensor of float16, float32 or float64")
        inputs = {own.name: _columns(own) for own in graph.input if own.name not in constants}
        outputs = tuple(own.name for own in graph.output)
        uses = Counter([*(name for node in graph.node for name in node.input), *outputs])
        found = cls(inputs, constants, {}, outputs, uses)
        for node in graph.node:
            found._add(node, {own.name: helper.get_attribute_value(own) for own in node.attribute})
        found._check_rows()
        return found

    @property
    def width(self) -> int:
        """The number of input columns."""
        return sum(int(np.prod(shape)) for shape in self.inputs.values())

    @property
    def perceptrons(self) -> list[Perceptron]:
        return [step.action for step in self.steps.values() if isinstance(step.action, Perceptron)]

    def split(self, x: Any) -> dict[str, Any]:
        """The input tensors."""
        ends = np.cumsum([int(np.prod(shape)) for shape in self.inputs.values()]).tolist()
        pairs = zip(self.inputs.items(), ends, strict=True)
        return {name: x[:, end - shape[0] : end] if shape else x[:, end - 1] for (name, shape), end in pairs}

    def __call__(self, x: Any, backend: Backend = ON_NUMPY) -> Any:
        values, ops = self.split(x), backend.ops
        for name, (action, inputs) in self.steps.items():
            given = [values[own] if own in values else backend.constant(self.constants[own]) for own in inputs]
            if isinstance(action, Perceptron):
                result = backend.perceptron(action, given[0])
            elif not isinstance(action, str):
                result = given[0][:, action]
            elif action == "Concat":
                result = backend.joined(given)
            else:
                result = _BINARY[action](*given) if action in _BINARY else _UNARY[action](given[0], ops)
            values[name] = ops.share(name, result) if self.uses[name] > 1 else result
        return backend.joined([values[name].reshape(len(x), -1) for name in self.outputs])

    def _check_rows(self) -> None:
        """Refuse a graph in which a row of outputs is not a function of the same row of inputs alone."""
        if constant := [name for name in self.outputs if name in self.constants]:
            raise ValueError(f"its output {constant[0]!r:.60} depends on no input")
        x = np.random.default_rng(0).uniform(0.5, 1.5, (3, self.width))
        try:
            with np.errstate(all="ignore"):
                together = self(x)
                apart = np.vstack([self(row[None]) for row in x])
        except (IndexError, ValueError) as error:
            raise ValueError(f"cannot be run on rows of inputs: {error}") from error
        if together.shape != apart.shape or not np.allclose(together, apart, equal_nan=True):
            raise ValueError("mixes the rows of its inputs; each row of outputs should follow from one row of inputs")

    def _add(self, node: Any, attributes: dict[str, Any]) -> None:
        kind, inputs, name = node.op_type, tuple(filter(None, node.input)), node.output[0]
        fixed = [self.constants.get(own) for own in inputs]
        varying = [own for own in inputs if own not in self.constants]
        if node.domain not in ("", "ai.onnx"):
            raise _unreadable(f"{node.domain}.{kind}")
        if kind == "Constant" and "value" in attributes:
            self.constants[name] = _array(attributes["value"])
        elif kind in ("Identity", "Transpose") and not varying:
            axes = attributes.get("perm") if kind == "Transpose" else range(self.constants[inputs[0]].ndim)
            self.constants[name] = np.transpose(self.constants[inputs[0]], axes and tuple(axes))
        elif not varying:
            raise _unreadable(f"{kind} on constants alone")
        elif kind in _DENSE and varying == [inputs[0]] and not attributes.get("transA"):
            self._add_dense(name, inputs, attributes)
        elif len(varying) == 1 and (before := self._ending(varying[0])) and (last := _merged(before[-1], kind, fixed)):
            self._replace(name, varying[0], (*before[:-1], last), True)
        elif kind == "Gather" and attributes.get("axis") in (1, -1) and fixed[1] is not None:
            self.steps[name] = _Step(fixed[1].tolist(), inputs[:1])
        elif kind == "Cast" and attributes["to"] in _FLOATS:
            self.steps[name] = _Step("Identity", inputs)
        elif (kind in _BINARY or kind in _UNARY or kind == "Concat") and attributes.get("axis", 1) in (1, -1):
            self.steps[name] = _Step(kind, inputs)
        else:
            raise _unreadable(kind)

    def _add_dense(self, name: str, inputs: tuple[str, ...], attributes: dict[str, Any]) -> None:
        weights, *bias = (self.constants[tensor] for tensor in inputs[1:])
        if weights.ndim > 2:
            raise _unreadable(f"MatMul with weights of the shape {weights.shape}")
        before = self._ending(inputs[0])
        layers = (*before, _layer([weights.reshape(len(weights), -1), *bias], attributes))
        if weights.ndim == 2:
            self._replace(name, inputs[0], layers, bool(before))
        else:
            # The product with a vector is that with a one-column matrix, without the axis of the columns.
            column = f"{name} as a column"
            self._replace(column, inputs[0], layers, bool(before))
            self.steps[name] = _Step(0, (column,))

    def _ending(self, tensor: str) -> tuple[Layer, ...]:
        """The layers that end in a tensor, if nothing else needs it."""
        step = self.steps.get(tensor)
        return step.action.layers if step and isinstance(step.action, Perceptron) and self.uses[tensor] == 1 else ()

    def _replace(self, name: str, tensor: str, layers: tuple[Layer, ...], continued: bool) -> None:
        self.steps[name] = _Step(Perceptron(layers), self.steps.pop(tensor).inputs if continued else (tensor,))


def find_precision(model: onnx.ModelProto) -> Any:
    """Give the NumPy type of the coarsest floats that a file computes in."""
    graph = model.graph
    kinds = {port.type.tensor_type.elem_type for port in (*graph.input, *graph.output)}
    kinds |= {helper.get_node_attr_value(node, "to") for node in graph.node if node.op_type == "Cast"}
    return helper.tensor_dtype_to_np_dtype(next(kind for kind in _FLOATS if kind in kinds)).type


def _unreadable(kind: str) -> ValueError:
    return ValueError(
        f"has the operator {kind}, which cannot be embedded through OMLT. "
        "Use dense layers with Tanh, Sigmoid, Softplus or Relu, and in torch export with dynamo=False"
    )


def _array(tensor: Any) -> Array:
    array = numpy_helper.to_array(tensor)
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise ValueError(f"has weights that are not finite, in {tensor.name!r:.60}")
    return array.astype(float) if array.dtype.kind == "f" else array


def _columns(port: Any) -> tuple[int, ...]:
    shape = tuple(own.dim_value for own in port.type.tensor_type.shape.dim)
    if len(shape) not in (1, 2) or 0 in shape[1:] or (len(shape) == 1 and shape[0] > 1):
        raise ValueError(f"its input {port.name!r:.60} should have the shape (rows, columns), not {shape}")
    return shape[1:]


def _layer(constants: Sequence[Array], attributes: dict[str, Any]) -> Layer:
    weights, bias = (*constants, np.zeros(1))[:2]
    weights = attributes.get("alpha", 1.0) * (weights.T if attributes.get("transB") else weights)
    return Layer(weights, np.broadcast_to(attributes.get("beta", 1.0) * bias.ravel(), weights.shape[1]))


def _merged(layer: Layer, kind: str, fixed: Sequence[Array | None]) -> Layer | None:
    """A linear layer with a bias or an activation that follows it."""
    if layer.activation != "linear":
        return None
    if kind == "Add":
        (bias,) = (constant for constant in fixed if constant is not None)
        fits = bias.size == 1 or bias.shape in (layer.bias.shape, (1, *layer.bias.shape))
        return layer._replace(bias=layer.bias + bias.ravel()) if fits else None
    return layer._replace(activation=kind.lower()) if kind.lower() in ACTIVATIONS else None
