"""Spinning a digester up from an inoculum, and finding its living steady state."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from adm1opt.adm1da.forms import EQUILIBRIUM
from adm1opt.adm1da.species import BIOMASS
from adm1opt.arrays import Array, Bool, Float
from adm1opt.dae.names import get_local_name, get_unit_name, qualify, select_unit
from adm1opt.digester.model import build_model, hold_store, list_tanks, variables_at
from adm1opt.errors import SolverError
from adm1opt.files import read_shipped
from adm1opt.inference.model import Model, Parameters
from adm1opt.integrate.integrator import Variables, get_rtol
from adm1opt.logs.state import list_carried
from adm1opt.plant.plant import Plant

PhaseFlows = Float[Array, "rows phases feeds"]  # In m³/d.
PhaseDays = Float[Array, "rows phases"]

# A start-up raises the load in these shares, for these days. An inoculum that gets it all at once may sour for good.
_START_UP_SHARES = np.array([0.25, 0.5, 0.75])
_START_UP_DAYS = np.array([30.0, 40.0, 40.0])
# The shares of the load at which the search for a steady state rests. Near the top, the living branch is easily lost.
_CONTINUATION = np.array([0.1, 0.2, 0.35, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 1.0])
# The short intervals follow the true transient, and a step as long as the last ones is a Newton iteration.
_SETTLING_DAYS = np.array([1, 10, 100, 1e3, 1e4, 1e5, 1e6, 1e6])
LIVING = {"X_ac": 1e-4, "pH": 6.0}  # A working digester has at least these.


def read_inoculum(tanks: Iterable[str], name: str = "inoculum") -> dict[str, float]:
    """Return the shipped state of this name, in each of some tanks."""
    return {qualify(tank, state): value for tank in tanks for state, value in read_shipped("models", name).items()}


def inoculum(model: Model, count: int = 1, name: str = "inoculum") -> Variables:
    """Return `count` rows of the shipped state of this name, from which a spin-up begins."""
    return np.repeat(variables_at(model, read_inoculum(list_tanks(model), name)), count, axis=0)


def plan_start_up(flows: Float[Array, "rows feeds"]) -> tuple[PhaseFlows, PhaseDays]:
    """Return the phases that lead gently up to some flows, and the days of each."""
    return flows[:, None] * _START_UP_SHARES[:, None], np.tile(_START_UP_DAYS, (len(flows), 1))


def spin_up(model: Model, flows: PhaseFlows, days: PhaseDays, parameters: Parameters, rtol: float) -> Variables:
    """Return the variables after a start-up from an inoculum, and then some phases of feeding."""
    first_flows, first_days = plan_start_up(flows[:, 0])
    phases = np.hstack([first_flows, flows]), np.hstack([first_days, days])
    return integrate_phases(model, inoculum(model, len(days)), *phases, parameters, rtol)


def integrate_phases(
    model: Model, y: Variables, flows: PhaseFlows, days: PhaseDays, parameters: Parameters, rtol: float
) -> Variables:
    """Return the variables after some phases of constant feeding. A row that cannot be integrated is NaN."""
    return model.integrator.integrate(y, model.inputs(flows, parameters[:, None]), days, rtol, max_attempts=1000)[:, -1]


def settle(model: Model, y: Variables, flows: Float[Array, "controls"], parameters: Parameters) -> Variables:
    """Return the steady state that each row comes to under constant controls. A gas store must be held."""
    repeated = np.repeat(model.inputs(flows[None], parameters)[:, None], len(_SETTLING_DAYS), axis=1)
    return model.integrator.integrate(y, repeated, _SETTLING_DAYS, get_rtol("steady_state"))[:, -1]


def is_living(model: Model, y: Variables) -> Bool[Array, "rows"]:
    """Return for each row whether acetate is still being turned into methane, in every tank that should not be sour."""
    living = np.ones(len(y), bool)
    for alarm in model.alarms:
        v = select_unit(get_unit_name(alarm), dict(zip(model.dae.variables, y.T, strict=True)))
        least = np.maximum(0.01 * sum(v[name] for name in BIOMASS), LIVING["X_ac"])
        living &= (v["X_ac"] > least) & (v["pH"] > LIVING["pH"])
    return living


def find_steady_state(plant: Plant, flows: Float[Array, "controls"]) -> pd.Series:
    """Return each tank's 41 states under constant rates, as `plant.flows` gives them, and perhaps conditions.

    Washout is always a steady state too, and a root finder is content with it. So this is pseudo-transient continuation
    (Kelley and Keyes 1998, SIAM J. Numer. Anal. 35): the load is raised step by step, and the digester settles at each.

    Raises:
        SolverError: if the digester does not settle, or only washes out.
    """
    model = hold_store(build_model(plant, EQUILIBRIUM))
    y = fresh = inoculum(model)
    microbes = [get_local_name(name) in BIOMASS for name in model.dae.variables]
    is_rate = np.arange(len(flows)) < len(plant.rates)
    for share in _CONTINUATION:
        # A long retention time frees more ammonia, so a light load can be deadly where a heavier one is not.
        y = np.where(is_living(model, y), y, fresh)
        y[:, microbes] = np.maximum(y[:, microbes], 1e-2)  # A group that starved at a lower load gets another chance.
        y = settle(model, y, np.where(is_rate, share * flows, flows), model.nominal[None])

    if not np.isfinite(y).all():
        raise SolverError(f"{plant.source}: the digester does not settle under this feed")
    if not is_living(model, y)[0]:
        raise SolverError(
            f"{plant.source}: this feed ({flows[: len(plant.feeds)].sum():.4g} m³/d) has no living steady state, "
            "only washout of the methanogens"
        )
    outputs = model.integrator.outputs(y, model.inputs(flows[None], model.nominal))
    return pd.Series(outputs[0], model.output_names).filter(list_carried(plant.all_tanks))
