"""Reading an ONNX graph as perceptrons and the arithmetic between them, which any back end can then run."""

import math
import operator
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from adm1opt.arrays import Array, Float
from adm1opt.dae.equations import NUMPY, Ops
from adm1opt.dae.perceptron import ACTIVATIONS, Layer, Perceptron

_FLOATS = (onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)  # The coarsest comes first.
_BINARY = {"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Div": operator.truediv, "Pow": operator.pow}
_UNARY: dict[str, Callable[[Any, Ops], Any]] = {
    "Identity": lambda x, ops: x,
    "Neg": lambda x, ops: -x,
    "Exp": lambda x, ops: ops.exp(x),
    "Log": lambda x, ops: ops.log(x),
    "Sqrt": lambda x, ops: x**0.5,
    "Flatten": lambda x, ops: x.reshape(len(x), -1),
    **{name.title(): activation for name, activation in ACTIVATIONS.items()},
}


class Backend(NamedTuple):
    """How to run a graph on one kind of array. The defaults are NumPy's.

    Attributes:
        ops: the elementwise functions.
        run: applies a perceptron to rows.
        convert: makes a constant such an array.
        hstack: joins columns.
    """

    ops: Ops = NUMPY
    run: Callable[[Perceptron, Any], Any] = Perceptron.__call__
    convert: Callable[[Float[Array, "..."]], Any] = np.asarray
    hstack: Callable[[list[Any]], Any] = np.hstack


_NUMPY_BACKEND = Backend()


class _Operation(NamedTuple):
    """One step of a graph. Its `action` is an operator's name, a perceptron, or the columns to gather."""

    action: Any
    inputs: tuple[str, ...]


