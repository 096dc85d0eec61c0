"""How users' numbers and variables enter a block."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import pyomo.environ as pyo
from pyomo.core.base.var import VarData

import adm1opt.nlp.factory  # noqa: F401  whoever has a block has a solver for it
from adm1opt.errors import InputError

ROUNDING = 1e-7  # by which IPOPT may overstep a bound


class Range(NamedTuple):
    """What an input may be. If it has a `usual` value, that holds unless another is given."""

    low: float
    high: float
    usual: float | None = None

    def check(self, name: str, lowest: float, highest: float) -> None:
        slack = ROUNDING * max(1, *(abs(bound) for bound in self[:2] if math.isfinite(bound)))
        for value in (v for v in (lowest, highest) if not self.low - slack <= v <= self.high + slack or math.isinf(v)):
            raise InputError(f"{name} = {value:g} is outside its range, {self.low:g} to {self.high:g}")


def is_series(given: Any) -> bool:
    """Whether it holds several values, as a list or an indexed Pyomo component does."""
    if hasattr(given, "is_indexed"):
        return bool(given.is_indexed())
    return isinstance(given, Iterable) and not isinstance(given, str) and getattr(given, "ndim", 1) > 0


def add_inputs(b: Any, given: Mapping[Any, Any], ranges: Mapping[Any, Range]) -> None:
    """`input[key]` for each of the ranges: fixed to a number, `tied` to an expression, or else free."""
    b.input, b.tied = pyo.Var(pyo.Any, dense=False), pyo.Constraint(pyo.Any)
    for key, allowed in ranges.items():
        own, source, name = b.input[key], given.get(key, allowed.usual), key[0] if isinstance(key, tuple) else key
        start = (allowed.low + allowed.high) / 2 if allowed.usual is None else allowed.usual
        own.bounds = allowed.low, allowed.high
        if isinstance(source, Real):
            allowed.check(name, start := float(source), start)
            own.fixed = True
        elif hasattr(source, "is_numeric_type") and not is_series(source):
            if isinstance(source, VarData) and source.value is None:
                source.set_value(start, skip_validation=True)
            if (value := pyo.value(source, exception=False)) is not None:
                start = value
            if source.is_fixed():
                allowed.check(name, start, start)
            b.tied[key] = own == source
        elif source is not None:
            raise InputError(f"{name} should be a number or a Pyomo expression, not {source!r:.60}")
        own.set_value(min(max(start, allowed.low), allowed.high))
