from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import adm1opt as ao
from adm1opt.studies.wins import compute_win_rates

BASE = {"preset": "realistic", "days": 3, "candidates": {"ukf": {}}}


def make_setups(**changes):
    return [point.setup for point in ao.Study.from_dict(BASE | changes).points]


def test_the_realistic_preset():
    (setup,) = make_setups(days=14)
    counts = setup.draw_log(0).count()
    assert counts[list(setup.assumed.sensors)].to_dict() == {
        **{"Q_gas": 337, "pH": 337, "Q_ch4": 15, "Q_co2": 15, "VFA": 29, "TS": 3, "VS": 3}
    }
    assert setup.world_settings.warm_up == 30 and {feed.rel_std for feed in setup.assumed.feeds.values()} == {0.03}
    error = setup.draw_log(0)["Q_gas"] / setup.draw_world(0).truth["Q_gas"] - 1
    assert error.std() == pytest.approx(0.03, rel=0.15)


def test_a_preset_gives_way_to_the_file():
    (setup,) = make_setups(step="8h", sensors={"pH": {"rel_std": 0.001}, "Q_ch4": {"averaged": True}}, kinetics_std=0.5)
    assert (setup.assumed.sensors["pH"].std, setup.assumed.estimate.std["k_m_ac"]) == (0, 0.5)
    assert setup.every["VFA"] == pd.Timedelta("16h") and setup.assumed.sensors["Q_ch4"].period == pd.Timedelta("1D")


def test_a_sweep_of_one_sensor_leaves_the_world_and_the_other_readings_alone():
    often, seldom, never = (
        setup.draw_log(1) for setup in make_setups(sweep={"sensors.VFA.every": ["1h", "1d", "never"]})
    )
    pd.testing.assert_frame_equal(often.drop(columns="VFA"), never)
    assert seldom["VFA"].dropna().equals(often["VFA"].iloc[::24])
    assert not make_setups()[0].draw_log(5).equals(make_setups()[0].draw_log(1))


def test_a_drawn_mismatch_and_an_upset_change_the_world_and_not_what_is_assumed():
    plain, drawn, upset = make_setups(sweep={"mismatch": [{}, {"drawn": True}, {"upset": "load"}]})
    assert plain.assumed == drawn.assumed == upset.assumed
    calm, other, loaded = (setup.draw_world(0).truth for setup in (plain, drawn, upset))
    assert (other["S_IN"] / calm["S_IN"] - 1).abs().min() > 0.01
    gas = loaded["Q_gas"] / calm["Q_gas"]
    assert gas.iloc[0] == pytest.approx(1) and gas[loaded["transient"] == 1].max() > 1.05
    with pytest.raises(ao.InputError, match="inhibition"):
        make_setups(mismatch={"upset": "inhibiton"})


def test_a_drawn_calibration_does_not_depend_on_the_other_sensors():
    (whole,) = make_setups(mismatch={"drawn": True, "upset": None})
    first = next(iter(whole.metered.sensors))
    fewer = replace(whole, metered=whole.metered.updated(sensors={first: None}))
    pd.testing.assert_frame_equal(fewer.draw_log(0), whole.draw_log(0).drop(columns=first))


@pytest.mark.parametrize("correlation", [0.0, 0.8])
def test_one_titration_gives_correlated_errors(correlation):
    (setup,) = make_setups(days=14, titration={"every": "1h", "correlation": correlation})
    errors = (setup.draw_log(0) / setup.draw_world(0).truth)[["VFA", "TAC"]]
    assert errors.corr().iloc[0, 1] == pytest.approx(correlation, abs=0.12)
    assert errors.std().to_numpy() == pytest.approx([0.08, 0.05], rel=0.15)


def test_what_is_assumed_reaches_the_estimators_and_not_the_log():
    plain, other = make_setups(sweep={"assumed": [{}, {"noise": 2, "sensors": {"pH": {"std": 0.1}}, "dosing": 0.2}]})
    assert plain.draw_log(0).equals(other.draw_log(0))
    assumed = other.assumed
    assert (assumed.sensors["Q_gas"].rel_std, assumed.sensors["pH"].std, assumed.feeds["maize"].rel_std) == (
        0.06,
        0.2,
        0.2,
    )


