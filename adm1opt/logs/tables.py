"""Read a log's files into tables of numbers by time."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pandas as pd

from adm1opt.arrays import Array, Bool, Int
from adm1opt.errors import EmptyLog, InputError, suggest_name
from adm1opt.logs.misdated import find_misdated
from adm1opt.logs.numbers import LIMIT, read_numbers, strip_mark
from adm1opt.logs.remarks import MAX_NOTES, Remarks, RowMask, RowStatus, describe_row, number_tables
from adm1opt.logs.sheets import Sheet, Source, advise_on_choice, describe_missing_column, name_sources, read_sheets
from adm1opt.logs.stamps import is_elapsed, read_times
from adm1opt.schema.columns import Column, LogFormat, normalise_name
from adm1opt.schema.units import conversion_factor
from adm1opt.times import Moment, select_between, to_instants

_MAX_SUMMARY_ROWS = 20  # A longer table without times is data whose time column was not found.


@dataclass(frozen=True)
class Table:
    """Rows of numbers with distinct, increasing times.

    Attributes:
        times: Each row's time.
        values: The numbers by row label, with NaN for an empty cell. Marker columns (see `numbers`) are among them.
        columns: The plant's columns that the table has, whether or not they were read.
        header: All of its headings, as they are spelled.
    """

    times: pd.DatetimeIndex
    values: pd.DataFrame
    columns: frozenset[str]
    header: tuple[str, ...] = ()

    @classmethod
    def from_tables(cls, tables: Sequence["Table"]) -> "Table":
        """Return the rows of all these tables, in the columns that they share."""
        if len(tables) == 1:
            return tables[0]
        shared = set.intersection(*(set(table.values) for table in tables))
        values = [table.values[[name for name in table.values if strip_mark(name) in shared]] for table in tables]
        return stack_tables(tables, values, Remarks())

    @property
    def instants(self) -> Int[Array, "rows"]:
        """Each row's time in microseconds."""
        return to_instants(self.times)

    def keep(self, rows: RowMask, status: RowStatus, remarks: Remarks) -> "Table":
        """Return the table with only these rows, and count the others under `status`."""
        if rows.all():
            return self
        remarks.count(self.values.index[~rows], status)
        return replace(self, times=self.times[rows], values=self.values[rows])

    def find_marked(self, column: str, mark: str) -> RowMask:
        """Find the cells of a column that have no value, but a mark such as `UNKNOWN`."""
        if column + mark not in self.values:
            return np.zeros(len(self.times), bool)
        return (self.values[column + mark].notna() & self.values[column].isna()).to_numpy()

    def with_sorted_rows(self, remarks: Remarks) -> "Table":
        """Return the table with its rows in order. Rows of the same time are merged if they agree, or else rejected."""
        order = np.argsort(self.instants, kind="stable")
        table = replace(self, times=self.times[order], values=self.values.iloc[order])
        if not table.times.has_duplicates:
            return table
        agreeing = table.values.mask(find_conflicts(table.times, table.values, remarks))
        merged = agreeing.groupby(table.instants).bfill()
        return replace(table, values=merged).keep(~table.times.duplicated(), RowStatus.MERGED, remarks)


def stack_tables(tables: Sequence[Table], values: Sequence[pd.DataFrame], remarks: Remarks) -> Table:
    """Make one table of several, with the given `values` in place of each one's own."""
    columns = frozenset().union(*(table.columns for table in tables))
    return Table(join_times(tables), pd.concat(values), columns, tables[0].header).with_sorted_rows(remarks)


def join_column(column: str, tables: Sequence[Table]) -> Table:
    """Join the tables that have a column. There must be at least one."""
    return Table.from_tables([table for table in tables if column in table.values])


def join_times(tables: Sequence[Table]) -> pd.DatetimeIndex:
    """Return the times of one table after another."""
    return pd.DatetimeIndex(tables[0].times.append([table.times for table in tables[1:]]))


def list_value_columns(names: Iterable[str]) -> list[str]:
    """Return the names of the columns that hold values, and leave out the marker columns."""
    return [name for name in names if name == strip_mark(name)]


def find_conflicts(times: pd.DatetimeIndex, values: pd.DataFrame, remarks: Remarks) -> Bool[Array, "rows columns"]:
    """Find and reject the cells that differ from those of an earlier row with the same time."""
    conflicts = (values.groupby(to_instants(times)).transform("first") - values).abs().to_numpy(float) > 0
    for row, column in np.argwhere(conflicts)[:MAX_NOTES]:
        cells = values.iloc[:, column]
        name = strip_mark(cells.name)
        label = cells.index[row]
        earlier = cells[times == times[row]].dropna()
        advice = "" if times.tz else ", or set [log] zone if the clocks went back"
        if earlier.index[0][0] != label[0]:
            advice += f". If {name} means different things there, {advise_on_choice(earlier.index[0][0], label[0])}"
        remarks.reject(
            f"{describe_row(label)}: {name} is {cells.iloc[row]:.15g} at {times[row].isoformat()}, "
            f"but {earlier.iloc[0]:.15g} in {describe_row(earlier.index[0])}; remove one{advice}"
        )
    return conflicts


