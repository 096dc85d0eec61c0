"""Log files that are read again and again while they grow, are corrected, or are begun anew."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import tzinfo
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Complex

from adm1opt.arrays import Array, Float, Int
from adm1opt.errors import EmptyLog, InputError
from adm1opt.logs.log import Log, LogTables, read_log_tables
from adm1opt.logs.periods import LONG_STEP, longest_pause
from adm1opt.logs.remarks import Remarks
from adm1opt.logs.sheets import GrowingFile
from adm1opt.logs.tables import Table, list_value_columns
from adm1opt.plant.plant import Plant
from adm1opt.times import MICROSECONDS_PER_DAY, Moment, to_instants

_MAX_USUAL_PAUSE = 4 * MICROSECONDS_PER_DAY  # a weekend with a holiday is no sign of a wrong date
_PAUSE_PER_ROW = 14 * MICROSECONDS_PER_DAY  # each further row after a long pause confirms this much of it


@dataclass(frozen=True)
class RetainedRows:
    """A table's latest rows as plain arrays, which a checkpoint keeps for when the file no longer has them."""

    columns: tuple[str, ...]
    instants: Int[Array, "rows"]
    values: Float[Array, "rows columns"]

    @classmethod
    def from_table(cls, table: Table, since: pd.Timestamp) -> Self:
        """Take the rows from `since` on, and each column's last earlier value, which may be a rate that still holds."""
        values = table.values.to_numpy(float)
        is_retained = np.array(table.times >= since)
        for is_earlier_value in ~np.isnan(values.T) & ~is_retained:
            is_retained[np.flatnonzero(is_earlier_value)[-1:]] = True
        return cls(tuple(table.values.columns), to_instants(table.times)[is_retained], values[is_retained])

    def prepend_to(self, table: Table, zone: tzinfo | None) -> Table:
        """Return a table of the same columns, led by those of these rows that are earlier than its first."""
        is_earlier = self.instants < to_instants(table.times).min(initial=np.iinfo(np.int64).max)
        if not is_earlier.any():
            return table
        times = pd.DatetimeIndex(self.instants[is_earlier].view("datetime64[us]"))
        if zone:
            times = times.tz_localize("UTC").tz_convert(zone)
        rows = pd.MultiIndex.from_product([["an earlier file"], range(1, len(times) + 1)])
        earlier = Table(times, pd.DataFrame(self.values[is_earlier], rows, list(self.columns)), table.columns)
        return Table.from_tables([earlier, table]) if len(table.times) else earlier


@dataclass(frozen=True)
class LogSnapshot:
    """What a log's files hold at one moment.

    Attributes:
        rows: their tables. Faulty cells and rows are set aside, and `rows.remarks` says so.
        done: the time of the last row that has been estimated, if there is one.
    """

    rows: LogTables
    done: pd.Timestamp | None = None

    @classmethod
    def from_files(
        cls, plant: Plant, paths: Sequence[Path], start: Moment, kept: Sequence[RetainedRows], done: pd.Timestamp | None
    ) -> Self:
        """Read the files from `start` on, and put before each table the rows retained from earlier snapshots."""
        read = partial(
            read_log_tables, [*map(GrowingFile, paths)], plant.log, plant.controls, plant.sensors, (start, None), True
        )
        rows = read(Remarks(tolerant=True, running=done is not None))
        if done is None and rows.tables[0].times.empty:
            rows = read(Remarks())  # if no row at all can be read, the plant file is at fault, and this says how
        retained = {frozenset(list_value_columns(part.columns)): part for part in kept}
        tables = []
        for table in rows.tables:
            if done and len(table.times) and bool(table.times.tz) != bool(done.tz):
                raise InputError(f"{rows.source}: only one of it and the run so far has UTC offsets; set [log] zone")
            if part := retained.get(frozenset(list_value_columns(table.values.columns))):
                table = part.prepend_to(table, table.times.tz or (done.tz if done else None))
            tables.append(table)
        return cls(rows._replace(tables=tables), done)

    @property
    def held_back_from(self) -> pd.Timestamp | None:
        """The time from which the first table's new rows may be misdated and are held back, if there is one.

        Such rows follow a long pause and are too few to confirm it, or they follow a gap and lie in the future. In a
        finished log, the rows after a wrong date give it away; here they have yet to come.
        """
        times = self.rows.tables[0].times
        if len(times) < 3:
            return None
        instants = to_instants(times)
        steps = np.diff(instants)
        longest_before = np.append(np.inf, np.maximum.accumulate(steps)[:-1])
        is_unprecedented = steps > np.maximum(_MAX_USUAL_PAUSE, LONG_STEP * longest_before)
        is_pause = is_unprecedented | (steps > longest_pause(instants[:-1]))
        rows_since = np.arange(len(steps), 0, -1)
        is_unconfirmed = is_pause & (rows_since <= np.ceil(steps / _PAUSE_PER_ROW))
        is_future = times > pd.Timestamp.now(times.tz) + pd.Timedelta(days=1)
        is_leap = is_future[1:] & ~is_future[:-1] & (steps > LONG_STEP * np.median(steps))
        return next((time for time in times[1:][is_unconfirmed | is_leap] if not self.done or time > self.done), None)

    def to_log(self) -> Log:
        """Return the log up to the first table's last row that is not held back. No other table may run ahead of it."""
        times = self.rows.tables[0].times
        if times.empty:
            raise EmptyLog(f"{self.rows.source}: has no rows in its first table")
        if held_back := self.held_back_from:
            times = times[times < held_back]
        return self.rows.to_log(None, times[-1])

    def retain_rows(self, since: pd.Timestamp) -> tuple[RetainedRows, ...]:
        """Return each table's rows from `since` on, to be retained for later snapshots."""
        return tuple(RetainedRows.from_table(table, since) for table in self.rows.tables if len(table.times))

    def count_changes(self, earlier: Self, before: pd.Timestamp) -> int:
        """Count the cells from `before` a time that are new or changed since an `earlier` snapshot."""
        old = earlier._collect_cells(before)
        new = self._collect_cells(before)
        return sum(int(np.isin(cells, old.get(name, []), invert=True).sum()) for name, cells in new.items())

    def _collect_cells(self, before: pd.Timestamp) -> dict[str, Complex[Array, "_"]]:
        """Return each column's cells as value + i × instant, so that NumPy can compare both at once."""
        columns: dict[str, Complex[Array, "_"]] = {}
        for table in self.rows.tables:
            if len(table.times):
                for name in list_value_columns(table.values.columns):
                    cells = (table.values[name].to_numpy() + 1j * to_instants(table.times))[table.times < before]
                    columns[name] = np.append(columns.get(name, []), cells[~np.isnan(cells)])
        return columns
