"""A Pyomo model as the sparse CasADi functions that IPOPT calls.

The objective's terms and the constraints are recorded on tapes. Tapes with the same tokens form a family, which is
differentiated once and evaluated for all its members together. The families' entries are then summed into the
program's vectors and matrices. As in CasADi, `x` are the variables, `p` the parameters, `f` the objective and `g` the
constraints.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np
from pyomo.core import Block, Constraint, ExternalFunction, Objective, Suffix, value
from pyomo.core.base.block import BlockData
from pyomo.core.base.param import ParamData
from pyomo.core.base.var import VarData
from pyomo.core.expr import SumExpression
from pyomo.dae import ContinuousSet
from pyomo.network import Port
from pyomo.repn.util import categorize_valid_components

from adm1opt.arrays import Array, Int
from adm1opt.errors import InputError
from adm1opt.nlp.tape import Tape, record, replay

_CONSTANT_TYPES = {float, int, np.float64}
# The active components that Pyomo's NL writer takes, without SOSConstraint, which IPOPT would ignore.
_SOLVABLE = {Block, Constraint, ExternalFunction, Objective, Port, Suffix}
_TRANSFORMATIONS = {"Arc": "network.expand_arcs", "Disjunct": "gdp.bigm", "Complementarity": "mpec.simple_nonlinear"}

# The rows, columns and values of some entries of a sparse matrix.
_Triplets = tuple[Int[Array, "tapes entries"], Int[Array, "tapes entries"], ca.MX]


class _Nonzeros:
    """The nonzeros of a small symbolic matrix: a `function` for their values, their rows `i` and their columns `j`."""

    def __init__(self, matrix: ca.SX, *arguments: ca.SX) -> None:
        self.function = ca.Function("entries", arguments, [ca.vertcat(ca.SX(0, 1), *matrix.nonzeros())])
        self.i, self.j = matrix.sparsity().get_triplet()


@dataclass(frozen=True)
class _Family:
    """Tapes with the same tokens, which therefore share their derivatives.

    Attributes:
        rows: The positions of each tape's results in `f` or `g`.
        variables, numbers: The positions of its arguments in `x` and `p`.
        value, jacobian, hessian: One tape's results, their Jacobian, and the Hessian of their weighted sum.
    """

    rows: Int[Array, "tapes results"]
    variables: Int[Array, "tapes variables"]
    numbers: Int[Array, "tapes numbers"]
    value: _Nonzeros
    jacobian: _Nonzeros
    hessian: _Nonzeros

    def value_triplets(self, x: ca.MX, p: ca.MX) -> _Triplets:
        """Return the family's entries of the column `f` or `g`."""
        return self.rows, 0 * self.rows, self._evaluate(self.value, x, p)

    def jacobian_triplets(self, x: ca.MX, p: ca.MX) -> _Triplets:
        """Return its entries of that column's Jacobian."""
        return self.rows[:, self.jacobian.i], self.variables[:, self.jacobian.j], self._evaluate(self.jacobian, x, p)

    def hessian_triplets(self, x: ca.MX, p: ca.MX, multipliers: ca.MX) -> _Triplets:
        """Return its entries in the upper triangle of the Lagrangian's Hessian."""
        i = self.variables[:, self.hessian.i]
        j = self.variables[:, self.hessian.j]
        return np.minimum(i, j), np.maximum(i, j), self._evaluate(self.hessian, x, p, multipliers)

    def _evaluate(self, nonzeros: _Nonzeros, *vectors: ca.MX) -> ca.MX:
        """Return the nonzeros of one tape after the other, from `x`, `p` and perhaps the multipliers."""
        pairs = zip(vectors, (self.variables, self.numbers, self.rows), strict=False)
        arguments = [ca.reshape(vector.nz[index.ravel().tolist()], *index.T.shape) for vector, index in pairs]
        return ca.vec(ca.densify(nonzeros.function.map(len(self.rows))(*arguments)))


