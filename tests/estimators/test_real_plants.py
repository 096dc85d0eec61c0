"""Estimates from logs as real plants have them: faulty, fast, and of a digester that is not quite the model."""

import numpy as np
import pandas as pd
import pytest

import adm1opt as ao


@pytest.fixture(scope="module")
def faulty(short_twin):
    table = short_twin.table.copy()
    table.loc[table.index[30:40], "TS"] = -9999
    table.loc[table.index[50:62], "pH"] = 0
    table.loc[table.index[70:90], "methane"] *= 0.4
    table.loc[table.index[100:124], "biogas"] = table["biogas"].iloc[99]
    return table


@pytest.mark.slow
def test_faults_are_listed_and_cost_next_to_nothing(short_twin, short_filtered, faulty):
    fit = ao.UKF().estimate(short_twin.plant, short_twin.plant.read_log(faulty))
    counts = fit.set_aside["reason"].value_counts().drop("spike", errors="ignore").to_dict()
    assert counts == {"impossible value": 10, "reads zero": 12, "stuck": 22}
    # Without a reading of CO₂, air in the analyser is a failure of that sensor like any other.
    ((onset, upset),) = fit.upsets.query("probability > 0.5 and subject == 'methane'").iterrows()
    assert abs(onset - faulty.index[70]) <= pd.Timedelta(hours=2) and "too low" in upset["text"]
    ours, clean = (ao.nrmse(one.table, short_twin.truth).median() for one in (fit, short_filtered))
    assert ours < 1.15 * clean


def test_spikes_on_the_first_day_do_no_harm_either(short_twin, short_filtered):
    table = short_twin.table.iloc[:36].copy()
    table.loc[table.index[[10, 11, 18]], "biogas"] *= [5, 6, 4]
    fit = ao.UKF().estimate(short_twin.plant, short_twin.plant.read_log(table))
    assert table.index[10] in fit.set_aside.index and set(fit.upsets.query("probability > 0.5")["cause"]) <= {"sensor"}
    clean = short_filtered["Q_gas"].iloc[:36]
    unsettled = fit.std["Q_gas"] > 0.1 * clean  # At a spike, it may still turn out that the gas has truly leapt.
    assert unsettled.sum() <= 3 and ((fit["Q_gas"] - clean).abs() < fit.std["Q_gas"])[unsettled].all()
    assert fit["Q_gas"][~unsettled].to_numpy() == pytest.approx(clean[~unsettled], rel=0.03)


