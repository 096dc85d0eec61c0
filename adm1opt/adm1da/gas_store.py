"""A gas store that all tanks fill, and the engines that draw from it.

The store is a well-mixed balloon of saturated gas at ambient pressure. Gas flows are dry, in m³/d at `T_ref` and
1.01325 bar. Its state `store_content` is the level, in percent, that its gas would have at its stated temperature.
"""

import math
from dataclasses import replace

from adm1opt.adm1da.gas import AMBIENT_BAR, NORMAL_BAR, vapour_pressure
from adm1opt.adm1da.parameters import ZERO_CELSIUS
from adm1opt.dae.equations import Dae, Equations, Ops, Scalar, Values

KWH_PER_M3 = 9.97  # the lower heating value of methane at 0 °C
USUAL_STORE = {"store_content": 50.0, "store_CH4": 55.0, "store_H2": 1e-3}  # its states in percent, if none are known
# A store that reads empty still yields so many percent of its capacity, before its consumers get less than they ask.
RESERVE = 5.0
_CUSHION = 15.0  # The percent of its capacity that lie below the empty mark, and mix with the rest.
_THROTTLE_WIDTH = 1.0  # In percent, like the next.
_RELIEF_WIDTH = 0.3
_RELIEF_DAYS = 0.005  # the time constant with which gas above the relief level is let off

INFLOWS = ("store_inflow", "store_inflow_CH4", "store_inflow_H2")
_INPUTS = (
    *INFLOWS,  # all gas, and the methane and the hydrogen in it
    *("store_capacity", "store_relief"),  # in m³, and the level at which gas is let off
    *("store_T_stated", "store_T", "T_ref"),
    *("engine_methane", "flare_gas"),  # what the consumers ask for
    "store_loss",  # the share of the inflow that escapes in other ways
    "store_held",  # 1 to let the content settle at the usual level, whatever comes and goes
)
# The sun's effect on the temperature, as state: (its σ in K, the days over which it fades). The first is the weather,
# and each pair after it is a harmonic of the day. These figures are our own judgement of a dome in a temperate climate.
SUN = {
    "store_weather": (4.0, 2.0),
    **dict.fromkeys(("store_sun_1", "store_sun_1_ahead"), (5.0, 4.0)),
    **dict.fromkeys(("store_sun_2", "store_sun_2_ahead"), (2.0, 4.0)),
}


def engine_methane(kilowatts: Scalar, efficiency: Scalar, T_ref: float) -> Scalar:
    """Return the methane that an engine burns for its electric power."""
    return 24 * kilowatts / (efficiency * KWH_PER_M3) * (T_ref / ZERO_CELSIUS)


def dry_gas_per_m3(T: Scalar, T_ref: Scalar, ops: Ops) -> Scalar:
    """Return the dry gas in one m³ of the store at the temperature `T`."""
    return (AMBIENT_BAR - vapour_pressure(T, ops)) / NORMAL_BAR * T_ref / T


def stored_gas(v: Values, ops: Ops) -> Scalar:
    """Return all the dry gas that the store holds, in m³."""
    return (v["store_content"] + _CUSHION) * _gas_per_percent(v, ops)


def _gas_per_percent(v: Values, ops: Ops) -> Scalar:
    return v["store_capacity"] / 100 * dry_gas_per_m3(v["store_T_stated"], v["T_ref"], ops)


def _softplus(x: Scalar, width: float, ops: Ops) -> Scalar:
    """Return max(0, x) with an exponential tail of this `width`, in a form that cannot overflow."""
    rise = ops.ramp(x)
    return rise + width * ops.log(1 + ops.exp((x - 2 * rise) / width))


def _balance_store(v: Values, ops: Ops) -> Equations:
    content = v["store_content"]
    expansion = dry_gas_per_m3(v["store_T_stated"], 1, ops) / dry_gas_per_m3(v["store_T"], 1, ops)
    level = ops.share("store_level", content * expansion)
    supplied = (1 + ops.tanh((level + RESERVE) / _THROTTLE_WIDTH)) / 2
    relieved = _softplus(level - v["store_relief"], _RELIEF_WIDTH, ops) * _gas_per_percent(v, ops) / _RELIEF_DAYS
    outflows = {
        "Q_engines": supplied * 100 * v["engine_methane"] / v["store_CH4"],
        "Q_flared": supplied * v["flare_gas"],
        "Q_vented": relieved + supplied * v["store_loss"] * v["store_inflow"],
    }
    filling = (v["store_inflow"] - sum(outflows.values())) / _gas_per_percent(v, ops)
    settling = USUAL_STORE["store_content"] - content
    rates = {"store_content": (1 - v["store_held"]) * filling + v["store_held"] * settling}
    for gas in ("CH4", "H2"):
        gained = 100 * v[f"store_inflow_{gas}"] - v[f"store_{gas}"] * v["store_inflow"]
        rates[f"store_{gas}"] = gained / stored_gas(v, ops)
    outputs = {
        "store_level": level,
        **{name: v[name] for name in rates},
        "store_CO2": 100 - v["store_CH4"] - v["store_H2"],
        "store_temperature_c": v["store_T"] - ZERO_CELSIUS,
    }
    return Equations(rates, {}, outputs | outflows)


def _balance_sunlit_store(v: Values, ops: Ops) -> Equations:
    """The sun is a damped stochastic cycle (Harvey 1989, Forecasting, Structural Time Series Models and the Kalman
    Filter). The readings tell its phase, so it needs no clock.
    """
    warming = v["store_weather"] + v["store_sun_1"] + v["store_sun_2"]
    rates, residuals, outputs = _balance_store({**v, "store_T": v["store_T"] + warming}, ops)
    sun = {name: -v[name] / days for name, (_, days) in SUN.items()}
    for cycles in (1, 2):
        now, ahead = f"store_sun_{cycles}", f"store_sun_{cycles}_ahead"
        sun[now] = sun[now] + 2 * math.pi * cycles * v[ahead]
        sun[ahead] = sun[ahead] - 2 * math.pi * cycles * v[now]
    return Equations({**rates, **sun}, residuals, outputs)


STORE = Dae(
    tuple(USUAL_STORE),
    _INPUTS,
    _balance_store,
    positive=frozenset({"store_CH4", "store_H2"}),
    floors={"store_content": 20.0, "store_H2": 1e-2},
)
SUNLIT_STORE = replace(
    STORE,
    states=(*STORE.states, *SUN),
    equations=_balance_sunlit_store,
    floors={**STORE.floors, **dict.fromkeys(SUN, 50.0)},
)
STORE_OUTPUTS = (
    *("store_level", *STORE.states, "store_CO2", "store_temperature_c"),
    *("Q_engines", "Q_flared", "Q_vented"),
)
