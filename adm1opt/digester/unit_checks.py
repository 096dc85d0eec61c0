"""What cannot be, and so is most likely a wrong unit."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from adm1opt.adm1da.feedstock import YIELDS
from adm1opt.adm1da.parameters import ZERO_CELSIUS
from adm1opt.adm1da.species import GAS_FLOWS, UNITS
from adm1opt.arrays import Array
from adm1opt.dae.data import Quality, Readings
from adm1opt.digester.indicators import degradable_cod, doses
from adm1opt.errors import EmptyLog, InputError
from adm1opt.logs.log import Log
from adm1opt.plant.plant import Plant
from adm1opt.plant.screening import possible_range

_LEAST_SHARE, _MOST_SHARE = 0.16, 3.0  # of the usual yield of gas
_STORED, _STORED_A_DAY = 40.0, 4.0  # kg/m³ of degradable COD that a tank may hold before its log, and give up in a day
_METHANE_PER_COD = 0.35  # m³/kg at 0 °C, by stoichiometry
_LEAST_METHANE = 0.5  # of the gas where no analyser says: that of carbohydrates
_SLOWEST, _FEWEST_DAYS = 0.04, 4.0  # the slow solids' disintegration per day; and the days in which fading can show
_LEEWAY = 1.25  # for the errors of the meter, the scales and the substrates' figures
_UNSURE_LEEWAY = 1.5  # on top of that, where the plant file has a feed's strength or level estimated
_TELLING = 0.005  # liquid volumes that must have been fed, before too little gas means anything
_LEAST_RETENTION, _MOST_RETENTION, _MOST_LOAD = 0.5, 2000.0, 60.0  # days, and kg/(m³·d)
_FLOOD, _FLOOD_FACTOR = 0.15, 30.0
# A typical reading below these is a share, or in a larger unit.
_LEAST = {"CH4": 1.0, "CO2": 1.0, "TS": 0.2, "VS": 0.15, "TAC": 0.1, "NH4_N": 0.01}
_SOUR = {"pH": lambda pH: pH < 6.5, "VFA": lambda acids: acids > 8, "FOS_TAC": lambda ratio: ratio > 1.5}
_SOUR |= {"CH4": lambda share: share < 35, "acetate": _SOUR["VFA"]}
_SOUR |= {"FOS": _SOUR["VFA"], "FOS_TAC_titrated": _SOUR["FOS_TAC"]}


class Operation(NamedTuple):
    """Over a stretch of a log: the mean flow in m³/d, the load in kg of degradable COD a day, and the days."""

    flow: float
    load: float
    days: float

    @classmethod
    def of(cls, plant: Plant, log: Log, first: float = 0.0, last: float = np.inf) -> "Operation":
        ends, levels = np.array([first, min(last, log.feed.edges[-1])]), [feed.level for feed in plant.feeds.values()]
        flows, brought = (
            np.diff(own.integrate(ends), axis=0)[0] * levels / max(ends[1] - first, 1e-9)
            for own in (log.feed.first(len(levels)), doses(plant, log.feed))
        )
        return cls(float(flows.sum()), float(brought @ degradable_cod(plant)), float(min(last, log.days[-1]) - first))


def measured(plant: Plant, readings: Readings) -> dict[str, Array]:
    """Each sensor's readings in its quantity's own unit."""
    found = {}
    for j, name in enumerate(plant.sensors):
        if len(read := readings.value[readings.sensor == j]):
            found[name] = plant.quantity_of(name, read)
    return found


def check_log(plant: Plant, log: Log, screened: Readings) -> None:
    """Raise `InputError` unless a log was read for this plant, has readings, and could be this plant's."""
    if (log.feed.names, log.sensors) != (tuple(plant.controls), tuple(plant.sensors)):
        raise InputError(f"{log.source}: was read for other feeds or sensors than those of {plant.source}")
    if not len(log.readings):
        raise EmptyLog(f"{log.source}: has no readings of any sensor in {plant.source} to estimate from")
    for mistake in mistakes(plant, log, screened) if plant.log.check_units else ():
        raise InputError(f"{log.source}: {mistake}.\nIf all of that is right, set [log] check_units = false.")


