"""The spellings of dates, clock times and UTC offsets, in English and German."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import pandas as pd
from dateutil import parser

from adm1opt.arrays import Array
from adm1opt.logs.remarks import Remarks, refuse
from adm1opt.schema.columns import LogFormat

_GERMAN_MONTHS = (
    *("Januar Jänner Jän", "Februar", "März Maerz Mär Mrz", "April", "Mai", "Juni", "Juli", "August", "September"),
    *("Oktober Okt", "November", "Dezember Dez"),
)
_MORE_DAYS = (
    "Mo Montag",
    "Di Dienstag Tues",
    "Mi Mittwoch Weds",
    "Do Donnerstag Thur Thurs",
    "Fr Freitag",
    "Sa Samstag",
    "So Sonntag",
)
# Hours ahead of UTC. CST and IST are left out, since each is used for several zones.
ZONES = {
    **{"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "MEZ": 1, "CEST": 2, "MESZ": 2},
    **{"EET": 2, "EEST": 3, "SAST": 2, "MSK": 3, "JST": 9, "KST": 9, "AWST": 8, "ACST": 9.5, "ACDT": 10.5},
    **{"AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13, "EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6},
    **{"PST": -8, "PDT": -7, "AKST": -9, "AKDT": -8, "HST": -10},
}
_PATTERNS = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}
_ORDER_KEY = 'set [log] date_order to "dmy", "mdy" or "ymd"'


def _extended(known: list[Any], further: tuple[str, ...]) -> list[Any]:
    return [(*words, *more.split()) for words, more in zip(known, further, strict=True)]


class _Words(parser.parserinfo):
    MONTHS = _extended(parser.parserinfo.MONTHS, _GERMAN_MONTHS)
    WEEKDAYS = _extended(parser.parserinfo.WEEKDAYS, _MORE_DAYS)


_WORDS = _Words()


def read_dates(texts: pd.Series, form: LogFormat, remarks: Remarks) -> pd.DatetimeIndex:
    """Dates, or NaT. Unless an order is given, it is the one that makes sense of all of them."""
    (codes, distinct), order = texts.factorize(), form.date_order
    spaced = pd.Series([_spaced(text) for text in distinct], dtype=object)
    dotted = np.array(["." in text for text in distinct], bool) & (not order)  # these have the day first
    readings = {name: _read(spaced, name) for name in ([order] if order else _PATTERNS)}
    if dotted.any():
        readings["mdy"] = np.where(dotted, readings["dmy"], readings["mdy"])
    first, *others = _best(readings)
    for other in others:
        differs = first.view(np.int64) != other.view(np.int64)
        refuse(texts, differs[codes], f"can be read in two ways; {_ORDER_KEY}")
    for rival in (readings[name] for name in ("dmy", "mdy") if name in readings):
        if _is_likelier(rival, first):
            odd = np.isnat(rival) & ~np.isnat(first)
            remarks.reject_cells(texts, odd[codes], f"is in another order than the other dates; fix it or {_ORDER_KEY}")
            first = rival
        # Among several files, one may have all its dates in the other order.
        for rows in _rows_by_file(texts) if (first.view(np.int64) != rival.view(np.int64)).any() else ():
            if _is_likelier(rival[dates := pd.unique(codes[rows])], first[dates]):
                cause = f"is in another order than the other files' dates; fix them or {_ORDER_KEY}"
                refuse(texts.iloc[rows], ~np.isnat(first[codes[rows]]), cause)
    if form.check_dates and (turned := _were_turned(spaced, first)).any():
        cause = "seems to have had day and month swapped by a spreadsheet, which left the later days as text"
        remarks.reject_cells(texts, turned[codes], f"{cause}; fix it, or set [log] check_dates = false")
        first = np.where(turned, np.datetime64("NaT", "D"), first)
    return pd.DatetimeIndex(first[codes].astype("datetime64[us]"))


def _spaced(text: str) -> str:
    """A date's parts with single spaces between them, and without its weekday."""
    parts = re.findall(r"\d+|[^\W\d_]+", text) if re.fullmatch(r"[\w\s./,-]{6,40}", text) else []
    return " ".join(part for part in parts if _WORDS.weekday(part) is None and not _WORDS.jump(part))


