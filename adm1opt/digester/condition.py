"""A plant's condition in plain words, with which pages and commands begin."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import pandas as pd

from adm1opt.dae.names import qualify
from adm1opt.inference.bands import ALARM_PROBABILITY
from adm1opt.plant.plant import Plant

MINUTE = "%Y-%m-%d %H:%M"
LIKELY = 0.5
_WATCHED = 0.1  # From this chance of an overload on, a digester needs watching.
# The causes that strike no tank.
_FAULTS = {"sensor": "a sensor has been at fault", "gas_loss": "gas has been lost"}


class HealthSummary(NamedTuple):
    """How a digester is: a `grade`, a `headline`, and the `detail` behind it."""

    grade: Literal["good", "watch", "bad"]
    headline: str
    detail: str


def find_ratio(plant: Plant, tank: str, row: pd.Series | pd.DataFrame) -> str:
    """Return the column of a tank's FOS/TAC: the one that its alarm is about, unless a given table lacks that."""
    ratio = plant.alarms.get(tank, "")
    return ratio if ratio in row else qualify(tank, "FOS_TAC")


def summarise_tanks(
    plant: Plant, row: pd.Series, limit: float, upsets: Iterable[Mapping[Any, Any]] = ()
) -> dict[str, HealthSummary]:
    """Describe each tank that should not be sour, from a row of a result table.

    Args:
        limit: the FOS/TAC that alarms are about.
        upsets: the rows of an estimate's `upsets` that are still at work.
    """
    struck = {
        plant.feed_tanks[upset["subject"]] if upset["cause"] == "feed" else upset["subject"]
        for upset in upsets
        if upset["probability"] > LIKELY and upset["cause"] not in _FAULTS
    }
    return {
        tank: _summarise_tank(tank, row, find_ratio(plant, tank, row), limit, tank in struck) for tank in plant.alarms
    }


def summarise_health(
    plant: Plant, row: pd.Series, limit: float, upsets: Sequence[Mapping[Any, Any]] = ()
) -> HealthSummary:
    """Describe a plant by the tanks that fare worst. The arguments are those of `summarise_tanks`."""
    tanks = summarise_tanks(plant, row, limit, upsets)
    for grade in ("bad", "watch"):
        if worst := [tank for tank in tanks.values() if tank.grade == grade]:
            _, headlines, details = zip(*worst, strict=True)
            return HealthSummary(grade, " ".join(headlines), " ".join(details))
    detail = tanks[max(tanks, key=lambda tank: row[find_ratio(plant, tank, row)])].detail
    calm = "No tank is overloaded" if plant.tanks else "The digester is not overloaded"
    if faults := [_FAULTS[u["cause"]] for u in upsets if u["probability"] > LIKELY and u["cause"] in _FAULTS]:
        return HealthSummary("watch", f"{calm}, but {faults[0]}.", detail)
    return HealthSummary("good", f"{calm}.", detail)


def _summarise_tank(tank: str, row: pd.Series, ratio: str, limit: float, is_upset: bool) -> HealthSummary:
    subject = f"The tank {tank}" if tank else "The digester"
    name = "FOS/TAC" if ratio.endswith("FOS_TAC") else "the FOS/TAC that this plant's titrator would show"
    band = f" ± {2 * row[f'{ratio}_std']:.2f} (2σ)" if f"{ratio}_std" in row else ""
    place = f" in {tank}" if tank else ""
    detail = (
        f"At {row.name:{MINUTE}}, {name}{place} is {row[ratio]:.2f}{band} and the pH is {row[qualify(tank, 'pH')]:.2f}."
    )
    chance = row.get(column := qualify(tank, ALARM_PROBABILITY), float(row[ratio] > limit))
    if column in row:
        detail += f" The chance that FOS/TAC is above the limit of {limit:g} is {format_chance(chance)}."
    if chance > LIKELY:
        return HealthSummary("bad", f"{subject} is overloaded.", detail)
    if is_upset:
        return HealthSummary("watch", f"{subject} has been upset, but is not overloaded.", detail)
    if chance > _WATCHED:
        return HealthSummary("watch", f"{subject} may be overloaded.", detail)
    return HealthSummary("good", f"{subject} is not overloaded.", detail)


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
