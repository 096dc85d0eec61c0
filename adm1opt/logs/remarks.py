"""The notes and errors that arise while a log is read, and the account of what became of each row."""

from collections import Counter
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Self

import numpy as np
import pandas as pd

from adm1opt.arrays import Array, Bool, Int
from adm1opt.errors import InputError

RowMask = Bool[Array, "rows"]

MAX_NOTES = 20  # about one kind of fault, so that a broken file does not flood the user


class RowStatus(StrEnum):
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
    """A collector of what the user should know about the reading of a log.

    A remark has one of three grades. A *note* never stops the reading. A *rejected* cell or row stops it unless
    `tolerant` is set. A *question*, which only the plant file can settle, stops it unless `running` is set too.

    Attributes:
        tolerant: Whether a faulty cell or row is set aside with a note. Otherwise it is an error.
        running: Whether an online run is under way, which not even a question may stop.
        notes: The sentences, each under a key that stays the same while the log grows.
        rows: The number of rows, by table and by what became of them.
        unused: Each table's headings that the plant file does not name.
    """

    tolerant: bool = False
    running: bool = False
    notes: dict[str, str] = field(default_factory=dict)
    row_counts: Counter[tuple[str, RowStatus]] = field(default_factory=Counter)
    unused_headings: dict[str, tuple[str, ...]] = field(default_factory=dict)

    def copy(self) -> Self:
        """Return remarks to which more can be added without changing these."""
        return replace(self, notes=dict(self.notes), row_counts=Counter(self.row_counts))

    def note(self, text: str, key: str = "") -> None:
        """Add a note, or replace the one that has the same key. The text is its own key by default."""
        self.notes[key or text] = text

    def note_cells(self, cells: pd.Series, selected: RowMask, text: str) -> None:
        """Add one note about the selected cells of a column, if there are any."""
        if selected.any():
            first = describe_row(cells.index[int(selected.argmax())])
            self.note(f"{first}{count_others(selected)}: {cells.name} {text}", key=f"{first}: {cells.name} {text}")

    def reject(self, message: str, key: str = "") -> None:
        """Raise an `InputError` about something that can be left out or, if `tolerant`, note that it was."""
        if not self.tolerant:
            raise InputError(message)
        self.notes.setdefault(key or message, f"Set aside: {message}")

    def reject_cells(self, cells: pd.Series, faulty: RowMask, cause: str) -> None:
        """Reject the first faulty cell or, if `tolerant`, the first of each of the latest runs of faulty cells."""
        if not self.tolerant:
            refuse_cells(cells, faulty, cause)
        elif faulty.any():
            for row in np.flatnonzero(np.diff(faulty.astype(int), prepend=0) > 0)[-MAX_NOTES:]:
                cell = _describe_cell(cells, row)
                self.reject(cell + cause, key=cell)  # A cell's first fault is enough.

    def ask(self, question: str) -> None:
        """Raise an `InputError` about something that only the plant file can settle or, if `running`, note it."""
        if not self.running:
            raise InputError(question)
        self.reject(question)

    def ask_about(self, cells: pd.Series, doubtful: RowMask, question: str) -> None:
        """Ask about the first doubtful cell, if there is one."""
        if doubtful.any():
            self.ask(_describe_cell(cells, doubtful.argmax()) + question)

    def count(self, labels: pd.Index, status: RowStatus) -> None:
        """Record what became of the rows with these labels."""
        assert isinstance(labels, pd.MultiIndex)
        for table, count in zip(labels.levels[0], np.bincount(labels.codes[0]).tolist(), strict=False):
            if count:
                self.row_counts[table, status] += count


def number_tables(labels: pd.Index) -> Int[Array, "rows"]:
    """Return a number for each row, which is the same for rows that come from the same table of the same file."""
    assert isinstance(labels, pd.MultiIndex)
    return np.asarray(labels.codes[0], int)


def split_by_table(labels: pd.Index) -> list[Int[Array, "_"]]:
    """Return the positions of each run of rows that come from one table."""
    return np.split(np.arange(len(labels)), np.flatnonzero(np.diff(number_tables(labels))) + 1)


def describe_row(label: Any) -> str:
    """Return a row's table and number, as a message begins with them."""
    return f"{label[0]}, row {label[1]}"


def count_others(selected: RowMask) -> str:
    """Return the words that follow the first selected row in a message, such as " and 4 more"."""
    return f" and {selected.sum() - 1:,} more" if selected.sum() > 1 else ""


def refuse_cells(cells: pd.Series, faulty: RowMask, cause: str) -> None:
    """Raise an `InputError` about the first faulty cell, if there is one."""
    if faulty.any():
        raise InputError(_describe_cell(cells, faulty.argmax()) + cause)


def _describe_cell(cells: pd.Series, row: Any) -> str:
    cell = cells.iloc[row]
    return f"{describe_row(cells.index[row])}: {cells.name} {'' if pd.isna(cell) else str(cell).strip()!r:.60} "
