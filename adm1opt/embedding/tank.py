"""ADM1da's balances in a Pyomo block, scaled and initialised by a simulation. Blocks and IDAES units both use them.

`adm1opt.nlp.components` describes the variables `v`, `x` and `dxdt`. Each balance is divided by its state's
`turnover`, the fastest rate at which any variable moves it, so that the rows of the Jacobian have a like size.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyomo.environ as pyo

from adm1opt.adm1da.forms import QUASI_STEADY
from adm1opt.adm1da.gas import Headspace
from adm1opt.adm1da.species import BLOCKS, PARTICULATE, TRACERS
from adm1opt.arrays import Array, Float
from adm1opt.dae.equations import NUMPY, Dae, Equations, Scalar, Values
from adm1opt.dae.names import get_local_name, get_unit_name, qualify, select_unit
from adm1opt.digester.model import build_model, complete_state, list_tanks
from adm1opt.digester.steady_state import LIVING
from adm1opt.inference.model import Model
from adm1opt.nlp.components import add_equations, add_variables
from adm1opt.plant.plant import Plant

_TRACE = 1e-9  # In kg COD/(m³·d). With this supply, a group of microbes that washes out keeps a logarithm.
_MAX_LOG = 40.0  # How far a variable's logarithm may be from that of its scale.
_MIN_TURNOVER = 1e-3  # Per day.
# These get no logarithm. Their balances are linear, and a feed that is turned off may take them to zero.
_LINEAR = {*PARTICULATE, *BLOCKS["inerts"], *TRACERS}
_UNSCALED = {"pH": (2.0, 12.0)}  # The variables that keep their own unit, with their bounds.
_DISSOLVED_GASES = ("S_h2", "S_ch4", "S_co2")


def build_tank_model(plant: Plant) -> Model:
    """Build a plant's model in the form that is embedded."""
    return build_model(plant, QUASI_STEADY, trace=_TRACE)


def add_tank(
    b: Any, model: Model, t: Any, inputs: Callable[[float], Values], days: Callable[[float], Scalar] | None = None
) -> Callable[[float], Equations]:
    """Add the variables, the outputs and the constraints `balance` over the set `t`. The caller fixes the first state.

    Args:
        inputs: gives the DAE's inputs at a time.
        days: gives the days that one unit of `t` lasts at a time. Without it the tank is steady, and must be alive.

    Returns:
        A function that gives the equations at a time.
    """
    dae = _make_embedded_dae(model)
    living = {qualify(get_unit_name(alarm), name): least for alarm in model.alarms for name, least in LIVING.items()}
    minima = {} if days else living
    b.scale = pyo.Param(dae.variables, initialize=1.0, mutable=True)
    b.turnover = pyo.Param(dae.states, initialize=1.0, mutable=True)

    def get_bounds(name: str) -> tuple[Scalar, Scalar]:
        if name in dae.positive:
            return pyo.log(minima[name] / b.scale[name]) if name in minima else -_MAX_LOG, _MAX_LOG
        low, high = _UNSCALED.get(get_local_name(name), (None, None))
        return minima.get(name, low), high

    def balance(b: Any, name: str, time: float) -> Scalar:
        rate = equations(time).rates[name] / b.scale[name]
        if not days:
            return rate / b.turnover[name] == 0
        return (b.dxdt[name, time] - days(time) * rate) / (1 + days(time) * b.turnover[name]) == 0

    add_variables(b, dae, t, get_bounds)
    equations = add_equations(b, dae, t, model.output_names, inputs)
    b.balance = pyo.Constraint(dae.states, t, rule=balance)
    return equations


def load_tank(b: Any, model: Model, t: Any, outputs: Mapping[str, Float[Array, "times"]], inputs: Values) -> None:
    """Scale a tank by simulated `outputs` at the times `t`, and start it there. The `inputs` are the last time's."""
    dae = _make_embedded_dae(model)
    floors = model.integrator.floors
    inputs = {name: pyo.value(inputs[name]) for name in dae.inputs}
    coordinates = complete_state(model, outputs, inputs)
    for tank in list_tanks(model):
        # This form's headspace has no overpressure, and the gas flow is a hundred times as sensitive to that.
        decompression = (
            Headspace.from_inputs(select_unit(tank, inputs), NUMPY).p_rest / outputs[qualify(tank, "p_total")]
        )
        coordinates |= {key: coordinates[key] * decompression for key in (qualify(tank, n) for n in _DISSOLVED_GASES)}
    y = np.column_stack([coordinates[name] for name in dae.variables])
    positive = np.array([name in dae.positive for name in dae.variables])
    y = np.where(positive, y.clip(min=_TRACE * floors), y)

    scales = np.where(
        [get_local_name(name) in _UNSCALED for name in dae.variables], 1.0, np.abs(y).mean(axis=0) + ~positive * floors
    )
    jacobian = model.integrator.rhs_jacobian(y[-1:], np.array([list(inputs.values())], float))[0]
    turnover = (np.abs(jacobian * np.where(positive, y[-1], scales)).max(axis=1) / scales).clip(min=_MIN_TURNOVER)
    b.scale.store_values(dict(zip(dae.variables, scales.tolist(), strict=True)))
    b.turnover.store_values(dict(zip(dae.states, turnover.tolist(), strict=False)))  # The algebraic rows come last.

    for name, column in zip(dae.variables, (y / scales).T.tolist(), strict=True):
        for time, value in zip(t, column, strict=True):
            b.v[name, time].set_value(math.log(value) if name in dae.positive else value, skip_validation=True)
            if hasattr(b, "x") and name not in dae.algebraics:
                b.x[name, time].set_value(value)
    for row in getattr(b, "dxdt_disc_eq", {}).values():
        derivative, difference = row.expr.args
        derivative.set_value(pyo.value(difference))


def _make_embedded_dae(model: Model) -> Dae:
    return replace(model.dae, positive=frozenset(n for n in model.dae.positive if get_local_name(n) not in _LINEAR))
