"""Running a graph in torch, in onnxruntime and in Pyomo.

In Pyomo, each of its perceptrons is a block of OMLT (Ceccon et al. 2022, J. Mach. Learn. Res. 23).
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import onnx
import pyomo.environ as pyo
from omlt import OmltBlock
from omlt import neuralnet as nn
from omlt.neuralnet.activations import ComplementarityReLUActivation
from omlt.neuralnet.layer import DenseLayer, InputLayer
from pyomo.contrib.fbbt.fbbt import compute_bounds_on_expr

from adm1opt.arrays import Array, Float
from adm1opt.dae.backends import pyomo_ops, torch_ops
from adm1opt.dae.equations import Scalar
from adm1opt.dae.perceptron import Layer, Perceptron, vectorise_ops
from adm1opt.errors import InputError, check_names
from adm1opt.nlp.program import mark_shared_terms
from adm1opt.surrogates.graph import Backend, Graph


def make_torch_module(graph: Graph) -> Any:
    """Return a torch module that runs a graph in the type, and on the device, of its input."""
    import torch

    class Module(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            def convert(array: Float[Array, "..."]) -> Any:
                return x.new_tensor(array.copy())

            def run(network: Perceptron, rows: Any) -> Any:
                layers = (Layer(convert(weights), convert(bias), kind) for weights, bias, kind in network.layers)
                return Perceptron(tuple(layers))(rows, torch_ops())

            return graph(x, Backend(torch_ops(), run, convert, torch.hstack))

    return Module()


def run_onnxruntime(
    model: onnx.ModelProto, graph: Graph, x: Float[Array, "rows inputs"], source: str
) -> Float[Array, "rows outputs"]:
    """Return what onnxruntime makes of the model that `graph` was read from. Messages call it `source`."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4  # Only fatal errors are printed.
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    except Exception as error:  # Its errors have no common class.
        raise InputError(f"{source}: onnxruntime cannot run it: {str(error).split(' : ')[-1]:.200}") from error
    types = {port.name: port.type.tensor_type for port in model.graph.input if port.name in graph.inputs}
    size = max(kind.shape.dim[0].dim_value for kind in types.values()) or 1  # The file may fix the number of rows.
    dtypes = {name: onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type) for name, kind in types.items()}
    rows = []
    for row in x:
        tensors = graph.split(np.tile(row, (size, 1)))
        outputs = session.run(None, {name: tensors[name].astype(dtype) for name, dtype in dtypes.items()})
        rows.append(np.hstack([output.reshape(size, -1)[0] for output in outputs]))
    return np.array(rows)


def embed_graph(b: Any, graph: Graph, rows: Iterable[Iterable[Scalar]], formulation: str | None) -> list[list[Scalar]]:
    """Add a graph to the Pyomo block `b` once for each row of inputs, and return the rows of its outputs.

    The default formulation is the smallest that IPOPT can solve.
    """
    formulation = formulation or ("full" if graph.has_relu else "reduced")
    check_names([formulation], ("reduced", "full", "integer"), "formulation")
    if graph.has_relu and formulation == "reduced":
        raise InputError('OMLT has no reduced-space form of the operator Relu; choose "full" or "integer"')
    b.network = OmltBlock(pyo.Any)
    b.entering = pyo.ConstraintList()
    b.term = pyo.Expression(pyo.Any)

    def run(network: Perceptron, x: Any) -> Any:
        block = b.network[len(b.network)]
        _build_omlt_block(block, network, x[0], formulation)
        for variable, expression in zip(block.inputs.values(), x[0], strict=True):
            b.entering.add(variable == expression)
        return np.fromiter(block.outputs.values(), object)[None]

    share = np.frompyfunc(lambda term: b.term.add(len(b.term), term) if hasattr(term, "args") else term, 1, 1)
    backend = Backend(replace(vectorise_ops(pyomo_ops()), share=lambda _, terms: share(terms)), run)
    return [list(graph(np.fromiter(row, object)[None], backend)[0]) for row in rows]


def _build_omlt_block(block: Any, network: Perceptron, inputs: Any, formulation: str) -> None:
    """Fill a block with a perceptron, and start its variables at the present values of the `inputs`."""
    bounds = dict(enumerate(map(compute_bounds_on_expr, inputs))) if formulation == "integer" else None
    definition = nn.NetworkDefinition(scaled_input_bounds=bounds)
    layers = [InputLayer([len(inputs)])]
    for weights, bias, activation in network.layers:
        arguments = [len(weights)], [len(bias)], weights.astype(object), bias.tolist()
        # OMLT's own mapper leaves the indices as they are too, but takes most of the time to do so.
        layers.append(DenseLayer(*arguments, activation=activation, input_index_mapper=tuple))
    for layer in layers:
        definition.add_layer(layer)
    for edge in pairwise(layers):
        definition.add_edge(*edge)
    if formulation == "reduced":
        block.build_formulation(nn.ReducedSpaceNNFormulation(definition))
        mark_shared_terms(block)
    else:
        relu = {"relu": ComplementarityReLUActivation()} if formulation == "full" else None
        block.build_formulation(nn.FullSpaceNNFormulation(definition, activation_constraints=relu))

    # In each layer's block, zhat is what enters the activation and z is what leaves it.
    first, *others = [block.layer[id(layer)] for layer in layers]
    x = np.array([pyo.value(expression) for expression in inputs])
    _set_values(x, block.inputs, block.scaled_inputs, first.z)
    for layer, units in zip(network.layers, others, strict=True):
        zhat = x @ layer.weights + layer.bias
        x = layer(x)
        _set_values(zhat, units.zhat)
        _set_values(x, units.z)
        if formulation == "full":
            # The bounds that OMLT derives are implied, and those of a saturated unit leave an interior point no room.
            units.zhat[...].bounds = None, None
            if layer.activation != "relu":
                units.z[...].bounds = None, None
            mark_shared_terms(units)
        elif layer.activation == "relu":
            _set_values(1.0 * (zhat > 0), units.q_relu)
    _set_values(x, block.scaled_outputs, block.outputs)
    if formulation == "integer":  # A perceptron that follows this one needs bounds on its inputs.
        last = units.zhat if layer.activation == "linear" else units.z
        for output, unit in zip(block.outputs.values(), last.values(), strict=True):
            output.bounds = unit.bounds


def _set_values(values: Float[Array, "units"], *components: Any) -> None:
    """Give values to those of the components that are variables. In reduced space, most are expressions."""
    for component in components:
        if component.ctype is pyo.Var:
            component.set_values(dict(zip(component, values.tolist(), strict=True)), skip_validation=True)
