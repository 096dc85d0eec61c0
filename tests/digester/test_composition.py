"""A feed whose composition is logged."""

from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import adm1opt as ao
from adm1opt.adm1da.feedstock import compose

PLANT = ao.example_plant().updated(feeds={"manure": None, "litter": None})
SLUDGE = {"adm1": {"X_c": 20, "X_ch": 5, "S_IN": 0.02, "S_IC": 0.04}, "pH": 7.0}


def make_table(days, **columns):
    times = pd.date_range("2026-01-01", periods=4 * days + 1, freq="6h", name="time")
    return pd.DataFrame({"maize": 12, "slurry": 30} | columns, times)


def simulate(slurry, **columns):
    plant = PLANT.updated(feeds={"slurry": slurry})
    return ao.simulate(plant, plant.read_log(make_table(1, **columns), sensors=False))


def test_a_logged_analysis_gives_what_a_substrate_with_those_figures_gives():
    stated = asdict(PLANT.feeds["slurry"].analysis)
    other = stated | {"fRF": 0.1, "fRP": 0.25, "fRFe": 0.08, "fRA": 0.3, "NH4": 2.5}
    composition = {
        **{"fibre": "XF", "Protein": {"column": "XP", "unit": "g/kg TS"}, "fat": "XL"},
        **{"VS": {"column": "oTS", "unit": "gVS/gTS"}, "ammonia": {"column": "NH4", "unit": "mg N/L"}},
    }
    logged = simulate({"composition": composition}, XF=10, XP=250, XL=8, oTS=0.7, NH4=2500)
    pd.testing.assert_frame_equal(logged, simulate({"substrate": other}), rtol=1e-4, atol=1e-9)


def test_logged_inlet_concentrations_are_not_scaled_by_a_logged_content():
    keys = {"substrate": SLUDGE, "composition": {"X_ch": "X_ch", "X_li": "X_li", "S_IN": "S_IN"}}
    logged = simulate(keys | {"content": {"column": "COD", "measures": "COD"}}, X_ch=12, X_li=3, S_IN=0.05, COD=50)
    doubled = {"adm1": {"X_c": 40, "X_ch": 12, "X_li": 3, "S_IN": 0.05, "S_IC": 0.08}, "pH": 7.0}
    pd.testing.assert_frame_equal(logged, simulate({"substrate": doubled}), rtol=1e-4, atol=1e-6)


@given(st.dictionaries(st.sampled_from(["VS", "fibre", "protein", "fat", "ammonia"]), st.floats(0, 1), min_size=1))
def test_no_logged_analysis_gives_a_negative_concentration(logged):
    inlet = compose(PLANT.feeds["maize"].analysis, logged)
    assert all(content >= 0 for name, content in inlet.items() if name != "S_an")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"composition": {"protien": "XP"}}, "'protien'.*protein"),
        ({"composition": {"X_ch": "X_ch"}}, "composition.X_ch: a state needs a substrate that is given as conc"),
        ({"composition": {"fat": "XL"}, "substrate": SLUDGE}, "composition.fat: a share of the solids needs"),
        ({"composition": {"S_an": "S_an"}, "substrate": SLUDGE}, "composition.S_an: the substrate states its pH"),
        ({"composition": {"fat": {"column": "XL", "unit": "g/L"}}}, "composition.fat: unit 'g/L' does not suit"),
        ({"composition": {"VS": "oTS"}, "content": {"column": "c", "measures": "VS"}}, "content must measure TS"),
    ],
)
def test_a_composition_that_does_not_suit_its_substrate_is_refused(keys, message):
    with pytest.raises(ao.InputError, match=f"feeds.slurry.*{message}"):
        PLANT.updated(feeds={"slurry": keys})


@pytest.mark.parametrize(
    ("protein", "fibre", "message"),
    [(15, 20, ""), (0.15, 20, "times the protein of its substrate"), (55, 60, "add up to more than")],
)
def test_shares_in_another_unit_and_too_many_of_them_are_found(protein, fibre, message):
    plant = PLANT.updated(feeds={"slurry": {"composition": {"protein": "XP", "fibre": "XF"}}})
    table = make_table(1, XP=protein, XF=fibre, **dict.fromkeys(plant.sensors) | {"pH": 7.5})
    mistakes = ao.check(plant, plant.read_log(table)).mistakes
    assert [message in mistake for mistake in mistakes] == [True] * bool(message)


@pytest.mark.slow
@pytest.mark.parametrize("method", [ao.UKF, ao.Collocation])
def test_an_estimate_follows_a_logged_rise_in_fat_and_ammonia(method, quick_start):
    sensors = {"NH4_N": {"rel_std": 0.02}, "COD": {}, "VS_reduction": {"std": 1}}
    feeds = {"maize": {"composition": {"fat": "XL"}}, "slurry": {"composition": {"ammonia": "NH4"}}}
    plant = PLANT.updated(feeds=feeds, sensors=sensors)
    analyses = {"XL": [4, *[None] * 11, 40, *[None] * 20], "NH4": [2, *[None] * 11, 3, *[None] * 20]}
    table = make_table(8, **analyses)
    truth = ao.simulate(plant, plant.read_log(table, sensors=False))
    rng = np.random.default_rng(0)
    for name, sensor in plant.sensors.items():
        true = truth[f"{name}_predicted"]
        table[name] = rng.normal(true, np.hypot(sensor.std, sensor.rel_std * true))
    fit = method().estimate(plant, plant.read_log(table))
    assert truth["Q_ch4"].iloc[-1] > 1.15 * truth["Q_ch4"].iloc[0] and (fit["upset"] == "none").all()
    names = ["Q_ch4", "NH4_N", "COD", "VS_reduction"]
    assert fit.table[names].iloc[-1].to_numpy() == pytest.approx(truth[names].iloc[-1], rel=0.06)

    now = ao.Snapshot.of(fit)
    assert not now.plant.conditions
    assert 14 * now.plant.feeds["slurry"].inlet["S_IN"] == pytest.approx(3)
    assert fit.forecast(days=1)["Q_ch4"].iloc[-1] == pytest.approx(truth["Q_ch4"].iloc[-1], rel=0.08)
