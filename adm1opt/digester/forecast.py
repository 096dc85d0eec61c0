"""From a belief about a digester to what a planned feed will do to it."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real

import numpy as np
import pandas as pd
from scipy.special import ndtr

from adm1opt.arrays import Array
from adm1opt.dae.data import GAP_REL_STD, WEEK, Readings, Schedule
from adm1opt.digester.setup import check_size
from adm1opt.errors import InputError, SolverError
from adm1opt.inference.ensemble import MEMBERS, members, summarised
from adm1opt.inference.estimate import Estimate
from adm1opt.inference.gaussian import Gaussian
from adm1opt.inference.kalman import Incident
from adm1opt.inference.problem import INSTANT, Moments, Problem, stack_moments
from adm1opt.inference.unscented import Layout
from adm1opt.logs.log import Log
from adm1opt.logs.sheets import Source
from adm1opt.plant.plant import Plant
from adm1opt.runtime import single_threaded
from adm1opt.times import days_since, round_to_microseconds, to_days, to_instants

MOST_DAYS = 366


def forecast(
    estimate: Estimate, plan: Log | Source | None, feed: Mapping[str, float] | None, days: float | None
) -> Estimate:
    """The work behind `Estimate.forecast`. Its rows are those of the plan that are not past."""
    past, plant, zero = estimate.problem, estimate.problem.plant, estimate.problem.zero
    if not (plant and zero):
        raise InputError("only the estimate of a plant can forecast")
    if plan is not None and (feed is not None or days is not None):
        raise InputError("give a forecast either a plan, or a feed and days, not both")
    check_not_lost(estimate)
    feed = {} if feed is None else dict(feed)
    planned = _steady_plan(past, plant, feed, 7 if days is None else days) if plan is None else read_plan(plant, plan)
    if bool(planned.times.tz) != bool(zero.tz):
        raise InputError(f"{planned.source}: only one of it and the log has UTC offsets; set [log] zone")
    begins = days_since(zero, planned.times[0])
    # The latest belief before the plan, which may lie beyond the last row if that holds an average.
    k = int(np.searchsorted(past.grid, max(begins, past.times[-1]), side="right")) - 1
    start, moments = past.grid[k], _moments(estimate, k)

    times = to_days(to_instants(planned.times) - to_instants(pd.DatetimeIndex([zero])))
    if not len(times := times[times >= start]):
        last = past.to_times(past.grid[k : k + 1])[0].isoformat()
        raise InputError(
            f"{planned.source}: has no row from the log's end at {last} on, so there is nothing to forecast"
        )
    check_size(planned.source, len(times), times[-1] - start)
    prior = Gaussian.nearest(moments.mean[: len(moments.covariance)], moments.covariance)
    logged = past.schedule.first(len(plant.feeds))
    schedule = _bridged(logged, planned.feed.first(len(plant.feeds)), start, begins)
    if plan is None and (told := past.schedule.edges[-1]) > start:  # the last row's doses are still being fed
        going = [entry.is_amount and name not in feed for name, entry in plant.feeds.items()]
        rest = logged.regrid(np.array([start, told]))
        schedule = schedule.with_values(start, told, np.where(going, rest.values[0], np.nan), rest.rel_std[0])
    schedule = _conditioned(schedule, past.schedule, start)
    problem = Problem(past.model, prior, schedule, Readings.merge(), start, times, None, plant, None, zero)
    return _followed(problem, moments, estimate)


def check_not_lost(estimate: Estimate) -> None:
    if estimate.extra_columns.get("lost", [0])[-1]:
        source = estimate.problem.source
        raise SolverError(f"{source}: the estimate has lost track of the readings, so it cannot forecast")


def _followed(problem: Problem, first: Moments, source: Estimate) -> Estimate:
    model, at_once = problem.model, bool(problem.times[0] == problem.start)
    layout, path, fewest = Layout.of(model), [first] * (1 + at_once), MEMBERS
    ratio = layout.outputs + model.integrator.output_names.index(source.alarm_quantity)
    limit = np.log(source.limit) if source.alarm_quantity in model.dae.positive else source.limit
    alarms = [ndtr((first.mean[ratio] - limit) / np.sqrt(first.variance[ratio]))] * len(path)
    with single_threaded():
        for rows in members(
            problem, model.process_noise_std if source.process_noise_std is None else source.process_noise_std
        ):
            path.append(summarised(rows, layout.errors))
            alarms.append(np.mean(rows[:, ratio] > limit))
            fewest = min(fewest, len(rows))
    problem = replace(problem, start=problem.start - at_once * INSTANT)
    counted = {"alarm_probability": np.array(alarms)[np.searchsorted(problem.grid, problem.times)]}
    lost = [Incident(problem.times[-1], "dropped", f"{MEMBERS - fewest} of {MEMBERS} members could not be integrated")]
    (trajectory, spread), noted = stack_moments(model, path), lost if fewest < MEMBERS else []
    return Estimate("forecast", problem, trajectory, spread, {"status": "forecast"}, source.limit, noted, counted)


def _moments(estimate: Estimate, k: int) -> Moments:
    path, spread, positive = estimate.trajectory, estimate.uncertainty, estimate.problem.model.positive_outputs
    outputs = np.log(path.outputs[k - 1], out=path.outputs[k - 1].copy(), where=positive)
    variances = np.diag(spread.points[k]), spread.errors[k - 1] ** 2, spread.outputs[k - 1] ** 2
    mean = np.concatenate([path.points[k], path.errors[k - 1], outputs])
    return Moments(mean, np.concatenate(variances), spread.points[k])


def read_plan(plant: Plant, plan: Log | Source) -> Log:
    """A plan has no gaps: each of its rows lasts until the next."""
    if not isinstance(plan, Log):
        listed = {name: {"gaps": False, "counter": False, "file": None, "sheet": None} for name in plant.feeds}
        return plant.without_conditions().updated(feeds=listed).read_log(plan, sensors=False)
    if plan.feed.names not in (tuple(plant.feeds), tuple(plant.controls)):
        raise InputError(f"{plan.source}: was read for other feeds than those of {plant.source}")
    return plan


def recent_feed(past: Problem, plant: Plant) -> Array:
    """The flows at which feeds go on: the week's mean of one that comes in doses or spells, else its present rate."""
    schedule, now = past.schedule.first(len(plant.feeds)), past.grid[-1]
    week = schedule.values[schedule.edges[1:] > now - WEEK] > 0
    spells = [entry.is_amount for entry in plant.feeds.values()] | (np.sum(week[1:] != week[:-1], axis=0) >= 4)
    day, last = schedule.recent_mean(now, 1.0), schedule.values[-1]
    steady = np.abs(last - day) <= 3 * schedule.rel_std[-1] * day  # then the day's mean is the better figure
    return np.where(spells, schedule.recent_mean(now), np.where(steady, day, last))


