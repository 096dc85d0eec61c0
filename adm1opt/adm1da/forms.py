"""ADM1da as DAEs in four forms, which differ in what they treat as instantaneous.

- `KINETIC`: nothing. These are the 41 ODEs.
- `EQUILIBRIUM`: the acid–base reactions.
- `QUASI_STEADY`: those and the total pressure. Estimators use it, because the gas flow then no longer hangs on a tiny
  overpressure. It does not hold while the liquid absorbs gas, as a fresh inoculum does.
- `SLOW_AMMONIA`: as `QUASI_STEADY`, except for the ammonia pair, which in the kinetic form takes hours to settle.

In all of them pH is an algebraic variable, since computing it from the ions loses five digits to cancellation. The
`with_...` functions extend a form. They are cached, because a DAE is compiled once for each object.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

from adm1opt.adm1da.acid_base import Solution
from adm1opt.adm1da.analyses import titrate
from adm1opt.adm1da.balances import INPUTS, TankState
from adm1opt.adm1da.gas import Headspace, pressure_rates
from adm1opt.adm1da.parameters import ZERO_CELSIUS, correct_for_temperature
from adm1opt.adm1da.processes import TINY
from adm1opt.adm1da.quantities import QUANTITIES
from adm1opt.adm1da.species import ACIDS, BASE_OF, BIOMASS, LIQUID, PRESSURES, STATES, STRONG_IONS, TOTALS, TRACERS
from adm1opt.dae.equations import NUMPY, Dae, Equations, Ops, Scalar, Values

# With the bases in equilibrium, what is conserved is a total plus κ times its base. These sums are then the states.
_SUMS = {"S_IC": "sum_IC", "S_IN": "sum_IN"}
_CONSERVED = tuple(_SUMS.get(name, name) for name in TOTALS)
# At constant pressure the headspace has two degrees of freedom. As ratios to CO₂, any positive pair is a valid gas.
_RATIOS = {"p_h2": "h2_per_co2", "p_ch4": "ch4_per_co2"}

_POSITIVE_OUTPUTS = frozenset(name for name, entry in QUANTITIES.items() if entry.logarithmic and not entry.formula)
_FLOORS = {"S_h2": 1e-9, "p_h2": 1e-7, "h2_per_co2": 1e-7, "S_nh3": 1e-5, "S_co2": 1e-4, **dict.fromkeys(BIOMASS, 1e-6)}
# Titration curves are flat on both sides of a steep part, and a full Newton step leaps across it.
_STEP_LIMITS = {"pH": 0.4}
_WARMING_DAYS = 1 / 8  # the time constant with which the liquid follows a logged temperature
_LINEAR_ACIDS = 0.12  # In kmol/m³. Above it, beliefs are about the acids themselves and not their logarithm.


def _kinetic(v: Values, ops: Ops) -> Equations:
    water = _make_solution(v, ops)
    tank = TankState.from_states(v, {name: v[name] for name in STATES}, water, Headspace.from_inputs(v, ops), ops)
    rates = {name: tank.derivative(name) for name in TOTALS} | tank.optional_rates()
    rates |= {base: _base_rate(tank, pair) for pair, base in BASE_OF.items()}
    for pair in _SUMS:
        rates[pair] = rates[pair] + v["kappa"] * water.protonation_rate(pair, tank.c)
    return _add_headspace(tank, rates, ops)


def _equilibrium(v: Values, ops: Ops) -> Equations:
    water = _make_solution(v, ops)
    c = _speciate(v, water, ops, {name: v[name] for name in PRESSURES})
    tank = TankState.from_states(v, c, water, Headspace.from_inputs(v, ops), ops)
    return _add_headspace(tank, _rates_of_totals(tank), ops)


def _quasi_steady(v: Values, ops: Ops, slow_ammonia: bool = False) -> Equations:
    water = _make_solution(v, ops)
    gas = Headspace.from_inputs(v, ops)
    c = _speciate_from_co2(v, water, ops, slow_ammonia)
    c["p_co2"] = ops.share("p_co2", gas.p_rest / (1 + sum(v[ratio] for ratio in _RATIOS.values())))
    c |= {name: v[ratio] * c["p_co2"] for name, ratio in _RATIOS.items()}
    c["p_total"] = gas.p_rest
    tank = TankState.from_states(v, c, water, gas, ops)

    # Venting takes each gas in proportion, so it leaves their ratios alone.
    dp = pressure_rates(c, tank.release, 0.0, tank.V / v["V_gas"])
    rates = _rates_of_totals(tank)
    rates |= {ratio: (dp[name] - v[ratio] * dp["p_co2"]) / c["p_co2"] for name, ratio in _RATIOS.items()}
    if slow_ammonia:
        rates["S_nh3"] = _base_rate(tank, "S_IN")

    # All that is released is vented. The reported pressures include the overpressure that this takes.
    vent = ops.share("vent", sum(tank.release.values()))
    compression = gas.total_pressure(vent) / gas.p_rest
    pressures = {name: compression * c[name] for name in PRESSURES}
    return Equations(rates, _quasi_steady_residuals(v, c, water), tank.outputs(vent, ops) | pressures)


def _make_solution(v: Values, ops: Ops) -> Solution:
    return Solution.from_temperature(v["T"], ops.share("H", ops.exp(-math.log(10) * v["pH"])), ops)


def _speciate(v: Values, water: Solution, ops: Ops, known: dict[str, Scalar]) -> dict[str, Scalar]:
    """Return the `known` states, and the other liquid states in equilibrium with the conserved ones."""
    c = {name: v[name] for name in TOTALS if name not in _SUMS} | known
    for pair, base in BASE_OF.items():
        if pair not in c:
            c[pair] = ops.share(pair, v[_SUMS[pair]] / (1 + v["kappa"] * water.base_share(pair)))
        if base not in c:
            c[base] = ops.share(base, c[pair] * water.base_share(pair))
    return c


def _speciate_from_co2(v: Values, water: Solution, ops: Ops, slow_ammonia: bool) -> dict[str, Scalar]:
    """Return the liquid states of a quasi-steady form, in which inorganic carbon follows from the dissolved CO₂."""
    known = {"S_IC": ops.share("S_IC", v["S_co2"] * (1 + water.Ka["S_IC"] / water.H))}
    if slow_ammonia:
        known |= {"S_nh3": v["S_nh3"], "S_IN": v["sum_IN"] - v["kappa"] * v["S_nh3"]}
    return _speciate(v, water, ops, known)


def _base_rate(tank: TankState, pair: str) -> Scalar:
    """Return the derivative of a pair's base, where that is a state."""
    return tank.derivative(BASE_OF[pair]) - tank.water.protonation_rate(pair, tank.c)


