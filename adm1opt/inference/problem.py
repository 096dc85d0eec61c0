"""What every estimator is given, and the trajectory that it gives back."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import InitVar, dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import pandas as pd

from adm1opt.arguments import check_array, check_entries, check_number, check_type
from adm1opt.arrays import Array
from adm1opt.dae.data import Quality, Readings, Schedule
from adm1opt.errors import InputError, check_names
from adm1opt.inference.adaptive_noise import overall_inflation
from adm1opt.inference.gaussian import Gaussian
from adm1opt.inference.model import Model
from adm1opt.logs.log import Log
from adm1opt.plant.plant import Plant
from adm1opt.times import to_microseconds

if TYPE_CHECKING:
    pass

INSTANT = 1e-7  # days: a row must come after its problem's start, if only by this much
# Days. Process noise and averaged readings are resolved at least this finely.
_LONGEST_STEP = 1 / 8
_FIRST_STEP = 1e-10  # days, so short that the fastest model hardly moves
_MOST_DAYS = 100_000


@dataclass(frozen=True)
class Trajectory:
    """A model's path over a problem's grid.

    Attributes:
        points: (grid, point).
        errors: (grid − 1, controls), the logarithm of each step's true control over its reported one.
        outputs: (grid − 1, outputs) at the end of each step.
    """

    points: Array
    errors: Array
    outputs: Array


@dataclass(frozen=True)
class Uncertainty:
    """The uncertainty of a trajectory.

    Attributes:
        points: (grid, point, point), covariances.
        errors, outputs: standard deviations; of the logarithm for a positive output.
    """

    points: Array
    errors: Array
    outputs: Array


class Moments(NamedTuple):
    """A belief at one time: the mean and variance of its point, errors and outputs, and the point's covariance."""

    mean: Array
    variance: Array
    covariance: Array

    @classmethod
    def collapse(cls, parts: Sequence[Self], weights: Array) -> Self:
        if len(parts) == 1:
            return parts[0]
        means, variances, covariances = (np.array(column) for column in zip(*parts, strict=True))
        away = means - weights @ means
        points = away[:, : covariances.shape[1]]
        covariance = np.tensordot(weights, covariances, 1) + (points.T * weights) @ points
        return cls(weights @ means, weights @ (variances + away**2), covariance)


def stack_moments(model: Model, path: list[Moments]) -> tuple[Trajectory, Uncertainty]:
    """From the moments at every time of a grid. Of the first, only the point counts."""
    size, known = len(model.point_names), len(model.point_names) + len(model.controls)
    means, variances = np.array([at.mean for at in path[1:]]), np.array([at.variance for at in path[1:]])
    outputs = means[:, known:]
    np.exp(outputs, out=outputs, where=model.positive_outputs)
    trajectory = Trajectory(np.vstack([path[0].mean[:size], means[:, :size]]), means[:, size:known], outputs)
    std = np.sqrt(variances.clip(min=0))
    return trajectory, Uncertainty(np.array([at.covariance for at in path]), std[:, size:known], std[:, known:])


