"""What may go wrong in a digester without being logged, as parameters that are at rest until they jump.

The sizes and rates are our own judgement of what plants meet, checked on twins.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from adm1opt.adm1da.gas_store import SUN
from adm1opt.adm1da.species import GAS_FLOWS
from adm1opt.dae.equations import Scalar, Values, round_ramp
from adm1opt.dae.names import get_local_name, get_unit_name, qualify, qualify_keys, select_unit
from adm1opt.digester.trust import FEED_RATES
from adm1opt.inference.model import Model
from adm1opt.inference.noise import Cause, Upset
from adm1opt.inference.parameter import Parameter
from adm1opt.plant.plant import Plant

_YEAR = 365.0
METERED_GAS = "metered_gas"  # The share of the gas that reaches the meters, where there are several.
# A load cannot be negative, but it needs a slope at zero. So it may fall this far, in kg COD/(m³·d), which decaying
# microbes more than make up for.
_LEAST_LOAD = 3e-3
_LEAST_NITROGEN = 0.03  # Likewise in kg N/(m³·d). A loss without a limit would take more nitrogen than the tank holds.


class _Disturbance(NamedTuple):
    """A parameter that is at rest, with the `cause` that a jump in it stands for.

    Attributes:
        size, sign, yearly: those of its `Cause`, and its jumps in a year.
        drift: its random walk after one day, in a plant that is only roughly as its file says.
        memory, trend: as for a `Parameter`.
    """

    cause: str
    size: float
    sign: int
    yearly: float
    drift: float
    memory: float = math.inf
    trend: str | None = None


# An activity is a factor on an uptake, and its trend is that of the logarithm, per day. Temperatures are in K, loads in
# kg COD/(m³·d), and nitrogen in kg N/(m³·d).
_UPSETS = {
    "methanogen_activity": _Disturbance("inhibition", 0.7, -1, 1.0, 0.015, memory=40, trend="methanogen_trend"),
    "methanogen_trend": _Disturbance("inhibition", 0.08, -1, 1.0, 3e-4, memory=10),
    "acetogen_activity": _Disturbance("inhibition", 0.7, -1, 0.3, 0.015, memory=40),
    "temperature_change": _Disturbance("temperature", 3.0, -1, 0.2, 0.05, memory=40, trend="temperature_trend"),
    "temperature_trend": _Disturbance("temperature", 0.8, -1, 1.0, 3e-3, memory=10),
    "sudden_load": _Disturbance("load", 20.0, 1, 1.0, 3e-3, memory=0.25),
    "lasting_load": _Disturbance("load", 2.5, 1, 1.0, 1e-3, memory=2.5),
    "fatty_load": _Disturbance("load", 5.0, 1, 0.5, 1e-3, memory=1),
    "sudden_nitrogen": _Disturbance("nitrogen", 2.0, 1, 0.3, 3e-3, memory=0.25),
    "unlogged_nitrogen": _Disturbance("nitrogen", 0.3, 1, 0.7, 1e-3, memory=6),
    "unlogged_urea": _Disturbance("nitrogen", 0.3, 1, 0.5, 1e-3, memory=6),
    "feed_carbon": _Disturbance("feed_carbon", 0.1, 0, 0.0, 0.003),
}
# Those of the whole plant. A loss is a share of the gas that flows into the store.
_METER_UPSETS = {METERED_GAS: _Disturbance("sensor", 0.25, 0, 1.5, 0.003)}
_GAS_LOSSES = {
    "sudden_gas_loss": _Disturbance("gas_loss", 1.0, 1, 6.0, 0.01, memory=0.15),
    "lasting_gas_loss": _Disturbance("gas_loss", 0.15, 1, 0.5, 3e-4, memory=20),
}
_DISTURBANCES = _UPSETS | _METER_UPSETS | _GAS_LOSSES
_WITH_THE_FEED = ("load", "nitrogen", "feed_carbon")  # These causes are looked for only in tanks that are fed.
_ACTIVITIES = {"methanogen_activity": "f_uptake_ac", "acetogen_activity": "f_uptake_pro"}
_UPTAKE_RATES = {"methanogen_activity": "k_m_ac", "acetogen_activity": "k_m_pro"}
# What each unlogged load is taken to be, as shares of its COD.
_LOADS = {
    "sudden_load": {"S_su": 1.0},
    "lasting_load": {"X_S_ch": 0.85, "X_S_pr": 0.1, "X_S_li": 0.05},
    "fatty_load": {"X_S_ch": 0.2, "X_S_pr": 0.3, "X_S_li": 0.5},
}
# The inorganic carbon that comes with unlogged nitrogen: all that a bicarbonate has, or the half that urea has.
_CARBON_PER_NITROGEN = {"sudden_nitrogen": 0.75, "unlogged_nitrogen": 1.0, "unlogged_urea": 0.5}
# Jumps of the state itself, for what nothing else explains. They let the estimate reach any laboratory value.
_STATE_JUMPS = (
    Cause("acid_level", "unexplained", 1.0, 0.1 / _YEAR),
    Cause("pro_per_ac", "unexplained", 1.5, 0.1 / _YEAR),
    Cause("X_I", "unexplained", 0.3, 0.1 / _YEAR),
    Cause("sum_IN", "nitrogen", 0.25, 0.3 / _YEAR),
    Cause("pH", "buffer", 0.2, 0.3 / _YEAR),
)
# After an upset, the other causes of its name are unsettled by this share of their size, and the acids by these.
_KIN_SHARE = 0.5
_ALWAYS_UNSETTLED = {"acid_level": 0.15, "pro_per_ac": 0.3}
_STATE_WORDS = {
    **{"acid_level": "level of acids", "pro_per_ac": "ratio of propionate to acetate", "X_I": "level of solids"},
}
_STRENGTH_JUMP = 0.25
_STRENGTH_JUMPS_A_YEAR = 3.0  # Of all feeds together.
FAULT_SIGMAS = 8.0  # The size of a failed sensor's error, in units of its noise.
_FAULTS_A_YEAR = 1.5
# Plants differ most in how their feeds swing. So readings that keep swinging are put down to the feeds before they are
# to the culture, and gas that does so is taken for real gas.
_UPSET_LEVEL_STD = 1.0
_WANDER_LEVEL_STD = 0.5
# A strength swings about its mean, and the mean moves little. One that walked freely could sink until it had no effect.
_STRENGTH_LEVEL_STD = 0.7
# Of these, only the level of the noise is learned.
_NEVER_JUMPING = ("buffer", "short_wander", "strength_wander", *FEED_RATES, *SUN)


def make_upset_parameters(plant: Plant, gas_meters: int) -> list[Parameter]:
    """Return the parameters by which upsets act. A logged temperature needs none, and nor does a lone gas meter."""
    parameters = []
    for name, tank in plant.all_tanks.items():
        ruled_out = (
            *(["temperature"] if tank.logged_temperature else ()),
            *(() if plant.list_feeds(name) else _WITH_THE_FEED),
        )
        parameters += [_make_parameter(name, key) for key, upset in _UPSETS.items() if upset.cause not in ruled_out]
    of_plant = (*(_METER_UPSETS if gas_meters > 1 else ()), *(_GAS_LOSSES if plant.gas_store else ()))
    return parameters + [_make_parameter("", key) for key in of_plant]


def _make_parameter(tank: str, key: str) -> Parameter:
    u = _DISTURBANCES[key]
    is_factor = key in (*_ACTIVITIES, METERED_GAS)
    trend = u.trend and qualify(tank, u.trend)
    least = -_LEAST_LOAD / 2 if key in _LOADS else None
    return Parameter(qualify(tank, key), float(is_factor), u.drift, u.drift, is_factor, u.memory, trend, False, least)


def list_causes(
    plant: Plant, entries: Sequence[str], feeds: Sequence[str], faults: dict[str, float]
) -> tuple[Cause, ...]:
    """Return the rival causes of a surprise.

    Args:
        entries: those of the model's point that have process noise.
        feeds: those whose strength may jump.
        faults: for each sensor that has a lasting error, the size of a failure in units of that error, or else 0.
    """
    upsets = (
        Cause(name, u.cause, u.size, u.yearly / _YEAR, u.sign, get_unit_name(name), level_std=_UPSET_LEVEL_STD)
        for name in entries
        if (u := _DISTURBANCES.get(get_local_name(name)))
    )
    jumps = (
        replace(cause, entry=qualify(tank, cause.entry), subject=tank)
        for tank in plant.all_tanks
        for cause in _STATE_JUMPS
    )
    rate = _STRENGTH_JUMPS_A_YEAR / _YEAR / max(len(feeds), 1)
    strengths = (
        Cause(f"{name}.strength", "feed", _STRENGTH_JUMP, rate, subject=name, level_std=_STRENGTH_LEVEL_STD)
        for name in feeds
    )
    make_fault = partial(Cause, name="sensor", level_std=_WANDER_LEVEL_STD)
    sensors = (
        make_fault(f"{name}.wander", size=size or 1.0, rate=bool(size) * _FAULTS_A_YEAR / _YEAR, subject=name)
        for name, size in faults.items()
    )
    smooth = (Cause(name, name, 1.0, 0.0) for name in entries if get_local_name(name) in _NEVER_JUMPING)
    causes = (*upsets, *jumps, *smooth, *strengths, *sensors)
    return tuple(replace(cause, unsettles=_list_unsettled(plant, cause, causes)) for cause in causes)


def _list_unsettled(plant: Plant, jumped: Cause, causes: Sequence[Cause]) -> tuple[tuple[str, float], ...]:
    """Return what else may change after a jump. No upset takes just the course that one cause gives it."""
    if jumped.name == "sensor" or not jumped.rate:
        return ()
    kin = (c for c in causes if (c.name, c.subject) == (jumped.name, jumped.subject) and c.name != "unexplained")
    unsettled = {cause.entry: _KIN_SHARE * cause.size for cause in kin}
    if jumped.name != "gas_loss":
        tank = plant.feed_tanks[jumped.subject] if jumped.name == "feed" else get_unit_name(jumped.entry)
        unsettled |= qualify_keys(tank, _ALWAYS_UNSETTLED)
    return tuple(pair for pair in unsettled.items() if pair[0] != jumped.entry)


def apply_upsets(inputs: dict[str, Scalar], parameters: Values) -> dict[str, Scalar]:
    """Return a tank's inputs with the effects of those upsets that are among its parameters."""
    if "methanogen_activity" not in parameters:
        return inputs
    inputs = inputs | {name: inputs[name] * parameters[activity] for activity, name in _ACTIVITIES.items()}
    inputs["T"] = inputs["T"] + parameters.get("temperature_change", 0.0)
    if "unlogged_nitrogen" not in parameters:
        return inputs
    for name, shares in _LOADS.items():
        load = _limit_below(parameters[name], _LEAST_LOAD)
        inputs |= {f"in_{state}": inputs[f"in_{state}"] + share * inputs["V"] * load for state, share in shares.items()}
    for name, carbon in _CARBON_PER_NITROGEN.items():
        nitrogen = inputs["V"] * _limit_below(parameters[name], _LEAST_NITROGEN) / 14
        inputs |= {"in_S_IN": inputs["in_S_IN"] + nitrogen, "in_S_IC": inputs["in_S_IC"] + carbon * nitrogen}
    return inputs


