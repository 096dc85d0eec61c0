"""Read each row's time from the cells of a table's time columns.

The cells may hold time stamps, text in one or several columns, serial numbers, or the time elapsed since a start.
"""

import re
from datetime import UTC, datetime, timedelta, timezone
from functools import reduce

import numpy as np
import pandas as pd
import pyarrow as pa  # type: ignore[import-untyped]

from adm1opt.arrays import Array, Float
from adm1opt.logs.cells import UNCALCULATED, UNCALCULATED_CAUSE
from adm1opt.logs.dates import read_clocks, read_dates, read_offset
from adm1opt.logs.numbers import has_numbers, read_column, to_numbers, to_text
from adm1opt.logs.remarks import Remarks, RowMask, RowStatus, refuse_cells
from adm1opt.schema.columns import ELAPSED_SECONDS, LogFormat, normalise_name
from adm1opt.times import MICROSECONDS_PER_DAY, to_instants

_STAMP = (
    r"(?i)^(?P<date>.*?)(?:(?:T|[ ,_-]+)(?P<clock>\d\d?:[0-5]?\d(?::(?:[0-5]?\d|60)(?:[.,]\d+)?)?)"
    r"(?: *(?P<half>[ap])\.?m\.?| *uhr)? *\(?(?P<offset>Z|[A-Z]{2,3}[TCZK]|(?:UTC|GMT)?[-+]\d\d?(?::?\d\d)?)?\)?)?$"
)
# For each kind of serial number, its epoch and its unit in seconds.
_EPOCHS = {"excel": ("1899-12-30", 86400), "unix": ("1970-01-01", 1)}
_MIN_SERIAL_TIME = np.datetime64("1972-01-01")  # A smaller number counts from the log's start, not from an epoch.
_MAX_SERIAL_SECONDS = 1e10

# The labels of a row of totals. The words for sums say so even beside a date. The others, such as Max, may be names.
_SUMS = r"(?:sub)?totals?|sums?|means?|averages?|\w*summen?|\w*gesamt\w*|\w*mittel(?:w|werte?)?|\w*durchschnitt|[ØΣ∑⌀]"
_STATISTICS = (
    r"median|avg|schnitt|mw|min(?:im(?:um|a))?|max(?:im(?:um|a))?|count|anzahl|st\w*\W*(?:dev|abw)\w*|"
    r"limits?|grenzwerte?"
)
_LABEL = r"(?i)(?:[^\W\d]+\W+){{0,2}}\W*(?:{})(?:\W+(?:[^\W\d]+|\d{{1,4}})){{0,3}}\W*"  # such as "Total May 2026"
_SUM_LABEL = re.compile(_LABEL.format(_SUMS))
_TOTAL_LABEL = re.compile(_LABEL.format(f"{_SUMS}|{_STATISTICS}"))
_MIN_ROWS_PER_TOTAL = 7  # Totals come at most weekly in a daily table.

# The words in a heading that give the unit of an elapsed time.
_UNIT_WORDS = {
    "days": "d|days?|tage?|versuchstag",
    "hours": "h|hrs?|hours?|std|stunden?",
    "minutes": "min|minutes?|minuten?",
    "seconds": "s|sec|seconds?|sekunden?",
}
_DEFAULT_START = datetime(2000, 1, 1)
_MAX_ELAPSED_SECONDS = 10_000 * 86400  # A larger count is from a spreadsheet's or Unix's epoch.
_SAMPLE_ROWS = 200  # by which a column of elapsed time is recognised
_DECIMAL_SAMPLE_ROWS = 2000  # by which its decimal mark is found


