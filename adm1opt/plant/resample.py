"""Pooling a log's fast rows into fewer, more accurate ones, and expanding a result to all rows again.

A digester does nothing in a minute that its hourly means do not show, so an estimator need not take every row.
"""

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd

from adm1opt.arrays import Array, Float, Int
from adm1opt.dae.data import SPIKE_SIGMAS, Quality, Readings, Schedule
from adm1opt.logs.log import Log
from adm1opt.plant.plant import Plant
from adm1opt.schema.sections import Sensor
from adm1opt.times import to_microseconds

_MAX_UNPOOLED = 4  # rows, or readings of one sensor, that a period may hold without being pooled
# The least error of a mean, as a share of its sensor's. On twins, less gained nothing and made the bands too narrow.
_MIN_ERROR_SCALE = 0.5
_SNAP_SPACINGS = 3  # a mean's start or end moves to a row that is within this many spacings of its readings
_CHUNK_ROWS = 20_000  # of an expanded result, to limit the memory that it takes


class LogArrays(NamedTuple):
    """What an estimator takes from a log: the times of its rows in days, its inputs and its readings."""

    times: Float[Array, "rows"]
    schedule: Schedule
    readings: Readings


def pool_rows(plant: Plant, events: LogArrays) -> LogArrays:
    """Replace the rows of each `[log] pool` period that has many by the last one, with the means up to it."""
    times, schedule, readings = events
    period = plant.log.pool // timedelta(microseconds=1)
    periods = _number_periods(times, period)
    is_dense = np.bincount(periods) > _MAX_UNPOOLED
    if not is_dense.any():
        return events
    rows = times[(np.diff(periods, append=-1) != 0) | ~is_dense[periods]]
    edges = schedule.edges
    is_dropped = is_dense.take(_number_periods(edges, period), mode="clip") & (edges < times[-1])
    pooled = (
        _pool_readings(readings[readings.sensor == j], sensor, period, rows)
        for j, sensor in enumerate(plant.sensors.values())
    )
    return LogArrays(rows, _pool_schedule(schedule, np.union1d(edges[~is_dropped], rows)), Readings.merge(*pooled))


def expand_rows(table: pd.DataFrame, log: Log | None, hold: bool) -> Iterator[pd.DataFrame]:
    """Yield a result at every time of its log, in chunks. Between its rows it is interpolated, or else held."""
    if log is None or len(log.times) == len(table):
        yield table
        return
    days = log.days[log.times.get_indexer(table.index)]
    floats = table.select_dtypes(float)
    for first in range(0, len(log.days), _CHUNK_ROWS):
        rows = slice(first, first + _CHUNK_ROWS)
        before = np.searchsorted(days, log.days[rows], "right") - 1
        chunk = table.iloc[before].set_axis(log.times[rows])
        elapsed = log.days[rows] - days[before]
        if hold:  # what belongs to one row's readings is not repeated
            per_row = [name for name in table.columns if name.startswith("NIS") or name == "iterations"]
            yield chunk.assign(**{name: chunk[name] * (elapsed <= 0) for name in per_row})
        else:
            after = np.minimum(before + 1, len(days) - 1)
            share = np.divide(elapsed, days[after] - days[before], out=np.zeros_like(elapsed), where=elapsed > 0)
            low, high = floats.to_numpy()[[before, after]]
            interpolated = pd.DataFrame(low + share[:, None] * (high - low), chunk.index, floats.columns)
            yield pd.concat([interpolated, chunk.drop(columns=floats.columns)], axis=1)[table.columns]


