"""What a log may tell of besides feeds and readings: the temperature, and how strong a substrate is."""

import re
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import model_validator

from adm1opt.adm1da.parameters import ZERO_CELSIUS
from adm1opt.adm1da.species import ORGANIC
from adm1opt.arrays import Array
from adm1opt.schema import units
from adm1opt.schema.columns import LEAST_REL_STD, Column, Located
from adm1opt.schema.documents import RelativeError
from adm1opt.schema.substrates import Contents

TEMPERATURE = "temperature"
_DEGREES = {"c": (1.0, ZERO_CELSIUS), "f": (5 / 9, ZERO_CELSIUS - 32 * 5 / 9), "k": (1.0, 0.0)}
_THERMOMETER_STD = 0.5
_MOST_DEGREES, _MOST_FACTOR = 20.0, 8.0  # from the plant file's value. Beyond that, a logged one is a fault


class Condition(NamedTuple):
    """A control that holds each logged value until the next, and is at `rest` before the first.

    It has the members of a feed that a schedule needs. A value counts as `gain` × its cell + `shift`.
    """

    source: Column
    stamp: str
    rel_std: float
    gain: float
    shift: float
    rest: float
    possible: tuple[float, float]
    period: None = None
    is_amount: bool = False
    logged: bool = True

    @property
    def column(self) -> str:
        return self.source.heading

    def converted(self, cells: Array) -> Array:
        """NaN for one that cannot be, such as an error code or the zero of a day without a sample."""
        values = self.gain * cells + self.shift
        return np.where((values >= self.possible[0]) & (values <= self.possible[1]), values, np.nan)


class _Column(Located):
    stamp: Literal["start", "end"] = "start"

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, data: Any) -> Any:
        return {"column": data} if isinstance(data, str) else data


class Temperature(_Column):
    """The digester's logged temperature."""

    unit: str = "°C"

    @model_validator(mode="after")
    def _known_unit(self) -> Self:
        self.condition(0.0)
        return self

    def condition(self, celsius: float) -> Condition:
        """In kelvin."""
        if not (
            found := re.fullmatch(r"(?:°|º|deg\w*)? ?(c|f|k)(?:elsius|ahrenheit|elvin)?", self.unit.strip().lower())
        ):
            raise ValueError(f"unit {self.unit!r:.60} should be °C, °F or K")
        rest = celsius + ZERO_CELSIUS
        possible = max(rest - _MOST_DEGREES, ZERO_CELSIUS + 1), rest + _MOST_DEGREES
        source = Column(self.column, self.file, self.sheet, f"°{found[1].upper()}", std=_THERMOMETER_STD)
        return Condition(source, self.stamp, 0.0, *_DEGREES[found[1]], rest, possible)


class Content(_Column):
    """A substrate's logged solids, in percent of its mass, or COD, in kg/m³."""

    measures: Literal["TS", "VS", "COD"] = "TS"
    unit: str | None = None
    rel_std: RelativeError = 0.05

    def condition(self, contents: Contents) -> Condition:
        """As a factor on all of the substrate's concentrations."""
        cod = sum(contents.inlet[name] for name in ORGANIC)
        own = {"TS": contents.volatile + contents.ash, "VS": contents.volatile, "COD": cod}[self.measures]
        unit = self.unit or ("kg/m3" if self.measures == "COD" else "%")
        by_mass = units.factor(unit, "%")
        if not (own and (size := by_mass * contents.density / 100 if by_mass else units.factor(unit, "kg/m3"))):
            raise ValueError(f"unit {unit!r} does not suit {self.measures}, or the substrate has none")
        source = Column(self.column, self.file, self.sheet, unit, rel_std=max(self.rel_std, LEAST_REL_STD))
        return Condition(source, self.stamp, self.rel_std, size / own, 0.0, 1.0, (1 / _MOST_FACTOR, _MOST_FACTOR))
