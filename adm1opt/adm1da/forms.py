"""ADM1da in four forms, which differ in what they treat as instantaneous.

- `KINETIC`: nothing. The 41 ODEs.
- `EQUILIBRIUM`: the acid–base reactions.
- `QUASI_STEADY`: those and the total pressure. Estimators use it, because gas flow is then a tame function of the
  state. It does not hold while the liquid absorbs gas, as a fresh inoculum does.
- `SLOW_AMMONIA`: as `QUASI_STEADY`, but for the ammonia pair, which in the kinetic form takes hours to settle.

In all of them, pH is a variable with its own equation: computed from the ions, it cancels over five decades.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np

from adm1opt.adm1da.acid_base import Solution, charge
from adm1opt.adm1da.analyses import titrate
from adm1opt.adm1da.balances import INPUTS, TankState
from adm1opt.adm1da.gas import Headspace, pressure_rates
from adm1opt.adm1da.parameters import ZERO_CELSIUS, at_temperature
from adm1opt.adm1da.processes import TINY
from adm1opt.adm1da.species import BASE_OF, BIOMASS, GASES, STATES, STRONG_IONS, TOTALS
from adm1opt.dae.equations import NUMPY, Dae, Equations, Ops, Scalar, Values

# With the bases in equilibrium, what is conserved is a total plus κ times its base.
_SUMS = {"S_IC": "sum_IC", "S_IN": "sum_IN"}
_CONSERVED = tuple(_SUMS.get(name, name) for name in TOTALS)
# At constant pressure the headspace has two degrees of freedom. As ratios to CO₂, any positive pair is a valid gas.
_RATIOS = {"p_h2": "h2_per_co2", "p_ch4": "ch4_per_co2"}
_WARMING_DAYS = 1 / 8


def _water(v: Values, ops: Ops) -> Solution:
    return Solution.at(v["T"], ops.share("H", ops.exp(-math.log(10) * v["pH"])), ops)


def _speciated(v: Values, water: Solution, ops: Ops, known: Values) -> dict[str, Scalar]:
    """The liquid states, from the conserved ones. Totals and bases that are not `known` are in equilibrium."""
    c = {name: v[name] for name in TOTALS if name not in _SUMS} | dict(known)
    for pair, base in BASE_OF.items():
        if pair not in c:
            c[pair] = ops.share(pair, v[_SUMS[pair]] / (1 + v["kappa"] * water.base_share(pair)))
        if base not in c:
            c[base] = ops.share(base, c[pair] * water.base_share(pair))
    return c


def _base_rate(digester: TankState, pair: str) -> Scalar:
    return digester.change(BASE_OF[pair]) - digester.water.protonation(pair, digester.c)


def _conserved_rates(digester: TankState) -> dict[str, Scalar]:
    rates = {name: digester.change(name) for name in TOTALS} | digester.ash_rates()
    for pair, total in _SUMS.items():
        rates[total] = rates.pop(pair) + digester.v["kappa"] * digester.change(BASE_OF[pair])
    return rates


def _vented(digester: TankState, liquid_rates: Values, ops: Ops) -> Equations:
    """Complete a form whose headspace is dynamic."""
    vent = digester.gas.vent(digester.c["p_total"], ops)
    gas_rates = pressure_rates(digester.c, digester.release, vent, digester.V / digester.v["V_gas"])
    rates = {**liquid_rates, **gas_rates, **digester.level_rates(ops)}
    return Equations(rates, {"pH": digester.water.imbalance(digester.c)}, digester.outputs(vent, ops))


def _kinetic(v: Values, ops: Ops) -> Equations:
    c, water = {name: v[name] for name in STATES}, _water(v, ops)
    digester = TankState.of(v, c, water, Headspace.at(v, ops), ops)
    rates = {name: digester.change(name) for name in TOTALS} | digester.ash_rates()
    rates |= {base: _base_rate(digester, pair) for pair, base in BASE_OF.items()}
    for pair in _SUMS:
        rates[pair] = rates[pair] + v["kappa"] * water.protonation(pair, c)
    return _vented(digester, rates, ops)


def _equilibrium(v: Values, ops: Ops) -> Equations:
    water = _water(v, ops)
    c = _speciated(v, water, ops, {}) | {name: v[name] for name in (*GASES, "p_total")}
    digester = TankState.of(v, c, water, Headspace.at(v, ops), ops)
    return _vented(digester, _conserved_rates(digester), ops)


def _dissolved(v: Values, water: Solution, ops: Ops, slow_ammonia: bool) -> dict[str, Scalar]:
    """The liquid states of a quasi-steady form."""
    known = {"S_IC": ops.share("S_IC", v["S_co2"] * (1 + water.Ka["S_IC"] / water.H))}
    if slow_ammonia:
        known |= {"S_nh3": v["S_nh3"], "S_IN": v["sum_IN"] - v["kappa"] * v["S_nh3"]}
    return _speciated(v, water, ops, known)


def _closures(v: Values, c: Values, water: Solution) -> dict[str, Scalar]:
    """The residuals of the charge balance and of total carbon."""
    return {"pH": water.imbalance(c), "S_co2": c["S_IC"] + v["kappa"] * c["S_hco3"] - v["sum_IC"]}


def solve_explicitly(v: Values, ops: Ops) -> dict[str, Scalar]:
    """The variables of a quasi-steady form that its others imply, in closed form.

    `S_an` closes the charge balance and `sum_IC` total carbon. The gas ratios are those at which the headspace would
    settle over this liquid.
    """
    v = {**tempered(v), "S_an": 0.0, "sum_IC": 0.0}
    water = _water(v, ops)
    c = _dissolved(v, water, ops, "S_nh3" in v)
    closing = _closures(v, c, water)
    p = Headspace.at(v, ops).settled(c, at_temperature(v, v["T"], ops)["k_La"], ops)
    ratios = {ratio: p[name] / p["p_co2"] for name, ratio in _RATIOS.items()}
    return {"S_an": closing["pH"], "sum_IC": closing["S_co2"], **ratios}


def _quasi_steady(v: Values, ops: Ops, slow_ammonia: bool = False) -> Equations:
    water, gas = _water(v, ops), Headspace.at(v, ops)
    c = _dissolved(v, water, ops, slow_ammonia)
    c["p_co2"] = ops.share("p_co2", gas.p_rest / (1 + sum(v[ratio] for ratio in _RATIOS.values())))
    c |= {name: v[ratio] * c["p_co2"] for name, ratio in _RATIOS.items()}
    c["p_total"] = gas.p_rest
    digester = TankState.of(v, c, water, gas, ops)

    # Venting takes each gas in proportion, so it leaves their ratios alone.
    dp = pressure_rates(c, digester.release, 0.0, digester.V / v["V_gas"])
    rates = _conserved_rates(digester)
    rates |= {ratio: (dp[name] - v[ratio] * dp["p_co2"]) / c["p_co2"] for name, ratio in _RATIOS.items()}
    if slow_ammonia:
        rates["S_nh3"] = _base_rate(digester, "S_IN")

    vent = ops.share("vent", sum(digester.release.values()))
    swell = gas.pressure(vent) / gas.p_rest
    pressures = {name: swell * c[name] for name in (*GASES, "p_total")}
    return Equations(rates, _closures(v, c, water), digester.outputs(vent, ops) | pressures)


_POSITIVE_OUTPUTS = frozenset({*STATES, "VFA", "FOS_TAC", "acetate", "propionate"})
_FLOORS = {"S_h2": 1e-9, "p_h2": 1e-7, "h2_per_co2": 1e-7, "S_nh3": 1e-5, "S_co2": 1e-4, **dict.fromkeys(BIOMASS, 1e-6)}
# Titration curves are flat on both sides of a steep part, and a full Newton step leaps across it.
_STEP_LIMITS = {"pH": 0.4}


def _form(states: tuple[str, ...], equations: Callable[[Values, Ops], Equations], quasi_steady: bool = False) -> Dae:
    # Dissolved CO₂ is a small difference of large totals and lies within a percent of its equilibrium with the gas.
    # A belief about it, not about total carbon, keeps every plausible state close to that equilibrium.
    carbon, stand_ins = ({"S_co2": 0.01}, {"sum_IC": "S_co2"}) if quasi_steady else ({}, {})
    positive = _POSITIVE_OUTPUTS.union(states, carbon).difference(STRONG_IONS)
    floors = {name: floor for name, floor in _FLOORS.items() if name in (*states, *carbon)}
    return Dae(states, INPUTS, equations, {"pH": 7.0, **carbon}, positive, floors, stand_ins, _STEP_LIMITS)


KINETIC = _form(STATES, _kinetic)
EQUILIBRIUM = _form((*_CONSERVED, *GASES, "p_total"), _equilibrium)
QUASI_STEADY = _form((*_CONSERVED, *_RATIOS.values()), _quasi_steady, quasi_steady=True)
SLOW_AMMONIA = _form((*QUASI_STEADY.states, "S_nh3"), partial(_quasi_steady, slow_ammonia=True), quasi_steady=True)
FORMS = {"equilibrium": EQUILIBRIUM, "kinetic": KINETIC}


@cache
def with_dynamic_volume(form: Dae) -> Dae:
    """`KINETIC` or `EQUILIBRIUM` with a level and a retention time as further states. `V` is then the weir's level."""
    return replace(form, states=(*form.states, "V_liquid", "HRT"), floors={**form.floors, "V_liquid": 1e-6})


