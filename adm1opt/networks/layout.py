"""Where a window's physics is held, and how its feeds and readings fall on those times."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from adm1opt.core.dae import Array
from adm1opt.estimation.controls import PooledControl
from adm1opt.estimation.mesh import Mesh
from adm1opt.estimation.problem import Problem

_PER_ELEMENT = 3  # intervals, and so physics residuals, for each hidden unit


@dataclass(frozen=True, eq=False)
class Collocated:
    """A problem on evenly divided elements. *Deviates* are the feeds' errors by (feed, group), in sigmas."""

    problem: Problem
    mesh: Mesh

    @cached_property
    def nodes(self) -> Array:
        places = np.arange(len(self.mesh) * _PER_ELEMENT + 1) / _PER_ELEMENT
        return np.interp(places, np.arange(len(self.mesh) + 1), self.mesh.edges)

    @cached_property
    def error_std(self) -> Array:
        return np.array([pooled.std for pooled in self._pooled])

    @cached_property
    def flows(self) -> Array:
        """(intervals, feeds, groups): what each group of reported values adds to an interval's mean flow."""
        steps, groups = self.problem.steps, np.arange(len(self.mesh) + 1)
        own = np.stack([pooled.group[:, None] == groups for pooled in self._pooled], axis=1)
        totals = replace(steps, values=(steps.values[..., None] * own).reshape(len(own), -1)).total(self.nodes)
        return (np.diff(totals, axis=0).clip(min=0) / np.diff(self.nodes)[:, None]).reshape(-1, *own.shape[1:])

    @cached_property
    def weights(self) -> sparse.csr_array:
        """(readings, nodes): each used reading as a mean of values that are linear between the nodes."""
        nodes, used = self.nodes, self.problem.used
        first = np.searchsorted(nodes, used.start, "right").clip(1, len(nodes) - 1) - 1
        counts = (np.searchsorted(nodes, used.end).clip(max=len(nodes) - 1) - first).clip(min=1)
        row = np.repeat(np.arange(len(used)), counts)
        k = first[row] + np.arange(len(row)) - np.repeat(np.cumsum(counts) - counts, counts)
        low, high = (times[row].clip(nodes[k], nodes[k + 1]) for times in (used.start, used.end))
        length = (used.end - used.start)[row]
        share = np.divide(high - low, length, out=np.ones(len(row)), where=length > 0)
        along = ((low + high) / 2 - nodes[k]) / (nodes[k + 1] - nodes[k])
        entries = np.append(share * (1 - along), share * along), (np.tile(row, 2), np.append(k, k + 1))
        return sparse.csr_array(entries, (len(used), len(nodes)))

    def deviates(self, errors: Array) -> Array:
        """From each step's logarithmic errors."""
        return np.array([pooled.deviates(own) for pooled, own in zip(self._pooled, errors.T, strict=True)])

    def errors(self, deviates: Array) -> Array:
        """The way back."""
        return np.column_stack([pooled.errors(own) for pooled, own in zip(self._pooled, deviates, strict=True)])

    @cached_property
    def _pooled(self) -> list[PooledControl]:
        steps = self.problem.steps
        every = (PooledControl.of(steps, j, self.mesh) for j in range(len(steps.names)))
        return [replace(own, std=np.append(std, own.std[1:])) for own, std in zip(every, steps.rel_std[0], strict=True)]
