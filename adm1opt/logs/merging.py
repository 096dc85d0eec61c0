"""Tables that have columns in common: files of one series, and one heading with two meanings."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from adm1opt.arrays import Array
from adm1opt.logs.numbers import UNKNOWN
from adm1opt.logs.remarks import Fate, Remarks, place
from adm1opt.logs.sheets import advise_on_rivals
from adm1opt.logs.tables import Table, find_conflicts, join_times, plain_columns
from adm1opt.schema.columns import Column, plain
from adm1opt.schema.sections import Feed
from adm1opt.times import DAY, to_instants

ABSENT = "\0!"  # ends the name of a column that is 1 in the rows of a file that lacks another column
_FEWEST_TURNS = 4  # from one file to the other, so that a single odd sample is not enough
_DISAGREEMENT = 4.0  # standard deviations of one value, by which neighbours from two files must mostly differ


def join_series(tables: Sequence[Table], columns: Mapping[str, Column], remarks: Remarks) -> list[Table]:
    """Make one table of those that follow one another in time and have mostly the same header."""
    series: list[list[Table]] = []
    for table in tables:
        if fitting := next((parts for parts in series if all(_continues(table, p, columns) for p in parts)), None):
            fitting.append(table)
        else:
            series.append([table])
    return [_concatenated(parts, columns, remarks) for parts in series]


def _continues(table: Table, other: Table, columns: Mapping[str, Column]) -> bool:
    headings, others = set(map(plain, table.header)), set(map(plain, other.header))
    if 2 * len(headings & others) <= max(len(headings), len(others)) or table.times.empty or other.times.empty:
        return False
    if any(columns[name].is_located for name in table.columns ^ other.columns if name in columns):
        return False
    (firsts, lasts), (starts, ends) = _spans(table), _spans(other)
    if not ((firsts[:, None] < ends) & (lasts[:, None] > starts)).any():
        return True
    # An export may repeat the last rows of the one before.
    earlier, later = sorted((table.times, other.times), key=lambda times: times[0])
    staggered = earlier[0] < later[0] and earlier[-1] < later[-1]
    return staggered and bool(later[later <= earlier[-1]].isin(earlier).all())


def _spans(table: Table) -> tuple[Array, Array]:
    """The first and last instant of each stretch of rows that one file has in a row."""
    ticks, labels = to_instants(table.times), table.values.index
    assert isinstance(labels, pd.MultiIndex)
    spans = pd.Series(ticks).groupby(np.asarray(labels.codes[0])).agg(["min", "max"])
    return spans["min"].to_numpy(), spans["max"].to_numpy()


def _concatenated(parts: Sequence[Table], columns: Mapping[str, Column], remarks: Remarks) -> Table:
    if len(parts) == 1:
        return parts[0]
    having = {name: part for part in parts for name in plain_columns(part.values.columns)}
    filled = []
    for part in parts:
        lacking = [name for name in having if name not in part.values]
        filled.append(part.values.assign(**{name + ABSENT: 1.0 for name in lacking}))
        for name in lacking:
            new = set(part.header) - set(having[name].header) - {column.heading for column in columns.values()}
            renamed = f"; if it is one of {', '.join(map(repr, sorted(new)))}, say so in [log] rename" * bool(new)
            remarks.note(
                f"{place(part.values.index[0])} and on: has no column {name!r}, "
                f"unlike {having[name].values.index[0][0]}{renamed}"
            )
    times = join_times(parts)
    known = frozenset().union(*(part.columns for part in parts))
    return Table.of(times, pd.concat(filled), known, parts[0].header, remarks)


def compare_sources(tables: Sequence[Table], columns: Iterable[Column], remarks: Remarks) -> list[Table]:
    """Check that the files which give a column side by side mean the same by it. Returns the tables to go on with."""
    tables = list(tables)
    for column in columns:
        having = [i for i, table in enumerate(tables) if column.name in table.values]
        values = pd.concat([tables[i].values[column.name] for i in having])
        times = join_times([tables[i] for i in having])
        owners = np.repeat(having, [len(tables[i].times) for i in having])
        faulty = np.zeros(len(values), bool)
        if len(having) > 1:
            faulty |= find_conflicts(times, values.to_frame(), remarks)[:, 0]
        rows = np.flatnonzero(values.notna().to_numpy() & ~faulty & ((values > 0).to_numpy() | (not column.adds_up)))
        rows = rows[~times[rows].duplicated()]
        rows = rows[np.argsort(to_instants(times[rows]), kind="stable")]
        faulty[rows] |= _find_rivals(column, values.iloc[rows], owners[rows], remarks)
        for i in np.unique(owners[faulty]):
            kept = tables[i].values[column.name].mask(faulty[owners == i])
            tables[i] = replace(tables[i], values=tables[i].values.assign(**{column.name: kept}))
    return tables


def _find_rivals(column: Column, values: pd.Series, tables: Array, remarks: Remarks) -> Array:
    """Of two files whose values alternate in time, reject the later named if they disagree or would add up."""
    assert isinstance(values.index, pd.MultiIndex)
    files, names, numbers = np.asarray(values.index.codes[0], int), values.index.levels[0], values.to_numpy()
    turns, rejected = np.flatnonzero(np.diff(files)), np.zeros(len(values), bool)
    if len(turns) < 2 or column.is_located:
        return rejected
    pairs = np.sort(np.column_stack([files[turns], files[turns + 1]]))
    distinct, counts = np.unique(pairs, axis=0, return_counts=True)
    for pair in distinct[counts > 1]:
        at = turns[(pairs == pair).all(axis=1)]
        first, second = (np.where(files[at] == file, at, at + 1) for file in pair)
        if tables[first[0]] > tables[second[0]]:
            first, second = second, first
        levels = float(np.median(numbers[first])), float(np.median(numbers[second]))
        noise = np.hypot(column.std, column.rel_std * max(levels))
        difference = abs(np.median(numbers[first] - numbers[second]))
        disagree = difference > _DISAGREEMENT * noise and len(at) >= _FEWEST_TURNS
        start = f"{names[files[second[0]]]}: has {column.heading} for the same days as {names[files[first[0]]]}"
        key = f'{advise_on_rivals(*names[pair])}, or set file = "*" to take both'
        if column.adds_up and (tables[first[0]] != tables[second[0]] or len(at) >= _FEWEST_TURNS):
            remarks.ask(f"{start}, so it might be counted twice; {key}")
        elif disagree and not column.adds_up:
            remarks.ask(f"{start}, but at about {levels[1]:.3g}, not {levels[0]:.3g}; {key}")
        else:
            remarks.note(f"{start}, and both are used; to take one, set file or sheet on it in the plant file")
            continue
        rejected |= files == files[second[0]]
    return rejected


# Rows whose dates were filled in ahead of the data, as in a sheet that is laid out for a month.

_MOSTLY = 0.8  # of a table's rows that have a reading, if it is kept in full


def drop_unfilled(
    tables: Sequence[Table], feeds: Collection[Feed], sensors: Collection[str], remarks: Remarks
) -> list[Table]:
    """Leave out each table's last rows that say nothing. `sensors` are the names of their columns."""
    found = [_find_unfilled(table, feeds, sensors) for table in tables]
    last = max(to_instants(table.times)[~rows].max(initial=0) for table, rows in zip(tables, found, strict=True))
    kept = []
    for table, unfilled in zip(tables, found, strict=True):
        if table.columns.isdisjoint(sensors) and any(f.blank for f in feeds if f.source.name in table.values):
            unfilled &= to_instants(table.times) > last  # the plant file says what these blanks mean
        if not unfilled.all():
            dates = pd.Series(table.times, table.values.index, name="the row")
            remarks.note_cells(dates, unfilled, "is dated ahead of the data, and was left out")
        remarks.count(table.values.index[unfilled], Fate.AHEAD)
        kept.append(table.select(~unfilled) if unfilled.any() else table)
    return kept


