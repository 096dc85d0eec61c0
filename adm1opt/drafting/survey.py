"""What some logs hold, before there is a plant file: their tables, their time columns and their other columns."""

import glob
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from adm1opt.arrays import Array, Int
from adm1opt.drafting.headings import Heading, split_words
from adm1opt.drafting.time_columns import SAMPLE_ROWS, are_dates, find_time
from adm1opt.drafting.vocabulary import INFLOW, OTHER_TANK, PLACE
from adm1opt.errors import InputError, suggest_name
from adm1opt.logs.numbers import has_numbers, to_numbers, to_text
from adm1opt.logs.sheets import Sheet, Source, read_sheets
from adm1opt.logs.stamps import is_elapsed, read_times
from adm1opt.schema.columns import Column, LogFormat, normalise_name
from adm1opt.times import MICROSECONDS_PER_DAY, Moment, select_between, to_instants

_MAX_COLUMNS = 2000
# A cell such as 52% or 800 kg. The log's reader takes any text for a unit, since it knows which one to expect.
_CELL_WITH_UNIT = r"^[-+]?\d[\d.,]*\s*([%°A-Za-z]\S{0,9})$"


class TableOrigin(NamedTuple):
    """Where a table is: its file, its worksheet if the file has any, and the text above each of its headings."""

    file: str
    sheet: str
    above: Mapping[str, str]


@dataclass(frozen=True, eq=False)
class LoggedColumn:
    """One series of values under a heading, which may run through several tables.

    Attributes:
        name: the heading as it is spelled.
        heading: the same, taken apart.
        values: its numbers in the order of their `times`, indexed by table and row.
        times: instants, in microseconds.
        spacing: the usual days between the rows of its table.
        texts: the different words among its cells.
        origins: its tables.
        header: all headings of its first table.
        titles: the text above its heading, in each of its tables.
        units: the different units that its tables give it in a row of units.
        place_column: the column, if any, which says that its table's rows are not all of one digester.
        is_empty: whether it has no filled cell.
        has_dates: whether its cells are dates.
    """

    name: str
    heading: Heading
    values: pd.Series
    times: Int[Array, "values"]
    spacing: float
    texts: tuple[str, ...]
    origins: tuple[TableOrigin, ...]
    header: tuple[str, ...]
    titles: tuple[str, ...]
    units: tuple[str, ...]
    place_column: str | None
    is_empty: bool
    has_dates: bool

    @property
    def is_numeric(self) -> bool:
        """Whether it has more numbers than texts."""
        return len(self.values) > len(self.texts)

    @cached_property
    def typical(self) -> float:
        """The median of the values that are not zero, or else zero."""
        return float(self.values[self.values != 0].median()) if self.values.any() else 0.0

    @property
    def days(self) -> float:
        """The days from its first value to its last."""
        return np.ptp(self.times) / MICROSECONDS_PER_DAY

    @property
    def table_name(self) -> str:
        """The name of its first worksheet or file, which may say which tank it is of."""
        return self.origins[0].sheet or PurePath(self.origins[0].file).stem

    def locate(self, others: Sequence[TableOrigin]) -> dict[str, Any]:
        """Return the keys `file` and `sheet` that select its tables and none of the `others`.

        A pattern is preferred, since it also takes in later files; then the files' names; then their whole paths.
        """
        paths = [*dict.fromkeys(PurePath(origin.file) for origin in self.origins)]
        names = tuple(path.name for path in paths)
        sheets = _unique(origin.sheet for origin in self.origins)
        patterns = _unique(re.sub(r"\d[\d_.-]*\d|\d", "*", glob.escape(name)) for name in names)
        for files in (patterns if len(names) > 1 else names, names, tuple(path.as_posix() for path in paths)):
            if not any(Column(self.name, files, sheets).is_allowed_in(other.file, other.sheet) for other in others):
                break
        keys = {"file": files, "sheet": sheets}
        return {key: texts[0] if len(texts) == 1 else texts for key, texts in keys.items() if texts}


@dataclass
class Survey:
    """What was found in some logs.

    Attributes:
        columns: all columns of the tables that are read, apart from their times.
        formats: for each kind of table that is read, the `[log]` keys with its time columns filled in.
        origins: the tables that are read.
        skipped: why each other table is left out, by its name for messages.
        duplicates: the headings that a table has more than once.
    """

    columns: list[LoggedColumn] = field(default_factory=list)
    formats: list[LogFormat] = field(default_factory=list)
    origins: list[TableOrigin] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    duplicates: list[str] = field(default_factory=list)