@cache
def with_ash(form: Dae) -> Dae:
    """With the feeds' ash as a further state, in kg/m³, from which total solids follow."""
    return replace(
        form, states=(*form.states, "ash"), inputs=(*form.inputs, "in_ash"), positive=form.positive | {"ash"}
    )


@cache
def with_titrator(form: Dae) -> Dae:
    """With the further outputs `FOS` and `FOS_TAC_titrated`, which an offset can make negative."""

    def equations(v: Values, ops: Ops) -> Equations:
        rates, residuals, outputs = form.equations(v, ops)
        return Equations(rates, residuals, {**outputs, **titrate(outputs, v, ops)})

    return replace(form, equations=equations)


@cache
def with_temperature(form: Dae) -> Dae:
    """With `temperature_c` as a further state, which follows the input `T`.

    The equilibria depend on it, so it must not jump as a logged value does.
    """

    def equations(v: Values, ops: Ops) -> Equations:
        rates, residuals, outputs = form.equations(own := tempered(v), ops)
        warming = {"temperature_c": (v["T"] - own["T"]) / _WARMING_DAYS}
        return Equations({**rates, **warming}, residuals, {**outputs, "temperature_c": v["temperature_c"]})

    return replace(form, states=(*form.states, "temperature_c"), equations=equations)


