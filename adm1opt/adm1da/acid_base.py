"""Acids, bases and the charge balance."""

from dataclasses import dataclass
from typing import Self

from adm1opt.adm1da.species import ACIDS, BASE_OF
from adm1opt.dae.equations import Ops, Scalar, Values

R = 0.08314  # bar·m³/(kmol·K)
T_STANDARD = 298.15
PKA = {"S_va": 4.86, "S_bu": 4.82, "S_pro": 4.88, "S_ac": 4.76, "S_IC": 6.35, "S_IN": 9.25}  # at 25 °C
KW = 1e-14  # at 25 °C

_ENTHALPY = {"S_IC": 7646.0, "S_IN": 51965.0, "water": 55900.0}  # J/mol
_K_ACID_BASE = 1e8  # m³/(kmol·d)


def van_t_hoff(enthalpy: float, T0: float, T: Scalar, ops: Ops) -> Scalar:
    """The factor by which an equilibrium constant changes from `T0` to `T`."""
    return ops.exp(enthalpy / (100 * R) * (1 / T0 - 1 / T))


def charge(c: Values) -> Scalar:
    """Net charge of everything but H⁺ and OH⁻, in kmol/m³."""
    acids = sum(c[BASE_OF[acid]] / cod for acid, cod in ACIDS.items())
    return c["S_cat"] - c["S_an"] + (c["S_IN"] - c["S_nh3"]) - c["S_hco3"] - acids


@dataclass(frozen=True)
class Solution:
    """Water at one temperature and hydrogen ion concentration `H`. A pair is named by its total."""

    Ka: Values
    Kw: Scalar
    H: Scalar

    @classmethod
    def at(cls, T: Scalar, H: Scalar, ops: Ops) -> Self:
        warmer = {name: van_t_hoff(enthalpy, T_STANDARD, T, ops) for name, enthalpy in _ENTHALPY.items()}
        return cls({pair: 10**-pKa * warmer.get(pair, 1.0) for pair, pKa in PKA.items()}, KW * warmer["water"], H)

    def base_share(self, pair: str) -> Scalar:
        """The share of a total that is its base, in equilibrium."""
        return 1 / (1 + self.H * (1 / self.Ka[pair]))  # Pyomo's interval arithmetic takes Ka + H for zero

    def imbalance(self, c: Values) -> Scalar:
        """Residual of the charge balance, in kmol/m³."""
        return charge(c) + self.H - self.Kw / self.H

    def protonation(self, pair: str, c: Values) -> Scalar:
        """ρ_A: the rate at which a base turns into its acid."""
        base = c[BASE_OF[pair]]
        return _K_ACID_BASE * (base * self.H - self.Ka[pair] * (c[pair] - base))
