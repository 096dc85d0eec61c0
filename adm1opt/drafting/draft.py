"""`draft`: writing a first plant file from a log's columns, and trying it on that log."""

import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tomli_w

from adm1opt.drafting.entries import Entry, drop_rejected, select
from adm1opt.drafting.guesses import guess_entries
from adm1opt.drafting.headings import to_key
from adm1opt.drafting.sites import list_overflows
from adm1opt.drafting.survey import Survey, survey_logs
from adm1opt.drafting.vocabulary import STAGES
from adm1opt.errors import InputError
from adm1opt.logs.sheets import Source, name_sources, strip_table_number
from adm1opt.plant.plant import FORMAT, Plant
from adm1opt.schema.columns import LogFormat
from adm1opt.schema.documents import merge_tables, prefix_errors
from adm1opt.times import Moment

SKIPPED = "# Not read: "  # begins the line of each file or sheet that is left out
_HEADSPACE_SHARE = 0.2  # of the liquid volume
_USUAL_STORAGE_C = 20.0
_USUAL_STORE_C = 25.0
# What a draft may lack, but needs before it can be tried on its logs. Water as the feed would import a root finder.
_ANY_TANK = {"liquid_volume_m3": 1, "gas_volume_m3": 1, "temperature_c": 40}
_ANY_FEED = {"substrate": "cattle_manure", "unit": "t/d", "logged": False, "usual": 1}


def draft(
    *logs: Source,
    volume: float | None = None,
    temperature: float | None = None,
    tank: str | int | None = None,
    start: Moment = None,
    end: Moment = None,
    **form: Any,
) -> str:
    """Draft a plant file from the headings, units and values of a log's columns.

    Each guess has a comment. A doubtful column is commented out with the reason, and each file or sheet that is not
    read is named. The draft does not load until it has a volume, a temperature and a feed.

    Args:
        logs: CSV, Excel or Parquet files, or DataFrames.
        volume: the digester's liquid volume in m³.
        temperature: the digester's temperature in °C. By default, the median of a logged one.
        tank: to draft one digester alone, its number or letter, or "main". By default the draft has every tank that the
            headings name.
        start, end: ISO 8601 times. Only the rows between them are looked at.
        form: keys of the `[log]` table, such as `sheets`.

    Returns:
        The text of the plant file.

    Raises:
        InputError: if no table has times and numbers, a key of `[log]` must settle how they are read, or no heading
            names the `tank`.

    Example:
        >>> import tomllib
        >>> text = ao.draft("log.csv", volume=1500, temperature=40)
        >>> ao.Plant.from_dict(tomllib.loads(text)).sensors["methane"].measures
        'CH4'
    """
    with prefix_errors("log"):
        given = LogFormat.model_validate(form)
    named = dict(zip(name_sources(logs), logs, strict=True))
    survey = survey_logs(named, given, start, end)
    if not survey.columns:
        raise InputError(next((f"{name}: {reason}" for name, reason in survey.skipped.items()), "no log was given"))
    entries = guess_entries(survey.columns, volume, temperature, None if tank is None else str(tank))
    sources = {origin.file: named[origin.file] for origin in survey.origins}.values()
    while True:
        text = "\n".join(_write_file(survey, entries, given, volume, temperature)) + "\n"
        try:
            Plant.from_dict(_fill_in(tomllib.loads(text))).read_log(*sources, start=start, end=end)
            return text
        except InputError as error:
            # An error in one column rejects that column. One that a key of [log] must settle is for the user.
            at_fault = [entry for entry in drop_rejected(entries) if f": {entry.name} " in str(error)]
            if not at_fault or re.search(r"\[log\] (?!missing)", str(error)):
                raise
            max(at_fault, key=lambda entry: len(entry.name)).reject(str(error))


