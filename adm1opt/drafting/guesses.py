"""Guessing which columns of a log are feeds, sensors and the temperature, and the substrate, quantity and unit of each.

The rules are heuristics of our own, which `docs/real-logs.md` lists. Where one is in doubt, it rejects the column.
"""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from pydantic import ValidationError

from adm1opt.adm1da.feedstock import GAS_YIELDS, degradable_content
from adm1opt.adm1da.quantities import QUANTITIES
from adm1opt.adm1da.species import GAS_FLOWS, ORGANIC, STATES
from adm1opt.drafting.entries import (
    UNIT_GUESSED,
    Entry,
    add_table_names,
    drop_rejected,
    locate_between_tanks,
    locate_shared_headings,
    reject_duplicate_feeds,
    reject_duplicate_sensors,
    reject_mixed_columns,
    reject_other_places,
    select,
)
from adm1opt.drafting.headings import TEMPERATURE_UNITS, is_like, is_tag
from adm1opt.drafting.sites import MAIN, assign_tanks, find_equipment, list_overflows
from adm1opt.drafting.survey import LoggedColumn
from adm1opt.drafting.vocabulary import STAGES
from adm1opt.errors import InputError
from adm1opt.logs.cells import UNCALCULATED, UNCALCULATED_CAUSE
from adm1opt.logs.counters import is_counter
from adm1opt.schema import units
from adm1opt.schema.conditions import TEMPERATURE
from adm1opt.schema.documents import describe_error

_MAX_TEXTS = 20  # different words among a column's numbers, each of which the draft lists in `[log] missing`
_DEFAULT_VOLUME = 2500.0  # m³, by which a feed's unit is guessed if the digester's is not given
_MIN_RETENTION_DAYS = 3.0  # a faster feed would wash the digester out
# The units that a gas flow may be in, from the commonest on.
_GAS_UNITS = ("m3/d", "m3/h", "L/h", "L/d", "ft3/min")
_US_GAS_UNITS = ("ft3/min", "ft3/d")
_OTHER_UNITS = {"kg/m3": "mg/L", "%": "-"}  # what a column without a unit may be in, if the model's does not fit
_TITRATED = {"VFA": "FOS", "FOS_TAC": "FOS_TAC_titrated"}  # what a titrator gives for each true quantity
_ANALYSES = {"S_ac": "acetate", "S_pro": "propionate", "S_IN": "NH4_N"}  # what a laboratory gives for each state


def guess_entries(
    columns: Sequence[LoggedColumn], volume: float | None, temperature: float | None, tank: str | None
) -> list[Entry]:
    """Return an entry for each column: for the whole plant or, if a `tank` is named, for that digester alone."""
    if tank is None:
        entries = _apply_rules(columns, volume, temperature, None, is_whole=True)
        if len(tanks := list(list_overflows(entries))) == 1:
            entries = _apply_rules(columns, volume, temperature, None)
        find_equipment(entries, tanks)
        return entries
    return _apply_rules(columns, volume, temperature, None if tank.casefold() == MAIN else tank)


def _apply_rules(
    columns: Sequence[LoggedColumn],
    volume: float | None,
    temperature: float | None,
    tank: str | None,
    is_whole: bool = False,
) -> list[Entry]:
    """The rules run in order, and the first that rejects a column gives the reason. Each tank has its own readings."""
    entries = [_classify(column) for column in columns]
    add_table_names(entries)
    if is_whole:
        assign_tanks(entries)
    places = {place: [entry for entry in entries if entry.tank == place] for place in {entry.tank for entry in entries}}
    feeds = select(entries, "feeds")
    reject_mixed_columns(entries)
    for group in places.values():
        reject_other_places(group, tank, feeds)
    _guess_feeds(feeds, (volume or _DEFAULT_VOLUME) / _MIN_RETENTION_DAYS)
    for entry in select(entries, "sensors"):
        _guess_sensor(entry, feeds)
    for place, group in places.items():
        _choose_temperature(select(group, "digester"), None if place.startswith(tuple(STAGES)) else temperature)
        locate_shared_headings(group)
        reject_duplicate_feeds(select(group, "feeds"))
        reject_duplicate_sensors(select(group, "sensors"))
    locate_between_tanks(entries)
    for entry in entries:
        if len(entry.column.texts) > _MAX_TEXTS:
            entry.reject(f"many of its cells are text, such as {entry.column.texts[0]!r:.40}")
    return entries


