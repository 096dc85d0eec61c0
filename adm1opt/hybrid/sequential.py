"""Sequential training, or single shooting: integrate each problem with IDAS, and differentiate through that.

IDAS is part of SUNDIALS (Hindmarsh et al. 2005, ACM Trans. Math. Softw. 31). Bounds, process noise and the errors of
the controls play no part here.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import casadi as ca
import numpy as np
from scipy import sparse
from scipy.optimize import OptimizeResult

from adm1opt.dae.backends import casadi_ops
from adm1opt.dae.equations import Scalar
from adm1opt.dae.terms import Term, evaluate_terms
from adm1opt.errors import InputError, SolverError
from adm1opt.estimators.collocation.discretised import DiscretisedProblem
from adm1opt.hybrid.fitting import minimise
from adm1opt.hybrid.simultaneous import Solution, stack_columns

_MAX_STEPS = 300
_TOLERANCE = 1e-5
_SHARING_WEIGHT = 1e3  # It weighs the difference between two problems' parameters, which should be none.
_IDAS_OPTIONS = {
    "abstol": 1e-8,
    "reltol": 1e-8,
    "max_num_steps": 5000,
    "show_eval_warnings": False,
    "disable_internal_warnings": True,
}


class _Shot(NamedTuple):
    """One problem's integration, as CasADi expressions of the unknowns.

    Attributes:
        residuals: those of the readings, in standard deviations.
        theta: the parameters, as a point has them.
        solution: what becomes the `Solution`.
    """

    residuals: ca.MX
    theta: ca.MX
    solution: dict[str, ca.MX]


def train_by_shooting(
    problems: Sequence[DiscretisedProblem], terms: Mapping[str, Term]
) -> tuple[dict[str, Term], list[Solution], OptimizeResult]:
    """Fit the terms' weights, and each problem's first point in standard deviations of its prior.

    Returns:
        The trained terms, each problem's solution, and SciPy's result. The readings' residuals come first in that.
    """
    starts = [np.concatenate([term.weights for term in terms.values()])]
    starts += [part.start["deviate"][: len(part.problem.prior.mean), 0] for part in problems]
    edges = [0, *accumulate(map(len, starts))]
    unknowns = ca.MX.sym("unknowns", edges[-1])
    weights, *deviates = ca.vertsplit(unknowns, edges)
    shots = [_shoot(problem, terms, weights, start) for problem, start in zip(problems, deviates, strict=True)]
    residuals = ca.vertcat(
        *(shot.residuals for shot in shots),
        *deviates,
        np.array([term.decay**0.5 for term in terms.values() for _ in term.weights]) * weights,
        *(_SHARING_WEIGHT * (shot.theta - shots[0].theta) for shot in shots[1:]),
    )
    best = minimise(unknowns, residuals, np.concatenate(starts), _MAX_STEPS, _TOLERANCE)
    if best is None or not best.success:
        cause = "the model cannot be integrated from its first weights" if best is None else "training did not settle"
        raise SolverError(f"{cause}; train it simultaneously")
    solutions = []
    for shot in shots:
        values = ca.Function("solution", [unknowns], list(shot.solution.values())).call([best.x])
        solutions.append({name: x.full().squeeze() for name, x in zip(shot.solution, values, strict=True)})
    fitted = _split_weights(terms, best.x)
    trained = {
        name: term.with_weights(fitted[name], stack_columns(solutions, term.inputs)) for name, term in terms.items()
    }
    return trained, solutions, best


def _shoot(discretised: DiscretisedProblem, terms: Mapping[str, Term], weights: ca.MX, deviates: ca.MX) -> _Shot:
    """Integrate a problem from its first point through the nodes of its mesh."""
    model = discretised.problem.model
    dae = model.dae
    prior = discretised.problem.prior
    scales = discretised.scales
    nodes = discretised.mesh.nodes
    count = len(dae.states)

    # The DAE in symbols: y are the scaled variables, u the controls, p the parameters and w the weights.
    y = ca.SX.sym("y", len(dae.variables))
    u = ca.SX.sym("u", len(model.controls))
    p = ca.SX.sym("p", len(model.parameters))
    w = ca.SX.sym("w", weights.numel())
    parameters = _label(model.parameter_names, p)
    v = {name: x for name, x in model.bind(_label(model.controls, u), parameters).items() if name not in terms}
    v |= _label(dae.variables, y * scales)
    learned = evaluate_terms(dae, terms, v, casadi_ops(), _split_weights(terms, ca.vertsplit(w)))
    rates, residuals, outputs = dae.equations({**v, **learned}, casadi_ops())
    outputs = {**outputs, **learned}
    ode = ca.vcat([rates[name] for name in dae.states]) / scales[:count]
    alg = ca.SX(ca.vcat([residuals[name] for name in dae.algebraics]))
    if ca.sprank(ca.jacobian(alg, y[count:, 0]).sparsity()) < len(dae.algebraics):
        raise InputError("the algebraic equations do not settle their variables (index 2); train it simultaneously")
    system = {"x": y[:count], "z": y[count:, 0], "p": ca.vertcat(p, w), "u": u, "ode": ode, "alg": alg}
    shown = ca.vcat([sensor.read(outputs, parameters) for sensor in model.instruments])
    observe = ca.Function("observe", [y, u, system["p"]], [shown, ca.vcat([*outputs.values()])]).map(len(nodes))

    # The first point gives the coordinates, and the algebraic equations give the other variables.
    point = prior.mean + ca.DM(prior.factor) @ deviates
    physical = ca.vcat([ca.exp(point[i]) if log else point[i] for i, log in enumerate(model.logarithmic)])
    constants = ca.vertcat(physical[count:, 0], weights)
    controls = ca.DM(discretised.guess.controls[discretised.mesh.node_elements].T)
    given = [dae.variables.index(name) for name in dae.coordinates]
    first = ca.MX(ca.DM(discretised.guess.y[0] / scales))
    first[given] = physical[:count] / scales[given]
    if implied := [i for i in range(len(scales)) if i not in given]:
        closure = ca.Function("closure", [y[implied], ca.vertcat(y[given], u, p, w)], [alg])
        solve = ca.rootfinder("first", "newton", closure)
        first[implied] = solve(first[implied], ca.vertcat(first[given], controls[:, 0], constants))

    integrate = ca.integrator("shot", "idas", system, nodes[0], nodes[1:].tolist(), _IDAS_OPTIONS)
    path = integrate(x0=first[:count], z0=first[count:, 0], p=constants, u=controls[:, 1:])
    predicted, values = observe(ca.horzcat(first, ca.vertcat(path["xf"], path["zf"])), controls, constants)
    solution = _label(list(outputs), values) | _label(model.parameter_names, physical[count:, 0])
    return _Shot(_compute_residuals(discretised, predicted), point[count:, 0], solution)


def _compute_residuals(discretised: DiscretisedProblem, predicted: ca.MX) -> ca.MX:
    """Return the readings' residuals in standard deviations, from what each instrument would read at each node."""
    tables = discretised.tables
    names = discretised.problem.model.instrument_names
    matrix = sparse.dok_matrix((len(tables["target"]), predicted.numel()))
    for (i, name, node), weight in tables["weight"].items():
        matrix[i, node * len(names) + names.index(name)] = weight / tables["unit"][name]
    return ca.DM(matrix.tocsc()) @ ca.vec(predicted) - np.array([*tables["target"].values()])


def _split_weights(terms: Mapping[str, Term], weights: Scalar) -> dict[str, list[Scalar]]:
    """Return each term's part of a sequence that begins with the weights of all."""
    rest = iter(weights)
    return {name: [next(rest) for _ in term.weights] for name, term in terms.items()}


def _label(names: Sequence[str], rows: Scalar) -> dict[str, Scalar]:
    return dict(zip(names, ca.vertsplit(rows), strict=True))
