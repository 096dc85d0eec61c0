"""A network of time, and the DAE's variables that its outputs stand for."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from adm1opt.arrays import Array, Float
from adm1opt.dae.equations import NUMPY, ExplicitForm, Ops, Scalar, Values
from adm1opt.dae.perceptron import Layer, Perceptron
from adm1opt.inference.mesh import Mesh
from adm1opt.inference.model import Model
from adm1opt.integrate.integrator import Inputs, Variables

Outputs = Float[Array, "rows outputs"]

_OVERLAP = 1.5  # A unit's width over the distance to its nearer neighbour.
_JITTER = 0.05  # A unit's random offset from its edge, as a share of that distance.
_IMPLICIT = ExplicitForm((), (), lambda v, ops: {})


@dataclass(frozen=True)
class TimeNetwork:
    """One hidden layer of tanh units over the time in days: `tanh((t − centres) / widths) @ weights + bias`."""

    centres: Float[Array, "units"]
    widths: Float[Array, "units"]
    weights: Float[Array, "units outputs"]
    bias: Float[Array, "outputs"]

    @classmethod
    def from_mesh(cls, mesh: Mesh, outputs: int, seed: int) -> Self:
        """Make a network with a unit at each edge of a mesh and one beyond each end, and a last layer of zeros."""
        gaps = np.pad(mesh.widths, 2, "edge")
        nearer = np.minimum(gaps[:-1], gaps[1:])
        centres = np.concatenate([[mesh.edges[0] - gaps[0]], mesh.edges, [mesh.edges[-1] + gaps[-1]]])
        centres = centres + _JITTER * nearer * np.random.default_rng(seed).normal(size=len(centres))
        return cls(centres, _OVERLAP * nearer, np.zeros((len(centres), outputs)), np.zeros(outputs))

    @property
    def perceptron(self) -> Perceptron:
        """The same network as two dense layers."""
        hidden = Layer(1 / self.widths[None], -self.centres / self.widths, "tanh")
        return Perceptron((hidden, Layer(self.weights, self.bias)))

    def __call__(self, days: Float[Array, "rows"]) -> Outputs:
        return self.perceptron(days[:, None])

    def module(self) -> torch.nn.Sequential:
        """Return the network as plain float64 layers of torch, which ONNX and OMLT read."""
        modules = [torch.nn.Linear(*layer.weights.shape, device="meta") for layer in self.perceptron.layers]
        for module, layer in zip(modules, self.perceptron.layers, strict=True):
            module.weight = torch.nn.Parameter(torch.tensor(layer.weights.T.copy()))
            module.bias = torch.nn.Parameter(torch.tensor(layer.bias.copy()))
        return torch.nn.Sequential(modules[0], torch.nn.Tanh(), modules[1]).eval()


def list_network_outputs(model: Model) -> tuple[str, ...]:
    """Return the names of a network's outputs: the DAE's variables, but for those that are solved in closed form.

    A positive variable is given as its logarithm, and a quasi-steady one as a factor on the value that it tends to.
    """
    return tuple(name for name in model.dae.variables if name not in (model.explicit or _IMPLICIT).solved)


def to_variables(model: Model, z: Values, inputs: Values, ops: Ops) -> dict[str, Scalar]:
    """Return the DAE's variables for a network's outputs, in any back end."""
    form = model.explicit or _IMPLICIT
    v = {name: ops.exp(value) if name in model.dae.positive else value for name, value in z.items()}
    solved = form.solve({**inputs, **v}, ops)
    return {**v, **solved, **{name: solved[name] * v[name] for name in form.quasi_steady}}


def decode_outputs(model: Model, z: Outputs, inputs: Inputs) -> Variables:
    """Return rows of the DAE's variables for rows of a network's outputs."""
    v = to_variables(model, _label(list_network_outputs(model), z), _label(model.dae.inputs, inputs), NUMPY)
    return np.column_stack([v[name] for name in model.dae.variables])


def encode_variables(model: Model, y: Variables, inputs: Inputs) -> Outputs:
    """Return the inverse of `decode_outputs`."""
    form = model.explicit or _IMPLICIT
    v = _label(model.dae.variables, y)
    solved = form.solve({**_label(model.dae.inputs, inputs), **v}, NUMPY)
    v |= {name: v[name] / solved[name] for name in form.quasi_steady}
    return np.column_stack([np.log(v[n]) if n in model.dae.positive else v[n] for n in list_network_outputs(model)])


def _label(names: tuple[str, ...], rows: Float[Array, "rows names"]) -> dict[str, Float[Array, "rows"]]:
    return dict(zip(names, rows.T, strict=True))
