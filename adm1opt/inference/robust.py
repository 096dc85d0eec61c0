"""An update that allows for outliers among its readings.

A reading is Gaussian about its prediction or, by a small chance, Cauchy with ten times that scale (Box and Tiao 1968,
A Bayesian approach to some outlier problems, Biometrika 55). Each is judged by what the prediction and the other
readings say of it, so readings that agree with each other through the model support each other.
"""

from typing import NamedTuple

import numpy as np

from adm1opt.arrays import Array, Bool, Float, Int
from adm1opt.inference.gaussian import Gaussian, Update, lower_solve

_OUTLIER_SCALE = 10.0
# An estimate is lost if the latest innovations of a sensor have this RMS. Each counts with this share, and an outlier
# only up to this size.
_LOST_SIGMAS = 5.0
_LOST_SHARE = 0.05
MAX_SIGMAS = 10.0


class RobustUpdate(NamedTuple):
    """An update with the readings that were `used`, and the `plain` one with all. `density` is that of all of them."""

    update: Update
    plain: Update
    used: Bool[Array, "readings"]
    density: float


def update_robustly(
    belief: Gaussian, rows: Int[Array, "n"], std: Float[Array, "n"], chances: Float[Array, "n"], held: Int[Array, "h"]
) -> RobustUpdate:
    """Condition on residuals being zero. One by one, leave out those that are more likely outliers than not.

    Args:
        rows, std, held: as for `Gaussian.condition`.
        chances: that each reading is an outlier.
    """
    used = np.ones(len(rows), bool)
    outliers = 0.0
    plain = update = belief.condition(rows, np.zeros(len(rows)), std, held)
    while chances[used].any():
        whitening = lower_solve(update.root, np.eye(used.sum()))
        precisions = np.linalg.norm(whitening, axis=0)
        sigmas = update.innovation @ whitening / precisions
        log_odds, log_densities = judge_outliers(sigmas, chances[used])
        if not log_odds[worst := log_odds.argmax()] > 0:
            break
        outliers += log_densities[worst] + np.log(precisions[worst])
        used[np.flatnonzero(used)[worst]] = False
        update = belief.condition(rows[used], np.zeros(used.sum()), std[used], held)
    return RobustUpdate(update, plain, used, update.density + outliers)


def judge_outliers(
    sigmas: Float[Array, "n"], chances: Float[Array, "n"]
) -> tuple[Float[Array, "n"], Float[Array, "n"]]:
    """Return the log odds that normalised residuals are outliers, and the log density of their being such outliers."""
    with np.errstate(divide="ignore"):
        log_densities = np.log(chances / (np.pi * _OUTLIER_SCALE * (1 + (sigmas / _OUTLIER_SCALE) ** 2)))
    return log_densities + (sigmas**2 + np.log(2 * np.pi)) / 2, log_densities


def update_misfit(
    misfit: Float[Array, "instruments"], sensors: Int[Array, "n"], squares: Float[Array, "n"], used: Bool[Array, "n"]
) -> Float[Array, "instruments"]:
    """Return each instrument's moving average of its squared normalised innovations, outliers included."""
    misfit = misfit.copy()
    misfit[sensors] += _LOST_SHARE * (np.where(used, squares, squares.clip(max=MAX_SIGMAS**2)) - misfit[sensors])
    return misfit


def is_lost(misfit: Float[Array, "instruments"]) -> bool:
    """Return whether an estimate has ceased to follow a sensor, and has no explanation for that."""
    return bool((misfit > _LOST_SIGMAS**2).any())