def _number_periods(days: Float[Array, "n"], period: int) -> Int[Array, "n"]:
    """Return the number of the period, of `period` microseconds, that each time lies in or ends."""
    return -(-to_microseconds(days) // period)


def _pool_schedule(schedule: Schedule, edges: Float[Array, "edges"]) -> Schedule:
    """Average the inputs between `edges`. The errors of several reported values average out, but not that of one."""
    fine = schedule.regrid(np.union1d(schedule.edges, edges))
    interval = np.searchsorted(edges, fine.edges[:-1], "right") - 1  # that each of the fine ones lies in
    bounds = np.searchsorted(fine.edges, edges)
    firsts = bounds[:-1]
    amounts = fine.values * np.diff(fine.edges)[:, None]
    totals = np.add.reduceat(amounts, firsts)
    has_several = fine.record[firsts] != fine.record[bounds[1:] - 1]
    rel_std = fine.rel_std[firsts]
    for j in range(len(schedule.names)):
        # Errors add up within one reported value, and in quadrature between values.
        starts = np.flatnonzero(np.diff(interval, prepend=-1) | np.diff(fine.record[:, j], prepend=-1))
        errors = np.add.reduceat(amounts[:, j] * fine.rel_std[:, j], starts)
        std = np.sqrt(np.bincount(interval[starts], errors**2))
        np.divide(std, totals[:, j], out=rel_std[:, j], where=has_several[:, j] & (totals[:, j] > 0))
    values = np.where(has_several, totals / np.diff(edges)[:, None], fine.values[firsts])
    # A mean of several values gets an odd record, so that it shares its error with no neighbour.
    return Schedule(schedule.names, edges, values, rel_std, 2 * fine.record[firsts] + has_several)


def _pool_readings(readings: Readings, sensor: Sensor, period: int, rows: Float[Array, "rows"]) -> Readings:
    """Average one sensor's readings in each period that has many. Faulty ones and spikes are left as they are."""
    periods = _number_periods(readings.end, period)
    is_short = to_microseconds((readings.end - readings.start) * _MAX_UNPOOLED) <= period
    is_usable = (readings.quality == Quality.GOOD) & is_short
    is_dense = is_usable & (np.bincount(periods, is_usable)[periods] > _MAX_UNPOOLED)
    if not is_dense.any():
        return readings
    values = pd.Series(readings.value[is_dense])
    median = values.groupby(periods[is_dense]).transform("median")
    deviation = (values - median).abs()
    # A flow that goes on and off scatters by more than its sensor's error.
    scatter = deviation.groupby(periods[is_dense]).transform("quantile", 0.9, "lower")
    is_spike = np.zeros_like(is_dense)
    is_spike[is_dense] = deviation > SPIKE_SIGMAS * np.maximum(np.hypot(sensor.std, sensor.rel_std * median), scatter)
    is_pooled = is_dense & ~is_spike
    means = _average(readings[is_pooled], periods[is_pooled], sensor, rows)
    return Readings.merge(readings.with_quality(is_spike, Quality.WILD)[~is_pooled], means)


def _average(readings: Readings, periods: Int[Array, "n"], sensor: Sensor, rows: Float[Array, "rows"]) -> Readings:
    """Return one reading for each period: the mean of a sensor's readings in it, with the error of that mean."""
    _, firsts, counts = np.unique(periods, return_index=True, return_counts=True)
    durations = readings.end - readings.start
    weights = durations + 1e-12  # spot readings count equally
    mean = np.add.reduceat(readings.value * weights, firsts) / np.add.reduceat(weights, firsts)

    # A spot reading stands for the time since the one before, so a mean that nearly spans two rows is made to fit them.
    start = readings.start[firsts]
    end = readings.end[firsts + counts - 1]
    reach = _SNAP_SPACINGS * ((end - start) / counts)
    after = np.searchsorted(rows, end).clip(1, len(rows) - 1)
    start = np.where(np.abs(start - rows[after - 1]) <= reach, rows[after - 1], start)
    end = np.where(rows[after] - end <= reach, np.maximum(rows[after], end), end)

    # Only white noise averages out. The mean squared step between readings is twice its variance, and is taken as
    # a generous estimate of it. The rest of the stated error is common to a period's readings.
    squared_steps = np.diff(readings.value, prepend=0.0) ** 2
    squared_steps[firsts] = 0
    white_variance = np.add.reduceat(squared_steps, firsts) / (counts - 1).clip(min=1)
    white_share = np.minimum(white_variance / (sensor.std**2 + (sensor.rel_std * mean) ** 2 + 1e-300), 1)
    scale = np.sqrt(1 - white_share + white_share / counts).clip(min=_MIN_ERROR_SCALE)
    # What a counter's rounding takes from one reading it gives to the next, so the mean has that of only one.
    slack = np.add.reduceat(readings.slack, firsts) / np.where(durations[firsts] > 0, counts**2, counts)
    return replace(Readings.of(int(readings.sensor[0]), start, end, mean), scale=scale, slack=slack)
