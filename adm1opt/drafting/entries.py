"""A column of a log as a line of a drafted plant file."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, Literal

import numpy as np

from adm1opt.adm1da.feedstock import YIELDS
from adm1opt.drafting.headings import INFLOW, OTHER_TANK, STOCK, Heading, split_words
from adm1opt.drafting.survey import LoggedColumn
from adm1opt.errors import InputError
from adm1opt.logs.counters import is_counter
from adm1opt.schema.columns import plain
from adm1opt.schema.conditions import Temperature
from adm1opt.schema.documents import blame
from adm1opt.schema.sections import Feed, Sensor

UNIT_GUESSED = "the unit is a guess"


@dataclass(eq=False)
class Entry:
    """A column as a line of a plant file.

    Attributes:
        table: where the line belongs. A column for which there is no such line has None.
        doubt: why it is not used. If it has a line, that is written as a comment.
        remarks: what was guessed of it.
    """

    column: LoggedColumn
    table: Literal["feeds", "sensors", "digester"] | None
    keys: dict[str, Any] = field(default_factory=dict)
    doubt: str = ""
    remarks: list[str] = field(default_factory=list)

    def distrust(self, reason: str | None) -> None:
        """The first reason counts."""
        self.doubt = self.doubt or reason or ""


def read_celsius(entry: Entry) -> float:
    """The usual value of a logged temperature."""
    condition = Temperature(column="", unit=entry.keys["unit"]).condition(0.0)
    return condition.gain * entry.column.typical + condition.shift - condition.rest


def select_entries(entries: Iterable[Entry], table: str) -> list[Entry]:
    return [entry for entry in entries if entry.table == table]


def trusted_entries(entries: Iterable[Entry]) -> list[Entry]:
    return [entry for entry in entries if not entry.doubt]


def seems_counter(column: LoggedColumn) -> bool:
    try:
        return is_counter(column.values, None, obvious=True)
    except InputError:
        return True


def distrust_invalid(section: type[Feed | Sensor], entry: Entry) -> bool:
    """Distrust an entry that a plant file would refuse, with the cause."""
    try:
        with blame("as written"):
            section.model_validate({"column": "", **entry.keys})
    except InputError as error:
        entry.distrust(str(error).removeprefix("as written: "))
        return True
    return False


def read_level(entry: Entry) -> float:
    """A sensor's usual reading, in its quantity's own unit."""
    return entry.column.typical / Sensor.model_validate({"column": "", **entry.keys}).scale


# Why a draft may not use a column: it is of another place, or says again what another column says.

# A plant that logs all of these has computed the first from the others.
_COMPUTED = (
    ({"FOS_TAC", "FOS_TAC_titrated"}, {"FOS", "VFA"}, {"TAC"}),
    ({"Q_ch4"}, {"Q_gas"}, {"CH4"}),
    ({"Q_co2"}, {"Q_gas"}, {"CO2"}),
)


def doubt_mixed_values(entries: Sequence[Entry]) -> None:
    """A column is read as one series, so its values must be of one place and in one unit."""
    for entry in entries:
        if name := entry.column.sorted_by:
            entry.distrust(f"by {name!r}, not all rows are of one digester; put its rows in a table of their own")
        if len({plain(Heading.parse("", unit).unit) for unit in entry.column.units} - {""}) > 1:
            entry.distrust(f"its tables give it different units: {', '.join(entry.column.units)}")


def doubt_other_places(entries: Sequence[Entry], tank: str | None) -> None:
    """A heading or a title may name another place than the digester. So may a file or sheet, among several."""
    several = len({entry.column.places[0] for entry in entries}) > 1
    titles = {
        entry: Heading("", split_words(" ".join([*entry.column.titles, entry.column.title * several])))
        for entry in entries
        if entry.table
    }
    tanks = {entry: entry.column.heading.tank or title.tank for entry, title in titles.items()}
    numbers = sorted(set(filter(None, tanks.values())), key=lambda number: (len(number), number))
    if tank and (tank := tank.casefold().lstrip("0")) not in numbers:
        raise InputError(f"no heading names a digester {tank!r}; they name {', '.join(numbers) or 'none'}")
    ours = tank or next(iter(numbers), None)
    fed = {word for entry in select_entries(entries, "feeds") for word in entry.column.heading.unknown_words.split()}
    for entry, title in titles.items():
        heading, is_feed = entry.column.heading, entry.table == "feeds"
        entry.distrust(None if is_feed and heading.elsewhere == INFLOW else heading.elsewhere)
        group, words = Heading("", heading.group), {word for word in heading.unknown_words.split() if len(word) > 1}
        if not is_feed and (heading.substrate or group.substrate or fed & words):
            entry.distrust(INFLOW)
        if group.unknown_feed_words if is_feed else group.unknown_words:
            entry.remarks.append(f"check that {heading.group!r} above it is this digester's")
        if tanks[entry] not in (None, ours):
            entry.distrust(f"{OTHER_TANK}; this draft is of digester {ours}")
        if not heading.names_digester and title.elsewhere:
            # A table of feeding that also has the gas is the whole plant's.
            has_gas = any(Heading.parse(name).quantity in ("Q_gas", "Q_ch4", "CH4") for name in entry.column.beside)
            for reason in filter(title.suggests, [OTHER_TANK] + [STOCK if is_feed else INFLOW] * (not has_gas)):
                entry.distrust(f"{reason}, by the name of its table")
        if len(numbers) > 1 and not tanks[entry]:
            entry.remarks.append(f"check that it is of digester {ours} alone")


def doubt_shared_headings(entries: Sequence[Entry]) -> None:
    """Where tables have different series under one heading, each entry names its table."""
    shared = defaultdict(list)
    for entry in entries:
        shared[plain(entry.column.name)].append(entry)
    for group in (group for group in shared.values() if len(group) > 1):
        trusted = trusted_entries(group)
        differ = len(trusted) > 1 and not (group[0].table == "sensors" and _agree(trusted))
        for entry in group:
            entry.keys |= entry.column.locate([other.column for other in group if other is not entry])
            if differ:
                entry.distrust("another table has other values under this heading; choose the digester's")
            entry.remarks.append("another table has this heading too")


def _agree(sensors: Sequence[Entry]) -> bool:
    """Whether sensors of one quantity read about the same."""
    levels = [read_level(entry) for entry in sensors]
    return bool(np.ptp(levels) <= (0.02 if sensors[0].keys["measures"] == "pH" else 0.1) * max(levels))


def doubt_rivals(feeds: Sequence[Entry], sensors: Sequence[Entry]) -> None:
    """Distrust what may count a feed, the gas or a sample twice, and the less plain of two like readings."""
    for earlier, entry in combinations(trusted_entries(feeds), 2):
        shorter, longer = sorted((one.column.heading.unknown_words for one in (earlier, entry)), key=len)
        if not earlier.doubt and earlier.keys["substrate"] == entry.keys["substrate"] and shorter in longer:
            entry.distrust(f"it may be the same feed as {earlier.column.name!r}")
    first: dict[str, Entry] = {}
    for entry in sorted(trusted_entries(sensors), key=_rank_sensor):
        earlier, words = first.setdefault(entry.keys["measures"], entry), entry.column.heading.unknown_words
        if earlier is not entry and entry.keys["measures"] in YIELDS:
            entry.distrust(f"it may be the same gas as {earlier.column.name!r}, or another part of it")
        elif earlier is not entry and words:
            entry.distrust(f"{words!r} may be another place than that of {earlier.column.name!r}")
        elif earlier is not entry and not _agree([earlier, entry]):
            entry.distrust(f"it differs from {earlier.column.name!r}, so it may be of another place")
            if _rank_sensor(earlier) == _rank_sensor(entry):
                earlier.distrust(f"it differs from {entry.column.name!r}, so it may be of another place")
    measured = {entry.keys["measures"] for entry in trusted_entries(sensors)}
    for computed, *parts in _COMPUTED:
        for entry in sensors:
            if entry.keys["measures"] in computed and all(part & measured for part in parts):
                names = " and ".join(min(part & measured) for part in parts)
                entry.distrust(f"it seems to be computed from {names}, whose readings would count twice")


def _rank_sensor(entry: Entry) -> tuple[bool, bool]:
    """The lowest is the most plainly the digester's."""
    return bool(entry.column.heading.unknown_words), not entry.column.heading.names_digester
