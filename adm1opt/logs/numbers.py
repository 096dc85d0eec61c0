"""From cells to numbers, with either decimal mark."""

import re
from collections import Counter
from collections.abc import Mapping, Set
from contextlib import suppress
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa  # type: ignore[import-untyped]
import pyarrow.compute as pc  # type: ignore[import-untyped]

from adm1opt.arrays import Array
from adm1opt.errors import InputError
from adm1opt.logs.cells import TEXT, UNCALCULATED, UNCALCULATED_CAUSE
from adm1opt.logs.remarks import Remarks, refuse
from adm1opt.schema.columns import LogFormat
from adm1opt.schema.units import factor

_BLANK = ("", "none", "-", "--", "–", "—")
# These say that a value is not known, which for a feed is not the same as none.
_UNKNOWN = (
    *("n/a", "na", "n.a.", "k.a.", "nan", "nat", "<na>", "null"),
    *("#n/a", "#nv", "#div/0!", "#value!", "#wert!", "#ref!", "#bezug!", "#num!", "#zahl!", "#name?", "#null!"),
)
_GROUPING = " '’\u00a0\u202f\u2009"
_LARGEST = 1e15
_BELOW = r"^(?:<=?|≤) *"
_WITH_UNIT = r"^(?P<number>[-+.,\d][-+.,\d '’]*?)[ \x{a0}\x{202f}]*(?P<unit>[%‰°\pL][^\n]{0,20})$"
_ANY_UNIT = "*"
_MOST_UNITS = 20  # different ones in a column's cells

# A column of values may have further columns beside it, whose names end in these.
LIMIT = "\0<"  # the detection limit of a value that is below it
UNKNOWN = "\0?"  # 1 where the cell says that the value is not known, or is faulty


class _Column(NamedTuple):
    """Cells read with a decimal point and with a decimal comma. A reading that does not work is NaN."""

    point: Array
    comma: Array
    filled: Array
    below: Array
    unknown: Array

    @property
    def is_number(self) -> Array:
        return ~(np.isnan(self.point) & np.isnan(self.comma))

    @property
    def marks(self) -> Counter[str]:
        """For each decimal mark, the number of cells that would not be a number without it."""
        others = {".": self.comma, ",": self.point}
        return +Counter({mark: int(np.isnan(other[self.is_number]).sum()) for mark, other in others.items()})

    def choose(self, marks: Set[str]) -> Array:
        """The values, given the decimal marks that the table has."""
        return np.where(np.isnan(self.point) | (marks == {","}) & ~np.isnan(self.comma), self.comma, self.point)


def as_text(column: pd.Series) -> pd.Series:
    """Cells as trimmed text, which is empty where they hold no value."""
    text, _ = _trimmed(column, ())
    return text.to_pandas(types_mapper=lambda _: TEXT).set_axis(column.index).rename(column.name)


def as_numbers(column: pd.Series, form: LogFormat) -> Array:
    """Cells as floats, with NaN for any that is not a number."""
    both = _both_ways(column, form, "")
    return both.choose({form.decimal} if form.decimal else set(both.marks))


def find_decimal_marks(cells: pd.DataFrame, form: LogFormat) -> Set[str]:
    """The one that the plant file states, or else those that some cell needs."""
    return {form.decimal} if form.decimal else {m for name in cells for m in _both_ways(cells[name], form, "").marks}


def holds_numbers(cells: pd.DataFrame, form: LogFormat) -> Array:
    """For each row, whether any of its cells is a number, with or without a unit, or a formula."""
    found = np.zeros(len(cells), bool)
    for name in cells:
        found |= _both_ways(cells[name], form, _ANY_UNIT).is_number | _is_uncalculated(cells[name])
    return found


def read_numbers(
    cells: pd.DataFrame,
    form: LogFormat,
    point_is_decimal: bool,
    remarks: Remarks | None = None,
    units: Mapping[str, str | None] | None = None,
) -> pd.DataFrame:
    """Cells as floats, with NaN where they are empty, and with the `LIMIT` and `UNKNOWN` columns that they need.

    A cell that reads both ways, such as 1,234, follows the decimal mark that the table's other cells agree on.
    One such as <0.1 is half of that. One that brings its unit is converted to its column's, as `units` gives it.
    """
    remarks = remarks or Remarks()
    columns = {name: _both_ways(cells[name], form, (units or {}).get(str(name))) for name in cells}
    needed = sum((column.marks for column in columns.values()), Counter[str]())
    if remarks.running and len(needed) > 1 and needed["."] != needed[","]:
        needed = Counter(dict(needed.most_common(1)))  # one cell with the other mark must not put the rest in doubt
    marks: Set[str] = {form.decimal} if form.decimal else set(needed)
    advice = "correct it, or list it in [log] missing"
    values = {}
    for name, column in columns.items():
        point, comma, numbers = column.point, column.comma, column.choose(marks)
        text, huge = column.filled & ~column.is_number, abs(numbers) > _LARGEST
        if text.any():
            uncalculated = _is_uncalculated(cells[name])
            remarks.reject_cells(cells[name], uncalculated, UNCALCULATED_CAUSE)
            unsuited = text & _both_ways(cells[name], form, _ANY_UNIT).is_number
            remarks.reject_cells(
                cells[name], unsuited, "has a unit that does not suit the plant file's; correct either"
            )
            remarks.reject_cells(cells[name], text & ~uncalculated & ~unsuited, f"is not a number; {advice}")
        remarks.reject_cells(cells[name], huge, f"is infinite or too large; {advice}")
        if len(marks) != 1:
            # Of a cell's two readings, the smaller is the one that takes its mark as decimal.
            unsure = (abs(comma) < abs(point)) | (abs(point) < abs(comma)) & (bool(marks) or not point_is_decimal)
            refuse(cells[name], unsure, 'can be read in two ways; set [log] decimal to "." or ","')
        values[name] = np.where(huge, np.nan, np.where(column.below, numbers / 2, numbers))
        if column.below.any():
            values[f"{name}{LIMIT}"] = np.where(column.below, numbers, np.nan)
        if (unknown := column.unknown | text | huge).any():
            values[f"{name}{UNKNOWN}"] = np.where(unknown, 1.0, np.nan)
    return pd.DataFrame(values, index=cells.index)


