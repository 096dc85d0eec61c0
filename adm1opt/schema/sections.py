"""The tables of a plant file. `docs/plant-file.md` explains each key."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, fields
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    field_validator,
    model_validator,
)

from adm1opt.adm1da.feedstock import AMMONIA, SHARES_OF_SOLIDS
from adm1opt.adm1da.gas import NORMAL_BAR, vapour_pressure
from adm1opt.adm1da.parameters import DEFAULTS, KINETICS, ZERO_CELSIUS
from adm1opt.adm1da.quantities import QUANTITIES
from adm1opt.adm1da.species import GAS_FLOWS
from adm1opt.dae.equations import NUMPY
from adm1opt.dae.names import get_local_name
from adm1opt.dae.terms import Term
from adm1opt.errors import check_names
from adm1opt.schema import substrates, units
from adm1opt.schema.columns import MIN_REL_STD, Column, ColumnSection, normalise_name
from adm1opt.schema.composition import COMPONENTS, Component
from adm1opt.schema.conditions import LEAST_FILL, Condition, Content, Level, Temperature
from adm1opt.schema.documents import (
    Duration,
    NonNegative,
    Number,
    Positive,
    RelativeError,
    Section,
    Texts,
    lower_keys,
    prefix_errors,
    respell,
    respell_keys,
)

DIGESTATE_DENSITY = 1000.0  # kg/m³, as the model takes it

# The context of the validation is the folder in which substrate files are looked for.
Substrate = Annotated[
    str | substrates.Analysis,
    PlainValidator(lambda entry, info: substrates.resolve(entry, Path(info.context or "."))),
    PlainSerializer(substrates.to_entry),
]
Fill = Annotated[Number, Field(ge=LEAST_FILL, le=1)]


def _check_parameters(parameters: dict[str, float]) -> dict[str, float]:
    parameters = respell_keys(parameters, DEFAULTS, "parameter")
    if yields := [name for name, value in parameters.items() if name.startswith("Y_") and value >= 1]:
        raise ValueError(f"{yields[0]} is a yield, so it must be below 1")
    return parameters


Parameters = Annotated[dict[str, Positive], AfterValidator(_check_parameters)]


class DigesterSection(Section):
    """The `[digester]` table: the tank, and the conventions that its figures follow."""

    liquid_volume_m3: Annotated[Number, Field(ge=1e-6, le=1e6)]
    gas_volume_m3: Annotated[Number, Field(ge=1e-6, le=1e6)]
    temperature_c: Annotated[Number, Field(ge=5, le=70)]
    pressure_bar: Annotated[Number, Field(ge=0.5, le=10)] | None = None
    gas_reference_c: Annotated[Number, Field(ge=0, le=70)] = 0.0
    convention: Literal["conservative", "pyadm1ode"] = "conservative"
    logged_temperature: Temperature | None = None
    ash: Literal["fixed", "feeds"] = "fixed"
    buffer: Number = 0.0
    buffer_drift: NonNegative = 0.0
    ammonia_tolerance: Positive = 1.0
    inerts: Positive = 1.0
    feed_carbon: Annotated[Number, Field(ge=-1, le=1)] = 0.0
    logged_level: Level | None = None
    initial_fill: Fill | None = None
    min_fill: Fill | None = None
    hydrolysis: bool = False

    @model_validator(mode="after")
    def _check_level(self) -> Self:
        if self.logged_level:
            with prefix_errors("logged_level"):
                self.logged_level.to_condition(self.liquid_volume_m3, 1.0)
        return self


class Tank(DigesterSection):
    """A `[tanks.NAME]` table. It adds the tank that takes its overflow, and the parameters that it does not share."""

    to: str | None = None
    parameters: Parameters = Field(default_factory=dict)


class SeriesSection(ColumnSection):
    """The keys that feeds and sensors share, which say what a row of their column means."""

    period: Duration | None = None
    stamp: Literal["start", "end"] = "start"
    counter: bool | None = None


class RateSection(SeriesSection):
    """The keys of whatever is logged as a feed is: as a rate, or as amounts."""

    unit: str
    rel_std: RelativeError = 0.05
    usual: NonNegative | None = None
    gaps: bool | None = None
    blank: Literal["zero", "hold", "unknown"] | None = None
    logged: bool = True
    level: Positive = 1.0

    @cached_property
    def source(self) -> Column:
        """The column to read from a log."""
        return self._own_source

    @property
    def _own_source(self) -> Column:
        return self._to_column(self.unit, rel_std=max(self.rel_std, MIN_REL_STD), adds_up=self.is_amount)

    @property
    def to_model(self) -> float:
        """The multiplier from a logged rate to the model's unit, such as m³/d, or from an amount to that times days."""
        return self._conversion[0]

    @property
    def is_amount(self) -> bool:
        """Whether the log has amounts, and not rates."""
        return self._conversion[1]

    @cached_property
    def _conversion(self) -> tuple[float, bool]:
        raise NotImplementedError

    @model_validator(mode="after")
    def _check_rate(self) -> Self:
        if self.is_amount:  # this refuses an unsuitable unit
            if self.blank == "hold":
                raise ValueError(f'blank = "hold" is for a rate, such as t/d, not for an amount in {self.unit}')
        elif self.counter:
            raise ValueError(f"a counter counts an amount, such as t, m3 or kWh, not {self.unit}")
        if self.counter:
            self._default(stamp="end")
        if not (self.logged or self.usual):
            raise ValueError("what is not logged needs `usual`, a guess of its rate")
        return self