def _classify(column: LoggedColumn) -> Entry:
    """Return a column's entry, with the table of the plant file that it belongs in or the reason why it has none."""
    heading = column.heading
    if UNCALCULATED in column.texts:
        reason = f"a formula in it {UNCALCULATED_CAUSE}"
    elif column.has_dates:
        reason = "it has other dates; if the values are of those, name it in [log] time"
    elif column.name == column.place_column:
        reason = "it says where each row is from"
    elif not column.is_numeric:
        reason = "it has no values" if column.is_empty else "it is mostly text"
    elif heading.why_unmodelled:
        reason = heading.why_unmodelled
    elif heading.quantity:
        return Entry(column, "digester" if heading.quantity == TEMPERATURE else "sensors")
    elif heading.substrate or is_like(heading.unit, "t/d", "m3/d", "t", "m3"):
        return Entry(column, "feeds")
    elif heading.is_time and not heading.unit.endswith("/d"):
        reason = "it seems to be another time"
    elif column.typical > 0 and not (is_like(heading.unit, "%", "kg/m3") or heading.unit in ("rpm", "1/min", "Hz")):
        return Entry(column, "feeds")
    else:
        reason = "its heading names no quantity" if column.typical else "it is always zero"
    return Entry(column, None, rejection=reason)


def _guess_feeds(feeds: Sequence[Entry], max_daily: float) -> None:
    """Fill in the feeds' keys. Those without a unit get the first of t, kg and g that gives under `max_daily` t/d."""
    unitless = [entry for entry in drop_rejected(feeds) if entry.heading.substrate and not entry.heading.unit]
    if _are_shares([entry.column for entry in unitless]):
        for entry in unitless:
            entry.reject("these feeds add up to a constant whole, so they seem to be shares and not amounts")
    daily = sum(_guess_daily_feed(entry.column, max_daily) for entry in unitless)
    mass = "t" if daily < max_daily else "kg" if daily * 1e-3 < max_daily else "g"
    for entry in feeds:
        heading = entry.heading
        is_counted = _is_feed_counter(entry.column, max_daily)
        unit = heading.unit or (mass if is_counted or _is_dosed(entry.column) else f"{mass}/d")
        entry.keys = {"substrate": heading.substrate or "", "unit": unit}
        if not heading.unit:
            entry.notes.insert(0, UNIT_GUESSED)
        if is_like(unit, "t", "m3") and _may_be_counter(entry.column):
            entry.keys["counter"] = is_counted
            entry.notes.append("it keeps rising; check whether it is a counter")
        if not heading.substrate:
            hint = "; if it is gas, make it a sensor" if is_like(unit, "m3", "m3/d") else ""
            entry.reject(f"if this is fed, name its substrate{hint}")
            continue
        entry.notes.insert(0, "check the substrate")
        if heading.has_word(r"\w*(tank|behaelter|grube)|pit") and not heading.names_digester:
            entry.reject("it may be a stock, and not what was fed")
        if (words := heading.unknown_feed_words) and not is_tag(words):
            entry.reject(f"{words!r} may make it another substance, or not what was fed")
        if heading.is_dry_matter:
            entry.reject("it seems to be dry matter, but a feed is logged as fresh matter")
        try:
            entry.to_feed()
        except ValidationError as error:
            entry.reject(describe_error(error))


def _are_shares(columns: Sequence[LoggedColumn]) -> bool:
    """Return whether the values of some columns vary, but mostly add up to 1 or to 100."""
    if len(columns) < 2 or all(column.values.nunique() == 1 for column in columns):
        return False
    totals = pd.concat([column.values for column in columns]).groupby(np.hstack([c.times for c in columns])).sum()
    return any(np.isclose(totals, whole, rtol=0.002).mean() > 0.8 for whole in (1, 100))


def _guess_daily_feed(column: LoggedColumn, max_daily: float) -> float:
    """Guess what is fed on a day, in the column's unknown unit of mass."""
    days = max(column.days, 1)
    if _is_feed_counter(column, max_daily):
        return column.values.diff().clip(lower=0).sum() / days
    return column.values.sum() / days if _is_dosed(column) else column.values.median()