def missing_codes(form: LogFormat) -> list[float]:
    """The numbers that stand for an unknown value."""
    return [float(code) for code in form.missing if re.fullmatch(r"-?\d+\.?\d*", code, re.ASCII)]


def _is_uncalculated(column: pd.Series) -> Array:
    return (column == UNCALCULATED).to_numpy(bool) if column.dtype == object else np.zeros(len(column), bool)


def _both_ways(column: pd.Series, form: LogFormat, unit: str | None) -> _Column:
    if column.dtype.kind in "iuf":
        point = comma = column.to_numpy(float, na_value=np.nan)
        filled, (below, unknown) = ~np.isnan(point), np.zeros((2, len(point)), bool)
    else:
        text, unknown = _trimmed(column, form.missing)
        text = pc.replace_substring(text, "−", "-")
        if (below := np.array(pc.or_(pc.starts_with(text, "<"), pc.starts_with(text, "≤")))).any():
            text = pc.replace_substring_regex(text, _BELOW + "(.)", r"\1")
        point, comma, filled = _parsed(text, ".", ","), _parsed(text, ",", "."), np.array(pc.not_equal(text, ""))
        if (rest := filled & np.isnan(point) & np.isnan(comma)).any():
            point, comma = point.copy(), comma.copy()
            point[rest], comma[rest] = _with_units(text.filter(rest), unit)
        if column.dtype == object:  # a cell that is stored as a number has no decimal mark
            comma = np.where([isinstance(cell, Real) for cell in column], point, comma)
    coded = np.isin(point, missing_codes(form)) | np.isin(comma, missing_codes(form))
    filled = filled & ~coded
    point, comma = np.where(filled, point, np.nan), np.where(filled, comma, np.nan)
    return _Column(point, comma, filled, below & filled, unknown | coded)


def _with_units(text: pa.Array, unit: str | None) -> tuple[Array, Array]:
    """Read cells such as 52% or 12 t both ways, in the column's `unit`. Without one, only percentages are read."""
    parts = pc.extract_regex(text, _WITH_UNIT)
    number, written = (pc.struct_field(parts, name).fill_null("") for name in ("number", "unit"))
    encoded = written.dictionary_encode()
    sizes = np.full(len(encoded.dictionary), np.nan)
    for i, spelled in enumerate(encoded.dictionary[:_MOST_UNITS].to_pylist()):
        with suppress(ValueError):
            if spelled.replace(" ", "") == ("%" if unit is None else unit.replace(" ", "")):
                sizes[i] = 1.0
            elif spelled and unit == _ANY_UNIT:
                factor(spelled, "m3")  # raises unless it is a unit
                sizes[i] = 1.0
            elif spelled and unit is not None:
                sizes[i] = factor(spelled, unit) or np.nan
    scale = sizes[encoded.indices.to_numpy()]
    return _parsed(number, ".", ",") * scale, _parsed(number, ",", ".") * scale


def _trimmed(column: pd.Series, missing: tuple[str, ...]) -> tuple[pa.Array, Array]:
    """Return the cells as text, which is empty where they hold no value, and which of them say that it is unknown.

    Arrow's own functions are several times faster here than pandas' wrappers around them.
    """
    try:
        cells = pa.table([column.astype(TEXT)], [""])[0].combine_chunks()
    except UnicodeError as error:
        raise InputError(f"{column.index[0][0]}: {column.name} holds binary data") from error
    text = pc.utf8_trim_whitespace(cells.fill_null(""))
    lower = pc.utf8_lower(text)
    unknown = pc.is_in(lower, pa.array(sorted({*_UNKNOWN, *(word.strip().lower() for word in missing)} - {""})))
    return pc.if_else(pc.or_(unknown, pc.is_in(lower, pa.array(_BLANK))), "", text), np.array(unknown)


def _parsed(text: pa.Array, decimal: str, thousands: str) -> Array:
    separator = f"[{thousands}{_GROUPING}]"
    rest = rf"(?:[{decimal}]\d*)?(?:[eE][-+]?\d+)?$"
    grouped = pc.match_substring_regex(text, rf"^[-+]?[1-9]\d{{0,2}}(?:{separator}\d{{3}})+{rest}")
    text = pc.replace_with_mask(text, grouped, pc.replace_substring_regex(text.filter(grouped), separator, ""))
    valid = pc.match_substring_regex(text, rf"^[-+]?(?:\d+{rest}|[{decimal}]\d+$)")
    return pc.replace_substring(pc.if_else(valid, text, "nan"), ",", ".").cast(pa.float64()).to_numpy()
