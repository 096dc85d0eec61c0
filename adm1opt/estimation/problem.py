"""What every estimator is given, and the trajectory that it gives back."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from adm1opt.core.dae import Array
from adm1opt.estimation.gaussian import Gaussian
from adm1opt.plant.events import Quality, Readings, Schedule
from adm1opt.plant.log import Log
from adm1opt.plant.plant import Plant
from adm1opt.simulation.model import Model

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
        outputs: (grid − 1, outputs), standard deviations; of the logarithm for a positive output.
    """

    points: Array
    outputs: Array


@dataclass(frozen=True, eq=False)
class Problem:
    """Estimate a model's states and parameters from readings. Time is in days.

    Attributes:
        prior: the belief about the model's point at `start`.
        schedule: the model's controls. Each reported value is off by a lognormal factor.
        times: where the estimate is wanted. These and all readings must end after `start`.
        guess: where an iterative solver may begin.
        plant, log: what the problem was posed from, if it is a digester's.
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

    @property
    def source(self) -> str:
        """For messages."""
        return self.log.source if self.log else "the problem"

    @cached_property
    def used(self) -> Readings:
        return self.readings[self.readings.quality == Quality.GOOD]

    @cached_property
    def steps(self) -> Schedule:
        """The schedule on a grid that has every time at which something happens."""
        events = np.concatenate([[self.start], self.times, self.readings.start, self.readings.end])
        changes = self.schedule.edges[(self.schedule.edges > self.start) & (self.schedule.edges < events.max())]
        coarse = np.union1d(events, changes)
        parts = np.ceil(np.diff(coarse) / _LONGEST_STEP - 1e-6).clip(min=1).astype(int)
        place = np.concatenate([[0], np.cumsum(parts)])
        return self.schedule.on(np.interp(np.arange(place[-1] + 1), place, coarse))

    @property
    def grid(self) -> Array:
        return self.steps.edges
