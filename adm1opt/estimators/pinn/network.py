"""A network of time, and the digester that its outputs stand for."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy import sparse

from adm1opt.adm1da.forms import solve_explicitly
from adm1opt.arrays import Array
from adm1opt.dae.equations import NUMPY, Dae, Ops, Scalar, Values
from adm1opt.inference.mesh import InputErrors, Mesh
from adm1opt.inference.model import Model
from adm1opt.inference.problem import Problem

_SOLVED = ("S_an", "sum_IC")
_LAGGING = ("h2_per_co2", "ch4_per_co2")
_OVERLAP = 1.5  # a unit's width over the distance to its nearer neighbour
_JITTER = 0.05


def predicted(dae: Dae) -> tuple[str, ...]:
    """The names of a network's outputs.

    It gives pH and dissolved CO₂, from which the strong ions and total carbon are solved. The gas phase is solved from
    the liquid, and it gives only how far each gas ratio lags behind that. All that is positive is a logarithm.
    """
    return tuple(name for name in dae.variables if name not in _SOLVED)


def variables(dae: Dae, z: Values, inputs: Values, ops: Ops) -> dict[str, Scalar]:
    """The DAE's variables from a network's outputs, in any back end."""
    v = {name: ops.exp(value) if name in dae.positive else value for name, value in z.items()}
    solved = solve_explicitly({**inputs, **v}, ops)
    return v | solved | {name: solved[name] * v[name] for name in _LAGGING}


def decoded(model: Model, z: Array, inputs: Array) -> Array:
    """Rows of the DAE's variables from rows of a network's outputs."""
    dae = model.dae
    v = variables(dae, _named(predicted(dae), z), _named(dae.inputs, inputs), NUMPY)
    return np.column_stack([v[name] for name in dae.variables])


def encoded(model: Model, y: Array, inputs: Array) -> Array:
    """The way back."""
    dae = model.dae
    v = _named(dae.variables, y)
    solved = solve_explicitly({**_named(dae.inputs, inputs), **v}, NUMPY)
    v |= {name: v[name] / solved[name] for name in _LAGGING}
    return np.column_stack([np.log(v[name]) if name in dae.positive else v[name] for name in predicted(dae)])


@dataclass(frozen=True)
class TimeNetwork:
    """One hidden layer of tanh units over time in days: `tanh((t − centre) / width) @ weights + bias`."""

    centres: Array
    widths: Array
    weights: Array
    bias: Array

    @classmethod
    def over(cls, mesh: Mesh, outputs: int, seed: int) -> Self:
        """With a unit at each edge of a mesh and one beyond each end, and a last layer of zeros."""
        rng, gaps = np.random.default_rng(seed), np.pad(mesh.widths, 2, "edge")
        nearer = np.minimum(gaps[:-1], gaps[1:])
        centres = np.concatenate([[mesh.edges[0] - gaps[0]], mesh.edges, [mesh.edges[-1] + gaps[-1]]])
        centres = centres + _JITTER * nearer * rng.normal(size=len(centres))
        return cls(centres, _OVERLAP * nearer, np.zeros((len(centres), outputs)), np.zeros(outputs))

    def hidden(self, days: Array) -> Array:
        return np.tanh((days[:, None] - self.centres) / self.widths)

    def __call__(self, days: Array) -> Array:
        return self.hidden(days) @ self.weights + self.bias

    def module(self) -> torch.nn.Sequential:
        """As plain float64 layers, which ONNX and OMLT read."""
        pairs = ((1 / self.widths[:, None], -self.centres / self.widths), (self.weights.T, self.bias))
        first, last = (torch.nn.Linear(*weight.shape[::-1], device="meta") for weight, _ in pairs)
        for layer, pair in zip((first, last), pairs, strict=True):
            layer.weight, layer.bias = (torch.nn.Parameter(torch.tensor(np.ascontiguousarray(a))) for a in pair)
        return torch.nn.Sequential(first, torch.nn.Tanh(), last).eval()


def _named(names: tuple[str, ...], rows: Array) -> dict[str, Array]:
    return dict(zip(names, rows.T, strict=True))


# Where a window's physics is held, and how its feeds and readings fall on those times.

_PER_ELEMENT = 3  # intervals, and so physics residuals, for each hidden unit


@dataclass(frozen=True, eq=False)
class PhysicsGrid:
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
        totals = replace(steps, values=(steps.values[..., None] * own).reshape(len(own), -1)).integrate(self.nodes)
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
    def _pooled(self) -> list[InputErrors]:
        steps = self.problem.steps
        every = (InputErrors.of(steps, j, self.mesh) for j in range(len(steps.names)))
        return [replace(own, std=np.append(std, own.std[1:])) for own, std in zip(every, steps.rel_std[0], strict=True)]