def _find_unfilled(table: Table, feeds: Collection[Feed], sensors: Collection[str]) -> Array:
    names = plain_columns(table.values.columns)
    if not names or table.times.empty:
        return np.zeros(len(table.times), bool)
    filled = table.values[names].notna().any(axis=1).to_numpy()
    if table.columns.isdisjoint(sensors):
        marks = [table.marked(feed.source.name, UNKNOWN) for feed in feeds if feed.source.name in table.values]
        return ~_up_to_last(np.any([filled, *marks], axis=0))
    unfilled, nonzero = ~_up_to_last(filled), table.values[names].fillna(0) != 0
    read = nonzero[[name for name in names if name in sensors]].any(axis=1).to_numpy()
    if len(read) < 3 or np.median(np.diff(to_instants(table.times))) < DAY / 4:
        return unfilled
    # A sheet that is kept in full may end early in any month, and its formulas may give zeros from there on.
    assert isinstance(table.values.index, pd.MultiIndex)
    sheets = np.asarray(table.values.index.codes[0])
    in_use = pd.Series(nonzero.any(axis=1).to_numpy()).groupby(sheets).transform(_up_to_last).to_numpy(bool)
    is_full = in_use.any() and read[in_use].mean() >= _MOSTLY
    several = pd.Series(~in_use).groupby(sheets).transform("sum").to_numpy() > 1
    return unfilled | ~in_use & several & is_full


def _up_to_last(rows: Array | pd.Series) -> Array:
    """Which rows come no later than the last one that is true."""
    return np.logical_or.accumulate(np.asarray(rows)[::-1])[::-1]
