"""A trajectory as IPOPT's starting point."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from adm1opt.core.dae import Array
from adm1opt.estimation.mesh import NODES, POINTS, Mesh
from adm1opt.plant.events import Schedule
from adm1opt.simulation.integrator import tolerance
from adm1opt.simulation.model import Model

_SWEEPS = 3


class Guess(NamedTuple):
    """Where a solve begins.

    Attributes:
        points, y, shown: at each node, the point, the DAE's variables and what the instruments show.
        controls: in each element.
        errors: in each step, as a `Trajectory` has them.
    """

    points: Array
    y: Array
    shown: Array
    controls: Array
    errors: Array

    @classmethod
    def on(cls, mesh: Mesh, model: Model, steps: Schedule, points: Array, errors: Array) -> Self:
        """From the points and errors of a trajectory over `steps`.

        An element spreads its feed evenly, so a solid that was absent may come hours earlier than the trajectory has
        it. Newton's step in its logarithm would be in the hundreds. So the variables are not interpolated, but
        integrated through each element under its own feed, and again from where the element before it then ends.
        """
        points, solver = interpolated(mesh.nodes, steps.edges, points), model.integrator
        fed = replace(steps, values=steps.values * np.exp(errors))
        controls = np.diff(fed.total(mesh.edges), axis=0) / mesh.widths[:, None]
        y, parameters = model.decode(points, controls[mesh.owners])

        inputs = model.inputs(controls, parameters[1::POINTS])
        repeated, widths = np.repeat(inputs[:, None], POINTS, axis=1), mesh.widths[:, None] * np.diff(NODES)
        for _ in range(_SWEEPS):
            path = np.concatenate(solver.integrate(y[:-1:POINTS], repeated, widths, tolerance("estimation")))
            y[1:] = np.where(np.isfinite(path), path, y[1:])
        return cls(points, y, model.read(solver.outputs(y, inputs[mesh.owners]), parameters), controls, errors)


def interpolated(times: Array, grid: Array, table: Array) -> Array:
    """The rows of a table over `grid`, at other times within it."""
    place = np.interp(times, grid, np.arange(len(grid)))
    below = place.astype(int).clip(max=len(grid) - 2)
    return table[below] + (place - below)[:, None] * (table[below + 1] - table[below])
