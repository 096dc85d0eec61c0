"""Checks of a log for what no digester can do, and so is most likely a wrong unit.

The limits are heuristics of our own, apart from the balance of COD. `docs/real-logs.md` lists them.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from adm1opt.adm1da.feedstock import GAS_YIELDS, METHANE_PER_COD, SHARES_OF_SOLIDS, degradable_content
from adm1opt.adm1da.gas_store import USUAL_STORE
from adm1opt.adm1da.parameters import ZERO_CELSIUS
from adm1opt.adm1da.quantities import QUANTITIES
from adm1opt.adm1da.species import GAS_FLOWS
from adm1opt.arrays import Array, Bool, Float
from adm1opt.dae.data import Quality, Readings, Schedule
from adm1opt.digester.equipment_checks import find_equipment_mistakes
from adm1opt.digester.indicators import list_loads
from adm1opt.digester.inputs import bind_store
from adm1opt.errors import EmptyLog, InputError
from adm1opt.logs.log import Log
from adm1opt.plant.plant import Plant
from adm1opt.plant.screening import possible_range

# The feed.
_MIN_RETENTION_DAYS = 0.5
_MAX_LOADING = 60.0  # kg of degradable COD/(m³·d)
_COMPONENT_FACTOR = 40.0  # between a logged part of a composition and the substrate's
_MAX_EXCESS = 0.02  # of the solids, by which their parts may add up to more than all
_CODE_FACTOR = 30.0  # a value is an error code if it is this many times the feed's usual rate,
_CODE_VOLUMES = 0.15  # and brings this many liquid volumes

# A digester is sour if a fifth of any sensor's readings are beyond these.
_SOUR_BELOW = {"pH": 6.5, "CH4": 35}
_SOUR_ABOVE = {"VFA": 8, "acetate": 8, "FOS": 8, "FOS_TAC": 1.5, "FOS_TAC_titrated": 1.5}

# The gas, against the feed's usual yield.
_MIN_YIELD_RATIO = 0.16
_MAX_YIELD_RATIO = 3.0
_MIN_FED_VOLUMES = 0.005  # that must have been fed before too little gas means anything
_MAX_STORED_COD = 40.0  # kg/m³ of degradable COD that a tank may hold before its log,
_MAX_RELEASED_COD = 4.0  # and give up in a day
_MAX_RETENTION_DAYS = 2000.0  # beyond this, daily feeding is a trickle

# The gas, against the feed's COD.
_MIN_METHANE_SHARE = 0.5  # of the gas, where no analyser says: that of carbohydrates
_MIN_DECAY_RATE = 0.04  # per day: the disintegration of slow solids
_MIN_DECAY_DAYS = 4.0  # in which that decay can show
_MARGIN = 1.25  # for the errors of the meter, the scales and the substrates' figures
_UNKNOWN_FEED_MARGIN = 1.5  # on top of that, where a feed's strength or level is estimated


class MeanFeed(NamedTuple):
    """The mean feeding over part of a log: its flow in m³/d, its load in kg of degradable COD a day, and its days."""

    flow: float
    load: float
    days: float

    @classmethod
    def from_log(cls, plant: Plant, log: Log, first: float = 0.0, last: float = np.inf) -> Self:
        """Average the feed from day `first` to day `last`."""
        ends = np.array([first, min(last, log.feed.edges[-1])])
        levels = [feed.level for feed in plant.feeds.values()]

        def average(schedule: Schedule) -> Float[Array, "feeds"]:
            return np.diff(schedule.integrate(ends), axis=0)[0] * levels / max(ends[1] - first, 1e-9)

        flow = average(log.feed.select(plant.feeds)).sum()
        load = average(list_loads(plant, log.feed, degradable_content)).sum()
        return cls(float(flow), float(load), float(min(last, log.days[-1]) - first))


def check_log(plant: Plant, log: Log, screened: Readings) -> None:
    """Raise `InputError` unless a log was read for this plant, has readings, and could be this plant's."""
    if (log.feed.names, log.sensors) != (tuple(plant.controls), tuple(plant.sensors)):
        raise InputError(f"{log.source}: was read for other feeds or sensors than those of {plant.source}")
    if not len(log.readings):
        raise EmptyLog(f"{log.source}: has no readings of any sensor in {plant.source} to estimate from")
    if plant.log.check_units and (mistakes := find_mistakes(plant, log, screened)):
        raise InputError(f"{log.source}: {mistakes[0]}.\nIf all of that is right, set [log] check_units = false.")


