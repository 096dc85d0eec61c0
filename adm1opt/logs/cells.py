"""Parse CSV text and Excel workbooks into the grids of raw cells that their authors see."""

import csv
import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa  # type: ignore[import-untyped]
import pyarrow.compute as pc  # type: ignore[import-untyped]

from adm1opt.arrays import Array, Int

TEXT = pd.StringDtype("pyarrow")
UNCALCULATED = "=formula"  # stands in a cell whose formula has no stored result
UNCALCULATED_CAUSE = "has no stored result; open the workbook in a spreadsheet program, recalculate it and save it"

_DITTO = "″"  # takes the place of a quotation mark that quotes nothing
_SAMPLE_ROWS = 100  # that show whether each row ends with a delimiter

# These are searched for in a workbook's XML. The first is a formula whose stored result is absent or zero, as programs
# leave it that write workbooks but cannot calculate.
_MAYBE_UNCALCULATED = re.compile(rb"(?:</(?:\w+:)?f>|<(?:\w+:)?f [^>]*/>)\s*+(?!<(?:\w+:)?v>(?!0<)[^<])")
_CALCULATE_ON_OPENING = re.compile(rb'fullCalcOnLoad="(?:1|true)"')
_PERCENT_FORMAT = re.compile(rb'%|numFmtId="(?:9|10)"')


def drop_unfinished_line(content: bytes) -> bytes:
    """Cut off a last line that has no line end yet. In little-endian UTF-16, a zero byte belongs to that end."""
    end = max(content.rfind(b"\n"), content.rfind(b"\r")) + 1
    return content[: end + 1 if end % 2 and content.startswith(b"\0", end) else end]


def split_lines(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    """Split lines of CSV text into rows of cells. A quoted cell may run over several lines."""
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def replace_stray_quotes(text: str, delimiter: str, width: int) -> str:
    """Make an ordinary character of each quotation mark that begins a cell, but is not meant to enclose it.

    Such a mark is never closed, or encloses the cells of a row, or is one of two ditto marks in a row that would then
    have fewer than `width` cells. A note or heading that wraps is left as it is. Lines must end in line feeds.
    """
    if '"' not in text:
        return text
    mark = re.escape(delimiter)
    # This skips, in one match, all cells that are quoted within one line and all marks in the middle of a cell.
    one_line = rf'"(?! *{mark} *")[^"\n]*+(?:""[^"\n]*+)*+"'
    harmless = re.compile(rf'(?:[^"]*?(?:^|[{mark}\n]) *+{one_line}|[^"]*[^"{mark}\n ] *+"++)*+[^"]*+')
    quoted = re.compile(r'"([^"]*+(?:""[^"]*+)*+)("?)')
    # A row of data is known by a cell with a date, or by two numbers side by side.
    number = r"-?\d+(?:[.,]\d+)?"
    date = r"\d{1,4}[-/. ]+(?:\d\d?|[^\W\d]{3,9})[-/. ]+\d{1,4}"
    data_row = re.compile(rf"[{mark}\n](?: ?{date}[^{mark}\n]{{0,20}}{mark}|{number}{mark}{number}(?:[{mark}\n]|$))")
    parts = []
    copied = position = 0
    while (skipped := harmless.match(text, position)) and (cell := quoted.match(text, skipped.end())):
        inside, closing_mark = cell.groups()
        start, position = cell.span()
        if closing_mark and inside.strip(" ") == delimiter and _count_cells(text, start, delimiter) < width:
            parts += [text[copied:start], _DITTO, delimiter, _DITTO]
            copied = position
        elif not closing_mark or ("\n" in inside and data_row.search(inside)):
            parts += [text[copied:start], _DITTO]
            copied = position = start + 1
    return "".join(parts) + text[copied:]


def _count_cells(text: str, position: int, delimiter: str) -> int:
    """Count the cells of the line in which a position lies."""
    end = text.find("\n", position)
    line = text[text.rfind("\n", 0, position) + 1 : end if end >= 0 else None]
    return len(next(split_lines([line], delimiter)))


def read_csv_cells(text: str, delimiter: str, rows_above: int, width: int) -> tuple[pd.DataFrame, Int[Array, "rows"]]:
    """Read the rows from the header on, which has `rows_above` it and `width` cells.

    Returns:
        The cells as text, and the number of cells in each row. A row that does not begin with a digit may be a note,
        and never counts as shorter than `width`.
    """
    lines = io.StringIO(text)
    for _ in islice(split_lines(lines, delimiter), rows_above):
        pass
    start = lines.tell()
    sample = [row for row in islice(split_lines(lines, delimiter), 1, _SAMPLE_ROWS) if any(row)]
    # Some exporters end each row, but not the header, with a delimiter.
    has_trailing = 2 * sum(len(row) == width + 1 for row in sample) > len(sample)
    lines.seek(start)
    try:
        cells = pd.read_csv(
            lines,
            sep=delimiter,
            names=range(width + has_trailing),
            dtype=TEXT,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError:  # Some row has more cells, which only the slower `csv` module can read.
        lines.seek(start)
        rows = [row[:-1] if has_trailing and row[-1:] == [""] else row for row in split_lines(lines, delimiter)]
        lengths = np.array([len(row) if "".join(row)[:1].isdigit() else max(len(row), width) for row in rows])
        return make_grid([row[: 3 * width] for row in rows], TEXT), lengths  # A later header may be wider.
    lengths = width + (cells[width] != "").to_numpy(int) if has_trailing else np.full(len(cells), width)
    # pandas pads a short row in silence. Where each row is one line, its delimiters show that.
    if (cells[width - 1] == "").any() and len(cells) == (body := text[start:].removesuffix("\n")).count("\n") + 1:
        each_line = pc.split_pattern(pa.array([body], pa.large_string()), "\n").flatten()
        counts = np.minimum(np.array(pc.count_substring(each_line, delimiter)) + 1, lengths)
        lengths = np.where(pc.match_substring_regex(each_line, r"^\d"), counts, lengths)
    return cells, lengths


def make_grid(rows: list[list[Any]], dtype: Any) -> pd.DataFrame:
    """Make a table of rows that may differ in length, which pandas itself deprecates."""
    width = max(map(len, rows), default=0)
    return pd.DataFrame([row + [None] * (width - len(row)) for row in rows], dtype=dtype)


class _Percentage(float):
    """A number that a workbook stores as a share and shows in percent."""

    def __str__(self) -> str:
        return f"{100 * self:.15g}%"


def sum_unpacked_bytes(content: bytes) -> int:
    """Return the size of a workbook once it is unpacked, in bytes."""
    return sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).infolist())


