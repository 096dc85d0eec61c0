"""A problem on a mesh, as the numbers that the Pyomo model holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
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
from adm1opt.inference.subgrid import SubgridPath, mark_subgrid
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
        jumps, begins: what events add to the coordinates at each element's start, and the variables just after that.
        balance_defects, reading_defects: what the mesh misses of the `subgrid` states, from `SubgridPath`.
    """

    points: Float[Array, "nodes point"]
    y: Float[Array, "nodes variables"]
    predicted: Float[Array, "nodes instruments"]
    controls: Float[Array, "elements controls"]
    errors: Float[Array, "steps controls"]
    jumps: Float[Array, "elements coordinates"]
    begins: Float[Array, "elements variables"]
    balance_defects: Float[Array, "nodes-1 variables"] | float = 0.0
    reading_defects: Float[Array, "used"] | float = 0.0

    @classmethod
    def from_path(
        cls, problem: Problem, mesh: Mesh, points: Points, errors: Float[Array, "steps controls"], events: bool = False
    ) -> Self:
        """Make a guess from the points and errors of a trajectory over the problem's grid, with its `events` or not.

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
        jumps = np.zeros((len(mesh), len(model.dae.coordinates)))
        if events:
            jumps[:] = [problem.noise.get_step(*ends)[0][model.layout.states] for ends in pairwise(mesh.edges)]
        subgrid = mark_subgrid(model, model.dae.variables)
        for _ in range(_SWEEPS):
            begins = y[:-1:POINTS].copy()
            if len(k := np.flatnonzero(jumps.any(axis=1))):
                jumped = model.encode(begins[k], parameters[POINTS * k])
                jumped[:, model.layout.states] += jumps[k]
                begins[k] = model.decode(jumped, controls[k], begins[k])[0]
            path = np.concatenate(model.integrator.integrate(begins, repeated, widths, get_rtol("estimation")))
            y[1:] = np.where(np.isfinite(path) & ~subgrid, path, y[1:])
        defects: tuple[Any, ...] = ()
        if model.subgrid:
            fine = SubgridPath(problem, mesh, begins, parameters[1::POINTS], errors)
            y[1:, subgrid] = np.concatenate(fine.node_values)[:, subgrid]
            defects = fine.find_balance_defects(inputs), fine.find_reading_defects(inputs)
        predicted = model.read(model.integrator.outputs(y, inputs[mesh.node_elements]), parameters)
        return cls(points, y, predicted, controls, errors, jumps, begins, *defects)


@dataclass(frozen=True, eq=False)
class DiscretisedProblem:
    """A problem on a mesh. Each of its `tables` is a Pyomo `Param`, whose keys decide which terms the model has.

    Attributes:
        initial_belief: about the point, each control's error and each sensor's running mean, at the mesh's start.
        uniform: whether the keys depend on the number of elements alone, so that one model can take any such problem.
        held: the logarithms near which some positive coordinates are held at the mesh's end, by their names.
    """

    problem: Problem
    mesh: Mesh
    guess: Guess
    initial_belief: Gaussian
    uniform: bool = False
    held: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def from_problem(cls, problem: Problem, mesh: Mesh, guess: Trajectory) -> Self:
        """Put a whole problem on a mesh, with its own prior and process noise."""
        model = problem.model
        errors = np.pad(problem.steps.rel_std[0], (len(model.point_names), len(model.instruments)))
        belief = (problem.held or problem.prior).pad(len(model.controls) + len(model.instruments)).add_noise(errors)
        return cls(problem, mesh, Guess.from_path(problem, mesh, guess.points, guess.errors, events=True), belief)

    @cached_property
    def stages(self) -> Int[Array, "parameters elements"]:
        """For each parameter, the number of the value that it has in each element.

        One that drifts takes a new value every day and at each event, and one that moves faster in every element.
        """
        model = self.problem.model
        starts = self.mesh.edges[:-1]
        events = np.searchsorted(np.sort([event.onset for event in self.problem.noise.events]), starts, side="right")
        daily = np.unique((starts - starts[0]) // _DRIFT_DAYS + events, return_inverse=True)[1]
        drifts = np.array([bool(parameter.drift) for parameter in model.parameters], dtype=bool)
        everywhere = model.moving_parameters | (drifts & self.uniform)
        return np.where(everywhere[:, None], np.arange(len(starts)), drifts[:, None] * daily)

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
            **self._tabulate_walks(),
            "noise_gain": self._tabulate_noise_gains(),
            "prior_mean": dict(enumerate(self._prior.mean.tolist())),
            "prior_factor": _tabulate(self._prior.factor[rows, columns], rows, columns),
            "held": dict(self.held),
            "defect": {
                (name, node): defect
                for name, defects in zip(model.dae.states, (self.guess.balance_defects / self.scales).T, strict=False)
                if name in model.subgrid
                for node, defect in enumerate(defects.tolist(), 1)
            },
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
        theta = self._average_by_stage(guess.points[1::POINTS, model.layout.parameters].T)
        for later, parameter in zip(theta[:, 1:], model.parameters, strict=True):
            if parameter.least is not None:
                later[:] = later.clip(min=parameter.value)
        return {
            "v": apply_log(guess.y / self.scales, model.positive_variables).T,
            "theta": theta,
            "noise": guess.jumps.T / (self.steps[model.layout.states] + 1e-300),
            "u": (guess.controls / self._control_scales).T,
            "error": deviates,
            "shown": (guess.predicted / self._typical_noise).T,
            "begun": running_means[:, None],
            "deviate": lower_solve(self._prior.add_noise(np.full(len(away), _SLACK)).factor, away)[:, None],
        }

    @cached_property
    def steps(self) -> Float[Array, "point elements"]:
        """The root mean square of each entry's random step at the start of each element.

        A window's events are in its initial belief already, so only their aftermath counts there.
        """
        noise = self.problem.noise
        steps = [
            noise.get_walk(start) * np.sqrt(end - start) if self.uniform else np.hypot(*noise.get_step(start, end))
            for start, end in pairwise(self.mesh.edges.tolist())
        ]
        return np.transpose(steps)

    @cached_property
    def _stage_steps(self) -> Float[Array, "parameters stages"]:
        """The same for each parameter's stages. Past its last stage they are zero."""
        variances = self.steps[self.problem.model.layout.parameters] ** 2
        pairs = zip(self.stages, variances, strict=True)
        return np.sqrt(np.reshape([np.bincount(*pair, len(self.mesh)) for pair in pairs], variances.shape))

    def _average_by_stage(self, values: Float[Array, "parameters elements"]) -> Float[Array, "parameters stages"]:
        pairs = zip(self.stages, values, strict=True)
        count = len(self.mesh)
        means = [
            np.bincount(stages, row, count) / np.bincount(stages, None, count).clip(min=1) for stages, row in pairs
        ]
        return np.reshape(means, values.shape)

    @cached_property
    def _prior(self) -> Gaussian:
        """The initial belief, once the parameters have taken their first step and have reached its middle."""
        model = self.problem.model
        parameters = model.layout.parameters
        step = np.zeros(len(self.initial_belief.mean))
        step[parameters] = self._stage_steps[:, 0]
        belief = self.initial_belief.add_noise(step)
        columns = np.column_stack([belief.mean, belief.mean[:, None] + belief.factor])
        for i, row in model.advance_parameters(columns[parameters].copy(), self.mesh.widths[0] / 2).items():
            columns[parameters.start + i] = row
        moved = Gaussian(columns[:, 0], columns[:, 1:] - columns[:, :1])
        return moved.triangularise() if model.moving_parameters.any() else belief

    @cached_property
    def _control_scales(self) -> Float[Array, "controls"]:
        sizes = np.abs(self.problem.steps.values).mean(axis=0)
        return np.where(sizes > 0, sizes, 1.0)

    @cached_property
    def _typical_noise(self) -> Float[Array, "instruments"]:
        levels = np.abs(self.guess.predicted).mean(axis=0)
        noise = self.problem.model.instrument_std(np.arange(len(levels)), levels)
        return np.where(noise > 0, noise, 1.0)

    def _tabulate_walks(self) -> dict[str, ParamValues]:
        """Return the standard deviation of each coordinate's step by element, and of each parameter's by stage."""
        model = self.problem.model
        coordinates = zip(model.dae.coordinates, self.steps.tolist(), strict=False)
        walks = {(name, k): step for name, steps in coordinates for k, step in enumerate(steps)}
        for parameter, stages, steps in zip(model.parameters, self.stages, self._stage_steps.tolist(), strict=True):
            least = _SLACK * (parameter.std or 1.0)  # One that only moves by itself needs a finite weight too.
            walks |= {(parameter.name, stage): max(steps[stage], least) for stage in range(1, stages[-1] + 1)}
        return {"walk": walks}

    def _tabulate_noise_gains(self) -> ParamValues:
        """Return how each state moves with each entry of the point that has process noise.

        These derivatives are taken at the guess, at the start of each element. An event's jump is too large for a
        tangent, so it gets the secant.
        """
        model = self.problem.model
        dae = model.dae
        guess = self.guess
        starts = slice(0, -1, POINTS)
        before = guess.y[starts]
        gains = model.state_gains(before, guess.controls, model.get_parameters(guess.points[starts]))
        gains |= {(state, state): np.ones(len(before)) for state in dae.states if state not in dae.stand_ins}
        for k in np.flatnonzero(guess.jumps.any(axis=1)):
            i = np.abs(guess.jumps[k]).argmax()
            changes = (guess.begins[k] - before[k]) / np.where(model.positive_variables, before[k], 1)
            for j, state in enumerate(dae.states):
                if (key := (state, dae.coordinates[i])) in gains:
                    gains[key][k] = changes[j] / guess.jumps[k, i]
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
        std = self.problem.reading_std(readings, level)
        on_nodes = means * (self._typical_noise[sensor] / std)[:, None]
        weights = sparse.hstack([sparse.csr_array((early / std)[:, None]), on_nodes]).tocoo()
        targets = (readings.value - self.guess.reading_defects) / std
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
