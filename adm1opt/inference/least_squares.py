"""Levenberg–Marquardt (Marquardt 1963, J. SIAM 11), for the two cases that SciPy's `least_squares` does not suit.

`minimise_multistart` descends from many starting points of a problem whose residuals are cheap only in batches. Its
unknowns have a standard normal prior, and its steps have a second-order correction like the geodesic acceleration of
Transtrum and Sethna (2012, arXiv:1201.5885). `take_marquardt_step` serves a problem whose residuals are drawn anew for
each step. Any other problem goes to SciPy.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from adm1opt.arrays import Array, Float
from adm1opt.inference.gaussian import Gaussian

_DIFFERENCE_STEP = 0.02
_DAMPING_FACTORS = np.array([0.03, 0.2, 1, 5, 30, 300])  # Each iteration tries all of these on the last damping.
_MIN_GAIN = 0.05  # A descent ends when an iteration gains less log density than this.
_MAX_TRIES = 12  # Of a single step, each with four times the damping.


class Objective(Protocol):
    """A negative log likelihood that is a function of residuals."""

    def residuals(self, x: Float[Array, "... unknowns"]) -> Float[Array, "... residuals"]:
        """Return the residuals in standard deviations. They are NaN where they cannot be had."""

    def misfit(self, residuals: Float[Array, "... residuals"]) -> Float[Array, "..."]:
        """Return the negative log likelihood."""

    def weights(self, residuals: Float[Array, "... residuals"]) -> Float[Array, "... residuals"]:
        """Return the weights of the least-squares problem that has the slope of `misfit` there."""


@dataclass(frozen=True)
class Iterate:
    """Where one descent stands. `cost` is the negative log posterior, and `precision` its Gauss–Newton Hessian."""

    x: Float[Array, "unknowns"]
    residuals: Float[Array, "residuals"]
    cost: float
    precision: Float[Array, "unknowns unknowns"]
    damping: float = 10.0
    converged: bool = False

    @property
    def posterior(self) -> Gaussian:
        """The Laplace approximation."""
        precisions, axes = np.linalg.eigh(self.precision)
        # No precision is below the prior's but by rounding, which is large near a tipping point.
        return Gaussian(self.x, axes / np.sqrt(precisions.clip(min=1))).triangularise()

    @property
    def log_evidence(self) -> float:
        """Laplace's estimate of it. A fit that holds only within a narrow range pays for that narrowness."""
        return -self.cost - 0.5 * float(np.log(np.linalg.eigvalsh(self.precision).clip(min=1)).sum())


@np.errstate(all="ignore")
def minimise_multistart(
    objective: Objective, starts: Float[Array, "starts unknowns"], rounds: Sequence[tuple[int, int]]
) -> Iterate | None:
    """Descend from the starts that fit best, and give ever more iterations to ever fewer of them.

    Args:
        rounds: for each round, how many descents are kept, and how many iterations each gets.

    Returns:
        The iterate with the most evidence, or None if no start has finite residuals.
    """
    residuals = objective.residuals(starts)
    misfits = objective.misfit(residuals)
    iterates = [
        Iterate(starts[i], residuals[i], misfits[i] + 0.5 * starts[i] @ starts[i], np.eye(starts.shape[1]))
        for i in np.argsort(misfits, kind="stable")[: rounds[0][0]]
        if np.isfinite(misfits[i])
    ]
    for kept, iterations in rounds:
        iterates = iterates[:kept]
        for _ in range(iterations):
            if moving := [iterate for iterate in iterates if not iterate.converged]:
                iterates = [iterate for iterate in iterates if iterate.converged] + _step(objective, moving)
        iterates.sort(key=lambda iterate: -iterate.log_evidence)
    return iterates[0] if iterates else None


def _step(objective: Objective, iterates: list[Iterate]) -> list[Iterate]:
    """Take one step from each iterate. The best of several dampings wins, with or without the correction."""
    x = np.array([[iterate.x] for iterate in iterates])
    now = np.array([[iterate.residuals] for iterate in iterates])
    identity = np.eye(x.shape[2])
    differences = objective.residuals(x + _DIFFERENCE_STEP * identity) - now
    jacobian = np.nan_to_num(differences, posinf=0, neginf=0) / _DIFFERENCE_STEP
    weighted = (jacobian * objective.weights(now)).mT
    precision = jacobian @ weighted + identity
    precisions, axes = np.linalg.eigh(precision)
    dampings = np.outer([iterate.damping for iterate in iterates], _DAMPING_FACTORS)

    def solve(gradient: Float[Array, "iterates _ unknowns"]) -> Float[Array, "iterates dampings unknowns"]:
        return -(gradient @ axes / (precisions.clip(min=1)[:, None] + dampings[..., None])) @ axes.mT

    steps = solve(now @ weighted + x)
    straight = objective.residuals(x + steps)
    corrected = steps + solve(np.nan_to_num(straight - now - steps @ jacobian) @ weighted)
    tried = x + np.hstack([steps, corrected])
    residuals = np.hstack([straight, objective.residuals(x + corrected)])
    costs = objective.misfit(residuals) + 0.5 * (tried**2).sum(axis=2)
    return [
        Iterate(tried[i, j], residuals[i, j], costs[i, j], precision[i], dampings[i, j % len(_DAMPING_FACTORS)])
        if costs[i, j] < old.cost - _MIN_GAIN
        else replace(old, precision=precision[i], converged=True)
        for i, (old, j) in enumerate(zip(iterates, costs.argmin(axis=1), strict=True))
    ]


def take_marquardt_step(
    residuals: Callable[[Float[Array, "unknowns"]], Float[Array, "residuals"]],
    jacobian: Float[Array, "residuals unknowns"],
    x: Float[Array, "unknowns"],
    damping: float,
) -> tuple[Float[Array, "unknowns"], float]:
    """Return a point with a lower sum of squares, or else `x`, and the damping for the next step.

    The damping is relative to the mean curvature. The step solves the normal equations, which are formed in the
    Jacobian's precision. For a thousand unknowns that is about ten times as fast as SciPy's singular values.
    """
    before = residuals(x)
    gradient = before.astype(jacobian.dtype) @ jacobian
    curvature = (jacobian.T @ jacobian).astype(float)
    mean = np.trace(curvature) / len(x)
    for _ in range(_MAX_TRIES):
        with suppress(LinAlgError):
            factor = cho_factor(curvature + damping * mean * np.eye(len(x)), check_finite=False)
            tried = x - cho_solve(factor, gradient, check_finite=False)
            if np.sum(residuals(tried) ** 2) < np.sum(before**2):
                return tried, max(damping / 2, 1e-14)
        damping *= 4
    return x, min(damping, 1e6)
