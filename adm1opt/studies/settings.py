"""The tables of a study file. `docs/studies.md` explains each key."""

from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainSerializer, PlainValidator, StrictInt, field_validator, model_validator

from adm1opt.adm1da.analyses import CRITICAL_FOS_TAC
from adm1opt.adm1da.parameters import KINETICS_STD
from adm1opt.adm1da.processes import PROCESSES
from adm1opt.adm1da.quantities import QUANTITIES
from adm1opt.adm1da.species import STATES, STRONG_IONS
from adm1opt.digester.plans import MAX_DAYS, MAX_TIMES
from adm1opt.errors import check_names
from adm1opt.schema import units
from adm1opt.schema.documents import (
    Duration,
    NonNegative,
    Number,
    Positive,
    RelativeError,
    Section,
    Texts,
    prefix_errors,
)
from adm1opt.twins.scenarios import BENCHMARK_MODES, HISTORIES, MODES
from adm1opt.twins.upsets import UPSETS
from adm1opt.twins.world import DAY

NEVER = "never"
MAX_RUNS = 100_000

Cadence = Annotated[
    timedelta | Literal["never"],
    PlainValidator(lambda text: NEVER if str(text).strip().casefold() == NEVER else units.parse_duration(text)),
    PlainSerializer(lambda cadence: cadence if cadence == NEVER else units.format_duration(cadence)),
]


class SensorNoise(Section):
    """The error of every sensor of one quantity. `std` is in the quantity's own unit."""

    std: NonNegative | None = None
    rel_std: RelativeError | None = None


class SensorType(SensorNoise):
    """The error of every sensor of one quantity, how often it is read, and whether a reading is a mean."""

    every: Cadence | None = None
    averaged: bool | None = None


class Titration(Section):
    """How often VFA and TAC are read from one sample, and the correlation of their errors."""

    every: Cadence | None = None
    correlation: Annotated[Number, Field(ge=-1, le=1)] = 0.0


class Assumed(Section):
    """What the estimators assume, where that is not the truth. `noise` is a factor on all sensors' errors."""

    noise: Positive = 1.0
    sensors: dict[str, SensorNoise] = Field(default_factory=dict)
    dosing: RelativeError | None = None
    kinetics_std: Positive | None = None
    drift: NonNegative | None = None


class Mismatch(Section):
    """What is true, but not in the estimators' model.

    Attributes:
        digester, parameters, strength: tables as in a plant file, and factors on the feeds.
        inhibition: terms that ADM1da lacks.
        drawn: whether each world's plant also differs from its file at random, as a mismatched twin's does.
        upset: what goes wrong late in each world.
    """

    digester: dict[str, Any] = Field(default_factory=dict)
    parameters: dict[str, Any] = Field(default_factory=dict)
    strength: dict[str, Positive] = Field(default_factory=dict)
    inhibition: dict[str, dict[str, Positive]] = Field(default_factory=dict)
    drawn: bool = False
    upset: str | None = None

    @field_validator("upset")
    @classmethod
    def _check_upset(cls, upset: str | None) -> str | None:
        check_names([] if upset is None else [upset], UPSETS, "upset")
        return upset

    @field_validator("inhibition")
    @classmethod
    def _check_inhibition(cls, inhibition: dict[str, dict[str, float]]) -> dict[str, dict[str, float]]:
        check_names(inhibition, PROCESSES, "process")
        states = [name for name in STATES if name not in STRONG_IONS]
        check_names([state for levels in inhibition.values() for state in levels], states, "state")
        return inhibition


class StudySettings(Section):
    """All that a study file says, for one point of its sweep."""

    preset: str | None = None
    plant: str | dict[str, Any] | None = None
    seeds: Annotated[StrictInt, Field(ge=1, le=MAX_RUNS)] = 12
    first_seed: Annotated[StrictInt, Field(ge=0, lt=2**62)] = 0
    days: Annotated[Number, Field(ge=1, le=MAX_DAYS)] = 30
    step: Duration = timedelta(hours=1)
    modes: Annotated[Texts, Field(min_length=1)] = BENCHMARK_MODES
    history: str | None = None
    warm_up: Duration | None = None
    kinetics_std: Annotated[Number, Field(ge=0, le=2)] = KINETICS_STD
    dosing: RelativeError | None = None
    limit: Positive = CRITICAL_FOS_TAC
    sensors: dict[str, SensorType] = Field(default_factory=dict)
    titration: Titration | None = None
    assumed: Assumed = Assumed()
    mismatch: Mismatch = Mismatch()
    candidates: dict[str, dict[str, Any]]

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        for key, names, known, kind in (
            ("modes", self.modes, MODES, "mode"),
            ("history", [self.history] if self.history is not None else [], HISTORIES, "history"),
            ("sensors", self.sensors, QUANTITIES, "quantity"),
            ("assumed.sensors", self.assumed.sensors, QUANTITIES, "quantity"),
        ):
            with prefix_errors(key):
                check_names(names, known, kind)
        if not self.candidates:
            raise ValueError("candidates: a study needs at least one, such as ukf = {}")
        if not 1 <= self.days * DAY / self.step < MAX_TIMES:
            raise ValueError(f"step: {self.days:g} days should have 2 to {MAX_TIMES:,} rows")
        tables = {f"sensors.{name}": table for name, table in self.sensors.items()} | {"titration": self.titration}
        for key, table in tables.items():
            if table and isinstance(table.every, timedelta) and table.every % self.step:
                raise ValueError(f"{key}.every: should be a multiple of the step, {units.format_duration(self.step)}")
        return self
