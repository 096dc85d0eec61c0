"""Find the past that best explains the opening of a log.

The same gas flow and pH can come from quite different digesters: one rich in acetate, say, or one in propionate. No
single Gaussian covers both, and a local solver stays in the one where it starts. So many pasts are tried here, on a
coarse version of the problem that is cheap because it has no unknowns but the draw.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from adm1opt.arrays import Array
from adm1opt.dae.data import Readings, Schedule
from adm1opt.digester.history_prior import FeedHistoryPrior
from adm1opt.inference.gaussian import Gaussian
from adm1opt.inference.robust import find_outliers
from adm1opt.integrate.integrator import get_rtol

_MOST_POOLS, _POOLS_A_DAY, _STEPS_PER_POOL = 60, 4, 2
_CHUNK = 256  # draws that are simulated at once
_SCREENED = 300  # draws in a generation
_ROUNDS = ((12, 2), (5, 3), (2, 12))  # (candidates kept, iterations given to each)
_QUICK_ROUNDS = ((5, 2), (2, 2), (1, 6))
_SCATTER = 3.0  # standard deviations about the best past so far, and at most the prior's
# Operators keep their plants healthy, and drawn pasts do not. So the search is told, as if by this many readings, that
# FOS/TAC began near zero, to within so much. It overrules them where the log has evidence.
_HEALTH_READINGS, _HEALTH_STD = 3, 0.2
_ACIDS = ("VFA", "FOS_TAC", "acetate", "propionate", "S_ac", "S_pro")  # a reading of these needs no such help
_FEWEST = 8  # readings that it takes to show that a sensor is noisier than stated
_NUDGE = 0.02
_DAMPINGS = np.array([0.03, 0.2, 1, 5, 30, 300])
_SETTLED = 0.05  # a gain in log density below which a descent ends


class _CoarseFit:
    """Readings pooled over equal periods, against a simulation with the feed averaged likewise."""

    def __init__(self, past: FeedHistoryPrior, feed: Schedule, readings: Readings, days: float) -> None:
        self.past, self.model = past, past.model
        pools = min(math.ceil(_POOLS_A_DAY * days), _MOST_POOLS)
        steps = _STEPS_PER_POOL * pools
        self.widths = np.full(steps, days / steps)
        self.flows = np.diff(feed.integrate(np.linspace(0, days, steps + 1)), axis=0).clip(min=0) / self.widths[:, None]

        readings, sensors = readings[readings.end <= days], len(self.model.instruments)
        readings = readings[~find_outliers(self.model, readings)]
        place = ((readings.start + readings.end) / 2 / days * steps).clip(0, steps - 1e-9)
        step = place.astype(int)
        keys, pool, counts = np.unique(
            readings.sensor * pools + step // _STEPS_PER_POOL, return_inverse=True, return_counts=True
        )
        weights = np.concatenate([step + 1 - place, place - step]) / np.tile(counts[pool], 2)
        columns = np.concatenate([step, step + 1]) * sensors + np.tile(readings.sensor, 2)
        self.pooling = sparse.csr_array((weights, (np.tile(pool, 2), columns)), (len(keys), (steps + 1) * sensors))
        self.values = np.bincount(pool, readings.value).astype(float) / counts
        sensor = keys // pools
        noise = self.model.instrument_std(sensor, self.values)
        typical = (np.bincount(sensor, noise) / np.bincount(sensor).clip(min=1))[sensor]
        # Purely relative noise would give a reading near zero all the weight.
        own = readings.combine_std(np.maximum(noise, 0.2 * typical + 1e-30)[pool])
        self.std = np.sqrt(np.bincount(pool, own**2)) / counts
        sensor = np.append(sensor, [sensors] * _HEALTH_READINGS)
        self.membership = (sensor[:, None] == np.unique(sensor)).astype(float)
        lacking = np.append(_FEWEST - np.bincount(readings.sensor, minlength=sensors), 0).clip(min=0)
        self.counts = self.membership.sum(axis=0) + lacking[np.unique(sensor)]
        measured = {self.model.instruments[j].output for j in np.unique(readings.sensor)}
        self.health = 1 / _HEALTH_STD if measured.isdisjoint(_ACIDS) else 0.0

    def residuals(self, draws: Array) -> Array:
        """(..., pools) from (..., draw), in standard deviations."""
        rows = draws.reshape(-1, draws.shape[-1])
        parts = np.array_split(rows, math.ceil(len(rows) / _CHUNK))
        return np.vstack([self._residuals(part) for part in parts]).reshape(*draws.shape[:-1], -1)

    def _residuals(self, draws: Array) -> Array:
        solver, times = self.model.integrator, len(self.widths) + 1
        y, parameters = self.past(draws, get_rtol("history"))
        inputs = self.model.inputs(np.vstack([self.flows[:1], self.flows]), parameters[:, None])
        path = np.concatenate(
            [y[:, None], solver.integrate(y, inputs[:, 1:], self.widths, get_rtol("history"), 100)], axis=1
        )
        outputs = solver.outputs(path.reshape(-1, path.shape[2]), inputs.reshape(-1, inputs.shape[2]))
        shown = self.model.read(outputs, np.repeat(parameters, times, axis=0)).reshape(len(draws), -1)
        sourness = outputs[::times, [solver.output_names.index("FOS_TAC")] * _HEALTH_READINGS] * self.health
        return np.hstack([((self.pooling @ shown.T).T - self.values) / self.std, sourness])

    def misfit(self, residuals: Array) -> Array:
        """The negative log likelihood, when each sensor's noise may be larger than stated.

        That allows for all that this coarse model leaves out, and it flattens the landscape far from a good fit.
        """
        excess = self._by_sensor(residuals**2)
        return np.nan_to_num(0.5 * (np.minimum(excess, 1) + np.log(np.maximum(excess, 1))) @ self.counts, nan=np.inf)

    def weights(self, residuals: Array) -> Array:
        """Those of the least-squares problem that has the slope of `misfit` at `residuals`."""
        return (1 / np.maximum(self._by_sensor(residuals**2), 1)) @ self.membership.T

    def _by_sensor(self, values: Array) -> Array:
        return values @ self.membership / self.counts


@dataclass(frozen=True)
class _Candidate:
    draw: Array
    residuals: Array
    cost: float
    precision: Array
    damping: float = 10.0
    settled: bool = False

    @property
    def belief(self) -> Gaussian:
        precisions, axes = np.linalg.eigh(self.precision)
        # None is below the prior's but by rounding, which on a knife's edge is large.
        return Gaussian(self.draw, axes / np.sqrt(precisions.clip(min=1))).triangularise()

    @property
    def implausibility(self) -> float:
        """The negative log evidence, after Laplace. A past that fits only on a knife's edge pays for its narrowness."""
        return self.cost + 0.5 * float(np.log(np.linalg.eigvalsh(self.precision).clip(min=1)).sum())


