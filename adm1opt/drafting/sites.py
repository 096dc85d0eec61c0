"""Finding a whole plant in a log's headings: its tanks, their order, and its pumps, gas store and engines.

The rules are heuristics of our own, which `docs/real-logs.md` lists.
"""

import re
from collections.abc import Sequence

from adm1opt.drafting.entries import Entry, drop_rejected, select
from adm1opt.drafting.headings import Heading, is_like
from adm1opt.drafting.vocabulary import (
    COMPUTED,
    ELSEWHERE,
    ENGINE_NUMBER,
    EQUIPMENT,
    LEVEL,
    NOT_ELECTRIC,
    STAGES,
    TOTAL,
)
from adm1opt.plant.tables import PLANT_QUANTITIES, STORE_LEVEL

MAIN = "main"
_DIGESTER = "digester"
_ORDER = ("hydrolysis", MAIN, _DIGESTER, "post", "storage")
_USUAL_EFFICIENCY = 0.39


def assign_tanks(entries: Sequence[Entry]) -> None:
    """Give each entry the tank that its heading or title names. It then reads as if that tank were the digester."""
    for entry in (entry for entry in entries if entry.table):
        for part in ("heading", "title"):
            heading: Heading = getattr(entry, part)
            for stage, pattern in STAGES.items():
                texts = heading.words, heading.group
                words, group = (re.sub(rf"\b(?:{pattern})(?=\d*\b)", _DIGESTER, text) for text in texts)
                if (words, group) != texts:
                    setattr(entry, part, heading := heading._replace(words=words, group=group))
                    entry.tank = entry.tank or stage + (heading.tank or "")
            if heading.tank:
                entry.tank = entry.tank or f"{_DIGESTER}{heading.tank}"
            elif part == "heading" and heading.names_digester:
                entry.tank = entry.tank or MAIN
    named = _sort_tanks({entry.tank for entry in entries if entry.tank})
    digesters = [tank for tank in named if tank.startswith(_DIGESTER)] or [MAIN]
    for entry in (entry for entry in entries if entry.table and entry.tank in ("", MAIN)):
        if entry.tank or entry.heading.quantity not in PLANT_QUANTITIES:
            is_soured_first = entry.table == "feeds" and not entry.tank and "hydrolysis" in named
            entry.tank = "hydrolysis" if is_soured_first else digesters[0]
            if is_soured_first or digesters[1:]:
                entry.notes.append(f"check that it is of {entry.tank} alone")


def list_overflows(entries: Sequence[Entry]) -> dict[str, str | None]:
    """Return the tanks that the entries in use are of, each with the one that it most likely overflows into.

    Digesters that are fed work side by side. Any other tank follows the ones before it.
    """
    named = {entry.tank for entry in drop_rejected(entries) if entry.tank}
    ordered = _sort_tanks(named if any(tank.startswith(_DIGESTER) for tank in named) else named | {MAIN})
    fed = {entry.tank for entry in drop_rejected(select(entries, "feeds"))}

    def is_beside(tank: str, later: str) -> bool:
        return tank.startswith(_DIGESTER) and later.startswith(_DIGESTER) and later in fed

    return {
        tank: next((later for later in ordered[i + 1 :] if not is_beside(tank, later)), None)
        for i, tank in enumerate(ordered)
    }


def find_equipment(entries: Sequence[Entry], tanks: Sequence[str]) -> None:
    """Turn the columns of a recirculation, a gas store, engines and flares into entries, where a plant can use them.

    Engines are of use only with the store's level, or where there is no gas meter.
    """
    found: dict[str, list[Entry]] = {kind: [] for kind in EQUIPMENT}
    for entry in (entry for entry in entries if entry.rejection and entry.column.is_numeric):
        heading = entry.column.heading
        is_electric = not (heading.quantity or heading.has_word(NOT_ELECTRIC))
        fits = {
            "streams": is_like(heading.unit or "m3", "m3/d", "m3", "t/d", "t") and not heading.has_word(r"\w*gas"),
            "engines": is_like(heading.unit or "kW", "kW", "kWh") and is_electric,
            "flares": is_like(heading.unit, "m3/d", "m3"),
            STORE_LEVEL: heading.unit == "%" or (not heading.unit and _is_level(entry)),
        }
        for kind, pattern in EQUIPMENT.items():
            if fits[kind] and heading.has_word(pattern) and not heading.has_word(ELSEWHERE[COMPUTED]):
                found[kind].append(entry)
    found[STORE_LEVEL] = [
        entry for entry in found[STORE_LEVEL] if entry.column.heading.quantity in (None, "Q_gas", STORE_LEVEL)
    ]
    is_metered = any(entry.keys["measures"].startswith("Q_") for entry in drop_rejected(select(entries, "sensors")))
    if found["engines"] and (found[STORE_LEVEL] or not is_metered):
        for entry in found["engines"]:
            note = "check the efficiency, and that this is one engine's gross electric power"
            entry.accept("engines", {"efficiency": _USUAL_EFFICIENCY, "unit": "kW"}, note)
        _reject_duplicate_engines(found["engines"])
        for entry in [e for e in select(entries, "digester") if e.column.heading.has_word(EQUIPMENT[STORE_LEVEL])][:1]:
            entry.accept("gas_store", entry.keys, "check that it is the temperature of the stored gas")
        for entry in found["flares"]:
            entry.accept("flares", {}, "check that it is metered at the plant's gas_reference_c")
        for entry in found[STORE_LEVEL][:1]:
            entry.accept("sensors", {"measures": STORE_LEVEL}, "check that it is the level of all stores together")
        for entry in () if found[STORE_LEVEL] else filter(_is_level, entries):
            if not (entry.heading.names_digester or entry.heading.why_elsewhere):
                entry.accept("sensors", {"measures": STORE_LEVEL}, "")
                entry.reject("use it if this is the gas store's level, in %")
    if later := [tank for tank in tanks if tank.startswith(("post", "storage"))]:
        for entry in found["streams"]:
            entry.accept("streams", {"from": later[0], "to": tanks[0], "unit": "m3/d"}, "check from and to")


def _reject_duplicate_engines(engines: Sequence[Entry]) -> None:
    """Count each engine once. Its own column goes before a total, and a power before an energy."""

    def find_number(entry: Entry) -> str:
        found = re.search(ENGINE_NUMBER, entry.column.heading.words)
        return found[1] if found and not entry.column.heading.has_word(TOTAL) else ""

    by_number: dict[str, Entry] = {}
    for entry in sorted(engines, key=lambda entry: (not find_number(entry), is_like(entry.keys["unit"], "kWh"))):
        number = find_number(entry)
        # A column without a number is of all engines, so it overlaps with any other.
        if others := [other for known, other in by_number.items() if known == number or not (known and number)]:
            entry.reject(f"it may count the same power as {others[0].name!r}")
        else:
            by_number[number] = entry


def _is_level(entry: Entry) -> bool:
    """Return whether a column that is not in use may be a level in percent."""
    is_percent = entry.column.is_numeric and entry.heading.unit in ("", "%") and 1 < entry.column.typical < 100
    return bool(entry.rejection) and is_percent and entry.column.heading.has_word(LEVEL)


def _sort_tanks(tanks: set[str]) -> list[str]:
    def rank(tank: str) -> tuple[int, int, str]:
        return next(i for i, stage in enumerate(_ORDER) if tank.startswith(stage)), len(tank), tank

    return sorted(tanks, key=rank)
