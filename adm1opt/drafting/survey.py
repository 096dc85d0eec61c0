"""What some logs hold, before there is a plant file: their tables, their time columns and their other columns."""

import glob
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from adm1opt.arrays import Array
from adm1opt.drafting.headings import INFLOW, OTHER_TANK, REPORTED, SAMPLED, Heading, split_words
from adm1opt.errors import InputError, suggest
from adm1opt.logs.numbers import as_numbers, as_text, holds_numbers
from adm1opt.logs.sheets import Sheet, Source, read_sheets
from adm1opt.logs.stamps import is_elapsed, read_times
from adm1opt.schema.columns import Column, LogFormat, plain
from adm1opt.times import DAY, Moment, select_between, to_instants

_PARTS = (("year", "month", "day", "hour", "minute", "second"), ("jahr", "monat", "tag", "stunde", "minute", "sekunde"))
_DATE = (
    r"\d[-/. ]+[A-Za-zä]{3,}[-/., ]+\d|\d[-/.] ?\d\d?[-/.] ?\d\d?(?:\d\d)?(?:$|[^\d,.])|[A-Za-z]{3}\.? \d\d?,? \d{4}"
)
_COMPACT_DATE = r"^(?:19|20)\d\d[01]\d[0-3]\d$"
_CLOCK = r"(?i)(?:0 days )?\d\d?:\d\d[\d:.]* ?(?:[ap]m|uhr)?"
_WITH_UNIT = r"^[-+]?\d[\d.,]*\s*([%°A-Za-z]\S{0,9})$"
_NUMBERED = {"excel": (30_000, 70_000), "unix": (6e8, 4e9)}  # the numbers that stand for dates of our times
_MOST_COLUMNS = 2000
_TOP = 200  # rows by which a time column is recognised


class Place(NamedTuple):
    """A file, and its worksheet if it has any."""

    file: str
    sheet: str


class Time(NamedTuple):
    """A table's time columns, and the `[log] time_format` that they seem to need."""

    columns: tuple[str, ...]
    format: str | None = None


@dataclass(frozen=True, eq=False)
class LoggedColumn:
    """All that some logs have under one heading, where that is one series.

    Attributes:
        name: the heading as it is spelled.
        values: its numbers in the order of their `times`, indexed by table and row.
        times: instants.
        spacing: the usual days between the rows of its table.
        texts: its different cells that are words.
        beside: the headings of its table.
        titles: all the text above its heading, in each of its tables.
        units: the different ones that its tables give it in a row of units.
        sorted_by: the column, if any, which says that its table's rows are not all of one digester.
        is_empty: whether it has no filled cell.
        has_dates: whether its cells are dates.
    """

    name: str
    heading: Heading
    values: pd.Series
    times: Array
    spacing: float
    texts: tuple[str, ...]
    places: tuple[Place, ...]
    beside: tuple[str, ...]
    titles: tuple[str, ...]
    units: tuple[str, ...]
    sorted_by: str | None
    is_empty: bool
    has_dates: bool

    @property
    def typical(self) -> float:
        """The median of the values that are not zero, or else zero."""
        return float(given.median()) if len(given := self.values[self.values != 0]) else 0.0

    @property
    def title(self) -> str:
        """The name of its worksheet or file, which may say which tank it is of."""
        return self.places[0].sheet or PurePath(self.places[0].file).stem

    def locate(self, others: Sequence["LoggedColumn"]) -> dict[str, Any]:
        """The keys of a plant file that tell its tables from the `others`'. A pattern also takes in later files."""
        paths = list(dict.fromkeys(PurePath(place.file) for place in self.places))
        names, sheets = [path.name for path in paths], _distinct(place.sheet for place in self.places)
        patterns = _distinct(re.sub(r"\d[\d_.-]*\d|\d", "*", glob.escape(name)) for name in names)
        for files in (list(patterns) if len(names) > 1 else names, names, [path.as_posix() for path in paths]):
            wanted = Column(self.name, tuple(files), sheets)
            if not any(wanted.may_be_in(*place) for other in others for place in other.places):
                break
        return {
            key: found[0] if len(found) == 1 else found for key, found in (("file", files), ("sheet", sheets)) if found
        }