def read_times(
    cells: pd.DataFrame, form: LogFormat, remarks: Remarks | None = None, captions: pd.Series | None = None
) -> pd.DatetimeIndex:
    """Return each row's time. It is NaT for totals, and for rows with neither a time nor a number, such as notes.

    Args:
        cells: A sheet's cells.
        form: The `[log]` table, whose `time` names this sheet's time columns.
        remarks: Where to report. By default, a row with numbers but no valid time is an error.
        captions: Each row's text to the left of its time, where a row of totals may say what it is.
    """
    remarks = remarks or Remarks()
    stamps = cells[form.time[0]]
    if stamps.dtype.kind == "M" and not set(form.time[1:]) & set(cells):
        times = pd.DatetimeIndex(stamps)
    elif is_elapsed(cells, form):
        times = _read_elapsed(cells, form)
    else:
        pattern = None if form.time_format in ELAPSED_SECONDS else form.time_format
        stamps = _join_time_columns(cells, form, has_pattern=bool(pattern))
        times = _read_pattern(stamps, pattern) if pattern else _read_free_text(stamps, form, remarks)
    times = _keep(times, np.asarray((times.year >= 1900) & (times.year < 2200))).as_unit("us")

    labels = np.full(len(cells), "", object)
    if captions is not None and (captions != "").any():
        # A caption that many rows have, such as an operator's name, says nothing of totals.
        codes, distinct = captions.factorize()
        is_rare = np.bincount(codes, times.notna()) <= max(1, len(cells) / _MIN_ROWS_PER_TOTAL)
        rare = np.where(is_rare, np.asarray(distinct, object), "")
        labels = rare[codes]
        times = _keep(times, np.array([not _SUM_LABEL.fullmatch(label) for label in rare])[codes])
    if (untimed := times.isna()).any():
        _classify_untimed_rows(cells[untimed], stamps[untimed], labels[untimed].tolist(), form, remarks)
    if form.zone:
        return times.tz_convert(form.zone) if times.tz else _localise(times, stamps, form.zone, remarks)
    return times


def _keep(times: pd.DatetimeIndex, rows: RowMask) -> pd.DatetimeIndex:
    """Return the times of these rows, with NaT for the others."""
    return pd.DatetimeIndex(times.where(rows))


def _classify_untimed_rows(
    cells: pd.DataFrame, stamps: pd.Series, captions: list[str], form: LogFormat, remarks: Remarks
) -> None:
    """Count rows without a time as totals, or as empty if they hold no number. Reject the others."""
    texts = to_text(stamps)
    pairs = zip(texts, captions, strict=True)
    matches = [_TOTAL_LABEL.fullmatch(text or caption) or _SUM_LABEL.fullmatch(caption) for text, caption in pairs]
    total = np.array(matches, bool)
    faulty = has_numbers(cells.drop(columns=list(form.time), errors="ignore"), form) & ~total
    uncalculated = texts.str.contains(UNCALCULATED, regex=False).to_numpy(bool)
    remarks.reject_cells(stamps, faulty & uncalculated, UNCALCULATED_CAUSE)
    formats = '"excel", "unix" or a pattern such as "%Y%m%d%H%M"'
    if has_numbers(stamps[faulty].head(1).to_frame(), form).any():
        formats = f'"days" or "hours" for the time since a start, or {formats}'
    advice = f"correct or remove the row, or set [log] time_format ({formats}) or date_order"
    remarks.reject_cells(stamps, faulty & ~uncalculated, f"is not a date and time; {advice}")
    remarks.count(cells.index[total], RowStatus.TOTAL)
    remarks.count(cells.index[faulty], RowStatus.FAULTY)
    remarks.count(cells.index[~total & ~faulty], RowStatus.EMPTY)


def _join_time_columns(cells: pd.DataFrame, form: LogFormat, has_pattern: bool) -> pd.Series:
    """Join the time columns into one text. They are date and clock, or year, month, day and the clock or its parts."""
    names = list(form.time)
    if sorted(map(normalise_name, names[:3])) == ["day", "month", "year"]:
        names[:3] = sorted(names[:3], key=normalise_name, reverse=True)  # year, month, day
    parts = [to_text(cells[name]) for name in names]
    if len(parts) == 1:
        return parts[0]
    parts[-1] = _restore_end_of_day(parts[-1])
    # Spreadsheets store a date as its midnight, a clock time on a day of their epoch, and a whole number as a float.
    padding = r"^1(?:899|90\d)-\d\d-\d\d |^0 days |[ T]00:00:00$|\.0$"
    parts = [part.str.replace(padding, "", regex=True) for part in parts]
    if has_pattern:
        return _join_texts(parts, " ")
    date_parts = 1 if len(parts) == 2 else 3
    date = _join_texts(parts[:date_parts], "-")
    if len(parts) == date_parts:
        return date
    clock = _join_texts(parts[date_parts:], ":").str.replace(r"^(\d\d?)$", r"\1:00", regex=True)
    return _join_texts([date, clock], " ")