class Feed(RateSection):
    """A `[feeds.NAME]` table: a substrate, and how its feeding is logged."""

    substrate: Substrate
    into: str | None = None
    strength: Positive = 1.0
    nitrogen: Positive = 1.0
    speed: Number = 0.0
    drift: NonNegative = 0.0
    content: Content | None = None
    composition: dict[str, Component] = Field(default_factory=dict)
    total: str | None = None

    @cached_property
    def source(self) -> Column:
        """The column to read from a log. With a `total`, it has this feed's share of that."""
        return self._to_column("%", rel_std=MIN_REL_STD) if self.total else self._own_source

    @property
    def total_source(self) -> Column | None:
        """The column of the total, if the feed is logged as a share of one."""
        return self._own_source._replace(heading=self.total) if self.total else None

    @cached_property
    def conditions(self) -> dict[str, Condition]:
        """Its logged `content`, and the logged parts of its composition."""
        conditions = {}
        if self.content:
            with prefix_errors("content"):
                conditions["content"] = self.content.to_condition(self.contents)
        for name, component in self.composition.items():
            with prefix_errors(f"composition.{name}"):
                conditions[name] = component.to_condition(name, self.analysis, self.density)
        return conditions

    @cached_property
    def analysis(self) -> substrates.Analysis:
        """The substrate's analysis."""
        return substrates.get_analysis(self.substrate)

    @cached_property
    def contents(self) -> substrates.Contents:
        """What a cubic metre of the substrate holds."""
        return substrates.compute_contents(self.analysis)

    @property
    def inlet(self) -> Mapping[str, float]:
        """The concentration of each liquid state, before `strength` is applied."""
        return self.contents.inlet

    @property
    def density(self) -> float:
        """The substrate's density in kg/m³."""
        return self.contents.density

    @cached_property
    def _conversion(self) -> tuple[float, bool]:
        return units.parse_feed_unit(self.unit, self.density)

    @field_validator("composition", mode="before")
    @classmethod
    def _respell_components(cls, composition: Any) -> Any:
        return respell_keys(composition, COMPONENTS, "component") if isinstance(composition, Mapping) else composition

    @model_validator(mode="after")
    def _check_logged(self) -> Self:
        logged = self.conditions.keys()
        if self.content and self.content.measures != "TS" and logged & SHARES_OF_SOLIDS:
            raise ValueError("composition has shares of the total solids, so content must measure TS")
        if {AMMONIA, "S_IN"} <= logged:
            raise ValueError(f"composition has both {AMMONIA} and S_IN, which are the same")
        if self.total and (
            self.counter or not self.logged or normalise_name(self.total) == normalise_name(self.column)
        ):
            raise ValueError("a share of a total needs a column of its own, and that total cannot be a counter")
        return self


