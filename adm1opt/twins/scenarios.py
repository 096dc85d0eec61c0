"""Drawn pasts and feed plans for a plant, in four modes of operation."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from adm1opt.arrays import Array
from adm1opt.digester.indicators import degradable_cod, is_additive
from adm1opt.files import read_shipped
from adm1opt.plant.plant import Plant

PHASES = 6
HISTORIES = ("constant", "varied")
_PLAIN_LOAD = 3.4  # kg degradable COD/(m³·d), for a plant that states no usual feed
_PLAIN_RETENTION = 25.0  # days, at least, for the same


@dataclass(frozen=True)
class Mode:
    """Loads are multiples of the plant's usual one.

    Attributes:
        loads: draws the load of each phase.
        lead_up: the range of loads in the weeks before the first phase.
        lowest, highest: the ranges in which the run's lowest and highest FOS/TAC should lie.
    """

    loads: Callable[[np.random.Generator], Array]
    lead_up: tuple[float, float]
    lowest: tuple[float, float]
    highest: tuple[float, float]

    def miss(self, fos_tac: Array) -> Array:
        """For (runs, times): how far each run is from the mode. Zero is a hit."""
        pairs = ((fos_tac.min(axis=1), self.lowest), (fos_tac.max(axis=1), self.highest))
        return np.sum([np.abs(value - value.clip(*limits)) for value, limits in pairs], axis=0)


_LOW = (0.34, 0.64)
MODES = {
    "stable_low": Mode(lambda rng: rng.uniform(*_LOW, PHASES), _LOW, (0, 0.3), (0, 0.3)),
    "low_high": Mode(
        lambda rng: np.linspace(rng.uniform(0.35, 0.5), rng.uniform(1.37, 1.92), PHASES), _LOW, (0, 0.3), (0.6, 1.3)
    ),
    "oscillating": Mode(
        lambda rng: rng.uniform((0.34, 1.2), (0.6, 1.92), (PHASES // 2, 2)).ravel(), _LOW, (0, 0.3), (0.35, 1.3)
    ),
    "stable_high": Mode(lambda rng: rng.uniform(0.94, 1.54, PHASES), (1.1, 2.0), (0.4, 1.5), (0.4, 1.5)),
}


@dataclass(frozen=True)
class Scenario:
    """Flows are in m³/d.

    Attributes:
        past, past_days: (phases, feeds) and (phases,), the feeding before the run, of `with_library(plant)`.
        flows, changes: (phases, feeds), and the day on which each later phase begins its ramp.
    """

    past: Array
    past_days: Array
    flows: Array
    changes: Array
    ramp: float

    def at(self, days: Array) -> Array:
        """(days, feeds)."""
        return self.flows[0] + ((days[:, None] - self.changes) / self.ramp).clip(0, 1) @ np.diff(self.flows, axis=0)


def usual_flows(plant: Plant) -> Array:
    """The plant file's usual feed or, where it has none, equal masses at a common loading rate."""
    if stated := {name: feed.usual for name, feed in plant.feeds.items() if feed.usual}:
        return plant.flows(stated)
    mix = np.array([1 / feed.density for feed in plant.feeds.values()]) * ~is_additive(plant)
    limit = max(mix @ degradable_cod(plant) / _PLAIN_LOAD, mix.sum() * _PLAIN_RETENTION)
    return mix * plant.digester.liquid_volume_m3 / limit


def with_library(plant: Plant) -> Plant:
    """The plant with every library substrate as a further feed: its past may hold some that its file does not name."""
    library = {f"former {name}": {"substrate": name, "unit": "t/d"} for name in read_shipped("models", "substrates")}
    return plant.updated(feeds=library)


def draw_scenario(
    plant: Plant, former_cod: Array, mode: Mode, history: str, days: float, rng: np.random.Generator
) -> Scenario:
    """Six phases with ramps between them, each with a mix of its own, after a past of one of the `HISTORIES`.

    `former_cod` is the degradable COD of the library's substrates.
    """
    usual, cod = usual_flows(plant), degradable_cod(plant)
    density = np.array([feed.density for feed in plant.feeds.values()])
    loyalty = rng.uniform(0, 0.7)  # at 0 every feed is as likely to lead a mix; at 1 the usual ones do

    def mix() -> Array:
        chosen = rng.permutation(len(usual)) < rng.integers(min(2, len(usual)), len(usual) + 1)
        flows = chosen * rng.gamma(1.5, size=len(usual)) * (usual * density + 1e-9) ** loyalty / density
        flows = flows if flows @ cod else usual
        return np.where(is_additive(plant), usual, flows * (usual @ cod) / max(flows @ cod, 1e-300))

    mixes = [mix() for _ in range(PHASES)]
    flows = mode.loads(rng)[:, None] * mixes
    past_loads = (rng.uniform(0.35, 0.9), *rng.uniform(0.35, 1.2, 2), *rng.uniform(*mode.lead_up, 2))
    # `share` is the part of each phase's load that came from substrates which the plant file does not name.
    if history == "constant":
        # The first phase, if it has any length, stands for the other plant that the inoculum came from.
        past, share = np.outer(past_loads, mixes[0]), (np.arange(len(past_loads)) == 0) * rng.uniform(0, 1)
        first, settling = rng.choice([1.0, 300.0]), np.exp(rng.uniform(3.5, 6))
        past_days = np.array([first, settling, *rng.uniform(2, 25, 3), np.exp(rng.uniform(1.5, 4.5))])
    else:
        # Some plants kept to another ration, some changed it all the time, and some have had today's for months.
        habit, faithful = usual if rng.random() < 0.5 else (mix() + mix()) / 2, rng.choice([0.0, 0.5, 1.0])
        past = np.array([load * (habit if rng.random() < faithful else mix()) for load in past_loads])
        past_days = np.array([rng.uniform(40, 300), *rng.uniform(5, rng.uniform(20, 60), 4), np.exp(rng.uniform(0, 5))])
        share = rng.choice([0.0, rng.uniform(0.2, 1)]) * (np.arange(len(past)) < rng.integers(2, len(past) + 1))
    given_up = (rng.permutation(len(former_cod)) < 3) * rng.gamma(1.5, size=len(former_cod))
    past = np.hstack([past * (1 - share[:, None]), np.outer(share * (past @ cod) / (given_up @ former_cod), given_up)])
    opening = np.pad(flows[0], (0, len(former_cod)))
    length = days / PHASES
    changes = length * (np.arange(1, PHASES) + rng.uniform(-0.2, 0.2, PHASES - 1))
    return Scenario(np.vstack([past, opening]), past_days, flows, changes, min(1.0, length / 2))