def _rates_of_totals(tank: TankState) -> dict[str, Scalar]:
    """Return the derivatives of the states that acid–base reactions conserve."""
    rates = {name: tank.derivative(name) for name in TOTALS} | tank.optional_rates()
    for pair, total in _SUMS.items():
        rates[total] = rates.pop(pair) + tank.v["kappa"] * tank.derivative(BASE_OF[pair])
    return rates


def _add_headspace(tank: TankState, liquid_rates: dict[str, Scalar], ops: Ops) -> Equations:
    """Return the equations of a form whose pressures are states."""
    vent = tank.gas.vent_rate(tank.c["p_total"], ops)
    rates = liquid_rates | pressure_rates(tank.c, tank.release, vent, tank.V / tank.v["V_gas"])
    return Equations(rates, {"pH": tank.water.imbalance(tank.c)}, tank.outputs(vent, ops))


def _quasi_steady_residuals(v: Values, c: Values, water: Solution) -> dict[str, Scalar]:
    """Return the residuals of the charge balance and of total inorganic carbon."""
    return {"pH": water.imbalance(c), "S_co2": c["S_IC"] + v["kappa"] * c["S_hco3"] - v["sum_IC"]}


def _make_form(states: tuple[str, ...], equations: Callable[[Values, Ops], Equations], with_co2: bool = False) -> Dae:
    """Return a form as a DAE, whose algebraic variables are the pH and perhaps the dissolved CO₂.

    Dissolved CO₂ is a small difference of large totals, and lies within a percent of its equilibrium with the gas. A
    belief about it, and not about total carbon, keeps every plausible state close to that equilibrium.
    """
    co2 = {"S_co2": 0.01} if with_co2 else {}
    positive = _POSITIVE_OUTPUTS.union(states, co2).difference(STRONG_IONS)
    floors = {name: floor for name, floor in _FLOORS.items() if name in (*states, *co2)}
    stand_ins = {"sum_IC": "S_co2"} if with_co2 else {}
    return Dae(states, INPUTS, equations, {"pH": 7.0, **co2}, positive, floors, stand_ins, _STEP_LIMITS)


