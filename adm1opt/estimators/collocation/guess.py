"""A trajectory as IPOPT's starting point."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from adm1opt.adm1da.species import REPORTED
from adm1opt.arrays import Array
from adm1opt.dae.data import Schedule
from adm1opt.digester.model import points_from_table
from adm1opt.errors import InputError
from adm1opt.inference.estimate import Estimate
from adm1opt.inference.mesh import NODES, POINTS, Mesh
from adm1opt.inference.model import Model
from adm1opt.inference.problem import Problem, Trajectory
from adm1opt.integrate.integrator import get_rtol

_SWEEPS = 3


class Guess(NamedTuple):
    """Where a solve begins.

    Attributes:
        points, y, predicted: at each node, the point, the DAE's variables and what the instruments show.
        controls: in each element.
        errors: in each step, as a `Trajectory` has them.
    """

    points: Array
    y: Array
    predicted: Array
    controls: Array
    errors: Array

    @classmethod
    def on_mesh(cls, mesh: Mesh, model: Model, steps: Schedule, points: Array, errors: Array) -> Self:
        """From the points and errors of a trajectory over `steps`.

        An element spreads its feed evenly, so a solid that was absent may come hours earlier than the trajectory has
        it. Newton's step in its logarithm would be in the hundreds. So the variables are not interpolated, but
        integrated through each element under its own feed, and again from where the element before it then ends.
        """
        points, solver = interpolate_rows(mesh.nodes, steps.edges, points), model.integrator
        fed = replace(steps, values=steps.values * np.exp(errors))
        controls = np.diff(fed.integrate(mesh.edges), axis=0) / mesh.widths[:, None]
        y, parameters = model.decode(points, controls[mesh.node_elements])

        inputs = model.inputs(controls, parameters[1::POINTS])
        repeated, widths = np.repeat(inputs[:, None], POINTS, axis=1), mesh.widths[:, None] * np.diff(NODES)
        for _ in range(_SWEEPS):
            path = np.concatenate(solver.integrate(y[:-1:POINTS], repeated, widths, get_rtol("estimation")))
            y[1:] = np.where(np.isfinite(path), path, y[1:])
        return cls(points, y, model.read(solver.outputs(y, inputs[mesh.node_elements]), parameters), controls, errors)


def trajectory_from(problem: Problem, guess: Any) -> Trajectory:
    """A plant's trajectory from an estimate, or from a network that can be asked `at` its times."""
    model, times = problem.model, problem.to_times(problem.times)
    if isinstance(guess, Estimate):
        table = guess.values.join(guess.parameter_paths).reindex(times)
    elif hasattr(guess, "outputs"):
        table = guess.at(times)
    else:
        raise InputError(f"guess should be an estimate or an exported PINN, not {type(guess).__name__}")
    if len(times) < 2 or table.reindex(columns=list(REPORTED)).isna().any(axis=None):
        raise InputError(f"{problem.source}: the guess must have every state at each of its times")
    known = table.reindex(columns=list(model.parameter_names)).to_numpy()
    controls = problem.steps.values[np.searchsorted(problem.grid, problem.times) - 1]
    points = points_from_table(model, table, controls, np.where(np.isnan(known), model.nominal, known))
    outputs = table.reindex(columns=list(model.integrator.output_names)).to_numpy()
    points, outputs = (interpolate_rows(problem.grid, problem.times, own) for own in (points, outputs))
    return Trajectory(points, np.zeros(problem.steps.values.shape), outputs[1:])


def interpolate_rows(times: Array, grid: Array, table: Array) -> Array:
    """The rows of a table over `grid`, at other times within it."""
    place = np.interp(times, grid, np.arange(len(grid)))
    below = place.astype(int).clip(max=len(grid) - 2)
    return table[below] + (place - below)[:, None] * (table[below + 1] - table[below])
