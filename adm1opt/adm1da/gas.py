"""The headspace: transfer from the liquid, venting, and gas flows."""

from dataclasses import dataclass
from typing import Self

from adm1opt.adm1da.acid_base import T_STANDARD, R, van_t_hoff
from adm1opt.adm1da.parameters import T_BASE, ZERO_CELSIUS
from adm1opt.adm1da.processes import TINY
from adm1opt.adm1da.species import GASES
from adm1opt.dae.equations import Ops, Scalar, Values

# gas: (the state that it leaves, that state's units per kmol, Henry constant at 35 °C in kmol/(m³·bar), J/mol)
SOLUBLE = {
    "p_h2": ("S_h2", 16.0, 7.38e-4, -4180.0),
    "p_ch4": ("S_ch4", 64.0, 0.00116, -14240.0),
    "p_co2": ("S_IC", 1.0, 0.0271, -19410.0),
}
_K_VENT = 1e4  # per bar and day
NORMAL_BAR = 1.01325
AMBIENT_BAR = 1.013


def vapour_pressure(T: Scalar, ops: Ops) -> Scalar:
    """Of water, in bar."""
    return 0.0313 * ops.exp(5290 * (1 / T_STANDARD - 1 / T))


def pyadm1ode_pressure_drop(T: Scalar, ops: Ops) -> Scalar:
    """What PyADM1ODE takes off the ambient pressure, in bar. It is the vapour pressure, which so counts twice."""
    return 0.0084147 * ops.exp(0.054 * (T - ZERO_CELSIUS))


@dataclass(frozen=True)
class Headspace:
    """The gas phase at one temperature. A gas flow `vent` is in bar per day, relative to the liquid volume."""

    T: Scalar
    henry: Values
    p_h2o: Scalar
    p_rest: Scalar  # the dry pressure at which venting starts

    @classmethod
    def at(cls, inputs: Values, ops: Ops) -> Self:
        """At the temperature `T` and the pressure `p_ext`, less PyADM1ODE's drop where `kappa_p` is 1."""
        T = inputs["T"]
        henry = {gas: He * van_t_hoff(enthalpy, T_BASE, T, ops) for gas, (_, _, He, enthalpy) in SOLUBLE.items()}
        p_h2o = vapour_pressure(T, ops)
        p_ext = inputs["p_ext"] - inputs["kappa_p"] * pyadm1ode_pressure_drop(T, ops)
        return cls(T, henry, p_h2o, p_ext - p_h2o)

    def transfer(self, c: Values, k_La: Scalar, ops: Ops) -> dict[str, Scalar]:
        """For each gas, the rate at which it leaves its state in the liquid."""
        dissolved = {"p_h2": c["S_h2"], "p_ch4": c["S_ch4"], "p_co2": c["S_IC"] - c["S_hco3"]}
        return {
            gas: ops.share(f"transfer_{gas}", k_La * (dissolved[gas] - m * self.henry[gas] * c[gas]))
            for gas, (_, m, _, _) in SOLUBLE.items()
        }

    def release(self, transfer: Values) -> dict[str, Scalar]:
        """The transfer of each gas in the units of `vent`."""
        return {gas: R * self.T / m * transfer[gas] for gas, (_, m, _, _) in SOLUBLE.items()}

    def settled(self, c: Values, k_La: Scalar, ops: Ops) -> dict[str, Scalar]:
        """The partial pressures at which each gas is vented as fast as the liquid `c` releases it.

        Release is linear in a gas's pressure, so the vent rate is the root of a quadratic. Hydrogen is left out of it.
        """
        empty, full = (self.release(self.transfer({**c, **dict.fromkeys(GASES, p)}, k_La, ops)) for p in (0.0, 1.0))
        slope = {gas: empty[gas] - full[gas] for gas in GASES}
        methane, carbon = (empty[gas] / self.p_rest for gas in ("p_ch4", "p_co2"))
        gap = (methane - slope["p_ch4"] - carbon + slope["p_co2"]) / 2
        vented = methane - slope["p_ch4"] - gap + (gap**2 + methane * carbon) ** 0.5
        return {gas: empty[gas] / (slope[gas] + vented) for gas in GASES}

    def vent(self, p_total: Scalar, ops: Ops) -> Scalar:
        return ops.ramp(_K_VENT * (p_total - self.p_rest))

    def pressure(self, vent: Scalar) -> Scalar:
        """The total pressure that drives `vent`."""
        return self.p_rest + vent / _K_VENT

    def flows(self, c: Values, vent: Scalar, V: Scalar, T_ref: Scalar, kappa: Scalar) -> dict[str, Scalar]:
        """Gas flows in m³/d at `T_ref` and 1.01325 bar, and the composition of the dry gas in percent."""
        Q_gas = vent * (V * T_ref / (self.T * NORMAL_BAR))
        dry = sum(c[gas] for gas in GASES) + TINY
        per_bar = Q_gas / (dry + kappa * self.p_h2o)
        flows = {"Q_gas": Q_gas, "Q_ch4": per_bar * c["p_ch4"], "Q_co2": per_bar * c["p_co2"]}
        return {**flows, "CH4": 100 * c["p_ch4"] / dry, "CO2": 100 * c["p_co2"] / dry}


def pressure_rates(c: Values, release: Values, vent: Scalar, volume_ratio: Scalar) -> dict[str, Scalar]:
    """The derivatives of the partial and total pressures; `volume_ratio` is liquid over gas."""
    partial = {gas: volume_ratio * (release[gas] - vent * c[gas] / (c["p_total"] + TINY)) for gas in GASES}
    return {**partial, "p_total": volume_ratio * (sum(release.values()) - vent)}
