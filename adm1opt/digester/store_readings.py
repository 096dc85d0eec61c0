"""What a gas store's level tells: that it stays in range, when it can be trusted, and each day's gas."""

from dataclasses import dataclass, replace

import numpy as np

from adm1opt.adm1da.gas_store import USUAL_STORE, dry_gas_per_m3
from adm1opt.arrays import Array, Float
from adm1opt.dae.data import GAP_REL_STD, Readings, Schedule
from adm1opt.dae.equations import NUMPY, Scalar, Values
from adm1opt.digester.inputs import bind_store
from adm1opt.inference.instrument import Instrument
from adm1opt.plant.plant import Plant
from adm1opt.plant.screening import is_censored
from adm1opt.plant.tables import STORE_LEVEL

# Engines are run so that the store neither fills nor empties. Where its level is not logged, that ties their power to
# the gas, and stands as one reading a day of the usual level with this error, in percent.
_ASSUMED = Instrument(f"prior.{STORE_LEVEL}", STORE_LEVEL, std=25.0, logged=False)
# The errors of a daily balance: of the level at each end in percent, besides its sensor's, and of the gas drawn.
_LEVEL_STD = 3.0
_DRAWN_REL_STD = 0.02
_MIN_DAYS = 0.75  # A shorter balance would mostly show the sun.


def has_level_sensor(plant: Plant) -> bool:
    """Return whether the level of a plant's gas store is logged."""
    return STORE_LEVEL in plant.sensor_outputs.values()


def list_assumed_instruments(plant: Plant) -> tuple[Instrument, ...]:
    """Return the instrument that stands for a level which is not logged, if a plant needs it. It is a model's last."""
    return (_ASSUMED,) if plant.gas_store and not has_level_sensor(plant) else ()


