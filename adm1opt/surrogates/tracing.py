"""Writing ONNX graphs: arithmetic on a `TracedTensor` is recorded, and the record becomes the graph.

A graph is in float64, and each of its inputs and outputs has one value a row.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from adm1opt.adm1da.species import TITRATOR_OUTPUTS
from adm1opt.arrays import Array, Float
from adm1opt.dae.equations import NUMPY, Ops, Scalar, Values
from adm1opt.dae.names import qualify
from adm1opt.dae.perceptron import Perceptron
from adm1opt.digester.model import list_reported, list_tanks

if TYPE_CHECKING:
    from adm1opt.estimators.pinn.estimator import PINNFit

# By name, the "offset", "factor" and "log" with which a quantity enters or leaves the bare network.
Scaling = dict[str, dict[str, Any]]

# These versions of ONNX are old enough for every runtime in use.
_OPSET = 17
_IR_VERSION = 8
_SHARPNESS = 20  # The tanh of this is 1 to rounding.


def _record_binary(operator: str) -> tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]:
    """Return the methods for an operator with a tensor on its left, and with one on its right."""
    return lambda a, b: TracedTensor(operator, a, b), lambda b, a: TracedTensor(operator, a, b)


class TracedTensor:
    """The result of an ONNX operator on tensors and constants. Without arguments, it is the input of that name."""

    __array_ufunc__ = None  # A NumPy number on the left then leaves the arithmetic to this class.

    def __init__(self, operator: str, *arguments: Any, **attributes: Any) -> None:
        self.operator = operator
        self.arguments = arguments
        self.attributes = attributes

    __add__, __radd__ = _record_binary("Add")
    __sub__, __rsub__ = _record_binary("Sub")
    __mul__, __rmul__ = _record_binary("Mul")
    __truediv__, __rtruediv__ = _record_binary("Div")
    __pow__, __rpow__ = _record_binary("Pow")

    def __neg__(self) -> "TracedTensor":
        return TracedTensor("Neg", self)

    def __matmul__(self, weights: Float[Array, "inputs units"]) -> "TracedTensor":
        return _MatrixProduct("Gemm", self, weights)


class _MatrixProduct(TracedTensor):
    """A product with a layer's weights. It takes in the bias that is added to it, so that the layer is one operator."""

    def __add__(self, bias: Float[Array, "units"]) -> TracedTensor:
        return TracedTensor("Gemm", *self.arguments, bias)


def _record_unary(operator: str, on_number: Callable[[float], float]) -> Callable[..., Scalar]:
    """Return a function that records an operator on a tensor, and computes it on a number."""
    return lambda x: TracedTensor(operator, x) if isinstance(x, TracedTensor) else float(on_number(x))


ONNX = Ops(*map(_record_unary, ("Exp", "Log", "Relu", "Tanh"), (NUMPY.exp, NUMPY.log, NUMPY.ramp, NUMPY.tanh)))


def trace_perceptron(network: Perceptron, inputs: Sequence[Scalar]) -> list[Scalar]:
    """Return a tensor for each of a perceptron's outputs, from one for each of its inputs."""
    y = network(TracedTensor("Concat", *(TracedTensor("Flatten", x, axis=1) for x in inputs), axis=1), ONNX)
    return [TracedTensor("Gather", y, np.array(j, np.int64), axis=1) for j in range(len(network.layers[-1].bias))]


def trace_pinn(fit: "PINNFit") -> tuple[Values, Scaling]:
    """Return a PINN's states, outputs and parameters as tensors of the day `t`, and the scaling of its networks.

    One window hands over to the next half way through the step after their joint, so that each row keeps its value.
    """
    from adm1opt.estimators.pinn.network import list_network_outputs, to_variables

    model = fit.problem.model
    grid = fit.problem.grid
    names = list_network_outputs(model)
    t: Scalar = TracedTensor("t")
    weighted = []
    started = 1.0
    for window in fit.windows:
        ended = 0.0
        if window is not fit.windows[-1]:
            half = (grid[np.searchsorted(grid, window.until + 1e-9)] - window.until) / 2
            ended = (1 + ONNX.tanh((t - window.until - half) * (_SHARPNESS / half))) / 2
        share = started - ended
        values = (
            trace_perceptron(window.network.perceptron, [t])
            + window.get_parameters(model, np.zeros(1, int))[0].tolist()
        )
        weighted.append([share * value for value in values])
        started = ended
    z = dict(zip(names + model.parameter_names, map(_add_pairwise, zip(*weighted, strict=True)), strict=True))
    parameters = {name: z.pop(name) for name in model.parameter_names}
    inputs = model.bind(dict(zip(model.controls, model.idle_controls.tolist(), strict=True)), parameters)
    outputs = model.dae.equations({**inputs, **to_variables(model, z, inputs, ONNX)}, ONNX).outputs
    tanks = list_tanks(model)
    titrated = (qualify(tank, name) for tank in tanks for name in TITRATOR_OUTPUTS)
    kept = {name: outputs[name] for name in (*list_reported(tanks), *titrated, *names) if name in outputs}
    scaling = {name: {"offset": 0.0, "factor": 1.0, "log": name in model.dae.positive} for name in names}
    return kept | {p.name: parameters[p.name] for p in model.parameters if p.listed}, scaling


def _add_pairwise(terms: Sequence[Scalar]) -> Scalar:
    """Return a sum as a balanced tree, which keeps the expression shallow."""
    half = len(terms) // 2
    return _add_pairwise(terms[:half]) + _add_pairwise(terms[half:]) if half else terms[0]


def build_onnx(inputs: Sequence[str], outputs: Values) -> onnx.ModelProto:
    """Build the graph of some traced outputs, with only the operations that they need."""
    nodes: list[Any] = []
    constants: list[Any] = []
    names: dict[TracedTensor, str] = {}

    def add(item: Any) -> str:
        """Add a tensor or a constant with all that it depends on, and return its name."""
        if not isinstance(item, TracedTensor):
            array = item if isinstance(item, np.ndarray) else np.array(item, dtype=float)
            constants.append(numpy_helper.from_array(array, f"/constant{len(constants)}"))
            return constants[-1].name
        if item.arguments and item not in names:
            arguments = [add(argument) for argument in item.arguments]
            name = names[item] = f"/{item.operator}{len(nodes)}"
            nodes.append(helper.make_node(item.operator, arguments, [name], name, **item.attributes))
        return names.get(item, item.operator)

    def make_ports(ports: Any) -> list[Any]:
        return [helper.make_tensor_value_info(name, onnx.TensorProto.DOUBLE, ["rows"]) for name in ports]

    for name, value in outputs.items():
        rows = value if isinstance(value, TracedTensor) else 0 * TracedTensor(inputs[0]) + value
        nodes.append(helper.make_node("Identity", [add(rows)], [name]))
    graph = helper.make_graph(nodes, "adm1opt", make_ports(inputs), make_ports(outputs), constants)
    opsets = [helper.make_opsetid("", _OPSET)]
    return helper.make_model(graph, producer_name="adm1opt", ir_version=_IR_VERSION, opset_imports=opsets)