def mistakes(plant: Plant, log: Log, screened: Readings) -> Iterator[str]:
    """Each ends with what to check. `screened` are the log's readings with the faulty ones set aside."""
    (flow, load, days), volume = Operation.of(plant, log), plant.digester.liquid_volume_m3
    if floods := list(_floods(plant, log)):
        yield from floods
        return
    if days >= 1 and (flow * _LEAST_RETENTION > volume or load > _MOST_LOAD * volume):
        yield (
            f"feeds {flow:.4g} m³/d into {volume:.4g} m³, a retention time of {volume / flow:.2g} days at "
            f"{load / volume:.3g} kg COD/(m³·d), which no methanogen survives; "
            f"check the feeds' units and the volume in {plant.source}"
        )
        return
    good = screened[screened.quality == Quality.GOOD]
    sound, quantities = measured(plant, good), {name: sensor.measures for name, sensor in plant.sensors.items()}
    sour = any(np.mean(_SOUR[quantities[name]](sound[name])) > 0.2 for name in sound if quantities[name] in _SOUR)
    for name, values in measured(plant, screened[screened.quality != Quality.ZERO]).items():
        quantity, (low, high), unit = (
            quantities[name],
            possible_range(plant, quantities[name]),
            plant.sensors[name].unit,
        )
        low = -np.inf if sour and quantity == "TAC" else _LEAST.get(quantity, low if quantity == "pH" else -np.inf)
        # Some of them may be error codes, so it takes nearly all.
        if len(values) > 2 and np.mean((values < low) | (values > high)) > 0.9 and np.ptp(values) > 0:
            yield (
                f"{name} reads about {np.median(values):.4g} {UNITS[quantity]}, which no such digester does; "
                f"check its unit ({unit or 'none'}) and its column in {plant.source}"
            )
        elif quantity in GAS_FLOWS and name in sound:
            read = good[good.sensor == log.sensors.index(name)]
            flow, load, days = Operation.of(plant, log, read.start.min(), read.end.max())
            typical = mean_flow(plant, name, read)
            expected = YIELDS[quantity] * load
            stored = YIELDS[quantity] * volume * min(_STORED / max(days, 1.0), _STORED_A_DAY)
            stored *= not _trickles(log, len(plant.feeds), volume / (flow + 1e-300))
            little = (
                float(sound[name].mean()) < _LEAST_SHARE * expected and not sour and flow * days > _TELLING * volume
            )
            if days >= 1 and (little or typical > _MOST_SHARE * expected + stored):
                dead = " or, if the digester is dead, add a pH reading" * (little and "pH" not in quantities.values())
                yield (
                    f"{name} is about {typical:.4g} m³/d, but this feed gives about {expected:.4g}; "
                    f"check its unit ({unit}) and the feeds' units in {plant.source}{dead}"
                )
            elif not sour:
                yield from _exceeds_cod(plant, log, name, good)


def _exceeds_cod(plant: Plant, log: Log, sensor: str, good: Readings) -> Iterator[str]:
    """More gas than the feed's degradable COD can give, and too steadily to come from what the tank had stored.

    Gas from stores fades at least as fast as the slow solids disintegrate and wash out. So the later half of the
    readings, less what that fading would leave of the earlier half, must come from the feed.
    """
    read, quantity = good[good.sensor == log.sensors.index(sensor)], plant.sensors[sensor].measures
    first, last = float(read.start.min()), float(read.end.max())
    late = read.start + read.end > first + last
    if last - first < _FEWEST_DAYS or late.all() or not late.any() or quantity == "Q_co2":
        return
    spans = (first, (first + last) / 2), ((first + last) / 2, last)
    before, after = (Operation.of(plant, log, *span) for span in spans)
    most = _METHANE_PER_COD * (plant.digester.gas_reference_c + ZERO_CELSIUS) / ZERO_CELSIUS
    if quantity == "Q_gas":
        shares = [v for name, v in measured(plant, good).items() if plant.sensors[name].measures == "CH4"]
        most /= float(np.median(np.concatenate(shares))) / 100 if shares else _LEAST_METHANE
    low, high = sorted(most * half.load for half in (before, after))
    dilution = min(before.flow, after.flow) / plant.digester.liquid_volume_m3
    left = np.exp(-(_SLOWEST + dilution) * (last - first) / 2)
    earlier, later = (mean_flow(plant, sensor, read[half]) for half in (~late, late))
    leeway = _LEEWAY * _UNSURE_LEEWAY ** any(name.endswith((".strength", ".level")) for name in plant.unknowns)
    if min(earlier, later) > leeway * high > 0 and later - left * earlier > leeway * (high - left * low):
        yield (
            f"{sensor} is about {(earlier + later) / 2:.4g} m³/d, but the degradable COD in this feed can give at most "
            f"{(low + high) / 2:.4g}; check its unit ({plant.sensors[sensor].unit}) and the feeds' units in "
            f"{plant.source}, and whether the meter has other tanks' gas. Add a feed that the log lacks with logged = "
            'false, and list "FEED.strength" under [estimate] parameters for one that may be stronger than stated'
        )


def mean_flow(plant: Plant, sensor: str, read: Readings, quantile: float = 0.95) -> float:
    """The mean over time of a gas meter's readings. Those above a `quantile`, which may be spikes, are cut down."""
    flows = plant.quantity_of(sensor, read.value)
    clipped = flows.clip(max=np.quantile(flows, quantile, method="lower"))
    return float(np.average(clipped, weights=read.end - read.start + 1e-12))


def _floods(plant: Plant, log: Log) -> Iterator[str]:
    """An error code in a feed's column: one value, far above the usual ones, that fills much of the tank."""
    for name, flows in zip(plant.feeds, log.feed.values.T, strict=False):
        starts = np.flatnonzero(np.diff(flows, prepend=np.nan))
        shares = np.add.reduceat(flows * np.diff(log.feed.edges), starts) / plant.digester.liquid_volume_m3
        factors = flows[starts] / (np.median(flows[flows > 0]) if flows.any() else 1)
        for i in np.flatnonzero((shares > _FLOOD) & (factors > _FLOOD_FACTOR))[:1]:
            since = (log.times[0] + pd.Timedelta(days=log.feed.edges[starts[i]])).round("s").isoformat()
            yield (
                f"from {since}, {name} is {factors[i]:.0f} times its usual rate, and brings {shares[i]:.0%} of the "
                f"digester's volume; if that is an error code, list it under [log] missing in {plant.source}"
            )


def _trickles(log: Log, feeds: int, retention: float) -> bool:
    """Whether next to nothing is fed on most days. A digester that lives on its stores is not fed at all."""
    daily = np.diff(log.feed.integrate(np.arange(log.days[-1] + 1)), axis=0)[:, :feeds].sum(axis=1)
    return retention > _MOST_RETENTION and int(np.sum(daily > 0)) > len(daily) / 2
