"""The headspace pressure of a plant, and that of the plants in stored files of format 1."""

import math
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from adm1opt.adm1da.gas import AMBIENT_BAR, pyadm1ode_pressure_drop
from adm1opt.adm1da.parameters import ZERO_CELSIUS
from adm1opt.dae.equations import NUMPY
from adm1opt.errors import InputError
from adm1opt.plant.plant import Plant
from adm1opt.schema import units

# The inputs of the equations that give PyADM1ODE's pressure. Files of format 1 have it in both conventions.
PYADM1ODE_PRESSURE = {"p_ext": AMBIENT_BAR, "kappa_p": 1.0}
_SAME_BAR = 1e-3


def pressure_inputs(plant: Plant) -> dict[str, float]:
    """The inputs `p_ext` and `kappa_p` of the equations."""
    tank = plant.digester
    if tank.pressure_bar is None and tank.convention == "pyadm1ode":
        return dict(PYADM1ODE_PRESSURE)
    return {"p_ext": tank.pressure_bar or AMBIENT_BAR, "kappa_p": 0.0}


def pressure_bar(plant: Plant) -> float:
    """The absolute pressure in the headspace, with its water vapour, at the plant file's temperature."""
    inputs = pressure_inputs(plant)
    return inputs["p_ext"] - inputs["kappa_p"] * _pressure_drop(plant)


def has_pressure(plant: Plant, bar: float) -> bool:
    """Whether a plant has this pressure, to the digits that a plant file would state."""
    return math.isclose(pressure_bar(plant), bar, abs_tol=_SAME_BAR)


def migrate_pressure(plant: Plant) -> Plant:
    """Return a plant as files of format 1 meant it, which is at PyADM1ODE's pressure.

    A plant that states a different pressure is returned as it is.
    """
    former = AMBIENT_BAR - _pressure_drop(plant)
    if pressure_bar(plant) == former or (plant.digester.pressure_bar and not has_pressure(plant, former)):
        return plant
    return plant.updated(digester={"pressure_bar": former})


def _pressure_drop(plant: Plant) -> float:
    return float(pyadm1ode_pressure_drop(plant.digester.temperature_c + ZERO_CELSIUS, NUMPY))


# The plants in stored files of format 1: checkpoints, PINN fits and surrogates.


def migrate_plant(stored: Mapping[str, Any], source: str = "plant") -> Plant:
    """Return the plant that tables of format 1 meant.

    Any symbol had the meaning that pint gives it, Nm3 and scf were at the digester's `gas_reference_c`, and the
    headspace was at PyADM1ODE's pressure.
    """
    tables = deepcopy(dict(stored))
    feeds, sensors = (list(tables.get(name, {}).values()) for name in ("feeds", "sensors"))
    try:
        Plant.from_dict(tables)
    except InputError:
        for entry in (*feeds, *(feed["content"] for feed in feeds if "content" in feed), *sensors):
            entry |= {"unit": units.spell_out(entry["unit"])} if entry.get("unit") else {}
    reference = tables.get("digester", {}).get("gas_reference_c", 0.0)
    for sensor in sensors:
        if "reference_c" not in sensor and units.reference_celsius(sensor.get("unit", "")) not in (None, reference):
            sensor["unit"] = units.without_norm(sensor["unit"])
    return migrate_pressure(Plant.from_dict(tables, source=source))
