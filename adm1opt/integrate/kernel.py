"""CasADi functions as machine code, called on whole batches of NumPy rows."""

import ctypes
from collections.abc import Callable
from functools import lru_cache, partial

import casadi as ca
import numpy as np

from adm1opt.arrays import Array
from adm1opt.integrate import simd as lanes
from adm1opt.integrate.build_cache import BuildError, library, warn_once

_BUSY = 100_000


def compile_function(function: ca.Function) -> ca.Function:
    """The function as machine code or, with a warning where that cannot be had, as it is."""
    try:
        return library(_recipe(function), partial(_code, function), partial(ca.external, function.name()))
    except BuildError as error:
        warn_once(
            f"adm1opt runs its models interpreted, which is ten or more times slower, because {error}. "
            'Install a compiler with: pip install "adm1opt[compiler]"'
        )
        return function


def compile_batched(function: ca.Function) -> Callable[[Array, Array], Array]:
    """`call` for a function of two arguments, with vector instructions where it can be compiled so."""
    sizes = function.nnz_in(0), function.nnz_in(1), function.nnz_out(0)
    recipe = f"{_recipe(function)} {lanes.VERSION}"
    try:
        run = library(recipe, lambda: lanes.widened(_code(function), sizes), ctypes.CDLL, lanes.flags()).run
    except BuildError as error:
        scalar = compile_function(function)
        if scalar is not function:
            warn_once(f"adm1opt runs without vector instructions, which is several times slower, because {error}.")
        return partial(call, scalar)
    run.argtypes, run.restype = (ctypes.c_ssize_t, *[ctypes.c_void_p] * 3), None

    def evaluate(first: Array, second: Array) -> Array:
        rows = len(first)
        first = np.ascontiguousarray(first, dtype=float).reshape(rows, sizes[0])
        second = np.ascontiguousarray(second, dtype=float).reshape(rows, sizes[1])
        result = np.empty((rows, sizes[2]))
        run(rows, first.ctypes.data, second.ctypes.data, result.ctypes.data)
        return result

    return evaluate


def compile_when_busy(function: ca.Function) -> Callable[[Array, Array], Array]:
    """As `batched`, but interpreted until it has had enough rows to pay for the compiler."""
    evaluate: Callable[[Array, Array], Array] = partial(call, function)
    rows = 0

    def counting(first: Array, second: Array) -> Array:
        nonlocal evaluate, rows
        if rows <= _BUSY < rows + len(first):
            evaluate = compile_batched(function)
        rows += len(first)
        return evaluate(first, second)

    return counting


def call(function: ca.Function, *arguments: Array) -> Array:
    """Evaluate a function with one dense result for each row of its equally long arguments."""
    rows = [np.ascontiguousarray(argument, dtype=float) for argument in arguments]
    result = np.empty((len(rows[0]), function.nnz_out(0)))
    if result.size:
        buffer, evaluate = _mapped(function, len(result)).buffer()
        for position, argument in enumerate(rows):
            if argument.size:
                buffer.set_arg(position, argument.data)
        buffer.set_res(0, result.data)
        evaluate()
    return result


@lru_cache(maxsize=1024)
def _mapped(function: ca.Function, count: int) -> ca.Function:
    return function.map(count)


def _recipe(function: ca.Function) -> str:
    return f"{function.serialize()} {ca.__version__}"


def _code(function: ca.Function) -> str:
    generator = ca.CodeGenerator("kernel")
    generator.add(function)
    return generator.dump()
