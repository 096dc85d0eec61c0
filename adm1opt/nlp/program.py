"""A Pyomo model as the sparse CasADi functions that IPOPT calls."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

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

from adm1opt.arrays import Array
from adm1opt.errors import InputError
from adm1opt.nlp.tape import Shape, Tape, record, replay

_PLAIN = {float, int, np.float64}
# The active components that Pyomo's NL writer takes, without SOSConstraint, which IPOPT would ignore.
_SOLVABLE = {Block, Constraint, ExternalFunction, Objective, Port, Suffix}
_TRANSFORMATIONS = {"Arc": "network.expand_arcs", "Disjunct": "gdp.bigm", "Complementarity": "mpec.simple_nonlinear"}


@dataclass(frozen=True)
class _Entries:
    """A function for the nonzeros of a small matrix, and their rows and columns."""

    function: ca.Function
    i: list[int]
    j: list[int]

    @classmethod
    def of(cls, matrix: ca.SX, *arguments: ca.SX) -> Self:
        nonzeros = ca.vertcat(ca.SX(0, 1), *matrix.nonzeros())
        return cls(ca.Function("entries", arguments, [nonzeros]), *matrix.sparsity().get_triplet())


@dataclass(frozen=True)
class _Family:
    """Tapes of one shape. Each index array has a line per tape."""

    rows: Array  # into the objective, or the constraints
    variables: Array
    numbers: Array
    value: _Entries
    jacobian: _Entries
    hessian: _Entries

    def evaluate(self, entries: _Entries, x: ca.MX, p: ca.MX, *weights: ca.MX) -> ca.MX:
        """The entries of every tape, one tape after the other."""
        sources = [(x, self.variables), (p, self.numbers), *((w, self.rows) for w in weights)]
        arguments = [ca.reshape(source.nz[index.ravel().tolist()], *index.T.shape) for source, index in sources]
        return ca.vec(ca.densify(entries.function.map(len(self.rows))(*arguments)))


class Program:
    """The active objective and constraints of a model. Values, bounds and mutable parameters may change afterwards.

    `substitute` lists constraint components of the form `variable == expression`, each after those that it uses. Their
    variables are left out of the program, which more than halves the system that IPOPT factorises. If `frozen`,
    parameters and `fixed` variables keep their present values.

    Attributes:
        variables, parameters, constraints: the Pyomo objects behind `x`, `p` and `g`.
    """

    def __init__(self, model: Any, substitute: Sequence[Any] = (), frozen: bool = False) -> None:
        check_solvable(model)
        objectives = list(model.component_data_objects(Objective, active=True))
        if len(objectives) > 1:
            raise InputError(f"the Pyomo model may have one active objective, and has {len(objectives)}")
        self.objective = objectives[0] if objectives else None
        self.sense = int(objectives[0].sense) if objectives else 1
        defining = [row for component in substitute for row in component.values() if _defines(row)]
        definitions = {id(row.expr.args[0]): row.expr.args[1] for row in defining}
        groups = list(_groups(model, {id(row) for row in defining}))
        self.constraints = [row for group in groups for row in group]
        self.variables: list[Any] = []
        self.parameters: list[Any] = []
        self._positions: dict[int, int] = {}
        self.fixed: list[Any] = []
        self._frozen = frozen

        total = objectives[0].expr if objectives else 0.0
        terms = total.args if isinstance(total, SumExpression) else [total]
        costs = self._families([(record([term], definitions, frozen), [0]) for term in terms])
        numbering = iter(range(len(self.constraints)))
        tapes = (record([row.body for row in group], definitions, frozen) for group in groups)
        rows = self._families(
            [(tape, [next(numbering) for _ in group]) for tape, group in zip(tapes, groups, strict=True)]
        )
        for discrete in (v for v in self.variables if not (v.is_continuous() or v.fixed)):
            raise InputError(f"IPOPT solves for continuous variables only, and {discrete.name} is not one")
        self.functions = self._assemble(costs, rows)

    def numbers(self) -> list[float]:
        """The present values of `parameters`."""
        return [number.value if type(number) is ParamData else value(number) for number in self.parameters]

    def _families(self, tapes: list[tuple[Tape, list[int]]]) -> list[_Family]:
        alike = defaultdict(list)
        for tape, rows in tapes:
            trivial: tuple[Any, ...] = ()
            if self._frozen:
                # Like a writer of NL files, drop what a zero or a one makes void: it may have no derivative.
                self.fixed += [own for own in tape.numbers if isinstance(own, VarData)]
                tape.numbers[:] = [own if type(own) in _PLAIN else _evaluate(own) for own in tape.numbers]
                trivial = tuple(own if own in (0, 1) else None for own in tape.numbers)
            alike[tape.shape, trivial].append((tape, rows))
        return [self._family(shape, *zip(*members, strict=True)) for (shape, _), members in alike.items()]

    def _family(self, shape: Shape, tapes: Sequence[Tape], rows: Sequence[list[int]]) -> _Family:
        x = ca.SX.sym("x", len(tapes[0].variables))
        numbers, varying = [], []
        for column in zip(*(tape.numbers for tape in tapes), strict=True):
            plain = set(map(type, column)) <= _PLAIN
            if plain and len(set(column)) == 1:
                numbers.append(ca.SX(column[0]))
            else:
                numbers.append(ca.SX.sym("number"))
                varying.append((numbers[-1], self._number_positions(column, plain)))
        p = ca.vertcat(ca.SX(0, 1), *(symbol for symbol, _ in varying))
        result = ca.cse(replay(shape, ca.vertsplit(x), numbers))
        weights = ca.SX.sym("weights", result.numel())
        hessian = ca.triu(ca.hessian(ca.dot(weights, result), x)[0])
        return _Family(
            np.array(rows),
            np.array(
                [[self._position(variable, self.variables) for variable in tape.variables] for tape in tapes], dtype=int
            ),
            np.array([positions for _, positions in varying], dtype=int).reshape(-1, len(tapes)).T,
            _Entries.of(result, x, p),
            _Entries.of(ca.jacobian(result, x), x, p),
            _Entries.of(hessian, x, p, weights),
        )

    def _position(self, item: Any, among: list[Any]) -> int:
        position = self._positions.setdefault(id(item), len(among))
        if position == len(among):
            among.append(item)
        return position

    def _number_positions(self, column: Sequence[Any], plain: bool) -> list[int]:
        if not plain:
            return [self._position(number, self.parameters) for number in column]
        self.parameters += column
        return list(range(len(self.parameters) - len(column), len(self.parameters)))

    def _assemble(self, costs: list[_Family], rows: list[_Family]) -> dict[str, ca.Function]:
        n, m = len(self.variables), len(self.constraints)
        x, p = ca.MX.sym("x", n), ca.MX.sym("p", len(self.parameters))
        lam_f, lam_g = ca.MX.sym("lam_f"), ca.MX.sym("lam_g", m)

        def values(families: list[_Family], count: int) -> ca.MX:
            return ca.densify(_summed([(f.rows, 0 * f.rows, f.evaluate(f.value, x, p)) for f in families], count, 1))

        def jacobian(families: list[_Family], count: int) -> ca.MX:
            pieces = [
                (f.rows[:, f.jacobian.i], f.variables[:, f.jacobian.j], f.evaluate(f.jacobian, x, p)) for f in families
            ]
            return _summed(pieces, count, n)

        sense, curvature = self.sense, []
        for families, weights in ((costs, sense * lam_f), (rows, lam_g)):
            for f in families:
                i, j = f.variables[:, f.hessian.i], f.variables[:, f.hessian.j]
                curvature.append((np.minimum(i, j), np.maximum(i, j), f.evaluate(f.hessian, x, p, weights)))
        cost, g = sense * values(costs, 1), values(rows, m)
        return {
            "nlp": ca.Function("nlp", [x, p], [cost, g], ["x", "p"], ["f", "g"]),
            "grad_f": ca.Function("grad_f", [x, p], [cost, sense * ca.densify(jacobian(costs, 1).T)]),
            "jac_g": ca.Function("jac_g", [x, p], [g, jacobian(rows, m)]),
            "hess_lag": ca.Function("hess_lag", [x, p, lam_f, lam_g], [_summed(curvature, n, n)]),
        }


def _evaluate(number: Any) -> float:
    """Give the value of a parameter or a fixed variable."""
    if number is None:
        raise InputError("the Pyomo model uses an Expression that is empty")
    found = value(number, exception=False)
    if found is None or math.isnan(found):
        raise InputError(f"{number} is a parameter or is fixed, but has no value")
    return float(found)


def _summed(pieces: list[tuple[Array, Array, ca.MX]], height: int, width: int) -> ca.MX:
    """A sparse matrix from (rows, columns, entries). Entries in one place add up."""
    pieces = [piece for piece in pieces if piece[0].size]
    if not pieces:
        return ca.MX(height, width)
    keys = np.concatenate([(columns * height + rows).ravel() for rows, columns, _ in pieces])
    places, targets = np.unique(keys, return_inverse=True)
    starts = np.searchsorted(places, np.arange(width + 1) * height)
    adding = ca.DM(ca.Sparsity(len(places), len(keys), list(range(len(keys) + 1)), targets.tolist()), 1.0)
    sums = adding @ ca.vertcat(*(entries for _, _, entries in pieces))
    return ca.MX(ca.Sparsity(height, width, starts.tolist(), (places % height).tolist()), sums)


def check_solvable(model: Any) -> None:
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


def structure(model: Any, substitute: Sequence[Any]) -> list[Any]:
    """What a `Program` is made from. It holds for as long as this list has the very same objects."""
    check_solvable(model)
    rows = [row.expr for row in model.component_data_objects((Constraint, Objective), active=True)]
    return rows + [_defines(row) for component in substitute for row in component.values()]


def define(components: Sequence[Any]) -> None:
    """Give the variables that a `Program` would substitute the values of their expressions."""
    for row in (row for component in components for row in component.values() if _defines(row)):
        variable, expression = row.expr.args
        variable.set_value(expression(exception=False), skip_validation=True)


def _defines(row: Any) -> bool:
    """Whether a constraint still reads `variable == expression`, with nothing else asked of the variable."""
    variable = row.expr.args[0]
    free = isinstance(variable, VarData) and not variable.fixed and variable.bounds == (None, None)
    return bool(free and row.active and row.equality)


def share_terms(block: Any) -> None:
    """Say that a block's constraints have most of their terms in common, and so are best taped together."""
    block._shares_terms = True


def _groups(model: Any, skipped: set[int]) -> Iterator[list[Any]]:
    """The active constraints. Those of one block at one time share most of their terms, so they are taped together."""
    together = defaultdict(list)
    seen = set(skipped)  # A Reference lists constraints that another component holds too.
    for component in model.component_objects(Constraint, active=True):
        timed = component.is_indexed() and isinstance(list(component.index_set().subsets())[-1], ContinuousSet)
        block = component.parent_block()
        for index, row in component.items():
            if not row.active or id(row) in seen:
                continue
            seen.add(id(row))
            if timed:
                together[id(block), index[-1] if isinstance(index, tuple) else index].append(row)
            elif hasattr(block, "_shares_terms"):
                together[id(block), None].append(row)
            else:
                yield [row]
    yield from together.values()
