"""From files and DataFrames to raw cells under a header."""

import io
import os
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from adm1opt.arrays import Array
from adm1opt.errors import InputError, suggest
from adm1opt.files import StrPath
from adm1opt.logs import cells as delimited
from adm1opt.logs import cells as workbooks
from adm1opt.logs.cells import TEXT
from adm1opt.logs.headers import HeaderFinder, has_digits, read_titles
from adm1opt.logs.remarks import Fate, Remarks, place
from adm1opt.schema.columns import LogFormat, plain
from adm1opt.schema.documents import decode, read_bytes


@dataclass(frozen=True)
class Growing(os.PathLike[str]):
    """A file that is still being written. If it is text, a last line without its end is not read yet."""

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    __str__ = __fspath__


Source = StrPath | pd.DataFrame

MAX_BYTES = 1_000_000_000
MAX_ROWS = 5_000_000
MAX_CELLS = 100_000_000
HEADER_ROWS = 100
_MOST_TABLES = 100  # under one header that comes again. A file with more has one on each page, and is one table


@dataclass(frozen=True)
class Sheet:
    """The cells of the wanted columns, indexed by source and row number.

    Attributes:
        header: every column's name, as spelled.
        captions: each row's text to the left of its time, where a row of totals may say what it is.
        point_is_decimal: whether the kind of file rules out that 1.234 is a whole number.
        title: the worksheet's, if it is one.
        above: by heading, the text above it: a title over the table, and the name of its group of columns.
    """

    sources: tuple[str, ...]
    header: tuple[str, ...]
    cells: pd.DataFrame
    captions: pd.Series
    point_is_decimal: bool = True
    title: str = ""
    above: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def join(cls, sheets: Sequence[Self]) -> Self:
        """Sheets with the same wanted columns, one below the other."""
        filled = [sheet for sheet in sheets if len(sheet.cells)] or sheets[:1]
        return cls(
            tuple(source for sheet in sheets for source in sheet.sources),
            sheets[0].header,
            pd.concat([sheet.cells for sheet in filled]),
            pd.concat([sheet.captions for sheet in filled], ignore_index=True),
            all(sheet.point_is_decimal for sheet in sheets),
            above=sheets[0].above,
        )


def name_sources(sources: Sequence[Source]) -> list[str]:
    """The name of each file or DataFrame in messages."""
    frame = "DataFrame {}" if len(sources) > 1 else "DataFrame"
    return [frame.format(i) if isinstance(item, pd.DataFrame) else str(item) for i, item in enumerate(sources, 1)]


def whole_sheet(source: str) -> str:
    """The file or worksheet of a table, which may be one under a further header."""
    return re.sub(r", table \d+$", "", source)


def advise_on_rivals(source: str, other: str) -> str:
    """How to say which of two tables has the column that is meant."""
    if whole_sheet(source) == whole_sheet(other):
        return "move one table to a file or sheet of its own, and name the right one in the plant file"
    return "say which is meant with file or sheet on it in the plant file"


def no_column(column: str, sheets: Sequence[Sheet]) -> str:
    """The end of a message about a missing column, with the nearest of those that are not in use."""
    used = {plain(name) for sheet in sheets for name in sheet.cells.columns}
    spare = [name for sheet in sheets for name in sheet.header if plain(name) not in used]
    return f"no column {column!r}" + (f"; {suggest(column, spare)}" if spare else "")


def read_sheets(
    source: Source, wanted: Collection[str], form: LogFormat, name: str = "DataFrame", remarks: Remarks | None = None
) -> list[Sheet]:
    """The tables in a source, with those of the `wanted` columns that each has. Each new header begins a table."""
    reader = _Reader(wanted, form, remarks or Remarks())
    if isinstance(source, pd.DataFrame):
        return [reader.read_frame(source, name)]
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"a table should be a path or a DataFrame, not {type(source).__name__}")
    path = Path(source)
    content = read_bytes(path, MAX_BYTES)
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        return reader.read_excel(content, str(path))
    if suffix in (".parquet", ".pq"):
        return [reader.read_parquet(content, str(path))]
    if suffix in (".xls", ".xlsb", ".ods", ".zip", ".gz"):
        raise InputError(f"{path}: {suffix} files cannot be read; save the table as .csv, .xlsx or .parquet")
    return reader.read_csv(delimited.whole_lines(content) if isinstance(source, Growing) else content, str(path))


