"""A result table on disk that is only ever added to."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import pandas as pd

from adm1opt.errors import InputError
from adm1opt.files import as_csv
from adm1opt.online.now import Now

_TAIL = 1 << 20  # bytes, which hold many rows


class Ledger:
    """Knows the time of its last whole row. What a kill has left of another is cut off before the next is added."""

    def __init__(self, path: Path) -> None:
        self.path, self.empty = path, not (path.exists() and path.stat().st_size)
        self._header, self._last, self._size = b"", "", 0
        if not self.empty:
            with self._opened("rb") as file:
                header = file.readline(_TAIL)
                skipped = file.seek(max(file.seek(0, os.SEEK_END) - _TAIL, 0))
                whole = file.read().rpartition(b"\n")[0]
            if whole:
                self._header, self._size = header, skipped + len(whole) + 1
            if self._size > len(header):
                self._last = whole.rpartition(b"\n")[2].partition(b",")[0].decode(errors="replace")

    def reaches(self, now: Now) -> bool:
        try:
            return bool(self._last) and pd.Timestamp(self._last) >= now.time
        except (ValueError, TypeError):
            raise InputError(f"{self.path}: its last line does not begin with a time of this run") from None

    def add(self, now: Now) -> bool:
        """Write a row, unless it is there already."""
        if self.reaches(now):
            return False
        header, row = as_csv(now.estimate.table).encode().splitlines(keepends=True)
        if self._header not in (b"", header):
            raise InputError(f"{self.path}: has other columns than this run writes; remove it and its checkpoint")
        with self._opened("ab") as file:
            if (size := file.seek(0, os.SEEK_END)) > self._size:
                size = file.truncate(self._size)
            self._size = size + file.write(row if size else header + row)  # it may have been moved away meanwhile
        self._header, self._last = header, now.time.isoformat()
        return True

    def sync(self) -> None:
        """Make the rows outlast a power cut."""
        with self._opened("ab") as file:
            os.fsync(file.fileno())

    @contextmanager
    def _opened(self, mode: str) -> Iterator[BinaryIO]:
        try:
            with self.path.open(mode) as file:
                yield file  # type: ignore[misc]
        except OSError as error:
            raise InputError(f"{self.path}: cannot be written: {error.strerror or error}") from error
