"""Defences against outliers: a filter's innovation gate, and a median filter for where there is no prediction."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from adm1opt.arrays import Array, Bool, Float, Int
from adm1opt.dae.data import SPIKE_SIGMAS, Readings
from adm1opt.inference.model import Model

_MAX_IN_A_ROW = 2  # A sensor that disagrees more often than this in a row is believed.
_MIN_READINGS = 20  # A sensor with fewer has none rejected, since any of them may be the only sign of a real change.
# A robust estimator may reject one reading in a row from this many on.
_MIN_READINGS_ROBUST = 4
_READINGS_A_DAY = 4  # Of a sensor that is read this often, it may do so from the second on.
_KNEE = 4.0  # In standard deviations. Beyond it, the robust loss levels off.
_NEIGHBOURS = 5  # The width of the median filter.


@dataclass(frozen=True)
class InnovationGate:
    """Decides whether a large innovation is an outlier or a real change, for readings that come in order.

    This is the validation gate of Bar-Shalom, Li and Kirubarajan (2001, Estimation with Applications to Tracking and
    Navigation), with a limit of ours on the rejections in a row.

    Attributes:
        expected: how many readings of each sensor were known beforehand.
        met: how many have come.
        in_a_row: how many of its latest were outside the gate.
    """

    expected: Int[Array, "sensors"]
    met: Int[Array, "sensors"]
    in_a_row: Int[Array, "sensors"]

    @classmethod
    def initial(cls, known: Readings, sensors: int) -> Self:
        """Make a gate that has seen no reading, but knows that the `known` ones will come."""
        return cls(np.bincount(known.sensor, minlength=sensors), *np.zeros((2, sensors), dtype=int))

    def update(
        self, day: float, sensors: Int[Array, "n"], sigmas: Float[Array, "n"], robust: bool
    ) -> tuple[Self, Bool[Array, "n"], Float[Array, "n"]]:
        """Judge some sensors' normalised innovations.

        Returns:
            The gate after them, which of them it rejects, and a factor on the standard deviation of each. If `robust`,
            that factor turns the square z²/2 into the bounded loss c² − c⁴/2z² beyond a knee c. Otherwise it is 1.
        """
        outside = np.abs(sigmas) > SPIKE_SIGMAS
        in_a_row = self.in_a_row.copy()
        in_a_row[sensors] = outside * (in_a_row[sensors] + 1)
        met = self.met + np.bincount(sensors, minlength=len(self.met))
        count = np.maximum(self.expected, met)[sensors]
        early = robust & (count >= np.clip(_READINGS_A_DAY * day, 2, _MIN_READINGS_ROBUST))
        allowed = np.where(count >= _MIN_READINGS, _MAX_IN_A_ROW, early)
        factor = np.where(robust & ~outside & (allowed > 0), np.maximum(sigmas**2 / _KNEE**2, 1), 1)
        return type(self)(self.expected, met, in_a_row), outside & (in_a_row[sensors] <= allowed), factor


def find_outliers(model: Model, readings: Readings) -> Bool[Array, "readings"]:
    """Return which readings stand far out from the median of their neighbours.

    This is a Hampel filter (Pearson 2002, Outliers in process modeling and identification, IEEE Trans. Control Syst.
    Technol. 10). Its scale is the instrument's noise or, if that is larger, the readings' own scatter.
    """
    outlying = np.zeros(len(readings), bool)
    for j in np.flatnonzero(np.bincount(readings.sensor) >= 2 * _NEIGHBOURS):
        rows = np.flatnonzero(readings.sensor == j)
        padded = np.pad(readings.value[rows], _NEIGHBOURS // 2, "median", stat_length=_NEIGHBOURS)
        median = np.median(sliding_window_view(padded, _NEIGHBOURS), 1)
        excess = np.abs(readings.value[rows] - median)
        scatter = np.maximum(model.instruments[j].noise(median), np.quantile(excess, 0.9, method="lower"))
        outlying[rows] = ~(excess <= SPIKE_SIGMAS * scatter)
    return outlying
