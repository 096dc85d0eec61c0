"""Feeds that are logged as shares of a total."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from adm1opt.errors import InputError
from adm1opt.logs.numbers import UNKNOWN, strip_mark
from adm1opt.logs.remarks import Remarks
from adm1opt.logs.tables import Table
from adm1opt.schema.sections import Feed

_MAX_SUM = 1.05  # Rounded shares may add up to this.
_LEAST_SUM = 0.95
_LEAST_PERCENT = 2.0  # Shares whose usual sum is above this are percentages.


def multiply_shares(tables: Sequence[Table], feeds: Iterable[Feed], remarks: Remarks) -> list[Table]:
    """Return the tables with each feed's own rate or amount in the place of its share."""
    groups = defaultdict(list)
    for feed in feeds:
        if feed.total_source:
            groups[feed.total_source.name, feed.is_amount].append(feed.source.name)
    for (total, is_amount), columns in groups.items():
        tables = [_multiply(table, total, list(dict.fromkeys(columns)), is_amount, remarks) for table in tables]
    return list(tables)


def _multiply(table: Table, total: str, columns: list[str], is_amount: bool, remarks: Remarks) -> Table:
    """A row that has no share at all keeps the last ration. In any other, a blank share is zero."""
    if not (len(table.values) and any(name in table.values for name in columns)):
        return table
    if lacking := [name for name in (total, *columns) if name not in table.values]:
        raise InputError(f"{table.values.index[0][0]}: has shares of {total}, so it also needs {lacking[0]!r}")
    shares = table.values[columns]
    unknown = np.column_stack([table.find_marked(name, UNKNOWN) for name in columns])
    is_stated = shares.notna().any(axis=1).to_numpy() | unknown.any(axis=1)
    sums = shares.sum(axis=1)
    whole = 100 if sums[sums > 0].median() > _LEAST_PERCENT else 1
    totals = table.values[total]
    faulty = ((sums > _MAX_SUM * whole) | (shares < 0).any(axis=1)).to_numpy()
    remarks.reject_cells(totals, faulty, f"has shares that are negative, or that add up to more than {whole}")
    lacks_some = is_stated & ~unknown.any(axis=1) & (sums < _LEAST_SUM * whole).to_numpy() & (totals > 0).to_numpy()
    remarks.note_cells(totals, lacks_some, f"has shares that add up to less than {whole}; the rest is left out")

    rations = np.where(unknown | faulty[:, None], np.nan, shares.fillna(0) / whole)
    latest = np.maximum.accumulate(np.where(is_stated, np.arange(len(shares)), -1))
    held = np.where(latest[:, None] < 0, np.nan, rations[latest])
    fed = np.where(totals.to_numpy()[:, None] == 0, 0.0, held * totals.to_numpy()[:, None])
    is_due = totals.notna().to_numpy() | table.find_marked(total, UNKNOWN) | (is_stated & (not is_amount))
    marks = np.where(is_due[:, None] & np.isnan(fed), 1.0, np.nan)
    new = dict(zip(columns, fed.T, strict=True)) | {name + UNKNOWN: marks[:, j] for j, name in enumerate(columns)}
    values = table.values.drop(columns=[name for name in table.values if strip_mark(name) == total]).assign(**new)
    return replace(table, values=values, columns=table.columns - {total})