def find_mistakes(plant: Plant, log: Log, screened: Readings) -> list[str]:
    """Describe each likely mistake and what to check, given the log's readings with the faulty ones set aside.

    The gas is judged against the feed, so a mistake in the feed is reported alone.
    """
    return (
        [*_find_error_codes(plant, log), *find_equipment_mistakes(plant, log), *_check_compositions(plant, log)]
        or [*_find_overload(plant, log)]
        or [*_check_sensors(plant, log, screened), *_check_consumers(plant, log)]
    )


def convert_readings(plant: Plant, readings: Readings, is_wanted: Bool[Array, "n"]) -> dict[str, Float[Array, "_"]]:
    """Return the wanted readings in the model's units, for each sensor that has any."""
    return {
        name: plant.to_quantity(name, values)
        for j, name in enumerate(plant.sensors)
        if len(values := readings.value[is_wanted & (readings.sensor == j)])
    }


def mean_flow(plant: Plant, sensor: str, readings: Readings, quantile: float = 0.95) -> float:
    """Return a gas meter's mean over time in m³/d. Readings above a `quantile` may be spikes, and are clipped."""
    flows = plant.to_quantity(sensor, readings.value)
    clipped = flows.clip(max=np.quantile(flows, quantile, method="lower"))
    return float(np.average(clipped, weights=readings.end - readings.start + 1e-12))


def _find_error_codes(plant: Plant, log: Log) -> Iterator[str]:
    """Report each feed's first value that is far above its usual ones and fills much of the tank."""
    for name, flows in zip(plant.feeds, log.feed.values.T, strict=False):
        starts = np.flatnonzero(np.diff(flows, prepend=np.nan))
        volumes = np.add.reduceat(flows * np.diff(log.feed.edges), starts) / plant.liquid_volume_m3
        factors = flows[starts] / (np.median(flows[flows > 0]) if flows.any() else 1)
        if (is_code := (volumes > _CODE_VOLUMES) & (factors > _CODE_FACTOR)).any():
            i = is_code.argmax()
            since = (log.times[0] + pd.Timedelta(days=log.feed.edges[starts[i]])).round("s").isoformat()
            yield (
                f"from {since}, {name} is {factors[i]:.0f} times its usual rate, and brings {volumes[i]:.0%} of the "
                f"digester's volume; if that is an error code, list it under [log] missing in {plant.source}"
            )


def _find_overload(plant: Plant, log: Log) -> Iterator[str]:
    """Report more feed than methanogens survive."""
    flow, load, days = MeanFeed.from_log(plant, log)
    volume = plant.liquid_volume_m3
    if days >= 1 and (flow * _MIN_RETENTION_DAYS > volume or load > _MAX_LOADING * volume):
        yield (
            f"feeds {flow:.4g} m³/d into {volume:.4g} m³, a retention time of {volume / flow:.2g} days at "
            f"{load / volume:.3g} kg COD/(m³·d), which no methanogen survives; "
            f"check the feeds' units and the volume in {plant.source}"
        )


