"""The spacing of a table's rows, and the period that each row stands for. Times are instants."""

from datetime import timedelta

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from adm1opt.arrays import Array, Int
from adm1opt.times import MICROSECONDS_PER_DAY

LONG_STEP = 1.5  # A step of more than this many usual steps has left out a row.
LONG_PAUSE = 10  # A step of more than this many usual steps casts doubt on a date.
_WINDOW = 11  # the number of steps that define the usual spacing, which may change along a log
_MAX_JITTER = 0.25  # the share of the usual spacing by which a usual step may differ from it


def usual_steps(times: Int[Array, "rows"]) -> Int[Array, "rows-1"]:
    """Return the usual spacing around each step between sorted times, which is the lower median of its neighbours."""
    steps = np.diff(times)
    if (steps == steps[:1]).all():
        return steps
    width = min(_WINDOW, len(steps))
    medians = np.sort(sliding_window_view(steps, width))[:, (width - 1) // 2]
    return np.pad(medians, (width // 2, (width - 1) // 2), mode="edge")


def median_step(times: Int[Array, "rows"]) -> float:
    """Return the median step between at least two sorted times."""
    return float(np.median(np.diff(times)))


def regularity(times: Int[Array, "rows"]) -> float:
    """Return the share of the steps between sorted times that have the usual spacing."""
    usual = usual_steps(times)
    return float(np.mean(abs(np.diff(times) - usual) <= _MAX_JITTER * usual)) if len(usual) else 0.0


def is_regular(times: Int[Array, "rows"]) -> bool:
    """Tell whether most steps between sorted times have the usual spacing."""
    return regularity(times) > 0.5


def has_recurring_pauses(times: Int[Array, "rows"]) -> bool:
    """Tell whether at least half of the long steps come again a day or a week later, as nights and weekends do."""
    usual = usual_steps(times)
    long = np.diff(times) > LONG_STEP * usual
    ends = times[1:][long]
    slack = usual[long] // 2
    later = ends + np.array([[MICROSECONDS_PER_DAY], [7 * MICROSECONDS_PER_DAY]])
    recurs = np.searchsorted(ends, later + slack) > np.searchsorted(ends, later - slack)
    return bool(long.any() and recurs.any(axis=0).mean() >= 0.5)


def longest_pause(times: Int[Array, "rows"]) -> float:
    """Return the longest step that casts no doubt on a date: a day, or ten usual steps. Times may be in any order."""
    steps = np.abs(np.diff(times))
    return max(MICROSECONDS_PER_DAY, LONG_PAUSE * float(np.median(steps[steps > 0]))) if steps.any() else np.inf


def find_periods(
    times: Int[Array, "rows"], stamp: str, has_gaps: bool, period: timedelta | None = None
) -> tuple[Int[Array, "rows"], Int[Array, "rows"]]:
    """Return the start and the end of each row's period.

    Args:
        times: The rows' times, sorted.
        stamp: Whether a row's time is the "start" or the "end" of its period.
        has_gaps: Whether a long step is a gap, which no period reaches across.
        period: The length of every period. By default, a period lasts until the next row, and a lone one for a day.
    """
    if stamp == "end":
        starts, ends = find_periods(-times[::-1], "start", has_gaps, period)
        return -ends[::-1], -starts[::-1]
    if period or len(times) < 2:
        return times, times + (period // timedelta(microseconds=1) if period else MICROSECONDS_PER_DAY)
    steps = np.diff(times)
    usual = usual_steps(times)
    return times, times + np.append(np.where(has_gaps & (steps > LONG_STEP * usual), usual, steps), usual[-1])
