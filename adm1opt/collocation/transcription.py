"""An estimation problem as a Pyomo.DAE model, discretised by Radau collocation."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.core.expr import LinearExpression
from pyomo.dae import ContinuousSet, DerivativeVar

from adm1opt.backends import pyomo_ops
from adm1opt.collocation.mesh import POINTS, Mesh
from adm1opt.core.dae import Array, Scalar, Values
from adm1opt.estimation.gaussian import lower_solve
from adm1opt.estimation.problem import Problem, Trajectory

_DRIFT_DAYS = 1.0  # a drifting parameter takes a new value this often


class Transcription:
    """The most probable trajectory, as a Pyomo model. `docs/pyomo.md` lists its components.

    Time is normalised: element `k` runs from `t = k` to `k + 1`, and lasts `width[k]` days. The objective is the negative
    log posterior. Every random quantity has a standard normal variable of its own, so the objective is a sum of squares.
    """

    def __init__(self, problem: Problem, mesh: Mesh, guess: Trajectory) -> None:
        self.problem, self.mesh, self.model = problem, mesh, problem.model
        self._element_of_step = np.repeat(np.arange(len(mesh)), np.diff(mesh.cuts))
        self._element_of_node = mesh.element_at(mesh.nodes).tolist()
        self._at_nodes = mesh.means(problem.grid, problem.grid)
        self._squares: list[Scalar] = []

        points = np.column_stack([np.interp(mesh.nodes, problem.grid, column) for column in guess.points.T])
        step = np.maximum(np.searchsorted(problem.grid, mesh.nodes) - 1, 0)
        y, _ = self.model.decode(points, (problem.steps.values * np.exp(guess.errors))[step])
        outputs = np.column_stack([np.interp(mesh.nodes, problem.grid[1:], column) for column in guess.outputs.T])
        parameters = self.model.values(points)[:, len(self.model.dae.states) :]

        self.pyomo = pyo.ConcreteModel("collocation")
        self._add_time()
        self._add_variables(y)
        self._add_parameters(points[:, len(self.model.dae.states) :])
        self._add_controls(guess.errors)
        self._add_equations()
        self._add_prior(points[0])
        self._add_readings(self.model.read(outputs, parameters))
        self.pyomo.objective = pyo.Objective(expr=sum(0.5 * term**2 for term in self._squares))

    def trajectory(self) -> Trajectory:
        """The model's present values on the problem's grid, by the collocation polynomials."""
        m, model, mesh = self.pyomo, self.model, self.mesh
        y = self._scale * np.array([[self._scaled(name, t).value for name in model.dae.variables] for t in m.t])
        parameters = np.array([[m.parameter[name, k]() for name in model.parameter_names] for k in m.elements])
        controls = np.array([[m.control[name, k]() for name in model.controls] for k in m.elements])
        outputs = model.integrator.outputs(y, model.inputs(controls, parameters)[self._element_of_node])
        points = model.encode(y, parameters[self._element_of_node])

        positive = model.positive_outputs
        outputs = self._at_nodes @ np.log(outputs, out=outputs, where=positive)
        states = len(model.dae.states)
        held = points[POINTS * (mesh.element_at(self.problem.grid) + 1), states:]
        errors = np.array([[m.error[name, g].value * std[g] for g in group] for name, (group, std) in self._errors.items()])
        return Trajectory(
            np.hstack([self._at_nodes @ points[:, :states], held]),
            errors.reshape(-1, len(self.problem.grid) - 1).T,
            np.exp(outputs, out=outputs, where=positive)[1:],
        )

    def _add_time(self) -> None:
        m = self.pyomo
        m.t = ContinuousSet(initialize=range(len(self.mesh) + 1))
        m.elements = pyo.RangeSet(0, len(self.mesh) - 1)
        m.width = pyo.Param(m.elements, initialize=dict(enumerate(self.mesh.widths.tolist())), mutable=True)

    def _add_variables(self, y: Array) -> None:
        """States and algebraic variables, each in units of its typical size."""
        m, dae = self.pyomo, self.model.dae
        self._scale = np.abs(y).mean(axis=0) + self.model.integrator.floors
        m.x, m.z = pyo.Var(dae.states, m.t), pyo.Var(list(dae.algebraics), m.t)
        m.dxdt = DerivativeVar(m.x, wrt=m.t, initialize=0.0)
        _discretise(m, len(self.mesh))
        m.day = pyo.Param(m.t, initialize=dict(zip(m.t, self.mesh.nodes.tolist(), strict=True)), mutable=True)
        for name, column in zip(dae.variables, (y / self._scale).T.tolist(), strict=True):
            for t, value in zip(m.t, column, strict=True):
                self._scaled(name, t).setlb(0 if name in dae.positive else None)
                self._scaled(name, t).set_value(value, skip_validation=True)
        for index, row in m.dxdt_disc_eq.items():
            m.dxdt[index].set_value(row.expr.args[1](), skip_validation=True)

    def _scaled(self, name: str, t: float) -> Any:
        return (self.pyomo.z if name in self.model.dae.algebraics else self.pyomo.x)[name, t]

    def _add_parameters(self, guess: Array) -> None:
        """`theta` is a parameter as a point has it. One that drifts has a variable for each stage, and pays for each step."""
        m, mesh = self.pyomo, self.mesh
        _, firsts, stages = np.unique((mesh.edges[:-1] - mesh.edges[0]) // _DRIFT_DAYS, return_index=True, return_inverse=True)
        m.theta = pyo.Var(self.model.parameter_names, range(len(firsts)), dense=False)
        m.parameter = pyo.Expression(self.model.parameter_names, m.elements)
        for parameter, values in zip(self.model.parameters, guess[POINTS * firsts].T.tolist(), strict=True):
            thetas = [m.theta[parameter.name, stage] for stage in range(len(firsts) if parameter.drift else 1)]
            for theta, value in zip(thetas, values, strict=False):
                theta.value = value
            for before, after, days in zip(thetas, thetas[1:], np.diff(mesh.edges[firsts]).tolist(), strict=False):
                self._squares.append((after - before) / (parameter.drift * math.sqrt(days)))
            physical = [pyo.exp(theta) for theta in thetas] if parameter.positive else thetas
            for k, stage in enumerate(stages.tolist()):
                m.parameter[parameter.name, k] = physical[stage if parameter.drift else 0]

    def _add_controls(self, guess: Array) -> None:
        """A control is its mean over the element. The values that were first reported in one element share one `error`."""
        m, steps, element = self.pyomo, self.problem.steps, self._element_of_step
        names = self.model.controls
        m.u, m.error = pyo.Var(names, m.elements), pyo.Var(names, m.elements, dense=False)
        m.control, m.reported = pyo.Expression(names, m.elements), pyo.Constraint(names, m.elements)
        self._errors = {}
        for j, name in enumerate(names):
            amount = steps.values[:, j] * np.diff(steps.edges)
            _, first, record = np.unique(steps.record[:, j], return_index=True, return_inverse=True)
            group, size = element[first][record], np.abs(amount) + 1e-100
            variance = np.bincount(element[first], np.bincount(record, size * steps.rel_std[:, j]) ** 2)
            total = np.maximum(np.bincount(group, size), 1e-100)
            std = np.sqrt(variance) / total
            for g in np.unique(group).tolist():
                m.error[name, g].value = 0.0
                self._squares.append(m.error[name, g])
            for g, value in enumerate(np.bincount(group, size * guess[:, j]) / total / np.maximum(std, 1e-100)):
                if value:
                    m.error[name, g].value = float(value)
            self._errors[name] = group.tolist(), std.tolist()

            scale = float(np.abs(steps.values[:, j]).mean()) or 1.0
            for k in m.elements:
                within = slice(*self.mesh.cuts[k : k + 2])
                shares = {g: amount[within][group[within] == g].sum() / (scale * self.mesh.widths[k]) for g in np.unique(group[within]).tolist()}
                mean = sum(float(share) * pyo.exp(float(std[g]) * m.error[name, g]) for g, share in shares.items())
                m.u[name, k].value = pyo.value(mean)
                m.reported[name, k] = m.u[name, k] == mean
                m.control[name, k] = scale * m.u[name, k]

    def _parameters_in(self, k: int) -> Values:
        return {name: self.pyomo.parameter[name, k] for name in self.model.parameter_names}

    def _add_equations(self) -> None:
        m, model, dae = self.pyomo, self.model, self.model.dae
        noisy = [name for name in dae.states if model.noise.get(name)]
        m.noise = pyo.Var(noisy, m.elements, initialize=0.0)
        self._squares += m.noise.values()
        m.term, m.output = pyo.Expression(pyo.Any), pyo.Expression(model.integrator.output_names, m.t)
        m.balance, m.algebraic = pyo.Constraint(dae.states, m.t), pyo.Constraint(list(dae.algebraics), m.t)
        scales = dict(zip(dae.variables, self._scale.tolist(), strict=True))
        inputs = [model.bind({name: m.control[name, k] for name in model.controls}, self._parameters_in(k)) for k in m.elements]

        for t, k in zip(m.t, self._element_of_node, strict=True):

            def share(name: str, value: Scalar, t: float = t) -> Scalar:
                return m.term.add((name, t), value)

            variables = {name: scale * self._scaled(name, t) for name, scale in scales.items()}
            rates, residuals, outputs = dae.equations({**inputs[k], **variables}, replace(pyomo_ops(), share=share))
            for name, value in outputs.items():
                m.output[name, t] = value
            for name in dae.algebraics:
                m.algebraic[name, t] = residuals[name] == 0
            if t == 0:
                continue
            root = pyo.sqrt(m.width[k])
            for name in dae.states:
                change = m.width[k] * rates[name]
                if name in noisy:
                    change = change + model.noise[name] * root * m.noise[name, k] * (variables[name] if name in dae.positive else 1)
                m.balance[name, t] = m.dxdt[name, t] - change / scales[name] == 0

    def _add_prior(self, guess: Array) -> None:
        m, model = self.pyomo, self.model
        prior = self.problem.prior.widened(np.zeros(len(guess)))
        scales = dict(zip(model.dae.variables, self._scale.tolist(), strict=True))
        values = [scales[name] * self._scaled(name, 0) for name in model.dae.coordinates]
        point = [pyo.log(value) if log else value for value, log in zip(values, model.logarithmic, strict=False)]
        point += [m.theta[name, 0] for name in model.parameter_names]

        m.deviate = pyo.Var(range(len(point)), initialize=dict(enumerate(lower_solve(prior.factor, guess - prior.mean).tolist())))
        m.prior = pyo.Constraint(model.point_names)
        for name, entry, mean, row in zip(model.point_names, point, prior.mean.tolist(), prior.factor.tolist(), strict=True):
            m.prior[name] = entry - _combination(row, list(m.deviate.values())) == mean
        self._squares += m.deviate.values()

    def _add_readings(self, guess: Array) -> None:
        """`shown` is what a sensor would show at a node, in units of its typical noise. Readings weigh those values.

        A reading's noise is taken at the guessed level. Taken at the reading itself, it would favour low readings.
        """
        m, readings, times = self.pyomo, self.problem.used, list(self.pyomo.t)
        names = [sensor.name for sensor in self.model.instruments]
        m.shown, m.sensing = pyo.Var(names, m.t, dense=False), pyo.Constraint(names, m.t)
        m.residual = pyo.Expression(range(len(readings)))
        for j, sensor in enumerate(self.model.instruments):
            own = np.flatnonzero(readings.sensor == j)
            if not len(own):
                continue
            weights = self.mesh.means(readings.start[own], readings.end[own])
            std = sensor.noise(weights @ guess[:, j])
            unit, shown = float(std.mean()), {}
            for node in np.unique(weights.indices).tolist():
                t, outputs = times[node], {sensor.output: m.output[sensor.output, times[node]]}
                shown[node] = m.shown[sensor.name, t]
                shown[node].value = float(guess[node, j]) / unit
                m.sensing[sensor.name, t] = shown[node] - sensor.read(outputs, self._parameters_in(self._element_of_node[node])) / unit == 0
            for row, i in enumerate(own.tolist()):
                part = slice(*weights.indptr[row : row + 2])
                predicted = _combination((weights.data[part] * unit / std[row]).tolist(), [shown[n] for n in weights.indices[part]])
                m.residual[i] = predicted - float(readings.value[i] / std[row])
        self._squares += m.residual.values()


def _discretise(m: Any, elements: int) -> None:
    # Pyomo scans all elements for each equation that it writes, which is quadratic in the length of the log.
    m.t.get_lower_element_boundary = lambda t: max(math.ceil(t) - 1, 0)
    pyo.TransformationFactory("dae.collocation").apply_to(m, nfe=elements, ncp=POINTS, scheme="LAGRANGE-RADAU")
    del m.t.get_lower_element_boundary


def _combination(weights: list[float], variables: list[Any]) -> Any:
    return LinearExpression([weight * variable for weight, variable in zip(weights, variables, strict=True) if weight])
