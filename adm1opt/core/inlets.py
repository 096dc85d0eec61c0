"""Substrates that come without a Weender analysis: by their methane potential, or as concentrations."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from adm1opt.core import weender
from adm1opt.core.chemistry import T_STANDARD, Solution
from adm1opt.core.dae import NUMPY
from adm1opt.core.species import BASE_OF, LIQUID, ORGANIC, TOTALS
from adm1opt.core.weender import Weender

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
