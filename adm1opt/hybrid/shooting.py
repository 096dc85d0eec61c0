"""Sequential training: integrate each case with IDAS, and differentiate through that."""

from collections.abc import Mapping, Sequence
from typing import Any

import casadi as ca
import numpy as np
from scipy import sparse

from adm1opt.arrays import Array
from adm1opt.dae.backends import casadi_ops
from adm1opt.dae.terms import Term, evaluate_terms
from adm1opt.errors import InputError, SolverError
from adm1opt.estimators.collocation.discretised import DiscretisedProblem
from adm1opt.hybrid.fitting import minimised
from adm1opt.hybrid.joint import stacked

_STEPS, _SETTLED = 300, 1e-5
_QUIET = {"show_eval_warnings": False, "disable_internal_warnings": True, "max_num_steps": 5000}
_TIE = 1e3  # on the difference between two cases' parameters


class Shot:
    """A case from its first point and the weights. Bounds, random walks and the controls' errors play no part."""

    def __init__(self, case: DiscretisedProblem, terms: Mapping[str, Term]) -> None:
        self.case, model, dae, ops = case, case.problem.model, case.problem.model.dae, casadi_ops()
        weights = {name: ca.SX.sym("weight", len(term.weights)) for name, term in terms.items()}
        y, u, p = (ca.SX.sym("own", len(own)) for own in (dae.variables, model.controls, model.parameter_names))
        controls, parameters = _named(model.controls, u), _named(model.parameter_names, p)
        v = {name: own for name, own in model.bind(controls, parameters).items() if name not in terms}
        v |= _named(dae.variables, y * case.scales)
        v |= evaluate_terms(dae, terms, {name: ca.vertsplit(own) for name, own in weights.items()}, v, ops)
        rates, residuals, outputs = dae.equations(v, ops)
        outputs = {**outputs, **{name: v[name] for name in terms}}

        count, fixed = len(dae.states), ca.vertcat(p, *weights.values())
        right = _column(rates[name] for name in dae.states) / case.scales[:count]
        closing = _column(residuals[name] for name in dae.algebraics)
        self._solved = [i for i, name in enumerate(dae.variables) if name not in dae.coordinates]
        if ca.sprank(ca.jacobian(closing, y[count:, 0]).sparsity()) < len(dae.algebraics):
            raise InputError("the algebraic equations do not settle their variables (index 2); train it simultaneously")
        system = {"x": y[:count], "z": y[count:, 0], "p": fixed, "u": u, "ode": right, "alg": closing}
        nodes, tolerances = case.mesh.nodes, {"abstol": 1e-8, "reltol": 1e-8}
        self._integrate = ca.integrator("shot", "idas", system, nodes[0], nodes[1:].tolist(), _QUIET | tolerances)
        known = ca.vertcat(*(y[dae.variables.index(name)] for name in dae.coordinates), u, fixed)
        root = ca.Function("closing", [y[self._solved, 0], known], [closing])
        self._settle = ca.rootfinder("settle", "newton", root) if dae.algebraics else None
        shown = _column(sensor.read(outputs, parameters) for sensor in model.instruments)
        self.names = list(outputs)
        self._observe = ca.Function("observe", [y, u, fixed], [shown, _column(outputs.values())]).map(len(nodes))

    def point(self, deviates: Any) -> Any:
        prior = self.case.problem.prior
        return prior.mean + ca.DM(prior.factor) @ deviates

    def __call__(self, deviates: Any, weights: Any) -> tuple[Any, Any, Any]:
        """What the sensors show, the outputs and the DAE's variables, each as a column for each node."""
        case, model, dae = self.case, self.case.problem.model, self.case.problem.model.dae
        values = [
            ca.exp(x) if log else x
            for x, log in zip(ca.vertsplit(self.point(deviates)), model.logarithmic, strict=True)
        ]
        count, controls = len(dae.states), case.guess.controls[case.mesh.node_elements].T
        fixed, first = ca.vertcat(*values[count:], weights), {}
        for name, value in zip(dae.coordinates, values, strict=False):
            first[dae.variables.index(name)] = value / case.scales[dae.variables.index(name)]
        if self._settle:
            known = ca.vertcat(*first.values(), controls[:, 0], fixed)
            settled = self._settle((case.guess.y[0] / case.scales)[self._solved], known)
            first |= dict(zip(self._solved, ca.vertsplit(settled), strict=True))
        y = ca.vertcat(*(first[i] for i in range(len(first))))
        path = self._integrate(x0=y[:count], z0=y[count:, 0], p=fixed, u=ca.DM(controls[:, 1:]))
        y = ca.horzcat(y, ca.vertcat(path["xf"], path["zf"]))
        return *self._observe(y, ca.DM(controls), fixed), ca.diag(ca.DM(case.scales)) @ y

    def misses(self, shown: Any) -> Any:
        """The readings' residuals, in standard deviations."""
        tables, names = self.case.tables, [sensor.name for sensor in self.case.problem.model.instruments]
        entries = [
            (own / tables["unit"][name], i, node * len(names) + names.index(name))
            for (i, name, node), own in tables["weight"].items()
        ]
        values, *places = zip(*entries, strict=True)
        matrix = sparse.csc_matrix((values, places), (len(tables["target"]), shown.numel()))
        return ca.DM(matrix) @ ca.vec(shown) - np.array([*tables["target"].values()])


def shoot(
    cases: Sequence[DiscretisedProblem], terms: Mapping[str, Term]
) -> tuple[dict[str, Term], list[dict[str, Array]], Any]:
    """The trained terms, each case's outputs and parameters by node, and SciPy's result."""
    shots = [Shot(case, terms) for case in cases]
    starts = [np.array(term.weights) for term in terms.values()]
    decay = np.concatenate([np.full(len(term.weights), term.decay**0.5) for term in terms.values()])
    starts += [case.start["deviate"][: len(case.problem.prior.mean), 0] for case in cases]
    ends, count = np.cumsum([len(own) for own in starts]).tolist(), len(cases[0].problem.model.dae.states)
    edges = [0, *ends[len(terms) - 1 :]]

    def residuals(unknowns: Any) -> Any:
        weights, *deviates = ca.vertsplit(unknowns, edges)
        misses = [shot.misses(shot(own, weights)[0]) for shot, own in zip(shots, deviates, strict=True)]
        first, *others = (shot.point(own)[count:, 0] for shot, own in zip(shots, deviates, strict=True))
        return ca.vertcat(*misses, *deviates, decay * weights, *(_TIE * (own - first) for own in others))

    best = minimised(residuals, np.concatenate(starts), _STEPS, _SETTLED)
    if best is None or not best.success:
        cause = "the model cannot be integrated from its first weights" if best is None else "training did not settle"
        raise SolverError(f"{cause}; train it simultaneously")
    weights, *deviates = np.split(best.x, edges[1:-1])
    courses = []
    for shot, own in zip(shots, deviates, strict=True):
        model = shot.case.problem.model
        parameters = model.to_physical(shot.point(own).full().T)[0, count:]
        course = dict(zip(shot.names, shot(own, weights)[1].full(), strict=True))
        courses.append(course | dict(zip(model.parameter_names, parameters, strict=True)))
    parts = zip(terms.items(), np.split(weights, ends[: len(terms) - 1]), strict=True)
    return {name: term.trained(own, stacked(courses, term.inputs)) for (name, term), own in parts}, courses, best


def _named(names: Sequence[str], column: Any) -> dict[str, Any]:
    return dict(zip(names, ca.vertsplit(column), strict=True))


def _column(items: Any) -> Any:
    return ca.vertcat(ca.SX(0, 1), *items)
