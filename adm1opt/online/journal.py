"""The rows that a run has been given. They grow at one end, are trimmed at the other, and may be corrected between."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from adm1opt.arrays import Array, Float
from adm1opt.dae.data import Quality, Readings, Schedule
from adm1opt.errors import InputError, check_names
from adm1opt.inference.system import Channel, System
from adm1opt.logs.log import Log
from adm1opt.online.feeder import Feeder
from adm1opt.times import round_to_microseconds

Row = Mapping[str, float | None] | pd.Series
Sensors = Float[Array, "sensors"]


@dataclass(frozen=True)
class Journal:
    """The controls and readings of a run, in days. A call is a row, and means what it would in a log of one table.

    A method that adds to it also returns the day up to which earlier estimates still hold.

    Attributes:
        times: the days of the rows.
        waiting: the last row's averages whose period runs to the next row, with NaN for none.
        start: the day on which the period before the first row begins. An average from before day 0 is not used.
    """

    feeder: Feeder
    readings: Readings
    times: Float[Array, "rows"]
    waiting: Sensors
    start: float = -1.0

    @classmethod
    def from_data(cls, system: System, schedule: Schedule, readings: Readings, times: Float[Array, "rows"]) -> Self:
        """Go on from a log. A lone row has no usual spacing, so the averages that it begins wait for the next row."""
        channels = system.sensors.values()
        open_ended = [j for j, channel in enumerate(channels) if channel.stamp == "start" and not channel.period]
        lone = (len(times) == 1) & (readings.end > times[0]) & np.isin(readings.sensor, open_ended)
        waiting = np.full(len(channels), np.nan)
        is_amount = np.array([channel.is_amount for channel in channels], bool)[readings.sensor[lone]]
        waiting[readings.sensor[lone]] = readings.value[lone] * np.where(is_amount, readings.end[lone], 1.0)
        return cls(Feeder.from_schedule(system, schedule, times), readings[~lone], times, waiting)

    def with_row(self, system: System, time: float, readings: Row, feed: Row) -> tuple[Self, float]:
        """Add a row, or add to the last row."""
        journal, until_row = self._advance(system, time) if time > self.times[-1] else (self, time)
        journal, until_readings = journal.with_late(system, time, readings)
        find_period = partial(journal._find_period, time)
        cells = _read_cells(feed, system.controls, "feed", system)
        feeder, until_values = journal.feeder.with_values(system, time, cells, find_period)
        unknown = [channel.is_feed and _is_unknown(feed, name, system) for name, channel in system.controls.items()]
        feeder, until_gaps = feeder.with_unknown(system, time, np.array(unknown, bool), find_period)
        return replace(journal, feeder=feeder), min(until_row, until_readings, until_values, until_gaps)

    def with_late(self, system: System, time: float, readings: Row) -> tuple[Self, float]:
        """Add readings that belong to the day `time`, which may be before the last row."""
        return self._with_readings(
            system, _read_cells(readings, system.sensors, "sensor", system), time, self.times[-1]
        )

    def with_log(self, system: System, log: Log, first: float, earliest: float) -> tuple[Self, float]:
        """Put the rows of a log that has grown, or been corrected, in the place of its own.

        Args:
            first: the day of the log's first row. What the journal has from before it is kept.
            earliest: the day before which nothing may change.
        """
        last = self.times[-1]
        old = self.readings
        times = {
            name: round_to_microseconds(getattr(log.readings, name) + first) for name in ("start", "end", "arrival")
        }
        new = replace(log.readings, **times)
        cut = max(np.nextafter(first, -np.inf), earliest, np.nextafter(0.0, -1))
        new = new[new.last_unaffected >= cut]
        kept = (old.last_unaffected < cut) | (old.sensor >= len(system.sensors))
        changed = _list_entries(old[~kept], last) ^ _list_entries(new, last)

        schedule = replace(log.feed, edges=round_to_microseconds(log.feed.edges + first))
        schedule, until_feed = _splice(self.feeder.schedule, schedule, max(first, earliest, 0.0), last)
        days = round_to_microseconds(log.days + first)
        rows = np.union1d(self.times, days[days >= self.times[0]])
        journal = self.from_data(system, schedule, Readings.merge(old[kept], new), rows)
        return journal, min([until_feed, *(entry[0] for entry in changed)])

    def trim(self, time: float, readings_after: float) -> Self:
        """Drop what a run from the day `time` on has no need of, and the readings that end by `readings_after`."""
        times = self.times[max(int(np.searchsorted(self.times, time)) - 1, 0) :]
        readings = self.readings[self.readings.end > readings_after]
        return replace(self, feeder=self.feeder.trim(time), readings=readings, times=times)

    def cut_after(self, time: float) -> Self:
        """Drop the rows after the day `time`."""
        return replace(self, readings=self.readings[self.readings.start <= time], times=self.times[self.times <= time])

    def complete_schedule(self, system: System) -> Schedule:
        """Return the schedule as a log would have it, whose last row lasts as long as the one before."""
        last = self.times[-1]
        end = float(round_to_microseconds(2 * last - self.times[-2])) if len(self.times) > 1 else last + 1
        schedule = self.feeder.close_row(system, last, end)
        return replace(schedule, edges=np.append(schedule.edges[:-1], max(schedule.edges[-1], end)))

    def _advance(self, system: System, time: float) -> tuple[Self, float]:
        """Add an empty row, which ends the periods that were waiting for it."""
        last = self.times[-1]
        feeder = self.feeder.advance(system, last, time)
        times = np.append(self.times, time)
        journal = replace(self, feeder=feeder, times=times, waiting=np.full_like(self.waiting, np.nan))
        return journal._with_readings(system, self.waiting, last, last)

    def _with_readings(self, system: System, values: Sensors, time: float, arrival: float) -> tuple[Self, float]:
        start, end = np.full((2, len(values)), float(time))
        for j, channel in enumerate(system.sensors.values()):
            if channel.averaged and np.isfinite(values[j]):
                start[j], end[j] = self._find_period(time, channel)
        journal = replace(self, waiting=np.where(np.isnan(end), values, self.waiting))
        values = values / np.where([channel.is_amount for channel in system.sensors.values()], end - start, 1.0)
        # As in a log, a reading that is given twice counts once.
        near = self.readings[(self.readings.end >= time) & (self.readings.sensor < len(values))]
        repeated = near.sensor[(near.end == end[near.sensor]) & (near.value == values[near.sensor])]
        new = np.isfinite(values) & np.isfinite(end) & (start >= 0) & ~np.isin(np.arange(len(values)), repeated)
        if not (count := int(new.sum())):
            return journal, arrival
        periods = start[new], end[new], np.full(count, arrival)
        readings = Readings(np.flatnonzero(new), *periods, values[new], np.full(count, Quality.GOOD))
        return replace(journal, readings=Readings.merge(self.readings, readings)), readings.last_unaffected.min()

    def _find_period(self, time: float, channel: Channel) -> tuple[float, float]:
        """Return the period of a value that is stamped at `time`. Its end is NaN while it waits for the next row."""
        if channel.stamp == "start":
            following = next(iter(self.times[self.times > time]), math.nan)
            return time, float(round_to_microseconds(time + channel.period)) if channel.period else following
        preceding = self.times[self.times < time].max(initial=self.start)
        return float(round_to_microseconds(time - channel.period)) if channel.period else preceding, time


def _read_cells(row: Row, known: Collection[str], kind: str, system: System) -> Float[Array, "known"]:
    """Return a row's values in the order of `known`, with NaN for an empty cell or a code for a missing value."""
    if not isinstance(row, Mapping | pd.Series):
        raise InputError(f"each {kind} should be given by name, as in {{{next(iter(known), 'name')!r}: 1.0}}")
    cells: dict[Any, Any] = dict.fromkeys(known, math.nan)
    for name, value in row.items():
        check_names([name], known, kind)
        if isinstance(value, Real) and not math.isinf(value):
            cells[name] = math.nan if value in system.missing_codes else value
        elif not (value is None or value is pd.NA):
            raise InputError(f"{kind} {name!r} should be a number or None, not {value!r:.60}")
    return np.array([*cells.values()], dtype=float)