@pytest.mark.slow
def test_a_run_sets_aside_what_a_batch_does_even_when_the_fault_outlasts_its_memory(short_twin):
    plant, rows = short_twin.plant, ao.twin(short_twin.plant, "stable_low", days=30, step="12h").table
    rows.loc[rows.index[34] :, "biogas"] = 0
    run = ao.UKF().start(plant, plant.read_log(rows.iloc[:35]), late="1d")
    for time, row in rows.iloc[35:].iterrows():
        now = run.step(time, row[list(plant.sensors)], row[list(plant.feeds)])
    assert now.incidents["detail"].tolist() == ["biogas was set aside: reads zero"]
    assert now["Q_gas"] == pytest.approx(ao.UKF().estimate(plant, plant.read_log(rows))["Q_gas"].iloc[-1], rel=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("method", [ao.UKF, ao.Collocation])
def test_minute_rows_are_pooled_and_written_in_full(method, tmp_path):
    plant = ao.example_plant().updated(estimate={"parameters": ["kinetics"]})  # So the meter is known to be true.
    twin = ao.twin(plant, "stable_low", seed=2, days=1.5, step="1min")
    fit = method().estimate(twin.plant, twin.log)
    assert len(fit.table) == 37 and fit.misfit["sigmas"].between(0.1, 1.5).all()
    error = (fit["Q_gas"] / twin.truth["Q_gas"] - 1).dropna()[3:]
    assert error.abs().mean() < 0.015
    fit.to_csv(tmp_path / "out.csv")
    written = pd.read_csv(tmp_path / "out.csv", index_col=0, parse_dates=True)
    assert written.index.equals(twin.log.times) and written["pH"][fit.times].to_numpy() == pytest.approx(fit["pH"])
    assert (written["pH"].iloc[61] == written["pH"].iloc[60]) == (method is ao.UKF)  # a causal row never looks ahead


@pytest.fixture(scope="module")
def equipped():
    """A plant with all that one may have to hand, and three days in which it cools and its maize gets drier."""
    plant = ao.example_plant().updated(
        digester={"logged_temperature": "T", "ash": "feeds", "buffer_drift": 0.01},
        feeds={"maize": {"content": "dry"}, "lime": {"substrate": "lime", "unit": "kg/d"}},
        sensors={"biogas": {"wet": True, "reference_c": 30}, "pH": {"wander": 0.02}},
    )
    times, rng = pd.date_range("2026-01-05", periods=37, freq="2h", name="time"), np.random.default_rng(0)
    late, dry = np.arange(37) >= 12, plant.feeds["maize"].analysis.TS / 10
    fed = {"maize": 9.0, "manure": 10.0, "litter": 1.0, "slurry": 10.0, "lime": 50.0}
    table = pd.DataFrame(fed | {"T": 40 - 2.0 * late, "dry": dry * (1 + 0.5 * late)}, times)
    truth = ao.simulate(plant, plant.read_log(table, sensors=False))
    for name, sensor in plant.sensors.items():
        level = truth[sensor.measures] * plant.sensor_scale(name)
        table[name] = rng.normal(level, np.hypot(sensor.std, sensor.rel_std * level))
    return plant, table, truth


@pytest.mark.slow
@pytest.mark.parametrize("method", ["Collocation", "PINN", "MHE"])
def test_estimators_take_logged_conditions_additives_ash_and_wet_gas(equipped, method):
    if method == "PINN":
        pytest.importorskip("torch")
    plant, table, truth = equipped
    fit = getattr(ao, method)().estimate(plant, plant.read_log(table))
    assert fit.misfit["sigmas"].max() < 1.4 and ao.nrmse(fit.table, truth, ["Q_gas", "pH", "TS"]).max() < 3
    assert ao.score([(fit.table, truth.assign(transient=1))])["coverage"] > 85
    # This truth has the prior's own kinetics, so the hidden states are closer to it than their bands say.
    assert (fit.std["Q_gas"] / fit["Q_gas"]).median() < 0.02 and fit.std["pH"].median() < 0.03
    assert fit.forecast(days=0.5)["Q_gas"].iloc[-1] == pytest.approx(truth["Q_gas"].iloc[-1], rel=0.08)


@pytest.mark.slow
def test_a_run_takes_logged_conditions_as_a_log_does(equipped):
    plant, table, _ = equipped
    run = ao.UKF().start(plant, plant.read_log(table.iloc[:14]))
    for time, row in table.iloc[14:18].assign(T=36.0).iterrows():
        conditions = {"temperature": row["T"], "maize.content": row["dry"]}
        now = run.step(time, row[list(plant.sensors)], dict(row[list(plant.feeds)]) | conditions)
    log = plant.read_log(pd.concat([table.iloc[:14], table.iloc[14:18].assign(T=36.0)]))
    assert now["S_nh3"] == pytest.approx(ao.UKF().estimate(plant, log)["S_nh3"].iloc[-1], rel=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("method", [ao.UKF, ao.UKFSmoother])
def test_bands_widen_when_the_sensors_are_missed(short_twin, method):
    told = {"biogas": {"rel_std": 0.012}, "methane": {"std": 0.4}, "pH": {"std": 0.012}, "TS": {"rel_std": 0.012}}
    plant = short_twin.plant.updated(sensors=told)
    fit = method().estimate(plant, plant.read_log(short_twin.table))
    late = fit.times[72:]
    assert "widened" in set(fit.incidents["kind"]) and fit.misfit.loc["pH", "sigmas"] > 1.8
    assert ((fit["pH"] - short_twin.truth["pH"]).abs() < 2 * fit.std["pH"])[late].mean() > 0.85
    if method is ao.UKF:
        assert fit.innovations.loc[late[0] :, "sigmas"].std() == pytest.approx(1, abs=0.25)
