"""A plant's log: when it was fed what, and what its sensors read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from adm1opt.arrays import Array
from adm1opt.dae.data import Readings, Schedule
from adm1opt.errors import EmptyLog
from adm1opt.logs.counters import counted, is_counter
from adm1opt.logs.feeding import schedule
from adm1opt.logs.merging import compare_sources, drop_unfilled, join_series
from adm1opt.logs.numbers import LIMIT
from adm1opt.logs.periods import regularity, row_periods
from adm1opt.logs.remarks import Fate, Remarks
from adm1opt.logs.sheets import Source
from adm1opt.logs.tables import Table, join_times, read_tables
from adm1opt.schema.columns import LogFormat
from adm1opt.schema.conditions import Condition
from adm1opt.schema.sections import Feed, Sensor
from adm1opt.times import Moment, select_between, to_days, to_instants


class Rows(NamedTuple):
    """A log before it is interpreted."""

    tables: Sequence[Table]
    feeds: Mapping[str, Feed | Condition]
    sensors: Mapping[str, Sensor]
    source: str
    remarks: Remarks

    def between(self, start: Moment, end: Moment) -> "Log":
        """The log of the rows from `start` to `end`, both included."""
        remarks, tables = self.remarks.copy(), []
        for table in self.tables:
            inside = select_between(table.times, start, end)
            remarks.count(table.values.index[~inside], Fate.OUTSIDE)
            tables.append(table.select(inside))
        log_remarks = remarks.copy()
        for table in tables:
            log_remarks.count(table.values.index, Fate.USED)
        return _interpreted(self._replace(tables=tables, remarks=remarks), log_remarks, start, end)


@dataclass(frozen=True, eq=False)
class Log:
    """Feeding and readings, timed in days since the first row.

    Attributes:
        times, days: the distinct times of all rows.
        feed: the plant's controls: each feed in m³/d, and then its conditions.
        readings: in each sensor's own unit; for a volume of gas, in that unit per day.
        sensors: the names that `readings.sensor` counts.
        source: the files' names, for messages.
        gaps: the spans in which a feed is unknown.
        remarks: what became of each row and column of the files.
    """

    times: pd.DatetimeIndex = field(repr=False)
    days: Array = field(repr=False)
    feed: Schedule = field(repr=False)
    readings: Readings = field(repr=False)
    sensors: tuple[str, ...]
    source: str
    gaps: tuple[tuple[pd.Timestamp, pd.Timestamp], ...]
    remarks: Remarks = field(repr=False)
    _rows: Rows = field(repr=False)

    @property
    def notes(self) -> list[str]:
        """A sentence on each kind of cell, row or column that was left out, or that had to be interpreted."""
        return list(self.remarks.notes.values())

    def cells(self, column: str) -> pd.Series:
        """A column's values as they were read, by table and row number. An empty cell is NaN."""
        having = [table for table in self._rows.tables if column in table.values]
        return Table.joined(having).values[column] if having else pd.Series(dtype=float)

    def between(self, start: Moment = None, end: Moment = None) -> "Log":
        """The log as if it had only the rows from `start` to `end`, both included."""
        return self._rows.between(start, end)

    def skipped(self, condition: str) -> int:
        """How many of a logged condition's values cannot be, and were not used."""
        own = self._rows.feeds[condition]
        assert isinstance(own, Condition)
        cells = self.cells(own.source.name).dropna()
        return int(np.isnan(own.converted(cells.to_numpy())).sum())


