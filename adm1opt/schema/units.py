"""Units and durations as people spell them."""

import re
from contextlib import suppress
from datetime import timedelta
from functools import cache, reduce
from typing import Any

import pandas as pd

from adm1opt.errors import InputError

# Whole units that are written as one word, or around a symbol.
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
# The symbols that plants use, in any letter case, by pint's name for each. pint would take `mt` for a millitonne.
_SYMBOLS = {
    **{"gram": "g gramm", "kilogram": "kg", "milligram": "mg", "microgram": "ug µg μg", "pound": "lb lbs"},
    **{"metric_ton": "t to tonne tonnes tonnen", "meter": "m", "decimeter": "dm", "centimeter": "cm", "foot": "ft"},
    **{"liter": "l ltr", "milliliter": "ml", "centiliter": "cl", "deciliter": "dl", "hectoliter": "hl"},
    **{"kiloliter": "kl", "gallon": "gal gals", "kilogallon": "kgal", "megagallon": "mgal", "yard": "yd"},
    **{"second": "s sec", "minute": "min", "hour": "h hr hrs std", "day": "d day tag", "week": "wk woche"},
    **{"percent": "%", "permille": "‰", "ppm": "ppm ppmv", "mole": "mol", "kilomole": "kmol", "millimole": "mmol meq"},
    **{"bar": "bar", "millibar": "mbar", "pascal": "pa", "hectopascal": "hpa", "kilopascal": "kpa", "atm": "atm"},
    **{"psi": "psi", "microliter": "ul µl μl", "cubic_centimeter": "cc", "year": "a yr jahr"},
    "decimetric_ton": "decitonne dezitonne",
}
_NAMES = {symbol: name for name, symbols in _SYMBOLS.items() for symbol in symbols.split()}
_CASED = {"Mg": "megagram", "ML": "megaliter", "Ml": "megaliter", "M": "molar", "mM": "millimolar"}
_TONS = "t (1,000 kg), short_ton (2,000 lb) or long_ton (2,240 lb)"
_AMBIGUOUS = {
    **dict.fromkeys(("ton", "tons", "tpd"), _TONS),
    **{
        "mt": "t for metric tonnes",
        "gr": "g, or grain",
        "dt": "decitonne (100 kg), or the fresh mass and not dry tons",
        "bbl": "oil_barrel (159 L), or the volume in gal or L",
    },
    **dict.fromkeys(("kft", "kcf", "mcf", "mscf", "mmcf", "mmscf"), "kilocubic_foot (1,000 ft³) or megacubic_foot"),
}
# pint evaluates arithmetic, so only names with a one-digit power reach it.
_NAME = r"[^\W\d]{1,30}|[%‰]"
_FACTOR = rf"(?:{_NAME})(?:\^?-?\d)?"
_UNIT = re.compile(rf"(?:{_FACTOR}(?: ?[/* ] ?{_FACTOR}){{0,3}})?")
_SECONDS = {"w": 604800, "d": 86400, "h": 3600, "min": 60, "s": 1}


@cache
def factor(unit: str, target: str) -> float | None:
    """How many of `target` make one `unit`, or None if they measure different things.

    Raises:
        ValueError: if a unit is unknown, or has several meanings.
    """
    if (spelled := _respelled(unit)) == _respelled(target):
        return 1.0
    source, goal = _parsed(spelled, unit), _parsed(_respelled(target), target)
    return float((1.0 * source).to(goal).magnitude) if source.is_compatible_with(goal) else None


def reference_celsius(unit: str) -> float | None:
    """The temperature at which a unit such as Nm3 or scf states a gas volume. None for a plain volume."""
    return next((celsius for pattern, celsius in _NORMS.items() if re.search(pattern, _in_ascii(unit))), None)


def _in_ascii(unit: str) -> str:
    return " ".join(unit.split()).translate(str.maketrans("²³⁻¹·", "23-1*")).replace("**", "^")


def without_norm(unit: str) -> str:
    """The plain volume in a unit such as Nm3/h."""
    return reduce(lambda text, pattern: re.sub(pattern, "", text), _NORMS, _in_ascii(unit))


