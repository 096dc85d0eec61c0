"""Units and durations as people spell them."""

import re
from datetime import timedelta
from functools import cache
from typing import Any

from adm1opt.errors import InputError

_SPELLINGS = {
    r"\b[Nn](?=m3|m\^3|m?[Ll]\b)|(?<=m3)[Nn]\b": "",  # norm volumes: the digester's gas_reference_c says which norm
    r"(?i)\bs?cf(?=[mhd]$)": "ft3/",
    r"(?i)\bgp(?=[mhd]$)": "gal/",
    r"(?i)(?<=ft3|gal)/m$": "/min",
    r"/H$": "/h",
    r"/D$": "/d",
    r"(?i)\bs?cf\b": "ft3",
    r"(?i)\bmgd\b": "Mgal/d",
    r"(?i)^(vol\.?[- ]?%|% ?vol)$": "%",
    r"(?i)^(-|1|ph)$": "",
}
# pint evaluates arithmetic, so only names with a one-digit power reach it.
_FACTOR = r"(?:[^\W\d]{1,30}|%)(?:\^?-?\d)?"
_UNIT = re.compile(rf"(?:{_FACTOR}(?: ?[/* ] ?{_FACTOR}){{0,3}})?")
_SECONDS = {"w": 604800, "d": 86400, "h": 3600, "min": 60, "s": 1}
_TIME_WORDS = {"week": "w", "day": "d", "hour": "h", "hr": "h", "minute": "min", "second": "s", "sec": "s"}


@cache
def factor(unit: str, target: str) -> float | None:
    """How many of `target` make one `unit`, or None if they measure different things."""
    plain = unit.strip().translate(str.maketrans("²³⁻¹·", "23-1*")).replace("**", "^")
    for pattern, replacement in _SPELLINGS.items():
        plain = re.sub(pattern, replacement, plain)
    if plain == target:
        return 1.0
    try:
        source, goal = _parsed(plain), _parsed(target)
        return float((1.0 * source).to(goal).magnitude) if source.is_compatible_with(goal) else None
    except Exception as error:  # pint's parser has no one type of error
        raise ValueError(f"unknown unit {unit!r:.60}; write it like t/d, m3/h, ft3/min, mg/L or %") from error


def _parsed(unit: str) -> Any:
    if not _UNIT.fullmatch(unit):
        raise ValueError(unit)
    return _registry().parse_units(re.sub(r"\^?(-?\d)", r"**\1", unit))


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


def duration(value: Any) -> timedelta:
    """A time span of a second to a year, from text such as "15min", "1.5 h" or "2 days"."""
    text = f"{value.total_seconds()}s" if isinstance(value, timedelta) else str(value)
    words = "|".join(_TIME_WORDS)
    if match := re.fullmatch(rf"(\d+\.?\d*) ?(?:({'|'.join(_SECONDS)})|({words})s?)", text.strip().lower()):
        seconds = float(match[1]) * _SECONDS[match[2] or _TIME_WORDS[match[3]]]
        if 1 <= seconds <= 366 * _SECONDS["d"]:
            return timedelta(seconds=seconds)
    raise ValueError(f'should be a duration from a second to a year, such as "15min" or "1d", not {value!r:.60}')


def span(value: Any, argument: str) -> timedelta:
    """`duration` for an argument of a Python call."""
    try:
        return duration(value)
    except ValueError as error:
        raise InputError(f"{argument}: {error}") from None


def span_days(value: Any, argument: str) -> float:
    return span(value, argument) / timedelta(days=1)


def duration_text(length: timedelta) -> str:
    """The inverse of `duration`, in the largest unit that gives a whole number."""
    seconds = length.total_seconds()
    unit = next((unit for unit, size in _SECONDS.items() if seconds % size == 0), "s")
    return f"{seconds / _SECONDS[unit]:.15g}{unit}"
