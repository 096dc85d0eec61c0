"""How hard a plant is being fed: the loading rate, the retention time and the methane yield."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from adm1opt.adm1da.analyses import volatile_solids
from adm1opt.adm1da.feedstock import degradable_content
from adm1opt.arrays import Array, Bool, Float
from adm1opt.dae.data import WEEK, Schedule
from adm1opt.dae.equations import Scalar, Values
from adm1opt.dae.names import qualify_keys
from adm1opt.digester.feeds import find_logged_inlet
from adm1opt.inference.system import RowValues
from adm1opt.plant.plant import Plant


def degradable_cod(plant: Plant) -> Float[Array, "feeds"]:
    """Return each feed's degradable COD in kg/m³."""
    return np.array([feed.strength * degradable_content(feed.inlet) for feed in plant.feeds.values()])


def is_additive(plant: Plant) -> Bool[Array, "feeds"]:
    """Return which feeds bring nothing to digest, as lime and water do."""
    return degradable_cod(plant) == 0


def is_fed_into(plant: Plant, tank: str) -> Bool[Array, "feeds"]:
    """Return which feeds go into a tank."""
    return np.array([into == tank for into in plant.feed_tanks.values()])


def list_loads(plant: Plant, controls: Schedule, measure: Callable[[Values], Scalar]) -> Schedule:
    """Return what each feed brings in a day, given a `measure` of what a m³ of an inlet holds."""
    feeds = controls.select(plant.feeds)
    columns = dict(zip(controls.names, controls.values.T, strict=True))
    loads = []
    for name, feed in plant.feeds.items():
        inlet, content = find_logged_inlet(plant, name, columns)
        loads.append(columns[name] * content * feed.strength * measure(inlet))
    return replace(feeds, values=np.column_stack(loads))


def compute_indicators(plant: Plant, controls: Schedule, days: RowValues, methane: RowValues) -> dict[str, RowValues]:
    """Return `OLR`, `HRT` and `methane_yield` over the week up to each of `days`, given the methane flow in m³/d.

    They count fresh feed only, and are those of all tanks together. Each of several tanks that is fed also has a
    `TANK.OLR` and a `TANK.HRT`. Feed comes in doses, so shorter windows say little. A log's first hours all take the
    feed of its first day. The retention time and the yield are NaN where nothing was fed.
    """
    end = np.maximum(days, min(1.0, controls.edges[-1]))
    start = np.maximum(end - WEEK, 0.0)
    flows = controls.select(plant.feeds).average(start, end)
    loads = list_loads(plant, controls, volatile_solids).average(start, end)
    made = np.concatenate([[0.0], np.cumsum(methane[1:] * np.diff(days))])
    since = np.maximum(days - WEEK, days[0])
    mean_methane = np.divide(made - np.interp(since, days, made), days - since, out=methane.copy(), where=days > since)

    def find_loading(fed: Bool[Array, "feeds"] | bool, volume: float) -> dict[str, RowValues]:
        flow = (flows * fed).sum(axis=1)
        return {"OLR": (loads * fed).sum(axis=1) / volume, "HRT": volume / np.where(flow > 1e-9 * volume, flow, np.nan)}

    solids = loads.sum(axis=1)
    indicators = find_loading(True, plant.liquid_volume_m3)
    indicators["methane_yield"] = mean_methane / np.where(solids > 1e-9 * plant.liquid_volume_m3, solids, np.nan)
    for name, tank in plant.tanks.items():
        if (fed := is_fed_into(plant, name)).any():
            indicators |= qualify_keys(name, find_loading(fed, tank.liquid_volume_m3))
    return indicators
