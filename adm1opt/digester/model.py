"""ADM1da bound to a plant: its tanks, its feeds, its sensors and its parameters."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from adm1opt.adm1da.analyses import VOLATILE_SHARE, volatile_solids
from adm1opt.adm1da.forms import (
    solve_explicitly,
    to_coordinates,
    with_level,
    with_quantities,
    with_temperature,
    with_titrator,
    with_tracer,
)
from adm1opt.adm1da.gas_store import STORE, STORE_OUTPUTS, SUN, SUNLIT_STORE, USUAL_STORE
from adm1opt.adm1da.parameters import ZERO_CELSIUS
from adm1opt.adm1da.species import GAS_FLOWS, REPORTED
from adm1opt.arrays import Array, Float
from adm1opt.dae.equations import NUMPY, Dae, Scalar, Values
from adm1opt.dae.names import get_local_name, get_unit_name, qualify, qualify_keys, select_unit
from adm1opt.dae.terms import with_factors
from adm1opt.digester.flowsheet import compose_plant
from adm1opt.digester.inputs import PlantInputs
from adm1opt.inference.instrument import Instrument
from adm1opt.inference.layout import apply_log
from adm1opt.inference.model import Controls, Model, Parameters, Points
from adm1opt.inference.parameter import Parameter
from adm1opt.integrate.integrator import Inputs, Variables
from adm1opt.plant.plant import Plant
from adm1opt.schema.conditions import STORE_TEMPERATURE

_USUAL_VS_REDUCTION = 0.5  # That of a state which does not say what was fed.


class Titrator(Instrument):
    """A plant's titrator. Its offset is part of the output that it reads, so that the output has its uncertainty."""

    def read(self, outputs: Values, parameters: Values) -> Scalar:
        """Return the reading, without adding the offset a second time."""
        return super().read(outputs, {**parameters, f"{self.name}.offset": 0.0})


def build_model(
    plant: Plant, form: Dae, parameters: tuple[Parameter, ...] = (), trace: float = 0.0, sunlit: bool = False
) -> Model:
    """Build the model of a plant. Its controls are `plant.controls`: flows in m³/d, power in kW, and the conditions.

    Args:
        form: the form of each tank's equations.
        parameters: those that stay variable. The others take the plant file's values.
        trace: a steady supply of every solid and microbe in kg COD/(m³·d), which gives each of them a logarithm.
        sunlit: whether the temperature of a gas store swings by itself, unless it is logged.
    """
    names = {parameter.name for parameter in parameters}
    forms = tuple(
        _extend_form(plant, tank, form, qualify(tank, "temperature_change") in names) for tank in plant.all_tanks
    )
    store = plant.gas_store and (SUNLIT_STORE if sunlit and not plant.gas_store.logged_temperature else STORE)
    of_store = (*SUN, *STORE_OUTPUTS, *plant.engines, *plant.flares, STORE_TEMPERATURE)
    others = plant.flows({})[len(plant.feeds) :].tolist()
    return Model(
        forms[0] if plant.is_one_tank else compose_plant(plant.topology, forms, store),
        tuple(plant.controls),
        parameters,
        list_instruments(plant),
        PlantInputs(plant, trace),
        alarm=tuple(plant.alarms.values()) if plant.tanks else plant.alarms[""],
        default_controls=(*others, *(condition.default for condition in plant.conditions.values())),
        subgrid=frozenset(of_store if store else ()),
    )


def list_instruments(plant: Plant) -> tuple[Instrument, ...]:
    """Return a plant's sensors as its file states them."""
    return tuple(
        (Titrator if name in plant.titrators.values() else Instrument)(
            name, plant.sensor_outputs[name], s.std, s.rel_std, plant.sensor_scale(name), s.gain, s.offset, s.averaged
        )
        for name, s in plant.sensors.items()
    )


def _extend_form(plant: Plant, name: str, form: Dae, may_cool: bool) -> Dae:
    """Return a form with the further states and outputs that one of a plant's tanks needs."""
    tank = plant.all_tanks[name]
    form = with_level(form) if name in plant.varying_tanks and "fill" not in form.states else form
    form = with_titrator(form) if name in plant.titrators else form
    form = with_quantities(form, plant.list_quantities(name))
    form = with_tracer(form, "ash") if tank.ash == "feeds" and "ash" not in form.states else form
    if "VS_reduction" in plant.list_quantities(name) and "VS_fed" not in form.states:
        form = with_tracer(form, "VS_fed")
    form = (
        with_temperature(form) if (tank.logged_temperature or may_cool) and "temperature_c" not in form.states else form
    )
    if factors := tuple(pair for pair in plant.learned.items() if f"f_{pair[0]}" in form.inputs):
        form = with_factors(form, factors)
    return form


