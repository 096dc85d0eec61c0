"""Read cells as numbers. They may have either decimal mark, a unit or a detection limit."""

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

from adm1opt.arrays import Array, Float
from adm1opt.errors import InputError
from adm1opt.logs.cells import TEXT, UNCALCULATED, UNCALCULATED_CAUSE
from adm1opt.logs.remarks import Remarks, RowMask, refuse_cells
from adm1opt.schema.columns import LogFormat
from adm1opt.schema.units import conversion_factor

# A column of values may have marker columns beside it. Their names are its own with one of these marks at the end,
# which no heading can contain, and they are NaN where they do not apply.
LIMIT = "\0<"  # the detection limit of a value that is below it
UNKNOWN = "\0?"  # 1 where the cell says that the value is not known, or is faulty
ABSENT = "\0!"  # 1 in the rows of a file that lacks the column, although the others of its series have it

_BLANK_WORDS = ("", "none", "-", "--", "–", "—")
# These say that a value is not known, which for a feed is not the same as none.
_UNKNOWN_WORDS = (
    *("n/a", "na", "n.a.", "k.a.", "nan", "nat", "<na>", "null"),
    *("#n/a", "#nv", "#div/0!", "#value!", "#wert!", "#ref!", "#bezug!", "#num!", "#zahl!", "#name?", "#null!"),
)
_GROUP_SEPARATORS = " '’\u00a0\u202f\u2009"
_NUMBER_AND_UNIT = r"^(?P<number>[-+.,\d][-+.,\d '’]*?)[ \x{a0}\x{202f}]*(?P<unit>[%‰°\pL][^\n]{0,20})$"
_ANY_UNIT = "*"
_MAX_UNITS = 20  # different ones in a column's cells, since each is slow to parse
_MAX_VALUE = 1e15


class _ParsedCells(NamedTuple):
    """A column's cells, read both with a decimal point and with a decimal comma.

    Attributes:
        point, comma: The values with that decimal mark, or NaN where a cell is no number with it.
        filled: The cells that hold a number or some other text that is not known to mean "no value".
        below_limit: The cells such as <0.1, whose value is a detection limit.
        unknown: The cells that say that their value is not known.
    """

    point: Float[Array, "rows"]
    comma: Float[Array, "rows"]
    filled: RowMask
    below_limit: RowMask
    unknown: RowMask

    @property
    def is_number(self) -> RowMask:
        """The cells that are a number with at least one of the marks."""
        return ~(np.isnan(self.point) & np.isnan(self.comma))

    def count_marks(self) -> Counter[str]:
        """Count, for each decimal mark that is needed, the cells that are a number only with that mark."""
        number = self.is_number
        return +Counter({".": np.isnan(self.comma[number]).sum(), ",": np.isnan(self.point[number]).sum()})

    def choose(self, marks: Set[str]) -> Float[Array, "rows"]:
        """Return the values, given the decimal marks that the table has. In doubt, the mark is a point."""
        return np.where(np.isnan(self.point) | (marks == {","}) & ~np.isnan(self.comma), self.comma, self.point)

    def refuse_ambiguous(self, cells: pd.Series, marks: Set[str], point_is_decimal: bool) -> None:
        """Refuse a cell such as 1,234 that reads both ways, unless the table has just one decimal mark."""
        if len(marks) != 1:
            # Of a cell's two readings, the smaller is the one that takes its mark as decimal.
            ambiguous = abs(self.comma) < abs(self.point)
            if not point_is_decimal:
                ambiguous |= abs(self.point) < abs(self.comma)
            refuse_cells(cells, ambiguous, 'can be read in two ways; set [log] decimal to "." or ","')


def strip_mark(name: object) -> str:
    """Return the name of the column of values to which a marker column belongs. Any other name stays as it is."""
    return str(name).partition("\0")[0]


def parse_missing_codes(form: LogFormat) -> list[float]:
    """Return the numbers that stand for an unknown value."""
    return [float(code) for code in form.missing if re.fullmatch(r"-?\d+\.?\d*", code, re.ASCII)]


