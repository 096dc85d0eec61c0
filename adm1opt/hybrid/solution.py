"""A PINN for a user's own model: a network of time for each variable, held to the readings and the equations."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import casadi as ca
import numpy as np
import pandas as pd

from adm1opt.arguments import check_array, check_count, check_flag, check_mapping, check_type
from adm1opt.arrays import Array
from adm1opt.dae.backends import casadi_ops
from adm1opt.dae.terms import Network, evaluate_terms
from adm1opt.errors import InputError, SolverError
from adm1opt.hybrid.batches import Batch
from adm1opt.hybrid.fitting import minimised
from adm1opt.hybrid.model import Hybrid
from adm1opt.runtime import single_threaded

_TIGHTENING = (1e-3, 1e-2, 1e-1, 1.0)  # tight physics from the start would be content with a course of zeros
_DECAY, _MOST_MISFIT, _STEPS = 1e-2, 3.0, 30


def network_of_time(
    model: Hybrid,
    batch: Batch,
    noise: Mapping[str, float],
    times: Any,
    *,
    points: int = 40,
    units: int = 30,
    physics: bool = True,
    seed: int = 0,
) -> pd.DataFrame:
    """The variables at `times`, which may reach beyond the batch. Bounds are not held, and terms are not trained.

    Args:
        points: the evenly spread times at which the equations must hold, about as closely as the readings.
        units: of each network.
        physics: without it, they are plain networks.
    """
    noise = check_mapping(noise, "noise")
    batch = check_type(model, "model", Hybrid).checked(batch, noise)
    names = list(model.dae.variables)
    times = np.atleast_1d(check_array(times, "times"))
    if times.ndim != 1 or not len(times):
        raise InputError(f"times should be a vector of one or more times, but has the shape {times.shape}")
    points = check_count(points, "points", least=2)
    units = check_count(units, "units", least=2)
    physics = check_flag(physics, "physics")
    check_count(seed, "seed")
    known, first = batch.table.reindex(columns=names), batch.table.index[0]
    if set(model.inputs) - set(batch.inputs) or not (noise and set(noise) <= set(names) and times.min() >= first):
        raise InputError("a network of time needs constant inputs, readings of variables, and times from the start on")
    if not all(term.weights for term in model.learned.values()):
        raise InputError("a network of time needs a model whose terms are trained")
    known.loc[first, list(batch.start)] = list(batch.start.values())
    grid = np.linspace(first, max(times.max(), known.index[-1]), points)
    course, defects = _functions(model, batch, grid, units)
    sizes = known.abs().max().replace(0, np.nan).fillna(1.0).to_numpy()
    share = min(std / sizes[names.index(name)] for name, std in noise.items())

    def residuals(sizes: Array, tightness: float, held: Array, free: Any) -> Any:
        weights = ca.vec(ca.vertcat(ca.DM(held.T), ca.reshape(free, -1, len(names))))
        heeded = known.notna() / [noise.get(name, share * size) for name, size in zip(names, sizes, strict=True)]
        misses = course.map(len(known))(known.index.to_numpy()[None], weights, sizes) - known.fillna(0).to_numpy().T
        open_ = defects.map(points)(grid[None], weights, sizes) * tightness / share
        return ca.vertcat(ca.vec(ca.DM(heeded.to_numpy().T) * misses), ca.vec(open_), _DECAY * weights)

    # Units lie evenly over the time, each a few of their spacings wide.
    centres, slope = (
        np.linspace(-1.2, 1.2, units) + np.random.default_rng(seed).normal(0, 0.1 / units, units),
        units / 7,
    )
    hidden = np.column_stack([-slope * centres, np.full(units, slope)])
    weights = np.tile(np.append(hidden, np.zeros(units + 1)), (len(names), 1))
    with single_threaded():
        for tightness, kept in [
            *((own, hidden.size) for own in _TIGHTENING),
            (1.0, 0),
        ]:  # the last layer alone, at first
            stage = partial(residuals, sizes, physics * tightness, weights[:, :kept])
            if (best := minimised(stage, weights[:, kept:].ravel(), _STEPS)) is None:
                break
            weights[:, kept:] = best.x.reshape(len(names), -1)
            reached = course.map(points)(grid[None], weights.ravel(), sizes).full()
            growth = np.where(np.isin(names, list(noise)), 1.0, (np.abs(reached).max(axis=1) / sizes).clip(min=0.1))
            weights[:, hidden.size :] /= growth[:, None]
            sizes = sizes * growth
    if best is None or not 2 * best.cost < _MOST_MISFIT**2 * (known.count().sum() + physics * points):
        raise SolverError("the networks miss the readings or the equations; check those and the noise, or add units")
    table = course.map(len(times))(times[None], weights.ravel(), sizes).full().T
    return pd.DataFrame(table, pd.Index(times, name="time"), names)


def _functions(model: Hybrid, batch: Batch, grid: Array, units: int) -> list[ca.Function]:
    """From a time, the weights and the variables' sizes: the variables, and what a step of the grid leaves open."""
    dae, ops, shape = model.dae, casadi_ops(), Network(("t",), ranges=((grid[0], grid[-1]),), hidden=(units,))
    t, sizes = ca.SX.sym("t"), ca.SX.sym("size", len(dae.variables))
    weights = ca.SX.sym("weights", 3 * units + 1, len(dae.variables))
    y = [sizes[i] * shape.value([t], ca.vertsplit(own), ops) for i, own in enumerate(ca.horzsplit(weights))]
    v = {**dict(zip(dae.variables, y, strict=True)), **batch.inputs}
    v |= evaluate_terms(dae, model.learned, {name: term.weights for name, term in model.learned.items()}, v, ops)
    rates, residuals, _ = dae.equations(v, ops)
    balances = [(grid[1] - grid[0]) * (ca.jacobian(v[name], t) - rates[name]) for name in dae.states]
    columns = ca.vertcat(*y), ca.vertcat(*balances, *residuals.values()) / sizes
    return [ca.Function("of_time", [t, ca.vec(weights), sizes], [own]) for own in columns]
