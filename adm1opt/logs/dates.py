"""Read the spellings of dates, clock times and UTC offsets, in English and German."""

import re
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from dateutil import parser

from adm1opt.arrays import Array, Bool, Float
from adm1opt.logs.remarks import Remarks, refuse_cells, split_by_table
from adm1opt.schema.columns import LogFormat

_Days = Float[Array, "dates"]  # dates as days since 1970, with NaN for a text that is no date

_MORE_MONTHS = (
    *("Januar Jänner Jän", "Februar", "März Maerz Mär Mrz", "April", "Mai", "Juni", "Juli", "August", "September"),
    *("Oktober Okt", "November", "Dezember Dez"),
)
_MORE_WEEKDAYS = (
    "Mo Montag",
    "Di Dienstag Tues",
    "Mi Mittwoch Weds",
    "Do Donnerstag Thur Thurs",
    "Fr Freitag",
    "Sa Samstag",
    "So Sonntag",
)
# Hours ahead of UTC. CST and IST are left out, since each is used for several zones.
_ZONES = {
    **{"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "MEZ": 1, "CEST": 2, "MESZ": 2},
    **{"EET": 2, "EEST": 3, "SAST": 2, "MSK": 3, "JST": 9, "KST": 9, "AWST": 8, "ACST": 9.5, "ACDT": 10.5},
    **{"AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13, "EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6},
    **{"PST": -8, "PDT": -7, "AKST": -9, "AKDT": -8, "HST": -10},
}
_MAX_OFFSET = timedelta(hours=14)
_PATTERNS = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}
_ORDER_ADVICE = 'set [log] date_order to "dmy", "mdy" or "ymd"'
_MIN_SPREAD_RATIO = 4  # by which the steps between dates must be shorter in another order, for that to be likelier
_EPOCH = datetime(1970, 1, 1)


def _add_spellings(known: list[Any], more: tuple[str, ...]) -> list[Any]:
    return [(*words, *spellings.split()) for words, spellings in zip(known, more, strict=True)]


class _Vocabulary(parser.parserinfo):
    """The names of months and weekdays that dateutil knows, and the German ones."""

    MONTHS = _add_spellings(parser.parserinfo.MONTHS, _MORE_MONTHS)
    WEEKDAYS = _add_spellings(parser.parserinfo.WEEKDAYS, _MORE_WEEKDAYS)


_VOCABULARY = _Vocabulary()


def read_dates(texts: pd.Series, form: LogFormat, remarks: Remarks) -> pd.DatetimeIndex:
    """Return the dates, or NaT. Unless `[log] date_order` is given, the order is the one that makes sense of all."""
    codes, distinct = texts.factorize()
    normalised = pd.Series([_normalise(text) for text in distinct], dtype=object)
    by_order = {
        order: _parse_dates(normalised, order) for order in ([form.date_order] if form.date_order else _PATTERNS)
    }
    if not form.date_order:  # A date with dots has the day first.
        by_order["mdy"] = np.where(["." in text for text in distinct], by_order["dmy"], by_order["mdy"])
    dates, *as_good = _find_best_orders(by_order)
    for other in as_good:
        refuse_cells(texts, _differ(dates, other)[codes], f"can be read in two ways; {_ORDER_ADVICE}")
    # The order that reads most dates may still be wrong, if a few dates or one file's are written the other way.
    for other in (by_order[order] for order in by_order if order != "ymd"):
        if _is_likelier(other, dates):
            odd = np.isnan(other) & ~np.isnan(dates)
            cause = f"is in another order than the other dates; fix it or {_ORDER_ADVICE}"
            remarks.reject_cells(texts, odd[codes], cause)
            dates = other
        if _differ(dates, other).any():
            for rows in split_by_table(texts.index):
                in_file = pd.unique(codes[rows])
                if _is_likelier(other[in_file], dates[in_file]):
                    cause = f"is in another order than the other files' dates; fix them or {_ORDER_ADVICE}"
                    refuse_cells(texts.iloc[rows], ~np.isnan(dates[codes[rows]]), cause)
    if form.check_dates:
        swapped = _find_swapped(normalised, dates)
        cause = "seems to have had day and month swapped by a spreadsheet, which left the later days as text"
        remarks.reject_cells(texts, swapped[codes], f"{cause}; fix it, or set [log] check_dates = false")
        dates = np.where(swapped, np.nan, dates)
    return pd.DatetimeIndex(dates.astype("datetime64[D]").astype("datetime64[us]")[codes])


def _normalise(text: str) -> str:
    """Return a date's parts with single spaces between them, and without its weekday."""
    parts = re.findall(r"\d+|[^\W\d_]+", text) if re.fullmatch(r"[\w\s./,-]{6,40}", text) else []
    return " ".join(part for part in parts if _VOCABULARY.weekday(part) is None and not _VOCABULARY.jump(part))


def _parse_pattern(texts: pd.Series, pattern: str) -> _Days:
    dates = pd.to_datetime(texts, format=pattern, errors="coerce").to_numpy("datetime64[D]")
    return (dates - np.datetime64(0, "D")) / np.timedelta64(1, "D")


