"""The rows that a run has been given, as a problem that grows at one end and is trimmed at the other."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from numbers import Real
from typing import Self

import numpy as np

from adm1opt.core.dae import Array
from adm1opt.errors import InputError, suggest
from adm1opt.plant.events import GAP_REL_STD, WEEK, Quality, Readings, Schedule
from adm1opt.plant.plant import Plant
from adm1opt.plant.sections import Logged
from adm1opt.plant.times import in_days, in_ticks

Row = Mapping[str, float | None]

_MOST_TANKS = 100  # liquid volumes a day, as a feed's rate


@dataclass(frozen=True)
class Journal:
    """Times are days since the first row. A call is a row: it means what it would mean in a log of one table.

    Attributes:
        times: of the rows.
        waiting: (feeds + sensors,), the last row's doses and averages whose period runs to the next row; else NaN.
        renewal: (feeds,), when each feed that is unknown gets its next daily error; infinite for one that is known.
    """

    schedule: Schedule
    readings: Readings
    times: Array
    waiting: Array
    renewal: Array

    @classmethod
    def after(cls, plant: Plant, schedule: Schedule, readings: Readings, times: Array) -> Self:
        """Of a log. Beyond its last period rates hold, no dose is given, and what was unknown stays so."""
        end, feeds = schedule.edges[-1], plant.feeds.values()
        stated = np.array([feed.rel_std for feed in feeds])
        unknown = (schedule.rel_std[-1] > stated) | [not feed.logged for feed in feeds]
        doses = np.array([feed.is_amount for feed in feeds]) & ~unknown
        reported = schedule.edges[np.argmax(schedule.record == schedule.record[-1], axis=0)]
        renewal = np.where(unknown, reported + 1, np.inf)
        waiting = np.full(len(plant.feeds) + len(plant.sensors), np.nan)
        return cls(schedule.changed(end, np.inf, np.where(doses, 0, np.nan), stated), readings, times, waiting, renewal)

    def with_row(self, plant: Plant, time: float, readings: Row, feed: Row) -> tuple[Self, float]:
        """The journal with one more row, or more in its last row, and the time up to which estimates still hold."""
        values = np.concatenate([_values(feed, plant.feeds, "feed"), _values(readings, plant.sensors, "sensor")])
        unknown = np.array([name in feed for name in plant.feeds]) & np.isnan(values[: len(plant.feeds)])
        journal, earliest = self._moved_on(plant, time) if time > self.times[-1] else (self, time)
        journal, since = journal._with_values(plant, values, time, time)
        return journal._with_unknown(unknown, time), min(earliest, since)

    def with_late(self, plant: Plant, time: float, readings: Row) -> tuple[Self, float]:
        """As `with_row`, for readings that belong to an earlier time."""
        values = np.concatenate([np.full(len(plant.feeds), np.nan), _values(readings, plant.sensors, "sensor")])
        return self._with_values(plant, values, time, self.times[-1])

    def since(self, time: float) -> Self:
        """Without what a run from `time` on has no need of."""
        first = max(int(np.searchsorted(self.schedule.edges[:-1], time - WEEK, side="right")) - 1, 0)
        times = self.times[max(int(np.searchsorted(self.times, time)) - 1, 0) :]
        schedule, readings = self.schedule.on(self.schedule.edges[first:]), self.readings[self.readings.end > time]
        return replace(self, schedule=schedule, readings=readings, times=times)

    def _moved_on(self, plant: Plant, time: float) -> tuple[Self, float]:
        """With a new, empty row, which ends the periods that were waiting for it."""
        last = self.times[-1]
        journal = replace(self, times=np.append(self.times, time), waiting=np.full(len(self.waiting), np.nan))
        journal, since = journal._with_values(plant, self.waiting, last, last)
        while (day := journal.renewal.min()) < time:
            due = journal.renewal == day
            held = np.where(due, journal.schedule.values[-1], np.nan)
            schedule = journal.schedule.changed(day, np.inf, held, GAP_REL_STD)
            journal = replace(journal, schedule=schedule, renewal=journal.renewal + due)
        return journal, since

    def _with_unknown(self, unknown: Array, time: float) -> Self:
        if not (newly := unknown & np.isinf(self.renewal)).any():
            return self
        schedule = self.schedule.changed(time, np.inf, np.where(newly, self.schedule.recent(time), np.nan), GAP_REL_STD)
        return replace(self, schedule=schedule, renewal=np.where(newly, time + 1, self.renewal))

    def _with_values(self, plant: Plant, values: Array, time: float, arrival: float) -> tuple[Self, float]:
        """Enter what a row at `time` says of each feed and sensor. NaN says nothing."""
        count, entries = len(plant.feeds), [*plant.feeds.values(), *plant.sensors.values()]
        lasts = [feed.is_amount for feed in plant.feeds.values()] + [s.averaged for s in plant.sensors.values()]
        start, end, waiting = np.full(len(values), time), np.full(len(values), time), self.waiting.copy()
        for j in np.flatnonzero(np.isfinite(values)):
            if lasts[j] or (j < count and entries[j].stamp == "end"):
                start[j], end[j] = self._period(entries[j], time)
            if np.isnan(end[j]):
                waiting[j] = values[j] + (np.nan_to_num(waiting[j]) if j < count else 0)
        ready = np.isfinite(values) & np.isfinite(end)

        (sensors,) = np.nonzero(ready[count:] & (start[count:] >= 0))
        own, good = count + sensors, np.full(len(sensors), Quality.GOOD)
        readings = Readings(sensors, start[own], end[own], np.full(len(own), arrival), values[own], good)
        journal = replace(self, readings=Readings.merge(self.readings, readings), waiting=waiting)
        fed = np.where(ready, values, np.nan)[:count]
        # What begins at a time changes the step after it, but a spot reading changes the step that leads up to it.
        spot = (start == end) & (np.arange(len(values)) >= count)
        holds = np.where(spot, np.nextafter(start, -np.inf), start.clip(min=0))[ready].min(initial=time)
        return journal._fed(plant, fed, start[:count].clip(min=0), end[:count]), holds

    def _period(self, entry: Logged, time: float) -> tuple[float, float]:
        """Of a value that is stamped at `time`. Its end is NaN while it waits for the next row."""
        if entry.period:
            ticks = entry.period // timedelta(microseconds=1) * (1 if entry.stamp == "start" else -1)
            other = float(in_days(in_ticks(np.array(time)) + ticks))
        elif entry.stamp == "start":
            other = next(iter(self.times[self.times > time]), math.nan)
        else:
            other = self.times[self.times < time].max(initial=-1.0)
        return (time, other) if entry.stamp == "start" else (other, time)

    def _fed(self, plant: Plant, values: Array, start: Array, end: Array) -> Self:
        feeds, schedule, given = plant.feeds.values(), self.schedule, np.isfinite(values)
        flows, stated = values * [feed.to_m3 for feed in feeds], np.array([feed.rel_std for feed in feeds])
        doses = np.array([feed.is_amount for feed in feeds])
        for name, flow, dose in zip(plant.feeds, flows, doses, strict=True):
            if flow < 0 or flow > plant.digester.liquid_volume_m3 * (1 if dose else _MOST_TANKS):
                raise InputError(f"feed {name!r} cannot be {flow / plant.feeds[name].to_m3:g} {plant.feeds[name].unit}")
        # A rate holds from its period's start. So does the pause after a dose that ends a gap.
        held = np.where(doses, np.where(given & np.isfinite(self.renewal), 0, np.nan), flows)
        for since in np.unique(start[np.isfinite(held)]):
            schedule = schedule.changed(since, np.inf, np.where(start == since, held, np.nan), stated)
        for j in np.flatnonzero(doses & (flows > 0) & (end > start)):
            own = np.where(np.arange(len(flows)) == j, flows / (end[j] - start[j]), np.nan)
            schedule = schedule.changed(start[j], end[j], own, stated, adding=True)
        return replace(self, schedule=schedule, renewal=np.where(given, np.inf, self.renewal))


def _values(row: Row, known: Mapping[str, Logged], kind: str) -> Array:
    """A row's values in the plant's order, with NaN where it has none."""
    for name, value in row.items():
        if name not in known:
            raise InputError(f"unknown {kind} {name!r}: {suggest(str(name), known)}")
        if not (value is None or (isinstance(value, Real) and not math.isinf(value))):
            raise InputError(f"{kind} {name!r} should be a number or None, not {value!r:.60}")
    return np.array([row.get(name) for name in known], dtype=float)