def _is_dosed(column: LoggedColumn) -> bool:
    """Return whether a feed's values seem to be single doses: they come in few of a day's rows, or every few days."""
    if column.spacing < 1:
        return bool((column.values > 0).sum() < 0.25 * column.days / column.spacing)
    return 1 < column.spacing < 7


def _is_feed_counter(column: LoggedColumn, max_daily: float) -> bool:
    """Return whether a feed is a counter. A growing ration also rises, but not threefold nor beyond `max_daily` t."""
    unit = column.heading.unit
    tonnes = (
        (units.conversion_factor(unit, "t") or units.conversion_factor(unit, "m3") or 1)
        if is_like(unit, "t", "m3")
        else 1
    )
    return _may_be_counter(column) and bool(
        column.heading.has_word(r"cumulative|kumuliert|counter|zaehler\w*")
        or column.typical * tonnes > max_daily
        or column.values.max() > 3 * column.values.min()
    )


def _may_be_counter(column: LoggedColumn) -> bool:
    """Return whether the log's reader would take a column for a counter, or ask whether it is one."""
    try:
        return is_counter(column.values, None, trust_rises=True)
    except InputError:
        return True


def _guess_sensor(entry: Entry, feeds: Sequence[Entry]) -> None:
    """Fill in a sensor's keys, and reject it unless its unit and level suit its quantity."""
    heading = entry.heading
    typical = entry.column.typical
    quantity = str(heading.quantity)
    if is_like(heading.unit, "m3/d", "m3") or (not heading.unit and typical > 100):
        quantity = {"CH4": "Q_ch4", "CO2": "Q_co2"}.get(quantity, quantity)
    entry.keys = {"measures": quantity}
    model_unit = QUANTITIES[quantity].unit
    low, high = QUANTITIES[quantity].usual or (0, np.inf)
    if model_unit and not heading.unit:
        entry.notes.append(UNIT_GUESSED)
    if quantity in GAS_FLOWS:
        _guess_gas_flow(entry, feeds)
    elif model_unit:
        other = _OTHER_UNITS.get(model_unit, model_unit)
        is_other = (
            not low <= typical <= high and low <= typical * (units.conversion_factor(other, model_unit) or 1) <= high
        )
        entry.keys["unit"] = heading.unit or (other if is_other else model_unit)
    _check_basis(entry, quantity)
    try:
        level = entry.level
    except ValidationError as error:
        entry.reject(describe_error(error))
    else:
        if not level and (quantity in GAS_FLOWS or QUANTITIES[quantity].usual):
            entry.reject("it is always zero")
        if not low <= level <= high:
            hint = "; it may be a share of TS" if quantity == "VS" and level < 100 else ""
            entry.reject(f"it is about {typical:.3g}, which a working digester's {quantity} is not{hint}")
    for true, titrated in _TITRATED.items():
        if quantity == true:
            entry.notes.append(f'if it is titrated, it measures "{titrated}"')
        elif quantity == titrated:
            entry.notes.append(f'taken as titrated; the true acids are "{true}"')
    if model_unit and re.search(r"[^\W\d] ?[/:] ?[^\W\d]", heading.label):
        entry.reject("it seems to be a ratio")
    _check_unknown_words(entry)


def _check_basis(entry: Entry, quantity: str) -> None:
    """Reject a concentration that may count another substance than its quantity does."""
    heading = entry.heading
    if quantity in STATES and is_like(heading.unit, "kg/m3") and not heading.is_cod:
        counted = "COD" if QUANTITIES[quantity].unit == "kg/m3" else "kmol"
        entry.reject(f"{quantity} counts {counted}, but this may be the mass that an analysis gives")
        entry.keys["measures"] = _ANALYSES.get(quantity, quantity)
    if heading.is_cod and quantity not in ORGANIC:
        entry.reject(f"it counts COD, but {quantity} counts the acid's own mass; S_ac and S_pro count COD")
    if heading.is_dry_matter and heading.basis != quantity.casefold() and quantity not in ("TS", *GAS_FLOWS):
        entry.reject("it is a share of the solids, not of the fresh mass")
    counts_nitrogen = heading.has_word(r"n|nh[34]n|tan|nitrogen|\w*stickstoff") or heading.basis.endswith("n")
    if quantity == "NH4_N" and not counts_nitrogen:
        entry.reject("it may count NH4 and not its nitrogen; if so, add gain = 1.29")