def _fill_in(tables: dict[str, Any]) -> dict[str, Any]:
    """Return a draft's tables with any value for what the user has yet to state."""
    tanks = list(tables.get("tanks", ()))
    lacking: dict[str, Any] = {"tanks": dict.fromkeys(tanks, _ANY_TANK)} if tanks else {"digester": _ANY_TANK}
    lacking["feeds"] = {f"none logged {tank}": _ANY_FEED | {"into": tank} for tank in tanks or ["digester"]}
    return merge_tables(lacking | ({"gas_store": {"capacity_m3": 1}} if "gas_store" in tables else {}), tables)


def _write_file(
    survey: Survey, entries: Sequence[Entry], form: LogFormat, volume: float | None, temperature: float | None
) -> Iterator[str]:
    """Yield the lines of the plant file."""
    yield "# A draft. Go through the comments, and then run: adm1opt check PLANT LOG"
    yield from (_to_one_line(f"{SKIPPED}{name}: {reason}") for name, reason in survey.skipped.items())
    yield f"format = {FORMAT}"
    overflows = list_overflows(entries)
    if len(overflows) > 1:
        yield from _write_tanks(entries, overflows, volume, temperature)
    else:
        yield "\n[digester]"
        yield from _write_digester(select(entries, "digester"), volume, temperature)
    yield "\n[log]"
    yield from _write_log_keys(survey, entries, form)
    names = _name_entries(entries)
    feeds = select(entries, "feeds")
    yield "\n[feeds]" if drop_rejected(feeds) else "\n[feeds]  # fill in: a plant needs at least one"
    places = overflows if len(overflows) > 1 else ()
    yield from (_write_entry(names[entry], entry, {"into": entry.tank} if places else {}) for entry in feeds)
    if drop_rejected([*select(entries, "engines"), *select(entries, "flares")]):
        yield "\n[gas_store]"
        yield f"capacity_m3 = {volume:g}  # only a guess: fill in" if volume else "# capacity_m3 =  # fill in"
        yield f"temperature_c = {_USUAL_STORE_C:g}  # a guess at its mean"
        yield from (_write_entry("logged_temperature", entry) for entry in select(entries, "gas_store"))
    for table in ("streams", "engines", "flares"):
        if equipment := select(entries, table):
            yield f"\n[{table}]"
            yield from (_write_entry(names[entry], entry) for entry in equipment)
    yield "\n[sensors]  # each has a typical error, unless you give std or rel_std"
    for entry in select(entries, "sensors"):
        yield _write_entry(names[entry], entry, {"at": entry.tank} if places and entry.tank else {})
    unused = [(entry.name, entry.rejection) for entry in entries if not entry.table]
    unused += [(name, "two columns have this heading") for name in survey.duplicates]
    if unused:
        yield ""
    yield from (_to_one_line(f"# Not used: {_to_toml(name)}, since {reason}") for name, reason in dict.fromkeys(unused))


def _write_tanks(
    entries: Sequence[Entry], overflows: Mapping[str, str | None], volume: float | None, temperature: float | None
) -> Iterator[str]:
    """Yield a table for each tank. The `volume` and `temperature` are the first digester's, and guesses for others."""
    first = next(tank for tank in overflows if not tank.startswith(tuple(STAGES)))
    for tank, to in overflows.items():
        logged = [entry for entry in select(entries, "digester") if entry.tank == tank]
        guessed = _USUAL_STORAGE_C if tank.startswith("storage") else temperature
        yield f"\n[tanks.{tank}]"
        for line in _write_digester(
            logged, volume, temperature if tank == first else None if drop_rejected(logged) else guessed
        ):
            yield line if tank == first or "#" in line or "{" in line else f"{line}  # only a guess: fill in"
        if tank.startswith("hydrolysis"):
            yield "hydrolysis = true  # it may be sour"
        if to:
            yield f'to = "{to}"  # check where it overflows'


def _write_digester(temperatures: Sequence[Entry], volume: float | None, temperature: float | None) -> Iterator[str]:
    if volume:
        yield f"liquid_volume_m3 = {volume:g}"
        yield f"gas_volume_m3 = {_HEADSPACE_SHARE * volume:.3g}  # a guess, which matters little"
    else:
        yield "# liquid_volume_m3 =  # fill in"
        yield "# gas_volume_m3 =  # fill in: the headspace"
    if temperature:
        yield f"temperature_c = {temperature:g}"
    elif used := drop_rejected(temperatures):
        yield f"temperature_c = {used[0].level:.1f}  # the median of the logged one"
    else:
        yield "# temperature_c =  # fill in"
    yield from (_write_entry("logged_temperature", entry) for entry in temperatures)


