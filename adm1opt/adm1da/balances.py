"""The mass balances of the tank, which every form of the model shares."""

from dataclasses import dataclass
from typing import Self

from adm1opt.adm1da.acid_base import Solution
from adm1opt.adm1da.analyses import analyse_sample
from adm1opt.adm1da.gas import SOLUBILITY, Headspace
from adm1opt.adm1da.parameters import DEFAULTS, correct_for_temperature
from adm1opt.adm1da.processes import PROCESSES, inhibition_factors, process_rates, shrinkage, stoichiometry
from adm1opt.adm1da.species import LIQUID, STATES, TRACERS
from adm1opt.dae.equations import Ops, Scalar, Values

INPUTS = (
    *("V", "V_gas"),  # the volumes of the liquid and the headspace, in m³
    *("T", "T_ref"),  # the temperatures of the liquid and of the reported gas flows
    "kappa",
    *("p_ext", "kappa_p"),  # the headspace's pressure, and 1 if PyADM1ODE's pressure drop is taken off it
    *("FOS_offset", "FOS_TAC_offset"),  # of a titrator
    "q",  # the feed in m³/d
    *(f"in_{name}" for name in LIQUID),  # what the feed brings of each state per day
    *DEFAULTS,  # the parameters at 35 °C
    *(f"f_{process}" for process in PROCESSES),  # a factor on each rate
)
_PUMP_STOP_WIDTH = 0.005  # of the full volume, over which a pump stops as the level falls


def pumped_share(v: Values, ops: Ops) -> Scalar:
    """Return the share of their logged flow that pumps get from a tank. They stop at its level `fill_low`."""
    return (1 + ops.tanh((v["fill"] - v["fill_low"]) / _PUMP_STOP_WIDTH)) / 2 if "fill" in v else 1.0


@dataclass(frozen=True)
class TankState:
    """The terms of the balances at one instant.

    Attributes:
        v: The inputs and the pH. Some forms add `fill`, `q_pumped` or a tracer.
        c: The 41 states.
        water: The liquid's acid–base equilibria.
        gas: The headspace.
        V: The liquid's present volume in m³.
        inhibition: The factors that slow the uptakes.
        production: What reactions and gas transfer add to each liquid state per day.
        shrink: The share of the volume that hydrolysis removes per day.
        D: The dilution rate per day.
        overflow: The liquid that leaves other than through a pump, in m³/d.
        release: Each gas's flow into the headspace, in bar per day relative to the liquid volume.
    """

    v: Values
    c: Values
    water: Solution
    gas: Headspace
    V: Scalar
    inhibition: Values
    production: Values
    shrink: Scalar
    D: Scalar
    overflow: Scalar
    release: Values

    @classmethod
    def from_states(cls, v: Values, c: Values, water: Solution, gas: Headspace, ops: Ops) -> Self:
        """Evaluate the reactions, the gas transfer and the dilution at the states `c`."""
        k = correct_for_temperature(v, v["T"], ops)
        factors = inhibition_factors(c, k, water, v["kappa"], ops)
        rates = {name: ops.share(name, v[f"f_{name}"] * rate) for name, rate in process_rates(c, k, factors).items()}
        transfer = gas.transfer_rates(c, k["k_La"], ops)

        # `+=` would change a tensor or an array in place.
        production: dict[str, Scalar] = dict.fromkeys(LIQUID, 0.0)
        for process, row in stoichiometry(k, v["kappa"]).items():
            for name, coefficient in row.items():
                production[name] = production[name] + coefficient * rates[process]
        for name, solubility in SOLUBILITY.items():
            production[solubility.state] = production[solubility.state] - transfer[name]

        V = v["V"] * v["fill"] if "fill" in v else v["V"]
        shrink = shrinkage(rates)
        surplus = v["q"] / V - shrink
        if "fill" in v:
            D = ops.share("D", surplus)
            overflow = v["V"] * ops.ramp((v["fill"] - v["fill_high"]) / v["weir_days"])
        elif "q_pumped" in v:
            spilled = ops.share("spilled", ops.ramp(surplus - v["q_pumped"] / V))
            D = ops.share("D", spilled + v["q_pumped"] / V)
            overflow = V * spilled
        else:
            D = ops.share("D", ops.ramp(surplus))
            overflow = V * D
        return cls(v, c, water, gas, V, factors, production, shrink, D, overflow, gas.release_rates(transfer))

    def derivative(self, name: str) -> Scalar:
        """Return the derivative of a liquid state, leaving out the acid–base reactions."""
        return self.v[f"in_{name}"] / self.V - self.D * self.c[name] + self.production[name]

    def optional_rates(self) -> dict[str, Scalar]:
        """Return the derivatives of the tracers and of `fill`, where those are states."""
        v = self.v
        rates = {name: v[f"in_{name}"] / self.V - self.D * v[name] for name in TRACERS if name in v}
        if "fill" in v:
            rates["fill"] = (self.V * self.D - self.overflow - v.get("q_pumped", 0.0)) / v["V"]
        return rates

    def outputs(self, vent: Scalar, ops: Ops) -> dict[str, Scalar]:
        """Return the states, all that sensors can measure, and the inhibition factors."""
        v = self.v
        return {
            **{name: self.c[name] for name in STATES},
            **self.gas.flows(self.c, vent, self.V, v["T_ref"], v["kappa"]),
            "pH": v["pH"],
            **analyse_sample(self.c, self.water, v["kappa"], ops, v.get("ash")),
            **self.inhibition,
            **({"V_liquid": self.V} if "fill" in v else {}),
            **{name: v[name] for name in ("HRT", *TRACERS) if name in v},
            **({"overflow": self.overflow} if "q_pumped" in v else {}),
        }
