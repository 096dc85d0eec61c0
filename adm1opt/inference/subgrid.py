"""What a mesh misses of a model's `subgrid` states, which swing within its elements.

Each element is simulated on the problem's fine grid. What its collocation polynomials then miss, of the balances and of
the readings, is taken off as a constant. This is defect correction (Stetter 1978, Numer. Math. 29). It is exact on the
simulated path, and a solution near that path differs from it only by slow changes, which the mesh can follow.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from adm1opt.arrays import Array, Bool, Float, Int
from adm1opt.inference.mesh import NODES, POINTS, Mesh
from adm1opt.inference.model import Model
from adm1opt.inference.observation import lagrange_basis, observation_matrix
from adm1opt.inference.problem import Problem
from adm1opt.integrate.integrator import get_rtol

_PADDING = 1e-9  # In days. Intervals of this length give all elements equally many.
_SLOPES = np.array([basis.deriv()(NODES[1:]) for basis in lagrange_basis(NODES)]).T


def mark_subgrid(model: Model, names: tuple[str, ...]) -> Bool[Array, "names"]:
    """Return which of some names are among a model's `subgrid` ones."""
    return np.array([name in model.subgrid for name in names], dtype=bool)


@dataclass(frozen=True)
class SubgridPath:
    """A simulation through each element of a mesh, under the controls of each step.

    Attributes:
        begins, parameters: the DAE's variables at each element's start, and the parameters in it.
        errors: the logarithmic errors of the controls in each step.
    """

    problem: Problem
    mesh: Mesh
    begins: Float[Array, "elements variables"]
    parameters: Float[Array, "elements parameters"]
    errors: Float[Array, "steps controls"]

    @cached_property
    def node_values(self) -> Float[Array, "elements points variables"]:
        """The variables at each element's collocation points."""
        return self._path[0][self._locate(self.mesh.nodes[1:])].reshape(len(self.mesh), POINTS, -1)

    @cached_property
    def step_values(self) -> tuple[Float[Array, "steps variables"], Float[Array, "steps outputs"]]:
        """The variables and the outputs at the end of each of the problem's steps."""
        rows = self._locate(self.problem.grid[1:])
        return self._path[0][rows], self._path[1][rows]

    def find_balance_defects(self, inputs: Float[Array, "elements inputs"]) -> Float[Array, "nodes-1 variables"]:
        """Return by how much this path misses the collocation equations, if each element has these constant inputs."""
        slopes = _SLOPES @ np.concatenate([self.begins[:, None], self.node_values], axis=1)
        rates = self.problem.model.integrator.rhs(np.concatenate(self.node_values), np.repeat(inputs, POINTS, axis=0))
        return np.concatenate(slopes) - np.repeat(self.mesh.widths, POINTS)[:, None] * rates

    def find_reading_defects(self, inputs: Float[Array, "elements inputs"]) -> Float[Array, "used"]:
        """Return by how much each reading on this path exceeds what those elements' polynomials make of it."""
        model = self.problem.model
        elements = self._elements

        def read(y: Float[Array, "elements variables"], u: Float[Array, "elements inputs"]) -> Float[Array, "fine _"]:
            return model.read(model.integrator.outputs(y, u), self.parameters)[elements]

        # The node at an element's start has the inputs of the element before.
        at_nodes = [read(self.begins, np.vstack([inputs[:1], inputs[:-1]]))]
        at_nodes += [read(y, inputs) for y in self.node_values.swapaxes(0, 1)]
        places = (self._times[1:] - self.mesh.edges[elements]) / self.mesh.widths[elements]
        coarse = sum(
            basis(places)[:, None] * values for basis, values in zip(lagrange_basis(NODES), at_nodes, strict=True)
        )
        missed = np.pad(model.read(self._path[1], self.parameters[elements]) - coarse, ((1, 0), (0, 0)))
        used = self.problem.used
        defects = (observation_matrix(self._times, used.start, used.end) @ missed)[np.arange(len(used)), used.sensor]
        return defects * mark_subgrid(model, tuple(sensor.output for sensor in model.instruments))[used.sensor]

    @cached_property
    def _times(self) -> Float[Array, "fine+1"]:
        """The problem's grid, with those nodes that are not on it."""
        grid = self.problem.grid
        nodes = self.mesh.nodes
        return np.union1d(grid, nodes[grid[np.searchsorted(grid, nodes - _PADDING)] > nodes + _PADDING])

    @cached_property
    def _elements(self) -> Int[Array, "fine"]:
        return np.searchsorted(self.mesh.edges, self._times[:-1], side="right") - 1

    def _locate(self, days: Float[Array, "n"]) -> Int[Array, "n"]:
        """Return the intervals that end on some days."""
        return np.searchsorted(self._times[1:], days - _PADDING)

    @cached_property
    def _path(self) -> tuple[Float[Array, "fine variables"], Float[Array, "fine outputs"]]:
        """The variables and the outputs at the end of each fine interval."""
        problem = self.problem
        model = problem.model
        elements = self._elements
        steps = np.searchsorted(problem.grid, self._times[:-1], side="right") - 1
        inputs = model.inputs(problem.steps.values[steps] * np.exp(self.errors[steps]), self.parameters[elements])
        firsts = np.searchsorted(elements, np.arange(len(self.mesh)))
        places = elements, np.arange(len(elements)) - firsts[elements]
        widths = np.full((len(self.mesh), places[1].max() + 1), _PADDING)
        widths[places] = np.diff(self._times)
        padded = np.repeat(inputs[firsts, None], widths.shape[1], axis=1)
        padded[places] = inputs
        y = model.integrator.integrate(self.begins, padded, widths, get_rtol("estimation"))[places]
        y = np.where(np.isfinite(y), y, self.begins[elements])
        return y, model.integrator.outputs(y, inputs)
