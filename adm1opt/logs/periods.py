"""The period that each row of a table stands for. Times are sorted instants."""

from datetime import timedelta

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from adm1opt.arrays import Array
from adm1opt.times import DAY, to_instants

NEIGHBOURS = 11  # steps that define the usual spacing, which may change along a log
JITTER = 0.25
LONG_STEP = 1.5


def usual_steps(times: Array) -> Array:
    """The usual spacing around each step: the lower median of its neighbours."""
    steps = np.diff(times)
    if (steps == steps[:1]).all():
        return steps
    width = min(NEIGHBOURS, len(steps))
    medians = np.sort(sliding_window_view(steps, width))[:, (width - 1) // 2]
    return np.pad(medians, (width // 2, (width - 1) // 2), mode="edge")


def regularity(times: Array) -> float:
    """The share of steps that have the usual spacing."""
    usual = usual_steps(times)
    return float(np.mean(abs(np.diff(times) - usual) <= JITTER * usual)) if len(usual) else 0.0


def pauses_by_habit(times: Array) -> bool:
    """Whether most long steps come again a day or a week later, as nights and weekends do."""
    usual = usual_steps(times)
    long = np.diff(times) > LONG_STEP * usual
    ends, slack = times[1:][long], usual[long] // 2
    again = [
        np.searchsorted(ends, ends + lag + slack) > np.searchsorted(ends, ends + lag - slack) for lag in (DAY, 7 * DAY)
    ]
    return bool(long.any() and np.mean(again[0] | again[1]) >= 0.5)


def row_periods(times: Array, stamp: str, gaps: bool, stated: timedelta | None = None) -> tuple[Array, Array]:
    """The start and end of each row's period. If the table has `gaps`, no period reaches across a long step."""
    if stamp == "end":
        starts, ends = row_periods(-times[::-1], "start", gaps, stated)
        return -ends[::-1], -starts[::-1]
    if stated or len(times) < 2:
        return times, times + (stated // timedelta(microseconds=1) if stated else DAY)
    steps, usual = np.diff(times), usual_steps(times)
    return times, times + np.append(np.where(gaps & (steps > LONG_STEP * usual), usual, steps), usual[-1])


# Rows whose date is mistyped, as the order and spacing of the other rows show.

_LONG_PAUSE = 10  # usual steps
_IN_ORDER = 0.75  # the share of a file's short steps that must go one way, for its order to mean something
_MOST_IN_A_ROW, _MOST_AT_AN_END = 48, 3
_FEWEST_NEIGHBOURS = 5  # rows near its time, which show that a row was only entered out of order
_FEWEST_FOR_DAYS = 13  # rows from which a mistyped day shows; fewer show only a mistyped month or year
_MONTH, _YEAR = 30.44 * DAY, 366 * DAY


def longest_pause(ticks: Array) -> float:
    """The longest step between a table's rows that raises no doubt: a day, or ten usual steps."""
    steps = np.abs(np.diff(ticks))
    return max(DAY, _LONG_PAUSE * float(np.median(steps[steps > 0]))) if steps.any() else np.inf


def find_misdated(times: pd.DatetimeIndex, files: Array) -> Array:
    """Which of a table's rows are misdated. They are in the order of their `files`, which are given as numbers."""
    ticks, found = to_instants(times), np.zeros(len(times), bool)
    pause = max(longest_pause(ticks), _MONTH / 2 if len(ticks) < _FEWEST_FOR_DAYS else 0)
    if len(ticks) < _FEWEST_NEIGHBOURS or not (np.abs(np.diff(ticks)) > pause).any():
        return found
    ordered = np.sort(ticks)
    stretches = np.searchsorted(ordered[1:][np.diff(ordered) > pause], ticks, "right")  # between long pauses
    for rows in np.split(np.arange(len(ticks)), np.flatnonzero(np.diff(files)) + 1):
        found[rows] = _interrupts(ticks[rows], stretches[rows], pause)
    others = np.sort(ticks[~found])
    near = np.searchsorted(others, ticks + pause) - np.searchsorted(others, ticks - pause)
    found &= near < _FEWEST_NEIGHBOURS
    found[~found] = _is_beyond_an_end(times[~found], pause)
    return found


def _interrupts(ticks: Array, stretches: Array, pause: float) -> Array:
    """Find the rows for which an ordered file leaps to another stretch of time, and then back; or back by a year."""
    steps, found = np.diff(ticks), np.zeros(len(ticks), bool)
    signs = np.sign(steps[(steps != 0) & (np.abs(steps) <= pause)])
    if len(signs) < 3 or (1 + abs(signs.mean())) / 2 < _IN_ORDER:
        return found
    for leap in np.flatnonzero(np.diff(stretches)):
        if not found[leap]:
            ahead = np.sign(signs.mean()) * (ticks[leap + 1 : leap + 2 + _MOST_IN_A_ROW] - ticks[leap])
            resumed = (ahead >= 0) & (ahead <= pause * (1 + np.arange(len(ahead)) / _LONG_PAUSE))
            count = int(resumed.argmax())
            if not resumed.any() and 0 < ahead[0] + _YEAR <= DAY + LONG_STEP * pause / _LONG_PAUSE:
                count = int(
                    np.append(stretches[leap + 1 :] != stretches[leap + 1], True).argmax()
                )  # last year's number
            away = slice(leap + 1, leap + 1 + count)
            found[away] = stretches[away] != stretches[leap]
    return found


def _is_beyond_an_end(times: pd.DatetimeIndex, pause: float) -> Array:
    """Find a regular table's first or last rows that fit with another month or year, or day and month swapped."""
    distinct, found = times.unique().sort_values(), np.zeros(len(times), bool)
    ticks = to_instants(distinct)
    if len(ticks) < _FEWEST_NEIGHBOURS or regularity(ticks) <= 0.5:
        return found
    for i in np.flatnonzero(np.diff(ticks) > pause).tolist():
        before, after = i + 1, len(ticks) - i - 1
        if not min(before, after) <= _MOST_AT_AN_END < max(before, after):
            continue
        step = 1 if after < before else -1
        kept, odd = (time.tz_localize(None) for time in distinct[i : i + 2][::step])
        months = round((odd - kept) / pd.Timedelta(microseconds=_MONTH))
        meant = [odd - pd.DateOffset(months=months)]
        if odd.day <= 12 and odd.month != odd.day:
            meant.append(odd.replace(month=odd.day, day=odd.month))
        distances = (step * (time - kept) / pd.Timedelta(microseconds=1) for time in meant)
        telling = abs(months) == 12 or pause < LONG_STEP * _LONG_PAUSE * DAY  # a month may fit weekly rows by chance
        if abs(months) > 12 or (
            telling and any(0 < distance <= LONG_STEP * pause / _LONG_PAUSE for distance in distances)
        ):
            found |= times > distinct[i] if after < before else times <= distinct[i]
    return found
