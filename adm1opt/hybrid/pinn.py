"""A physics-informed neural network (PINN) for a `Hybrid` model: one network of time for each variable.

The method is that of Raissi, Perdikaris and Karniadakis (2019, J. Comput. Phys. 378). Unlike the estimator `PINN`, this
one needs no torch.
"""

from collections.abc import Mapping
from typing import Any

import casadi as ca
import numpy as np
import pandas as pd

from adm1opt.arguments import check_array, check_count, check_flag, check_mapping, check_type
from adm1opt.arrays import Array, Float
from adm1opt.dae.backends import casadi_ops
from adm1opt.dae.terms import Network, evaluate_terms
from adm1opt.errors import InputError, SolverError
from adm1opt.hybrid.batches import Batch
from adm1opt.hybrid.fitting import minimise
from adm1opt.hybrid.model import Hybrid
from adm1opt.runtime import single_threaded

# Each stage of training has a weight on the equations, and says whether the hidden layers stay fixed. The weight rises
# slowly, because a solution of zeros would satisfy the equations too.
_STAGES = ((1e-3, True), (1e-2, True), (1e-1, True), (1.0, True), (1.0, False))
_STEPS = 30  # In each stage.
_WEIGHT_DECAY = 1e-2
_MAX_MISFIT = 3.0  # In standard deviations, RMS.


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
    """Fit a network of time to each variable of a model, on a batch's readings and on the equations.

    The model's bounds are not held, and its terms are not trained.

    Args:
        model: the model. Its terms must have weights.
        batch: readings of its variables, with constant inputs.
        noise: the standard deviation of each variable that was read, in its unit.
        times: the times at which the variables are wanted. They may reach beyond the batch's end.
        points: the number of evenly spread times at which the equations must hold, about as closely as the readings.
        units: the number of tanh units in each network.
        physics: whether the equations count. Without them, these are plain networks.
        seed: the seed of the units' first places.

    Returns:
        The variables at those times.

    Raises:
        InputError: if the batch, the noise or the times do not fit the model, or a term is not trained.
        SolverError: if the networks miss the readings or the equations.
    """
    noise = check_mapping(noise, "noise")
    check_type(model, "model", Hybrid).check_batch(batch, noise)
    times = np.atleast_1d(check_array(times, "times"))
    if times.ndim != 1 or not len(times):
        raise InputError(f"times should be a vector of one or more times, but has the shape {times.shape}")
    points = check_count(points, "points", least=2)
    units = check_count(units, "units", least=2)
    physics = check_flag(physics, "physics")
    rng = np.random.default_rng(check_count(seed, "seed"))
    names = list(model.dae.variables)
    known = batch.table.reindex(columns=names)
    first = known.index[0]
    if set(model.inputs) - set(batch.inputs) or not (noise and set(noise) <= set(names) and times.min() >= first):
        raise InputError("a network of time needs constant inputs, readings of variables, and times from the start on")
    if not all(term.weights for term in model.learned.values()):
        raise InputError("a network of time needs a model whose terms are trained")
    known.loc[first, list(batch.start)] = list(batch.start.values())
    grid = np.linspace(first, max(times.max(), known.index[-1]), points)
    evaluate, defects = _trace_networks(model, batch, grid, units)
    sizes = known.abs().max().replace(0, np.nan).fillna(1.0).to_numpy()
    # The equations, and the known starts of unread variables, are held as closely as the best sensor reads.
    rel_std = min(std / sizes[names.index(name)] for name, std in noise.items())

    # The units lie evenly over the scaled time, and each is a few of their spacings wide.
    centres = np.linspace(-1.2, 1.2, units) + rng.normal(0, 0.1 / units, units)
    hidden = units / 7 * np.column_stack([-centres, np.ones(units)])
    weights = np.tile(np.append(hidden, np.zeros(units + 1)), (len(names), 1))
    with single_threaded():
        for strength, is_fixed in _STAGES:
            fixed = hidden.size if is_fixed else 0
            free = ca.MX.sym("free", weights[:, fixed:].size)
            w = ca.vec(ca.vertcat(ca.DM(weights[:, :fixed].T), ca.reshape(free, -1, len(names))))
            precision = known.notna() / [noise.get(name, rel_std * sizes[i]) for i, name in enumerate(names)]
            errors = evaluate(known.index.to_numpy()[None], w, sizes) - known.fillna(0).to_numpy().T
            equations = defects(grid[None], w, sizes) * (strength if physics else 0.0) / rel_std
            residuals = ca.veccat(precision.to_numpy().T * errors, equations, _WEIGHT_DECAY * w)
            best = minimise(free, residuals, weights[:, fixed:].ravel(), _STEPS)
            if best is None:
                break
            weights[:, fixed:] = best.x.reshape(len(names), -1)
            # The size of an unread variable is taken from its network, whose last layer makes up for the change.
            peaks = np.abs(evaluate(grid[None], weights.ravel(), sizes).full()).max(axis=1)
            growth = np.where(np.isin(names, list(noise)), 1.0, (peaks / sizes).clip(min=0.1))
            weights[:, hidden.size :] /= growth[:, None]
            sizes = sizes * growth
    if best is None or not 2 * best.cost < _MAX_MISFIT**2 * (known.count().sum() + (points if physics else 0)):
        raise SolverError("the networks miss the readings or the equations; check those and the noise, or add units")
    return pd.DataFrame(evaluate(times[None], weights.ravel(), sizes).full().T, pd.Index(times, name="time"), names)


def _trace_networks(model: Hybrid, batch: Batch, grid: Float[Array, "points"], units: int) -> list[ca.Function]:
    """Return functions for the variables, and for the defects of the equations over one step of the grid.

    Both take a row of times, all weights, and the variables' sizes. The defects are shares of those sizes.
    """
    dae = model.dae
    ops = casadi_ops()
    network = Network(("t",), ranges=((grid[0], grid[-1]),), hidden=(units,))
    t = ca.SX.sym("t")
    sizes = ca.SX.sym("size", len(dae.variables))
    weights = ca.SX.sym("weights", 3 * units + 1, len(dae.variables))
    y = [sizes[i] * network.value([t], ca.vertsplit(column), ops) for i, column in enumerate(ca.horzsplit(weights))]
    v = dict(zip(dae.variables, y, strict=True), **batch.inputs)
    rates, residuals, _ = dae.equations({**v, **evaluate_terms(dae, model.learned, v, ops)}, ops)
    balances = [(grid[1] - grid[0]) * (ca.jacobian(v[name], t) - rates[name]) for name in dae.states]
    results = ca.vertcat(*y), ca.vertcat(*balances, *residuals.values()) / sizes
    return [ca.Function("of_time", [t, ca.vec(weights), sizes], [result]) for result in results]
