"""An ensemble smoother with multiple data assimilation, for unknowns that have a standard normal prior.

The data are taken in over several rounds, each with a share of their weight (Emerick and Reynolds 2013, Comput. Geosci.
55). The misfit sets each share (Iglesias and Yang 2021, Inverse Problems 37), and the members are moved by a symmetric
square root (Bishop, Etherton and Majumdar 2001, Mon. Weather Rev. 129), which adds no noise of its own.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from adm1opt.arrays import Array, Float
from adm1opt.inference.robust import judge_outliers

Draws = Float[Array, "members unknowns"]
# It gives each draw's residuals in standard deviations, and whatever else is wanted of it. An impossible one has NaN.
Simulator = Callable[[Draws], tuple[Float[Array, "members data"], Float[Array, "members wanted"]]]

_MAX_BATCHES = 4
_LEAST_SPREAD = 1e-6  # A small ensemble has none in some directions.
_ENOUGH = 0.7  # Batches are drawn until this share of the members is possible.
_FEWEST = 0.04  # With a smaller share there is no ensemble.


class SmoothedEnsemble(NamedTuple):
    """An ensemble that has taken in some data.

    Attributes:
        before, after: what is wanted of each member.
        log_evidence: the logarithm of the data's density, but for a constant.
        log_occam: the part of it that is the price of moving and narrowing the prior, whatever the fit (MacKay 1992,
            Neural Comput. 4).
        residuals: each member's, after the data.
    """

    before: Float[Array, "members wanted"]
    after: Float[Array, "members wanted"]
    log_evidence: float
    log_occam: float
    residuals: Float[Array, "members data"]

    @property
    def mean_residuals(self) -> Float[Array, "data"]:
        """The mean of the members' residuals."""
        return self.residuals.mean(axis=0)


def smooth_ensemble(
    simulate: Simulator, unknowns: int, chances: Float[Array, "data"], members: int, rounds: int
) -> SmoothedEnsemble | None:
    """Draw possible members, and move them towards the data. Return None if too few are possible.

    Args:
        chances: that each datum is an outlier.
        rounds: the most rounds. Data that the members cannot fit in so many are taken in only in part.
    """
    draws, residuals, wanted = _draw_possible(simulate, unknowns, members)
    if len(draws) < max(_FEWEST * members, 2):
        return None
    before = wanted.copy()
    left = 1.0
    log_evidence = 0.0
    at_first = _measure_log_occam(draws)
    for done in range(rounds + 1):
        mean = residuals.mean(axis=0)
        log_odds, log_densities = judge_outliers(mean / np.sqrt(1 + residuals.var(axis=0)), chances)
        used = ~(log_odds > 0)
        share = left if done == rounds else min(used.sum() / np.median(np.sum(residuals[:, used] ** 2, axis=1)), left)
        scale = np.sqrt(share / (len(draws) - 1))
        axes, sizes, patterns = np.linalg.svd(scale * (residuals - mean)[:, used], full_matrices=False)
        seen = patterns @ mean[used]
        unexplained = mean[used] @ mean[used] - np.sum((sizes * seen) ** 2 / (1 + sizes**2))
        outliers = np.sum(log_densities[~used] + np.log(2 * np.pi) / 2)
        log_evidence += share * (outliers - unexplained / 2) - np.log1p(sizes**2).sum() / 2
        if done == rounds:
            break
        along = axes.T @ (draws - draws.mean(axis=0))
        moved = draws + (axes * ((1 + sizes**2) ** -0.5 - 1) - scale * seen * sizes / (1 + sizes**2)) @ along
        new = simulate(moved)
        possible = _find_possible(*new)  # The others stay where they were.
        draws[possible], residuals[possible], wanted[possible] = (part[possible] for part in (moved, *new))
        if (left := left - share) <= 0:
            break
    return SmoothedEnsemble(before, wanted, float(log_evidence), _measure_log_occam(draws) - at_first, residuals)


def _measure_log_occam(draws: Draws) -> float:
    """Return the logarithm of the prior's density over that of a Gaussian fitted to some draws, at their mean."""
    mean = draws.mean(axis=0)
    spreads = np.linalg.svd(draws - mean, compute_uv=False)[: len(draws) - 1] / np.sqrt(len(draws) - 1)
    return float(np.log(spreads.clip(min=_LEAST_SPREAD)).sum() - mean @ mean / 2)


def _draw_possible(simulate: Simulator, unknowns: int, members: int) -> list[Float[Array, "members _"]]:
    """Return possible draws from the prior, and what the simulator gives for them.

    Each batch has the prior's mean and covariance exactly (Pham 2001, Mon. Weather Rev. 129).
    """
    rng = np.random.default_rng(0)
    batches: list[list[Float[Array, "members _"]]] = []
    while len(batches) < _MAX_BATCHES and sum(len(batch[0]) for batch in batches) < _ENOUGH * members:
        axes, _, turn = np.linalg.svd(rng.normal(size=((members + 1) // 2, unknowns)), full_matrices=False)
        half = axes @ turn * np.sqrt(max(len(axes), unknowns))
        simulated = simulate(draws := np.vstack([half, -half]))
        batches.append([part[_find_possible(*simulated)] for part in (draws, *simulated)])
    return [np.vstack(parts)[:members] for parts in zip(*batches, strict=True)]


def _find_possible(*tables: Float[Array, "members _"]) -> Float[Array, "members"]:
    return np.isfinite(np.hstack(tables)).all(axis=1)