def with_assumed_levels(plant: Plant, readings: Readings, times: Float[Array, "rows"]) -> Readings:
    """Return the readings with an assumed level in the first row of each day, if the plant needs those."""
    if not list_assumed_instruments(plant):
        return readings
    sensor = len(plant.sensors) + len(plant.prior.state)
    days = np.setdiff1d(
        times[(np.diff(times // 1, prepend=times[0] // 1) > 0) | (times == 0)], readings.end[readings.sensor == sensor]
    )
    return Readings.merge(readings, Readings.of(sensor, days, days, np.full(len(days), USUAL_STORE["store_content"])))


def with_timing_errors(plant: Plant, readings: Readings, schedule: Schedule) -> Readings:
    """Return the readings with a further error on each level that is read within a long period of an engine.

    An energy, or a guess at a power that is not known, does not say when in its period the engine ran. It may have
    stood still since the period began, or have run at twice its mean. An energy settles that by the period's end.
    """
    sensors = {j: name for j, name in enumerate(plant.sensors) if plant.sensor_outputs[name] == STORE_LEVEL}
    if not (plant.engines and sensors):
        return readings
    rows = np.flatnonzero(np.isin(readings.sensor, list(sensors)))
    times = readings.end[rows]
    steps = np.searchsorted(schedule.edges[:-1], times, "right").clip(min=1) - 1
    drawn = dict.fromkeys(plant.rates, np.zeros(len(rows)))  # In kW times days.
    for name, engine in plant.engines.items():
        j = schedule.names.index(name)
        starts = schedule.edges[:-1][np.diff(schedule.record[:, j], prepend=-1) != 0]
        period = np.searchsorted(starts, times, "right").clip(min=1) - 1
        since, until = times - starts[period], np.append(starts[1:], schedule.edges[-1])[period] - times
        is_guess = schedule.rel_std[steps, j] >= GAP_REL_STD
        days = np.where(is_guess, since, engine.is_amount * np.minimum(since, until)).clip(min=0)
        # The hourly levels share this error, so the root of their number keeps them from counting it again.
        drawn[name] = schedule.values[steps, j] * days * np.sqrt(24 * days)
    u = bind_store(plant, drawn, plant.stated_values)
    scales = np.array([plant.sensor_scale(name) * sensor.gain for name, sensor in plant.sensors.items()])
    std = u["engine_methane"] / _methane_per_percent(u) * scales[readings.sensor[rows]]
    slack = readings.slack.copy()
    slack[rows] = np.maximum(slack[rows], std)
    return replace(readings, slack=slack)


def _methane_per_percent(u: Values) -> Scalar:
    """Return the usual methane in one percent of a store, in m³, from the store's inputs."""
    gas = u["store_capacity"] / 100 * dry_gas_per_m3(u["store_T_stated"], u["T_ref"], NUMPY)
    return USUAL_STORE["store_CH4"] / 100 * gas


@dataclass(frozen=True)
class BalanceInstrument(Instrument):
    """Reads the methane that a store's balance would give, if that took each engine's efficiency to be as stated.

    Attributes:
        shares: for each engine, the name of its efficiency, and its share of the methane over the stated efficiency.
    """

    shares: tuple[tuple[str, float], ...] = ()

    def read(self, outputs: Values, parameters: Values) -> Scalar:
        """Return the methane in m³/d."""
        stated = sum(share * parameters[name] for name, share in self.shares) if self.shares else 1.0
        return stated * outputs["Q_gas"] * outputs["CH4"] / 100


def find_levels(instruments: tuple[Instrument, ...], readings: Readings) -> Readings:
    """Return the readings of the store's level, in percent and with each one's whole error as its `slack`."""
    parts = []
    for j, sensor in enumerate(instruments):
        if sensor.output == STORE_LEVEL:
            read = readings[readings.sensor == j]
            scale = sensor.gain * sensor.scale
            std = np.hypot(sensor.noise(read.value) / scale, _LEVEL_STD)
            parts.append(replace(read, value=(read.value - sensor.offset) / scale, slack=std))
    return Readings.merge(*parts)


def balance_days(plant: Plant, levels: Readings, schedule: Schedule, sensor: int) -> tuple[Instrument, Readings]:
    """Return the mean methane between levels that are a day apart, as readings of an instrument at the place `sensor`.

    This serves only to find a prior: a simulation that no reading corrects would soon fill or empty the store. Days on
    which it was full are left out, since gas may have been let off.
    """
    ends = [0] if len(levels) else []
    for i in (*np.flatnonzero(np.diff((levels.end - levels.end[:1]) // 1, prepend=0)).tolist(), len(levels) - 1):
        if ends and levels.end[i] >= levels.end[ends[-1]] + _MIN_DAYS:
            ends.append(i)
    first, last = levels[np.array(ends[:-1], int)], levels[np.array(ends[1:], int)]
    days = last.end - first.end
    means = dict(zip(schedule.names, schedule.average(first.end, last.end).T, strict=True))
    drawn = {name: means[name] * rate.level for name, rate in plant.rates.items()}
    u = bind_store(plant, drawn, plant.stated_values)
    share = USUAL_STORE["store_CH4"] / 100
    per_percent = _methane_per_percent(u) / days
    methane = u["engine_methane"] + share * u["flare_gas"] + per_percent * (last.value - first.value)
    readings = replace(
        Readings.of(sensor, first.end, last.end, methane), slack=per_percent * np.hypot(first.slack, last.slack)
    )
    full = np.append(0, np.cumsum(is_censored(plant, levels.value) & (levels.value > USUAL_STORE["store_content"])))

    burned = {name: drawn[name].sum() / engine.efficiency + 1e-9 for name, engine in plant.engines.items()}
    total = sum(burned.values())
    shares = tuple(
        (f"{name}.efficiency", part / total / plant.engines[name].efficiency) for name, part in burned.items()
    )
    instrument = BalanceInstrument("store_balance", "Q_gas", rel_std=_DRAWN_REL_STD, shares=shares)
    return instrument, readings[full[np.array(ends[1:], int) + 1] == full[np.array(ends[:-1], int)]]
