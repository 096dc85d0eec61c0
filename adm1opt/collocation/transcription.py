"""An estimation problem as a Pyomo.DAE model, discretised by Radau collocation."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.core.expr import LinearExpression
from pyomo.dae import ContinuousSet, DerivativeVar

from adm1opt.backends import pyomo_ops
from adm1opt.collocation.controls import PooledControl
from adm1opt.collocation.guess import on_nodes
from adm1opt.collocation.mesh import POINTS, Mesh
from adm1opt.core.dae import Array, Scalar, Values
from adm1opt.estimation.gaussian import lower_solve
from adm1opt.estimation.problem import Problem, Trajectory

_DRIFT_DAYS = 1.0  # a drifting parameter takes a new value this often


class Transcription:
    """The most probable trajectory, as a Pyomo model. `docs/pyomo.md` lists its components.

    Time is normalised: element `k` runs from `t = k` to `k + 1`, and lasts `width[k]` days. The objective is the
    negative log posterior: half a sum of squares of standard normal quantities.

    The unknowns `v` are logarithms where a variable is positive. Rates are products, so Newton's method then needs a
    tenth of the iterations. The balances are collocated in `x`, which is not logarithmic, so that they conserve mass.
    """

    def __init__(self, problem: Problem, mesh: Mesh, guess: Trajectory) -> None:
        self.problem, self.mesh, self.model = problem, mesh, problem.model
        self._element = mesh.element_at(mesh.nodes).tolist()  # of each node
        self._squares: list[Scalar] = []

        points, y, shown = on_nodes(problem, mesh, guess)

        self.pyomo = pyo.ConcreteModel("collocation")
        self._add_variables(y)
        self._add_parameters(points[:, len(self.model.dae.states) :])
        self._add_controls(guess.errors)
        self._add_equations()
        self._add_prior(points[0])
        self._add_readings(shown)
        self.pyomo.objective = pyo.Objective(expr=sum(0.5 * term**2 for term in self._squares))

    @property
    def definitions(self) -> list[Any]:
        """The constraints `variable == expression` that a solver may substitute, each after those that it uses."""
        return [self.pyomo.x_from_v, self.pyomo.dxdt_disc_eq]

    def trajectory(self) -> Trajectory:
        """The model's present values on the problem's grid, by the collocation polynomials."""
        m, model, grid = self.pyomo, self.model, self.problem.grid
        y = _values(m.value, model.dae.variables, m.t)
        parameters = _values(m.parameter, model.parameter_names, m.elements)[self._element]
        controls = _values(m.control, model.controls, m.elements)[self._element]
        outputs = model.integrator.outputs(y, model.inputs(controls, parameters))
        states, thetas = np.split(model.encode(y, parameters), [len(model.dae.states)], axis=1)
        errors = np.zeros(self.problem.steps.values.shape)
        for j, (name, pooled) in enumerate(self._controls.items()):
            errors[:, j] = pooled.errors(_values(m.error, [name], range(len(pooled.std)))[:, 0])

        between, positive = self.mesh.means(grid, grid), model.positive_outputs
        outputs = between[1:] @ np.log(outputs, out=outputs, where=positive)
        points = np.hstack([between @ states, thetas[POINTS * (self.mesh.element_at(grid) + 1)]])
        return Trajectory(points, errors, np.exp(outputs, out=outputs, where=positive))

    def _add_variables(self, y: Array) -> None:
        m, mesh, dae = self.pyomo, self.mesh, self.model.dae
        m.t = ContinuousSet(initialize=range(len(mesh) + 1))
        m.elements = pyo.RangeSet(0, len(mesh) - 1)
        m.width = pyo.Param(m.elements, initialize=dict(enumerate(mesh.widths.tolist())), mutable=True)
        m.x = pyo.Var(dae.states, m.t)
        m.dxdt = DerivativeVar(m.x, wrt=m.t)
        _discretise(m, len(mesh))
        m.day = pyo.Param(m.t, initialize=dict(zip(m.t, mesh.nodes.tolist(), strict=True)), mutable=True)

        m.v, m.value = pyo.Var(dae.variables, m.t), pyo.Expression(dae.variables, m.t)
        m.x_from_v = pyo.Constraint(dae.states, m.t)
        typical = np.abs(y).mean(axis=0) + self.model.integrator.floors
        self._scale = dict(zip(dae.variables, typical.tolist(), strict=True))
        for name, column in zip(dae.variables, (y / typical).T.tolist(), strict=True):
            for t, guess in zip(m.t, column, strict=True):
                v = m.v[name, t]
                v.value, scaled = (math.log(guess), pyo.exp(v)) if name in dae.positive else (guess, v)
                m.value[name, t] = self._scale[name] * scaled
                if name not in dae.algebraics:
                    m.x[name, t].value = guess
                    m.x_from_v[name, t] = m.x[name, t] == scaled
        for index, row in m.dxdt_disc_eq.items():
            m.dxdt[index].value = row.expr.args[1]()

    def _add_parameters(self, guess: Array) -> None:
        """`theta` is a parameter as a point has it. One that drifts has a value for each stage, and pays for steps."""
        m, edges = self.pyomo, self.mesh.edges[:-1]
        _, firsts, stages = np.unique((edges - edges[0]) // _DRIFT_DAYS, return_index=True, return_inverse=True)
        m.theta = pyo.Var(self.model.parameter_names, range(len(firsts)), dense=False)
        m.parameter = pyo.Expression(self.model.parameter_names, m.elements)
        for parameter, values in zip(self.model.parameters, guess[POINTS * firsts].T.tolist(), strict=True):
            thetas = [m.theta[parameter.name, stage] for stage in range(len(firsts) if parameter.drift else 1)]
            for theta, value in zip(thetas, values, strict=False):
                theta.value = value
            for before, after, days in zip(thetas, thetas[1:], np.diff(edges[firsts]).tolist(), strict=False):
                self._squares.append((after - before) / (parameter.drift * math.sqrt(days)))
            physical = [pyo.exp(theta) for theta in thetas] if parameter.positive else thetas
            for k, stage in enumerate(stages.tolist()):
                m.parameter[parameter.name, k] = physical[stage if parameter.drift else 0]

    def _add_controls(self, guess: Array) -> None:
        m, steps, names = self.pyomo, self.problem.steps, self.model.controls
        m.u, m.error = pyo.Var(names, m.elements), pyo.Var(names, m.elements, dense=False)
        m.control, m.reported = pyo.Expression(names, m.elements), pyo.Constraint(names, m.elements)
        self._controls = {name: PooledControl.of(steps, j, self.mesh) for j, name in enumerate(names)}
        for j, (name, pooled) in enumerate(self._controls.items()):
            scale, std = float(np.abs(steps.values[:, j]).mean()) or 1.0, pooled.std.tolist()
            for g, deviate in enumerate(pooled.deviates(guess[:, j]).tolist()):
                m.error[name, g].value = deviate
            for k, parts in enumerate(pooled.parts):
                mean = sum(part / scale * pyo.exp(std[g] * m.error[name, g]) for g, part in parts.items())
                m.u[name, k].value = pyo.value(mean)
                m.reported[name, k] = m.u[name, k] == mean
                m.control[name, k] = scale * m.u[name, k]
        self._squares += m.error.values()

    def _add_equations(self) -> None:
        m, model, dae = self.pyomo, self.model, self.model.dae
        m.noise = pyo.Var([name for name in dae.states if model.noise.get(name)], m.elements, initialize=0.0)
        self._squares += m.noise.values()
        m.term, m.output = pyo.Expression(pyo.Any), pyo.Expression(model.integrator.output_names, m.t)
        m.balance, m.algebraic = pyo.Constraint(dae.states, m.t), pyo.Constraint(list(dae.algebraics), m.t)
        inputs = [model.bind(_at(m.control, model.controls, k), self._parameters_in(k)) for k in m.elements]
        for t, k in zip(m.t, self._element, strict=True):
            self._add_point(t, k, inputs[k])

    def _add_point(self, t: float, k: int, inputs: Values) -> None:
        m, dae = self.pyomo, self.model.dae
        values = _at(m.value, dae.variables, t)
        ops = replace(pyomo_ops(), share=lambda name, term: m.term.add((name, t), term))
        rates, residuals, outputs = dae.equations({**inputs, **values}, ops)
        for name, output in outputs.items():
            m.output[name, t] = output
        for name in dae.algebraics:
            m.algebraic[name, t] = residuals[name] == 0
        root = pyo.sqrt(m.width[k])
        for name in dae.states if t > 0 else ():
            change = m.width[k] * rates[name]
            if noise := self.model.noise.get(name):
                change = change + noise * root * m.noise[name, k] * (values[name] if name in dae.positive else 1)
            m.balance[name, t] = m.dxdt[name, t] - change / self._scale[name] == 0

    def _add_prior(self, guess: Array) -> None:
        m, model = self.pyomo, self.model
        prior = self.problem.prior.triangular()
        point = [
            m.v[name, 0] + math.log(self._scale[name]) if name in model.dae.positive else m.value[name, 0]
            for name in model.dae.coordinates
        ] + [m.theta[name, 0] for name in model.parameter_names]
        deviates = lower_solve(prior.factor, guess - prior.mean).tolist()
        m.deviate = pyo.Var(range(len(point)), initialize=dict(enumerate(deviates)))
        m.prior = pyo.Constraint(model.point_names)
        for name, entry, mean, row in zip(model.point_names, point, prior.mean.tolist(), prior.factor, strict=True):
            m.prior[name] = entry - _combination(row, m.deviate.values()) == mean
        self._squares += m.deviate.values()

    def _add_readings(self, guess: Array) -> None:
        """`shown` is what a sensor would show at a node, in units of its typical noise. Readings weigh those values.

        A reading's noise is taken at the guessed level. Taken at the reading itself, it would favour low readings.
        """
        m, readings, times = self.pyomo, self.problem.used, list(self.pyomo.t)
        names = [sensor.name for sensor in self.model.instruments]
        m.shown, m.sensing = pyo.Var(names, m.t, dense=False), pyo.Constraint(names, m.t)
        m.residual = pyo.Expression(range(len(readings)))
        for j in np.unique(readings.sensor):
            sensor, own = self.model.instruments[j], np.flatnonzero(readings.sensor == j)
            weights = self.mesh.means(readings.start[own], readings.end[own])
            std = sensor.noise(weights @ guess[:, j])
            unit, shown = float(std.mean()), {}
            for node in np.unique(weights.indices):
                t = times[node]
                shown[node] = m.shown[sensor.name, t]
                shown[node].value = float(guess[node, j]) / unit
                level = sensor.read(_at(m.output, [sensor.output], t), self._parameters_in(self._element[node]))
                m.sensing[sensor.name, t] = shown[node] - level / unit == 0
            for row, i in enumerate(own.tolist()):
                part = slice(*weights.indptr[row : row + 2])
                predicted = _combination(weights.data[part] * unit / std[row], map(shown.get, weights.indices[part]))
                m.residual[i] = predicted - float(readings.value[i] / std[row])
        self._squares += m.residual.values()

    def _parameters_in(self, k: int) -> Values:
        return _at(self.pyomo.parameter, self.model.parameter_names, k)


def _discretise(m: Any, elements: int) -> None:
    # Pyomo scans all elements for each equation that it writes, which is quadratic in the length of the log.
    m.t.get_lower_element_boundary = lambda t: max(math.ceil(t) - 1, 0)
    pyo.TransformationFactory("dae.collocation").apply_to(m, nfe=elements, ncp=POINTS, scheme="LAGRANGE-RADAU")
    del m.t.get_lower_element_boundary


def _at(component: Any, names: Iterable[str], index: float) -> dict[str, Scalar]:
    return {name: component[name, index] for name in names}


def _values(component: Any, names: Iterable[str], indices: Iterable[float]) -> Array:
    return np.array([[component[name, index]() for name in names] for index in indices], dtype=float)


def _combination(weights: Array, variables: Iterable[Any]) -> Any:
    return LinearExpression([w * variable for w, variable in zip(weights.tolist(), variables, strict=True) if w])