def spell_out(unit: str) -> str:
    """Write a unit that is refused as ambiguous or rare with the full names of what pint takes its symbols for."""
    with suppress(ValueError):
        factor(unit, "m3")
        return unit

    def name_of(symbol: re.Match[str]) -> str:
        with suppress(ValueError):
            factor(symbol[0], "m3")
            return symbol[0]
        name = _registry().get_name(symbol[0]) if symbol[0] in _registry() else symbol[0]
        return "short_ton" if name == "ton" else str(name)

    return re.sub(_NAME, name_of, _respelled(unit))


def _respelled(unit: str) -> str:
    return reduce(lambda text, pair: re.sub(pair[0], pair[1], text), _SPELLINGS.items(), without_norm(unit))


def _parsed(spelled: str, unit: str) -> Any:
    unknown = f"unknown unit {unit!r:.60}; write it like t/d, m3/h, ft3/min, mg/L or %"

    def name_of(symbol: re.Match[str]) -> str:
        word = symbol[0].casefold()
        if word in _AMBIGUOUS or (symbol[0] == "MG" and not re.search("(?i)/ ?(l|kg)$", spelled)):
            raise ValueError(f"unit {unit!r:.60} has several meanings; write {_AMBIGUOUS.get(word, 'mg, Mg or Mgal')}")
        # In capitals, M3 is still a cubic metre and Mg/L a milligram in a litre.
        cased = None if re.search(r"(?i)^mg ?/ ?l$|\bm\^?3", spelled) and word in ("m", "mg") else _CASED.get(symbol[0])
        if name := cased or _NAMES.get(word):
            return name
        # Any other unit must be spelled out, as in "kilograms" or "imperial_gallon".
        if len(word) > 3 and _registry().parse_unit_name(word):
            full = _registry().get_name(word)
            if len(word) >= len(full) - 1 or "_" in word:
                return word
        raise ValueError(unknown)

    if not _UNIT.fullmatch(spelled):
        raise ValueError(unknown)
    named = re.sub(_NAME, name_of, spelled)
    try:
        return _registry().parse_units(re.sub(r"\^?(-?\d)", r"**\1", named))
    except Exception as error:  # pint's parser has no one type of error
        raise ValueError(unknown) from error


@cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()


def feed_unit(unit: str, density: float) -> tuple[float, bool]:
    """The multiplier to m³/d or to m³, and whether the unit is an amount and not a rate."""
    kinds = {"t/d": (1000 / density, False), "m3/d": (1.0, False), "t": (1000 / density, True), "m3": (1.0, True)}
    if unit in kinds:
        return kinds[unit]
    for kind, (to_m3, is_amount) in kinds.items():
        if size := factor(unit, kind):
            return size * to_m3, is_amount
    raise ValueError(f"unit {unit!r} is neither a mass or volume (kg, m3) nor one per time (t/d, m3/h)")


def parse_duration(value: Any) -> timedelta:
    """A time span of a second to a year, from text such as "15min", "1.5 h" or "2 days"."""
    text = f"{value.total_seconds()}s" if isinstance(value, timedelta) else str(value).strip().lower()
    # pandas would read "1,5h" as 15 hours and "1m" as a minute, and it wants D and W in capitals.
    if re.fullmatch(r"(?:\d{1,9}(?:\.\d*)? ?(?!m(?![a-z]))[a-z]+ ?){1,4}", text):
        with suppress(ValueError, OverflowError):
            length = pd.Timedelta(re.sub(r"(?<![a-z])([dw])(?:eeks?)?(?![a-z])", lambda unit: unit[1].upper(), text))
            if timedelta(seconds=1) <= length <= timedelta(days=366):
                return length.round("us").to_pytimedelta()
    raise ValueError(f'should be a duration from a second to a year, such as "15min" or "1d", not {value!r:.60}')


def parse_span(value: Any, argument: str) -> timedelta:
    """`duration` for an argument of a Python call."""
    try:
        return parse_duration(value)
    except ValueError as error:
        raise InputError(f"{argument}: {error}") from None


def parse_days(value: Any, argument: str) -> float:
    return parse_span(value, argument) / timedelta(days=1)


def format_duration(length: timedelta) -> str:
    """The inverse of `duration`, in the largest unit that gives a whole number."""
    seconds = length.total_seconds()
    unit = next((unit for unit, size in _SECONDS.items() if seconds % size == 0), "s")
    return f"{seconds / _SECONDS[unit]:.15g}{unit}"
