"""Simulate a plant under a logged feed."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from adm1opt.adm1da.forms import FORMS, with_dynamic_volume
from adm1opt.adm1da.species import GASES, STATES, STRONG_IONS
from adm1opt.arrays import Array
from adm1opt.dae.data import Schedule
from adm1opt.digester.indicators import compute_indicators
from adm1opt.digester.model import build_model, variables_at
from adm1opt.digester.steady_state import find_steady_state
from adm1opt.errors import InputError, SolverError, check_names
from adm1opt.inference.model import Model
from adm1opt.integrate.integrator import get_rtol
from adm1opt.logs.log import Log
from adm1opt.logs.state import translate_names
from adm1opt.plant.plant import Plant

_CHUNK = 4096  # intervals whose inputs are held in memory at once


def steady_state(plant: Plant, feed: Mapping[str, float]) -> pd.Series:
    """The 41 states of a living digester under a constant feed, given in each feed's unit (per day for an amount).

    Raises:
        SolverError: if this feed leaves only washout.
    """
    return find_steady_state(plant, plant.flows(feed))


def simulate(
    plant: Plant,
    log: Log,
    initial: Mapping[str, float] | pd.Series | None = None,
    *,
    form: str = "equilibrium",
    fill: float | None = None,
    rtol: float | None = None,
) -> pd.DataFrame:
    """The states and outputs at each time in the log. Its readings are not used.

    Args:
        initial: the 41 states, under our names or PyADM1ODE's.
            By default, the living steady state for the first week's mean feed.
        form: "equilibrium" or "kinetic".
        fill: makes the volume dynamic, starting at this share of the plant's liquid volume.
        rtol: the relative tolerance of each step.
    """
    check_names([form], FORMS, "form")
    if fill is not None and not 0 < fill <= 1:
        raise InputError(f"fill must be above 0 and at most 1, not {fill}")
    if rtol is not None and not 1e-13 <= rtol < 1:
        raise InputError(f"rtol must be between 1e-13 and 1, not {rtol}")
    state = _first_state(plant, log) if initial is None else check_state(initial)
    if fill is not None:
        state |= {"V_liquid": fill * plant.digester.liquid_volume_m3, "HRT": 0.0}

    model = build_model(plant, FORMS[form] if fill is None else with_dynamic_volume(FORMS[form]))
    model = replace(model, default_controls=tuple(log.feed.values[0, len(plant.feeds) :].tolist()), untraced=True)
    outputs = simulate_outputs(
        model, variables_at(model, state), model.nominal, log.feed, log.days, rtol or get_rtol("simulation")
    )
    if not (finite := np.isfinite(outputs).all(axis=1)).all():
        raise SolverError(f"{log.source}: the simulation failed before {log.times[int(finite.argmin())].isoformat()}")
    columns = dict(zip(model.integrator.output_names, outputs.T, strict=True))
    watched = compute_indicators(plant, log.feed, log.days, columns["Q_ch4"])
    more = [name for name in watched if name not in columns]
    table = np.column_stack([outputs, *(watched[name] for name in more)])
    return pd.DataFrame(table, log.times.rename("time"), [*columns, *more], copy=False)


def _first_state(plant: Plant, log: Log) -> dict[str, float]:
    feeds = len(plant.feeds)
    try:
        return check_state(
            find_steady_state(plant, np.append(log.feed.initial_mean(7.0)[:feeds], log.feed.values[0, feeds:]))
        )
    except SolverError as error:
        raise SolverError(f"{error}.\nThat is the first week's mean in {log.source}; give an initial state") from None


def check_state(initial: Mapping[str, float] | pd.Series) -> dict[str, float]:
    initial = translate_names(initial)
    if missing := [name for name in STATES if name not in initial]:
        raise InputError(f"the initial state lacks {', '.join(missing)}")
    state = {name: float(initial[name]) for name in (*STATES, "ash") if name in initial}
    for name, value in state.items():
        if not np.isfinite(value) or (value < 0 and name not in STRONG_IONS):
            raise InputError(f"the initial state's {name} cannot be {value}")
    if abs(sum(state[gas] for gas in GASES) - state["p_total"]) > 0.02:
        raise InputError("the initial state's p_total is not the sum of p_h2, p_ch4 and p_co2")
    return state


def simulate_outputs(model: Model, y: Array, parameters: Array, controls: Schedule, days: Array, rtol: float) -> Array:
    """(days, outputs) of a model that has the variables `y` on the first of `days`; NaN after a failure."""
    steps = controls.regrid(np.union1d(days, controls.edges[(controls.edges > days[0]) & (controls.edges < days[-1])]))
    widths, solver = np.diff(steps.edges), model.integrator
    outputs = [solver.outputs(y, model.inputs(controls.values[:1], parameters))]
    for first in range(0, len(widths), _CHUNK):
        inputs = model.inputs(steps.values[first : first + _CHUNK], parameters)
        path = solver.integrate(y, inputs[None], widths[first : first + _CHUNK], rtol)[0]
        outputs.append(solver.outputs(path, inputs))
        y = path[-1:]
    return np.concatenate(outputs)[np.searchsorted(steps.edges, days)]