def _steady_plan(past: Problem, plant: Plant, feed: Mapping[str, float], days: float) -> Log:
    """Hourly rows of a constant feed."""
    if not (isinstance(days, Real) and 0 < days <= MOST_DAYS):
        raise InputError(f"days should be a number above 0 and at most {MOST_DAYS}, not {days!r}")
    now, named, doses = past.grid[-1], plant.flows(feed), np.array([entry.is_amount for entry in plant.feeds.values()])
    if unlogged := [name for name in feed if not plant.feeds[name].logged]:
        raise InputError(f"feed {unlogged[0]!r} is not logged, so it cannot be planned")
    flows = np.where([name in feed for name in plant.feeds], named, recent_feed(past, plant))
    cells = flows / [entry.to_m3 for entry in plant.feeds.values()] / np.where(doses, 24, 1)
    columns = dict(zip(plant.feeds, cells, strict=True))
    times = past.to_times(now + np.arange(np.ceil(24 * days) + 1) / 24)
    return plant.with_plain_log().read_log(pd.DataFrame(columns, times), sensors=False)


def _conditioned(feeds: Schedule, logged: Schedule, now: float) -> Schedule:
    """With the log's conditions as they are `now`."""
    last, count = logged.regrid(np.array([now, now + 1])), len(feeds.names)
    pairs = ((feeds.values, last.values), (feeds.rel_std, last.rel_std), (feeds.record, last.record))
    return Schedule(logged.names, feeds.edges, *(np.hstack([a, b[[0] * len(a), count:]]) for a, b in pairs))


def _bridged(logged: Schedule, planned: Schedule, start: float, begins: float) -> Schedule:
    """The log's feed for as long as it is told, then an unknown one, then the plan's from the day it `begins`."""
    told = max(logged.edges[-1], start)
    recent = logged.recent_mean(told)
    for day in round_to_microseconds(np.arange(told, begins - INSTANT)):
        logged = logged.with_values(day, np.inf, recent, GAP_REL_STD)
    return logged.extend(replace(planned, edges=round_to_microseconds(planned.edges + begins)))
