"""The estimation problem that every estimator is given, and its steps in time."""

import math
from collections.abc import Iterator
from dataclasses import InitVar, dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from adm1opt.arguments import check_array, check_entries, check_number, check_type
from adm1opt.arrays import Array, Float, Int
from adm1opt.dae.data import Quality, Readings, Schedule
from adm1opt.errors import InputError
from adm1opt.inference.gaussian import Gaussian, GaussianMixture
from adm1opt.inference.layout import Layout, Trajectory
from adm1opt.inference.model import Model
from adm1opt.inference.noise import Noise, Upset
from adm1opt.inference.system import System, check_schedule
from adm1opt.times import parse_time, round_to_microseconds, to_microseconds

INSTANT = 1e-7  # In days. A row must come after its problem's start, if only by this much.
_MAX_STEP = 1 / 8  # In days. Process noise and averaged readings are resolved at least this finely.
_FIRST_STEP = 1e-10  # In days. It is so short that the fastest model hardly moves.
_MAX_DAYS = 100_000
_UNSET: Any = None


@dataclass(frozen=True)
class Step:
    """What happens between two neighbouring times of a problem's grid.

    Attributes:
        controls, rel_std, record: as in a `Schedule`.
        readings: all of the problem's good readings. The next two give positions in these.
        running: the averaged readings whose period covers this step. Those that begin with it come last.
        due: the readings that end with it.
    """

    start: float
    end: float
    controls: Float[Array, "controls"]
    rel_std: Float[Array, "controls"]
    record: Int[Array, "controls"]
    readings: Readings
    running: Int[Array, "running"]
    due: Int[Array, "due"]

    @property
    def width(self) -> float:
        """Its length in days."""
        return self.end - self.start

    @cached_property
    def due_readings(self) -> Readings:
        """The readings that end with it."""
        return self.readings[self.due]

    def find_residual_rows(self, layout: Layout) -> Int[Array, "due"]:
        """Return the entries of a filter's belief that hold the due readings' residuals."""
        return layout.predictions.stop + len(self.running) + np.arange(len(self.due))

    def find_read_rows(self, layout: Layout) -> Int[Array, "due"]:
        """Return the entry of a belief that each due reading measures: a prediction, or a running mean."""
        rows = layout.predictions.start + self.readings.sensor[self.due]
        reading, place = np.nonzero(self.due[:, None] == self.running)
        rows[reading] = layout.predictions.stop + place
        return rows

    def find_carried_rows(self, layout: Layout) -> Int[Array, "carried"]:
        """Return the entries of a belief that go on to the next step."""
        unfinished = layout.predictions.stop + np.flatnonzero(self.readings.end[self.running] > self.end)
        return np.append(np.arange(layout.carried.stop), unfinished)


class Rival(NamedTuple):
    """Another explanation of a whole record: a prior, the noise with its events, and how probable it is."""

    prior: Gaussian
    noise: Noise
    weight: float


class Hindsight(NamedTuple):
    """What a bank of filters has found in a whole record, besides its noise.

    Attributes:
        rivals: the explanations that are left, but for the most probable.
        upsets: what has gone wrong.
        sigmas: the innovation of each reading that is used, over what its instrument's stated noise would explain.
        lost: whether the bank had lost track of the readings at the end.
        log_evidence: the log density of all readings.
    """

    rivals: tuple[Rival, ...] = ()
    upsets: tuple[Upset, ...] = ()
    sigmas: Float[Array, "used"] | None = None
    lost: bool = False
    log_evidence: float = 0.0


