"""From the cells of a table's time columns to each row's time."""

import re
from datetime import UTC, datetime, timedelta, timezone
from functools import reduce
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa  # type: ignore[import-untyped]

from adm1opt.arrays import Array
from adm1opt.logs.cells import UNCALCULATED, UNCALCULATED_CAUSE
from adm1opt.logs.dates import read_clocks, read_dates, read_offset
from adm1opt.logs.numbers import as_numbers, as_text, find_decimal_marks, holds_numbers
from adm1opt.logs.remarks import Fate, Remarks, refuse
from adm1opt.schema.columns import ELAPSED, LogFormat, plain
from adm1opt.times import DAY, to_instants

_STAMP = (
    r"(?i)^(?P<date>.*?)(?:(?:T|[ ,_-]+)(?P<clock>\d\d?:[0-5]?\d(?::(?:[0-5]?\d|60)(?:[.,]\d+)?)?)"
    r"(?: *(?P<half>[ap])\.?m\.?| *uhr)? *\(?(?P<offset>Z|[A-Z]{2,3}[TCZK]|(?:UTC|GMT)?[-+]\d\d?(?::?\d\d)?)?\)?)?$"
)
_SUMS = r"(?:sub)?totals?|sums?|means?|averages?|\w*summen?|\w*gesamt\w*|\w*mittel(?:w|werte?)?|\w*durchschnitt|[ØΣ∑⌀]"
_STATISTICS = (
    r"median|avg|schnitt|mw|min(?:im(?:um|a))?|max(?:im(?:um|a))?|count|anzahl|st\w*\W*(?:dev|abw)\w*|"
    r"limits?|grenzwerte?"
)
# Such a word, perhaps with a few others and a year, as in "Total May 2026".
_LABEL = r"(?i)(?:[^\W\d]+\W+){{0,2}}\W*(?:{})(?:\W+(?:[^\W\d]+|\d{{1,4}})){{0,3}}\W*"
_TOTAL, _SUM = re.compile(_LABEL.format(f"{_SUMS}|{_STATISTICS}")), re.compile(_LABEL.format(_SUMS))
_ROWS_PER_TOTAL = 7  # at the least
_EPOCHS = {"excel": ("1899-12-30", 86400), "unix": ("1970-01-01", 1)}
_EARLIEST_SERIAL = np.datetime64("1972-01-01")  # a smaller number counts from the log's start, not from an epoch


def read_times(
    cells: pd.DataFrame, form: LogFormat, remarks: Remarks | None = None, captions: pd.Series | None = None
) -> pd.DatetimeIndex:
    """Each row's time. It is NaT for totals, and for rows with neither a time nor a number, such as units and notes.

    Args:
        captions: each row's text to the left of its time, where a row of totals may say what it is.
    """
    remarks, first = remarks or Remarks(), cells[form.time[0]]
    if first.dtype.kind == "M" and not set(form.time[1:]) & set(cells):
        stamps, times = first, pd.DatetimeIndex(first)
    elif is_elapsed(cells, form):
        stamps, times = first, read_elapsed(cells, form)
    else:
        stamps = _joined(cells, form)
        spelled = form.time_format is None or form.time_format in ELAPSED
        times = _by_spelling(stamps, form, remarks) if spelled else _by_format(stamps, str(form.time_format))
    times = pd.DatetimeIndex(times.where((times.year >= 1900) & (times.year < 2200))).as_unit("us")
    labels = np.full(len(cells), "", object)
    if captions is not None and (captions != "").any():
        # A caption that many rows have, such as an operator's name, says nothing of totals.
        codes, distinct = captions.factorize()
        rare = np.bincount(codes, times.notna(), len(distinct)) <= max(1, len(cells) / _ROWS_PER_TOTAL)
        labels = np.where(rare, np.asarray(distinct, object), "")[codes]
        is_sum = np.array([bool(_SUM.fullmatch(label)) for label in distinct]) & rare
        times = pd.DatetimeIndex(times.where(~is_sum[codes]))
    if (lost := times.isna()).any():
        _account_for(cells[lost], stamps[lost], labels[lost], form, remarks)
    if form.zone:
        return times.tz_convert(form.zone) if times.tz else _localized(times, stamps, form.zone, remarks)
    return times


