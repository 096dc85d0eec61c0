"""From the end of an estimate to its forecast: the problem of a plan, and the ensemble's path through it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from adm1opt.arrays import Array, Float
from adm1opt.dae.data import Readings
from adm1opt.inference.bands import find_exceedance, make_alarm_columns
from adm1opt.inference.ensemble import run_ensemble
from adm1opt.inference.gaussian import Gaussian
from adm1opt.inference.instrument import tabulate_expected
from adm1opt.inference.kalman import Incident
from adm1opt.inference.layout import Moments, Trajectory, Uncertainty, apply_log
from adm1opt.inference.problem import INSTANT, Problem
from adm1opt.runtime import single_threaded


class Forecast(NamedTuple):
    """The parts of an estimate of the future. Its `columns` are the expected readings and the alarm's probability."""

    problem: Problem
    trajectory: Trajectory
    uncertainty: Uncertainty
    incidents: list[Incident]
    columns: dict[str, Float[Array, "rows"]]


def make_forecast(
    past: Problem,
    trajectory: Trajectory,
    uncertainty: Uncertainty,
    limit: float,
    plan: Any,
    feed: Mapping[str, float],
    days: float,
) -> Forecast:
    """Forecast from the end of a problem's estimate. The last three arguments are those of `Estimate.forecast`."""
    model = past.model
    # The grid goes on beyond the last row if that holds an average.
    ends = past.grid[past.grid >= past.times[-1]]
    start, schedule, times = past.system.plan_controls(past.schedule, ends, past.zero, plan, feed, days)
    place = int(np.searchsorted(past.grid, start))
    outputs = apply_log(trajectory.outputs[place - 1], model.positive_outputs)
    std = np.concatenate([uncertainty.errors[place - 1], uncertainty.outputs[place - 1]])
    first = Moments(
        np.concatenate([trajectory.points[place], trajectory.errors[place - 1], outputs]),
        np.append(np.diag(uncertainty.points[place]), std**2),
        uncertainty.points[place],
    )
    prior = Gaussian.nearest(first.mean[model.layout.point], first.covariance)
    data = schedule, Readings.merge(), start, times
    system = past.system.without_data()
    problem = Problem(model, prior, *data, zero=past.zero, system=system, learned=past.noise, trusted=True)
    with single_threaded():
        path, alarms, expected, incidents = run_ensemble(problem, limit)

    # A row at the start itself is the past estimate's, and it needs a step before it.
    known = [first]
    if times[0] == start:
        known.append(first)
        problem = problem.replace(start=start - INSTANT)
    rows = np.searchsorted(problem.grid, times)
    columns = tabulate_expected(model.instruments, np.array(expected[:1] * len(known) + expected)[rows])
    now = np.array([find_exceedance(model, trajectory, uncertainty, name, limit)[place - 1] for name in model.alarms])
    chances = np.array([now] * len(known) + alarms)[rows]
    columns |= make_alarm_columns(model, dict(zip(model.alarms, chances.T, strict=True)))
    return Forecast(problem, *model.stack_moments(known + path), incidents, columns)
