"""A study file: its preset, its sweep, and the runs that they make."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from adm1opt.files import StrPath, shipped
from adm1opt.plant.documents import check_format, check_names, checking, merged, read_toml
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
        with checking(source):
            check_format(data.get("format", FORMAT), FORMAT)
            check_names(data, ["format", "sweep", *Settings.model_fields], "key")
            fixed, axes = {k: v for k, v in data.items() if k not in ("format", "sweep")}, _axes(data.get("sweep", {}))
            combinations = (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))
            points = tuple(_point(fixed, values, Path(folder)) for values in combinations)
            if (runs := sum(point.settings.seeds * len(point.candidates) for point in points)) > MOST_RUNS:
                raise ValueError(f"has {runs:,} runs, but the limit is {MOST_RUNS:,}")
        return cls(data, points, source)

    @property
    def seeds(self) -> range:
        settings = self.points[0].settings
        return range(settings.first_seed, settings.first_seed + settings.seeds)


def _axes(sweep: Any) -> dict[tuple[str, ...], list[Any]]:
    """The values of each swept key."""
    with checking("sweep"):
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
        data = merged(data, value)
    if (preset := data.get("preset")) is not None:
        with checking("preset"):
            check_names([name := str(preset).strip().lower()], presets := shipped("models", "study_presets"), "preset")
        data = merged(presets[name], data)
    settings = Settings.model_validate(data)
    label = ", ".join(f"{key} = {_shown(value)}" for key, value in values.items())
    return Point(
        label, values, settings, Setup.of(settings, folder), candidates_of(settings.candidates, settings.limit, folder)
    )
