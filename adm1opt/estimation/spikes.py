"""Telling a spike from news."""

import numpy as np

from adm1opt.core.dae import Array
from adm1opt.plant.events import Readings

_SIGMAS = 7.0
_LONGEST = 2  # readings in a row; a sensor that goes on disagreeing is believed
_FEWEST = 20  # readings that a sensor must have; one of a few may be the only witness of something


class SpikeGate:
    """Holds back readings that are far from a filter's prediction, as it meets them in order.

    Attributes:
        spikes: their positions.
        evidence: their log density, as if each lay on the gate's edge. So no model gains by missing a reading.
    """

    def __init__(self, readings: Readings) -> None:
        self._readings, self._counts = readings, np.bincount(readings.sensor)
        self._in_a_row = np.zeros_like(self._counts)
        self.spikes: list[int] = []
        self.evidence = 0.0

    def passes(self, due: Array, predicted: Array, std: Array) -> Array:
        """Which of the readings at the positions `due` to use."""
        sensors = self._readings.sensor[due]
        far = np.abs(self._readings.value[due] - predicted) > _SIGMAS * std
        self._in_a_row[sensors] = far * (self._in_a_row[sensors] + 1)
        held = far & (self._in_a_row[sensors] <= _LONGEST) & (self._counts[sensors] >= _FEWEST)
        self.spikes += due[held].tolist()
        self.evidence -= float(np.sum(_SIGMAS**2 / 2 + np.log(np.sqrt(2 * np.pi) * std[held])))
        return ~held
