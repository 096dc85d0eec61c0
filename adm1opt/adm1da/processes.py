"""The 24 biochemical processes: their stoichiometry, their inhibition and their rates."""

from adm1opt.adm1da.acid_base import Solution
from adm1opt.adm1da.species import ACIDS, CARBON, GROUPS, NITROGEN, POLYMERS
from adm1opt.dae.equations import Ops, Scalar, Values

# Disintegration, hydrolysis and decay, as process: (its rate constant, the state that it consumes).
_FIRST_ORDER = {
    **{f"dis_{pool}_{p}": (f"k_dis_{pool}", f"X_{pool}_{p}") for pool in ("PS", "PF") for p in POLYMERS},
    **{f"hyd_{p}": (f"k_hyd_{p}", f"X_S_{p}") for p in POLYMERS},
    **{f"decay_{g}": (f"k_dec_{g}", f"X_{g}") for g in GROUPS},
}
_MONOMERS = {"ch": {"S_su": 1.0}, "pr": {"S_aa": 1.0}, "li": {"S_fa": 0.95, "S_su": 0.05}}
_SOLIDS_VOLUME = {"hyd_ch": 0.9375 / 1550, "hyd_pr": 0.6125 / 1370, "hyd_li": 0.3474 / 920}  # m³ per kg COD
# The uptakes, as substrate: (the group that grows on it, the products' shares of what does not become biomass).
_UPTAKES = {
    "su": ("su", {"S_h2": 0.19, "S_bu": 0.13, "S_pro": 0.27, "S_ac": 0.41}),
    "aa": ("aa", {"S_h2": 0.06, "S_va": 0.23, "S_bu": 0.26, "S_pro": 0.05, "S_ac": 0.40}),
    "fa": ("fa", {"S_ac": 0.7, "S_h2": 0.3}),
    "va": ("c4", {"S_pro": 0.54, "S_ac": 0.31, "S_h2": 0.15}),
    "bu": ("c4", {"S_ac": 0.8, "S_h2": 0.2}),
    "pro": ("pro", {"S_ac": 0.57, "S_h2": 0.43}),
    "ac": ("ac", {"S_ch4": 1.0}),
    "h2": ("h2", {"S_ch4": 1.0}),
}

PROCESSES = (*_FIRST_ORDER, *(f"uptake_{substrate}" for substrate in _UPTAKES))

# Added to a denominator, this keeps 0/0 at zero. It is far below the rounding of any real denominator.
TINY = 1e-30


def stoichiometry(k: Values, kappa: Scalar) -> dict[str, dict[str, Scalar]]:
    """Return the Petersen matrix: for each process, the change in each state per unit of rate.

    The coefficients of `S_IC` and `S_IN` are whatever closes the process's carbon and nitrogen balances.
    """
    remains = {"X_I": 0.2, "X_S_ch": 0.8 * 0.2456, "X_S_pr": 0.8 * 0.7093, "X_S_li": 0.8 * (0.0451 + 0.0004 * kappa)}
    products = {
        **{f"dis_{pool}_{p}": {f"X_S_{p}": 1.0} for pool in ("PS", "PF") for p in POLYMERS},
        **{f"hyd_{p}": monomers for p, monomers in _MONOMERS.items()},
        **{f"decay_{g}": remains for g in GROUPS},
    }
    table = {process: {source: -1.0, **products[process]} for process, (_, source) in _FIRST_ORDER.items()}
    for substrate, (group, shares) in _UPTAKES.items():
        Y = k[f"Y_{group}"]
        formed = {name: (1 - Y) * share for name, share in shares.items()}
        table[f"uptake_{substrate}"] = {f"S_{substrate}": -1.0, f"X_{group}": Y, **formed}
    for row in table.values():
        for inorganic, content in (("S_IC", CARBON), ("S_IN", NITROGEN)):
            row[inorganic] = -sum(content[name] * change for name, change in row.items() if name in content)
    return table


def total_nitrogen(c: Values, kappa: Scalar) -> Scalar:
    """Return the inorganic nitrogen as the convention counts it: PyADM1ODE adds the free ammonia once more."""
    return c["S_IN"] + kappa * c["S_nh3"]


def _hill(c: Scalar, K: Scalar, n: int = 1) -> Scalar:
    """Return a Hill function, which falls from 1 to 0 as `c` rises and is one half at `K`."""
    return 1 / (1 + (c / K) ** n)


def inhibition_factors(c: Values, k: Values, water: Solution, kappa: Scalar, ops: Ops) -> dict[str, Scalar]:
    """Return the factors that slow the uptakes, from 1 (uninhibited) to 0."""
    free_acid = {a: c[f"S_{a}"] / ACIDS[f"S_{a}"] * (1 - water.base_share(f"S_{a}")) for a in ("pro", "ac")}
    factors = {
        "I_N": 1 - _hill(total_nitrogen(c, kappa), k["K_S_IN"]),
        "I_C": 1 - _hill(c["S_IC"], k["K_S_IC"], 2),
        "I_pH_acidogens": _hill(water.H, k["K_I_H_bacteria"]),
        "I_pH_acetogens": _hill(water.H, k["K_I_H_bacteria"], 2),
        **{f"I_pH_{g}": _hill(water.H, k[f"K_I_H_{g}"], 3) for g in ("ac", "h2")},
        **{f"I_h2_{g}": _hill(c["S_h2"], k[f"K_I_h2_{g}"]) for g in ("fa", "c4", "pro")},
        **{f"I_nh3_{g}": _hill(c["S_nh3"], k[f"K_I_nh3_{g}"], 2) for g in ("pro", "ac")},
        **{f"I_acid_{g}": _hill(free_acid[g], k[f"K_I_acid_{g}"]) for g in ("pro", "ac")},
    }
    return {name: ops.share(name, value) for name, value in factors.items()}


def process_rates(c: Values, k: Values, factors: Values) -> dict[str, Scalar]:
    """Return each process's rate in kg COD/(m³·d), given the inhibition `factors`."""
    # Valerate and butyrate compete for one group, in proportion to their concentrations.
    c4 = factors["I_pH_acetogens"] * factors["I_h2_c4"] / (c["S_va"] + c["S_bu"] + TINY)
    inhibition = {
        "su": factors["I_pH_acidogens"],
        "aa": factors["I_pH_acidogens"],
        "fa": factors["I_pH_acetogens"] * factors["I_h2_fa"],
        "va": c["S_va"] * c4,
        "bu": c["S_bu"] * c4,
        "pro": factors["I_pH_acetogens"] * factors["I_h2_pro"] * factors["I_acid_pro"] * factors["I_nh3_pro"],
        "ac": factors["I_pH_ac"] * factors["I_acid_ac"] * factors["I_nh3_ac"],
        "h2": factors["I_pH_h2"] * factors["I_C"],
    }
    rates = {process: k[constant] * c[source] for process, (constant, source) in _FIRST_ORDER.items()}
    for substrate, (group, _) in _UPTAKES.items():
        S = c[f"S_{substrate}"]
        monod = k[f"k_m_{group}"] * S / (k[f"K_S_{group}"] + S)
        rates[f"uptake_{substrate}"] = monod * c[f"X_{group}"] * factors["I_N"] * inhibition[substrate]
    return rates


def shrinkage(rates: Values) -> Scalar:
    """Return the share of the liquid volume that hydrolysis removes per day."""
    return sum(volume * rates[process] for process, volume in _SOLIDS_VOLUME.items())
