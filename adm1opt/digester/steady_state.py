"""Digesters grown from an inoculum, and the living steady state."""

import numpy as np
import pandas as pd

from adm1opt.adm1da.forms import EQUILIBRIUM
from adm1opt.adm1da.species import BIOMASS, STATES
from adm1opt.arrays import Array
from adm1opt.digester.model import build_model, variables_at
from adm1opt.errors import SolverError
from adm1opt.files import read_shipped
from adm1opt.inference.model import Model
from adm1opt.integrate.integrator import get_rtol
from adm1opt.plant.plant import Plant

# (share of the load, days): an inoculum that gets the whole load at once may sour for good.
_START_UP = np.array([(0.25, 30.0), (0.5, 40.0), (0.75, 40.0)])
# Shares of the load at which the search for a steady state rests. Near the top the living branch is easily lost.
_APPROACH = np.array([0.1, 0.2, 0.35, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 1.0])
# Days. The short intervals follow the true course; a step as long as the last ones is a Newton iteration.
_SETTLING = np.array([1, 10, 100, 1e3, 1e4, 1e5, 1e6, 1e6])
LIVING = {"X_ac": 1e-4, "pH": 6.0}  # the least that a working digester has


def inoculum(model: Model, count: int = 1, name: str = "inoculum") -> Array:
    """(count, variables): where a spin-up begins."""
    return np.repeat(variables_at(model, read_shipped("models", name)), count, axis=0)


def start_up(flows: Array) -> tuple[Array, Array]:
    """The phases (batch, phases, feeds) that lead gently up to (batch, feeds) `flows` in m³/d, and their days."""
    shares, waits = _START_UP.T
    return flows[:, None] * shares[:, None], np.tile(waits, (len(flows), 1))


def spin_up(model: Model, flows: Array, days: Array, parameters: Array, rtol: float) -> Array:
    """As `carry_on`, from an inoculum and after a start-up."""
    flows, days = (np.hstack(pair) for pair in zip(start_up(flows[:, 0]), (flows, days), strict=True))
    return integrate_phases(model, inoculum(model, len(days)), flows, days, parameters, rtol)


def integrate_phases(model: Model, y: Array, flows: Array, days: Array, parameters: Array, rtol: float) -> Array:
    """(batch, variables) after phases of feeding; NaN where the integration failed.

    Args:
        flows: (batch, phases, feeds) in m³/d.
        days: (batch, phases).
        parameters: (batch, parameters).
    """
    inputs = model.inputs(flows, parameters[:, None])
    return model.integrator.integrate(y, inputs, days, rtol, max_attempts=1000)[:, -1]


def is_living(model: Model, y: Array) -> Array:
    """For rows of variables: whether acetate is still being turned into methane."""
    v = dict(zip(model.dae.variables, y.T, strict=True))
    return (
        (v["X_ac"] > 0.01 * sum(v[name] for name in BIOMASS)) & (v["X_ac"] > LIVING["X_ac"]) & (v["pH"] > LIVING["pH"])
    )


def find_steady_state(plant: Plant, flows: Array) -> pd.Series:
    """The 41 states under constant `flows` in m³/d, which the plant's conditions may follow.

    Washout is always a steady state too, and a root finder is happy with it. So the load is raised step by step, and
    the digester is left to settle at each.
    """
    model = build_model(plant, EQUILIBRIUM)
    y = fresh = inoculum(model)
    microbes = [model.dae.variables.index(name) for name in BIOMASS]
    for share in _APPROACH:
        # A long retention time frees more ammonia, so a light load can be deadly where a heavier one is not.
        y = np.where(is_living(model, y), y, fresh)
        y[:, microbes] = np.maximum(y[:, microbes], 1e-2)  # a group that starved at a lower load gets its chance again
        inputs = model.inputs(
            np.where(np.arange(len(flows)) < len(plant.feeds), share * flows, flows)[None], model.nominal
        )
        held = np.repeat(inputs[:, None], len(_SETTLING), axis=1)
        y = model.integrator.integrate(y, held, _SETTLING, get_rtol("steady_state"))[:, -1]

    if not np.isfinite(y).all():
        raise SolverError(f"{plant.source}: the digester does not settle under this feed")
    if not is_living(model, y)[0]:
        raise SolverError(
            f"{plant.source}: this feed ({flows[: len(plant.feeds)].sum():.4g} m³/d) has no living steady state, "
            "only washout of the methanogens"
        )
    return pd.Series(model.integrator.outputs(y, inputs)[0], model.integrator.output_names).filter([*STATES, "ash"])
