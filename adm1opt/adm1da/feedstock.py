"""From a substrate's Weender analysis to its density and inlet concentrations."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace

from adm1opt.adm1da import feedstock as weender
from adm1opt.adm1da.acid_base import KW, PKA, T_STANDARD, Solution
from adm1opt.adm1da.species import ACIDS, BASE_OF, LIQUID, ORGANIC, TOTALS
from adm1opt.dae.equations import NUMPY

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
    """A substrate's analysis, under the names that PyADM1ODE uses.

    Attributes:
        TS: total solids, kg/t.
        NH4: ammonia nitrogen, kg N/m³.
        KS43: acid capacity to pH 4.3, mol/m³.
        FFS: volatile fatty acids, kg/m³ as acetic acid.
        fRF, fRP, fRFe, fRA: crude fibre, protein, fat and ash, as shares of TS.
        fOTSrf: the degradable share of the fibre.
        fsOTS, ffOTS: the shares of the other degradable matter that disintegrate slowly and fast.
        aXI, aSi: the particulate and dissolved inert shares of the COD.
        roh_*: densities of carbohydrate, protein, lipid, ash, acetic acid and water, kg/m³.
        M_*: kg of carbohydrate, protein, lipid and acetic acid per kg COD.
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
        """Nitrogen-free extract, the rest of TS."""
        return max(0.0, 1 - self.fRF - self.fRP - self.fRFe - self.fRA)


def density(s: Weender) -> float:
    """kg/m³ of fresh matter. A substrate thin enough to pump counts as water."""
    if s.TS < 200:
        return 1000.0
    solids, acids = s.TS / 1000, s.FFS / 1000
    dry_volume = (s.fRF + s.nfe) / s.roh_CH + s.fRP / s.roh_PR + s.fRFe / s.roh_LI + s.fRA / s.roh_MI
    return 1 / (solids * dry_volume + acids / s.roh_AC + max(0, 1 - solids - acids) / s.roh_H2O)


def inlet(s: Weender) -> dict[str, float]:
    """The concentration of each of the 37 liquid states in the fresh substrate."""
    return dict.fromkeys(LIQUID, 0.0) | _organic_matter(s) | _acids_and_bases(s)


def _organic_matter(s: Weender) -> dict[str, float]:
    solids = s.TS / 1000 * density(s)
    fibre = solids * s.fRF * s.fOTSrf / s.M_Xch
    cod = {"ch": solids * s.nfe / s.M_Xch, "pr": solids * s.fRP / s.M_Xpr, "li": solids * s.fRFe / s.M_Xli}
    total, live = fibre + sum(cod.values()), max(0.0, 1 - s.aXI - s.aSi)
    slow = {f"X_PS_{polymer}": live * s.fsOTS * amount for polymer, amount in cod.items()}
    fast = {f"X_PF_{polymer}": live * s.ffOTS * amount for polymer, amount in cod.items()}
    slow["X_PS_ch"] += live * fibre
    return {**slow, **fast, "X_I": s.aXI * total, "S_I": s.aSi * total}


def _acids_and_bases(s: Weender) -> dict[str, float]:
    H = 10**-s.pH
    S_ac, S_IN, S_IC = s.FFS / s.M_Sac, s.NH4 / 14, s.KS43 / 1000
    S_ac_ion = S_ac / (1 + H * 10 ** PKA["S_ac"])
    S_nh3 = S_IN / (1 + H * 10 ** PKA["S_IN"])
    S_an = S_IN - S_nh3 + H - S_IC - S_ac_ion / ACIDS["S_ac"] - KW / H
    return {
        "S_ac": S_ac,
        "S_IN": S_IN,
        "S_IC": S_IC,
        "S_ac_ion": S_ac_ion,
        "S_nh3": S_nh3,
        "S_hco3": S_IC,
        "S_an": S_an,
    }


# Substrates that come without a Weender analysis: by their methane potential, or as concentrations.

# Litres of methane at 0 °C from a kilogram of degradable COD, of which a batch test leaves 5% in its biomass.
_METHANE = 350 * 0.95
YIELDS = {"Q_gas": 0.5, "Q_ch4": 0.28, "Q_co2": 0.22}  # m³ from a kg of degradable COD, in a working digester
# The states of the original ADM1 that ADM1da lacks. The composite falls apart as in Rosen and Jeppsson's version.
ORIGINAL = {
    **{f"X_{polymer}": {f"X_S_{polymer}": 1.0} for polymer in ("ch", "pr", "li")},
    "X_c": {"S_I": 0.1, "X_I": 0.2, "X_PF_ch": 0.2, "X_PF_pr": 0.2, "X_PF_li": 0.3},
}


@dataclass(frozen=True)
class Concentrations:
    """A substrate as totals of the liquid states.

    Attributes:
        pH: if given, `S_an` is whatever balances the charge there. If not, the ions set it.
        density, ash: in kg/m³.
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
    def inlet(self) -> dict[str, float]:
        totals = dict.fromkeys(TOTALS, 0.0)
        for name, value in self.adm1:
            for state, share in ORIGINAL.get(name, {name: 1.0}).items():
                totals[state] += share * value

        def at(pH: float) -> tuple[dict[str, float], float]:
            water = Solution.at(T_STANDARD, 10**-pH, NUMPY)
            c = totals | {base: float(totals[pair] * water.base_share(pair)) for pair, base in BASE_OF.items()}
            return {name: c[name] for name in LIQUID}, float(water.imbalance(c))

        c, imbalance = at(_root(lambda pH: at(pH)[1], -5, 19) if self.pH is None else self.pH)
        return c if self.pH is None else c | {"S_an": imbalance}


def _root(function: Callable[[float], float], low: float, high: float) -> float:
    from scipy.optimize import brentq  # half a second, which most plants need not wait for

    return float(brentq(function, low, high, xtol=1e-12))


def degradable(inlet: Mapping[str, float]) -> float:
    """kg COD/m³."""
    return sum(inlet[name] for name in ORGANIC if name not in ("S_I", "X_I"))


def methane_potential(s: Weender) -> float:
    """Litres at 0 °C from a kilogram of volatile solids."""
    return _METHANE * degradable(weender.inlet(s)) / (weender.density(s) * s.TS / 1000 * (1 - s.fRA))


def with_potential(like: Weender, TS: float, VS: float, methane: float) -> Weender:
    """A substrate `like` another, with `TS` in kg/t, a share `VS` of that, and a `methane_potential`.

    Its inert share is what gives that potential. Where none is small enough, fat takes the place of other matter.
    """
    organic, thicker = VS / (1 - like.fRA), TS / like.TS

    def made(richness: float) -> Weender:
        """From nothing degradable at 0, through no inerts at 1, to pure fat at 2."""
        live, fat = min(richness, 1.0), max(richness - 1, 0.0)
        kept, dissolved = organic * (1 - fat), like.aSi / (like.aSi + like.aXI + 1e-12)
        shares = {"fRF": kept * like.fRF, "fRP": kept * like.fRP, "fRFe": kept * like.fRFe + fat * VS, "fRA": 1 - VS}
        inerts = {"aXI": (1 - live) * (1 - dissolved), "aSi": (1 - live) * dissolved}
        return replace(like, TS=TS, FFS=like.FFS * min(thicker, 1.0) * live, **shares, **inerts)

    if not 0 < methane < (most := methane_potential(made(2.0))):
        raise ValueError(f"methane_L_per_kg_VS should be above 0 and below {most:.0f}, that of pure fat")
    return made(_root(lambda richness: methane_potential(made(richness)) - methane, 0, 2))