def survey_logs(logs: dict[str, Source], form: LogFormat, start: Moment = None, end: Moment = None) -> Survey:
    """Read logs, which are given by their names, as far as that needs no plant file."""
    survey = Survey()
    origins = {}
    alike = defaultdict(list)
    for name, log in logs.items():
        for sheet in _read_tables(log, name, form):
            origins[sheet.sources[0]] = TableOrigin(name, sheet.title, sheet.text_above)
            alike[frozenset(sheet.cells.columns)].append(sheet)
            survey.duplicates += [heading for heading in sheet.header if heading not in sheet.cells]
    if "time" in form.model_fields_set:
        headings = _unique(*(sheets[0].header for sheets in alike.values()))
        if absent := [name for name in form.time if normalise_name(name) not in map(normalise_name, headings)]:
            raise InputError(f"[log] time: no table has a column {absent[0]!r}; {suggest_name(absent[0], headings)}")
    tables = [(sheet, find_time(sheet.cells, form)) for sheet in map(Sheet.from_sheets, alike.values())]
    any_has_dates = any(found and not is_elapsed(sheet.cells, found) for sheet, found in tables)
    for sheet, found in tables:
        if sheet.cells.empty or not has_numbers(sheet.cells, form).any():
            reason = "it has no numbers under a header"
        elif not found:
            reason = "it has no column of dates or of the time since a start; see [log] time"
        elif any_has_dates and not form.time_zero and is_elapsed(sheet.cells, found):
            reason = f"it has no dates, unlike the others; to read its {found.time[0]!r}, set [log] time_zero"
        elif columns := list(_read_columns(sheet, found, origins, start, end)):
            survey.formats.append(found)
            survey.origins += [origins[source] for source in sheet.sources]
            for column in columns:
                _add_column(survey.columns, column)
            continue
        else:
            reason = "it has no row with a time and a further column" + (" from start to end" if start or end else "")
        survey.skipped |= dict.fromkeys(sheet.sources, reason)
    return survey


def _read_tables(log: Source, name: str, form: LogFormat) -> list[Sheet]:
    """Read a log's tables. A further header that shares only the time column is found in a second pass."""
    sheets = _read_all_columns(log, name, form)
    for sheet in sheets:
        if (found := find_time(sheet.cells, form)) and sheet.cells[found.time[0]].isin(found.time).any():
            return _read_all_columns(log, name, found)
    return sheets


def _read_all_columns(log: Source, name: str, form: LogFormat) -> list[Sheet]:
    """Read a log's tables with all their columns, but for those whose heading comes twice."""
    headers = [sheet.header for sheet in read_sheets(log, form.time, form, name)]
    if max(map(len, headers)) > _MAX_COLUMNS:
        raise InputError(f"{name}: has more than {_MAX_COLUMNS:,} columns")
    duplicates = {normalise_name(heading) for header in headers for heading in header if header.count(heading) > 1}
    wanted = dict.fromkeys(
        heading for header in headers for heading in header if normalise_name(heading) not in duplicates
    )
    return [
        replace(sheet, cells=sheet.cells[[heading for heading in sheet.header if heading in sheet.cells]])
        for sheet in read_sheets(log, wanted, form, name)
    ]


def _read_columns(
    sheet: Sheet, form: LogFormat, origins: dict[str, TableOrigin], start: Moment, end: Moment
) -> Iterator[LoggedColumn]:
    """Yield the columns of some joined tables. Tables that follow one another in time count as one."""
    stamps = read_times(sheet.cells, form, captions=sheet.captions)
    instants = to_instants(stamps)
    all_sources = sheet.cells.index.get_level_values(0)
    is_unit_row = stamps.isna() & ~all_sources.duplicated()  # a table's first row, if it has no time
    inside = np.flatnonzero(select_between(stamps, start, end))
    inside = inside[np.argsort(instants[inside], kind="stable")]
    for sources in _group_consecutive(all_sources[inside], instants[inside]):
        is_member = all_sources.isin(sources)
        rows = inside[is_member[inside]]
        cells = sheet.cells.iloc[rows].drop(columns=list(form.time))
        times = instants[rows]
        steps = np.diff(np.unique(times))
        spacing = float(np.median(steps)) / MICROSECONDS_PER_DAY if len(steps) else 1.0
        unit_rows = sheet.cells[is_unit_row & is_member]
        tables = tuple(origins[source] for source in sources)
        groups = [_find_group_words(table.above, cells.columns) for table in tables]
        as_written = {name: to_text(cells[name]) for name in cells.columns}
        place_column = next((name for name, text in as_written.items() if _is_place_column(name, text)), None)
        for name, text in as_written.items():
            filled = text[text != ""]
            unit = _find_cell_unit(filled)
            numbers = text.str.removesuffix(unit) if unit else cells[name]
            values = pd.Series(to_numbers(numbers, form), cells.index, name=name)
            is_number = values.notna().to_numpy()
            units = _unique(to_text(unit_rows[name]))
            heading = Heading.parse(name, unit or "".join(units[:1]))
            yield LoggedColumn(
                name=name,
                heading=heading._replace(group=" ".join(_unique(words[name] for words in groups))),
                values=values[is_number],
                times=times[is_number],
                spacing=spacing,
                # A cell that begins like a number has another unit or is mistyped, which the log's reader tells apart.
                texts=tuple(cell for cell in text[~is_number].unique() if not re.match(r"[-+.,]?\d|$", cell)),
                origins=tables,
                header=sheet.header,
                titles=_unique(table.above.get(name, "") for table in tables),
                units=units,
                place_column=place_column,
                is_empty=filled.empty,
                has_dates=not is_number.any() and are_dates(filled),
            )


