"""Find the rows whose date is mistyped, as the order and the spacing of the other rows show.

A *pause* is a step between rows that is long enough to cast doubt, and a *cluster* is the rows between two pauses in
time. Real logs have pauses too, so a row is only called misdated if its file or its date gives further evidence.
"""

import numpy as np
import pandas as pd

from adm1opt.arrays import Array, Int
from adm1opt.logs.periods import LONG_PAUSE, LONG_STEP, is_regular, longest_pause
from adm1opt.logs.remarks import RowMask, split_by_table
from adm1opt.times import MICROSECONDS_PER_DAY, to_instants

_MONTH = 30.44 * MICROSECONDS_PER_DAY
_YEAR = 366 * MICROSECONDS_PER_DAY
_MIN_ROWS = 5  # Fewer rows show no pattern. This many near a row's time show that it was only entered out of order.
_MIN_ROWS_FOR_DAYS = 13  # Fewer rows show only a mistyped month or year, not a mistyped day.
_MIN_SHORT_STEPS = 3  # that show in which direction a file is ordered
_MIN_ORDERED_SHARE = 0.75  # of a file's short steps that must go one way, for its order to mean something
_MAX_EXCURSION_ROWS = 48  # More rows in succession than this are not taken for a typing error.
_MAX_END_ROWS = 3  # The same at a table's start or end, where no further row shows what was meant.


def find_misdated(times: pd.DatetimeIndex, labels: pd.Index) -> RowMask:
    """Find the misdated rows of a table. Their times and labels are in the order in which the files have them."""
    instants = to_instants(times)
    misdated = np.zeros(len(times), bool)
    pause = max(longest_pause(instants), _MONTH / 2 if len(times) < _MIN_ROWS_FOR_DAYS else 0)
    if len(times) < _MIN_ROWS or not (np.abs(np.diff(instants)) > pause).any():
        return misdated
    ordered = np.sort(instants)
    clusters = np.searchsorted(ordered[1:][np.diff(ordered) > pause], instants, "right")
    for rows in split_by_table(labels):
        misdated[rows] = _find_excursions(instants[rows], clusters[rows], pause)
    others = np.sort(instants[~misdated])
    misdated &= np.searchsorted(others, instants + pause) - np.searchsorted(others, instants - pause) < _MIN_ROWS
    misdated[~misdated] = _find_stray_ends(times[~misdated], pause)
    return misdated


def _find_excursions(instants: Int[Array, "rows"], clusters: Int[Array, "rows"], pause: float) -> RowMask:
    """Find the rows for which an ordered file jumps to another cluster and then returns, or jumps back by a year."""
    misdated = np.zeros(len(instants), bool)
    steps = np.diff(instants)
    directions = np.sign(steps[(steps != 0) & (np.abs(steps) <= pause)])
    if len(directions) < _MIN_SHORT_STEPS or (1 + abs(directions.mean())) / 2 < _MIN_ORDERED_SHARE:
        return misdated
    usual_step = pause / LONG_PAUSE
    for row in np.flatnonzero(np.diff(clusters)):  # the last row before a jump
        if misdated[row]:
            continue
        following = clusters[row + 1 :]
        ahead = np.sign(directions.mean()) * (instants[row + 1 :][: _MAX_EXCURSION_ROWS + 1] - instants[row])
        resumes = (ahead >= 0) & (ahead <= pause * (1 + np.arange(len(ahead)) / LONG_PAUSE))
        count = resumes.argmax()
        if not resumes.any() and 0 < ahead[0] + _YEAR <= MICROSECONDS_PER_DAY + LONG_STEP * usual_step:
            count = np.append(following != following[0], True).argmax()  # They all bear last year's number.
        misdated[row + 1 :][:count] = following[:count] != clusters[row]
    return misdated


def _find_stray_ends(times: pd.DatetimeIndex, pause: float) -> RowMask:
    """Find a regular table's first or last few rows, if they lie beyond a pause and their date looks mistyped."""
    misdated = np.zeros(len(times), bool)
    distinct = times.unique().sort_values()
    instants = to_instants(distinct)
    if len(distinct) < _MIN_ROWS or not is_regular(instants):
        return misdated
    for before in (np.flatnonzero(np.diff(instants) > pause) + 1).tolist():  # the number of rows before a pause
        after = len(distinct) - before
        earlier, later = distinct[before - 1 : before + 1].tz_localize(None)
        if after <= _MAX_END_ROWS < before and _is_mistyped(later, earlier, pause):
            misdated |= times >= distinct[before]
        if before <= _MAX_END_ROWS < after and _is_mistyped(earlier, later, pause):
            misdated |= times < distinct[before]
    return misdated


def _is_mistyped(time: pd.Timestamp, neighbour: pd.Timestamp, pause: float) -> bool:
    """Tell whether a time is over a year from its neighbour, or would be next to it but for a typing error.

    Such an error is a wrong month or year, or day and month swapped.
    """
    months = round((time - neighbour) / pd.Timedelta(microseconds=_MONTH))
    if abs(months) > 12:
        return True
    usual_step = pause / LONG_PAUSE
    if (
        abs(months) < 12 and usual_step >= LONG_STEP * MICROSECONDS_PER_DAY
    ):  # Another month may fit weekly rows by chance.
        return False
    corrections = [time - pd.DateOffset(months=months)]
    if time.day <= 12 and time.month != time.day:
        corrections.append(time.replace(month=time.day, day=time.month))
    microsecond = pd.Timedelta(microseconds=1 if time > neighbour else -1)  # counts away from the neighbour
    return any(0 < (corrected - neighbour) / microsecond <= LONG_STEP * usual_step for corrected in corrections)