def _restore_end_of_day(clocks: pd.Series) -> pd.Series:
    """Write 24:00 where a spreadsheet has stored it as one whole day: a duration, or the first day of its epoch.

    pandas puts every clock time on that same day, so it means 24:00 only if no other time is on it.
    """
    whole_day = r"1 days?,? 0?0:00:00|1904-01-02 00:00:00"
    if not (clocks.str.startswith("1900-01-01") & ~clocks.str.endswith(" 00:00:00")).any():
        whole_day += "|1900-01-01 00:00:00"
    return clocks.str.replace(f"^(?:{whole_day})$", "24:00:00", regex=True)


def _join_texts(parts: list[pd.Series], separator: str) -> pd.Series:
    return reduce(lambda left, right: left + separator + right, parts).str.strip(" -:").rename("time")


def _read_pattern(stamps: pd.Series, pattern: str) -> pd.DatetimeIndex:
    """Read times by a `strptime` pattern, or as the serial numbers of "excel" or "unix"."""
    if pattern not in _EPOCHS:
        return pd.DatetimeIndex(pd.to_datetime(stamps, format=pattern, errors="coerce", utc="%z" in pattern.lower()))
    epoch, unit = _EPOCHS[pattern]
    numbers = pd.to_numeric(stamps.str.replace(",", "."), errors="coerce").to_numpy(float, na_value=np.nan)
    times = np.datetime64(epoch, "us") + _to_durations(numbers * unit, _MAX_SERIAL_SECONDS)
    return _keep(times, times >= _MIN_SERIAL_TIME).tz_localize(UTC if pattern == "unix" else None)


def _to_durations(seconds: Float[Array, "rows"], limit: float) -> pd.TimedeltaIndex:
    """Round to whole seconds, with NaT from the limit on."""
    return pd.TimedeltaIndex(np.where(abs(seconds) < limit, seconds.round(), np.nan).astype("timedelta64[s]"))


def _read_free_text(stamps: pd.Series, form: LogFormat, remarks: Remarks) -> pd.DatetimeIndex:
    """Read times whose format is not stated. Each is a date, perhaps with a clock time and a UTC offset or zone."""
    texts = stamps.astype(pd.ArrowDtype(pa.string())).str.replace("\u00a0", " ").str.replace("\u202f", " ")
    parts = texts.str.extract(_STAMP).fillna("")
    local = read_dates(parts["date"], form, remarks) + read_clocks(parts["clock"], parts["half"])
    if form.check_dates:
        end_of_day = _find_ends_of_day(local) & (parts["clock"] != "").to_numpy(bool)
        remarks.note_cells(stamps, end_of_day, "is 0:00 after the other times of its date, and was read as 24:00")
        local = pd.DatetimeIndex(local.where(~end_of_day, local + timedelta(days=1)))
    with_offset = (parts["offset"] != "").to_numpy(bool) & local.notna()
    if not with_offset.any():
        return local

    codes, distinct = parts["offset"].factorize()
    offsets = pd.TimedeltaIndex(np.array([read_offset(text, form.zone) for text in distinct], "timedelta64[us]")[codes])
    utc = (local - offsets).tz_localize(UTC)
    unknown = with_offset & offsets.isna()
    without_offset = ~with_offset & local.notna()
    if form.zone:  # An abbreviation that is not known is that zone's.
        in_zone = without_offset | unknown & parts["offset"].str.isalpha().to_numpy(bool)
        zoned = _localise(_keep(local, in_zone), stamps, form.zone, remarks)
        return pd.DatetimeIndex(utc.tz_convert(form.zone).where(~in_zone, zoned))
    remarks.reject_cells(stamps, unknown, "has a zone that is unknown or has several meanings; set [log] zone")
    if without_offset.sum() >= with_offset.sum():
        remarks.reject_cells(stamps, with_offset, "has a UTC offset, but other rows do not; set [log] zone")
        return _keep(local, without_offset)
    remarks.reject_cells(stamps, without_offset, "has no UTC offset, but other rows do; set [log] zone")
    return utc.tz_convert(timezone(offsets[int(utc.argmin())])) if utc.notna().any() else utc


