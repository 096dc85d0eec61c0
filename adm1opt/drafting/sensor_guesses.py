"""The quantity and unit that a draft gives each column of readings, and its choice of the temperature."""

import re
from collections.abc import Sequence

import numpy as np

from adm1opt.adm1da.feedstock import YIELDS, degradable
from adm1opt.adm1da.species import ORGANIC, STATES, UNITS
from adm1opt.drafting.entries import (
    UNIT_GUESSED,
    Entry,
    distrust_invalid,
    read_celsius,
    read_level,
    seems_counter,
    trusted_entries,
)
from adm1opt.drafting.headings import Heading, is_tag, suits
from adm1opt.schema import units
from adm1opt.schema.sections import Feed, Sensor
from adm1opt.times import DAY

_GAS_UNITS, _US_GAS_UNITS = ("m3/d", "m3/h", "L/h", "L/d", "ft3/min"), ("ft3/min", "ft3/d")
# The medians that a working digester has, in each quantity's own unit.
_USUAL = {"pH": (5.5, 9), "CH4": (25, 85), "CO2": (10, 70), "TS": (0.3, 25), "VS": (0.2, 20), "TAC": (0.5, 40)}
_USUAL |= {"NH4_N": (0.05, 12), "FOS_TAC": (0.005, 3), "FOS_TAC_titrated": (0.005, 3)}
_USUAL |= dict.fromkeys(("VFA", "FOS", "acetate", "propionate"), (0, 40))
# What a column without a unit may be in, if its values do not suit the quantity's own.
_OTHER_UNITS = {"kg/m3": "mg/L", "%": "-"}
_TITRATED = {"VFA": "FOS", "FOS_TAC": "FOS_TAC_titrated"}
_AS_ANALYSED = {"S_ac": "acetate", "S_pro": "propionate", "S_IN": "NH4_N"}


def guess_sensor(entry: Entry, feeds: Sequence[Entry]) -> None:
    column, heading = entry.column, entry.column.heading
    quantity = str(heading.quantity)
    if suits(heading.unit, "m3/d", "m3") or (not heading.unit and column.typical > 100):
        quantity = {"CH4": "Q_ch4", "CO2": "Q_co2"}.get(quantity, quantity)
    entry.keys = {"measures": quantity}
    if quantity in YIELDS:
        _guess_gas_flow(entry, feeds)
    elif UNITS[quantity]:
        low, high = _USUAL.get(quantity, (0, np.inf))
        other = _OTHER_UNITS.get(UNITS[quantity], UNITS[quantity])
        rescaled = column.typical * (units.factor(other, UNITS[quantity]) or 1)
        fits = not low <= column.typical <= high and low <= rescaled <= high
        entry.keys["unit"] = heading.unit or (other if fits else UNITS[quantity])
        entry.remarks += [UNIT_GUESSED] * (not heading.unit)
    entry.distrust(_doubt_basis(heading, quantity))
    if quantity in _AS_ANALYSED and suits(heading.unit, "kg/m3") and not heading.is_cod:
        entry.keys["measures"] = _AS_ANALYSED[quantity]
    if not distrust_invalid(Sensor, entry):
        level = read_level(entry)
        low, high = _USUAL.get(quantity, (0, np.inf))
        entry.distrust("it is always zero" * (not level and quantity in (*YIELDS, *_USUAL)))
        if not low <= level <= high:
            share = "; it may be a share of TS" * (quantity == "VS" and level < 100)
            entry.distrust(f"it is about {column.typical:.3g}, which a working digester's {quantity} is not{share}")
    for true, titrated in _TITRATED.items():
        entry.remarks += [f'if it is titrated, it measures "{titrated}"'] * (quantity == true)
        entry.remarks += [f'taken as titrated; the true acids are "{true}"'] * (quantity == titrated)
    if UNITS[quantity] and re.search(r"[^\W\d] ?[/:] ?[^\W\d]", heading.label):
        entry.distrust("it seems to be a ratio")
    _doubt_unknown_words(entry)


def _doubt_unknown_words(entry: Entry) -> None:
    """They may change what a heading means, unless they are an instrument's tag or say where in the digester it is."""
    if (words := entry.column.heading.unknown_words) and not entry.column.heading.names_digester:
        entry.distrust(f"{words!r} may name another place or quantity" * (not is_tag(words)))
    entry.remarks += [f"check that {words!r} is this digester's"] * bool(words)


