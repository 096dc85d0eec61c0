"""The balances that every form of the model shares."""

from dataclasses import dataclass
from typing import Self

from adm1opt.adm1da.acid_base import Solution
from adm1opt.adm1da.analyses import analyses
from adm1opt.adm1da.gas import SOLUBLE, Headspace
from adm1opt.adm1da.parameters import DEFAULTS, at_temperature
from adm1opt.adm1da.processes import PROCESSES, inhibition, process_rates, shrinkage, stoichiometry
from adm1opt.adm1da.species import LIQUID, STATES
from adm1opt.dae.equations import Ops, Scalar, Values

# Volumes in m³ and temperatures in kelvin. `kappa` is the convention, `q` the feed in m³/d, `in_NAME` what it brings
# of a state per day, and `f_PROCESS` a factor on a rate. Parameters are given at 35 °C. `p_ext` is the headspace's
# pressure in bar, and `kappa_p` is 1 where PyADM1ODE's drop is taken off it. The offsets are a titrator's.
INPUTS = (
    *("V", "V_gas", "T", "T_ref", "kappa", "p_ext", "kappa_p", "FOS_offset", "FOS_TAC_offset", "q"),
    *(f"in_{name}" for name in LIQUID),
    *DEFAULTS,
    *(f"f_{process}" for process in PROCESSES),
)
_WEIR_DAYS = 0.05


@dataclass(frozen=True)
class TankState:
    """The terms of the balances at one instant.

    Attributes:
        v: the inputs and the pH; with a dynamic volume also `V_liquid` and `HRT`.
        c: the 41 states.
        made: what reactions and gas transfer add to each liquid state per day.
        D: the rate at which the liquid states are diluted, per day.
        release: each gas's flow into the headspace.
    """

    v: Values
    c: Values
    water: Solution
    gas: Headspace
    V: Scalar
    slowed: Values
    made: Values
    shrink: Scalar
    D: Scalar
    release: Values

    @classmethod
    def of(cls, v: Values, c: Values, water: Solution, gas: Headspace, ops: Ops) -> Self:
        k = at_temperature(v, v["T"], ops)
        slowed = inhibition(c, k, water, v["kappa"], ops)
        rates = {name: ops.share(name, v[f"f_{name}"] * rate) for name, rate in process_rates(c, k, slowed).items()}
        transfer = gas.transfer(c, k["k_La"], ops)

        made: dict[str, Scalar] = dict.fromkeys(LIQUID, 0.0)
        for process, row in stoichiometry(k, v["kappa"]).items():
            for name, change in row.items():
                made[name] = made[name] + change * rates[process]
        for gas_name, (name, *_) in SOLUBLE.items():
            made[name] = made[name] - transfer[gas_name]

        V, shrink = v.get("V_liquid", v["V"]), shrinkage(rates)
        surplus = v["q"] / V - shrink
        D = ops.share("D", surplus if "V_liquid" in v else ops.ramp(surplus))
        return cls(v, c, water, gas, V, slowed, made, shrink, D, gas.release(transfer))

    def change(self, name: str) -> Scalar:
        """The derivative of a liquid state, leaving out the acid–base reactions."""
        return self.v[f"in_{name}"] / self.V - self.D * self.c[name] + self.made[name]

    def level_rates(self, ops: Ops) -> dict[str, Scalar]:
        """The derivatives of a dynamic volume and its retention time; nothing where the volume is constant."""
        if "V_liquid" not in self.v:
            return {}
        q, overflow = self.v["q"], ops.ramp((self.V - self.v["V"]) / _WEIR_DAYS)
        return {"V_liquid": q - self.V * self.shrink - overflow, "HRT": 1 - self.v["HRT"] * q / self.V}

    def ash_rates(self) -> dict[str, Scalar]:
        """The derivative of the ash, in a form that follows it."""
        return {"ash": self.v["in_ash"] / self.V - self.D * self.v["ash"]} if "ash" in self.v else {}

    def outputs(self, vent: Scalar, ops: Ops) -> dict[str, Scalar]:
        """The 41 states, all that sensors can measure, and the inhibition factors."""
        kappa = self.v["kappa"]
        return {
            **{name: self.c[name] for name in STATES},
            **self.gas.flows(self.c, vent, self.V, self.v["T_ref"], kappa),
            "pH": self.v["pH"],
            **analyses(self.c, self.water, kappa, ops, self.v.get("ash")),
            **self.slowed,
            **{name: self.v[name] for name in ("V_liquid", "HRT", "ash") if name in self.v},
        }
