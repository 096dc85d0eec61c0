"""Scores of an estimate's result `table` against a twin's `truth`."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from adm1opt.adm1da.analyses import CRITICAL_FOS_TAC
from adm1opt.adm1da.species import STATES
from adm1opt.arguments import check_items
from adm1opt.arrays import Array, Int
from adm1opt.dae.names import select_unit
from adm1opt.digester.model import find_tanks
from adm1opt.errors import InputError, check_names

Pair = tuple[pd.DataFrame, pd.DataFrame]  # An estimate and its truth.

_VARYING = [name for name in STATES if name not in ("S_cat", "p_total")]  # Those two are all but constant.
_STD = [f"{name}_std" for name in _VARYING]
# An estimate is falsely calm where the true FOS/TAC is above it by more than both of these.
_CALM_SIGMAS = 4.0
_CALM_MARGIN = 0.1


def nrmse(table: pd.DataFrame, truth: pd.DataFrame, names: Sequence[str] = STATES) -> pd.Series:
    """Compute the normalised root-mean-square error of each state: its RMSE over its true RMS.

    Args:
        table: Estimates by time, such as `Estimate.table`.
        truth: The true values at those times and perhaps others, such as `Twin.truth`.
        names: The columns to compare. By default they are the 41 states.

    Returns:
        The error of each name, in percent. It is NaN where `table` has a gap.

    Raises:
        KeyError: A table lacks one of the names, or `truth` lacks one of the times.

    Example:
        >>> truth = pd.DataFrame({"S_ac": [1.0, 2.0]})
        >>> ao.nrmse(1.1 * truth, truth, ["S_ac"]).round(1).to_dict()
        {'S_ac': 10.0}
    """
    true = truth.loc[table.index, list(names)]
    return 100 * ((table[list(names)] - true) ** 2).mean(skipna=False) ** 0.5 / ((true**2).mean() ** 0.5 + 1e-12)


def coverage(table: pd.DataFrame, truth: pd.DataFrame, sigmas: float) -> float:
    """Return the percentage of the varying states' values that lie within so many standard deviations of the truth."""
    deviations = (table[_VARYING] - truth[_VARYING]).abs().to_numpy()
    return float(100 * np.mean(deviations <= sigmas * table[_STD].to_numpy()))


def fos_tac_rmse(table: pd.DataFrame, truth: pd.DataFrame) -> float:
    """Return the RMSE of FOS/TAC."""
    return float(((table["FOS_TAC"] - truth["VFA"] / truth["TAC"]) ** 2).mean() ** 0.5)


def score_events(table: pd.DataFrame, truth: pd.DataFrame) -> dict[str, float]:
    """Return FOS/TAC's RMSE, its coverage and the falsely calm rows' percentage, over the truth's transient rows."""
    rows = truth["transient"] == 1
    std = table.loc[rows, "FOS_TAC_std"].dropna()
    shortfall = (truth["VFA"] / truth["TAC"] - table["FOS_TAC"])[std.index]
    return {
        "event_rmse": fos_tac_rmse(table[rows], truth[rows]),
        "event_coverage": 100 * (shortfall.abs() <= 2 * std).mean(),
        "falsely_calm": 100 * (shortfall > np.maximum(_CALM_SIGMAS * std, _CALM_MARGIN)).mean(),
    }


def count_alarms(table: pd.DataFrame, truth: pd.DataFrame, limit: float = CRITICAL_FOS_TAC) -> Int[Array, "2 2"]:
    """Count the rows by whether FOS/TAC is above the limit, in truth (first axis) and in the estimate (second)."""
    true = truth["VFA"] / truth["TAC"] > limit
    return np.bincount(2 * true + (table["FOS_TAC"] > limit), minlength=4).reshape(2, 2)


