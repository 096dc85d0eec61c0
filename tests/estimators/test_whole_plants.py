"""Every way of estimating, on plants with several tanks, a gas store or a changing level."""

import re

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from typer.testing import CliRunner

import adm1opt as ao
from adm1opt.cli.commands import app

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_start")]


@pytest.fixture(scope="module")
def twin(site):
    """On its last day the engine stands still, and the store overflows."""
    twin = ao.twin(site, "usual", seed=2, days=3, every={"TS_post": "1d"})
    assert twin.truth["Q_vented"].iloc[-1] > 0.5 * twin.truth["Q_gas"].iloc[-1]
    return twin


@pytest.fixture(scope="module")
def fits(twin, quick_start):
    methods = {"ukf": ao.UKF, "smoother": ao.UKFSmoother, "collocation": ao.Collocation, "mhe": ao.MHE}
    return {name: method().estimate(twin.plant, twin.log) for name, method in methods.items()}


def assert_near_truth(fit, twin):
    """A few days say little about the past, so the median state is less well known than in a long log."""
    score = ao.score([(fit.table, twin.truth)])
    assert score["overall"] < 30 and score["coverage"] > 85 and score["fos_tac_rmse"] < 0.05
    assert ao.nrmse(fit.table, twin.truth, ["Q_gas"]).item() < 5


@pytest.mark.parametrize("method", ["ukf", "smoother", "collocation", "mhe"])
def test_both_tanks_and_the_gas_are_found_without_a_gas_meter(fits, twin, method):
    fit = fits[method]
    assert_near_truth(fit, twin)
    assert {"post.S_ac_std", "post.alarm_probability", "Q_co2", "store_level_std"} <= set(fit.table)
    assert fit.set_aside.empty
    balance = ao.methane_balance(fit)["share"]
    true = twin.truth.iloc[1:].sum()
    assert balance["made in post"] == pytest.approx(true["post.Q_ch4"] / true["Q_ch4"], abs=0.04)
    assert balance["let off unlogged"] == pytest.approx(true["Q_vented"] / true["Q_gas"], abs=0.015)
    assert balance.iloc[-1] == pytest.approx(true["Q_ch4_residual"] / true["Q_ch4"], rel=0.4)


def test_a_pinn_fits_a_whole_plant_and_is_stored(twin, tmp_path):
    pytest.importorskip("torch")
    fit = ao.PINN().estimate(twin.plant, twin.log)
    assert_near_truth(fit, twin)
    fit.save(tmp_path / "fit.npz")
    pd.testing.assert_frame_equal(ao.PINN.load(tmp_path / "fit.npz").values, fit.values)
    names = ["main.FOS_TAC", "post.pH", "post.X_ac", "Q_gas", "store_content"]
    assert ao.Surrogate.of(fit).at(fit.times)[names].to_numpy() == pytest.approx(fit.values[names], rel=1e-6)


def test_a_forecast_takes_a_planned_power(fits):
    idle, running = (fits["ukf"].forecast(feed={"chp": power}, days=1) for power in (0, 300))
    assert idle["Q_vented"].iloc[-1] == pytest.approx(idle["Q_gas"].iloc[-1], rel=0.05)
    assert running["store_level"].iloc[-1] < 90 and running["Q_vented"].iloc[-1] < 1
    assert running["main.alarm_probability"].max() < 0.05


def test_methods_agree_and_the_report_opens_with_the_plant(fits):
    check = ao.reconcile({name: fits[name] for name in ("smoother", "collocation")})
    assert check.agree
    page = check.page()
    drawing = re.search(r"<h1>No tank is overloaded.</h1>\s*<div[^>]*><svg.*?</svg>", page, re.S)[0]
    assert sum(map(int, re.findall(r"(\d+)% of the methane", drawing))) == 100
    assert "recirculation" in drawing and "100% full" in drawing and "potential leaving with the digestate" in page


def test_follow_resumes_and_its_result_starts_a_simulation(twin, tmp_path, monkeypatch):
    def run(words):
        result = CliRunner().invoke(app, words.split())
        assert result.exit_code == 0, result.output
        return result.output

    monkeypatch.chdir(tmp_path)
    twin.plant.save("plant.toml")
    for out, rows in (("broken", 30), ("broken", 40), ("whole", 40)):
        twin.table.head(rows).to_csv("log.csv")
        said = run(f"follow plant.toml log.csv --method ukf --once --out {out}.csv --report status.html")
    assert "FOS/TAC in main" in said and "<svg" in (tmp_path / "status.html").read_text(encoding="utf-8")
    broken, whole = (pd.read_csv(f"{out}.csv") for out in ("broken", "whole"))
    pd.testing.assert_frame_equal(broken, whole, rtol=1e-6)
    run("simulate plant.toml log.csv --initial whole.csv --out simulated.csv")
    names = ["post.X_ac", "store_content"]
    assert pd.read_csv("simulated.csv")[names].iloc[0].tolist() == pytest.approx(whole[names].iloc[0].tolist())


