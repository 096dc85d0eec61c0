"""Faults that a reading shows by itself, or beside the ones before it. No model is needed to see them.

The rules ask for more, or faster, than a digester does, so that a true upset is left alone.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from adm1opt.adm1da.species import GAS_FLOWS, STRONG_IONS, TITRATOR_OUTPUTS
from adm1opt.arrays import Array
from adm1opt.dae.data import SPIKE_SIGMAS, WEEK, Quality, Readings

if TYPE_CHECKING:
    from adm1opt.plant.plant import Plant

# In each quantity's own unit; a gas flow in liquid volumes a day. Anything else that is measured is not negative.
POSSIBLE = {
    **dict.fromkeys(GAS_FLOWS, (0, 30)),
    **{"pH": (3, 11), "CH4": (0, 100), "CO2": (0, 100), "TS": (0, 60), "VS": (0, 60), "TAC": (-60, 100)},
    **{"VFA": (0, 100), "acetate": (0, 100), "propionate": (0, 100), "NH4_N": (0, 30), "FOS_TAC": (0, 900)},
    **{"FOS": (0, 100), "FOS_TAC_titrated": (0, 900)},
    **dict.fromkeys(STRONG_IONS, (-10, 10)),
}
_NEVER_ZERO = ("pH", "CH4", "CO2", "TS", "VS", "TAC", "NH4_N", *TITRATOR_OUTPUTS)
_ANALYSED = ("CH4", "CO2", "Q_ch4", "Q_co2")
_USUAL = 7  # readings whose median is the level that a fault leaves
_FEWEST_REPEATS, _FEWEST_CHANGES, _HISTORY = 4, 5, 200
_DEAD, _NO_SHARE = 0.03, 0.2  # of that level; and the percentage below which an analyser reads nothing
_HABIT = 0.25  # days in which a flow that has stopped twice is one that goes on and off
_HELD = 5  # earlier values that tell whether a sensor's are carried forward
_AIR_DROP, _AIR_SIGMAS, _AIR_DAYS = 0.12, 5.0, 3.0
_SUDDEN = 1 / 8  # days within which no headspace changes that much
_HEALTHY = {"CH4": 0.35, "CO2": 0.15}  # the least shares before it. A sour digester's gas may hold much hydrogen
_LEAST_GAS = 90.0  # percent that methane and CO₂ make up of any biogas


class _Series(NamedTuple):
    """One sensor's readings in its quantity's own unit. `quality` is changed in place."""

    measures: str
    time: Array
    value: Array
    noise: Array
    quality: Array

    @property
    def good(self) -> Array:
        return np.flatnonzero(self.quality == Quality.GOOD)

    def latest(self, times: Array, stale: float = _SUDDEN) -> Array:
        """The last good value by each time, or NaN where that is older than `stale` days."""
        good = self.good
        last = np.append(-1, good)[np.searchsorted(self.time[good], times, "right")]
        age = times - np.append(self.time, -np.inf)[last]
        return np.where(age <= stale, np.append(self.value, np.nan)[last], np.nan)


def screen_readings(plant: "Plant", readings: Readings, hindsight: bool = False) -> Readings:
    """With the faulty ones set aside. Only with `hindsight` does a reading's fate depend on later ones."""
    rows, every = [np.flatnonzero(readings.sensor == j) for j in range(len(plant.sensors))], []
    for (name, sensor), own in zip(plant.sensors.items(), rows, strict=True):
        scale, read = plant.scale_of(name) * sensor.gain, readings.value[own]
        value, noise = plant.quantity_of(name, read), np.hypot(sensor.std, sensor.rel_std * read) / scale
        low, high = possible_range(plant, sensor.measures) + SPIKE_SIGMAS * sensor.std / scale * np.array([-1, 1])
        quality = np.where((value < low) | (value > high), Quality.IMPOSSIBLE, Quality.GOOD)
        quality[(read == 0) & (sensor.measures in _NEVER_ZERO)] = Quality.ZERO
        every.append(series := _Series(sensor.measures, readings.end[own], value, noise, quality))
        _stuck(series, readings.slack[own] > 0, hindsight)
        if sensor.measures in (*GAS_FLOWS, *_ANALYSED):
            _dead(series, sensor.std / scale)
    for series, aired in [(series, _aired(series, every)) for series in every if series.measures in _ANALYSED]:
        series.quality[aired] = Quality.AIR
    quality = np.full(len(readings), Quality.GOOD)
    for own, series in zip(rows, every, strict=True):
        quality[own] = series.quality
    return replace(readings, quality=quality)


