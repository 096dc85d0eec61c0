"""Simultaneous training and prediction: the terms and the collocated DAE in one nonlinear program.

Training smooths the readings with the terms left free, fits the terms to that, and then solves for the weights and the
states at once. This follows Lueg et al. (2025, "A simultaneous approach for training neural differential-algebraic
systems of equations").
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyomo.environ as pyo

from adm1opt.arrays import Array, Float
from adm1opt.dae.backends import pyomo_ops
from adm1opt.dae.equations import NUMPY, Equations, Ops, Scalar, Values
from adm1opt.dae.terms import Term
from adm1opt.errors import SolverError
from adm1opt.estimators.collocation.bounds import Bounds, add_bounds
from adm1opt.estimators.collocation.discretised import DiscretisedProblem
from adm1opt.estimators.collocation.transcription import Transcription
from adm1opt.hybrid.fitting import fit_term
from adm1opt.nlp.ipopt import BuiltInSolver, solve_with_rescue
from adm1opt.nlp.program import update_substituted

# A solved problem: each output at the nodes of its mesh, and the last value of each parameter.
Solution = dict[str, Float[Array, "..."]]

_SMOOTHING_PASSES = 3  # Each takes the size of a term from the one before.
_SMOOTHED_STD = 0.2  # The error of a smoothed term's values, as a share of their spread.
# In a DAE of index 2, nothing settles some algebraic variables at the start. They are tied to the next node so weakly.
_START_WEIGHT = 1e-2
# The price of a slack falls by this exponent over a prediction, so that a term does not give way before it must.
_SLACK_DISCOUNT = 3.0
_SLACK_PRICE = 1e3


class JointProgram:
    """The transcriptions of several problems as one Pyomo model. They share the terms' weights and the parameters.

    Each term is an algebraic variable of the DAE. It is free until a constraint ties it to the term's value.

    Attributes:
        terms: the terms, with their latest weights.
        parts: the transcription of each problem.
    """

    def __init__(self, problems: Sequence[DiscretisedProblem], terms: Mapping[str, Term], bounds: Bounds) -> None:
        self.terms = dict(terms)
        self.parts = [Transcription(_free_terms(problem, terms)) for problem in problems]
        self._blocks = [part.pyomo for part in self.parts]
        self._definitions = [definition for part in self.parts for definition in part.definitions]
        self._positive = self.parts[0].model.dae.positive
        self._weights: dict[str, list[Scalar]] = {}
        self._costs: list[Scalar] = []
        self._pyomo = m = pyo.ConcreteModel("hybrid")
        m.shared = pyo.ConstraintList()
        for i, part in enumerate(self.parts):
            b = part.pyomo
            m.add_component(f"batch{i}", b)
            b.objective.deactivate()
            for name in terms:
                b.algebraic[name, :].deactivate()
            _add_bounds(part, bounds)
            for name in part.model.parameter_names if i else ():
                m.shared.add(b.theta[name, 0] == self._blocks[0].theta[name, 0])
            ties = [_START_WEIGHT * (b.v[name, 0] - b.v[name, b.t.at(2)]) for name in part.model.dae.algebraics]
            self._costs += [0.5 * residual**2 for residual in part.squares + ties]

    def pretrain(self, seed: int) -> None:
        """Give first weights to the terms that have none, by fitting them to the smoothed readings.

        In smoothing, such a term is a random walk that moves by about its own size over a batch.
        """
        new = [name for name, term in self.terms.items() if not term.weights]
        if not new:
            return
        size = self._pyomo.size = pyo.Param(range(len(self.parts)), new, initialize=1.0, mutable=True)
        steps = []
        for i, b in enumerate(self._blocks):
            duration = b.day[b.t.last()].value - b.day[0].value
            for name in new:
                for s, t in pairwise(b.t):
                    std = ((b.day[t].value - b.day[s].value) / duration) ** 0.5
                    steps.append((b.v[name, t] - b.v[name, s]) / (size[i, name] * std))
        solver = self._make_solver([0.5 * step**2 for step in steps] + self._add_weights(self.terms.keys() - new))
        linear = [name for name in new if name not in self._positive]  # The others are logarithms, and need no size.
        for _ in range(_SMOOTHING_PASSES if linear else 1):
            self._solve(solver, "smoothing the readings")
            solutions = self.get_solutions()
            for name in linear:
                rms = float(np.sqrt(np.mean(stack_columns(solutions, [name]) ** 2)))
                for i, b in enumerate(self._blocks):
                    size[i, name] = rms / b.scale[name].value + 1e-9
        for name in new:
            x = stack_columns(solutions, self.terms[name].inputs)
            y = stack_columns(solutions, [name])[:, 0]
            term = self.terms[name].with_ranges(x).begun(y, np.random.default_rng(seed))
            self.terms[name] = fit_term(term, x, y, _SMOOTHED_STD * (y.std() + 1e-3 * np.abs(y).max()))

    def train(self) -> int:
        """Solve for the weights and the states at once, and return IPOPT's number of iterations."""
        iterations = self._solve(self._make_solver(self._add_weights(self.terms)), "training")
        solutions = self.get_solutions()
        for name, term in self.terms.items():
            weights = [pyo.value(weight) for weight in self._weights[name]]
            self.terms[name] = term.with_weights(weights, stack_columns(solutions, term.inputs))
        return iterations

    def predict(self, horizons: Iterable[float], slack: bool) -> Solution:
        """Solve the only problem with the terms' weights fixed.

        Args:
            horizons: rising shares of the time, ending in 1. The solution over each is the guess for the next.
            slack: whether a term may give way to a bound.
        """
        b = self._blocks[0]
        mesh = self.parts[0].discretised.mesh
        # A slack holds for a whole element. With one for each point, the cheapest solution would chatter between them.
        b.up = pyo.Var(list(self.terms), b.elements, bounds=(0, None), initialize=0.0)
        b.down = pyo.Var(list(self.terms), b.elements, bounds=(0, None), initialize=0.0)
        if not slack:
            b.up.fix()
            b.down.fix()
        for name, term in self.terms.items():
            for t, k in zip(b.t, mesh.node_elements.tolist(), strict=True):
                self._tie(b, name, t, term.weights, b.up[name, k] - b.down[name, k])
        prices = (_SLACK_PRICE * mesh.widths * np.exp(-_SLACK_DISCOUNT * mesh.edges[1:])).tolist()
        solver = self._make_solver([prices[k] * (b.up[name, k] + b.down[name, k]) for name, k in b.up])
        for share in horizons:
            b.width.store_values(dict(enumerate((share * mesh.widths).tolist())))
            self._solve(solver, "prediction", "prediction")
        return self.get_solutions()[0]

    def get_solutions(self) -> list[Solution]:
        """Return the present values of each problem."""
        solutions = []
        for part in self.parts:
            y, inputs, parameters = part.get_node_values()
            dae = part.model.dae
            v = dict(zip(dae.variables + dae.inputs, np.hstack([y, inputs]).T, strict=True))
            outputs = {name: np.full(len(y), x, float) for name, x in dae.equations(v, NUMPY).outputs.items()}
            solutions.append(outputs | dict(zip(part.model.parameter_names, parameters[-1], strict=True)))
        return solutions

    def _add_weights(self, names: Iterable[str]) -> list[Scalar]:
        """Make the weights of some terms variables, unless they are already, and return the costs of their prior."""
        costs = []
        for name in sorted(names):
            term = self.terms[name]
            if name not in self._weights:
                # A weight without a prior may be of any size, so it is scaled by its first value.
                sizes = [1.0 if term.decay else abs(weight) or 1.0 for weight in term.weights]
                scaled = pyo.Var(range(len(sizes)), initialize=dict(enumerate(np.divide(term.weights, sizes).tolist())))
                self._pyomo.add_component(f"weights of {name}", scaled)
                self._weights[name] = [size * scaled[i] for i, size in enumerate(sizes)]
                for b in self._blocks:
                    for t in b.t:
                        self._tie(b, name, t, self._weights[name])
            costs += [0.5 * term.decay * weight**2 for weight in self._weights[name] if term.decay]
        return costs

    def _tie(self, b: Any, name: str, t: float, weights: Sequence[Scalar], slack: Scalar = 0) -> None:
        """Constrain a term's variable at one point of a block to the term's value there, and start it at that."""
        term = self.terms[name]
        value = term.value([b.output[key, t] for key in term.inputs], weights, pyomo_ops()) / b.scale[name]
        if name in self._positive:
            value = pyo.log(value)
        b.algebraic[name, t] = b.v[name, t] - value - slack == 0
        b.algebraic[name, t].activate()
        b.v[name, t].set_value(pyo.value(value), skip_validation=True)

    def _make_solver(self, costs: list[Scalar]) -> BuiltInSolver:
        """Return a solver for the problems' own objectives plus further costs."""
        self._pyomo.del_component("objective")
        self._pyomo.objective = pyo.Objective(expr=sum(self._costs + costs))
        return BuiltInSolver(self._pyomo, self._definitions)

    def _solve(self, solver: BuiltInSolver, stage: str, profile: str = "hybrid") -> int:
        """Run IPOPT, and return its number of iterations."""
        outcome = solve_with_rescue(solver, profile, {})[-1]
        if not outcome.converged:
            raise SolverError(
                f"IPOPT failed in {stage} ({outcome.status}).\n"
                "Check the equations, the bounds, the known starts and the stated noise."
            )
        update_substituted(self._definitions)
        return outcome.iterations


