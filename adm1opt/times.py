"""Conversions between timestamps, instants and the model's days.

An instant is a whole number of microseconds since 1970. Days are computed from whole microseconds in one way only, so
that equal times give equal floats.
"""

from contextlib import suppress
from datetime import date, datetime, timedelta, tzinfo

import numpy as np
import pandas as pd
import pyarrow as pa  # type: ignore[import-untyped]

from adm1opt.arrays import Array, Bool, Float, Int
from adm1opt.errors import InputError

Moment = str | date | np.datetime64 | None  # a time as a user may give it

MICROSECONDS_PER_DAY = 86_400_000_000  # microseconds


def to_days(microseconds: Int[Array, "..."]) -> Float[Array, "..."]:
    """Convert time differences to days."""
    return microseconds / MICROSECONDS_PER_DAY


def to_microseconds(days: Float[Array, "..."]) -> Int[Array, "..."]:
    """Convert days to the nearest whole microseconds."""
    return np.round(days * MICROSECONDS_PER_DAY).astype(np.int64)


def round_to_microseconds(days: Float[Array, "..."] | float) -> Float[Array, "..."]:
    """Round computed days, so that they equal the days of the same instants in a log."""
    return np.round(np.multiply(days, MICROSECONDS_PER_DAY)) / MICROSECONDS_PER_DAY


def days_since(zero: pd.Timestamp, time: pd.Timestamp) -> float:
    """Return the days from `zero` to `time`."""
    return (time - zero) // timedelta(microseconds=1) / MICROSECONDS_PER_DAY


def encode_time(time: pd.Timestamp) -> tuple[str, str | None]:
    """Return a time in ISO 8601, and the name of its zone if that is more than a fixed offset."""
    has_name = time.tz and time.tz.utcoffset(None) is None
    return time.isoformat(), pa.scalar(time).type.tz if has_name else None  # Arrow can also name dateutil's zones.


def decode_time(text: str, zone: str | None) -> pd.Timestamp:
    """Return the time that `encode_time` gave as a text and a zone."""
    return pd.Timestamp(text).tz_convert(zone) if zone else pd.Timestamp(text)


def to_instants(times: pd.DatetimeIndex) -> Int[Array, "times"]:
    """Return timestamps as microseconds since 1970."""
    return times.as_unit("us").to_numpy("datetime64[us]").view(np.int64)


def select_between(times: pd.DatetimeIndex, start: Moment, end: Moment) -> Bool[Array, "times"]:
    """Mark the times from `start` to `end`, both included. A limit that is None does not apply."""
    inside = np.array(times.notna())
    if not inside.any():  # Without any time, there is no zone in which to read the limits.
        return inside
    if start is not None:
        inside &= times >= parse_time(start, times.tz, "start", summer=True)
    if end is not None:
        inside &= times <= parse_time(end, times.tz, "end", summer=False)
    return inside


def parse_time(value: Moment, zone: tzinfo | None, name: str, summer: bool | None = None) -> pd.Timestamp:
    """Read a user's argument as a time.

    Args:
        value: An ISO 8601 text, a date or a timestamp.
        zone: The log's time zone, in which a value without a UTC offset is read.
        name: The argument's name, for messages.
        summer: Whether a time that the zone's clocks show twice is the one in summer time. If this is given, a time
            that they skip is moved forward; if not, both kinds are refused.

    Raises:
        InputError: The value is no time, is ambiguous, or has a UTC offset although there is no zone.
    """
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
