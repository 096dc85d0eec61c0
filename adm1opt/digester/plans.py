"""The feed that drives a plant's forecast: a planned table, or constant rates."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from adm1opt.arrays import Array, Float
from adm1opt.dae.data import GAP_REL_STD, WEEK, Schedule
from adm1opt.errors import InputError
from adm1opt.inference.problem import INSTANT
from adm1opt.inference.system import RowValues, list_hours
from adm1opt.logs.log import Log
from adm1opt.logs.sheets import Source
from adm1opt.plant.plant import Plant
from adm1opt.schema.columns import normalise_name
from adm1opt.times import days_since, round_to_microseconds, to_days, to_instants, to_microseconds

# The most times and days that one estimate or forecast of a plant may have.
MAX_TIMES = 40_000
MAX_DAYS = 2_000
_MIN_SWITCHES = 4  # A feed that is turned on or off this often in a week comes in spells.


def check_size(source: str, times: int, days: float) -> None:
    """Raise `InputError` if a log or a plan is too long for one estimate."""
    if times > MAX_TIMES or days > MAX_DAYS:
        raise InputError(
            f"{source}: has {times:,} times over {days:,.0f} days; one estimate takes at most "
            f"{MAX_TIMES:,} and {MAX_DAYS:,}. Choose a part with start and end"
        )


def read_plan(plant: Plant, plan: Log | Source) -> Log:
    """Read a table of planned feeds. It has no gaps: each of its rows lasts until the next.

    It need not have the columns of streams, engines and flares.
    """
    if isinstance(plan, Log):
        if plan.feed.names not in (tuple(plant.rates), tuple(plant.controls)):
            raise InputError(f"{plan.source}: was read for other feeds than those of {plant.source}")
        return plan
    listed = {"gaps": False, "counter": False, "file": None, "sheet": None}
    plain = plant.without_conditions().with_rates(dict.fromkeys(plant.rates, listed))
    others = {name: {"logged": False, "usual": 1.0} for name in plant.rates if name not in plant.feeds}
    planned = plain.with_rates(others).read_log(plan, sensors=False)
    unused = {normalise_name(h): h for table in planned.remarks.unused_headings.values() for h in table}
    absent = {name: keys for name, keys in others.items() if normalise_name(plant.rates[name].column) not in unused}
    for name in absent:
        column = plant.rates[name].column
        if alike := [heading for key, heading in unused.items() if normalise_name(column) in key]:
            raise InputError(f"{planned.source}: has {alike[0]!r} but no column {column!r}; rename it, or remove it")
    return planned if absent == others else plain.with_rates(absent).read_log(plan, sensors=False)


def recent_feed(plant: Plant, history: Schedule, now: float) -> Float[Array, "rates"]:
    """Return the rates, in the model's units, at which the feeds and all else go on after the day `now`.

    That is the present rate for a feed that runs steadily, and the week's mean for any other.
    """
    feeds = history.select(plant.rates)
    running = feeds.values[feeds.edges[1:] > now - WEEK] > 0
    switches = np.sum(running[1:] != running[:-1], axis=0)
    intermittent = [rate.is_amount or name not in plant.feeds for name, rate in plant.rates.items()] | (
        switches >= _MIN_SWITCHES
    )
    day = feeds.recent_mean(now, 1.0)
    steady = np.abs(feeds.values[-1] - day) <= 3 * feeds.rel_std[-1] * day  # Then the day's mean is the better figure.
    return np.where(intermittent, feeds.recent_mean(now), np.where(steady, day, feeds.values[-1]))


def plan_feed(
    plant: Plant,
    history: Schedule,
    starts: RowValues,
    zero: pd.Timestamp,
    plan: Log | Source | None,
    feed: Mapping[str, float],
    days: float,
) -> tuple[float, Schedule, RowValues]:
    """Work out what drives a plant's forecast. The arguments and the result are those of `System.plan_controls`."""
    if plan is None:
        planned = _make_constant_plan(plant, history, starts[-1], zero, feed, days)
    else:
        planned = read_plan(plant, plan)
    if bool(planned.times.tz) != bool(zero.tz):
        raise InputError(f"{planned.source}: only one of it and the log has UTC offsets; set [log] zone")
    begins = days_since(zero, planned.times[0])
    start = starts[starts <= begins].max(initial=starts[0])
    times = to_days(to_instants(planned.times) - to_instants(pd.DatetimeIndex([zero])))
    if not len(times := times[times >= start]):
        last = (zero + pd.Timedelta(int(to_microseconds(start)), "us")).isoformat()
        raise InputError(
            f"{planned.source}: has no row from the log's end at {last} on, so there is nothing to forecast"
        )
    check_size(planned.source, len(times), times[-1] - start)

    # Between the end of the logged feed and the plan's first row, the feed is unknown.
    logged = schedule = history.select(plant.rates)
    logged_until = max(logged.edges[-1], start)
    for day in round_to_microseconds(np.arange(logged_until, begins - INSTANT)):
        schedule = schedule.with_values(day, np.inf, logged.recent_mean(logged_until), GAP_REL_STD)
    ahead = planned.feed.select(plant.rates)
    unplanned = [
        name not in plant.feeds and planned.cells(rate.source.name).empty for name, rate in plant.rates.items()
    ]
    going_on = np.where(unplanned, recent_feed(plant, history, starts[-1]), ahead.values)
    stated = [rate.rel_std if rate.logged else GAP_REL_STD for rate in plant.rates.values()]
    ahead = replace(ahead, values=going_on, rel_std=np.where(unplanned, stated, ahead.rel_std))
    schedule = schedule.extend(replace(ahead, edges=round_to_microseconds(ahead.edges + begins)))
    if plan is None and logged_until > start:  # The last row's doses are still being fed.
        dosing = [entry.is_amount and name not in feed for name, entry in plant.rates.items()]
        rest = logged.regrid(np.array([start, logged_until]))
        schedule = schedule.with_values(start, logged_until, np.where(dosing, rest.values[0], np.nan), rest.rel_std[0])

    # The logged conditions stay as they are at the start.
    held = history.select(plant.conditions).regrid(np.full(len(schedule.edges), start))
    tables = (np.hstack([getattr(schedule, name), getattr(held, name)]) for name in ("values", "rel_std", "record"))
    return start, Schedule(history.names, schedule.edges, *tables), times


def _make_constant_plan(
    plant: Plant, history: Schedule, now: float, zero: pd.Timestamp, feed: Mapping[str, float], days: float
) -> Log:
    """Return hourly rows of a constant feed, from the day `now` on."""
    times = zero + pd.to_timedelta(to_microseconds(now + list_hours(days)), "us")
    named = plant.flows(feed := dict(feed))
    if unlogged := [name for name in feed if not plant.rates[name].logged]:
        raise InputError(f"feed {unlogged[0]!r} is not logged, so it cannot be planned")
    flows = np.where([name in feed for name in plant.rates], named, recent_feed(plant, history, now))
    cells = {
        name: flow / entry.to_model / (24 if entry.is_amount else 1)
        for flow, (name, entry) in zip(flows, plant.rates.items(), strict=True)
    }
    return plant.with_plain_log().read_log(pd.DataFrame(cells, times.rename("time")), sensors=False)
