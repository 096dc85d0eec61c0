"""CasADi functions as machine code, called on whole batches of NumPy rows."""

import ctypes
from collections.abc import Callable
from functools import lru_cache, partial

import casadi as ca
import numpy as np

from adm1opt.arrays import Array, Float
from adm1opt.integrate import simd
from adm1opt.integrate.build_cache import BuildError, load_library, warn_once
from adm1opt.integrate.splitting import split_function

_MAX_INTERPRETED_ROWS = 100_000  # Beyond so many rows, compiling a function pays for itself.
_MAX_MAPPED_ROWS = 256  # CasADi takes longer to map a function over many rows than to evaluate them.

_Rows = Float[Array, "rows _"]
Batched = Callable[[_Rows, _Rows], _Rows]


def compile_function(function: ca.Function) -> ca.Function:
    """Return the function as machine code. If it cannot be compiled, warn and return it as it is."""
    load = partial(ca.external, function.name())
    try:
        return load_library(_fingerprint(function), lambda: split_function(_generate_code(function)), load)
    except BuildError as error:
        warn_once(
            f"adm1opt runs its models interpreted, which is ten or more times slower, because {error}. "
            'Install a compiler with: pip install "adm1opt[compiler]"'
        )
        return function


def compile_batched(function: ca.Function) -> Batched:
    """Compile a function of two arguments and one result, for evaluation on each row of two arrays.

    The code uses vector instructions. If that fails, it warns and falls back on `compile_function`.
    """
    sizes = (function.nnz_in(0), function.nnz_in(1), function.nnz_out(0))
    key = f"{_fingerprint(function)} {simd.VERSION}"
    flags = simd.choose_flags()
    try:
        run = load_library(key, lambda: simd.vectorise(_generate_code(function), sizes), ctypes.CDLL, flags).run
    except BuildError as error:
        scalar = compile_function(function)
        if scalar is not function:
            warn_once(f"adm1opt runs without vector instructions, which is several times slower, because {error}.")
        return partial(call, scalar)
    run.argtypes = (ctypes.c_ssize_t, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
    run.restype = None

    def evaluate(first: _Rows, second: _Rows) -> _Rows:
        rows = len(first)
        first = np.ascontiguousarray(first, dtype=float).reshape(rows, sizes[0])
        second = np.ascontiguousarray(second, dtype=float).reshape(rows, sizes[1])
        result = np.empty((rows, sizes[2]))
        run(rows, first.ctypes.data, second.ctypes.data, result.ctypes.data)
        return result

    return evaluate


def compile_when_busy(function: ca.Function) -> Batched:
    """Return a function like that of `compile_batched`, which is interpreted until it has had many rows."""
    evaluate: Batched = partial(call, function)
    rows = 0

    def count_and_evaluate(first: _Rows, second: _Rows) -> _Rows:
        nonlocal evaluate, rows
        if rows <= _MAX_INTERPRETED_ROWS < rows + len(first):
            evaluate = compile_batched(function)
        rows += len(first)
        return evaluate(first, second)

    return count_and_evaluate


def call(function: ca.Function, *arguments: Float[Array, "rows ..."]) -> _Rows:
    """Evaluate a function with one dense result for each row of its equally long arguments."""
    rows = [np.ascontiguousarray(argument, dtype=float) for argument in arguments]
    result = np.empty((len(rows[0]), function.nnz_out(0)))
    for first in range(0, len(result) if result.size else 0, _MAX_MAPPED_ROWS):
        chunk = slice(first, first + _MAX_MAPPED_ROWS)
        buffer, evaluate = _map_rows(function, len(result[chunk])).buffer()
        for position, argument in enumerate(rows):
            if argument.size:
                buffer.set_arg(position, argument[chunk].data)
        buffer.set_res(0, result[chunk].data)
        evaluate()
    return result


@lru_cache(maxsize=1024)
def _map_rows(function: ca.Function, count: int) -> ca.Function:
    return function.map(count)


def _fingerprint(function: ca.Function) -> str:
    """Return a text that changes whenever the function's C code does, and is quicker to get."""
    return f"{function.serialize()} {ca.__version__}"


def _generate_code(function: ca.Function) -> str:
    generator = ca.CodeGenerator("kernel")
    generator.add(function)
    return generator.dump()