def balanced_accuracy(counts: Int[Array, "2 2"]) -> float:
    """Return the mean of a confusion matrix's sensitivity and specificity, leaving out a class that never occurred."""
    totals = counts.sum(axis=1)
    return float(np.mean(counts.diagonal()[totals > 0] / totals[totals > 0]))


def select_tank(table: pd.DataFrame, tank: str) -> pd.DataFrame:
    """Return a tank's columns of a result or a truth under their own names, with `transient` if that is there."""
    return (
        pd.DataFrame(select_unit(tank, table) | dict(table.filter(["transient"]).items()), table.index)
        if tank
        else table
    )


def split_tanks(table: pd.DataFrame, truth: pd.DataFrame, tanks: Sequence[str] | None = None) -> list[Pair]:
    """Return an estimate and its truth as a pair for each of some tanks. By default those are all of the truth's."""
    known = find_tanks(truth.columns) or [""]
    chosen = known if tanks is None else check_items(tanks, "tanks", str)
    check_names(chosen, known, "tank")
    return [(select_tank(table, tank), select_tank(truth, tank)) for tank in chosen]


def score(runs: Iterable[Pair], tanks: Sequence[str] | None = None) -> dict[str, float]:
    """Score estimates of twins.

    Args:
        runs: Pairs of an `Estimate.table` and its `Twin.truth`. A table may cover only a stretch of the truth.
        tanks: In a plant that has several, those to score. By default they are all.

    Returns:
        These figures, each averaged over the pairs and tanks. All but the RMSEs and the last are in percent.

        - `overall`, `transient`: the median state's `nrmse`, over all rows and over the transient ones. Those are
          the 48 hours after each change of feed or, in a twin with an upset, all rows from it on.
        - `S_ac`, `S_pro`: the `nrmse` of acetate and of propionate.
        - `coverage`, `coverage_1sigma`: the share of values within 2σ and 1σ of the truth, leaving out the all but
          constant `S_cat` and `p_total`.
        - `fos_tac_rmse`: the RMSE of FOS/TAC.
        - `event_rmse`, `event_coverage`: the RMSE of FOS/TAC and its share within 2σ, over the transient rows.
        - `falsely_calm`: the share of those in which the true FOS/TAC is higher by more than both 4σ and 0.1.
        - `alarm_accuracy`: the balanced accuracy of FOS/TAC > 0.6, from 0 to 1, over the rows of all pairs together.

    Raises:
        InputError: A table skips rows of the truth, lacks standard deviations, or has values that are not finite.

    Example:
        >>> truth = ao.twin(plant, "stable_low", days=2).truth
        >>> table = (1.1 * truth).join(0.2 * truth.abs().add_suffix("_std"))
        >>> figures = ao.score([(table, truth)])
        >>> round(figures["overall"]), figures["coverage"]
        (10, 100.0)
    """
    figures = []
    counts = np.zeros((2, 2), dtype=int)
    for table, truth in (pair for run in runs for pair in split_tanks(*run, tanks)):
        truth = truth.loc[table.index[0] : table.index[-1]]
        table = table.reindex(truth.index, columns=[*STATES, "FOS_TAC", "FOS_TAC_std", *_STD])
        if not np.isfinite(table[[*STATES, *_STD]]).all(axis=None):
            raise InputError("an estimate has holes, no standard deviations, or values that are not finite")
        errors = nrmse(table, truth)
        counts += count_alarms(table, truth)
        figures.append(
            {
                "overall": errors.median(),
                "transient": nrmse(table[truth["transient"] == 1], truth).median(),
                **errors[["S_ac", "S_pro"]],
                "coverage": coverage(table, truth, 2),
                "coverage_1sigma": coverage(table, truth, 1),
                "fos_tac_rmse": fos_tac_rmse(table, truth),
                **score_events(table, truth),
            }
        )
    means = {str(name): float(value) for name, value in pd.DataFrame(figures).mean().items()}
    return means | {"alarm_accuracy": balanced_accuracy(counts)}
