"""A problem on a mesh, as the numbers that the Pyomo model holds."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from adm1opt.arrays import Array
from adm1opt.estimators.collocation.guess import Guess
from adm1opt.inference.gaussian import Gaussian, lower_solve
from adm1opt.inference.mesh import POINTS, InputErrors, Mesh
from adm1opt.inference.problem import Problem, Trajectory

Table = dict[Any, float]

BEFORE = -1  # in place of a node: the part of an averaged reading that lies before the mesh
_DRIFT_DAYS = 1.0  # a drifting parameter takes a new value this often over a whole record
_SLACK = 1e-7  # by which a starting point may miss the opening belief, where that is all but certain


@dataclass(frozen=True, eq=False)
class DiscretisedProblem:
    """Each table is a Pyomo `Param`, and its keys decide which terms the model has.

    Attributes:
        initial_belief: at the start of the mesh.
        process_noise_std: the diffusion of the point.
        noise_inflation: a factor on each used reading's noise.
        uniform: whether the keys depend on the number of elements alone, so that one model takes any such case.
    """

    problem: Problem
    mesh: Mesh
    guess: Guess
    initial_belief: Gaussian
    process_noise_std: Array
    noise_inflation: Array | float = 1.0
    uniform: bool = False

    @classmethod
    def from_problem(cls, problem: Problem, mesh: Mesh, guess: Trajectory) -> Self:
        """A problem from its own prior."""
        model, steps = problem.model, problem.steps
        errors = np.pad(steps.rel_std[0], (len(model.point_names), len(model.instruments)))
        opening = problem.prior.pad(len(model.controls) + len(model.instruments)).add_noise(errors)
        return cls(
            problem,
            mesh,
            Guess.on_mesh(mesh, model, steps, guess.points, guess.errors),
            opening,
            model.process_noise_std,
        )

    @cached_property
    def stages(self) -> Array:
        """For each element, the number of the value that a drifting parameter has in it."""
        days = (self.mesh.edges[:-1] - self.mesh.edges[0]) // _DRIFT_DAYS
        return np.arange(len(days)) if self.uniform else np.unique(days, return_inverse=True)[1]

    @cached_property
    def controls(self) -> dict[str, InputErrors]:
        steps = self.problem.steps
        return {name: InputErrors.of(steps, j, self.mesh) for j, name in enumerate(self.problem.model.controls)}

    @cached_property
    def scales(self) -> Array:
        """The typical size of each of the DAE's variables."""
        return np.abs(self.guess.y).mean(axis=0) + self.problem.model.integrator.floors

    @cached_property
    def tables(self) -> dict[str, Table]:
        model, prior = self.problem.model, self._prior
        rows, columns = np.tril_indices(len(prior.mean))
        return {
            "width": dict(enumerate(self.mesh.widths.tolist())),
            "scale": dict(zip(model.dae.variables, self.scales.tolist(), strict=True)),
            "walk": dict(zip(model.point_names, self.process_noise_std.tolist(), strict=True)),
            "noise_gain": self._noise_gains(),
            "stage_days": dict(enumerate(self._stage_days.tolist())),
            "prior_mean": dict(enumerate(prior.mean.tolist())),
            "prior_factor": _table(prior.factor[rows, columns], rows, columns),
            **self._control_tables(),
            **self._reading_tables(),
        }

    @cached_property
    def start(self) -> dict[str, Array]:
        """The first values of the Pyomo variables, each as a matrix by its two indices."""
        model, guess, prior = self.problem.model, self.guess, self._prior
        states, positive = len(model.dae.states), [name in model.dae.positive for name in model.dae.variables]
        v, firsts = guess.y / self.scales, np.unique(self.stages, return_index=True)[1]
        errors = np.array([own.deviates(guess.errors[:, j]) for j, own in enumerate(self.controls.values())])
        errors = errors.reshape(len(model.controls), len(self.mesh) + 1)
        begun = prior.mean[len(model.point_names) + len(model.controls) :]
        away = np.concatenate([guess.points[0], errors[:, 0], begun]) - prior.mean
        return {
            "v": np.log(v, out=v, where=positive).T,
            "theta": guess.points[POINTS * firsts, states:].T,
            "noise": np.zeros((states, len(self.mesh))),
            "u": (guess.controls / self._control_scales).T,
            "error": errors,
            "shown": (guess.predicted / self._units).T,
            "begun": begun[:, None],
            "deviate": lower_solve(prior.add_noise(np.full(len(away), _SLACK)).factor, away)[:, None],
        }

    @cached_property
    def _stage_days(self) -> Array:
        return np.bincount(self.stages, self.mesh.widths)

    @cached_property
    def _prior(self) -> Gaussian:
        """The opening belief, once the parameters have taken their first step."""
        states, step = len(self.problem.model.dae.states), np.zeros(len(self.initial_belief.mean))
        step[states : len(self.process_noise_std)] = self.process_noise_std[states:] * np.sqrt(self._stage_days[0])
        return self.initial_belief.add_noise(step)

    @cached_property
    def _control_scales(self) -> Array:
        return _or_one(np.abs(self.problem.steps.values).mean(axis=0))

    @cached_property
    def _units(self) -> Array:
        """Each sensor's typical noise."""
        levels = np.abs(self.guess.predicted).mean(axis=0)
        return _or_one(self.problem.model.instrument_std(np.arange(len(levels)), levels))

    def _noise_gains(self) -> Table:
        """How a state that has a stand-in moves with each entry of the point that wanders, at each element's start.

        Like a reading's noise, these derivatives are taken at the guess.
        """
        model, guess, starts = self.problem.model, self.guess, slice(0, -1, POINTS)
        parameters = model.to_physical(guess.points[starts])[:, len(model.dae.states) :]
        wandering = {name for name, walk in zip(model.point_names, model.process_noise_std, strict=True) if walk}
        return {
            (state, entry, k): gain
            for (state, entry), gains in model.state_gains(guess.y[starts], guess.controls, parameters).items()
            if entry in wandering
            for k, gain in enumerate(gains.tolist())
        }

    def _control_tables(self) -> dict[str, Table]:
        scales = dict(zip(self.controls, self._control_scales.tolist(), strict=True))
        every = [(k, g) for k in range(len(self.mesh) * self.uniform) for g in range(k + 2)]
        parts: Table = {}
        std: Table = {}
        for name, own in self.controls.items():
            parts |= {(name, k, g): own.parts.get((k, g), 0.0) / scales[name] for k, g in every or own.parts}
            std |= {(name, g): float(own.std[g]) for _, g in every or own.parts}
        return {"control_scale": scales, "control_part": parts, "error_std": std}

    def _reading_tables(self) -> dict[str, Table]:
        """Residuals as weighted sums of what the sensors show at the nodes.

        A reading's noise is taken at the guessed level. Taken at the reading itself, it would favour low readings.
        """
        model, readings, units = self.problem.model, self.problem.used, self._units
        names, sensor, count = np.array([s.name for s in model.instruments]), readings.sensor, len(readings)
        means, early = self.mesh.means(readings.start, readings.end), readings.start < self.mesh.edges[0]
        level = (means @ self.guess.predicted)[np.arange(count), sensor] + early * self.start["begun"][sensor, 0]
        std = model.reading_std(readings, level) * self.noise_inflation
        weights = sparse.hstack([sparse.csr_array((early / std)[:, None]), means * (units[sensor] / std)[:, None]])
        if self.uniform:
            sensor, rows, columns, values, targets = _condensed(
                weights.toarray(), readings.value / std, sensor, len(names)
            )
        else:
            entries, targets = weights.tocoo(), readings.value / std
            rows, columns, values = entries.row, entries.col, entries.data
        return {
            "unit": dict(zip(names.tolist(), units.tolist(), strict=True)),
            "weight": _table(values, rows, names[sensor[rows]], columns + BEFORE),
            "target": dict(enumerate(targets.tolist())),
        }


def _condensed(weights: Array, targets: Array, sensor: Array, sensors: int) -> tuple[Array, ...]:
    """Any number of residuals as one triangle for each sensor, whose sum of squares differs from theirs by a constant.

    Returns:
        Each new residual's sensor; the triangles' rows, columns and values; and each new residual's target.
    """
    size, table = weights.shape[1], np.column_stack([weights, targets])
    blocks = (np.vstack([table[sensor == j], np.zeros((size, size + 1))]) for j in range(sensors))
    triangles = np.reshape([np.linalg.qr(block, mode="r")[:size] for block in blocks], (-1, size + 1))
    rows, columns = np.nonzero(np.tile(np.tri(size).T, (sensors, 1)))
    return np.repeat(np.arange(sensors), size), rows, columns, triangles[rows, columns], triangles[:, -1]


def _table(values: Array, *indices: Array) -> Table:
    return dict(zip(zip(*(index.tolist() for index in indices), strict=True), values.tolist(), strict=True))


def _or_one(sizes: Array) -> Array:
    return np.where(sizes > 0, sizes, 1.0)
