"""Read files and DataFrames into sheets, each of which has the raw cells below one header."""

import io
import os
import re
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from adm1opt.arrays import Array, Int
from adm1opt.errors import InputError, suggest_name
from adm1opt.files import StrPath
from adm1opt.logs.cells import (
    TEXT,
    drop_unfinished_line,
    make_grid,
    read_csv_cells,
    read_worksheets,
    replace_stray_quotes,
    split_lines,
    sum_unpacked_bytes,
)
from adm1opt.logs.headers import HeaderFinder, Row, has_figures, read_titles
from adm1opt.logs.remarks import Remarks, RowMask, RowStatus, count_others
from adm1opt.schema.columns import LogFormat, normalise_name
from adm1opt.schema.documents import decode, read_bytes

Source = StrPath | pd.DataFrame

MAX_BYTES = 1_000_000_000
MAX_ROWS = 5_000_000
MAX_CELLS = 100_000_000
_TOP_ROWS = 100  # among which the first header is looked for
_TOP_CHARACTERS = 1_000_000  # that those rows may have together
_MAX_TITLE_ROWS = 3  # above a header that comes after the first
_MAX_TORN_NOTES = 100  # about the latest lines that seem torn
_MAX_TABLES = 100  # A file with more headers repeats one on each page, and is one table.


@dataclass(frozen=True)
class GrowingFile(os.PathLike[str]):
    """A file that is still being written. If it is text, a last line without its end is not read yet."""

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    __str__ = __fspath__


@dataclass(frozen=True, eq=False)
class Sheet:
    """The raw cells below one header, or below several headers that have the same wanted columns.

    Attributes:
        sources: The name of each such table in messages: its file, its worksheet and its number.
        header: Every column's heading, as it is spelled.
        cells: The wanted columns, indexed by table and row number.
        captions: Each row's text to the left of its time, where a row of totals may say what it is.
        point_is_decimal: Whether the kind of file rules out that 1.234 is a whole number.
        title: The worksheet's title, if it is one.
        above: The text above each heading: a title over the table, and the name of its group of columns.
    """

    sources: tuple[str, ...]
    header: tuple[str, ...]
    cells: pd.DataFrame
    captions: pd.Series
    point_is_decimal: bool = True
    title: str = ""
    text_above: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_sheets(cls, sheets: Sequence[Self]) -> Self:
        """Put sheets with the same wanted columns one below the other."""
        filled = [sheet for sheet in sheets if len(sheet.cells)] or sheets[:1]
        return cls(
            tuple(source for sheet in sheets for source in sheet.sources),
            sheets[0].header,
            pd.concat([sheet.cells for sheet in filled]),
            pd.concat([sheet.captions for sheet in filled], ignore_index=True),
            all(sheet.point_is_decimal for sheet in sheets),
            text_above=sheets[0].text_above,
        )

    @property
    def name(self) -> str:
        """The name of its first table, for messages."""
        return self.sources[0]


def read_sheets(
    source: Source, wanted: Collection[str], form: LogFormat, name: str = "DataFrame", remarks: Remarks | None = None
) -> list[Sheet]:
    """Read the tables in a source, with those of the `wanted` columns that each has. Each new header begins a table.

    `name` is that of a DataFrame in messages. A file goes by its path.
    """
    reader = _SheetReader(wanted, form, HeaderFinder(wanted, form), remarks or Remarks())
    if isinstance(source, pd.DataFrame):
        return reader.read_frame(source, name)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"a table should be a path or a DataFrame, not {type(source).__name__}")
    path = Path(source)
    content = read_bytes(path, MAX_BYTES)
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        return reader.read_excel(content, str(path))
    if suffix in (".parquet", ".pq"):
        return reader.read_parquet(content, str(path))
    if suffix in (".xls", ".xlsb", ".ods", ".zip", ".gz"):
        raise InputError(f"{path}: {suffix} files cannot be read; save the table as .csv, .xlsx or .parquet")
    return reader.read_csv(drop_unfinished_line(content) if isinstance(source, GrowingFile) else content, str(path))


def name_sources(sources: Sequence[Source]) -> list[str]:
    """Return the name of each file or DataFrame in messages."""
    frame = "DataFrame {}" if len(sources) > 1 else "DataFrame"
    return [frame.format(i) if isinstance(item, pd.DataFrame) else str(item) for i, item in enumerate(sources, 1)]


def strip_table_number(source: str) -> str:
    """Return the name of the file or worksheet that a table is in, without the table's number."""
    return re.sub(r", table \d+$", "", source)


def advise_on_choice(source: str, other: str) -> str:
    """Return the advice on how to say which of two tables has the column that is meant."""
    if strip_table_number(source) == strip_table_number(other):
        return "move one table to a file or sheet of its own, and name the right one in the plant file"
    return "say which is meant with file or sheet on it in the plant file"


