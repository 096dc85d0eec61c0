"""A prior for a digester's first state, made by simulating the feed histories that may have gone before its log.

All figures here are our own judgement of how plants are run, checked on twins.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtr

from adm1opt.arrays import Array, Float
from adm1opt.dae.data import WEEK, Schedule
from adm1opt.digester.indicators import degradable_cod, is_additive
from adm1opt.digester.steady_state import inoculum, integrate_phases, plan_start_up
from adm1opt.errors import SolverError
from adm1opt.inference.gaussian import Gaussian
from adm1opt.inference.layout import apply_shift
from adm1opt.inference.model import Model, Parameters
from adm1opt.inference.unscented import sigma_points
from adm1opt.integrate.integrator import Variables, get_rtol
from adm1opt.plant.plant import Plant

Lognormal = tuple[float, float]  # A median, and the σ of the logarithm.
Draws = Float[Array, "rows draw"]
Flows = Float[Array, "rows feeds"]  # In m³/d.
Factors = Float[Array, "rows 1"]
Shifts = list[tuple[str, Float[Array, "rows"]]]  # Of states' logarithms, and for S_an in kmol/m³.

_PHASE_LOAD: Lognormal = (0.9, 0.45)  # A phase's load, as a multiple of the log's.
_PHASE_LENGTH: Lognormal = (1.0, 0.5)  # A factor on the length of each phase but the oldest.
_LAST_PHASE_DAYS = 2.0
# The σ of each feed's logarithm: the part that all phases share, and each one's own.
_SHARED_MIX = 0.8
_PHASE_MIX = 1.0
_UNSEEN_FEED = 0.2  # A feed that the log never uses may have been used before, at this share of the mean feed.
_MIN_LOAD = 0.2  # In kg degradable COD/(m³·d). A digester that the log leaves unfed once lived on this.
# The σ of what substrates that the plant file does not know may have left behind. These states forget their past only
# as the liquid is exchanged.
_CARRY_OVER = {"S_I": 0.5, "X_I": 0.1, "sum_IN": 0.08, "S_an": 0.012}
# Most such substrates, and water, are low in nitrogen, inerts and salt. Without that dilution, the only way to a low
# buffer is through acids, and a healthy digester passes for a sick one.
_DILUTION: Lognormal = (0.4, 1.0)
_DILUTION_EFFECTS = {"sum_IN": -0.12, "S_I": -0.2, "S_an": -0.004}
# The mean and σ of the shifts of each shipped first state. An inoculum is some other plant's digestate, and is mostly
# richer than the shipped one.
_ORIGINS = {
    "inoculum": {"S_I": (0.4, 0.7), "X_I": (0.4, 0.4), "sum_IN": (0.35, 0.3), "S_an": (0.008, 0.008)},
    "farm_digester": {"S_I": (0.0, 0.7), "X_I": (0.0, 0.2), "sum_IN": (0.0, 0.15), "S_an": (0.0, 0.012)},
}

_DIFFERENCE_STEP = 0.005
# How far a real digester may be from any simulated one: as a share or, for the strong ions, in kmol/m³. Only the ions'
# difference acts, so S_an carries all the doubt about it, and S_cat stays what the feed brought.
_MODEL_ERROR = 0.01
_ION_ERRORS = {"S_cat": 1e-16, "S_an": 5e-4}
_MAX_CURVATURE = 0.2  # Otherwise a history on the far side of a washout would set that state free altogether.
_MAX_LINEARISATION_STD = 0.25  # A linear filter that starts any wider can be thrown far off.


class HistoryClass(NamedTuple):
    """A way in which a plant may have been run.

    Attributes:
        origin: "inoculum" if it was started up from a thin one, or "farm_digester" if it took over a working one.
        phase_days: the days of each phase of feeding, the oldest first.
        age_std: the σ of the logarithm of the start-up's and the oldest phase's length.
        variety: 0 for a plant that has only ever had the log's first ration, and 1 for one that has had anything.
        recent_days: the days since the load and the ration last changed.
    """

    origin: str
    phase_days: tuple[float, ...]
    age_std: float
    variety: float
    recent_days: Lognormal


HISTORY_CLASSES = {
    "constant": HistoryClass("inoculum", (100.0, 25.0), 0.8, 0.12, (20.0, 1.0)),
    "changed": HistoryClass("farm_digester", (10.0, 10.0), 1.0, 0.6, (15.0, 0.8)),
    "varied": HistoryClass("inoculum", (200.0, 50.0, 25.0), 0.5, 1.0, (12.0, 1.3)),
}


@dataclass(frozen=True)
class FeedHistoryPrior:
    """Turns standard normal *draws* into parameters and a feed history, and so into a digester that could exist.

    A history has some phases, each with a load and a mix of its own. Then come the phases that the plant file states
    or, without them, the log's first feed for an unknown time, and a last phase of two days.

    Attributes:
        first_day, first_week, typical: mean flows in the log, in m³/d.
        load_variability: how much the log's load changes from day to day, as a share.
    """

    plant: Plant
    model: Model
    kind: HistoryClass
    first_day: Float[Array, "feeds"]
    first_week: Float[Array, "feeds"]
    typical: Float[Array, "feeds"]
    load_variability: float

    @classmethod
    def from_log(cls, plant: Plant, model: Model, kind: HistoryClass, controls: Schedule, days: float) -> Self:
        """Make the prior that the feed of a log's first `days` suggests. Its conditions are the first logged ones."""
        if plant.conditions:
            model = replace(model, default_controls=tuple(controls.select(plant.conditions).values[0].tolist()))
        feed = controls.select(plant.feeds)
        whole_days = np.arange(max(min(days, feed.edges[-1]), 0) + 1e-9)
        loads = np.diff(feed.integrate(whole_days), axis=0) @ degradable_cod(plant)
        variability = np.quantile(np.abs(np.diff(loads)), 0.75) / loads.mean() if len(loads) > 1 and loads.any() else 0
        first_day, first_week, typical = (feed.initial_mean(min(span, days)) for span in (1.0, WEEK, days))
        return cls(plant, model, kind, first_day, first_week, typical, float(min(variability, 1.0)))

    @property
    def size(self) -> int:
        """The length of a draw."""
        return sum(self._parts.values())

    def __call__(self, draws: Draws, rtol: float) -> tuple[Variables, Parameters]:
        """Simulate each draw's history, and return the DAE's variables when the log begins, and the parameters."""
        draw = dict(zip(self._parts, np.split(draws, np.cumsum([*self._parts.values()]), axis=1), strict=False))
        parameters = self.model.draw_parameters(draw["parameters"])
        age = np.exp(self.kind.age_std * draw["age"])
        phases = self._draw_early_phases(draw, age) + self._draw_late_phases(draw)
        flows = np.stack([flow for flow, _ in phases], axis=1)
        days = np.hstack([np.broadcast_to(length, (len(draws), 1)) for _, length in phases])

        origin = _ORIGINS[self.kind.origin].items()
        shifts = [(name, mean + std * x) for (name, (mean, std)), x in zip(origin, draw["origin"].T, strict=True)]
        y = self._shift_states(inoculum(self.model, len(draws), self.kind.origin), shifts, flows[:, 0], parameters)
        if self.kind.origin == "inoculum":
            start_flows, start_days = plan_start_up(flows[:, 0])
            y = integrate_phases(self.model, y, start_flows, start_days * np.sqrt(age), parameters, rtol)

        # Unknown substrates act twice: before the last of the early phases, and by dilution again after it.
        variety = self.kind.variety
        carried = [(name, variety * std * draw["carry"][:, i]) for i, (name, std) in enumerate(_CARRY_OVER.items())]
        dilution = variety * _to_lognormal(_DILUTION, draw["dilution"])[:, 0].clip(max=5)
        diluted = [(name, effect * dilution) for name, effect in _DILUTION_EFFECTS.items()]
        last = len(self.kind.phase_days) - 1
        parts = np.split(np.arange(len(phases)), [last, last + 1])
        for part, shifts in zip(parts, ([], carried + diluted, diluted), strict=True):
            y = self._shift_states(y, shifts, flows[:, part[0]], parameters)
            y = integrate_phases(self.model, y, flows[:, part], days[:, part], parameters, rtol)
        return y, parameters

    def linearise(self, posterior: Gaussian) -> tuple[Gaussian, Gaussian]:
        """Return the prior about the model's point, and the part of it that a `posterior` about the draw singles out.

        The prior is the standard normal belief about the draw, sent through the simulated history. That map is far
        from linear, so it is linearised at the draw that the readings favour, and widened by its curvature there. The
        readings thereby choose where the approximation is good. They do not narrow it, so they are not counted twice.

        Raises:
            SolverError: if the histories near that draw cannot be simulated.
        """

        def simulate(factor: Float[Array, "draw draw"], radius: float) -> list[Float[Array, "point ..."]]:
            """Return the point at the draw, and how it changes along each column of `factor` and against it."""
            with np.errstate(all="ignore"):
                points = self.model.encode(*self(sigma_points(posterior.mean, factor, radius), get_rtol("simulation")))
                return [points[0], *np.split((points[1:] - points[0]).T / radius, 2, axis=1)]

        # Where a small step tips the history into souring, the gentler side is the one that describes this digester.
        centre, along, against = simulate(np.eye(self.size), _DIFFERENCE_STEP)
        steepness = [np.nan_to_num(np.abs(side).max(axis=0), nan=np.inf) for side in (along, against)]
        slope = np.where(steepness[0] <= steepness[1], along, -against)
        if not np.isfinite(slope).all():
            raise SolverError(f"{self.plant.source}: the digester's past cannot be simulated")
        _, along, against = simulate(posterior.factor, 1.0)
        curvature = _cap_rows(np.nan_to_num((along + against) / 2, posinf=0, neginf=0), _MAX_CURVATURE)

        names = self.model.dae.coordinates
        errors = [1.0 if name.endswith(".wander") else _ION_ERRORS.get(name, _MODEL_ERROR) for name in names]
        model_error = np.pad(errors, (0, len(self.model.parameters)))
        prior = Gaussian(centre - slope @ posterior.mean, np.hstack([slope, curvature]))
        narrow = Gaussian(centre, _cap_rows(slope @ posterior.factor, _MAX_LINEARISATION_STD))
        return prior.add_noise(model_error), narrow.add_noise(model_error)

    @cached_property
    def _parts(self) -> dict[str, int]:
        """The parts of a draw, and their lengths. Checkpoints hold draws, so their order is fixed."""
        feeds = len(self.typical)
        phases = len(self.kind.phase_days)
        return {
            **{
                "parameters": len(self.model.parameters),
                "origin": len(_ORIGINS["inoculum"]),
                "carry": len(_CARRY_OVER),
            },
            **dict.fromkeys(("dilution", "age", "length", "recent_days", "weekly", "last_load"), 1),
            **{"loads": phases, "misreport": feeds, "shared_mix": feeds, "mixes": phases * feeds},
        }

    def _shift_states(self, y: Variables, shifts: Shifts, flows: Flows, parameters: Parameters) -> Variables:
        """Shift some states in place, and solve the algebraic equations again. The ash moves with the inert solids."""
        dae = self.model.dae
        for name, shift in shifts + [("ash", shift) for name, shift in shifts if name == "X_I" and "ash" in dae.states]:
            column = y[:, dae.variables.index(name)]
            column[:] = apply_shift(column, shift, name in dae.positive)
        return self.model.integrator.solve_algebraic(y, self.model.inputs(flows, parameters))

    def _draw_early_phases(self, draw: dict[str, Draws], age: Factors) -> list[tuple[Flows, Factors | float]]:
        """Return the flows and days of the phases that have loads and mixes of their own."""
        variety = self.kind.variety
        count = len(self.kind.phase_days)
        additive = is_additive(self.plant)
        cod = degradable_cod(self.plant) + 1e-9
        usual = self.first_week + variety * (self.typical - self.first_week)
        ration = usual + variety * _UNSEEN_FEED * self.typical.mean() * ~additive + 1e-30
        first_load = max(self.first_week @ cod, _MIN_LOAD * self.plant.digester.liquid_volume_m3)
        usual_load = max(usual @ cod, _MIN_LOAD * self.plant.digester.liquid_volume_m3)

        phases: list[tuple[Flows, Factors | float]] = []
        draws = zip(np.hsplit(draw["loads"], count), np.hsplit(draw["mixes"], count), strict=True)
        for days, (load, mix), recency in zip(self.kind.phase_days, draws, np.linspace(0.5, 1, count), strict=True):
            mix = _SHARED_MIX * draw["shared_mix"] + _PHASE_MIX * mix
            flows = ration * np.exp(variety * np.where(additive, 0.3, 1) * mix)
            level = first_load**recency * usual_load ** (1 - recency) * _to_lognormal(_PHASE_LOAD, load)
            stretch = _to_lognormal(_PHASE_LENGTH, draw["length"]) if phases else age
            phases.append((flows * level / (flows @ cod)[:, None], days * stretch))
        return phases

    def _draw_late_phases(self, draw: dict[str, Draws]) -> list[tuple[Flows, Factors | float]]:
        """Return the flows and days of the phases that the plant file states, or that the log's first feed suggests."""
        error = np.exp(0.02 * draw["misreport"])
        if history := self.plant.prior.history:
            return [(self.plant.flows(phase.feed) * error, phase.days) for phase in history]
        # Where the load swings from day to day, one day says little about the ones before it.
        weekly = self.load_variability + (1 - self.load_variability) * ndtr(draw["weekly"] - 1)
        recent = (weekly * self.first_week + (1 - weekly) * self.first_day) * error
        last = recent * np.exp(self.load_variability * draw["last_load"])
        return [(recent, _to_lognormal(self.kind.recent_days, draw["recent_days"])), (last, _LAST_PHASE_DAYS)]


def _to_lognormal(law: Lognormal, normals: Factors) -> Factors:
    return law[0] * np.exp(law[1] * normals)


def _cap_rows(factor: Float[Array, "n k"], most: float) -> Float[Array, "n k"]:
    """Scale down each row of a factor whose standard deviation is above `most`."""
    return factor * most / np.linalg.norm(factor, axis=1, keepdims=True).clip(min=most)
