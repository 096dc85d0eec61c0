"""Telling a spike from news."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from adm1opt.arrays import Array
from adm1opt.dae.data import SPIKE_SIGMAS, Readings
from adm1opt.inference.model import Model

_LONGEST = 2  # readings in a row; a sensor that goes on disagreeing is believed
_FEWEST = 20  # readings that a sensor must have; one of a few may be the only witness of something
_FEWEST_ROBUST = 4  # from this many on, a robust estimator holds back one reading in a row
_OFTEN = 4  # readings a day, at which it does so from the second on
_KNEE = 4.0  # standard deviations, beyond which a robust loss levels off
_NEIGHBOURS = 5


@dataclass(frozen=True)
class InnovationGate:
    """Holds back readings that are far from a filter's prediction, as it meets them in order.

    Attributes:
        expected, met: for each sensor, how many readings were known beforehand, and how many have come.
        in_a_row: how many of its latest were far off.
    """

    expected: Array
    met: Array
    in_a_row: Array

    @classmethod
    def initial(cls, known: Readings, sensors: int) -> Self:
        return cls(np.bincount(known.sensor, minlength=sensors), *np.zeros((2, sensors), dtype=int))

    def update(self, day: float, sensors: Array, sigmas: Array, robust: bool) -> tuple[Self, Array, Array]:
        """The gate after readings that are `sigmas` from their predictions, and which of them it holds back.

        Last comes the factor by which to widen each of the others' innovations. If `robust`, it turns the square into
        the bounded loss c² − c⁴/2z² beyond a knee c.
        """
        far, in_a_row = np.abs(sigmas) > SPIKE_SIGMAS, self.in_a_row.copy()
        in_a_row[sensors] = far * (in_a_row[sensors] + 1)
        met = self.met + np.bincount(sensors, minlength=len(self.met))
        count = np.maximum(self.expected, met)[sensors]
        longest = np.where(count >= _FEWEST, _LONGEST, robust & (count >= np.clip(_OFTEN * day, 2, _FEWEST_ROBUST)))
        widening = np.where(robust & ~far & (longest > 0), np.maximum(sigmas**2 / _KNEE**2, 1), 1)
        return type(self)(self.expected, met, in_a_row), far & (in_a_row[sensors] <= longest), widening


def find_outliers(model: Model, readings: Readings) -> Array:
    """Which readings stand far out from their neighbours, for where there is no prediction to judge by."""
    kept = np.ones(len(readings), bool)
    for j in np.flatnonzero(np.bincount(readings.sensor) >= 2 * _NEIGHBOURS):
        own = np.flatnonzero(readings.sensor == j)
        usual = np.median(
            sliding_window_view(
                np.pad(readings.value[own], _NEIGHBOURS // 2, "median", stat_length=_NEIGHBOURS), _NEIGHBOURS
            ),
            1,
        )
        excess = np.abs(readings.value[own] - usual)
        scatter = np.maximum(model.instruments[j].noise(usual), np.quantile(excess, 0.9, method="lower"))
        kept[own] = excess <= SPIKE_SIGMAS * scatter
    return ~kept