def to_text(column: pd.Series) -> pd.Series:
    """Return cells as trimmed text, which is empty where they hold no value."""
    text, _ = _trim_cells(column, ())
    return text.to_pandas(types_mapper=lambda _: TEXT).set_axis(column.index).rename(column.name)


def to_numbers(column: pd.Series, form: LogFormat) -> Float[Array, "rows"]:
    """Return cells as floats, with NaN for any that is not a number. Nothing is refused."""
    parsed = _parse_cells(column, form, "")
    return parsed.choose(set(form.decimal or parsed.count_marks()))


def read_column(column: pd.Series, sample: pd.DataFrame, form: LogFormat) -> Float[Array, "rows"]:
    """Return cells as floats or NaN, with the decimal mark of a `sample` of their table. Refuse an ambiguous one."""
    needed = (mark for name in sample for mark in _parse_cells(sample[name], form, "").count_marks())
    marks = set(form.decimal or needed)
    parsed = _parse_cells(column, form, "")
    parsed.refuse_ambiguous(column, marks, point_is_decimal=True)
    return parsed.choose(marks)


def has_numbers(cells: pd.DataFrame, form: LogFormat) -> RowMask:
    """Tell for each row whether any of its cells is a number, with or without a unit, or a formula."""
    found = np.zeros(len(cells), bool)
    for name in cells:
        found |= _parse_cells(cells[name], form, _ANY_UNIT).is_number | _is_uncalculated(cells[name])
    return found


def read_numbers(
    cells: pd.DataFrame, form: LogFormat, point_is_decimal: bool, remarks: Remarks, units: Mapping[str, str | None]
) -> pd.DataFrame:
    """Return cells as floats, with NaN where they are empty, and with the marker columns that they need.

    A cell that reads both ways, such as 1,234, follows the decimal mark that the table's other cells agree on.
    One such as <0.1 is half of that limit. One that brings its unit is converted to its column's in `units`.
    """
    columns = {name: _parse_cells(cells[name], form, units.get(name)) for name in cells.columns}
    counts = sum((parsed.count_marks() for parsed in columns.values()), Counter[str]())
    marks = set(form.decimal or counts)
    if remarks.running and len(marks) > 1 and counts["."] != counts[","]:  # One odd cell must not stop a run.
        marks = {counts.most_common()[0][0]}
    advice = "correct it, or list it in [log] missing"
    values = {}
    for name, parsed in columns.items():
        column = cells[name]
        numbers = parsed.choose(marks)
        if (text := parsed.filled & ~parsed.is_number).any():
            uncalculated = _is_uncalculated(column)
            wrong_unit = text & _parse_cells(column, form, _ANY_UNIT).is_number
            remarks.reject_cells(column, uncalculated, UNCALCULATED_CAUSE)
            remarks.reject_cells(column, wrong_unit, "has a unit that does not suit the plant file's; correct either")
            remarks.reject_cells(column, text & ~uncalculated & ~wrong_unit, f"is not a number; {advice}")
        huge = abs(numbers) > _MAX_VALUE
        remarks.reject_cells(column, huge, f"is infinite or too large; {advice}")
        parsed.refuse_ambiguous(column, marks, point_is_decimal and not marks)
        values[name] = np.where(huge, np.nan, np.where(parsed.below_limit, numbers / 2, numbers))
        if parsed.below_limit.any():
            values[name + LIMIT] = np.where(parsed.below_limit, numbers, np.nan)
        if (unknown := parsed.unknown | text | huge).any():
            values[name + UNKNOWN] = np.where(unknown, 1.0, np.nan)
    return pd.DataFrame(values, index=cells.index)


def _is_uncalculated(column: pd.Series) -> RowMask:
    return (column == UNCALCULATED).to_numpy(bool) if column.dtype == object else np.zeros(len(column), bool)


