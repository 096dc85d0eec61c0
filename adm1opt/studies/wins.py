"""Paired comparisons, and what they amount to."""

from functools import cache
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from adm1opt.studies.baselines import TRUE_START

_INDEX = ["figure", "setting", "candidate", "rival_setting", "rival"]
_COLUMNS = ["wins", "losses", "ties", "rate", "low", "high"]


def win_rates(runs: pd.DataFrame) -> pd.DataFrame:
    """Between the candidates of a setting, and between the settings of a candidate. A failed run loses.

    `rate` leaves out ties, and `low` and `high` are its Clopper–Pearson interval.
    """
    rows = {}
    for figure in ("overall", "fos_tac_rmse"):
        errors = runs[figure].mask(runs["error"].notna(), np.inf)
        arms: dict[Any, Any] = {
            arm: own.to_numpy() for arm, own in errors.groupby(["setting", "candidate"], sort=False)
        }
        estimators = {place[:2] for place in runs.index[runs["kind"] != "baseline"]}
        for (one, own), (rival, other) in permutations(arms.items(), 2):
            if one in estimators and (one[0] == rival[0] or one[1] == rival[1]) and not np.isnan(other).any():
                wins, losses = int((own < other).sum()), int((own > other).sum())
                rows[figure, *one, *rival] = wins, losses, len(own) - wins - losses, *_rate(wins, wins + losses)
    return pd.DataFrame(list(rows.values()), pd.MultiIndex.from_tuples(list(rows), names=_INDEX), _COLUMNS)


def conclusions(summary: pd.DataFrame, wins: pd.DataFrame) -> list[str]:
    """The best of each kind of estimator against its nearest rival and the best real baseline; then any failures."""
    ranked, said = summary.dropna(subset="overall").sort_values(["failed", "overall"], kind="stable"), []
    baselines = [arm for arm in ranked.index[ranked["kind"] == "baseline"] if arm[1] != TRUE_START]
    for kind, own in ranked[ranked["kind"] != "baseline"].groupby("kind", sort=False):
        best, figures = own.index[0], own.iloc[0]
        text = f"The best {str(kind).replace(' ', '-')} estimate is from {_named(best)}: its median state is off by "
        text += f"{figures['overall']:.1f}%, and FOS/TAC by {figures['fos_tac_rmse']:.3f}."
        for rivals in (own.index[1:], baselines):
            if rival := next((other for other in rivals if ("overall", *best, *other) in wins.index), None):
                row = wins.iloc[wins.index.get_indexer(pd.Index([("overall", *best, *rival)]))[0]]
                clear = ", which could be chance" * (not (row["low"] > 0.5 or row["high"] < 0.5))
                text += f" It beats {_named(rival, best)} ({ranked['overall'][rival]:.1f}%) in {row['wins']:.0f} of "
                text += f"{figures['runs']} seeds{clear}."
        said += [text, *_as_good(own, wins)]
    failures = summary[summary["failed"] > 0]
    if len(failures):
        names = ", ".join(dict.fromkeys(failures.index.get_level_values("candidate")))
        said.append(f"{failures['failed'].sum()} of {summary['runs'].sum()} runs failed ({names}), and are in no mean.")
    return said


def _as_good(own: pd.DataFrame, wins: pd.DataFrame) -> list[str]:
    """Of a sweep: the setting that tells FOS/TAC best, and those that it does not clearly beat."""
    best = own.sort_values(["failed", "fos_tac_rmse"], kind="stable").index[0]
    rows = wins.reset_index()
    rows = rows[(rows[["figure", "setting", "candidate", "rival"]] == ["fos_tac_rmse", *best, best[1]]).all(axis=1)]
    low = dict(zip(rows["rival_setting"], rows["low"], strict=True))
    if not low:
        return []
    near = [setting for setting, value in low.items() if not value > 0.5]
    rest = f"It does not clearly beat {'; '.join(near)}." if near else "It clearly beats every other setting."
    return [f"FOS/TAC is told best by {_named(best)}, to within {own['fos_tac_rmse'][best]:.3f}. {rest}"]


def _named(arm: tuple[str, str], beside: tuple[str, str] = ("", "")) -> str:
    setting, name = arm
    return f"'{name}'" + f" with {setting}" * (setting != beside[0])


@cache
def _rate(wins: int, count: int) -> tuple[float, ...]:
    return (wins / count, *binomtest(wins, count).proportion_ci()) if count else (np.nan, np.nan, np.nan)
