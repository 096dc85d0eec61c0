"""Pyomo expressions as tapes: their operations in postfix order, apart from the variables and numbers that they use.

A discretised model repeats a few sequences of operations hundreds of times. On tapes these repeats can be recognised,
so that each is turned into CasADi and differentiated only once.
"""

import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import casadi as ca
import pyomo.core.expr as expr

from adm1opt.errors import InputError

# A token is one of these two, or an operation's (name, arity), or the position of an earlier token that is used again.
_VARIABLE = "variable"
_NUMBER = "number"
Tokens = tuple[Any, ...]

# A node's kind is one of the above, one of these, or the name of its operation.
_NAMED = "named expression"
_FUNCTION = "function"
_INEQUALITY = "inequality"
_PENDING = "pending"  # an operation's (token, id), which waits on the stack until its arguments are recorded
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
    expr.InequalityExpression: _INEQUALITY,
}
# An operation that is not listed has the same name in CasADi.
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "sum": lambda *terms: sum(terms),
    "product": operator.mul,
    "division": operator.truediv,
    "negation": operator.neg,
    "abs": ca.fabs,
    "min": lambda *terms: reduce(ca.fmin, terms),
    "max": lambda *terms: reduce(ca.fmax, terms),
}
_kind_by_type: dict[type, str] = {tuple: _PENDING}


@dataclass(frozen=True)
class Tape:
    """A record of some expressions.

    Attributes:
        tokens: Their leaves and operations in postfix order.
        variables: The Pyomo variables, in the order of their first use.
        numbers: The constants and mutable parameters, once for each use.
    """

    tokens: Tokens
    variables: list[Any]
    numbers: list[Any]


def _classify(node: Any) -> str:
    """Return a node's kind, and remember it for all nodes of its type."""
    if not hasattr(node, "is_expression_type"):
        kind = _NUMBER
    elif not node.is_expression_type():
        kind = _VARIABLE if node.is_variable_type() else _NUMBER
    elif node.is_named_expression_type():
        kind = _NAMED
    else:
        kind = next((name for base, name in _KINDS.items() if isinstance(node, base)), "")
    if not kind:
        name = type(node).__name__
        raise InputError(f"the built-in IPOPT cannot evaluate Pyomo's {name}; choose an executable instead")
    _kind_by_type[type(node)] = kind
    return kind


def record(expressions: list[Any], definitions: Mapping[int, Any], frozen: bool) -> Tape:
    """Record expressions on one tape.

    Args:
        expressions: Pyomo expressions, which may share nodes.
        definitions: The expressions that replace some variables, by the variable's `id`.
        frozen: Whether a fixed variable counts as a number.
    """
    tokens: list[Any] = []
    variables = []
    numbers = []
    positions: dict[int, int] = {}
    # Expressions may nest too deeply for recursion. Most of a solve's Python time is spent in this loop.
    stack = expressions[::-1]
    while stack:
        node = stack.pop()
        kind = _kind_by_type.get(type(node)) or _classify(node)
        if kind is _PENDING:
            token, key = node
            positions[key] = len(tokens)
            tokens.append(token)
        elif kind is _NUMBER or (frozen and kind is _VARIABLE and node.fixed):
            numbers.append(node)
            tokens.append(_NUMBER)
        elif kind is _NAMED:
            stack.append(node.expr)
        elif (key := id(node)) in positions:
            tokens.append(positions[key])
        elif kind is not _VARIABLE:
            if kind is _FUNCTION:
                kind = node.getname()
            elif kind is _INEQUALITY:
                kind = "lt" if node.strict else "le"
            arguments = node.args
            stack.append(((kind, len(arguments)), key))
            stack += arguments[::-1]
        elif key in definitions:
            stack.append(definitions[key])
        else:
            variables.append(node)
            positions[key] = len(tokens)
            tokens.append(_VARIABLE)
    return Tape(tuple(tokens), variables, numbers)


def replay(tokens: Tokens, variables: Iterable[ca.SX], numbers: Iterable[ca.SX]) -> ca.SX:
    """Return a tape's expressions as a CasADi column in the given variables and numbers."""
    leaves = {_VARIABLE: iter(variables), _NUMBER: iter(numbers)}
    results: list[ca.SX] = []
    stack: list[ca.SX] = []
    for token in tokens:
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