def group_episodes(aside: pd.DataFrame) -> pd.DataFrame:
    """From readings' `sensor` and `reason` by time: each bout of a fault, with its `first`, `last` and `count`."""
    rows = aside[["sensor", "reason"]].rename_axis("time").reset_index().sort_values(["sensor", "time"])
    changed = (rows[["sensor", "reason"]] != rows[["sensor", "reason"]].shift()).any(axis=1)
    bout = (changed | (rows["time"].diff() > pd.Timedelta(days=1.5))).cumsum()
    found = rows.groupby([bout, "sensor", "reason"])["time"].agg(["first", "last", "count"])
    return found.reset_index(["sensor", "reason"]).sort_values("first", kind="stable").reset_index(drop=True)


def possible_range(plant: "Plant", measures: str) -> Array:
    return np.multiply(POSSIBLE.get(measures, (0, 1000)), plant.digester.liquid_volume_m3 ** (measures in GAS_FLOWS))


def needed_from(readings: Readings, time: float) -> float:
    """The time from which screened readings must be kept, for those after `time` to be judged as before."""
    good = (readings.quality == Quality.GOOD) & (readings.end <= time)
    faulty = np.unique(readings.sensor[readings.quality != Quality.GOOD])
    lasts = (readings.end[good & (readings.sensor == j)].max(initial=-np.inf) for j in faulty)
    return min([time, *(last for last in lasts if last > -np.inf)]) - WEEK


