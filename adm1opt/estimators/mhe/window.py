"""The moving window: the latest steps and readings, and a belief to start from at each element's edge."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from adm1opt.arrays import Array
from adm1opt.dae.data import Readings, Schedule
from adm1opt.estimators.collocation.discretised import DiscretisedProblem
from adm1opt.estimators.collocation.guess import Guess, interpolate_rows
from adm1opt.inference.gaussian import Gaussian
from adm1opt.inference.gaussian_sum import BankStep
from adm1opt.inference.mesh import ElementLimits, Mesh
from adm1opt.inference.model import Model
from adm1opt.inference.problem import Problem, Trajectory
from adm1opt.inference.unscented import Layout


@dataclass(frozen=True)
class WindowShape:
    """A window has `count` elements of up to `longest` days, and begins at most one element before its `horizon`."""

    horizon: float
    longest: float
    count: int


@dataclass(frozen=True)
class ArrivalCost:
    """An element's start, with the arrival cost of a window that begins there.

    Attributes:
        belief: as `Case.opening`, from the readings that had ended by `time` and from no others.
        ends: for each sensor, the end of the averaged reading whose running mean that belief holds; NaN for none.
    """

    time: float
    belief: Gaussian
    ends: Array

    @classmethod
    def before(cls, model: Model, done: BankStep) -> Self:
        step, layout, sensors = done.results[0].step, Layout.of(model), len(model.instruments)
        carried = Gaussian.collapse([stage.carried for stage in done.results], done.weights)
        begun = step.readings[step.running[: len(carried.mean) - layout.outputs]]
        rows, ends = np.full(sensors, -1), np.full(sensors, np.nan)
        rows[begun.sensor], ends[begun.sensor] = layout.outputs + np.arange(len(begun)), begun.end
        belief = carried.pad(1)[np.concatenate([np.arange(layout.outputs), rows])]
        renewed = step.rel_std * (belief[layout.errors : layout.outputs].variance == 0)
        return cls(step.start, belief.add_noise(np.pad(renewed, (layout.errors, sensors))), ends)


@dataclass(frozen=True)
class Window:
    """Edges stay where they were first put, so the window shifts by whole elements while its last one grows.

    Attributes:
        readings, noise_inflation: those that ended within it and are no spikes, and the factor on each one's noise.
        points, errors: the best trajectory so far: the last solution, and after it the filter's means.
        logs: the filter's logarithms alone. They place the edges, which so do not depend on what was solved when.
    """

    edges: tuple[ArrivalCost, ...]
    steps: Schedule
    readings: Readings
    noise_inflation: Array
    points: Array
    errors: Array
    logs: Array

    @classmethod
    def opened(cls, model: Model, done: BankStep) -> Self:
        """With nothing in it yet, at the start of a round."""
        edge, none = ArrivalCost.before(model, done), np.zeros((0, len(model.controls)))
        steps = Schedule(model.controls, np.array([edge.time]), none, none, none.astype(int))
        first = _likeliest(done)[None, : len(model.point_names)]
        return cls((edge,), steps, Readings.merge(), np.zeros(0), first, none, first[:, model.logarithmic])

    @property
    def days(self) -> float:
        return float(self.steps.edges[-1] - self.steps.edges[0])

    def after(self, model: Model, done: BankStep, shape: WindowShape) -> Self:
        """One step longer, and without the elements that have passed out of it."""
        stage, old, layout = done.results[0], self.steps, Layout.of(model)
        step, likeliest = stage.step, _likeliest(done)
        columns = ((old.values, step.controls), (old.rel_std, step.rel_std), (old.record, step.record))
        steps = Schedule(old.names, np.append(old.edges, step.end), *map(np.vstack, columns))
        points = np.vstack([self.points, likeliest[: layout.errors]])
        errors = np.vstack([self.errors, likeliest[layout.errors : layout.outputs]])
        logs = np.vstack([self.logs, points[-1, model.logarithmic]])
        readings = Readings.merge(self.readings, step.readings[step.due[~stage.rejected]])

        edges, last = self.edges, int(np.searchsorted(old.edges, self.edges[-1].time))
        if not ElementLimits(steps, shape.longest, logs).allow(last, len(old.edges)):
            edges = (*edges, ArrivalCost.before(model, done))
        while len(edges) > shape.count or (len(edges) > 1 and edges[1].time < step.end - shape.horizon - 1e-9):
            edges = edges[1:]
        first, kept = int(np.searchsorted(steps.edges, edges[0].time)), readings.end > edges[0].time
        doubts = np.append(self.noise_inflation, stage.noise_inflation[~stage.rejected])[kept]
        paths = points[first:], errors[first:], logs[first:]
        return type(self)(edges, steps.regrid(steps.edges[first:]), readings[kept], doubts, *paths)

    def case(self, model: Model, walks: Array, count: int) -> DiscretisedProblem:
        """On `count` elements. While the window has fewer, its longest are halved."""
        arrival, cuts = self.edges[0], np.array([*(edge.time for edge in self.edges), self.steps.edges[-1]])
        while len(cuts) <= count:
            k = int(np.diff(cuts).argmax())
            cuts = np.insert(cuts, k + 1, (cuts[k] + cuts[k + 1]) / 2)
        grid, own = np.union1d(self.steps.edges, cuts), self.readings
        # Of a sensor's overlapping averages that began before the window, only one has its beginning in the belief.
        kept = (own.start >= arrival.time) | (own.end == arrival.ends[own.sensor])
        prior = arrival.belief[: len(walks)]
        problem = Problem(model, prior, self.steps, own[kept], arrival.time, grid[1:], trusted=True)
        mesh, rows = Mesh(grid, np.searchsorted(grid, cuts)), np.searchsorted(self.steps.edges, grid[1:]) - 1
        points = interpolate_rows(grid, self.steps.edges, self.points)
        guess = Guess.on_mesh(mesh, model, problem.steps, points, self.errors[rows])
        return DiscretisedProblem(problem, mesh, guess, arrival.belief, walks, self.noise_inflation[kept], uniform=True)

    def along(self, grid: Array, solution: Trajectory) -> Self:
        """With the solution of its `case`, which is over `grid`, as the best trajectory."""
        rows = np.searchsorted(grid, self.steps.edges)
        return replace(self, points=solution.points[rows], errors=solution.errors[rows[1:] - 1])


def _likeliest(done: BankStep) -> Array:
    """The leading filter's point and errors after a round. A guide's is a digester, while a wide mean may be none."""
    track = done.results[0].state
    return (track.linearisation or track.belief).mean
