"""An estimation problem as a Pyomo.DAE model, discretised by Radau collocation."""

from collections import defaultdict
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.core.expr import LinearExpression

from adm1opt.arrays import Array
from adm1opt.dae.equations import Scalar, Values
from adm1opt.estimators.collocation.discretised import BEFORE, DiscretisedProblem
from adm1opt.inference.mesh import POINTS, START_SLOPES
from adm1opt.inference.problem import Trajectory
from adm1opt.nlp.components import add_elements, add_equations, add_variables, at, element_at
from adm1opt.nlp.program import define


class Transcription:
    """The most probable trajectory, as a Pyomo model. `docs/pyomo.md` lists its components.

    Time is normalised: element `k` runs from `t = k` to `k + 1`, and lasts `width[k]` days. The objective is the
    negative log posterior: half a sum of squares of standard normal quantities. Every number that comes from the case
    is a mutable `Param`, so another case with the same keys can be loaded.
    """

    def __init__(self, case: DiscretisedProblem) -> None:
        self.discretised, self.model, self.pyomo = case, case.problem.model, pyo.ConcreteModel("collocation")
        self.squares: list[Scalar] = []
        for name, table in case.tables.items():
            self.pyomo.add_component(name, pyo.Param(pyo.Any, mutable=True, within=pyo.Any))
            self.pyomo.component(name).store_values(table, check=False)

        self._add_variables()
        self._add_parameters()
        self._add_controls()
        self._add_equations()
        self._add_readings()
        self._add_prior()
        self.pyomo.objective = pyo.Objective(expr=sum(0.5 * term**2 for term in self.squares))
        self._places = self._place_variables()
        self.load(case)
        define(self.definitions)

    @property
    def definitions(self) -> list[Any]:
        """The constraints `variable == expression` that a solver may substitute, each after those that it uses."""
        return [self.pyomo.x_from_v, self.pyomo.dxdt_disc_eq]

    def load(self, case: DiscretisedProblem) -> None:
        """Take a case's numbers and starting point. Fixed variables keep their values."""
        self.discretised, m = case, self.pyomo
        for name, table in {**case.tables, "day": dict(zip(m.t, case.mesh.nodes.tolist(), strict=True))}.items():
            m.component(name).store_values(table, check=False)
        for name, (variables, places) in self._places.items():
            for variable, value in zip(variables, case.start[name][places].tolist(), strict=True):
                if not variable.fixed:
                    variable.set_value(value, skip_validation=True)

    def at_nodes(self) -> tuple[Array, Array, Array]:
        """The present values of the DAE's variables, of its inputs and of the parameters, as a row for each node."""
        case, model, v, theta = self.discretised, self.model, self._values("v").T, self._theta()
        y = case.scales * np.exp(v, out=v, where=[name in model.dae.positive for name in model.dae.variables])
        parameters = np.exp(theta, out=theta, where=model.logarithmic[len(model.dae.states) :])
        controls = self._values("u").T * [*case.tables["control_scale"].values()]
        return y, model.inputs(controls, parameters)[case.mesh.node_elements], parameters[case.mesh.node_elements]

    def trajectory(self) -> Trajectory:
        """The model's present values on the problem's grid, by the collocation polynomials."""
        case, model, mesh, grid = self.discretised, self.model, self.discretised.mesh, self.discretised.problem.grid
        y, inputs, parameters = self.at_nodes()
        outputs = model.integrator.outputs(y, inputs)
        states = model.encode(y, parameters)[:, : len(model.dae.states)]
        errors = np.zeros(case.problem.steps.values.shape)
        for j, (pooled, deviates) in enumerate(zip(case.controls.values(), self._values("error"), strict=True)):
            errors[:, j] = pooled.errors(deviates)

        between, positive = mesh.means(grid, grid), model.positive_outputs
        outputs = (between @ np.log(outputs, out=outputs, where=positive))[1:]
        points = np.hstack([between @ states, self._theta()[mesh.element_at(grid)]])
        return Trajectory(points, errors, np.exp(outputs, out=outputs, where=positive))

    def _theta(self) -> Array:
        """(elements, parameters)."""
        theta = self._values("theta").T
        return np.where([parameter.drift for parameter in self.model.parameters], theta, theta[0])[
            self.discretised.stages
        ]

    def _values(self, name: str) -> Array:
        (variables, places), values = self._places[name], np.zeros(self.discretised.start[name].shape)
        values[places] = [variable.value for variable in variables]
        return values

    def _place_variables(self) -> dict[str, tuple[list[Any], tuple[Array, ...]]]:
        """For each component, its variables and their places in its matrix in `Case.start`."""
        m, model, sensors = self.pyomo, self.model, [sensor.name for sensor in self.model.instruments]
        firsts = {"v": model.dae.variables, "theta": model.parameter_names, "noise": model.dae.coordinates}
        firsts |= {"u": model.controls, "error": model.controls, "shown": (*sensors,), "begun": (*sensors,)}
        nodes, found = {t: node for node, t in enumerate(m.t)}, {}
        for name in self.discretised.start:
            rows, timed = {key: i for i, key in enumerate(firsts.get(name, m.deviate))}, name in ("v", "shown")
            indices = (index if isinstance(index, tuple) else (index, 0) for index in m.component(name))
            places = np.array([(rows[i], nodes[j] if timed else j) for i, j in indices], dtype=int).reshape(-1, 2)
            found[name] = list(m.component(name).values()), tuple(places.T)
        return found

    def _add_variables(self) -> None:
        m, dae, elements = self.pyomo, self.model.dae, len(self.discretised.mesh)
        add_elements(m, dae, elements, POINTS)
        add_variables(m, dae, m.t)
        m.day = pyo.Param(m.t, initialize=0.0, mutable=True)

    def _add_parameters(self) -> None:
        """`theta` is a parameter as a point has it. One that drifts has a value for each stage, and pays for steps."""
        m, stages = self.pyomo, self.discretised.stages.tolist()
        m.theta = pyo.Var(self.model.parameter_names, range(stages[-1] + 1), dense=False)
        m.parameter = pyo.Expression(self.model.parameter_names, m.elements)
        for parameter in self.model.parameters:
            thetas = [m.theta[parameter.name, stage] for stage in range(stages[-1] + 1 if parameter.drift else 1)]
            for stage in range(1, len(thetas)):
                std = m.walk[parameter.name] * pyo.sqrt(m.stage_days[stage])
                self.squares.append((thetas[stage] - thetas[stage - 1]) / std)
            physical = [pyo.exp(theta) for theta in thetas] if parameter.positive else thetas
            for k, stage in enumerate(stages):
                m.parameter[parameter.name, k] = physical[stage if parameter.drift else 0]

    def _add_controls(self) -> None:
        m, names = self.pyomo, self.model.controls
        m.u, m.error = pyo.Var(names, m.elements), pyo.Var(names, range(len(m.elements) + 1), dense=False)
        m.control, m.reported = pyo.Expression(names, m.elements), pyo.Constraint(names, m.elements)
        parts = defaultdict(list)
        for name, k, g in self.discretised.tables["control_part"]:
            parts[name, k].append(m.control_part[name, k, g] * pyo.exp(m.error_std[name, g] * m.error[name, g]))
        for (name, k), terms in parts.items():
            m.reported[name, k] = m.u[name, k] == sum(terms)
            m.control[name, k] = m.control_scale[name] * m.u[name, k]
        self.squares += [error for (_, group), error in m.error.items() if group]

    def _add_equations(self) -> None:
        m, model, dae = self.pyomo, self.model, self.model.dae
        wandering = [name for name, walk in zip(dae.coordinates, model.process_noise_std, strict=False) if walk]
        m.noise = pyo.Var(wandering, m.elements)
        self.squares += m.noise.values()
        m.balance = pyo.Constraint(dae.states, m.t)
        inputs = [model.bind(at(m.control, model.controls, k), self._parameters_in(k)) for k in m.elements]
        equations = add_equations(m, dae, m.t, model.integrator.output_names, lambda t: inputs[element_at(t)])
        jumps = self._state_jumps()
        for node, t in enumerate(m.t):
            self._add_balances(t, element_at(t), equations(t).rates, jumps, START_SLOPES[(node - 1) % POINTS])

    def _state_jumps(self) -> dict[tuple[str, int], Scalar]:
        """Give each state's jump at the start of each element, as a share of it if it is positive.

        As in the filter, the random walk moves the point. A state that has a stand-in follows to first order.
        """
        m, dae, stages = self.pyomo, self.model.dae, self.discretised.stages.tolist()
        steps = {(name, k): pyo.sqrt(m.width[k]) * m.walk[name] * noise for (name, k), noise in m.noise.items()}
        jumps = {(name, k): step for (name, k), step in steps.items() if name in dae.states}
        for (state, entry, k), gain in m.noise_gain.items():
            if entry in dae.coordinates:
                step = steps[entry, k]
            elif k and stages[k] != stages[k - 1]:
                step = m.theta[entry, stages[k]] - m.theta[entry, stages[k - 1]]
            else:
                continue
            jumps[state, k] = jumps.get((state, k), 0) + gain * step
        return jumps

    def _add_balances(
        self, t: float, k: int, rates: Values, jumps: dict[tuple[str, int], Scalar], start_slope: float
    ) -> None:
        m, dae = self.pyomo, self.model.dae
        for name in dae.states if t > 0 else ():
            slope = m.dxdt[name, t]
            if (name, k) in jumps:
                jump = start_slope * jumps[name, k]
                slope = slope + (jump * m.x[name, k] if name in dae.positive else jump / m.scale[name])
            m.balance[name, t] = slope - m.width[k] * rates[name] / m.scale[name] == 0

    def _add_readings(self) -> None:
        """`shown` is what a sensor would show at a node, in units of its typical noise. Readings weigh those values."""
        m, times, sensors = self.pyomo, list(self.pyomo.t), {sensor.name: sensor for sensor in self.model.instruments}
        m.shown, m.sensing = pyo.Var(list(sensors), m.t, dense=False), pyo.Constraint(list(sensors), m.t)
        m.begun, m.residual = pyo.Var(list(sensors)), pyo.Expression(range(len(self.discretised.tables["target"])))
        terms = defaultdict(list)
        for (i, name, node), weight in m.weight.items():
            terms[i].append(weight * (m.begun[name] if node == BEFORE else m.shown[name, times[node]]))
        for i, own in terms.items():
            m.residual[i] = LinearExpression(own) - m.target[i]
        for (name, t), shown in m.shown.items():
            parameters = self._parameters_in(element_at(t))
            level = sensors[name].read(at(m.output, sensors[name].outputs, t), parameters)
            m.sensing[name, t] = shown - level / m.unit[name] == 0
        self.squares += m.residual.values()

    def _add_prior(self) -> None:
        m, model = self.pyomo, self.model
        entries = [
            m.v[name, 0] + pyo.log(m.scale[name]) if name in model.dae.positive else m.value[name, 0]
            for name in model.dae.coordinates
        ]
        entries += [m.theta[name, 0] for name in model.parameter_names]
        entries += [*(m.error[name, 0] for name in model.controls), *m.begun.values()]
        m.deviate, m.prior = pyo.Var(range(len(entries))), pyo.Constraint(range(len(entries)))
        for i, entry in enumerate(entries):
            spread = LinearExpression([m.prior_factor[i, j] * m.deviate[j] for j in range(i + 1)])
            m.prior[i] = entry - spread - m.prior_mean[i] == 0
        self.squares += m.deviate.values()

    def _parameters_in(self, k: int) -> Values:
        return at(self.pyomo.parameter, self.model.parameter_names, k)
