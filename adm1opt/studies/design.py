"""Read a study file: lay it over its preset, and expand its sweep into points."""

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
from adm1opt.studies.candidates import Candidate, make_candidates
from adm1opt.studies.settings import MAX_RUNS, StudySettings
from adm1opt.studies.setup import Setup

FORMAT = 1
_MAX_POINTS = 200
_SWEEPABLE = [key for key in StudySettings.model_fields if key not in ("seeds", "first_seed")]  # Seeds pair the runs.


class SweepPoint(NamedTuple):
    """One combination of the swept `values`. Its `label` is the tables' `setting`, and is empty if nothing is swept."""

    label: str
    values: dict[str, Any]
    settings: StudySettings
    setup: Setup
    candidates: dict[str, Candidate]


@dataclass(frozen=True, eq=False)
class Study:
    """A study file that has been checked. `ao.study` runs it.

    Attributes:
        data: what the file says.
        points: each combination of the swept values, with its settings and candidates.
        source: what messages call it.

    Example:
        >>> design = ao.Study.from_dict({"candidates": {"ukf": {}}, "sweep": {"days": [10, 30]}})
        >>> [point.label for point in design.points]
        ['days = 10', 'days = 30']
    """

    data: Mapping[str, Any]
    points: tuple[SweepPoint, ...]
    source: str

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read a study file.

        Args:
            path: the TOML file. Other files that it names are looked for beside it.

        Returns:
            The study.

        Raises:
            InputError: if the file cannot be read, or as for `from_dict`.
        """
        return cls.from_dict(read_toml(Path(path)), Path(path).parent, source=str(path))

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], folder: StrPath = ".", *, source: str = "study") -> Self:
        """Make a study from tables that are shaped like the file.

        Args:
            data: the tables.
            folder: where the files that they name are looked for.
            source: what messages call the study.

        Returns:
            The study.

        Raises:
            InputError: if a key is unknown, has a wrong value or changes nothing, or there are too many runs.
        """
        with prefix_errors(source):
            check_format(data.get("format", FORMAT), FORMAT)
            check_names(data, ["format", "sweep", *StudySettings.model_fields], "key")
            fixed = {key: value for key, value in data.items() if key in StudySettings.model_fields}
            with prefix_errors("sweep"):
                axes = _read_sweep(data.get("sweep", {}))
            combinations = (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))
            points = tuple(_make_point(fixed, values, Path(folder)) for values in combinations)
            _check_effects(points)
            if (runs := sum(point.settings.seeds * len(point.candidates) for point in points)) > MAX_RUNS:
                raise ValueError(f"has {runs:,} runs, but the limit is {MAX_RUNS:,}")
        return cls(data, points, source)

    @property
    def seeds(self) -> range:
        """The seeds of the worlds, which are the same at every point."""
        settings = self.points[0].settings
        return range(settings.first_seed, settings.first_seed + settings.seeds)


def _read_sweep(sweep: Any) -> dict[str, list[Any]]:
    """Return the values of each swept key, by its dotted name."""
    if not isinstance(sweep, Mapping):
        raise ValueError("should be a table")
    axes = {}
    for key, values in _flatten(sweep):
        check_names(key.split(".")[:1], _SWEEPABLE, "key")
        if not (isinstance(values, list | tuple) and values):
            raise ValueError(f"{key}: should be a list of values, not {values!r:.60}")
        if key in axes or len(set(map(_format_value, values))) < len(values):
            raise ValueError(f"{key}: is given twice, or has a value twice")
        axes[key] = list(values)
    if (count := math.prod(map(len, axes.values()))) > _MAX_POINTS:
        raise ValueError(f"has {count:,} combinations, but the limit is {_MAX_POINTS}")
    return axes


def _flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the values of nested tables by their dotted keys. A key thus means the same with and without quotes."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _format_value(value: Any) -> str:
    return value if isinstance(value, str) else repr(value)


def _make_point(data: dict[str, Any], swept: dict[str, Any], folder: Path) -> SweepPoint:
    for dotted, value in swept.items():
        for key in reversed(dotted.split(".")):
            value = {key: value}
        data = merge_tables(data, value)
    preset = {} if data.get("preset") is None else _read_preset(data)
    if "titration" in data:
        for name in ("VFA", "FOS", "TAC") if "every" in _get_table(data, "titration") else ("TAC",):
            if "every" in _get_table(data, "sensors", name):
                raise ValueError(f"sensors.{name}.every: [titration] reads VFA and TAC together; give titration.every")
    settings = StudySettings.model_validate(merge_tables(preset, data))
    label = ", ".join(f"{key} = {_format_value(value)}" for key, value in swept.items())
    setup = Setup.from_settings(settings, folder)
    return SweepPoint(label, swept, settings, setup, make_candidates(settings.candidates, settings.limit, folder))


def _read_preset(data: dict[str, Any]) -> dict[str, Any]:
    """Return a file's preset, without the errors that the file states anew, and with cadences that fit its step."""
    presets = read_shipped("models", "study_presets")
    chosen = str(data["preset"]).strip().lower()
    with prefix_errors("preset"):
        check_names([chosen], presets, "preset")
    with prefix_errors("step"):
        step = parse_duration(data.get("step", "1h"))
    sensors = {}
    for name, sensor in presets[chosen]["sensors"].items():
        sensors[name] = {} if _get_table(data, "sensors", name).keys() & {"std", "rel_std"} else dict(sensor)
        if "every" in sensor:
            sensors[name]["every"] = step * math.ceil(parse_duration(sensor["every"]) / step)
    return presets[chosen] | {"sensors": sensors}


def _get_table(data: Any, *keys: str) -> Mapping[str, Any]:
    """Return the table under some keys of data that have not been checked yet. It is empty where there is none."""
    for key in keys:
        data = data.get(key) if isinstance(data, Mapping) else None
    return data if isinstance(data, Mapping) else {}


def _check_effects(points: tuple[SweepPoint, ...]) -> None:
    """Refuse a key that changes nothing, since that is most likely a mistake."""
    measured = {sensor.measures for point in points for sensor in point.setup.assumed.sensors.values()}
    if unmeasured := {name for point in points for name in point.settings.assumed.sensors} - measured:
        raise ValueError(f"assumed.sensors.{min(unmeasured)}: no sensor measures that")
    runs = [to_json([p.setup.to_dict(), [(c.method, c.settings) for c in p.candidates.values()]]) for p in points]
    for key in points[0].values:
        # A key has no effect if the values of the other keys alone decide the runs.
        others = [repr(point.values | {key: None}) for point in points]
        if len(set(others)) == len(set(zip(others, runs, strict=True))) < len(points):
            raise ValueError(f"sweep: {key}: all of its values give the same runs")
