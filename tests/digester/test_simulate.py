import numpy as np
import pandas as pd
import pytest

import adm1opt as ao
from adm1opt.adm1da.forms import EQUILIBRIUM, QUASI_STEADY
from adm1opt.digester.model import build_model, variables_at
from adm1opt.digester.simulate import simulate_outputs
from adm1opt.files import read_shipped
from adm1opt.integrate.integrator import get_integrator

STATES = list(ao.STATES)


def reference_run(data, plant, **settings):
    convention = plant.digester.convention
    initial = pd.read_csv(data / f"initial_{convention}.csv").iloc[0]
    expected = pd.read_csv(data / f"trajectory_{convention}.csv", index_col="time", parse_dates=True)
    return ao.simulate(plant, plant.read_log(data / "feed.csv"), initial, **settings).loc[expected.index], expected


def feeding(plant, days, freq="1h", **rates):
    times = pd.date_range("2026-01-01", periods=round(pd.Timedelta(days=days) / pd.Timedelta(freq)) + 1, freq=freq)
    elapsed = np.linspace(0, days, len(times))
    columns = {name: rate(elapsed) if callable(rate) else rate for name, rate in rates.items()}
    return plant.read_log(pd.DataFrame(dict.fromkeys(plant.feeds, 0.0) | columns, times), sensors=False)


@pytest.mark.parametrize(
    ("convention", "form", "rtol", "limit"),
    [
        ("pyadm1ode", "kinetic", 1e-9, 1e-6),
        ("conservative", "equilibrium", 1e-9, 1e-7),
        ("pyadm1ode", "kinetic", None, 1e-4),
        ("conservative", "equilibrium", None, 1e-3),
        ("pyadm1ode", "equilibrium", None, 7e-3),
        ("conservative", "kinetic", None, 7e-3),
    ],
)
def test_reference_trajectories(data, reference_plant, convention, form, rtol, limit):
    table, expected = reference_run(data, reference_plant(convention), form=form, rtol=rtol)
    assert (((table[expected.columns] - expected) ** 2).mean() / (expected**2).mean()).max(skipna=False) ** 0.5 < limit


def test_the_estimators_form_follows_the_reference(data, reference_plant, living):
    plant = reference_plant()
    model, log = build_model(plant, QUASI_STEADY), plant.read_log(data / "feed.csv")
    outputs = simulate_outputs(model, variables_at(model, living), model.nominal, log.feed, log.days, 1e-5)
    table = pd.DataFrame(outputs, log.times, model.integrator.output_names)
    assert ao.nrmse(table.iloc[::6], reference_run(data, plant)[1]).max() < 0.1


def test_results_are_the_same_without_a_compiler(data, reference_plant, monkeypatch, tmp_path):
    compiled = reference_run(data, reference_plant())[0]
    monkeypatch.setenv("CC", "none")
    monkeypatch.setenv("ADM1OPT_CACHE", str(tmp_path))
    get_integrator.cache_clear()
    try:
        pd.testing.assert_frame_equal(reference_run(data, reference_plant())[0], compiled, rtol=1e-10, atol=0)
        assert not list(tmp_path.iterdir())
    finally:
        get_integrator.cache_clear()


FRESH = read_shipped("models", "inoculum") | {"S_ch4": 0.0, "p_h2": 0.0, "p_ch4": 0.0, "p_co2": 0.0, "p_total": 0.0}
HARD = {
    "pulses": (
        {"maize": lambda t: 96 * 12.0 * (np.arange(len(t)) % 96 == 30)},
        None,
        lambda t: t.Q_gas.iloc[-96:].max() > 1.1 * t.Q_gas.iloc[-96:].min(),
    ),
    "starvation": ({}, None, lambda t: t.Q_gas.iloc[-1] < 0.2 * t.Q_gas.iloc[0]),
    "souring": (
        {"maize": 150.0},
        None,
        lambda t: t.pH.iloc[-1] < 5.5 and t.FOS_TAC.iloc[-1] > 10 and t.CH4.iloc[-1] < 10,
    ),
    "fresh inoculum": ({"maize": 3.0, "slurry": 8.0}, FRESH, lambda t: t.Q_gas.iloc[0] == 0 and t.CH4.iloc[-1] > 45),
}


@pytest.mark.parametrize("form", ["equilibrium", "kinetic"])
@pytest.mark.parametrize("case", HARD)
def test_hard_runs_stay_positive_and_accurate(reference_plant, living, form, case):
    rates, initial, expected = HARD[case]
    plant = reference_plant()
    log = feeding(plant, 40, "15min", **rates)
    table, tight = (ao.simulate(plant, log, initial or living, form=form, rtol=rtol) for rtol in (None, 1e-8))
    assert expected(table)
    assert (table[STATES].drop(columns="S_an") >= 0).all(axis=None)
    assert ao.nrmse(table, tight).max() < 0.01
    assert ((table.Q_gas - tight.Q_gas) ** 2).mean() < 1e-6 * (tight.Q_gas**2).mean()


