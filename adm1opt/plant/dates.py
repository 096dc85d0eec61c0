"""The spellings of dates, clock times and UTC offsets."""

import re
from contextlib import suppress
from datetime import date, timedelta

import numpy as np
import pandas as pd

from adm1opt.core.dae import Array
from adm1opt.plant.numbers import refuse

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]* )?"
_PART = r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
_DATE = re.compile(rf"{_WEEKDAY}{_PART}[-/., ]+{_PART}[-/., ]+{_PART}\.?|(\d{{4}})(\d\d)(\d\d)")
_ORDERS = ("dmy", "mdy", "ymd")


def read_dates(texts: pd.Series, order: str | None) -> pd.DatetimeIndex:
    """Dates, or NaT. Unless an order is given, it is the one that makes sense of all of them."""
    codes, distinct = texts.factorize()
    readings = {
        name: np.array([_date(text, name, bool(order)) for text in distinct], "datetime64[D]")
        for name in ([order] if order else _ORDERS)
    }
    first, *others = _best(readings)
    for other in others:
        differs = first.view(np.int64) != other.view(np.int64)
        refuse(texts, differs[codes], 'can be read in two ways; set [log] date_order to "dmy", "mdy" or "ymd"')
    return pd.DatetimeIndex(first[codes].astype("datetime64[us]"))


def _best(readings: dict[str, Array]) -> list[Array]:
    """The readings that find the most dates. Year first, which few people write, must also give the shortest log."""
    found = {name: dates[~np.isnat(dates)] for name, dates in readings.items()}
    most = max(map(len, found.values()))
    spans = {name: np.ptp(dates.view(np.int64)) if most else 0 for name, dates in found.items() if len(dates) == most}
    if any(span <= spans.get("ymd", -1) for name, span in spans.items() if name != "ymd"):
        del spans["ymd"]
    return [readings[name] for name in spans]


def _date(text: str, order: str, declared: bool) -> date | None:
    if not (match := _DATE.fullmatch(" ".join(text.lower().split()))):
        return None
    parts = [part for part in match.groups() if part]
    if len(parts[0]) == 4 and parts[0].isdigit():
        order = "ymd"
    elif parts[0].isalpha():
        order = "mdy"
    elif not declared and ("." in text or parts[1].isalpha()) and order == "mdy":
        order = "dmy"
    day, month, year = (parts[order.index(letter)] for letter in "dmy")
    with suppress(ValueError):
        number = _MONTHS.index(month[:3]) + 1 if month.isalpha() else int(month)
        century = {2: 1900 if year >= "70" else 2000, 4: 0}.get(len(year))
        return None if century is None else date(century + int(year), number, int(day))
    return None


def read_clock(text: str) -> timedelta | None:
    """The time since midnight, up to 24:00."""
    hour, minute, second = (*map(float, re.findall(r"\d+(?:\.\d+)?", text.replace(",", "."))), 0, 0, 0)[:3]
    if half := re.search("[ap]", text.lower()):
        if hour > 12:
            return None
        hour = hour % 12 + 12 * (half[0] == "p")
    clock = timedelta(hours=hour, minutes=minute, seconds=second)
    return clock if minute < 60 and second < 61 and clock <= timedelta(days=1) else None


def read_offset(text: str) -> timedelta | None:
    """How far a clock is ahead of UTC."""
    if not (match := re.search(r"([-+])(\d\d?):?(\d\d)?$", text)):
        return timedelta(0)
    offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
    return None if offset > timedelta(hours=14) else -offset if match[1] == "-" else offset
