"""What may have gone before a log: the prior as a simulation."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtr

from adm1opt.arrays import Array
from adm1opt.dae.data import Schedule
from adm1opt.digester.indicators import degradable_cod, is_additive
from adm1opt.digester.steady_state import inoculum, integrate_phases, start_up
from adm1opt.errors import SolverError
from adm1opt.inference.gaussian import Gaussian, sigma_points
from adm1opt.inference.model import Model, apply_shift
from adm1opt.integrate.integrator import get_rtol
from adm1opt.plant.plant import Plant

Lognormal = tuple[float, float]  # median, σ

_SPELL_LOAD: Lognormal = (0.9, 0.45)
_PACE: Lognormal = (1.0, 0.5)  # a factor on the length of the later spells
_EVE_DAYS = 2.0
# What substrates that the plant file does not know may have left behind: σ of a logarithm, and for S_an in kmol/m³.
# These states forget their past only as the liquid is exchanged.
_LEGACY = {"S_I": 0.5, "X_I": 0.1, "sum_IN": 0.08, "S_an": 0.012}
# Most such substrates, and water, are lean in nitrogen, inerts and salt. Without them, the only way to a low buffer is
# through acids, and a healthy digester passes for a sick one. These are the effects of leanness.
_LEANNESS: Lognormal = (0.4, 1.0)
_LEAN = {"sum_IN": -0.12, "S_I": -0.2, "S_an": -0.004}
# An inoculum is some other plant's digestate, and mostly richer than the shipped one: (mean, σ) of the same shifts.
_INOCULUM = {"S_I": (0.4, 0.7), "X_I": (0.4, 0.4), "sum_IN": (0.35, 0.3), "S_an": (0.008, 0.008)}
_FARM_DIGESTER = {"S_I": (0.0, 0.7), "X_I": (0.0, 0.2), "sum_IN": (0.0, 0.15), "S_an": (0.0, 0.012)}
_UNSEEN_FEED = 0.2  # of the mean feed: one that the log never uses may have been used before
_LEAST_LOAD = 0.2  # kg degradable COD/(m³·d): what a digester that the log leaves unfed once lived on


class HistoryClass(NamedTuple):
    """A way of running a plant.

    Attributes:
        started_up: whether it was started up from a thin inoculum. If not, it took over a working farm digester.
        spells: the days of each spell of feeding, oldest first.
        age: σ of the logarithm of the start-up's and the oldest spell's length.
        variety: 0 for a plant that has only ever had the log's opening ration, and 1 for one that has had anything.
        recent: the days since the load and ration last changed.
    """

    started_up: bool
    spells: tuple[float, ...]
    age: float
    variety: float
    recent: Lognormal


HISTORY_CLASSES = {
    "constant": HistoryClass(True, (100.0, 25.0), 0.8, 0.12, (20.0, 1.0)),
    "changed": HistoryClass(False, (10.0, 10.0), 1.0, 0.6, (15.0, 0.8)),
    "varied": HistoryClass(True, (200.0, 50.0, 25.0), 0.5, 1.0, (12.0, 1.3)),
}
_HABIT_MIX, _SPELL_MIX = 0.8, 1.0  # σ of each feed's logarithm: the part that all spells share, and each one's own


@dataclass(frozen=True)
class FeedHistoryPrior:
    """Turns standard normal *draws* into parameters and a feed history, and so into a digester that could exist.

    A history has some spells, each with a load and mix of its own. Then come the phases that the plant file states
    or, without them, the log's opening feed for an unknown time and an eve of two days.

    Attributes:
        first_day, first_week, typical: mean flows in the log.
        unrest: how much the log's load changes from day to day, as a share.
    """

    plant: Plant
    model: Model
    kind: HistoryClass
    first_day: Array
    first_week: Array
    typical: Array
    unrest: float

    @classmethod
    def from_log(cls, plant: Plant, model: Model, kind: HistoryClass, feed: Schedule, days: float) -> Self:
        """The past of a log, judged by the feed of its first `days`. Its conditions were the first that are logged."""
        if plant.conditions:
            model = replace(model, default_controls=tuple(feed.values[0, len(plant.feeds) :].tolist()))
        feed = feed.first(len(plant.feeds))
        daily = np.diff(feed.integrate(np.arange(max(min(days, feed.edges[-1]), 0) + 1e-9)), axis=0) @ degradable_cod(
            plant
        )
        unrest = np.quantile(np.abs(np.diff(daily)), 0.75) / daily.mean() if len(daily) > 1 and daily.any() else 0.0
        first_day, first_week, typical = (feed.initial_mean(min(span, days)) for span in (1.0, 7.0, days))
        return cls(plant, model, kind, first_day, first_week, typical, float(min(unrest, 1.0)))

    @cached_property
    def _parts(self) -> dict[str, int]:
        """The parts of a draw, and their lengths."""
        feeds, spells = len(self.typical), len(self.kind.spells)
        return {
            **{"parameters": len(self.model.parameters), "origin": len(_INOCULUM), "legacy": len(_LEGACY)},
            **dict.fromkeys(("lean", "age", "pace", "recent", "weekly", "eve"), 1),
            **{"loads": spells, "misreport": feeds, "habit": feeds, "mixes": spells * feeds},
        }

    @property
    def size(self) -> int:
        """The length of a draw."""
        return sum(self._parts.values())

    def __call__(self, draws: Array, rtol: float) -> tuple[Array, Array]:
        """The DAE's variables when the log begins, and the parameters, for each row of `draws`."""
        model, variety = self.model, self.kind.variety
        draw = dict(zip(self._parts, np.split(draws, np.cumsum([*self._parts.values()]), axis=1), strict=False))
        parameters = model.draw_parameters(draw["parameters"])
        age = np.exp(self.kind.age * draw["age"])
        phases = self._spells(draw, age) + self._latest(draw)
        flows = np.stack([flow for flow, _ in phases], axis=1)
        days = np.hstack([np.broadcast_to(days, (len(draws), 1)) for _, days in phases])

        left = {name: variety * std * draw["legacy"][:, i] for i, (name, std) in enumerate(_LEGACY.items())}
        leanness = variety * _lognormal(_LEANNESS, draw["lean"][:, 0]).clip(max=5)
        thinned = {name: effect * leanness for name, effect in _LEAN.items()}
        last = len(self.kind.spells) - 1
        y = self._origin(draw["origin"], flows[:, 0], np.sqrt(age), parameters, rtol)
        for part, shifts in zip(
            np.split(np.arange(len(phases)), [last, last + 1]), ((), (left, thinned), (thinned,)), strict=True
        ):
            y = self._altered(y, shifts, flows[:, part[0]], parameters)
            y = integrate_phases(model, y, flows[:, part], days[:, part], parameters, rtol)
        return y, parameters

    def _origin(self, draws: Array, flows: Array, pace: Array, parameters: Array, rtol: float) -> Array:
        """The digester before its first spell."""
        name, doubts = ("inoculum", _INOCULUM) if self.kind.started_up else ("farm_digester", _FARM_DIGESTER)
        shifts = {state: mean + std * draws[:, i] for i, (state, (mean, std)) in enumerate(doubts.items())}
        y = self._altered(inoculum(self.model, len(draws), name), (shifts,), flows, parameters)
        if not self.kind.started_up:
            return y
        phases, days = start_up(flows)
        return integrate_phases(self.model, y, phases, days * pace, parameters, rtol)

    def _altered(self, y: Array, shifts: tuple[dict[str, Array], ...], flows: Array, parameters: Array) -> Array:
        dae = self.model.dae
        pairs = [item for table in shifts for item in table.items()]
        for name, shift in pairs + [("ash", shift) for name, shift in pairs if name == "X_I" and "ash" in dae.states]:
            column = y[:, dae.variables.index(name)]
            column[:] = apply_shift(column, shift, np.array(name in dae.positive))
        return self.model.integrator.solve_algebraic(y, self.model.inputs(flows, parameters))

    def _spells(self, draw: dict[str, Array], age: Array) -> list[tuple[Array, Array | float]]:
        kind, count, cod = self.kind, len(self.kind.spells), degradable_cod(self.plant) + 1e-9
        least = _LEAST_LOAD * self.plant.digester.liquid_volume_m3
        usual = self.first_week + kind.variety * (self.typical - self.first_week)
        opening_load, usual_load = (max(flows @ cod, least) for flows in (self.first_week, usual))
        menu = usual + kind.variety * _UNSEEN_FEED * self.typical.mean() * ~is_additive(self.plant) + 1e-30

        spells: list[tuple[Array, Array | float]] = []
        own = zip(np.hsplit(draw["loads"], count), np.hsplit(draw["mixes"], count), strict=True)
        for days, (load, mix), lateness in zip(kind.spells, own, np.linspace(0.5, 1, count), strict=True):
            flows = menu * np.exp(
                kind.variety
                * np.where(is_additive(self.plant), 0.3, 1)
                * (_HABIT_MIX * draw["habit"] + _SPELL_MIX * mix)
            )
            level = opening_load**lateness * usual_load ** (1 - lateness) * _lognormal(_SPELL_LOAD, load)
            stretch = _lognormal(_PACE, draw["pace"]) if spells else age
            spells.append((flows * level / (flows @ cod)[:, None], days * stretch))
        return spells

    def _latest(self, draw: dict[str, Array]) -> list[tuple[Array, Array | float]]:
        error = np.exp(0.02 * draw["misreport"])
        if history := self.plant.prior.history:
            return [(self.plant.flows(phase.feed) * error, phase.days) for phase in history]
        # Where the load swings from day to day, one day says little about the ones before it.
        weekly = self.unrest + (1 - self.unrest) * ndtr(draw["weekly"] - 1)
        recent = (weekly * self.first_week + (1 - weekly) * self.first_day) * error
        eve = recent * np.exp(self.unrest * draw["eve"])
        return [(recent, _lognormal(self.kind.recent, draw["recent"])), (eve, _EVE_DAYS)]


