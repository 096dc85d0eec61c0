"""The result of any estimator, labelled by time and name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from scipy.special import ndtr

from adm1opt.adm1da.analyses import CRITICAL_FOS_TAC
from adm1opt.adm1da.species import STATES
from adm1opt.arrays import Array
from adm1opt.dae.data import Quality
from adm1opt.digester.indicators import compute_indicators
from adm1opt.errors import InputError, SolverError, check_names, suggest
from adm1opt.files import StrPath, write_table
from adm1opt.inference.diagnostics import compare_readings, require_fit, summarise_misfit
from adm1opt.inference.gaussian import Gaussian, first_differences, sigma_points
from adm1opt.inference.kalman import Incident, inflation_incident
from adm1opt.inference.problem import Problem, Trajectory, Uncertainty
from adm1opt.inference.rts import smooth
from adm1opt.plant.plant import Plant
from adm1opt.plant.resample import expand_rows
from adm1opt.runtime import single_threaded

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from adm1opt.logs.log import Log
    from adm1opt.logs.sheets import Source

INFORMED = 0.9  # a parameter counts as informed once its standard deviation is below this share of the prior's


@dataclass(frozen=True, eq=False)
class Estimate:
    """States, outputs and parameters with their uncertainty. `estimate[name]` is a column of `table`.

    Attributes:
        method: the estimator's name.
        statistics: how the solve went.
        limit: the value of `alarm_quantity` that `alarm_probability` is about.
        events: what the estimator had to deal with.
        extra_columns: further columns of the table, or better figures for some.
        innovations: from a causal method, each reading beside its prediction.
        process_noise_std: the diffusion that a forecast should assume, if not the model's.
        solves: from moving-horizon estimation, how each row's solve went.
    """

    method: str
    problem: Problem = field(repr=False)
    trajectory: Trajectory = field(repr=False)
    uncertainty: Uncertainty = field(repr=False)
    statistics: Mapping[str, Any]
    limit: float = field(default=CRITICAL_FOS_TAC, repr=False)
    events: Sequence[Incident] = field(default=(), repr=False)
    extra_columns: Mapping[str, Array] = field(default_factory=dict, repr=False)
    innovations: pd.DataFrame | None = field(default=None, repr=False)
    process_noise_std: Array | None = field(default=None, repr=False)
    solves: pd.DataFrame | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not (np.isfinite(self.trajectory.outputs).all() and np.isfinite(self.uncertainty.outputs).all()):
            raise SolverError(f"{self.problem.source}: the estimate is not finite")

    def __getitem__(self, name: str) -> pd.Series:
        if name not in self.table:
            raise KeyError(f"no column {name!r}: {suggest(name, self.table.columns)}")
        return self.table[name]

    @cached_property
    def times(self) -> pd.Index:
        """The log's times, without those that were pooled; or, for a problem without a log, days."""
        log, days = self.problem.log, self.problem.times
        return log.times[np.searchsorted(log.days, days)] if log else self.problem.to_times(days)

    @cached_property
    def values(self) -> pd.DataFrame:
        """Every state and output, by time."""
        return self._by_output(self.trajectory.outputs)

    @cached_property
    def std(self) -> pd.DataFrame:
        """Their standard deviations."""
        return self._by_output(
            half_width(self.trajectory.outputs, self.uncertainty.outputs, self.problem.model.positive_outputs)
        )

    @cached_property
    def table(self) -> pd.DataFrame:
        """The result table: values, what operators watch, and `NAME_std`."""
        table = make_result_table(self.problem, self.values, self._by_output(self.uncertainty.outputs), self.limit)
        return pd.concat([table, pd.DataFrame(self._feeds, self.times)], axis=1).assign(**self.extra_columns)

    @property
    def alarm_quantity(self) -> str:
        """The column that alarms are about: `FOS_TAC_titrated` where the plant titrates, and else `FOS_TAC`."""
        return self.problem.plant.alarm_quantity if self.problem.plant else "FOS_TAC"

    def probability(self, name: str, above: float) -> pd.Series:
        """That a state or output is above a value, by time."""
        check_names([name], self.values.columns, "quantity")
        return _exceedance(self.problem, self.values[name], self._by_output(self.uncertainty.outputs)[name], above)

    @cached_property
    def narrowing(self) -> pd.Series:
        """Each state's and output's standard deviation over what that would be without any reading, RMS over time."""
        # Readings are events of the grid, so their times must stay when they go.
        blind = replace(self.problem, readings=self.problem.readings[:0], times=self.problem.grid[1:])
        with single_threaded():
            _, unread = smooth(blind, self.trajectory)
        read, prior = (
            (self._by_output(own.outputs) ** 2).mean() for own in (self.uncertainty, self.problem.inflate(unread))
        )
        return (((read + 1e-24) / (prior + 1e-24)) ** 0.5).clip(upper=1).rename("narrowing")

    @cached_property
    def incidents(self) -> pd.DataFrame:
        """What the estimator had to deal with, by time: its `kind`, and the `detail` in words."""
        wider = [inflation_incident(0.0, name) for name in self.problem.inflation]
        listed = pd.DataFrame([*wider, *self.events], columns=list(Incident._fields))
        return listed.drop(columns="day").set_axis(self.problem.to_times(listed["day"].to_numpy(dtype=float)))

    def forecast(
        self, plan: "Log | Source | None" = None, *, feed: Mapping[str, float] | None = None, days: float | None = None
    ) -> "Estimate":
        """What will happen under a `plan`, a table of feeds like the log's, or else under `feed` for `days` (7).

        `feed` is in each feed's own unit, per day for an amount. Those that it does not name go on as of late.
        """
        from adm1opt.digester.forecast import forecast

        return forecast(self, plan, feed, days)

    @cached_property
    def parameters(self) -> pd.DataFrame:
        """Each estimated parameter at the last time: `value`, `std`, `prior`, `prior_std`, `narrowing` and `informed`.

        `narrowing` is its standard deviation over what that would be without any reading.
        """
        model, states = self.problem.model, len(self.problem.model.dae.states)
        spread = np.sqrt(np.diag(self.uncertainty.points[self._rows[-1]]))[states:]
        unread = np.sqrt(
            self.problem.prior.variance + model.process_noise_std**2 * (self.problem.times[-1] - self.problem.start)
        )[states:]
        value = self.parameter_paths.iloc[-1].to_numpy(dtype=float)
        columns = {
            "value": value,
            "std": half_width(value, spread, model.logarithmic[states:]),
            "prior": model.nominal,
            "prior_std": half_width(model.nominal, unread, model.logarithmic[states:]),
        }
        columns |= {"narrowing": spread / unread, "informed": spread < INFORMED * unread}
        return pd.DataFrame(columns, pd.Index(model.parameter_names, name="parameter"))

    @cached_property
    def parameter_paths(self) -> pd.DataFrame:
        """The parameters by time, since they may drift."""
        model = self.problem.model
        values = model.to_physical(self.trajectory.points[self._rows])
        return pd.DataFrame(values[:, len(model.dae.states) :], self.times, list(model.parameter_names))

    @property
    def uninformed(self) -> list[str]:
        """The parameters that the readings say next to nothing about. Their values are still mostly the prior's."""
        return list(self.parameters.index[~self.parameters["informed"]])

    @cached_property
    def correlation(self) -> pd.DataFrame:
        """Between the parameters at the last time."""
        states = len(self.problem.model.dae.states)
        covariance = self.uncertainty.points[self._rows[-1], states:, states:]
        std, names = np.sqrt(np.diag(covariance)), self.parameters.index
        return pd.DataFrame(covariance / np.outer(std, std), names, names)

    def covariance(self, time: Any = None, names: Sequence[str] | None = None) -> pd.DataFrame:
        """Between states, outputs or parameters in their own units, to first order.

        By default at the last time, and between the states and the parameters.
        """
        model, solver = self.problem.model, self.problem.model.integrator
        known = [*solver.output_names, *model.parameter_names]
        chosen = (
            [*(STATES if self.problem.plant else solver.output_names), *model.parameter_names]
            if names is None
            else list(names)
        )
        check_names(chosen, known, "quantity")
        (place,) = self.times.get_indexer(self.times[-1:] if time is None else pd.Index([time], dtype=self.times.dtype))
        if place < 0:
            raise InputError(f"{time} is not one of the log's times, or was pooled; see the estimate's `times`")
        row = self._rows[place]
        belief = Gaussian.nearest(self.trajectory.points[row], self.uncertainty.points[row])
        points = sigma_points(belief.mean, belief.factor, 1e-3)
        controls = self.problem.steps.values[row - 1]
        y, parameters = model.decode(points, controls)
        factor = first_differences(np.hstack([solver.outputs(y, model.inputs(controls, parameters)), parameters]), 1e-3)
        return pd.DataFrame(factor @ factor.T, known, known).loc[chosen, chosen]

    @cached_property
    def readings(self) -> pd.DataFrame:
        """Each reading that was used, by time: `sensor`, `value`, `fitted` and the sensor's `std`."""
        return compare_readings(self.problem, self.trajectory, self.problem.used)

    @cached_property
    def set_aside(self) -> pd.DataFrame:
        """As `readings`, for those that were not used, and with the `reason`."""
        aside = self.problem.readings[self.problem.readings.quality != Quality.GOOD]
        return compare_readings(self.problem, self.trajectory, aside).assign(reason=aside.reasons)

    @cached_property
    def misfit(self) -> pd.DataFrame:
        """For each sensor, the RMS residual in its own unit (`rms`) and over its noise (`sigmas`), and the `count`."""
        return summarise_misfit(self.readings)

    def check_fit(self, max_misfit: float, once: float = np.inf) -> Self:
        """This estimate, unless it misses a sensor by over `max_misfit` standard deviations, RMS, or `once` by more."""
        readings = self.readings
        if self.innovations is not None:
            # A filter's path has not yet seen the average that it is held against. Its innovations allow for that.
            used = self.innovations.query("used")
            surprise = ((used["sigmas"] * used["widening"]) ** 2).groupby(used["sensor"]).mean() ** 0.5
            readings = readings[readings["sensor"].isin(surprise.index[surprise > max_misfit])]
        require_fit(readings, max_misfit, self.problem.source, once)
        return self

    def fitted_plant(self) -> Plant:
        """The plant with the fitted parameters as its own. `.save(path)` writes it as a plant file."""
        if self.problem.plant is None:
            raise InputError("this estimate is not of a plant")
        return self.problem.plant.with_values(
            {str(name): float(value) for name, value in self.parameters["value"].items()}
        )

    def to_csv(self, path: StrPath) -> None:
        """Write `table`, with a row for every time of the log."""
        write_table(expand_rows(self.table, self.problem.log, held=self.innovations is not None), path)

    def plot(self, names: Sequence[str] | None = None, truth: pd.DataFrame | None = None) -> "Figure":
        """Each of `names` with its 2σ band, the readings of it and, for a twin, its `truth`."""
        from adm1opt.inference.plots import plot_estimate

        return plot_estimate(self, [names] if isinstance(names, str) else names, truth)

    @cached_property
    def _rows(self) -> Array:
        return np.searchsorted(self.problem.grid, self.problem.times)

    @cached_property
    def _feeds(self) -> dict[str, Array]:
        """Each feed's true rate up to each row, in its own unit."""
        problem, steps, columns = self.problem, self._rows - 1, {}
        for j, (name, feed) in enumerate(problem.plant.feeds.items() if problem.plant else ()):
            level, variance = feed.level, self.uncertainty.errors[steps, j] ** 2
            if f"{name}.level" in problem.model.point_names:
                k = problem.model.point_names.index(f"{name}.level")
                level = np.exp(self.trajectory.points[self._rows, k])
                variance = variance + self.uncertainty.points[self._rows, k, k]  # too wide, if anything
            rate = problem.steps.values[steps, j] * np.exp(self.trajectory.errors[steps, j]) * level / feed.to_m3
            columns[f"{name}_estimated"], columns[f"{name}_estimated_std"] = rate, rate * np.sinh(np.sqrt(variance))
        return columns

    def _by_output(self, steps: Array) -> pd.DataFrame:
        return pd.DataFrame(steps[self._rows - 1], self.times, list(self.problem.model.integrator.output_names))


