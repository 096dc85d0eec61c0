"""A record as a row of windows. Each has a network of its own, and a prior from the one before."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from adm1opt.arrays import Array, Float
from adm1opt.dae.data import Quality
from adm1opt.errors import InputError
from adm1opt.estimators.pinn.network import decode_outputs
from adm1opt.estimators.pinn.window_fit import InitialGuess, TrainingOptions, WindowFit, train_window
from adm1opt.inference.gaussian import Gaussian
from adm1opt.inference.initialiser import hold_prior
from adm1opt.inference.kalman import Incident
from adm1opt.inference.layout import Trajectory, Uncertainty, apply_log
from adm1opt.inference.mesh import Mesh
from adm1opt.inference.problem import Problem
from adm1opt.inference.rts import smooth
from adm1opt.runtime import Progress

_USUAL_UNITS = 36  # A window ends early where its feed would need more hidden units than this.
_MAX_UNITS = 100
_SLIDE = 0.2  # The share of its length by which a sliding window moves at once.
_DROPOUT = 0.1
_DROPOUT_MASKS = 100


class WindowResult(NamedTuple):
    """A window's fit, worked out on its problem's grid.

    Attributes:
        uncertainty: the Laplace approximation about the network's trajectory.
        final_belief: about the point at the window's end, from all readings up to there.
        resimulated: the outputs of `WindowFit.resimulate`.
    """

    fit: WindowFit
    problem: Problem
    trajectory: Trajectory
    uncertainty: Uncertainty
    final_belief: Gaussian
    resimulated: Float[Array, "steps outputs"]

    @classmethod
    def from_fit(cls, whole: Problem, fit: WindowFit) -> Self:
        """Work out a fit of a stretch of a problem."""
        problem = cut_window(whole, fit.start, fit.end, fit.prior)
        trajectory = fit.get_trajectory(problem)
        linear, uncertainty = smooth(problem, trajectory)
        final = Gaussian.nearest(linear.points[-1], uncertainty.points[-1])
        return cls(fit, problem, trajectory, uncertainty, final, fit.resimulate(problem))

    def is_current(self, whole: Problem) -> bool:
        """Return whether a log that has been read again still says the same about this window."""
        old = self.problem
        new = cut_window(whole, self.fit.start, self.fit.end, self.fit.prior)
        pairs = ((old.grid, new.grid), (old.steps.values, new.steps.values), (old.readings.value, new.readings.value))
        return all(np.array_equal(*pair) for pair in pairs)

    def estimate_by_dropout(self, seed: int) -> Uncertainty:
        """Return the outputs' scatter when what was learned is dropped at random (Gal and Ghahramani 2016, ICML).

        The units overlap so much that each alone means nothing, so directions of the hidden layer are dropped instead.
        """
        model = self.problem.model
        days = self.problem.grid[1:]
        hidden = np.pad(self.fit.network.perceptron.layers[0](days[:, None]), ((0, 0), (0, 1)), constant_values=1)
        basis = np.linalg.svd(hidden, full_matrices=False)[0]
        z = self.fit.network(days)
        inputs = self.fit.evaluate(self.problem, days)[1]
        learned = basis.T @ (z - self.fit.reference(days))
        drawn = []
        for kept in np.random.default_rng(seed).random((_DROPOUT_MASKS, len(learned))) > _DROPOUT:
            y = decode_outputs(model, z + basis * (kept / (1 - _DROPOUT) - 1) @ learned, inputs)
            drawn.append(apply_log(model.integrator.outputs(y, inputs), model.positive_outputs))
        return replace(self.uncertainty, outputs=np.std(drawn, axis=0))


def cut_window(whole: Problem, start: float, end: float, prior: Gaussian) -> Problem:
    """Return a stretch of a problem's grid. An average that reaches across one of its ends is left out."""
    readings = whole.readings
    inside = (readings.start >= start) & (readings.end > start) & (readings.end <= end)
    times = whole.grid[(whole.grid > start) & (whole.grid <= end)]
    return whole.replace(prior=prior, start=start, readings=readings[inside], times=times)


def _smooth_guess(problem: Problem) -> InitialGuess:
    """Return where a smoother puts a window's first point and its errors, and how it moves its disturbances.

    A network is too smooth for jumps and for the lasting errors of sensors, so it takes their course as given.
    """
    model = problem.model
    trajectory, _ = smooth(problem)
    is_disturbed = np.isin(np.arange(len(model.point_names)), model.cause_entries)[model.layout.parameters]
    theta = trajectory.points[:, model.layout.parameters]
    return InitialGuess(
        trajectory.points[0], trajectory.errors, (theta - theta[0]) * (is_disturbed | model.moving_parameters)
    )


def join_windows(
    results: Sequence[WindowResult], parts: Sequence[Trajectory | Uncertainty]
) -> list[Float[Array, "times ..."]]:
    """Join the arrays of each window's part, as far as it gives the estimate. A shared time belongs to the earlier."""
    counts = [int(np.searchsorted(result.problem.grid, result.fit.until)) for result in results]
    pairs = list(zip(parts, counts, strict=True))
    points = np.concatenate([parts[0].points[:1], *(part.points[1 : count + 1] for part, count in pairs)])
    return [points, *(np.vstack([getattr(part, name)[:n] for part, n in pairs]) for name in ("errors", "outputs"))]