def read_worksheets(content: bytes) -> Iterator[tuple[str, Iterator[list[Any]]]]:
    """Yield each worksheet's title and rows. A formula gives its stored result, or else `UNCALCULATED`."""
    from openpyxl import load_workbook  # type: ignore[import-untyped]

    archive = zipfile.ZipFile(io.BytesIO(content))

    def has(pattern: re.Pattern[bytes], part: str) -> bool:
        return any(pattern.search(archive.read(name)) for name in archive.namelist() if part in name.lower())

    # Reading more than the cells' values is slow, so it is done only for a workbook that needs it.
    results = load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    formulas = load_workbook(io.BytesIO(content), read_only=True) if has(_MAYBE_UNCALCULATED, "worksheets/") else None
    has_percentages = has(_PERCENT_FORMAT, "styles")
    for page in results.worksheets:
        page.reset_dimensions()  # Exporters often state them wrongly.
        if formulas:
            formulas[page.title].reset_dimensions()
            rows = _mark_uncalculated(page, formulas[page.title], has(_CALCULATE_ON_OPENING, "workbook.xml"))
        elif has_percentages:
            rows = (list(map(_read_cell, cells)) for cells in page.iter_rows())
        else:
            rows = map(list, page.iter_rows(values_only=True))
        yield page.title, rows


def _mark_uncalculated(results: Any, formulas: Any, zero_is_placeholder: bool) -> Iterator[list[Any]]:
    """Yield a worksheet's rows, from one view of it with the stored results and one with the formulas."""
    for result_cells, formula_cells in zip(results.iter_rows(), formulas.iter_rows(), strict=True):
        row = list(map(_read_cell, result_cells))
        for i, cell in enumerate(formula_cells):
            is_missing = row[i] is None or (zero_is_placeholder and row[i] == 0)
            if cell.data_type == "f" and is_missing and result_cells[i].data_type != "str":  # Empty text is a result.
                row[i] = UNCALCULATED
        yield row


def _read_cell(cell: Any) -> Any:
    value = cell.value
    return _Percentage(value) if type(value) in (int, float) and _is_percent(cell.number_format) else value


@cache
def _is_percent(number_format: str) -> bool:
    """Tell whether a format scales its number. A percent sign that is quoted or escaped is only a label."""
    return "%" in re.sub(r'"[^"]*"|[\\_*].', "", number_format)
