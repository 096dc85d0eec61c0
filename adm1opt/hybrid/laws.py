"""From a learned term to a formula, by sparse regression over candidate products."""

import warnings
from itertools import combinations

import numpy as np
import pandas as pd
from sklearn.linear_model import orthogonal_mp

from adm1opt.dae.terms import SHAPES, WITH_CONSTANT, Formula, Shape, Term
from adm1opt.errors import SolverError
from adm1opt.hybrid.fitting import fitted

Factor = tuple[Shape, str, float]  # with its constant
_CONSTANTS = np.geomspace(0.01, 3, 9)  # times an input's largest value
_MOST_PRODUCTS, _MOST_ROWS = 3, 400


def sparsest(term: Term, table: pd.DataFrame, tolerance: float) -> Formula:
    """Matching pursuit picks the products, and their constants are then refined. Fewer weights are tried first."""
    table = table.iloc[:: len(table) // _MOST_ROWS + 1]
    x, y = table[list(term.inputs)].to_numpy(), np.asarray(term(table))
    columns = {own: SHAPES[own[0]][0](table[own[1]].to_numpy(), own[2]) for own in _factors(table, term)}
    pairs = [(a, b) for a, b in combinations(columns, 2) if a[1] != b[1] or {a[0], b[0]} == {*WITH_CONSTANT}]
    products: list[tuple[Factor, ...]] = [(), *((own,) for own in columns), *pairs]
    size, found = np.sqrt(np.mean(y**2)), []
    for most in range(3):
        allowed = [own for own in products if sum(shape in WITH_CONSTANT for shape, *_ in own) <= most]
        matrix = np.column_stack(
            [np.prod([0 * y + 1, *(columns[factor] for factor in own)], axis=0) for own in allowed]
        )
        norms = np.linalg.norm(matrix, axis=0) + 1e-300
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of an exact fit, which ends it early
            path = orthogonal_mp(
                matrix / norms, y / size, n_nonzero_coefs=min(_MOST_PRODUCTS, len(allowed)), return_path=True
            )
        for coefficients in path.reshape(len(allowed), -1).T * size / norms:
            chosen = [(coefficients[i], allowed[i]) for i in np.flatnonzero(coefficients)]
            formula = fitted(_formula(term.inputs, chosen), x, y, size)
            found.append((float(np.sqrt(np.mean((formula(table) - y) ** 2)) / size), formula))
    if not (close := [(len(own.weights), error, own) for error, own in found if error <= tolerance]):
        error, best = min(found, key=lambda pair: pair[0])
        raise SolverError(
            f"no formula is within {tolerance:.1%} of the term. The nearest, {best}, is off by {error:.1%}"
        )
    best = min(close, key=lambda row: row[:2])[2]
    assert isinstance(best, Formula)
    return best


def _factors(table: pd.DataFrame, term: Term) -> list[Factor]:
    """Only plain powers suit an input that changes its sign."""
    found: list[Factor] = []
    for name in term.inputs:
        low, high = table[name].min(), table[name].max()
        found += [(shape, name, 0.0) for shape in SHAPES if shape not in WITH_CONSTANT and (low > 0 or shape != "root")]
        if high > 0 and low > -1e-3 * high:
            found += [(shape, name, float(K)) for shape in SHAPES if shape in WITH_CONSTANT for K in high * _CONSTANTS]
    return found


def _formula(inputs: tuple[str, ...], chosen: list[tuple[float, tuple[Factor, ...]]]) -> Formula:
    weights = [own for c, product in chosen for own in (c, *(np.log(K) for _, _, K in product if K))]
    return Formula(inputs, tuple(weights), products=tuple(tuple(own[:2] for own in product) for _, product in chosen))
