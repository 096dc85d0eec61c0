"""The inputs of a plant's equations, from its file, its controls and the values of what is estimated.

All of this is plain arithmetic, so that every back end can evaluate it.
"""

import math
from functools import cached_property

from adm1opt.adm1da.analyses import volatile_solids
from adm1opt.adm1da.gas_store import engine_methane
from adm1opt.adm1da.parameters import DEFAULTS, ZERO_CELSIUS
from adm1opt.adm1da.processes import PROCESSES
from adm1opt.adm1da.species import BIOMASS, LIQUID, PARTICULATE, POOLS, TRACERS
from adm1opt.dae.equations import Scalar, Values
from adm1opt.dae.names import qualify, qualify_keys, select_unit
from adm1opt.digester.feeds import adjust_inlet, find_logged_inlet, is_exactly
from adm1opt.digester.upsets import apply_upsets, find_gas_loss
from adm1opt.plant.estimable import TANK_KEYS, find_value_name
from adm1opt.plant.plant import Plant
from adm1opt.plant.pressure import pressure_inputs
from adm1opt.schema.conditions import FILL, LEAST_FILL, STORE_TEMPERATURE, TEMPERATURE
from adm1opt.schema.sections import DigesterSection

KAPPA = {"conservative": 0.0, "pyadm1ode": 1.0}
# Operators keep a tank about full. So unless its file says otherwise, pumps stop at this share of its volume.
USUAL_MIN_FILL = 0.9
_WEIR_DAYS = 0.05  # The time constant of the overflow.
# That with which a tank drains to its logged level. It evens out the gauge's noise. Radau collocation would overshoot
# a fall if it were less than a third of an element.
_LOGGED_LEVEL_DAYS = 0.25
_CACO3 = 50.0  # The kg of CaCO₃ for each kmol of charge.
_CARBON_PER_COD = 0.03  # The usual kmol of carbon in a kg of COD of fed solids.
# Only the feed can bring these, so they may be absent altogether.
_FED_ONLY = (*PARTICULATE, *BIOMASS, "S_I", *TRACERS)