def read_tables(
    sources: Sequence[Source],
    form: LogFormat,
    needed: Iterable[Column | str],
    unread: Iterable[Column | str],
    window: tuple[Moment, Moment],
    remarks: Remarks | None = None,
) -> tuple[list[Table], str]:
    """Read files and DataFrames into tables. Sheets with the same columns make one table.

    Args:
        sources: The files and DataFrames.
        form: The plant file's `[log]` table.
        needed: The columns to read. Some table must have each.
        unread: Further columns, which are only listed in `Table.columns`.
        window: The first and last time to read.
        remarks: Where to report. By default, a faulty cell or row is an error.

    Returns:
        The tables, and the name of all sources together for messages.
    """
    if not sources:
        raise InputError("no log was given")
    remarks = remarks or Remarks()
    names = name_sources(sources)
    title = ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1} more"
    to_read = _index_by_name(needed)
    columns = _index_by_name(chain(form.time, *form.other_times, unread)) | to_read
    headings = dict.fromkeys(column.heading for column in columns.values())

    all_sheets = []
    groups = defaultdict(list)
    for source, name in zip(sources, names, strict=True):
        found = [_take_columns(sheet, name, columns) for sheet in read_sheets(source, headings, form, name, remarks)]
        for sheet in _select_sheets(found, form, len(sources) == 1, remarks):
            groups[frozenset(sheet.cells), sheet.point_is_decimal].append(sheet)
        all_sheets += found
    for sheet in all_sheets:
        used = {normalise_name(columns[name].heading) for name in sheet.cells.columns}
        remarks.unused_headings[sheet.name] = tuple(
            heading for heading in sheet.header if normalise_name(heading) not in used
        )
    sheets = [Sheet.from_sheets(group) for group in groups.values()]
    for name, column in to_read.items():
        if not any(name in sheet.cells for sheet in sheets):
            if column.is_located:
                raise InputError(f"{title}: check its file and sheet in the plant file; there is no column {name!r}")
            raise InputError(f"{title}: {describe_missing_column(name, all_sheets)}")
    if not sheets:
        raise InputError(f"{title}: has none of the plant file's columns")

    times = _read_all_times(sheets, form, remarks)
    factors = _find_unit_factors(chain(*groups.values()), to_read, remarks)
    return [_read_table(sheet, times[sheet], form, to_read, factors, window, remarks) for sheet in sheets], title


def _index_by_name(columns: Iterable[Column | str]) -> dict[str, Column]:
    return {column.name: column for column in (Column(item) if isinstance(item, str) else item for item in columns)}


def _take_columns(sheet: Sheet, file: str, columns: Mapping[str, Column]) -> Sheet:
    """Keep only the columns that the plant file allows to come from this sheet, under their names in a `Table`."""
    taken = {
        name: column.heading
        for name, column in columns.items()
        if column.heading in sheet.cells and column.is_allowed_in(file, sheet.title)
    }
    return replace(sheet, cells=sheet.cells[list(taken.values())].set_axis(list(taken), axis=1))


def _select_sheets(sheets: list[Sheet], form: LogFormat, is_only_source: bool, remarks: Remarks) -> list[Sheet]:
    """Return those of a source's sheets that have some of the plant's columns, and check that they have times.

    If none has, the widest is checked instead. It is also kept if there is no other source, so that the error can name
    the column that is missing.
    """
    time_columns = {sheet: form.with_time_columns(sheet.cells.columns).time for sheet in sheets}
    timed = {sheet for sheet in sheets if time_columns[sheet][0] in sheet.cells}
    used = [sheet for sheet in sheets if set(sheet.cells) - set(time_columns[sheet])]
    if timed.intersection(used):
        used = [sheet for sheet in used if sheet in timed or not _is_summary(sheet, sheets)]
    checked = used or [max(sheets, key=lambda sheet: sheet.cells.shape[1])]
    for sheet in checked:
        if not sheet.header:
            raise EmptyLog(f"{sheet.name}: is empty")
        lacking = [column for column in time_columns[sheet] if column not in sheet.cells]
        # A first time column that holds whole time stamps needs no further ones.
        if lacking and not (sheet in timed and sheet.cells[time_columns[sheet][0]].dtype.kind == "M"):
            keys = "[log] time, or [log] sheets" if len(sheets) > 1 else "[log] time"
            advice = suggest_name(lacking[0], sheet.header)
            raise InputError(f"{sheet.name}: no time column {lacking[0]!r} (set {keys}); {advice}")
    kept = checked if is_only_source else used
    for sheet in sheets:
        if len(sheet.cells) and sheet not in kept:
            remarks.count(sheet.cells.index, RowStatus.UNUSED)
            if sheet in timed:
                remarks.note(f"{sheet.name}: has times, but none of the plant file's columns, and is not used")
    return kept


