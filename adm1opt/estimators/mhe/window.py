"""The moving window: the latest steps and readings, and an arrival cost at the start of each element."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from adm1opt.arrays import Array, Float
from adm1opt.dae.data import Readings, Schedule
from adm1opt.estimators.collocation.discretised import DiscretisedProblem, Guess
from adm1opt.inference.gaussian import Gaussian
from adm1opt.inference.gaussian_sum import BankStep
from adm1opt.inference.layout import Trajectory
from adm1opt.inference.mesh import ElementLimits, Mesh
from adm1opt.inference.model import Model
from adm1opt.inference.observation import interpolate_rows
from adm1opt.inference.problem import Problem


class WindowShape(NamedTuple):
    """A window has so many `elements` of up to `longest` days, and begins at most one element before its `horizon`."""

    horizon: float
    longest: float
    elements: int


@dataclass(frozen=True)
class ArrivalCost:
    """The filter's belief at the start of an element, which is the prior of a window that begins there.

    Attributes:
        belief: a `DiscretisedProblem`'s initial belief, from the readings that had ended by `time` and from no others.
        ends: for each sensor, the end of the averaged reading whose running mean that belief holds, or else NaN.
    """

    time: float
    belief: Gaussian
    ends: Float[Array, "sensors"]

    @classmethod
    def from_step(cls, model: Model, done: BankStep) -> Self:
        """Take the arrival cost at the start of a filter's step."""
        step = done.step
        layout = model.layout
        sensors = len(model.instruments)
        carried = Gaussian.collapse([outcome.result.carried for outcome in done.outcomes], done.weights)
        begun = step.readings[step.running[: len(carried.mean) - layout.carried.stop]]
        ends = np.full(sensors, np.nan)
        ends[begun.sensor] = begun.end
        rows = np.full(sensors, -1)  # A sensor without a running mean gets the zero that is padded on.
        rows[begun.sensor] = layout.carried.stop + np.arange(len(begun))
        belief = carried.pad(1)[np.concatenate([np.arange(layout.carried.stop), rows])]
        renewed = step.rel_std * (belief[layout.errors].variance == 0)
        return cls(step.start, belief.add_noise(np.pad(renewed, (layout.point.stop, sensors))), ends)


@dataclass(frozen=True)
class Window:
    """The data of one solve. Edges stay where they were first put, so it shifts by whole elements while its last grows.

    Attributes:
        edges: the arrival cost at the start of each element.
        readings: those that ended within it, and are no outliers.
        points, errors: the best trajectory so far: the last solution, and after it the filter's means.
        logs: the filter's logarithms alone. They place the edges, so that those do not depend on what was solved when.
    """

    edges: tuple[ArrivalCost, ...]
    steps: Schedule
    readings: Readings
    points: Float[Array, "steps+1 point"]
    errors: Float[Array, "steps controls"]
    logs: Float[Array, "steps+1 _"]

    @classmethod
    def from_step(cls, model: Model, done: BankStep) -> Self:
        """Make an empty window at the start of a filter's step."""
        arrival = ArrivalCost.from_step(model, done)
        empty = np.zeros((0, len(model.controls)))
        steps = Schedule(model.controls, np.array([arrival.time]), empty, empty, empty.astype(int))
        first = _get_start_point(done)[None, model.layout.point]
        return cls((arrival,), steps, Readings.merge(), first, empty, first[:, model.logarithmic])

    @property
    def days(self) -> float:
        """Its length."""
        return float(self.steps.edges[-1] - self.steps.edges[0])

    def advance(self, model: Model, done: BankStep, shape: WindowShape) -> Self:
        """Add a filter's step, and drop the elements that have passed out of the horizon."""
        result = done.outcomes[0].result
        step = result.step
        old = self.steps
        tables = ((old.values, step.controls), (old.rel_std, step.rel_std), (old.record, step.record))
        steps = Schedule(old.names, np.append(old.edges, step.end), *map(np.vstack, tables))
        points = np.vstack([self.points, _get_start_point(done)[model.layout.point]])
        errors = np.vstack([self.errors, _get_start_point(done)[model.layout.errors]])
        logs = np.vstack([self.logs, points[-1, model.logarithmic]])
        readings = Readings.merge(self.readings, step.due_readings[result.robust.used])

        edges = self.edges
        last = int(np.searchsorted(old.edges, edges[-1].time))
        if not ElementLimits(steps.select(model.resolved_controls), shape.longest, logs).allow(last, len(old.edges)):
            edges = (*edges, ArrivalCost.from_step(model, done))
        while len(edges) > shape.elements or (len(edges) > 1 and edges[1].time < step.end - shape.horizon - 1e-9):
            edges = edges[1:]
        first = int(np.searchsorted(steps.edges, edges[0].time))
        kept = readings.end > edges[0].time
        paths = points[first:], errors[first:], logs[first:]
        return type(self)(edges, steps.regrid(steps.edges[first:]), readings[kept], *paths)

    def discretise(self, whole: Problem, elements: int) -> DiscretisedProblem:
        """Return this window of a problem on so many elements. While it has fewer, its longest are halved.

        Where readings leave a long ridge open, its most probable point may lie at the far end. So the window's end is
        held near the filter's mean, which changes nothing where the two agree.
        """
        arrival = self.edges[0]
        cuts = np.array([*(edge.time for edge in self.edges), self.steps.edges[-1]])
        while len(cuts) <= elements:
            k = int(np.diff(cuts).argmax())
            cuts = np.insert(cuts, k + 1, (cuts[k] + cuts[k + 1]) / 2)
        grid = np.union1d(self.steps.edges, cuts)
        # Of a sensor's overlapping averages that began before the window, only one has its beginning in the belief.
        kept = (self.readings.start >= arrival.time) | (self.readings.end == arrival.ends[self.readings.sensor])
        problem = whole.replace(schedule=self.steps, readings=self.readings[kept], start=arrival.time, times=grid[1:])
        mesh = Mesh(grid, np.searchsorted(grid, cuts))
        errors = self.errors[np.searchsorted(self.steps.edges, grid[1:]) - 1]
        guess = Guess.from_path(problem, mesh, interpolate_rows(grid, self.steps.edges, self.points), errors)
        dae = whole.model.dae
        held = dict(
            zip((name for name in dae.coordinates if name in dae.positive), self.logs[-1].tolist(), strict=False)
        )
        return DiscretisedProblem(problem, mesh, guess, arrival.belief, uniform=True, held=held)

    def with_solution(self, grid: Float[Array, "grid"], solution: Trajectory) -> Self:
        """Return this window with a solution, which is over `grid`, as its best trajectory."""
        rows = np.searchsorted(grid, self.steps.edges)
        return replace(self, points=solution.points[rows], errors=solution.errors[rows[1:] - 1])


def _get_start_point(done: BankStep) -> Float[Array, "carried"]:
    """Return the mean of the most probable hypothesis. That of a mixture can be physically impossible."""
    return done.outcomes[0].result.state.belief.mean
