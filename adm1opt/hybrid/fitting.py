"""Least squares with CasADi's derivatives, and a term's fit to given values."""

from collections.abc import Callable
from typing import Any

import casadi as ca
import numpy as np
from scipy.optimize import least_squares

from adm1opt.arrays import Array
from adm1opt.dae.backends import casadi_ops
from adm1opt.dae.terms import Term

_MOST_ROWS = 600


def minimised(residuals: Callable[[Any], Any], start: Array, steps: int, settled: float = 1e-6) -> Any:
    """SciPy's result for the `residuals` of a CasADi column. None if they cannot be evaluated at the start."""
    unknowns = ca.MX.sym("unknowns", len(start))
    found = residuals(unknowns)
    values, slopes = (ca.Function("least", [unknowns], [own]) for own in (found, ca.jacobian(found, unknowns)))

    def evaluated(point: Array) -> Array:
        try:
            return values(point).full().ravel()
        except RuntimeError:  # an integrator gave up
            return np.full(found.numel(), np.inf)

    if not np.isfinite(evaluated(start)).all():
        return None
    sizes = np.abs(start).clip(min=1)
    return least_squares(evaluated, start, lambda x: slopes(x).full(), x_scale=sizes, ftol=settled, max_nfev=steps)


def function_of(term: Term) -> ca.Function:
    """From a column of inputs and one of weights."""
    x, weights = ca.SX.sym("x", len(term.inputs)), ca.SX.sym("weights", len(term.weights))
    return ca.Function("term", [x, weights], [term.value(ca.vertsplit(x), ca.vertsplit(weights), casadi_ops())])


def fitted(term: Term, x: Array, y: Array, tolerance: float, seed: int = 0) -> Term:
    """To the values `y` at (rows, inputs) `x`, each of which may be off by `tolerance`."""
    term = term if term.weights else term.within(x).begun(y, np.random.default_rng(seed))
    rows = slice(None, None, len(y) // _MOST_ROWS + 1)
    mapped = function_of(term).map(len(y[rows]))

    def residuals(weights: Any) -> Any:
        return ca.vertcat((mapped(x[rows].T, weights).T - y[rows]) / tolerance, term.decay**0.5 * weights)

    best = minimised(residuals, np.array(term.weights), 100, 1e-4)
    return term.trained(term.weights if best is None else best.x, x)
