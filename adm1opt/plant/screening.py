"""Screening: finding the faults that readings show without a model, as `docs/real-logs.md` lists them.

The rules are heuristics of our own. They ask for larger or faster changes than a digester can make, so that a true
upset is left alone.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from adm1opt.adm1da.gas_store import RESERVE
from adm1opt.adm1da.quantities import QUANTITIES
from adm1opt.adm1da.species import GAS_FLOWS
from adm1opt.arrays import Array, Bool, Float, Int
from adm1opt.dae.data import SPIKE_SIGMAS, WEEK, Quality, Readings
from adm1opt.dae.names import get_unit_name
from adm1opt.plant.plant import Plant
from adm1opt.plant.tables import STORE_LEVEL

_LEVEL_WINDOW = 7  # readings whose median is the level before the next one
_MAX_HISTORY = 200  # earlier readings, or runs of one value, that a fault is judged against
_EPISODE_GAP = pd.Timedelta(days=1.5)  # a longer time without faulty readings ends an episode

# Gas that reads zero.
_ZERO_FRACTION = 0.03  # of its level, below which gas counts as zero
_ZERO_PERCENT = 0.2  # an analyser that shows less reads nothing
_DROPOUT_DAYS = 0.25  # gas that ends within this time is a fault, and a flow that stops twice in it is intermittent

# Values that repeat.
_MIN_STUCK_REPEATS = 4
_MIN_OTHER_RUNS = 6  # of one value each, which show how long the sensor's rounding holds a value
_COARSE = 0.5  # a sensor whose rounding is more than this share of its error may truly stay at one value
_HOLD_WINDOW = 5  # runs that show whether a sensor's values are carried forward

_CENSORED_MARGIN = 2.0  # A gas store's level within this many percent of either end is censored.

# Air in the analyser.
_MIN_BIOGAS_SHARE = 0.9  # that methane and CO₂ make up together, even of a wet gas
_AIR_SIGMAS = 4.0  # the least shortfall from that, in errors of their sum
_MAX_AGE = 1 / 8  # in days, of a reading of one gas that is held against one of the other
# A sour digester's gas may hold much hydrogen, so with less methane a shortfall proves nothing.
_MIN_METHANE_PER_CO2 = 0.6
_OTHER_GAS = {"CH4": "CO2", "CO2": "CH4", "Q_ch4": "Q_co2", "Q_co2": "Q_ch4"}


class _SensorSeries(NamedTuple):
    """One sensor's readings and their standard deviations, in the model's unit. The rules change `quality` in place."""

    measures: str
    time: Float[Array, "n"]
    value: Float[Array, "n"]
    noise: Float[Array, "n"]
    quality: Int[Array, "n"]

    @property
    def good(self) -> Int[Array, "good"]:
        """The positions of the readings that have not been set aside."""
        return np.flatnonzero(self.quality == Quality.GOOD)


def screen_readings(plant: Plant, readings: Readings, hindsight: bool = False) -> Readings:
    """Return the readings with the faulty ones set aside. Only with `hindsight` is one judged by later ones too."""
    screened = []
    slack = readings.slack.copy()
    for j, (name, sensor) in enumerate(plant.sensors.items()):
        rows = np.flatnonzero(readings.sensor == j)
        raw = readings.value[rows]
        value = plant.to_quantity(name, raw)
        scale = plant.sensor_scale(name) * sensor.gain
        low, high = possible_range(plant, sensor.measures)
        margin = SPIKE_SIGMAS * sensor.std / scale
        quality = np.where((value < low - margin) | (value > high + margin), Quality.IMPOSSIBLE, Quality.GOOD)
        if QUANTITIES[sensor.measures].never_zero:
            quality[raw == 0] = Quality.ZERO
        noise = np.hypot(sensor.std, sensor.rel_std * raw) / scale
        series = _SensorSeries(sensor.measures, readings.end[rows], value, noise, quality)
        if sensor.measures == STORE_LEVEL:
            slack[rows] = np.maximum(slack[rows], _find_censoring_std(plant, series) * scale)
        _mark_repeats(series, slack[rows] > 0, hindsight)
        if sensor.measures in (*GAS_FLOWS, *_OTHER_GAS):
            _mark_dropouts(series, sensor.std / scale)
        screened.append(series)

    # Air is judged across sensors, so it is marked in the result and not in the series that it is judged by.
    places = [get_unit_name(output) for output in plant.sensor_outputs.values()]
    quality = np.full(len(readings), Quality.GOOD)
    for j, series in enumerate(screened):
        rows = np.flatnonzero(readings.sensor == j)
        quality[rows] = series.quality
        if series.measures in _OTHER_GAS:
            first_of = {
                other.measures: other
                for place, other in [*zip(places, screened, strict=True)][::-1]
                if place == places[j]
            }
            quality[rows[_find_air(series, first_of)]] = Quality.AIR
    return replace(readings, quality=quality, slack=slack)


def is_censored(plant: Plant, levels: Float[Array, "n"]) -> Bool[Array, "n"]:
    """Return which levels of a plant's gas store, in percent, say no more than that it is about full or empty."""
    assert plant.gas_store
    return (levels <= _CENSORED_MARGIN) | (levels >= min(plant.gas_store.relief_level, 100) - _CENSORED_MARGIN)


