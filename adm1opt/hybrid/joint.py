"""Simultaneous training: smooth with the terms free, fit them to that, then solve for weights and states at once."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyomo.environ as pyo

from adm1opt.arrays import Array
from adm1opt.dae.backends import pyomo_ops
from adm1opt.dae.equations import NUMPY, Equations, Ops, Scalar, Values
from adm1opt.dae.terms import Term
from adm1opt.errors import SolverError
from adm1opt.estimators.collocation.bounds import Bounds, add_bounds
from adm1opt.estimators.collocation.discretised import DiscretisedProblem
from adm1opt.estimators.collocation.transcription import Transcription
from adm1opt.hybrid.fitting import fitted
from adm1opt.nlp.ipopt import BuiltInSolver, SolveOutcome, solve_with_rescue
from adm1opt.nlp.program import update_substituted

_PASSES = 3  # of smoothing. Each takes a term's size from the last
_WANDER = 1.0  # how far a free term may wander over a batch, in units of its size
_TOLERANCE = 0.2  # of a smoothed term's values, in units of their spread
_TIE = 1e-2


def freed(case: DiscretisedProblem, terms: Mapping[str, Term]) -> DiscretisedProblem:
    """With each term a further algebraic variable, and an output. `Joint` says what holds those."""
    model, dae = case.problem.model, case.problem.model.dae
    positive = {name for name, term in terms.items() if getattr(term, "positive", False)}

    def equations(v: Values, ops: Ops) -> Equations:
        (rates, residuals, outputs), own = dae.equations(v, ops), {name: v[name] for name in terms}
        return Equations(rates, {**residuals, **own}, {**outputs, **own})

    floors = {**dict.fromkeys(terms, 1.0), **dae.floors}  # a term's usual size, which for a factor is 1
    first = {name: floors[name] * (name in positive) for name in terms}
    inputs = tuple(name for name in dae.inputs if name not in terms)
    wider = replace(
        dae,
        inputs=inputs,
        equations=equations,
        algebraics={**dae.algebraics, **first},
        positive=dae.positive | positive,
        floors=floors,
    )
    y = np.column_stack([case.guess.y, np.tile([*first.values()], (len(case.guess.y), 1))])
    problem = replace(case.problem, model=replace(model, dae=wider), trusted=True)
    return replace(case, problem=problem, guess=case.guess._replace(y=y))


class Joint:
    """The transcriptions of some cases as one Pyomo model. They share the terms' weights and the models' parameters."""

    def __init__(self, cases: Sequence[DiscretisedProblem], terms: Mapping[str, Term], bounds: Bounds) -> None:
        self.terms, self.pyomo = dict(terms), pyo.ConcreteModel("hybrid")
        self.parts = [Transcription(freed(case, terms)) for case in cases]
        self._weights: dict[str, list[Scalar]] = {}
        self.pyomo.alike, self.costs = pyo.ConstraintList(), list[Scalar]()
        for i, part in enumerate(self.parts):
            b, dae = part.pyomo, part.model.dae
            self.pyomo.add_component(f"batch{i}", b)
            b.objective.deactivate()
            for name in terms:
                b.algebraic[name, :].deactivate()
            _add_limits(b, part, bounds)
            for name in part.model.parameter_names if i else ():
                self.pyomo.alike.add(b.theta[name, 0] == self.parts[0].pyomo.theta[name, 0])
            # With an index of two, nothing else settles some of the algebraic variables at the start.
            ties = [_TIE * (b.v[name, 0] - b.v[name, b.t.at(2)]) for name in dae.algebraics]
            self.costs += [0.5 * own**2 for own in (*part.squares, *ties)]

    def pretrain(self, seed: int) -> None:
        """Give first weights to the terms that have none."""
        if not (new := [name for name, term in self.terms.items() if not term.weights]):
            return
        m, steps = self.pyomo, []
        m.size = pyo.Param(range(len(self.parts)), new, initialize=1.0, mutable=True)
        for j, b in enumerate(blocks := [part.pyomo for part in self.parts]):
            days = np.array([b.day[t].value for t in b.t])
            for name in new:
                path, widths = [b.v[name, t] for t in b.t], np.diff(days) / np.ptp(days)
                steps += [
                    (path[i + 1] - path[i]) / (m.size[j, name] * own**0.5) for i, own in enumerate(widths.tolist())
                ]
        solver = self.solver(
            [0.5 * (own / _WANDER) ** 2 for own in steps] + self._weighted(self.terms.keys() - set(new))
        )
        linear = [name for name in new if name not in self.parts[0].model.dae.positive]
        for _ in range(_PASSES if linear else 1):
            self.solve(solver, "smoothing the readings")
            for name in linear:
                size = float(np.sqrt(np.mean(stacked(self.courses(), [name]) ** 2)))
                for j, b in enumerate(blocks):
                    m.size[j, name] = size / b.scale[name].value + 1e-9
        for name in new:
            x, y = stacked(self.courses(), self.terms[name].inputs), stacked(self.courses(), [name])[:, 0]
            self.terms[name] = fitted(self.terms[name], x, y, _TOLERANCE * (y.std() + 1e-3 * np.abs(y).max()), seed)

    def train(self) -> SolveOutcome:
        outcome = self.solve(self.solver(self._weighted(self.terms)), "training")
        for name, term in self.terms.items():
            weights = [pyo.value(own) for own in self._weights[name]]
            self.terms[name] = term.trained(weights, stacked(self.courses(), term.inputs))
        return outcome

    def hold(self, b: Any, name: str, t: float, weights: Sequence[Scalar], slack: Scalar = 0) -> None:
        """Make a term's variable at a point what the term gives there."""
        term, ops = self.terms[name], pyomo_ops()
        said = term.value([b.output[own, t] for own in term.inputs], weights, ops) / b.scale[name]
        said = ops.log(said) if name in self.parts[0].model.dae.positive else said
        b.algebraic[name, t] = b.v[name, t] - said - slack == 0
        b.algebraic[name, t].activate()
        b.v[name, t].set_value(pyo.value(said), skip_validation=True)

    def courses(self) -> list[dict[str, Array]]:
        """For each case, every output by node, and the last parameters."""
        found = []
        for part in self.parts:
            (y, inputs, parameters), dae = part.get_node_values(), part.model.dae
            outputs = dae.equations(
                dict(zip(dae.variables + dae.inputs, np.hstack([y, inputs]).T, strict=True)), NUMPY
            )[2]
            last = dict(zip(part.model.parameter_names, parameters[-1], strict=True))
            found.append({name: own + 0 * y[:, 0] for name, own in outputs.items()} | last)
        return found

    def solver(self, costs: Sequence[Scalar]) -> BuiltInSolver:
        """With further `costs`."""
        self.pyomo.del_component("objective")
        self.pyomo.objective = pyo.Objective(expr=sum([*self.costs, *costs]))
        return BuiltInSolver(self.pyomo, self._definitions)

    def solve(self, solver: BuiltInSolver, stage: str, profile: str = "hybrid") -> SolveOutcome:
        if not (outcome := solve_with_rescue(solver, profile, {})[-1]).converged:
            raise SolverError(
                f"IPOPT failed in {stage} ({outcome.status}).\n"
                "Check the equations, the bounds, the known starts and the stated noise."
            )
        update_substituted(self._definitions)
        return outcome

    @property
    def _definitions(self) -> list[Any]:
        return [own for part in self.parts for own in part.definitions]

    def _weighted(self, names: Iterable[str]) -> list[Scalar]:
        """Tie terms to their weights, and give what those cost."""
        costs, m = [], self.pyomo
        for name in sorted(names):
            term = self.terms[name]
            if name not in self._weights:
                sizes = [1.0 if term.decay else abs(own) or 1.0 for own in term.weights]  # a constant may be any size
                scaled = pyo.Var(range(len(sizes)), initialize=dict(enumerate(np.divide(term.weights, sizes).tolist())))
                m.add_component(f"weights of {name}", scaled)
                self._weights[name] = [size * own for size, own in zip(sizes, scaled.values(), strict=True)]
                for b in (part.pyomo for part in self.parts):
                    for t in b.t:
                        self.hold(b, name, t, self._weights[name])
            costs += [0.5 * term.decay * own**2 for own in self._weights[name] if term.decay]
        return costs


def stacked(courses: Sequence[Values], names: Sequence[str]) -> Array:
    """(nodes of all courses, names)."""
    return np.array([np.concatenate([own[name] for own in courses]) for name in names] or np.empty((0, 1))).T


def _add_limits(b: Any, part: Transcription, bounds: Bounds) -> None:
    """A plain variable's bounds go on the variable, so that IPOPT never evaluates the equations beyond them."""
    dae = part.model.dae
    direct = [name for name in bounds if name in dae.variables and name not in dae.positive]
    add_bounds(b, part.model, {name: pair for name, pair in bounds.items() if name not in direct})
    for name in direct:
        for own in b.v[name, :]:
            own.bounds = tuple(None if side is None else side / b.scale[name].value for side in bounds[name])
