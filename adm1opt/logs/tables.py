"""A log's tables: numbers by time, from any number of sources."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Self

import numpy as np
import pandas as pd

from adm1opt.arrays import Array
from adm1opt.errors import EmptyLog, InputError, suggest
from adm1opt.logs.numbers import LIMIT, read_numbers
from adm1opt.logs.periods import find_misdated
from adm1opt.logs.remarks import Fate, Remarks, place
from adm1opt.logs.sheets import Sheet, Source, advise_on_rivals, name_sources, no_column, read_sheets
from adm1opt.logs.stamps import is_elapsed, read_times
from adm1opt.schema.columns import Column, LogFormat, plain
from adm1opt.schema.units import factor
from adm1opt.times import Moment, select_between, to_instants

_MOST_SUMMARY_ROWS = 20


@dataclass(frozen=True)
class Table:
    """Rows with distinct, increasing times.

    Attributes:
        values: NaN for an empty cell, indexed by source and row number.
        columns: the plant's columns that it has, whether or not they were read.
        header: all of its headings, as spelled.
    """

    times: pd.DatetimeIndex
    values: pd.DataFrame
    columns: frozenset[str]
    header: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        times: pd.DatetimeIndex,
        values: pd.DataFrame,
        columns: Collection[str],
        header: tuple[str, ...] = (),
        remarks: Remarks | None = None,
    ) -> Self:
        """Sort rows, and merge those with the same time if they agree."""
        order, remarks = np.argsort(to_instants(times), kind="stable"), remarks or Remarks()
        times, values = times[order], values.iloc[order]
        if times.has_duplicates:
            values = values.mask(find_conflicts(times, values, remarks))
            first = ~times.duplicated()
            remarks.count(values.index[~first], Fate.MERGED)
            times, values = times[first], values.groupby(to_instants(times)).bfill()[first]
        return cls(times, values, frozenset(columns), header)

    @classmethod
    def carrying(cls, column: str, tables: Sequence[Self]) -> Self:
        """The rows of all tables that have a column."""
        return cls.joined([table for table in tables if column in table.values])

    @classmethod
    def joined(cls, tables: Sequence[Self]) -> Self:
        """The rows of all, in the columns that they share."""
        first, *others = tables
        if not others:
            return first
        times = join_times(tables)
        shared = set(first.values).intersection(*(table.values for table in others))
        parts = [table.values[[name for name in table.values if _owner(name) in shared]] for table in tables]
        return cls.of(times, pd.concat(parts), first.columns.union(*(table.columns for table in others)), first.header)

    def select(self, rows: Array) -> Self:
        return replace(self, times=self.times[rows], values=self.values[rows])

    def marked(self, column: str, mark: str) -> Array:
        """Which cells of a column bear a mark, such as `UNKNOWN`, and no value."""
        if column + mark not in self.values:
            return np.zeros(len(self.times), bool)
        return (self.values[column + mark].notna() & self.values[column].isna()).to_numpy()


def join_times(tables: Sequence[Table]) -> pd.DatetimeIndex:
    """The times of one table after another."""
    return pd.DatetimeIndex(tables[0].times.append([table.times for table in tables[1:]]))


def plain_columns(names: Iterable[str]) -> list[str]:
    """Without those that only say something of another's cells, such as its detection limits."""
    return [name for name in names if name == _owner(name)]


def _owner(name: object) -> str:
    return str(name).partition("\0")[0]