def describe_missing_column(column: str, sheets: Sequence[Sheet]) -> str:
    """Return the end of a message about a missing column, with the nearest of the headings that are not in use."""
    used = {normalise_name(name) for sheet in sheets for name in sheet.cells.columns}
    spare = [name for sheet in sheets for name in sheet.header if normalise_name(name) not in used]
    return f"no column {column!r}" + (f"; {suggest_name(column, spare)}" if spare else "")


@dataclass(frozen=True)
class _SheetReader:
    """A reader for each kind of source. In its methods, `name` is the source's or table's name in messages."""

    wanted: Collection[str]
    form: LogFormat
    finder: HeaderFinder
    remarks: Remarks

    def read_frame(self, frame: pd.DataFrame, name: str) -> list[Sheet]:
        """Read a DataFrame, whose time may be its index."""
        _check_size(name, *frame.shape)
        if not set(map(normalise_name, self.form.time)) <= {normalise_name(str(column)) for column in frame.columns}:
            if isinstance(frame.index, pd.DatetimeIndex | pd.TimedeltaIndex):
                frame = frame.rename_axis(self.form.time[0])
            if any(frame.index.names):
                frame = frame.reset_index(allow_duplicates=True)
        return [self._make_sheet(name, list(frame.columns), frame, np.arange(len(frame)) + 1)]

    def read_parquet(self, content: bytes, name: str) -> list[Sheet]:
        """Read a Parquet file."""
        from pyarrow.parquet import ParquetFile  # type: ignore[import-untyped]

        with _explain_failure(name, "Parquet"):
            file = ParquetFile(io.BytesIO(content))
            _check_size(name, file.metadata.num_rows, file.metadata.num_columns)
            frame = file.read(use_threads=False).to_pandas(use_threads=False)
        return self.read_frame(frame, name)

    def read_excel(self, content: bytes, name: str) -> list[Sheet]:
        """Read the worksheets of a workbook that `[log] sheets` allows."""
        worksheets: dict[str, list[list[Any]]] = {}
        skipped = []
        # openpyxl's warnings are about styles.
        with _explain_failure(name, "an Excel workbook"), warnings.catch_warnings(action="ignore"):
            if sum_unpacked_bytes(content) > MAX_BYTES:
                raise InputError(f"{name}: unpacks to more than the limit of {MAX_BYTES / 1e6:g} MB")
            for title, rows in read_worksheets(content):
                if self.form.sheets and normalise_name(title) not in map(normalise_name, self.form.sheets):
                    skipped.append(repr(title))
                    continue
                worksheets[title] = []
                width = 0
                for count, row in enumerate(rows, 1):
                    width = max(width, len(row))
                    _check_size(name, count, width)
                    worksheets[title].append(row)
        if not worksheets:
            raise InputError(f"{name}: has none of the sheets in [log] sheets")
        if skipped:
            self.remarks.note(f"{name}: [log] sheets leaves out {', '.join(skipped)}")
        sheets = []
        for title, grid in worksheets.items():
            rows_above, _ = self.finder.find_first(grid[:_TOP_ROWS])
            found = self._split(f"{name}, sheet {title!r}", make_grid(grid[rows_above:], object), grid[:rows_above])
            sheets += [replace(sheet, title=title) for sheet in found]
        return sheets

    def read_csv(self, content: bytes, name: str) -> list[Sheet]:
        """Read a CSV file. Its delimiter is the one that gives the best header."""
        try:
            text = decode(content, self.form.encoding).replace("\r\n", "\n").replace("\r", "\n")
        except UnicodeError as error:
            raise InputError(f'{name}: is not {error.args[0]} text; set [log] encoding, such as "cp850"') from error
        if "\0" in text:
            number = text.count("\n", 0, text.index("\0")) + 1
            self.remarks.reject(f"{name}, row {number}: has zero bytes")
            text = "\n".join("" if "\0" in line else line for line in text.split("\n"))
        with _explain_failure(name, "CSV"):
            top = _take_top_lines(text)
            headers = {mark: self._guess_header(top, mark) for mark in self.form.delimiter or ",;\t|"}
            delimiter = max(headers, key=lambda mark: self.finder.score(headers[mark]))
            _check_size(name, text.count("\n"), len(headers[delimiter]))
            text = replace_stray_quotes(text, delimiter, len(headers[delimiter]))
            rows = list(split_lines(_take_top_lines(text), delimiter))
            rows_above, header = self.finder.find_first(rows)
            if not header:
                return self._split(name, pd.DataFrame(), ())
            grid, lengths = read_csv_cells(text, delimiter, rows_above, len(header))
        sheets = self._split(name, grid, rows[:rows_above], lengths, delimiter)
        return [replace(sheet, point_is_decimal=delimiter == ",") for sheet in sheets]

    def _guess_header(self, lines: Sequence[str], delimiter: str) -> Row:
        rows = list(split_lines(lines, delimiter))
        # A stray quotation mark in a title would hide the header, so each line is also tried alone.
        if lines and '"' in lines[0]:
            rows += [row for line in lines for row in split_lines([line], delimiter)]
        return self.finder.find_first(rows)[1]

    def _split(
        self,
        name: str,
        grid: pd.DataFrame,
        titles: Sequence[Row],
        lengths: Int[Array, "rows"] | None = None,
        delimiter: str = "",
    ) -> list[Sheet]:
        """Cut a grid, which begins at the first header, into one sheet for each header.

        `titles` are the rows above the grid. For a CSV file, `lengths` are the numbers of cells in the grid's rows.
        """
        numbers = len(titles) + 1 + np.arange(len(grid))
        if grid.empty:
            return [self._make_sheet(name, (), grid, numbers)]
        headers = self.finder.find_all(grid)
        self.remarks.row_counts[name, RowStatus.HEADER] += len(titles) + len(headers)
        starts = list(headers)
        if len(starts) > _MAX_TABLES:
            starts = [0, *(row for before, row in pairwise(starts) if headers[row] != headers[before])]
        is_data = ~np.isin(np.arange(len(grid)), list(headers))
        sheets: list[Sheet] = []
        for start, end in pairwise([*starts, len(grid)]):
            table = f"{name}, table {len(sheets) + 1}" if sheets else name
            rows = start + np.flatnonzero(is_data[start:end])
            if lengths is not None:
                width = max(lengths[start], len(headers[start]))
                rows = rows[~self._reject_ragged_rows(table, numbers[rows], lengths[rows], width, delimiter)]
            below = grid.iloc[start + 1 : end]
            body = below if len(rows) == len(below) else grid.iloc[rows]  # A slice saves a copy.
            sheet = self._make_sheet(table, headers[start], body, numbers[rows])
            sheets.append(replace(sheet, text_above=read_titles(titles, headers[start])))
            if end < len(grid):  # The last rows may be the next table's titles.
                last = below.tail(_MAX_TITLE_ROWS).astype(TEXT).fillna("")
                titles = [row for row in last.to_numpy(object).tolist() if any(row) and not has_figures(row)]
        return sheets

    def _reject_ragged_rows(
        self, name: str, numbers: Int[Array, "rows"], lengths: Int[Array, "rows"], width: int, delimiter: str
    ) -> RowMask:
        """Reject and return the rows that seem torn, and those whose surplus cells may have shifted the others."""
        faulty = lengths > width
        for number in numbers[faulty]:
            self.remarks.reject(
                f"{name}, row {number}: has more cells than the header's {width}; "
                f"a cell that contains {delimiter!r} needs quotation marks"
            )
        short = (lengths > 1) & (lengths < width)
        # Many short rows mean nothing, since some programs leave out every row's last empty cells.
        if 0 < 2 * short.sum() < np.sum(lengths == width):
            if self.remarks.tolerant:
                faulty |= short
                for number in numbers[short][-_MAX_TORN_NOTES:]:
                    self.remarks.reject(f"{name}, row {number}: has fewer cells than the others, as a torn line does")
            else:
                rows = f"{name}, row {numbers[short][0]}{count_others(short)}"
                self.remarks.note(f"{rows}: lacks its last cells, taken as empty")
        self.remarks.row_counts[name, RowStatus.FAULTY] += int(faulty.sum())
        return faulty

    def _make_sheet(self, name: str, header: Row, body: pd.DataFrame, numbers: Int[Array, "rows"]) -> Sheet:
        """Pick the wanted columns and the captions from the rows below a header. `numbers` are their row numbers."""
        headings = self.finder.read_headings(map(str, header))
        positions = {}
        for column in self.wanted:
            alike = [i for i, heading in enumerate(headings) if normalise_name(heading) == normalise_name(column)]
            found = [i for i in alike if headings[i] == column] or alike
            if len(found) > 1:
                raise InputError(f"{name}: columns {found[0] + 1} and {found[1] + 1} are both named {column!r}")
            if found:
                positions[column] = found[0]
        labels = pd.MultiIndex.from_product([pd.Index([name]), pd.Index(numbers)])
        cells = body.iloc[:, list(positions.values())].set_axis(list(positions), axis=1).set_axis(labels)
        time_position = next((i for i, heading in enumerate(headings) if self.finder.has_time([heading])), 1)
        captions = pd.Series("", range(len(body)), TEXT)
        for position in range(min(time_position, body.shape[1])):
            if body.dtypes.iloc[position].kind == "O":
                texts = body.iloc[:, position].astype(TEXT).fillna("").reset_index(drop=True)
                captions = captions.where(captions != "", texts)
        return Sheet((name,), tuple(filter(None, headings)), cells, captions)


def _take_top_lines(text: str) -> list[str]:
    return list(islice(io.StringIO(text[:_TOP_CHARACTERS]), _TOP_ROWS))


def _check_size(name: str, rows: int, columns: int) -> None:
    if rows > MAX_ROWS or rows * columns > MAX_CELLS:
        raise InputError(f"{name}: is past the limit of {MAX_ROWS:,} rows or {MAX_CELLS:,} cells")


@contextmanager
def _explain_failure(name: str, kind: str) -> Iterator[None]:
    """Turn any error into an `InputError`, since a damaged file can fail in any way inside its library."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{name}: cannot be read as {kind}: {' '.join(str(error).split()):.200}") from error
