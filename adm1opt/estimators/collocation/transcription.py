"""An estimation problem as a Pyomo.DAE model, discretised by Radau collocation.

This is the simultaneous approach of Biegler (2010, Nonlinear Programming, chapter 10), on Pyomo.DAE (Nicholson et al.
2018, Math. Program. Comput. 10).
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.core.expr import LinearExpression

from adm1opt.arrays import Array, Float, Int
from adm1opt.dae.equations import Scalar, Values
from adm1opt.estimators.collocation.discretised import BEFORE, DiscretisedProblem
from adm1opt.inference.layout import Trajectory, apply_log, apply_shift, undo_log
from adm1opt.inference.mesh import POINTS, START_SLOPES
from adm1opt.inference.model import Parameters
from adm1opt.inference.subgrid import SubgridPath, mark_subgrid
from adm1opt.integrate.integrator import Inputs, Variables
from adm1opt.nlp.components import add_elements, add_equations, add_variables, find_element, select_entries
from adm1opt.nlp.program import update_substituted

_HOLD_STD = 0.3  # Of a logarithm, or as a share of a variable's scale.


class Transcription:
    """The search for the most probable trajectory, as a Pyomo model. `docs/pyomo.md` lists its components.

    Time is normalised: element `k` runs from `t = k` to `k + 1`, and lasts `width[k]` days. Every number from the
    problem is a mutable `Param`, so another problem with the same keys can be loaded.

    Attributes:
        pyomo: the `ConcreteModel`.
        squares: standard normal quantities. Half the sum of their squares is the objective, the negative log posterior.
    """

    def __init__(self, discretised: DiscretisedProblem) -> None:
        self.discretised = discretised
        self.model = discretised.problem.model
        self.pyomo = m = pyo.ConcreteModel("collocation")
        self.squares: list[Scalar] = []
        for name, table in discretised.tables.items():
            m.add_component(name, pyo.Param(pyo.Any, mutable=True, within=pyo.Any))
            m.component(name).store_values(table, check=False)

        add_elements(m, self.model.dae, len(discretised.mesh), POINTS)
        add_variables(m, self.model.dae, m.t)
        m.day = pyo.Param(m.t, initialize=0.0, mutable=True)
        self._add_parameters(m)
        self._add_controls(m)
        self._add_balances(m)
        self._add_readings(m)
        self._add_prior(m)
        self._add_hold(m)
        m.objective = pyo.Objective(expr=sum(0.5 * term**2 for term in self.squares))
        self._places = self._place_variables(m)
        self.load(discretised)
        update_substituted(self.definitions)

    @property
    def definitions(self) -> list[Any]:
        """The constraints `variable == expression` that a solver may substitute, each after those that it uses."""
        return [self.pyomo.x_from_v, self.pyomo.dxdt_disc_eq]

    def load(self, discretised: DiscretisedProblem) -> None:
        """Take a problem's numbers and starting point. Fixed variables keep their values."""
        self.discretised = discretised
        days = dict(zip(self.pyomo.t, discretised.mesh.nodes.tolist(), strict=True))
        for name, table in {**discretised.tables, "day": days}.items():
            self.pyomo.component(name).store_values(table, check=False)
        for name, (variables, places) in self._places.items():
            for variable, value in zip(variables, discretised.start[name][places].tolist(), strict=True):
                if not variable.fixed:
                    variable.set_value(value, skip_validation=True)

    @contextmanager
    def hold_near_start(self) -> Iterator[None]:
        """Add a proximal term to the objective for a while. It holds the DAE's variables near their present values."""
        objective = self.pyomo.objective
        plain = objective.expr
        objective.expr = plain + sum(0.5 * ((v - v.value) / _HOLD_STD) ** 2 for v in self.pyomo.v.values())
        try:
            yield
        finally:
            objective.expr = plain

    def get_node_values(self) -> tuple[Variables, Inputs, Parameters]:
        """Return the present values of the DAE's variables, of its inputs and of the parameters, at each node."""
        model = self.model
        elements = self.discretised.mesh.node_elements
        y = self.discretised.scales * undo_log(self._get_values("v").T, model.positive_variables)
        parameters = undo_log(self._get_theta(), model.logarithmic[model.layout.parameters])
        controls = self._get_values("u").T * [*self.discretised.tables["control_scale"].values()]
        return y, model.inputs(controls, parameters)[elements], parameters[elements]

    def get_trajectory(self) -> Trajectory:
        """Return the model's present values on the problem's grid, by the collocation polynomials."""
        model = self.model
        mesh = self.discretised.mesh
        grid = self.discretised.problem.grid
        y, inputs, parameters = self.get_node_values()
        errors = np.zeros((len(grid) - 1, len(model.controls)))
        for j, deviates in enumerate(self._get_values("error")):
            errors[:, j] = self.discretised.controls[model.controls[j]].to_errors(deviates)
        to_grid = mesh.weigh_periods(grid, grid)
        states = to_grid @ model.encode(y, parameters)[:, model.layout.states]
        outputs = to_grid @ apply_log(model.integrator.outputs(y, inputs), model.positive_outputs)
        points = np.hstack([states, self._get_theta()[np.searchsorted(mesh.edges[1:-1], grid)]])
        trajectory = Trajectory(points, errors, undo_log(outputs[1:], model.positive_outputs))
        if model.subgrid:
            self._resolve_subgrid(trajectory, y[:-1:POINTS], parameters[1::POINTS])
        return trajectory

    def _resolve_subgrid(self, trajectory: Trajectory, starts: Variables, parameters: Parameters) -> None:
        """Put the course of the `subgrid` states and outputs within each element into a trajectory."""
        model = self.model
        states = np.flatnonzero(mark_subgrid(model, model.dae.states))
        jumps = self._get_values("noise") * self.discretised.steps[model.layout.states]
        begins = starts.copy()
        begins[:, states] = apply_shift(starts[:, states], jumps[states].T, model.positive_variables[states])
        fine = SubgridPath(self.discretised.problem, self.discretised.mesh, begins, parameters, trajectory.errors)
        y, outputs = fine.step_values
        trajectory.points[1:, states] = apply_log(y[:, states], model.positive_variables[states])
        np.copyto(trajectory.outputs, outputs, where=mark_subgrid(model, model.output_names))

    def _get_theta(self) -> Float[Array, "elements parameters"]:
        return np.take_along_axis(self._get_values("theta"), self.discretised.stages, axis=1).T

    def _get_values(self, name: str) -> Float[Array, "first second"]:
        variables, places = self._places[name]
        values = np.zeros(self.discretised.start[name].shape)
        values[places] = [variable.value for variable in variables]
        return values

    def _place_variables(self, m: Any) -> dict[str, tuple[list[Any], tuple[Int[Array, "variables"], ...]]]:
        """Return each `Var`'s members, and their places in its matrix in `DiscretisedProblem.start`."""
        model = self.model
        keys = {"v": model.dae.variables, "theta": model.parameter_names, "noise": model.dae.coordinates}
        keys |= dict.fromkeys(("u", "error"), model.controls) | dict.fromkeys(
            ("shown", "begun"), model.instrument_names
        )
        nodes = {t: node for node, t in enumerate(m.t)}
        found = {}
        for name in self.discretised.start:
            rows = {key: i for i, key in enumerate(keys.get(name, m.deviate))}
            indices = (index if isinstance(index, tuple) else (index, 0) for index in m.component(name))
            places = np.array([(rows[i], nodes[j] if name in ("v", "shown") else j) for i, j in indices], dtype=int)
            found[name] = list(m.component(name).values()), tuple(places.reshape(-1, 2).T)
        return found

    def _add_parameters(self, m: Any) -> None:
        """Add `theta`, each parameter as a point has it. One that drifts has a value for each stage."""
        model = self.model
        stages = self.discretised.stages.tolist()
        m.theta = pyo.Var(model.parameter_names, m.elements, dense=False)
        m.parameter = pyo.Expression(model.parameter_names, m.elements)
        thetas = [
            [m.theta[name, stage] for stage in row] for name, row in zip(model.parameter_names, stages, strict=True)
        ]
        for k in m.elements:
            before = [row[k - 1] for row in thetas]
            moved = model.advance_parameters(before, (m.width[k - 1] + m.width[k]) / 2) if k else {}
            for i, parameter in enumerate(model.parameters):
                theta = thetas[i][k]
                if k and theta is before[i]:
                    m.parameter[parameter.name, k] = m.parameter[parameter.name, k - 1].expr
                    continue
                m.parameter[parameter.name, k] = pyo.exp(theta) if parameter.positive else theta
                if k:
                    theta.setlb(parameter.least)
                    self.squares.append((theta - moved.get(i, before[i])) / m.walk[parameter.name, stages[i][k]])

    def _add_controls(self, m: Any) -> None:
        """Add each element's true controls, which are the reported ones times their lognormal errors."""
        names = self.model.controls
        m.u = pyo.Var(names, m.elements)
        m.error = pyo.Var(names, range(len(m.elements) + 1), dense=False)
        m.control = pyo.Expression(names, m.elements)
        m.reported = pyo.Constraint(names, m.elements)
        parts = defaultdict(list)
        for name, k, g in self.discretised.tables["control_part"]:
            parts[name, k].append(m.control_part[name, k, g] * pyo.exp(m.error_std[name, g] * m.error[name, g]))
        for (name, k), terms in parts.items():
            m.reported[name, k] = m.u[name, k] == sum(terms)
            m.control[name, k] = m.control_scale[name] * m.u[name, k]
        self.squares += [error for (_, group), error in m.error.items() if group]

    def _add_balances(self, m: Any) -> None:
        """Add the DAE. Process noise makes the states jump at the start of each element, which changes their slopes."""
        model = self.model
        dae = model.dae
        noisy = [name for name, std in zip(dae.coordinates, model.process_noise_std, strict=False) if std]
        m.noise = pyo.Var(noisy, m.elements)
        self.squares += m.noise.values()
        m.balance = pyo.Constraint(dae.states, m.t)
        inputs = [model.bind(select_entries(m.control, model.controls, k), self._get_parameters(k)) for k in m.elements]
        equations = add_equations(m, dae, m.t, model.output_names, lambda t: inputs[find_element(t)])
        jumps = self._make_jumps(m)
        for node, t in enumerate(m.t):
            k = find_element(t)
            rates = equations(t).rates
            for name in dae.states if node else ():
                slope = m.dxdt[name, t]
                if (name, k) in jumps:
                    jump = START_SLOPES[(node - 1) % POINTS] * jumps[name, k]
                    slope = slope + (jump * m.x[name, k] if name in dae.positive else jump / m.scale[name])
                if name in model.subgrid:
                    slope = slope - m.defect[name, node]
                m.balance[name, t] = slope - m.width[k] * rates[name] / m.scale[name] == 0

    def _make_jumps(self, m: Any) -> dict[tuple[str, int], Scalar]:
        """Return each state's jump at the start of each element, as a share of it if it is positive.

        As in the filter, the random walk moves the point. A state that has a stand-in follows to first order.
        """
        dae = self.model.dae
        stages = dict(zip(self.model.parameter_names, self.discretised.stages.tolist(), strict=True))
        steps = {(name, k): m.walk[name, k] * noise for (name, k), noise in m.noise.items()}
        jumps: dict[tuple[str, int], Scalar] = {}
        for (state, entry, k), gain in m.noise_gain.items():
            if entry in dae.coordinates:
                step = steps[entry, k]
            elif k and stages[entry][k] != stages[entry][k - 1]:
                step = m.theta[entry, stages[entry][k]] - m.theta[entry, stages[entry][k - 1]]
            else:
                continue
            jumps[state, k] = jumps.get((state, k), 0) + gain * step
        return jumps

    def _add_readings(self, m: Any) -> None:
        """Add the residuals. They weigh `shown`, what a sensor would read at a node in units of its typical noise."""
        sensors = dict(zip(self.model.instrument_names, self.model.instruments, strict=True))
        m.shown = pyo.Var(list(sensors), m.t, dense=False)
        m.sensing = pyo.Constraint(list(sensors), m.t)
        m.begun = pyo.Var(list(sensors))
        m.residual = pyo.Expression(range(len(self.discretised.tables["target"])))
        times = list(m.t)
        sums = defaultdict(list)
        for (i, name, node), weight in m.weight.items():
            sums[i].append(weight * (m.begun[name] if node == BEFORE else m.shown[name, times[node]]))
        for i, terms in sums.items():
            m.residual[i] = LinearExpression(terms) - m.target[i]
        for (name, t), scaled in m.shown.items():
            level = sensors[name].read(
                select_entries(m.output, [sensors[name].output], t), self._get_parameters(find_element(t))
            )
            m.sensing[name, t] = scaled - level / m.unit[name] == 0
        self.squares += m.residual.values()

    def _add_prior(self, m: Any) -> None:
        """Tie the first node to the initial belief, through standard normal `deviate`s and the belief's factor."""
        model = self.model
        entries = [
            m.v[name, 0] + pyo.log(m.scale[name]) if name in model.dae.positive else m.value[name, 0]
            for name in model.dae.coordinates
        ]
        entries += [m.theta[name, 0] for name in model.parameter_names]
        entries += [*(m.error[name, 0] for name in model.controls), *m.begun.values()]
        m.deviate = pyo.Var(range(len(entries)))
        m.prior = pyo.Constraint(range(len(entries)))
        for i, entry in enumerate(entries):
            spread = LinearExpression([m.prior_factor[i, j] * m.deviate[j] for j in range(i + 1)])
            m.prior[i] = entry - spread - m.prior_mean[i] == 0
        self.squares += m.deviate.values()

    def _add_hold(self, m: Any) -> None:
        """Hold some positive coordinates at the last node near their `held` logarithms."""
        end = m.t.last()
        self.squares += [(m.v[name, end] + pyo.log(m.scale[name]) - m.held[name]) / _HOLD_STD for name in m.held]

    def _get_parameters(self, k: int) -> Values:
        return select_entries(self.pyomo.parameter, self.model.parameter_names, k)
