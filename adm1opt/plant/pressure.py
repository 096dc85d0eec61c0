"""A plant's headspace pressure, and the migration of plants from stored files that assumed another one.

Checkpoints, PINN fits and surrogates of format 1 were computed at PyADM1ODE's pressure, whatever their convention.
"""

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
from adm1opt.schema.sections import DigesterSection

PYADM1ODE_PRESSURE = {"p_ext": AMBIENT_BAR, "kappa_p": 1.0}  # the inputs of the equations that give that pressure
_TOLERANCE_BAR = 1e-3


def pressure_inputs(tank: DigesterSection) -> dict[str, float]:
    """Return the equations' inputs `p_ext`, in bar, and `kappa_p`, which is 1 where PyADM1ODE's drop applies."""
    if tank.pressure_bar is None and tank.convention == "pyadm1ode":
        return dict(PYADM1ODE_PRESSURE)
    return {"p_ext": tank.pressure_bar or AMBIENT_BAR, "kappa_p": 0.0}


def pressure_bar(plant: Plant) -> float:
    """Return the absolute pressure in the first headspace, with its water vapour, at the plant file's temperature."""
    inputs = pressure_inputs(plant.first_tank)
    return _pyadm1ode_bar(plant) if inputs["kappa_p"] else inputs["p_ext"]


def has_pressure(plant: Plant, bar: float) -> bool:
    """Return whether a plant has this pressure, to the digits that a plant file would state."""
    return math.isclose(pressure_bar(plant), bar, abs_tol=_TOLERANCE_BAR)


def _pyadm1ode_bar(plant: Plant) -> float:
    """Return the headspace pressure that PyADM1ODE has at the plant file's temperature."""
    return AMBIENT_BAR - float(pyadm1ode_pressure_drop(plant.first_tank.temperature_c + ZERO_CELSIUS, NUMPY))


def migrate_pressure(plant: Plant) -> Plant:
    """Return a plant at PyADM1ODE's pressure, as files of format 1 meant it, unless it states a different one."""
    if plant.tanks:  # Those files had none.
        return plant
    former = _pyadm1ode_bar(plant)
    if pressure_bar(plant) == former or (plant.first_tank.pressure_bar and not has_pressure(plant, former)):
        return plant
    return plant.updated(digester={"pressure_bar": former})


def migrate_plant(stored: Mapping[str, Any], source: str = "plant") -> Plant:
    """Return the plant that the tables in a stored file of format 1 meant.

    Any symbol had the meaning that pint gives it, Nm3 and scf were at the digester's `gas_reference_c`, and the
    headspace was at PyADM1ODE's pressure.
    """
    tables = deepcopy(dict(stored))
    feeds = tables.get("feeds", {}).values()
    sensors = tables.get("sensors", {}).values()
    try:
        Plant.from_dict(tables)
    except InputError:
        for entry in (*feeds, *(feed.get("content", {}) for feed in feeds), *sensors):
            if entry.get("unit"):
                entry["unit"] = units.spell_out(entry["unit"])
    reference = tables.get("digester", {}).get("gas_reference_c", 0.0)
    for sensor in sensors:
        if "reference_c" not in sensor and units.reference_celsius(sensor.get("unit", "")) not in (None, reference):
            sensor["unit"] = units.strip_reference(sensor["unit"])
    return migrate_pressure(Plant.from_dict(tables, source=source))
