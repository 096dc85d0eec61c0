"""Fast rows as fewer, surer ones. A digester does nothing in a minute that its hour does not show."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from adm1opt.arrays import Array
from adm1opt.dae.data import SPIKE_SIGMAS, Quality, Readings, Schedule
from adm1opt.times import to_microseconds

if TYPE_CHECKING:
    from adm1opt.logs.log import Log
    from adm1opt.plant.plant import Plant

_LEAST_SCALE = 0.5  # of a sensor's error. Surer means than that gained nothing on twins, and made the bands too narrow
_CHUNK = 20_000
_MOST = 4  # rows, or readings of a sensor, that a period holds without being pooled


class Events(NamedTuple):
    times: Array
    schedule: Schedule
    readings: Readings


def pool_rows(plant: "Plant", events: Events) -> Events:
    """In each `[log] pool` period that has many rows, only the last is left, with the means up to it."""
    times, period = events.times, plant.log.pool // timedelta(microseconds=1)

    def number(days: Array) -> Array:
        """Of the period that each time lies in, or ends."""
        return -(-to_microseconds(days) // period)

    numbers = number(times)
    dense, last = np.bincount(numbers) > _MOST, np.diff(numbers, append=-1) != 0
    if not dense.any():
        return events
    kept, edges = times[last | ~dense[numbers]], events.schedule.edges
    inner = np.append(dense, False)[np.minimum(number(edges), len(dense))] & (edges < times[-1])
    parts = (
        _pooled_readings(events.readings[events.readings.sensor == j], s.std, s.rel_std, number, kept)
        for j, s in enumerate(plant.sensors.values())
    )
    return Events(kept, _pooled_schedule(events.schedule, np.union1d(edges[~inner], kept)), Readings.merge(*parts))


def expand_rows(table: pd.DataFrame, log: "Log | None", held: bool) -> Iterator[pd.DataFrame]:
    """A result at every time of its log, in parts. Between its own rows it is interpolated, or else `held`."""
    if log is None or len(log.times) == len(table):
        yield table
        return
    days, smooth = log.days[log.times.get_indexer(table.index)], table.select_dtypes(float).columns
    for first in range(0, len(log.days), _CHUNK):
        wanted = log.days[first : first + _CHUNK]
        before = np.searchsorted(days, wanted, "right") - 1
        part, between = table.iloc[before].set_axis(log.times[first : first + _CHUNK]), wanted > days[before]
        if held:  # what belongs to one row's readings is not repeated
            own = [name for name in table.columns if name.startswith("NIS") or name == "iterations"]
            yield part.assign(**{name: part[name] * ~between for name in own})
            continue
        after = np.minimum(before + 1, len(days) - 1)
        share = np.divide(wanted - days[before], days[after] - days[before], out=0 * wanted, where=between)
        low, high = table[smooth].to_numpy()[before], table[smooth].to_numpy()[after]
        blended = pd.DataFrame(low + share[:, None] * (high - low), part.index, smooth)
        yield pd.concat([blended, part.drop(columns=smooth)], axis=1)[table.columns]


def _pooled_schedule(schedule: Schedule, edges: Array) -> Schedule:
    """Means between `edges`. The errors of several reported values average out; that of one stays what it was."""
    fine = schedule.regrid(np.union1d(schedule.edges, edges))
    owner, widths = np.searchsorted(edges, fine.edges[:-1], "right") - 1, np.diff(fine.edges)
    firsts = np.searchsorted(fine.edges, edges[:-1])
    lasts, amounts = np.append(firsts[1:], len(widths)) - 1, fine.values * widths[:, None]
    totals, several = np.add.reduceat(amounts, firsts), fine.record[firsts] != fine.record[lasts]
    rel_std = fine.rel_std[firsts]
    for j in range(len(schedule.names)):
        parts = np.flatnonzero((np.diff(owner, prepend=-1) != 0) | (np.diff(fine.record[:, j], prepend=-1) != 0))
        errors = np.add.reduceat(amounts[:, j] * fine.rel_std[:, j], parts)
        spread = np.sqrt(np.bincount(owner[parts], errors**2))
        np.divide(spread, totals[:, j], out=rel_std[:, j], where=several[:, j] & (totals[:, j] > 0))
    values = np.where(several, totals / np.diff(edges)[:, None], fine.values[firsts])
    return Schedule(schedule.names, edges, values, rel_std, 2 * fine.record[firsts] + several)


def _pooled_readings(
    own: Readings, std: float, rel_std: float, number: Callable[[Array], Array], kept: Array
) -> Readings:
    """Of one sensor. Those that are set aside stay as they are, and so do spikes among their period's others."""
    numbers = number(own.end)
    good = (own.quality == Quality.GOOD) & (number((own.end - own.start) * _MOST) <= 1)
    crowded = good & (np.bincount(numbers, good)[numbers] > _MOST)
    if not crowded.any():
        return own
    values = pd.Series(own.value[crowded])
    middle = values.groupby(numbers[crowded]).transform("median")
    scatter = (values - middle).abs().groupby(numbers[crowded]).transform("quantile", 0.9, "lower")
    wild = np.zeros(len(own), bool)
    wild[crowded] = (values - middle).abs() > SPIKE_SIGMAS * np.maximum(np.hypot(std, rel_std * middle), scatter)
    single, many = own.with_quality(wild, Quality.WILD)[wild | ~crowded], own[crowded & ~wild]

    firsts = np.flatnonzero(np.diff(numbers[crowded & ~wild], prepend=-1))
    counts = np.diff(firsts, append=len(many))
    start, end, weights = many.start[firsts], many.end[firsts + counts - 1], many.end - many.start + 1e-12
    mean = np.add.reduceat(many.value * weights, firsts) / np.add.reduceat(weights, firsts)
    # A spot reading stands for the time since the one before. Periods that all but fill a row's are made to fit it.
    spacing, after = (end - start) / counts, np.searchsorted(kept, end).clip(1, len(kept) - 1)
    start, end = (
        np.where(np.abs(own - row) <= 3 * spacing, row, own)
        for own, row in ((start, kept[after - 1]), (end, kept[after]))
    )
    end = np.maximum(end, many.end[firsts + counts - 1])
    # Only what changes from one reading to the next averages out. A sensor that is smoother than its stated error
    # has the rest of that error in common between them.
    steps = np.diff(many.value, prepend=0.0) ** 2
    steps[firsts] = 0
    jitter = np.add.reduceat(steps, firsts) / (counts - 1).clip(min=1) / 2
    white = np.minimum(2 * jitter / (std**2 + (rel_std * mean) ** 2 + 1e-300), 1)
    means = replace(
        Readings.of(int(own.sensor[0]), start, end, mean),
        scale=np.sqrt(1 - white + white / counts).clip(min=_LEAST_SCALE),
    )
    # What a counter's rounding takes from one period it gives to the next.
    slack = np.add.reduceat(many.slack, firsts) / counts ** (1 + (many.end > many.start)[firsts])
    return Readings.merge(single, replace(means, slack=slack))