def _check_unknown_words(entry: Entry) -> None:
    """Reject a heading with unknown words, unless they are an instrument's tag or it also names the digester."""
    if words := entry.heading.unknown_words:
        entry.notes.append(f"check that {words!r} is this digester's")
        if not (entry.heading.names_digester or is_tag(words)):
            entry.reject(f"{words!r} may name another place or quantity")


def _guess_gas_flow(entry: Entry, feeds: Sequence[Entry]) -> None:
    """Fill in a gas meter's `unit`, and whether it is a `counter` or `averaged`."""
    unit = entry.heading.unit
    if not is_like(unit, "m3/d") and _may_be_counter(entry.column):
        entry.keys["counter"] = True
        unit = unit or "m3"
    entry.keys["unit"] = unit or _guess_gas_unit(entry.keys["measures"], entry.column.typical, feeds)
    if entry.column.spacing >= 1 and is_like(entry.keys["unit"], "m3/d"):
        entry.keys["averaged"] = True
        entry.notes.append("taken as each row's mean")


def _guess_gas_unit(quantity: str, typical: float, feeds: Sequence[Entry]) -> str:
    """Return the unit in which a typical flow is nearest to the feed's usual yield. A rarer unit must fit better."""
    is_us = any(re.search("(?i)gal|gp[mhd]|lb", entry.keys["unit"]) for entry in feeds)
    choices = _US_GAS_UNITS if is_us else _GAS_UNITS
    load = 0.0  # kg of degradable COD a day
    for entry in drop_rejected(feeds):
        feed = entry.to_feed()
        column = entry.column
        values = column.values.diff().clip(lower=0) if feed.counter else column.values
        daily = values.sum() / (column.days + column.spacing) if feed.is_amount else values.mean()
        load += daily * feed.to_model * degradable_content(feed.inlet)
    if not (load > 0 and typical > 0):
        return choices[0]
    ratios = [
        typical * (units.conversion_factor(unit, "m3/d") or 1) / (GAS_YIELDS[quantity] * load) for unit in choices
    ]
    return choices[np.argmin(np.abs(np.log(ratios)) + 0.2 * np.arange(len(ratios)))]


def _choose_temperature(entries: Sequence[Entry], stated: float | None) -> None:
    """Keep at most one column of temperatures, and none if the likeliest differ by over 1 K."""
    for entry in entries:
        _guess_temperature(entry, stated)
    used = drop_rejected(entries)
    best = [entry for entry in used if entry.heading.names_digester] or used
    is_conflict = best and np.ptp([entry.level for entry in best]) > 1
    for entry in used:
        if is_conflict:
            entry.reject("several columns may be the digester's temperature, and they differ")
        elif entry is not best[0]:
            entry.reject(f"{best[0].name!r} is taken for the digester's")


def _guess_temperature(entry: Entry, stated: float | None) -> None:
    """Fill in a temperature's unit. Unless it names the digester, it must be as warm and steady as a heated one."""
    heading = entry.heading
    unit = heading.unit or ("K" if entry.column.typical > 250 else "°F" if entry.column.typical > 75 else "°C")
    entry.keys = {"unit": unit}
    if not heading.unit and unit != "°C":
        entry.notes.append(UNIT_GUESSED)
    if re.search(r"gas(temp|\b)", f"{heading.group} {heading.words}"):
        entry.reject("it seems to be the gas's")
    if unit not in TEMPERATURE_UNITS:
        entry.reject("its unit is not °C, °F or K")
        return
    celsius = entry.level
    if stated is not None and abs(celsius - stated) > 4:
        entry.reject(f"it is about {celsius:.0f} °C, but the digester has {stated:g}")
    is_steady = np.ptp(entry.column.values.quantile([0.25, 0.75])) / (1.8 if unit == "°F" else 1) < 3
    if not (5 <= celsius <= 70 if heading.names_digester else is_steady and (stated or 30 <= celsius <= 60)):
        entry.reject(f"it is about {celsius:.0f} °C and may be the air's")
    _check_unknown_words(entry)
    if not (heading.names_digester or heading.unknown_words):
        entry.notes.append("check that it is the digester's")