@dataclass
class Survey:
    """What was found in some logs.

    Attributes:
        times: the different time columns.
        skipped: why each file or sheet that is not read is left out, by its name for messages.
        read: the files and sheets that are read.
        twice: the headings that a table has more than once.
    """

    columns: list[LoggedColumn] = field(default_factory=list)
    times: list[Time] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    read: list[Place] = field(default_factory=list)
    twice: list[str] = field(default_factory=list)


def survey_logs(logs: dict[str, Source], form: LogFormat, start: Moment = None, end: Moment = None) -> Survey:
    """Read logs, which are given by their names, as far as that needs no plant file."""
    found, places, above, alike = Survey(), {}, {}, defaultdict(list)
    for name, log in logs.items():
        for sheet in _read_tables(log, name, form):
            places[sheet.sources[0]], above[sheet.sources[0]] = Place(name, sheet.title), sheet.above
            alike[frozenset(sheet.cells.columns)].append(sheet)
            found.twice += [heading for heading in sheet.header if heading not in {*sheet.cells, *found.twice}]
    if "time" in form.model_fields_set:
        headings = _distinct(*(sheets[0].header for sheets in alike.values()))
        for name in (name for name in form.time if plain(name) not in map(plain, headings)):
            raise InputError(f"[log] time: no table has a column {name!r}; {suggest(name, headings)}")
    tables = [(sheet, _find_time(sheet, form)) for sheet in map(Sheet.join, alike.values())]
    dated = any(time and not is_elapsed(sheet.cells, _with_time(form, time)) for sheet, time in tables)
    for sheet, time in tables:
        if sheet.cells.empty or not holds_numbers(sheet.cells, form).any():
            reason = "it has no numbers under a header"
        elif not time:
            reason = "it has no column of dates or of the time since a start; see [log] time"
        elif dated and not form.time_zero and is_elapsed(sheet.cells, _with_time(form, time)):
            reason = f"it has no dates, unlike the others; to read its {time.columns[0]!r}, set [log] time_zero"
        elif columns := list(_read_columns(sheet, _with_time(form, time), places, above, start, end)):
            found.times += [time] * (time not in found.times)
            found.read += [places[source] for source in sheet.sources]
            for column in columns:
                _add(found.columns, column)
            continue
        else:
            reason = "it has no row with a time and a further column" + " from start to end" * bool(start or end)
        found.skipped |= dict.fromkeys(sheet.sources, reason)
    return found


def _read_tables(log: Source, name: str, form: LogFormat) -> list[Sheet]:
    """A further header may share only the time column with the first, and is then found once that is known."""
    sheets = _read_whole(log, name, form)
    for sheet in sheets:
        if (time := _find_time(sheet, form)) and sheet.cells[time.columns[0]].isin(time.columns).any():
            return _read_whole(log, name, _with_time(form, time))
    return sheets


def _read_whole(log: Source, name: str, form: LogFormat) -> list[Sheet]:
    """A log's tables with all columns, but for those whose heading comes twice."""
    headers = [sheet.header for sheet in read_sheets(log, form.time, form, name)]
    if max(map(len, headers)) > _MOST_COLUMNS:
        raise InputError(f"{name}: has more than {_MOST_COLUMNS:,} columns")
    twice = {plain(heading) for header in headers for heading in header if header.count(heading) > 1}
    wanted = dict.fromkeys(heading for header in headers for heading in header if plain(heading) not in twice)
    return [
        replace(sheet, cells=sheet.cells[[heading for heading in sheet.header if heading in sheet.cells]])
        for sheet in read_sheets(log, wanted, form, name)
    ]


def _with_time(form: LogFormat, time: Time) -> LogFormat:
    return form.model_copy(update={"time": time.columns, "time_format": form.time_format or time.format})