class Program:
    """The active objective and constraints of a model. Values, bounds and mutable parameters may change afterwards.

    Args:
        model: A Pyomo model or block.
        substitute: Constraint components of the form `variable == expression`, each after those that it uses. Their
            variables are left out of the program, which more than halves the system that IPOPT factorises.
        frozen: Whether parameters and fixed variables keep their present values.

    Attributes:
        variables, parameters, objective, constraints: The Pyomo objects behind `x`, `p`, `f` and `g`.
        sense: 1 if the objective is minimised and -1 if it is maximised. `f` is the objective times this.
        fixed: The fixed variables that a frozen program took as numbers.
        functions: CasADi's functions "nlp", "grad_f", "jac_g" and "hess_lag".

    Raises:
        InputError: The model is not a continuous nonlinear program with at most one objective.
    """

    def __init__(self, model: Any, substitute: Sequence[Any] = (), frozen: bool = False) -> None:
        _check_solvable(model)
        objectives = list(model.component_data_objects(Objective, active=True))
        if len(objectives) > 1:
            raise InputError(f"the Pyomo model may have one active objective, and has {len(objectives)}")
        self.objective = objectives[0] if objectives else None
        self.sense = int(objectives[0].sense) if objectives else 1
        cost = objectives[0].expr if objectives else 0.0
        defining_rows = _find_definitions(substitute)
        groups = list(_group_constraints(model, skipped=defining_rows))
        self.constraints = [row for group in groups for row in group]
        self.variables: list[Any] = []
        self.parameters: list[Any] = []
        self.fixed: list[Any] = []
        self._positions: dict[int, int] = {}
        self._definitions = {id(row.expr.args[0]): row.expr.args[1] for row in defining_rows}
        self._frozen = frozen

        terms = cost.args if isinstance(cost, SumExpression) else [cost]
        f = self._make_families(([term], [0]) for term in terms)
        numbering = itertools.count()
        g = self._make_families(([row.body for row in group], [next(numbering) for _ in group]) for group in groups)
        if discrete := [v.name for v in self.variables if not (v.is_continuous() or v.fixed)]:
            raise InputError(f"IPOPT solves for continuous variables only, and {discrete[0]} is not one")
        self.functions = self._assemble(f, g)

    def read_parameters(self) -> list[float]:
        """Read the present values of the `parameters`."""
        return [number.value if type(number) is ParamData else value(number) for number in self.parameters]

    def read_arguments(self) -> dict[str, list[float]]:
        """Read the start, the parameters and the bounds from the model as it now stands, under CasADi's names."""
        arguments = {"x0": [v.value or 0.0 for v in self.variables], "p": self.read_parameters()}
        for name, bounds in (
            ("x", [(v.value, v.value) if v.fixed else v.bounds for v in self.variables]),
            ("g", [row.to_bounded_expression(evaluate_bounds=True)[::2] for row in self.constraints]),
        ):
            arguments[f"lb{name}"] = [-np.inf if low is None else low for low, _ in bounds]
            arguments[f"ub{name}"] = [np.inf if high is None else high for _, high in bounds]
        return arguments

    def _make_families(self, groups: Iterable[tuple[list[Any], list[int]]]) -> list[_Family]:
        """Record each group of expressions, given with their rows, and sort the tapes into families."""
        families = defaultdict(list)
        for expressions, rows in groups:
            tape = record(expressions, self._definitions, self._frozen)
            trivial: tuple[Any, ...] = ()
            if self._frozen:
                self.fixed += [number for number in tape.numbers if isinstance(number, VarData)]
                tape.numbers[:] = [n if type(n) in _CONSTANT_TYPES else _read_value(n) for n in tape.numbers]
                # A family shares its zeros and ones. As in an NL file, they then drop terms that may lack a derivative.
                trivial = tuple(number if number in (0, 1) else None for number in tape.numbers)
            families[tape.tokens, trivial].append((tape, rows))
        return [self._differentiate(*zip(*members, strict=True)) for members in families.values()]

    def _differentiate(self, tapes: Sequence[Tape], rows: Sequence[list[int]]) -> _Family:
        """Return the family of these tapes. A constant that they all share is built in; other numbers go into `p`."""
        numbers = []
        positions = []
        for column in zip(*(tape.numbers for tape in tapes), strict=True):
            is_constant = set(map(type, column)) <= _CONSTANT_TYPES
            if is_constant and len(set(column)) == 1:
                numbers.append(ca.SX(column[0]))
                continue
            numbers.append(ca.SX.sym("number"))
            if is_constant:
                positions.append(list(range(len(self.parameters), len(self.parameters) + len(column))))
                self.parameters += column
            else:
                positions.append(self._register(column, self.parameters))
        x = ca.SX.sym("x", len(tapes[0].variables))
        p = ca.vertcat(ca.SX(0, 1), *(number for number in numbers if number.is_symbolic()))
        result = ca.cse(replay(tapes[0].tokens, ca.vertsplit(x), numbers))
        multipliers = ca.SX.sym("multipliers", result.numel())
        return _Family(
            np.array(rows),
            np.array([self._register(tape.variables, self.variables) for tape in tapes], dtype=int),
            np.array(positions, dtype=int).reshape(-1, len(tapes)).T,
            _Nonzeros(result, x, p),
            _Nonzeros(ca.jacobian(result, x), x, p),
            _Nonzeros(ca.triu(ca.hessian(ca.dot(multipliers, result), x)[0]), x, p, multipliers),
        )

    def _register(self, items: Sequence[Any], known: list[Any]) -> list[int]:
        """Return the positions of Pyomo objects in the list `known`, after appending those that are new."""
        for item in items:
            if id(item) not in self._positions:
                self._positions[id(item)] = len(known)
                known.append(item)
        return [self._positions[id(item)] for item in items]

    def _assemble(self, costs: list[_Family], constraints: list[_Family]) -> dict[str, ca.Function]:
        """Sum the families of the objective and of the constraints into the functions that IPOPT calls."""
        n = len(self.variables)
        m = len(self.constraints)
        x = ca.MX.sym("x", n)
        p = ca.MX.sym("p", len(self.parameters))
        lam_f = ca.MX.sym("lam_f")
        lam_g = ca.MX.sym("lam_g", m)

        f = self.sense * ca.densify(_sum_triplets([family.value_triplets(x, p) for family in costs], 1, 1))
        g = ca.densify(_sum_triplets([family.value_triplets(x, p) for family in constraints], m, 1))
        gradient = _sum_triplets([family.jacobian_triplets(x, p) for family in costs], 1, n)
        jacobian = _sum_triplets([family.jacobian_triplets(x, p) for family in constraints], m, n)
        hessian = [family.hessian_triplets(x, p, self.sense * lam_f) for family in costs]
        hessian += [family.hessian_triplets(x, p, lam_g) for family in constraints]
        return {
            "nlp": ca.Function("nlp", [x, p], [f, g], ["x", "p"], ["f", "g"]),
            "grad_f": ca.Function("grad_f", [x, p], [f, self.sense * ca.densify(gradient.T)]),
            "jac_g": ca.Function("jac_g", [x, p], [g, jacobian]),
            "hess_lag": ca.Function("hess_lag", [x, p, lam_f, lam_g], [_sum_triplets(hessian, n, n)]),
        }


