"""From a belief about a digester to what a planned feed will do to it."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from adm1opt.errors import InputError
from adm1opt.estimation.estimate import Estimate
from adm1opt.estimation.filtering import Filter
from adm1opt.estimation.gaussian import Gaussian
from adm1opt.estimation.posing import check_size
from adm1opt.estimation.problem import INSTANT, Moments, Problem, gathered
from adm1opt.estimation.unscented import UNSCENTED
from adm1opt.plant.events import GAP_REL_STD, Readings, Schedule
from adm1opt.plant.log import Log
from adm1opt.plant.plant import Plant
from adm1opt.plant.sheets import Source
from adm1opt.plant.times import days_since, in_days, in_ticks, instants
from adm1opt.runtime import focused

_MOST_DAYS = 366


def forecast(estimate: Estimate, plan: Log | Source | None, feed: Mapping[str, float] | None, days: float) -> Estimate:
    """The work behind `Estimate.forecast`. Its rows are those of the plan that are not past."""
    past, plant, zero = estimate.problem, estimate.problem.plant, estimate.problem.zero
    if not (plant and zero):
        raise InputError("only the estimate of a plant can forecast")
    if plan is not None and feed is not None:
        raise InputError("give a forecast either a plan or a feed, not both")
    planned = _steady_plan(past, plant, feed or {}, days) if plan is None else _read_plan(plant, plan, zero)
    begins = days_since(zero, planned.times[0])
    # The latest belief before the plan, which may lie beyond the last row if that holds an average.
    k = int(np.searchsorted(past.grid, max(begins, past.times[-1]), side="right")) - 1
    start, moments = past.grid[k], _moments(estimate, k)

    times = in_days(instants(planned.times) - instants(pd.DatetimeIndex([zero])))
    if not len(times := times[times >= start]):
        last = past.clock(past.grid[k : k + 1])[0].isoformat()
        raise InputError(
            f"{planned.source}: has no row from the log's end at {last} on, so there is nothing to forecast"
        )
    check_size(planned.source, len(times), times[-1] - start)
    variances, axes = np.linalg.eigh(moments.covariance)
    prior = Gaussian(moments.mean[: len(axes)], axes * np.sqrt(variances.clip(min=0)))
    schedule = _bridged(past.schedule, planned.feed, start, begins)
    problem = Problem(past.model, prior, schedule, Readings.merge(), start, times, None, plant, None, zero)
    return _followed(problem, moments, estimate.limit)


def _followed(problem: Problem, first: Moments, limit: float) -> Estimate:
    forward, at_once = Filter(problem.model, UNSCENTED), bool(problem.times[0] == problem.start)
    path, incidents = [first] * (1 + at_once), []
    with focused():
        for stage in forward.stages(problem, forward.begin(problem.prior, problem.start, problem.used)):
            path.append(forward.moments(stage.predicted))
            incidents += stage.incidents
    problem = replace(problem, start=problem.start - at_once * INSTANT)
    return Estimate("forecast", problem, *gathered(problem.model, path), {"status": "forecast"}, limit, incidents)


def _moments(estimate: Estimate, k: int) -> Moments:
    path, spread, positive = estimate.trajectory, estimate.spread, estimate.problem.model.positive_outputs
    outputs = np.log(path.outputs[k - 1], out=path.outputs[k - 1].copy(), where=positive)
    variances = np.diag(spread.points[k]), spread.errors[k - 1] ** 2, spread.outputs[k - 1] ** 2
    mean = np.concatenate([path.points[k], path.errors[k - 1], outputs])
    return Moments(mean, np.concatenate(variances), spread.points[k])


def _read_plan(plant: Plant, plan: Log | Source, zero: pd.Timestamp) -> Log:
    log = plan if isinstance(plan, Log) else plant.read_log(plan, sensors=False)
    if log.feed.names != tuple(plant.feeds):
        raise InputError(f"{log.source}: was read for other feeds than those of {plant.source}")
    if bool(log.times.tz) != bool(zero.tz):
        raise InputError(f"{log.source}: only one of it and the log has UTC offsets; set [log] zone")
    return log


def _steady_plan(past: Problem, plant: Plant, feed: Mapping[str, float], days: float) -> Log:
    """Hourly rows of a constant feed. A feed that is not named goes on at its last day's rate or week's doses."""
    if not 0 < days <= _MOST_DAYS:
        raise InputError(f"days should be above 0 and at most {_MOST_DAYS}, not {days}")
    now, named = past.grid[-1], plant.flows(feed)
    if unlogged := [name for name in feed if not plant.feeds[name].logged]:
        raise InputError(f"feed {unlogged[0]!r} is not logged, so it cannot be planned")
    lately = past.schedule.recent(now, 1.0), past.schedule.recent(now)
    columns = {
        name: (named if name in feed else lately[entry.is_amount])[j] / entry.to_m3 / (24 if entry.is_amount else 1)
        for j, (name, entry) in enumerate(plant.feeds.items())
    }
    times = past.clock(now + np.arange(np.ceil(24 * days) + 1) / 24)
    return plant.plainly_logged().read_log(pd.DataFrame(columns, times), sensors=False)


def _bridged(logged: Schedule, planned: Schedule, start: float, begins: float) -> Schedule:
    """The log's feed for as long as it is told, then an unknown one, then the plan's from the day it `begins`."""
    told = max(logged.edges[-1], start)
    recent = logged.recent(told)
    for day in np.arange(told, begins - INSTANT):
        logged = logged.changed(day, np.inf, recent, GAP_REL_STD)
    return logged.then(replace(planned, edges=in_days(in_ticks(planned.edges + begins))))
