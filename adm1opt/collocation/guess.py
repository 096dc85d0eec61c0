"""A trajectory as IPOPT's starting point."""

from dataclasses import replace

import numpy as np

from adm1opt.collocation.mesh import NODES, POINTS, Mesh
from adm1opt.core.dae import Array
from adm1opt.estimation.problem import Problem, Trajectory
from adm1opt.simulation.integrator import tolerance

_SWEEPS = 3


def on_nodes(problem: Problem, mesh: Mesh, guess: Trajectory) -> tuple[Array, Array, Array]:
    """The points, the DAE's variables and what the instruments show, at each node.

    An element spreads its feed evenly, so a solid that was absent may come hours earlier than the trajectory has it.
    Newton's step in its logarithm would be in the hundreds. So the variables are not interpolated, but integrated
    through each element under its own feed, and again from where the element before it then ends.
    """
    model = problem.model
    points = _interpolated(mesh.nodes, problem.grid, guess.points)
    fed = replace(problem.steps, values=problem.steps.values * np.exp(guess.errors))
    controls = np.diff(fed.total(mesh.edges), axis=0) / mesh.widths[:, None]
    y, parameters = model.decode(points, controls[mesh.element_at(mesh.nodes)])

    inputs = np.repeat(model.inputs(controls, parameters[1::POINTS])[:, None], POINTS, axis=1)
    widths = mesh.widths[:, None] * np.diff(NODES)
    for _ in range(_SWEEPS):
        path = np.concatenate(model.integrator.integrate(y[:-1:POINTS], inputs, widths, tolerance("estimation")))
        y[1:] = np.where(np.isfinite(path), path, y[1:])
    return points, y, model.read(_interpolated(mesh.nodes, problem.grid[1:], guess.outputs), parameters)


def _interpolated(times: Array, grid: Array, table: Array) -> Array:
    return np.column_stack([np.interp(times, grid, column) for column in table.T])