def read_rows(
    sources: Sequence[Source],
    form: LogFormat,
    feeds: Mapping[str, Feed | Condition],
    sensors: Mapping[str, Sensor],
    window: tuple[Moment, Moment],
    with_readings: bool,
    remarks: Remarks | None = None,
) -> Rows:
    """The work behind `Plant.read_log`. `remarks` may be ones that set faulty cells and rows aside."""
    fed, measured = [f.source for f in feeds.values() if f.logged], [sensor.source for sensor in sensors.values()]
    needed, unread = ([*fed, *measured], []) if with_readings else (fed, measured)
    columns, remarks = {column.name: column for column in needed}, remarks or Remarks()
    tables, source = read_tables(sources, form, needed, unread, window, remarks)
    tables = compare_sources(join_series(tables, columns, remarks), columns.values(), remarks)
    # In a plan, and in a log of feeds alone that is simulated, an empty row asks for a result at its time.
    is_plan = all(isinstance(feed, Feed) and feed.gaps is False for feed in feeds.values())
    sensed = {column.name for column in measured}
    if with_readings or (not is_plan and any(table.columns & sensed for table in tables)):
        tables = drop_unfilled(tables, [f for f in feeds.values() if isinstance(f, Feed)], sensed, remarks)
    return Rows(tables, feeds, sensors, source, remarks)


def _interpreted(rows: Rows, remarks: Remarks, start: Moment, end: Moment) -> Log:
    tables, source = rows.tables, rows.source
    times = join_times(tables).rename("time")
    times = times.unique().sort_values()
    if times.empty:
        window = "".join(f" {word} {time}" for word, time in (("from", start), ("up to", end)) if time is not None)
        raise EmptyLog(f"{source}: has no rows{window}")
    ticks = to_instants(times)
    parts, last = [], ticks[-1]
    for position, sensor in enumerate(rows.sensors.values()):
        if any(sensor.source.name in table.values for table in tables):
            table = Table.carrying(sensor.source.name, tables)
            starts, ends, values, limits, stamp = _readings(sensor, table, ticks[0], remarks)
            start_days, end_days = to_days(starts - ticks[0]), to_days(ends - ticks[0])
            arrival = start_days if stamp == "start" else end_days
            own = Readings.of(position, start_days, end_days, values)
            parts.append(replace(own, arrival=arrival, slack=np.nan_to_num(limits) / 12**0.5))
            last = ends.max(initial=last)
    feed, gaps = schedule(rows.feeds, tables, ticks[0], last, source, remarks)
    bounds = times[0] + pd.to_timedelta(gaps.ravel() - ticks[0], unit="us")
    spans = tuple(zip(bounds[::2], bounds[1::2], strict=True))
    days, readings = to_days(ticks - ticks[0]), Readings.merge(*parts)
    return Log(times, days, feed, readings, tuple(rows.sensors), source, spans, remarks, rows)


def _readings(sensor: Sensor, table: Table, first: int, remarks: Remarks) -> tuple[Array, Array, Array, Array, str]:
    """The start, end, value and width of doubt of each reading, and which of its ends is its row's time."""
    starts = ends = times = to_instants(table.times)
    name, stamp = sensor.source.name, sensor.stamp
    values, limits = table.values.reindex(columns=[name, name + LIMIT]).to_numpy(float).T
    if sensor.is_amount and is_counter(table.values[name], sensor.counter, obvious=True):
        (starts, ends, values, resolution), stamp = counted(table, name, steady=True), "end"
        if (uncounted := int(table.values[name].count()) - 1 - len(values)) > 0:
            text = f"{name} counts up; {uncounted:,} of its steps were joined to the next, or lost in a reset"
            remarks.note(text, key=f"{name} counts up")
        limits = np.full(len(values), resolution * 2**0.5)  # both of its ends are rounded
    elif sensor.averaged:
        starts, ends = row_periods(times, sensor.stamp, regularity(times) > 0.5, sensor.period)
        early = ~np.isnan(values) & (starts < first)
        remarks.note_cells(table.values[name], early, "is of a period that starts before the log, and was left out")
    days = to_days(ends - starts) if sensor.is_amount else 1.0
    usable = ~np.isnan(values) & (starts >= first)
    return starts[usable], ends[usable], (values / days)[usable], (limits / days)[usable], stamp