def find_gas_loss(parameters: Values) -> Scalar:
    """Return the share of the gas that escapes from the store while it is not full."""
    return sum(parameters.get(name, 0.0) for name in _GAS_LOSSES)


def _limit_below(supply: Scalar, least: float) -> Scalar:
    """Return a supply that falls no further than about `least` below zero, smoothly."""
    return round_ramp(supply + least, least / 4) - round_ramp(least, least / 4)


def absorb_upsets(plant: Plant, parameters: Mapping[str, float]) -> Plant:
    """Return a plant whose own values include the disturbances that last for days, but for loads and nitrogen."""
    changed: dict[str, float] = {}
    carbon = {}
    for name, tank in plant.all_tanks.items():
        upset = select_unit(name, parameters)
        factors = {qualify(name, k): upset.get(activity, 1.0) for activity, k in _UPTAKE_RATES.items()}
        changed |= {k: plant.value(k) * factor for k, factor in factors.items()}
        changed[qualify(name, "working_temperature")] = tank.temperature_c + upset.get("temperature_change", 0.0)
        if upset.get("feed_carbon"):
            carbon[name] = {"feed_carbon": tank.feed_carbon + upset["feed_carbon"]}
    for name, feed in plant.feeds.items():
        changed[f"{name}.strength"] = feed.strength * math.exp(parameters.get(f"{name}.strength_wander", 0.0))
    plant = plant.with_tanks(carbon)
    return plant.with_values({name: value for name, value in changed.items() if value != plant.value(name)})


