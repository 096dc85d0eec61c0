"""One graph in torch, onnxruntime and Pyomo, and how far they differ."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np
import pyomo.environ as pyo
from onnx import helper

from adm1opt.arrays import Array
from adm1opt.dae.backends import torch_ops
from adm1opt.dae.perceptron import Perceptron
from adm1opt.errors import InputError
from adm1opt.nlp.factory import Ipopt
from adm1opt.surrogates.formulations import chosen
from adm1opt.surrogates.graph import Backend, Graph

if TYPE_CHECKING:
    from adm1opt.surrogates.surrogate import Surrogate

_ROWS, _SOLVED = 64, 2  # points for all, and those of them that Pyomo solves in each formulation
_NUDGE = 1e-3


def torch_module(graph: Graph) -> Any:
    import torch

    activations = {"linear": torch.clone, "softplus": lambda x: torch.logaddexp(x, 0 * x)}

    def perceptron(network: Perceptron, x: Any) -> Any:
        for weights, bias, activation in network.layers:
            x = torch.addmm(x.new_tensor(bias.copy()), x, x.new_tensor(weights.copy()))
            x = (activations.get(activation) or getattr(torch, activation))(x)
        return x

    class Module(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            return graph(x, Backend(torch_ops(), perceptron, lambda own: x.new_tensor(own.copy()), torch.hstack))

    return Module()


def parities(net: "Surrogate") -> dict[str, float]:
    """For each back end, its largest distance from NumPy's outputs, over that output's largest size."""
    low, high = np.array([own[:2] for own in net.ranges.values()]).T
    x = np.random.default_rng(0).uniform(low, high, (_ROWS, len(low)))
    expected, found = net.graph(x), {"onnxruntime": _by_runtime(net, x)}
    if find_spec("torch"):
        import torch

        found["torch"] = net.module()(torch.tensor(x)).numpy()
    for formulation in dict.fromkeys((chosen(net.graph, None), "full")):
        found[f"Pyomo, {formulation} space"] = np.array([_by_pyomo(net, row, formulation) for row in x[:_SOLVED]])
    sizes = np.abs(expected).max(axis=0) + 1e-12
    return {name: float(np.max(np.abs(own - expected[: len(own)]) / sizes)) for name, own in found.items()}


def _by_runtime(net: "Surrogate", x: Array) -> Array:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(net.onnx.SerializeToString(), options, ["CPUExecutionProvider"])
    except Exception as error:  # its errors have no common class
        raise InputError(f"{net.source}: onnxruntime cannot run it: {str(error).split(' : ')[-1]:.200}") from error
    ports = [port for port in net.onnx.graph.input if port.name in net.graph.inputs]
    kinds = {port.name: helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type) for port in ports}
    size = max(port.type.tensor_type.shape.dim[0].dim_value for port in ports) or 1  # The file may fix the rows.
    found = []
    for row in x:
        tensors = net.graph.split(np.tile(row, (size, 1)))
        outputs = session.run(None, {name: tensor.astype(kinds[name]) for name, tensor in tensors.items()})
        found.append(np.hstack([output.reshape(size, -1)[0] for output in outputs]))
    return np.array(found)


def _by_pyomo(net: "Surrogate", row: Array, formulation: str) -> list[float]:
    """A block starts at NumPy's values, so it is moved off them, and its constraints must bring it back."""
    m = pyo.ConcreteModel()
    m.net = net.block(dict(zip(net.ranges, row.tolist(), strict=True)), formulation=formulation)
    for variable in (own for own in m.component_data_objects(pyo.Var) if not own.fixed):
        variable.set_value((variable.value or 0.0) + _NUDGE, skip_validation=True)
    solved = pyo.check_optimal_termination(Ipopt({"tol": 1e-10, "bound_relax_factor": 1e-12}).solve(m))
    return [pyo.value(own) if solved else np.inf for own in m.net.output.values()]
