"""From the text of a CSV file to its cells."""

import csv
import io
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa  # type: ignore[import-untyped]
import pyarrow.compute as pc  # type: ignore[import-untyped]

from adm1opt.arrays import Array

TEXT = pd.StringDtype("pyarrow")
_DITTO = "″"  # takes the place of a quotation mark that quotes nothing
_SAMPLE = 100  # rows that show whether each row ends with a delimiter


def whole_lines(content: bytes) -> bytes:
    """Cut off a last line that has no line end yet. In little-endian UTF-16, a zero byte belongs to that end."""
    end = max(content.rfind(b"\n"), content.rfind(b"\r")) + 1
    return content[: end + (end % 2 == 1 and content[end : end + 1] == b"\0")]


def split_lines(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def padded(rows: Sequence[list[Any]], dtype: Any) -> pd.DataFrame:
    """Rows of unequal length as a table."""
    width = max(map(len, rows), default=0)
    return pd.DataFrame([row + [None] * (width - len(row)) for row in rows], dtype=dtype)


def replace_stray_quotes(text: str, delimiter: str, width: int) -> str:
    """Make an ordinary character of each quotation mark that begins a cell, but is not meant to enclose it.

    Such a mark is never closed, or encloses cells of a row, or is one of two ditto marks in a row that would then
    have fewer than `width` cells. A note or heading that wraps is left as it is. Lines must end in line feeds.
    """
    if '"' not in text:
        return text
    mark = re.escape(delimiter)
    one_line = rf'"(?! *{mark} *")[^"\n]*+(?:""[^"\n]*+)*+"'
    harmless = re.compile(rf'(?:[^"]*?(?:^|[{mark}\n]) *+{one_line}|[^"]*[^"{mark}\n ] *+"++)*+[^"]*+')
    quoted = re.compile(r'"([^"]*+(?:""[^"]*+)*+)("?)')
    number, date = r"-?\d+(?:[.,]\d+)?", r"\d{1,4}[-/. ]+(?:\d\d?|[^\W\d]{3,9})[-/. ]+\d{1,4}"
    of_a_row = re.compile(rf"[{mark}\n](?: ?{date}[^{mark}\n]{{0,20}}{mark}|{number}{mark}{number}(?:[{mark}\n]|$))")
    parts, copied, position = [], 0, 0
    while (skipped := harmless.match(text, position)) and (cell := quoted.match(text, skipped.end())):
        inside, closed = cell.groups()
        is_row, position = "\n" in inside and of_a_row.search(inside), cell.end()
        if closed and inside.strip(" ") == delimiter and _count_cells(text, cell.start(), delimiter) < width:
            parts += [text[copied : cell.start()], _DITTO, delimiter, _DITTO]
            copied = position
        elif is_row or not closed:
            parts += [text[copied : cell.start()], _DITTO]
            copied = position = cell.start() + 1
    return "".join([*parts, text[copied:]])


def _count_cells(text: str, position: int, delimiter: str) -> int:
    """The number of cells in the line that has a position."""
    end = text.find("\n", position)
    return len(next(split_lines([text[text.rfind("\n", 0, position) + 1 : end if end >= 0 else None]], delimiter)))


def read_cells(text: str, delimiter: str, above: int, width: int) -> tuple[pd.DataFrame, Array]:
    """Read the rows from the header on, which has `above` rows before it and `width` cells.

    Returns:
        The cells as text, and the number of cells in each row that begins with a digit; for others, at least `width`.
    """
    lines = io.StringIO(text)
    for _ in islice(split_lines(lines, delimiter), above):
        pass
    start = lines.tell()
    sample = [row for row in islice(split_lines(lines, delimiter), 1, _SAMPLE) if any(row)]
    trailing = 2 * sum(len(row) == width + 1 for row in sample) > len(sample)  # as some exporters end each row
    lines.seek(start)
    try:
        cells = pd.read_csv(
            lines,
            sep=delimiter,
            names=range(width + trailing),
            dtype=TEXT,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
        lengths = width + (cells[width] != "").to_numpy(int) if trailing else np.full(len(cells), width)
        if (cells[width - 1] == "").any() and len(cells) == (body := text[start:].removesuffix("\n")).count("\n") + 1:
            each = pc.split_pattern(pa.array([body], pa.large_string()), "\n").flatten()
            counted = np.minimum(np.array(pc.count_substring(each, delimiter)) + 1, lengths)
            lengths = np.where(pc.match_substring_regex(each, r"^\d"), counted, lengths)
        return cells, lengths
    except pd.errors.ParserError:  # some row has more cells
        lines.seek(start)
        rows = [row[:-1] if trailing and row[-1:] == [""] else row for row in split_lines(lines, delimiter)]
        lengths = np.array([len(row) if "".join(row)[:1].isdigit() else max(len(row), width) for row in rows])
        return padded([row[: 3 * width] for row in rows], TEXT), lengths


# From an Excel workbook to the cells that its author sees.

# A formula whose stored result is absent or zero. Programs that write workbooks cannot calculate.
_MAYBE_UNCALCULATED = re.compile(rb"(?:</(?:\w+:)?f>|<(?:\w+:)?f [^>]*/>)\s*+(?!<(?:\w+:)?v>(?!0<)[^<])")
_CALCULATE_ON_OPENING = re.compile(rb'fullCalcOnLoad="(?:1|true)"')
_PERCENT_FORMAT = re.compile(rb'%|numFmtId="(?:9|10)"')
UNCALCULATED = "=formula"
UNCALCULATED_CAUSE = "has no stored result; open the workbook in a spreadsheet program, recalculate it and save it"


class _Percentage(float):
    """A number that the workbook stores as a share and shows in percent."""

    def __str__(self) -> str:
        return f"{100 * self:.15g}%"


def unpacked_size(content: bytes) -> int:
    return sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).infolist())