def test_the_default_start_is_the_living_steady_state(reference_plant):
    plant = reference_plant()
    table = ao.simulate(plant, feeding(plant, 30, maize=10.0, slurry=12.0))
    steady = ao.steady_state(plant, {"maize": 10, "slurry": 12})
    assert table[STATES].iloc[-1].to_dict() == pytest.approx(steady.to_dict(), rel=1e-6, abs=1e-12)
    assert steady["X_ac"] > 1 and table.FOS_TAC.max() < 0.3
    flow = plant.flows({"maize": 10, "slurry": 12}).sum()
    assert table.HRT.to_numpy() == pytest.approx(1200 / flow)
    assert 0.2 < table.methane_yield.iloc[-1] < 0.4 and 2 < table.OLR.iloc[-1] < 4


def test_a_living_state_is_found_where_a_sudden_start_sours(reference_plant):
    plant = reference_plant()
    sudden = ao.simulate(plant, feeding(plant, 200, "1D", maize=200.0), read_shipped("models", "inoculum"))
    assert sudden.pH.iloc[-1] < 6
    assert ao.steady_state(plant, {"maize": 200})["X_ac"] > 1


@pytest.mark.parametrize("feed", [{"slurry": 1500}, {"maize": 600}, {}])
def test_washout_is_not_a_steady_state(reference_plant, feed):
    with pytest.raises(ao.SolverError, match="no living steady state"):
        ao.steady_state(reference_plant(), feed)


def test_a_dynamic_volume_fills_to_its_weir(reference_plant, living):
    plant = reference_plant()
    table = ao.simulate(plant, feeding(plant, 400, "1D", slurry=30.0), living, fill=0.5)
    assert (table.V_liquid.iloc[0], table.HRT.iloc[0]) == (600, 0)
    assert table.V_liquid.iloc[10] == pytest.approx(900, rel=0.02)
    assert table.V_liquid.iloc[-1] == pytest.approx(1200 + 0.05 * 30, abs=0.1)
    assert table.HRT.iloc[-1] == pytest.approx(table.V_liquid.iloc[-1] / 30, rel=1e-3)
    assert table.X_I.iloc[-1] == pytest.approx(ao.steady_state(plant, {"slurry": 30})["X_I"], rel=1e-3)


def test_mass_and_volume_feeds_blend_alike(reference_plant):
    plant = reference_plant()
    by_volume = plant.updated(feeds={"maize": {"unit": "m3/d"}})
    volume = 10 * 1000 / plant.feeds["maize"].density
    expected = ao.steady_state(plant, {"maize": 10, "slurry": 12})
    pd.testing.assert_series_equal(ao.steady_state(by_volume, {"maize": volume, "slurry": 12}), expected)


def test_one_compiled_step_serves_every_plant(reference_plant):
    plants = reference_plant("pyadm1ode"), ao.example_plant()
    assert build_model(plants[0], EQUILIBRIUM).integrator is build_model(plants[1], EQUILIBRIUM).integrator


@pytest.mark.parametrize(("name", "value"), [("X_ac", -1), ("S_ac", np.nan), ("p_total", 1.2)])
def test_an_impossible_initial_state_is_named(reference_plant, living, name, value):
    with pytest.raises(ao.InputError, match=name):
        ao.simulate(reference_plant(), feeding(reference_plant(), 1), living.to_dict() | {name: value})


def test_sensors_show_a_simulation_in_their_own_terms():
    sensors = {
        "pH": {"offset": 0.1},
        "biogas": {"unit": "m3/h", "averaged": True, "gain": 1.1},
        "meter": {"measures": "Q_gas", "unit": "L", "counter": True},
    }
    plant = ao.example_plant().updated(feeds={"manure": None, "litter": None}, sensors=sensors)
    days = pd.DataFrame({"maize": [12, 20, 0, 12], "slurry": 30}, pd.date_range("2026-01-01", periods=4, name="time"))
    start = ao.steady_state(plant, {"maize": 12, "slurry": 30})
    table = ao.simulate(plant, plant.read_log(days, sensors=False), start)
    minutes = ao.simulate(plant, plant.read_log(days.resample("5min").ffill(), sensors=False), start)
    daily = minutes["Q_gas"].rolling(2).mean().shift(-1).resample("D").mean().to_numpy()[:3]
    assert table["pH_predicted"].to_numpy() == pytest.approx(table["pH"] + 0.1)
    assert table["biogas_predicted"].to_numpy()[:3] == pytest.approx(1.1 * daily / 24, rel=1e-3)
    assert table["meter_predicted"].to_numpy() == pytest.approx([np.nan, *1000 * daily], rel=1e-3, nan_ok=True)
    assert table["meter_cumulative"].to_numpy() == pytest.approx([0, *1000 * np.cumsum(daily)], rel=1e-3)