@dataclass(frozen=True, eq=False)
class Problem:
    """The task of estimating a model's states and parameters from readings. Time is in days.

    The constructor sorts the times and the readings, and puts the schedule's columns in the order of the controls.

    Attributes:
        model: the equations, with their parameters and instruments.
        prior: the belief about the model's point at `start`. `model.point_names` lists its entries.
        schedule: the model's controls. Each reported value may be off by a lognormal factor.
        readings: what the instruments read.
        start: the day of the prior. If a time or a reading falls on it, it is moved an instant back.
        times: the days at which the estimate is wanted.
        guess: where an iterative solver may begin. One that is not on the problem's grid is left unused.
        zero: the date and time of day 0. With it, results are labelled by date and not by day.
        system: what estimators need to know besides the model. It is filled in from the model.
        mixture: the prior's components, once an `Initialiser` has found them.
        learned: the noise that a filter has found in the readings, with their events.
        hindsight: what else it has found there, for a whole-record estimator.
        held: a narrower prior, for a search for the most probable trajectory. Bands never come from it.
        trusted: whether the parts come from a problem that has been checked, and so are not checked again.

    Raises:
        InputError: if the parts do not fit together, or a time or a reading comes before `start`.

    Example:
        >>> def tank(v, ops):
        ...     return ao.Equations(rates={"c": v["feed"] - v["k"] * v["c"]}, outputs={"c": v["c"]})
        >>> dae = ao.Dae(("c",), ("feed", "k"), tank)
        >>> model = ao.Model(dae, ["feed"], [ao.Parameter("k", 0.3, std=1)], [ao.Instrument("probe", "c", std=0.02)])
        >>> days = np.arange(1, 21) / 4
        >>> problem = ao.Problem(
        ...     model,
        ...     prior=ao.Gaussian.of([1.0, np.log(0.3)], np.diag([0.1, 1.0])),
        ...     schedule=ao.Schedule.exact(["feed"], edges=[0, 5], values=[1.0]),
        ...     readings=ao.Readings.of(0, days, days, 2 - np.exp(-0.5 * days)),
        ...     start=0,
        ...     times=days,
        ... )
        >>> print(ao.Collocation().solve(problem).parameters.loc["k", "value"].round(2))
        0.5
    """

    model: Model
    prior: Gaussian
    schedule: Schedule
    readings: Readings
    start: float
    times: Float[Array, "times"]
    guess: Trajectory | None = None
    zero: pd.Timestamp | None = None
    system: System = _UNSET
    mixture: GaussianMixture | None = None
    learned: Noise | None = None
    hindsight: Hindsight | None = None
    held: Gaussian | None = None
    trusted: InitVar[bool] = False

    def __post_init__(self, trusted: bool) -> None:
        if not trusted:
            self._check()
        if not trusted or self.system is _UNSET:
            vars(self).update(system=System.from_model(self.model, self.schedule.rel_std[-1]))

    def _check(self) -> None:
        if self.system is not _UNSET and type(self.system) is not System:
            raise InputError(
                "a plant's problem cannot be changed: set it up from another plant or log, and for another prior give "
                "the estimator an initialiser"
            )
        model = check_type(self.model, "model", Model)
        model.check_equations()
        if model.alarm and model.alarm_limit is None:
            raise InputError(f"the model's alarm needs an alarm_limit, in the unit of {model.alarm}")
        start = check_number(self.start, "start")
        times = _check_times(self.times, start)
        readings = _check_readings(self.readings, model, start)
        if (days := readings.end.max(initial=times[-1]) - start) > _MAX_DAYS:
            raise InputError(f"the problem lasts {days:g} days, and the limit is {_MAX_DAYS:,}; is its time in days?")
        schedule = check_schedule(check_type(self.schedule, "schedule", Schedule), model.controls)
        zero = None if self.zero is None else parse_time(self.zero, getattr(self.zero, "tzinfo", None), "zero")
        if zero:  # Dates are kept to the microsecond, and a result's own times must lead back to its days.
            start = float(round_to_microseconds(start))
            times = np.unique(round_to_microseconds(times))
            rounded = {name: round_to_microseconds(getattr(readings, name)) for name in ("start", "end", "arrival")}
            readings = replace(readings, **rounded)
            schedule = replace(schedule, edges=round_to_microseconds(schedule.edges)).validate()
        # Estimators report and take readings at the ends of steps, so what falls on the start needs a step before it.
        if times[0] == start or (readings.end == start).any():
            start -= max(_FIRST_STEP, 1000 * math.ulp(start))
        prior = _check_prior(self.prior, model)
        vars(self).update(prior=prior, schedule=schedule, readings=readings, start=start, times=times, zero=zero)
        # What an estimator has found for other parts, before `dataclasses.replace`, does not hold for these.
        vars(self).update(mixture=None, learned=None, hindsight=None, held=None)
        if self.guess and self.guess.points.shape != (len(self.grid), len(prior.mean)):
            vars(self).update(guess=None)

    @property
    def source(self) -> str:
        """What messages call the problem's data."""
        return self.system.source

    @property
    def noise(self) -> Noise:
        """The noise to assume: that which has been learned, or else the model's."""
        return self.learned or self.model.stated_noise

    @cached_property
    def used(self) -> Readings:
        """The good readings."""
        return self.readings[self.readings.quality == Quality.GOOD]

    @cached_property
    def steps(self) -> Schedule:
        """The schedule on a grid that has every time at which something happens."""
        screened = self.readings[self.readings.quality <= Quality.UNUSED]
        events = np.concatenate([[self.start], self.times, screened.start, screened.end])
        changes = self.schedule.edges[1:-1]
        coarse = np.union1d(events[events >= self.start], changes[(changes > self.start) & (changes < events.max())])
        parts = np.ceil(np.diff(coarse) / _MAX_STEP - 1e-6).clip(min=1).astype(int)
        place = np.concatenate([[0], np.cumsum(parts)])
        return self.schedule.regrid(np.interp(np.arange(place[-1] + 1), place, coarse))

    @property
    def grid(self) -> Float[Array, "steps+1"]:
        """The days between the steps."""
        return self.steps.edges

    def replace(self, **parts: Any) -> Self:
        """Return this problem with other parts, unchecked, for estimators. Users have `dataclasses.replace`."""
        return replace(self, **parts, trusted=True)

    def cut_before(self, start: float) -> Self:
        """Return what is left of this problem after the day `start`. The prior is not moved along."""
        readings = self.readings[self.readings.end > start]
        return self.replace(start=start, readings=readings, times=self.times[self.times > start], guess=None)

    def reading_std(self, readings: Readings, levels: Float[Array, "n"]) -> Float[Array, "n"]:
        """Return the noise that is assumed for some readings about their true levels."""
        return self.model.reading_std(readings, levels) * self.noise.factors[readings.sensor]

    def to_times(self, days: Float[Array, "n"]) -> pd.Index:
        """Return days as dates and times or, if the problem has no `zero`, as they are."""
        times = days if self.zero is None else self.zero + pd.to_timedelta(to_microseconds(days), "us")
        return pd.Index(times, name="time")

    def iterate_steps(self) -> Iterator[Step]:
        """Yield the steps of the grid in order."""
        readings = self.used
        averaged = np.flatnonzero(readings.start < readings.end)
        averaged = averaged[np.argsort(readings.start[averaged], kind="stable")]
        begun = [0, *np.searchsorted(readings.start[averaged], self.grid[:-1], side="right").tolist()]
        ended = np.searchsorted(readings.end, self.grid, side="right").tolist()
        times = self.grid.tolist()
        running = averaged[:0]
        for k, controls in enumerate(zip(self.steps.values, self.steps.rel_std, self.steps.record, strict=True)):
            running = np.concatenate([running, averaged[begun[k] : begun[k + 1]]])
            running = running[running >= ended[k]]
            yield Step(times[k], times[k + 1], *controls, readings, running, np.arange(ended[k], ended[k + 1]))


