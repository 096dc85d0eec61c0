"""A problem on a mesh, as the numbers that the Pyomo model holds."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from adm1opt.arrays import Array, Float, Int, Shaped
from adm1opt.inference.gaussian import Gaussian, lower_solve
from adm1opt.inference.layout import Trajectory, apply_log
from adm1opt.inference.mesh import NODES, POINTS, InputErrors, Mesh
from adm1opt.inference.model import Points
from adm1opt.inference.observation import interpolate_rows
from adm1opt.inference.problem import Problem
from adm1opt.integrate.integrator import get_rtol

ParamValues = dict[Any, float]

BEFORE = -1  # It stands in the place of a node, for the part of an averaged reading that lies before the mesh.
_DRIFT_DAYS = 1.0  # Over a whole record, a drifting parameter takes a new value this often.
_SLACK = 1e-7  # A starting point may miss the initial belief by this much, where that belief is all but certain.
_SWEEPS = 3


class Guess(NamedTuple):
    """Where IPOPT starts.

    Attributes:
        points, y, predicted: the point, the DAE's variables and what the instruments would read, at each node.
        controls: the true controls in each element.
        errors: their errors in each step, as a `Trajectory` has them.
    """

    points: Float[Array, "nodes point"]
    y: Float[Array, "nodes variables"]
    predicted: Float[Array, "nodes instruments"]
    controls: Float[Array, "elements controls"]
    errors: Float[Array, "steps controls"]

    @classmethod
    def from_path(cls, problem: Problem, mesh: Mesh, points: Points, errors: Float[Array, "steps controls"]) -> Self:
        """Make a guess from the points and errors of a trajectory over the problem's grid.

        An element spreads its feed evenly, so a solid that was absent may come hours earlier than the trajectory has
        it, and Newton's step in its logarithm would be in the hundreds. So the variables are not only interpolated.
        They are integrated through each element under its own feed, and again from where the one before then ends.
        """
        model = problem.model
        points = interpolate_rows(mesh.nodes, problem.grid, points)
        fed = replace(problem.steps, values=problem.steps.values * np.exp(errors))
        controls = fed.average(mesh.edges[:-1], mesh.edges[1:])
        y, parameters = model.decode(points, controls[mesh.node_elements])

        inputs = model.inputs(controls, parameters[1::POINTS])
        repeated = np.repeat(inputs[:, None], POINTS, axis=1)
        widths = mesh.widths[:, None] * np.diff(NODES)
        for _ in range(_SWEEPS):
            path = np.concatenate(model.integrator.integrate(y[:-1:POINTS], repeated, widths, get_rtol("estimation")))
            y[1:] = np.where(np.isfinite(path), path, y[1:])
        predicted = model.read(model.integrator.outputs(y, inputs[mesh.node_elements]), parameters)
        return cls(points, y, predicted, controls, errors)


@dataclass(frozen=True, eq=False)
class DiscretisedProblem:
    """A problem on a mesh. Each of its `tables` is a Pyomo `Param`, whose keys decide which terms the model has.

    Attributes:
        initial_belief: about the point, each control's error and each sensor's running mean, at the mesh's start.
        noise_inflation: a factor on the noise of each reading that is used.
        uniform: whether the keys depend on the number of elements alone, so that one model can take any such problem.
    """

    problem: Problem
    mesh: Mesh
    guess: Guess
    initial_belief: Gaussian
    process_noise_std: Float[Array, "point"]
    noise_inflation: Float[Array, "readings"] | float = 1.0
    uniform: bool = False

    @classmethod
    def from_problem(cls, problem: Problem, mesh: Mesh, guess: Trajectory) -> Self:
        """Put a whole problem on a mesh, with its own prior and process noise."""
        model = problem.model
        errors = np.pad(problem.steps.rel_std[0], (len(model.point_names), len(model.instruments)))
        belief = problem.prior.pad(len(model.controls) + len(model.instruments)).add_noise(errors)
        return cls(
            problem, mesh, Guess.from_path(problem, mesh, guess.points, guess.errors), belief, model.process_noise_std
        )

    @cached_property
    def stages(self) -> Int[Array, "elements"]:
        """For each element, the number of the value that a drifting parameter has in it."""
        days = (self.mesh.edges[:-1] - self.mesh.edges[0]) // _DRIFT_DAYS
        return np.arange(len(days)) if self.uniform else np.unique(days, return_inverse=True)[1]

    @cached_property
    def controls(self) -> dict[str, InputErrors]:
        """The errors of each control. The first value's is part of the initial belief, so it is not scaled."""
        steps = self.problem.steps
        return {
            name: InputErrors.from_schedule(steps, j, self.mesh, first_std=1.0) for j, name in enumerate(steps.names)
        }

    @cached_property
    def scales(self) -> Float[Array, "variables"]:
        """The typical size of each of the DAE's variables."""
        return np.abs(self.guess.y).mean(axis=0) + self.problem.model.integrator.floors

    @cached_property
    def tables(self) -> dict[str, ParamValues]:
        """The values of each `Param`, by its name."""
        model = self.problem.model
        rows, columns = np.tril_indices(len(self._prior.mean))
        return {
            "width": dict(enumerate(self.mesh.widths.tolist())),
            "scale": dict(zip(model.dae.variables, self.scales.tolist(), strict=True)),
            "walk": dict(zip(model.point_names, self.process_noise_std.tolist(), strict=True)),
            "noise_gain": self._tabulate_noise_gains(),
            "stage_days": dict(enumerate(self._stage_days.tolist())),
            "prior_mean": dict(enumerate(self._prior.mean.tolist())),
            "prior_factor": _tabulate(self._prior.factor[rows, columns], rows, columns),
            **self._tabulate_controls(),
            **self._tabulate_readings(),
        }

    @cached_property
    def start(self) -> dict[str, Float[Array, "first second"]]:
        """The first values of each Pyomo `Var`, as a matrix by its two indices."""
        model = self.problem.model
        guess = self.guess
        errors = [control.to_deviates(guess.errors[:, j]) for j, control in enumerate(self.controls.values())]
        deviates = np.reshape(errors, (len(model.controls), len(self.mesh) + 1))
        running_means = self._prior.mean[model.layout.carried.stop :]
        away = np.concatenate([guess.points[0], deviates[:, 0], running_means]) - self._prior.mean
        return {
            "v": apply_log(guess.y / self.scales, model.positive_variables).T,
            "theta": guess.points[POINTS * np.unique(self.stages, return_index=True)[1], model.layout.parameters].T,
            "noise": np.zeros((len(model.dae.states), len(self.mesh))),
            "u": (guess.controls / self._control_scales).T,
            "error": deviates,
            "shown": (guess.predicted / self._typical_noise).T,
            "begun": running_means[:, None],
            "deviate": lower_solve(self._prior.add_noise(np.full(len(away), _SLACK)).factor, away)[:, None],
        }

    @cached_property
    def _stage_days(self) -> Float[Array, "stages"]:
        return np.bincount(self.stages, self.mesh.widths)

    @cached_property
    def _prior(self) -> Gaussian:
        """The initial belief, once the parameters have taken the first step of their random walk."""
        parameters = self.problem.model.layout.parameters
        step = np.zeros(len(self.initial_belief.mean))
        step[parameters] = self.process_noise_std[parameters] * np.sqrt(self._stage_days[0])
        return self.initial_belief.add_noise(step)

    @cached_property
    def _control_scales(self) -> Float[Array, "controls"]:
        sizes = np.abs(self.problem.steps.values).mean(axis=0)
        return np.where(sizes > 0, sizes, 1.0)

    @cached_property
    def _typical_noise(self) -> Float[Array, "instruments"]:
        levels = np.abs(self.guess.predicted).mean(axis=0)
        noise = self.problem.model.instrument_std(np.arange(len(levels)), levels)
        return np.where(noise > 0, noise, 1.0)

    def _tabulate_noise_gains(self) -> ParamValues:
        """Return how a state that has a stand-in moves with each entry of the point that has process noise.

        These derivatives are taken at the guess, at the start of each element.
        """
        model = self.problem.model
        starts = slice(0, -1, POINTS)
        gains = model.state_gains(
            self.guess.y[starts], self.guess.controls, model.get_parameters(self.guess.points[starts])
        )
        noisy = {name for name, std in zip(model.point_names, model.process_noise_std, strict=True) if std}
        return {
            (state, entry, k): gain
            for (state, entry), by_element in gains.items()
            if entry in noisy
            for k, gain in enumerate(by_element.tolist())
        }

    def _tabulate_controls(self) -> dict[str, ParamValues]:
        scales = dict(zip(self.controls, self._control_scales.tolist(), strict=True))
        every_key = [(k, g) for k in range(len(self.mesh)) for g in range(k + 2)] if self.uniform else None
        parts: ParamValues = {}
        std: ParamValues = {}
        for name, control in self.controls.items():
            parts |= {
                (name, k, g): control.parts.get((k, g), 0.0) / scales[name] for k, g in every_key or control.parts
            }
            std |= {(name, g): float(control.std[g]) for _, g in every_key or control.parts}
        return {"control_scale": scales, "control_part": parts, "error_std": std}

    def _tabulate_readings(self) -> dict[str, ParamValues]:
        """Return the residuals as weighted sums of what the instruments would read at the nodes.

        A reading's noise is taken at the guessed level. Taking it at the reading would favour low readings.
        """
        model = self.problem.model
        readings = self.problem.used
        sensor = readings.sensor
        means = self.mesh.weigh_periods(readings.start, readings.end)
        early = readings.start < self.mesh.edges[0]
        level = (means @ self.guess.predicted)[np.arange(len(sensor)), sensor] + early * self.start["begun"][sensor, 0]
        std = model.reading_std(readings, level) * self.noise_inflation
        on_nodes = means * (self._typical_noise[sensor] / std)[:, None]
        weights = sparse.hstack([sparse.csr_array((early / std)[:, None]), on_nodes]).tocoo()
        targets = readings.value / std
        if self.uniform:
            sensor, weights, targets = _condense(weights.toarray(), targets, sensor, len(model.instruments))
        names = np.array(model.instrument_names)
        return {
            "unit": dict(zip(model.instrument_names, self._typical_noise.tolist(), strict=True)),
            "weight": _tabulate(weights.data, weights.row, names[sensor[weights.row]], weights.col + BEFORE),
            "target": dict(enumerate(targets.tolist())),
        }


def _condense(
    weights: Float[Array, "n nodes"], targets: Float[Array, "n"], sensor: Int[Array, "n"], sensors: int
) -> tuple[Int[Array, "k"], sparse.coo_array, Float[Array, "k"]]:
    """Replace any number of residuals by one triangle for each sensor, from a QR decomposition.

    The sum of their squares changes only by a constant. The result has each new residual's sensor, weights and target.
    """
    size = weights.shape[1]
    table = np.column_stack([weights, targets])
    blocks = (np.vstack([table[sensor == j], np.zeros((size, size + 1))]) for j in range(sensors))
    triangles = np.reshape([np.linalg.qr(block, mode="r")[:size] for block in blocks], (-1, size + 1))
    places = np.nonzero(np.tile(np.tri(size).T, (sensors, 1)))
    condensed = sparse.coo_array((triangles[places], places), (len(triangles), size))
    return np.repeat(np.arange(sensors), size), condensed, triangles[:, -1]


def _tabulate(values: Float[Array, "n"], *indices: Shaped[Array, "n"]) -> ParamValues:
    return dict(zip(zip(*(index.tolist() for index in indices), strict=True), values.tolist(), strict=True))