def _improved(fit: _CoarseFit, candidates: list[_Candidate]) -> list[_Candidate]:
    """A Levenberg–Marquardt iteration for each. It tries several dampings, each also corrected for curvature."""
    draw, now = np.array([[one.draw] for one in candidates]), np.array([[one.residuals] for one in candidates])
    identity = np.eye(draw.shape[2])
    jacobian = np.nan_to_num(fit.residuals(draw + _NUDGE * identity) - now, posinf=0, neginf=0) / _NUDGE
    weighted = (jacobian * fit.weights(now)).mT
    precision, dampings = jacobian @ weighted + identity, np.outer([one.damping for one in candidates], _DAMPINGS)
    precisions, axes = np.linalg.eigh(precision)

    def descent(gradient: Array) -> Array:
        return -(gradient @ axes / (precisions.clip(min=1)[:, None] + dampings[..., None])) @ axes.mT

    steps = descent(now @ weighted + draw)
    straight = fit.residuals(draw + steps)
    corrected = steps + descent(np.nan_to_num(straight - now - steps @ jacobian) @ weighted)
    draws, residuals = draw + np.hstack([steps, corrected]), np.hstack([straight, fit.residuals(draw + corrected)])
    costs = fit.misfit(residuals) + 0.5 * (draws**2).sum(axis=2)
    return [
        _Candidate(draws[i, j], residuals[i, j], costs[i, j], precision[i], dampings[i, j % len(_DAMPINGS)])
        if costs[i, j] < one.cost - _SETTLED
        else replace(one, precision=precision[i], settled=True)
        for i, (one, j) in enumerate(zip(candidates, costs.argmin(axis=1), strict=True))
    ]


class Search:
    """The best draw so far, given the first `days` of a log.

    The first generation comes from the prior, and its ranking is ruled by whatever the readings show most plainly.
    Later ones keep those entries and draw the others anew, so that their ranking tells one digester from another.

    Attributes:
        belief: about the draw.
        implausibility: infinite while no draw could be simulated.
    """

    def __init__(self, past: FeedHistoryPrior, feed: Schedule, readings: Readings, days: float) -> None:
        self.past, self._fit, self._rng = past, _CoarseFit(past, feed, readings, days), np.random.default_rng(0)
        self.belief, self.implausibility = Gaussian(np.zeros(past.size), np.eye(past.size)), np.inf

    def breed(self) -> float:
        """Try a generation, and return the gain in log evidence."""
        return self._descend(self._scattered(self.belief, _SCREENED), _ROUNDS)

    def revise(self, earlier: Gaussian) -> None:
        """Try a small generation about a belief from fewer readings."""
        self._descend(np.vstack([earlier.mean, self._scattered(earlier, _SCREENED // 2)]), _QUICK_ROUNDS)

    def _scattered(self, about: Gaussian, count: int) -> Array:
        new = np.minimum(_SCATTER * np.sqrt(about.variance), 1)
        return np.sqrt(1 - new**2) * about.mean + new * self._rng.normal(size=(count, self.past.size))

    @np.errstate(all="ignore")
    def _descend(self, draws: Array, rounds: tuple[tuple[int, int], ...]) -> float:
        """Descend from the draws that fit best, and give ever more iterations to ever fewer."""
        residuals = self._fit.residuals(draws)
        misfits = self._fit.misfit(residuals)
        candidates = [
            _Candidate(draws[i], residuals[i], misfits[i] + 0.5 * draws[i] @ draws[i], np.eye(draws.shape[1]))
            for i in np.argsort(misfits, kind="stable")[: rounds[0][0]]
            if np.isfinite(misfits[i])
        ]
        for kept, iterations in rounds:
            candidates = candidates[:kept]
            for _ in range(iterations):
                if moving := [one for one in candidates if not one.settled]:
                    candidates = [one for one in candidates if one.settled] + _improved(self._fit, moving)
            candidates.sort(key=lambda one: one.implausibility)
        gain = self.implausibility - candidates[0].implausibility if candidates else 0.0
        if gain > 0:
            self.belief, self.implausibility = candidates[0].belief, candidates[0].implausibility
        return gain