def _account_for(cells: pd.DataFrame, stamps: pd.Series, captions: Array, form: LogFormat, remarks: Remarks) -> None:
    """Rows without a time are skipped if they are totals or hold no number, and are faulty otherwise."""
    texts = as_text(stamps)
    total = np.array(
        [
            bool(_TOTAL.fullmatch(text or caption) or _SUM.fullmatch(caption))
            for text, caption in zip(texts, captions, strict=True)
        ],
        bool,
    )
    uncalculated = texts.str.contains(UNCALCULATED, regex=False).to_numpy(bool)
    faulty = holds_numbers(cells.drop(columns=list(form.time), errors="ignore"), form) & ~total
    remarks.reject_cells(stamps, uncalculated & faulty, UNCALCULATED_CAUSE)
    formats = '"excel", "unix" or a pattern such as "%Y%m%d%H%M"'
    if holds_numbers(stamps[faulty].head(1).to_frame(), form).any():
        formats = f'"days" or "hours" for the time since a start, or {formats}'
    advice = f"correct or remove the row, or set [log] time_format ({formats}) or date_order"
    remarks.reject_cells(stamps, faulty & ~uncalculated, f"is not a date and time; {advice}")
    for which, fate in ((total, Fate.TOTAL), (faulty, Fate.FAULTY), (~total & ~faulty, Fate.EMPTY)):
        remarks.count(cells.index[which], fate)


def _joined(cells: pd.DataFrame, form: LogFormat) -> pd.Series:
    """The time columns as one text: date and clock, or year, month, day and the clock or its parts."""
    names = list(form.time)
    if sorted(map(plain, names[:3])) == ["day", "month", "year"]:
        names[:3] = sorted(names[:3], key=plain, reverse=True)
    parts = [as_text(cells[name]) for name in names]
    if len(parts) == 1:
        return parts[0]
    parts[-1] = _with_end_of_day(parts[-1])
    # Spreadsheets store a date as its midnight, a clock time on a day of their epoch, and a whole number as a float.
    padding = r"^1(?:899|90\d)-\d\d-\d\d |^0 days |[ T]00:00:00$|\.0$"
    parts = [part.str.replace(padding, "", regex=True) for part in parts]
    if form.time_format and form.time_format not in ELAPSED:
        return _glued(parts, " ")
    day, clock = (parts[:1], parts[1:]) if len(parts) == 2 else (parts[:3], parts[3:])
    hours = [_glued(clock, ":").str.replace(r"^(\d\d?)$", r"\1:00", regex=True)] if clock else []
    return _glued([_glued(day, "-"), *hours], " ")


def _with_end_of_day(clocks: pd.Series) -> pd.Series:
    """A spreadsheet stores 24:00 as one whole day, which comes out as a duration or as the epoch's first day.

    pandas puts every clock time on that same day, so it means 24:00 only if no other time is on it.
    """
    whole_day = r"1 days?,? 0?0:00:00|1904-01-02 00:00:00"
    if not (clocks.str.startswith("1900-01-01") & ~clocks.str.endswith(" 00:00:00")).any():
        whole_day += "|1900-01-01 00:00:00"
    return clocks.str.replace(f"^(?:{whole_day})$", "24:00:00", regex=True)


def _glued(parts: list[pd.Series], mark: str) -> pd.Series:
    return reduce(lambda left, right: left + mark + right, parts).str.strip(" -:").rename("time")


