"""A first plant file, from a log's columns."""

import re
import tomllib
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tomli_w

from adm1opt.drafting.entries import Entry, read_celsius, select_entries, trusted_entries
from adm1opt.drafting.guesses import guess_entries
from adm1opt.drafting.headings import PLAIN_LETTERS
from adm1opt.drafting.survey import Survey, survey_logs
from adm1opt.errors import InputError
from adm1opt.logs.sheets import Source, name_sources, whole_sheet
from adm1opt.plant.plant import FORMAT, Plant
from adm1opt.schema.columns import LogFormat
from adm1opt.schema.documents import blame, merge_tables
from adm1opt.times import Moment

SKIPPED = "# Not read: "
_HEADSPACE = 0.2  # of the liquid volume
_MOST_TEXTS = 20  # different ones among a column's numbers, which are listed as `missing`
# What a draft may lack, but needs before it can be tried on its logs. Water as the feed would import a root finder.
_STAND_INS = {
    "digester": {"liquid_volume_m3": 1, "gas_volume_m3": 1, "temperature_c": 40},
    "feeds": {"none logged": {"substrate": "cattle_manure", "unit": "t/d", "logged": False, "usual": 1}},
}


def draft(
    *logs: Source,
    volume: float | None = None,
    temperature: float | None = None,
    tank: str | int | None = None,
    start: Moment = None,
    end: Moment = None,
    **form: Any,
) -> str:
    """Return the text of a plant file for these logs, with a comment at each guess.

    A doubtful column is commented out with the reason, and each file or sheet that is not read is named.

    Args:
        volume, temperature: the digester's, in m³ and °C. A file without them does not load until they are filled in.
        tank: the digester's number or letter, where the headings name several. By default the first.
        start, end: look only at the rows between these times.
        form: keys of the `[log]` table, such as `sheets`.

    Raises:
        InputError: if no table has times and numbers, or a key of `[log]` must settle how they are read.
    """
    with blame("log"):
        given = LogFormat.model_validate(form)
    named = dict(zip(name_sources(logs), logs, strict=True))
    found = survey_logs(named, given, start, end)
    if not found.columns:
        raise InputError(next((f"{name}: {why}" for name, why in found.skipped.items()), "no log was given"))
    entries = guess_entries(found.columns, volume, temperature, None if tank is None else str(tank))
    for entry in entries:
        if len(entry.column.texts) > _MOST_TEXTS:
            entry.distrust(f"many of its cells are text, such as {entry.column.texts[0]!r:.40}")
    read = [named[file] for file in dict.fromkeys(place.file for place in found.read)]
    while True:
        text = "\n".join(_write_lines(found, entries, given, volume, temperature)) + "\n"
        try:
            Plant.from_dict(merge_tables(_STAND_INS, tomllib.loads(text))).read_log(*read, start=start, end=end)
        except InputError as error:
            _find_culprit(entries, error).distrust(str(error))
        else:
            return text


def _find_culprit(entries: Sequence[Entry], error: InputError) -> Entry:
    """The entry whose column keeps a draft from reading its logs. An error of the whole log is raised again."""
    named = [entry for entry in entries if not entry.doubt and f": {entry.column.name} " in str(error)]
    if not named or re.search(r"\[log\] (?!missing)", str(error)):
        raise error
    return max(named, key=lambda entry: len(entry.column.name))


def _write_lines(
    found: Survey, entries: Sequence[Entry], form: LogFormat, volume: float | None, temperature: float | None
) -> Iterator[str]:
    yield "# A draft. Go through the comments, and then run: adm1opt check PLANT LOG"
    yield from (SKIPPED + _as_comment(f"{name}: {reason}") for name, reason in found.skipped.items())
    yield from (f"format = {FORMAT}", "", "[digester]")
    yield from _write_digester(select_entries(entries, "digester"), volume, temperature)
    yield from ("", "[log]", *_write_format(found, entries, form))
    names = _name_entries([entry for entry in entries if entry.table in ("feeds", "sensors")])
    fed = any(entry.table == "feeds" and not entry.doubt for entry in entries)
    for table, remark in {
        "feeds": "" if fed else "fill in: a plant needs at least one",
        "sensors": "each has a typical error, unless you give std or rel_std",
    }.items():
        yield from ("", _write_line(f"[{table}]", remark))
        yield from (_write_entry(name, entry) for entry, name in names.items() if entry.table == table)
    unused = [(entry.column.name, entry.doubt) for entry in entries if not entry.table]
    unused += [(name, "two columns have this heading") for name in found.twice]
    yield from [""] * bool(unused)
    yield from (_as_comment(f"# Not used: {_as_toml(name)}, since {reason}") for name, reason in dict.fromkeys(unused))


