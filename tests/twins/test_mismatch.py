"""Twins that are not as their files say."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import adm1opt as ao
from adm1opt.twins.mismatch import draw_true_plant
from adm1opt.twins.upsets import UPSETS

PLANT = ao.example_plant()
OPTIONS = {"mode": "usual", "seed": 2, "days": 20, "step": "6h"}


@pytest.fixture(scope="module")
def calm():
    return ao.twin(PLANT, **OPTIONS)


@settings(max_examples=10)
@given(st.integers(0, 10**6))
def test_a_drawn_true_plant_differs_in_its_tank_its_feeds_and_its_sensors(seed):
    true = draw_true_plant(PLANT, seed)
    assert 0.7 < true.digester.liquid_volume_m3 / PLANT.digester.liquid_volume_m3 < 1.05
    assert all(true.feeds[name].inlet != feed.inlet for name, feed in PLANT.feeds.items())
    assert all((sensor.gain, sensor.offset) != (1, 0) for sensor in true.sensors.values())


def test_a_mismatched_twin_gives_its_estimator_the_stated_plant_and_repeats(calm):
    twin, again = (ao.twin(PLANT, mismatch=True, **OPTIONS) for _ in range(2))
    assert twin.plant == calm.plant == calm.true_plant != twin.true_plant
    pd.testing.assert_frame_equal(twin.table, again.table)


@pytest.mark.parametrize(
    ("kind", "rises"),
    [
        *(("inhibition", "S_ac"), ("creeping", "S_ac"), ("load", "Q_gas")),
        *(("nitrogen", "S_IN"), ("stronger_feed", "Q_gas"), ("cooling", "S_ch4")),
    ],
)
def test_an_upset_changes_the_truth_from_its_day_on_and_is_not_logged(calm, kind, rises):
    twin = ao.twin(PLANT, upset=kind, **OPTIONS)
    after = twin.truth["transient"] == 1
    ratio = twin.truth[rises] / calm.truth[rises]
    assert twin.upset[:2] == (kind, UPSETS[kind][0]) and after.argmax() / 4 == pytest.approx(twin.upset.day, abs=0.25)
    assert ratio[~after].iloc[:-1].to_numpy() == pytest.approx(1, rel=1e-3) and ratio[after].max() > 1.05
    assert list(twin.table) == list(calm.table)


def test_a_failed_sensor_leaves_the_digester_well(calm):
    twin = ao.twin(PLANT, upset="sensor", **OPTIONS)
    sensor = twin.plant.sensors[twin.upset.sensor]
    true = calm.table[twin.upset.sensor]
    sigmas = (twin.table[twin.upset.sensor] - true).abs() / np.hypot(sensor.std, sensor.rel_std * true)
    assert sigmas.max() > 5 > sigmas[twin.truth["transient"] == 0].max()
    assert twin.truth["S_ac"].to_numpy() == pytest.approx(calm.truth["S_ac"], rel=1e-3)


def test_an_unknown_upset_is_refused_with_a_hint():
    with pytest.raises(ao.InputError, match="inhibition"):
        ao.twin(PLANT, upset="inhibiton", days=2)


def test_an_estimate_is_falsely_calm_where_the_acids_are_far_above_its_band(calm):
    truth = calm.truth.assign(transient=(np.arange(len(calm.truth)) >= 41) * 1)
    table = truth.join(0.01 + 0 * truth.add_suffix("_std"))
    table.loc[table.index[-10:], "FOS_TAC"] -= 0.2
    figures = ao.score([(table, truth)])
    assert [figures[key] for key in ("event_rmse", "event_coverage", "falsely_calm")] == pytest.approx([0.1, 75, 25])