@dataclass(frozen=True, eq=False)
class Problem:
    """Estimate a model's states and parameters from readings. Time is in days.

    The constructor raises `InputError` for parts that do not fit together. It sorts the times and the readings, and
    puts the schedule's columns in the order of the model's controls.

    Attributes:
        prior: the belief about the model's point at `start`.
        schedule: the model's controls. Each reported value is off by a lognormal factor.
        times: where the estimate is wanted. Of a log with fast rows they are only some. Neither they nor a reading
            may come before `start`. If one falls on it, `start` is moved an instant back.
        guess: where an iterative solver may begin.
        plant, log: what the problem was posed from, if it is a digester's.
        zero: the date and time of day 0.
        pasts: those that explain the whole log, the best first, once they have been searched for.
        inflation: for each sensor that a filter keeps missing over the whole log, the factor by which it does.
        trusted: whether the parts come from a problem or a plant that has been checked, and so are not checked again.
    """

    model: Model
    prior: Gaussian
    schedule: Schedule
    readings: Readings
    start: float
    times: Array
    guess: Trajectory | None = None
    plant: Plant | None = None
    log: Log | None = None
    zero: pd.Timestamp | None = None
    pasts: tuple["PriorComponent", ...] = ()
    inflation: Mapping[str, float] = field(default_factory=dict)
    trusted: InitVar[bool] = False

    def __post_init__(self, trusted: bool) -> None:
        if trusted or self.plant is not None:
            return
        model = check_type(self.model, "model", Model)
        model.check_equations()
        start = check_number(self.start, "start")
        times = _check_times(self.times, start)
        readings = _check_readings(self.readings, model, start)
        if (days := readings.end.max(initial=times[-1]) - start) > _MOST_DAYS:
            raise InputError(f"the problem lasts {days:g} days, and the limit is {_MOST_DAYS:,}; is its time in days?")
        # Estimators report and take readings at the ends of steps, so what falls on the start needs a step before it.
        if times[0] == start or (readings.end == start).any():
            start -= max(_FIRST_STEP, 1000 * math.ulp(start))
        vars(self).update(
            prior=_check_prior(self.prior, model),
            schedule=_check_schedule(self.schedule, model),
            readings=readings,
            start=start,
            times=times,
        )

    @property
    def source(self) -> str:
        """For messages."""
        return self.log.source if self.log else "the run" if self.plant else "the problem"

    def cut_before(self, start: float) -> Self:
        """What is left after `start`. The prior is not moved along."""
        readings, times = self.readings[self.readings.end > start], self.times[self.times > start]
        return replace(self, start=start, readings=readings, times=times, guess=None, trusted=True)

    def inflate(self, spread: Uncertainty) -> Uncertainty:
        """A whole-record estimate's bands, with `widening` allowed for."""
        if not self.inflation:
            return spread
        factor = overall_inflation(
            np.array([self.inflation.get(sensor.name, 1.0) for sensor in self.model.instruments])
        )
        return Uncertainty(spread.points * factor**2, spread.errors * factor, spread.outputs * factor)

    def to_times(self, days: Array) -> pd.Index:
        """Days as dates and times, if the problem has those."""
        return pd.Index(
            days if self.zero is None else self.zero + pd.to_timedelta(to_microseconds(days), "us"), name="time"
        )

    @cached_property
    def used(self) -> Readings:
        return self.readings[self.readings.quality == Quality.GOOD]

    @cached_property
    def steps(self) -> Schedule:
        """The schedule on a grid that has every time at which something happens."""
        heard = self.readings[self.readings.quality <= Quality.UNUSED]
        events = np.concatenate([[self.start], self.times, heard.start, heard.end])
        changes = self.schedule.edges[1:-1]
        changes = changes[(changes > self.start) & (changes < events.max())]
        coarse = np.union1d(events[events >= self.start], changes)
        parts = np.ceil(np.diff(coarse) / _LONGEST_STEP - 1e-6).clip(min=1).astype(int)
        place = np.concatenate([[0], np.cumsum(parts)])
        return self.schedule.regrid(np.interp(np.arange(place[-1] + 1), place, coarse))

    @property
    def grid(self) -> Array:
        return self.steps.edges


def _check_times(times: Array, start: float) -> Array:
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
            f"a reading of {model.instruments[early.sensor[0]].name} begins on day {early.start[0]:g}, before the "
            f"start, {start:g}; leave it out, or start earlier"
        )
    if len(exact := used[model.reading_std(used, np.ones(len(used))) == 0]):
        raise InputError(
            f"the reading of {model.instruments[exact.sensor[0]].name} on day {exact.end[0]:g} would have no error; "
            "give its instrument a std above 0"
        )
    return readings


def _check_prior(prior: Gaussian, model: Model) -> Gaussian:
    prior, names = check_type(prior, "prior", Gaussian).validate(), model.point_names
    if len(prior.mean) != len(names):
        raise InputError(
            f"the prior has {len(prior.mean)} entries, and the model needs {len(names)}, for {', '.join(names)}"
        )
    with np.errstate(over="ignore"):
        values = model.to_physical(prior.mean)
    check_entries(np.isfinite(values), prior.mean, "the prior's mean", "a logarithm, since that quantity is positive")
    return prior


def _check_schedule(schedule: Schedule, model: Model) -> Schedule:
    schedule = check_type(schedule, "schedule", Schedule).validate()
    check_names(schedule.names, model.controls, "control in the schedule:")
    if missing := [name for name in model.controls if name not in schedule.names]:
        raise InputError(f"the schedule lacks the control {missing[0]}")
    return schedule.select(model.controls)


# A problem, one step of its grid at a time.


@dataclass(frozen=True)
class Step:
    """What happens between two times. Readings are given by their positions in `readings`.

    Attributes:
        controls, rel_std, record: as in a `Schedule`.
        running: the averaged readings whose period covers this step. Those that began with it come last.
        due: the readings that end with it.
    """

    start: float
    end: float
    controls: Array
    rel_std: Array
    record: Array
    readings: Readings
    running: Array
    due: Array

    @property
    def width(self) -> float:
        return self.end - self.start


def iterate_steps(problem: Problem) -> Iterator[Step]:
    steps, readings, grid = problem.steps, problem.used, problem.grid
    averaged = np.flatnonzero(readings.start < readings.end)
    averaged = averaged[np.argsort(readings.start[averaged], kind="stable")]
    begun = np.searchsorted(readings.start[averaged], grid[:-1], side="right").tolist()
    ended, times = np.searchsorted(readings.end, grid, side="right").tolist(), grid.tolist()
    running, taken = averaged[:0], 0
    for k, count in enumerate(begun):
        running, taken = np.concatenate([running, averaged[taken:count]]), count
        running, due = running[running >= ended[k]], np.arange(ended[k], ended[k + 1])
        yield Step(times[k], times[k + 1], steps.values[k], steps.rel_std[k], steps.record[k], readings, running, due)
