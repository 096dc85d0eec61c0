"""A DAE as the components of a Pyomo block, which must have a `scale` for each variable.

The unknowns `v` are logarithms where a variable is positive. Rates are products, so Newton's method then needs a tenth
of the iterations. Balances are collocated in `x`, which is not logarithmic, so that they conserve mass.

Components are made by rules, so they follow a time set that is discretised later.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import pyomo.environ as pyo
from pyomo.dae import ContinuousSet, DerivativeVar

from adm1opt.dae.backends import pyomo_ops
from adm1opt.dae.equations import Dae, Equations, Scalar, Values
from adm1opt.errors import InputError


def add_slopes(b: Any, dae: Dae, t: Any) -> None:
    """`x` and `dxdt`."""
    b.x = pyo.Var(dae.states, t)
    b.dxdt = DerivativeVar(b.x, wrt=t)


def add_elements(b: Any, dae: Dae, count: int, points: int) -> None:
    """`x` and `dxdt` at Radau points of the normalised time `t`, in which element `k` runs from `k` to `k + 1`."""
    b.t, b.elements = ContinuousSet(initialize=range(count + 1)), pyo.RangeSet(0, count - 1)
    add_slopes(b, dae, b.t)
    # Pyomo scans all elements for each equation that it writes, which is quadratic in their number.
    b.t.get_lower_element_boundary = element_at
    pyo.TransformationFactory("dae.collocation").apply_to(b, nfe=count, ncp=points, scheme="LAGRANGE-RADAU")
    del b.t.get_lower_element_boundary


def element_at(t: float) -> int:
    """An edge belongs to the element that it ends."""
    return max(math.ceil(t) - 1, 0)


def add_variables(b: Any, dae: Dae, t: Any, bounds: Callable[[str], tuple[float, float]] | None = None) -> None:
    """`v`, within `bounds`, and its `value`; and `x_from_v`, if the block has slopes."""

    def scaled(name: str, time: float) -> Scalar:
        if name in dae.positive and (name, time) not in powers:
            powers[name, time] = pyo.exp(b.v[name, time])
        return powers.get((name, time), b.v[name, time])

    powers: dict[tuple[str, float], Scalar] = {}
    b.v = pyo.Var(dae.variables, t, bounds=(lambda b, name, time: bounds(name)) if bounds else None)
    b.value = pyo.Expression(dae.variables, t, rule=lambda b, name, time: b.scale[name] * scaled(name, time))
    if hasattr(b, "x"):
        b.x_from_v = pyo.Constraint(dae.states, t, rule=lambda b, name, time: b.x[name, time] == scaled(name, time))


def add_equations(
    b: Any, dae: Dae, t: Any, outputs: Sequence[str], inputs: Callable[[float], Values]
) -> Callable[[float], Equations]:
    """`output`, the `algebraic` constraints, and the `term`s that they share. The balances are the caller's to add."""

    @cache
    def equations(time: float) -> Equations:
        ops = replace(pyomo_ops(), share=lambda name, term: b.term.add((name, time), term))
        return dae.equations({**inputs(time), **at(b.value, dae.variables, time)}, ops)

    b.term = pyo.Expression(pyo.Any)
    b.output = pyo.Expression(outputs, t, rule=lambda b, name, time: equations(time).outputs[name])
    b.algebraic = pyo.Constraint(list(dae.algebraics), t, rule=lambda b, name, time: equations(time)[1][name] == 0)
    return equations


def check_original(block: Any, original: Any) -> None:
    """A copy's rules still speak of the original's variables."""
    if block is not original:
        raise InputError(f"{block.name} is a copy, and cannot be discretised; discretise first, and then clone")


def at(component: Any, names: Iterable[str], index: float) -> dict[str, Scalar]:
    return {name: component[name, index] for name in names}
