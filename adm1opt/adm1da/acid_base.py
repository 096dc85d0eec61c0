"""Acid–base equilibria and the charge balance.

Each of the six acid–base pairs is named by the state that holds its total, such as "S_ac".
"""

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
    """Return the factor by which an equilibrium constant changes from `T0` to `T`, for an enthalpy in J/mol."""
    return ops.exp(enthalpy / (100 * R) * (1 / T0 - 1 / T))


def net_charge(c: Values) -> Scalar:
    """Return the net charge of all ions but H⁺ and OH⁻, in kmol/m³."""
    acids = sum(c[BASE_OF[acid]] / cod for acid, cod in ACIDS.items())
    return c["S_cat"] - c["S_an"] + (c["S_IN"] - c["S_nh3"]) - c["S_hco3"] - acids


@dataclass(frozen=True)
class Solution:
    """An aqueous solution at one temperature and pH.

    Attributes:
        Ka: The dissociation constant of each pair.
        Kw: The ionic product of water.
        H: The concentration of hydrogen ions.
    """

    Ka: Values
    Kw: Scalar
    H: Scalar

    @classmethod
    def from_temperature(cls, T: Scalar, H: Scalar, ops: Ops) -> Self:
        """Return the solution with its constants corrected from 25 °C to `T`."""
        factors = {name: van_t_hoff(enthalpy, T_STANDARD, T, ops) for name, enthalpy in _ENTHALPY.items()}
        return cls({pair: 10**-pKa * factors.get(pair, 1.0) for pair, pKa in PKA.items()}, KW * factors["water"], H)

    def base_share(self, pair: str) -> Scalar:
        """Return the share of a pair's total that is its base in equilibrium, Ka/(Ka + H)."""
        return 1 / (1 + self.H * (1 / self.Ka[pair]))  # Pyomo's interval arithmetic would take Ka + H for zero.

    def imbalance(self, c: Values) -> Scalar:
        """Return the residual of the charge balance, in kmol/m³."""
        return net_charge(c) + self.H - self.Kw / self.H

    def protonation_rate(self, pair: str, c: Values) -> Scalar:
        """Return ρ_A, the net rate at which a pair's base turns into its acid."""
        base = c[BASE_OF[pair]]
        return _K_ACID_BASE * (base * self.H - self.Ka[pair] * (c[pair] - base))