class Sensor(SeriesSection):
    """A `[sensors.NAME]` table. `std`, `offset` and `wander` are in its `unit`; for a gas volume, in that per day."""

    measures: str
    at: str | None = None
    unit: str = ""
    std: NonNegative = 0.0
    rel_std: RelativeError = 0.0
    averaged: bool = False
    gain: Positive = 1.0
    offset: Number = 0.0
    wander: NonNegative = 0.0
    memory: Duration = timedelta(days=5)
    wet: bool = False
    reference_c: Annotated[Number, Field(ge=-30, le=80)] | None = None
    reference_bar: Annotated[Number, Field(ge=0.5, le=20)] = NORMAL_BAR

    @cached_property
    def source(self) -> Column:
        """The column to read from a log."""
        return self._to_column(self.unit, std=self.std + self.wander, rel_std=self.rel_std, adds_up=self.is_amount)

    @cached_property
    def is_amount(self) -> bool:
        """Whether it gives a volume of gas for each period, and not a flow."""
        is_gas = self.measures in GAS_FLOWS
        # A flow is ruled out first, since m3/d is then recognised without the slow import of pint.
        return (
            is_gas and not units.conversion_factor(self.unit, "m3/d") and bool(units.conversion_factor(self.unit, "m3"))
        )

    @cached_property
    def scale(self) -> float:
        """The reading per model unit of the quantity, if gas is dry and at the digester's reference conditions."""
        model_unit = QUANTITIES[self.measures].unit
        unit = self.unit
        # The kinds of unit that the quantity may be logged in, and what one of each is in the model's unit.
        sizes = {"m3" if self.is_amount else model_unit: 1.0}
        if self.measures in ("TS", "VS"):
            sizes["kg/m3"] = 100 / DIGESTATE_DENSITY
        elif stated_as := QUANTITIES[self.measures].substance:
            substance, sizes["kmol/m3"] = stated_as
            unit = units.strip_substance(unit, substance)
            if "%" not in unit:  # shares of the mass such as g/kg and ppm are allowed, but not % itself
                sizes["%"] = DIGESTATE_DENSITY / 100
        if size := units.find_size(unit, sizes):
            return 1 / size
        raise ValueError(f"unit {self.unit!r} does not suit {self.measures}, which is in {model_unit or 'no unit'}")

    def gas_correction(self, digester: DigesterSection) -> float:
        """Return the factor on `scale` for the temperature, pressure and moisture at which a meter reads.

        Wet gas is saturated at the digester's temperature, or at `reference_c` if that is stated and lower.
        """
        candidates = (self.reference_c, units.reference_celsius(self.unit), digester.gas_reference_c)
        celsius = next(temperature for temperature in candidates if temperature is not None)
        dew_point = digester.temperature_c if self.reference_c is None else min(celsius, digester.temperature_c)
        dry_share = 1 - vapour_pressure(dew_point + ZERO_CELSIUS, NUMPY) / self.reference_bar if self.wet else 1.0
        if self.measures not in GAS_FLOWS:
            return dry_share
        expansion = (celsius + ZERO_CELSIUS) / (digester.gas_reference_c + ZERO_CELSIUS)
        return expansion * NORMAL_BAR / self.reference_bar / (dry_share if self.measures == "Q_gas" else 1)

    @field_validator("measures")
    @classmethod
    def _respell_quantity(cls, name: str) -> str:
        return respell(name, QUANTITIES, "quantity")

    @model_validator(mode="after")
    def _check_and_complete(self) -> Self:
        self._default(unit=QUANTITIES[self.measures].unit)
        std, rel_std = QUANTITIES[self.measures].error
        std *= self.scale  # this refuses an unsuitable unit
        if not self.model_fields_set & {"std", "rel_std"}:
            self._default(std=std, rel_std=rel_std)
        if not (self.std or self.rel_std):
            raise ValueError("no sensor is exact: give a std or rel_std above 0")
        if self.is_amount:
            vars(self)["averaged"] = True
        elif self.counter:
            raise ValueError(f"a counter counts a volume of gas, such as m3, not {self.unit or 'no unit'}")
        if self.counter:
            self._default(stamp="end")
        gas_keys = self.model_fields_set & {"wet", "reference_c", "reference_bar"}
        if gas_keys and self.measures not in (*GAS_FLOWS, "CH4", "CO2"):
            raise ValueError(f"{min(gas_keys)} is for gas meters and analysers")
        return self


