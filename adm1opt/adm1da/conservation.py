"""The balances of COD, carbon and nitrogen over the whole tank, by which a result can be checked."""

from typing import NamedTuple

from adm1opt.adm1da.acid_base import R, Solution
from adm1opt.adm1da.balances import TankState
from adm1opt.adm1da.forms import with_liquid_temperature
from adm1opt.adm1da.gas import SOLUBILITY, Headspace
from adm1opt.adm1da.processes import PROCESSES, TINY
from adm1opt.adm1da.species import BASE_OF, CARBON, LIQUID, NITROGEN, ORGANIC, STATES
from adm1opt.dae.equations import NUMPY, Scalar, Values

# What a unit of each state contains: kg of COD, and kmol of carbon and nitrogen.
_CONTENTS = {
    "COD": dict.fromkeys(ORGANIC, 1.0),
    "carbon": CARBON | {"S_IC": 1.0},
    "nitrogen": NITROGEN | {"S_IN": 1.0},
}


class ConservationBalance(NamedTuple):
    """The balance of one conserved quantity, in kg COD or kmol.

    Attributes:
        held: The amount in the liquid and the headspace.
        fed: What the feed brings per day.
        drained: What the effluent takes per day.
        vented: What the gas takes per day.
    """

    held: Scalar
    fed: Scalar
    drained: Scalar
    vented: Scalar


def evaluate_tank(outputs: Values, inputs: Values) -> TankState:
    """Evaluate the tank in NumPy from a result's `outputs`.

    These hold the 41 states and the pH, and may hold `temperature_c` and learned factors on the process rates.
    """
    factors = {f"f_{process}": outputs.get(f"f_{process}", 1.0) for process in PROCESSES}
    conditions = {name: outputs[name] for name in ("pH", "temperature_c") if name in outputs}
    v = with_liquid_temperature({**factors, **inputs, **conditions})
    water = Solution.from_temperature(v["T"], 10 ** -v["pH"], NUMPY)
    return TankState.from_states(
        v, {name: outputs[name] for name in STATES}, water, Headspace.from_inputs(v, NUMPY), NUMPY
    )


def compute_balances(tank: TankState, Q_gas: Scalar) -> dict[str, ConservationBalance]:
    """Return the balances of "COD", "carbon" and "nitrogen".

    The gas flow `Q_gas`, in m³/d, need not be the one that the liquid releases.
    """
    v = tank.v
    c = tank.c
    vent = Q_gas / tank.gas.flows(c, 1.0, tank.V, v["T_ref"], v["kappa"])["Q_gas"]
    headspace = {gas.state: gas.per_kmol * c[name] / (R * v["T"]) for name, gas in SOLUBILITY.items()}  # per m³
    inflow = {name: v[f"in_{name}"] for name in LIQUID}

    fed, liquid, gas = (sum_contents(amounts, v["kappa"]) for amounts in (inflow, c, headspace))
    return {
        name: ConservationBalance(
            tank.V * liquid[name] + v["V_gas"] * gas[name],
            fed[name],
            tank.D * tank.V * liquid[name],
            gas[name] * tank.V * vent / (c["p_total"] + TINY),
        )
        for name in _CONTENTS
    }


def sum_contents(amounts: Values, kappa: Scalar) -> dict[str, Scalar]:
    """Return the "COD", "carbon" and "nitrogen" in some amounts of the states, as the convention counts them."""

    def total(content: Values) -> Scalar:
        bases = sum(content[pair] * amounts.get(BASE_OF[pair], 0.0) for pair in ("S_IC", "S_IN") if pair in content)
        return sum(share * amounts.get(name, 0.0) for name, share in content.items()) + kappa * bases

    return {name: total(content) for name, content in _CONTENTS.items()}
