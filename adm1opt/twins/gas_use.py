"""What becomes of a twin's gas: how its engines and flares are run, and how the weather moves its store.

The ranges are our own judgement of farm plants. No estimator's model holds this sun or this part load exactly.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator

from adm1opt.adm1da.gas_store import INFLOWS, STORE, dry_gas_per_m3, engine_methane
from adm1opt.arrays import Array, Float
from adm1opt.dae.equations import NUMPY
from adm1opt.digester.flowsheet import find_store_inflows
from adm1opt.digester.inputs import bind_store
from adm1opt.integrate.integrator import get_integrator, get_rtol
from adm1opt.plant.plant import Plant
from adm1opt.twins.mismatch import draw_wander

EFFICIENCY_STD = 0.035  # Of the logarithm, from engine to engine.
_WEATHER = (1.0, 5.0)  # The range of the σ of the store's temperature from day to day, in K.
_SUN = (4.0, 25.0)  # That of its rise at noon on a clear day.
_SWING = (0.1, 0.5)  # That of the share of the store which a timetable uses.
_OUTAGE_CHANCE = 0.35  # That the engines stop once, for so many days.
_OUTAGE_DAYS = (0.3, 1.5)
_FLARE_LEVEL = 93.0  # Above it a flare that is logged burns a share of the gas.
_PART_LOAD_LOSS = 0.05  # In a mismatched plant, the efficiency is so much lower at half the mean power.


class GasUse(NamedTuple):
    """Each engine's and flare's rate in each row, in kW or m³/d, and the store's outputs at each substep."""

    rates: Float[Array, "rows consumers"]
    fine: pd.DataFrame


def run_gas_store(
    plant: Plant, fine: pd.DataFrame, days: Float[Array, "fine"], substeps: int, part_load: bool, rng: Generator
) -> GasUse:
    """Run a plant's consumers on the gas of its tanks, whose outputs are given on evenly spaced `days`.

    The engines follow a daily timetable, and the operator trims their power to keep the store about half full. A plant
    without engines gives its gas to the first of its `flares` in the same way.
    """
    integrator = get_integrator(STORE)
    columns = {str(name): column.to_numpy() for name, column in fine.items()}
    gas = find_store_inflows(plant.topology, columns)
    stated = bind_store(plant, dict.fromkeys(plant.rates, 0.0), plant.stated_values)
    table = pd.DataFrame({**stated, **{name: (gas[name] + np.roll(gas[name], 1)) / 2 for name in INFLOWS}})
    table["store_T"] += _draw_warming(days, rng)
    inputs = table[list(STORE.inputs)].to_numpy(dtype=float, copy=True)
    inputs[0] = inputs[1]
    asked = [STORE.inputs.index(name) for name in ("engine_methane", "flare_gas")]

    row_days = days[substeps] - days[0]
    made = pd.Series(gas[INFLOWS[0]]).ewm(halflife=max(0.5 * substeps / row_days, 1)).mean().to_numpy()
    capacity = stated["store_capacity"] * dry_gas_per_m3(stated["store_T_stated"], stated["T_ref"], NUMPY)
    timetable = _draw_timetable(days[:-1:substeps], capacity / made.mean(), rng)
    target = rng.uniform(40, 65)
    sizes = np.array([engine.usual or 1.0 for engine in plant.engines.values()])
    per_kw = np.array([engine_methane(1.0, e.efficiency, stated["T_ref"]) for e in plant.engines.values()])

    first = [target + rng.normal(0, 8), *(100 * gas[name][0] / gas[INFLOWS[0]][0] for name in INFLOWS[1:])]
    path = [np.array([first])]
    rates = np.zeros((len(timetable), len(plant.engines) + len(plant.flares)))
    for row, share in enumerate(timetable):
        now = row * substeps
        content, methane, _ = path[-1][-1]
        trim = (content - target) / 100 * capacity * min(1.0, 0.6 / row_days)
        wanted = max(share * made[now] + trim, 0.0) * (share > 0)
        burned = wanted * methane / 100 * bool(plant.engines)
        efficiency = 1 + 2 * _PART_LOAD_LOSS * part_load * min(wanted / made[now] - 1, 0.2)
        rates[row, : len(sizes)] = efficiency * burned * sizes / sizes.sum() / per_kw
        if plant.flares:
            rates[row, len(sizes)] = 0.8 * made[now] * (content > _FLARE_LEVEL) if plant.engines else wanted
        ahead = inputs[now + 1 : now + 1 + substeps]
        ahead[:, asked] = burned, rates[row, len(sizes) :].sum()
        widths = np.diff(days[now : now + substeps + 1])
        path.append(integrator.integrate(path[-1][-1:], ahead[None], widths, get_rtol("simulation"))[0])
    inputs[0, asked] = inputs[1, asked]
    rates[:, len(sizes) :] /= [
        flare.gas_correction(plant.first_tank.gas_reference_c) for flare in plant.flares.values()
    ]
    return GasUse(
        rates, pd.DataFrame(integrator.outputs(np.vstack(path), inputs), columns=list(integrator.output_names))
    )


def _draw_warming(days: Float[Array, "fine"], rng: Generator) -> Float[Array, "fine"]:
    """Draw the store's temperature above the stated one, in K. Each day has its own clouds, and the nights no sun."""
    clear = rng.uniform(0.15, 1, int(days[-1]) + 1)[days.astype(int)]
    peak = rng.uniform(*_SUN)
    sun = peak * clear * np.sin(2 * np.pi * (days - rng.uniform(6, 8) / 24)).clip(min=0)
    return sun - sun.mean() + rng.normal(0, 3) + draw_wander(days, _WEATHER, rng)


def _draw_timetable(days: Float[Array, "rows"], stored_days: float, rng: Generator) -> Float[Array, "rows"]:
    """Draw each row's power over the mean: constant, or with one to three blocks a day, and perhaps with an outage."""
    blocks = int(rng.integers(4))
    is_high = (days * blocks + rng.uniform()) % 1 < (duty := rng.uniform(0.35, 0.65))
    low = max(1 - rng.uniform(*_SWING) * stored_days * blocks / (1 - duty), 0) if days[1] - days[0] < 0.15 else 1.0
    shares = np.where(is_high, 1.0, low) if blocks else np.ones(len(days))
    since = days - rng.uniform(0.2, 0.9) * days[-1]
    is_out = (since >= 0) & (since < rng.uniform(*_OUTAGE_DAYS)) & (rng.random() < _OUTAGE_CHANCE)
    return np.where(is_out, 0, shares / shares.mean())
