"""The keys of a plant file that say where a column is in a log, and how the log's files are to be read."""

import re
import unicodedata
from collections.abc import Collection
from datetime import date, datetime, timedelta
from functools import lru_cache
from pathlib import PurePath
from typing import Annotated, Any, Literal, NamedTuple, Self
from zoneinfo import ZoneInfo, available_timezones

from pydantic import Field, NaiveDatetime, PlainSerializer, field_validator

from adm1opt.errors import check_names
from adm1opt.schema.documents import Duration, Section, Texts

MIN_REL_STD = 0.02  # two files' values of a feed or of its content may always differ by this share
ELAPSED_SECONDS = {
    "days": 86400,
    "hours": 3600,
    "minutes": 60,
    "seconds": 1,
}  # seconds in each unit of the time since a start


@lru_cache(maxsize=4096)
def normalise_name(name: str) -> str:
    """Remove from a name the differences that a reader would not notice: letter case, stray spaces and underscores."""
    return " ".join(unicodedata.normalize("NFKC", name).replace("_", " ").strip("\ufeff").casefold().split())


class Column(NamedTuple):
    """A column that is to be read from a log.

    Attributes:
        files, sheets: the only ones to take it from, if any are named. A file is a name or a glob pattern.
        unit: the unit to which a cell that states one, such as 52%, is converted.
        std, rel_std: the error of its values, by which two files that both have it are compared.
        adds_up: whether its values are amounts, which would be counted twice if two files had them.
    """

    heading: str
    files: tuple[str, ...] = ()
    sheets: tuple[str, ...] = ()
    unit: str | None = None
    std: float = 0.0
    rel_std: float = 0.0
    adds_up: bool = False

    @property
    def name(self) -> str:
        """Its name in a `Table` and in messages."""
        return f"{self.heading} (of {', '.join(self.files + self.sheets)})" if self.is_located else self.heading

    @property
    def is_located(self) -> bool:
        """Whether the plant file says which table has it."""
        return bool(self.files or self.sheets)

    def is_allowed_in(self, file: str, sheet: str) -> bool:
        """Return whether the column may be taken from this file and worksheet."""
        path = PurePath(file.casefold())
        patterns = [name.casefold().replace("\\", "/") for name in self.files]
        is_named = any(pattern in (path.name, path.stem) or path.match(pattern) for pattern in patterns)
        return (is_named or not self.files) and (
            normalise_name(sheet) in map(normalise_name, self.sheets) or not self.sheets
        )


class ColumnSection(Section):
    """The keys that say in which column, file and worksheet something is logged."""

    column: str
    file: Texts = ()
    sheet: Texts = ()

    def _to_column(self, unit: str, **details: Any) -> Column:
        return Column(self.column, self.file, self.sheet, unit, **details)

    @field_validator("file")
    @classmethod
    def _check_file(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        if not all(PurePath(pattern).name for pattern in patterns):
            raise ValueError('should be a file\'s name or a pattern such as "scada_*.csv"')
        return patterns


class LogFormat(Section):
    """The `[log]` table, which settles what a log's files leave ambiguous. `docs/logs.md` explains its keys."""

    time: Texts = ("time",)
    time_format: str | None = None
    time_zero: Annotated[NaiveDatetime, PlainSerializer(datetime.isoformat, str)] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    zone: str | None = None
    decimal: Literal[".", ","] | None = None
    delimiter: Annotated[str, Field(pattern=r'^[^"\r\n]$')] | None = None
    encoding: str | None = None
    missing: tuple[str, ...] = ()
    sheets: Texts = ()
    rename: dict[str, str] = Field(default_factory=dict)
    other_times: tuple[Texts, ...] = ()
    check_dates: bool = True
    check_units: bool = True
    pool: Duration = timedelta(hours=1)

    def with_time_columns(self, columns: Collection[str]) -> Self:
        """Return a copy whose `time` is whichever of `time` and `other_times` a table with these columns has."""
        time = next((names for names in (self.time, *self.other_times) if names and names[0] in columns), self.time)
        return self.model_copy(update={"time": time})

    @field_validator("time")
    @classmethod
    def _check_time(cls, time: tuple[str, ...]) -> tuple[str, ...]:
        if not 1 <= len(set(time)) == len(time) <= 6:
            raise ValueError("should name one to six different columns")
        return time

    @field_validator("time_format")
    @classmethod
    def _check_time_format(cls, pattern: str | None) -> str | None:
        if pattern is not None and pattern not in ("excel", "unix", *ELAPSED_SECONDS):
            codes = re.findall("%(.?)", pattern)
            if not codes or len(set(codes)) < len(codes) or not set(codes) <= set("aAbBdfHIjmMpSyYzZ"):
                raise ValueError(
                    f'should be "days", "hours", "minutes", "seconds", "excel", "unix" or like "%d.%m.%Y %H:%M", '
                    f"not {pattern!r:.60}"
                )
        return pattern

    @field_validator("time_zero", mode="before")
    @classmethod
    def _check_time_zero(cls, time: Any) -> Any:
        """Refuse a number, which pydantic would read as seconds since 1970."""
        if not isinstance(time, str | date | None):
            raise ValueError(f"should be a date or a time such as 2026-01-31T14:00:00, not {time!r:.60}")
        return time

    @field_validator("zone")
    @classmethod
    def _check_zone(cls, zone: str | None) -> str | None:
        try:
            return zone if zone is None else ZoneInfo(zone).key
        except (LookupError, ValueError, OSError):
            check_names([zone], available_timezones(), "time zone")
            raise

    @field_validator("missing", mode="before")
    @classmethod
    def _read_codes_as_text(cls, missing: Any) -> list[str]:
        return [str(code) for code in (missing if isinstance(missing, list | tuple) else [missing])]

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, encoding: str | None) -> str | None:
        try:
            "a".encode(encoding or "utf-8")
        except LookupError:
            raise ValueError(f"unknown encoding {encoding!r:.60}; common ones are cp1252 and utf-16") from None
        return encoding
