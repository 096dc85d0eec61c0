"""A plant: its digester, feeds and sensors."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import tomli_w
from pydantic import Field, ValidationInfo, field_validator, model_validator

from adm1opt.adm1da.parameters import DEFAULTS
from adm1opt.adm1da.processes import PROCESSES
from adm1opt.adm1da.species import TITRATOR_OUTPUTS
from adm1opt.arrays import Array
from adm1opt.errors import check_names
from adm1opt.files import StrPath, write_text
from adm1opt.logs.log import Log, read_rows
from adm1opt.logs.sheets import Source
from adm1opt.schema.columns import LogFormat, plain
from adm1opt.schema.conditions import TEMPERATURE, Condition
from adm1opt.schema.documents import Positive, Section, blame, check_format, merge_tables, read_toml, respell_keys
from adm1opt.schema.sections import DigesterSection, EstimateSection, Feed, Learned, Phase, Prior, Sensor
from adm1opt.times import Moment

FORMAT = 1


class Plant(Section):
    """All that a plant file says. It never changes: `updated` and `with_values` return another."""

    digester: DigesterSection
    parameters: dict[str, Positive] = Field(default_factory=dict)
    learned: dict[str, Learned] = Field(default_factory=dict)
    feeds: dict[str, Feed]
    sensors: dict[str, Sensor] = Field(default_factory=dict)
    log: LogFormat = Field(default_factory=LogFormat)
    estimate: EstimateSection = Field(default_factory=EstimateSection)
    prior: Prior = Field(default_factory=Prior)
    _source: str = "plant"

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read a plant file."""
        return cls.from_dict(read_toml(Path(path)), Path(path).parent, source=str(path))

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], folder: StrPath = ".", *, source: str = "plant") -> Self:
        """Make a plant from tables shaped like the file. Substrate files are looked for in `folder`."""
        with blame(source):
            check_format(data.get("format", FORMAT), FORMAT)
            data = respell_keys(data, ["format", *cls.model_fields], "key")
            check_format(data.get("format", FORMAT), FORMAT)
            plant = cls.model_validate({key: data[key] for key in data if key != "format"}, context=folder)
        plant._source = source
        return plant

    def to_dict(self) -> dict[str, Any]:
        """The inverse of `from_dict`, with the figures of substrate files written out."""
        return {"format": FORMAT, **self.model_dump(exclude_unset=True, exclude_none=True)}

    def save(self, path: StrPath) -> None:
        """Write a plant file that needs no other file."""
        write_text(tomli_w.dumps(self.to_dict()), path)

    def updated(self, **tables: Any) -> Self:
        """This plant with `tables` merged into its own. A value of None removes its key."""
        return self.from_dict(merge_tables(self.to_dict(), tables), Path(self.source).parent, source=self.source)

    @property
    def source(self) -> str:
        """The file's name, for messages."""
        return self._source

    @property
    def unknowns(self) -> tuple[str, ...]:
        """The parameters to estimate: those that are named or drift, unlogged feeds' levels and titrators' offsets."""
        levels = (f"{name}.level" for name, feed in self.feeds.items() if not feed.logged)
        offsets = (f"{name}.offset" for name, sensor in self.sensors.items() if sensor.measures in TITRATOR_OUTPUTS)
        return tuple(dict.fromkeys((*self.estimate.parameters, *levels, *self.drifts, *offsets)))

    @property
    def titrator(self) -> str | None:
        """The sensor whose offset is part of the outputs `FOS` and `FOS_TAC_titrated`, if the plant titrates.

        That is the first that measures FOS or, without one, the first that measures the titrated ratio.
        """
        found = (name for quantity in TITRATOR_OUTPUTS for name, s in self.sensors.items() if s.measures == quantity)
        return next(found, None)

    @property
    def alarm_quantity(self) -> str:
        """The FOS/TAC that reports and alarms are about: the titrator's where there is one, else the true one."""
        return "FOS_TAC" if self.titrator is None else "FOS_TAC_titrated"

    @property
    def drifts(self) -> dict[str, float]:
        """The random walks that the file states, by parameter."""
        stated = {f"{name}.strength": feed.drift for name, feed in self.feeds.items()}
        return {name: drift for name, drift in (stated | {"buffer": self.digester.buffer_drift}).items() if drift}

    @cached_property
    def conditions(self) -> dict[str, Condition]:
        """The logged temperature and contents."""
        tank, feeds = self.digester, self.feeds.items()
        found = {f"{name}.content": feed.content.condition(feed.contents) for name, feed in feeds if feed.content}
        logged = tank.logged_temperature
        return found | ({TEMPERATURE: logged.condition(tank.temperature_c)} if logged else {})

    @cached_property
    def controls(self) -> dict[str, Feed | Condition]:
        """What drives the digester: the feeds, and then the conditions."""
        return {**self.feeds, **self.conditions}

    def scale_of(self, sensor: str) -> float:
        """A sensor's reading per unit of its quantity."""
        return self.sensors[sensor].scale * self.sensors[sensor].as_metered(self.digester)

    def quantity_of(self, sensor: str, read: Array) -> Array:
        """What a sensor's readings say of its quantity, in that quantity's own unit."""
        return (read - self.sensors[sensor].offset) / (self.scale_of(sensor) * self.sensors[sensor].gain)

    def without_conditions(self) -> Self:
        """This plant without its `conditions`."""
        return self.updated(
            digester={"logged_temperature": None}, feeds={name: {"content": None} for name in self.feeds}
        )

    @property
    def estimable(self) -> tuple[str, ...]:
        """All names that `value` knows."""
        return tuple(self._places())

    def with_plain_log(self) -> Self:
        """This plant with a log of one table, whose columns are its feeds and sensors, under their own names."""
        plain: dict[str, Any] = dict.fromkeys(("column", "file", "sheet", "period", "stamp", "counter"))
        feeds = {name: plain | {"counter": False if feed.is_amount else None} for name, feed in self.feeds.items()}
        flows = {name: {"unit": f"{s.unit}/d", "averaged": True} for name, s in self.sensors.items() if s.is_amount}
        sensors = {name: plain | flows.get(name, {}) for name in self.sensors}
        return self.without_conditions().updated(log=None, feeds=feeds, sensors=sensors)

    def read_log(self, *sources: Source, start: Moment = None, end: Moment = None, sensors: bool = True) -> Log:
        """Read files or DataFrames, using only the rows from `start` to `end`, and only feeds unless `sensors`."""
        return read_rows(sources, self.log, self.controls, self.sensors, (start, end), sensors).between(start, end)

    def flows(self, feed: Mapping[str, float]) -> Array:
        """Each feed's flow in m³/d, from rates in its own unit (per day for an amount). Those not named are zero."""
        with blame(self.source):
            check_names(feed, self.feeds, "feed")
            rates = Phase(days=1, feed=dict(feed)).feed
        return np.array([rates.get(name, 0.0) * entry.to_m3 for name, entry in self.feeds.items()])

    def value(self, name: str) -> float:
        """The value of a parameter, or of buffer, FEED.strength, FEED.level, SENSOR.gain or SENSOR.offset."""
        table, *keys = self._place(name)
        if table == "parameters":
            return self.parameters.get(name, DEFAULTS[name])
        return float(getattr(self.digester if table == "digester" else getattr(self, table)[keys[0]], keys[-1]))

    def with_values(self, values: Mapping[str, float]) -> Self:
        """This plant with other values for names that `value` knows."""
        tables: dict[str, Any] = {}
        for name, value in values.items():
            change: Any = value
            for key in reversed(self._place(name)):
                change = {key: change}
            tables = merge_tables(tables, change)
        return self.updated(**tables)

    def _places(self) -> dict[str, tuple[str, ...]]:
        """The keys that lead to each value that can be estimated."""
        return {
            **{name: ("parameters", name) for name in DEFAULTS},
            "buffer": ("digester", "buffer"),
            **{f"{name}.{key}": ("feeds", name, key) for name in self.feeds for key in ("strength", "level")},
            **{f"{name}.{key}": ("sensors", name, key) for name in self.sensors for key in ("gain", "offset")},
        }

    def _place(self, name: str) -> tuple[str, ...]:
        places = self._places()
        with blame(self.source):
            check_names([name], places, "parameter")
        return places[name]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Plant) and self._content() == other._content()

    def __hash__(self) -> int:
        return hash((self.digester, *self.feeds, *self.sensors))

    def _content(self) -> tuple[Any, ...]:
        return self.model_dump(), list(self.feeds), list(self.sensors)

    @field_validator("feeds", "sensors", mode="before")
    @classmethod
    def _default_to_name(cls, entries: Any, info: ValidationInfo) -> Any:
        if not isinstance(entries, Mapping):
            return entries
        keys = ("column", "measures") if info.field_name == "sensors" else ("column",)

        def filled(name: str, entry: Mapping[str, Any]) -> dict[str, Any]:
            given = {str(key).strip().casefold() for key in entry}
            return {**{key: name for key in keys if key not in given}, **entry}

        return {name: filled(name, entry) if isinstance(entry, Mapping) else entry for name, entry in entries.items()}

    @field_validator("parameters")
    @classmethod
    def _known_parameters(cls, parameters: dict[str, float]) -> dict[str, float]:
        parameters = respell_keys(parameters, DEFAULTS, "parameter")
        if yields := [name for name, value in parameters.items() if name.startswith("Y_") and value >= 1]:
            raise ValueError(f"{yields[0]} is a yield, so it must be below 1")
        return parameters

    @field_validator("learned")
    @classmethod
    def _known_processes(cls, learned: dict[str, Any]) -> dict[str, Any]:
        return respell_keys(learned, PROCESSES, "process")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.feeds:
            raise ValueError("feeds: a plant needs at least one")
        with blame("estimate"):
            check_names([*self.estimate.parameters, *self.estimate.std], [*self.estimable, "kinetics"], "parameter")
        with blame("prior.history"):
            check_names([name for phase in self.prior.history for name in phase.feed], self.feeds, "feed")
        needed = {"prior.state": list(self.prior.state)}
        needed |= {f"learned.{process}": list(term.inputs) for process, term in self.learned.items()}
        for place, names in needed.items():
            if self.titrator is None and (titrated := [name for name in names if name in TITRATOR_OUTPUTS]):
                raise ValueError(f"{place}: {titrated[0]} depends on a titrator's offset, but no sensor measures FOS")
        for name in self.conditions.keys() & self.feeds.keys():
            raise ValueError(f"feeds.{name}: that is the name of a logged condition; choose another")
        for name, entry in (*self.controls.items(), *self.sensors.items()):
            if name.strip().startswith(("=", "+", "-", "@")):
                raise ValueError(f"{name}: a name heads result columns, so it cannot begin like a spreadsheet formula")
            if plain(entry.column) in map(plain, self.log.time):
                raise ValueError(f"{name}: column {entry.column!r} is the log's time")
        return self