def stack_columns(solutions: Sequence[Solution], names: Sequence[str]) -> Float[Array, "rows names"]:
    """Return some outputs at the nodes of all solutions. Without names, there is one empty row."""
    columns = [np.concatenate([solution[name] for solution in solutions]) for name in names]
    return np.column_stack(columns) if columns else np.empty((1, 0))


def _free_terms(discretised: DiscretisedProblem, terms: Mapping[str, Term]) -> DiscretisedProblem:
    """Turn the inputs that terms give into algebraic variables and outputs. Their residuals are placeholders."""
    model = discretised.problem.model
    dae = model.dae
    positive = {name for name, term in terms.items() if getattr(term, "positive", False)}

    def equations(v: Values, ops: Ops) -> Equations:
        rates, residuals, outputs = dae.equations(v, ops)
        learned = {name: v[name] for name in terms}
        return Equations(rates, {**residuals, **learned}, {**outputs, **learned})

    floors = {**dict.fromkeys(terms, 1.0), **dae.floors}  # A term's floor is its usual size, which for a factor is 1.
    guesses = {name: floors[name] if name in positive else 0.0 for name in terms}
    freed = replace(
        dae,
        inputs=tuple(name for name in dae.inputs if name not in terms),
        equations=equations,
        algebraics={**dae.algebraics, **guesses},
        positive=dae.positive | positive,
        floors=floors,
    )
    guess = discretised.guess
    y = np.column_stack([guess.y, np.tile([*guesses.values()], (len(guess.y), 1))])
    problem = discretised.problem.replace(model=replace(model, dae=freed))
    return replace(discretised, problem=problem, guess=guess._replace(y=y))


def _add_bounds(part: Transcription, bounds: Bounds) -> None:
    """Add bounds. Those of a plain variable go on the variable, so that IPOPT never evaluates the DAE beyond them."""
    b = part.pyomo
    dae = part.model.dae
    direct = [name for name in bounds if name in dae.variables and name not in dae.positive]
    add_bounds(b, part.model, {name: pair for name, pair in bounds.items() if name not in direct})
    for name in direct:
        b.v[name, :].bounds = tuple(None if side is None else side / b.scale[name].value for side in bounds[name])