class Graph:
    """A function from rows of all inputs side by side to rows of all outputs.

    Attributes:
        inputs: each input tensor's shape without its rows, which is () or (columns,).
        shape: the numbers of input and of output columns.
        precision: the NumPy type of the coarsest floats that the file computes in.

    Raises:
        ValueError: if the graph cannot be embedded.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        graph = model.graph
        self._constants = {tensor.name: _read_array(tensor) for tensor in graph.initializer}
        ports = [port for port in (*graph.input, *graph.output) if port.name not in self._constants]
        if wrong := [port.name for port in ports if port.type.tensor_type.elem_type not in _FLOATS]:
            raise ValueError(f"{wrong[0]!r:.60} should be a tensor of float16, float32 or float64")
        self.inputs = {port.name: _read_shape(port) for port in graph.input if port.name not in self._constants}
        self._outputs = [port.name for port in graph.output]
        self._uses = Counter([name for node in graph.node for name in node.input] + self._outputs)
        self._operations: dict[str, _Operation] = {}  # By the tensor that each gives, in the order in which they run.
        for node in graph.node:
            self._add(node)
        self.shape = self._check_rows()
        kinds = {port.type.tensor_type.elem_type for port in ports}
        kinds |= {helper.get_node_attr_value(node, "to") for node in graph.node if node.op_type == "Cast"}
        self.precision = helper.tensor_dtype_to_np_dtype(min(kinds, key=_FLOATS.index)).type

    @property
    def has_relu(self) -> bool:
        """Whether any layer has Relu units."""
        networks = [action for action, _ in self._operations.values() if isinstance(action, Perceptron)]
        return any(layer.activation == "relu" for network in networks for layer in network.layers)

    def split(self, x: Any) -> dict[str, Any]:
        """Return the input tensors, from rows of all inputs."""
        tensors = {}
        for name, shape in self.inputs.items():
            tensors[name] = x[:, : shape[0]] if shape else x[:, 0]
            x = x[:, math.prod(shape) :]
        return tensors

    def __call__(self, x: Any, backend: Backend = _NUMPY_BACKEND) -> Any:
        """Return the rows of outputs for rows of inputs."""
        values = self.split(x)
        for name, (action, inputs) in self._operations.items():
            given = [values[key] if key in values else backend.convert(self._constants[key]) for key in inputs]
            if isinstance(action, Perceptron):
                result = backend.run(action, given[0])
            elif not isinstance(action, str):
                result = given[0][:, action]
            elif action == "Concat":
                result = backend.hstack(given)
            else:
                result = _BINARY[action](*given) if action in _BINARY else _UNARY[action](given[0], backend.ops)
            values[name] = backend.ops.share(name, result) if self._uses[name] > 1 else result
        return backend.hstack([values[name].reshape(len(x), -1) for name in self._outputs])

    @np.errstate(all="ignore")
    def _check_rows(self) -> tuple[int, int]:
        """Check that each row of outputs follows from its own row of inputs alone, and return the widths of both."""
        if constant := [name for name in self._outputs if name in self._constants]:
            raise ValueError(f"its output {constant[0]!r:.60} depends on no input")
        x = np.random.default_rng(0).uniform(0.5, 1.5, (3, sum(map(math.prod, self.inputs.values()))))
        try:
            together = self(x)
            apart = np.vstack([self(row[None]) for row in x])
        except (IndexError, ValueError) as error:
            raise ValueError(f"cannot be run on rows of inputs: {error}") from error
        if together.shape != apart.shape or not np.allclose(together, apart, equal_nan=True):
            raise ValueError("mixes the rows of its inputs; each row of outputs should follow from one row of inputs")
        return x.shape[1], together.shape[1]

    def _add(self, node: Any) -> None:
        """Take in a node as a constant, as a part of a perceptron, or as an operation of its own."""
        kind = node.op_type
        name = node.output[0]
        inputs = tuple(filter(None, node.input))
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        constants = [self._constants[key] for key in inputs if key in self._constants]
        varying = [key for key in inputs if key not in self._constants]
        if node.domain not in ("", "ai.onnx"):
            raise _refuse(f"{node.domain}.{kind}")
        if kind == "Constant" and "value" in attributes:
            self._constants[name] = _read_array(attributes["value"])
        elif kind in ("Identity", "Transpose") and not varying:
            self._constants[name] = (
                constants[0].transpose(attributes.get("perm")) if kind == "Transpose" else constants[0]
            )
        elif not varying:
            raise _refuse(f"{kind} on constants alone")
        elif kind in ("Gemm", "MatMul") and varying == [inputs[0]] and not attributes.get("transA"):
            self._add_dense(name, inputs[0], attributes, *constants)
        elif len(varying) == 1 and (layers := _merge_into_last(self._get_layers(varying[0]), kind, constants)):
            self._operations[name] = _Operation(Perceptron(layers), self._operations.pop(varying[0]).inputs)
        elif kind == "Gather" and attributes.get("axis") in (1, -1) and inputs[1] not in varying:
            self._operations[name] = _Operation(constants[0].tolist(), inputs[:1])
        elif kind == "Cast" and attributes["to"] in _FLOATS:
            self._operations[name] = _Operation("Identity", inputs)
        elif kind in (*_BINARY, *_UNARY, "Concat") and attributes.get("axis", 1) in (1, -1):
            self._operations[name] = _Operation(kind, inputs)
        else:
            raise _refuse(kind)

    def _add_dense(
        self, name: str, source: str, attributes: dict[str, Any], weights: Float[Array, "..."], bias: Any = 0.0
    ) -> None:
        """Add a dense layer. It continues the perceptron that gives its `source`, if there is one."""
        if weights.ndim > 2:
            raise _refuse(f"MatMul with weights of the shape {weights.shape}")
        matrix = weights.T if attributes.get("transB") else weights.reshape(len(weights), -1)
        bias = np.broadcast_to(attributes.get("beta", 1.0) * np.ravel(bias), matrix.shape[1])
        before = self._get_layers(source)
        network = Perceptron((*before, Layer(attributes.get("alpha", 1.0) * matrix, bias)))
        operation = _Operation(network, self._operations.pop(source).inputs if before else (source,))
        if weights.ndim < 2:
            # The product with a vector is that with a one-column matrix, without the axis of the columns.
            column = f"{name} as a column"
            self._operations[column] = operation
            operation = _Operation(0, (column,))
        self._operations[name] = operation

    def _get_layers(self, tensor: str) -> tuple[Layer, ...]:
        """Return the layers that end in a tensor. There are none if anything else needs that tensor too."""
        action = self._operations[tensor].action if tensor in self._operations else None
        return action.layers if isinstance(action, Perceptron) and self._uses[tensor] == 1 else ()


def _merge_into_last(layers: tuple[Layer, ...], kind: str, constants: list[Float[Array, "..."]]) -> tuple[Layer, ...]:
    """Return layers whose last has taken in a bias or an activation that follows it, or none if it cannot."""
    if not layers or layers[-1].activation != "linear":
        return ()
    *first, (weights, bias, _) = layers
    if kind == "Add" and (constants[0].size == 1 or constants[0].shape in (bias.shape, (1, *bias.shape))):
        return *first, Layer(weights, bias + constants[0].ravel())
    return (*first, Layer(weights, bias, kind.lower())) if kind.lower() in ACTIVATIONS else ()


def _refuse(kind: str) -> ValueError:
    return ValueError(
        f"has the operator {kind}, which cannot be embedded through OMLT. "
        "Use dense layers with Tanh, Sigmoid, Softplus or Relu, and in torch export with dynamo=False"
    )


def _read_array(tensor: Any) -> Float[Array, "..."]:
    """Return a constant of the graph. Floats become float64, and indices stay as they are."""
    array = numpy_helper.to_array(tensor)
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise ValueError(f"has weights that are not finite, in {tensor.name!r:.60}")
    return array.astype(float) if array.dtype.kind == "f" else array


def _read_shape(port: Any) -> tuple[int, ...]:
    """Return an input's shape without its rows."""
    shape = tuple(axis.dim_value for axis in port.type.tensor_type.shape.dim)
    if len(shape) not in (1, 2) or 0 in shape[1:] or (len(shape) == 1 and shape[0] > 1):
        raise ValueError(f"its input {port.name!r:.60} should have the shape (rows, columns), not {shape}")
    return shape[1:]
