"""What reading a log left out or had to interpret, so that none of it goes unseen."""

from collections import Counter
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Self

import numpy as np
import pandas as pd

from adm1opt.arrays import Array
from adm1opt.errors import InputError

_MOST_BOUTS = 20  # of one fault in one column that are told; these are the latest


class Fate(StrEnum):
    """What became of a row of a file."""

    USED = "used"
    HEADER = "title or header"
    EMPTY = "empty or text"
    TOTAL = "total"
    OUTSIDE = "outside start and end"
    MERGED = "merged with a row of the same time"
    AHEAD = "dated ahead of the data"
    FAULTY = "set aside"
    UNUSED = "in a table that is not used"


@dataclass
class Remarks:
    """Is handed through the reading of a log, and collects what the user should know of it.

    Attributes:
        tolerant: whether a faulty cell or row is set aside with a note. Otherwise it is an error.
        running: whether a run is under way, so that not even a question about the plant file may stop it.
        notes: sentences, each under a key that stays the same while the log grows.
        rows: the number of rows by table and `Fate`.
        unused: each table's headings that the plant file does not name.
    """

    tolerant: bool = False
    running: bool = False
    notes: dict[str, str] = field(default_factory=dict)
    rows: Counter[tuple[str, Fate]] = field(default_factory=Counter)
    unused: dict[str, tuple[str, ...]] = field(default_factory=dict)

    def copy(self) -> Self:
        """Return remarks to which more can be added without changing these."""
        return replace(self, notes=dict(self.notes), rows=Counter(self.rows))

    def note(self, text: str, key: str = "") -> None:
        self.notes[key or text] = text

    def note_cells(self, cells: pd.Series, which: Array, what: str) -> None:
        """Say `what` was done with some cells of a column, and name the first."""
        if count := int(which.sum()):
            first, more = place(cells.index[int(which.argmax())]), f" and {count - 1:,} more" * (count > 1)
            self.note(f"{first}{more}: {cells.name} {what}", key=f"{first}: {cells.name} {what}")

    def reject(self, message: str, key: str = "") -> None:
        """Raise an `InputError` about something that can be left out or, if `tolerant`, note that it was."""
        if not self.tolerant:
            raise InputError(message)
        self.notes.setdefault(key or message, f"Set aside: {message}")

    def reject_cells(self, cells: pd.Series, faulty: Array, cause: str) -> None:
        """`reject` the first of each run of faulty cells."""
        if faulty.any():
            firsts = np.flatnonzero(np.diff(faulty.astype(int), prepend=0) > 0)
            for row in firsts[-_MOST_BOUTS:] if self.tolerant else firsts[:1]:
                self.reject(_about(cells, row, cause), key=_about(cells, row, ""))  # a cell's first fault is enough

    def ask(self, message: str) -> None:
        """Raise an `InputError` about something that only the plant file can settle or, if `running`, note it."""
        if not self.running:
            raise InputError(message)
        self.reject(message)

    def ask_about(self, cells: pd.Series, doubtful: Array, question: str) -> None:
        """`ask` about the first doubtful cell, if there is one."""
        if doubtful.any():
            self.ask(_about(cells, int(doubtful.argmax()), question))

    def count(self, labels: pd.Index, fate: Fate) -> None:
        """Record the fate of some rows, given by table and row number."""
        assert isinstance(labels, pd.MultiIndex)
        counts = np.bincount(labels.codes[0], minlength=len(labels.levels[0]))
        self.rows.update({(table, fate): int(n) for table, n in zip(labels.levels[0], counts, strict=True) if n})


def place(label: Any) -> str:
    """A row's label as the start of a message."""
    return f"{label[0]}, row {label[1]}"


def refuse(cells: pd.Series, faulty: Array, cause: str) -> None:
    """Raise an `InputError` about the first faulty cell, if there is one."""
    if faulty.any():
        raise InputError(_about(cells, int(faulty.argmax()), cause))


def _about(cells: pd.Series, row: int, cause: str) -> str:
    cell = cells.iloc[row]
    return f"{place(cells.index[row])}: {cells.name} {'' if pd.isna(cell) else str(cell).strip()!r:.60} {cause}"