def _by_spelling(stamps: pd.Series, form: LogFormat, remarks: Remarks) -> pd.DatetimeIndex:
    spaced = stamps.astype(pd.ArrowDtype(pa.string())).str.replace("\u00a0", " ").str.replace("\u202f", " ")
    parts = spaced.str.extract(_STAMP).fillna("")
    dates = read_dates(parts["date"].rename("date"), form, remarks)
    wall = dates + read_clocks(parts["clock"], parts["half"])
    closing = _closes_its_day(wall) & (parts["clock"] != "").to_numpy(bool) & form.check_dates
    remarks.note_cells(stamps, closing, "is 0:00 after the other times of its date, and was read as 24:00")
    wall = pd.DatetimeIndex(wall.where(~closing, wall + timedelta(days=1)))
    marked = (parts["offset"] != "").to_numpy(bool) & wall.notna()
    if not marked.any():
        return wall
    codes, distinct = parts["offset"].factorize()
    offsets = pd.TimedeltaIndex(np.array([_offset(text, form.zone) for text in distinct], "timedelta64[us]")[codes])
    utc, unknown = (wall - offsets).tz_localize(UTC), marked & offsets.isna()
    unmarked = ~marked & wall.notna()
    if form.zone:  # an abbreviation that is not known is that zone's
        named = unknown & parts["offset"].str.isalpha().to_numpy(bool)
        local = _localized(pd.DatetimeIndex(wall.where(unmarked | named)), stamps, form.zone, remarks)
        return pd.DatetimeIndex(utc.tz_convert(form.zone).where(marked & ~named, local))
    remarks.reject_cells(stamps, unknown, "has a zone that is unknown or has several meanings; set [log] zone")
    if unmarked.sum() >= marked.sum():
        remarks.reject_cells(stamps, marked, "has a UTC offset, but other rows do not; set [log] zone")
        return pd.DatetimeIndex(wall.where(~marked))
    remarks.reject_cells(stamps, unmarked, "has no UTC offset, but other rows do; set [log] zone")
    return utc.tz_convert(timezone(offsets[int(utc.argmin())])) if utc.notna().any() else utc


def _offset(text: str, zone: str | None) -> timedelta | None:
    """An abbreviation that the log's own zone uses, in winter or in summer, means what it means there."""
    seasons = [datetime(2025, month, 1, tzinfo=ZoneInfo(zone)) for month in (1, 7)] if zone else []
    return next((time.utcoffset() for time in seasons if time.tzname() == text.upper()), read_offset(text))


