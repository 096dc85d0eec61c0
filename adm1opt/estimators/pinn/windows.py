"""A log as a row of windows, each with a network of its own and a prior from the one before."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from adm1opt.arrays import Array
from adm1opt.errors import InputError
from adm1opt.estimators.pinn.window_fit import InitialGuess, TrainingOptions, WindowFit, train_window
from adm1opt.inference.gaussian import Gaussian
from adm1opt.inference.mesh import Mesh
from adm1opt.inference.problem import Problem, Trajectory, Uncertainty
from adm1opt.inference.rts import smooth
from adm1opt.runtime import Progress

_ELEMENT = 1 / 3  # days between hidden units, where the feed is steady
_USUAL_UNITS, _MOST_UNITS = 36, 100
_SLIDE = 0.2  # the share of its length by which a sliding window moves at once


class WindowResult(NamedTuple):
    """A piece worked out on its problem's grid.

    Attributes:
        beyond: the belief at its end, from all readings up to there.
        resimulated: as `Piece.resimulated`.
    """

    fit: WindowFit
    problem: Problem
    trajectory: Trajectory
    uncertainty: Uncertainty
    beyond: Gaussian
    resimulated: Array

    @classmethod
    def of(cls, whole: Problem, piece: WindowFit) -> Self:
        """The spread is the Laplace approximation about the network's trajectory."""
        problem = between(whole, piece.start, piece.end, piece.prior)
        trajectory = piece.trajectory(problem)
        linear, spread = smooth(problem, trajectory)
        beyond = Gaussian.nearest(linear.points[-1], spread.points[-1])
        return cls(piece, problem, trajectory, spread, beyond, piece.resimulate(problem))

    def holds_for(self, whole: Problem) -> bool:
        """Whether a log that has been read again still says the same about this part."""
        old, new = self.problem, between(whole, self.fit.start, self.fit.end, self.fit.prior)
        pairs = ((old.grid, new.grid), (old.steps.values, new.steps.values), (old.readings.value, new.readings.value))
        return all(np.array_equal(*pair) for pair in pairs)


def between(whole: Problem, start: float, end: float, prior: Gaussian) -> Problem:
    """A stretch of a problem's grid. An average that reaches across one of its ends is left out."""
    readings, grid = whole.readings, whole.grid
    inside = (readings.start >= start) & (readings.end > start) & (readings.end <= end)
    return replace(
        whole, prior=prior, start=start, readings=readings[inside], times=grid[(grid > start) & (grid <= end)]
    )


@dataclass(frozen=True)
class Windows:
    """Trains the windows of a problem, which last up to `days`."""

    whole: Problem
    days: float
    effort: TrainingOptions
    progress: Progress

    def covering(self, start: float, prior: Gaussian, point: Array) -> Iterator[WindowResult]:
        """From `start` to the problem's end, beginning at a first `point`."""
        while start < self.whole.grid[-1]:
            part = self._part(between(self.whole, start, self._end_of(start), prior), InitialGuess(point))
            start, prior, point = part.fit.end, part.beyond, part.trajectory.points[-1]
            yield part

    def extending(self, parts: tuple[WindowResult, ...], sliding: bool) -> list[WindowResult]:
        """The parts of an earlier, shorter log, brought up to this one."""
        stale = next((i for i, part in enumerate(parts[:-1]) if not part.holds_for(self.whole)), len(parts) - 1)
        kept, last, end = list(parts[:stale]), parts[stale], float(self.whole.grid[-1])
        piece, grid = last.fit, last.problem.grid
        start, prior = piece.start, piece.prior
        if stale < len(parts) - 1 or (sliding and self._is_too_long(piece.end, end, 1 - 2 * _SLIDE)):
            return [*kept, *self.covering(start, prior, last.trajectory.points[0])]
        if sliding and self._is_too_long(start, end):
            if not last.holds_for(self.whole):
                last = self._again(last, start, piece.end, prior)
            start = self._cut(grid, max(end - (1 - _SLIDE) * self.days, start + _SLIDE * (piece.end - start)))
            prior = WindowResult.of(self.whole, replace(last.fit, end=start)).beyond
            kept.append(last._replace(fit=replace(last.fit, until=start)))
        return [*kept, self._again(last, start, end, prior)]

    def _again(self, last: WindowResult, start: float, end: float, prior: Gaussian) -> WindowResult:
        """Train on from a part's weights."""
        problem, old = between(self.whole, start, end, prior), last.problem
        rows = np.searchsorted(old.grid, problem.grid[:-1], "right") - 1
        errors = np.pad(last.fit.errors, ((0, 1), (0, 0)))[rows]
        return self._part(problem, InitialGuess(last.trajectory.points[rows[0]], errors, last.fit))

    def _part(self, problem: Problem, outset: InitialGuess) -> WindowResult:
        if len(mesh := Mesh.from_schedule(problem.steps, _ELEMENT)) > _MOST_UNITS:
            raise InputError(f"{problem.source}: the window has grown past {_MOST_UNITS} hidden units; let it slide")
        grid, span = self.whole.grid, np.ptp(self.whole.grid)
        advance = partial(_told, self.progress, (problem.start - grid[0]) / span, np.ptp(problem.grid) / span)
        return WindowResult.of(self.whole, train_window(problem, mesh, outset, self.effort, advance))

    def _mesh(self, start: float, end: float) -> Mesh:
        return Mesh.from_schedule(between(self.whole, start, end, self.whole.prior).steps, _ELEMENT)

    def _is_too_long(self, start: float, end: float, share: float = 1.0) -> bool:
        return end > start and (end - start > share * self.days or len(self._mesh(start, end)) > share * _USUAL_UNITS)

    def _end_of(self, start: float) -> float:
        """Windows are about equally long, and shorter where the feed needs many units."""
        grid = self.whole.grid
        left = grid[-1] - start
        end = grid[np.searchsorted(grid, start + left / math.ceil(left / self.days) - 1e-9)]
        edges = self._mesh(start, end).edges[: _USUAL_UNITS + 1]
        return float(grid[-1]) if edges[-1] == grid[-1] else self._cut(edges, edges[-1])

    def _cut(self, times: Array, latest: float) -> float:
        """The last of `times`, up to a day before `latest`, across which the fewest averaged readings reach."""
        times, used = times[1 : max(np.searchsorted(times, latest, "right"), 2)], self.whole.used
        times, means = times[times >= times[-1] - 1][::-1], used[used.start < used.end]
        across = np.searchsorted(np.sort(means.start), times) - np.searchsorted(means.end, times, "right")
        return float(times[across.argmin()])


def _told(progress: Progress, before: float, share: float, done: float) -> None:
    progress("training", before + share * done)
