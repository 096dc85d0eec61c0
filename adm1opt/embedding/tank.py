"""ADM1da in a Pyomo block, scaled and initialised by simulation."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyomo.environ as pyo

from adm1opt.adm1da.forms import QUASI_STEADY, to_coordinates
from adm1opt.adm1da.gas import Headspace
from adm1opt.adm1da.species import PARTICULATE
from adm1opt.arrays import Array
from adm1opt.dae.equations import NUMPY, Dae, Equations, Scalar, Values
from adm1opt.digester.model import build_model
from adm1opt.digester.steady_state import LIVING
from adm1opt.inference.model import Model
from adm1opt.nlp.components import add_equations, add_variables
from adm1opt.plant.plant import Plant

_TRACE = 1e-9  # kg COD/(m³·d): a group of microbes that washes out keeps a logarithm
# Their balances are linear, and a feed that is turned off may take them to zero.
_LINEAR = {*PARTICULATE, "S_I", "ash"}
_REACH = 40.0  # of a logarithm from its scale
_STEP = 1e-6


def tank_model(plant: Plant) -> Model:
    return build_model(plant, QUASI_STEADY, trace=_TRACE)


def add_tank(
    b: Any, model: Model, t: Any, inputs: Callable[[float], Values], days: Callable[[float], Scalar] | None
) -> Callable[[float], Equations]:
    """The variables, outputs and `balance`s over the set `t`. The state at its first time is the caller's to fix.

    Args:
        days: how many days a unit of `t` lasts at a time. Without it the tank is steady, and must be alive.
    """
    dae = _stated(model)
    b.scale = pyo.Param(dae.variables, initialize=1.0, mutable=True)
    b.turnover = pyo.Param(dae.states, initialize=1.0, mutable=True)

    def bounds(name: str) -> tuple[Scalar, Scalar]:
        if name == "pH":
            return 2.0 if days else LIVING[name], 12.0
        if name in LIVING and not days:
            return pyo.log(LIVING[name] / b.scale[name]), _REACH
        return (-_REACH, _REACH) if name in dae.positive else (None, None)

    def balance(b: Any, name: str, time: float) -> Scalar:
        rate = equations(time).rates[name] / b.scale[name]
        if not days:
            return rate / b.turnover[name] == 0
        return (b.dxdt[name, time] - days(time) * rate) / (1 + days(time) * b.turnover[name]) == 0

    add_variables(b, dae, t, bounds)
    equations = add_equations(b, dae, t, model.integrator.output_names, inputs)
    b.balance = pyo.Constraint(dae.states, t, rule=balance)
    return equations


def load_tank(b: Any, model: Model, t: Any, outputs: Mapping[str, Array], inputs: Array) -> None:
    """Scale a tank by simulated `outputs`, one for each of `t`, and start it there. `inputs` are the last time's."""
    dae, solver = _stated(model), model.integrator
    named = dict(zip(dae.inputs, inputs, strict=True))
    own = to_coordinates(outputs, named["kappa"])
    # This form's headspace has no overpressure, and the gas flow is a hundred times as sensitive to that.
    eased = Headspace.from_inputs(named, NUMPY).p_rest / outputs["p_total"]
    own |= {name: own[name] * eased for name in ("S_h2", "S_ch4", "S_co2")}
    y = np.column_stack([own[name] for name in dae.variables])
    positive = np.array([name in dae.positive for name in dae.variables])
    y = np.where(positive, y.clip(min=_TRACE * solver.floors), y)
    scales = np.where(np.array(dae.variables) == "pH", 1.0, np.abs(y).mean(axis=0) + ~positive * solver.floors)

    nudged = y[-1] + np.vstack([0 * scales, _STEP * np.diag(np.where(positive, y[-1], scales))])
    right = solver.rhs(nudged, np.tile(inputs, (len(nudged), 1)))[:, : len(dae.states)]
    turnover = np.abs(right[1:] - right[0]).max(axis=0) / _STEP / scales[: len(dae.states)]
    b.scale.store_values(dict(zip(dae.variables, scales.tolist(), strict=True)))
    b.turnover.store_values(dict(zip(dae.states, turnover.clip(min=1e-3).tolist(), strict=True)))
    for name, column in zip(dae.variables, (y / scales).T.tolist(), strict=True):
        for time, value in zip(t, column, strict=True):
            b.v[name, time].set_value(math.log(value) if name in dae.positive else value, skip_validation=True)
            if hasattr(b, "x") and name not in dae.algebraics:
                b.x[name, time].set_value(value)
    for row in b.dxdt_disc_eq.values() if hasattr(b, "dxdt_disc_eq") else ():
        slope, difference = row.expr.args
        slope.set_value(pyo.value(difference))


def _stated(model: Model) -> Dae:
    return replace(model.dae, positive=model.dae.positive - _LINEAR)
