"""How much the states may wander, and readings stray, judged as the readings come."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from adm1opt.arrays import Array

_MEMORY, _LONG_MEMORY = 0.95, 0.97  # from one reading of a sensor to its next
_BIASED = 4.5  # standard deviations
_LOST = 5.0  # standard deviations, RMS
_CALM_DAYS = 20.0
_MOST_WIDENING = 4.0
_DOUBTFUL, _PLAIN = 1.6, 2.2  # mean squares of innovations, between which widening sets in. Chance seldom passes 1.6


def inflation_factor(scatter: Array) -> Array:
    """The factor on the error of predictions whose innovations have the mean square `scatter`."""
    share = ((scatter - _DOUBTFUL) / (_PLAIN - _DOUBTFUL)).clip(0, 1)
    return np.sqrt(1 + share * (scatter - 1)).clip(max=_MOST_WIDENING)


def overall_inflation(factors: Array) -> float:
    """The factor on the states' bands, from each sensor's.

    Were all errors larger alike, the estimate would be the same. So only bands widen, and no reading counts for less:
    a filter that heeds its readings less when it misses them falls ever further behind.
    """
    return float(np.sqrt(np.mean(factors**2))) if len(factors) else 1.0


@dataclass(frozen=True)
class InnovationMonitor:
    """Goes up a level when a sensor keeps to one side of its predictions, and down after a calm spell.

    Attributes:
        bias: for each sensor, a fading sum of its innovations. It is standard normal while the model holds.
        misfit: for each sensor, a fading mean of their squares.
        since: the time of the last change, or of the last bias at the top level.
        scatter: as `misfit`, but slower, and little moved by any one reading. It is how much bands are widened by.
    """

    level: int
    bias: Array
    misfit: Array
    since: float
    scatter: Array | float = 1.0

    @classmethod
    def initial(cls, sensors: int, time: float) -> Self:
        return cls(0, np.zeros(sensors), np.zeros(sensors), time)

    @property
    def lost(self) -> bool:
        return bool((self.misfit > _LOST**2).any())

    @property
    def inflation(self) -> Array:
        """For each sensor, the factor on its predictions' errors."""
        return inflation_factor(self.scatter + 0 * self.bias)

    def update(self, time: float, sensors: Array, sigmas: Array, levels: int) -> tuple[Self, Array]:
        """The state after innovations of `sigmas`, and the sensors that they show to be biased."""
        bias, misfit, scatter = self.bias.copy(), self.misfit.copy(), self.scatter + 0 * self.bias
        bias[sensors] = _MEMORY * bias[sensors] + np.sqrt(1 - _MEMORY**2) * sigmas
        misfit[sensors] = _MEMORY * misfit[sensors] + (1 - _MEMORY) * sigmas**2
        scatter[sensors] += (1 - _LONG_MEMORY) * (np.minimum(sigmas**2, 9 * scatter[sensors]) - scatter[sensors])
        level, since, biased = self.level, self.since, np.flatnonzero(np.abs(bias) > _BIASED)
        if len(biased):
            level, bias, since = min(level + 1, levels - 1), 0 * bias, time
        elif level and time > since + _CALM_DAYS:
            level, since = level - 1, time
        return type(self)(level, bias, misfit, since, scatter.clip(min=1e-2)), biased
