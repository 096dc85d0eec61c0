"""Times as instants and as days. An instant is a whole number of microseconds, so that equal ones stay equal."""

from contextlib import suppress
from datetime import date, datetime, timedelta, tzinfo

import numpy as np
import pandas as pd
import pyarrow as pa  # type: ignore[import-untyped]

from adm1opt.arrays import Array
from adm1opt.errors import InputError

Moment = str | date | np.datetime64 | None

DAY = 86_400_000_000


def to_days(microseconds: Array) -> Array:
    """The one way from time differences to the model's days."""
    return microseconds / DAY


def to_microseconds(days: Array) -> Array:
    """The way back."""
    return np.round(days * DAY).astype(np.int64)


def round_to_microseconds(days: Array | float) -> Array:
    """Days that were computed, made equal to those of the same instant in a log."""
    return np.round(np.multiply(days, DAY)) / DAY


def days_since(zero: pd.Timestamp, time: pd.Timestamp) -> float:
    return (time - zero) // timedelta(microseconds=1) / DAY


def encode_time(time: pd.Timestamp) -> tuple[str, str | None]:
    """In ISO 8601, and the name of its zone if that is more than an offset."""
    has_name = time.tz and time.tz.utcoffset(None) is None
    return time.isoformat(), pa.scalar(time).type.tz if has_name else None  # Arrow knows dateutil's zones by name too


def decode_time(text: str, zone: str | None) -> pd.Timestamp:
    return pd.Timestamp(text).tz_convert(zone) if zone else pd.Timestamp(text)


def to_instants(times: pd.DatetimeIndex) -> Array:
    return times.as_unit("us").to_numpy("datetime64[us]").view(np.int64)


def select_between(times: pd.DatetimeIndex, start: Moment, end: Moment) -> Array:
    """Which times lie from `start` to `end`, both included."""
    if not (inside := np.array(times.notna())).any():  # nor can they have a zone
        return inside
    if start is not None:
        inside &= times >= parse_time(start, times.tz, "start", summer=True)
    if end is not None:
        inside &= times <= parse_time(end, times.tz, "end", summer=False)
    return inside


def parse_time(value: Moment, zone: tzinfo | None, name: str, summer: bool | None = None) -> pd.Timestamp:
    """The argument `name` as a time. One that the zone's clocks repeat or skip is refused unless `summer` decides."""
    time = None
    with suppress(ValueError):
        if isinstance(value, str | date | np.datetime64):
            time = pd.Timestamp(datetime.fromisoformat(value.strip()) if isinstance(value, str) else value)
    if time is None or pd.isna(time):
        raise InputError(f"{name} {value!r:.60} is not a time such as 2026-01-31 or 2026-01-31T14:00")
    if time.tz and not zone:
        raise InputError(f"{name} {value} has a UTC offset, but the log's times have none; set [log] zone")
    if time.tz or not zone:
        return time
    if summer is None and pd.isna(time.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")):
        raise InputError(f"{name} {value} comes twice or never on the clocks of {zone}; give its UTC offset")
    return time.tz_localize(zone, ambiguous=bool(summer), nonexistent="shift_forward")