def _find_time(sheet: Sheet, form: LogFormat) -> Time | None:
    """The columns that the user names, or else those with dates, or else one that counts the time."""
    spelled, top = {plain(name): name for name in sheet.cells.columns}, sheet.cells.head(_TOP)
    named = tuple(spelled.get(plain(name), "") for name in form.time) if "time" in form.model_fields_set else ()
    if named and all(named):
        return (_find_count(top[list(named)], form) if len(named) == 1 else None) or Time(named)
    for parts in _PARTS:
        if spelled.keys() >= set(parts[:3]):
            return Time(tuple(spelled[part] for part in parts if part in spelled))
    ranked = sorted(top.columns, key=lambda name: not Heading.parse(name).is_time)
    texts = {name: filled for name in ranked if len(filled := (text := as_text(top[name]))[text != ""])}
    # A spreadsheet puts a clock time on a day of its epoch.
    clocks = [n for n, text in texts.items() if text.str.fullmatch(rf"{_CLOCK}|1(?:899|900)-.*").mean() >= 0.5]
    dates = [name for name, text in texts.items() if name not in clocks and _are_dates(text)]
    timed = [name for name in texts if Heading.parse(name).is_time]
    if dates := dates or [name for name in timed if texts[name].str.contains(_COMPACT_DATE).mean() > 0.5]:
        date = min(dates, key=lambda name: _rank_time(name, texts[name]))
        has_clock = texts[date].str.contains(r"[1-9]\d?:\d|:\d?[1-9]").any()
        clocks.sort(key=lambda name: Heading.parse(name).says(REPORTED))
        return Time((date, *(() if has_clock else clocks[:1])))
    return _find_count(top[timed], form) or (Time((timed[0],)) if timed and form.time_format else None)


def _are_dates(filled: pd.Series) -> bool:
    return bool(len(filled) and filled.head(_TOP).str.contains(_DATE).mean() > 0.3)


def _rank_time(name: str, filled: pd.Series) -> tuple[bool, bool, int, bool]:
    """The lowest is the likeliest to say when the values were taken, and not when a laboratory got or sent them."""
    heading = Heading.parse(name)
    is_sampled, different = heading.says(SAMPLED), filled[filled.str.contains(_DATE)].nunique()
    return heading.says(REPORTED), not (heading.is_time or is_sampled), -different, not is_sampled


def _find_count(cells: pd.DataFrame, form: LogFormat) -> Time | None:
    """The first column whose numbers rise. Where neither they nor its heading tell what they count, that is days."""
    for name in cells.columns if not form.time_format else ():
        numbers = pd.Series(as_numbers(cells[name], form)).dropna()
        if numbers.nunique() > 1 and (numbers.diff() < 0).mean() < 0.02 and numbers.max() < _NUMBERED["unix"][1]:
            fitting = next((kind for kind, (low, high) in _NUMBERED.items() if numbers.between(low, high).all()), None)
            if fitting != "unix" and is_elapsed(cells, _with_time(form, Time((name,)))):
                return Time((name,))
            if not re.search(_COMPACT_DATE, f"{numbers.iloc[0]:.0f}"):
                return Time((name,), fitting or "days")
    return None


def _read_columns(
    sheet: Sheet,
    form: LogFormat,
    places: dict[str, Place],
    above: dict[str, Mapping[str, str]],
    start: Moment,
    end: Moment,
) -> Iterator[LoggedColumn]:
    """Each table's columns. Like tables count as one, unless they are of the same time."""
    stamps = read_times(sheet.cells, form, captions=sheet.captions)
    inside = np.flatnonzero(select_between(stamps, start, end))
    inside = inside[np.argsort(to_instants(stamps)[inside], kind="stable")]
    cells, times = sheet.cells.iloc[inside].drop(columns=list(form.time)), to_instants(stamps)[inside]
    sources = cells.index.get_level_values(0)
    series: list[list[str]] = []
    spans = {source: times[sources == source] for source in sources.unique()}
    for source, span in spans.items():
        if (fitting := next((one for one in series if not _overlap(spans[one[-1]], span)), None)) is None:
            series.append(fitting := [])
        fitting.append(source)
    unit_rows = sheet.cells[stamps.isna() & ~sheet.cells.index.get_level_values(0).duplicated()]
    for group in series:
        rows = sources.isin(group)
        steps = np.diff(np.unique(times[rows]))
        spacing = float(np.median(steps)) / DAY if len(steps) else 1.0
        below = unit_rows[unit_rows.index.get_level_values(0).isin(group)]
        groups = [_find_groups(above[source], list(cells.columns)) for source in group]
        written = {str(name): as_text(column) for name, column in cells[rows].items()}
        sorted_by = next((name for name, text in written.items() if _names_places(name, text)), None)
        for name, text in written.items():
            values, unit, texts = _split_cells(cells[name][rows], text, form)
            units = _distinct(as_text(below[name]))
            heading = Heading.parse(name, unit or "".join(units[:1]))
            given = values.notna().to_numpy()
            yield LoggedColumn(
                name=name,
                heading=heading._replace(group=" ".join(_distinct(words[name] for words in groups))),
                values=values[given],
                times=times[rows][given],
                spacing=spacing,
                texts=texts,
                places=tuple(places[source] for source in group),
                beside=sheet.header,
                titles=_distinct(above[source].get(name, "") for source in group),
                units=units,
                sorted_by=sorted_by,
                is_empty=bool((text == "").all()),
                has_dates=not given.any() and _are_dates(text[text != ""]),
            )


