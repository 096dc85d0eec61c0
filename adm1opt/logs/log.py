"""A plant's log: when it was fed what, and what its sensors read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from adm1opt.arrays import Array, Float
from adm1opt.dae.data import Readings, Schedule
from adm1opt.errors import EmptyLog
from adm1opt.logs.blanks import drop_unfilled_rows
from adm1opt.logs.counters import is_counter, read_counter
from adm1opt.logs.feeding import Controls, build_schedule
from adm1opt.logs.merging import compare_sources, join_series
from adm1opt.logs.numbers import LIMIT
from adm1opt.logs.periods import find_periods, is_regular
from adm1opt.logs.remarks import Remarks, RowStatus
from adm1opt.logs.shares import multiply_shares
from adm1opt.logs.sheets import Source
from adm1opt.logs.tables import Table, join_column, join_times, read_tables
from adm1opt.schema.columns import LogFormat
from adm1opt.schema.conditions import Condition
from adm1opt.schema.sections import Feed, RateSection, Sensor
from adm1opt.times import Moment, select_between, to_days, to_instants, to_microseconds


@dataclass(frozen=True, eq=False)
class Log:
    """A plant's feeding and readings, timed in days since the first row. `Plant.read_log` makes one.

    Attributes:
        times: The distinct times of all rows, in order.
        days: The same times, in days since the first.
        feed: The schedule of the plant's controls: its flows in m³/d and its engines' power in kW, and then the
            logged conditions.
        readings: The readings, each in its sensor's unit. A volume of gas is in that unit per day.
        sensors: The sensors' names. `readings.sensor` holds positions in this tuple.
        source: The files' names, for messages.
        gaps: The start and end of each span in which a feed is unknown.
        remarks: What became of each row and column of the files.

    Example:
        >>> log = plant.read_log("log.csv")
        >>> log.sensors == tuple(plant.sensors)
        True
        >>> log.gaps, log.notes
        ((), [])
    """

    times: pd.DatetimeIndex = field(repr=False)
    days: Float[Array, "rows"] = field(repr=False)
    feed: Schedule = field(repr=False)
    readings: Readings = field(repr=False)
    sensors: tuple[str, ...]
    source: str
    gaps: tuple[tuple[pd.Timestamp, pd.Timestamp], ...]
    remarks: Remarks = field(repr=False)
    _rows: "LogTables" = field(repr=False)

    @property
    def notes(self) -> list[str]:
        """A sentence on each kind of cell, row or column that was left out, or that had to be interpreted."""
        return list(self.remarks.notes.values())

    def between(self, start: Moment = None, end: Moment = None) -> "Log":
        """Return the log as if its files had only the rows from `start` to `end`, both included.

        Args:
            start: A date, a time or its ISO 8601 text. A bare date is its midnight. By default, the first row's time.
            end: Likewise. By default, the last row's time.

        Returns:
            A log whose days count from its own first row. A rate that was set before `start` is not carried over.

        Raises:
            InputError: If `start` or `end` is not a time, or if no row or no value of a feed lies between them.

        Example:
            >>> first_day = log.between(end=log.times[0] + pd.Timedelta(days=1))
            >>> float(first_day.days[-1])
            1.0
        """
        return self._rows.to_log(start, end)

    def cells(self, column: str) -> pd.Series:
        """Return a column's values as they were read.

        Args:
            column: The column's name, as messages give it.

        Returns:
            The values in the plant file's unit, indexed by table and row number, with NaN for an empty cell. The series
            is empty if the column was not read.
        """
        if not any(column in table.values for table in self._rows.tables):
            return pd.Series(dtype=float)
        return join_column(column, self._rows.tables).values[column]

    def count_skipped(self, condition: str) -> int:
        """Count the values of a logged condition that are impossible, and so were not used.

        Args:
            condition: "temperature", or "FEED.content" with the name of a feed.

        Returns:
            The number of such cells.

        Raises:
            KeyError: If the plant has no such condition.
        """
        control = self._rows.controls[condition]
        assert isinstance(control, Condition)
        return int(np.isnan(control.convert(self.cells(control.source.name).dropna().to_numpy())).sum())


class LogTables(NamedTuple):
    """A log's tables of numbers, with the plant's controls and sensors by which they are to be interpreted."""

    tables: Sequence[Table]
    controls: Controls
    sensors: Mapping[str, Sensor]
    source: str
    remarks: Remarks

    def to_log(self, start: Moment, end: Moment) -> Log:
        """Interpret the rows from `start` to `end`, both included, as readings and a schedule of feeds."""
        remarks = self.remarks.copy()
        tables = [
            table.keep(select_between(table.times, start, end), RowStatus.OUTSIDE, remarks) for table in self.tables
        ]
        rows = self._replace(tables=tables, remarks=remarks.copy())  # as it is now, since the log may be cut again
        times = join_times(tables).rename("time").unique().sort_values()
        if times.empty:
            window = "".join(f" {word} {time}" for word, time in (("from", start), ("up to", end)) if time is not None)
            raise EmptyLog(f"{self.source}: has no rows{window}")
        for table in tables:
            remarks.count(table.values.index, RowStatus.USED)
        instants = to_instants(times)
        first = instants[0]
        parts = [
            _read_sensor(sensor, position, join_column(sensor.source.name, tables), first, remarks)
            for position, sensor in enumerate(self.sensors.values())
            if any(sensor.source.name in table.values for table in tables)
        ]
        readings = Readings.merge(*parts)
        last = (first + to_microseconds(readings.end)).max(initial=instants[-1])
        feed, gap_edges = build_schedule(self.controls, tables, first, last, self.source, remarks)
        bounds = times[0] + pd.to_timedelta(gap_edges.ravel() - first, unit="us")
        gaps = tuple(zip(bounds[::2], bounds[1::2], strict=True))
        days = to_days(instants - first)
        return Log(times, days, feed, readings, tuple(self.sensors), self.source, gaps, remarks, rows)


def read_log_tables(
    sources: Sequence[Source],
    form: LogFormat,
    controls: Controls,
    sensors: Mapping[str, Sensor],
    window: tuple[Moment, Moment],
    with_readings: bool,
    remarks: Remarks | None = None,
) -> LogTables:
    """Read the columns that a plant file names. This is the first half of `Plant.read_log`.

    Args:
        sources: The files and DataFrames.
        form: The plant file's `[log]` table.
        feeds: The plant's feeds and logged conditions.
        sensors: The plant's sensors.
        window: The first and last time to read.
        with_readings: Whether to read the sensors' columns too.
        remarks: Where to report. By default, a faulty cell or row is an error.
    """
    remarks = remarks or Remarks()
    measured = [sensor.source for sensor in sensors.values()]
    needed = [control.source for control in controls.values() if control.logged] + (measured if with_readings else [])
    feeds = [control for control in controls.values() if isinstance(control, Feed)]
    needed += [feed.total_source for feed in feeds if feed.total_source]
    tables, source = read_tables(sources, form, needed, [] if with_readings else measured, window, remarks)
    columns = {column.name: column for column in needed}
    tables = compare_sources(join_series(tables, columns, remarks), columns.values(), remarks)
    tables = multiply_shares(tables, feeds, remarks)
    # In a plan, and in a log of feeds alone that is simulated, an empty row asks for a result at its time.
    is_plan = all(isinstance(feed, RateSection) and feed.gaps is False for feed in controls.values())
    sensor_columns = {column.name for column in measured}
    if with_readings or (not is_plan and any(table.columns & sensor_columns for table in tables)):
        substrates = [feed for feed in controls.values() if isinstance(feed, RateSection)]
        tables = drop_unfilled_rows(tables, substrates, sensor_columns, remarks)
    return LogTables(tables, controls, sensors, source, remarks)


def _read_sensor(sensor: Sensor, position: int, table: Table, first: int, remarks: Remarks) -> Readings:
    """Return a sensor's readings, timed in days since the instant `first`."""
    name = sensor.source.name
    cells = table.values[name]
    starts = ends = table.instants
    stamp = sensor.stamp
    # A value below a detection limit, or a rounded count, may be anywhere in an interval of some width.
    values, widths = table.values.reindex(columns=[name, name + LIMIT]).to_numpy(float).T
    if sensor.is_amount and is_counter(cells, sensor.counter, trust_rises=True):
        starts, ends, values, resolution = read_counter(cells, table.instants, is_steady=True)
        stamp = "end"
        widths = np.full(len(values), resolution * 2**0.5)  # The counts at both ends are rounded.
        if (lost := cells.count() - 1 - len(values)) > 0:
            text = f"{name} counts up; {lost:,} of its steps were joined to the next, or lost in a reset"
            remarks.note(text, key=f"{name} counts up")
    elif sensor.averaged:
        starts, ends = find_periods(starts, stamp, is_regular(starts), sensor.period)
        early = ~np.isnan(values) & (starts < first)
        remarks.note_cells(cells, early, "is of a period that starts before the log, and was left out")
    days = to_days(ends - starts) if sensor.is_amount else 1.0
    usable = ~np.isnan(values) & (starts >= first)
    start_days = to_days(starts[usable] - first)
    end_days = to_days(ends[usable] - first)
    return replace(
        Readings.of(position, start_days, end_days, (values / days)[usable]),
        arrival=start_days if stamp == "start" else end_days,
        slack=np.nan_to_num((widths / days)[usable]) / 12**0.5,  # the standard deviation of a uniform distribution
    )
