"""ADM1da bound to a plant."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from adm1opt.adm1da.analyses import VOLATILE, volatile_solids
from adm1opt.adm1da.forms import coordinates_of, solve_explicitly, with_ash, with_temperature, with_titrator
from adm1opt.adm1da.parameters import DEFAULTS, ZERO_CELSIUS
from adm1opt.adm1da.processes import PROCESSES
from adm1opt.adm1da.species import BIOMASS, LIQUID, PARTICULATE, STATES
from adm1opt.arrays import Array
from adm1opt.dae.equations import NUMPY, Dae, Scalar, Values
from adm1opt.dae.terms import with_factors
from adm1opt.inference.model import Instrument, Model, Parameter
from adm1opt.plant.plant import Plant
from adm1opt.plant.pressure import pressure_inputs
from adm1opt.schema.conditions import TEMPERATURE

_CACO3 = 50.0  # kg for each kmol of charge
_KAPPA = {"conservative": 0.0, "pyadm1ode": 1.0}
# What only the feed can bring, and so may be absent altogether.
_SEEDED = (*PARTICULATE, *BIOMASS, "S_I")


class Titrator(Instrument):
    """A plant's `titrator`. Its offset is part of the output that it reads, so that the output has its uncertainty."""

    def read(self, outputs: Values, parameters: Values) -> Scalar:
        return super().read(outputs, {**parameters, f"{self.name}.offset": 0.0})


def titrator_offsets(plant: Plant, parameters: Values) -> dict[str, Scalar]:
    """The inputs `FOS_offset` and `FOS_TAC_offset`, from the titrator's stated offset or its estimated one."""
    offsets = {"FOS_offset": 0.0, "FOS_TAC_offset": 0.0}
    if (name := plant.titrator) is None:
        return offsets
    sensor = plant.sensors[name]
    scale = plant.scale_of(name) * parameters.get(f"{name}.gain", sensor.gain)
    offset = parameters.get(f"{name}.offset", sensor.offset) / scale
    return offsets | {"FOS_offset" if sensor.measures == "FOS" else "FOS_TAC_offset": offset}


def build_model(plant: Plant, form: Dae, parameters: tuple[Parameter, ...] = (), trace: float = 0.0) -> Model:
    """The plant's digester, driven by its feeds in m³/d and by its logged conditions.

    Args:
        parameters: the ones that stay variable. The others take the plant file's values.
        trace: a steady supply of every solid and microbe in kg COD/(m³·d), which gives each of them a logarithm.
    """
    tank = plant.digester
    fixed = {
        **DEFAULTS,
        **plant.parameters,
        **{f"f_{process}": 1.0 for process in PROCESSES},
        **{"V": tank.liquid_volume_m3, "V_gas": tank.gas_volume_m3, "kappa": _KAPPA[tank.convention]},
        **{"T": tank.temperature_c + ZERO_CELSIUS, "T_ref": tank.gas_reference_c + ZERO_CELSIUS},
        **pressure_inputs(plant),
    }
    inlets = {name: {**feed.inlet, "ash": feed.contents.ash} for name, feed in plant.feeds.items()}
    seeds = dict.fromkeys((*_SEEDED, "ash"), trace * tank.liquid_volume_m3)

    def bind(logged: Values, variable: Values) -> Values:
        flows, doses = {}, {}
        for name, feed in plant.feeds.items():
            flows[name] = logged[name] * variable.get(f"{name}.level", feed.level)
            doses[name] = flows[name] * variable.get(f"{name}.strength", feed.strength)
            if feed.content:
                doses[name] = doses[name] * logged[f"{name}.content"]
        brought = {
            f"in_{state}": sum(
                (inlet[state] * doses[name] for name, inlet in inlets.items() if inlet[state]), seeds.get(state, 0.0)
            )
            for state in (*LIQUID, "ash")
        }
        q = sum(flows.values())
        if "buffer" in variable or tank.buffer:
            brought["in_S_an"] = brought["in_S_an"] - q * variable.get("buffer", tank.buffer) / _CACO3
        inputs = {**fixed, **variable, **brought, **titrator_offsets(plant, variable), "q": q}
        return inputs | ({"T": logged[TEMPERATURE]} if TEMPERATURE in logged else {})

    instruments = tuple(
        (Titrator if name == plant.titrator else Instrument)(
            name, s.measures, s.std, s.rel_std, plant.scale_of(name), s.gain, s.offset, s.averaged
        )
        for name, s in plant.sensors.items()
    )
    form = form if plant.titrator is None else with_titrator(form)
    form = with_ash(form) if tank.ash == "feeds" and "ash" not in form.states else form
    form = with_temperature(form) if tank.logged_temperature and "temperature_c" not in form.states else form
    if factors := tuple(pair for pair in plant.learned.items() if f"f_{pair[0]}" in form.inputs):
        form = with_factors(form, factors)
    resting = tuple(condition.rest for condition in plant.conditions.values())
    return Model(form, tuple(plant.controls), parameters, instruments, bind, default_controls=resting)


def hold_inputs(model: Model, inputs: Values) -> Model:
    """Return a model in which some inputs of the equations have these values, whatever it bound them to."""
    return replace(model, bind=lambda controls, parameters: {**model.bind(controls, parameters), **inputs})


def variables_at(model: Model, state: Mapping[str, float]) -> Array:
    """(1, variables) of a digester model, settled, from the 41 states and perhaps the ash."""
    inputs = model.inputs(model.idle_controls[None], model.nominal)
    usual = dict.fromkeys(model.dae.states, 0.0) | {"ash": volatile_solids(state) * (1 / VOLATILE - 1)}
    usual["temperature_c"] = inputs[0, model.dae.inputs.index("T")] - ZERO_CELSIUS
    values = {
        **usual,
        **model.dae.algebraics,
        **coordinates_of(state, inputs[0, model.dae.inputs.index("kappa")]),
    }
    return model.integrator.solve_algebraic(np.array([[values[name] for name in model.dae.variables]]), inputs)


def points_from_table(model: Model, table: pd.DataFrame, controls: Array, parameters: Array) -> Array:
    """An estimation model's points, from rows of the 41 states, pH and TS, and of its controls and parameters.

    pH is the better known, so `S_an` is whatever closes the charge balance.
    """
    inputs = dict(zip(model.dae.inputs, model.inputs(controls, parameters).T, strict=True))
    own = coordinates_of({name: table[name].to_numpy() for name in STATES}, inputs["kappa"])
    own["temperature_c"] = np.asarray(table.get("temperature_c", inputs["T"] - ZERO_CELSIUS))
    own["ash"] = 10 * table["TS"].to_numpy() - volatile_solids(own)
    own = {name: own.get(name, np.asarray(table.get(name, 0 * own["ash"]))) for name in model.dae.coordinates}
    own["S_an"] = solve_explicitly(inputs | own | {"pH": table["pH"].to_numpy()}, NUMPY)["S_an"]
    points = np.column_stack([*own.values(), parameters])
    return np.where(model.logarithmic, np.log(points.clip(min=1e-30)), points)
