"""Find the rows of a file that are headers, and read the titles above them."""

from collections.abc import Collection, Iterable, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd

from adm1opt.logs.cells import TEXT
from adm1opt.schema.columns import LogFormat, normalise_name

Row = Sequence[Any]

_FIGURES = r"\s*[-+]?\d[\d.,:/ T+-]*"  # a cell that is a number or a time


class HeaderFinder:
    """A finder of headers, which knows them by the wanted headings and by the time columns of a `[log]` table."""

    def __init__(self, wanted: Collection[str], form: LogFormat) -> None:
        self._renamed = {normalise_name(old): new for old, new in form.rename.items()}
        self._wanted = {*map(normalise_name, wanted), *self._renamed}
        self._time_names = {normalise_name(names[0]) for names in (form.time, *form.other_times) if names}

    def score(self, row: Row) -> tuple[int, int]:
        """Rate how much a row looks like the header: by the wanted names in it, and then by its number of words."""
        names = _collect_names(row)
        return len(names & self._wanted), sum(name[:1].isalpha() for name in names)

    def read_headings(self, row: Iterable[Any]) -> tuple[str, ...]:
        """Return a row's cells as headings, under the names that `[log] rename` gives them."""
        cells = ["" if pd.isna(cell) else str(cell).strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        return tuple(self._renamed.get(normalise_name(cell), cell) for cell in cells)

    def has_time(self, row: Row) -> bool:
        """Tell whether a row names a time column."""
        return bool(self._time_names & _collect_names(self.read_headings(row)))

    def find_first(self, rows: Sequence[Row]) -> tuple[int, Row]:
        """Return the number of rows above the first header, and that header."""
        if not rows:
            return 0, ()
        best = max(range(len(rows)), key=lambda i: self.score(rows[i]))
        # The best header may be that of a second table, below a like one with figures under it.
        for i, row in enumerate(rows[: max(best - 1, 0)]):
            is_alike = self._is_header(row, rows[best]) and self.has_time(row) == self.has_time(rows[best])
            if is_alike and has_figures(rows[i + 1]):
                return i, row
        return best, rows[best]

    def find_all(self, grid: pd.DataFrame) -> dict[int, tuple[str, ...]]:
        """Return the headings of a grid's first row, and of each later row that is a header too, by position."""
        first = self.read_headings(grid.iloc[0])
        headers = {0: first}
        rows = np.arange(1, len(grid))
        for column in range(grid.shape[1]):  # Rule out the rows with figures, which are nearly all.
            cells = grid.iloc[rows if column else slice(1, None), column].astype(TEXT)  # A slice saves a copy.
            rows = rows[~(cells.str.fullmatch(_FIGURES).fillna(False) & ~cells.isin(first)).to_numpy(bool)]
            if not len(rows):
                return headers
        texts = grid.iloc[rows].astype(TEXT).fillna("")
        has_several = (texts != "").sum(axis=1).to_numpy() > 1
        for position, row in zip(rows[has_several].tolist(), texts[has_several].to_numpy().tolist(), strict=True):
            if self._is_header(row, first):
                headings = self.read_headings(row)
                # Right below a header, a row that keeps its names in their places has its units or descriptions.
                if position - 1 not in headers or _has_moved_names(headings, headers[position - 1]):
                    headers[position] = headings
        return headers

    def _is_header(self, row: Row, header: Row) -> bool:
        """Tell whether a row names the time column and another, or two and at least half of a header's columns."""
        names = _collect_names(self.read_headings(row))
        known = _collect_names(self.read_headings(header))
        min_shared = max(2, min(len(names), len(known)) / 2)
        return len(names) > 1 and (bool(names & self._time_names) or len(names & known) >= min_shared)


def read_titles(rows: Sequence[Row], header: Sequence[str]) -> dict[str, str]:
    """Return the text in the `rows` above each heading.

    A cell stands for the columns up to the next one that is filled. A cell that is alone in its row is a title over all
    columns, except in the row just above the header.
    """
    titles: dict[str, list[str]] = {}
    for row in rows:
        texts = [cell.strip() if isinstance(cell, str) else "" for cell in row]
        current = "".join(texts) if sum(map(bool, texts)) == 1 and row is not rows[-1] else ""
        for heading, text in zip_longest(header, texts, fillvalue=""):
            current = text or current
            if current and heading:
                titles.setdefault(heading, []).append(current)
    return {heading: " ".join(texts) for heading, texts in titles.items()}


def has_figures(row: Row) -> bool:
    """Tell whether any cell of a row begins with a digit."""
    return any(str(cell)[:1].isdigit() for cell in row)


def _has_moved_names(row: Sequence[str], header: Sequence[str]) -> bool:
    """Tell whether a row has one of a header's names in another place than the header does."""
    names = _collect_names(header)
    return any(
        normalise_name(new) in names - {normalise_name(old)} for new, old in zip_longest(row, header, fillvalue="")
    )


def _collect_names(row: Row) -> set[str]:
    return {normalise_name(cell) for cell in row if isinstance(cell, str)} - {""}
