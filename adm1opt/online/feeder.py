"""A feeding schedule that is told one row at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from adm1opt.arrays import Array
from adm1opt.dae.data import GAP_REL_STD, WEEK, Schedule
from adm1opt.errors import InputError
from adm1opt.logs.blanks import is_noise
from adm1opt.plant.plant import Plant
from adm1opt.schema.conditions import Condition
from adm1opt.schema.sections import Logged
from adm1opt.times import round_to_microseconds

# The start and end of the period of a value in the last row. The end is NaN where only the next row can tell it.
Period = Callable[[Logged | Condition], tuple[float, float]]

_MOST_TANKS = 100  # liquid volumes a day, as a feed's rate


@dataclass(frozen=True)
class Feeder:
    """Each array has an entry for each control. Methods that change the past also return the time up to which it holds.

    Attributes:
        row: what the last row has said, in m³ or m³/d; NaN for nothing.
        waiting: its doses that are not in the schedule yet, since they last until the next row.
        told: the time of each feed's last value before that row.
        renewal: when a feed that is unknown gets its next daily error; infinite for one that is known.
    """

    schedule: Schedule
    row: Array
    waiting: Array
    told: Array
    renewal: Array

    @classmethod
    def after(cls, plant: Plant, schedule: Schedule, times: Array) -> Self:
        """Of a log. Beyond its last period rates hold, no dose is given, and what was unknown stays so."""
        feeds, stated = plant.controls.values(), _stated(plant)
        unknown = (schedule.rel_std[-1] > stated) | [not feed.logged for feed in feeds]
        began = schedule.edges[np.argmax(schedule.record == schedule.record[-1], axis=0)]
        doses = _doses(plant) & ~unknown
        row = np.where(doses & (began == times[-1]), schedule.values[-1] * (schedule.edges[-1] - began), np.nan)
        # A lone row has no usual spacing, so its doses wait for the next row.
        lone = doses & [len(times) == 1 and feed.stamp == "start" and not feed.period for feed in feeds]
        schedule = schedule.with_values(schedule.edges[-1], np.inf, np.where(doses & ~lone, 0, np.nan), stated)
        schedule = schedule.with_values(0.0, np.inf, np.where(lone, 0, np.nan), stated)
        renewal = np.where(unknown, round_to_microseconds(began + 1), np.inf)
        return cls(schedule, row, np.nan_to_num(row) * lone, np.full(len(row), times[-1]), renewal)

    def moved_on(self, plant: Plant, last: float, time: float) -> Self:
        """From the row at `last` to an empty one at `time`."""
        schedule, renewal = self.until(plant, last, time), self.renewal
        while (day := renewal.min()) < time:
            schedule = schedule.with_values(
                day, np.inf, np.where(renewal == day, schedule.values[-1], np.nan), GAP_REL_STD
            )
            renewal = np.where(renewal == day, round_to_microseconds(day + 1), renewal)
        told = np.where(np.isnan(self.row), self.told, last)
        return type(self)(schedule, np.full(len(told), np.nan), np.zeros(len(told)), told, renewal)

    def until(self, plant: Plant, last: float, time: float) -> Schedule:
        """The schedule, if the row after the one at `last` comes at `time`."""
        flows = np.where(self.waiting > 0, self.waiting / (time - last), np.nan)
        return self.schedule.with_values(last, time, flows, _stated(plant), adding=True)

    def fed(self, plant: Plant, time: float, values: Array, period: Period) -> tuple[Self, float]:
        """With values in the last row, in the feeds' own units. Each takes the place of what the row said before."""
        flows, doses, stated = _checked(plant, self._without_noise(plant, values)), _doses(plant), _stated(plant)
        new = np.isfinite(flows) & (flows != self.row)
        start, end = np.full((2, len(flows)), float(time))
        for i, feed in enumerate(plant.controls.values()):
            if new[i] and doses[i]:
                start[i], end[i] = period(feed)
            elif new[i] and feed.stamp == "end":
                start[i] = max(self.told[i], self.schedule.edges[0])
        schedule, start = self.schedule, start.clip(min=0)

        # A rate holds from its period's start. So does the pause around a dose that ends a gap.
        held = np.where(new & ~doses, flows, np.where(new & np.isfinite(self.renewal), 0, np.nan))
        for since in np.unique(start[np.isfinite(held)]):
            schedule = schedule.with_values(since, np.inf, np.where(start == since, held, np.nan), stated)
        more = flows - np.nan_to_num(self.row)
        for j in np.flatnonzero(new & doses & (more != 0) & (end > start)):
            own = np.where(np.arange(len(flows)) == j, more / (end[j] - start[j]), np.nan)
            schedule = schedule.with_values(start[j], end[j], own, stated, adding=True)
        row, waiting = np.where(new, flows, self.row), np.where(np.isnan(end), flows, self.waiting)
        return type(self)(schedule, row, waiting, self.told, np.where(new, np.inf, self.renewal)), start.min()

    def _without_noise(self, plant: Plant, values: Array) -> Array:
        """Take a feed's value as zero if it is only just below that, as a log's is."""
        count = len(plant.feeds)
        if not (values[:count] < 0).any():
            return values
        flows, doses = self.schedule.values[:, :count], _doses(plant)[:count]
        typical = np.where(doses, flows * np.diff(self.schedule.edges)[:, None], flows).max(axis=0)
        given = values[:count] * [feed.to_m3 for feed in plant.feeds.values()]
        noise = (given < 0) & is_noise(given, typical, typical.max())
        return np.append(np.where(noise, 0.0, values[:count]), values[count:])

    def unknown(self, plant: Plant, time: float, which: Array, period: Period) -> tuple[Self, float]:
        """With the feeds `which` unknown from the last row's period on."""
        feeder, earliest = self, time
        for j in np.flatnonzero(which & np.isinf(self.renewal)):
            since, own = max(period([*plant.controls.values()][j])[0], 0.0), np.arange(len(which)) == j
            guess = np.where(own, feeder.schedule.recent_mean(since), np.nan)
            schedule = feeder.schedule.with_values(since, np.inf, guess, GAP_REL_STD)
            renewal = np.where(own, round_to_microseconds(max(since + 1, time)), feeder.renewal)
            feeder = type(self)(schedule, np.where(own, np.nan, feeder.row), feeder.waiting * ~own, self.told, renewal)
            earliest = min(earliest, since)
        return replace(feeder, told=np.where(which, time, self.told)), earliest

    def since(self, time: float) -> Self:
        """Without what is more than a week before `time`."""
        edges = self.schedule.edges
        first = max(int(np.searchsorted(edges[:-1], time - WEEK, side="right")) - 1, 0)
        return replace(self, schedule=self.schedule.regrid(edges[first:])) if first else self


def _stated(plant: Plant) -> Array:
    return np.array([feed.rel_std for feed in plant.controls.values()])


def _doses(plant: Plant) -> Array:
    return np.array([feed.is_amount for feed in plant.controls.values()])


def _checked(plant: Plant, values: Array) -> Array:
    """In m³ or m³/d, and then the conditions."""
    fed, told = np.split(values, [len(plant.feeds)])
    for (name, feed), value in zip(plant.feeds.items(), fed.tolist(), strict=True):
        if value < 0 or value * feed.to_m3 > plant.digester.liquid_volume_m3 * (1 if feed.is_amount else _MOST_TANKS):
            raise InputError(f"feed {name!r} cannot be {value:g} {feed.unit}")
        if not (feed.logged or np.isnan(value)):
            raise InputError(f"feed {name!r} has logged = false in {plant.source}, so it takes no value")
    conditions = [condition.converted(value) for condition, value in zip(plant.conditions.values(), told, strict=True)]
    return np.append(fed * [feed.to_m3 for feed in plant.feeds.values()], conditions)
