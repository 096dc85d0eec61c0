"""A result table on disk that is only ever added to, and that outlasts a kill at any moment."""

import csv
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import pandas as pd

from adm1opt.errors import InputError
from adm1opt.online.now import Now
from adm1opt.results import format_csv

_TAIL_BYTES = 1 << 20  # This much of the file's end holds many rows.
_LATER_COLUMNS = ("upset", "upset_probability", "temperature_c", "temperature_c_std")


class CsvAppender:
    """Appends rows to a CSV file. What a kill has left of a row is cut off before the next is added."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.empty = not (path.exists() and path.stat().st_size)
        self._header = b""
        self._size = 0  # Up to the end of the last whole line.
        self._last_time = ""
        if not self.empty:
            with self._open("rb") as file:
                self._last_time = self._scan(file)

    def has_row(self, now: Now) -> bool:
        """Return whether the file reaches up to an estimate's time."""
        try:
            return bool(self._last_time) and pd.Timestamp(self._last_time) >= now.time
        except (ValueError, TypeError):
            raise InputError(f"{self.path}: its last line does not begin with a time of this run") from None

    def append(self, now: Now) -> bool:
        """Write an estimate's row unless it is there already, and return whether it was written."""
        if self.has_row(now):
            return False
        with self._open("a+b") as file:
            if file.seek(0, os.SEEK_END) != self._size:  # It has been cut short, edited or moved away.
                self._scan(file)
                file.truncate(self._size)
            table = self._match_columns(now.estimate.table)
            self._size += file.write(format_csv(table, header=not self._size).encode())
        self._header = format_csv(table.iloc[:0]).encode().rstrip()
        self._last_time = now.time.isoformat()
        return True

    def sync(self) -> None:
        """Make the rows outlast a power cut."""
        with self._open("ab") as file:
            os.fsync(file.fileno())

    def _match_columns(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return a row with the file's columns. One that the first release began lacks some, and has `NAME.wander`."""
        if not self._header:
            return table
        time, *columns = next(csv.reader(io.StringIO(self._header.decode(errors="replace"))))
        lacking = [name for name in columns if name not in table and not name.endswith((".wander", ".wander_std"))]
        if time != table.index.name or lacking or set(table) - {*columns, *_LATER_COLUMNS}:
            raise InputError(f"{self.path}: no longer has the columns that this run writes; move it away")
        return table.reindex(columns=columns)

    def _scan(self, file: IO[bytes]) -> str:
        """Note the header and the end of the last whole line. Return that line's time, if it is a row."""
        file.seek(0)
        header = file.readline(_TAIL_BYTES)
        while header.count(b'"') % 2 and (more := file.readline(_TAIL_BYTES)):  # A quoted name may have several lines.
            header += more
        skipped = file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
        lines = file.read().rpartition(b"\n")[0]
        size = skipped + len(lines) + 1
        has_header = bool(lines) and size >= len(header)  # The header itself may have been cut short.
        self._header = header.rstrip() if has_header else b""
        self._size = size if has_header else 0
        return (
            lines.rpartition(b"\n")[2].partition(b",")[0].decode(errors="replace") if self._size > len(header) else ""
        )

    @contextmanager
    def _open(self, mode: str) -> Iterator[IO[bytes]]:
        try:
            with self.path.open(mode) as file:
                yield file
        except OSError as error:
            raise InputError(f"{self.path}: cannot be written: {error.strerror or error}") from error
