"""A problem without readings, followed by many drawn members.

Near a tipping point some digesters sour and others recover. A Gaussian that is renewed at every step stays on the edge
between them, and its variance grows without bound. Members each take their own way.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtr

from adm1opt.arrays import Array
from adm1opt.errors import SolverError
from adm1opt.inference.problem import Moments, Problem, iterate_steps
from adm1opt.inference.unscented import Layout, propagate

MEMBERS = 400
_FEWEST = 0.9 * MEMBERS


def members(problem: Problem, walks: Array) -> Iterator[Array]:
    """(members, point + errors + outputs) after each step, without those that could not be integrated."""
    model, layout, rng = problem.model, Layout.of(problem.model), np.random.default_rng(0)

    def normals(count: int) -> Array:
        half = rng.normal(size=(MEMBERS // 2, count))
        return np.vstack([half, -half])

    points = problem.prior.mean + normals(problem.prior.factor.shape[1]) @ problem.prior.factor.T
    errors, record, near = np.zeros((MEMBERS, len(model.controls))), None, None
    for step in iterate_steps(problem):
        errors, record = np.where(step.record == record, errors, step.rel_std * normals(errors.shape[1])), step.record
        points = points + walks * np.sqrt(step.width) * normals(len(walks))
        with np.errstate(all="ignore"):
            rows, near = propagate(model, step, np.hstack([points, errors]), near)
        points, whole = rows[:, : layout.errors], np.isfinite(rows).all(axis=1)
        if whole.sum() < _FEWEST:
            raise SolverError(
                f"the model cannot follow the planned feed past {problem.to_times(np.array([step.start]))[0]}"
            )
        yield rows[whole, : layout.instruments]


def summarised(rows: Array, size: int) -> Moments:
    """The median, and the variance that has the members' 1σ interval. The first `size` entries are the point."""
    low, middle, high = np.quantile(rows, ndtr([-1, 0, 1]), axis=0)
    return Moments(middle, ((high - low) / 2) ** 2, np.cov(rows[:, :size], rowvar=False))
