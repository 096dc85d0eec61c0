"""How close estimates are to the truth."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from adm1opt.core.analyses import CRITICAL_FOS_TAC
from adm1opt.core.species import STATES
from adm1opt.errors import InputError

_VARYING = [name for name in STATES if name not in ("S_cat", "p_total")]


def nrmse(table: pd.DataFrame, truth: pd.DataFrame) -> pd.Series:
    """Each state's RMSE over its true RMS, in percent, at the times of `table`."""
    true = truth.loc[table.index, list(STATES)]
    return 100 * ((table[list(STATES)] - true) ** 2).mean(skipna=False) ** 0.5 / ((true**2).mean() ** 0.5 + 1e-12)


def score(runs: Iterable[tuple[pd.DataFrame, pd.DataFrame]]) -> dict[str, float]:
    """Figures for (result table, truth) pairs, each averaged over the pairs. All but the last two are in percent.

    Returns:
        overall, transient: the median state's `nrmse`, over all rows and over the 48 hours after each change of feed.
        S_ac, S_pro: the `nrmse` of those two.
        coverage, coverage_1sigma: the share of values within 2σ and 1σ, leaving out the all but constant states.
        fos_tac_rmse: absolute.
        alarm_accuracy: the balanced accuracy of FOS/TAC > 0.6, over all rows of all pairs.
    """
    figures, alarms = [], []
    for table, whole in runs:
        truth = whole.loc[table.index[0] : table.index[-1]]
        table = table.reindex(truth.index, columns=[*STATES, "FOS_TAC", *(f"{name}_std" for name in _VARYING)])
        deviations = (table[_VARYING] - truth[_VARYING]).abs().to_numpy()
        std = table[[f"{name}_std" for name in _VARYING]].to_numpy()
        if not (np.isfinite(std).all() and np.isfinite(table[list(STATES)]).all(axis=None)):
            raise InputError("an estimate has holes, no standard deviations, or values that are not finite")
        errors, ratio = nrmse(table, truth), truth["VFA"] / truth["TAC"]
        figures.append(
            {
                "overall": errors.median(),
                "transient": nrmse(table[truth["transient"] == 1], truth).median(),
                **{acid: errors[acid] for acid in ("S_ac", "S_pro")},
                "coverage": 100 * np.mean(deviations <= 2 * std),
                "coverage_1sigma": 100 * np.mean(deviations <= std),
                "fos_tac_rmse": ((table["FOS_TAC"] - ratio) ** 2).mean() ** 0.5,
            }
        )
        alarms.append(pd.DataFrame({"true": ratio, "said": table["FOS_TAC"]}) > CRITICAL_FOS_TAC)
    alarm = pd.concat(alarms, ignore_index=True)
    accuracy = (alarm["true"] == alarm["said"]).groupby(alarm["true"]).mean().mean()
    return {str(name): float(value) for name, value in pd.DataFrame(figures).mean().items()} | {
        "alarm_accuracy": float(accuracy)
    }