KINETIC = _make_form(STATES, _kinetic)
EQUILIBRIUM = _make_form((*_CONSERVED, *PRESSURES), _equilibrium)
QUASI_STEADY = _make_form((*_CONSERVED, *_RATIOS.values()), _quasi_steady, with_co2=True)
SLOW_AMMONIA = _make_form((*QUASI_STEADY.states, "S_nh3"), partial(_quasi_steady, slow_ammonia=True), with_co2=True)
FORMS = {"equilibrium": EQUILIBRIUM, "kinetic": KINETIC}


@cache
def with_level(form: Dae) -> Dae:
    """Return a form with the state `fill`, the share of the volume `V` that the liquid takes up.

    The liquid overflows above the input `fill_high`, with the time constant `weir_days`. Pumps stop below `fill_low`.
    """
    inputs = (*form.inputs, "fill_high", "fill_low", "weir_days")
    return replace(form, states=(*form.states, "fill"), inputs=inputs, positive=form.positive | {"fill"})


@cache
def with_retention_time(form: Dae) -> Dae:
    """Return a form that has a level with the further state `HRT`, the mean age of the liquid in days."""

    def equations(v: Values, ops: Ops) -> Equations:
        rates, residuals, outputs = form.equations(v, ops)
        return Equations({**rates, "HRT": 1 - v["HRT"] * v["q"] / outputs["V_liquid"]}, residuals, outputs)

    return replace(form, states=(*form.states, "HRT"), equations=equations)


@cache
def with_outlet(form: Dae) -> Dae:
    """Return a form with the input `q_pumped`, which pumps take from it, and the output `overflow`. Both are in m³/d.

    If the volume is constant and the pumps take more than comes in, water is taken to make up for it.
    """
    return replace(form, inputs=(*form.inputs, "q_pumped"))


@cache
def with_tracer(form: Dae, name: str) -> Dae:
    """Return a form with one of the `TRACERS` as a further state, in kg/m³."""
    positive = form.positive | {name}
    return replace(form, states=(*form.states, name), inputs=(*form.inputs, f"in_{name}"), positive=positive)


@cache
def with_titrator(form: Dae) -> Dae:
    """Return a form with the further outputs `FOS` and `FOS_TAC_titrated`, which an offset can make negative."""

    def equations(v: Values, ops: Ops) -> Equations:
        rates, residuals, outputs = form.equations(v, ops)
        return Equations(rates, residuals, {**outputs, **titrate(outputs, v, ops)})

    return replace(form, equations=equations)


@cache
def with_quantities(form: Dae, names: tuple[str, ...]) -> Dae:
    """Return a form with further outputs, for those of the named quantities that have a formula of their own."""
    formulas = {name: formula for name in names if (formula := QUANTITIES[name].formula)}

    def equations(v: Values, ops: Ops) -> Equations:
        rates, residuals, outputs = form.equations(v, ops)
        return Equations(rates, residuals, {**outputs, **{name: get(outputs, ops) for name, get in formulas.items()}})

    positive = form.positive | {name for name in formulas if QUANTITIES[name].logarithmic}
    return replace(form, equations=equations, positive=positive) if formulas else form


@cache
def with_temperature(form: Dae) -> Dae:
    """Return a form with the further state `temperature_c`, which follows the input `T` with a lag.

    The equilibria depend on the temperature, so it must not jump as a logged value does.
    """

    def equations(v: Values, ops: Ops) -> Equations:
        liquid = with_liquid_temperature(v)
        rates, residuals, outputs = form.equations(liquid, ops)
        rates = {**rates, "temperature_c": (v["T"] - liquid["T"]) / _WARMING_DAYS}
        return Equations(rates, residuals, {**outputs, "temperature_c": v["temperature_c"]})

    return replace(form, states=(*form.states, "temperature_c"), equations=equations)