def _check_compositions(plant: Plant, log: Log) -> Iterator[str]:
    """Report a logged part of a feed that is far from its substrate's, and shares that add up to too much."""
    columns = dict(zip(log.feed.names, log.feed.values.T, strict=True))
    for name, feed in plant.feeds.items():
        for key in feed.composition:
            condition = feed.conditions[key]
            values = condition.convert(log.cells(condition.source.name).to_numpy())
            if condition.default > 0 and (values > 0).any():
                ratio = np.median(values[values > 0]) / condition.default
                if not 1 / _COMPONENT_FACTOR < ratio < _COMPONENT_FACTOR:
                    yield (
                        f"{condition.column} gives {name} {ratio:.2g} times the {key} of its substrate; "
                        f"check its unit, or the substrate, in {plant.source}"
                    )
        logged = {key: columns[f"{name}.{key}"] for key in feed.composition if key in SHARES_OF_SOLIDS}
        excess = sum(logged.get(key, 0) for key in SHARES_OF_SOLIDS[1:]) - logged.get("VS", 1)
        if np.any(is_over := excess > _MAX_EXCESS):
            since = (log.times[0] + pd.Timedelta(days=log.feed.edges[np.argmax(is_over)])).round("s").isoformat()
            yield f"from {since}, the fibre, protein and fat of {name} add up to more than its volatile solids"


def _check_sensors(plant: Plant, log: Log, screened: Readings) -> Iterator[str]:
    """Report each sensor whose level is impossible, or whose gas does not suit the feed."""
    is_good = screened.quality == Quality.GOOD
    good = [
        (plant.sensors[name].measures, values) for name, values in convert_readings(plant, screened, is_good).items()
    ]
    is_sour = any(
        np.mean((values < _SOUR_BELOW.get(quantity, -np.inf)) | (values > _SOUR_ABOVE.get(quantity, np.inf))) > 0.2
        for quantity, values in good
    )
    methane = [values for quantity, values in good if quantity == "CH4"]
    methane_share = float(np.median(np.concatenate(methane))) / 100 if methane else _MIN_METHANE_SHARE

    for name, values in convert_readings(plant, screened, screened.quality != Quality.ZERO).items():
        sensor = plant.sensors[name]
        quantity = sensor.measures
        low = -np.inf if is_sour and quantity == "TAC" else QUANTITIES[quantity].least_level
        _, high = possible_range(plant, quantity)
        # Some of the readings may be error codes, so it takes nearly all.
        if len(values) > 2 and np.mean((values < low) | (values > high)) > 0.9 and np.ptp(values) > 0:
            yield (
                f"{name} reads about {np.median(values):.4g} {QUANTITIES[quantity].unit}, which no such digester does; "
                f"check its unit ({sensor.unit or 'none'}) and its column in {plant.source}"
            )
        elif plant.sensor_outputs[name] in GAS_FLOWS and (
            gas := screened[is_good & (screened.sensor == log.sensors.index(name))]
        ):
            mistake = _compare_with_yield(plant, log, name, gas, is_sour)
            if not (mistake or is_sour):
                mistake = _compare_with_cod(plant, log, name, gas, methane_share)
            if mistake:
                yield mistake


def _check_consumers(plant: Plant, log: Log) -> Iterator[str]:
    """Report engines and flares that draw far more or less gas than is made."""
    _, load, days = MeanFeed.from_log(plant, log)
    if days < 1 or not plant.gas_store or plant.prior.inoculum:
        return
    rates = zip(plant.rates.items(), log.feed.initial_mean(np.inf), strict=False)
    u = bind_store(plant, {name: mean * rate.level for (name, rate), mean in rates}, plant.stated_values)
    drawn = u["engine_methane"] + _MIN_METHANE_SHARE * u["flare_gas"]
    expected = GAS_YIELDS["Q_ch4"] * load
    stored = GAS_YIELDS["Q_ch4"] * plant.liquid_volume_m3 * min(_MAX_STORED_COD / days, _MAX_RELEASED_COD)
    room = USUAL_STORE["store_CH4"] / 100 * u["store_capacity"] / days
    if not _MIN_YIELD_RATIO * expected - room <= drawn <= _MAX_YIELD_RATIO * expected + stored:
        yield (
            f"{' and '.join([*plant.engines, *plant.flares])} would draw about {drawn:.4g} m³/d of methane, but "
            f"this feed gives about {expected:.4g}; check their units and the feeds' in {plant.source}"
        )


