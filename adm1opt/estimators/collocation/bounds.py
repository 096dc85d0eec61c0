"""Bounds on states, outputs and parameters, by name."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import pyomo.environ as pyo

from adm1opt.errors import InputError, suggest_name
from adm1opt.inference.model import Model

Bounds = Mapping[str, tuple[float | None, float | None]]


def check_bounds(bounds: Bounds, argument: str = "bounds") -> Bounds:
    """Return (low, high) pairs as plain floats, with None for an open side, or raise `InputError`."""
    if not isinstance(bounds, Mapping):
        raise InputError(f"{argument} should be given by name, as in {{'acetate': (None, 3.0)}}, not {bounds!r:.60}")
    found = {}
    for name, pair in bounds.items():
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and all(isinstance(x, Real | None) for x in pair)):
            raise InputError(
                f"the bounds of {name} should be (low, high), with None for an open side, not {pair!r:.60}"
            )
        low = -math.inf if pair[0] is None else float(pair[0])
        high = math.inf if pair[1] is None else float(pair[1])
        if not (low <= high and low < math.inf and high > -math.inf):
            raise InputError(f"the bounds of {name}, {low:g} to {high:g}, leave no room")
        found[name] = (low if math.isfinite(low) else None, high if math.isfinite(high) else None)
    return found


def check_bounded(model: Model, bounds: Bounds) -> None:
    """Raise `InputError` unless a model has each quantity that is bounded, and can meet its bounds."""
    known = (*model.output_names, *model.parameter_names)
    for name, (_, high) in bounds.items():
        if name not in known:
            raise InputError(
                f"bounds: {name!r} is no state, output or estimated parameter; {suggest_name(str(name), known)}"
            )
        if _is_positive(model, name) and high is not None and high <= 0:
            raise InputError(f"bounds: {name} is always positive, so it cannot be at most {high:g}")


def add_bounds(m: Any, model: Model, bounds: Bounds) -> None:
    """Add bounds to a transcription. A parameter's go on its variables, and the others become `bound[name, t]`."""
    m.bound = pyo.Constraint([name for name in bounds if name not in model.parameter_names], m.t)
    for name, pair in bounds.items():
        # As logarithms, bounds are nearly linear in the unknowns, and are held to a relative tolerance.
        positive = _is_positive(model, name)
        low, high = (math.log(x) if x and x > 0 else None for x in pair) if positive else pair
        if name in model.parameter_names:
            for theta in m.theta[name, :]:
                theta.bounds = low, high
        elif (low, high) != (None, None):
            for t in m.t:
                m.bound[name, t] = (low, pyo.log(m.output[name, t]) if positive else m.output[name, t], high)


def _is_positive(model: Model, name: str) -> bool:
    return next((p.positive for p in model.parameters if p.name == name), name in model.dae.positive)
