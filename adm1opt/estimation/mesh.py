"""Where the finite elements lie, and the polynomials on them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.polynomial import Polynomial
from numpy.polynomial.polynomial import polyval
from scipy import sparse

from adm1opt.core.dae import Array
from adm1opt.plant.events import Schedule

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


class Limits:
    """Which runs of a schedule's steps may form one element.

    Elements last up to `longest` days. They break where a control jumps, and then lengthen by doubling. They also break
    where any of `logs`, the (grid, states) logarithms of a guess, collapses. Across a collapse the collocation
    polynomial dips below zero, and a positive state then has no solution.
    """

    def __init__(self, steps: Schedule, longest: float, logs: Array | None = None) -> None:
        self._grid = grid = steps.edges
        self._totals, self._logs = steps.total(grid), logs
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
    def over(cls, steps: Schedule, longest: float, logs: Array | None = None) -> Self:
        """With each element as long as its `Limits` allow."""
        limits, cuts, last = Limits(steps, longest, logs), [0], len(steps.edges) - 1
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
    def owners(self) -> Array:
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
