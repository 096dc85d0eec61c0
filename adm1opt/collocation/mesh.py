"""Where the finite elements lie, and the polynomials on them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.polynomial import Polynomial
from scipy import sparse

from adm1opt.core.dae import Array
from adm1opt.plant.events import Schedule

# An element's start and its Radau points.
NODES = np.array([0.0, 1 / 3, 1.0])
POINTS = len(NODES) - 1
_BASIS = [(p := Polynomial.fromroots(np.delete(NODES, i))) / p(node) for i, node in enumerate(NODES)]

_UNEVEN = 0.02  # days of a control's mean that may come earlier or later within an element than a constant rate has it
_COLLAPSE = 1.5
_AFTER_JUMP = 0.1  # days that an element may last after a control has jumped by its mean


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
        """Elements of up to `longest` days, which break where a control jumps and then lengthen by doubling.

        They also break where any of `logs`, the (grid, states) logarithms of a guess, collapses. Across a collapse the
        collocation polynomial dips below zero, and a positive state then has no solution.
        """
        grid, totals = steps.edges, steps.total(steps.edges)
        usual = np.abs(steps.values).T @ np.diff(grid) / (grid[-1] - grid[0]) + 1e-300
        jumps = np.abs(np.diff(steps.values, axis=0) / usual).max(axis=1, initial=1e-9)
        first = np.concatenate([[0.0], _AFTER_JUMP / jumps])
        allowed = np.minimum(longest, grid[:-1] + np.minimum.accumulate(first - grid[:-1]))
        reach = np.searchsorted(grid, grid[:-1] + allowed * (1 + 1e-6), side="right") - 1

        def even(i: int, j: int) -> bool:
            if logs is not None and (logs[i:j].max(axis=0) - logs[j] > _COLLAPSE).any():
                return False
            along = (grid[i:j, None] - grid[i]) / (grid[j] - grid[i])
            return bool((np.abs(totals[i:j] - totals[i] - along * (totals[j] - totals[i])) <= _UNEVEN * usual).all())

        cuts = [0]
        while (i := cuts[-1]) < len(grid) - 1:
            cuts.append(next((j - 1 for j in range(i + 2, reach[i] + 1) if not even(i, j)), max(reach[i], i + 1)))
        return cls(grid, np.array(cuts))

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
        weights = np.array([np.where(length > 0, (p.integ()(high) - p.integ()(low)) * share, p(high)) for p in _BASIS])
        weights[np.abs(weights) < 1e-9] = 0
        node = POINTS * element + np.arange(len(NODES))[:, None]
        matrix = sparse.csr_array(
            (weights.ravel(), (np.tile(period, len(NODES)), node.ravel())), (len(end), len(self.nodes))
        )
        matrix.eliminate_zeros()
        return matrix
