"""A network of time, and the digester that its outputs stand for."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from adm1opt.core.dae import NUMPY, Array, Dae, Ops, Scalar, Values
from adm1opt.core.forms import implied
from adm1opt.estimation.mesh import Mesh
from adm1opt.simulation.model import Model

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
    solved = implied({**inputs, **v}, ops)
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
    solved = implied({**_named(dae.inputs, inputs), **v}, NUMPY)
    v |= {name: v[name] / solved[name] for name in _LAGGING}
    return np.column_stack([np.log(v[name]) if name in dae.positive else v[name] for name in predicted(dae)])


@dataclass(frozen=True)
class Network:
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
