"""A prior for a plant's first state, made by simulating the feed histories that may have gone before its log.

All figures here are our own judgement of how plants are run, checked on twins.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtr

from adm1opt.adm1da.species import TOTALS, TRACERS
from adm1opt.arrays import Array, Float
from adm1opt.dae.data import WEEK, Schedule
from adm1opt.dae.names import get_local_name, get_unit_name, qualify
from adm1opt.digester.indicators import degradable_cod, is_additive, is_fed_into
from adm1opt.digester.inputs import USUAL_MIN_FILL
from adm1opt.digester.model import find_pH, hold_inputs, hold_store, with_fills
from adm1opt.digester.steady_state import PhaseFlows, inoculum, integrate_phases
from adm1opt.inference.layout import apply_shift
from adm1opt.inference.model import Model, Parameters
from adm1opt.integrate.integrator import Variables, get_rtol
from adm1opt.plant.plant import Plant
from adm1opt.schema.conditions import FILL

Draws = Float[Array, "rows draw"]
Phases = list[tuple[Float[Array, "rows rates"], Float[Array, "rows 1"] | float]]  # Flows in m³/d, and their days.

# Each pair is a median, and the σ of the logarithm.
_EARLY_DAYS = ((50.0, 1.5), (15.0, 0.7))  # The phases that have a load and a mix of their own, the oldest first.
_RECENT_DAYS = (15.0, 1.2)  # How long the log's first ration has been fed.
_LOAD = (0.9, 0.45)  # An early phase's, as a multiple of the log's.
_LAST_DAYS = 2.0
_SETTLING_TURNOVERS = 3.0
_MAX_SETTLING_DAYS = 900.0
_MIX_STD = 1.0  # Of each feed's logarithm in an early phase, in a plant whose ration has varied most.
_UNSEEN_FEED = 0.2  # A feed that the log never uses may have been used before, at this share of the mean feed.
_MIN_LOAD = 0.2  # In kg degradable COD/(m³·d). A digester that the log leaves unfed once lived on this.
# The mean and σ of what water and unknown substrates may have left behind: in the logarithms, and for S_an in kmol/m³.
# These states forget their past only as the liquid is exchanged.
_CARRY_OVER = {"S_I": (-0.1, 0.5), "X_I": (0.0, 0.1), "sum_IN": (-0.08, 0.1), "S_an": (-0.002, 0.01)}
# An inoculum comes from another plant, which had this load. It has stood unfed for some days, and may have been thinned
# with water to as little as this share.
_DONOR_LOAD = 2.0
_STANDING_DAYS = (8.0, 0.8)
_THINNEST = 0.4
_THINNED = frozenset(TOTALS) - {"S_h2", "S_ch4"} | {"sum_IC", "sum_IN", *TRACERS}


@dataclass(frozen=True)
class FeedHistoryPrior:
    """Turns standard normal *draws* into a feed history, and so into a plant that could exist.

    A history begins with working farm digesters, and has two phases with a load and a mix of their own. Then come the
    phases that the plant file states or, without them, the log's first feed for an unknown time. The streams and the
    conditions are as in the log's first week and first row.

    Attributes:
        model: the plant's, with its gas store held still.
        first_day, first_week, typical: mean flows in the log, in m³/d.
        load_variability: how much the log's load changes from day to day, as a share.
    """

    plant: Plant
    model: Model
    first_day: Float[Array, "feeds"]
    first_week: Float[Array, "feeds"]
    typical: Float[Array, "feeds"]
    load_variability: float

    @classmethod
    def from_log(cls, plant: Plant, model: Model, controls: Schedule, days: float) -> Self:
        """Make the prior that the feed of a log's first `days` suggests."""
        if model.default_controls:
            others = controls.initial_mean(min(WEEK, days))[len(plant.feeds) : len(plant.rates)]
            model = replace(
                model, default_controls=(*others.tolist(), *controls.values[0, len(plant.rates) :].tolist())
            )
        feed = controls.select(plant.feeds)
        whole_days = np.arange(max(min(days, feed.edges[-1]), 0) + 1e-9)
        loads = np.diff(feed.integrate(whole_days), axis=0) @ degradable_cod(plant)
        variability = np.quantile(np.abs(np.diff(loads)), 0.75) / loads.mean() if len(loads) > 1 and loads.any() else 0
        first_day, first_week, typical = (feed.initial_mean(min(span, days)) for span in (1.0, WEEK, days))
        return cls(plant, hold_store(model), first_day, first_week, typical, float(min(variability, 1.0)))

    @property
    def size(self) -> int:
        """The length of a draw."""
        return sum(self._parts.values())

    def __call__(self, draws: Draws, parameters: Parameters) -> Variables:
        """Simulate each draw's history, and return the DAE's variables when the log begins."""
        model = self._past_model
        dae = model.dae
        draw = dict(zip(self._parts, np.split(draws, np.cumsum([*self._parts.values()]), axis=1), strict=False))
        variety = ndtr(draw["variety"])  # It is 0 for a plant that has only ever had the log's first ration.
        phases = self._draw_early_phases(draw, variety) + self._draw_late_phases(draw)
        flows = np.stack([self._add_other_rates(flow) for flow, _ in phases], axis=1)
        days = np.hstack([np.broadcast_to(length, (len(draws), 1)) for _, length in phases])

        y = inoculum(model, len(draws), "farm_digester")
        y = self._settle_later_tanks(y, flows[:, :1], parameters)
        y = integrate_phases(model, y, flows[:, :1], days[:, :1], parameters, get_rtol("history"))
        carried = dict(zip(_CARRY_OVER, draw["carry"].T, strict=True))
        for state, column in zip(dae.states, y.T, strict=False):
            if (name := get_local_name(state).replace("ash", "X_I")) in carried:
                mean, std = _CARRY_OVER[name]
                column[:] = apply_shift(column, mean + std * carried[name], state in dae.positive)
        y = find_pH(model, y, model.inputs(flows[:, 1], parameters))
        if self.plant.prior.inoculum:
            y = integrate_phases(model, y, flows[:, 1:-1], days[:, 1:-1], parameters, get_rtol("history"))
            is_thinned = [get_local_name(name) in _THINNED for name in dae.variables]
            y = np.where(is_thinned, y * (_THINNEST + (1 - _THINNEST) * ndtr(draw["last_load"] + 0.5)), y)
            y, flows, days = find_pH(model, y, model.inputs(flows[:, -1], parameters)), flows[:, -2:], days[:, -2:]
        y = integrate_phases(model, y, flows[:, 1:], days[:, 1:], parameters, get_rtol("history"))
        return with_fills(model, y, self._first_fills)

    @cached_property
    def _first_fills(self) -> dict[str, float]:
        """The level when the log begins, of each tank for which that is logged or stated."""
        idle = dict(zip(self.model.controls, self.model.idle_controls.tolist(), strict=True))
        fills = {name: idle.get(qualify(name, FILL), tank.initial_fill) for name, tank in self.plant.all_tanks.items()}
        return {name: fill for name, fill in fills.items() if fill}

    @cached_property
    def _past_model(self) -> Model:
        """The model in which each of those tanks has always had about that level."""
        shares = {"fill_high": 1.0, "fill_low": USUAL_MIN_FILL}
        limits = {
            qualify(t, key): share * fill for t, fill in self._first_fills.items() for key, share in shares.items()
        }
        return hold_inputs(self.model, limits) if limits else self.model

    @cached_property
    def _parts(self) -> dict[str, int]:
        """The parts of a draw, and their lengths."""
        feeds = len(self.typical)
        phases = len(_EARLY_DAYS)
        return {
            **dict.fromkeys(("variety", "recent_days", "weekly", "last_load"), 1),
            **{"carry": len(_CARRY_OVER), "days": phases, "loads": phases, "mixes": (phases + 1) * feeds},
        }

    def _settle_later_tanks(self, y: Variables, flows: PhaseFlows, parameters: Parameters) -> Variables:
        """Bring the tanks that are not fed to what long years of some flows make of them. They remember the longest."""
        plant = self.plant
        if not (later := [name for name in plant.all_tanks if not plant.list_feeds(name)]):
            return y
        volume = sum(plant.all_tanks[name].liquid_volume_m3 for name in later)
        days = np.minimum(_SETTLING_TURNOVERS * volume / flows[..., : len(plant.feeds)].sum(axis=2), _MAX_SETTLING_DAYS)
        settled = integrate_phases(self._past_model, y, flows, days, parameters, get_rtol("history"))
        return np.where([get_unit_name(name) in later for name in self.model.dae.variables], settled, y)

    def _add_other_rates(self, flows: Float[Array, "rows given"]) -> Float[Array, "rows rates"]:
        lacking = self.model.idle_controls[flows.shape[1] : len(self.plant.rates)]
        return np.hstack([flows, np.tile(lacking, (len(flows), 1))])

    def _draw_early_phases(self, draw: dict[str, Draws], variety: Float[Array, "rows 1"]) -> Phases:
        """Return the phases that have loads and mixes of their own. Their mixes have one part in common.

        The tanks that are fed keep their shares of the load.
        """
        plant = self.plant
        additive = is_additive(plant)
        cod = degradable_cod(plant) + 1e-9
        usual = (self.first_week + self.typical) / 2
        ration = self.first_week + variety * (self.typical - self.first_week + _UNSEEN_FEED * usual.mean() * ~additive)
        least = _DONOR_LOAD if plant.prior.inoculum else _MIN_LOAD
        shared, *mixes = np.hsplit(draw["mixes"], len(_EARLY_DAYS) + 1)
        phases: Phases = []
        for k, (days, mix) in enumerate(zip(_EARLY_DAYS, mixes, strict=True)):
            flows = (ration + 1e-30) * np.exp(variety * _MIX_STD * np.where(additive, 0.3, 1) * (shared + mix))
            for name, tank in plant.all_tanks.items():
                fed = is_fed_into(plant, name)
                if (fed & ~additive).any():
                    load = max(usual[fed] @ cod[fed], least * tank.liquid_volume_m3 * self._first_fills.get(name, 1))
                    level = load * _to_lognormal(_LOAD, draw["loads"][:, [k]])
                    flows[:, fed] = flows[:, fed] * level / (flows[:, fed] @ cod[fed])[:, None]
            phases.append((flows, _to_lognormal(days, draw["days"][:, [k]])))
        return phases

    def _draw_late_phases(self, draw: dict[str, Draws]) -> Phases:
        """Return the phases that the plant file states, or that the log's first feed suggests."""
        plant = self.plant
        rows = len(draw["days"])
        if plant.prior.inoculum:
            return [(np.zeros((rows, len(plant.rates))), _to_lognormal(_STANDING_DAYS, draw["recent_days"]))]
        if history := plant.prior.history:
            idle = dict(zip(plant.rates, self.model.idle_controls.tolist(), strict=False))
            usual = {name: idle[name] / rate.to_model for name, rate in plant.rates.items()}
            return [(np.tile(plant.flows(usual | phase.feed), (rows, 1)), phase.days) for phase in history]
        # Where the load swings from day to day, one day says little about the ones before it.
        weekly = self.load_variability + (1 - self.load_variability) * ndtr(draw["weekly"] - 1)
        recent = weekly * self.first_week + (1 - weekly) * self.first_day
        last = recent * np.exp((self.load_variability + 0.02) * draw["last_load"])
        return [(recent, _to_lognormal(_RECENT_DAYS, draw["recent_days"])), (last, _LAST_DAYS)]


def _to_lognormal(law: tuple[float, float], normals: Float[Array, "rows 1"]) -> Float[Array, "rows 1"]:
    return law[0] * np.exp(law[1] * normals)