def _check_times(times: Float[Array, "times"], start: float) -> Float[Array, "distinct"]:
    times = np.atleast_1d(check_array(times, "times, in days,"))
    if times.ndim != 1 or not len(times):
        raise InputError(f"times should be a vector of one or more days, but has the shape {times.shape}")
    check_entries(times >= start, times, "times", f"at or after the start, {start:g}")
    return np.unique(times)


def _check_readings(readings: Readings, model: Model, start: float) -> Readings:
    readings = check_type(readings, "readings", Readings).validate(len(model.instruments))
    used = readings[readings.quality == Quality.GOOD]
    if len(early := used[used.start < start]):
        raise InputError(
            f"a reading of {model.instrument_names[early.sensor[0]]} begins on day {early.start[0]:g}, before the "
            f"start, {start:g}; leave it out, or start earlier"
        )
    if len(exact := used[model.reading_std(used, np.ones(len(used))) == 0]):
        raise InputError(
            f"the reading of {model.instrument_names[exact.sensor[0]]} on day {exact.end[0]:g} would have no error; "
            "give its instrument a std above 0"
        )
    return readings


def _check_prior(prior: Gaussian, model: Model) -> Gaussian:
    prior = check_type(prior, "prior", Gaussian).validate()
    if len(prior.mean) != len(names := model.point_names):
        raise InputError(
            f"the prior has {len(prior.mean)} entries, and the model needs {len(names)}, for {', '.join(names)}"
        )
    with np.errstate(over="ignore"):
        values = model.to_physical(prior.mean)
    check_entries(np.isfinite(values), prior.mean, "the prior's mean", "a logarithm, since that quantity is positive")
    return prior
