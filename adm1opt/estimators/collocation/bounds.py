"""Bounds on states, outputs and parameters, by name."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import pyomo.environ as pyo

from adm1opt.errors import InputError, suggest
from adm1opt.inference.model import Model

Bounds = Mapping[str, tuple[float | None, float | None]]


def check_bounds(bounds: Bounds) -> Bounds:
    """With plain floats, and None for an open side."""
    if not isinstance(bounds, Mapping):
        raise InputError(f"bounds should be given by name, as in {{'acetate': (None, 3.0)}}, not {bounds!r:.60}")
    found = {}
    for name, pair in bounds.items():
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and all(isinstance(x, Real | None) for x in pair)):
            raise InputError(
                f"the bounds of {name} should be (low, high), with None for an open side, not {pair!r:.60}"
            )
        low, high = (side if x is None else float(x) for x, side in zip(pair, (-math.inf, math.inf), strict=True))
        if not (low <= high and low < math.inf and high > -math.inf):
            raise InputError(f"the bounds of {name}, {low:g} to {high:g}, leave no room")
        found[name] = (low if math.isfinite(low) else None, high if math.isfinite(high) else None)
    return found


def check_bounded(model: Model, bounds: Bounds) -> None:
    known = (*model.integrator.output_names, *model.parameter_names)
    positive = {*model.dae.positive, *(parameter.name for parameter in model.parameters if parameter.positive)}
    for name, (_, high) in bounds.items():
        if name not in known:
            raise InputError(
                f"bounds: {name!r} is no state, output or estimated parameter; {suggest(str(name), known)}"
            )
        if name in positive and high is not None and high <= 0:
            raise InputError(f"bounds: {name} is always positive, so it cannot be at most {high:g}")


def add_bounds(m: Any, model: Model, bounds: Bounds) -> None:
    """Parameters' bounds go on their variables. The others become the constraints `bound[name, t]`."""
    parameters = {parameter.name: parameter for parameter in model.parameters}
    m.bound = pyo.Constraint([name for name in bounds if name not in parameters], m.t)
    for name, pair in bounds.items():
        # As logarithms, bounds are nearly linear in the unknowns, and are held to a relative tolerance.
        positive = parameters[name].positive if name in parameters else name in model.dae.positive
        low, high = (math.log(x) if x and x > 0 else None for x in pair) if positive else pair
        if name in parameters:
            for theta in m.theta[name, :]:
                theta.bounds = low, high
        elif (low, high) != (None, None):
            for t in m.t:
                m.bound[name, t] = (low, pyo.log(m.output[name, t]) if positive else m.output[name, t], high)
