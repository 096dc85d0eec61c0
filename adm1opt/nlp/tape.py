"""Pyomo expressions as tapes: their shape in postfix order, apart from the variables and numbers that fill it.

A discretised model repeats a few shapes hundreds of times. Each shape is turned into CasADi and differentiated once.
"""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import casadi as ca
import pyomo.core.expr as expr

from adm1opt.errors import InputError

# A token is one of these, or an operation's (name, arity), or the position of an earlier result that is used again.
VARIABLE, NUMBER = "variable", "number"
_NAMED, _FUNCTION, _ORDER = "named", "function", "order"
Shape = tuple[Any, ...]

_KINDS = {
    expr.SumExpression: "sum",
    expr.ProductExpression: "product",
    expr.DivisionExpression: "division",
    expr.PowExpression: "power",
    expr.NegationExpression: "negation",
    expr.UnaryFunctionExpression: _FUNCTION,
    expr.Expr_ifExpression: "if_else",
    expr.numeric_expr.MinExpression: "min",
    expr.numeric_expr.MaxExpression: "max",
    expr.EqualityExpression: "eq",
    expr.InequalityExpression: _ORDER,
}
# Any other name is CasADi's own.
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "sum": lambda *terms: sum(terms),
    "product": operator.mul,
    "division": operator.truediv,
    "negation": operator.neg,
    "abs": ca.fabs,
    "min": lambda *terms: reduce(ca.fmin, terms),
    "max": lambda *terms: reduce(ca.fmax, terms),
}
_FINISHED = "finished"  # an operation's (token, id), which waits beneath its arguments
_kind_of_class: dict[type, str] = {tuple: _FINISHED}


@dataclass(frozen=True)
class Tape:
    """Some expressions. `numbers` holds constants and mutable parameters."""

    shape: Shape
    variables: list[Any]
    numbers: list[Any]


def _classify(node: Any) -> str:
    if not hasattr(node, "is_expression_type"):
        kind = NUMBER
    elif not node.is_expression_type():
        kind = VARIABLE if node.is_variable_type() else NUMBER
    elif node.is_named_expression_type():
        kind = _NAMED
    elif not (kind := next((name for base, name in _KINDS.items() if isinstance(node, base)), "")):
        raise InputError(
            f"the built-in IPOPT cannot evaluate Pyomo's {type(node).__name__}; choose an executable instead"
        )
    _kind_of_class[type(node)] = kind
    return kind


def record(roots: Sequence[Any], definitions: Mapping[int, Any], frozen: bool = False) -> Tape:
    """Tape `roots`. A variable whose `id` is in `definitions` is replaced by the expression there.

    If `frozen`, a fixed variable counts as a number.
    """
    shape: list[Any] = []
    variables: list[Any] = []
    numbers: list[Any] = []
    seen: dict[int, int] = {}
    # Without recursion, since expressions may nest deeply. Most of a solve's Python time is spent here.
    waiting, kinds, write = list(roots)[::-1], _kind_of_class, shape.append
    push, pop = waiting.append, waiting.pop
    while waiting:
        node = pop()
        kind = kinds.get(type(node)) or _classify(node)
        if kind is _FINISHED:
            seen[node[1]] = len(shape)
            write(node[0])
        elif kind is NUMBER or (frozen and kind is VARIABLE and node.fixed):
            numbers.append(node)
            write(NUMBER)
        elif kind is _NAMED:
            push(node.expr)
        elif (key := id(node)) in seen:
            write(seen[key])
        elif kind is not VARIABLE:
            name = node.getname() if kind is _FUNCTION else ("lt" if node.strict else "le") if kind is _ORDER else kind
            push(((name, len(arguments := node.args)), key))
            waiting += arguments[::-1]
        elif key in definitions:
            push(definitions[key])
        else:
            variables.append(node)
            seen[key] = len(shape)
            write(VARIABLE)
    return Tape(tuple(shape), variables, numbers)


def replay(shape: Shape, variables: Iterable[ca.SX], numbers: Iterable[ca.SX]) -> ca.SX:
    """The taped expressions as a CasADi column, filled with other variables and numbers."""
    leaves = {VARIABLE: iter(variables), NUMBER: iter(numbers)}
    results: list[ca.SX] = []
    stack: list[ca.SX] = []
    for token in shape:
        if isinstance(token, int):
            result = results[token]
        elif isinstance(token, str):
            result = next(leaves[token])
        else:
            name, arity = token
            arguments = [stack.pop() for _ in range(arity)]
            result = (_OPERATIONS.get(name) or getattr(ca, name))(*reversed(arguments))
        results.append(result)
        stack.append(result)
    return ca.densify(ca.vertcat(ca.SX(0, 1), *stack))
