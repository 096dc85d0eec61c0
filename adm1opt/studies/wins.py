"""Compare a study's entries world by world, and put the outcome into words. An entry is a setting and a candidate.

The comparison is the sign test. A win rate has the exact interval of Clopper and Pearson (1934, Biometrika 26).
"""

from functools import cache
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from adm1opt.studies.candidates import TRUE_START

_INDEX = ["figure", "setting", "candidate", "rival_setting", "rival"]
_COLUMNS = ["wins", "losses", "ties", "rate", "low", "high"]


def compute_win_rates(runs: pd.DataFrame) -> pd.DataFrame:
    """Count each estimator's wins over the other candidates of its setting, and over its own other settings.

    A failed run loses. `rate` leaves out ties, and `low` and `high` are its 95% interval.
    """
    estimators = {run[:2] for run in runs.index[runs["kind"] != "baseline"]}
    rows = {}
    for figure in ("overall", "fos_tac_rmse"):
        groups = runs[figure].mask(runs["error"].notna(), np.inf).groupby(["setting", "candidate"], sort=False)
        errors: dict[Any, Any] = {entry: group.to_numpy() for entry, group in groups}
        for (entry, first), (rival, second) in permutations(errors.items(), 2):
            if entry in estimators and (entry[0] == rival[0] or entry[1] == rival[1]) and not np.isnan(second).any():
                wins = int((first < second).sum())
                losses = int((first > second).sum())
                rows[figure, *entry, *rival] = (
                    wins,
                    losses,
                    len(first) - wins - losses,
                    *_compute_rate(wins, wins + losses),
                )
    return pd.DataFrame(list(rows.values()), pd.MultiIndex.from_tuples(list(rows), names=_INDEX), _COLUMNS)


@cache
def _compute_rate(wins: int, count: int) -> tuple[float, ...]:
    return (wins / count, *binomtest(wins, count).proportion_ci()) if count else (np.nan,) * 3


def draw_conclusions(summary: pd.DataFrame, wins: pd.DataFrame) -> list[str]:
    """Compare the best estimator of each kind with its nearest rival and the best real baseline, and count failures."""
    ranked = summary.dropna(subset="overall").sort_values(["failed", "overall"], kind="stable")
    baselines = [entry for entry in ranked.index[ranked["kind"] == "baseline"] if entry[1] != TRUE_START]
    rates: dict[Any, Any] = wins.to_dict("index")
    sentences = []
    for kind, group in ranked[ranked["kind"] != "baseline"].groupby("kind", sort=False):
        best = group.index[0]
        figures = group.iloc[0]
        text = (
            f"The best {str(kind).replace(' ', '-')} estimate is from {_name_entry(best)}: its median state is off by "
        )
        text += f"{figures['overall']:.1f}%, and FOS/TAC by {figures['fos_tac_rmse']:.3f}."
        for rivals in (group.index[1:], baselines):
            if rival := next((other for other in rivals if ("overall", *best, *other) in rates), None):
                row = rates["overall", *best, *rival]
                caveat = "" if row["low"] > 0.5 or row["high"] < 0.5 else ", which could be chance"
                text += (
                    f" It beats {_name_entry(rival, best[0])} ({ranked['overall'][rival]:.1f}%) in {row['wins']} of "
                )
                text += f"{figures['runs']} seeds{caveat}."
        sentences += [text, *_compare_settings(group, rates)]
    if len(failures := summary[summary["failed"] > 0]):
        names = ", ".join(failures.index.unique("candidate"))
        counts = f"{failures['failed'].sum()} of {summary['runs'].sum()}"
        sentences.append(f"{counts} runs failed ({names}), and are in no mean.")
    return sentences


def _compare_settings(summary: pd.DataFrame, rates: dict[Any, Any]) -> list[str]:
    """For a sweep, name the setting that gives FOS/TAC best, and those that it does not clearly beat."""
    best = summary.sort_values(["failed", "fos_tac_rmse"], kind="stable").index[0]
    lows = {
        setting: row["low"]
        for (figure, *entry, setting, rival), row in rates.items()
        if (figure, *entry, rival) == ("fos_tac_rmse", *best, best[1])
    }
    if not lows:
        return []
    near = [setting for setting, low in lows.items() if not low > 0.5]
    rest = f"It does not clearly beat {'; '.join(near)}." if near else "It clearly beats every other setting."
    return [f"FOS/TAC is told best by {_name_entry(best)}, to within {summary['fos_tac_rmse'][best]:.3f}. {rest}"]


def _name_entry(entry: tuple[str, str], implied_setting: str = "") -> str:
    setting, name = entry
    return f"'{name}'" if setting == implied_setting else f"'{name}' with {setting}"