def _write_digester(logged: Sequence[Entry], volume: float | None, temperature: float | None) -> Iterator[str]:
    if volume:
        yield f"liquid_volume_m3 = {volume:g}"
        yield f"gas_volume_m3 = {_HEADSPACE * volume:.3g}  # a guess, which matters little"
    else:
        yield from ("# liquid_volume_m3 =  # fill in", "# gas_volume_m3 =  # fill in: the headspace")
    if temperature:
        yield f"temperature_c = {temperature:g}"
    elif trusted := trusted_entries(logged):
        yield f"temperature_c = {read_celsius(trusted[0]):.1f}  # the median of the logged one"
    else:
        yield "# temperature_c =  # fill in"
    yield from (_write_entry("logged_temperature", entry) for entry in logged)


def _write_format(found: Survey, entries: Sequence[Entry], form: LogFormat) -> Iterator[str]:
    """The keys that were given, and those that the logs need."""
    given = form.model_dump(exclude_unset=True, exclude_none=True)
    time, *others = dict.fromkeys(names[0] if len(names) == 1 else names for names, _ in found.times)
    keys: dict[str, Any] = given | {"time": time} | ({"other_times": others} if others else {})
    remarks = {}
    if dated := dict.fromkeys(repr(entry.column.name) for entry in entries if entry.column.has_dates):
        remarks["time"] = f"check that the values are of this time, and not of {' or '.join(dated)}"
    if guessed := next((time.format for time in found.times if time.format), None):
        keys["time_format"], remarks["time_format"] = guessed, "a guess at what the time's numbers count"
    skipped = [name for name in found.skipped if name == whole_sheet(name)]
    if any(name.startswith(f"{place.file}, sheet") for name in skipped for place in found.read):
        keys["sheets"] = list(dict.fromkeys(place.sheet for place in found.read if place.sheet))
        remarks["sheets"] = "only these are read, so add any new one"
    if texts := [text for entry in entries if not entry.doubt for text in entry.column.texts]:
        keys["missing"] = list(dict.fromkeys([*form.missing, *texts]))
        remarks["missing"] = "these words stand among the numbers, and are taken as unknown values"
    yield from (_write_line(f"{key} = {_as_toml(value)}", remarks.get(key, "")) for key, value in keys.items())


def _name_entries(entries: Sequence[Entry]) -> dict[Entry, str]:
    """A different plain name for each, from its heading. Those that are in use choose first."""
    names: dict[Entry, str] = {}
    for entry in sorted(entries, key=lambda entry: bool(entry.doubt)):
        label = entry.column.heading.label + f" {entry.column.title}" * ("file" in entry.keys)
        name = re.sub(r"[^A-Za-z0-9]+", "_", unicodedata.normalize("NFKC", label).translate(PLAIN_LETTERS)).strip("_")
        name = name or entry.keys.get("measures", "column")
        while name in names.values():
            name += "_"
        names[entry] = name
    return {entry: names[entry] for entry in entries}


def _write_entry(name: str, entry: Entry) -> str:
    keys = {"column": entry.column.name} | entry.keys
    stated = {key: value for key, value in keys.items() if value != name or key not in ("column", "measures")}
    line = f"{name} = {_as_toml(stated)}"
    return _write_line(f"# {line}", entry.doubt) if entry.doubt else _write_line(line, "; ".join(entry.remarks))


def _write_line(text: str, comment: str) -> str:
    return f"{text}  # {_as_comment(comment)}" if comment else text


def _as_comment(text: str) -> str:
    """A comment ends at a line break, and TOML allows no control character in it."""
    return "".join(character if character.isprintable() else " " for character in text)


def _as_toml(value: Any) -> str:
    """On one line."""
    if isinstance(value, Mapping):
        keys = (key if re.fullmatch(r"\w+", key, re.ASCII) else _as_toml(key) for key in value)
        pairs = (f"{key} = {_as_toml(item)}" for key, item in zip(keys, value.values(), strict=True))
        return "{ " + ", ".join(pairs) + " }" if value else "{}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_as_toml, value))}]"
    text = tomli_w.dumps({"x": value}).removeprefix("x = ").removesuffix("\n")
    # TOML allows some characters in a string at which an editor would begin a new line.
    return "".join(character if character.isprintable() else f"\\U{ord(character):08x}" for character in text)
