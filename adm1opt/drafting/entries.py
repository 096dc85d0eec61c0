"""A log's column as a line of a drafted plant file, and the rules that compare such lines with one another.

The rules are heuristics of our own. They reject a column that is of another place, or that repeats another column.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, Literal

import numpy as np

from adm1opt.adm1da.species import GAS_FLOWS
from adm1opt.drafting.headings import Heading
from adm1opt.drafting.survey import LoggedColumn
from adm1opt.drafting.vocabulary import ELSEWHERE, INFLOW, OTHER_TANK, STOCK
from adm1opt.errors import InputError
from adm1opt.schema.columns import normalise_name
from adm1opt.schema.conditions import Temperature
from adm1opt.schema.sections import Feed, Sensor

UNIT_GUESSED = "the unit is a guess"
Table = Literal["feeds", "streams", "engines", "flares", "sensors", "digester", "gas_store"]
# A plant that logs one quantity of each set has computed the first from the others.
_COMPUTED = (
    ({"FOS_TAC", "FOS_TAC_titrated"}, {"FOS", "VFA"}, {"TAC"}),
    ({"Q_ch4"}, {"Q_gas"}, {"CH4"}),
    ({"Q_co2"}, {"Q_gas"}, {"CO2"}),
)


@dataclass(eq=False)
class Entry:
    """A column as a line of a plant file.

    Attributes:
        table: where the line belongs, or None if the column gets no line.
        keys: the line's keys, apart from `column`.
        rejection: why the column is not used, if it is not. Its line is then written as a comment.
        notes: what was guessed about it, for the user to check.
        tank: the tank that it is of, in a draft that has several.
        heading, title: its column's heading, and the words above its table, taken apart.
    """

    column: LoggedColumn
    table: Table | None
    keys: dict[str, Any] = field(default_factory=dict)
    rejection: str = ""
    notes: list[str] = field(default_factory=list)
    tank: str = ""
    heading: Heading = field(init=False)
    title: Heading = field(init=False)

    def __post_init__(self) -> None:
        self.heading = self.column.heading
        self.title = Heading.from_text(" ".join(self.column.titles))

    def accept(self, table: Table, keys: dict[str, Any], note: str) -> None:
        """Use the column after all, in another table. A `unit` among the keys is a guess, for a heading without one."""
        unit = self.heading.unit
        self.notes = [UNIT_GUESSED, note] if "unit" in keys and not unit else [note]
        self.table, self.keys = table, keys | ({"unit": unit} if unit else {})
        self.rejection = self.tank = ""

    def reject(self, reason: str) -> None:
        """Leave the column out of the draft. Only the first reason is kept."""
        self.rejection = self.rejection or reason

    def to_feed(self) -> Feed:
        """Read the line as a plant file would read a feed."""
        return Feed(column="", **self.keys)

    def to_sensor(self) -> Sensor:
        """Read the line as a plant file would read a sensor."""
        return Sensor(column="", **self.keys)

    @property
    def name(self) -> str:
        """The column's heading as it is spelled."""
        return self.column.name

    @property
    def level(self) -> float:
        """The typical value of a sensor in the model's unit, or of a temperature in °C."""
        if self.table == "sensors":
            return self.column.typical / self.to_sensor().scale
        kelvin = Temperature(column="", unit=self.keys["unit"]).to_condition(0.0)
        return kelvin.gain * self.column.typical + kelvin.shift - kelvin.default


def select(entries: Iterable[Entry], table: str) -> list[Entry]:
    """Return the entries that belong in one table of the plant file."""
    return [entry for entry in entries if entry.table == table]


def drop_rejected(entries: Iterable[Entry]) -> list[Entry]:
    """Return the entries that are in use."""
    return [entry for entry in entries if not entry.rejection]


def reject_mixed_columns(entries: Sequence[Entry]) -> None:
    """Reject columns whose values are of several places or in several units, since each is read as one series."""
    for entry in entries:
        if name := entry.column.place_column:
            entry.reject(f"by {name!r}, not all rows are of one digester; put its rows in a table of their own")
        if len({normalise_name(Heading.parse("", unit).unit) for unit in entry.column.units} - {""}) > 1:
            entry.reject(f"its tables give it different units: {', '.join(entry.column.units)}")


def add_table_names(entries: Sequence[Entry]) -> None:
    """Among several files or sheets, let their names count as titles."""
    if len({(entry.column.origins[0].file, entry.column.origins[0].sheet) for entry in entries}) > 1:
        for entry in entries:
            entry.title = Heading.from_text(" ".join([*entry.column.titles, entry.column.table_name]))