def set_aside_unused(problem: Problem, fits: Sequence[WindowFit]) -> tuple[Problem, list[Incident]]:
    """Set aside the averages that no window holds whole. Raise `InputError` if those are most of a sensor's."""
    used = problem.used
    names = problem.model.instrument_names
    latest = np.searchsorted([fit.start for fit in fits], used.start, "right") - 1
    unused = used.end > np.array([fit.end for fit in fits])[latest]
    if len(lost := np.flatnonzero(2 * np.bincount(used.sensor, unused) > np.bincount(used.sensor))):
        raise InputError(
            f"{problem.source}: most averages of {names[lost[0]]} outlast a window; choose a longer, or collocation"
        )
    incidents = [
        Incident(day, "unused", f"an average of {names[j]} reaches across two windows")
        for day, j in zip(used.start[unused], used.sensor[unused], strict=True)
    ]
    return problem.replace(readings=problem.readings.set_aside(np.flatnonzero(unused), Quality.UNUSED)), incidents


@dataclass(frozen=True)
class WindowTrainer:
    """Trains the windows of a problem. They last up to `days`, with hidden units up to `element` days apart."""

    whole: Problem
    days: float
    element: float
    options: TrainingOptions
    progress: Progress

    def train_from(self, start: float, prior: Gaussian) -> Iterator[WindowResult]:
        """Train windows from the day `start` to the problem's end."""
        while start < self.whole.grid[-1]:
            problem = cut_window(self.whole, start, self._find_end(start), prior)
            result = self._train(problem, _smooth_guess(problem))
            yield result
            start = result.fit.end
            prior = result.final_belief

    def extend(self, results: Sequence[WindowResult], sliding: bool) -> list[WindowResult]:
        """Bring the windows of an earlier, shorter log up to this one."""
        stale = next((i for i, old in enumerate(results[:-1]) if not old.is_current(self.whole)), len(results) - 1)
        *kept, last = results[: stale + 1]
        start = last.fit.start
        prior = last.fit.prior
        end = float(self.whole.grid[-1])
        if stale < len(results) - 1 or (sliding and self._is_too_long(last.fit.end, end, 1 - 2 * _SLIDE)):
            return [*kept, *self.train_from(start, prior)]
        if sliding and self._is_too_long(start, end):
            latest = max(end - (1 - _SLIDE) * self.days, start + _SLIDE * (last.fit.end - start))
            grid = last.problem.grid
            if not last.is_current(self.whole):
                last = self._retrain(last, start, last.fit.end, prior)
            start = self._find_cut(grid, latest)
            prior = WindowResult.from_fit(self.whole, replace(last.fit, end=start)).final_belief
            kept.append(last._replace(fit=replace(last.fit, until=start)))
        return [*kept, self._retrain(last, start, end, prior)]

    def _retrain(self, last: WindowResult, start: float, end: float, prior: Gaussian) -> WindowResult:
        """Train a window from the weights of an earlier one."""
        problem = cut_window(self.whole, start, end, prior)
        rows = np.searchsorted(last.problem.grid, problem.grid[:-1], "right") - 1
        errors = np.pad(last.fit.errors, ((0, 1), (0, 0)))[rows]
        drift = _smooth_guess(problem).drift
        return self._train(problem, InitialGuess(last.trajectory.points[rows[0]], errors, drift, last.fit))

    def _train(self, problem: Problem, guess: InitialGuess) -> WindowResult:
        if len(mesh := self._make_mesh(problem.start, problem.grid[-1])) > _MAX_UNITS:
            raise InputError(f"{problem.source}: the window has grown past {_MAX_UNITS} hidden units; let it slide")

        if self.whole.mixture and self.whole.mixture.best.unread:
            problem = problem.replace(held=hold_prior(problem, guess.point))

        def advance(done: float) -> None:
            reached = problem.start + done * np.ptp(problem.grid)
            self.progress("training", (reached - self.whole.start) / np.ptp(self.whole.grid))

        return WindowResult.from_fit(self.whole, train_window(problem, mesh, guess, self.options, advance))

    def _make_mesh(self, start: float, end: float) -> Mesh:
        steps = cut_window(self.whole, start, end, self.whole.prior).steps
        return Mesh.from_schedule(steps, self.element, onsets=[event.onset for event in self.whole.noise.events])

    def _is_too_long(self, start: float, end: float, share: float = 1.0) -> bool:
        return end > start and (
            end - start > share * self.days or len(self._make_mesh(start, end)) > share * _USUAL_UNITS
        )

    def _find_end(self, start: float) -> float:
        """Return the end of a window. They are about equally long, and shorter where the feed needs many units."""
        grid = self.whole.grid
        left = grid[-1] - start
        end = grid[np.searchsorted(grid, start + left / math.ceil(left / self.days - 1e-9) - 1e-9)]
        edges = self._make_mesh(start, end).edges[: _USUAL_UNITS + 1]
        return float(grid[-1]) if edges[-1] == grid[-1] else self._find_cut(edges, edges[-1])

    def _find_cut(self, times: Float[Array, "n"], latest: float) -> float:
        """Return the last of `times`, up to a day before `latest`, across which the fewest averaged readings reach."""
        times = times[1 : max(np.searchsorted(times, latest, "right"), 2)]
        times = times[times >= times[-1] - 1][::-1]
        means = self.whole.used[self.whole.used.start < self.whole.used.end]
        across = np.searchsorted(np.sort(means.start), times) - np.searchsorted(means.end, times, "right")
        return float(times[across.argmin()])