def _read_value(number: Any) -> float:
    """Return the value of a parameter or a fixed variable."""
    if number is None:
        raise InputError("the Pyomo model uses an Expression that is empty")
    found = value(number, exception=False)
    if found is None or math.isnan(found):
        raise InputError(f"{number} is a parameter or is fixed, but has no value")
    return float(found)


def _sum_triplets(pieces: list[_Triplets], height: int, width: int) -> ca.MX:
    """Return a sparse matrix, in which the entries that fall in one place add up."""
    pieces = [piece for piece in pieces if piece[0].size]
    if not pieces:
        return ca.MX(height, width)
    flat = np.concatenate([(columns * height + rows).ravel() for rows, columns, _ in pieces])
    places, targets = np.unique(flat, return_inverse=True)
    summation = ca.DM(ca.Sparsity(len(places), len(flat), list(range(len(flat) + 1)), targets.tolist()), 1.0)
    column_starts = np.searchsorted(places, np.arange(width + 1) * height)
    sparsity = ca.Sparsity(height, width, column_starts.tolist(), (places % height).tolist())
    return ca.MX(sparsity, summation @ ca.vertcat(*(entries for _, _, entries in pieces)))


def _check_solvable(model: Any) -> None:
    """Refuse a model with an active component that is no part of a nonlinear program, as Pyomo's NL writer does."""
    if not isinstance(model, BlockData):
        raise InputError(f"IPOPT solves a Pyomo model or one block of it, not {type(model).__name__}")
    if not model.is_constructed():
        raise InputError("the Pyomo model is abstract; solve the result of its create_instance")
    if not model.active:
        raise InputError(f"{model.name} is deactivated, so there is nothing to solve")
    _, unknown = categorize_valid_components(model, active=True, valid=_SOLVABLE)
    if unknown:
        kind = min(unknown, key=lambda ctype: ctype.__name__)
        transformation = _TRANSFORMATIONS.get(kind.__name__)
        remedy = f'apply TransformationFactory("{transformation}") first, or ' if transformation else ""
        raise InputError(f"IPOPT cannot hold the active {kind.__name__} {unknown[kind][0].name}; {remedy}deactivate it")