def read_tables(
    sources: Sequence[Source],
    form: LogFormat,
    needed: Iterable[Column | str],
    unread: Iterable[Column | str],
    window: tuple[Moment, Moment],
    remarks: Remarks | None = None,
) -> tuple[list[Table], str]:
    """The tables within a window, with the `needed` columns read, and their name for messages."""
    if not sources:
        raise InputError("no log was given")
    names, remarks = name_sources(sources), remarks or Remarks()
    title = ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1} more"
    read, known = _by_name(needed), _by_name(unread)
    times = dict.fromkeys((*form.time, *chain(*form.other_times)))
    columns = _by_name(times) | known | read
    headings = dict.fromkeys(column.heading for column in columns.values())
    alike, every = defaultdict(list), []
    for source, name in zip(sources, names, strict=True):
        found = [_named(sheet, name, columns) for sheet in read_sheets(source, headings, form, name, remarks)]
        for sheet in _timed(found, form, len(sources) == 1, remarks):
            alike[frozenset(sheet.cells), sheet.point_is_decimal].append(sheet)
        every += found
    for sheet in every:
        used = {plain(columns[name].heading) for name in sheet.cells.columns}
        remarks.unused[sheet.sources[0]] = tuple(heading for heading in sheet.header if plain(heading) not in used)
    sheets = [Sheet.join(group) for group in alike.values()]
    for name, column in read.items():
        if not any(name in sheet.cells for sheet in sheets):
            where = f"check its file and sheet in the plant file; there is no column {name!r}"
            raise InputError(f"{title}: {where if column.is_located else no_column(name, every)}")
    if not sheets:
        raise InputError(f"{title}: has none of the plant file's columns")
    forms = [form.of_table(sheet.cells.columns) for sheet in sheets]
    pairs = list(zip(sheets, forms, strict=True))
    _check_one_clock(pairs)
    stamps = _in_one_zone([read_times(sheet.cells, form, remarks, sheet.captions) for sheet, form in pairs], sheets)
    factors = find_factors([sheet for group in alike.values() for sheet in group], read, remarks)
    parts = zip(sheets, stamps, forms, strict=True)
    return [_table(*part, read, factors, window, remarks) for part in parts], title


def _by_name(columns: Iterable[Column | str]) -> dict[str, Column]:
    return {column.name: column for column in (Column(item) if isinstance(item, str) else item for item in columns)}


def _named(sheet: Sheet, file: str, columns: Mapping[str, Column]) -> Sheet:
    """A sheet with only the columns that may be taken from it, under their names in a table."""
    taken = {
        name: column.heading
        for name, column in columns.items()
        if column.heading in sheet.cells and column.may_be_in(file, sheet.title)
    }
    return replace(sheet, cells=sheet.cells[list(taken.values())].set_axis(list(taken), axis=1))


def _timed(sheets: list[Sheet], form: LogFormat, alone: bool, remarks: Remarks) -> list[Sheet]:
    """A source's sheets, without those that have none of the plant's columns, such as a workbook's notes."""
    used = [sheet for sheet in sheets if set(sheet.cells) - set(form.of_table(sheet.cells.columns).time)]
    if any(_has_time(sheet, form) for sheet in used):
        used = [sheet for sheet in used if _has_time(sheet, form) or not _is_summary(sheet, sheets)]
    checked = used or [max(sheets, key=lambda sheet: sheet.cells.shape[1])]
    for sheet in checked:
        time = form.of_table(sheet.cells.columns).time
        lacking = [column for column in time if column not in sheet.cells]
        if not sheet.header:
            raise EmptyLog(f"{sheet.sources[0]}: is empty")
        if lacking and (time[0] in lacking or sheet.cells[time[0]].dtype.kind != "M"):
            raise InputError(
                f"{sheet.sources[0]}: no time column {lacking[0]!r} (set [log] time"
                f"{', or [log] sheets' if len(sheets) > 1 else ''}); {suggest(lacking[0], sheet.header)}"
            )
    kept = checked if alone else used
    for sheet in (sheet for sheet in sheets if len(sheet.cells) and not any(sheet is other for other in kept)):
        remarks.count(sheet.cells.index, Fate.UNUSED)
        if _has_time(sheet, form):
            remarks.note(f"{sheet.sources[0]}: has times, but none of the plant file's columns, and is not used")
    return kept


def _has_time(sheet: Sheet, form: LogFormat) -> bool:
    return form.of_table(sheet.cells.columns).time[0] in sheet.cells


def _is_summary(sheet: Sheet, sheets: Sequence[Sheet]) -> bool:
    """Whether a table without a time column is a few rows of totals or a legend, on one worksheet with another."""
    beside = sum(other.title == sheet.title for other in sheets) > 1
    return beside and len(sheet.cells) <= _MOST_SUMMARY_ROWS and not sheet.captions.str.match(r"\d+[-/.]").any()


def _check_one_clock(sheets: Sequence[tuple[Sheet, LogFormat]]) -> None:
    if len(sheets) > 1:
        kinds = {is_elapsed(sheet.cells, form): sheet.sources[0] for sheet, form in sheets if len(sheet.cells)}
        if len(kinds) > 1 and not sheets[0][1].time_zero:
            raise InputError(
                f"{kinds[True]}: counts time from a start, but {kinds[False]} has dates; "
                "set [log] time_zero to the date and time of 0"
            )