def _read(spaced: pd.Series, order: str) -> Array:
    """The dates in one order. A year of four digits at the start, or a month's name, settles the order by itself."""
    dates = np.full(len(spaced), "NaT", "datetime64[D]")
    for pattern in ("%Y %m %d", "%Y%m%d", *_PATTERNS[order]):
        if (left := np.isnat(dates) & (spaced.str.len() == 8 if pattern == "%Y%m%d" else True)).any():
            dates[left] = pd.to_datetime(spaced[left], format=pattern, errors="coerce").to_numpy("datetime64[D]")
    for i in np.flatnonzero(np.isnat(dates)):
        if len(parts := spaced[i].split()) == 3 and sum(map(str.isdigit, parts)) == 2 and any(map(_WORDS.month, parts)):
            with suppress(ValueError, OverflowError):
                year_first = order == "ymd" and parts[0].isdigit()
                dates[i] = parser.parse(spaced[i], _WORDS, default=datetime.min, yearfirst=year_first).date()
    return dates


def _best(readings: dict[str, Array]) -> list[Array]:
    """The readings that find the most dates. Year first, which few people write, must also give the shortest log."""
    found = {name: dates[~np.isnat(dates)] for name, dates in readings.items()}
    most = max(map(len, found.values()))
    spans = {name: np.ptp(dates.view(np.int64)) if most else 0 for name, dates in found.items() if len(dates) == most}
    if any(span <= spans.get("ymd", -1) for name, span in spans.items() if name != "ymd"):
        del spans["ymd"]
    return [readings[name] for name in spans]


def _is_likelier(rival: Array, chosen: Array) -> bool:
    """Whether an order that fails on a few dates puts the others days apart, where the chosen one puts months."""
    both = ~np.isnat(rival) & ~np.isnat(chosen)
    if both.sum() < 2 or 2 * both.sum() <= np.sum(~np.isnat(chosen)):
        return False
    rival_steps, steps = (np.abs(np.diff(dates[both].view(np.int64))).sum() for dates in (rival, chosen))
    return bool(4 * rival_steps < steps)


def _rows_by_file(texts: pd.Series) -> Iterator[Array]:
    """Each file's rows, if there are several files."""
    files = texts.index.codes[0] if isinstance(texts.index, pd.MultiIndex) else np.zeros(len(texts))
    parts = np.split(np.arange(len(texts)), np.flatnonzero(np.diff(files)) + 1)
    return iter(parts if len(parts) > 1 else ())


def _were_turned(spaced: pd.Series, dates: Array) -> Array:
    """Find the dates that a spreadsheet made of days 1 to 12 in the wrong order, among others that it kept as text."""
    stored = spaced.str.match(r"\d{4} ").to_numpy(bool) & ~np.isnat(dates)
    if stored.any() and (~stored & ~np.isnat(dates)).any():
        turned = pd.to_datetime(spaced[stored], format="%Y %d %m", errors="coerce").to_numpy("datetime64[D]")
        rival = dates.copy()
        rival[stored] = turned
        if not np.isnat(turned).any() and _is_likelier(rival, dates):
            return stored & (rival != dates)
    return np.zeros(len(dates), bool)


def read_clocks(texts: pd.Series, halves: pd.Series) -> pd.TimedeltaIndex:
    """The times since midnight, up to 24:00, from clock times and their "a" or "p". An empty one is midnight."""
    codes, distinct = texts.factorize()
    whole = pd.Series(distinct, dtype=object).replace("", "0:00").str.replace(",", ".")
    clocks = pd.to_timedelta(whole.str.replace(r"^(\d+:\d+)$", r"\1:00", regex=True), errors="coerce")
    since = clocks.to_numpy("timedelta64[us]")[codes]
    noon, half = np.timedelta64(12, "h"), halves.str.lower()
    twelve_hour = (half != "").to_numpy(bool)
    valid = since <= np.where(twelve_hour, np.timedelta64(13 * 3600 - 1, "s"), 2 * noon)
    since = np.where(twelve_hour & (since >= noon), since - noon, since) + (half == "p").to_numpy(bool) * noon
    return pd.TimedeltaIndex(np.where(valid, since, np.timedelta64("NaT", "us")))


def read_offset(text: str) -> timedelta | None:
    """How far a clock is ahead of UTC, from an offset or a zone's abbreviation. None if that is not known."""
    if text.upper() in ZONES:
        return timedelta(hours=ZONES[text.upper()])
    with suppress(ValueError):
        if digits := re.search(r"[-+].*", text):  # dateutil would take UTC+1 for an hour behind, as POSIX does
            offset = parser.parse(f"00:00 {digits[0]}").utcoffset()
            return offset if offset is not None and abs(offset) <= timedelta(hours=14) else None
    return None
