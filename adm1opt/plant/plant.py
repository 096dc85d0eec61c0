"""A plant: its tanks, feeds and sensors, as a plant file describes them."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import tomli_w
from pydantic import model_validator

from adm1opt.adm1da.parameters import DEFAULTS
from adm1opt.arrays import Array, Float
from adm1opt.errors import check_names
from adm1opt.files import StrPath, write_text
from adm1opt.logs.log import Log, read_log_tables
from adm1opt.logs.sheets import Source
from adm1opt.plant.estimable import KeyPath, list_default_unknowns, list_doubted, list_drifts, list_paths
from adm1opt.plant.tables import COMMON_KEYS, RATE_TABLES, STORE_LEVEL, PlantTables
from adm1opt.schema.documents import check_format, lower_keys, merge_tables, prefix_errors, read_toml, respell_keys
from adm1opt.schema.sections import Phase
from adm1opt.times import Moment

FORMAT = 1


class Plant(PlantTables):
    """All that a plant file says. A plant never changes: `updated` and `with_values` return another.

    Each of the file's tables is an attribute, such as `tanks` or `feeds`. `docs/plant-file.md` explains them.

    Example:
        >>> plant = ao.Plant.load("plant.toml")
        >>> list(plant.sensors)
        ['biogas', 'methane', 'pH', 'TS']
        >>> log = plant.read_log("log.csv")
    """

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
        return {"format": FORMAT, **self.model_dump(exclude_unset=True, exclude_none=True, by_alias=True)}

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
        self._check_estimable(name)
        return self.stated_values[name]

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
            self._check_estimable(name)
            for *path, last in self._paths[name]:
                table = tables
                for key in path:
                    table = table.setdefault(key, {})
                table[last] = value
        return self.updated(**tables)

    def with_tanks(self, changes: Mapping[str, Mapping[str, Any]]) -> Self:
        """Return a copy with some keys of some of `all_tanks` changed."""
        return self.updated(tanks=changes) if self.tanks else self.updated(digester=changes.get("", {}))

    def with_rates(self, changes: Mapping[str, Mapping[str, Any] | None]) -> Self:
        """Return a copy with some keys of some of the `rates` changed."""
        tables = {
            kind: {name: changes[name] for name in getattr(self, kind) if name in changes} for kind in RATE_TABLES
        }
        return self.updated(**{kind: table for kind, table in tables.items() if table})

    def isolate_tank(self, name: str) -> Self:
        """Return one of `all_tanks` as a full `[digester]`, with its parameters and its feeds or else all feeds."""
        tables = self.to_dict()
        tank = tables["tanks"][name] if name else tables["digester"]
        parameters = {**self.parameters, **tank.pop("parameters", {})}
        tank |= self.all_tanks[name].model_dump(include=set(COMMON_KEYS))
        tank |= dict.fromkeys(("to", "logged_level", "initial_fill", "min_fill", "hydrolysis"))
        feeds = {feed: tables["feeds"][feed] | {"into": None} for feed in self.list_feeds(name) or self.feeds}
        kept = {"digester": tank, "parameters": parameters, "learned": tables.get("learned"), "feeds": feeds}
        sensors = {n: s | {"at": None} for n, s in tables.get("sensors", {}).items() if s["measures"] != STORE_LEVEL}
        empty: dict[str, Any] = {
            "digester": {},
            "feeds": {feed: {} for feed in feeds},
            "sensors": {sensor: {} for sensor in sensors},
        }
        return self.from_dict(merge_tables(empty, kept | {"sensors": sensors}), source=self.source)

    def without_conditions(self) -> Self:
        """Return a copy that has no logged temperature, level, content or composition."""
        unset = {"logged_temperature": None}
        plant = self.with_tanks(dict.fromkeys(self.all_tanks, unset | {"logged_level": None}))
        feeds = {name: {"content": None, "composition": None} for name in self.feeds}
        return plant.updated(feeds=feeds, gas_store=self.gas_store and unset)

    def without_default_doubts(self) -> Self:
        """Return a copy in which only the `listed_unknowns` are estimated, and no upset is allowed for."""
        return self.updated(estimate={"parameters": self.listed_unknowns, "upsets": False})

    def with_plain_log(self) -> Self:
        """Return a copy whose log is one table, with a column for each feed and sensor under its name.

        It has no conditions, counters or shares, and a gas volume becomes a mean flow per day.
        """
        unset: dict[str, Any] = dict.fromkeys(("column", "file", "sheet", "period", "stamp", "counter"))
        rates = {name: unset | {"counter": False} if rate.is_amount else unset for name, rate in self.rates.items()}
        sensors = {
            name: unset | {"unit": f"{sensor.unit}/d", "averaged": True} if sensor.is_amount else unset
            for name, sensor in self.sensors.items()
        }
        feeds = {name: {"total": None} for name in self.feeds}
        return self.without_conditions().with_rates(rates).updated(log=None, sensors=sensors, feeds=feeds)

    def flows(self, feed: Mapping[str, float]) -> Float[Array, "rates"]:
        """Convert feeding rates to volume flows.

        Args:
            feed: rates by name, each in its own unit, per day for an amount. A feed that is left out is zero. A stream,
                an engine or a flare that is left out is at its `usual` rate.

        Returns:
            Each of the `rates` in m³/d or, for an engine, in kW.

        Raises:
            InputError: if a name is unknown, or a rate is negative or not finite.
        """
        with prefix_errors(self.source):
            check_names(feed, self.rates, "feed")
            given = dict.fromkeys(self.feeds, 0.0) | Phase(days=1, feed=dict(feed)).feed
        return np.array([given.get(name, rate.usual or 0.0) * rate.to_model for name, rate in self.rates.items()])

    def sensor_scale(self, sensor: str) -> float:
        """Return the factor between a sensor's unit and the model's.

        Args:
            sensor: the sensor's name.

        Returns:
            Its reading per model unit of its quantity, before its `gain` and `offset`.
        """
        return self.sensors[sensor].scale * self.sensors[sensor].gas_correction(self.get_sensor_tank(sensor))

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
    def estimable(self) -> tuple[str, ...]:
        """The names of all values that can be estimated."""
        return tuple(self._paths)

    @cached_property
    def stated_values(self) -> dict[str, float]:
        """Each of those as the plant file states it, or else its default."""

        def look_up(path: KeyPath) -> float:
            found: Any = self
            for key in path[:-1]:
                found = found[key] if isinstance(found, dict) else getattr(found, key)
            return (
                (DEFAULTS | self.parameters | found)[path[-1]] if isinstance(found, dict) else getattr(found, path[-1])
            )

        return {name: look_up(paths[0]) for name, paths in self._paths.items()}

    @property
    def unknowns(self) -> tuple[str, ...]:
        """The values to estimate: the `listed_unknowns` and, without a list, all in which plants differ from files."""
        by_default = list_default_unknowns(self) if self.estimate.parameters is None else ()
        return tuple(dict.fromkeys((*self.listed_unknowns, *by_default)))

    @property
    def listed_unknowns(self) -> tuple[str, ...]:
        """The values that the file itself puts in doubt."""
        return list_doubted(self)

    @property
    def drifts(self) -> dict[str, float]:
        """The σ after one day of each random walk that the file states, by the name of the value that drifts."""
        return list_drifts(self)

    @cached_property
    def _paths(self) -> dict[str, list[KeyPath]]:
        return list_paths(self)

    def _check_estimable(self, name: str) -> None:
        with prefix_errors(self.source):
            check_names([name], self._paths, "parameter")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Plant) and self._content == other._content

    def __hash__(self) -> int:
        return hash((self.digester, *self.tanks, *self.feeds, *self.sensors))

    @property
    def _content(self) -> tuple[Any, ...]:
        """What equal plants have in common. The order of their entries counts, and the file's name does not."""
        return self.model_dump(), list(self.tanks), list(self.rates), list(self.sensors)

    @model_validator(mode="after")
    def _check_estimate(self) -> Self:
        with prefix_errors("estimate"):
            named = [*(self.estimate.parameters or ()), *self.estimate.std]
            check_names(named, [*self.estimable, "kinetics"], "parameter")
        return self
