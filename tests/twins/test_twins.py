"""Twins, and the scores of estimates against them."""

import numpy as np
import pandas as pd
import pytest

import adm1opt as ao
from adm1opt.twins.scenarios import MODES


@pytest.mark.parametrize("mode", MODES)
def test_each_mode_has_its_range_of_fos_tac(reference_plant, mode):
    ratio = ao.twin(reference_plant(), mode, seed=1).truth["FOS_TAC"]
    assert MODES[mode].distance(ratio.to_numpy()[None]) < 0.03


def test_the_truth_is_a_run_of_the_model_and_the_log_has_the_stated_noise():
    exact = {name: {"rel_std": 0} for name in ao.example_plant().feeds}
    twin = ao.twin(ao.example_plant().updated(feeds=exact), "oscillating", seed=4, days=30)
    true_plant = twin.plant.with_values({name: twin.plant.value(name) * f for name, f in twin.kinetics.items()})
    assert ao.nrmse(ao.simulate(true_plant, twin.log, twin.truth.iloc[0], form="kinetic"), twin.truth).max() < 1e-3
    assert (24 * twin.table["biogas"] / twin.truth["Q_gas"]).agg(["mean", "std"]).tolist() == pytest.approx(
        [1, 0.03], abs=0.004
    )
    assert (twin.table["pH"] - twin.truth["pH"]).std() == pytest.approx(0.03, rel=0.1)


def test_a_seed_repeats_and_a_saved_twin_reads_back(short_twin, tmp_path):
    again, other = (ao.twin(ao.example_plant(), "low_high", seed, days=6) for seed in (3, 4))
    assert again.table.equals(short_twin.table) and not other.table.equals(short_twin.table)
    again.save(tmp_path / "twin")
    log = ao.Plant.load(tmp_path / "twin/plant.toml").read_log(tmp_path / "twin/log.csv")
    assert log.readings.value == pytest.approx(short_twin.log.readings.value, rel=1e-14)


def test_mistakes_are_named():
    with pytest.raises(ao.InputError, match="low_high"):
        ao.twin(ao.example_plant(), "lowhigh")
    with pytest.raises(ao.InputError, match="methane"):
        ao.twin(ao.example_plant(), every={"methan": "1d"})


def test_the_scorer_on_known_errors():
    times = pd.date_range("2026-01-01", periods=4, freq="1h")
    truth = pd.DataFrame(2.0, times, list(ao.STATES)).assign(VFA=[1, 1, 1, 7], TAC=10.0, transient=[1, 0, 0, 0])
    off = truth[list(ao.STATES)].add([0.4, 0, 0, 0], axis=0)
    table = off.join((0 * off + 0.3).add_suffix("_std")).assign(FOS_TAC=[0.1, 0.1, 0.7, 0.7])
    expected = {"overall": 10, "transient": 20, "S_ac": 10, "S_pro": 10, "coverage": 100, "coverage_1sigma": 75}
    expected |= {
        "fos_tac_rmse": 0.3,
        "alarm_accuracy": 5 / 6,
        "event_rmse": 0,
        "event_coverage": 100,
        "falsely_calm": 0,
    }
    assert ao.score([(table.assign(FOS_TAC_std=0.1), truth)]) == pytest.approx(expected)
    for broken in (table.drop(times[1]), table.assign(S_cat=np.nan)):
        with pytest.raises(ao.InputError, match="holes"):
            ao.score([(broken, truth)])


def test_a_twin_replaces_an_earlier_twin_but_not_the_users_files(short_twin, tmp_path):
    (tmp_path / "log.csv").write_text("mine")
    with pytest.raises(ao.InputError, match="would be overwritten"):
        short_twin.save(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    short_twin.save(tmp_path / "twin")
    short_twin.save(tmp_path / "twin")
