"""Check a result against the plant's own equations, whatever model its method was given.

The result is re-simulated from its own states, and its balances of COD, carbon, nitrogen and charge are drawn up. The
tolerances are heuristics of our own, from twins.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from adm1opt.adm1da.species import GAS_FLOWS
from adm1opt.arrays import Array, Float
from adm1opt.dae.names import get_local_name, qualify
from adm1opt.digester.conservation import PlantState
from adm1opt.digester.model import hold_store, points_from_table
from adm1opt.digester.system import get_plant
from adm1opt.digester.unknowns import build_estimation_model
from adm1opt.inference.estimate import Estimate
from adm1opt.inference.model import Model
from adm1opt.inference.subgrid import mark_subgrid
from adm1opt.integrate.integrator import get_rtol
from adm1opt.logs.state import list_states
from adm1opt.plant.topology import Topology
from adm1opt.reconciliation.comparison import Distance, MethodResult, tabulate_levels

_RESTART_DAYS = 2.0  # A whole-record estimate is re-simulated for so long from one of its states.
_TOLERANCE_PERCENT = 2.5  # It allows for sums over a grid, and for kinetics that are borrowed.
_NOISE_SIGMAS = 3.0  # A balance may also miss by so many standard deviations of the process noise.
_MIN_BALANCE_DAYS = 1.0
# Beyond these, a gas flow or a balance is broken outright.
_GROSS_SIGMAS = 15.0
_GROSS_PERCENT = 25.0


@dataclass(frozen=True, eq=False)
class Physics:
    """How well a result keeps the plant's equations.

    Attributes:
        gap: the median state's RMS distance from a re-simulation, in percent. NaN for a table, which has no kinetics.
        distance: every quantity from that re-simulation or, for a table, from what its own states imply.
        closure: for each balance, the percentage that is missing `overall`, its `gradual` part, and what is `allowed`.
    """

    gap: float
    distance: Distance
    closure: pd.DataFrame

    @property
    def open_balances(self) -> pd.DataFrame:
        """The rows of `closure` that do not close."""
        return self.closure[self._excess > 0]

    @property
    def holds(self) -> bool:
        """Whether every balance closes, and every quantity is near its re-simulation."""
        return self.open_balances.empty and not self.distance.far

    @property
    def is_broken(self) -> bool:
        """Whether it fails by more than a mean over several possible digesters, or a network's error, can explain."""
        gas_sigmas = self.distance.lasting[list(GAS_FLOWS)].max()
        return bool(gas_sigmas > _GROSS_SIGMAS or self._excess.drop("charge").max() > _GROSS_PERCENT)

    @property
    def _excess(self) -> pd.Series:
        return self.closure["gradual"].abs() - self.closure["allowed"]


class _FinePath(NamedTuple):
    """A result at the finest times that it has.

    Attributes:
        controls: each row holds up to its own time.
        is_resolved: whether no feed changes between two rows.
    """

    days: Float[Array, "rows"]
    values: pd.DataFrame
    parameters: Float[Array, "rows parameters"]
    controls: Float[Array, "rows controls"]
    is_resolved: bool


def check_physics(result: MethodResult, reference: Estimate) -> Physics:
    """Check a result against the plant of a `reference` estimate, which lends the parameters that a table lacks."""
    model = hold_store(_build_model(result.fit, reference) if result.fit else reference.problem.model)
    topology = get_plant(reference.problem).topology
    path = _make_path(result, reference, model)
    with np.errstate(all="ignore"):
        simulated = _resimulate(model, path, result).reindex(result.table.index)
        closure = _compute_closure(topology, model, path, result)
    states = result.table[list_states(topology.tanks)]
    gaps = 100 * (((states - simulated[states.columns]) ** 2).mean(skipna=False) / ((states**2).mean() + 1e-24)) ** 0.5
    distance = Distance.from_levels(result.levels, tabulate_levels(simulated), result.std.fillna(0) ** 2)
    return Physics(float(gaps.fillna(np.inf).median()) if result.fit else np.nan, distance, closure)


def _build_model(fit: Estimate, reference: Estimate) -> Model:
    """Build the reference plant's model, with whatever else of it `fit` estimated."""
    problem = reference.problem
    plant = get_plant(problem)
    fixed = set(plant.estimable) - set(plant.unknowns)
    extra = [parameter for parameter in fit.problem.model.parameters if parameter.name in fixed]
    return build_estimation_model(plant, problem.readings, extra)