@dataclass(frozen=True)
class _Reader:
    wanted: Collection[str]
    form: LogFormat
    remarks: Remarks

    @property
    def headers(self) -> HeaderFinder:
        return HeaderFinder(self.wanted, self.form)

    def read_frame(self, frame: pd.DataFrame, name: str) -> Sheet:
        _check_size(name, *frame.shape)
        if not set(map(plain, self.form.time)) <= {plain(str(column)) for column in frame.columns}:
            if isinstance(frame.index, pd.DatetimeIndex | pd.TimedeltaIndex):
                frame = frame.rename_axis(self.form.time[0]).reset_index(allow_duplicates=True)
            elif any(frame.index.names):
                frame = frame.reset_index(allow_duplicates=True)
        return self._select(name, list(frame.columns), frame, np.arange(len(frame)) + 1)

    def read_parquet(self, content: bytes, name: str) -> Sheet:
        from pyarrow.parquet import ParquetFile  # type: ignore[import-untyped]

        with _opening(name, "Parquet"):
            file = ParquetFile(io.BytesIO(content))
            _check_size(name, file.metadata.num_rows, file.metadata.num_columns)
            frame = file.read(use_threads=False).to_pandas(use_threads=False)
        return self.read_frame(frame, name)

    def read_excel(self, content: bytes, name: str) -> list[Sheet]:
        grids, skipped = {}, []
        with _opening(name, "an Excel workbook"), warnings.catch_warnings(action="ignore"):  # they are about styles
            if workbooks.unpacked_size(content) > MAX_BYTES:
                raise InputError(f"{name}: unpacks to more than the limit of {MAX_BYTES / 1e6:g} MB")
            for title, rows in workbooks.read_worksheets(content):
                if not self.form.sheets or plain(title) in map(plain, self.form.sheets):
                    grids[title] = list(_within_limits(rows, name))
                else:
                    skipped.append(repr(title))
        if not grids:
            raise InputError(f"{name}: has none of the sheets in [log] sheets")
        if skipped:
            self.remarks.note(f"{name}: [log] sheets leaves out {', '.join(skipped)}")
        sheets = []
        for title, grid in grids.items():
            above, _ = self.headers.find_first(grid[:HEADER_ROWS])
            found = self._split(f"{name}, sheet {title!r}", delimited.padded(grid[above:], object), grid[:above])
            sheets += [replace(sheet, title=title) for sheet in found]
        return sheets

    def read_csv(self, content: bytes, name: str) -> list[Sheet]:
        try:
            text = decode(content, self.form.encoding).replace("\r\n", "\n").replace("\r", "\n")
        except UnicodeError as error:
            raise InputError(f'{name}: is not {error.args[0]} text; set [log] encoding, such as "cp850"') from error
        if "\0" in text:
            self.remarks.reject(f"{place((name, text.count(chr(10), 0, text.index(chr(0))) + 1))}: has zero bytes")
            text = "\n".join("" if "\0" in line else line for line in text.split("\n"))
        with _opening(name, "CSV"):
            top = list(islice(io.StringIO(text[:1_000_000]), HEADER_ROWS))
            marks = self.form.delimiter or ",;\t|"
            # A stray quotation mark in a title would hide the header, so each line is also tried alone.
            headers = {mark: self.headers.find_first(_rows_both_ways(top, mark))[1] for mark in marks}
            delimiter = max(headers, key=lambda mark: self.headers.likeness(headers[mark]))
            _check_size(name, text.count("\n"), len(headers[delimiter]))
            text = delimited.replace_stray_quotes(text, delimiter, len(headers[delimiter]))
            top = list(islice(io.StringIO(text[:1_000_000]), HEADER_ROWS))
            rows = list(delimited.split_lines(top, delimiter))
            above, header = self.headers.find_first(rows)
            grid, lengths = delimited.read_cells(text, delimiter, above, len(header)) if header else (None, None)
        found = self._split(name, pd.DataFrame() if grid is None else grid, rows[:above], lengths, delimiter)
        return [replace(sheet, point_is_decimal=delimiter == ",") for sheet in found]

    def _split(
        self,
        name: str,
        grid: pd.DataFrame,
        titles: Sequence[Sequence[Any]],
        lengths: Array | None = None,
        delimiter: str = "",
    ) -> list[Sheet]:
        """Cut the rows from the first header on into tables, one for each header. `titles` are the rows above it."""
        if grid.empty:
            return [self._select(name, (), grid, np.arange(len(grid)))]
        numbers, headers = len(titles) + 1 + np.arange(len(grid)), self.headers.find_all(grid)
        self.remarks.rows[name, Fate.HEADER] += len(titles) + len(headers)
        starts = list(headers)
        if len(starts) > _MOST_TABLES:
            starts = [0, *(row for before, row in pairwise(starts) if headers[row] != headers[before])]
        is_data = ~np.isin(np.arange(len(grid)), list(headers))
        sheets = []
        for count, (start, end) in enumerate(pairwise([*starts, len(grid)]), 1):
            table, rows = name + f", table {count}" * (count > 1), start + np.flatnonzero(is_data[start:end])
            if lengths is not None:
                width = max(lengths[start], len(headers[start]))
                rows = rows[self._have_their_cells(table, numbers[rows], lengths[rows], width, delimiter)]
            body = grid.iloc[start + 1 : end] if len(rows) == end - start - 1 else grid.iloc[rows]
            sheet = self._select(table, headers[start], body, numbers[rows])
            sheets.append(replace(sheet, above=read_titles(titles, headers[start])))
            if end < len(grid):  # the last rows may be the next table's titles
                last = grid.iloc[max(start + 1, end - 3) : end].astype(TEXT).fillna("").to_numpy(object).tolist()
                titles = [row for row in last if any(row) and not has_digits(row)]
        return sheets

    def _have_their_cells(self, table: str, numbers: Array, lengths: Array, width: int, delimiter: str) -> Array:
        """Reject the rows with surplus cells, which may have shifted the others, and those that seem cut short."""
        faulty, short = lengths > width, (lengths > 1) & (lengths < width)
        for number in numbers[faulty]:
            self.remarks.reject(
                f"{place((table, number))}: has more cells than the header's {width}; "
                f"a cell that contains {delimiter!r} needs quotation marks"
            )
        if 0 < 2 * short.sum() < np.sum(lengths == width):  # some programs leave out every row's last empty cells
            for number in numbers[short][-HEADER_ROWS:] if self.remarks.tolerant else ():
                self.remarks.reject(f"{place((table, number))}: has fewer cells than the others, as a torn line does")
            if self.remarks.tolerant:
                faulty |= short
            else:
                more = f" and {short.sum() - 1:,} more" * bool(short.sum() > 1)
                self.remarks.note(f"{place((table, numbers[short][0]))}{more}: lacks its last cells, taken as empty")
        self.remarks.rows[table, Fate.FAULTY] += int(faulty.sum())
        return ~faulty

    def _select(self, name: str, header: Sequence[Any], body: pd.DataFrame, numbers: Array) -> Sheet:
        """Pick the wanted columns."""
        spelled, positions = self.headers.spell(map(str, header)), {}
        for column in self.wanted:
            alike = [i for i, cell in enumerate(spelled) if plain(cell) == plain(column)]
            found = [i for i in alike if spelled[i] == column] or alike
            if len(found) > 1:
                raise InputError(f"{name}: columns {found[0] + 1} and {found[1] + 1} are both named {column!r}")
            if found:
                positions[column] = found[0]
        rows = pd.MultiIndex.from_product([pd.Index([name]), pd.Index(numbers)])
        cells = body.iloc[:, list(positions.values())].set_axis(list(positions), axis=1).set_axis(rows)
        captions = pd.Series("", range(len(body)), TEXT)
        for position in range(next((i for i, cell in enumerate(spelled) if self.headers.has_time([cell])), 1)):
            if position < body.shape[1] and body.dtypes.iloc[position].kind == "O":
                texts = body.iloc[:, position].astype(TEXT).fillna("").reset_index(drop=True)
                captions = captions.where(captions != "", texts)
        return Sheet((name,), tuple(cell for cell in spelled if cell), cells, captions)


def _rows_both_ways(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    alone = [row for line in lines if '"' in lines[0] for row in delimited.split_lines([line], delimiter)]
    return [*delimited.split_lines(lines, delimiter), *alone]


def _within_limits(rows: Iterable[list[Any]], name: str) -> Iterator[list[Any]]:
    width = 0
    for count, row in enumerate(rows, 1):
        _check_size(name, count, width := max(width, len(row)))
        yield row


def _check_size(name: str, rows: int, columns: int) -> None:
    if rows > MAX_ROWS or rows * columns > MAX_CELLS:
        raise InputError(f"{name}: is past the limit of {MAX_ROWS:,} rows or {MAX_CELLS:,} cells")


@contextmanager
def _opening(name: str, kind: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # a damaged file can fail in any way inside its library
        raise InputError(f"{name}: cannot be read as {kind}: {' '.join(str(error).split()):.200}") from error
