"""The result of any estimator, labelled by time and name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from adm1opt.arguments import check_count
from adm1opt.arrays import Array, Float, Int
from adm1opt.dae.data import Quality
from adm1opt.errors import InputError, SolverError, check_names, suggest_name
from adm1opt.files import StrPath
from adm1opt.inference.bands import find_exceedance, half_width, make_result_table
from adm1opt.inference.diagnostics import check_misfit, compare_readings, summarise_misfit
from adm1opt.inference.ensemble import draw_members
from adm1opt.inference.findings import list_at_work, make_upset_columns
from adm1opt.inference.forecast import make_forecast
from adm1opt.inference.gaussian import Gaussian
from adm1opt.inference.kalman import Incident
from adm1opt.inference.layout import Trajectory, Uncertainty
from adm1opt.inference.noise import Upset
from adm1opt.inference.problem import Problem
from adm1opt.inference.robust import MAX_SIGMAS
from adm1opt.inference.rts import smooth
from adm1opt.results import write_table
from adm1opt.runtime import single_threaded

if TYPE_CHECKING:
    from matplotlib.figure import Figure

INFORMED = 0.9  # A parameter counts as informed once its standard deviation is below this share of the prior's.
_FORECAST_DAYS = 7
_UPSET_COLUMNS = ("cause", "subject", "probability")
_NOISY = 1.3  # A sensor that scatters by more than this multiple of its stated noise is worth a word.


@dataclass(frozen=True, eq=False)
class Estimate:
    """States, outputs and parameters over time, with their uncertainty. `estimate[name]` is a column of `table`.

    Attributes:
        method: the estimator's name.
        problem: what was estimated.
        trajectory, uncertainty: the estimate as arrays over the problem's grid.
        statistics: how the solve went.
        limit: the value of `alarm_quantity` that the column `alarm_probability` is about.
        events: what the estimator had to deal with. `incidents` has them as a table.
        extra_columns: further columns of the table, or better figures for some.
        innovations: from a causal method, each reading beside its prediction.
        findings: what has gone wrong. `upsets` has them as a table.
        solves: from moving-horizon estimation, how each row's solve went.

    Raises:
        SolverError: if the estimate is not finite.

    Example:
        >>> fit = ao.UKF().estimate(plant, log)
        >>> list(fit.table[["pH", "pH_std", "alarm_probability"]].shape)
        [49, 3]
        >>> fit.forecast(feed={"maize": 16}, days=1).method
        'forecast'
    """

    method: str
    problem: Problem = field(repr=False)
    trajectory: Trajectory = field(repr=False)
    uncertainty: Uncertainty = field(repr=False)
    statistics: Mapping[str, Any]
    limit: float = field(repr=False)
    events: Sequence[Incident] = field(default=(), repr=False)
    extra_columns: Mapping[str, Float[Array, "times"]] = field(default_factory=dict, repr=False)
    innovations: pd.DataFrame | None = field(default=None, repr=False)
    findings: Sequence[Upset] = field(default=(), repr=False)
    solves: pd.DataFrame | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.problem.model.alarm_limit is not None:
            vars(self)["limit"] = self.problem.model.alarm_limit
        if not (np.isfinite(self.trajectory.outputs).all() and np.isfinite(self.uncertainty.outputs).all()):
            raise SolverError(f"{self.problem.source}: the estimate is not finite")

    def __getitem__(self, name: str) -> pd.Series:
        if name not in self.table:
            raise KeyError(f"no column {name!r}: {suggest_name(name, self.table.columns)}")
        return self.table[name]

    @cached_property
    def times(self) -> pd.Index:
        """The log's times, without those that were pooled. For a problem that has no dates, they are days."""
        labels = self.problem.system.label_rows(self.problem.times)
        return self.problem.to_times(self.problem.times) if labels is None else labels

    @cached_property
    def values(self) -> pd.DataFrame:
        """Every state and output by time, each in its own unit."""
        return self._label_outputs(self.trajectory.outputs)

    @cached_property
    def std(self) -> pd.DataFrame:
        """The standard deviations of `values`. For a positive quantity, that is half its 1σ interval."""
        positive = self.problem.model.positive_outputs
        return self._label_outputs(half_width(self.trajectory.outputs, self.uncertainty.outputs, positive))

    @cached_property
    def table(self) -> pd.DataFrame:
        """The result table: the values, what operators watch, `NAME_std`, and the estimated feeds."""
        table = make_result_table(self.problem, self.values, self._label_outputs(self.uncertainty.outputs), self.limit)
        feeds = pd.DataFrame(self.problem.system.compute_feed_columns(self._inputs), self.times)
        table = pd.concat([table, feeds], axis=1).assign(**self.extra_columns)
        if self.problem.model.noise_policy.causes and self.problem.hindsight:
            return table.assign(**make_upset_columns([list_at_work(self.findings, day) for day in self.problem.times]))
        return table

    @property
    def alarm_quantity(self) -> str | None:
        """The column that alarms are about. For a plant it is `FOS_TAC`, or `FOS_TAC_titrated` where it titrates.

        Of several tanks, it is that of the one which is likeliest to be above the limit at the last time or, where
        the chances are the same to a hundredth, the highest.
        """
        alarms = self.problem.model.alarms
        if len(alarms) < 2:
            return alarms[0] if alarms else None
        chances = {name: round(self.probability(name, self.limit).iloc[-1], 2) for name in alarms}
        return max(alarms, key=lambda name: (chances[name], self.values[name].iloc[-1]))

    @cached_property
    def narrowing(self) -> pd.Series:
        """Each state's and output's standard deviation over what it would be without any reading, RMS over time."""
        # Readings add their times to the grid, so those times must stay when the readings go.
        blind = self.problem.replace(
            prior=self._unread, readings=self.problem.readings[:0], times=self.problem.grid[1:]
        )
        with single_threaded():
            unread = smooth(blind, self.trajectory)[1]
        posterior, prior = ((self._label_outputs(each.outputs) ** 2).mean() for each in (self.uncertainty, unread))
        return (((posterior + 1e-24) / (prior + 1e-24)) ** 0.5).clip(upper=1).rename("narrowing")

    @cached_property
    def incidents(self) -> pd.DataFrame:
        """What the estimator had to deal with, by time: its `kind`, and the `detail` in words."""
        factors = zip(self.problem.model.instrument_names, self.problem.noise.factors.tolist(), strict=True)
        noisy = [
            Incident(0.0, "widened", f"{name} scatters {factor:.2g} times as much as stated, and counts for less")
            for name, factor in factors
            if factor > _NOISY and len(self.problem.readings)
        ]
        listed = pd.DataFrame([*noisy, *self.events], columns=list(Incident._fields))
        return listed.drop(columns="day").set_axis(self.problem.to_times(listed["day"].to_numpy(dtype=float)))

    @cached_property
    def upsets(self) -> pd.DataFrame:
        """What has gone wrong, by its onset: the `cause`, its `subject`, its `probability`, `until`, and a `text`.

        Rival explanations of one surprise each have a row, down to a probability of a tenth.
        """
        onsets, ends = (self.problem.to_times(np.array([u[i] for u in self.findings], dtype=float)) for i in (2, 3))
        columns = {name: [getattr(upset, name) for upset in self.findings] for name in _UPSET_COLUMNS}
        texts = [self.problem.system.describe_upset(self.problem.model, upset) for upset in self.findings]
        return pd.DataFrame(columns | {"until": ends, "text": texts}, onsets.rename("onset"))

    @cached_property
    def parameters(self) -> pd.DataFrame:
        """Each estimated parameter at the last time: `value`, `std`, `prior`, `prior_std`, `narrowing` and `informed`.

        `narrowing` is its standard deviation over what that would be without any reading.
        """
        model = self.problem.model
        rows = model.layout.parameters
        std = np.sqrt(np.diag(self.uncertainty.points[self._rows[-1]]))[rows]
        days = self.problem.times[-1] - self.problem.start
        unread = np.sqrt(self._unread.variance + self.problem.noise.process_std**2 * days)[rows]
        value = self.parameter_paths.iloc[-1].to_numpy(dtype=float)
        columns = {
            "value": value,
            "std": half_width(value, std, model.logarithmic[rows]),
            "prior": model.nominal,
            "prior_std": half_width(model.nominal, unread, model.logarithmic[rows]),
            "narrowing": np.divide(std, unread, out=np.ones_like(std), where=unread > 0),
            "informed": std < INFORMED * unread,
        }
        return pd.DataFrame(columns, pd.Index(model.parameter_names, name="parameter")).iloc[self._listed]

    @cached_property
    def parameter_paths(self) -> pd.DataFrame:
        """The parameters by time, since they may drift. Here they include those that stand for upsets."""
        model = self.problem.model
        values = model.get_parameters(self.trajectory.points[self._rows])
        return pd.DataFrame(values, self.times, list(model.parameter_names))

    @property
    def uninformed(self) -> list[str]:
        """The parameters that the readings say next to nothing about. Their values are still mostly the prior's."""
        return list(self.parameters.index[~self.parameters["informed"]])

    @cached_property
    def correlation(self) -> pd.DataFrame:
        """The correlations between the parameters at the last time."""
        rows = self.problem.model.layout.parameters.start + self._listed
        covariance = self.uncertainty.points[self._rows[-1]][np.ix_(rows, rows)]
        std = np.sqrt(np.diag(covariance))
        return pd.DataFrame(covariance / np.outer(std, std), self.parameters.index, self.parameters.index)

    @cached_property
    def readings(self) -> pd.DataFrame:
        """Each reading that was used, by time: `sensor`, `value`, `fitted` and the sensor's `std`."""
        return compare_readings(self.problem, self.trajectory, self.problem.used)

    @cached_property
    def set_aside(self) -> pd.DataFrame:
        """Like `readings`, for those that were not used, and with the `reason`."""
        aside = self.problem.readings[self.problem.readings.quality != Quality.GOOD]
        return compare_readings(self.problem, self.trajectory, aside).assign(reason=aside.reasons)

    @cached_property
    def misfit(self) -> pd.DataFrame:
        """For each sensor, the RMS residual in its own unit (`rms`) and over its noise (`sigmas`), and the `count`."""
        return summarise_misfit(self.readings)

    def probability(self, name: str, above: float) -> pd.Series:
        """Work out the probability that a state or output is above a value.

        Args:
            name: a column of `values`.
            above: the value, in that quantity's unit.

        Returns:
            The probability at each time.

        Raises:
            InputError: if there is no such quantity.
        """
        check_names([name], self.values.columns, "quantity")
        chances = find_exceedance(self.problem.model, self.trajectory, self.uncertainty, name, above)
        return pd.Series(chances[self._rows - 1], self.times, name=name)

    def covariance(self, time: Any = None, names: Sequence[str] | None = None) -> pd.DataFrame:
        """Work out the covariance between states, outputs or parameters.

        Its diagonal is the square of their `std`, and its correlations are those of the belief to first order.

        Args:
            time: one of `times`. By default it is the last.
            names: the quantities. By default they are the states and the parameters.

        Returns:
            A square table, in the products of the quantities' own units.

        Raises:
            InputError: if a name is unknown, or the time is not one of `times`.
        """
        model = self.problem.model
        known = [*model.output_names, *model.parameter_names]
        chosen = [*self.problem.system.states, *self.parameters.index] if names is None else list(names)
        check_names(chosen, known, "quantity")
        place, belief, controls = self._get_belief(time)
        y, parameters = model.decode(belief.mean[None], controls)
        factor = model.output_jacobian(y, controls, parameters)[0] @ belief.factor
        spread = np.sqrt(belief.variance)[model.layout.parameters]
        std = np.append(
            self.std.iloc[place], half_width(parameters[0], spread, model.logarithmic[model.layout.parameters])
        )
        sizes = np.linalg.norm(factor, axis=1)
        factor *= np.divide(std, sizes, out=np.zeros_like(std), where=sizes > 0)[:, None]
        covariance = factor @ factor.T
        np.fill_diagonal(covariance, std**2)
        return pd.DataFrame(covariance, known, known).loc[chosen, chosen]

    def sample(self, n: int, time: Any = None, seed: int = 0) -> pd.DataFrame:
        """Draw digesters, or whatever else the model is of, from the belief at one time. A forecast starts from such.

        Each keeps the model's algebraic equations, such as the charge balance.

        Args:
            n: how many.
            time: one of `times`. By default it is the last.
            seed: the same seed gives the same draws.

        Returns:
            A row for each draw, with every state, output and parameter in its own unit.

        Raises:
            InputError: if the time is not one of `times`.
            SolverError: if the algebraic equations have no solution for most draws.
        """
        model = self.problem.model
        _, belief, controls = self._get_belief(time)
        rng = np.random.default_rng(check_count(seed, "seed"))
        with single_threaded():
            rows = draw_members(model, belief, controls, check_count(n, "n", 1), rng)
        table = pd.DataFrame(rows, columns=[*model.output_names, *model.parameter_names])
        return table[[*model.output_names, *self.parameters.index]].rename_axis("draw")

    def forecast(
        self, plan: Any = None, *, feed: Mapping[str, float] | None = None, days: float | None = None
    ) -> "Estimate":
        """Forecast what will happen after the last row, with an ensemble that is drawn from this estimate.

        Args:
            plan: a table of feeds like the log's: a file, a DataFrame or a `Log`. For a user's own model it is a
                `Schedule`, in the problem's days.
            feed: in place of a plan, constant rates by name. Each is in its feed's own unit, per day for an amount.
                Feeds that are not named go on as they have lately, and a user's own controls follow their schedule.
            days: how long that feed lasts. The default is 7, and the most is 366.

        Returns:
            An estimate with a row for each row of the plan that is not past, or else for each hour.

        Raises:
            InputError: if the plan cannot be read or lies in the past, or is given together with `feed` or `days`.
            SolverError: if this estimate has lost track of the readings, or the model cannot follow the plan.
        """
        if plan is not None and (feed is not None or days is not None):
            raise InputError("give a forecast either a plan, or a feed and days, not both")
        self.check_not_lost()
        arguments = plan, {} if feed is None else feed, _FORECAST_DAYS if days is None else days
        ahead = make_forecast(self.problem, self.trajectory, self.uncertainty, self.limit, *arguments)
        return Estimate("forecast", *ahead[:3], {"status": "forecast"}, self.limit, ahead.incidents, ahead.columns)

    def fitted_plant(self) -> Any:
        """Put the fitted parameters into the plant.

        Returns:
            The `Plant` with those values as its own. Its `save` writes it as a plant file.

        Raises:
            InputError: if this estimate is not of a plant.
        """
        values = {str(name): float(value) for name, value in self.parameters["value"].items()}
        return self.problem.system.with_parameters(values)

    def to_csv(self, path: StrPath) -> None:
        """Write `table` as a CSV file, with a row for every time of the log.

        Args:
            path: the file. An old one is replaced only once the new one is whole.

        Raises:
            InputError: if the file cannot be written.
            SolverError: if this is a failed attempt.
        """
        if "failure" in self.statistics:
            self.check_not_lost()
        write_table(self.problem.system.expand_rows(self.table, causal=self.innovations is not None), path)

    def plot(self, names: Sequence[str] | None = None, truth: pd.DataFrame | None = None) -> "Figure":
        """Plot some quantities over time, each with its 2σ band and its readings.

        Args:
            names: columns of `table`. By default they are the main outputs.
            truth: for a twin, the true values by time.

        Returns:
            A matplotlib figure with a panel for each name.

        Raises:
            KeyError: if a name is no column.
        """
        from adm1opt.plots import Panel, plot_panels

        model = self.problem.model
        panels = []
        for name in [names] if isinstance(names, str) else names or self.problem.system.key_outputs:
            sensors = [sensor for sensor in model.instruments if sensor.output == name and len(self.problem.used)]
            readings = [self.readings["value"][self.readings["sensor"] == s.name] / s.scale for s in sensors]
            true = truth[name].reindex(self.times) if truth is not None and name in truth else None
            band = self[name], self.std.get(name), name in model.dae.positive
            limit = self.limit if name in model.alarms else None
            panels.append(Panel(self.problem.system.describe(name), *band, readings, true, limit))
        figure = plot_panels(panels)
        if "failure" in self.statistics:
            figure.suptitle("This attempt failed. Do not believe it: it only shows where the readings were missed.")
        return figure

    def check_fit(self, max_misfit: float, once: float = np.inf) -> Self:
        """Return this estimate, unless it misses the readings or has lost track of them at its last row.

        Args:
            max_misfit: the most standard deviations by which a sensor may be missed, RMS. From 10 on, an estimate
                may be lost too.
            once: the most by which one reading may be missed, of an instrument that is trusted.

        Raises:
            SolverError: if it does. This estimate is then the error's `attempt`.
        """
        try:
            check_misfit(self.problem, self.readings, self.innovations, max_misfit, once)
            if max_misfit < MAX_SIGMAS:
                self.check_not_lost()
        except SolverError as error:
            self.attach_to(error)
            raise
        return self

    def attach_to(self, error: SolverError) -> None:
        """Make this estimate, marked as failed, the `attempt` of an error."""
        error.attempt = replace(self, statistics={**self.statistics, "status": "failed", "failure": str(error)})

    def check_not_lost(self) -> None:
        """Raise `SolverError` if this is a failed attempt, or had lost track of the readings at its last row."""
        if failure := self.statistics.get("failure"):
            raise SolverError(failure)
        hindsight = self.problem.hindsight
        if self.extra_columns.get("lost", [0])[-1] or (hindsight and hindsight.lost):
            raise SolverError(
                f"{self.problem.source}: the estimate has lost track of the readings by {self.times[-1]}, and no upset "
                "or failed sensor explains them.\nCheck the last readings, and the units of feeds and sensors."
            )

    @property
    def _unread(self) -> Gaussian:
        """The belief at the start, before any reading.

        A filter may have come to believe another component of the prior than the one that led at its start. The belief
        then has the variances of that component.
        """
        mixture = self.problem.mixture
        first = (mixture and mixture.best.unread) or self.problem.prior
        if (variance := self.problem.noise.prior_variance) is None:
            return first
        return Gaussian(first.mean, first.factor * np.sqrt(variance / (first.variance + 1e-300))[:, None])

    @property
    def _listed(self) -> Int[Array, "listed"]:
        """The positions of the parameters that do not merely stand for disturbances."""
        return np.flatnonzero([parameter.listed for parameter in self.problem.model.parameters])

    def _get_belief(self, time: Any) -> tuple[int, Gaussian, Float[Array, "1 controls"]]:
        """Return the place of one of `times`, the belief about the point there, and the controls up to it."""
        (place,) = self.times.get_indexer(self.times[-1:] if time is None else pd.Index([time], dtype=self.times.dtype))
        if place < 0:
            raise InputError(f"{time} is not one of the log's times, or was pooled; see the estimate's `times`")
        row = self._rows[place]
        belief = Gaussian.nearest(self.trajectory.points[row], self.uncertainty.points[row])
        return int(place), belief, self.problem.steps.values[row - 1 : row]

    @cached_property
    def _rows(self) -> Int[Array, "times"]:
        """The position of each time in the grid."""
        return np.searchsorted(self.problem.grid, self.problem.times)

    @property
    def _inputs(self) -> dict[str, tuple[Float[Array, "times"], Float[Array, "times"]]]:
        """The value of each control and parameter up to each row, and its variance. A positive one's is relative."""
        model = self.problem.model
        steps = self._rows - 1
        controls = self.problem.steps.values[steps] * np.exp(self.trajectory.errors[steps])
        values = np.hstack([controls, model.get_parameters(self.trajectory.points[self._rows])])
        variances = np.diagonal(self.uncertainty.points, axis1=1, axis2=2)[self._rows, model.layout.parameters]
        variances = np.hstack([self.uncertainty.errors[steps] ** 2, variances])
        return dict(zip(model.controls + model.parameter_names, zip(values.T, variances.T, strict=True), strict=True))

    def _label_outputs(self, steps: Float[Array, "steps outputs"]) -> pd.DataFrame:
        return pd.DataFrame(steps[self._rows - 1], self.times, list(self.problem.model.output_names))
