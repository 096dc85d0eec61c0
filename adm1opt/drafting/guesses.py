"""Sorting a log's columns into feeds, sensors and the temperature, and the order in which they are examined."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from adm1opt.drafting.entries import (
    UNIT_GUESSED,
    Entry,
    distrust_invalid,
    doubt_mixed_values,
    doubt_other_places,
    doubt_rivals,
    doubt_shared_headings,
    seems_counter,
    select_entries,
    trusted_entries,
)
from adm1opt.drafting.headings import TEMPERATURE, is_tag, suits
from adm1opt.drafting.sensor_guesses import choose_temperature, guess_sensor
from adm1opt.drafting.survey import LoggedColumn
from adm1opt.logs.cells import UNCALCULATED, UNCALCULATED_CAUSE
from adm1opt.schema import units
from adm1opt.schema.sections import Feed
from adm1opt.times import DAY

_FEED_UNITS = ("t/d", "m3/d", "t", "m3")
_USUAL_VOLUME = 2500.0  # m³, by which a feed's unit is guessed where the digester's is not given


def guess_entries(
    columns: Sequence[LoggedColumn], volume: float | None, temperature: float | None, tank: str | None
) -> list[Entry]:
    """An entry for each column. `tank` is the digester's number in the headings, by default the lowest."""
    entries = [_classify(column) for column in columns]
    doubt_mixed_values(entries)
    doubt_other_places(entries, tank)
    feeds, sensors = select_entries(entries, "feeds"), select_entries(entries, "sensors")
    guess_feeds(feeds, volume or _USUAL_VOLUME)
    for entry in sensors:
        guess_sensor(entry, feeds)
    choose_temperature(select_entries(entries, "digester"), temperature)
    doubt_shared_headings(entries)
    doubt_rivals(feeds, sensors)
    return entries


def _classify(column: LoggedColumn) -> Entry:
    heading = column.heading
    if UNCALCULATED in column.texts:
        return Entry(column, None, doubt=f"a formula in it {UNCALCULATED_CAUSE}")
    if column.has_dates:
        return Entry(column, None, doubt="it has other dates; if the values are of those, name it in [log] time")
    if column.name == column.sorted_by:
        return Entry(column, None, doubt="it says where each row is from")
    if len(column.values) <= len(column.texts):
        return Entry(column, None, doubt="it has no values" if column.is_empty else "it is mostly text")
    if heading.unmodelled:
        return Entry(column, None, doubt=heading.unmodelled)
    if heading.quantity:
        return Entry(column, "digester" if heading.quantity == TEMPERATURE else "sensors")
    if heading.substrate or suits(heading.unit, *_FEED_UNITS):
        return Entry(column, "feeds")
    if heading.is_time and not heading.unit.endswith("/d"):
        return Entry(column, None, doubt="it seems to be another time")
    if column.typical > 0 and not (suits(heading.unit, "%", "kg/m3") or heading.unit in ("rpm", "1/min", "Hz")):
        return Entry(column, "feeds")
    return Entry(column, None, doubt="its heading names no quantity" if column.typical else "it is always zero")


# The substrate and unit that a draft gives each feed's column.

_SHORTEST_RETENTION = 3.0  # days


def guess_feeds(feeds: Sequence[Entry], volume: float) -> None:
    """Feeds without a unit get the largest of t, kg and g in which they do not wash the digester out."""
    bare = [
        entry for entry in trusted_entries(feeds) if entry.column.heading.substrate and not entry.column.heading.unit
    ]
    if _are_shares([entry.column for entry in bare]):
        for entry in bare:
            entry.distrust("these feeds add up to a constant whole, so they seem to be shares and not amounts")
    daily = sum(_guess_daily(entry.column, volume) for entry in bare)
    mass = next((name for name, t in (("t", 1), ("kg", 1e-3)) if daily * t < volume / _SHORTEST_RETENTION), "g")
    for entry in feeds:
        heading = entry.column.heading
        counting = _counts_feed(entry.column, volume)
        unit = heading.unit or (mass if counting or _is_dosed(entry.column) else f"{mass}/d")
        entry.keys = {"substrate": heading.substrate or "", "unit": unit}
        entry.remarks[:0] = ["check the substrate"] * bool(heading.substrate) + [UNIT_GUESSED] * (not heading.unit)
        if suits(unit, "t", "m3") and seems_counter(entry.column):
            entry.keys["counter"] = counting
            entry.remarks.append("it keeps rising; check whether it is a counter")
        if not heading.substrate:
            is_volume = suits(unit, "m3", "m3/d")
            entry.distrust("if this is fed, name its substrate" + "; if it is gas, make it a sensor" * is_volume)
        elif heading.says(r"\w*(tank|behaelter|grube)|pit") and not heading.names_digester:
            entry.distrust("it may be a stock, and not what was fed")
        elif (words := heading.unknown_feed_words) and not is_tag(words):
            entry.distrust(f"{words!r} may make it another substance, or not what was fed")
        elif heading.is_dry_matter:
            entry.distrust("it seems to be dry matter, but a feed is logged as fresh matter")
        else:
            distrust_invalid(Feed, entry)


def _are_shares(columns: Sequence[LoggedColumn]) -> bool:
    """Whether their values vary, but add up to 1 or to 100."""
    if len(columns) < 2 or all(column.values.nunique() == 1 for column in columns):
        return False
    totals = pd.concat([column.values for column in columns]).groupby(np.hstack([c.times for c in columns])).sum()
    return any(np.isclose(totals, whole, rtol=0.002).mean() > 0.8 for whole in (1, 100))


def _is_dosed(column: LoggedColumn) -> bool:
    """Whether its values seem to be single doses: they come in few of a day's rows, or every few days."""
    if column.spacing < 1:
        return bool((column.values > 0).sum() < 0.25 * np.ptp(column.times) / DAY / column.spacing)
    return 1 < column.spacing < 7


def _guess_daily(column: LoggedColumn, volume: float) -> float:
    """What is fed on a day, in the column's unknown unit of mass."""
    days = max(np.ptp(column.times) / DAY, 1)
    if _counts_feed(column, volume):
        return float(column.values.diff().clip(lower=0).sum() / days)
    return float(column.values.sum() / days if _is_dosed(column) else column.values.median())


def _counts_feed(column: LoggedColumn, volume: float) -> bool:
    """Whether a feed is a counter. A ration that is raised also rises, but neither severalfold nor beyond the tank."""
    unit = column.heading.unit
    size = (units.factor(unit, "t") or units.factor(unit, "m3") or 1) if suits(unit, "t", "m3") else 1
    is_large = column.typical * size > volume / _SHORTEST_RETENTION
    is_named = column.heading.says(r"cumulative|kumuliert|counter|zaehler\w*")
    return seems_counter(column) and bool(is_named or is_large or column.values.max() > 3 * column.values.min())
