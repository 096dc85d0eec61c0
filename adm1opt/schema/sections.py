"""The tables of a plant file."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from adm1opt.adm1da.gas import NORMAL_BAR, vapour_pressure
from adm1opt.adm1da.parameters import KINETICS, ZERO_CELSIUS
from adm1opt.adm1da.species import GAS_FLOWS, UNITS
from adm1opt.dae.equations import NUMPY
from adm1opt.dae.terms import Term
from adm1opt.errors import check_names
from adm1opt.schema import substrates, units
from adm1opt.schema.columns import LEAST_REL_STD, Column, Located
from adm1opt.schema.conditions import Content, Temperature
from adm1opt.schema.documents import (
    Duration,
    NonNegative,
    Number,
    Positive,
    RelativeError,
    Section,
    Texts,
    blame,
    respell_keys,
)

# The error of a sensor whose file states none: `std` in the quantity's own unit, and `rel_std`.
TYPICAL_ERROR = {
    "pH": (0.05, 0.0),
    **dict.fromkeys(("CH4", "CO2"), (1.0, 0.0)),
    **dict.fromkeys(("Q_gas", "Q_ch4", "Q_co2", "TS", "VS", "TAC", "NH4_N"), (0.0, 0.05)),
}
OTHER_ERROR = (0.0, 0.1)
# What an analysis counts as, in the spellings that units have, and that substance's kg for each kmol or, of TAC, keq.
_BASES = {
    **dict.fromkeys(("VFA", "FOS", "acetate"), ("HAc(?:[- ]?eq|äq)?|Ac|CH3COOH", 60.0)),
    **{"propionate": ("HPr", 74.0), "TAC": ("CaCO[3₃]", 50.0), "NH4_N": ("(?:NH4-)?N", 14.0)},
}
_DIGESTATE_DENSITY = 1000.0  # kg/m³, as the model takes it
_GAS_KEYS = {"wet", "reference_c", "reference_bar"}


def _substrate(entry: Any, info: ValidationInfo) -> str | substrates.Analysis:
    return substrates.resolve(entry, Path(info.context or "."))


Substrate = Annotated[str | substrates.Analysis, PlainValidator(_substrate), PlainSerializer(substrates.as_written)]


class DigesterSection(Section):
    """The tank, and the conventions that its figures follow."""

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


class Logged(Located):
    """Something with a column in the log."""

    period: Duration | None = None
    stamp: Literal["start", "end"] = "start"
    counter: bool | None = None


class Feed(Logged):
    """A substrate, and how its feeding is logged."""

    substrate: Substrate
    unit: str
    rel_std: RelativeError = 0.05
    usual: NonNegative | None = None
    strength: Positive = 1.0
    gaps: bool | None = None
    blank: Literal["zero", "hold", "unknown"] | None = None
    logged: bool = True
    level: Positive = 1.0
    drift: NonNegative = 0.0
    content: Content | None = None

    @model_validator(mode="after")
    def _usable_unit(self) -> Self:
        units.feed_unit(self.unit, self.density)
        if self.counter:
            if not self.is_amount:
                raise ValueError(f"a counter counts an amount, such as t or m3, not {self.unit}")
            self._default(stamp="end")
        if self.blank == "hold" and self.is_amount:
            raise ValueError(f'blank = "hold" is for a rate, such as t/d, not for an amount in {self.unit}')
        if self.content:
            with blame("content"):
                self.content.condition(self.contents)
        if not (self.logged or self.usual):
            raise ValueError("a feed that is not logged needs `usual`, a guess of its rate")
        return self

    @cached_property
    def source(self) -> Column:
        error = max(self.rel_std, LEAST_REL_STD)
        return Column(self.column, self.file, self.sheet, self.unit, rel_std=error, adds_up=self.is_amount)

    @cached_property
    def analysis(self) -> substrates.Analysis:
        return substrates.analysis_of(self.substrate)

    @cached_property
    def contents(self) -> substrates.Contents:
        return substrates.contents_of(self.analysis)

    @property
    def inlet(self) -> Mapping[str, float]:
        """The concentration of each liquid state, before `strength` is applied."""
        return self.contents.inlet

    @property
    def density(self) -> float:
        """kg/m³."""
        return self.contents.density

    @cached_property
    def to_m3(self) -> float:
        """The multiplier from a logged rate to m³/d, or from a logged amount to m³."""
        return units.feed_unit(self.unit, self.density)[0]

    @cached_property
    def is_amount(self) -> bool:
        return units.feed_unit(self.unit, self.density)[1]


class Sensor(Logged):
    """A measured quantity. `std`, `offset` and `wander` are in its unit; for a gas volume, in that unit per day."""

    measures: str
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

    @field_validator("measures")
    @classmethod
    def _known_quantity(cls, name: str) -> str:
        return next(iter(respell_keys({name: None}, UNITS, "quantity")))

    @model_validator(mode="after")
    def _resolve(self) -> Self:
        self._default(unit=UNITS[self.measures])
        std, rel_std = TYPICAL_ERROR.get(self.measures, OTHER_ERROR)
        typical = {"std": std * self.scale, "rel_std": rel_std}
        if self.model_fields_set.isdisjoint(typical):
            self._default(**typical)
        if not (self.std or self.rel_std):
            raise ValueError("no sensor is exact: give a std or rel_std above 0")
        if self.is_amount:
            vars(self)["averaged"] = True
            self._default(stamp="end" if self.counter else "start")
        elif self.counter:
            raise ValueError(f"a counter counts a volume of gas, such as m3, not {self.unit or 'no unit'}")
        if self.measures not in (*GAS_FLOWS, "CH4", "CO2") and self.model_fields_set & _GAS_KEYS:
            raise ValueError(f"{min(self.model_fields_set & _GAS_KEYS)} is for gas meters and analysers")
        return self

    @cached_property
    def source(self) -> Column:
        std = self.std + self.wander
        return Column(self.column, self.file, self.sheet, self.unit, std, self.rel_std, adds_up=self.is_amount)

    @cached_property
    def is_amount(self) -> bool:
        """Whether it gives a volume of gas for each period, and not a flow."""
        return (
            self.measures in GAS_FLOWS and not units.factor(self.unit, "m3/d") and bool(units.factor(self.unit, "m3"))
        )

    @cached_property
    def scale(self) -> float:
        """The reading per unit of the quantity, were it dry and at the digester's reference conditions."""
        native = UNITS[self.measures]
        basis, molar_mass = _BASES.get(self.measures, ("", 0.0))
        unit = re.sub(rf"(?i)(?:(?<=g)| ?(?:as|als)? )(?:{basis})(?![a-z])", "", self.unit) if basis else self.unit
        # Each unit that the quantity may be logged in, and how many of its native unit that is.
        kinds = {"kmol/m3": molar_mass} if molar_mass else {}
        kinds = {"m3" if self.is_amount else native: 1.0} | kinds
        if self.measures in ("TS", "VS"):
            kinds["kg/m3"] = 100 / _DIGESTATE_DENSITY
        elif molar_mass and "%" not in unit:
            kinds["%"] = _DIGESTATE_DENSITY / 100  # as g/kg and ppm are
        for kind, worth in kinds.items():
            if worth and (size := units.factor(unit, kind)):
                return 1 / (size * worth)
        raise ValueError(f"unit {self.unit!r} does not suit {self.measures}, which is in {native or 'no unit'}")

    def as_metered(self, digester: DigesterSection) -> float:
        """The factor on `scale` for a meter's own conditions. Wet gas is saturated there, or as it left the tank."""
        stated = (self.reference_c, units.reference_celsius(self.unit), digester.gas_reference_c)
        celsius = next(temperature for temperature in stated if temperature is not None)
        dew = digester.temperature_c if self.reference_c is None else min(celsius, digester.temperature_c)
        dry = 1 - self.wet * vapour_pressure(dew + ZERO_CELSIUS, NUMPY) / self.reference_bar
        if self.measures not in GAS_FLOWS:
            return dry
        warmer = (celsius + ZERO_CELSIUS) / (digester.gas_reference_c + ZERO_CELSIUS)
        return warmer * NORMAL_BAR / self.reference_bar / (dry if self.measures == "Q_gas" else 1)


