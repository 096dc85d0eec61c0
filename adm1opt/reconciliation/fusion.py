"""Covariance intersection, and the nearest state to its result that the equations allow."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from adm1opt.adm1da.species import TITRATOR_OUTPUTS
from adm1opt.arrays import Array
from adm1opt.digester.model import points_from_table
from adm1opt.errors import SolverError
from adm1opt.inference.estimate import Estimate, make_result_table
from adm1opt.inference.model import Model
from adm1opt.reconciliation.witness import COMPARED, MethodResult, as_levels, floors

_ROUNDS = 300
_DOUBT = 2.0  # methods share much of their error, so their distance shows only a part of it. Calibrated on twins
_CALIBRATION = 1.25  # on ten-day twins, each method's bands must be this much wider to hold 94% within 2σ
_TIGHTER = 0.1  # of the floors, which here only keep an exactly known quantity from an infinite weight
_SCALES = {"S_an": 1e-2, "S_cat": 0.0, "temperature_c": 0.0}  # only the ions' difference acts
_NUDGE, _DAMPING, _ITERATIONS, _CHUNK = 1e-6, 1.0, 3, 256


class Intersection(NamedTuple):
    """`mean` and `std` are (times, quantities), and `weights` (methods, times)."""

    mean: Array
    std: Array
    weights: Array


def intersect(means: Array, stds: Array) -> Intersection:
    """Of (methods, times, quantities), each method with a diagonal covariance.

    At each time the weights minimise the determinant. That favours whoever is surest, rightly or not, so each
    method's variance is first raised in step with its mean squared distance from the others.
    """
    scatter = _DOUBT * ((means[:, None] - means) ** 2).sum(axis=1) / max(len(means) - 1, 1)
    precisions, weights = 1 / (stds**2 + scatter), np.full(means.shape[:2], 1 / len(means))
    for _ in range(_ROUNDS):  # the fixed point of a concave problem on the simplex, as for a mixture's weights
        shares = weights[..., None] * precisions / np.einsum("mt,mtq->tq", weights, precisions)
        weights = shares.mean(axis=2)
    precision = np.einsum("mt,mtq->tq", weights, precisions)
    mean = np.einsum("mt,mtq->tq", weights, precisions * means) / precision
    return Intersection(mean, precision**-0.5, weights)


def fuse(
    witnesses: Sequence[MethodResult], reference: Estimate, limit: float
) -> tuple[pd.DataFrame | None, pd.DataFrame]:
    """The result table of witnesses that have a spread and the `reference`'s times, and their weights by time.

    `reference` is an estimate with the right plant. It lends the parameters, on which few outputs depend.
    """
    problem, model, times = reference.problem, reference.problem.model, reference.times
    if not witnesses:
        return None, pd.DataFrame(index=times)
    least = _TIGHTER * floors(witnesses[0].level)
    stds = _CALIBRATION * np.array([one.spread for one in witnesses])
    mean, std, weights = intersect(np.array([one.level for one in witnesses]), np.hypot(stds, least))
    flows = problem.steps.values[np.searchsorted(problem.grid, problem.times) - 1]
    own = np.array(
        [points_from_table(model, one.table, flows, reference.parameter_paths.to_numpy()) for one in witnesses]
    )
    points = np.einsum("mt,mtq->tq", weights, own)
    chunks = np.array_split(np.arange(len(times)), math.ceil(len(times) / _CHUNK))
    with np.errstate(all="ignore"):
        outputs = np.vstack([nearest_state(model, points[i], flows[i], mean[i], std[i]) for i in chunks])
    if not np.isfinite(outputs).all():
        raise SolverError(f"{problem.source}: no state that the equations allow lies near the fused one")
    values = pd.DataFrame(outputs, times, list(model.integrator.output_names))
    spread = pd.DataFrame(np.sqrt((std**2 - least**2).clip(min=stds.min(axis=0) ** 2)), times, COMPARED)
    if titrated := [name for name in TITRATOR_OUTPUTS if name in values]:
        values[titrated], spread[titrated] = _fuse_titrated(witnesses, reference, titrated)
    table = make_result_table(problem, values, spread, limit).assign(causal=int(witnesses[0].causal))
    return table, pd.DataFrame(weights.T, times, [one.name for one in witnesses])


def _fuse_titrated(witnesses: Sequence[MethodResult], reference: Estimate, names: list[str]) -> tuple[Array, Array]:
    """Return the means and standard deviations of what the titrator would show.

    Methods divide a reading between acids and offset in different ways, so the sum is fused, and not derived from
    the fused state. If no witness has these columns, the reference speaks for them.
    """
    columns = [*names, *(f"{name}_std" for name in names)]
    tables = [one.table.reindex(columns=columns).to_numpy(dtype=float) for one in witnesses]
    whole = [table for table in tables if np.isfinite(table).all() and (table[:, len(names) :] > 0).all()]
    means, stds = np.split(np.array(whole or [reference.table[columns].to_numpy()]), 2, axis=2)
    return intersect(means, _CALIBRATION * stds)[:2]


def nearest_state(model: Model, points: Array, flows: Array, target: Array, std: Array) -> Array:
    """The outputs of the states that come nearest to a `target` level, by Gauss–Newton from `points`."""
    size, chosen = len(model.dae.states), [model.integrator.output_names.index(name) for name in COMPARED]
    scales = [_SCALES.get(name, 1.0) for name in model.dae.coordinates]
    nudges = np.pad(_NUDGE * np.vstack([np.zeros(size), np.diag(scales)]), ((0, 0), (0, len(model.parameters))))

    def missed(tried: Array) -> tuple[Array, Array]:
        """(times, tries, ...): the outputs, and their distances from the target."""
        controls = np.repeat(flows, tried.shape[1], axis=0)
        y, parameters = model.decode(tried.reshape(len(controls), -1), controls)
        outputs = model.integrator.outputs(y, model.inputs(controls, parameters)).reshape(*tried.shape[:2], -1)
        return outputs, (as_levels(outputs[..., chosen]) - target[:, None]) / std[:, None]

    for _ in range(_ITERATIONS):
        away = np.nan_to_num(missed(points[:, None] + nudges)[1])
        slopes = (away[:, 1:] - away[:, :1]) / _NUDGE
        step = np.linalg.solve(slopes @ slopes.mT + _DAMPING * np.eye(size), -slopes @ away[:, 0, :, None])
        tried = points[:, None] + np.array([[0.0], [0.3], [1.0]]) * (step.mT @ nudges[1:]) / _NUDGE
        outputs, away = missed(tried)
        best = np.arange(len(points)), np.nan_to_num((away**2).sum(axis=2), nan=np.inf).argmin(axis=1)
        points = tried[best]
    return outputs[best]