@pytest.mark.parametrize(
    "mismatch",
    [
        {"digester": {"temperature_c": 39}},
        {"strength": {"maize": 1.3}},
        pytest.param({"inhibition": {"uptake_ac": {"S_fa": 0.2}}}, marks=pytest.mark.slow),
    ],
)
def test_a_mismatch_reaches_the_truth_and_not_the_estimators(mismatch):
    plain, other = make_setups(sweep={"mismatch": [{}, mismatch]})
    assert (plain.draw_world(0).flows == other.draw_world(0).flows).all()
    assert plain.draw_world(0).kinetics.to_numpy() == pytest.approx(other.draw_world(0).kinetics)
    assert plain.assumed == other.assumed and not np.allclose(
        plain.draw_world(0).truth["S_ac"], other.draw_world(0).truth["S_ac"]
    )


def test_noise_belongs_to_the_sensor_type_in_whatever_unit(tmp_path):
    ao.example_plant().save(tmp_path / "farm.toml")
    (tmp_path / "study.toml").write_text('plant = "farm.toml"\nsensors.Q_gas.std = 48\ncandidates.ukf = {}')
    sensors = ao.Study.load(tmp_path / "study.toml").points[0].setup.assumed.sensors
    assert list(sensors) == ["biogas", "methane", "pH", "TS"]
    assert (sensors["biogas"].std, sensors["biogas"].rel_std) == pytest.approx((2, 0))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 2}, "newer"),
        ({"seed": 3}, "did you mean 'seeds'"),
        ({"preset": "realistc"}, "did you mean 'realistic'"),
        ({"seeds": 0}, "seeds: should be greater"),
        ({"seeds": 90_000}, "limit is 100,000"),
        ({"modes": ["high"]}, "modes: unknown mode"),
        ({"sensors": {"FOSS": {}}}, "sensors: unknown quantity"),
        ({"sensors": {"VFA": {"every": "90min"}}}, "sensors.VFA.every: should be a multiple"),
        ({"candidates": {}}, "at least one"),
        ({"candidates": {"kalman": {}}}, "candidates.kalman: unknown method"),
        ({"candidates": {"=1+1": {"method": "ukf"}}}, "formula"),
        ({"candidates": {"ukf": {"radius": "wide"}}}, "candidates.ukf: radius"),
        ({"candidates": {"mhe": {"solver": "/bin/sh"}}}, "unknown setting"),
        ({"mismatch": {"inhibition": {"uptake_ac": {"salt": 1}}}}, "unknown state"),
        ({"candidates": {"mhe": {"horizon": 2}}}, "horizon: should be a duration"),
        ({"titration": {"every": "2d"}, "sensors": {"VFA": {"every": "1d"}}}, "give titration.every"),
        ({"assumed": {"sensors": {"TAC": {"std": 1}}}}, "no sensor measures"),
        ({"sweep": {"dosing": [0.03, "0.03 "]}}, "same runs"),
        ({"sweep": {"days": 3}}, "sweep: days: should be a list"),
        ({"sweep": {"days": [3, 3]}}, "twice"),
        ({"sweep": {"seeds": [3, 4]}}, "sweep: unknown key"),
        ({"sweep": {"days": list(range(1, 50)), "dosing": [0.1, 0.2, 0.3, 0.4, 0.5]}}, "limit is 200"),
    ],
)
def test_bad_studies_are_refused_with_their_key(changes, message):
    with pytest.raises(ao.InputError, match=f"^study: .*{message}"):
        ao.Study.from_dict(BASE | changes)


def test_win_rates_are_paired_and_a_failure_loses():
    index = pd.MultiIndex.from_product([[""], ["a", "b"], range(10)], names=["setting", "candidate", "seed"])
    errors = np.concatenate([np.arange(10.0), np.arange(10.0) + 0.1])
    runs = pd.DataFrame({"kind": "causal", "overall": errors, "fos_tac_rmse": 1.0, "error": None}, index)
    runs.loc[("", "a", 0), ["overall", "error"]] = np.nan, "failed"
    row = compute_win_rates(runs).sort_index().loc["overall", "", "a", "", "b"]
    assert row[["wins", "losses", "low", "high"]].tolist() == pytest.approx([9, 1, 0.555, 0.9975], abs=1e-3)
