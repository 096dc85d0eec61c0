"""A digester's condition in plain words, with which pages and commands begin."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

import pandas as pd

MINUTE = "%Y-%m-%d %H:%M"
LIKELY = 0.5
_WATCHED = 0.1  # From this chance of an overload on, a digester needs watching.


class HealthSummary(NamedTuple):
    """How a digester is: a `grade`, a `headline`, and the `detail` behind it."""

    grade: Literal["good", "watch", "bad"]
    headline: str
    detail: str


def summarise_health(
    row: pd.Series, ratio: str, limit: float, upsets: Iterable[Mapping[Any, Any]] = ()
) -> HealthSummary:
    """Describe a digester from a row of a result table.

    Args:
        ratio, limit: the column that alarms are about, and its limit.
        upsets: the rows of an estimate's `upsets` that are still at work.
    """
    name = "FOS/TAC" if ratio == "FOS_TAC" else "the FOS/TAC that this plant's titrator would show"
    band = f" ± {2 * row[f'{ratio}_std']:.2f} (2σ)" if f"{ratio}_std" in row else ""
    detail = f"At {row.name:{MINUTE}}, {name} is {row[ratio]:.2f}{band} and the pH is {row['pH']:.2f}."
    chance = row.get("alarm_probability", float(row[ratio] > limit))
    if "alarm_probability" in row:
        detail += f" The chance that FOS/TAC is above the limit of {limit:g} is {format_chance(chance)}."
    causes = {upset["cause"] for upset in upsets if upset["probability"] > LIKELY}
    if chance > LIKELY:
        return HealthSummary("bad", "The digester is overloaded.", detail)
    if causes - {"sensor"}:
        return HealthSummary("watch", "The digester has been upset, but is not overloaded.", detail)
    if chance > _WATCHED:
        return HealthSummary("watch", "The digester may be overloaded.", detail)
    if causes:
        return HealthSummary("watch", "The digester is not overloaded, but a sensor has been at fault.", detail)
    return HealthSummary("good", "The digester is not overloaded.", detail)


def list_upsets(upsets: pd.DataFrame) -> list[str]:
    """Return a sentence for each row of an estimate's `upsets`."""
    rows = zip(upsets.index, upsets["text"], upsets["probability"], strict=True)
    return [tell_upset(onset, text, probability) for onset, text, probability in rows]


def tell_upset(onset: pd.Timestamp, text: str, probability: float) -> str:
    """Return an upset as a sentence."""
    return f"From about {onset:{MINUTE}}, {text} (probability {format_chance(probability)})."


def format_chance(chance: float) -> str:
    """Return a probability as a percentage. None is called certain."""
    return "under 1%" if chance < 0.01 else "over 99%" if chance > 0.99 else f"{chance:.0%}"
