"""The finite elements of collocation and of the PINN, and the errors of the controls on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from adm1opt.arrays import Array, Float, Int
from adm1opt.dae.data import Schedule
from adm1opt.inference.observation import lagrange_basis, observation_matrix

Logs = Float[Array, "grid _"]

NODES = (0.0, 1 / 3, 1.0)  # An element's start, and its two Radau points.
POINTS = len(NODES) - 1
# How the slope at each Radau point changes with the value at the element's start.
START_SLOPES: list[float] = lagrange_basis(NODES)[0].deriv()(NODES[1:]).tolist()

_MAX_UNEVENNESS = 0.02  # The days' worth of a control that may come earlier or later than a constant rate has it.
_MAX_FALL = 1.5  # How far the logarithm of a state may fall within an element.
_AFTER_JUMP = 0.1  # The days that an element may last after a control has jumped by its mean.
_TINY = 1e-100  # It gives a control that is zero throughout a group an error of its own, rather than 0/0.


class ElementLimits:
    """Decides which runs of a schedule's steps may form one element.

    Elements break where a control jumps, and then lengthen by doubling. They also break where a positive state falls
    steeply, because its collocation polynomial would dip below zero there and the equations would have no solution.

    Args:
        longest: the most days that an element may last.
        logs: the logarithms of the positive states of a guess, at each edge of the schedule.
        onsets: the days on which something else jumps.
    """

    def __init__(self, steps: Schedule, longest: float, logs: Logs | None = None, onsets: Sequence[float] = ()) -> None:
        self._grid = grid = steps.edges
        self._totals = steps.integrate(grid)
        self._logs = logs
        self._means = np.abs(steps.values).T @ np.diff(grid) / (grid[-1] - grid[0]) + 1e-300
        jumps = np.abs(np.diff(steps.values, axis=0) / self._means).max(axis=1, initial=1e-9)
        first = np.concatenate([[0.0], _AFTER_JUMP / jumps])
        self._breaks = np.searchsorted(grid, [day for day in onsets if grid[0] <= day < grid[-1]], side="right") - 1
        first[self._breaks] = np.minimum(first[self._breaks], _AFTER_JUMP)
        allowed = np.minimum(longest, grid[:-1] + np.minimum.accumulate(first - grid[:-1]))
        self._furthest = np.searchsorted(grid, grid[:-1] + allowed * (1 + 1e-6), side="right") - 1

    def allow(self, i: int, j: int) -> bool:
        """Return whether an element may run from position `i` of the grid to `j`. A single step always may."""
        if j == i + 1:
            return True
        logs = self._logs
        if ((self._breaks > i) & (self._breaks < j)).any():
            return False
        if j > self._furthest[i] or (logs is not None and (logs[i:j].max(axis=0) - logs[j] > _MAX_FALL).any()):
            return False
        times = self._grid[i : j + 1, None] - self._grid[i]
        totals = self._totals[i : j + 1] - self._totals[i]
        return bool((np.abs(totals - times / times[-1] * totals[-1]) <= _MAX_UNEVENNESS * self._means).all())


@dataclass(frozen=True)
class Mesh:
    """Elements that are made of whole steps of a `grid`, with edges at its positions `cuts`."""

    grid: Float[Array, "grid"]
    cuts: Int[Array, "elements+1"]

    @classmethod
    def from_schedule(
        cls, steps: Schedule, longest: float, logs: Logs | None = None, onsets: Sequence[float] = ()
    ) -> Self:
        """Make a mesh whose elements are each as long as their `ElementLimits` allow."""
        limits = ElementLimits(steps, longest, logs, onsets)
        cuts = [0]
        for j in range(2, len(steps.edges)):
            if not limits.allow(cuts[-1], j):
                cuts.append(j - 1)
        return cls(steps.edges, np.array([*cuts, len(steps.edges) - 1]))

    def __len__(self) -> int:
        return len(self.cuts) - 1

    @cached_property
    def edges(self) -> Float[Array, "elements+1"]:
        """The days between the elements."""
        return self.grid[self.cuts]

    @cached_property
    def widths(self) -> Float[Array, "elements"]:
        """The elements' lengths in days."""
        return np.diff(self.edges)

    @cached_property
    def nodes(self) -> Float[Array, "nodes"]:
        """The day of the first edge, and of every collocation point."""
        return np.append(self.edges[0], self.edges[:-1, None] + self.widths[:, None] * NODES[1:])

    @cached_property
    def node_elements(self) -> Int[Array, "nodes"]:
        """The element of each node."""
        return np.append(0, np.repeat(np.arange(len(self)), POINTS))

    def weigh_periods(self, start: Float[Array, "n"], end: Float[Array, "n"]) -> sparse.csr_array:
        """Return the observation matrix for the collocation polynomials, without weights that are mere rounding."""
        matrix = observation_matrix(self.edges, start, end, NODES).tocsr()
        matrix.data[np.abs(matrix.data) < 1e-9] = 0
        matrix.eliminate_zeros()
        return matrix


@dataclass(frozen=True)
class InputErrors:
    """The errors of one reported control on a mesh.

    The values that were first reported within element `k` form *group* `k + 1`, and share one lognormal error. Group 0
    is the value that is in force at the start.

    Attributes:
        group: the group of each step.
        std: the standard deviation of the logarithm of each group's error.
        weight: each step's share of its group.
        parts: by (element, group), what that group adds to the element's mean control as it was reported.
    """

    group: Int[Array, "steps"]
    std: Float[Array, "groups"]
    weight: Float[Array, "steps"]
    parts: dict[tuple[int, int], float]

    @classmethod
    def from_schedule(cls, steps: Schedule, column: int, mesh: Mesh, first_std: float) -> Self:
        """Group the values in one column of a schedule on the mesh's grid. `first_std` is the error of group 0."""
        amount = steps.values[:, column] * np.diff(steps.edges)
        element = np.repeat(np.arange(len(mesh)), np.diff(mesh.cuts))
        renewed = np.append(False, np.diff(steps.record[:, column]) != 0)
        record = np.cumsum(renewed)
        group_of_record = np.append(0, element[renewed] + 1)
        group = group_of_record[record]

        size = np.abs(amount) + _TINY
        weight = size / np.bincount(group, size)[group]
        variance = np.bincount(record, weight * steps.rel_std[:, column]) ** 2
        std = np.append(first_std, np.sqrt(np.bincount(group_of_record, variance, len(mesh) + 1))[1:])
        parts: dict[tuple[int, int], float] = {}
        for k, g, part in zip(element.tolist(), group.tolist(), (amount / mesh.widths[element]).tolist(), strict=True):
            parts[k, g] = parts.get((k, g), 0.0) + part
        return cls(group, std, weight, parts)

    def to_deviates(self, errors: Float[Array, "steps"]) -> Float[Array, "groups"]:
        """Return each group's error in standard deviations, from each step's logarithmic error."""
        pooled = np.bincount(self.group, self.weight * errors, len(self.std))
        return np.divide(pooled, self.std, out=np.zeros_like(pooled), where=self.std > 0)

    def to_errors(self, deviates: Float[Array, "groups"]) -> Float[Array, "steps"]:
        """Return each step's logarithmic error, from each group's in standard deviations."""
        return (deviates * self.std)[self.group]