def _closes_its_day(wall: pd.DatetimeIndex) -> Array:
    """Find midnights that end a day's rising times and bear its date. A spreadsheet exports 24:00 so."""
    rows, closing = np.flatnonzero(wall.notna()), np.zeros(len(wall), bool)
    days, clocks = np.divmod(to_instants(wall[rows]), DAY)
    if len(rows) > 2 and (np.diff(days) >= 0).all():
        same_day = np.diff(days) == 0
        after_rise = same_day[:-1] & (np.diff(clocks)[:-1] > 0) & same_day[1:]
        found = np.append([False, False], after_rise & (clocks[2:] == 0) & ~np.append(same_day[2:], False))
        # In rows that are merely out of order, other times go back too.
        if np.sum(same_day & (np.diff(clocks) < -DAY // 24)) == found.sum():
            closing[rows] = found
    return closing


def _by_format(stamps: pd.Series, pattern: str) -> pd.DatetimeIndex:
    if pattern in _EPOCHS:
        epoch, unit = _EPOCHS[pattern]
        seconds = pd.to_numeric(stamps.str.replace(",", "."), errors="coerce").to_numpy(float, na_value=np.nan) * unit
        spans = np.where(abs(seconds) < 1e10, seconds.round(), np.nan).astype("timedelta64[s]")
        times = np.datetime64(epoch, "us") + spans
        times = np.where(times >= _EARLIEST_SERIAL, times, np.datetime64("NaT", "us"))
        return pd.DatetimeIndex(times, tz=UTC if pattern == "unix" else None)
    return pd.DatetimeIndex(pd.to_datetime(stamps, format=pattern, errors="coerce", utc="%z" in pattern.lower()))


def _localized(wall: pd.DatetimeIndex, stamps: pd.Series, zone: str, remarks: Remarks) -> pd.DatetimeIndex:
    """Clock times in a zone. In autumn's repeated hour, a file's rows are in summer time until its clock goes back."""
    summer, winter = (wall.tz_localize(zone, np.full(len(wall), dst), "NaT") for dst in (True, False))
    skipped = np.logical_and(summer.isna(), wall.notna())
    remarks.reject_cells(stamps, skipped, f"does not exist in {zone}, whose clocks skip it; check [log] zone")
    second = np.zeros(len(wall), bool)
    rows, files = np.flatnonzero(summer < winter), stamps.index.get_level_values(0)
    for (file, _), hour in pd.Series(rows).groupby([files[rows], wall[rows].date]):
        times = wall[files == file].dropna()
        order = hour.to_numpy()[:: -1 if times[0] > times[-1] else 1]
        second[order[1:]] = np.logical_or.accumulate(np.diff(to_instants(wall[order])) <= 0)
    return summer.where(~second, winter)


# A time column that counts days, hours, minutes or seconds since a start.

_ZERO = datetime(2000, 1, 1)  # unless the plant file gives another
_WORDS = {
    "days": "d|days?|tage?|versuchstag",
    "hours": "h|hrs?|hours?|std|stunden?",
    "minutes": "min|minutes?|minuten?",
    "seconds": "s|sec|seconds?|sekunden?",
}
_MOST_SECONDS = 10_000 * 86400  # a larger count is from a spreadsheet's or Unix's epoch
_TOP = 200  # rows by which such a column is recognised


def is_elapsed(cells: pd.DataFrame, form: LogFormat) -> bool:
    """Whether a table's time column has such counts, and `[log] time_format` or its heading gives their unit."""
    top = cells[form.time[0]].head(_TOP)
    if len(form.time) > 1 or top.dtype.kind in "Mm":
        return len(form.time) == 1 and top.dtype.kind == "m"
    if (unit := _find_unit(form)) not in ELAPSED:
        return False
    # No count has a leading zero, as the day and month in 01.05 have.
    return bool((abs(as_numbers(top, form)) * ELAPSED[unit] < _MOST_SECONDS).any()) and not (
        form.time_format is None and as_text(top).str.match(r"0\d[.,]").any()
    )


def read_elapsed(cells: pd.DataFrame, form: LogFormat) -> pd.DatetimeIndex:
    """The times of a table that `is_elapsed`. They do not follow a zone's clocks when those change."""
    zero, column = pd.Timestamp(form.time_zero or _ZERO), cells[form.time[0]]
    zero = zero.tz_localize(form.zone, True, "shift_forward") if form.zone else zero
    if column.dtype.kind == "m":
        return zero + pd.TimedeltaIndex(column)
    marks = find_decimal_marks(cells.head(10 * _TOP), form)
    point, comma = (as_numbers(column, form.model_copy(update={"decimal": mark})) for mark in ".,")
    if len(marks) != 1:
        refuse(column, abs(comma) < abs(point), 'can be read in two ways; set [log] decimal to "." or ","')
    counts = comma if marks == {","} else point
    if _find_unit(form) == "days" and form.time_format is None and np.nanmax(counts) <= 31:
        again = np.append(False, (np.diff(counts) < -20) & (counts[1:] == 1))
        advice = 'give whole dates, or set [log] time_format = "days" if it counts days since a start'
        refuse(column, again, f"begins again, as the day of a month does; {advice}")
    seconds = counts * ELAPSED[_find_unit(form)]
    return zero + pd.TimedeltaIndex(np.where(abs(seconds) < _MOST_SECONDS, seconds.round(), np.nan).astype("m8[s]"))


def _find_unit(form: LogFormat) -> str:
    words = re.findall(r"[^\W\d]+", plain(form.time[0]))
    implied = (unit for word in words[::-1] for unit, known in _WORDS.items() if re.fullmatch(known, word))
    return form.time_format or next(implied, "")
