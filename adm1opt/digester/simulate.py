"""Simulating a plant under a logged feed."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from adm1opt.adm1da.forms import FORMS, with_level, with_retention_time
from adm1opt.adm1da.species import GASES, STATES
from adm1opt.arrays import Array, Float
from adm1opt.dae.data import WEEK, Schedule
from adm1opt.dae.equations import Dae
from adm1opt.dae.names import get_local_name, qualify, select_unit
from adm1opt.digester.indicators import compute_indicators
from adm1opt.digester.model import build_model, variables_at
from adm1opt.digester.predictions import list_periods, make_grid, predict_sensors
from adm1opt.digester.steady_state import find_steady_state, read_inoculum
from adm1opt.errors import InputError, SolverError, check_names
from adm1opt.inference.model import Model, Parameters
from adm1opt.inference.parameter import Parameter
from adm1opt.integrate.integrator import Variables, get_rtol
from adm1opt.logs.log import Log
from adm1opt.logs.state import is_signed, list_carried, list_states, translate_names
from adm1opt.plant.plant import Plant

_CHUNK = 4096  # The intervals, of all rows together, whose inputs are held in memory at once.


def steady_state(plant: Plant, feed: Mapping[str, float]) -> pd.Series:
    """Find the steady state of a living digester under a constant feed.

    Args:
        plant: the plant.
        feed: each feed's rate in its own unit, per day for an amount. A feed that is not named is zero, and a
            stream is at its `usual` rate.

    Returns:
        The 41 states by name, for several tanks as `TANK.NAME`, in the units of `docs/model.md`.

    Raises:
        InputError: if a feed is unknown or negative.
        SolverError: if this feed leaves only washout.

    Example:
        >>> state = ao.steady_state(plant, {"maize": 14, "slurry": 40})
        >>> bool(state["X_ac"] > 0.1)
        True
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
    """Simulate ADM1da under a log's feed. The log's readings are not used.

    Args:
        plant: the plant.
        log: the feed, from `plant.read_log`.
        initial: the 41 states, under our names or PyADM1ODE's, or as `TANK.NAME` for each of several tanks. By default
            they are the living steady state for the first week's mean feed, and a gas store is half full.
        form: "equilibrium" or "kinetic", for acid–base reactions that are instant or take their time.
        fill: makes each tank's volume dynamic, starting at this share of the full one.
        rtol: the relative tolerance of each step.

    Returns:
        The states and outputs at each time of the log, in the units of `docs/model.md`, and what each sensor would
        show without noise, as `SENSOR_predicted`.

    Raises:
        InputError: if an argument is out of its range, or the initial state is incomplete or impossible.
        SolverError: if the first week's feed has no living steady state, or the integration fails.

    Example:
        >>> table = ao.simulate(plant, log)
        >>> bool(table["pH"].between(6.5, 8.5).all())
        True
    """
    check_names([form], FORMS, "form")
    if fill is not None and not 0 < fill <= 1:
        raise InputError(f"fill must be above 0 and at most 1, not {fill}")
    if rtol is not None and not 1e-13 <= rtol < 1:
        raise InputError(f"rtol must be between 1e-13 and 1, not {rtol}")
    if fill:
        plant = plant.with_tanks({name: {"initial_fill": fill} for name in plant.all_tanks})
        if initial is not None:
            initial = {name: value for name, value in dict(initial).items() if get_local_name(name) != "V_liquid"}
    equations = with_retention_time(with_level(FORMS[form])) if fill else FORMS[form]
    model, y = prepare_simulation(plant, log, initial, equations)
    grid = make_grid(log, list_periods(plant, log))
    fine = simulate_outputs(model, y, model.nominal, log.feed, grid, rtol or get_rtol("simulation"))
    outputs = fine[np.searchsorted(grid, log.days)]
    if not (finite := np.isfinite(outputs).all(axis=1)).all():
        raise SolverError(f"{log.source}: the simulation failed before {log.times[int(finite.argmin())].isoformat()}")
    indicators = compute_indicators(plant, log.feed, log.days, outputs[:, model.output_names.index("Q_ch4")])
    added = {name: column for name, column in indicators.items() if name not in model.output_names}
    added |= predict_sensors(plant, model, log, grid, fine)
    table = np.column_stack([outputs, *added.values()])
    return pd.DataFrame(table, log.times.rename("time"), [*model.output_names, *added], copy=False)