def tempered(v: Values) -> Values:
    """With `T` as the liquid has it, where that is a state."""
    return {**v, "T": v["temperature_c"] + ZERO_CELSIUS} if "temperature_c" in v else v


@cache
def with_fading(form: Dae, names: tuple[str, ...]) -> Dae:
    """With further states, which act on nothing and fade in as many days as the input `NAME.days` says."""

    def equations(v: Values, ops: Ops) -> Equations:
        rates, residuals, outputs = form.equations(v, ops)
        fading = {name: -v[name] / v[f"{name}.days"] for name in names}
        return Equations({**rates, **fading}, residuals, {**outputs, **{name: v[name] for name in names}})

    inputs, floors = (*form.inputs, *(f"{name}.days" for name in names)), {**form.floors, **dict.fromkeys(names, 1.0)}
    return (
        replace(form, states=(*form.states, *names), inputs=inputs, equations=equations, floors=floors)
        if names
        else form
    )


def coordinates_of(state: Values, kappa: Scalar) -> dict[str, Scalar]:
    """The coordinates of every form, from the 41 states."""
    sums = {total: state[pair] + kappa * state[BASE_OF[pair]] for pair, total in _SUMS.items()}
    ratios = {ratio: state[name] / (state["p_co2"] + TINY) for name, ratio in _RATIOS.items()}
    return {**state, **sums, **ratios, "S_co2": state["S_IC"] - state["S_hco3"]}


def kinetic_ode(v: Values) -> Equations:
    """The kinetic form in NumPy as plain ODEs, with the charge balance solved for pH in closed form."""
    neutral = np.sqrt(Solution.at(v["T"], None, NUMPY).Kw)
    H = neutral * np.exp(-np.arcsinh(charge(v) / (2 * neutral)))  # the quadratic's root, without cancellation
    return _kinetic({**v, "pH": -np.log10(H)}, NUMPY)
