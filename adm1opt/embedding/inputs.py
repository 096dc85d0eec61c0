"""The inputs of a block, which users give as numbers or as their own Pyomo variables and expressions."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import pyomo.environ as pyo
from pyomo.core.base.var import VarData

import adm1opt.nlp.factory  # noqa: F401  This registers the solver, so that whoever has a block can solve it.
from adm1opt.errors import InputError

BOUND_TOLERANCE = 1e-7  # IPOPT may overstep a bound by this much.


class Range(NamedTuple):
    """The values that an input may take.

    Attributes:
        low, high: its bounds, in its own unit.
        usual: its value if no other is given. Without one, such an input is free.
    """

    low: float
    high: float
    usual: float | None = None

    def check(self, name: str, *values: float) -> None:
        """Raise `InputError` unless all the values of the input `name` are finite and within the bounds."""
        slack = BOUND_TOLERANCE * max(1, *(abs(bound) for bound in (self.low, self.high) if math.isfinite(bound)))
        for value in values:
            if math.isinf(value) or not self.low - slack <= value <= self.high + slack:
                raise InputError(f"{name} = {value:g} is outside its range, {self.low:g} to {self.high:g}")


def is_series(given: Any) -> bool:
    """Return whether something holds several values, as a list or an indexed Pyomo component does."""
    if hasattr(given, "is_indexed"):
        return bool(given.is_indexed())
    return isinstance(given, Iterable) and not isinstance(given, str) and getattr(given, "ndim", 1) > 0


def add_inputs(b: Any, given: Mapping[Any, Any], ranges: Mapping[Any, Range]) -> None:
    """Add the variable `input[key]` to a block for each of the ranges. A key is a name, or a name and a day.

    An input that is given a number is fixed, one that is given an expression is `tied` to it, and any other is free.
    """
    b.input = pyo.Var(pyo.Any, dense=False)
    b.tied = pyo.Constraint(pyo.Any)
    for key, allowed in ranges.items():
        name = key[0] if isinstance(key, tuple) else key
        source = given.get(key, allowed.usual)
        start = (allowed.low + allowed.high) / 2 if allowed.usual is None else allowed.usual
        variable = b.input[key]
        variable.bounds = allowed.low, allowed.high
        if isinstance(source, Real):
            start = float(source)
            allowed.check(name, start)
            variable.fixed = True
        elif hasattr(source, "is_numeric_type") and not is_series(source):
            if isinstance(source, VarData) and source.value is None:
                source.set_value(start, skip_validation=True)
            if (value := pyo.value(source, exception=False)) is not None:
                start = value
            if source.is_fixed():
                allowed.check(name, start)
            b.tied[key] = variable == source
        elif source is not None:
            raise InputError(f"{name} should be a number or a Pyomo expression, not {source!r:.60}")
        variable.set_value(min(max(start, allowed.low), allowed.high))