def list_structure(model: Any, substitute: Sequence[Any]) -> list[Any]:
    """List the objects that a `Program` is made from. It stays valid while this list holds the very same objects."""
    _check_solvable(model)
    expressions = [row.expr for row in model.component_data_objects((Constraint, Objective), active=True)]
    return expressions + [_is_definition(row) for component in substitute for row in component.values()]


def update_substituted(components: Sequence[Any]) -> None:
    """Set the variables that a `Program` would substitute to the values of their expressions."""
    for row in _find_definitions(components):
        variable, expression = row.expr.args
        variable.set_value(expression(exception=False), skip_validation=True)


def _find_definitions(components: Sequence[Any]) -> list[Any]:
    return [row for component in components for row in component.values() if _is_definition(row)]


def _is_definition(row: Any) -> bool:
    """Tell whether a constraint still reads `variable == expression`, with nothing else asked of the variable."""
    variable = row.expr.args[0]
    is_free = isinstance(variable, VarData) and not variable.fixed and variable.bounds == (None, None)
    return bool(is_free and row.active and row.equality)


def mark_shared_terms(block: Any) -> None:
    """Mark a block whose constraints have most of their terms in common, so that they are recorded on one tape."""
    block._shares_terms = True


def _group_constraints(model: Any, skipped: list[Any]) -> Iterator[list[Any]]:
    """Yield the active constraints in groups for a tape each. Those of one block at one time share most terms."""
    groups = defaultdict(list)
    seen = set(map(id, skipped))  # A Reference lists constraints that another component holds too.
    for component in model.component_objects(Constraint, active=True):
        has_time = component.is_indexed() and isinstance(list(component.index_set().subsets())[-1], ContinuousSet)
        block = component.parent_block()
        for index, row in component.items():
            if not row.active or id(row) in seen:
                continue
            seen.add(id(row))
            if has_time:
                groups[id(block), index[-1] if isinstance(index, tuple) else index].append(row)
            elif hasattr(block, "_shares_terms"):
                groups[id(block), None].append(row)
            else:
                yield [row]
    yield from groups.values()