def prepare_simulation(
    plant: Plant,
    log: Log,
    initial: Mapping[str, float] | pd.Series | None,
    form: Dae,
    parameters: tuple[Parameter, ...] = (),
) -> tuple[Model, Variables]:
    """Return a plant's model in which some `parameters` stay variable, and its variables at a log's first row."""
    state = check_state(plant, _find_first_state(plant, log) if initial is None else initial)
    for name, tank in plant.all_tanks.items():
        if tank.initial_fill and (initial is None or qualify(name, "V_liquid") not in state):
            state[qualify(name, "V_liquid")] = tank.initial_fill * tank.liquid_volume_m3
    first = tuple(log.feed.values[0, len(plant.feeds) :].tolist())
    model = replace(build_model(plant, form, parameters), default_controls=first, untraced=not parameters)
    return model, variables_at(model, state)


def find_first_feed(plant: Plant, log: Log) -> Float[Array, "controls"]:
    """Return the controls that stand for the time before a log: the first week's rates, and the first conditions."""
    return np.append(log.feed.select(plant.rates).initial_mean(WEEK), log.feed.select(plant.conditions).values[0])


def _find_first_state(plant: Plant, log: Log) -> Mapping[str, float] | pd.Series:
    if plant.prior.inoculum:
        return read_inoculum(plant.all_tanks)
    try:
        return find_steady_state(plant, find_first_feed(plant, log))
    except SolverError as error:
        raise SolverError(f"{error}.\nThat is the first week's mean in {log.source}; give an initial state") from None


def check_state(plant: Plant, initial: Mapping[str, float] | pd.Series) -> dict[str, float]:
    """Return what is given of a plant's state, under our names. Raise `InputError` if that cannot be all of it."""
    initial = translate_names(initial)
    if missing := [name for name in list_states(plant.all_tanks) if name not in initial]:
        raise InputError(f"the initial state lacks {', '.join(missing[: len(STATES)])}")
    state = {name: float(initial[name]) for name in list_carried(plant.all_tanks) if name in initial}
    for name, value in state.items():
        if not np.isfinite(value) or (value < 0 and not is_signed(name)):
            raise InputError(f"the initial state's {name} cannot be {value}")
    for tank in plant.all_tanks:
        c = select_unit(tank, state)
        if abs(sum(c[gas] for gas in GASES) - c["p_total"]) > 0.02:
            raise InputError(f"the initial state's {qualify(tank, 'p_total')} is not the sum of p_h2, p_ch4 and p_co2")
    return state


def simulate_outputs(
    model: Model, y: Variables, parameters: Parameters, controls: Schedule, days: Float[Array, "days"], rtol: float
) -> Float[Array, "days outputs"]:
    """Return the outputs of a model that has the variables `y` on the first of `days`. After a failure they are NaN."""
    return np.hstack([*iterate_outputs(model, y, parameters.reshape(1, -1), controls, days, rtol)])[0]


def iterate_outputs(
    model: Model, y: Variables, parameters: Parameters, controls: Schedule, days: Float[Array, "days"], rtol: float
) -> Iterator[Float[Array, "rows some_days outputs"]]:
    """Yield the same for several rows of variables and of parameters, for some of the days at a time."""
    steps = controls.regrid(np.union1d(days, controls.edges[(controls.edges > days[0]) & (controls.edges < days[-1])]))
    widths = np.diff(steps.edges)
    is_wanted = np.isin(steps.edges[1:], days)
    yield model.integrator.outputs(y, model.inputs(controls.values[:1], parameters))[:, None]
    size = max(_CHUNK // len(y), 1)
    for first in range(0, len(widths), size):
        part = slice(first, first + size)
        inputs = model.inputs(steps.values[None, part], parameters[:, None])
        path = model.integrator.integrate(y, inputs, widths[part], rtol)
        y = path[:, -1]
        if is_wanted[part].any():
            rows = (table[:, is_wanted[part]].reshape(-1, table.shape[-1]) for table in (path, inputs))
            yield model.integrator.outputs(*rows).reshape(len(y), -1, len(model.output_names))