def _parse_cells(column: pd.Series, form: LogFormat, unit: str | None) -> _ParsedCells:
    """Read cells with both decimal marks. A cell that brings its unit is converted to `unit`."""
    if column.dtype.kind in "iuf":
        values = np.tile(column.to_numpy(float, na_value=np.nan), (2, 1))
        filled = ~np.isnan(values[0])
        below_limit = unknown = np.zeros(len(column), bool)
    else:
        text, unknown = _trim_cells(column, form.missing)
        text = pc.replace_substring(text, "−", "-")
        if (below_limit := np.array(pc.or_(pc.starts_with(text, "<"), pc.starts_with(text, "≤")))).any():
            text = pc.replace_substring_regex(text, r"^(?:<=?|≤) *(.)", r"\1")
        values = _parse_text(text)
        filled = np.array(pc.not_equal(text, ""))
        if (rest := filled & np.isnan(values).all(axis=0)).any():
            values[:, rest] = _parse_with_units(text.filter(rest), unit)
        if column.dtype == object:  # A cell that is stored as a number has no decimal mark.
            values = np.where([isinstance(cell, Real) for cell in column], values[0], values)
    coded = np.isin(values, parse_missing_codes(form)).any(axis=0)
    filled &= ~coded
    point, comma = np.where(filled, values, np.nan)
    return _ParsedCells(point, comma, filled, below_limit & filled, unknown | coded)


def _trim_cells(column: pd.Series, missing: tuple[str, ...]) -> tuple[pa.Array, RowMask]:
    """Return cells as text, which is empty where they hold no value, and which of them say that it is unknown.

    Arrow's own functions are several times faster here than pandas' wrappers around them.
    """
    try:
        cells = pa.table([column.astype(TEXT)], [""])[0].combine_chunks()
    except UnicodeError as error:
        raise InputError(f"{column.index[0][0]}: {column.name} holds binary data") from error
    text = pc.utf8_trim_whitespace(cells.fill_null(""))
    lower = pc.utf8_lower(text)
    unknown = pc.is_in(lower, pa.array({*_UNKNOWN_WORDS, *(word.strip().lower() for word in missing)} - {""}))
    return pc.if_else(pc.or_(unknown, pc.is_in(lower, pa.array(_BLANK_WORDS))), "", text), np.array(unknown)


def _parse_text(text: pa.Array) -> Float[Array, "2 rows"]:
    """Return the values of texts with a decimal point, and with a decimal comma. The other mark may group digits."""
    values = []
    for decimal, other in (".,", ",."):
        separator = f"[{other}{_GROUP_SEPARATORS}]"
        ending = rf"(?:[{decimal}]\d*)?(?:[eE][-+]?\d+)?$"
        grouped = pc.match_substring_regex(text, rf"^[-+]?[1-9]\d{{0,2}}(?:{separator}\d{{3}})+{ending}")
        bare = pc.replace_with_mask(text, grouped, pc.replace_substring_regex(text.filter(grouped), separator, ""))
        valid = pc.match_substring_regex(bare, rf"^[-+]?(?:\d+{ending}|[{decimal}]\d+$)")
        values.append(pc.replace_substring(pc.if_else(valid, bare, "nan"), ",", ".").cast(pa.float64()).to_numpy())
    return np.array(values)


def _parse_with_units(text: pa.Array, unit: str | None) -> Float[Array, "2 rows"]:
    """Read texts such as 52% or 12 t with both decimal marks, in `unit`. If that is None, only percentages are read."""
    parts = pc.extract_regex(text, _NUMBER_AND_UNIT)
    written = pc.struct_field(parts, "unit").fill_null("").dictionary_encode()
    factors = np.full(len(written.dictionary), np.nan)
    for i, spelling in enumerate(written.dictionary[:_MAX_UNITS].to_pylist()):
        with suppress(ValueError):
            if spelling.replace(" ", "") == ("%" if unit is None else unit.replace(" ", "")):
                factors[i] = 1.0
            elif spelling and unit == _ANY_UNIT:
                conversion_factor(spelling, "m3")  # This raises unless it is a unit.
                factors[i] = 1.0
            elif spelling and unit is not None:
                factors[i] = conversion_factor(spelling, unit) or np.nan
    return _parse_text(pc.struct_field(parts, "number").fill_null("")) * factors[written.indices.to_numpy()]
