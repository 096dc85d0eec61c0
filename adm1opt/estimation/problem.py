"""What every estimator is given, and the trajectory that it gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import pandas as pd

from adm1opt.core.dae import Array
from adm1opt.estimation.gaussian import Gaussian
from adm1opt.estimation.restlessness import overall
from adm1opt.plant.events import Quality, Readings, Schedule
from adm1opt.plant.log import Log
from adm1opt.plant.plant import Plant
from adm1opt.plant.times import in_ticks
from adm1opt.simulation.model import Model

if TYPE_CHECKING:
    from adm1opt.estimation.explanations import Explanation

INSTANT = 1e-7  # days: a row must come after its problem's start, if only by this much
# Days. Process noise and averaged readings are resolved at least this finely.
_LONGEST_STEP = 1 / 8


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
class Spread:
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
    def mixture(cls, parts: Sequence[Self], weights: Array) -> Self:
        if len(parts) == 1:
            return parts[0]
        means, variances, covariances = (np.array(column) for column in zip(*parts, strict=True))
        away = means - weights @ means
        points = away[:, : covariances.shape[1]]
        covariance = np.tensordot(weights, covariances, 1) + (points.T * weights) @ points
        return cls(weights @ means, weights @ (variances + away**2), covariance)


def gathered(model: Model, path: list[Moments]) -> tuple[Trajectory, Spread]:
    """From the moments at every time of a grid. Of the first, only the point counts."""
    size, known = len(model.point_names), len(model.point_names) + len(model.controls)
    means, variances = np.array([at.mean for at in path[1:]]), np.array([at.variance for at in path[1:]])
    outputs = means[:, known:]
    np.exp(outputs, out=outputs, where=model.positive_outputs)
    trajectory = Trajectory(np.vstack([path[0].mean[:size], means[:, :size]]), means[:, size:known], outputs)
    std = np.sqrt(variances.clip(min=0))
    return trajectory, Spread(np.array([at.covariance for at in path]), std[:, size:known], std[:, known:])


@dataclass(frozen=True, eq=False)
class Problem:
    """Estimate a model's states and parameters from readings. Time is in days.

    Attributes:
        prior: the belief about the model's point at `start`.
        schedule: the model's controls. Each reported value is off by a lognormal factor.
        times: where the estimate is wanted. These and all readings must end after `start`. Of a log with fast
            rows they are only some.
        guess: where an iterative solver may begin.
        plant, log: what the problem was posed from, if it is a digester's.
        zero: the date and time of day 0.
        pasts: those that explain the whole log, the best first, once they have been searched for.
        widening: for each sensor that a filter keeps missing over the whole log, the factor by which it does.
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
    pasts: tuple["Explanation", ...] = ()
    widening: Mapping[str, float] = field(default_factory=dict)

    @property
    def source(self) -> str:
        """For messages."""
        return self.log.source if self.log else "the run" if self.plant else "the problem"

    def since(self, start: float) -> Self:
        """What is left after `start`. The prior is not moved along."""
        readings, times = self.readings[self.readings.end > start], self.times[self.times > start]
        return replace(self, start=start, readings=readings, times=times, guess=None)

    def widened(self, spread: Spread) -> Spread:
        """A whole-record estimate's bands, with `widening` allowed for."""
        if not self.widening:
            return spread
        factor = overall(np.array([self.widening.get(sensor.name, 1.0) for sensor in self.model.instruments]))
        return Spread(spread.points * factor**2, spread.errors * factor, spread.outputs * factor)

    def clock(self, days: Array) -> pd.Index:
        """Days as dates and times, if the problem has those."""
        return pd.Index(days if self.zero is None else self.zero + pd.to_timedelta(in_ticks(days), "us"), name="time")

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
        return self.schedule.on(np.interp(np.arange(place[-1] + 1), place, coarse))

    @property
    def grid(self) -> Array:
        return self.steps.edges
