"""A problem, one step of its grid at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from adm1opt.core.dae import Array
from adm1opt.estimation.problem import Problem
from adm1opt.plant.events import Readings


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


def steps_of(problem: Problem) -> Iterator[Step]:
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
