"""A substrate's density and inlet concentrations.

A substrate is described by its Weender analysis, by its methane potential beside a similar substrate's analysis, or
directly as concentrations. The conversion of a Weender analysis is PyADM1ODE's.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property

from adm1opt.adm1da.acid_base import KW, PKA, T_STANDARD, Solution
from adm1opt.adm1da.processes import TINY
from adm1opt.adm1da.species import ACIDS, BASE_OF, LIQUID, ORGANIC, POLYMERS, TOTALS
from adm1opt.dae.equations import NUMPY, Scalar, Values, round_ramp

METHANE_PER_COD = 0.35  # m³/kg at 0 °C, by stoichiometry
GAS_YIELDS = {"Q_gas": 0.5, "Q_ch4": 0.28, "Q_co2": 0.22}  # m³ from a kg of degradable COD, in a working digester
# The states of the original ADM1 that ADM1da lacks, as shares of its own. The composite `X_c` falls apart as in
# Rosen and Jeppsson (2006), Aspects on ADM1 implementation within the BSM2 framework.
ORIGINAL_ADM1_STATES = {
    **{f"X_{polymer}": {f"X_S_{polymer}": 1.0} for polymer in POLYMERS},
    "X_c": {"S_I": 0.1, "X_I": 0.2, "X_PF_ch": 0.2, "X_PF_pr": 0.2, "X_PF_li": 0.3},
}
# Litres of methane at 0 °C from a kilogram of degradable COD, of which a batch test leaves 5% in its biomass.
_BATCH_METHANE_PER_COD = 1000 * METHANE_PER_COD * 0.95
_MIN_SOLID_TS = 200  # kg/t. A thinner substrate can be pumped, and has the density of water.

# The parts of an analysis that may be logged: shares of the total solids, and ammonia in kg N/m³.
SHARES_OF_SOLIDS = ("VS", "fibre", "protein", "fat")
AMMONIA = "ammonia"
_ROUNDING = 1e-4  # The width over which the share of the nitrogen-free extract is kept from being negative.

_SHARES = ("fRF", "fRP", "fRFe", "fRA", "fOTSrf", "fsOTS", "ffOTS", "aXI", "aSi")
_RANGES = {
    **{"TS": (0, 1000), "NH4": (0, 100), "pH": (0, 14), "KS43": (0, 5000), "FFS": (0, 1000)},
    **dict.fromkeys(_SHARES, (0, 1)),
    **dict.fromkeys(("roh_CH", "roh_PR", "roh_LI", "roh_MI", "roh_AC", "roh_H2O"), (100, 10000)),
    **dict.fromkeys(("M_Xch", "M_Xpr", "M_Xli", "M_Sac"), (0.1, 10)),
}
_PARTS_OF_A_WHOLE = (("fRF", "fRP", "fRFe", "fRA"), ("aXI", "aSi"), ("fsOTS", "ffOTS"))


@dataclass(frozen=True, kw_only=True)
class Weender:
    """A substrate's Weender analysis, under the names that PyADM1ODE uses.

    Attributes:
        TS: Total solids, in kg/t.
        NH4: Ammonia nitrogen, in kg N/m³.
        pH: The fresh substrate's pH.
        KS43: Acid capacity to pH 4.3, in mol/m³.
        FFS: Volatile fatty acids, in kg/m³ as acetic acid.
        fRF, fRP, fRFe, fRA: Crude fibre, protein, fat and ash, as shares of TS.
        fOTSrf: The degradable share of the fibre.
        fsOTS, ffOTS: The shares of the other degradable matter that disintegrate slowly and fast.
        aXI, aSi: The particulate and dissolved inert shares of the COD.
        roh_*: The densities of carbohydrate, protein, lipid, ash, acetic acid and water, in kg/m³.
        M_*: The kg of carbohydrate, protein, lipid and acetic acid per kg COD.

    Raises:
        ValueError: A figure is out of range, or the shares of a whole add up to more than 1.
    """

    TS: float
    NH4: float
    pH: float
    KS43: float
    FFS: float
    fRF: float
    fRP: float
    fRFe: float
    fRA: float
    fOTSrf: float
    fsOTS: float
    ffOTS: float
    aXI: float
    aSi: float
    roh_CH: float = 1550.0
    roh_PR: float = 1370.0
    roh_LI: float = 920.0
    roh_MI: float = 2420.0
    roh_AC: float = 1050.0
    roh_H2O: float = 1000.0
    M_Xch: float = 0.9375
    M_Xpr: float = 0.7736
    M_Xli: float = 0.34741379310344828
    M_Sac: float = 0.9375

    def __post_init__(self) -> None:
        figures = asdict(self)
        for name, (low, high) in _RANGES.items():
            if not low <= figures[name] <= high:
                raise ValueError(f"{name} must be between {low} and {high}, not {figures[name]:g}")
        for parts in _PARTS_OF_A_WHOLE:
            if (total := sum(figures[name] for name in parts)) > 1 + 1e-9:
                raise ValueError(f"{' + '.join(parts)} must be at most 1, not {total:g}")

    @property
    def nfe(self) -> float:
        """The nitrogen-free extract, which is the rest of TS."""
        return max(0.0, 1 - self.fRF - self.fRP - self.fRFe - self.fRA)

    @property
    def components(self) -> dict[str, float]:
        """Its figure for each part that may be logged."""
        return {"VS": 1 - self.fRA, "fibre": self.fRF, "protein": self.fRP, "fat": self.fRFe, AMMONIA: self.NH4}


def density(s: Weender) -> float:
    """Return the density of the fresh substrate, in kg/m³."""
    if s.TS < _MIN_SOLID_TS:
        return 1000.0
    solids = s.TS / 1000
    acids = s.FFS / 1000
    dry_volume = (s.fRF + s.nfe) / s.roh_CH + s.fRP / s.roh_PR + s.fRFe / s.roh_LI + s.fRA / s.roh_MI
    return 1 / (solids * dry_volume + acids / s.roh_AC + max(0, 1 - solids - acids) / s.roh_H2O)


def inlet(s: Weender) -> dict[str, float]:
    """Return the concentration of each of the 37 liquid states in the fresh substrate."""
    return {name: content for name, content in _convert_analysis(s, {}).items() if name != "ash"}


def compose(analysis: "Weender | Concentrations", logged: Values) -> dict[str, Scalar]:
    """Return the liquid states and the `ash` of a substrate with other `components`, in plain arithmetic.

    Its density and its pH stay as they are.
    """
    return _convert_analysis(analysis, logged) if isinstance(analysis, Weender) else analysis.speciate(logged)


def _convert_analysis(s: Weender, logged: Values) -> dict[str, Scalar]:
    """A share that is not logged follows the volatile solids, and the nitrogen-free extract is the rest of those."""
    c: dict[str, Scalar] = dict.fromkeys(LIQUID, 0.0)
    stated = s.components
    scale = logged["VS"] / (stated["VS"] + TINY) if "VS" in logged else 1.0
    parts = {**stated, **{name: scale * stated[name] for name in SHARES_OF_SOLIDS}, **logged}
    nfe = round_ramp(parts["VS"] - parts["fibre"] - parts["protein"] - parts["fat"], _ROUNDING) if logged else s.nfe

    solids = s.TS / 1000 * density(s)
    c["ash"] = solids * (1 - parts["VS"])
    fibre = solids * parts["fibre"] * s.fOTSrf / s.M_Xch
    cod = {
        "ch": solids * nfe / s.M_Xch,
        "pr": solids * parts["protein"] / s.M_Xpr,
        "li": solids * parts["fat"] / s.M_Xli,
    }
    total = fibre + sum(cod.values())
    degradable_share = max(0.0, 1 - s.aXI - s.aSi)
    for polymer, amount in cod.items():
        c[f"X_PS_{polymer}"] = degradable_share * s.fsOTS * amount
        c[f"X_PF_{polymer}"] = degradable_share * s.ffOTS * amount
    c["X_PS_ch"] = c["X_PS_ch"] + degradable_share * fibre
    c["X_I"] = s.aXI * total
    c["S_I"] = s.aSi * total

    # Acetate and ammonia are in equilibrium at 25 °C, all inorganic carbon is bicarbonate, and anions close the charge.
    H = 10**-s.pH
    c["S_ac"] = s.FFS / s.M_Sac
    c["S_IN"] = parts[AMMONIA] / 14
    c["S_IC"] = c["S_hco3"] = s.KS43 / 1000
    for pair in ("S_ac", "S_IN"):
        c[BASE_OF[pair]] = c[pair] / (1 + H * 10 ** PKA[pair])
    c["S_an"] = c["S_IN"] - c["S_nh3"] + H - c["S_IC"] - c["S_ac_ion"] / ACIDS["S_ac"] - KW / H
    return c


def degradable_content(inlet: Values) -> Scalar:
    """Return the degradable COD of an inlet or of a tank's liquid in kg/m³. A state that it lacks is zero."""
    return sum(inlet.get(name, 0.0) for name in ORGANIC if name not in ("S_I", "X_I"))