def _doubt_basis(heading: Heading, quantity: str) -> str | None:
    """Why a concentration may count something else than the quantity does."""
    if quantity in STATES and suits(heading.unit, "kg/m3") and not heading.is_cod:
        counted = "COD" if UNITS[quantity] == "kg/m3" else "kmol"
        return f"{quantity} counts {counted}, but this may be the mass that an analysis gives"
    if heading.is_cod and quantity not in ORGANIC:
        return f"it counts COD, but {quantity} counts the acid's own mass; S_ac and S_pro count COD"
    if heading.is_dry_matter and heading.basis != quantity.casefold() and quantity not in ("TS", *YIELDS):
        return "it is a share of the solids, not of the fresh mass"
    if quantity == "NH4_N" and not heading.says_nitrogen:
        return "it may count NH4 and not its nitrogen; if so, add gain = 1.29"
    return None


def _guess_gas_flow(entry: Entry, feeds: Sequence[Entry]) -> None:
    column, unit = entry.column, entry.column.heading.unit
    if not suits(unit, "m3/d") and seems_counter(column):
        entry.keys["counter"] = True
    if not unit:
        unit = "m3" if "counter" in entry.keys else _guess_gas_unit(entry.keys["measures"], column.typical, feeds)
        entry.remarks.append(UNIT_GUESSED)
    entry.keys["unit"] = unit
    if column.spacing >= 1 and suits(unit, "m3/d"):
        entry.keys["averaged"] = True
        entry.remarks.append("taken as each row's mean")


def _guess_gas_unit(quantity: str, typical: float, feeds: Sequence[Entry]) -> str:
    """The one in which the flow best suits the feed. A rarer unit must fit much better."""
    load, is_us = 0.0, any(re.search("(?i)gal|gp[mhd]|lb", entry.keys["unit"]) for entry in feeds)
    choices = _US_GAS_UNITS if is_us else _GAS_UNITS
    for entry in trusted_entries(feeds):
        feed = Feed.model_validate({"column": "", **entry.keys})
        amounts = entry.column.values.diff().clip(lower=0) if feed.counter else entry.column.values
        days = np.ptp(entry.column.times) / DAY + entry.column.spacing
        load += (amounts.sum() / days if feed.is_amount else amounts.mean()) * feed.to_m3 * degradable(feed.inlet)
    if not (load > 0 and typical > 0):
        return choices[0]
    ratios = [typical * (units.factor(unit, "m3/d") or 1) / (YIELDS[quantity] * load) for unit in choices]
    return choices[np.argmin(np.abs(np.log(ratios)) + 0.2 * np.arange(len(ratios)))]


def choose_temperature(entries: Sequence[Entry], stated: float | None) -> None:
    """Trust at most one. Unless its heading names the digester, it must be as warm and steady as a heated one is."""
    for entry in entries:
        column, heading = entry.column, entry.column.heading
        unit = heading.unit or ("K" if column.typical > 250 else "°F" if column.typical > 75 else "°C")
        entry.keys = {"unit": unit}
        entry.remarks += [UNIT_GUESSED] * (not heading.unit and unit != "°C")
        entry.distrust(
            "it seems to be the gas's" * bool(re.search(r"gas(temp|\b)", f"{heading.group} {heading.words}"))
        )
        if unit not in ("°C", "°F", "K"):
            entry.distrust("its unit is not °C, °F or K")
            continue
        celsius, spread = (
            read_celsius(entry),
            np.ptp(column.values.quantile([0.25, 0.75])) / (1.8 if unit == "°F" else 1),
        )
        if stated is not None:
            entry.distrust(
                f"it is about {celsius:.0f} °C, but the digester has {stated:g}" * (abs(celsius - stated) > 4)
            )
        if not (5 <= celsius <= 70 if heading.names_digester else spread < 3 and (stated or 30 <= celsius <= 60)):
            entry.distrust(f"it is about {celsius:.0f} °C and may be the air's")
        _doubt_unknown_words(entry)
        entry.remarks += ["check that it is the digester's"] * (not (heading.names_digester or heading.unknown_words))
    if trusted := trusted_entries(entries):
        best = [entry for entry in trusted if entry.column.heading.names_digester] or trusted
        agree = np.ptp([read_celsius(entry) for entry in best]) <= 1
        for entry in trusted:
            if not agree:
                entry.distrust("several columns may be the digester's temperature, and they differ")
            elif entry is not best[0]:
                entry.distrust(f"{best[0].column.name!r} is taken for the digester's")