def test_a_snapshot_plans_the_feed_under_a_limit_in_one_tank(fits):
    now = ao.Snapshot.of(fits["ukf"])
    m = pyo.ConcreteModel()
    m.maize = pyo.Var(bounds=(0, 40), initialize=now.feed["maize"])
    m.plant = now.block(maize=m.maize, t=3)
    m.safe = pyo.Constraint(expr=m.plant.output["main.FOS_TAC"] <= 0.04)
    m.methane = pyo.Objective(expr=m.plant.output["Q_ch4_mean"], sense=pyo.maximize)
    pyo.assert_optimal_termination(ao.Ipopt().solve(m))
    again = ao.resimulate(m.plant)
    assert again.table["main.FOS_TAC"].iloc[-1] == pytest.approx(0.04, rel=0.02) and "post.pH" in str(again)


def test_a_study_runs_on_a_whole_plant(site, tmp_path):
    design = {"plant": site.source, "seeds": 1, "days": 2, "candidates": {"ukf": {}}}
    runs = ao.study(design, tmp_path, workers=1).summary
    assert (
        runs["failed"].sum() == 0 and runs.loc[runs.index.get_level_values("candidate") == "ukf", "overall"].item() < 30
    )


def simulate_log(plant, days, **columns):
    """Return a truth and its noisy log, for hourly inputs that a twin would not have."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(columns, pd.date_range("2026-01-01", periods=24 * days + 1, freq="h", name="time"))
    truth = ao.simulate(plant, plant.read_log(table, sensors=False))
    for name, sensor in plant.sensors.items():
        true = truth[plant.sensor_outputs[name]] * plant.sensor_scale(name)
        table[name] = rng.normal(true, np.hypot(sensor.std, sensor.rel_std * true))
    if plant.gas_store:
        table["level"] = table["level"].clip(0, 100)
    return truth, table


ONE_TANK = ao.example_plant().updated(feeds={"manure": None, "litter": None})
STORED = ONE_TANK.updated(
    gas_store={"capacity_m3": 2500, "temperature_c": 25, "logged_temperature": "dome"},
    engines={"chp": {"efficiency": 0.38}},
    sensors={"biogas": None, "level": {"measures": "store_level", "std": 1.0}},
)


@pytest.mark.parametrize("method", [ao.UKF, ao.Collocation])
@pytest.mark.parametrize("is_logged", [True, False])
def test_the_sun_on_the_dome_is_not_taken_for_gas(method, is_logged):
    dome = 25 + 12 * np.sin(np.arange(97) * np.pi / 12)
    truth, table = simulate_log(STORED, 4, maize=12, slurry=30, chp=190, dome=dome)
    plant = STORED if is_logged else STORED.without_conditions()
    fit = method().estimate(plant, plant.read_log(table))
    late = slice("2026-01-03", None)
    assert (fit["Q_gas"] / truth["Q_gas"])[late].to_numpy() == pytest.approx(1, abs=0.03)
    assert np.corrcoef(fit["store_temperature_c"][late], truth["store_temperature_c"][late])[0, 1] > 0.9


@pytest.mark.parametrize("method", [ao.UKF, ao.Collocation])
def test_a_days_energy_does_not_say_when_the_engine_ran(method):
    plant = STORED.without_conditions()
    power = np.where(np.arange(97) % 24 >= 12, 380, 0)
    truth, table = simulate_log(plant, 4, maize=12, slurry=30, chp=power)
    plant = plant.updated(engines={"chp": {"unit": "kWh", "period": "1d"}})
    fit = method().estimate(plant, plant.read_log(table.assign(chp=np.where(table.index.hour == 0, 12 * 380, np.nan))))
    assert ao.nrmse(fit.table, truth, ["Q_gas"]).item() < 4 and (fit["upset"] == "none").all()


def test_steps_wait_for_an_energy_that_comes_at_the_days_end():
    plant = STORED.without_conditions()
    _, table = simulate_log(plant, 3, maize=12, slurry=30, chp=190)
    plant = plant.updated(engines={"chp": {"unit": "kWh", "period": "1d", "stamp": "end"}})
    table = table.assign(chp=np.where(table.index.hour == 0, 24 * 190, np.nan))
    run = ao.UKF().start(plant, plant.read_log(table.head(25)))
    for time, row in table.iloc[25:61].iterrows():
        now = run.step(time, row[list(plant.sensors)], row[list(plant.rates)])
        assert now.upsets.empty
    whole = ao.UKF().estimate(plant, plant.read_log(table.head(61)))
    assert now["Q_gas"] == pytest.approx(whole["Q_gas"].iloc[-1], rel=1e-3)


def test_the_potential_that_leaves_between_the_rows_is_counted(site):
    """The liquid overflows only while the daily dose comes in."""
    _, table = simulate_log(site, 3, maize=11, slurry=20, recirculation=12, chp=215)
    steady = ao.UKF().estimate(site, site.read_log(table))
    dosed = site.updated(feeds={name: {"unit": "t", "period": "10min"} for name in site.feeds})
    doses = {name: np.where(table.index.hour == 6, table[name], 0) for name in site.feeds}
    fit = ao.UKF().estimate(dosed, dosed.read_log(table.assign(**doses)))
    assert ao.methane_balance(fit)["mean"].iloc[-1] == pytest.approx(steady["Q_ch4_residual"].mean(), rel=0.3)


@pytest.mark.parametrize("method", [ao.UKF, ao.Collocation])
def test_a_gas_meter_shows_an_engines_efficiency(method):
    plant = STORED.without_conditions().updated(sensors={"biogas": {"measures": "Q_gas", "rel_std": 0.01}})
    plant = plant.updated(estimate={"parameters": ["kinetics"]})
    _, table = simulate_log(plant.with_values({"chp.efficiency": 0.355}), 4, maize=12, slurry=30, chp=175)
    found = method().estimate(plant, plant.read_log(table)).parameters.loc["chp.efficiency"]
    assert abs(found["value"] - 0.355) < 2.5 * found["std"] < 0.015


@pytest.mark.parametrize("method", [ao.UKF, ao.Collocation])
def test_a_store_that_is_empty_and_then_full_is_no_stuck_sensor_and_its_loss_is_reported(method):
    plant = STORED.without_conditions()
    truth, table = simulate_log(plant, 7, maize=12, slurry=30, chp=[240] * 44 + [188.5] * 28 + [120] * 97)
    fit = method().estimate(plant, plant.read_log(table.assign(level=table["level"].where(truth["Q_vented"] < 1, 100))))
    assert (table["level"] == 0).sum() > 20 and (truth["Q_vented"] > 1).sum() > 20
    assert fit.set_aside.empty and (fit["upset"] == "none").all()
    assert fit["Q_vented"].sum() == pytest.approx(truth["Q_vented"].sum(), rel=0.1)


@pytest.mark.parametrize("method", [ao.UKF, ao.Collocation])
def test_a_logged_level_is_followed(method):
    plant = ONE_TANK.updated(digester={"logged_level": {"column": "height", "unit": "m", "full": 6}})
    truth, table = simulate_log(plant, 4, maize=12, slurry=30, height=np.interp(range(97), [24, 30, 96], [6, 4.5, 5]))
    fit = method().estimate(plant, plant.read_log(table))
    assert fit["V_liquid"].to_numpy() == pytest.approx(truth["V_liquid"], rel=0.03)
    assert ao.nrmse(fit.table, truth, ["Q_gas"]).item() < 2 and (fit["upset"] == "none").all()


@pytest.mark.parametrize("method", [ao.UKF, ao.Collocation])
def test_a_start_up_from_inoculum_is_estimated(method):
    plant = ao.example_plant().updated(digester={"initial_fill": 0.6}, sensors={"VFA": {"rel_std": 0.08}, "TAC": {}})
    runs = []
    for seed in (4, 5, 6):
        twin = ao.twin(plant, "start_up", seed, days=10, every={"VFA": "3d", "TAC": "3d"})
        fit = method(initialiser=ao.EnsembleStart()).estimate(twin.plant, twin.log)
        filled = fit["V_liquid"] / fit.parameter_paths["working_volume"]
        assert filled.to_numpy() == pytest.approx(twin.truth["V_liquid"] / plant.liquid_volume_m3, rel=0.03)
        # The working volume itself may be uncertain by a tenth in a filter's first hours.
        miss = (fit["V_liquid"] - twin.truth["V_liquid"]).abs()
        assert (miss <= 2 * fit["V_liquid_std"]).all() and (miss / twin.truth["V_liquid"]).iloc[24:].max() < 0.03
        runs.append((fit.table, twin.truth))
    score = ao.score(runs)
    assert score["overall"] < 20 and score["coverage"] > 85 and score["fos_tac_rmse"] < 0.05