def make_result_table(problem: Problem, values: pd.DataFrame, spread: pd.DataFrame, limit: float) -> pd.DataFrame:
    """`values`, what operators watch, and `NAME_std`. A positive quantity's `spread` is that of its logarithm."""
    watched = {}
    if problem.plant:
        watched = compute_indicators(problem.plant, problem.schedule, problem.times, values["Q_ch4"].to_numpy())
        ratio = problem.plant.alarm_quantity
        watched["alarm_probability"] = _exceedance(problem, values[ratio], spread[ratio], limit).to_numpy()
    positive = spread.columns.isin(problem.model.dae.positive)
    std = half_width(values[spread.columns].to_numpy(), spread.to_numpy(), positive)
    added = pd.DataFrame(watched, values.index), pd.DataFrame(std, values.index, spread.columns).add_suffix("_std")
    return pd.concat([values, *added], axis=1)


def _exceedance(problem: Problem, value: pd.Series, spread: pd.Series, above: float) -> pd.Series:
    with np.errstate(divide="ignore"):
        excess = np.log(value / max(above, 0.0)) if value.name in problem.model.dae.positive else value - above
    return pd.Series(ndtr(excess / (spread + 1e-300)), value.index, name=value.name)


def check_limit(limit: float) -> None:
    if not 0 < limit < np.inf:
        raise InputError(f"limit should be a FOS/TAC above 0, not {limit}")


def half_width(value: Array, spread: Array, logarithmic: Array) -> Array:
    """Half the 1σ interval. For a logarithm with a large σ, the first-order figure would be too narrow."""
    return np.where(logarithmic, value * np.sinh(np.minimum(spread, 5.0)), spread)