@cache
def with_measured_coordinates(form: Dae) -> Dae:
    """Return a form whose beliefs are about the pH, the level of acetate and propionate together, and their ratio.

    Readings tell the pH and that sum, and a Gaussian in logarithms cannot hold a known sum of unknown parts. In these
    coordinates every draw of a belief has the pH and the acids that were read, and `S_an` closes its charge balance.

    The sum is a softplus function of the level's logarithm, and so linear in it where the acids are high. Otherwise
    every large update would add acids, and the ions that balance them, without bound.
    """

    def equations(v: Values, ops: Ops) -> Equations:
        rates, residuals, outputs = form.equations(v, ops)
        acetate, propionate = _to_molar_acids(v)
        pooled = {
            "acid_level": acetate + propionate - _LINEAR_ACIDS * ops.log(1 + v["acid_level"] / _LINEAR_ACIDS),
            "pro_per_ac": propionate - v["pro_per_ac"] * acetate,
        }
        return Equations(rates, {**residuals, **pooled}, outputs)

    return replace(
        form,
        equations=equations,
        algebraics={**form.algebraics, "acid_level": 0.01, "pro_per_ac": 1.0},
        positive=form.positive | {"acid_level", "pro_per_ac"},
        floors={**form.floors, "acid_level": 1e-5},
        stand_ins={**form.stand_ins, "S_ac": "acid_level", "S_pro": "pro_per_ac", "S_an": "pH"},
        step_limits={**form.step_limits, "S_an": 1.0},
    )


def with_liquid_temperature(v: Values) -> Values:
    """Return `v` with `T` taken from the state `temperature_c`, if it has that state."""
    return {**v, "T": v["temperature_c"] + ZERO_CELSIUS} if "temperature_c" in v else v


def to_inlet(v: Values) -> dict[str, Scalar]:
    """Return what a m³ of a tank's liquid brings to another tank of the same form, from its variables and inputs.

    Where the bases are no states, only their totals are conserved, and those stand for both.
    """
    c = {name: v[name] for name in (*LIQUID, *TRACERS) if name in v}
    sums = ((pair, v[total]) for pair, total in _SUMS.items() if total in v)
    return c | {pair: total - v["kappa"] * c[BASE_OF[pair]] if BASE_OF[pair] in c else total for pair, total in sums}


def to_coordinates(state: Values, kappa: Scalar) -> dict[str, Scalar]:
    """Return the coordinates of all four forms, from the 41 states."""
    sums = {total: state[pair] + kappa * state[BASE_OF[pair]] for pair, total in _SUMS.items()}
    ratios = {ratio: state[name] / (state["p_co2"] + TINY) for name, ratio in _RATIOS.items()}
    return {**state, **sums, **ratios, **pool_acids(state), "S_co2": state["S_IC"] - state["S_hco3"]}


def pool_acids(v: Values, ops: Ops = NUMPY) -> dict[str, Scalar]:
    """Return the level of acetate and propionate, and their ratio. A low level is their sum in kmol/m³."""
    acetate, propionate = _to_molar_acids(v)
    level = _LINEAR_ACIDS * (ops.exp((acetate + propionate) / _LINEAR_ACIDS) - 1) + TINY
    return {"acid_level": level, "pro_per_ac": propionate / acetate}


def _to_molar_acids(v: Values) -> list[Scalar]:
    return [v[name] / ACIDS[name] + TINY for name in ("S_ac", "S_pro")]


def solve_explicitly(v: Values, ops: Ops) -> dict[str, Scalar]:
    """Return those variables of a quasi-steady form that follow from its others in closed form.

    `S_an` closes the charge balance, and `sum_IC` total carbon. The gas ratios are those at which the headspace would
    settle over this liquid.
    """
    # With `S_an` and `sum_IC` at zero, each residual is the value that is sought.
    v = {**with_liquid_temperature(v), "S_an": 0.0, "sum_IC": 0.0}
    water = _make_solution(v, ops)
    c = _speciate_from_co2(v, water, ops, slow_ammonia="S_nh3" in v)
    residuals = _quasi_steady_residuals(v, c, water)
    p = Headspace.from_inputs(v, ops).steady_pressures(c, correct_for_temperature(v, v["T"], ops)["k_La"], ops)
    ratios = {ratio: p[name] / p["p_co2"] for name, ratio in _RATIOS.items()}
    return {"S_an": residuals["pH"], "sum_IC": residuals["S_co2"], **ratios, **pool_acids(v, ops)}
