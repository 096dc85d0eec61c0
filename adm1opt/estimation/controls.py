"""A reported control on a mesh: its mean over each element, and the errors that scale it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from adm1opt.core.dae import Array
from adm1opt.estimation.mesh import Mesh
from adm1opt.plant.events import Schedule

_NOTHING = 1e-100  # gives a control that is zero throughout a group an error of its own, rather than 0/0


@dataclass(frozen=True)
class PooledControl:
    """The values that were first reported within element `k` form *group* `k + 1`, and share one lognormal error.

    Group 0 is the value in force at the start. Its error is part of the opening belief, so its `std` counts as 1.

    Attributes:
        group: (steps,).
        std: (elements + 1,), of the error's logarithm.
        weight: (steps,), each step's share of its group.
        parts: by (element, group), what that group adds to the element's mean as reported.
    """

    group: Array
    std: Array
    weight: Array
    parts: dict[tuple[int, int], float]

    @classmethod
    def of(cls, steps: Schedule, column: int, mesh: Mesh) -> Self:
        amount, groups = steps.values[:, column] * np.diff(steps.edges), len(mesh) + 1
        element = np.repeat(np.arange(len(mesh)), np.diff(mesh.cuts))
        renewed = np.append(False, np.diff(steps.record[:, column]) != 0)
        record, group_of_record = np.cumsum(renewed), np.append(0, element[renewed] + 1)
        group = group_of_record[record]

        size = np.abs(amount) + _NOTHING
        weight = size / np.bincount(group, size)[group]
        variance = np.bincount(record, weight * steps.rel_std[:, column]) ** 2
        std = np.append(1.0, np.sqrt(np.bincount(group_of_record, variance, groups))[1:])
        parts: dict[tuple[int, int], float] = {}
        for k, g, part in zip(element.tolist(), group.tolist(), (amount / mesh.widths[element]).tolist(), strict=True):
            parts[k, g] = parts.get((k, g), 0.0) + part
        return cls(group, std, weight, parts)

    def deviates(self, errors: Array) -> Array:
        """(groups,) in standard deviations, from each step's logarithmic error."""
        pooled = np.bincount(self.group, self.weight * errors, len(self.std))
        return np.divide(pooled, self.std, out=np.zeros_like(pooled), where=self.std > 0)

    def errors(self, deviates: Array) -> Array:
        """Each step's logarithmic error."""
        return (deviates * self.std)[self.group]
