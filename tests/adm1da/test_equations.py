"""The equations against PyADM1ODE, against conservation laws, and in every back end."""

import importlib
import json

import numpy as np
import pyomo.environ as pyo
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import adm1opt as ao
from adm1opt.adm1da.acid_base import R
from adm1opt.adm1da.forms import EQUILIBRIUM, KINETIC, QUASI_STEADY, SLOW_AMMONIA, to_coordinates, with_level
from adm1opt.adm1da.parameters import DEFAULTS
from adm1opt.adm1da.processes import PROCESSES
from adm1opt.adm1da.species import CARBON, LIQUID, NITROGEN, ORGANIC, STATES
from adm1opt.dae.backends import pyomo_ops, torch_ops
from adm1opt.dae.equations import NUMPY
from adm1opt.digester.model import build_model
from adm1opt.integrate.integrator import get_integrator


@pytest.fixture
def kinetic_ode(pytestconfig, monkeypatch):
    """The kinetic form as the plain ODEs that the benchmarks give to other solvers."""
    monkeypatch.syspath_prepend(pytestconfig.rootpath / "benchmarks")
    return importlib.import_module("peers").kinetic_ode


def test_derivatives_and_outputs_match_pyadm1ode(data, kinetic_ode):
    cases, derivatives = json.loads((data / "derivatives.json").read_text()), []
    for case in cases:
        tank = {key: case[key] for key in ("liquid_volume_m3", "gas_volume_m3", "temperature_c")}
        feeds = {name: {"substrate": name, "unit": "t/d"} for name in case["feed_t_per_d"]}
        plant = ao.Plant.from_dict(
            {"digester": tank | {"convention": "pyadm1ode", "gas_reference_c": 20}, "feeds": feeds}
        )
        inputs = build_model(plant, KINETIC).bind(dict(zip(feeds, plant.flows(case["feed_t_per_d"]), strict=True)), {})
        rates, _, outputs = kinetic_ode({**inputs, **case["state"]})
        assert {name: outputs[name] for name in case["outputs"]} == pytest.approx(case["outputs"], rel=1e-9)
        derivatives.append([rates[name] for name in STATES])
    expected = np.array([[case["derivative"][name] for name in STATES] for case in cases])
    assert (np.abs(derivatives - expected) / np.abs(expected).max(axis=0)).max() < 1e-9


def draw_values(living, seed, kappa=0.0, spread=1.0):
    """Draw the variables of every form, and the inputs."""
    rng = np.random.default_rng(seed)

    def perturb(values, sigma):
        return {name: value * rng.lognormal(0, sigma) for name, value in values.items()}

    q = rng.uniform(10, 60)
    tank = {"V": 1200.0, "V_gas": 200.0, "T": rng.uniform(293, 328), "T_ref": 273.15, "kappa": kappa, "q": q}
    tank |= {"p_ext": 1.013, "kappa_p": kappa, "FOS_offset": 0.0, "FOS_TAC_offset": 0.0}
    inputs = perturb(DEFAULTS | {f"f_{p}": 1.0 for p in PROCESSES}, 0.25) | perturb(
        {f"in_{n}": q * living[n] for n in LIQUID}, 1
    )
    variables = perturb(to_coordinates(living.to_dict(), kappa), spread)
    variables["pH"] = rng.uniform(5, 8.5)
    return variables | {"p_total": sum(variables[p] for p in ("p_h2", "p_ch4", "p_co2"))} | tank | inputs


@settings(max_examples=40)
@given(seed=st.integers(0, 10**6), form=st.sampled_from([KINETIC, EQUILIBRIUM]))
def test_cod_carbon_and_nitrogen_close(living, seed, form):
    v = draw_values(living, seed)
    rates, _, out = form.equations(v, NUMPY)
    dilution = (v["in_S_cat"] / v["V"] - rates["S_cat"]) / out["S_cat"]
    vented = out["Q_gas"] * 1.01325 / (R * v["T_ref"]) / out["p_total"]  # kmol/d per bar
    balances = {
        "COD": (dict.fromkeys(ORGANIC, 1.0), {"p_h2": 16, "p_ch4": 64}),
        "carbon": (CARBON | {"S_IC": 1.0}, {"p_ch4": 64 * 0.0156, "p_co2": 1}),
        "nitrogen": (NITROGEN | {"S_IN": 1.0}, {}),
    }
    for element, (liquid, gas) in balances.items():
        terms = []
        for name, content in liquid.items():
            rate = rates[name] if name in rates else rates[name.replace("S_", "sum_")]
            terms += [content * x for x in (v["V"] * rate, -v[f"in_{name}"], dilution * v["V"] * out[name])]
        for name, content in gas.items():
            terms += [content * rates[name] * v["V_gas"] / (R * v["T"]), content * vented * out[name]]
        assert abs(sum(terms)) < 1e-11 * np.abs(terms).sum(), element


