"""A trained model's course, in which a term gives way where a bound would otherwise break."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyomo.environ as pyo

from adm1opt.arrays import Array
from adm1opt.dae.terms import Term
from adm1opt.errors import InputError, SolverError
from adm1opt.estimators.collocation.bounds import Bounds
from adm1opt.estimators.collocation.discretised import DiscretisedProblem
from adm1opt.hybrid.batches import MOST_ELEMENTS, Batch, Solved
from adm1opt.hybrid.joint import Joint

if TYPE_CHECKING:
    from adm1opt.hybrid.model import Hybrid

_FIRST, _ACCURATE = 50, 2e-3  # elements, which double until that changes no state by more than this share
_GROWTH = (0.02, 0.06, 0.15, 0.3, 0.5, 0.75, 1.0)  # shares of the time: each course is the guess for a longer one
_PRICE, _DISCOUNT = 1e3, 3.0  # leaving a term is cheaper later, so it is not left before it must be


def predicted(model: "Hybrid", batch: Batch) -> pd.DataFrame:
    """Every output at the batch's times, and each term's `NAME_slack`: its value less what was learned."""
    states, last, coarser = list(model.states), None, None
    while not coarser or 2 * len(coarser.case.mesh) <= MOST_ELEMENTS:
        case = batch.case(model, {}, _FIRST, coarser)
        coarser = Solved(case, _course(case, model.learned, model.bounds, (1.0,) if coarser else _GROWTH))
        table = batch.rows(case, coarser.course)
        sizes = table[states].abs().max() + 1e-6 * case.scales[: len(states)]
        for name in (name for name in states if abs(table[name].iloc[0] - batch.start[name]) > 1e-3 * sizes[name]):
            raise InputError(f"the start's {name} breaks an algebraic equation or a path constraint")
        if last is not None and ((table[states] - last[states]).abs().max() < _ACCURATE * sizes).all():
            return table.assign(**{f"{name}_slack": table[name] - term(table) for name, term in model.learned.items()})
        last = table
    raise SolverError(f"the prediction does not settle on {MOST_ELEMENTS:,} elements; choose a shorter time")


def _course(
    case: DiscretisedProblem, terms: Mapping[str, Term], bounds: Bounds, growth: tuple[float, ...]
) -> dict[str, Array]:
    joint = Joint([case], terms, bounds)
    b, mesh = joint.parts[0].pyomo, case.mesh
    # One slack for a whole element. With one for each point, the cheapest course would chatter between them.
    b.up, b.down = (pyo.Var(list(terms), b.elements, bounds=(0, None), initialize=0.0) for _ in range(2))
    if not bounds:
        b.up.fix(), b.down.fix()
    for name, term in terms.items():
        for t, k in zip(b.t, mesh.node_elements.tolist(), strict=True):
            joint.hold(b, name, t, term.weights, b.up[name, k] - b.down[name, k])
    prices = (_PRICE * mesh.widths * np.exp(-_DISCOUNT * mesh.edges[1:])).tolist()
    solver = joint.solver([prices[k] * (up + b.down[name, k]) for (name, k), up in b.up.items()])
    for share in growth:
        b.width.store_values(dict(enumerate((share * case.mesh.widths).tolist())))
        joint.solve(solver, "prediction", "prediction")
    return joint.courses()[0]
