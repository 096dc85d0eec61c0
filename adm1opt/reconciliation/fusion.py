"""Fuse several methods' results, and move the fusion to the nearest state that the equations allow.

The methods' errors are correlated by an unknown amount, so they are fused by covariance intersection (Julier and
Uhlmann 1997, A non-divergent estimation algorithm in the presence of unknown correlations, Proc. American Control
Conference). The widening of their bands before that is a heuristic of our own, calibrated on twins.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from adm1opt.adm1da.gas_store import STORE_OUTPUTS
from adm1opt.adm1da.species import TITRATOR_OUTPUTS
from adm1opt.arrays import Array, Float
from adm1opt.dae.names import get_local_name
from adm1opt.digester.model import list_reported, list_tanks, points_from_table
from adm1opt.errors import SolverError
from adm1opt.inference.bands import make_result_table
from adm1opt.inference.estimate import Estimate
from adm1opt.inference.model import Controls, Model, Points
from adm1opt.reconciliation.comparison import TRACE, MethodResult, compute_floors, mark_logarithms, to_levels

_WEIGHT_ITERATIONS = 300
_SCATTER_FACTOR = 2.0  # Methods share much of their error, so their distance shows only a part of it.
_WIDENING = 1.25  # Intersection trusts whichever method is surest, and on short logs a band may be too narrow.
_FLOOR_SHARE = 0.1  # Here the floors only keep an exactly known quantity from an infinite weight.
# The projection's steps are damped on these scales, or else on that of 1. Of the strong ions only the difference acts.
_STEP_SCALES = {"S_an": 1e-2, "S_cat": 0.0, "temperature_c": 0.0, "fill": 0.0}
_STEP_LENGTHS = (0.3, 1.0)
_PROJECTIONS = 3
_MAX_ROWS = 256  # So many rows are projected at once, since each has a Jacobian.

Levels = Float[Array, "rows compared"]


class Intersection(NamedTuple):
    """A fusion, and each method's weight in it."""

    mean: Float[Array, "rows quantities"]
    std: Float[Array, "rows quantities"]
    weights: Float[Array, "methods rows"]


def intersect(means: Float[Array, "methods rows n"], stds: Float[Array, "methods rows n"]) -> Intersection:
    """Fuse estimates with diagonal covariances, by the weights that minimise the determinant in each row.

    That favours whichever method is surest, rightly or not. So each method's variance is first raised in step with its
    mean squared distance from the others.
    """
    scatter = _SCATTER_FACTOR * ((means[:, None] - means) ** 2).sum(axis=1) / max(len(means) - 1, 1)
    precisions = 1 / (stds**2 + scatter)
    weights = np.full(means.shape[:2], 1 / len(means))
    for _ in range(
        _WEIGHT_ITERATIONS
    ):  # The problem is concave on the simplex, like that of a mixture's weights in EM.
        weights = (weights[..., None] * precisions / _weigh(weights, precisions)).mean(axis=2)
    precision = _weigh(weights, precisions)
    return Intersection(_weigh(weights, precisions * means) / precision, precision**-0.5, weights)


def _weigh(weights: Float[Array, "methods rows"], values: Float[Array, "methods rows n"]) -> Float[Array, "rows n"]:
    return np.einsum("mr,mrn->rn", weights, values)


