"""The graphs of our own networks, from inputs to outputs in physical units."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from adm1opt.adm1da.species import REPORTED, TITRATOR_OUTPUTS
from adm1opt.dae.equations import Scalar
from adm1opt.dae.perceptron import Layer, Perceptron
from adm1opt.surrogates.tracing import ONNX, Tensor, through
from adm1opt.surrogates.training import SurrogateTrainer

if TYPE_CHECKING:
    from adm1opt.estimators.pinn.estimator import PINNFit

Scaling = Mapping[str, Mapping[str, Any]]
_SHARPNESS = 40  # a joint's tanh is ±1 to rounding half a step away


def of_course(course: SurrogateTrainer, network: Perceptron) -> tuple[dict[str, Scalar], Scaling]:
    """A trained surrogate's outputs, and the scaling around its network."""
    scaling = {
        name: {"offset": centre, "factor": radius or 1.0, "log": False}
        for name, centre, radius in zip(course.ranges, course.centre.tolist(), course.radius.tolist(), strict=True)
    }
    z = through(network, [(Tensor(name) - own["offset"]) / own["factor"] for name, own in scaling.items()])
    outputs = {}
    for name, own, offset, factor, log in zip(course.outputs, z, *course.levels, course.logarithmic, strict=False):
        scaling[name] = {"offset": float(offset), "factor": float(factor), "log": bool(log)}
        outputs[name] = ONNX.exp(offset + factor * own) if log else offset + factor * own
    return outputs, scaling


def of_pinn(fit: "PINNFit") -> tuple[dict[str, Scalar], Scaling]:
    """A PINN's states, outputs and parameters by the day `t`, and what its networks give.

    One window hands over to the next half way through the step after their joint, so each row keeps its value.
    """
    from adm1opt.estimators.pinn.network import list_network_outputs, to_variables

    model, grid, t = fit.problem.model, fit.problem.grid, Tensor("t")
    names, blended, begun = list_network_outputs(model), [], 1.0
    for piece in fit.windows:
        own, ended = piece.network, 0.0
        layers = Layer(1 / own.widths[None], -own.centres / own.widths, "tanh"), Layer(own.weights, own.bias)
        if piece is not fit.windows[-1]:
            half = (grid[np.searchsorted(grid, piece.until + 1e-9)] - piece.until) / 2
            ended = (1 + ONNX.tanh((t - piece.until - half) * (_SHARPNESS / 2 / half))) / 2
        values, share = [*through(Perceptron(layers), [t]), *piece.get_parameters(model).tolist()], begun - ended
        blended.append([share * value for value in values])
        begun = ended
    z = dict(zip((*names, *model.parameter_names), map(_total, zip(*blended, strict=True)), strict=True))
    parameters = {name: z.pop(name) for name in model.parameter_names}
    inputs = model.bind(dict(zip(model.controls, model.idle_controls.tolist(), strict=True)), parameters)
    outputs = model.dae.equations({**inputs, **to_variables(model, z, inputs, ONNX)}, ONNX).outputs
    kept = {name: outputs[name] for name in (*REPORTED, *TITRATOR_OUTPUTS, *names) if name in outputs}
    return kept | parameters, {
        name: {"offset": 0.0, "factor": 1.0, "log": name in model.dae.positive} for name in names
    }


def _total(terms: tuple[Scalar, ...]) -> Scalar:
    """In pairs, which keeps the expression shallow."""
    half = len(terms) // 2
    return _total(terms[:half]) + _total(terms[half:]) if half else terms[0]
