"""A study file: its preset, its sweep, and the runs that they make."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic_core import to_json

from adm1opt.errors import check_names
from adm1opt.files import StrPath, read_shipped
from adm1opt.schema.documents import check_format, merge_tables, prefix_errors, read_toml
from adm1opt.schema.units import parse_duration
from adm1opt.studies.candidates import Candidate, candidates_of
from adm1opt.studies.sections import MOST_RUNS, Settings
from adm1opt.studies.setups import Setup

FORMAT = 1
_MOST_POINTS = 200
_UNSWEPT = ("seeds", "first_seed")  # the pairing rests on them


class Point(NamedTuple):
    """One combination of the swept `values`. Its `label` is empty if nothing is swept."""

    label: str
    values: dict[str, Any]
    settings: Settings
    setup: Setup
    candidates: dict[str, Candidate]


@dataclass(frozen=True, eq=False)
class Study:
    """A checked study. `data` is what its file says."""

    data: Mapping[str, Any]
    points: tuple[Point, ...]
    source: str

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read a study file."""
        return cls.from_dict(read_toml(Path(path)), Path(path).parent, source=str(path))

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], folder: StrPath = ".", *, source: str = "study") -> Self:
        """Make a study from tables shaped like the file. Other files are looked for in `folder`."""
        with prefix_errors(source):
            check_format(data.get("format", FORMAT), FORMAT)
            check_names(data, ["format", "sweep", *Settings.model_fields], "key")
            fixed, axes = {k: v for k, v in data.items() if k not in ("format", "sweep")}, _axes(data.get("sweep", {}))
            combinations = (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))
            points = tuple(_point(fixed, values, Path(folder)) for values in combinations)
            _check_effect(points)
            if (runs := sum(point.settings.seeds * len(point.candidates) for point in points)) > MOST_RUNS:
                raise ValueError(f"has {runs:,} runs, but the limit is {MOST_RUNS:,}")
        return cls(data, points, source)

    @property
    def seeds(self) -> range:
        settings = self.points[0].settings
        return range(settings.first_seed, settings.first_seed + settings.seeds)


def _axes(sweep: Any) -> dict[tuple[str, ...], list[Any]]:
    """The values of each swept key."""
    with prefix_errors("sweep"):
        if not isinstance(sweep, Mapping):
            raise ValueError("should be a table")
        axes: dict[tuple[str, ...], list[Any]] = {}
        for keys, values in _leaves(sweep):
            check_names(keys[:1], [key for key in Settings.model_fields if key not in _UNSWEPT], "key")
            if not (isinstance(values, list | tuple) and values):
                raise ValueError(f"{'.'.join(keys)}: should be a list of values, not {values!r:.60}")
            if keys in axes or len(set(map(_shown, values))) < len(values):
                raise ValueError(f"{'.'.join(keys)}: is given twice, or has a value twice")
            axes[keys] = list(values)
        if (count := math.prod(map(len, axes.values()))) > _MOST_POINTS:
            raise ValueError(f"has {count:,} combinations, but the limit is {_MOST_POINTS}")
    return axes


def _leaves(table: Mapping[str, Any], keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """A dotted key means the same with and without quotes."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, (*keys, *key.split(".")))
        else:
            yield (*keys, *key.split(".")), value


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else repr(value)


def _point(fixed: dict[str, Any], swept: dict[tuple[str, ...], Any], folder: Path) -> Point:
    data, values = fixed, {".".join(keys): value for keys, value in swept.items()}
    for keys, value in swept.items():
        for key in reversed(keys):
            value = {key: value}
        data = merge_tables(data, value)
    if (preset := data.get("preset")) is not None:
        with prefix_errors("preset"):
            check_names(
                [name := str(preset).strip().lower()], presets := read_shipped("models", "study_presets"), "preset"
            )
        preset = _giving_way(presets[name], data)
    _check_cadences(data)
    data = merge_tables(preset or {}, data)
    settings = Settings.model_validate(data)
    label = ", ".join(f"{key} = {_shown(value)}" for key, value in values.items())
    return Point(
        label, values, settings, Setup.of(settings, folder), candidates_of(settings.candidates, settings.limit, folder)
    )


def _giving_way(preset: dict[str, Any], data: dict[str, Any]) -> dict[str, Any]:
    """A preset without the errors that the file states anew, and read no more often than the file's step allows."""
    with prefix_errors("step"):
        step = parse_duration(data.get("step", "1h"))
    sensors = {}
    for name, own in preset["sensors"].items():
        stated = _table(data, "sensors", name).keys() & {"std", "rel_std"}
        sensors[name] = {key: value for key, value in own.items() if key == "every" or not stated}
        if "every" in own:
            sensors[name]["every"] = step * math.ceil(parse_duration(own["every"]) / step)
    return preset | {"sensors": sensors}


def _check_cadences(data: dict[str, Any]) -> None:
    titrated = "every" in _table(data, "titration")
    together = ("VFA", "FOS", "TAC") if titrated else ("TAC",)
    for name in together if "titration" in data else ():
        if "every" in _table(data, "sensors", name):
            raise ValueError(f"sensors.{name}.every: [titration] reads VFA and TAC together; give titration.every")


def _table(data: Any, *keys: str) -> Mapping[str, Any]:
    """Empty where there is none."""
    for key in keys:
        data = data.get(key) if isinstance(data, Mapping) else None
    return data if isinstance(data, Mapping) else {}


def _check_effect(points: tuple[Point, ...]) -> None:
    """A key that changes nothing is most likely a mistake."""
    measured = {sensor.measures for point in points for sensor in point.setup.told.sensors.values()}
    for name in {name for point in points for name in point.settings.assumed.sensors} - measured:
        raise ValueError(f"assumed.sensors.{name}: no sensor measures that")
    made = [to_json([point.setup.described(), [one[:2] for one in point.candidates.values()]]) for point in points]
    for key in points[0].values:
        others = [repr({k: value for k, value in point.values.items() if k != key}) for point in points]
        if len(set(others)) == len(set(zip(others, made, strict=True))) < len(points):
            raise ValueError(f"sweep: {key}: all of its values give the same runs")
