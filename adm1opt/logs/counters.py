"""Read meters that count up, and that may be reset or roll over."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from adm1opt.arrays import Array, Float, Int
from adm1opt.errors import InputError
from adm1opt.logs.periods import median_step
from adm1opt.logs.remarks import RowMask

# A column is recognised as a counter by the number of its rises, and by their share of its changes.
_MIN_RISES = 7
_MANY_RISES = 24
_MIN_RISING_SHARE = 0.85
_MIN_SAWTOOTH_SHARE = 0.7  # With many rises, this share may be a counter that is reset often.

_MAX_RATE_CHANGE = 0.3  # the share by which a steady flow across a reset may differ from the one before
_MAX_DOSE_RATIO = 1.5  # of a dose across a reset to the largest recent one
_RECENT_DOSES = 200  # the number of doses that count as recent
_MIN_JUMP = 10  # usual rises, by which a count jumps back up after lost messages
_RATE_WINDOW = 7  # the number of rises whose median is the usual rate


class Increments(NamedTuple):
    """What a counter gained from each start to its end. Where that is not known, there is no entry.

    Attributes:
        starts, ends: The periods, as instants.
        amounts: The gain in each, in the counter's unit.
        resolution: The power of ten to which the counts are rounded, or 0 if that is below 0.001.
    """

    starts: Int[Array, "periods"]
    ends: Int[Array, "periods"]
    amounts: Float[Array, "periods"]
    resolution: float


def is_counter(values: pd.Series, stated: bool | None, trust_rises: bool) -> bool:
    """Tell whether a column of amounts is a counter.

    Args:
        values: The column's values, in order.
        stated: What the plant file says, if anything. That decides.
        obvious: Whether many rises prove it. They do for gas, but a feed's may be a rising ration.

    Raises:
        InputError: If the column may be a counter, but that is not sure.
    """
    if stated is not None:
        return stated
    changes = np.diff(values.dropna().to_numpy())
    rises = np.count_nonzero(changes > 0)
    share = rises / max(int(np.count_nonzero(changes)), 1)
    if rises < _MIN_RISES or share < (_MIN_SAWTOOTH_SHARE if rises >= _MANY_RISES else _MIN_RISING_SHARE):
        return False
    if trust_rises and rises >= _MANY_RISES and share >= _MIN_RISING_SHARE:
        return True
    raise InputError(
        f"{values.index[0][0]}: {values.name} keeps rising, as a counter does; "
        "set counter = true on it in the plant file, or false if each row is an amount of its own"
    )


def read_counter(counts: pd.Series, times: Int[Array, "rows"], is_steady: bool) -> Increments:
    """Turn a counter's values into the amounts between them.

    Args:
        counts: The counter's column, with NaN for an empty cell.
        times: The rows' instants.
        is_steady: Whether it counts a steady flow, such as gas, and not doses.
    """
    values = counts.dropna().to_numpy()
    times = times[counts.notna()]
    kept = ~_find_dropouts(values, times)
    values = values[kept]
    times = times[kept]
    amounts = np.diff(values)
    durations = np.diff(times)
    for i in np.flatnonzero(amounts < 0):
        # After a reset, the new count is all that came since. A roll-over adds the rest up to the next power of ten.
        old, new = values[i : i + 2]
        rolled_over = new + 10 ** np.ceil(np.log10(max(old, 1e-30) * (1 + 1e-12))) - old
        if is_steady:
            expected = amounts[i - 1] / durations[i - 1] * durations[i] if i else np.nan
            nearest = min(new, rolled_over, key=lambda amount: abs(amount - expected))
            amounts[i] = nearest if abs(nearest - expected) <= _MAX_RATE_CHANGE * expected else np.nan
        else:
            max_dose = _MAX_DOSE_RATIO * np.nanmax(amounts[:i][-_RECENT_DOSES:], initial=0.0)
            if rolled_over <= max_dose < old / 3:  # A count of only a few doses has not reached the counter's end.
                amounts[i] = rolled_over
            else:
                amounts[i] = new if new < old / 2 or new <= max_dose else np.nan
    starts = times[:-1].copy()
    if is_steady:
        _join_standstills(starts, times[1:], amounts)
    known = amounts >= 0
    return Increments(starts[known], times[1:][known], amounts[known], _find_resolution(values))


def _find_dropouts(values: Float[Array, "rows"], times: Int[Array, "rows"]) -> RowMask:
    """Find the counts that are far too low, as lost messages are: from them, the count jumps back to where it was."""
    steps = np.diff(values)
    dropouts = np.zeros(len(values), bool)
    if (steps > 0).any():
        # After a pause in the rows, a large rise is no surprise.
        jumps = (steps > _MIN_JUMP * np.median(steps[steps > 0])) & (np.diff(times) <= 3 * median_step(times))
        falls = np.append(-1, np.flatnonzero(steps < 0))
        for jump in np.flatnonzero(jumps):
            fall = falls[np.searchsorted(falls, jump) - 1]  # the last one before the jump
            if fall < 0:  # The log may begin with a dropout to zero.
                dropouts[: jump + 1] = values[jump] == 0
            elif values[jump] < values[fall] <= values[jump + 1]:
                dropouts[fall + 1 : jump + 1] = True
    return dropouts


def _join_standstills(starts: Int[Array, "n"], ends: Int[Array, "n"], amounts: Float[Array, "n"]) -> None:
    """Join, in place, the periods in which a count stood still to the one in which it caught up. Theirs become NaN.

    It has caught up if the rate over the joined period is above a third of the usual one.
    """
    moves = np.flatnonzero(amounts != 0)
    firsts = np.append(0, moves + 1)[:-1]  # the first period since the move before
    rates = pd.Series(amounts[moves] / (ends[moves] - starts[firsts]))
    caught_up = (rates > rates.rolling(_RATE_WINDOW, min_periods=1).median() / 3).to_numpy()
    starts[moves[caught_up]] = starts[firsts[caught_up]]
    next_move = np.searchsorted(moves, np.arange(len(amounts)))
    amounts[(amounts == 0) & np.append(caught_up, False)[next_move]] = np.nan


def _find_resolution(values: Float[Array, "rows"]) -> float:
    for power in range(3, -4, -1):
        multiples = values / 10.0**power
        if np.allclose(multiples, multiples.round(), rtol=0, atol=1e-6):
            return 10.0**power
    return 0.0
