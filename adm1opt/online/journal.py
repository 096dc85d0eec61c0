"""The rows that a run has been given. They grow at one end and are trimmed at the other."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from adm1opt.arrays import Array
from adm1opt.dae.data import Quality, Readings, Schedule
from adm1opt.errors import InputError, check_names
from adm1opt.logs.log import Log
from adm1opt.logs.numbers import missing_codes
from adm1opt.online.feeder import Feeder
from adm1opt.plant.plant import Plant
from adm1opt.schema.conditions import Condition
from adm1opt.schema.sections import Logged
from adm1opt.times import round_to_microseconds

Row = Mapping[str, float | None] | pd.Series


@dataclass(frozen=True)
class Journal:
    """Times are days since the first row. A call is a row: it means what it would mean in a log of one table.

    Methods that add to it also return the time up to which earlier estimates still hold.

    Attributes:
        times: of the rows.
        waiting: (sensors,), the last row's averages whose period runs to the next row; NaN for none.
    """

    feeder: Feeder
    readings: Readings
    times: Array
    waiting: Array

    @classmethod
    def after(cls, plant: Plant, schedule: Schedule, readings: Readings, times: Array) -> Self:
        """Of a log. A lone row has no usual spacing, so its averages wait for the next row."""
        unstated = [j for j, sensor in enumerate(plant.sensors.values()) if not sensor.period]
        lone = (len(times) == 1) & (readings.end > 0) & np.isin(readings.sensor, unstated)
        waiting = np.full(len(plant.sensors), np.nan)
        amounts = np.array([sensor.is_amount for sensor in plant.sensors.values()])[readings.sensor[lone]]
        waiting[readings.sensor[lone]] = readings.value[lone] * np.where(amounts, readings.end[lone], 1.0)
        return cls(Feeder.after(plant, schedule, times), readings[~lone], times, waiting)

    def with_row(self, plant: Plant, time: float, readings: Row, feed: Row) -> tuple[Self, float]:
        """With one more row, or more in the last row."""
        journal, holds = self._moved_on(plant, time) if time > self.times[-1] else (self, time)
        journal, read = journal._with_readings(plant, _cells(plant, readings, "sensor"), time, time)
        period, values = partial(journal._period, time), _cells(plant, feed, "feed")
        feeder, fed = journal.feeder.fed(plant, time, values, period)
        unknown = np.array([_is_unknown(plant, name, feed) for name in plant.controls])
        feeder, lost = feeder.unknown(plant, time, unknown, period)
        return replace(journal, feeder=feeder), min(holds, read, fed, lost)

    def with_late(self, plant: Plant, time: float, readings: Row) -> tuple[Self, float]:
        """With readings that belong to an earlier time."""
        return self._with_readings(plant, _cells(plant, readings, "sensor"), time, self.times[-1])

    def since(self, time: float, read: float) -> Self:
        """Without what a run from `time` on has no need of, and without the readings up to `read`."""
        times = self.times[max(int(np.searchsorted(self.times, time)) - 1, 0) :]
        return type(self)(self.feeder.since(time), self.readings[self.readings.end > read], times, self.waiting)

    def up_to(self, time: float) -> Self:
        """Without the rows after `time`."""
        return replace(self, readings=self.readings[self.readings.start <= time], times=self.times[self.times <= time])

    def provisional(self, plant: Plant) -> Schedule:
        """The schedule as a log would have it, whose last row lasts as long as the one before."""
        last = self.times[-1]
        end = float(round_to_microseconds(2 * last - self.times[-2])) if len(self.times) > 1 else last + 1
        schedule = self.feeder.until(plant, last, end)
        return replace(schedule, edges=np.append(schedule.edges[:-1], max(schedule.edges[-1], end)))

    def _moved_on(self, plant: Plant, time: float) -> tuple[Self, float]:
        """With a new, empty row, which ends the periods that were waiting for it."""
        last, nothing = self.times[-1], np.full(len(self.waiting), np.nan)
        journal = type(self)(
            self.feeder.moved_on(plant, last, time), self.readings, np.append(self.times, time), nothing
        )
        return journal._with_readings(plant, self.waiting, last, last)

    def _with_readings(self, plant: Plant, values: Array, time: float, arrival: float) -> tuple[Self, float]:
        start, end = np.full((2, len(values)), float(time))
        for j, sensor in enumerate(plant.sensors.values()):
            if sensor.averaged and np.isfinite(values[j]):
                start[j], end[j] = self._period(time, sensor)
        journal, old = replace(self, waiting=np.where(np.isnan(end), values, self.waiting)), self.readings
        values = values / np.where([sensor.is_amount for sensor in plant.sensors.values()], end - start, 1.0)
        # As in a log, a reading that is given twice counts once.
        near = old[old.end >= time]
        again = (
            (near.sensor == np.arange(len(end))[:, None]) & (near.end == end[:, None]) & (near.value == values[:, None])
        )
        new = np.isfinite(values) & np.isfinite(end) & (start >= 0) & ~again.any(axis=1)
        if not (count := int(new.sum())):
            return journal, arrival
        periods = start[new], end[new], np.full(count, arrival)
        readings = Readings(np.flatnonzero(new), *periods, values[new], np.full(count, Quality.GOOD))
        return replace(journal, readings=Readings.merge(old, readings)), readings.last_unaffected.min()

    def _period(self, time: float, entry: Logged | Condition) -> tuple[float, float]:
        """Of a value that is stamped at `time`. Its end is NaN while it waits for the next row."""
        if entry.period:
            other = float(
                round_to_microseconds(time + entry.period / timedelta(days=1 if entry.stamp == "start" else -1))
            )
        elif entry.stamp == "start":
            other = next(iter(self.times[self.times > time]), math.nan)
        else:
            other = self.times[self.times < time].max(initial=-1.0)
        return (time, other) if entry.stamp == "start" else (other, time)


def _cells(plant: Plant, row: Row, kind: str) -> Array:
    """A row's feeds or sensors in the plant's order, with NaN for an empty cell or a code for a missing value."""
    known = plant.controls if kind == "feed" else plant.sensors
    if not isinstance(row, Mapping | pd.Series):
        raise InputError(f"each {kind} should be given by name, as in {{{next(iter(known), 'name')!r}: 1.0}}")
    cells: dict[Any, Any] = dict.fromkeys(known, math.nan)
    for name, value in row.items():
        check_names([name], known, kind)
        if isinstance(value, Real) and not math.isinf(value):
            cells[name] = value
        elif not (value is None or value is pd.NA):
            raise InputError(f"{kind} {name!r} should be a number or None, not {value!r:.60}")
    values = np.array([*cells.values()], dtype=float)
    return np.where(np.isin(values, missing_codes(plant.log)), np.nan, values) if plant.log.missing else values


def _is_unknown(plant: Plant, name: str, row: Row) -> bool:
    """Whether a row says that a feed is not known, by None or by a code for a missing value."""
    value: Any = row.get(name, math.nan)
    return name in plant.feeds and value is not pd.NA and value in (None, *missing_codes(plant.log))


# A log that has grown or been corrected, laid over the rows that a run has had.


def revised(journal: Journal, plant: Plant, log: Log, first: float, earliest: float) -> tuple[Journal, float]:
    """The journal with a log's rows in place of its own, and the time up to which earlier estimates still hold.

    Args:
        first: the day of the log's first row. What the journal has from before it is kept, as for a file begun anew.
        earliest: the day before which nothing may change.
    """
    last, old, logged = journal.times[-1], journal.readings, log.readings
    times = {name: round_to_microseconds(getattr(logged, name) + first) for name in ("start", "end", "arrival")}
    new, cut = replace(logged, **times), max(np.nextafter(first, -np.inf), earliest, np.nextafter(0.0, -1))
    settled = (old.last_unaffected < cut) | (old.sensor >= len(plant.sensors))
    new = new[new.last_unaffected >= cut]
    read = min((entry[0] for entry in _entries(old[~settled], last) ^ _entries(new, last)), default=last)

    feed = replace(log.feed, edges=round_to_microseconds(log.feed.edges + first))
    feed, fed = _spliced(journal.feeder.schedule, feed, max(first, earliest, 0.0), last)
    days = round_to_microseconds(log.days + first)
    rows = np.union1d(journal.times, days[days >= journal.times[0]])
    return Journal.after(plant, feed, Readings.merge(old[settled], new), rows), min(read, fed)


def _entries(readings: Readings, last: float) -> set[tuple[float, ...]]:
    """Of the readings that bear on the estimate at `last`."""
    own = readings[readings.last_unaffected < last]
    return set(map(tuple, np.column_stack([own.last_unaffected, own.end, own.sensor, own.value]).tolist()))


def _spliced(old: Schedule, new: Schedule, at: float, last: float) -> tuple[Schedule, float]:
    """`old` until `at` and then `new`, and the first time before `last` at which that is not `old`."""
    later = new.regrid(_from(at, new.edges))
    joined = old.extend(later)
    if at > last:
        return joined, last
    # A filter knows a reported value by its count, so the counts must go on as they were.
    own = joined.edges[:-1, None] >= at
    shift = joined.record[-len(later.record)] - old.regrid(_from(at, old.edges)).record[0]
    joined = replace(joined, record=joined.record - own * shift)
    edges = np.union1d(joined.edges, old.edges)
    edges = np.append(edges[edges < last], last)
    a, b = old.regrid(edges), joined.regrid(edges)
    differs = (~np.isclose(a.values, b.values, 1e-9, 0) | (a.rel_std != b.rel_std) | (a.record != b.record)).any(axis=1)
    return joined, edges[np.append(differs, True).argmax()]


def _from(time: float, edges: Array) -> Array:
    return np.concatenate([[time], edges[:-1][edges[:-1] > time], [max(edges[-1], np.nextafter(time, np.inf))]])