def methane_potential(s: Weender) -> float:
    """Return the litres of methane at 0 °C that a batch test gets from a kilogram of volatile solids."""
    return _BATCH_METHANE_PER_COD * degradable_content(inlet(s)) / (density(s) * s.TS / 1000 * (1 - s.fRA))


def with_methane_potential(like: Weender, TS: float, VS: float, methane: float) -> Weender:
    """Return a substrate `like` another, with other solids and the `methane_potential` `methane`.

    `TS` is in kg/t, and `VS` is a share of it. The inert share is set so as to give the potential. Where even no
    inerts give too little, fat takes the place of other matter.

    Raises:
        ValueError: The potential is not between zero and that of pure fat.
    """

    def mix(richness: float) -> Weender:
        """Return a substrate that is all inert at a richness of 0, free of inerts at 1, and pure fat at 2."""
        degradable_share = min(richness, 1.0)
        fat = max(richness - 1, 0.0)
        scale = VS / (1 - like.fRA) * (1 - fat)
        dissolved = like.aSi / (like.aSi + like.aXI + 1e-12)
        return replace(
            like,
            TS=TS,
            FFS=like.FFS * min(TS / like.TS, 1.0) * degradable_share,
            fRF=scale * like.fRF,
            fRP=scale * like.fRP,
            fRFe=scale * like.fRFe + fat * VS,
            fRA=1 - VS,
            aXI=(1 - degradable_share) * (1 - dissolved),
            aSi=(1 - degradable_share) * dissolved,
        )

    highest = methane_potential(mix(2.0))
    if not 0 < methane < highest:
        raise ValueError(f"methane_L_per_kg_VS should be above 0 and below {highest:.0f}, that of pure fat")
    return mix(_find_root(lambda richness: methane_potential(mix(richness)) - methane, 0, 2))


