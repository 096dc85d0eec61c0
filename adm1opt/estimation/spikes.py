"""Telling a spike from news."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from adm1opt.core.dae import Array
from adm1opt.plant.events import Readings

SIGMAS = 7.0
_LONGEST = 2  # readings in a row; a sensor that goes on disagreeing is believed
_FEWEST = 20  # readings that a sensor must have; one of a few may be the only witness of something


@dataclass(frozen=True)
class SpikeGate:
    """Holds back readings that are far from a filter's prediction, as it meets them in order.

    Attributes:
        expected, met: for each sensor, how many readings were known beforehand, and how many have come.
        in_a_row: how many of its latest were far off.
    """

    expected: Array
    met: Array
    in_a_row: Array

    @classmethod
    def before(cls, known: Readings, sensors: int) -> Self:
        return cls(np.bincount(known.sensor, minlength=sensors), *np.zeros((2, sensors), dtype=int))

    def after(self, sensors: Array, sigmas: Array) -> tuple[Self, Array]:
        """The gate after readings that are `sigmas` from their predictions, and which of them it holds back."""
        far, in_a_row = np.abs(sigmas) > SIGMAS, self.in_a_row.copy()
        in_a_row[sensors] = far * (in_a_row[sensors] + 1)
        met = self.met + np.bincount(sensors, minlength=len(self.met))
        held = far & (in_a_row[sensors] <= _LONGEST) & (np.maximum(self.expected, met)[sensors] >= _FEWEST)
        return type(self)(self.expected, met, in_a_row), held
