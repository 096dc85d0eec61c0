"""From cells to numbers, with either decimal mark."""

from numbers import Real

import numpy as np
import pandas as pd

from adm1opt.core.dae import Array
from adm1opt.errors import InputError
from adm1opt.plant.sections import LogFormat
from adm1opt.plant.sheets import TEXT, place

EMPTY = ("", "n/a", "na", "n.a.", "#n/a", "#nv", "nan", "nat", "<na>", "null", "none", "-", "--", "–", "—")
_GROUPING = " '’\u00a0\u202f\u2009"
_LARGEST = 1e15


def as_text(column: pd.Series, form: LogFormat) -> pd.Series:
    """Cells as trimmed text, which is empty where they hold no value."""
    text = column.astype(TEXT).fillna("").str.strip()
    return text.mask(text.str.lower().isin([*EMPTY, *(word.strip().lower() for word in form.missing)]), "")


def holds_numbers(cells: pd.DataFrame, form: LogFormat) -> Array:
    """For each row, whether any of its cells is a number."""
    found = [~np.isnan(_both_ways(cells[name], form)[:2]).all(axis=0) for name in cells]
    return np.any([np.zeros(len(cells), bool), *found], axis=0)


def read_numbers(cells: pd.DataFrame, form: LogFormat, point_is_decimal: bool) -> pd.DataFrame:
    """Cells as floats, with NaN where they are empty.

    A cell that reads both ways, such as 1,234, follows the decimal mark that the table's other cells agree on.
    """
    columns = {name: _both_ways(cells[name], form) for name in cells}
    marks = {form.decimal} if form.decimal else _marks_in_use(list(columns.values()))
    values = {}
    for name, (point, comma, filled) in columns.items():
        value = np.where(np.isnan(point) | (marks == {","}) & ~np.isnan(comma), comma, point)
        advice = "correct it, or list it in [log] missing"
        refuse(cells[name], (filled > 0) & np.isnan(value), f"is not a number; {advice}")
        refuse(cells[name], abs(value) > _LARGEST, f"is infinite or too large; {advice}")
        if len(marks) != 1:
            # Of the two readings, the smaller takes the mark as decimal.
            unsure = (abs(comma) < abs(point)) | (abs(point) < abs(comma)) & (bool(marks) or not point_is_decimal)
            refuse(cells[name], unsure, 'can be read in two ways; set [log] decimal to "." or ","')
        values[name] = value
    return pd.DataFrame(values, index=cells.index)


def refuse(column: pd.Series, faulty: Array, cause: str) -> None:
    """Raise an error about the first faulty cell, if there is one."""
    if faulty.any():
        row = int(faulty.argmax())
        raise InputError(f"{place(column.index[row])}: {column.name} {str(column.iloc[row]).strip()!r:.60} {cause}")


def _marks_in_use(columns: list[Array]) -> set[str | None]:
    marks: set[str | None] = set()
    for point, comma, _ in columns:
        marks |= {
            mark for mark, own, other in ((".", point, comma), (",", comma, point)) if np.isnan(other[own == own]).any()
        }
    return marks


def _both_ways(column: pd.Series, form: LogFormat) -> Array:
    """(3, rows): each cell read with a decimal point and with a decimal comma, and whether it is filled."""
    if column.dtype.kind in "iuf":
        point = comma = column.to_numpy(float, na_value=np.nan)
        filled = ~np.isnan(point)
    else:
        text = as_text(column, form)
        filled = (text != "").to_numpy(bool)
        point, comma = _parsed(text, ".", ","), _parsed(text, ",", ".")
        typed = column.map(lambda cell: isinstance(cell, Real)).to_numpy(bool) if column.dtype == object else False
        comma = np.where(typed, point, comma)
    codes = pd.to_numeric(pd.Series(form.missing, dtype=object), errors="coerce").dropna().to_numpy(float)
    filled = filled & ~np.isin(point, codes) & ~np.isin(comma, codes)
    return np.where(filled, [point, comma, filled], [[np.nan], [np.nan], [0]])


def _parsed(text: pd.Series, decimal: str, thousands: str) -> Array:
    separator = f"[{thousands}{_GROUPING}]"
    whole = rf"[1-9]\d{{0,2}}(?:{separator}\d{{3}})+|\d+"
    valid = text.str.fullmatch(rf"[-+−]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?")
    bare = text.where(valid).str.replace(separator, "", regex=True).str.replace(",", ".").str.replace("−", "-")
    return bare.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)
