"""What a plant's sensors would log of a simulation."""

import numpy as np

from adm1opt.arrays import Array, Float
from adm1opt.inference.model import Model
from adm1opt.inference.observation import observation_matrix
from adm1opt.inference.system import RowValues
from adm1opt.logs.log import Log
from adm1opt.logs.periods import find_periods, is_regular
from adm1opt.plant.plant import Plant
from adm1opt.times import to_days, to_instants

Periods = dict[str, tuple[RowValues, RowValues]]  # The days on which each row's period starts and ends, by sensor.

_MAX_STEP = 1 / 96  # In days. Means are taken by the trapezoidal rule, over steps of at most this length.


def list_periods(plant: Plant, log: Log) -> Periods:
    """Return the periods of those sensors that give means or volumes."""
    times = to_instants(log.times)
    periods = {}
    for name, sensor in plant.sensors.items():
        if sensor.averaged:
            start, end = find_periods(times, sensor.stamp, is_regular(times), sensor.period)
            periods[name] = to_days(start - times[0]), to_days(end - times[0])
    return periods


def make_grid(log: Log, periods: Periods) -> Float[Array, "days"]:
    """Return the days on which outputs are needed: the rows and, for means, short steps until the last period ends."""
    if not periods:
        return log.days
    last = max(end[-1] for _, end in periods.values())
    edges = np.unique(np.concatenate([log.days, [last], log.feed.edges[log.feed.edges < last]]))
    counts = np.append(0, np.cumsum(np.ceil(np.diff(edges) / _MAX_STEP - 1e-6).clip(min=1)))
    return np.interp(np.arange(counts[-1] + 1), counts, edges)


def predict_sensors(
    plant: Plant, model: Model, log: Log, grid: Float[Array, "days"], outputs: Float[Array, "days outputs"]
) -> dict[str, RowValues]:
    """Return `SENSOR_predicted` for each row and, for a volume of gas, `SENSOR_cumulative` since the first row."""
    periods = list_periods(plant, log)
    rows = np.searchsorted(grid, log.days)
    columns = {}
    for (name, sensor), read in zip(plant.sensors.items(), model.read(outputs, model.nominal).T, strict=True):
        columns[f"{name}_predicted"] = read[rows]
        if name in periods and len(grid) > 1:
            start, end = periods[name]
            means = observation_matrix(grid, start, end) @ read
            columns[f"{name}_predicted"] = np.where(start < 0, np.nan, means)
        if sensor.is_amount:
            columns[f"{name}_cumulative"] = np.append(0, np.cumsum(np.diff(grid) * (read[1:] + read[:-1]) / 2))[rows]
    return columns