def _compare_with_yield(plant: Plant, log: Log, name: str, gas: Readings, is_sour: bool) -> str | None:
    """Report gas that is several times more or less than the feed usually gives. One day of readings shows that."""
    flow, load, days = MeanFeed.from_log(plant, log, gas.start.min(), gas.end.max())
    if days < 1:
        return None
    sensor = plant.sensors[name]
    volume = plant.liquid_volume_m3
    expected = GAS_YIELDS[sensor.measures] * load
    limit = _MAX_YIELD_RATIO * expected
    # A digester that lives on its stores is not fed at all. A daily trickle is a feed in the wrong unit.
    if not (flow * _MAX_RETENTION_DAYS < volume and _is_fed_most_days(plant, log)):
        limit += GAS_YIELDS[sensor.measures] * volume * min(_MAX_STORED_COD / days, _MAX_RELEASED_COD)
    measured = mean_flow(plant, name, gas)
    is_too_little = (
        plant.to_quantity(name, gas.value).mean() < _MIN_YIELD_RATIO * expected
        and flow * days > _MIN_FED_VOLUMES * volume
        and not is_sour
    )
    if not (is_too_little or measured > limit):
        return None
    has_pH = any(other.measures == "pH" for other in plant.sensors.values())
    hint = " or, if the digester is dead, add a pH reading" if is_too_little and not has_pH else ""
    return (
        f"{name} is about {measured:.4g} m³/d, but this feed gives about {expected:.4g}; "
        f"check its unit ({sensor.unit}) and the feeds' units in {plant.source}{hint}"
    )


def _is_fed_most_days(plant: Plant, log: Log) -> bool:
    totals = log.feed.select(plant.feeds).integrate(np.arange(log.days[-1] + 1))
    return bool(np.mean(np.diff(totals, axis=0).sum(axis=1) > 0) > 0.5)


def _compare_with_cod(plant: Plant, log: Log, name: str, gas: Readings, methane_share: float) -> str | None:
    """Report more gas than the feed's degradable COD can give, if it is too steady to come from the tank's stores.

    This limit is tighter than that of `_compare_with_yield`, but needs several days. Gas from stores decays at least
    as fast as the slow solids disintegrate and wash out. So the later half of the readings, less what that decay would
    leave of the earlier half, must come from the feed.
    """
    sensor = plant.sensors[name]
    first = gas.start.min()
    last = gas.end.max()
    is_late = gas.start + gas.end > first + last
    if last - first < _MIN_DECAY_DAYS or is_late.all() or not is_late.any() or sensor.measures == "Q_co2":
        return None
    max_yield = METHANE_PER_COD * (plant.first_tank.gas_reference_c + ZERO_CELSIUS) / ZERO_CELSIUS
    if sensor.measures == "Q_gas":
        max_yield /= methane_share
    middle = (first + last) / 2
    halves = MeanFeed.from_log(plant, log, first, middle), MeanFeed.from_log(plant, log, middle, last)
    low, high = sorted(max_yield * half.load for half in halves)
    dilution = min(half.flow for half in halves) / plant.liquid_volume_m3
    remaining = np.exp(-(_MIN_DECAY_RATE + dilution) * (last - first) / 2)
    earlier = mean_flow(plant, name, gas[~is_late])
    later = mean_flow(plant, name, gas[is_late])
    margin = _MARGIN
    if any(unknown.endswith((".strength", ".level")) for unknown in plant.listed_unknowns):
        margin *= _UNKNOWN_FEED_MARGIN
    if min(earlier, later) > margin * high > 0 and later - remaining * earlier > margin * (high - remaining * low):
        return (
            f"{name} is about {(earlier + later) / 2:.4g} m³/d, but the degradable COD in this feed can give at most "
            f"{(low + high) / 2:.4g}; check its unit ({sensor.unit}) and the feeds' units in "
            f"{plant.source}, and whether the meter has other tanks' gas. Add a feed that the log lacks with logged = "
            'false, and list "FEED.strength" under [estimate] parameters for one that may be stronger than stated'
        )
    return None
