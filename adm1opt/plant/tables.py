"""A plant file's tables taken together: how they refer to each other, and what follows from that."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from adm1opt.adm1da.processes import PROCESSES
from adm1opt.adm1da.quantities import QUANTITIES
from adm1opt.adm1da.species import GAS_FLOWS, TITRATOR_OUTPUTS
from adm1opt.dae.names import get_local_name, get_unit_name, qualify
from adm1opt.errors import InputError, check_names
from adm1opt.plant.topology import Pump, Topology
from adm1opt.schema.columns import LogFormat, normalise_name
from adm1opt.schema.conditions import FILL, STORE_TEMPERATURE, TEMPERATURE, Condition
from adm1opt.schema.documents import Section, lower_keys, prefix_errors, respell, respell_keys
from adm1opt.schema.equipment import Engine, Flare, GasStore, Stream
from adm1opt.schema.sections import (
    DigesterSection,
    EstimateSection,
    Feed,
    LearnedTerm,
    Parameters,
    PriorSection,
    RateSection,
    Sensor,
    Tank,
)

MAX_TANKS = 8
DIGESTER = "digester"  # What other tables call the tank of a `[digester]` table.
OUTSIDE = "outside"  # Where a stream goes that leaves the plant.
STORE_LEVEL = "store_level"
_GAS_SHARES = ("CH4", "CO2")
PLANT_QUANTITIES = (STORE_LEVEL, *GAS_FLOWS, *_GAS_SHARES)  # A sensor of these needs no tank.
COMMON_KEYS = ("convention", "gas_reference_c", "ash")  # All tanks of a plant have the same.
RATE_TABLES = ("feeds", "streams", "engines", "flares")


class PlantTables(Section):
    """The tables of a plant file. `docs/plant-file.md` explains their keys.

    Attributes:
        digester: the volumes, temperature and conventions of a plant's only tank.
        tanks: in its place, several tanks by name.
        parameters: the model's parameters that differ from their defaults, as their values at 35 °C.
        learned: learned factors on the rates of processes, by process.
        feeds: each feed's substrate, unit and column, by name.
        streams, gas_store, engines, flares: the pumped flows, the store, and what draws gas from it.
        sensors: each sensor's quantity, unit, error and column, by name.
        log: how the log's files are to be read.
        estimate: what to estimate besides the states.
        prior: what is known about the plant before the log.
    """

    digester: DigesterSection | None = None
    tanks: dict[str, Tank] = Field(default_factory=dict)
    parameters: Parameters = Field(default_factory=dict)
    learned: dict[str, LearnedTerm] = Field(default_factory=dict)
    feeds: dict[str, Feed]
    streams: dict[str, Stream] = Field(default_factory=dict)
    gas_store: GasStore | None = None
    engines: dict[str, Engine] = Field(default_factory=dict)
    flares: dict[str, Flare] = Field(default_factory=dict)
    sensors: dict[str, Sensor] = Field(default_factory=dict)
    log: LogFormat = Field(default_factory=LogFormat)
    estimate: EstimateSection = Field(default_factory=EstimateSection)
    prior: PriorSection = Field(default_factory=PriorSection)
    _source: str = "plant"

    @property
    def source(self) -> str:
        """The file's name, for messages."""
        return self._source

    @cached_property
    def topology(self) -> Topology:
        """How the liquid passes through the tanks."""
        overflows = [(name, self._find_target(tank.to, f"tanks.{name}.to")) for name, tank in self.tanks.items()]
        pumps = (
            Pump(name, self.find_tank(s.origin, f"streams.{name}.from"), self._find_target(s.to, f"streams.{name}.to"))
            for name, s in self.streams.items()
        )
        return Topology(tuple(overflows or [("", None)]), tuple(pumps))

    @cached_property
    def all_tanks(self) -> dict[str, DigesterSection]:
        """Every tank, each after those that overflow into it. That of a `[digester]` table has the name ""."""
        return {"": self.digester} if self.digester else {name: self.tanks[name] for name in self.topology.tanks}

    @property
    def first_tank(self) -> DigesterSection:
        """The first of `all_tanks`. Its conventions are those of the whole plant."""
        return next(iter(self.all_tanks.values()))

    @property
    def liquid_volume_m3(self) -> float:
        """The liquid volume of all tanks together."""
        return sum(tank.liquid_volume_m3 for tank in self.all_tanks.values())

    @property
    def is_one_tank(self) -> bool:
        """Whether the plant is a `[digester]` with nothing around it."""
        return not (self.tanks or self.streams or self.gas_store)

    def get_only_tank(self, purpose: str) -> DigesterSection:
        """Return the `[digester]`, for a `purpose` that needs it alone and full. Raise `InputError` if it is not."""
        if not self.is_one_tank or self.varying_tanks:
            raise InputError(
                f"{self.source}: {purpose} is only for one [digester] at a constant level, without streams or a store"
            )
        return self.first_tank

    @cached_property
    def varying_tanks(self) -> set[str]:
        """The tanks whose liquid level can change."""
        stated = {name for name, t in self.all_tanks.items() if t.logged_level or t.initial_fill or t.min_fill}
        return self.topology.find_varying(stated)

    @cached_property
    def feed_tanks(self) -> dict[str, str]:
        """The tank that each feed goes into."""
        return {name: self.find_tank(feed.into, f"feeds.{name}.into") for name, feed in self.feeds.items()}

    def list_feeds(self, tank: str) -> list[str]:
        """Return the feeds that go into a tank."""
        return [name for name, into in self.feed_tanks.items() if into == tank]

    @cached_property
    def sensor_outputs(self) -> dict[str, str]:
        """The output of the plant's model that each sensor reads."""
        return {name: self._find_output(sensor, f"sensors.{name}") for name, sensor in self.sensors.items()}

    def get_sensor_tank(self, sensor: str) -> DigesterSection:
        """Return the tank that a sensor is at or, for one of the whole plant, the first."""
        return self.all_tanks.get(get_unit_name(self.sensor_outputs[sensor]), self.first_tank)

    @cached_property
    def rates(self) -> dict[str, RateSection]:
        """All that is logged as a feed is: the feeds, and then the streams, the engines and the flares."""
        return {name: entry for table in RATE_TABLES for name, entry in getattr(self, table).items()}

    @cached_property
    def conditions(self) -> dict[str, Condition]:
        """The logged values that hold, such as "FEED.content", "FEED.protein", "temperature" and "fill"."""
        conditions = {f"{name}.{key}": c for name, feed in self.feeds.items() for key, c in feed.conditions.items()}
        for name, tank in self.all_tanks.items():
            if temperature := tank.logged_temperature:
                conditions[qualify(name, TEMPERATURE)] = temperature.to_condition(tank.temperature_c)
            if level := tank.logged_level:
                conditions[qualify(name, FILL)] = level.to_condition(tank.liquid_volume_m3, tank.initial_fill)
        if (store := self.gas_store) and store.logged_temperature:
            conditions[STORE_TEMPERATURE] = store.logged_temperature.to_condition(store.temperature_c, is_gas=True)
        return conditions

    @cached_property
    def controls(self) -> dict[str, RateSection | Condition]:
        """The plant's inputs: the rates, and then the conditions."""
        return {**self.rates, **self.conditions}

    @cached_property
    def titrators(self) -> dict[str, str]:
        """For each tank that is titrated, the sensor whose offset is part of its `FOS` and `FOS_TAC_titrated`.

        That is the first that measures FOS or, without one, the first that measures the titrated ratio.
        """
        outputs = self.sensor_outputs.items()
        found = [
            (get_unit_name(o), name) for kind in TITRATOR_OUTPUTS for name, o in outputs if get_local_name(o) == kind
        ]
        return dict(reversed(found))

    @cached_property
    def alarms(self) -> dict[str, str]:
        """For each tank that should not be sour, the FOS/TAC that alarms are about: its titrator's, or the true one."""
        return {
            name: qualify(name, "FOS_TAC_titrated" if name in self.titrators else "FOS_TAC")
            for name, tank in self.all_tanks.items()
            if not tank.hydrolysis
        }

    def list_quantities(self, tank: str) -> tuple[str, ...]:
        """Return the measurable quantities of a tank. Some are worked out only where a sensor needs them."""
        measured = {sensor.measures for sensor in self.sensors.values()}
        absent = {name for name, quantity in QUANTITIES.items() if quantity.formula} - measured
        absent.update([STORE_LEVEL], () if tank in self.titrators else TITRATOR_OUTPUTS)
        return tuple(name for name in QUANTITIES if name not in absent)

    def find_tank(self, name: str | None, key: str) -> str:
        """Return the tank that a key names, in any letter case. Where there is only one, the key may be left out."""
        names = list(self.tanks or [DIGESTER])
        if name is None and len(names) > 1:
            raise ValueError(f"{key} is missing; with several tanks it must name one of {', '.join(names)}")
        with prefix_errors(key):
            found = names[0] if name is None else respell(name, names, "tank")
        return found if self.tanks else ""

    def _find_target(self, name: str | None, key: str) -> str | None:
        return None if name is None or name.strip().casefold() == OUTSIDE else self.find_tank(name, key)

    def _find_output(self, sensor: Sensor, key: str) -> str:
        quantity = sensor.measures
        if quantity == STORE_LEVEL and (sensor.at or not self.gas_store):
            cause = "the gas store is in no tank, so leave out `at`" if sensor.at else "the plant has no [gas_store]"
            raise ValueError(f"{key}: measures {STORE_LEVEL}, but {cause}")
        if sensor.at or quantity not in PLANT_QUANTITIES:
            return qualify(self.find_tank(sensor.at, f"{key}.at"), quantity)
        return f"store_{quantity}" if quantity in _GAS_SHARES and self.gas_store else quantity

    @field_validator(*RATE_TABLES, "sensors", mode="before")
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

    @field_validator("learned")
    @classmethod
    def _respell_processes(cls, learned: dict[str, Any]) -> dict[str, Any]:
        return respell_keys(learned, PROCESSES, "process")

    @model_validator(mode="after")
    def _check_across_tables(self) -> Self:
        self._check_tanks()
        self._check_names()
        if not self.feeds:
            raise ValueError("feeds: a plant needs at least one")
        for pump in self.topology.pumps:
            if pump.source == pump.target and not self.streams[pump.name].solids_removed:
                tank = pump.source or DIGESTER
                raise ValueError(f"streams.{pump.name}: goes from {tank} to itself, so it would change nothing")
        reached = self.topology.find_reached(set(self.feed_tanks.values()))
        if idle := [name for name in self.all_tanks if name not in reached]:
            raise ValueError(f"tanks.{idle[0]}: no feed reaches it; name it in a feed's `into`, or in a `to`")
        if not self.alarms:
            raise ValueError("a hydrolysis tank needs a digester after it")
        if (self.engines or self.flares) and not self.gas_store:
            raise ValueError(
                "gas_store is missing: engines and flares draw from one. State it even if its level is not logged"
            )
        if self.gas_store and not (self.engines or self.flares):
            raise ValueError("gas_store: nothing draws from it; add [engines.NAME], or [flares.NAME] for metered gas")
        self._check_quantities()
        return self

    def _check_tanks(self) -> None:
        """Check the tanks' number, and give each the keys that hold for all."""
        if bool(self.digester) == bool(self.tanks):
            raise ValueError(
                "has both [digester] and [tanks]; use one of them" if self.tanks else "digester is missing"
            )
        if len(self.tanks) > MAX_TANKS:
            raise ValueError(f"tanks: has {len(self.tanks)}, and the limit is {MAX_TANKS}")
        for key in COMMON_KEYS:
            stated = {getattr(tank, key): name for name, tank in self.tanks.items() if key in tank.model_fields_set}
            if len(stated) > 1:
                raise ValueError(f"tanks: {' and '.join(stated.values())} differ in {key}, which holds for all tanks")
            for tank in self.tanks.values() if stated else ():
                tank._default(**{key: next(iter(stated))})

    def _check_names(self) -> None:
        """Check that names can head result columns, and that those which share a namespace differ."""
        for name in self.tanks:
            if "." in name or name != name.strip() or name.casefold() in ("", OUTSIDE):
                raise ValueError(f"tanks: {name!r} cannot name a tank, since result columns are called TANK.NAME")
        tables: dict[str, str] = {}
        for table in ("tanks", *RATE_TABLES):
            for name in getattr(self, table):
                if tables.setdefault(name, table) != table:
                    raise ValueError(f"{table}.{name}: that is also the name of one of the {tables[name]}")
                if name in self.conditions:
                    raise ValueError(f"{table}.{name}: that is the name of a logged condition; choose another")
        for name in (*self.tanks, *self.controls, *self.sensors):
            if name.strip().startswith(("=", "+", "-", "@")):
                raise ValueError(f"{name}: a name heads result columns, so it cannot begin like a spreadsheet formula")
        for name, entry in (*self.controls.items(), *self.sensors.items()):
            if normalise_name(entry.column) in map(normalise_name, self.log.time):
                raise ValueError(f"{name}: column {entry.column!r} is the log's time")

    def _check_quantities(self) -> None:
        """Check that the prior and the learned terms name only what the plant's model works out."""
        if self.prior.inoculum and self.prior.history:
            raise ValueError("prior: a plant that starts from an inoculum has no history")
        with prefix_errors("prior.history"):
            check_names([name for phase in self.prior.history for name in phase.feed], self.rates, "feed")
        named = [("prior.state", name) for name in self.prior.state if name != STORE_LEVEL or not self.gas_store]
        for process, term in self.learned.items():
            named += [(f"learned.{process}", qualify(tank, name)) for name in term.inputs for tank in self.all_tanks]
        for table, name in named:
            tank, quantity = get_unit_name(name), get_local_name(name)
            if tank not in self.all_tanks:
                meant = next((t for t in self.all_tanks if t.casefold() == tank.casefold()), self.topology.tanks[0])
                raise ValueError(f"{table}: {name} should be written as {qualify(meant, quantity)}")
            if quantity in TITRATOR_OUTPUTS and tank not in self.titrators:
                raise ValueError(f"{table}: {name} depends on a titrator's offset, but no sensor measures FOS")
            if quantity not in self.list_quantities(tank):
                raise ValueError(f"{table}: {name} is worked out only for a plant that has a sensor for it")
