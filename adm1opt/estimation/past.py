"""What may have gone before a log: the prior as a simulation."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr

from adm1opt.core.dae import Array
from adm1opt.plant.events import Schedule
from adm1opt.plant.plant import Plant
from adm1opt.simulation.model import Model
from adm1opt.simulation.operation import degradable_cod
from adm1opt.simulation.spinup import carry_on, grow

_SPELLS = (200.0, 50.0, 25.0)  # days, oldest first
_HABIT_MIX, _SPELL_MIX = 0.8, 1.0  # σ of each feed's logarithm: the part that all spells share, and each one's own
# These are lognormal: (median, σ).
_SPELL_LOAD = (0.9, 0.45)
_PACE = (1.0, 0.5)  # a factor on the length of the later spells
_RECENT_DAYS = (12.0, 1.3)
_EVE_DAYS = 2.0
# What substrates that the plant file does not know may have left behind: σ of a logarithm, and for S_an in kmol/m³.
# These states forget their past only as the liquid is exchanged.
_LEGACY = {"S_I": 0.25, "X_I": 0.1, "sum_IN": 0.08, "S_an": 0.007}
# Most such substrates, and water, are lean in nitrogen and inerts. Without them, the only way to a low buffer is
# through acids, and a healthy digester passes for a sick one. Leanness is lognormal; these are its logarithmic effects.
_LEANNESS, _LEAN = (0.4, 1.0), {"sum_IN": -0.12, "S_I": -0.45}
_UNSEEN_FEED = 0.2  # of the mean feed: one that the log never uses may have been used before
_LEAST_LOAD = 0.2  # kg degradable COD/(m³·d): what a digester that the log leaves unfed once lived on


@dataclass(frozen=True)
class Past:
    """Turns standard normal *draws* into parameters and a feed history, and so into a digester that could exist.

    A history has three spells, each with a load and mix of its own. Then come the phases that the plant file states
    or, without them, the log's opening feed for an unknown time and an eve of two days.

    Attributes:
        first_day, first_week, typical: mean flows in the log.
        unrest: how much the log's load changes from day to day, as a share.
    """

    plant: Plant
    model: Model
    first_day: Array
    first_week: Array
    typical: Array
    unrest: float

    @classmethod
    def before(cls, plant: Plant, model: Model, feed: Schedule, days: float) -> Self:
        """The past of a log, judged by the feed of its first `days`."""
        daily = np.diff(feed.total(np.arange(max(min(days, feed.edges[-1]), 0) + 1e-9)), axis=0) @ degradable_cod(plant)
        unrest = np.quantile(np.abs(np.diff(daily)), 0.75) / daily.mean() if len(daily) > 1 and daily.any() else 0.0
        first_day, first_week, typical = (feed.opening(min(span, days)) for span in (1.0, 7.0, days))
        return cls(plant, model, first_day, first_week, typical, float(min(unrest, 1.0)))

    @property
    def size(self) -> int:
        """The length of a draw."""
        return len(self.model.parameters) + len(_LEGACY) + 5 + len(_SPELLS) + (2 + len(_SPELLS)) * len(self.typical)

    def __call__(self, draws: Array, rtol: float) -> tuple[Array, Array]:
        """The DAE's variables when the log begins, and the parameters, for each row of `draws`."""
        model = self.model
        own, legacy, lean, feeding = np.split(draws, np.cumsum([len(model.parameters), len(_LEGACY), 1]), axis=1)
        spread = own * [parameter.std for parameter in model.parameters]
        parameters = _shifted(model.nominal, spread, model.logarithmic[len(model.dae.states) :])
        phases = self._phases(feeding)
        flows = np.stack([flow for flow, _ in phases], axis=1)
        days = np.column_stack([np.broadcast_to(days, len(draws)) for _, days in phases])

        left = {name: std * draw for (name, std), draw in zip(_LEGACY.items(), legacy.T, strict=True)}
        thinned = {name: effect * _lognormal(_LEANNESS, lean[:, 0]).clip(max=5) for name, effect in _LEAN.items()}
        last = len(_SPELLS) - 1
        y = grow(model, flows[:, :last], days[:, :last], parameters, rtol)
        for part, shifts in ((slice(last, last + 1), (left, thinned)), (slice(last + 1, None), (thinned,))):
            for name, shift in (item for table in shifts for item in table.items()):
                column = y[:, model.dae.variables.index(name)]
                column[:] = _shifted(column, shift, np.array(name in model.dae.positive))
            y = model.integrator.settle(y, model.inputs(flows[:, part.start], parameters))
            y = carry_on(model, y, flows[:, part], days[:, part], parameters, rtol)
        return y, parameters

    def _phases(self, draws: Array) -> list[tuple[Array, Array | float]]:
        pace, recent_days, recent_mix, eve, *loads = draws[:, : 4 + len(_SPELLS)].T
        misreport, habit, *mixes = np.split(draws[:, 4 + len(_SPELLS) :], 2 + len(_SPELLS), axis=1)
        cod = degradable_cod(self.plant) + 1e-9
        least = _LEAST_LOAD * self.plant.digester.liquid_volume_m3
        opening_load, typical_load = (max(flows @ cod, least) for flows in (self.first_week, self.typical))
        menu = self.typical + _UNSEEN_FEED * self.typical.mean() + 1e-30

        unknown: list[tuple[Array, Array | float]] = []
        for days, load, mix, lateness in zip(_SPELLS, loads, mixes, np.linspace(0.5, 1, len(_SPELLS)), strict=True):
            flows = menu * np.exp(_HABIT_MIX * habit + _SPELL_MIX * mix)
            level = opening_load**lateness * typical_load ** (1 - lateness) * _lognormal(_SPELL_LOAD, load)
            unknown.append(
                (flows * (level / (flows @ cod))[:, None], days * _lognormal(_PACE, pace) if unknown else days)
            )
        error = np.exp(0.02 * misreport)
        if history := self.plant.prior.history:
            return [*unknown, *((self.plant.flows(phase.feed) * error, phase.days) for phase in history)]
        # Where the load swings from day to day, one day says little about the ones before it.
        weekly = (self.unrest + (1 - self.unrest) * ndtr(recent_mix - 1))[:, None]
        recent = (weekly * self.first_week + (1 - weekly) * self.first_day) * error
        return [
            *unknown,
            (recent, _lognormal(_RECENT_DAYS, recent_days)),
            (recent * np.exp(self.unrest * eve)[:, None], _EVE_DAYS),
        ]


def _shifted(value: Array, shift: Array, positive: Array) -> Array:
    return np.where(positive, value * np.exp(shift * positive), value + shift)


def _lognormal(law: tuple[float, float], draw: Array) -> Array:
    return law[0] * np.exp(law[1] * draw)
