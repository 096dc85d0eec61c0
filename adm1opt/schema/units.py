"""Units and durations as people spell them.

A unit is first respelled in a standard way, then each of its symbols is replaced by pint's name for it, and only then
does pint convert it. Left to itself, pint would take `mt` for a millitonne.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from functools import cache
from typing import Any

import pandas as pd

from adm1opt.errors import InputError

# Patterns of units that are written as one word or around a symbol, and what replaces each, in this order.
_SPELLINGS = {
    r"(?i)\ba?cf(?=[mhd]$)": "ft3/",
    r"(?i)\bgp(?=[mhd]$)": "gal/",
    r"(?i)(?<=ft3|gal)/m$": "/min",
    r"(?i)\b(?:a?cf|cu\.? ?ft)\b": "ft3",
    r"(?i)\bmgd\b": "megagallon/d",
    r"(?i)\bcbm\b": "m3",
    r"(?i) (?:per|pro) ": "/",
    r"(?i)(?<=[a-z%3]) ?\b(?:FM|OS)\b|(?<=[tg])FM\b": "",  # fresh matter
    r"(?i)^(?:(?:vol|v|gew|wt|w)\.?[- ]?%|% ?\(?(?:vol\.?|v/v|w/w)\)?)$": "%",
    r"(?i)^(?:-|1|ph|s\.?u\.?)$": "",
}
# Volumes of gas that state their own reference temperature in °C. All are dry, and at 1.01325 bar.
_NORMS = {
    r"(?i)\bn(?=c?m\^?3|cbm|m?l\b)|(?:(?<=m3)|(?<=\bl)|(?<=\bml))(?:_?n| ?i\. ?n\.?| ?\(?stp\)?)(?=$|[ /])": 0.0,
    r"(?i)\bs(?=m3|m\^3)": 15.0,
    r"(?i)\bs(?=cf[mhd]?\b)": (60 - 32) / 1.8,
}
# The symbols that plants use, in any letter case, by pint's name for each: masses, lengths, volumes, times and others.
_SYMBOLS = {
    **{"microgram": "ug µg μg", "milligram": "mg", "gram": "g gramm", "kilogram": "kg", "pound": "lb lbs"},
    **{"metric_ton": "t to tonne tonnes tonnen", "decimetric_ton": "decitonne dezitonne"},
    **{"centimeter": "cm", "decimeter": "dm", "meter": "m", "foot": "ft", "yard": "yd"},
    **{"microliter": "ul µl μl", "milliliter": "ml", "cubic_centimeter": "cc", "centiliter": "cl", "deciliter": "dl"},
    **{"liter": "l ltr", "hectoliter": "hl", "kiloliter": "kl"},
    **{"gallon": "gal gals", "kilogallon": "kgal", "megagallon": "mgal"},
    **{"second": "s sec", "minute": "min", "hour": "h hr hrs std", "day": "d day tag"},
    **{"week": "wk woche", "year": "a yr jahr"},
    **{"percent": "%", "permille": "‰", "ppm": "ppm ppmv", "mole": "mol", "kilomole": "kmol", "millimole": "mmol meq"},
    **{"bar": "bar", "millibar": "mbar", "pascal": "pa", "hectopascal": "hpa", "kilopascal": "kpa"},
    **{"atm": "atm", "psi": "psi"},
    **{"watt": "w", "kilowatt": "kw kwe kwel", "megawatt": "mw mwe mwel"},
    **{"watt_hour": "wh", "kilowatt_hour": "kwh kwhel", "megawatt_hour": "mwh mwhel"},
}
_PINT_NAMES = {symbol: name for name, symbols in _SYMBOLS.items() for symbol in symbols.split()}
_CASE_SENSITIVE = {"Mg": "megagram", "ML": "megaliter", "Ml": "megaliter", "M": "molar", "mM": "millimolar"}
# Symbols with several meanings, and what to write instead.
_AMBIGUOUS = {
    **dict.fromkeys(("ton", "tons", "tpd"), "t (1,000 kg), short_ton (2,000 lb) or long_ton (2,240 lb)"),
    "mt": "t for metric tonnes",
    "gr": "g, or grain",
    "dt": "decitonne (100 kg), or the fresh mass and not dry tons",
    "bbl": "oil_barrel (159 L), or the volume in gal or L",
    **dict.fromkeys(("kft", "kcf", "mcf", "mscf", "mmcf", "mmscf"), "kilocubic_foot (1,000 ft³) or megacubic_foot"),
}
# pint evaluates arithmetic, so only up to four symbols, each with a one-digit power, may reach it.
_SYMBOL = r"[^\W\d]{1,30}|[%‰]"
_POWER = rf"(?:{_SYMBOL})(?:\^?-?\d)?"
_UNIT = re.compile(rf"(?:{_POWER}(?: ?[/* ] ?{_POWER}){{0,3}})?")
_SECONDS = {"w": 604800, "d": 86400, "h": 3600, "min": 60, "s": 1}


@cache
def conversion_factor(unit: str, target: str) -> float | None:
    """Return how many of `target` make one `unit`, or None if they measure different things.

    Raises:
        ValueError: if a unit is unknown, or has several meanings.
    """
    if _respell(unit) == _respell(target):
        return 1.0
    source = 1.0 * _parse_unit(unit)
    goal = _parse_unit(target)
    return float(source.to(goal).magnitude) if source.is_compatible_with(goal) else None


def find_size(unit: str, sizes: Mapping[str, float]) -> float | None:
    """Return the size of a unit, given that of one unit of each kind that it may be. It is None for another kind."""
    return next((factor * size for kind, size in sizes.items() if (factor := conversion_factor(unit, kind))), None)


def strip_substance(unit: str, spellings: str) -> str:
    """Return a unit without the substance that it is of, as in "mg N/L" or "% of TS". `spellings` is a pattern."""
    return re.sub(rf"(?i)(?:(?<=[g%])| ?(?:as|als|of|der)? )(?:{spellings})(?![a-z])", "", unit)


def parse_feed_unit(unit: str, density: float) -> tuple[float, bool]:
    """Return the multiplier to m³/d or to m³ at a `density` in kg/m³, and whether the unit is an amount."""
    to_m3 = {"t/d": 1000 / density, "m3/d": 1.0, "t": 1000 / density, "m3": 1.0}
    # These four are recognised without the slow import of pint.
    for kind in [unit] if unit in to_m3 else to_m3:
        if size := conversion_factor(unit, kind):
            return size * to_m3[kind], kind in ("t", "m3")
    raise ValueError(f"unit {unit!r} is neither a mass or volume (kg, m3) nor one per time (t/d, m3/h)")


def parse_rate_unit(unit: str, rate: tuple[str, float], amount: tuple[str, float], kinds: str) -> tuple[float, bool]:
    """Return the multiplier to the model's unit, and whether a unit is an amount.

    Args:
        rate, amount: a unit of each kind, with its own multiplier.
        kinds: both kinds in words, for the message.
    """
    for kind, multiplier in [amount] if unit == amount[0] else [rate, amount]:
        if size := conversion_factor(unit, kind):
            return size * multiplier, kind == amount[0]
    raise ValueError(f"unit {unit!r} is neither {kinds}")


def reference_celsius(unit: str) -> float | None:
    """Return the temperature at which a unit such as Nm3 or scf states a gas volume, or None for a plain volume."""
    return next((celsius for pattern, celsius in _NORMS.items() if re.search(pattern, _to_ascii(unit))), None)


def strip_reference(unit: str) -> str:
    """Return a unit such as Nm3/h with a plain volume, as m3/h."""
    unit = _to_ascii(unit)
    for pattern in _NORMS:
        unit = re.sub(pattern, "", unit)
    return unit


def spell_out(unit: str) -> str:
    """Write a unit that is refused as ambiguous or rare with the full names of what pint takes its symbols for."""

    def spell_symbol(found: re.Match[str]) -> str:
        symbol = found[0]
        if _is_accepted(symbol):
            return symbol
        name = _load_pint().get_name(symbol) if symbol in _load_pint() else symbol
        return "short_ton" if name == "ton" else name

    return unit if _is_accepted(unit) else re.sub(_SYMBOL, spell_symbol, _respell(unit))


def _is_accepted(unit: str) -> bool:
    with suppress(ValueError):
        _parse_unit(unit)
        return True
    return False


def _to_ascii(unit: str) -> str:
    return " ".join(unit.split()).translate(str.maketrans("²³⁻¹·", "23-1*")).replace("**", "^")


def _respell(unit: str) -> str:
    unit = strip_reference(unit)
    for pattern, replacement in _SPELLINGS.items():
        unit = re.sub(pattern, replacement, unit)
    return unit


def _parse_unit(unit: str) -> Any:
    """Return a unit as pint's, or raise `ValueError` if it is unknown or ambiguous."""
    text = _respell(unit)
    unknown = ValueError(f"unknown unit {unit!r:.60}; write it like t/d, m3/h, ft3/min, mg/L or %")

    def find_pint_name(found: re.Match[str]) -> str:
        symbol = found[0]
        word = symbol.casefold()
        if word in _AMBIGUOUS or (symbol == "MG" and not re.search("(?i)/ ?(l|kg)$", text)):
            raise ValueError(f"unit {unit!r:.60} has several meanings; write {_AMBIGUOUS.get(word, 'mg, Mg or Mgal')}")
        # In capitals, M3 is still a cubic metre and Mg/L a milligram in a litre.
        if symbol in _CASE_SENSITIVE and not (word in ("m", "mg") and re.search(r"(?i)^mg ?/ ?l$|\bm\^?3", text)):
            return _CASE_SENSITIVE[symbol]
        if word in _PINT_NAMES:
            return _PINT_NAMES[word]
        # Any other unit must be spelled out, as in "kilograms" or "imperial_gallon".
        is_known = len(word) > 3 and _load_pint().parse_unit_name(word)
        if is_known and (len(word) >= len(_load_pint().get_name(word)) - 1 or "_" in word):
            return word
        raise unknown

    if not _UNIT.fullmatch(text):
        raise unknown
    names = re.sub(_SYMBOL, find_pint_name, text)
    try:
        return _load_pint().parse_units(re.sub(r"\^?(-?\d)", r"**\1", names))
    except Exception as error:  # pint's parser has no one type of error
        raise unknown from error


