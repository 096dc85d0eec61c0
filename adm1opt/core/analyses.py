"""What a laboratory would find in a sample of the liquid."""

from dataclasses import replace

from adm1opt.core.chemistry import Solution
from adm1opt.core.dae import Ops, Scalar, Values
from adm1opt.core.processes import total_nitrogen
from adm1opt.core.species import ACIDS, BASE_OF, BIOMASS, POOLS

CRITICAL_FOS_TAC = 0.6  # above it, a digester is commonly taken to be overloaded
VOLATILE = 0.8  # the share of the solids that is not ash, where the ash is not followed

_COD_PER_VS = {"ch": 1.03, "pr": 1.5, "li": 2.9}
_OTHER_SOLIDS = ("X_I", *BIOMASS, "S_su", "S_aa", "S_fa", "S_I")
_H_END_POINT = 1e-5  # TAC is titrated to pH 5
_LEAST_TAC = 0.1  # kg/m³ in FOS/TAC. Below pH 5 TAC is negative, and a negative ratio would pass for healthy.


def volatile_solids(c: Values) -> Scalar:
    """In kg/m³."""
    polymers = sum(sum(c[pool] for pool in POOLS[polymer]) / cod for polymer, cod in _COD_PER_VS.items())
    return polymers + sum(c[name] for name in _OTHER_SOLIDS) / 1.42


def _alkalinity(c: Values, water: Solution, kappa: Scalar) -> Scalar:
    """In kmol/m³."""
    titrated = replace(water, H=_H_END_POINT)
    totals = {**c, "S_IN": total_nitrogen(c, kappa)}
    taken_up = (
        (c[base] - totals[pair] * titrated.base_share(pair)) / ACIDS.get(pair, 1) for pair, base in BASE_OF.items()
    )
    return sum(taken_up) + kappa * (c["S_an"] - c["S_cat"])


def analyses(c: Values, water: Solution, kappa: Scalar, ops: Ops, ash: Scalar = None) -> dict[str, Scalar]:
    """Solids in percent of mass, VFA as acetic acid, TAC as CaCO₃ and the rest as themselves, in kg/m³."""
    VS = volatile_solids(c) / 10
    VFA = 60 * sum(c[acid] / cod for acid, cod in ACIDS.items())
    TAC = 50 * _alkalinity(c, water, kappa)
    return {
        "TS": VS / VOLATILE if ash is None else VS + ash / 10,
        "VFA": VFA,
        "TAC": TAC,
        "FOS_TAC": VFA / (_LEAST_TAC + ops.ramp(TAC - _LEAST_TAC)),
        "VS": VS,
        "acetate": 60 / ACIDS["S_ac"] * c["S_ac"],
        "propionate": 74 / ACIDS["S_pro"] * c["S_pro"],
        "NH4_N": 14 * c["S_IN"],
    }
