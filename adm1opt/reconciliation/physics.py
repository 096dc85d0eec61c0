"""Methods against the plant's own equations, whatever model each was given."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from adm1opt.adm1da.balances import TankState
from adm1opt.adm1da.conservation import compute_balances, evaluate_tank
from adm1opt.adm1da.species import GAS_FLOWS, STATES
from adm1opt.arrays import Array
from adm1opt.digester.model import points_from_table
from adm1opt.digester.system import get_plant
from adm1opt.digester.unknowns import build_estimation_model
from adm1opt.inference.estimate import Estimate
from adm1opt.inference.model import Model
from adm1opt.integrate.integrator import get_rtol
from adm1opt.reconciliation.disagreement import Distance
from adm1opt.reconciliation.witness import COMPARED, MethodResult, levels

_STRETCH = 2.0  # days that are simulated from one of a whole-record estimate's states
_LEEWAY = 2.5  # percent, for sums over a grid and for kinetics that are borrowed
_SIGMAS = 3.0
_SHORTEST = 1.0  # days over which a balance means anything
_GROSS_SIGMAS, _GROSS_PERCENT = 15.0, 25.0


class Course(NamedTuple):
    """A result at the finest times that it has. A row of `flows` holds up to its own time.

    `resolved` says that no feed changes in between.
    """

    days: Array
    values: pd.DataFrame
    parameters: Array
    flows: Array
    resolved: bool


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

    @classmethod
    def of(cls, witness: MethodResult, reference: Estimate) -> Self:
        """`reference` is an estimate with the right plant. It lends the parameters that a table lacks."""
        model = _model(witness, reference)
        course = _course(witness, reference, model)
        stretch = None if witness.fit is None else 0.0 if witness.causal else _STRETCH
        with np.errstate(all="ignore"):
            simulated = _resimulated(model, course, stretch).reindex(witness.table.index)
            closure = _closure(model, course, witness)
        own, states = witness.table[list(STATES)], list(STATES)
        gaps = 100 * (((own - simulated[states]) ** 2).mean(skipna=False) / ((own**2).mean() + 1e-24)) ** 0.5
        gap = np.nan if stretch is None else float(gaps.fillna(np.inf).median())
        return cls(gap, Distance.of(witness.level, levels(simulated), witness.spread.fillna(0) ** 2), closure)

    @property
    def open(self) -> pd.DataFrame:
        """The balances that do not close."""
        return self.closure[self.closure["gradual"].abs() > self.closure["allowed"]]

    @property
    def holds(self) -> bool:
        return self.open.empty and not self.distance.far

    @property
    def broken(self) -> bool:
        """By more than a mean over several possible digesters, or a network's approximation, can account for."""
        excess = self.closure["gradual"].abs() - self.closure["allowed"]
        return bool(
            self.distance.lasting[list(GAS_FLOWS)].max() > _GROSS_SIGMAS
            or (excess.drop("charge") > _GROSS_PERCENT).any()
        )


def _model(witness: MethodResult, reference: Estimate) -> Model:
    """The plant's model, with the method's own random walks and whatever else of this plant it has estimated."""
    problem = reference.problem
    if witness.fit is None:
        return problem.model
    own, known = witness.fit.problem.model, set(get_plant(problem).estimable) - set(problem.model.parameter_names)
    extra = [parameter for parameter in own.parameters if parameter.name in known]
    return build_estimation_model(get_plant(problem), problem.readings, own.noise_policy.scales[0], extra)


def _course(witness: MethodResult, reference: Estimate, model: Model) -> Course:
    problem, fit = reference.problem, witness.fit
    feed, names = problem.schedule, list(model.parameter_names)
    rows = reference.times.get_indexer(witness.table.index)
    if fit:
        own, days = fit.problem.model, fit.problem.grid[1:]
        values = pd.DataFrame(fit.trajectory.outputs, problem.to_times(days), list(own.integrator.output_names))
        paths = pd.DataFrame(own.to_physical(fit.trajectory.points[1:]), columns=list(own.point_names))
        parameters = np.where(np.isin(names, own.parameter_names), paths.reindex(columns=names), model.nominal)
        errors = pd.DataFrame(fit.trajectory.errors, columns=list(own.controls))
        factors = np.exp(errors.reindex(columns=list(model.controls), fill_value=0.0).to_numpy())
    else:
        days, values, parameters = problem.times[rows], witness.table, reference.parameter_paths.to_numpy()[rows]
        factors = np.ones((len(days), len(model.controls)))
    edges = np.append(days[0] - 1e-6, days)
    flows = np.diff(feed.integrate(edges), axis=0).clip(min=0) / np.diff(edges)[:, None]
    resolved = np.allclose(
        flows, feed.regrid(edges).values, rtol=0.5, atol=1e-9 * flows[:, : len(get_plant(problem).feeds)].max()
    )
    for j, (name, entry) in enumerate(get_plant(problem).feeds.items()):
        if not fit and (rate := values.get(f"{name}_estimated")) is not None and rate.notna().all():
            level = parameters[:, names.index(f"{name}.level")] if f"{name}.level" in names else entry.level
            flows[:, j] = rate * entry.to_m3 / level
    return Course(days, values, parameters, flows * factors, resolved)


