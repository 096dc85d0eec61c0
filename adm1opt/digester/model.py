"""ADM1da bound to a plant: its feeds, its sensors and its parameters."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from adm1opt.adm1da.analyses import VOLATILE_SHARE, volatile_solids
from adm1opt.adm1da.forms import (
    solve_explicitly,
    to_coordinates,
    with_ash,
    with_quantities,
    with_temperature,
    with_titrator,
)
from adm1opt.adm1da.parameters import DEFAULTS, ZERO_CELSIUS
from adm1opt.adm1da.processes import PROCESSES
from adm1opt.adm1da.species import BIOMASS, LIQUID, PARTICULATE, POOLS, STATES
from adm1opt.arrays import Array, Float
from adm1opt.dae.equations import NUMPY, Dae, Scalar, Values
from adm1opt.dae.terms import with_factors
from adm1opt.digester.feeds import adjust_inlet, is_exactly
from adm1opt.digester.upsets import apply_upsets
from adm1opt.inference.instrument import Instrument
from adm1opt.inference.layout import apply_log
from adm1opt.inference.model import Controls, Model, Parameters, Points
from adm1opt.inference.parameter import Parameter
from adm1opt.integrate.integrator import Inputs, Variables
from adm1opt.plant.plant import Plant
from adm1opt.plant.pressure import pressure_inputs
from adm1opt.schema.conditions import TEMPERATURE

_CACO3 = 50.0  # The kg of CaCO₃ for each kmol of charge.
_CARBON_PER_COD = 0.03  # The usual kmol of carbon in a kg of COD of fed solids.
_KAPPA = {"conservative": 0.0, "pyadm1ode": 1.0}
_FED_ONLY = (*PARTICULATE, *BIOMASS, "S_I", "ash")  # Only the feed can bring these, so they may be absent altogether.


class Titrator(Instrument):
    """A plant's titrator. Its offset is part of the output that it reads, so that the output has its uncertainty."""

    def read(self, outputs: Values, parameters: Values) -> Scalar:
        """Return the reading, without adding the offset a second time."""
        return super().read(outputs, {**parameters, f"{self.name}.offset": 0.0})


def titrator_offsets(plant: Plant, parameters: Values) -> dict[str, Scalar]:
    """Return the inputs `FOS_offset` and `FOS_TAC_offset`, from the titrator's stated offset or its estimated one."""
    offsets = {"FOS_offset": 0.0, "FOS_TAC_offset": 0.0}
    if (name := plant.titrator) is None:
        return offsets
    sensor = plant.sensors[name]
    scale = plant.sensor_scale(name) * parameters.get(f"{name}.gain", sensor.gain)
    offset = parameters.get(f"{name}.offset", sensor.offset) / scale
    return offsets | {"FOS_offset" if sensor.measures == "FOS" else "FOS_TAC_offset": offset}


