"""How hard a plant is being fed."""

import numpy as np

from adm1opt.core.analyses import volatile_solids
from adm1opt.core.dae import Array
from adm1opt.core.species import ORGANIC
from adm1opt.plant.events import WEEK, Schedule
from adm1opt.plant.plant import Plant


def degradable_cod(plant: Plant) -> Array:
    """(feeds,) in kg/m³."""
    names = [name for name in ORGANIC if name not in ("S_I", "X_I")]
    return np.array([feed.strength * sum(feed.inlet[name] for name in names) for feed in plant.feeds.values()])


def indicators(plant: Plant, feed: Schedule, days: Array, methane: Array) -> dict[str, Array]:
    """Loading rate, retention time and methane yield over the week up to each of `days`.

    Feed comes in doses, so shorter windows say little. A log's first days all take the feed of its first day.
    Retention time and yield are NaN where nothing was fed.
    """
    end = np.maximum(days, min(1.0, feed.edges[-1]))
    start = np.maximum(end - WEEK, 0.0)
    flows = ((feed.total(end) - feed.total(start)) / (end - start)[:, None]).clip(min=0)
    solids = flows @ [f.strength * volatile_solids(f.inlet) for f in plant.feeds.values()]

    made = np.concatenate([[0.0], np.cumsum(methane[1:] * np.diff(days))])
    since = np.maximum(days - WEEK, days[0])
    mean_methane = np.divide(made - np.interp(since, days, made), days - since, out=methane.copy(), where=days > since)

    volume, flow = plant.digester.liquid_volume_m3, flows.sum(axis=1)
    return {
        "OLR": solids / volume,
        "HRT": volume / np.where(flow > 1e-9 * volume, flow, np.nan),
        "methane_yield": mean_methane / np.where(solids > 1e-9 * volume, solids, np.nan),
    }
