"""Log files that are read again and again, while they grow, are corrected, or are begun anew."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import tzinfo
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from adm1opt.arrays import Array
from adm1opt.errors import EmptyLog, InputError
from adm1opt.logs.log import Log, Rows, read_rows
from adm1opt.logs.periods import LONG_STEP, longest_pause
from adm1opt.logs.remarks import Remarks
from adm1opt.logs.sheets import Growing
from adm1opt.logs.tables import Table, plain_columns
from adm1opt.plant.plant import Plant
from adm1opt.times import DAY, Moment, to_instants

_SHORTEST_DOUBT = 4 * DAY  # a weekend with a holiday is no reason for doubt
_PAUSE_PER_ROW = 14 * DAY  # of a long pause, that each further row after it bears out


@dataclass(frozen=True)
class RetainedRows:
    """A table's latest rows as plain arrays, for when its file no longer has them."""

    columns: tuple[str, ...]
    instants: Array
    values: Array

    @classmethod
    def of(cls, table: Table, since: pd.Timestamp) -> Self:
        """The rows from `since` on, and each column's last value before that, which may be a rate that still holds."""
        values, kept = table.values.to_numpy(float), np.array(table.times >= since)
        for given in (~np.isnan(values) & ~kept[:, None]).T:
            kept[np.flatnonzero(given)[-1:]] = True
        return cls(tuple(table.values.columns), to_instants(table.times)[kept], values[kept])

    def before(self, table: Table, zone: tzinfo | None) -> Table:
        """A table of the same columns, led by those of these rows that are earlier than its own."""
        earlier = self.instants < to_instants(table.times).min(initial=np.iinfo(np.int64).max)
        if not earlier.any():
            return table
        times = pd.DatetimeIndex(self.instants[earlier].view("datetime64[us]"))
        times = times.tz_localize("UTC").tz_convert(zone) if zone else times
        rows = pd.MultiIndex.from_product([["an earlier file"], range(1, len(times) + 1)])
        old = Table(times, pd.DataFrame(self.values[earlier], rows, list(self.columns)), table.columns)
        return Table.joined([old, table]) if len(table.times) else old


@dataclass(frozen=True)
class LogSnapshot:
    """The files at one moment. Faulty cells and rows are set aside, and `rows.remarks` says so.

    Attributes:
        done: the time of the last row that has been estimated, if there is one.
    """

    rows: Rows
    done: pd.Timestamp | None = None

    @classmethod
    def at(
        cls, plant: Plant, paths: Sequence[Path], start: Moment, kept: Sequence[RetainedRows], done: pd.Timestamp | None
    ) -> Self:
        """With the rows that were `kept` of earlier looks."""
        read = partial(read_rows, [*map(Growing, paths)], plant.log, plant.controls, plant.sensors, (start, None), True)
        rows = read(Remarks(tolerant=True, running=done is not None))
        if done is None and rows.tables[0].times.empty:
            rows = read(Remarks())  # if no row at all can be read, the fault is the plant file's
        if done is not None and any(len(t.times) and bool(t.times.tz) != bool(done.tz) for t in rows.tables):
            raise InputError(f"{rows.source}: only one of it and the run so far has UTC offsets; set [log] zone")
        earlier, tables = {frozenset(plain_columns(part.columns)): part for part in kept}, []
        for table in rows.tables:
            part = earlier.get(frozenset(plain_columns(table.values.columns)))
            tables.append(part.before(table, table.times.tz or (done.tz if done else None)) if part else table)
        return cls(rows._replace(tables=tables), done)

    @property
    def doubtful(self) -> pd.Timestamp | None:
        """The time from which the first table's rows may be misdated, and are held back.

        They follow a long pause, and are too few to bear it out; or they follow a gap, and leap into the future.
        """
        times = self.rows.tables[0].times
        if len(ticks := to_instants(times)) < 3:
            return None
        steps, later = np.diff(ticks), np.arange(len(ticks) - 1, 0, -1)
        longest = np.append(np.inf, np.maximum.accumulate(steps)[:-1])  # of the steps before each
        unheard_of = (steps > _SHORTEST_DOUBT) & (steps > LONG_STEP * longest)
        unproven = (unheard_of | (steps > longest_pause(ticks[:-1]))) & (later <= np.ceil(steps / _PAUSE_PER_ROW))
        future = times > pd.Timestamp.now(times.tz) + pd.Timedelta(days=1)
        leaps = future[1:] & ~future[:-1] & (steps > LONG_STEP * np.median(steps))
        suspect = times[1:][unproven | leaps]
        return next(iter(suspect if self.done is None else suspect[suspect > self.done]), None)

    def log(self) -> Log:
        """Up to the first table's last row that is not doubtful. The others must not run ahead of it."""
        if (times := self.rows.tables[0].times).empty:
            raise EmptyLog(f"{self.rows.source}: has no rows in its first table")
        return self.rows.between(None, times[times < doubtful][-1] if (doubtful := self.doubtful) else times[-1])

    def kept(self, since: pd.Timestamp) -> tuple[RetainedRows, ...]:
        return tuple(RetainedRows.of(table, since) for table in self.rows.tables if len(table.times))

    def news(self, earlier: Self, before: pd.Timestamp) -> int:
        """How many cells from `before` a time are new or changed since an `earlier` look."""
        old = earlier._cells(before)
        return sum(int((~np.isin(cells, old.get(name, []))).sum()) for name, cells in self._cells(before).items())

    def _cells(self, before: pd.Timestamp) -> dict[str, Array]:
        """Each column's values, with their instants as the imaginary part."""
        found: dict[str, Array] = {}
        for table in (table for table in self.rows.tables if len(table.times)):
            for name in plain_columns(table.values.columns):
                cells = (table.values[name].to_numpy() + 1j * to_instants(table.times))[table.times < before]
                found[name] = np.append(found.get(name, []), cells[~np.isnan(cells)])
        return found
