"""How hard a plant is being fed."""

from dataclasses import replace

import numpy as np

from adm1opt.adm1da.analyses import volatile_solids
from adm1opt.adm1da.feedstock import degradable
from adm1opt.arrays import Array
from adm1opt.dae.data import WEEK, Schedule
from adm1opt.plant.plant import Plant


def degradable_cod(plant: Plant) -> Array:
    """(feeds,) in kg/m³."""
    return np.array([feed.strength * degradable(feed.inlet) for feed in plant.feeds.values()])


def is_additive(plant: Plant) -> Array:
    """(feeds,): whether it brings nothing to digest, as lime and water do."""
    return degradable_cod(plant) == 0


def doses(plant: Plant, controls: Schedule) -> Schedule:
    """The feeds alone, each as the flow of its plant file's substrate that would bring as much."""
    feeds, ones = controls.first(len(plant.feeds)), np.ones(len(controls.values))
    columns = dict(zip(controls.names, controls.values.T, strict=True))
    return replace(
        feeds, values=feeds.values * np.column_stack([columns.get(f"{n}.content", ones) for n in feeds.names])
    )


def compute_indicators(plant: Plant, feed: Schedule, days: Array, methane: Array) -> dict[str, Array]:
    """Loading rate, retention time and methane yield over the week up to each of `days`.

    Feed comes in doses, so shorter windows say little. A log's first days all take the feed of its first day.
    Retention time and yield are NaN where nothing was fed.
    """
    end = np.maximum(days, min(1.0, feed.edges[-1]))
    start = np.maximum(end - WEEK, 0.0)
    flows, brought = (
        ((own.integrate(end) - own.integrate(start)) / (end - start)[:, None]).clip(min=0)
        for own in (feed.first(len(plant.feeds)), doses(plant, feed))
    )
    solids = brought @ [f.strength * volatile_solids(f.inlet) for f in plant.feeds.values()]

    made = np.concatenate([[0.0], np.cumsum(methane[1:] * np.diff(days))])
    since = np.maximum(days - WEEK, days[0])
    mean_methane = np.divide(made - np.interp(since, days, made), days - since, out=methane.copy(), where=days > since)

    volume, flow = plant.digester.liquid_volume_m3, flows.sum(axis=1)
    return {
        "OLR": solids / volume,
        "HRT": volume / np.where(flow > 1e-9 * volume, flow, np.nan),
        "methane_yield": mean_methane / np.where(solids > 1e-9 * volume, solids, np.nan),
    }