def _is_summary(sheet: Sheet, sheets: Sequence[Sheet]) -> bool:
    """Tell whether a table without a time column is a few rows of totals or a legend, on one worksheet with another."""
    has_neighbour = sum(other.title == sheet.title for other in sheets) > 1
    return has_neighbour and len(sheet.cells) <= _MAX_SUMMARY_ROWS and not sheet.captions.str.match(r"\d+[-/.]").any()


def _read_all_times(sheets: Sequence[Sheet], form: LogFormat, remarks: Remarks) -> dict[Sheet, pd.DatetimeIndex]:
    """Read each sheet's times, check that they can be compared, and put them in the zone of the first that has one."""
    forms = {sheet: form.with_time_columns(sheet.cells.columns) for sheet in sheets}
    if len(sheets) > 1 and not form.time_zero:
        elapsed = {is_elapsed(sheet.cells, forms[sheet]): sheet.name for sheet in sheets if len(sheet.cells)}
        if len(elapsed) > 1:
            raise InputError(
                f"{elapsed[True]}: counts time from a start, but {elapsed[False]} has dates; "
                "set [log] time_zero to the date and time of 0"
            )
    all_times = {sheet: read_times(sheet.cells, forms[sheet], remarks, sheet.captions) for sheet in sheets}
    zone = next((times.tz for times in all_times.values() if times.tz), None)
    for sheet, times in all_times.items():
        if zone and not times.tz and times.notna().any():
            raise InputError(f"{sheet.name}: its times have no UTC offset, but others do; set [log] zone")
        all_times[sheet] = times.tz_convert(zone) if times.tz else times.tz_localize(zone)
    return all_times


def _find_unit_factors(
    sheets: Iterable[Sheet], columns: Mapping[str, Column], remarks: Remarks
) -> dict[tuple[str, str], float]:
    """Return the factors to the plant file's units by table and column, from the row of units below each header.

    Only a column for which the tables state different units is converted. Where all state the same one, the plant
    file's unit counts, and a note says if that is another.
    """
    stated = defaultdict(list)
    for sheet in (sheet for sheet in sheets if len(sheet.cells)):
        for name, cell in zip(sheet.cells.columns, sheet.cells.iloc[0], strict=True):
            unit = columns[name].unit if name in columns else None
            if unit and isinstance(cell, str) and (text := cell.strip("[]() "))[:1].isalpha():
                with suppress(ValueError):
                    if size := conversion_factor(text, unit):
                        stated[name, unit].append((sheet.cells.index[0], text, size))
    factors = {}
    for (name, unit), found in stated.items():
        for label, text, size in found:
            if abs(size - 1) > 1e-9:
                outcome = f"but the plant file's {unit} counts; check that"
                if any(other != size for *_, other in found):
                    outcome = f"and was converted to {unit}"
                    factors[label[0], name] = size
                remarks.note(
                    f"{describe_row(label)}: {name} is said to be in {text}, {outcome}", key=f"{name} in {text}"
                )
    return factors


def _read_table(
    sheet: Sheet,
    times: pd.DatetimeIndex,
    form: LogFormat,
    columns: Mapping[str, Column],
    factors: Mapping[tuple[str, str], float],
    window: tuple[Moment, Moment],
    remarks: Remarks,
) -> Table:
    """Read the numbers in those of a sheet's rows that lie in the window and are not misdated."""
    time_columns = form.with_time_columns(sheet.cells.columns).time
    labels = sheet.cells.index
    kept = select_between(times, *window)
    remarks.count(labels[~kept & times.notna()], RowStatus.OUTSIDE)
    if form.check_dates:
        misdated = kept.copy()
        misdated[kept] = find_misdated(times[kept], labels[kept])
        advice = "is far from the rows beside it; correct its date or, if it is right, set [log] check_dates = false"
        remarks.reject_cells(sheet.cells[time_columns[0]], misdated, advice)
        remarks.count(labels[misdated], RowStatus.FAULTY)
        kept &= ~misdated
    times = times[kept]

    units = {name: columns[name].unit for name in sheet.cells.columns if name in columns}
    values = read_numbers(sheet.cells.loc[kept, list(units)], form, sheet.point_is_decimal, remarks, units)
    if times.has_duplicates:
        repeated = pd.MultiIndex.from_arrays([number_tables(values.index), times]).duplicated()
        advice = "has the time of an earlier row, and counts once; add up the amounts if there were two"
        for name, column in columns.items():
            if column.adds_up and name in values:
                remarks.note_cells(values[name], repeated & (values[name].to_numpy() > 0), advice)
    for (table, name), size in factors.items():
        values.loc[values.index.get_level_values(0) == table, values.columns.isin([name, name + LIMIT])] *= size
    known = frozenset(sheet.cells.columns).difference(time_columns)
    return Table(times, values, known, sheet.header).with_sorted_rows(remarks)