def _flatten(entries: Any, is_nested: Callable[[dict[str, Any]], bool]) -> Any:
    """Return a table in which the entries of those inner tables that are nested have dotted keys."""
    if not isinstance(entries, dict):
        return entries
    tables = {name: table for name, table in entries.items() if isinstance(table, dict) and is_nested(table)}
    dotted = {f"{name}.{key}": value for name, table in tables.items() for key, value in table.items()}
    return {name: value for name, value in entries.items() if name not in tables} | dotted


class EstimateSection(Section):
    """The `[estimate]` table: what to estimate besides the states. "kinetics" stands for all kinetic constants."""

    parameters: Texts | None = None
    std: dict[str, Positive] = Field(default_factory=dict)
    drift: NonNegative | None = None
    upsets: bool = True

    @field_validator("parameters")
    @classmethod
    def _expand_parameters(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if names is None:
            return None
        return tuple(dict.fromkeys(member for name in names for member in (KINETICS if name == "kinetics" else [name])))

    @field_validator("std", mode="before")
    @classmethod
    def _join_dotted_keys(cls, std: Any) -> Any:
        """Flatten the table in a table that TOML makes of `maize.strength = 0.1`."""
        return _flatten(std, lambda table: True)

    @field_validator("std")
    @classmethod
    def _expand_std(cls, std: dict[str, float]) -> dict[str, float]:
        if "kinetics" in std:
            std |= dict.fromkeys(KINETICS, std.pop("kinetics")) | std
        return std


class Phase(Section):
    """A period of steady feeding in `[prior] history`. Each rate is in its feed's unit, per day for an amount."""

    days: Annotated[Number, Field(gt=0, le=10_000)]
    feed: dict[str, NonNegative]


class KnownValue(Section):
    """A quantity's value at the log's first time, in the model's unit, with its error."""

    value: Number
    std: NonNegative = 0.0
    rel_std: RelativeError = 0.0

    @model_validator(mode="after")
    def _check_error(self) -> Self:
        if not (self.std or self.rel_std * self.value):
            raise ValueError("no value is exact: give a std or rel_std above 0")
        return self


class PriorSection(Section):
    """The `[prior]` table: what is known about the digester before the log."""

    history: tuple[Phase, ...] = ()
    state: dict[str, KnownValue] = Field(default_factory=dict)
    inoculum: bool = False

    @field_validator("state", mode="before")
    @classmethod
    def _join_dotted_keys(cls, state: Any) -> Any:
        """Flatten the tables that TOML makes of `main.pH = {...}`."""
        return _flatten(state, lambda table: any(isinstance(value, dict) for value in table.values()))

    @field_validator("state")
    @classmethod
    def _check_state(cls, state: dict[str, KnownValue]) -> dict[str, KnownValue]:
        check_names(map(get_local_name, state), QUANTITIES, "quantity")
        if negative := [name for name, known in state.items() if known.value < 0 and get_local_name(name) != "S_an"]:
            raise ValueError(f"{negative[0]} cannot be negative")
        return state


def _parse_term(entry: Any) -> Term:
    """Read a `[learned.PROCESS]` table. It can only name a kind of term that is defined, so a file runs no code."""
    if isinstance(entry, Mapping):
        kind = str(lower_keys(entry).get("kind", "")).strip().lower()
        check_names([kind], Term.kinds, "kind")
        table = respell_keys(entry, ["kind", *(field.name for field in fields(Term.kinds[kind]))], "key")
        with prefix_errors(kind):
            entry = TypeAdapter(Term.kinds[kind]).validate_python(table)
    if not (isinstance(entry, Term) and entry.weights):
        raise ValueError("should be a trained term")
    check_names(entry.inputs, QUANTITIES, "quantity")
    return entry


LearnedTerm = Annotated[
    Any,
    PlainValidator(_parse_term),
    PlainSerializer(lambda term: {"kind": type(term).__name__.lower(), **asdict(term)}),
]
