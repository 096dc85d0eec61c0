"""How close estimates are to the truth."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from adm1opt.adm1da.analyses import CRITICAL_FOS_TAC
from adm1opt.adm1da.species import STATES
from adm1opt.arrays import Array
from adm1opt.errors import InputError

_VARYING = [name for name in STATES if name not in ("S_cat", "p_total")]
_STD = [f"{name}_std" for name in _VARYING]


def nrmse(table: pd.DataFrame, truth: pd.DataFrame, names: Sequence[str] = STATES) -> pd.Series:
    """Each state's RMSE over its true RMS, in percent, at the times of `table`."""
    true = truth.loc[table.index, list(names)]
    return 100 * ((table[list(names)] - true) ** 2).mean(skipna=False) ** 0.5 / ((true**2).mean() ** 0.5 + 1e-12)


def coverage(table: pd.DataFrame, truth: pd.DataFrame, sigmas: float) -> float:
    """The percentage of values within so many standard deviations, leaving out the all but constant states."""
    deviations = (table[_VARYING] - truth[_VARYING]).abs().to_numpy()
    return float(100 * np.mean(deviations <= sigmas * table[_STD].to_numpy()))


def ratio_error(table: pd.DataFrame, truth: pd.DataFrame) -> float:
    """The RMSE of FOS/TAC."""
    return float(((table["FOS_TAC"] - truth["VFA"] / truth["TAC"]) ** 2).mean() ** 0.5)


def alarms(table: pd.DataFrame, truth: pd.DataFrame, limit: float = CRITICAL_FOS_TAC) -> Array:
    """(2, 2): the count of rows by whether FOS/TAC was truly above the limit, and by whether it was said to be."""
    true, said = truth["VFA"] / truth["TAC"] > limit, table["FOS_TAC"] > limit
    return np.bincount(2 * true + said, minlength=4).reshape(2, 2)


def balanced_accuracy(counts: Array) -> float:
    """From a sum of `alarms`."""
    occurred = counts.sum(axis=1) > 0
    return float(np.mean(counts.diagonal()[occurred] / counts.sum(axis=1)[occurred]))


def score(runs: Iterable[tuple[pd.DataFrame, pd.DataFrame]]) -> dict[str, float]:
    """Figures for (result table, truth) pairs, each averaged over the pairs. All but the last two are in percent.

    Returns:
        overall, transient: the median state's `nrmse`, over all rows and over the 48 hours after each change of feed.
        S_ac, S_pro: the `nrmse` of those two.
        coverage, coverage_1sigma: the share of values within 2σ and 1σ, leaving out the all but constant states.
        fos_tac_rmse: absolute.
        alarm_accuracy: the balanced accuracy of FOS/TAC > 0.6, over all rows of all pairs.
    """
    figures, counts = [], np.zeros((2, 2), dtype=int)
    for table, whole in runs:
        truth = whole.loc[table.index[0] : table.index[-1]]
        table = table.reindex(truth.index, columns=[*STATES, "FOS_TAC", *_STD])
        if not np.isfinite(table[[*STATES, *_STD]]).all(axis=None):
            raise InputError("an estimate has holes, no standard deviations, or values that are not finite")
        errors, counts = nrmse(table, truth), counts + alarms(table, truth)
        figures.append(
            {
                "overall": errors.median(),
                "transient": nrmse(table[truth["transient"] == 1], truth).median(),
                **{acid: errors[acid] for acid in ("S_ac", "S_pro")},
                "coverage": coverage(table, truth, 2),
                "coverage_1sigma": coverage(table, truth, 1),
                "fos_tac_rmse": ratio_error(table, truth),
            }
        )
    means = {str(name): float(value) for name, value in pd.DataFrame(figures).mean().items()}
    return means | {"alarm_accuracy": balanced_accuracy(counts)}
