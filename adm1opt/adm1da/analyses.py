"""What a laboratory would find in a sample of the liquid: solids, acids, alkalinity and a titrator's FOS."""

from dataclasses import replace

from adm1opt.adm1da.acid_base import T_STANDARD, Solution
from adm1opt.adm1da.processes import total_nitrogen
from adm1opt.adm1da.species import ACIDS, BASE_OF, BIOMASS, POOLS
from adm1opt.dae.equations import NUMPY, Ops, Scalar, Values

CRITICAL_FOS_TAC = 0.6  # Above it, a digester is commonly taken to be overloaded.
VOLATILE_SHARE = 0.8  # the share of the solids that is not ash, in forms without ash as a state

_COD_PER_VS = {"ch": 1.03, "pr": 1.5, "li": 2.9}
_OTHER_SOLIDS = ("X_I", *BIOMASS, "S_su", "S_aa", "S_fa", "S_I")  # at 1.42 kg COD per kg
_MIN_TAC = 0.1  # kg/m³, in FOS/TAC. Below pH 5 TAC is negative, and a negative ratio would pass for healthy.

# The end points of a titration at 25 °C: pH 5 for TAC, and then pH 4.4 for FOS.
_TAC_END = Solution.from_temperature(T_STANDARD, 1e-5, NUMPY)
_FOS_END = replace(_TAC_END, H=10**-4.4)
# The kmol of acid that a unit of each total takes up between them.
_ACID_UPTAKE = {
    pair: float(_TAC_END.base_share(pair) - _FOS_END.base_share(pair)) / ACIDS.get(pair, 1) for pair in (*ACIDS, "S_IC")
}


def volatile_solids(c: Values) -> Scalar:
    """Return the volatile solids in kg/m³."""
    polymers = sum(sum(c[pool] for pool in POOLS[polymer]) / cod for polymer, cod in _COD_PER_VS.items())
    return polymers + sum(c[name] for name in _OTHER_SOLIDS) / 1.42


def analyse_sample(c: Values, water: Solution, kappa: Scalar, ops: Ops, ash: Scalar = None) -> dict[str, Scalar]:
    """Return the laboratory values of the liquid `c`, whose `ash` in kg/m³ may be known.

    Solids are in percent of mass. The others are in kg/m³: VFA as acetic acid, TAC as CaCO₃, the rest as themselves.
    """
    VS = volatile_solids(c) / 10
    VFA = 60 * sum(c[acid] / cod for acid, cod in ACIDS.items())
    TAC = 50 * _alkalinity(c, water, kappa)
    return {
        "TS": VS / VOLATILE_SHARE if ash is None else VS + ash / 10,
        "VFA": VFA,
        "TAC": TAC,
        "FOS_TAC": VFA / _clip_tac(TAC, ops),
        "VS": VS,
        "acetate": 60 / ACIDS["S_ac"] * c["S_ac"],
        "propionate": 74 / ACIDS["S_pro"] * c["S_pro"],
        "NH4_N": 14 * c["S_IN"],
    }


def titrate(sample: Values, offsets: Values, ops: Ops) -> dict[str, Scalar]:
    """Return what a titrator shows: `FOS` in kg/m³ as acetic acid, and `FOS_TAC_titrated`.

    Nordmann's method counts the acid that takes a sample from pH 5.0 to 4.4, so bicarbonate reads as acids too
    (Liu et al. 2021, Applied Sciences 11, 11843). His formula is (1.66·B − 0.15)·500 mg/L, where B is the mL of 0.05 M
    sulphuric acid for a sample of 20 mL.

    Args:
        sample: The totals of the four acids and of inorganic carbon, and `TAC`.
        offsets: `FOS_offset` in kg/m³, and `FOS_TAC_offset` as a share of TAC. Both act on both results.
        ops: The back end.
    """
    acid_used = sum(uptake * sample[pair] for pair, uptake in _ACID_UPTAKE.items()) + _FOS_END.H - _TAC_END.H
    TAC = _clip_tac(sample["TAC"], ops)
    FOS = 166 * acid_used - 0.075 + offsets["FOS_offset"] + offsets["FOS_TAC_offset"] * TAC
    return {"FOS": FOS, "FOS_TAC_titrated": FOS / TAC}


def _alkalinity(c: Values, water: Solution, kappa: Scalar) -> Scalar:
    """Return the acid that titrates the liquid to pH 5, in kmol/m³."""
    end = replace(water, H=_TAC_END.H)
    totals = {**c, "S_IN": total_nitrogen(c, kappa)}
    bases = sum((c[base] - totals[pair] * end.base_share(pair)) / ACIDS.get(pair, 1) for pair, base in BASE_OF.items())
    return bases + kappa * (c["S_an"] - c["S_cat"])


def _clip_tac(TAC: Scalar, ops: Ops) -> Scalar:
    return _MIN_TAC + ops.ramp(TAC - _MIN_TAC)
