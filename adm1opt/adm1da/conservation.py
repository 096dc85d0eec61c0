"""What no reaction makes or destroys: COD, carbon and nitrogen, in the whole tank."""

from typing import NamedTuple

from adm1opt.adm1da.acid_base import R, Solution
from adm1opt.adm1da.balances import TankState
from adm1opt.adm1da.forms import tempered
from adm1opt.adm1da.gas import SOLUBLE, Headspace
from adm1opt.adm1da.processes import PROCESSES, TINY
from adm1opt.adm1da.species import BASE_OF, CARBON, LIQUID, NITROGEN, ORGANIC, STATES
from adm1opt.dae.equations import NUMPY, Scalar, Values

# Per unit of each state: kg of COD, and kmol.
_CONTENTS = {
    "COD": dict.fromkeys(ORGANIC, 1.0),
    "carbon": CARBON | {"S_IC": 1.0},
    "nitrogen": NITROGEN | {"S_IN": 1.0},
}


class Account(NamedTuple):
    """What the tank holds, and what the feed brings and the effluent and the gas take each day."""

    held: Scalar
    fed: Scalar
    drained: Scalar
    vented: Scalar


def digester_at(outputs: Values, inputs: Values) -> TankState:
    """The terms of the balances in NumPy, from the 41 states, pH and perhaps the temperature."""
    learned = {f"f_{process}": outputs.get(f"f_{process}", 1.0) for process in PROCESSES}
    v = tempered({**learned, **inputs, **{name: outputs[name] for name in ("pH", "temperature_c") if name in outputs}})
    water, gas = Solution.at(v["T"], 10 ** -v["pH"], NUMPY), Headspace.at(v, NUMPY)
    return TankState.of(v, {name: outputs[name] for name in STATES}, water, gas, NUMPY)


def accounts(digester: TankState, Q_gas: Scalar) -> dict[str, Account]:
    """For a stated gas flow, which need not be the one that the liquid releases."""
    v, c, V = digester.v, digester.c, digester.V
    vent = Q_gas / digester.gas.flows(c, 1.0, V, v["T_ref"], v["kappa"])["Q_gas"]
    gas = {state: units * c[name] / (R * v["T"]) for name, (state, units, *_) in SOLUBLE.items()}  # per m³ of headspace
    brought = {name: v[f"in_{name}"] for name in LIQUID}

    def account(content: Values) -> Account:
        def within(amounts: Values) -> Scalar:
            bases = (content[pair] * amounts.get(BASE_OF[pair], 0.0) for pair in ("S_IC", "S_IN") if pair in content)
            return sum(share * amounts.get(name, 0.0) for name, share in content.items()) + v["kappa"] * sum(bases)

        liquid, above = V * within(c), within(gas)
        vented = above * V * vent / (c["p_total"] + TINY)
        return Account(liquid + v["V_gas"] * above, within(brought), digester.D * liquid, vented)

    return {name: account(content) for name, content in _CONTENTS.items()}
