"""Meters that count up, and are reset or roll over."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from adm1opt.core.dae import Array
from adm1opt.errors import InputError
from adm1opt.plant.tables import Table
from adm1opt.plant.times import instants

_RISING, _FEWEST, _PLENTY = 0.85, 7, 24  # the share of a counter's changes that are rises, and counts of them
_LIKE = 0.3  # how far what is counted across a reset may be from the rate before it


class Counted(NamedTuple):
    """What was counted from each start to its end, in instants. Where that is not known, there is no entry."""

    starts: Array
    ends: Array
    amounts: Array


def counted(table: Table, column: str, steady: bool) -> Counted:
    """After a reset, a counter shows what came since. Of something `steady`, that must fit the rate before."""
    values, times = table.values[column].dropna().to_numpy(), instants(table.times)[table.values[column].notna()]
    # A lone zero, after which the count goes on from where it was, is a lost message.
    lost = np.zeros(len(values), bool)
    lost[1:-1] = (values[1:-1] == 0) & (values[:-2] > 0) & (values[2:] >= values[:-2]) & (values[2:] < 2 * values[:-2])
    values, times = values[~lost], times[~lost]
    amounts, widths = np.diff(values), np.diff(times)
    for i in np.flatnonzero(amounts < 0):
        old, new = values[i : i + 2]
        rolled = new + 10 ** np.ceil(np.log10(max(old, 1e-30) * (1 + 1e-12))) - old
        if steady:
            expected = amounts[i - 1] / widths[i - 1] * widths[i] if i else np.nan
            nearest = min(new, rolled, key=lambda amount: abs(amount - expected))
            amounts[i] = nearest if abs(nearest - expected) <= _LIKE * expected else np.nan
        else:
            most = np.nanmax(amounts[max(i - 200, 0) : i], initial=0.0)
            amounts[i] = (
                rolled if rolled <= 1.5 * most < old / 3 else new if new < old / 2 or new <= 1.5 * most else np.nan
            )
    known = amounts >= 0
    return Counted(times[:-1][known], times[1:][known], amounts[known])


def is_counter(values: pd.Series, stated: bool | None, obvious: bool) -> bool:
    """Whether a column of amounts is a counter. If it may be, and that is not `obvious` from many rises, ask."""
    changes = np.diff(values.dropna().to_numpy())
    rises = int((changes > 0).sum())
    if stated is not None or rises < _FEWEST or rises < _RISING * np.count_nonzero(changes):
        return bool(stated)
    if obvious and rises >= _PLENTY:
        return True
    raise InputError(
        f"{values.index[0][0]}: {values.name} keeps rising, as a counter does; "
        "set counter = true on it in the plant file, or false if each row is an amount of its own"
    )