def list_reported(tanks: Iterable[str]) -> list[str]:
    """Return the columns that every result table has: each tank's states and main outputs, and the plant's gas."""
    return list(dict.fromkeys((*(qualify(tank, name) for tank in tanks for name in REPORTED), *GAS_FLOWS)))


def find_tanks(columns: Iterable[str]) -> list[str]:
    """Return the tanks whose states are among a table's columns."""
    return [get_unit_name(name) for name in columns if get_local_name(name) == REPORTED[0]]


def list_tanks(model: Model) -> list[str]:
    """Return the names of the tanks in a plant's model."""
    return [get_unit_name(name) for name in model.dae.algebraics if name.endswith("pH")]


def hold_inputs(model: Model, inputs: Values) -> Model:
    """Return a model in which some inputs of the equations have these values, whatever it bound them to."""
    return replace(model, bind=lambda controls, parameters: {**model.bind(controls, parameters), **inputs})


def hold_store(model: Model) -> Model:
    """Return a plant's model in which a gas store stays at its usual level, as it must for any steady state."""
    return hold_inputs(model, {"store_held": 1.0}) if "store_held" in model.dae.inputs else model


def find_highest_fos_tac(model: Model, outputs: Float[Array, "rows outputs"]) -> Float[Array, "rows"]:
    """Return the highest true FOS/TAC in each row, among the tanks that should not be sour."""
    ratios = [model.output_names.index(qualify(get_unit_name(alarm), "FOS_TAC")) for alarm in model.alarms]
    return outputs[:, ratios].max(axis=1)


def with_fills(model: Model, y: Variables, fills: Mapping[str, float | None]) -> Variables:
    """Return variables in which some tanks are filled to a share of their volume. None leaves one as it is."""
    y = y.copy()
    for tank, fill in fills.items():
        if fill:
            y[:, model.dae.variables.index(qualify(tank, "fill"))] = fill
    return y


def variables_at(model: Model, state: Mapping[str, float]) -> Float[Array, "1 variables"]:
    """Return a plant model's variables for each tank's 41 states.

    Those may come with the tracers and `V_liquid`, and with the states of the gas store.
    """
    inputs = model.inputs(model.idle_controls[None], model.nominal)
    named = dict(zip(model.dae.inputs, inputs[0], strict=True))
    values = {**dict.fromkeys(model.dae.states, 0.0), **model.dae.algebraics, **complete_state(model, state, named)}
    return find_pH(model, np.array([[values[name] for name in model.dae.variables]]), inputs)


def complete_state(model: Model, state: Any, inputs: Values) -> dict[str, Any]:
    """Return values for the variables of every form, from a result's columns. What those lack is as usual."""
    values = {**USUAL_STORE, **dict.fromkeys(SUN, 0.0), **{name: state[name] for name in USUAL_STORE if name in state}}
    for tank in list_tanks(model):
        c, u = select_unit(tank, state), select_unit(tank, inputs)
        usual = {"ash": volatile_solids(c) * (1 / VOLATILE_SHARE - 1), "temperature_c": u["T"] - ZERO_CELSIUS}
        usual["VS_fed"] = volatile_solids(c) / (1 - _USUAL_VS_REDUCTION)
        usual["fill"] = c["V_liquid"] / u["V"] if "V_liquid" in c else u.get("fill_high", 1.0)
        values |= qualify_keys(tank, usual | to_coordinates(c, u["kappa"]))
    return values


def find_pH(model: Model, y: Variables, inputs: Inputs) -> Variables:
    """Return variables with the pH that their ions give. Where dissolved CO₂ is one of them, it stays as it is."""
    dae = model.dae
    kept = tuple(dae.stand_ins.get(name, name) if name.endswith("sum_IC") else name for name in dae.states)
    return model.integrator.solve_algebraic(y, inputs, kept)


def points_from_table(model: Model, table: pd.DataFrame, controls: Controls, parameters: Parameters) -> Points:
    """Return an estimation model's points, from a table of each tank's 41 states, pH and TS.

    The pH is better known than the strong ions, so `S_an` is whatever closes the charge balance.
    """
    inputs = dict(zip(model.dae.inputs, model.inputs(controls, parameters).T, strict=True))
    known = complete_state(model, {str(name): column.to_numpy() for name, column in table.items()}, inputs)
    for tank in list_tanks(model):
        c = select_unit(tank, known)
        known[qualify(tank, "ash")] = 10 * c["TS"] - volatile_solids(c)
        v = select_unit(tank, inputs | {name: known[name] for name in model.dae.variables})
        known[qualify(tank, "S_an")] = solve_explicitly(v, NUMPY)["S_an"]
    points = np.column_stack([*np.broadcast_arrays(*(known[name] for name in model.dae.coordinates)), parameters])
    return apply_log(np.where(model.logarithmic, points.clip(min=1e-30), points), model.logarithmic)
