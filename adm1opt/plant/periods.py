"""The period that each row of a table stands for. Times are sorted instants."""

from datetime import timedelta

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from adm1opt.core.dae import Array
from adm1opt.plant.times import DAY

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