def fuse(
    results: Sequence[MethodResult], reference: Estimate, limit: float
) -> tuple[pd.DataFrame | None, pd.DataFrame]:
    """Fuse results that have every standard deviation, and the times of `reference`.

    Args:
        reference: an estimate of the right plant. It lends the parameters, on which few outputs depend.
        limit: the FOS/TAC that `alarm_probability` is about.

    Returns:
        The fused result table, or None if there are no results, and each method's weight by time.

    Raises:
        SolverError: if the equations allow no state near the fused one.
    """
    problem = reference.problem
    model = problem.model
    times = reference.times
    if not results:
        return None, pd.DataFrame(index=times)
    floors = _FLOOR_SHARE * compute_floors(results[0].levels)
    stds = _widen(np.array([result.std for result in results]))
    mean, std, weights = intersect(np.array([result.levels for result in results]), np.hypot(stds, floors))

    controls = problem.steps.values[np.searchsorted(problem.grid, problem.times) - 1]
    parameters = reference.parameter_paths.to_numpy()
    points = _weigh(weights, np.array([points_from_table(model, r.table, controls, parameters) for r in results]))
    chunks = [slice(first, first + _MAX_ROWS) for first in range(0, len(times), _MAX_ROWS)]
    outputs = np.vstack([_project(model, points[rows], controls[rows], mean[rows], std[rows]) for rows in chunks])
    if not np.isfinite(outputs).all():
        raise SolverError(f"{problem.source}: no state that the equations allow lies near the fused one")

    values = pd.DataFrame(outputs, times, list(model.output_names))
    level_std = pd.DataFrame(
        np.sqrt((std**2 - floors**2).clip(min=stds.min(axis=0) ** 2)), times, results[0].levels.columns
    )
    titrated = [name for name in model.output_names if get_local_name(name) in TITRATOR_OUTPUTS]
    of_store = [name for name in STORE_OUTPUTS if name in values]
    for names in (names for names in (titrated, of_store) if names):
        values[names], level_std[names], _ = _fuse_directly(results, reference, names)
    table = make_result_table(problem, values, level_std, limit).assign(causal=int(results[0].is_causal))
    return table, pd.DataFrame(weights.T, times, [result.name for result in results])


def _fuse_directly(results: Sequence[MethodResult], reference: Estimate, names: list[str]) -> Intersection:
    """Fuse some columns as they are, and not as the fused state would give them.

    Methods divide a titrator's reading between acids and offset in different ways, and a store's level between gas and
    warmth. If no result has these columns, those of the reference are used.
    """
    columns = [*names, *(f"{name}_std" for name in names)]
    tables = [result.table.reindex(columns=columns).to_numpy(dtype=float) for result in results]
    whole = [table for table in tables if np.isfinite(table).all() and (table[:, len(names) :] >= 0).all()]
    means, stds = np.split(np.array(whole or [reference.table[columns].to_numpy()]), 2, axis=2)
    return intersect(means, _widen(stds) + TRACE)


def _widen(stds: Float[Array, "methods rows n"]) -> Float[Array, "methods rows n"]:
    """Widen the bands of methods that are to be fused. A lone method keeps the bands that its own result shows."""
    return _WIDENING * stds if len(stds) > 1 else stds


@np.errstate(all="ignore")
def _project(model: Model, points: Points, controls: Controls, target: Levels, std: Levels) -> Float[Array, "rows _"]:
    """Return the outputs of the states whose levels come nearest to `target`, in standard deviations.

    Linearised at `points`, this is a ridge regression in each row, which has a closed form. It is repeated from its own
    result, and a row moves only if that brings it nearer.
    """
    states = model.layout.states
    names = list_reported(list_tanks(model))
    compared = [model.output_names.index(name) for name in names]
    scales = np.array([_STEP_SCALES.get(get_local_name(name), 1.0) for name in model.dae.coordinates])

    def evaluate(points: Points) -> tuple[Float[Array, "rows variables"], Float[Array, "rows outputs"], Levels]:
        y, parameters = model.decode(points, controls)
        outputs = model.integrator.outputs(y, model.inputs(controls, parameters))
        return y, outputs, (to_levels(outputs[:, compared], names) - target) / std

    y, outputs, residuals = evaluate(points)
    for _ in range(_PROJECTIONS):
        jacobian = model.output_jacobian(y, controls, model.get_parameters(points))[:, compared, states] * scales
        units = std * np.where(mark_logarithms(names), outputs[:, compared].clip(min=TRACE), 1)
        jacobian = np.nan_to_num(jacobian / units[..., None])
        gradient = jacobian.mT @ np.nan_to_num(residuals)[..., None]
        step = np.zeros_like(points)
        step[:, states] = -scales * np.linalg.solve(jacobian.mT @ jacobian + np.eye(len(scales)), gradient)[..., 0]
        for tried in [points + length * step for length in _STEP_LENGTHS]:
            evaluated = evaluate(tried)
            nearer = (evaluated[2] ** 2).sum(axis=1) < np.nan_to_num((residuals**2).sum(axis=1), nan=np.inf)
            for kept, new in zip((points, y, outputs, residuals), (tried, *evaluated), strict=True):
                kept[nearer] = new[nearer]
    return outputs