def _expanded(names: Iterable[str]) -> list[str]:
    return [member for name in names for member in (KINETICS if name == "kinetics" else [name])]


class EstimateSection(Section):
    """What to estimate besides the states."""

    parameters: Texts = KINETICS
    std: dict[str, Positive] = Field(default_factory=dict)
    drift: NonNegative | None = None

    @field_validator("parameters")
    @classmethod
    def _expand_parameters(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(_expanded(names)))

    @field_validator("std", mode="before")
    @classmethod
    def _undo_dotted_keys(cls, std: Any) -> Any:
        """TOML reads `maize.strength = 0.1` as a table in a table."""
        if not isinstance(std, dict):
            return std
        tables = {name: table for name, table in std.items() if isinstance(table, dict)}
        dotted = {f"{name}.{key}": value for name, table in tables.items() for key, value in table.items()}
        return {name: value for name, value in std.items() if name not in tables} | dotted

    def model_post_init(self, context: Any) -> None:
        if "kinetics" in self.std:
            self.std.update(dict.fromkeys(KINETICS, self.std.pop("kinetics")) | self.std)


class Phase(Section):
    """A stretch of steady feeding, in each feed's unit (per day for an amount)."""

    days: Annotated[Number, Field(gt=0, le=10_000)]
    feed: dict[str, NonNegative]


class Known(Section):
    """A quantity's value at the log's first time, in its own unit."""

    value: Number
    std: NonNegative = 0.0
    rel_std: RelativeError = 0.0

    @model_validator(mode="after")
    def _not_exact(self) -> Self:
        if not (self.std or self.rel_std * self.value):
            raise ValueError("no value is exact: give a std or rel_std above 0")
        return self


class Prior(Section):
    """What is known about the digester before the log."""

    history: tuple[Phase, ...] = ()
    state: dict[str, Known] = Field(default_factory=dict)

    @field_validator("state")
    @classmethod
    def _possible(cls, state: dict[str, Known]) -> dict[str, Known]:
        check_names(state, UNITS, "quantity")
        if negative := [name for name, known in state.items() if known.value < 0 and name != "S_an"]:
            raise ValueError(f"{negative[0]} cannot be negative")
        return state


# Learned terms as tables of a plant file.


def _term(entry: Any) -> Term:
    """Only a learner that is already defined can be named, so a file runs no code."""
    if isinstance(entry, Mapping):
        kind = next((str(own).strip().lower() for key, own in entry.items() if key.strip().lower() == "kind"), "")
        check_names([kind], Term.kinds, "kind")
        table = respell_keys(entry, ["kind", *(own.name for own in fields(Term.kinds[kind]))], "key")
        with blame(kind):
            entry = TypeAdapter(Term.kinds[kind]).validate_python(table)
    if not (isinstance(entry, Term) and entry.weights):
        raise ValueError("should be a trained term")
    check_names(entry.inputs, UNITS, "quantity")
    return entry


def _table(term: Term) -> dict[str, Any]:
    return {"kind": type(term).__name__.lower(), **asdict(term)}


Learned = Annotated[Any, PlainValidator(_term), PlainSerializer(_table)]