def read_worksheets(content: bytes) -> Iterator[tuple[str, Iterator[list[Any]]]]:
    """Yield each worksheet's title and rows. A formula gives its stored result, or else `UNCALCULATED`."""
    from openpyxl import load_workbook  # type: ignore[import-untyped]

    archive = zipfile.ZipFile(io.BytesIO(content))

    def has(pattern: re.Pattern[bytes], part: str) -> bool:
        return any(pattern.search(archive.read(name)) for name in archive.namelist() if part in name.lower())

    # Reading more than the cells' values is slow, so it is done only for a workbook that needs it.
    results = load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    doubtful, percentages = has(_MAYBE_UNCALCULATED, "worksheets/"), has(_PERCENT_FORMAT, "styles")
    formulas = load_workbook(io.BytesIO(content), read_only=True) if doubtful else None
    for page in results.worksheets:
        page.reset_dimensions()  # exporters often state them wrongly
        if formulas:
            formulas[page.title].reset_dimensions()
            rows = _mark_uncalculated(page, formulas[page.title], not has(_CALCULATE_ON_OPENING, "workbook.xml"))
        elif percentages:
            rows = (list(map(_as_shown, cells)) for cells in page.iter_rows())
        else:
            rows = map(list, page.iter_rows(values_only=True))
        yield page.title, rows


def _mark_uncalculated(results: Any, formulas: Any, zero_is_result: bool) -> Iterator[list[Any]]:
    for cells, written in zip(results.iter_rows(), formulas.iter_rows(), strict=True):
        row = list(map(_as_shown, cells))
        for i, cell in enumerate(written):
            is_text = cells[i].data_type == "str"  # the result is an empty text
            if cell.data_type == "f" and not is_text and (row[i] is None or (row[i] == 0 and not zero_is_result)):
                row[i] = UNCALCULATED
        yield row


def _as_shown(cell: Any) -> Any:
    value = cell.value
    return _Percentage(value) if type(value) in (int, float) and _is_percent(cell.number_format) else value


@cache
def _is_percent(number_format: str) -> bool:
    """A percent sign that is quoted or escaped is only a label, and does not scale the number."""
    return "%" in re.sub(r'"[^"]*"|[\\_*].', "", number_format)