def build_model(plant: Plant, form: Dae, parameters: tuple[Parameter, ...] = (), trace: float = 0.0) -> Model:
    """Build the model of a plant's digester. Its controls are the feeds in m³/d, and then the logged conditions.

    Args:
        form: the form of the equations.
        parameters: those that stay variable. The others take the plant file's values.
        trace: a steady supply of every solid and microbe in kg COD/(m³·d), which gives each of them a logarithm.
    """
    tank = plant.digester
    fixed = {
        **DEFAULTS,
        **plant.parameters,
        **{f"f_{process}": 1.0 for process in PROCESSES},
        **{"V_gas": tank.gas_volume_m3, "kappa": _KAPPA[tank.convention]},
        **{"T_ref": tank.gas_reference_c + ZERO_CELSIUS, **pressure_inputs(plant)},
    }
    stated = {name: plant.value(name) for name in plant.estimable}
    traces = dict.fromkeys(_FED_ONLY, trace * tank.liquid_volume_m3)

    def bind(controls: Values, variable: Values) -> Values:
        p = {**stated, **variable}
        inputs = {**fixed, **variable, **titrator_offsets(plant, variable), "q": 0, "V": p["working_volume"]}
        inputs["T"] = controls.get(TEMPERATURE, p["working_temperature"] + ZERO_CELSIUS)
        inputs |= {name: inputs[name] * p["ammonia_tolerance"] for name in ("K_I_nh3_ac", "K_I_nh3_pro")}
        inputs |= {f"in_{state}": traces.get(state, 0.0) for state in (*LIQUID, "ash")}
        for name, feed in plant.feeds.items():
            flow = controls[name] * p[f"{name}.level"]
            strength = p[f"{name}.strength"] * math.e ** p.get(f"{name}.strength_wander", 0)
            dose = flow * strength * controls.get(f"{name}.content", 1)
            inlet = adjust_inlet(feed.inlet, p[f"{name}.nitrogen"], p[f"{name}.speed"], p["inerts"])
            inputs["q"] = inputs["q"] + flow
            for state, content in {**inlet, "ash": feed.contents.ash}.items():
                if not is_exactly(content, 0):
                    inputs[f"in_{state}"] = inputs[f"in_{state}"] + content * dose
        if not is_exactly(p["buffer"], 0):
            inputs["in_S_an"] = inputs["in_S_an"] - inputs["q"] * p["buffer"] / _CACO3
        if not is_exactly(carbon := variable.get("feed_carbon", 0) + tank.feed_carbon, 0):
            solids = sum(inputs[f"in_{pool}"] for pools in POOLS.values() for pool in pools)
            inputs["in_S_IC"] = inputs["in_S_IC"] + carbon * _CARBON_PER_COD * solids
        return apply_upsets(inputs, variable)

    instruments = tuple(
        (Titrator if name == plant.titrator else Instrument)(
            name, s.measures, s.std, s.rel_std, plant.sensor_scale(name), s.gain, s.offset, s.averaged
        )
        for name, s in plant.sensors.items()
    )
    form = form if plant.titrator is None else with_titrator(form)
    form = with_quantities(form, plant.quantities)
    form = with_ash(form) if tank.ash == "feeds" and "ash" not in form.states else form
    warms = tank.logged_temperature or any(parameter.name == "temperature_change" for parameter in parameters)
    form = with_temperature(form) if warms and "temperature_c" not in form.states else form
    if factors := tuple(pair for pair in plant.learned.items() if f"f_{pair[0]}" in form.inputs):
        form = with_factors(form, factors)
    defaults = tuple(condition.default for condition in plant.conditions.values())
    return Model(
        form,
        tuple(plant.controls),
        parameters,
        instruments,
        bind,
        alarm=plant.alarm_quantity,
        default_controls=defaults,
    )


def hold_inputs(model: Model, inputs: Values) -> Model:
    """Return a model in which some inputs of the equations have these values, whatever it bound them to."""
    return replace(model, bind=lambda controls, parameters: {**model.bind(controls, parameters), **inputs})


def variables_at(model: Model, state: Mapping[str, float]) -> Float[Array, "1 variables"]:
    """Return a digester model's variables for the 41 states, which may come with the ash."""
    inputs = model.inputs(model.idle_controls[None], model.nominal)
    named = dict(zip(model.dae.inputs, inputs[0], strict=True))
    values = {
        **dict.fromkeys(model.dae.states, 0.0),
        "ash": volatile_solids(state) * (1 / VOLATILE_SHARE - 1),
        "temperature_c": named["T"] - ZERO_CELSIUS,
        **model.dae.algebraics,
        **to_coordinates(state, named["kappa"]),
    }
    return find_pH(model, np.array([[values[name] for name in model.dae.variables]]), inputs)


def find_pH(model: Model, y: Variables, inputs: Inputs) -> Variables:
    """Return variables with the pH that their ions give. Where dissolved CO₂ is one of them, it stays as it is."""
    kept = tuple("S_co2" if name == "sum_IC" and "S_co2" in model.dae.algebraics else name for name in model.dae.states)
    return model.integrator.solve_algebraic(y, inputs, kept)


def points_from_table(model: Model, table: pd.DataFrame, controls: Controls, parameters: Parameters) -> Points:
    """Return an estimation model's points, from a table of the 41 states, pH and TS.

    The pH is better known than the strong ions, so `S_an` is whatever closes the charge balance.
    """
    inputs = dict(zip(model.dae.inputs, model.inputs(controls, parameters).T, strict=True))
    known = to_coordinates({name: table[name].to_numpy() for name in STATES}, inputs["kappa"])
    known["temperature_c"] = np.asarray(table.get("temperature_c", inputs["T"] - ZERO_CELSIUS))
    known["ash"] = 10 * table["TS"].to_numpy() - volatile_solids(known)
    known["pH"] = table["pH"].to_numpy()
    known["S_an"] = solve_explicitly(inputs | {name: known[name] for name in model.dae.variables}, NUMPY)["S_an"]
    points = np.column_stack([*(known[name] for name in model.dae.coordinates), parameters])
    return apply_log(np.where(model.logarithmic, points.clip(min=1e-30), points), model.logarithmic)