def _parse_dates(texts: pd.Series, order: str) -> _Days:
    """Read dates in one order. A year of four digits at the start, or a month's name, settles the order by itself."""
    dates = np.full(len(texts), np.nan)
    for pattern in ("%Y %m %d", "%Y%m%d", *_PATTERNS[order]):
        if (unread := np.isnan(dates) & (texts.str.len() == 8 if pattern == "%Y%m%d" else True)).any():
            dates[unread] = _parse_pattern(texts[unread], pattern)
    for i in np.flatnonzero(np.isnan(dates)):
        parts = texts[i].split()
        if len(parts) == 3 and sum(map(str.isdigit, parts)) == 2 and any(map(_VOCABULARY.month, parts)):
            year_first = order == "ymd" and parts[0].isdigit()
            with suppress(ValueError, OverflowError):
                date = parser.parse(texts[i], _VOCABULARY, default=datetime.min, yearfirst=year_first)
                dates[i] = (date - _EPOCH).days
    return dates


def _differ(dates: _Days, other: _Days) -> Bool[Array, "dates"]:
    """Tell where two readings differ. They agree where neither finds a date."""
    return (dates != other) & ~(np.isnan(dates) & np.isnan(other))


def _find_best_orders(by_order: dict[str, _Days]) -> list[_Days]:
    """Return the readings that find the most dates. Year first, which few write, must also give the shortest log."""
    found = {order: dates[~np.isnan(dates)] for order, dates in by_order.items()}
    most = max(map(len, found.values()))
    spans = {order: np.ptp(dates) if most else 0 for order, dates in found.items() if len(dates) == most}
    if any(span <= spans.get("ymd", -1) for order, span in spans.items() if order != "ymd"):
        del spans["ymd"]
    return [by_order[order] for order in spans]


def _is_likelier(other: _Days, chosen: _Days) -> bool:
    """Tell whether another order reads most of the dates, and puts them days apart where the chosen one puts months."""
    both = ~np.isnan(other + chosen)
    if 2 * both.sum() <= np.sum(~np.isnan(chosen)):
        return False
    return bool(_MIN_SPREAD_RATIO * abs(np.diff(other[both])).sum() < abs(np.diff(chosen[both])).sum())


def _find_swapped(texts: pd.Series, dates: _Days) -> Bool[Array, "dates"]:
    """Find the dates that a spreadsheet made of days 1 to 12 in the wrong order, among others that it kept as text."""
    converted = texts.str.match(r"\d{4} ").to_numpy(bool) & ~np.isnan(dates)
    if converted.any() and (~converted & ~np.isnan(dates)).any():
        other = dates.copy()
        other[converted] = _parse_pattern(texts[converted], "%Y %d %m")
        if not np.isnan(other[converted]).any() and _is_likelier(other, dates):
            return _differ(other, dates)
    return np.zeros(len(dates), bool)


def read_clocks(texts: pd.Series, halves: pd.Series) -> pd.TimedeltaIndex:
    """Return the times since midnight, up to 24:00, or NaT. An empty text is midnight.

    `halves` has the "a" of AM or the "p" of PM for a time on the twelve-hour clock, and is empty for others.
    """
    codes, distinct = texts.factorize()
    clocks = pd.Series(distinct, dtype=object).replace("", "0:00").str.replace(",", ".")
    clocks = clocks.str.replace(r"^(\d+:\d+)$", r"\1:00", regex=True)
    since = pd.to_timedelta(clocks, errors="coerce").to_numpy("timedelta64[us]")[codes]
    noon = np.timedelta64(12, "h")
    twelve_hour = (halves != "").to_numpy(bool)
    valid = since <= np.where(twelve_hour, np.timedelta64(13 * 3600 - 1, "s"), 2 * noon)  # 12:59:59 or 24:00
    since[twelve_hour & (since >= noon)] -= noon
    since[(halves.str.lower() == "p").to_numpy(bool)] += noon
    return pd.TimedeltaIndex(np.where(valid, since, np.timedelta64("NaT", "us")))


def read_offset(text: str, zone: str | None) -> timedelta | None:
    """Return how far a clock is ahead of UTC, from an offset or a zone's abbreviation, or None if that is not known.

    An abbreviation that the log's own `zone` uses, in winter or in summer, means what it means there.
    """
    name = text.upper()
    for month in (1, 7):
        if zone and (time := datetime(2025, month, 1, tzinfo=ZoneInfo(zone))).tzname() == name:
            return time.utcoffset()
    if name in _ZONES:
        return timedelta(hours=_ZONES[name])
    with suppress(ValueError):
        if digits := re.search(r"[-+].*", text):  # dateutil would take UTC+1 for an hour behind, as POSIX does.
            offset = parser.parse(f"00:00 {digits[0]}").utcoffset()
            if offset is not None and abs(offset) <= _MAX_OFFSET:
                return offset
    return None