def _find_groups(above: Mapping[str, str], names: Sequence[str]) -> dict[str, str]:
    """The words above each of these headings, without the title that stands above all."""
    texts = {name: split_words(above.get(name, "")).split() for name in names}
    title = list(takewhile(lambda words: len(set(words)) == 1, zip(*texts.values(), strict=False)))
    return {name: " ".join(words[len(title) :]) for name, words in texts.items()}


def _names_places(name: str, text: pd.Series) -> bool:
    """Whether a column says where each row is from, and that is not always the same digester."""
    if len(filled := text[text != ""]) < 0.9 * len(text):
        return False
    if Heading.parse(name).lists_places and 1 < filled.nunique() <= len(filled) / 2:
        return bool(filled.str.fullmatch(r"1?\d(?:\.0)?|.*[A-Za-z].*").all())
    top = filled.head(_TOP)
    labels = [Heading(cell, split_words(cell)) for cell in top[top.str.contains("^[A-Za-z]")]]
    others = [label.elsewhere in (OTHER_TANK, INFLOW) or bool(label.substrate) for label in labels]
    named = sum(is_other or label.names_digester for label, is_other in zip(labels, others, strict=True))
    return named > len(top) / 4 and (any(others) or len({(label.names_digester, label.tank) for label in labels}) > 1)


def _split_cells(cells: pd.Series, text: pd.Series, form: LogFormat) -> tuple[pd.Series, str, tuple[str, ...]]:
    """A column's numbers, the unit that most of its cells bring if they do, and its different words."""
    unit, brought = "", text[text != ""].head(_TOP).str.extract(_WITH_UNIT)[0]
    if brought.notna().mean() > 0.5:
        unit = brought.mode()[0]
        cells = text.str.removesuffix(unit)
    values = pd.Series(as_numbers(cells, form), cells.index, name=cells.name)
    # A cell that begins like a number has another unit or is mistyped, which the log's reader tells apart.
    words = (cell for cell in text[values.isna()].unique() if not re.match(r"[-+.,]?\d|$", cell))
    return values, unit, tuple(words)


def _overlap(first: Array, second: Array) -> bool:
    """Whether two series of increasing instants share more than half of the shorter one's span."""
    if not (len(first) and len(second)):
        return False
    shared = min(first[-1], second[-1]) - max(first[0], second[0])
    return bool(shared >= min(first[-1] - first[0], second[-1] - second[0]) / 2 and shared >= 0)


def _add(columns: list[LoggedColumn], new: LoggedColumn) -> None:
    """Join a column to an earlier one of its heading, if it goes on from that or repeats it."""
    for i, old in enumerate(columns):
        if plain(old.name) == plain(new.name):
            _, here, there = np.intersect1d(old.times, new.times, return_indices=True)
            repeats = len(here) and np.array_equal(old.values.iloc[here], new.values.iloc[there])
            if repeats or not _overlap(old.times, new.times):
                times, order = np.unique(np.append(old.times, new.times), return_index=True)
                columns[i] = replace(
                    old,
                    heading=old.heading._replace(group=" ".join(_distinct([old.heading.group, new.heading.group]))),
                    values=pd.concat([old.values, new.values]).iloc[order],
                    times=times,
                    texts=_distinct(old.texts, new.texts),
                    places=old.places + new.places,
                    titles=_distinct(old.titles, new.titles),
                    units=_distinct(old.units, new.units),
                    sorted_by=old.sorted_by or new.sorted_by,
                    is_empty=old.is_empty and new.is_empty,
                )
                return
    columns.append(new)


def _distinct(*groups: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(text for group in groups for text in group if text))
