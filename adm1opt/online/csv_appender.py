"""A result table on disk that is only ever added to."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import pandas as pd

from adm1opt.errors import InputError
from adm1opt.files import format_csv
from adm1opt.online.now import Now

_TAIL = 1 << 20  # bytes, which hold many rows


class CsvAppender:
    """Knows the time of its last whole row. What a kill has left of another is cut off before the next is added."""

    def __init__(self, path: Path) -> None:
        self.path, self.empty = path, not (path.exists() and path.stat().st_size)
        self._header, self._last, self._size = b"", "", 0
        if not self.empty:
            with self._opened("rb") as file:
                self._last = self._read(file)

    def reaches(self, now: Now) -> bool:
        try:
            return bool(self._last) and pd.Timestamp(self._last) >= now.time
        except (ValueError, TypeError):
            raise InputError(f"{self.path}: its last line does not begin with a time of this run") from None

    def add(self, now: Now) -> bool:
        """Write a row, unless it is there already."""
        if self.reaches(now):
            return False
        table = now.estimate.table
        header, row = format_csv(table.iloc[:0]).encode(), format_csv(table, header=False).encode()
        with self._opened("a+b") as file:
            if file.seek(0, os.SEEK_END) != self._size:  # it has been cut short, edited or moved away
                self._read(file)
                file.truncate(self._size)
            if self._header not in (b"", header.rstrip()):
                raise InputError(f"{self.path}: no longer has the columns that this run writes; move it away")
            self._size += file.write(row if self._size else header + row)
        self._header, self._last = header.rstrip(), now.time.isoformat()
        return True

    def sync(self) -> None:
        """Make the rows outlast a power cut."""
        with self._opened("ab") as file:
            os.fsync(file.fileno())

    def _read(self, file: BinaryIO) -> str:
        """Take note of the header and of where the last whole line ends. Returns that line's time, if it is a row."""
        file.seek(0)
        header = file.readline(_TAIL)
        while header.count(b'"') % 2 and (more := file.readline(_TAIL)):  # a quoted name may have several lines
            header += more
        skipped = file.seek(max(file.seek(0, os.SEEK_END) - _TAIL, 0))
        whole = file.read().rpartition(b"\n")[0]
        self._header, self._size = (header.rstrip(), skipped + len(whole) + 1) if whole else (b"", 0)
        if self._size < len(header):  # the header itself was cut short
            self._header, self._size = b"", 0
        return whole.rpartition(b"\n")[2].partition(b",")[0].decode(errors="replace") * (self._size > len(header))

    @contextmanager
    def _opened(self, mode: str) -> Iterator[BinaryIO]:
        try:
            with self.path.open(mode) as file:
                yield file  # type: ignore[misc]
        except OSError as error:
            raise InputError(f"{self.path}: cannot be written: {error.strerror or error}") from error