def _usual(values: Array) -> Array:
    """The level before each value: the median of up to `_USUAL`, and NaN until there are three."""
    counts = np.minimum(np.arange(len(values)), _USUAL)
    ranked = np.sort(sliding_window_view(np.append(np.full(_USUAL, np.inf), values), _USUAL)[:-1])
    return np.where(counts >= 3, ranked[np.arange(len(values)), (counts - 1) // 2], np.nan)


def _dead(series: _Series, std: float) -> None:
    """Gas that falls to nothing within a few readings, or is nothing from the start, for as long as it stays so."""
    good, end, stops = series.good, 0, list[tuple[float, int]]()
    value, time = series.value[good], series.time[good]
    usual, nothing = _usual(value), 0.0 if series.measures in GAS_FLOWS else _NO_SHARE
    if nothing or not std:  # a flow meter with an absolute error may well read zero
        series.quality[good[: _first(value, 0, nothing, len(value))]] = Quality.ZERO
    # Over days, a souring can end all methane, though hardly all gas at once, and never to exactly nothing.
    quick = (time - np.roll(time, 3) <= _HABIT) | ((np.roll(value, 1) > usual / 2) & (series.measures == "Q_gas"))
    for i in np.flatnonzero((value <= _DEAD * usual * quick) & (usual > SPIKE_SIGMAS * std)).tolist():
        if i < end or value[i] > (level := _DEAD * min(usual[i], np.median(value[max(i - _HISTORY, 0) : i]))):
            continue
        end = _first(value, i, level, len(value))
        recent = [length for stopped, length in stops[-10:] if stopped > time[i] - _HABIT]
        allowed = 3 * max(recent) if len(recent) > 1 else 0
        series.quality[good[i + allowed : end]] = Quality.ZERO
        stops.append((time[i], end - i))


def _stuck(series: _Series, censored: Array, hindsight: bool) -> None:
    """One value again and again: for far longer than this sensor's rounding has ever held one, or after a leap."""
    good = np.flatnonzero((series.quality == Quality.GOOD) & ~censored & (series.value != 0))
    value, time, noise = series.value[good], series.time[good], series.noise[good]
    starts = np.flatnonzero(np.diff(value, prepend=np.nan) != 0)
    lengths, usual = np.diff(starts, append=len(value)), _usual(value)
    reach = SPIKE_SIGMAS * np.hypot(np.minimum(noise, np.roll(noise, 1)), 0.05 * usual * (series.measures != "pH"))
    leapt, sound = (np.abs(value - usual) > reach)[starts] & (lengths > 1), np.ones(len(starts), bool)
    held = _carried(lengths, value[starts], hindsight)
    series.quality[good[np.repeat(held, lengths) & (np.diff(value, prepend=np.nan) == 0)]] = Quality.REPEATED
    for run in np.flatnonzero((lengths >= _FEWEST_REPEATS) | leapt).tolist():
        first = starts[run]
        if leapt[run] and series.measures == "pH" and abs(value[first] - usual[first]) > 1:
            series.quality[good[first + (not hindsight) : first + lengths[run]]], sound[run] = Quality.CODE, False
            continue
        since = max(np.searchsorted(starts, np.searchsorted(time, time[first] - WEEK)), run - _HISTORY)
        earlier = since + np.flatnonzero(sound[since:run])
        if hindsight and len(earlier) <= _FEWEST_CHANGES:
            earlier = np.append(earlier, np.arange(run + 1, min(run + _HISTORY, len(starts))))
        if len(earlier) <= _FEWEST_CHANGES or np.abs(np.diff(value[starts[earlier]])).min() > noise[first]:
            continue  # too few to judge by, or rounded so coarsely that its noise cannot show
        longest = lengths[earlier].max()
        allowed = longest if leapt[run] and longest < 3 else max(3 * longest, _FEWEST_REPEATS - 1)
        if lengths[run] > allowed:
            skipped = int(not leapt[run]) if hindsight else allowed
            series.quality[good[first + skipped : first + lengths[run]]] = Quality.CODE if leapt[run] else Quality.STUCK
            sound[run] = False


def _carried(lengths: Array, values: Array, hindsight: bool) -> Array:
    """For each run of one value: whether the sensor's habit is to hold its values, and not merely to round them."""
    if np.count_nonzero(lengths >= 3) < 3:
        return np.zeros(len(lengths), bool)
    changes = pd.Series(np.abs(np.diff(values, prepend=np.nan))).rolling(_HELD, min_periods=3)
    long = pd.Series(lengths).rolling(_HELD, min_periods=3).min().shift() >= 3
    held = (long & (changes.max() > 2.5 * changes.min())).to_numpy(copy=True)
    if hindsight and held[: _HELD + 1].any():
        held[:_HELD] = True
    return held


def _aired(series: _Series, every: list[_Series]) -> Array:
    """Air thins methane and CO₂ alike and at once, and leaves the gas meter as it was. Souring raises CO₂."""
    good = series.good
    time, value, found, end = series.time[good], series.value[good], np.zeros(len(series.value), bool), 0
    flow, other = series.measures in GAS_FLOWS, _ANALYSED[_ANALYSED.index(series.measures) ^ 1]
    meter, partner = (next((one for one in every if one.measures == name), None) for name in ("Q_gas", other))
    total = meter.latest(time, WEEK) if meter and flow else np.full(len(time), np.nan if flow else 100.0)
    with np.errstate(all="ignore"):
        share, rest = value / total, (partner.latest(time) if partner else np.nan) / total
        usual, kept = _usual(share), rest / _usual(rest)
        least = np.maximum(_AIR_DROP, _AIR_SIGMAS * np.roll(series.noise[good] / value, 1))
        fell = (share < (1 - least) * usual) & (value < (1 - least) * _usual(value))
        thinned = (np.abs(kept - share / usual) < (1 - share / usual) / 2) & (share + rest < _LEAST_GAS / 100)
    sudden = share < (1 - least) * share[np.searchsorted(time, time - _SUDDEN - 1e-9)]
    if meter:
        flowing = meter.latest(time)
        fell &= ~(flowing > (1 + 2 * _AIR_DROP) * _usual(flowing))  # an overload drives out CO₂
    fell &= (np.roll(share, 1) > (1 - least) * usual) & (usual > _HEALTHY[series.measures.upper()[-3:]])
    for i in np.flatnonzero(fell & (thinned | (np.isnan(kept) & sudden))).tolist():
        if i >= end:
            last = int(np.searchsorted(time, time[i] + _AIR_DAYS))
            end = _first(share, i, (usual[i] + share[i]) / 2, last)
            found[good[i:end]] = True
    return found


def _first(values: Array, start: int, above: float, last: int) -> int:
    """The first position after `start` with a value `above`, or else `last`. It takes time in step with the answer."""
    width = 64
    while start < last:
        if (over := values[start : min(start + width, last)] > above).any():
            return start + int(over.argmax())
        start, width = start + width, 2 * width
    return last