def _lognormal(law: Lognormal, draw: Array) -> Array:
    return law[0] * np.exp(law[1] * draw)


# The belief about a digester when its log begins.

_NUDGE = 0.005
# How far a real digester may be from any simulated past, as a share or, for the strong ions, in kmol/m³.
_LATITUDE = 0.01
# Only the ions' difference acts, so S_an carries all the doubt about it, and S_cat stays what the feed brought.
_LATITUDES = {"S_cat": 1e-16, "S_an": 5e-4}
_MOST_BEND = 0.2  # a past on the far side of a washout would otherwise set that state free altogether
_MOST_LIKELY = 0.25  # a linear filter that starts any wider can be thrown far off


def prior_about(past: FeedHistoryPrior, draw: Gaussian) -> tuple[Gaussian, Gaussian]:
    """The prior over the model's point, and the part of it that `draw` singles out.

    The prior is the standard normal belief about the draw, sent through the simulated past. That map is far from
    linear, so it is linearised at the draw that the readings favour, and widened by how much it bends around there.
    The readings thereby choose where the approximation is good. They do not narrow it, so they are not counted twice.
    """

    def changes(factor: Array, radius: float) -> tuple[Array, Array, Array]:
        """The point at the draw, and (point, columns) how it changes along each column of `factor` and against it."""
        with np.errstate(all="ignore"):
            points = past.model.encode(*past(sigma_points(draw.mean, factor, radius), get_rtol("simulation")))
            along, against = np.split((points[1:] - points[0]).T / radius, 2, axis=1)
        return points[0], along, against

    # Where a nudge tips the past into souring, the gentler side is the one that describes this digester.
    centre, along, against = changes(np.eye(past.size), _NUDGE)
    steep_along, steep_against = (np.nan_to_num(np.abs(side).max(axis=0), nan=np.inf) for side in (along, against))
    slope = np.where(steep_along <= steep_against, along, -against)
    if not np.isfinite(slope).all():
        raise SolverError(f"{past.plant.source}: the digester's past cannot be simulated")
    _, along, against = changes(draw.factor, 1.0)
    bends = _capped(np.nan_to_num((along + against) / 2, posinf=0, neginf=0), _MOST_BEND)

    latitude = [
        1.0 if name.endswith(".wander") else _LATITUDES.get(name, _LATITUDE) for name in past.model.dae.coordinates
    ]
    leeway = np.concatenate([latitude, np.zeros(len(past.model.parameters))])
    prior = Gaussian(centre - slope @ draw.mean, np.hstack([slope, bends]))
    return prior.add_noise(leeway), Gaussian(centre, _capped(slope @ draw.factor, _MOST_LIKELY)).add_noise(leeway)


def tethered(model: Model, prior: Gaussian, near: Array, std: float) -> Gaussian:
    """A prior whose states' logarithms are held `near` a point, as if by readings with the error `std`.

    A prior is linearised at the past that was found, and holds only near it. An optimiser would roam all of it.
    """
    logs = np.flatnonzero(model.logarithmic[: len(model.dae.states)])
    return prior.condition(logs, near[logs], np.full(len(logs), std)).belief


def _capped(factor: Array, most: float) -> Array:
    """With no row's standard deviation above `most`."""
    return factor * most / np.linalg.norm(factor, axis=1, keepdims=True).clip(min=most)
