"""The headspace: gas transfer from the liquid, venting, and the gas flows that a meter sees.

A gas is named by its partial pressure, such as "p_ch4". The flows `release` and `vent` are in bar per day, as if the
gas filled the liquid's volume.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

from adm1opt.adm1da.acid_base import T_STANDARD, R, van_t_hoff
from adm1opt.adm1da.parameters import T_BASE, ZERO_CELSIUS
from adm1opt.adm1da.processes import TINY
from adm1opt.adm1da.species import GASES
from adm1opt.dae.equations import Ops, Scalar, Values


class Solubility(NamedTuple):
    """How a gas dissolves."""

    state: str  # the liquid state that holds it
    per_kmol: float  # that state's units per kmol of gas
    henry: float  # kmol/(m³·bar) at 35 °C
    enthalpy: float  # J/mol


SOLUBILITY = {
    "p_h2": Solubility("S_h2", 16.0, 7.38e-4, -4180.0),
    "p_ch4": Solubility("S_ch4", 64.0, 0.00116, -14240.0),
    "p_co2": Solubility("S_IC", 1.0, 0.0271, -19410.0),
}
_K_VENT = 1e4  # per day: the vent's flow for each bar of overpressure
NORMAL_BAR = 1.01325
AMBIENT_BAR = 1.013


def vapour_pressure(T: Scalar, ops: Ops) -> Scalar:
    """Return the vapour pressure of water, in bar."""
    return 0.0313 * ops.exp(5290 * (1 / T_STANDARD - 1 / T))


def pyadm1ode_pressure_drop(T: Scalar, ops: Ops) -> Scalar:
    """Return what PyADM1ODE takes off the ambient pressure, in bar: the vapour pressure, which so counts twice."""
    return 0.0084147 * ops.exp(0.054 * (T - ZERO_CELSIUS))


@dataclass(frozen=True)
class Headspace:
    """The gas phase at one temperature and outside pressure.

    Attributes:
        T: The temperature.
        henry: Each gas's Henry constant at `T`.
        p_h2o: The pressure of the water vapour.
        p_rest: The dry pressure at which venting starts.
    """

    T: Scalar
    henry: Values
    p_h2o: Scalar
    p_rest: Scalar

    @classmethod
    def from_inputs(cls, inputs: Values, ops: Ops) -> Self:
        """Return the headspace at the inputs `T` and `p_ext`, less PyADM1ODE's pressure drop if `kappa_p` is 1."""
        T = inputs["T"]
        henry = {name: gas.henry * van_t_hoff(gas.enthalpy, T_BASE, T, ops) for name, gas in SOLUBILITY.items()}
        p_h2o = vapour_pressure(T, ops)
        p_ext = inputs["p_ext"] - inputs["kappa_p"] * pyadm1ode_pressure_drop(T, ops)
        return cls(T, henry, p_h2o, p_ext - p_h2o)

    def transfer_rates(self, c: Values, k_La: Scalar, ops: Ops) -> dict[str, Scalar]:
        """Return the rate at which each gas leaves the liquid, in the units of its dissolved state per day."""
        dissolved = {"p_h2": c["S_h2"], "p_ch4": c["S_ch4"], "p_co2": c["S_IC"] - c["S_hco3"]}
        return {
            name: ops.share(f"transfer_{name}", k_La * (dissolved[name] - gas.per_kmol * self.henry[name] * c[name]))
            for name, gas in SOLUBILITY.items()
        }

    def release_rates(self, transfer: Values) -> dict[str, Scalar]:
        """Convert transfer rates to bar per day."""
        return {name: R * self.T / gas.per_kmol * transfer[name] for name, gas in SOLUBILITY.items()}

    def steady_pressures(self, c: Values, k_La: Scalar, ops: Ops) -> dict[str, Scalar]:
        """Return the partial pressures at which each gas is vented as fast as the liquid `c` releases it.

        A gas's release falls linearly with its pressure, and methane and CO₂ must add up to `p_rest`. So the rate at
        which the headspace is flushed is the root of a quadratic. Hydrogen is too scarce to count in it.
        """

        def release(pressure: float) -> dict[str, Scalar]:
            return self.release_rates(self.transfer_rates({**c, **dict.fromkeys(GASES, pressure)}, k_La, ops))

        intercept = release(0.0)
        slope = {gas: intercept[gas] - rate for gas, rate in release(1.0).items()}
        ch4 = intercept["p_ch4"] / self.p_rest
        co2 = intercept["p_co2"] / self.p_rest
        gap = (ch4 - slope["p_ch4"] - co2 + slope["p_co2"]) / 2
        flushing = ch4 - slope["p_ch4"] - gap + (gap**2 + ch4 * co2) ** 0.5
        return {gas: intercept[gas] / (slope[gas] + flushing) for gas in GASES}

    def vent_rate(self, p_total: Scalar, ops: Ops) -> Scalar:
        """Return the flow through the vent, which is proportional to the overpressure."""
        return ops.ramp(_K_VENT * (p_total - self.p_rest))

    def total_pressure(self, vent: Scalar) -> Scalar:
        """Return the dry pressure that drives the flow `vent`."""
        return self.p_rest + vent / _K_VENT

    def flows(self, c: Values, vent: Scalar, V: Scalar, T_ref: Scalar, kappa: Scalar) -> dict[str, Scalar]:
        """Return the gas flows in m³/d at `T_ref` and 1.01325 bar, and the composition of the dry gas in percent."""
        Q_gas = vent * (V * T_ref / (self.T * NORMAL_BAR))
        dry = sum(c[gas] for gas in GASES) + TINY
        per_bar = Q_gas / (dry + kappa * self.p_h2o)
        flows = {"Q_gas": Q_gas, "Q_ch4": per_bar * c["p_ch4"], "Q_co2": per_bar * c["p_co2"]}
        return flows | {"CH4": 100 * c["p_ch4"] / dry, "CO2": 100 * c["p_co2"] / dry}


def pressure_rates(c: Values, release: Values, vent: Scalar, volume_ratio: Scalar) -> dict[str, Scalar]:
    """Return the derivatives of the partial and total pressures. `volume_ratio` is the liquid's over the gas's."""
    partial = {gas: volume_ratio * (release[gas] - vent * c[gas] / (c["p_total"] + TINY)) for gas in GASES}
    return partial | {"p_total": volume_ratio * (sum(release.values()) - vent)}
