"""A plant: its digester, feeds and sensors, as a plant file describes them."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import tomli_w
from pydantic import Field, ValidationInfo, field_validator, model_validator

from adm1opt.adm1da.feedstock import degradable_content
from adm1opt.adm1da.parameters import DEFAULTS, KINETICS
from adm1opt.adm1da.processes import PROCESSES
from adm1opt.adm1da.quantities import QUANTITIES
from adm1opt.adm1da.species import TITRATOR_OUTPUTS
from adm1opt.arrays import Array, Float
from adm1opt.errors import check_names
from adm1opt.files import StrPath, write_text
from adm1opt.logs.log import Log, read_log_tables
from adm1opt.logs.sheets import Source
from adm1opt.schema.columns import LogFormat, normalise_name
from adm1opt.schema.conditions import TEMPERATURE, Condition
from adm1opt.schema.documents import (
    Positive,
    Section,
    check_format,
    lower_keys,
    merge_tables,
    prefix_errors,
    read_toml,
    respell_keys,
)
from adm1opt.schema.sections import DigesterSection, EstimateSection, Feed, LearnedTerm, Phase, PriorSection, Sensor
from adm1opt.times import Moment

FORMAT = 1
# The values of the tank that can be estimated, each with its key in `[digester]`.
_TANK_KEYS = {
    **{name: name for name in ("buffer", "inerts", "ammonia_tolerance")},
    **{"working_volume": "liquid_volume_m3", "working_temperature": "temperature_c"},
}
_FEED_KEYS = ("strength", "nitrogen", "speed")


class Plant(Section):
    """All that a plant file says. A plant never changes: `updated` and `with_values` return another.

    `docs/plant-file.md` explains the keys of each table.

    Attributes:
        digester: the tank's volumes, temperature and conventions.
        parameters: the model's parameters that differ from their defaults, as their values at 35 °C.
        learned: learned factors on the rates of processes, by process.
        feeds: each feed's substrate, unit and column, by name.
        sensors: each sensor's quantity, unit, error and column, by name.
        log: how the log's files are to be read.
        estimate: what to estimate besides the states.
        prior: what is known about the digester before the log.

    Example:
        >>> plant = ao.Plant.load("plant.toml")
        >>> list(plant.sensors)
        ['biogas', 'methane', 'pH', 'TS']
        >>> log = plant.read_log("log.csv")
    """

    digester: DigesterSection
    parameters: dict[str, Positive] = Field(default_factory=dict)
    learned: dict[str, LearnedTerm] = Field(default_factory=dict)
    feeds: dict[str, Feed]
    sensors: dict[str, Sensor] = Field(default_factory=dict)
    log: LogFormat = Field(default_factory=LogFormat)
    estimate: EstimateSection = Field(default_factory=EstimateSection)
    prior: PriorSection = Field(default_factory=PriorSection)
    _source: str = "plant"

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read a plant file.

        Args:
            path: the TOML file. Substrate files are looked for beside it.

        Returns:
            The plant.

        Raises:
            InputError: if the file cannot be read, or a key or value in it is wrong.
        """
        return cls.from_dict(read_toml(Path(path)), Path(path).parent, source=str(path))

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], folder: StrPath = ".", *, source: str = "plant") -> Self:
        """Make a plant from nested dictionaries that are shaped like a plant file.

        Args:
            data: the tables, by name.
            folder: where substrate files are looked for.
            source: what messages call the plant.

        Returns:
            The plant.

        Raises:
            InputError: if a key or value is wrong.

        Example:
            >>> digester = {"liquid_volume_m3": 2500, "gas_volume_m3": 400, "temperature_c": 38}
            >>> feeds = {"slurry": {"substrate": "cattle_manure", "unit": "m3/d"}}
            >>> ao.Plant.from_dict({"digester": digester, "feeds": feeds, "sensors": {"pH": {}}}).sensors["pH"].std
            0.05
        """
        with prefix_errors(source):
            # The format comes first, since a newer one may have keys that are unknown here.
            check_format(lower_keys(data).get("format", FORMAT), FORMAT)
            tables = respell_keys(data, ["format", *cls.model_fields], "key")
            tables.pop("format", None)
            plant = cls.model_validate(tables, context=folder)
        plant._source = source
        return plant

    def to_dict(self) -> dict[str, Any]:
        """Convert the plant to the nested dictionaries that `from_dict` reads.

        Returns:
            The keys that were stated, with the figures of substrate files written out.
        """
        return {"format": FORMAT, **self.model_dump(exclude_unset=True, exclude_none=True)}

    def save(self, path: StrPath) -> None:
        """Write a plant file that needs no other file.

        Args:
            path: the TOML file to write.

        Raises:
            OSError: if it cannot be written.
        """
        write_text(tomli_w.dumps(self.to_dict()), path)

    def read_log(self, *sources: Source, start: Moment = None, end: Moment = None, sensors: bool = True) -> Log:
        """Read this plant's columns from one or more tables, and merge them by time, as `docs/logs.md` describes.

        Args:
            sources: CSV, Excel or Parquet files, or DataFrames.
            start, end: ISO 8601 times, both included. Rows outside them are not used at all.
            sensors: whether to read the sensors' columns as well as the feeds'.

        Returns:
            The feed and the readings, with notes on whatever was left out or had to be interpreted.

        Raises:
            InputError: if a table cannot be read, lacks a column or is ambiguous. The message names the place and,
                if there is one, the key that settles it.

        Example:
            >>> len(plant.read_log("log.csv", sensors=False).readings)
            0
        """
        return read_log_tables(sources, self.log, self.controls, self.sensors, (start, end), sensors).to_log(start, end)

    def updated(self, **tables: Any) -> Self:
        """Return a copy with some keys changed.

        Args:
            tables: nested dictionaries that are merged into the plant file's tables. None removes a key.

        Returns:
            The changed plant. Defaults that depend on a changed key follow it.

        Raises:
            InputError: if a key or value is wrong.

        Example:
            >>> warmer = plant.updated(digester={"temperature_c": 42}, sensors={"pH": None})
            >>> warmer.digester.temperature_c, "pH" in warmer.sensors
            (42.0, False)
        """
        return self.from_dict(merge_tables(self.to_dict(), tables), Path(self.source).parent, source=self.source)

    def value(self, name: str) -> float:
        """Look up a value that can be estimated.

        Args:
            name: one of `estimable`, such as "k_m_ac", "buffer", "FEED.strength" or "SENSOR.offset".

        Returns:
            The value that the plant file states, or else the default, in the plant file's unit.

        Raises:
            InputError: if the name is unknown.
        """
        match self._find_keys(name):
            case ["parameters", _]:
                return self.parameters.get(name, DEFAULTS[name])
            case [table, entry, key]:
                return getattr(getattr(self, table)[entry], key)
        return getattr(self.digester, _TANK_KEYS[name])

    def with_values(self, values: Mapping[str, float]) -> Self:
        """Return a copy with other values for some of what can be estimated.

        Args:
            values: the new values, by the names that `value` takes and in the plant file's units.

        Returns:
            The changed plant.

        Raises:
            InputError: if a name is unknown, or a value is out of range.

        Example:
            >>> plant.with_values({"k_m_ac": 6.5, "maize.strength": 0.9}).value("maize.strength")
            0.9
        """
        tables: dict[str, Any] = {}
        for name, value in values.items():
            *path, last = self._find_keys(name)
            table = tables
            for key in path:
                table = table.setdefault(key, {})
            table[last] = value
        return self.updated(**tables)

    def without_conditions(self) -> Self:
        """Return a copy that has no logged temperature and no logged contents."""
        feeds = {name: {"content": None} for name in self.feeds}
        return self.updated(digester={"logged_temperature": None}, feeds=feeds)

    def without_default_doubts(self) -> Self:
        """Return a copy in which only the `listed_unknowns` are estimated, and no upset is allowed for."""
        return self.updated(estimate={"parameters": self.listed_unknowns, "upsets": False})

    def with_plain_log(self) -> Self:
        """Return a copy whose log is one table, with a column for each feed and sensor under its name.

        It has no conditions and no counters, and a gas volume becomes a mean flow per day.
        """
        unset: dict[str, Any] = dict.fromkeys(("column", "file", "sheet", "period", "stamp", "counter"))
        feeds = {name: unset | {"counter": False} if feed.is_amount else unset for name, feed in self.feeds.items()}
        sensors = {
            name: unset | {"unit": f"{sensor.unit}/d", "averaged": True} if sensor.is_amount else unset
            for name, sensor in self.sensors.items()
        }
        return self.without_conditions().updated(log=None, feeds=feeds, sensors=sensors)

    def flows(self, feed: Mapping[str, float]) -> Float[Array, "feeds"]:
        """Convert feeding rates to volume flows.

        Args:
            feed: rates by feed, each in that feed's unit, per day for an amount. A feed that is left out is zero.

        Returns:
            Each feed's flow in m³/d.

        Raises:
            InputError: if a feed is unknown, or a rate is negative or not finite.
        """
        with prefix_errors(self.source):
            check_names(feed, self.feeds, "feed")
            rates = Phase(days=1, feed=dict(feed)).feed
        return np.array([rates.get(name, 0.0) * entry.to_m3 for name, entry in self.feeds.items()])

    def sensor_scale(self, sensor: str) -> float:
        """Return the factor between a sensor's unit and the model's.

        Args:
            sensor: the sensor's name.

        Returns:
            Its reading per model unit of its quantity, before its `gain` and `offset`.
        """
        return self.sensors[sensor].scale * self.sensors[sensor].gas_correction(self.digester)

    def to_quantity(self, sensor: str, read: Float[Array, "..."]) -> Float[Array, "..."]:
        """Convert a sensor's readings to the quantity that it measures.

        Args:
            sensor: the sensor's name.
            read: its readings, in its unit.

        Returns:
            The quantity in the model's unit, with the sensor's `gain` and `offset` undone.
        """
        return (read - self.sensors[sensor].offset) / (self.sensor_scale(sensor) * self.sensors[sensor].gain)

    @property
    def source(self) -> str:
        """The file's name, for messages."""
        return self._source

    @cached_property
    def conditions(self) -> dict[str, Condition]:
        """The logged contents, as "FEED.content", and the logged "temperature"."""
        conditions = {
            f"{name}.content": feed.content.to_condition(feed.contents)
            for name, feed in self.feeds.items()
            if feed.content
        }
        if temperature := self.digester.logged_temperature:
            conditions[TEMPERATURE] = temperature.to_condition(self.digester.temperature_c)
        return conditions

    @cached_property
    def controls(self) -> dict[str, Feed | Condition]:
        """The digester's inputs: the feeds, and then the conditions."""
        return {**self.feeds, **self.conditions}

    @property
    def estimable(self) -> tuple[str, ...]:
        """The names of all values that can be estimated."""
        return tuple(self._key_paths)

    @property
    def unknowns(self) -> tuple[str, ...]:
        """The values to estimate: the `listed_unknowns` and, without a list, all in which plants differ from files."""
        by_default = self._default_unknowns if self.estimate.parameters is None else ()
        return tuple(dict.fromkeys((*self.listed_unknowns, *by_default)))

    @property
    def listed_unknowns(self) -> tuple[str, ...]:
        """The values that the file itself puts in doubt.

        They are those that it lists or else the kinetics, those that drift, the levels of unlogged feeds, and the
        offsets of titrators.
        """
        listed = KINETICS if self.estimate.parameters is None else self.estimate.parameters
        levels = (f"{name}.level" for name, feed in self.feeds.items() if not feed.logged)
        offsets = (f"{name}.offset" for name, sensor in self.sensors.items() if sensor.measures in TITRATOR_OUTPUTS)
        return tuple(dict.fromkeys((*listed, *levels, *self.drifts, *offsets)))

    @property
    def drifts(self) -> dict[str, float]:
        """The σ after one day of each random walk that the file states, by the name of the value that drifts."""
        drifts = {f"{name}.strength": feed.drift for name, feed in self.feeds.items()}
        drifts["buffer"] = self.digester.buffer_drift
        return {name: drift for name, drift in drifts.items() if drift}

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
    def quantities(self) -> tuple[str, ...]:
        """The measurable quantities that its model works out. Some are worked out only where a sensor needs them."""
        measured = {sensor.measures for sensor in self.sensors.values()}
        absent = {name for name, quantity in QUANTITIES.items() if quantity.formula} - measured
        absent.update(() if self.titrator else TITRATOR_OUTPUTS)
        return tuple(name for name in QUANTITIES if name not in absent)

    @property
    def _default_unknowns(self) -> list[str]:
        """The tank's values, those of each feed that is no additive, and each sensor's calibration."""
        tank = [name for name in _TANK_KEYS if name != "working_temperature" or TEMPERATURE not in self.conditions]
        substrates = [name for name, feed in self.feeds.items() if degradable_content(feed.inlet)]
        calibrations = [
            f"{name}.{'gain' if sensor.rel_std or QUANTITIES[sensor.measures].wet_chemistry else 'offset'}"
            for name, sensor in self.sensors.items()
            if sensor.measures not in TITRATOR_OUTPUTS
        ]
        return [*tank, *(f"{name}.{key}" for name in substrates for key in _FEED_KEYS), *calibrations]

    @property
    def _key_paths(self) -> dict[str, tuple[str, ...]]:
        """The keys that lead through the plant file to each value that can be estimated."""
        return {
            **{name: ("parameters", name) for name in DEFAULTS},
            **{name: ("digester", key) for name, key in _TANK_KEYS.items()},
            **{f"{name}.{key}": ("feeds", name, key) for name in self.feeds for key in (*_FEED_KEYS, "level")},
            **{f"{name}.{key}": ("sensors", name, key) for name in self.sensors for key in ("gain", "offset")},
        }

    def _find_keys(self, name: str) -> tuple[str, ...]:
        paths = self._key_paths
        with prefix_errors(self.source):
            check_names([name], paths, "parameter")
        return paths[name]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Plant) and self._content == other._content

    def __hash__(self) -> int:
        return hash((self.digester, *self.feeds, *self.sensors))

    @property
    def _content(self) -> tuple[Any, ...]:
        """What equal plants have in common. The order of feeds and sensors counts, and the file's name does not."""
        return self.model_dump(), list(self.feeds), list(self.sensors)

    @field_validator("feeds", "sensors", mode="before")
    @classmethod
    def _default_to_name(cls, entries: Any, info: ValidationInfo) -> Any:
        """Take an entry's name for its `column`, and a sensor's for what it `measures`, unless those are stated."""
        if not isinstance(entries, Mapping):
            return entries
        keys = ("column", "measures") if info.field_name == "sensors" else ("column",)

        def complete(name: str, entry: Any) -> Any:
            if not isinstance(entry, Mapping):
                return entry
            return {key: name for key in keys if key not in lower_keys(entry)} | dict(entry)

        return {name: complete(name, entry) for name, entry in entries.items()}

    @field_validator("parameters")
    @classmethod
    def _check_parameters(cls, parameters: dict[str, float]) -> dict[str, float]:
        parameters = respell_keys(parameters, DEFAULTS, "parameter")
        if yields := [name for name, value in parameters.items() if name.startswith("Y_") and value >= 1]:
            raise ValueError(f"{yields[0]} is a yield, so it must be below 1")
        return parameters

    @field_validator("learned")
    @classmethod
    def _respell_processes(cls, learned: dict[str, Any]) -> dict[str, Any]:
        return respell_keys(learned, PROCESSES, "process")

    @model_validator(mode="after")
    def _check_across_tables(self) -> Self:
        if not self.feeds:
            raise ValueError("feeds: a plant needs at least one")
        with prefix_errors("estimate"):
            named = [*(self.estimate.parameters or ()), *self.estimate.std]
            check_names(named, [*self.estimable, "kinetics"], "parameter")
        with prefix_errors("prior.history"):
            check_names([name for phase in self.prior.history for name in phase.feed], self.feeds, "feed")
        quantities = [("prior.state", name) for name in self.prior.state]
        quantities += [(f"learned.{process}", name) for process, term in self.learned.items() for name in term.inputs]
        for table, name in quantities:
            if name in TITRATOR_OUTPUTS and self.titrator is None:
                raise ValueError(f"{table}: {name} depends on a titrator's offset, but no sensor measures FOS")
            if name not in self.quantities:
                raise ValueError(f"{table}: {name} is worked out only for a plant that has a sensor for it")
        if clashes := self.conditions.keys() & self.feeds.keys():
            raise ValueError(f"feeds.{min(clashes)}: that is the name of a logged condition; choose another")
        for name, entry in (*self.controls.items(), *self.sensors.items()):
            if name.strip().startswith(("=", "+", "-", "@")):
                raise ValueError(f"{name}: a name heads result columns, so it cannot begin like a spreadsheet formula")
            if normalise_name(entry.column) in map(normalise_name, self.log.time):
                raise ValueError(f"{name}: column {entry.column!r} is the log's time")
        return self