def _is_unknown(row: Row, name: str, system: System) -> bool:
    """Return whether a row says that a value is not known, by None or by a code for a missing value."""
    value: Any = row.get(name, math.nan)
    return value is not pd.NA and value in (None, *system.missing_codes)


def _list_entries(readings: Readings, last: float) -> set[tuple[float, ...]]:
    """Return the readings that bear on the estimate at `last`. Each begins with the last day that it leaves alone."""
    known = readings[readings.last_unaffected < last]
    return set(map(tuple, np.column_stack([known.last_unaffected, known.end, known.sensor, known.value]).tolist()))


def _splice(old: Schedule, new: Schedule, at: float, last: float) -> tuple[Schedule, float]:
    """Return `old` until the day `at` and then `new`, and the first day up to `last` on which the two differ."""
    inner = new.edges[:-1]
    later = new.regrid(np.concatenate([[at], inner[inner > at], [max(new.edges[-1], np.nextafter(at, np.inf))]]))
    joined = old.extend(later)
    if at > last:
        return joined, last
    # A filter knows a reported value by its count, so the counts must go on as they were.
    shift = joined.record[-len(later.record)] - old.regrid(later.edges[:2]).record[0]
    joined = replace(joined, record=joined.record - (joined.edges[:-1, None] >= at) * shift)
    edges = np.union1d(joined.edges, old.edges)
    edges = np.append(edges[edges < last], last)
    a = old.regrid(edges)
    b = joined.regrid(edges)
    differs = (~np.isclose(a.values, b.values, 1e-9, 0) | (a.rel_std != b.rel_std) | (a.record != b.record)).any(axis=1)
    return joined, edges[np.append(differs, True).argmax()]