def _group_consecutive(sources: pd.Index, times: Int[Array, "rows"]) -> list[list[str]]:
    """Group tables into series in which each follows the one before, given each row's table and time."""
    spans = {source: times[sources == source] for source in sources.unique()}
    groups: list[list[str]] = []
    for source, span in spans.items():
        if group := next((group for group in groups if not _are_concurrent(spans[group[-1]], span)), None):
            group.append(source)
        else:
            groups.append([source])
    return groups


def _are_concurrent(first: Int[Array, "n"], second: Int[Array, "m"]) -> bool:
    """Return whether two series of increasing instants share at least half of the shorter one's span."""
    if not (len(first) and len(second)):
        return False
    shared = min(first[-1], second[-1]) - max(first[0], second[0])
    return bool(shared >= min(np.ptp(first), np.ptp(second)) / 2)


def _find_group_words(above: Mapping[str, str], names: Iterable[str]) -> dict[str, str]:
    """Return the words above each of these headings, without the title that stands above all."""
    texts = {name: split_words(above.get(name, "")).split() for name in names}
    title = list(takewhile(lambda words: len(set(words)) == 1, zip(*texts.values(), strict=False)))
    return {name: " ".join(words[len(title) :]) for name, words in texts.items()}


def _is_place_column(name: str, text: pd.Series) -> bool:
    """Return whether a column says where each row is from, and that is not always the same digester."""
    filled = text[text != ""]
    if len(filled) < 0.9 * len(text):
        return False
    # Under a heading such as "Sample point", a few recurring names or small numbers are places.
    heading = Heading.parse(name)
    is_named = re.fullmatch(PLACE, heading.words) and not (heading.unit or heading.tank)
    if is_named and 1 < filled.nunique() <= len(filled) / 2:
        return bool(filled.str.fullmatch(r"1?\d(?:\.0)?|.*[A-Za-z].*").all())
    # Under any other, a quarter of the cells must name a tank, the inflow or a substrate.
    sample = filled.head(SAMPLE_ROWS)
    labels = [Heading.from_text(cell) for cell in sample[sample.str.contains("^[A-Za-z]")]]
    others = {label for label in labels if label.why_elsewhere in (OTHER_TANK, INFLOW) or label.substrate}
    if sum(label in others or label.names_digester for label in labels) <= len(sample) / 4:
        return False
    return bool(others) or len({(label.names_digester, label.tank) for label in labels}) > 1


def _find_cell_unit(filled: pd.Series) -> str:
    """Return the commonest unit in a column's filled cells, if most of them have one."""
    units = filled.head(SAMPLE_ROWS).str.extract(_CELL_WITH_UNIT)[0]
    return units.mode()[0] if units.notna().mean() > 0.5 else ""


def _add_column(columns: list[LoggedColumn], new: LoggedColumn) -> None:
    """Join a column to an earlier one of its heading if it continues or repeats that one, and else append it."""
    for i, old in enumerate(columns):
        if normalise_name(old.name) != normalise_name(new.name):
            continue
        shared, in_old, in_new = np.intersect1d(old.times, new.times, return_indices=True)
        is_repeat = len(shared) and np.array_equal(old.values.iloc[in_old], new.values.iloc[in_new])
        if is_repeat or not _are_concurrent(old.times, new.times):
            times, order = np.unique(np.append(old.times, new.times), return_index=True)
            columns[i] = replace(
                old,
                heading=old.heading._replace(group=" ".join(_unique([old.heading.group, new.heading.group]))),
                values=pd.concat([old.values, new.values]).iloc[order],
                times=times,
                texts=_unique(old.texts, new.texts),
                origins=old.origins + new.origins,
                titles=_unique(old.titles, new.titles),
                units=_unique(old.units, new.units),
                place_column=old.place_column or new.place_column,
                is_empty=old.is_empty and new.is_empty,
            )
            return
    columns.append(new)


def _unique(*groups: Iterable[str]) -> tuple[str, ...]:
    """Return the different texts that are not empty, in their order."""
    return tuple(dict.fromkeys(text for group in groups for text in group if text))
