"""A reported control on a mesh: its mean over each element, and the errors that scale it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from adm1opt.collocation.mesh import Mesh
from adm1opt.core.dae import Array
from adm1opt.plant.events import Schedule

_NOTHING = 1e-100  # gives a control that is zero throughout a group an error of its own, rather than 0/0


@dataclass(frozen=True)
class PooledControl:
    """The values that were first reported within one element form a *group*, and share one lognormal error.

    Attributes:
        group: (steps,), numbered from zero.
        std: (groups,), of the error's logarithm.
        weight: (steps,), each step's share of its group.
        parts: for each element, what each group adds to its mean as reported.
    """

    group: Array
    std: Array
    weight: Array
    parts: list[dict[int, float]]

    @classmethod
    def of(cls, steps: Schedule, column: int, mesh: Mesh) -> Self:
        amount = steps.values[:, column] * np.diff(steps.edges)
        element = np.repeat(np.arange(len(mesh)), np.diff(mesh.cuts))
        _, first, record = np.unique(steps.record[:, column], return_index=True, return_inverse=True)
        group_of_record = np.unique(element[first], return_inverse=True)[1]
        group = group_of_record[record]

        size = np.abs(amount) + _NOTHING
        weight = size / np.bincount(group, size)[group]
        std = np.sqrt(np.bincount(group_of_record, np.bincount(record, weight * steps.rel_std[:, column]) ** 2))
        parts: list[dict[int, float]] = [{} for _ in range(len(mesh))]
        for k, g, part in zip(element.tolist(), group.tolist(), (amount / mesh.widths[element]).tolist(), strict=True):
            parts[k][g] = parts[k].get(g, 0.0) + part
        return cls(group, std, weight, parts)

    def deviates(self, errors: Array) -> Array:
        """(groups,) in standard deviations, from each step's logarithmic error."""
        return np.bincount(self.group, self.weight * errors) / np.maximum(self.std, _NOTHING)

    def errors(self, deviates: Array) -> Array:
        """Each step's logarithmic error."""
        return (deviates * self.std)[self.group]
