"""What a laboratory would find in a sample of the liquid."""

from dataclasses import replace

from adm1opt.adm1da.acid_base import T_STANDARD, Solution
from adm1opt.adm1da.processes import total_nitrogen
from adm1opt.adm1da.species import ACIDS, BASE_OF, BIOMASS, POOLS
from adm1opt.dae.equations import NUMPY, Ops, Scalar, Values

CRITICAL_FOS_TAC = 0.6  # above it, a digester is commonly taken to be overloaded
VOLATILE = 0.8  # the share of the solids that is not ash, where the ash is not followed

_COD_PER_VS = {"ch": 1.03, "pr": 1.5, "li": 2.9}
_OTHER_SOLIDS = ("X_I", *BIOMASS, "S_su", "S_aa", "S_fa", "S_I")
_H_END_POINT = 1e-5  # TAC is titrated to pH 5
# The kmol of acid that a unit of each total takes up between the two end points of a Nordmann titration, at 25 °C.
_H_SECOND_END_POINT = 10**-4.4
_FIRST, _SECOND = (Solution.at(T_STANDARD, H, NUMPY) for H in (_H_END_POINT, _H_SECOND_END_POINT))
_NORDMANN = {
    pair: float(_FIRST.base_share(pair) - _SECOND.base_share(pair)) / ACIDS.get(pair, 1) for pair in (*ACIDS, "S_IC")
}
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


def _positive_tac(TAC: Scalar, ops: Ops) -> Scalar:
    return _LEAST_TAC + ops.ramp(TAC - _LEAST_TAC)


def titrate(sample: Values, offsets: Values, ops: Ops) -> dict[str, Scalar]:
    """Return what a titrator shows after Nordmann: `FOS` in kg/m³ as acetic acid, and `FOS_TAC_titrated`.

    It counts the acid that takes a sample from pH 5.0 to 4.4, so bicarbonate reads as acids too.

    Args:
        sample: the totals of the four acids and of inorganic carbon, and `TAC`.
        offsets: `FOS_offset` in kg/m³, and `FOS_TAC_offset` as a share of TAC. Both act on both results.
    """
    taken_up = sum(share * sample[pair] for pair, share in _NORDMANN.items()) + _H_SECOND_END_POINT - _H_END_POINT
    TAC = _positive_tac(sample["TAC"], ops)
    FOS = 166 * taken_up - 0.075 + offsets["FOS_offset"] + offsets["FOS_TAC_offset"] * TAC
    return {"FOS": FOS, "FOS_TAC_titrated": FOS / TAC}


def analyses(c: Values, water: Solution, kappa: Scalar, ops: Ops, ash: Scalar = None) -> dict[str, Scalar]:
    """Solids in percent of mass, VFA as acetic acid, TAC as CaCO₃ and the rest as themselves, in kg/m³."""
    VS = volatile_solids(c) / 10
    VFA = 60 * sum(c[acid] / cod for acid, cod in ACIDS.items())
    TAC = 50 * _alkalinity(c, water, kappa)
    return {
        "TS": VS / VOLATILE if ash is None else VS + ash / 10,
        "VFA": VFA,
        "TAC": TAC,
        "FOS_TAC": VFA / _positive_tac(TAC, ops),
        "VS": VS,
        "acetate": 60 / ACIDS["S_ac"] * c["S_ac"],
        "propionate": 74 / ACIDS["S_pro"] * c["S_pro"],
        "NH4_N": 14 * c["S_IN"],
    }
