"""How much the states may wander, judged as the readings come."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from adm1opt.core.dae import Array

_MEMORY = 0.95  # from one reading of a sensor to its next
_BIASED = 4.5  # standard deviations
_LOST = 5.0  # standard deviations, RMS
_CALM_DAYS = 20.0


@dataclass(frozen=True)
class Restlessness:
    """Goes up a level when a sensor keeps to one side of its predictions, and down after a calm spell.

    Attributes:
        bias: for each sensor, a fading sum of its innovations. It is standard normal while the model holds.
        misfit: for each sensor, a fading mean of their squares.
        since: the time of the last change, or of the last bias at the top level.
    """

    level: int
    bias: Array
    misfit: Array
    since: float

    @classmethod
    def calm(cls, sensors: int, time: float) -> Self:
        return cls(0, np.zeros(sensors), np.zeros(sensors), time)

    @property
    def lost(self) -> bool:
        return bool((self.misfit > _LOST**2).any())

    def after(self, time: float, sensors: Array, sigmas: Array, levels: int) -> tuple[Self, Array]:
        """The state after innovations of `sigmas`, and the sensors that they show to be biased."""
        bias, misfit = self.bias.copy(), self.misfit.copy()
        bias[sensors] = _MEMORY * bias[sensors] + np.sqrt(1 - _MEMORY**2) * sigmas
        misfit[sensors] = _MEMORY * misfit[sensors] + (1 - _MEMORY) * sigmas**2
        biased = np.flatnonzero(np.abs(bias) > _BIASED)
        if len(biased):
            return type(self)(min(self.level + 1, levels - 1), 0 * bias, misfit, time), biased
        if self.level and time > self.since + _CALM_DAYS:
            return type(self)(self.level - 1, bias, misfit, time), biased
        return type(self)(self.level, bias, misfit, self.since), biased
