"""A schedule of controls that is told one row at a time. A row means what it would mean in a log."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from adm1opt.arrays import Array, Bool, Float
from adm1opt.dae.data import GAP_REL_STD, WEEK, Schedule
from adm1opt.inference.system import Channel, System
from adm1opt.times import round_to_microseconds

# It gives the start and end of the period of a value in the last row. The end is NaN if the next row must tell it.
FindPeriod = Callable[[Channel], tuple[float, float]]
Controls = Float[Array, "controls"]


@dataclass(frozen=True)
class Feeder:
    """The controls so far. A method that changes the past also returns the day up to which the past still holds.

    Attributes:
        row: what the last row has said, in the model's units, with NaN for nothing.
        waiting: its doses that are not in the schedule yet, since they last until the next row.
        last_told: the day of each control's last value before that row.
        renewal: the day on which a control that is unknown gets its next daily error. It is infinite for a known one.
    """

    schedule: Schedule
    row: Controls
    waiting: Controls
    last_told: Controls
    renewal: Controls

    @classmethod
    def from_schedule(cls, system: System, schedule: Schedule, times: Float[Array, "rows"]) -> Self:
        """Go on from a log. Beyond its last period, rates hold, no dose is given, and what was unknown stays so."""
        stated = _list_errors(system)
        unknown = (schedule.rel_std[-1] > stated) | _mark(system, lambda channel: not channel.logged)
        began = schedule.edges[np.argmax(schedule.record == schedule.record[-1], axis=0)]
        doses = _mark(system, lambda channel: channel.is_amount) & ~unknown
        row = np.where(doses & (began == times[-1]), schedule.values[-1], np.nan) * (schedule.edges[-1] - began)
        # A lone row has no usual spacing, so its doses wait for the next row.
        lone = doses & _mark(system, lambda c: len(times) == 1 and c.stamp == "start" and not c.period)
        schedule = schedule.with_values(schedule.edges[-1], np.inf, np.where(doses & ~lone, 0, np.nan), stated)
        schedule = schedule.with_values(0.0, np.inf, np.where(lone, 0, np.nan), stated)
        renewal = np.where(unknown, round_to_microseconds(began + 1), np.inf)
        return cls(schedule, row, np.nan_to_num(row) * lone, np.full(len(row), times[-1]), renewal)

    def advance(self, system: System, last: float, time: float) -> Self:
        """Move from the row at `last` to an empty one at `time`."""
        schedule = self.close_row(system, last, time)
        renewal = self.renewal.copy()
        last_told = np.where(np.isnan(self.row), self.last_told, last)
        # A metered amount that is written at the end of its period is unknown until then.
        for j, channel in enumerate(system.controls.values()):
            if channel.is_metered and channel.stamp == "end" and np.isinf(renewal[j]):
                renewal[j] = since = last_told[j]
                guess = np.where(np.arange(len(renewal)) == j, schedule.recent_mean(since), np.nan)
                schedule = schedule.with_values(since, np.inf, guess, GAP_REL_STD)
        while (day := renewal.min(initial=np.inf)) < time:
            renewed = np.where(renewal == day, schedule.values[-1], np.nan)
            schedule = schedule.with_values(day, np.inf, renewed, GAP_REL_STD)
            renewal = np.where(renewal == day, round_to_microseconds(day + 1), renewal)
        return type(self)(schedule, np.full(len(renewal), np.nan), np.zeros(len(renewal)), last_told, renewal)

    def close_row(self, system: System, last: float, time: float) -> Schedule:
        """Return the schedule as it is if the row after the one at `last` comes at `time`."""
        flows = np.where(self.waiting > 0, self.waiting / (time - last), np.nan)
        return self.schedule.with_values(last, time, flows, _list_errors(system), adding=True)

    def with_values(self, system: System, time: float, cells: Controls, find_period: FindPeriod) -> tuple[Self, float]:
        """Put values into the last row, in their logged units. Each takes the place of what the row said before."""
        values = system.convert_controls(cells, self.schedule)
        doses = _mark(system, lambda channel: channel.is_amount)
        stated = _list_errors(system)
        new = np.isfinite(values) & (values != self.row)
        start, end = np.full((2, len(values)), float(time))
        for i, channel in enumerate(system.controls.values()):
            if new[i] and doses[i]:
                start[i], end[i] = find_period(channel)
            elif new[i] and channel.stamp == "end":
                start[i] = max(self.last_told[i], self.schedule.edges[0])
        start = start.clip(min=0)

        # A rate holds from the start of its period. So does the pause around a dose that ends a gap.
        schedule = self.schedule
        rates = np.where(new & ~doses, values, np.where(new & np.isfinite(self.renewal), 0, np.nan))
        for since in np.unique(start[np.isfinite(rates)]):
            schedule = schedule.with_values(since, np.inf, np.where(start == since, rates, np.nan), stated)
        added = values - np.nan_to_num(self.row)
        for j in np.flatnonzero(new & doses & (added != 0) & (end > start)):
            flows = np.where(np.arange(len(values)) == j, added / (end[j] - start[j]), np.nan)
            schedule = schedule.with_values(start[j], end[j], flows, stated, adding=True)
        row = np.where(new, values, self.row)
        waiting = np.where(np.isnan(end), values, self.waiting)
        renewal = np.where(new, np.inf, self.renewal)
        return type(self)(schedule, row, waiting, self.last_told, renewal), start.min(initial=time)

    def with_unknown(
        self, system: System, time: float, which: Bool[Array, "controls"], find_period: FindPeriod
    ) -> tuple[Self, float]:
        """Make some controls unknown from the last row's period on. Each is then guessed at its recent mean."""
        feeder = replace(self, last_told=np.where(which, time, self.last_told))
        earliest = time
        for j in np.flatnonzero(which & np.isinf(self.renewal)):
            since = max(find_period([*system.controls.values()][j])[0], 0.0)
            this = np.arange(len(which)) == j
            guess = np.where(this, feeder.schedule.recent_mean(since), np.nan)
            feeder = replace(
                feeder,
                schedule=feeder.schedule.with_values(since, np.inf, guess, GAP_REL_STD),
                row=np.where(this, np.nan, feeder.row),
                waiting=np.where(this, 0.0, feeder.waiting),
                renewal=np.where(this, round_to_microseconds(max(since + 1, time)), feeder.renewal),
            )
            earliest = min(earliest, since)
        return feeder, earliest

    def trim(self, time: float) -> Self:
        """Drop what is more than a week before the day `time`."""
        edges = self.schedule.edges
        first = max(int(np.searchsorted(edges[:-1], time - WEEK, side="right")) - 1, 0)
        return replace(self, schedule=self.schedule.regrid(edges[first:])) if first else self


def _list_errors(system: System) -> Controls:
    return np.array([channel.rel_std for channel in system.controls.values()])


def _mark(system: System, test: Callable[[Channel], bool]) -> Bool[Array, "controls"]:
    return np.array([test(channel) for channel in system.controls.values()], bool)