def _in_one_zone(times: list[pd.DatetimeIndex], sheets: list[Sheet]) -> list[pd.DatetimeIndex]:
    zone = next((stamps.tz for stamps in times if stamps.tz), None)
    for stamps, sheet in zip(times, sheets, strict=True):
        if zone and not stamps.tz and stamps.notna().any():
            raise InputError(f"{sheet.sources[0]}: its times have no UTC offset, but others do; set [log] zone")
    return [stamps.tz_convert(zone) if stamps.tz else stamps.tz_localize(zone) for stamps in times]


def _table(
    sheet: Sheet,
    times: pd.DatetimeIndex,
    form: LogFormat,
    needed: Mapping[str, Column],
    factors: Mapping[tuple[str, str], float],
    window: tuple[Moment, Moment],
    remarks: Remarks,
) -> Table:
    inside, labels = select_between(times, *window), sheet.cells.index
    remarks.count(labels[~inside & times.notna()], Fate.OUTSIDE)
    assert isinstance(labels, pd.MultiIndex)
    misdated = np.zeros(len(times), bool)
    if form.check_dates:
        misdated[inside] = find_misdated(times[inside], np.asarray(labels.codes[0])[inside])
    advice = "is far from the rows beside it; correct its date or, if it is right, set [log] check_dates = false"
    remarks.reject_cells(sheet.cells[form.time[0]], misdated, advice)
    remarks.count(labels[misdated], Fate.FAULTY)
    inside &= ~misdated
    cells = sheet.cells.loc[inside, [name for name in sheet.cells if name in needed]]
    units = {name: column.unit for name, column in needed.items()}
    values = read_numbers(cells, form, sheet.point_is_decimal, remarks, units)
    if (again := times[inside].duplicated()).any():
        again &= pd.MultiIndex.from_arrays([labels.codes[0][inside], times[inside]]).duplicated()
        for name in (name for name, column in needed.items() if column.adds_up and name in values):
            what = "has the time of an earlier row, and counts once; add up the amounts if there were two"
            remarks.note_cells(values[name], again & (values[name] > 0).to_numpy(), what)
    for (table, name), size in factors.items():
        if size != 1:
            values.loc[values.index.get_level_values(0) == table, values.columns.isin([name, name + LIMIT])] *= size
    return Table.of(times[inside], values, set(map(str, sheet.cells)) - set(form.time), sheet.header, remarks)


def find_conflicts(times: pd.DatetimeIndex, values: pd.DataFrame, remarks: Remarks) -> Array:
    """Reject the cells that differ from an earlier row's of the same time, and return which those are."""
    first = values.groupby(to_instants(times)).transform("first")
    conflicts = (first - values).abs().to_numpy(float) > 0
    for row, column in np.argwhere(conflicts)[:20]:
        name = values.columns[column]
        other = values[name][times == times[row]].dropna()
        advice = "" if times.tz else ", or set [log] zone if the clocks went back"
        if other.index[0][0] != values.index[row][0]:
            rivals = advise_on_rivals(other.index[0][0], values.index[row][0])
            advice += f". If {_owner(name)} means different things there, {rivals}"
        remarks.reject(
            f"{place(values.index[row])}: {_owner(name)} is {values[name].iloc[row]:.15g} at {times[row].isoformat()}, "
            f"but {other.iloc[0]:.15g} in {place(other.index[0])}; remove one{advice}"
        )
    return conflicts


# The row of units that many tables have below their header.


def find_factors(
    sheets: Sequence[Sheet], columns: Mapping[str, Column], remarks: Remarks
) -> dict[tuple[str, str], float]:
    """By table and column, the factor to the plant file's unit, where tables state different units for a column.

    Where all state the same one, the plant file's unit counts, and a note says if that is another.
    """
    stated = defaultdict(list)
    for sheet in (sheet for sheet in sheets if len(sheet.cells)):
        for name, cell in zip(sheet.cells.columns, sheet.cells.iloc[0], strict=True):
            unit = columns[name].unit if name in columns else None
            if unit and isinstance(cell, str) and (text := cell.strip("[]() "))[:1].isalpha():
                with suppress(ValueError):
                    stated[name].append((sheet.cells.index[0], text, factor(text, unit)))
    factors = {}
    for name, found in stated.items():
        differ, unit = len({size for *_, size in found if size}) > 1, columns[name].unit
        for label, text, size in found:
            if size and abs(size - 1) > 1e-9:
                done = f"and was converted to {unit}" if differ else f"but the plant file's {unit} counts; check that"
                remarks.note(f"{place(label)}: {name} is said to be in {text}, {done}", key=f"{name} in {text}")
                factors[label[0], name] = size if differ else 1.0
    return factors