@dataclass(frozen=True)
class Concentrations:
    """A substrate that is given as concentrations.

    Attributes:
        adm1: Pairs of a name and a concentration. A name is one of the totals, or a state of the original ADM1.
        pH: If it is given, `S_an` is whatever balances the charge at that pH. Otherwise the ions set the pH.
        density, ash: In kg/m³.

    Raises:
        ValueError: A figure is out of range, or both `pH` and `S_an` are given.
    """

    adm1: tuple[tuple[str, float], ...]
    pH: float | None = None
    density: float = 1000.0
    ash: float = 0.0

    def __post_init__(self) -> None:
        if negative := [name for name, value in self.adm1 if value < 0 and name != "S_an"]:
            raise ValueError(f"{negative[0]} cannot be negative")
        if not (100 <= self.density <= 10_000 and 0 <= self.ash <= self.density and 0 <= (self.pH or 0) <= 14):
            raise ValueError("density must be between 100 and 10000, ash at most that, and pH between 0 and 14")
        if self.pH is not None and "S_an" in dict(self.adm1):
            raise ValueError("give either pH or S_an, since each settles the other")

    @property
    def components(self) -> dict[str, float]:
        """Its figure for each part that may be logged."""
        stated = dict.fromkeys((*TOTALS, *ORIGINAL_ADM1_STATES), 0.0) | dict(self.adm1)
        if self.pH is not None:
            del stated["S_an"]
        return stated | {AMMONIA: 14 * stated["S_IN"]}

    @property
    def inlet(self) -> dict[str, float]:
        """The concentration of each of the 37 liquid states, with the bases in equilibrium at 25 °C."""
        return {name: float(content) for name, content in self.speciate({}).items() if name != "ash"}

    def speciate(self, logged: Values) -> dict[str, Scalar]:
        """Return those states and the `ash`, with some `logged` components in the place of the stated ones."""
        c, imbalance = self._speciate(logged, self._pH)
        return c | {"ash": self.ash} | ({} if self.pH is None else {"S_an": imbalance})

    @cached_property
    def _pH(self) -> float:
        return _find_root(lambda pH: self._speciate({}, pH)[1], -5, 19) if self.pH is None else self.pH

    def _speciate(self, logged: Values, pH: float) -> tuple[dict[str, Scalar], Scalar]:
        """Return the liquid states at a pH, and their charge."""
        figures = {**dict(self.adm1), **logged}
        if AMMONIA in figures:
            figures["S_IN"] = figures.pop(AMMONIA) / 14
        totals: dict[str, Scalar] = dict.fromkeys(TOTALS, 0.0)
        for name, value in figures.items():
            for state, share in ORIGINAL_ADM1_STATES.get(name, {name: 1.0}).items():
                totals[state] = totals[state] + share * value
        water = Solution.from_temperature(T_STANDARD, 10**-pH, NUMPY)
        c = totals | {base: totals[pair] * float(water.base_share(pair)) for pair, base in BASE_OF.items()}
        return c, water.imbalance(c)


def _find_root(function: Callable[[float], float], low: float, high: float) -> float:
    from scipy.optimize import brentq  # The import takes half a second, which most plants need not wait for.

    return float(brentq(function, low, high, xtol=1e-12))
