"""Where the finite elements lie, and the polynomials on them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.polynomial import Polynomial
from numpy.polynomial.polynomial import polyval
from scipy import sparse

from adm1opt.arrays import Array
from adm1opt.dae.data import Schedule

# An element's start and its Radau points.
NODES = np.array([0.0, 1 / 3, 1.0])
POINTS = len(NODES) - 1
_BASIS = [(p := Polynomial.fromroots(np.delete(NODES, i))) / p(node) for i, node in enumerate(NODES)]
_POWERS = np.array([p.coef for p in _BASIS])
_AREAS = np.array([p.integ().coef for p in _BASIS])
START_SLOPES: list[float] = _BASIS[0].deriv()(NODES[1:]).tolist()  # how the slope at each point moves with the start

_UNEVEN = 0.02  # days of a control's mean that may come earlier or later within an element than a constant rate has it
_COLLAPSE = 1.5
_AFTER_JUMP = 0.1  # days that an element may last after a control has jumped by its mean


class ElementLimits:
    """Which runs of a schedule's steps may form one element.

    Elements last up to `longest` days. They break where a control jumps, and then lengthen by doubling. They also break
    where any of `logs`, the (grid, states) logarithms of a guess, collapses. Across a collapse the collocation
    polynomial dips below zero, and a positive state then has no solution.
    """

    def __init__(self, steps: Schedule, longest: float, logs: Array | None = None) -> None:
        self._grid = grid = steps.edges
        self._totals, self._logs = steps.integrate(grid), logs
        self._usual = np.abs(steps.values).T @ np.diff(grid) / (grid[-1] - grid[0]) + 1e-300
        jumps = np.abs(np.diff(steps.values, axis=0) / self._usual).max(axis=1, initial=1e-9)
        first = np.concatenate([[0.0], _AFTER_JUMP / jumps])
        allowed = np.minimum(longest, grid[:-1] + np.minimum.accumulate(first - grid[:-1]))
        self._reach = np.searchsorted(grid, grid[:-1] + allowed * (1 + 1e-6), side="right") - 1

    def allow(self, i: int, j: int) -> bool:
        """Whether an element may run from grid position `i` to `j`. A single step always may."""
        grid, totals, logs = self._grid, self._totals, self._logs
        if j == i + 1:
            return True
        if j > self._reach[i] or (logs is not None and (logs[i:j].max(axis=0) - logs[j] > _COLLAPSE).any()):
            return False
        along = (grid[i:j, None] - grid[i]) / (grid[j] - grid[i])
        return bool((np.abs(totals[i:j] - totals[i] - along * (totals[j] - totals[i])) <= _UNEVEN * self._usual).all())


@dataclass(frozen=True)
class Mesh:
    """Elements made of whole steps of a grid. Controls are constant within each.

    Attributes:
        cuts: the grid positions of the elements' edges.
    """

    grid: Array
    cuts: Array

    @classmethod
    def from_schedule(cls, steps: Schedule, longest: float, logs: Array | None = None) -> Self:
        """With each element as long as its `ElementLimits` allow."""
        limits, cuts, last = ElementLimits(steps, longest, logs), [0], len(steps.edges) - 1
        for j in range(2, last + 1):
            if not limits.allow(cuts[-1], j):
                cuts.append(j - 1)
        return cls(steps.edges, np.array([*cuts, last]))

    def __len__(self) -> int:
        return len(self.cuts) - 1

    @cached_property
    def edges(self) -> Array:
        return self.grid[self.cuts]

    @cached_property
    def widths(self) -> Array:
        return np.diff(self.edges)

    @cached_property
    def nodes(self) -> Array:
        """The time of the first edge and of every collocation point."""
        return np.append(self.edges[0], self.edges[:-1, None] + self.widths[:, None] * NODES[1:])

    @cached_property
    def node_elements(self) -> Array:
        """The element of each node."""
        return np.append(0, np.repeat(np.arange(len(self)), POINTS))

    def element_at(self, times: Array) -> Array:
        """An edge belongs to the element that it ends."""
        return np.clip(np.searchsorted(self.edges, times - 1e-12) - 1, 0, len(self) - 1)

    def means(self, start: Array, end: Array) -> sparse.csr_array:
        """Weights that turn values at the nodes into means over periods, which may be instants."""
        last = self.element_at(end)
        counts = last - np.minimum(self.element_at(start + 1e-9), last) + 1
        period = np.repeat(np.arange(len(end)), counts)
        element = last[period] - (np.arange(len(period)) - np.repeat(np.cumsum(counts) - counts, counts))
        low, high = (np.clip((t[period] - self.edges[element]) / self.widths[element], 0, 1) for t in (start, end))
        length = (end - start)[period]
        share = self.widths[element] / np.where(length > 0, length, 1)
        areas = polyval(high, _AREAS.T) - polyval(low, _AREAS.T)
        weights = np.where(length > 0, areas * share, polyval(high, _POWERS.T))
        weights[np.abs(weights) < 1e-9] = 0
        node = POINTS * element + np.arange(len(NODES))[:, None]
        matrix = sparse.csr_array(
            (weights.ravel(), (np.tile(period, len(NODES)), node.ravel())), (len(end), len(self.nodes))
        )
        matrix.eliminate_zeros()
        return matrix


# A reported control on a mesh: its mean over each element, and the errors that scale it.

_NOTHING = 1e-100  # gives a control that is zero throughout a group an error of its own, rather than 0/0


@dataclass(frozen=True)
class InputErrors:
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