def absorb_loads(state: Mapping[str, float], parameters: Mapping[str, float]) -> dict[str, float]:
    """Return a plant's states with all that is still to come of the unlogged loads, which fade.

    It goes into the solids that release it at about the same pace: in hours if hydrolysable, and in days if fast.
    """
    state = dict(state)
    for name, load in parameters.items():
        for fed, share in _LOADS.get(get_local_name(name), {}).items():
            days = _UPSETS[get_local_name(name)].memory
            pool = fed.replace("X_S", "X_PF") if days >= 1 else fed.replace("S_su", "X_S_ch")
            state[qualify(get_unit_name(name), pool)] += share * days * max(load, 0.0)
    return state


def describe_upset(plant: Plant, model: Model, upset: Upset) -> str:
    """Return an upset as a clause in plain words. Its size is the first estimate of it, and so only rough."""
    if upset.cause == "sensor":
        return _describe_fault(plant, model, upset)
    clause = _describe_change(upset._replace(entry=get_local_name(upset.entry)))
    return f"in {upset.subject} {clause}" if upset.subject in plant.tanks else clause


def _describe_change(upset: Upset) -> str:
    size = upset.size
    rises = size > 0
    if upset.cause == "inhibition":
        group = "propionate degraders" if upset.entry == "acetogen_activity" else "methanogens"
        return f"the {group} {'have become more active' if rises else 'are inhibited'}"
    if upset.cause == "feed":
        return (
            f"the digester acts as if it got {math.exp(size):.2g} times the {upset.subject} that the log reports: "
            f"that feed is {'stronger' if rises else 'weaker'}, or its record is wrong"
        )
    clauses = {
        "temperature": ("the tank is warming", "the tank is cooling"),
        "load": ("organic matter has come in that the log does not show", "less has come in than the log shows"),
        "nitrogen": ("nitrogen has come in that the log does not show", "there is less nitrogen than the log shows"),
        "gas_loss": (
            "gas has left the store that the log does not show, through a flare, a relief valve or a leak",
            "less gas has left the store than the log shows",
        ),
        "buffer": (
            "a base has come in that the log does not show",
            "an acid, or a load that sours at once, has come in that the log does not show",
        ),
    }
    other = f"the {_STATE_WORDS.get(upset.entry, upset.entry)} is {{}} than anything in the log explains"
    return clauses.get(upset.cause, (other.format("higher"), other.format("lower")))[not rises]


def _describe_fault(plant: Plant, model: Model, upset: Upset) -> str:
    side = "high" if upset.size > 0 else "low"
    if not upset.subject:
        leak = "" if upset.size > 0 else ", or gas escapes before them"
        return f"all gas meters read about {abs(math.expm1(upset.size)):.0%} too {side}{leak}"
    sensor = model.instruments[model.instrument_names.index(upset.subject)]
    if sensor.rel_wander:
        error = f"{abs(math.expm1(sensor.rel_wander * upset.size)):.0%}"
    else:
        error = f"{abs(sensor.wander * upset.size):.2g} {plant.sensors[upset.subject].unit}".strip()
    leak = ", or gas escapes before it" if get_local_name(sensor.output) in GAS_FLOWS and upset.size < 0 else ""
    return f"the sensor {upset.subject} reads about {error} too {side}{leak}"
