"""From a substrate's Weender analysis to its density and inlet concentrations."""

from dataclasses import asdict, dataclass

from adm1opt.core.chemistry import KW, PKA
from adm1opt.core.species import ACIDS, LIQUID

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
