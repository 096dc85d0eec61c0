"""Join and compare tables that have columns in common.

They may be files of one series, such as daily exports, or they may use one heading for two different things.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from adm1opt.arrays import Array, Int
from adm1opt.logs.numbers import ABSENT
from adm1opt.logs.remarks import Remarks, RowMask, describe_row, number_tables
from adm1opt.logs.sheets import advise_on_choice
from adm1opt.logs.tables import Table, find_conflicts, join_times, list_value_columns, stack_tables
from adm1opt.schema.columns import Column, normalise_name
from adm1opt.times import to_instants

_MIN_SWITCHES = 4  # from one file to the other and back, so that a single odd sample proves nothing
_MAX_DIFFERENCE = 4.0  # between neighbouring values of two files that agree, in standard deviations of one value


def join_series(tables: Sequence[Table], columns: Mapping[str, Column], remarks: Remarks) -> list[Table]:
    """Make one table of those that follow one another in time and have mostly the same header."""
    series: list[list[Table]] = []
    for table in tables:
        for parts in series:
            if all(_is_same_series(table, part, columns) for part in parts):
                parts.append(table)
                break
        else:
            series.append([table])
    return [_join_parts(parts, columns, remarks) if len(parts) > 1 else parts[0] for parts in series]


def _is_same_series(table: Table, other: Table, columns: Mapping[str, Column]) -> bool:
    headings = set(map(normalise_name, table.header))
    others = set(map(normalise_name, other.header))
    if 2 * len(headings & others) <= max(len(headings), len(others)) or table.times.empty or other.times.empty:
        return False
    if any(columns[name].is_located for name in table.columns ^ other.columns if name in columns):
        return False
    firsts, lasts = _find_file_spans(table)
    other_firsts, other_lasts = _find_file_spans(other)
    if not ((firsts[:, None] < other_lasts) & (lasts[:, None] > other_firsts)).any():
        return True
    # The files overlap, but an export may repeat the last rows of the one before.
    earlier, later = sorted((table.times, other.times), key=lambda times: times[0])
    return earlier[0] < later[0] and earlier[-1] < later[-1] and bool(later[later <= earlier[-1]].isin(earlier).all())


def _find_file_spans(table: Table) -> Int[Array, "2 files"]:
    """Return the first and the last instant of each file's rows."""
    return pd.Series(table.instants).groupby(number_tables(table.values.index)).agg(["min", "max"]).to_numpy().T


def _join_parts(parts: Sequence[Table], columns: Mapping[str, Column], remarks: Remarks) -> Table:
    """Join the parts of a series. Where one lacks a column that another has, note it and mark its cells `ABSENT`."""
    part_with = {name: part for part in parts for name in list_value_columns(part.values.columns)}
    values = []
    for part in parts:
        lacking = [name for name in part_with if name not in part.values]
        values.append(part.values.assign(**{name + ABSENT: 1.0 for name in lacking}))
        for name in lacking:
            new = set(part.header) - set(part_with[name].header) - {column.heading for column in columns.values()}
            advice = f"; if it is one of {', '.join(map(repr, sorted(new)))}, say so in [log] rename" if new else ""
            remarks.note(
                f"{describe_row(part.values.index[0])} and on: has no column {name!r}, "
                f"unlike {part_with[name].values.index[0][0]}{advice}"
            )
    return stack_tables(parts, values, remarks)


def compare_sources(tables: Sequence[Table], columns: Iterable[Column], remarks: Remarks) -> list[Table]:
    """Check that files which give a column for the same days mean the same by it.

    Returns:
        The tables without the values that were set aside. Unless `remarks` is tolerant, those are an error.
    """
    tables = list(tables)
    for column in columns:
        positions = [i for i, table in enumerate(tables) if column.name in table.values]
        values = pd.concat([tables[i].values[column.name] for i in positions])
        times = join_times([tables[i] for i in positions])
        origins = np.repeat(positions, [len(tables[i].times) for i in positions])
        faulty = np.zeros(len(values), bool)
        if len(positions) > 1:
            faulty |= find_conflicts(times, values.to_frame(), remarks)[:, 0]
        rows = np.flatnonzero((values > 0 if column.adds_up else values.notna()).to_numpy() & ~faulty)
        rows = rows[np.unique(to_instants(times)[rows], return_index=True)[1]]  # the first of each time, in order
        faulty[rows] = _check_alternating_files(column, values.iloc[rows], origins[rows], remarks)
        for i in np.unique(origins[faulty]):
            kept = tables[i].values[column.name].mask(faulty[origins == i])
            tables[i] = replace(tables[i], values=tables[i].values.assign(**{column.name: kept}))
    return tables


def _check_alternating_files(
    column: Column, values: pd.Series, origins: Int[Array, "rows"], remarks: Remarks
) -> RowMask:
    """Ask about two files whose values alternate in time, if they disagree or if their amounts would add up.

    Args:
        column: The column that is compared.
        values: Its values from all files, in the order of their times.
        origins: The position of each value's `Table`, which may hold several files.
        remarks: Where to report.

    Returns:
        The rows to leave out. Of two files, they are those of the one that the user named later.
    """
    files = number_tables(values.index)
    switches = np.flatnonzero(np.diff(files))
    rejected = np.zeros(len(values), bool)
    if len(switches) < 2 or column.is_located:
        return rejected
    numbers = values.to_numpy()
    pairs = np.sort(np.column_stack([files[switches], files[switches + 1]]))
    distinct, counts = np.unique(pairs, axis=0, return_counts=True)
    for pair in distinct[counts > 1]:
        before = switches[(pairs == pair).all(axis=1)]
        # These are each file's rows next to a switch, so first[k] and second[k] are neighbours in time.
        first, second = sorted((before + (files[before] != file) for file in pair), key=lambda rows: origins[rows[0]])
        first_level = np.median(numbers[first])
        second_level = np.median(numbers[second])
        std = np.hypot(column.std, column.rel_std * max(first_level, second_level))
        is_frequent = len(before) >= _MIN_SWITCHES
        first_name = values.index[first[0]][0]
        second_name = values.index[second[0]][0]
        finding = f"{second_name}: has {column.heading} for the same days as {first_name}"
        advice = f'{advise_on_choice(first_name, second_name)}, or set file = "*" to take both'
        if column.adds_up and (is_frequent or origins[first[0]] != origins[second[0]]):
            remarks.ask(f"{finding}, so it might be counted twice; {advice}")
        elif is_frequent and abs(np.median(numbers[first] - numbers[second])) > _MAX_DIFFERENCE * std:
            remarks.ask(f"{finding}, but at about {second_level:.3g}, not {first_level:.3g}; {advice}")
        else:
            remarks.note(f"{finding}, and both are used; to take one, set file or sheet on it in the plant file")
            continue
        rejected |= files == files[second[0]]
    return rejected