def _resimulated(model: Model, course: Course, stretch: float | None) -> pd.DataFrame:
    """The outputs when the model runs on from the result's own state, anew after each `stretch` of days."""
    solver, points = model.integrator, points_from_table(model, course.values, course.flows, course.parameters)
    y, inputs = model.decode(points, course.flows)[0], model.inputs(course.flows, course.parameters)
    if stretch is not None and (count := len(course.days) - 1):
        widths = np.diff(course.days)
        length = int(np.clip(stretch / widths.mean(), 1, count))
        steps = np.arange(-(-count // length) * length).reshape(-1, length).clip(max=count - 1)
        path = solver.integrate(y[steps[:, 0]], inputs[steps + 1], widths[steps], get_rtol("simulation"))
        y[1:] = path.reshape(-1, y.shape[1])[:count]
    return pd.DataFrame(solver.outputs(y, inputs), course.values.index, list(solver.output_names))[COMPARED]


def _closure(model: Model, course: Course, witness: MethodResult) -> pd.DataFrame:
    """What is missing of each element, over the mean of inflow and outflow, and of the charge, over the cations.

    A causal estimate keeps changing its mind about what the tank holds, and a windowed one does so at each seam. No
    balance shows that. So no step counts for more than flows in it, and a causal estimate's doubt is allowed for.
    """
    widths, rows = np.diff(course.days), {}
    spread = witness.spread.fillna(0).median().clip(upper=1)
    days, steps = max(widths.sum(), 1.0), model.inputs(course.flows, course.parameters)[1:]
    wander = _SIGMAS * np.median(model.process_noise_std[: len(model.dae.states)]) / np.sqrt(days)
    raised = course.values.assign(**course.values[list(STATES)] * (1 + witness.causal * spread[list(STATES)] / days))
    before, after, doubted = (
        compute_balances(_digester(model, own, steps), own["Q_gas"].to_numpy())
        for own in (course.values[:-1], course.values[1:], raised[1:])
    )
    for name, (held, fed, drained, vented) in after.items():
        brought, taken = widths * fed, widths * (drained + vented + before[name].drained + before[name].vented) / 2
        missing, turnover = brought - taken - held + before[name].held, (brought + taken).sum() / 2 / widths.sum()
        most = (brought + taken + turnover * widths) / 3
        figures = np.array([missing.sum(), missing.clip(-most, most).sum()]) / widths.sum()
        doubt = widths @ ((1 + wander) * doubted[name].held - held) / widths.sum()
        rows[name] = 100 * np.append(
            figures if course.resolved and widths.sum() >= _SHORTEST else [np.nan] * 2, doubt
        ) / turnover + [0, 0, _LEEWAY]
    tank = _digester(model, course.values, model.inputs(course.flows, course.parameters))
    charge = 100 * tank.water.imbalance(tank.c) / (tank.c["S_IN"] + np.abs(tank.c["S_cat"]) + np.abs(tank.c["S_an"]))
    # The mean of a logarithm is not the logarithm of the mean, by about half its variance.
    rows["charge"] = np.array([charge.mean(), np.median(charge), _LEEWAY + 100 * spread["S_IN"] ** 2])
    return pd.DataFrame.from_dict(rows, "index", columns=["overall", "gradual", "allowed"]).rename_axis("balance")


def _digester(model: Model, values: pd.DataFrame, inputs: Array) -> TankState:
    columns = {str(name): own.to_numpy() for name, own in values.items()}
    return evaluate_tank(columns, dict(zip(model.dae.inputs, inputs.T, strict=True)))