def _make_path(result: MethodResult, reference: Estimate, model: Model) -> _FinePath:
    """Return a result with the parameters and controls that it implies for `model`."""
    problem = reference.problem
    feeds = get_plant(problem).rates
    names = list(model.parameter_names)
    if fit := result.fit:
        fitted = fit.problem.model
        days = fit.problem.grid[1:]
        values = pd.DataFrame(fit.trajectory.outputs, problem.to_times(days), list(fitted.output_names))
        paths = pd.DataFrame(fitted.to_physical(fit.trajectory.points[1:]), columns=list(fitted.point_names))
        parameters = np.where(np.isin(names, fitted.parameter_names), paths.reindex(columns=names), model.nominal)
    else:
        rows = reference.times.get_indexer(result.table.index)
        days = problem.times[rows]
        values = result.table
        paths = reference.parameter_paths.iloc[rows]
        if not values.columns.str.endswith("temperature_c").any():  # Its model had the tank of the plant file.
            tank = ("working_volume", "working_temperature", "temperature_change")
            paths = paths.assign(
                **{
                    name: value
                    for name, value in zip(names, model.nominal, strict=True)
                    if get_local_name(name) in tank
                }
            )
        parameters = paths.to_numpy()
    edges = np.append(days[0] - 1e-6, days)
    controls = np.diff(problem.schedule.integrate(edges), axis=0).clip(min=0) / np.diff(edges)[:, None]
    trace = 1e-9 * controls[:, : len(get_plant(problem).feeds)].max()
    of_tanks = ~mark_subgrid(model, model.controls)
    is_resolved = np.allclose(controls[:, of_tanks], problem.schedule.regrid(edges).values[:, of_tanks], 0.5, trace)
    if fit:
        errors = pd.DataFrame(fit.trajectory.errors, columns=list(fitted.controls))
        controls *= np.exp(errors.reindex(columns=list(model.controls), fill_value=0.0).to_numpy())
    else:
        for j, (name, feed) in enumerate(feeds.items()):
            if (rate := values.get(f"{name}_estimated")) is not None and not rate.hasnans:
                level = parameters[:, names.index(f"{name}.level")] if f"{name}.level" in names else feed.level
                controls[:, j] = rate * feed.to_model / level
    return _FinePath(days, values, parameters, controls, is_resolved)


def _resimulate(model: Model, path: _FinePath, result: MethodResult) -> pd.DataFrame:
    """Return the outputs when the model runs on from the result's own states.

    It starts anew after `_RESTART_DAYS` or, for a causal estimate, after each step. A table is not run on at all.
    """
    y, _ = model.decode(points_from_table(model, path.values, path.controls, path.parameters), path.controls)
    inputs = model.inputs(path.controls, path.parameters)
    if result.fit and (count := len(path.days) - 1):
        widths = np.diff(path.days)
        length = 1 if result.is_causal else int(np.clip(_RESTART_DAYS / widths.mean(), 1, count))
        steps = np.arange(math.ceil(count / length) * length).reshape(-1, length).clip(max=count - 1)
        runs = model.integrator.integrate(y[steps[:, 0]], inputs[steps + 1], widths[steps], get_rtol("simulation"))
        y[1:] = runs.reshape(-1, y.shape[1])[:count]
    outputs = pd.DataFrame(model.integrator.outputs(y, inputs), path.values.index, list(model.output_names))
    if result.fit and result.is_causal:  # Its first row has not been run on, and the gas at a mean state is far off.
        outputs.iloc[0] = path.values.iloc[0].reindex(outputs.columns)
    return outputs


def _compute_closure(topology: Topology, model: Model, path: _FinePath, result: MethodResult) -> pd.DataFrame:
    """Return what is missing of each element, over the mean of inflow and outflow, and of charge, over the cations.

    A causal estimate keeps revising what the tank holds, and a windowed one does so at each seam. No flow accounts for
    that. So the gradual part caps each step by what flows in it, and a causal estimate's uncertainty is allowed for.
    """
    widths = np.diff(path.days)
    days = max(widths.sum(), _MIN_BALANCE_DAYS)
    inputs = model.inputs(path.controls, path.parameters)
    std = result.std.fillna(0).median().clip(upper=1)
    drift = _NOISE_SIGMAS * np.median(model.process_noise_std[model.layout.states]) / np.sqrt(days)
    states = list_states(topology.tanks)
    raised = path.values.assign(**path.values[states] * (1 + std[states] / days)) if result.is_causal else path.values
    before, after, upper = (
        _evaluate_plant(topology, model, values, inputs[1:]).compute_balances()
        for values in (path.values[:-1], path.values[1:], raised[1:])
    )
    rows = {}
    for name, (held, fed, drained, vented) in after.items():
        inflow = widths * fed
        outflow = widths * (drained + vented + before[name].drained + before[name].vented) / 2
        throughput = (inflow + outflow).sum() / 2
        missing = inflow - outflow - held + before[name].held
        cap = (inflow + outflow + throughput * widths / widths.sum()) / 3
        allowed = widths @ ((1 + drift) * upper[name].held - held)
        rows[name] = 100 * np.array([missing.sum(), missing.clip(-cap, cap).sum(), allowed]) / throughput
        if not path.is_resolved or widths.sum() < _MIN_BALANCE_DAYS:
            rows[name][:2] = np.nan
    charges = []
    for name, tank in _evaluate_plant(topology, model, path.values, inputs).tanks.items():
        charge = tank.water.imbalance(tank.c) / (tank.c["S_IN"] + np.abs(tank.c["S_cat"]) + np.abs(tank.c["S_an"]))
        # The mean of a logarithm is not the logarithm of the mean, by about half its variance.
        charges.append(100 * np.array([charge.mean(), np.median(charge), std[qualify(name, "S_IN")] ** 2]))
    rows["charge"] = max(charges, key=lambda figures: abs(figures[1]) - figures[2])
    closure = pd.DataFrame.from_dict(rows, "index", columns=["overall", "gradual", "allowed"])
    closure["allowed"] += _TOLERANCE_PERCENT
    return closure.rename_axis("balance")


def _evaluate_plant(
    topology: Topology, model: Model, values: pd.DataFrame, inputs: Float[Array, "rows inputs"]
) -> PlantState:
    columns = {str(name): column.to_numpy() for name, column in values.items()}
    return PlantState(topology, columns, dict(zip(model.dae.inputs, inputs.T, strict=True)))
