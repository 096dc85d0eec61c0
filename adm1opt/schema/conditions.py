"""Conditions: the logged inputs of a plant that hold until they are logged anew: temperatures, levels and contents."""

import re
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import model_validator

from adm1opt.adm1da.parameters import ZERO_CELSIUS
from adm1opt.adm1da.quantities import OXYGEN, SOLIDS
from adm1opt.adm1da.species import ORGANIC
from adm1opt.arrays import Array, Float
from adm1opt.schema import units
from adm1opt.schema.columns import MIN_REL_STD, Column, ColumnSection
from adm1opt.schema.documents import Positive, RelativeError
from adm1opt.schema.substrates import Contents

TEMPERATURE = "temperature"
STORE_TEMPERATURE = "store_temperature"
FILL = "fill"
LEAST_FILL = 0.05  # The share of a tank's volume below which its liquid is not taken to fall.
# The gain and the shift that turn each scale's degrees into kelvin.
_TO_KELVIN = {"°C": (1.0, ZERO_CELSIUS), "°F": (5 / 9, ZERO_CELSIUS - 32 * 5 / 9), "°K": (1.0, 0.0)}
_THERMOMETER_STD = 0.5  # degrees
# A logged value that is further than this from the plant file's is a fault.
_MAX_KELVIN_OFF = 20.0
_MAX_STORE_KELVIN_OFF = 50.0
_MAX_CONTENT_FACTOR = 8.0
_MAX_FILL = 1.25


class Condition(NamedTuple):
    """An input that holds each logged value until the next.

    Attributes:
        gain, shift: its value is `gain` × the logged number + `shift`.
        default: its value before the first logged one, which is the plant file's.
        limits: the lowest and the highest value that is accepted.
        is_level: whether it is a tank's level. A lone spike in that is passed over, since it would drain the tank.
        backfills: whether the first logged value of a log holds from its start, in place of the `default`.
        period, is_amount, logged: constants, by which a schedule can treat it as it treats a feed.
    """

    source: Column
    stamp: str
    rel_std: float
    gain: float
    shift: float
    default: float
    limits: tuple[float, float]
    is_level: bool = False
    backfills: bool = False
    period: None = None
    is_amount: bool = False
    logged: bool = True

    @property
    def column(self) -> str:
        """The heading of its column."""
        return self.source.heading

    def convert(self, cells: Float[Array, "..."]) -> Float[Array, "..."]:
        """Convert logged numbers. An impossible one, such as an error code or the zero of no sample, becomes NaN."""
        values = self.gain * cells + self.shift
        low, high = self.limits
        return np.where((values >= low) & (values <= high), values, np.nan)


class ConditionSection(ColumnSection):
    """The table of a condition, for which the name of its column alone may stand."""

    stamp: Literal["start", "end"] = "start"

    @model_validator(mode="before")
    @classmethod
    def _expand_name(cls, data: Any) -> Any:
        return {"column": data} if isinstance(data, str) else data


class Temperature(ConditionSection):
    """The logged temperature of a tank or of the gas store."""

    unit: str = "°C"

    def to_condition(self, celsius: float, is_gas: bool = False) -> Condition:
        """Return the temperature in kelvin, where the plant file states `celsius`. Gas has a far wider range."""
        scale = re.fullmatch(r"(?:°|º|deg\w*)? ?(c|f|k)(?:elsius|ahrenheit|elvin)?", self.unit.strip().lower())
        if not scale:
            raise ValueError(f"unit {self.unit!r:.60} should be °C, °F or K")
        unit = f"°{scale[1].upper()}"
        kelvin = celsius + ZERO_CELSIUS
        limits = max(kelvin - _MAX_KELVIN_OFF, ZERO_CELSIUS + 1), kelvin + _MAX_KELVIN_OFF
        if is_gas:
            limits = kelvin - _MAX_STORE_KELVIN_OFF, min(kelvin + _MAX_STORE_KELVIN_OFF, ZERO_CELSIUS + 85)
        return Condition(
            self._to_column(unit, std=_THERMOMETER_STD), self.stamp, 0.0, *_TO_KELVIN[unit], kelvin, limits
        )

    @model_validator(mode="after")
    def _check_unit(self) -> Self:
        self.to_condition(0.0)
        return self


class Level(ConditionSection):
    """A tank's logged level: a percentage, a volume, or anything else whose value at the `full` tank is stated."""

    unit: str = "%"
    full: Positive | None = None

    def to_condition(self, volume: float, first: float | None) -> Condition:
        """Return the level as a share of a tank's `volume` in m³. `first` is that share at the start, if stated."""
        if self.full:
            gain = 1 / self.full
        elif to_percent := units.conversion_factor(self.unit, "%"):
            gain = to_percent / 100
        elif to_m3 := units.conversion_factor(self.unit, "m3"):
            gain = to_m3 / volume
        else:
            raise ValueError(f"a level in {self.unit} needs `full`, its value when the tank is full")
        source = self._to_column(self.unit, rel_std=MIN_REL_STD)
        return Condition(source, self.stamp, 0.0, gain, 0.0, first or 1.0, (LEAST_FILL, _MAX_FILL), True, not first)


class Content(ConditionSection):
    """A substrate's logged solids or COD. By default solids are in percent of its mass, and COD is in kg/m³."""

    measures: Literal["TS", "VS", "COD"] = "TS"
    unit: str | None = None
    rel_std: RelativeError = 0.05

    def to_condition(self, contents: Contents) -> Condition:
        """Return the content as a factor on all concentrations of a substrate with these stated `contents`."""
        cod = sum(contents.inlet[name] for name in ORGANIC)
        stated = {"TS": contents.volatile + contents.ash, "VS": contents.volatile, "COD": cod}[self.measures]
        unit = units.strip_substance(self.unit or ("kg/m3" if self.measures == "COD" else "%"), f"{SOLIDS}|{OXYGEN}")
        to_kg_m3 = units.find_size(unit, {"%": contents.density / 100, "kg/m3": 1.0})
        if not (stated and to_kg_m3):
            raise ValueError(f"unit {unit!r} does not suit {self.measures}, or the substrate has none")
        source = self._to_column(unit, rel_std=max(self.rel_std, MIN_REL_STD))
        limits = 1 / _MAX_CONTENT_FACTOR, _MAX_CONTENT_FACTOR
        return Condition(source, self.stamp, self.rel_std, to_kg_m3 / stated, 0.0, 1.0, limits)