def _find_censoring_std(plant: Plant, levels: _SensorSeries) -> Float[Array, "n"]:
    """Return the further error of a store's levels, in percent.

    A censored one may be anywhere up to the level at which the store gives no more, or lets gas off. That error does
    not change from one reading to the next, so a day's readings count as one.
    """
    assert plant.gas_store
    beyond = np.where(levels.value <= _CENSORED_MARGIN, RESERVE, max(plant.gas_store.relief_level - 100, 0) + 1)
    per_day = 1 / np.diff(levels.time, prepend=-np.inf).clip(1 / 24, 1)
    return is_censored(plant, levels.value) * (beyond + _CENSORED_MARGIN) * np.sqrt(per_day / 12)


def possible_range(plant: Plant, quantity: str) -> tuple[float, float]:
    """Return the lowest and the highest value that a quantity can have in a plant, in the model's unit."""
    low, high = QUANTITIES[quantity].possible
    return low, high * plant.liquid_volume_m3 if quantity in GAS_FLOWS else high


def group_episodes(aside: pd.DataFrame) -> pd.DataFrame:
    """Group set-aside readings, a `sensor` and `reason` by time, into episodes with a `first`, `last` and `count`."""
    keys = ["sensor", "reason"]
    rows = aside[keys].rename_axis("time").reset_index().sort_values(["sensor", "time"])
    is_new = (rows[keys] != rows[keys].shift()).any(axis=1) | (rows["time"].diff() > _EPISODE_GAP)
    episodes = rows.groupby([is_new.cumsum(), *keys])["time"].agg(["first", "last", "count"])
    return episodes.reset_index(keys).sort_values("first", kind="stable", ignore_index=True)


def find_history_start(readings: Readings, time: float) -> float:
    """Return the time from which screened readings must be kept, for those after `time` to be judged as before.

    That is a week before `time`, or before the last good reading of a sensor that has had a fault.
    """
    is_good = readings.quality == Quality.GOOD
    start = time
    for j in np.unique(readings.sensor[~is_good]):
        if len(ends := readings.end[is_good & (readings.end <= time) & (readings.sensor == j)]):
            start = min(start, ends.max())
    return start - WEEK


def _mark_dropouts(series: _SensorSeries, std: float) -> None:
    """Set aside gas that falls to nothing within a few readings, or is nothing from the start, while it stays so."""
    good = series.good
    value = series.value[good]
    time = series.time[good]
    if series.measures not in GAS_FLOWS:
        series.quality[good[: _find_rise(value, _ZERO_PERCENT)]] = Quality.ZERO
    elif not std:  # a flow meter with an absolute error may well read zero
        series.quality[good[: _find_rise(value, 0.0)]] = Quality.ZERO
    level = _median_before(value)
    # Over days, a souring can end all methane, though hardly all gas at once, and never to exactly nothing.
    is_quick = time - np.roll(time, 3) <= _DROPOUT_DAYS
    if series.measures == "Q_gas":
        is_quick |= np.roll(value, 1) > level / 2
    has_fallen = (value <= np.where(is_quick, _ZERO_FRACTION * level, 0)) & (level > SPIKE_SIGMAS * std)
    stops: list[tuple[float, int]] = []  # the time of each, and its number of readings
    end = 0
    for i in np.flatnonzero(has_fallen).tolist():
        if i < end:
            continue
        # The long median keeps a few high spikes from passing for the level.
        threshold = _ZERO_FRACTION * min(level[i], np.median(value[max(i - _MAX_HISTORY, 0) : i]))
        if value[i] <= threshold:
            end = i + _find_rise(value[i:], threshold)
            # An intermittent flow may pause for three times as long as it has done recently.
            pauses = [length for stopped, length in stops[-10:] if stopped > time[i] - _DROPOUT_DAYS]
            allowed = 3 * max(pauses) if len(pauses) > 1 else 0
            series.quality[good[i + allowed : end]] = Quality.ZERO
            stops.append((time[i], end - i))


