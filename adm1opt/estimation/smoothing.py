"""A square-root Gaussian filter and smoother over a problem's grid.

Left to itself it is an extended Rauch–Tung–Striebel smoother. About a given trajectory it is one Gauss–Newton step,
and its covariances are the Laplace approximation there.

The belief covers more than the model's point. It also holds the error of each control, which lasts as long as its
reported value, the running mean of each averaged reading, and the outputs. A reading is then a noisy look at one entry,
so updates are linear and exact, however many fall on one time.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from adm1opt.core.dae import Array
from adm1opt.errors import SolverError
from adm1opt.estimation.gaussian import Gaussian, lower_solve, sigma_points, slopes
from adm1opt.estimation.problem import Problem, Spread, Trajectory
from adm1opt.estimation.spikes import SpikeGate
from adm1opt.simulation.integrator import tolerance

_NUDGE = 0.02  # standard deviations, for derivatives
_JITTER = 1e-7  # of each entry's own spread, which keeps factors invertible
_PATIENCE = 200
# (widths, weights) of the rule for a mean over a step. Radau's does not use the step's start, where a sigma point's
# fast variables have not relaxed yet.
_RADAU = np.array([1 / 3, 2 / 3]), np.array([3 / 4, 1 / 4])
_END_ONLY = np.ones(1), np.ones(1)


@dataclass(frozen=True)
class Smoothed:
    trajectory: Trajectory
    spread: Spread
    evidence: float  # the log density of all readings
    spikes: list[int]  # the positions among the used readings of those that were skipped


@dataclass(frozen=True)
class _Link:
    """What the backward pass needs of one grid time.

    Every step starts from standard normal variables ξ. The last rows of `mean` and `gain` are those of the step that
    ends here; `shrunk` is the K by which its readings narrowed them.
    """

    mean: Array
    variance: Array
    covariance: Array  # of the point
    shrunk: Array
    gain: Array  # covariance with the ξ of the next step


class _Filter:
    """The forward pass. Rows of the belief: point, errors, outputs, instruments, running means, ξ."""

    def __init__(self, problem: Problem, around: Trajectory | None, gate: SpikeGate | None) -> None:
        model = problem.model
        self.problem, self.model, self.around, self.gate = problem, model, around, gate
        self.size = len(model.point_names)
        self.first_output = self.size + len(model.controls)
        self.first_instrument = self.first_output + len(model.positive_outputs)
        self.first_mean = self.first_instrument + len(model.instruments)
        self.near: Array | None = None
        self.evidence = 0.0

    def links(self) -> Iterator[_Link]:
        steps, readings = self.problem.steps, self.problem.used
        begins, ends = np.searchsorted(steps.edges, readings.start), np.searchsorted(steps.edges, readings.end)
        by_begin = np.argsort(begins, kind="stable")
        begun = np.searchsorted(begins[by_begin], np.arange(len(steps.edges) + 1))
        ended = np.searchsorted(ends, np.arange(len(steps.edges) + 1))
        lasting = np.diff(steps.record, axis=0, prepend=steps.record[:1] - 1) == 0

        belief, shrunk, running = self.problem.prior, np.zeros((0, 0)), np.zeros(0, dtype=int)
        for k, width in enumerate(np.diff(steps.edges)):
            kept, unfinished = np.flatnonzero(lasting[k] & (steps.rel_std[k] > 0)), np.flatnonzero(ends[running] > k)
            carried = belief[np.concatenate([np.arange(self.size), self.size + kept, self.first_mean + unfinished])]
            noise = _JITTER * np.sqrt(carried.variance) + 1e-150
            noise[: self.size] = np.hypot(noise[: self.size], self.model.diffusion * np.sqrt(width))
            start = carried.widened(noise)
            yield self._link(belief, shrunk, belief.factor @ lower_solve(start.factor, carried.factor).T)

            new = by_begin[begun[k] : begun[k + 1]]
            running = np.concatenate([running[unfinished], new[ends[new] > k]])
            belief = self._predict(k, start, kept, running)
            belief, shrunk = self._update(belief, np.arange(ended[k + 1], ended[k + 2]), running)
            shrunk = shrunk[-len(start.mean) :]
        yield self._link(belief, shrunk, np.zeros((len(belief.mean), 0)))

    def _link(self, belief: Gaussian, shrunk: Array, gain: Array) -> _Link:
        return _Link(belief.mean, belief.variance, belief[: self.size].covariance, shrunk, gain)

    def _predict(self, k: int, start: Gaussian, kept: Array, running: Array) -> Gaussian:
        """The belief at the end of step `k`, from the one that is carried into it."""
        rel_std, carried = self.problem.steps.rel_std[k], len(start.mean)
        fresh = np.setdiff1d(np.flatnonzero(rel_std), kept, assume_unique=True)
        # Lay the carried entries and the fresh errors out as (point, errors, running means).
        unfinished = np.arange(carried - self.size - len(kept))
        rows = np.concatenate([np.arange(self.size), self.size + kept, self.first_output + unfinished])
        mean = np.zeros(self.first_output + len(running))
        factor = np.zeros((len(mean), carried + len(fresh)))
        mean[rows], factor[rows, :carried] = start.mean, start.factor
        factor[self.size + fresh, carried + np.arange(len(fresh))] = rel_std[fresh]

        centre = mean.copy()
        if self.around is not None:
            centre[: self.first_output] = np.concatenate([self.around.points[k], self.around.errors[k]])
        images, radius = self._images(k, centre, factor, running)
        away, linear = mean - centre, slopes(images, radius)
        offset = np.concatenate([lower_solve(start.factor, away[rows]), away[self.size + fresh] / rel_std[fresh]])
        own = np.eye(carried, linear.shape[1])
        return Gaussian(np.concatenate([images[0] + linear @ offset, np.zeros(carried)]), np.vstack([linear, own]))

    def _images(self, k: int, centre: Array, factor: Array, running: Array) -> tuple[Array, float]:
        """Sigma points after step `k`, and their radius: it shrinks until all of them can be integrated."""
        for radius in _NUDGE / 4.0 ** np.arange(4):
            with np.errstate(all="ignore"):
                images = self._advance(k, sigma_points(centre, factor, radius), running)
            if np.isfinite(images).all():
                return images, radius
        day = max(self.problem.grid[k], 0)
        raise SolverError(
            f"{self.problem.source}: the model cannot follow the readings past day {day:.2f}; "
            "check them there, and the units of feeds and sensors"
        )

    def _advance(self, k: int, rows: Array, running: Array) -> Array:
        model, steps, readings = self.model, self.problem.steps, self.problem.used
        points, errors, means = np.split(rows, [self.size, self.first_output], axis=1)
        controls, width = steps.values[k] * np.exp(errors), steps.edges[k + 1] - steps.edges[k]
        y, parameters = model.decode(points, controls, self.near)
        inputs = model.inputs(controls, parameters)
        parts, weights = _RADAU if len(running) else _END_ONLY
        repeated = np.broadcast_to(inputs[:, None], (len(rows), len(parts), inputs.shape[1]))
        path = model.integrator.integrate(y, repeated, parts * width, tolerance("estimation"), _PATIENCE)
        share = width / (readings.end[running] - readings.start[running])
        for y, weight in zip(path.swapaxes(0, 1), weights, strict=True):
            outputs = model.integrator.outputs(y, inputs)
            shown = model.read(outputs, parameters)
            means = means + weight * share * shown[:, readings.sensor[running]]
        if np.isfinite(y[0]).all():
            self.near = y[0]
        np.log(outputs, out=outputs, where=model.positive_outputs)
        return np.hstack([model.encode(y, parameters), errors, outputs, shown, means])

    def _update(self, belief: Gaussian, due: Array, running: Array) -> tuple[Gaussian, Array]:
        readings = self.problem.used
        means = {reading: self.first_mean + i for i, reading in enumerate(running)}
        rows = np.array([means.get(i, self.first_instrument + readings.sensor[i]) for i in due], dtype=int)
        std = self.model.reading_noise(readings.sensor[due], belief.mean[rows])
        if self.gate:
            passed = self.gate.passes(due, belief.mean[rows], np.sqrt(belief[rows].variance + std**2))
            due, rows, std = due[passed], rows[passed], std[passed]
        if not len(due):
            return belief, np.zeros((len(belief.mean), 0))
        belief, shrunk, density = belief.given(rows, readings.value[due], std)
        self.evidence += density
        return belief, shrunk


def smooth(
    problem: Problem,
    around: Trajectory | None = None,
    advance: Callable[[float], None] = lambda done: None,
    skip_spikes: bool = False,
) -> Smoothed:
    """Filter forward and smooth back. `advance` is told the share of the work that is done."""
    gate = SpikeGate(problem.used)
    forward = _Filter(problem, around, gate if skip_spikes else None)
    links = []
    for link in forward.links():
        links.append(link)
        advance(len(links) / len(problem.grid))

    size, shown = forward.size, forward.first_instrument
    means, variances = np.zeros((2, len(links), shown))
    covariances = np.empty((len(links), size, size))
    # What later readings say about the next step's ξ: its mean is `shift`, and its covariance I − `narrowed`.
    shift, narrowed = np.zeros(0), np.zeros((0, 0))
    for k in reversed(range(len(links))):
        link = links.pop()
        mean, removed = link.mean + link.gain @ shift, link.gain @ narrowed
        variance = link.variance - np.einsum("ij,ij->i", removed, link.gain)
        means[k, : len(mean[:shown])], variances[k, : len(mean[:shown])] = mean[:shown], variance[:shown]
        covariances[k] = link.covariance - removed[:size] @ link.gain[:size].T
        own = slice(len(mean) - len(link.shrunk), None)
        shift, narrowed = mean[own], link.shrunk @ link.shrunk.T + removed[own] @ link.gain[own].T

    points, errors, outputs = np.split(means, [size, forward.first_output], axis=1)
    trajectory = Trajectory(points, errors[1:], np.exp(outputs, out=outputs, where=problem.model.positive_outputs)[1:])
    spread = Spread(covariances, np.sqrt(variances[1:, forward.first_output :].clip(min=0)))
    return Smoothed(trajectory, spread, forward.evidence + gate.evidence, gate.spikes)
