"""Meters that count up, and are reset or roll over."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from adm1opt.arrays import Array
from adm1opt.errors import InputError
from adm1opt.logs.tables import Table
from adm1opt.times import to_instants

_RISING, _FEWEST, _PLENTY = 0.85, 7, 24  # the share of a counter's changes that are rises, and counts of them
_SAWING = 0.7  # the share of rises from which a long column may be a counter that is reset often
_LEAP = 10  # usual rises
_LIKE = 0.3  # how far what is counted across a reset may be from the rate before it


class Counted(NamedTuple):
    """What was counted from each start to its end, in instants. Where that is not known, there is no entry."""

    starts: Array
    ends: Array
    amounts: Array
    resolution: float


def counted(table: Table, column: str, steady: bool) -> Counted:
    """After a reset, a counter shows what came since. Of something `steady`, that must fit the rate before."""
    values, times = table.values[column].dropna().to_numpy(), to_instants(table.times)[table.values[column].notna()]
    kept = ~_lost(values, times)
    values, times = values[kept], times[kept]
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
    known, starts = amounts >= 0, times[:-1].copy()
    if steady:
        _await_ticks(starts, times[1:], amounts, known)
    resolution = next(
        (
            size
            for size in (10.0**power for power in range(3, -4, -1))
            if np.allclose(values / size, np.round(values / size), 0, 1e-6)
        ),
        0,
    )
    return Counted(starts[known], times[1:][known], amounts[known], resolution)


def _lost(values: Array, times: Array) -> Array:
    """Values that are far too low, as lost messages are: from them, the count leaps back to where it was."""
    steps, lost = np.diff(values), np.zeros(len(values), bool)
    if (steps > 0).any():
        leaps = (steps > _LEAP * np.median(steps[steps > 0])) & (np.diff(times) <= 3 * np.median(np.diff(times)))
        falls = np.append(-1, np.flatnonzero(steps < 0))
        for i in np.flatnonzero(leaps):
            if (fall := falls[np.searchsorted(falls, i) - 1]) < 0:
                lost[: i + 1] = not values[i]
            elif values[i] < values[fall] <= values[i + 1]:
                lost[fall + 1 : i + 1] = True
    return lost


def _await_ticks(starts: Array, ends: Array, amounts: Array, known: Array) -> None:
    """Join, in place, the periods in which a count stood still to the one in which it caught up, if it did."""
    ticks = np.flatnonzero(amounts != 0)
    firsts = np.append(0, ticks[:-1] + 1)[: len(ticks)]
    rates = pd.Series(amounts[ticks] / (ends[ticks] - starts[firsts]))
    caught_up = (rates > rates.rolling(_FEWEST, min_periods=1).median().div(3)).to_numpy()
    starts[ticks[caught_up]] = starts[firsts[caught_up]]
    known &= (amounts != 0) | ~np.append(caught_up, False)[np.searchsorted(ticks, np.arange(len(amounts)))]


def is_counter(values: pd.Series, stated: bool | None, obvious: bool) -> bool:
    """Whether a column of amounts is a counter. If it may be, and that is not `obvious` from many rises, ask."""
    changes = np.diff(values.dropna().to_numpy())
    rises = int((changes > 0).sum())
    share = rises / max(int(np.count_nonzero(changes)), 1)
    if stated is not None or rises < _FEWEST or share < (_SAWING if rises >= _PLENTY else _RISING):
        return bool(stated)
    if obvious and rises >= _PLENTY and share >= _RISING:
        return True
    raise InputError(
        f"{values.index[0][0]}: {values.name} keeps rising, as a counter does; "
        "set counter = true on it in the plant file, or false if each row is an amount of its own"
    )
