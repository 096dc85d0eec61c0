"""Monte Carlo forecasts: a problem without readings, followed by an ensemble of drawn members.

Near a tipping point some members tip and others recover. A Gaussian that is renewed at every step stays on the edge
between them, and its variance grows without bound. Members each take their own way. They are drawn in antithetic pairs
(Hammersley and Morton 1956, Math. Proc. Cambridge Philos. Soc. 52).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from adm1opt.arrays import Array, Float
from adm1opt.errors import SolverError
from adm1opt.inference.gaussian import Gaussian
from adm1opt.inference.kalman import Incident
from adm1opt.inference.layout import Moments
from adm1opt.inference.model import Controls, Model
from adm1opt.inference.problem import Problem
from adm1opt.inference.unscented import propagate

MEMBERS = 400
_MIN_MEMBERS = 0.9 * MEMBERS  # A forecast fails if fewer can be integrated.


class EnsembleSummary(NamedTuple):
    """What the members did in each step.

    Attributes:
        path, alarms: their moments, and the share of them that was above the limit, for each of the model's alarms.
        expected: the mean and the standard deviation of what each instrument would read, with its noise.
    """

    path: list[Moments]
    alarms: list[Float[Array, "alarms"]]
    expected: list[Float[Array, "2 instruments"]]
    incidents: list[Incident]


def run_ensemble(problem: Problem, limit: float) -> EnsembleSummary:
    """Follow a problem's controls from its prior.

    The moments are the members' median, and the variance that has their 1σ interval.

    Raises:
        SolverError: if too many members cannot be integrated.
    """
    model = problem.model
    layout = model.layout
    summary = EnsembleSummary([], [], [], [])
    watched = [layout.outputs.start + model.output_names.index(name) for name in model.alarms]
    thresholds = [np.log(limit) if name in model.dae.positive else limit for name in model.alarms]
    fewest = MEMBERS
    for rows in _propagate_members(problem):
        low, median, high = np.quantile(rows, ndtr([-1, 0, 1]), axis=0)
        covariance = np.atleast_2d(np.cov(rows[:, layout.point], rowvar=False))
        std = (high - low) / 2
        summary.path.append(Moments(median[layout.reported], std[layout.reported] ** 2, covariance))
        read = median[layout.predictions]
        noise = model.instrument_std(np.arange(len(read)), read) * problem.noise.factors
        summary.expected.append(np.array([read, np.hypot(std[layout.predictions], noise)]))
        summary.alarms.append(np.mean(rows[:, watched] > thresholds, axis=0))
        fewest = min(fewest, len(rows))
    if fewest < MEMBERS:
        detail = f"{MEMBERS - fewest} of {MEMBERS} members could not be integrated"
        summary.incidents.append(Incident(problem.times[-1], "dropped", detail))
    return summary


def draw_members(
    model: Model, belief: Gaussian, controls: Controls, count: int, rng: np.random.Generator
) -> Float[Array, "count outputs+parameters"]:
    """Return the outputs and the parameters of some draws of the point, for which the algebraic equations hold.

    Raises:
        SolverError: if they cannot be solved for most draws.
    """
    points = belief.mean + rng.normal(size=(2 * count + 10, belief.factor.shape[1])) @ belief.factor.T
    controls = np.repeat(controls, len(points), axis=0)
    with np.errstate(all="ignore"):
        y, parameters = model.decode(points, controls, model.decode(belief.mean[None], controls[:1])[0])
        rows = np.hstack([model.integrator.outputs(y, model.inputs(controls, parameters)), parameters])
    if len(rows := rows[np.isfinite(rows).all(axis=1)]) < count:
        raise SolverError("the belief is so wide that the model's algebraic equations cannot be solved for most draws")
    return rows[:count]


def _propagate_members(problem: Problem) -> Iterator[Float[Array, "members after"]]:
    """Yield the members after each step, without those that could not be integrated."""
    model = problem.model
    rng = np.random.default_rng(0)

    def draw_normals(count: int) -> Float[Array, "members count"]:
        half = rng.normal(size=(MEMBERS // 2, count))
        return np.vstack([half, -half])

    points = problem.prior.mean + draw_normals(problem.prior.factor.shape[1]) @ problem.prior.factor.T
    errors = np.zeros((MEMBERS, len(model.controls)))
    record = y_guess = None
    for step in problem.iterate_steps():
        errors = np.where(step.record == record, errors, step.rel_std * draw_normals(errors.shape[1]))
        record = step.record
        walk = problem.noise.get_walk(step.start) * np.sqrt(step.width)
        points = points + walk * draw_normals(len(walk))
        with np.errstate(all="ignore"):
            rows, y_guess = propagate(model, step, np.hstack([points, errors]), y_guess)
        points = rows[:, model.layout.point]
        if (finite := np.isfinite(rows).all(axis=1)).sum() < _MIN_MEMBERS:
            time = problem.to_times(np.array([step.start]))[0]
            raise SolverError(f"the model cannot follow the planned feed past {time}")
        yield rows[finite]
