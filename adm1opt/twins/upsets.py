"""Upsets that no log tells of: what they do to a digester's inputs, or to one of its sensors.

The ranges are our own judgement of what plants meet. No estimator's model holds any of these courses exactly.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from adm1opt.adm1da.species import LIQUID
from adm1opt.arrays import Array, Float
from adm1opt.dae.names import qualify, qualify_keys, select_unit
from adm1opt.digester.indicators import degradable_cod, is_fed_into
from adm1opt.plant.plant import Plant

Series = Float[Array, "rows"]
Changes = dict[str, Series]  # What is added to some inputs of the equations, in each row.

_ONSET = (0.55, 0.75)  # As a share of the run.
_FAULT_DAYS = (2.0, 5.0)
_FAULT_SIGMAS = (5.0, 20.0)
# What an unlogged load may be, as shares of its COD: sugar, a starchy solid, and a fatty waste.
_LOADS = ({"S_su": 1.0}, {"X_PF_ch": 0.9, "X_PF_pr": 0.1}, {"X_S_li": 0.4, "X_S_ch": 0.4, "X_S_pr": 0.2})


class TrueUpset(NamedTuple):
    """What went wrong in a twin.

    Attributes:
        kind: one of `UPSETS`.
        cause: what an estimate's `causes` should call it.
        day: the day of the run on which it began.
        sensor: the sensor that failed, if one did.
        tank: the tank that it struck, in a plant that has several.
    """

    kind: str
    cause: str
    day: float
    sensor: str | None = None
    tank: str = ""


class Course(NamedTuple):
    """A run as an upset meets it in one tank: each row's day since the onset, and its feed in m³/d."""

    plant: Plant
    tank: str
    since: Series
    flows: Float[Array, "rows feeds"]

    def ramp(self, days: float) -> Series:
        """Return the share that each row has reached of a change that takes so many days."""
        return (self.since / days).clip(0, 1)

    def dose(self, amount: float, days: float) -> Series:
        """Return the daily supply in each row, of an amount for each m³ of the tank that comes within so many days."""
        shares = np.diff(self.ramp(days), append=1.0) * (self.since < self.since[-1])
        return amount * self.plant.all_tanks[self.tank].liquid_volume_m3 * shares / (self.since[1] - self.since[0])


def _inhibit(course: Course, rng: Generator, days: float) -> Changes:
    lost = rng.uniform(0.4, 0.75) * course.ramp(days) * np.exp(-course.since.clip(min=0) * rng.choice([0, 0, 0.05]))
    others = {f"f_uptake_{name}": -rng.choice([0, 0, 0.5, 1]) * lost for name in ("pro", "h2")}
    return {"f_uptake_ac": -lost, **others}


def _overload(course: Course, rng: Generator) -> Changes:
    supply = course.dose(rng.uniform(4, 14), np.exp(rng.uniform(np.log(0.1), np.log(4))))
    return {f"in_{state}": share * supply for state, share in _LOADS[rng.integers(len(_LOADS))].items()}


def _add_nitrogen(course: Course, rng: Generator) -> Changes:
    """Add ammonium with as much carbon as urea or a bicarbonate has."""
    supply = course.dose(rng.uniform(1, 2.5) / 14, rng.uniform(1, 12))
    return {"in_S_IN": supply, "in_S_IC": rng.uniform(0.5, 1) * supply}


def _strengthen_feed(course: Course, rng: Generator) -> Changes:
    strengths = np.ones(course.flows.shape)
    loads = course.flows[course.since >= 0].mean(axis=0) * degradable_cod(course.plant)
    main = int(np.argmax(loads * is_fed_into(course.plant, course.tank)))
    strengths[:, main] += rng.uniform(0.25, 0.7) * course.ramp(rng.uniform(0.01, 2))
    return select_unit(course.tank, change_strengths(course.plant, course.flows, strengths))


def _cool(course: Course, rng: Generator) -> Changes:
    fall = rng.uniform(5, 12)
    return {"T": -fall * course.ramp(fall / rng.uniform(0.4, 1.5))}


# Each kind with its cause, and with a function that draws its course.
UPSETS: dict[str, tuple[str, Callable[[Course, Generator], Changes]]] = {
    "inhibition": ("inhibition", lambda course, rng: _inhibit(course, rng, rng.uniform(0.01, 1))),
    "creeping": ("inhibition", lambda course, rng: _inhibit(course, rng, rng.uniform(6, 14))),
    "load": ("load", _overload),
    "nitrogen": ("nitrogen", _add_nitrogen),
    "stronger_feed": ("feed", _strengthen_feed),
    "cooling": ("temperature", _cool),
    "sensor": ("sensor", lambda course, rng: {}),
}


def draw_upset(
    kind: str, plant: Plant, days: Series, flows: Float[Array, "rows feeds"], rng: Generator
) -> tuple[TrueUpset, Changes]:
    """Draw an upset late in a run, which has rows on these days with these flows in m³/d. It strikes a fed tank."""
    cause, draw_changes = UPSETS[kind]
    day = float(rng.uniform(*_ONSET) * days[-1])
    fed = [tank for tank in plant.all_tanks if plant.list_feeds(tank)]
    tank = fed[rng.integers(len(fed))] if len(fed) > 1 else fed[0]
    changes = draw_changes(Course(plant, tank, days - day, flows), rng)
    return TrueUpset(kind, cause, day, tank=tank), qualify_keys(tank, changes)


def change_strengths(plant: Plant, flows: Float[Array, "rows feeds"], strengths: Float[Array, "rows feeds"]) -> Changes:
    """Return what the feeds bring besides their usual load, if their strengths have these factors."""
    inlets = np.array([[feed.strength * feed.inlet[state] for state in LIQUID] for feed in plant.feeds.values()])
    changes: Changes = {}
    for tank in dict.fromkeys(plant.feed_tanks.values()):
        added = (flows * (strengths - 1) * is_fed_into(plant, tank)) @ inlets
        changes |= {qualify(tank, f"in_{state}"): column for state, column in zip(LIQUID, added.T, strict=True)}
    return changes


def draw_sensor_fault(since: Series, rng: Generator) -> Series:
    """Draw a failed sensor's error in units of its noise, on the days `since` it failed. Most read too low."""
    lasts = rng.uniform(*_FAULT_DAYS)
    reached = (since / rng.choice([0.01, 0.01, lasts / 3])).clip(0, 1)
    return rng.choice([-1, -1, -1, 1]) * rng.uniform(*_FAULT_SIGMAS) * reached * (since < lasts)