def _find_ends_of_day(local: pd.DatetimeIndex) -> RowMask:
    """Find the midnights that end a day's rising times and bear its date. A spreadsheet exports 24:00 so."""
    found = np.zeros(len(local), bool)
    rows = np.flatnonzero(local.notna())
    days, clocks = np.divmod(to_instants(local[rows]), MICROSECONDS_PER_DAY)
    if len(rows) > 2 and (np.diff(days) >= 0).all():
        same_day = np.diff(days) == 0
        after_rise = same_day[:-1] & (np.diff(clocks)[:-1] > 0) & same_day[1:]
        last_midnight = after_rise & (clocks[2:] == 0) & ~np.append(same_day[2:], False)
        # In rows that are merely out of order, other times go back too. Autumn's repeated hour does not count.
        if np.sum(same_day & (np.diff(clocks) < -MICROSECONDS_PER_DAY // 24)) == last_midnight.sum():
            found[rows[2:]] = last_midnight
    return found


def _localise(local: pd.DatetimeIndex, stamps: pd.Series, zone: str, remarks: Remarks) -> pd.DatetimeIndex:
    """Put clock times in a zone. In autumn's repeated hour, a file is in summer time until its clock goes back."""
    summer = local.tz_localize(zone, np.ones(len(local), bool), "NaT")
    winter = local.tz_localize(zone, np.zeros(len(local), bool), "NaT")
    skipped = np.logical_and(summer.isna(), local.notna())
    remarks.reject_cells(stamps, skipped, f"does not exist in {zone}, whose clocks skip it; check [log] zone")
    is_winter = np.zeros(len(local), bool)
    repeated = np.flatnonzero(summer < winter)
    files = stamps.index.get_level_values(0)
    for (file, _), hour in pd.Series(repeated).groupby([files[repeated], local[repeated].date]):
        times = local[files == file].dropna()
        rows = hour.to_numpy()[:: -1 if times[0] > times[-1] else 1]  # A file may list its newest row first.
        is_winter[rows[1:]] = np.logical_or.accumulate(np.diff(to_instants(local[rows])) <= 0)
    return summer.where(~is_winter, winter)


def is_elapsed(cells: pd.DataFrame, form: LogFormat) -> bool:
    """Tell whether a table's time column counts from a start, in a unit that `time_format` or its heading gives."""
    sample = cells[form.time[0]].head(_SAMPLE_ROWS)
    if len(form.time) > 1 or sample.dtype.kind in "Mm":
        return len(form.time) == 1 and sample.dtype.kind == "m"
    unit = _find_unit(form)
    if (
        unit not in ELAPSED_SECONDS
        or not (abs(to_numbers(sample, form)) * ELAPSED_SECONDS[unit] < _MAX_ELAPSED_SECONDS).any()
    ):
        return False
    # No count has a leading zero, as the day and month in 01.05 have.
    return bool(form.time_format) or not to_text(sample).str.match(r"0\d[.,]").any()


def _read_elapsed(cells: pd.DataFrame, form: LogFormat) -> pd.DatetimeIndex:
    """Read the times of a table that counts from a start. They do not follow a zone's clocks when those change."""
    start = pd.Timestamp(form.time_zero or _DEFAULT_START).tz_localize(form.zone, True, "shift_forward")
    column = cells[form.time[0]]
    if column.dtype.kind == "m":
        return start + pd.TimedeltaIndex(column)
    counts = read_column(column, cells.head(_DECIMAL_SAMPLE_ROWS), form)
    unit = _find_unit(form)
    if unit == "days" and form.time_format is None and np.nanmax(counts) <= 31:
        new_month = np.append(False, (np.diff(counts) < -20) & (counts[1:] == 1))
        advice = 'give whole dates, or set [log] time_format = "days" if it counts days since a start'
        refuse_cells(column, new_month, f"begins again, as the day of a month does; {advice}")
    return start + _to_durations(counts * ELAPSED_SECONDS[unit], _MAX_ELAPSED_SECONDS)


def _find_unit(form: LogFormat) -> str:
    """Return `time_format`, or else the last unit that the time column's heading names, or else an empty text."""
    words = re.findall(r"[^\W\d]+", normalise_name(form.time[0]))
    named = (unit for word in reversed(words) for unit, pattern in _UNIT_WORDS.items() if re.fullmatch(pattern, word))
    return form.time_format or next(named, "")