class PlantInputs:
    """A plant's `bind`. Its `trace` is a steady supply of every solid and microbe, in kg COD/(m³·d)."""

    def __init__(self, plant: Plant, trace: float = 0.0) -> None:
        self._plant = plant
        self._trace = trace

    def __call__(self, controls: Values, variable: Values) -> Values:
        """Return the inputs for some controls. The values that are not `variable` are those of the plant file."""
        plant = self._plant
        p = {**plant.stated_values, **variable}
        rates = {name: controls[name] * p[f"{name}.level"] for name in plant.rates}
        inputs: dict[str, Scalar] = {}
        for name, tank in plant.all_tanks.items():
            inputs |= qualify_keys(name, self._bind_tank(name, tank, {**controls, **rates}, p, variable))
        for name in plant.streams:
            inputs |= {f"{name}.flow": rates[name], f"{name}.solids_removed": p[f"{name}.solids_removed"]}
        return inputs | bind_store(plant, {**controls, **rates}, p)

    @cached_property
    def _value_names(self) -> dict[str, dict[str, str]]:
        plant = self._plant
        names = (*DEFAULTS, *TANK_KEYS)
        return {tank: {name: find_value_name(plant, tank, name) for name in names} for tank in plant.all_tanks}

    def _bind_tank(
        self, name: str, tank: DigesterSection, controls: Values, p: Values, variable: Values
    ) -> dict[str, Scalar]:
        values = {key: p[source] for key, source in self._value_names[name].items()}
        disturbances = select_unit(name, variable)
        inputs = {
            **values,
            **{f"f_{process}": 1.0 for process in PROCESSES},
            **{"V_gas": tank.gas_volume_m3, "kappa": KAPPA[tank.convention]},
            **{"T_ref": tank.gas_reference_c + ZERO_CELSIUS, **pressure_inputs(tank)},
            **disturbances,
            **titrator_offsets(self._plant, name, variable),
            **{"q": 0, "V": values["working_volume"]},
            "T": controls.get(qualify(name, TEMPERATURE), values["working_temperature"] + ZERO_CELSIUS),
            "fill_high": controls.get(qualify(name, FILL), 1.0),
            "fill_low": tank.min_fill or (LEAST_FILL if tank.logged_level or tank.initial_fill else USUAL_MIN_FILL),
            "weir_days": _LOGGED_LEVEL_DAYS if tank.logged_level else _WEIR_DAYS,
        }
        inputs |= {key: inputs[key] * values["ammonia_tolerance"] for key in ("K_I_nh3_ac", "K_I_nh3_pro")}
        trace = self._trace * tank.liquid_volume_m3
        inputs |= {f"in_{state}": trace if state in _FED_ONLY else 0.0 for state in (*LIQUID, *TRACERS)}
        for feed in self._plant.list_feeds(name):
            self._add_feed(inputs, feed, controls, p, values["inerts"])
        if not is_exactly(values["buffer"], 0):
            inputs["in_S_an"] = inputs["in_S_an"] - inputs["q"] * values["buffer"] / _CACO3
        if not is_exactly(carbon := disturbances.get("feed_carbon", 0) + tank.feed_carbon, 0):
            solids = sum(inputs[f"in_{pool}"] for pools in POOLS.values() for pool in pools)
            inputs["in_S_IC"] = inputs["in_S_IC"] + carbon * _CARBON_PER_COD * solids
        return apply_upsets(inputs, disturbances)

    def _add_feed(self, inputs: dict[str, Scalar], name: str, controls: Values, p: Values, inerts: Scalar) -> None:
        flow = controls[name]
        strength = p[f"{name}.strength"] * math.e ** p.get(f"{name}.strength_wander", 0)
        inlet, logged_content = find_logged_inlet(self._plant, name, controls)
        dose = flow * strength * logged_content
        inlet = adjust_inlet(inlet, p[f"{name}.nitrogen"], p[f"{name}.speed"], inerts)
        inputs["q"] = inputs["q"] + flow
        for state, content in {**inlet, "VS_fed": volatile_solids(inlet)}.items():
            if not is_exactly(content, 0):
                inputs[f"in_{state}"] = inputs[f"in_{state}"] + content * dose


def bind_store(plant: Plant, controls: Values, p: Values) -> dict[str, Scalar]:
    """Return the inputs of a plant's gas store, if it has one, but for the gas that flows in."""
    if not (store := plant.gas_store):
        return {}
    celsius = plant.first_tank.gas_reference_c
    T_ref = celsius + ZERO_CELSIUS
    stated = store.temperature_c + ZERO_CELSIUS
    return {
        **{"store_capacity": p["store_capacity"], "store_relief": store.relief_level, "store_held": 0.0},
        **{"store_T_stated": stated, "store_T": controls.get(STORE_TEMPERATURE, stated), "T_ref": T_ref},
        "engine_methane": sum(engine_methane(controls[n], p[f"{n}.efficiency"], T_ref) for n in plant.engines),
        "flare_gas": sum(controls[name] * flare.gas_correction(celsius) for name, flare in plant.flares.items()),
        "store_loss": find_gas_loss(p),
    }


def titrator_offsets(plant: Plant, tank: str, parameters: Values) -> dict[str, Scalar]:
    """Return a tank's inputs `FOS_offset` and `FOS_TAC_offset`, from its titrator's stated or estimated offset."""
    offsets = {"FOS_offset": 0.0, "FOS_TAC_offset": 0.0}
    if (name := plant.titrators.get(tank)) is None:
        return offsets
    sensor = plant.sensors[name]
    scale = plant.sensor_scale(name) * parameters.get(f"{name}.gain", sensor.gain)
    offset = parameters.get(f"{name}.offset", sensor.offset) / scale
    return offsets | {"FOS_offset" if sensor.measures == "FOS" else "FOS_TAC_offset": offset}
