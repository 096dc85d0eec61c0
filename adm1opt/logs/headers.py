"""Which rows of a file are headers, and what stands above them."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

import numpy as np
import pandas as pd

from adm1opt.logs.cells import TEXT
from adm1opt.schema.columns import LogFormat, plain

_FIGURES = r"\s*[-+]?\d[\d.,:/ T+-]*"  # a cell that is a number or a time


@dataclass(frozen=True)
class HeaderFinder:
    """Knows a header by the `wanted` headings, and by the time columns of `form`."""

    wanted: Collection[str]
    form: LogFormat

    def find_first(self, top: Iterable[Sequence[Any]]) -> tuple[int, Sequence[Any]]:
        """Return the number of rows above the first header, and that header."""
        rows = list(top)
        best = max(range(len(rows)), key=lambda i: self.likeness(rows[i]), default=None)
        if best is None:
            return 0, ()
        earlier = (i for i in range(best - 1) if self._is_header(rows[i], rows[best]) and has_digits(rows[i + 1]))
        first = next((i for i in earlier if self.has_time(rows[i]) == self.has_time(rows[best])), best)
        return first, rows[first]

    def spell(self, row: Iterable[Any]) -> tuple[str, ...]:
        """A row's cells as headings, under the names that the plant file gives them."""
        renamed = {plain(old): new for old, new in self.form.rename.items()}
        cells = ["" if pd.isna(cell) else str(cell).strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        return tuple(renamed.get(plain(cell), cell) for cell in cells)

    def has_time(self, row: Iterable[Any]) -> bool:
        times = {plain(names[0]) for names in (self.form.time, *self.form.other_times) if names}
        return bool(times & _names(self.spell(row)))

    def _is_header(self, row: Iterable[Any], header: Iterable[Any]) -> bool:
        """Whether a row names the time column and another, or two and at least half of a header's columns."""
        names, known = _names(self.spell(row)), _names(self.spell(header))
        return len(names) > 1 and (self.has_time(row) or len(names & known) >= max(2, min(len(names), len(known)) / 2))

    def find_all(self, grid: pd.DataFrame) -> dict[int, tuple[str, ...]]:
        """Return the first row, and each later one that is a header too, by position."""
        found = {0: (header := self.spell(grid.iloc[0]))}
        rows = np.arange(1, len(grid))
        for position in range(grid.shape[1]):  # leave out the rows with figures, which are nearly all
            cells = grid.iloc[rows if position else slice(1, None), position].astype(TEXT)
            rows = rows[~(cells.str.fullmatch(_FIGURES).fillna(False) & ~cells.isin(header)).to_numpy(bool)]
            if not len(rows):
                return found
        texts = grid.iloc[rows].astype(TEXT).fillna("")
        named = (texts != "").sum(axis=1).to_numpy() > 1
        for position, line in zip(rows[named].tolist(), texts[named].to_numpy(object), strict=True):
            if self._is_header(line, header):
                row, before = self.spell(line), found.get(position - 1)
                # Below a header, a row that keeps its names in their places has its units or descriptions.
                if before is None or any(
                    plain(new) in _names(before) - {plain(old)} for new, old in _pairs(row, before)
                ):
                    found[position] = row
        return found

    def likeness(self, row: Sequence[Any]) -> tuple[int, int]:
        """How much a row looks like the header: by the wanted names in it, and then by its count of words."""
        names = _names(row)
        wanted = {*map(plain, self.wanted), *map(plain, self.form.rename)}
        return len(names & wanted), sum(name[:1].isalpha() for name in names)


def read_titles(rows: Sequence[Sequence[Any]], header: Sequence[str]) -> dict[str, str]:
    """The text above each heading. A cell stands for the columns up to the next one that is filled."""
    found: dict[str, list[str]] = {heading: [] for heading in header if heading}
    for row in rows:
        texts = [cell.strip() if isinstance(cell, str) else "" for cell in row]
        current = next(filter(None, texts), "") if sum(map(bool, texts)) == 1 and row is not rows[-1] else ""
        for heading, text in _pairs(header, texts):
            if (current := text or current) and heading:
                found[heading].append(current)
    return {heading: " ".join(texts) for heading, texts in found.items() if texts}


def _pairs(first: Sequence[str], second: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each cell of one row with the one in its place in another."""
    return zip(first, chain(second, repeat("")), strict=False)


def _names(row: Iterable[Any]) -> set[str]:
    return {plain(cell) for cell in row if isinstance(cell, str)} - {""}


def has_digits(row: Iterable[Any]) -> bool:
    return any(str(cell)[:1].isdigit() for cell in row)
