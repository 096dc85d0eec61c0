"""Which column of which table a feed, sensor or condition is read from."""

import re
import unicodedata
from collections.abc import Collection
from datetime import date, datetime, timedelta
from functools import lru_cache
from pathlib import PurePath
from typing import Annotated, Any, Literal, NamedTuple, Self
from zoneinfo import ZoneInfo, available_timezones

from pydantic import Field, NaiveDatetime, field_serializer, field_validator

from adm1opt.errors import check_names
from adm1opt.schema.documents import Duration, Section, Texts

LEAST_REL_STD = 0.02  # by which two files' values of a feed or its content may always differ


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """A name without the differences that a reader would not notice: letter case, stray spaces, underscores."""
    return " ".join(unicodedata.normalize("NFKC", name).replace("_", " ").strip("\ufeff").casefold().split())


class Column(NamedTuple):
    """A column that is wanted from a log.

    Attributes:
        files, sheets: the only ones to take it from. A file is a name or a glob pattern.
        unit: the one to which a cell that brings its own, such as 52%, is converted.
        std, rel_std: the error of its values, by which two files that both have it are compared.
        adds_up: whether its values are amounts, which two files would count twice.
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
        return self.heading + f" (of {', '.join((*self.files, *self.sheets))})" * self.is_located

    @property
    def is_located(self) -> bool:
        """Whether the plant file says which table has it."""
        return bool(self.files or self.sheets)

    def may_be_in(self, file: str, sheet: str) -> bool:
        path, patterns = PurePath(file.casefold()), [name.casefold().replace("\\", "/") for name in self.files]
        named = any(pattern in (path.name, path.stem) or path.match(pattern) for pattern in patterns)
        return (named or not self.files) and (plain(sheet) in map(plain, self.sheets) or not self.sheets)


class Located(Section):
    """The keys of a plant file that say where something is logged."""

    column: str
    file: Texts = ()
    sheet: Texts = ()

    @field_validator("file")
    @classmethod
    def _not_empty(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        if not all(PurePath(pattern).name for pattern in patterns):
            raise ValueError('should be a file\'s name or a pattern such as "scada_*.csv"')
        return patterns


# The `[log]` table of a plant file.

ELAPSED = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}  # formats of the time since a start, in seconds


class LogFormat(Section):
    """What a log's files can leave ambiguous."""

    time: Texts = ("time",)
    time_format: str | None = None
    time_zero: NaiveDatetime | None = None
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

    @field_validator("time")
    @classmethod
    def _few_columns(cls, time: tuple[str, ...]) -> tuple[str, ...]:
        if not 1 <= len(set(time)) == len(time) <= 6:
            raise ValueError("should name one to six different columns")
        return time

    def of_table(self, columns: Collection[str]) -> Self:
        """With the time columns that a table has, if those are other ones."""
        time = next((names for names in (self.time, *self.other_times) if names and names[0] in columns), self.time)
        return self.model_copy(update={"time": time})

    @field_validator("time_format")
    @classmethod
    def _usable_pattern(cls, pattern: str | None) -> str | None:
        if pattern is not None and pattern not in ("excel", "unix", *ELAPSED):
            codes = re.findall("%(.?)", pattern)
            if not codes or len(set(codes)) < len(codes) or not set(codes) <= set("aAbBdfHIjmMpSyYzZ"):
                raise ValueError(
                    f'should be "days", "hours", "minutes", "seconds", "excel", "unix" or like "%d.%m.%Y %H:%M", '
                    f"not {pattern!r:.60}"
                )
        return pattern

    @field_validator("time_zero", mode="before")
    @classmethod
    def _not_a_number(cls, time: Any) -> Any:
        if not isinstance(time, str | date | None):
            raise ValueError(f"should be a date or a time such as 2026-01-31T14:00:00, not {time!r:.60}")
        return time

    @field_serializer("time_zero")
    def _as_text(self, time: datetime | None) -> str | None:
        return time.isoformat() if time else None

    @field_validator("zone")
    @classmethod
    def _known_zone(cls, zone: str | None) -> str | None:
        try:
            return zone if zone is None else ZoneInfo(zone).key
        except (LookupError, ValueError, OSError):
            check_names([zone], available_timezones(), "time zone")
            raise

    @field_validator("missing", mode="before")
    @classmethod
    def _codes_as_text(cls, missing: Any) -> list[str]:
        return [str(code) for code in (missing if isinstance(missing, list | tuple) else [missing])]

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str | None) -> str | None:
        try:
            "a".encode(encoding or "utf-8")
        except LookupError:
            raise ValueError(f"unknown encoding {encoding!r:.60}; common ones are cp1252 and utf-16") from None
        return encoding