def _write_log_keys(survey: Survey, entries: Sequence[Entry], form: LogFormat) -> Iterator[str]:
    """Yield the keys of `[log]` that the user gave, and those that the logs need."""
    keys = form.model_dump(exclude_unset=True, exclude_none=True)
    notes = {}
    keys["time"], *other_times = dict.fromkeys(f.time[0] if len(f.time) == 1 else f.time for f in survey.formats)
    if other_times:
        keys["other_times"] = other_times
    if dates := dict.fromkeys(repr(entry.name) for entry in entries if entry.column.has_dates):
        notes["time"] = f"check that the values are of this time, and not of {' or '.join(dates)}"
    if guessed := [found.time_format for found in survey.formats if found.time_format != form.time_format]:
        keys["time_format"] = guessed[0]
        notes["time_format"] = "a guess at what the time's numbers count"
    workbooks = tuple(f"{origin.file}, sheet" for origin in survey.origins)
    if any(name.startswith(workbooks) and name == strip_table_number(name) for name in survey.skipped):
        keys["sheets"] = list(dict.fromkeys(origin.sheet for origin in survey.origins if origin.sheet))
        notes["sheets"] = "only these are read, so add any new one"
    if texts := [text for entry in drop_rejected(entries) for text in entry.column.texts]:
        keys["missing"] = list(dict.fromkeys([*form.missing, *texts]))
        notes["missing"] = "these words stand among the numbers, and are taken as unknown values"
    yield from (_add_comment(f"{key} = {_to_toml(value)}", notes.get(key, "")) for key, value in keys.items())


def _name_entries(entries: Sequence[Entry]) -> dict[Entry, str]:
    """Give each entry of a table a different name, from its heading. Those that are in use choose first."""
    names: dict[Entry, str] = {}
    tanks = {entry.tank for entry in entries}
    for entry in sorted(entries, key=lambda entry: bool(entry.rejection)):
        if entry.table not in (None, "digester", "gas_store"):
            table = entry.column.table_name if "file" in entry.keys else ""
            name = to_key(f"{entry.heading.label} {table}") or entry.keys.get("measures", "column")
            while name in names.values() or name in tanks:
                name += "_"
            names[entry] = name
    return names


def _write_entry(name: str, entry: Entry, place: Mapping[str, str] = {}) -> str:
    """Return an entry's line with the key of its `place`, and without the keys that default to its name."""
    keys = {"column": entry.name, **entry.keys, **place}
    stated = {key: value for key, value in keys.items() if value != name or key not in ("column", "measures")}
    line = f"{name} = {_to_toml(stated)}"
    return _add_comment(f"# {line}", entry.rejection) if entry.rejection else _add_comment(line, "; ".join(entry.notes))


def _add_comment(line: str, comment: str) -> str:
    return f"{line}  # {_to_one_line(comment)}" if comment else line


def _to_one_line(comment: str) -> str:
    """Replace line breaks, which would end a comment, and the control characters that TOML forbids in one."""
    return "".join(character if character.isprintable() else " " for character in comment)


def _to_toml(value: Any) -> str:
    """Return a value as TOML on one line. `tomli_w` would spread tables and lists over several."""
    if isinstance(value, Mapping):
        pairs = ", ".join(
            f"{key if re.fullmatch('[A-Za-z0-9_]+', key) else _to_toml(key)} = {_to_toml(item)}"
            for key, item in value.items()
        )
        return f"{{ {pairs} }}" if value else "{}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_to_toml, value))}]"
    text = tomli_w.dumps({"x": value}).removeprefix("x = ").removesuffix("\n")
    # TOML allows some characters in a string at which an editor would begin a new line.
    return "".join(character if character.isprintable() else f"\\U{ord(character):08x}" for character in text)
