"""The observation matrix, which turns values at the nodes of a mesh into what readings measure.

Collocation, the PINN, the ensemble of pasts and the residuals all weigh readings onto their grids with it.
"""

from functools import cache

import numpy as np
from numpy.polynomial import Polynomial
from numpy.polynomial.polynomial import polyval
from scipy import sparse

from adm1opt.arrays import Array, Float

LINEAR = (0.0, 1.0)  # The nodes of an element on which values are interpolated linearly.


@cache
def lagrange_basis(nodes: tuple[float, ...]) -> list[Polynomial]:
    """Return the polynomials that are each 1 at one of the nodes and 0 at the others."""
    roots = [Polynomial.fromroots(np.delete(nodes, i)) for i in range(len(nodes))]
    return [polynomial / polynomial(node) for polynomial, node in zip(roots, nodes, strict=True)]


@cache
def _get_coefficients(nodes: tuple[float, ...]) -> tuple[Float[Array, "n n"], Float[Array, "n+1 n"]]:
    """Return the coefficients of the basis polynomials, and those of their integrals."""
    basis = lagrange_basis(nodes)
    return np.array([p.coef for p in basis]).T, np.array([p.integ().coef for p in basis]).T


def observation_matrix(
    edges: Float[Array, "edges"], start: Float[Array, "n"], end: Float[Array, "n"], nodes: tuple[float, ...] = LINEAR
) -> sparse.coo_array:
    """Return the weights that turn a piecewise polynomial's values at its nodes into its means over some periods.

    Args:
        edges: the times between the elements.
        start, end: the periods. One of no length gives the value at that time. The part of a period that lies outside
            the mesh adds nothing to its mean.
        nodes: where the values lie within each element, from 0 to 1. Neighbouring elements share the one at their edge.

    Returns:
        A matrix with a row for each period and a column for each node.
    """
    first = np.searchsorted(edges[1:-1], start, side="right")
    counts = (np.searchsorted(edges[1:-1], end) - first).clip(min=0) + 1
    period = np.repeat(np.arange(len(end)), counts)
    element = np.arange(len(period)) + (first - np.cumsum(counts) + counts)[period]
    width = np.diff(edges)[element]
    low = np.clip((start[period] - edges[element]) / width, 0, 1)
    high = np.clip((end[period] - edges[element]) / width, 0, 1)
    length = (end - start)[period]
    values, integrals = _get_coefficients(nodes)
    means = (polyval(high, integrals) - polyval(low, integrals)) * (width / np.where(length > 0, length, 1))
    weights = np.where(length > 0, means, polyval(high, values))
    degree = len(nodes) - 1
    places = np.tile(period, len(nodes)), (degree * element + np.arange(len(nodes))[:, None]).ravel()
    return sparse.coo_array((weights.ravel(), places), (len(end), degree * (len(edges) - 1) + 1))


def interpolate_rows(
    times: Float[Array, "n"], grid: Float[Array, "m"], table: Float[Array, "m k"]
) -> Float[Array, "n k"]:
    """Interpolate a table that has a row for each time of a grid linearly, at other times."""
    return observation_matrix(grid, times, times) @ table