@cache
def _load_pint() -> Any:
    """Return pint's registry of units, which is slow to import and to build."""
    import pint

    return pint.UnitRegistry()


def parse_duration(value: Any) -> timedelta:
    """Read a time span of a second to a year, from text such as "15min", "1.5 h" or "2 days"."""
    text = f"{value.total_seconds()}s" if isinstance(value, timedelta) else str(value).strip().lower()
    # pandas would read "1,5h" as 15 hours and "1m" as a minute, and it wants D and W in capitals.
    if re.fullmatch(r"(?:\d{1,9}(?:\.\d*)? ?(?!m(?![a-z]))[a-z]+ ?){1,4}", text):
        with suppress(ValueError, OverflowError):
            length = pd.Timedelta(re.sub(r"(?<![a-z])([dw])(?:eeks?)?(?![a-z])", lambda unit: unit[1].upper(), text))
            if timedelta(seconds=1) <= length <= timedelta(days=366):
                return length.round("us").to_pytimedelta()
    raise ValueError(f'should be a duration from a second to a year, such as "15min" or "1d", not {value!r:.60}')


def parse_duration_argument(value: Any, argument: str) -> timedelta:
    """Read a duration that is an argument of a Python call. An `InputError` names that `argument`."""
    try:
        return parse_duration(value)
    except ValueError as error:
        raise InputError(f"{argument}: {error}") from None


def parse_days(value: Any, argument: str) -> float:
    """Read a duration that is an argument of a Python call, in days."""
    return parse_duration_argument(value, argument) / timedelta(days=1)


def format_duration(length: timedelta) -> str:
    """Write a duration as `parse_duration` reads it, in the largest unit that gives a whole number."""
    seconds = length.total_seconds()
    unit = next((unit for unit, size in _SECONDS.items() if seconds % size == 0), "s")
    return f"{seconds / _SECONDS[unit]:.15g}{unit}"
