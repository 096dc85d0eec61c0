"""Fits to given values: least squares with CasADi's derivatives, a term's weights, and a formula for a term."""

import warnings
from itertools import combinations
from typing import TypeVar

import casadi as ca
import numpy as np
import pandas as pd
from scipy.optimize import OptimizeResult, least_squares

from adm1opt.arrays import Array, Float
from adm1opt.dae.backends import casadi_ops
from adm1opt.dae.terms import SHAPES, WITH_CONSTANT, Factor, Formula, Term
from adm1opt.errors import SolverError

AnyTerm = TypeVar("AnyTerm", bound=Term)

# Longer tables are thinned out to so many rows, which is enough for a term's few weights.
_MAX_FIT_ROWS = 600
_MAX_FORMULA_ROWS = 400
_MAX_PRODUCTS = 3
_MAX_CONSTANTS = 2  # In one product.
_CONSTANTS = np.geomspace(0.01, 3, 9)  # The values of K that are tried, as shares of an input's largest value.


def minimise(
    unknowns: ca.MX, residuals: ca.MX, start: Float[Array, "unknowns"], steps: int, tolerance: float = 1e-6
) -> OptimizeResult | None:
    """Minimise a sum of squares with SciPy. Return None if the residuals cannot be evaluated at the start."""
    function = ca.Function("residuals", [unknowns], [residuals])
    jacobian = ca.Function("slopes", [unknowns], [ca.jacobian(residuals, unknowns)])

    def evaluate(x: Float[Array, "unknowns"]) -> Float[Array, "residuals"]:
        try:
            return function(x).full().ravel()
        except RuntimeError:  # An integrator gave up, so SciPy should try a shorter step.
            return np.full(residuals.numel(), np.inf)

    if not np.isfinite(evaluate(start)).all():
        return None
    scale = np.abs(start).clip(min=1)
    return least_squares(evaluate, start, lambda x: jacobian(x).full(), x_scale=scale, ftol=tolerance, max_nfev=steps)


def fit_term(term: AnyTerm, x: Float[Array, "rows inputs"], y: Float[Array, "rows"], std: float) -> AnyTerm:
    """Fit a term that has first weights to the values `y` at the inputs `x`. Each value may be off by `std`."""
    inputs = ca.SX.sym("x", len(term.inputs))
    symbols = ca.SX.sym("weight", len(term.weights))
    value = term.value(ca.vertsplit(inputs), ca.vertsplit(symbols), casadi_ops())
    stride = len(y) // _MAX_FIT_ROWS + 1
    weights = ca.MX.sym("weights", len(term.weights))
    errors = ca.Function("term", [inputs, symbols], [value])(x[::stride].T, weights).T - y[::stride]
    best = minimise(weights, ca.vertcat(errors / std, term.decay**0.5 * weights), np.array(term.weights), 100, 1e-4)
    return term.with_weights(term.weights if best is None else best.x, x)


def find_formula(term: Term, table: pd.DataFrame, tolerance: float) -> Formula:
    """Return the formula with the fewest weights that is within a share `tolerance` of a term on a table's rows, RMS.

    Orthogonal matching pursuit (Pati, Rezaiifar and Krishnaprasad 1993, Asilomar Conference) picks products from a
    library of candidates. Their coefficients and constants are then refined together.
    """
    from sklearn.linear_model import orthogonal_mp

    table = table.iloc[:: len(table) // _MAX_FORMULA_ROWS + 1]
    x = table[list(term.inputs)].to_numpy()
    y = np.asarray(term(table))
    size = np.sqrt(np.mean(y**2))
    library = _build_library(table, term.inputs)
    errors = {}
    # The pursuit does not count weights, so it is run with ever more constants allowed in a product.
    for constants in range(_MAX_CONSTANTS + 1):
        products = [factors for factors in library if sum(K > 0 for *_, K in factors) <= constants]
        matrix = np.column_stack([library[factors] for factors in products])
        norms = np.linalg.norm(matrix, axis=0) + 1e-300
        count = min(_MAX_PRODUCTS, len(products))
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # An exact fit ends it early.
            path = orthogonal_mp(matrix / norms, y / size, n_nonzero_coefs=count, return_path=True)
        for coefficients in path.reshape(len(products), -1).T * size / norms:
            chosen = np.flatnonzero(coefficients)
            weights = [w for i in chosen for w in (coefficients[i], *(np.log(K) for *_, K in products[i] if K))]
            shapes = tuple(tuple(factor[:2] for factor in products[i]) for i in chosen)
            formula = fit_term(Formula(term.inputs, tuple(weights), products=shapes), x, y, size)
            errors[formula] = np.sqrt(np.mean((formula(table) - y) ** 2)) / size
    ranked = sorted(errors, key=errors.__getitem__)
    if close := [formula for formula in ranked if errors[formula] <= tolerance]:
        return min(close, key=lambda formula: len(formula.weights))
    raise SolverError(
        f"no formula is within {tolerance:.1%} of the term. The nearest, {ranked[0]}, is off by {errors[ranked[0]]:.1%}"
    )


def _build_library(table: pd.DataFrame, inputs: tuple[str, ...]) -> dict[tuple[Factor, ...], Float[Array, "rows"]]:
    """Return the values of each candidate product of up to two factors. An input that changes sign gets only powers."""
    factors: list[Factor] = []
    for name in inputs:
        low, high = table[name].agg(["min", "max"])
        powers = [shape for shape in SHAPES if shape not in WITH_CONSTANT and (low > 0 or shape != "root")]
        factors += [(shape, name, 0.0) for shape in powers]
        if high > 0 and low > -1e-3 * high:
            factors += [(shape, name, float(K)) for shape in WITH_CONSTANT for K in high * _CONSTANTS]
    columns = {(shape, name, K): SHAPES[shape][0](table[name].to_numpy(), K) for shape, name, K in factors}
    # Two factors of the same input are allowed only as a saturation times an inhibition, as in Haldane's law.
    pairs = [(a, b) for a, b in combinations(columns, 2) if a[1] != b[1] or (a[0], b[0]) == WITH_CONSTANT]
    return {
        (): np.ones(len(table)),
        **{(factor,): column for factor, column in columns.items()},
        **{(a, b): columns[a] * columns[b] for a, b in pairs},
    }
