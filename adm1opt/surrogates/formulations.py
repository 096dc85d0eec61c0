"""A graph as a Pyomo block, with an OMLT block for each of its perceptrons."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from itertools import pairwise
from typing import Any

import numpy as np
import pyomo.environ as pyo
from omlt import OmltBlock
from omlt import neuralnet as nn
from omlt.neuralnet.activations import ComplementarityReLUActivation
from omlt.neuralnet.layer import DenseLayer, InputLayer
from pyomo.contrib.fbbt.fbbt import compute_bounds_on_expr

from adm1opt.arrays import Array
from adm1opt.dae.backends import pyomo_ops
from adm1opt.dae.equations import Ops, Scalar
from adm1opt.dae.perceptron import Perceptron
from adm1opt.errors import InputError, check_names
from adm1opt.nlp.program import mark_shared_terms
from adm1opt.surrogates.graph import Backend, Graph

_FORMULATIONS = ("reduced", "full", "integer")


def chosen(graph: Graph, formulation: str | None) -> str:
    """By default the smallest that IPOPT can solve."""
    kinked = any(layer.activation == "relu" for own in graph.perceptrons for layer in own.layers)
    check_names(filter(None, [formulation]), _FORMULATIONS, "formulation")
    if kinked and formulation == "reduced":
        raise InputError('OMLT has no reduced-space form of the operator Relu; choose "full" or "integer"')
    return formulation or ("full" if kinked else "reduced")


def embedder(b: Any, graph: Graph, formulation: str) -> Callable[[Sequence[Scalar]], list[Scalar]]:
    """A function from expressions for a graph's inputs to those of its outputs, which adds what that takes to `b`."""
    b.network, b.entering, b.term = OmltBlock(pyo.Any), pyo.ConstraintList(), pyo.Expression(pyo.Any)

    def perceptron(network: Perceptron, x: Array) -> Array:
        own = b.network[len(b.network)]
        _build(own, network, list(x[0]), formulation)
        for variable, expression in zip(own.inputs.values(), x[0], strict=True):
            b.entering.add(variable == expression)
        return _row(own.outputs.values())

    def shared(term: Scalar) -> Scalar:
        return b.term.add(len(b.term), term) if hasattr(term, "args") else term

    scalar = pyomo_ops()
    functions = {own.name: np.frompyfunc(getattr(scalar, own.name), 1, 1) for own in fields(Ops) if own.name != "share"}
    backend = Backend(Ops(**functions, share=lambda _, terms: np.frompyfunc(shared, 1, 1)(terms)), perceptron)
    return lambda inputs: list(graph(_row(inputs), backend)[0])


def _row(items: Any) -> Array:
    return np.fromiter(items, dtype=object)[None]


def _build(block: Any, network: Perceptron, inputs: list[Scalar], formulation: str) -> None:
    """Started at the present values of its `inputs`."""
    bounds = dict(enumerate(map(compute_bounds_on_expr, inputs))) if formulation == "integer" else None
    definition = nn.NetworkDefinition(scaled_input_bounds=bounds)
    layers = [InputLayer([len(inputs)])]
    for weights, bias, activation in network.layers:
        # OMLT's own mapper leaves these indices as they are too, but takes most of the time to do so.
        shapes, numbers = ([len(weights)], [len(bias)]), (weights.astype(object), bias.tolist())
        layers.append(DenseLayer(*shapes, *numbers, activation=activation, input_index_mapper=tuple))
    for layer in layers:
        definition.add_layer(layer)
    for edge in pairwise(layers):
        definition.add_edge(*edge)
    if formulation == "reduced":
        block.build_formulation(nn.ReducedSpaceNNFormulation(definition))
        mark_shared_terms(block)
    else:
        kinks = {"relu": ComplementarityReLUActivation()} if formulation == "full" else None
        block.build_formulation(nn.FullSpaceNNFormulation(definition, activation_constraints=kinks))

    x = np.array([pyo.value(own) for own in inputs])
    _start(x, block.inputs, block.scaled_inputs, block.layer[id(layers[0])].z)
    for layer, own in zip(network.layers, (block.layer[id(layer)] for layer in layers[1:]), strict=True):
        _start(before := x @ layer.weights + layer.bias, own.zhat)
        _start(x := layer(x), own.z)
        if formulation == "full":
            _unbound(own, layer.activation)
            mark_shared_terms(own)
        elif layer.activation == "relu":
            _start(1.0 * (before > 0), own.q_relu)
    _start(x, block.scaled_outputs, block.outputs)
    for output, unit in zip(block.outputs.values(), own.z.values(), strict=True) if formulation == "integer" else ():
        output.bounds = (own.zhat[unit.index()] if layer.activation == "linear" else unit).bounds  # for the next one


def _start(values: Array, *components: Any) -> None:
    for component in (own for own in components if own.ctype is pyo.Var):
        for variable, value in zip(component.values(), values.tolist(), strict=True):
            variable.set_value(value, skip_validation=True)


def _unbound(layer: Any, activation: str) -> None:
    """The bounds that OMLT derives are implied, and those of a saturated unit leave an interior point no room."""
    for variable in (*layer.zhat.values(), *(layer.z.values() if activation != "relu" else ())):
        variable.bounds = None, None