def reject_other_places(entries: Sequence[Entry], tank: str | None, feeds: Sequence[Entry]) -> None:
    """Reject columns whose heading or title names another place than the digester `tank`, by default the first."""
    titles = {entry: entry.title for entry in entries if entry.table}
    tanks = {entry: entry.heading.tank or title.tank for entry, title in titles.items()}
    numbers = sorted(set(filter(None, tanks.values())), key=lambda number: (len(number), number))
    if tank and (tank := tank.casefold().lstrip("0")) not in numbers:
        raise InputError(f"no heading names a digester {tank!r}; they name {', '.join(numbers) or 'none'}")
    tank = tank or next(iter(numbers), None)
    feed_words = {word for feed in feeds for word in feed.heading.unknown_words.split() if len(word) > 1}
    for entry, title in titles.items():
        heading = entry.heading
        group = Heading("", heading.group)
        is_feed = entry.table == "feeds"
        if (reason := heading.why_elsewhere) and not (is_feed and reason == INFLOW):
            entry.reject(reason)
        if not is_feed and (heading.substrate or group.substrate or feed_words & {*heading.unknown_words.split()}):
            entry.reject(INFLOW)
        if group.unknown_feed_words if is_feed else group.unknown_words:
            entry.notes.append(f"check that {heading.group!r} above it is this digester's")
        if tanks[entry] not in (None, tank):
            entry.reject(f"{OTHER_TANK}; this draft is of digester {tank}")
        if not heading.names_digester and title.why_elsewhere:
            # A table of feeding or of stocks that also has the gas is the whole plant's.
            has_gas = any(Heading.parse(name).quantity in ("Q_gas", "Q_ch4", "CH4") for name in entry.column.header)
            for reason in [OTHER_TANK] if has_gas else [OTHER_TANK, STOCK if is_feed else INFLOW]:
                if title.has_word(ELSEWHERE[reason]):
                    entry.reject(f"{reason}, by the name of its table")
        if len(numbers) > 1 and not tanks[entry]:
            entry.notes.append(f"check that it is of digester {tank} alone")


def locate_shared_headings(entries: Sequence[Entry]) -> None:
    """Name each entry's table where tables have different series under one heading, and reject those that disagree."""
    by_heading = defaultdict(list)
    for entry in entries:
        by_heading[normalise_name(entry.name)].append(entry)
    for group in by_heading.values():
        if len(group) == 1:
            continue
        used = drop_rejected(group)
        is_conflict = len(used) > 1 and not (group[0].table == "sensors" and _are_alike(used))
        for entry in group:
            others = [origin for other in group if other is not entry for origin in other.column.origins]
            entry.keys |= entry.column.locate(others)
            entry.notes.append("another table has this heading too")
            if is_conflict:
                entry.reject("another table has other values under this heading; choose the digester's")


def locate_between_tanks(entries: Sequence[Entry]) -> None:
    """Name each entry's table where another tank's table has the same heading."""
    for entry in entries:
        alike = [other for other in entries if normalise_name(other.name) == normalise_name(entry.name)]
        if any(other.tank != entry.tank for other in alike):
            entry.keys |= entry.column.locate(
                [o for other in alike if other is not entry for o in other.column.origins]
            )


def reject_duplicate_feeds(feeds: Sequence[Entry]) -> None:
    """Reject a feed that may be an earlier one under a second name."""
    for earlier, entry in combinations(drop_rejected(feeds), 2):
        shorter, longer = sorted([earlier.heading.unknown_words, entry.heading.unknown_words], key=len)
        if not earlier.rejection and earlier.keys["substrate"] == entry.keys["substrate"] and shorter in longer:
            entry.reject(f"it may be the same feed as {earlier.name!r}")


def reject_duplicate_sensors(sensors: Sequence[Entry]) -> None:
    """Reject a second gas meter, the less clear of two like readings, and a reading that follows from others."""
    clearest: dict[str, Entry] = {}
    for entry in sorted(drop_rejected(sensors), key=_rank_sensor):
        first = clearest.setdefault(entry.keys["measures"], entry)
        if first is entry:
            continue
        if entry.keys["measures"] in GAS_FLOWS:
            entry.reject(f"it may be the same gas as {first.name!r}, or another part of it")
        elif words := entry.heading.unknown_words:
            entry.reject(f"{words!r} may be another place than that of {first.name!r}")
        elif not _are_alike([first, entry]):
            entry.reject(f"it differs from {first.name!r}, so it may be of another place")
            if _rank_sensor(first) == _rank_sensor(entry):
                first.reject(f"it differs from {entry.name!r}, so it may be of another place")
    measured = {entry.keys["measures"] for entry in drop_rejected(sensors)}
    for computed, *parts in _COMPUTED:
        for entry in sensors:
            if entry.keys["measures"] in computed and all(part & measured for part in parts):
                names = " and ".join(min(part & measured) for part in parts)
                entry.reject(f"it seems to be computed from {names}, whose readings would count twice")


def _rank_sensor(entry: Entry) -> tuple[bool, bool]:
    """Rank a sensor. The lowest is the most clearly the digester's."""
    return bool(entry.heading.unknown_words), not entry.heading.names_digester


def _are_alike(sensors: Sequence[Entry]) -> bool:
    """Return whether sensors of one quantity read the same to within 10%, or 2% for pH."""
    levels = [entry.level for entry in sensors]
    return bool(np.ptp(levels) <= (0.02 if sensors[0].keys["measures"] == "pH" else 0.1) * max(levels))