def _mark_repeats(series: _SensorSeries, censored: Bool[Array, "n"], hindsight: bool) -> None:
    """Set aside runs of one value that are carried forward or stuck.

    A run is stuck if it lasts far longer than the sensor's rounding has held any value in the week before. Zeros and
    censored readings, such as "<0.1", may repeat.
    """
    good = np.flatnonzero((series.quality == Quality.GOOD) & ~censored & (series.value != 0))
    value = series.value[good]
    time = series.time[good]
    noise = series.noise[good]
    is_change = np.diff(value, prepend=np.nan) != 0
    starts = np.flatnonzero(is_change)
    lengths = np.diff(starts, append=len(value))
    is_carried = _find_carried_runs(value[starts], lengths, hindsight)
    series.quality[good[np.repeat(is_carried, lengths) & ~is_change]] = Quality.REPEATED

    is_sound = np.ones(len(starts), bool)
    for run in np.flatnonzero(lengths >= _MIN_STUCK_REPEATS).tolist():
        first = starts[run]
        since = max(np.searchsorted(starts, np.searchsorted(time, time[first] - WEEK)), run - _MAX_HISTORY)
        others = since + np.flatnonzero(is_sound[since:run])
        if hindsight and len(others) < _MIN_OTHER_RUNS:
            others = np.append(others, np.arange(run + 1, min(run + _MAX_HISTORY, len(starts))))
        if len(others) < _MIN_OTHER_RUNS or np.abs(np.diff(value[starts[others]])).min() > _COARSE * noise[first]:
            continue  # too few to judge by, or rounded so coarsely that the noise need not show
        if lengths[run] > (allowed := 3 * lengths[others].max()):
            series.quality[good[first + (1 if hindsight else allowed) : first + lengths[run]]] = Quality.STUCK
            is_sound[run] = False


def _find_carried_runs(
    values: Float[Array, "runs"], lengths: Int[Array, "runs"], hindsight: bool
) -> Bool[Array, "runs"]:
    """Return which runs of one value come from a sensor that holds its values, and does not merely round them.

    The runs before such a one are all long, and the steps between them differ, as those of rounding do not.
    """
    if np.count_nonzero(lengths >= 3) < 3:
        return np.zeros(len(lengths), bool)
    steps = pd.Series(values).diff().abs().rolling(_HOLD_WINDOW, min_periods=3)
    follows_long = pd.Series(lengths).rolling(_HOLD_WINDOW, min_periods=3).min().shift() >= 3
    is_carried = (follows_long & (steps.max() > 2.5 * steps.min())).to_numpy(copy=True)
    if hindsight and is_carried[: _HOLD_WINDOW + 1].any():
        is_carried[:_HOLD_WINDOW] = True
    return is_carried


def _find_air(series: _SensorSeries, first_of: dict[str, _SensorSeries]) -> Bool[Array, "n"]:
    """Return which readings of methane or CO₂ show air in the analyser, given the first sensor of each quantity.

    The two make up nearly all of any biogas, and air dilutes both alike. Souring raises CO₂ instead.
    """
    other, other_noise = _find_latest(first_of.get(_OTHER_GAS[series.measures]), series.time, _MAX_AGE)
    is_flow = series.measures in GAS_FLOWS
    whole, whole_noise = _find_latest(first_of.get("Q_gas"), series.time, WEEK) if is_flow else (100.0, 0.0)
    methane, co2 = (series.value, other) if series.measures in ("CH4", "Q_ch4") else (other, series.value)
    with np.errstate(all="ignore"):  # a flow may be zero
        share = (series.value + other) / whole
        noise = np.sqrt(series.noise**2 + other_noise**2 + (share * whole_noise) ** 2) / whole
    is_short = share < _MIN_BIOGAS_SHARE - _AIR_SIGMAS * noise
    return is_short & (methane > _MIN_METHANE_PER_CO2 * co2) & (series.quality == Quality.GOOD)


def _find_latest(series: _SensorSeries | None, times: Float[Array, "m"], max_age: float) -> Float[Array, "2 m"]:
    """Return a sensor's last good value by each time and its noise, or NaN if none is from the last `max_age` days."""
    if series is None or not len(good := series.good):
        return np.full((2, len(times)), np.nan)
    count = np.searchsorted(series.time[good], times, "right")
    last = good[count - 1]
    is_recent = (count > 0) & (times - series.time[last] <= max_age)
    return np.where(is_recent, [series.value[last], series.noise[last]], np.nan)


def _median_before(values: Float[Array, "n"]) -> Float[Array, "n"]:
    """Return the lower median of the `_LEVEL_WINDOW` values before each, or NaN until there are three."""
    positions = np.arange(len(values))
    counts = np.minimum(positions, _LEVEL_WINDOW)
    windows = sliding_window_view(np.append(np.full(_LEVEL_WINDOW, np.inf), values), _LEVEL_WINDOW)
    return np.where(counts >= 3, np.sort(windows[:-1])[positions, (counts - 1) // 2], np.nan)


def _find_rise(values: Float[Array, "n"], threshold: float) -> int:
    """Return the position of the first value above `threshold`, or the number of values if there is none.

    The search widens step by step, so that each of many short faults does not scan the rest of a long log.
    """
    width = 64
    while not (is_above := values[:width] > threshold).any():
        if width >= len(values):
            return len(values)
        width *= 4
    return int(is_above.argmax())