def test_a_factor_scales_only_its_own_process(living):
    v = draw_values(living, 0)
    base, doubled = (KINETIC.equations(v | {"f_decay_ac": f}, NUMPY).rates for f in (1.0, 2.0))
    decay = v["k_dec_ac"] * np.exp(0.055 * (v["T"] - 308.15)) * v["X_ac"]
    assert doubled["X_ac"] - base["X_ac"] == pytest.approx(-decay)
    assert doubled["X_I"] - base["X_I"] == pytest.approx(0.2 * decay)
    assert doubled["X_su"] == base["X_su"]


def test_an_empty_tank_has_finite_derivatives(living, kinetic_ode):
    rates, _, outputs = kinetic_ode(draw_values(living, 0) | dict.fromkeys(STATES, 0.0))
    assert np.isfinite([*rates.values(), *outputs.values()]).all()


def _flatten(dae, equations):
    rates, residuals, outputs = equations
    return [*(rates[n] for n in dae.states), *(residuals[n] for n in dae.algebraics), *outputs.values()]


def _evaluate_in_torch(dae, v):
    torch = pytest.importorskip("torch")
    return [
        float(x)
        for x in _flatten(
            dae, dae.equations({n: torch.tensor(x, dtype=torch.float64) for n, x in v.items()}, torch_ops())
        )
    ]


def _evaluate_in_pyomo(dae, v):
    m = pyo.ConcreteModel()
    m.v = pyo.Var(list(v), initialize=v)
    return [pyo.value(x) for x in _flatten(dae, dae.equations(dict(m.v.items()), pyomo_ops()))]


def _evaluate_compiled(dae, v):
    y, u = (np.array([[v[name] for name in names]]) for names in (dae.variables, dae.inputs))
    return [*get_integrator(dae).rhs(y, u)[0], *get_integrator(dae).outputs(y, u)[0]]


@pytest.mark.parametrize("backend", [_evaluate_in_torch, _evaluate_in_pyomo, _evaluate_compiled])
@pytest.mark.parametrize("dae", [KINETIC, EQUILIBRIUM, QUASI_STEADY, SLOW_AMMONIA, with_level(EQUILIBRIUM)])
@pytest.mark.parametrize("kappa", [0.0, 1.0])
def test_every_back_end_agrees_with_numpy(living, backend, dae, kappa):
    every = draw_values(living, 7, kappa, spread=0.3) | {
        "p_total": 1.1,
        "fill": 1.01,
        "fill_high": 1.0,
        "fill_low": 0.9,
        "weir_days": 0.05,
    }
    v = {name: float(every[name]) for name in dae.variables + dae.inputs}
    # Pyomo's ramp is rounded off.
    rel, tiny = (1e-6, 1e-7) if backend is _evaluate_in_pyomo else (1e-11, 0)
    assert backend(dae, v) == pytest.approx(_flatten(dae, dae.equations(v, NUMPY)), rel=rel, abs=tiny)


def test_torch_gradients_match_differences(living):
    torch = pytest.importorskip("torch")
    v = {name: float(x) for name, x in draw_values(living, 1, spread=0.1).items()}
    acetate = torch.tensor(v["S_ac"], dtype=torch.float64, requires_grad=True)
    QUASI_STEADY.equations(v | {"S_ac": acetate}, torch_ops()).rates["X_ac"].backward()
    up, down = (QUASI_STEADY.equations(v | {"S_ac": v["S_ac"] + d}, NUMPY).rates["X_ac"] for d in (1e-6, -1e-6))
    assert float(acetate.grad) == pytest.approx((up - down) / 2e-6, rel=1e-6)
