"""A DAE as the components of a Pyomo block `b`, which must have a `scale` for each variable.

The unknowns `v` are scaled, and are logarithms where a variable is positive. Rates are mostly products, so Newton's
method then needs a tenth of the iterations. The differential equations are collocated in `x`, which is not logarithmic,
so that they keep their conservation laws.

Components are made by rules, so they follow a time set `t` that is discretised later.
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


def add_derivatives(b: Any, dae: Dae, t: Any) -> None:
    """Add the scaled states `x` and their derivatives `dxdt`."""
    b.x = pyo.Var(dae.states, t)
    b.dxdt = DerivativeVar(b.x, wrt=t)


def add_elements(b: Any, dae: Dae, count: int, points: int) -> None:
    """Add `x` and `dxdt` on `count` finite elements, each with so many Radau `points`.

    Their time `t` is normalised: element `k` runs from `k` to `k + 1`. For the method, see Biegler (2010), Nonlinear
    Programming: Concepts, Algorithms, and Applications to Chemical Processes.
    """
    b.t = ContinuousSet(initialize=range(count + 1))
    b.elements = pyo.RangeSet(0, count - 1)
    add_derivatives(b, dae, b.t)
    # Pyomo scans all elements for each equation that it writes, which is quadratic in their number.
    b.t.get_lower_element_boundary = find_element
    pyo.TransformationFactory("dae.collocation").apply_to(b, nfe=count, ncp=points, scheme="LAGRANGE-RADAU")
    del b.t.get_lower_element_boundary


def find_element(t: float) -> int:
    """Return the element that holds a normalised time. An edge belongs to the element that it ends."""
    return max(math.ceil(t) - 1, 0)


def add_variables(b: Any, dae: Dae, t: Any, bounds: Callable[[str], tuple[float, float]] | None = None) -> None:
    """Add the unknowns `v` within their `bounds`, and each one's `value` in its own unit.

    If the block has the states `x`, the constraints `x_from_v` tie them to `v`.
    """

    @cache  # Both uses must get the same expression, so that it is evaluated once.
    def undo_log(name: str, time: float) -> Scalar:
        return pyo.exp(b.v[name, time]) if name in dae.positive else b.v[name, time]

    b.v = pyo.Var(dae.variables, t, bounds=(lambda b, name, time: bounds(name)) if bounds else None)
    b.value = pyo.Expression(dae.variables, t, rule=lambda b, name, time: b.scale[name] * undo_log(name, time))
    if hasattr(b, "x"):
        b.x_from_v = pyo.Constraint(dae.states, t, rule=lambda b, name, time: b.x[name, time] == undo_log(name, time))


def add_equations(
    b: Any, dae: Dae, t: Any, outputs: Sequence[str], inputs: Callable[[float], Values]
) -> Callable[[float], Equations]:
    """Add the expressions `output`, the constraints `algebraic`, and each `term` that several of them share.

    Returns:
        A function that gives the equations at a time. The caller adds the differential equations from their rates.
    """

    @cache
    def equations(time: float) -> Equations:
        ops = replace(pyomo_ops(), share=lambda name, term: b.term.add((name, time), term))
        return dae.equations({**inputs(time), **select_entries(b.value, dae.variables, time)}, ops)

    b.term = pyo.Expression(pyo.Any)
    b.output = pyo.Expression(outputs, t, rule=lambda b, name, time: equations(time).outputs[name])
    b.algebraic = pyo.Constraint(
        list(dae.algebraics), t, rule=lambda b, name, time: equations(time).residuals[name] == 0
    )
    return equations


def select_entries(component: Any, names: Iterable[str], index: float) -> dict[str, Scalar]:
    """Return by name the entries that a component has at one time or element."""
    return {name: component[name, index] for name in names}
