"""The tables of a plant file for what lies between and after its tanks: pumps, a gas store, engines and flares."""

from functools import cached_property
from typing import Annotated

from pydantic import Field

from adm1opt.adm1da.parameters import ZERO_CELSIUS
from adm1opt.schema import units
from adm1opt.schema.conditions import Temperature
from adm1opt.schema.documents import Number, RelativeError, Section
from adm1opt.schema.sections import DIGESTATE_DENSITY, RateSection


class Stream(RateSection):
    """A `[streams.NAME]` table: a pumped flow of one tank's liquid, perhaps through a separator."""

    origin: str = Field(alias="from")
    to: str
    solids_removed: Annotated[Number, Field(ge=0, le=1)] = 0.0

    @cached_property
    def _conversion(self) -> tuple[float, bool]:
        return units.parse_feed_unit(self.unit, DIGESTATE_DENSITY)


class Engine(RateSection):
    """An `[engines.NAME]` table: how its electric power is logged. The model's unit is kW."""

    unit: str = "kW"
    rel_std: RelativeError = 0.01
    efficiency: Annotated[Number, Field(ge=0.05, le=0.7)]

    @property
    def is_metered(self) -> bool:
        """Whether it is logged as an energy, and a time without one is unknown rather than a standstill."""
        return self.is_amount and self.blank != "zero" and self.gaps is not False

    @cached_property
    def _conversion(self) -> tuple[float, bool]:
        return units.parse_rate_unit(self.unit, ("kW", 1.0), ("kWh", 1 / 24), "a power (kW) nor an energy (kWh)")


class Flare(RateSection):
    """A `[flares.NAME]` table: gas that is metered as it leaves the store, for a flare, a boiler or upgrading."""

    def gas_correction(self, reference_c: float) -> float:
        """Return the factor that brings its gas to a plant's reference temperature, if its unit states another."""
        stated = units.reference_celsius(self.unit)
        return 1.0 if stated is None else (reference_c + ZERO_CELSIUS) / (stated + ZERO_CELSIUS)

    @cached_property
    def _conversion(self) -> tuple[float, bool]:
        return units.parse_rate_unit(self.unit, ("m3/d", 1.0), ("m3", 1.0), "a flow of gas (m3/h) nor a volume (m3)")


class GasStore(Section):
    """The `[gas_store]` table."""

    capacity_m3: Annotated[Number, Field(ge=1e-6, le=1e6)]
    temperature_c: Annotated[Number, Field(ge=-20, le=60)]
    logged_temperature: Temperature | None = None
    relief_level: Annotated[Number, Field(ge=50, le=110)] = 100.0
