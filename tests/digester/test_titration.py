import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtr

import adm1opt as ao
from adm1opt.adm1da.analyses import titrate
from adm1opt.cli import console
from adm1opt.dae.data import Quality
from adm1opt.dae.equations import NUMPY
from adm1opt.digester.unknowns import build_estimation_model
from adm1opt.plant.screening import screen_readings

pytestmark = pytest.mark.usefixtures("quick_start")
RATIO = "FOS_TAC_titrated"
PAIRS = {"S_va": (4.86, 208), "S_bu": (4.82, 160), "S_pro": (4.88, 112), "S_ac": (4.76, 64), "S_IC": (6.35, 1)}
OFFSET = 900.0  # mg/L


def nordmann(sample):
    """In kg/m³, from the mL of 0.05 M sulphuric acid that take 20 mL from pH 5.0 to 4.4."""

    def protons(pH):
        return 10**-pH + sum(sample[name] / size / (1 + 10 ** (pH - pKa)) for name, (pKa, size) in PAIRS.items())

    return (1.66 * (protons(4.4) - protons(5.0)) * 20 / 0.1 - 0.15) * 0.5


def titrating(**sensors):
    return ao.example_plant().updated(sensors=sensors)


def simulated(plant):
    feeds = {name: [feed.usual / 2] * 2 for name, feed in plant.feeds.items()}
    return ao.simulate(plant, plant.read_log(pd.DataFrame(feeds, pd.date_range("2026", periods=2)), sensors=False))


@pytest.fixture(scope="module")
def twin():
    plant = titrating(FOS={"unit": "mg/L", "rel_std": 0.03, "offset": OFFSET}, TAC={"rel_std": 0.02})
    return ao.twin(plant, "stable_low", seed=0, days=4, every={"FOS": "12h", "TAC": "12h"})


@pytest.fixture(scope="module")
def plant(twin):
    return twin.plant.updated(sensors={"FOS": {"offset": None}})


@pytest.fixture(scope="module")
def check(plant, twin):
    """The limit lies between the true ratio and the titrator's."""
    pytest.importorskip("torch")
    return ao.reconcile(plant, twin.log, limit=float(twin.truth[["FOS_TAC", RATIO]].to_numpy().mean()))


@given(st.lists(st.floats(0, 10), min_size=4, max_size=4), st.floats(0, 0.4))
def test_fos_is_nordmanns(acids, carbon):
    sample = dict(zip(PAIRS, [*acids, carbon], strict=True)) | {"TAC": 8.0}
    found = titrate(sample, {"FOS_offset": 0.0, "FOS_TAC_offset": 0.0}, NUMPY)
    assert [found["FOS"], 8 * found[RATIO]] == pytest.approx([nordmann(sample)] * 2, abs=1e-9)


@pytest.mark.parametrize(
    ("sensor", "added"),
    [
        ({"measures": "FOS", "unit": "mg/L", "offset": 600, "gain": 1.2}, lambda TAC: 0.5),
        ({"measures": RATIO, "offset": -0.04}, lambda TAC: -0.04 * TAC),
    ],
)
def test_an_offset_acts_on_both_titrated_outputs_and_on_nothing_else(sensor, added):
    plain, table = simulated(ao.example_plant()), simulated(titrating(lab=sensor))
    pd.testing.assert_frame_equal(table.drop(columns=["FOS", RATIO, "lab_predicted"]), plain)
    assert table["FOS"].to_numpy() == pytest.approx(nordmann(plain) + added(plain["TAC"]))
    assert table[RATIO].to_numpy() == pytest.approx(table["FOS"] / table["TAC"])


def test_a_twin_logs_what_its_titrator_shows(twin):
    shown = 1000 * nordmann(twin.truth) + OFFSET
    assert 1000 * twin.truth["FOS"].to_numpy() == pytest.approx(shown)
    assert (twin.table["FOS"] / shown).dropna().to_numpy() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("sensors", "estimate", "expected"),
    [
        ({"FOS": {"unit": "mg/L", "std": 1, "offset": 200}}, {}, {"FOS.offset": (200, 1000)}),
        ({"a": {"measures": RATIO}}, {}, {"a.offset": (0, 0.1)}),
        ({"a": {"measures": RATIO}, "FOS": {}}, {}, {"a.offset": (0, 0.02), "FOS.offset": (0, 1)}),
        ({"FOS": {}}, {"std": {"FOS.offset": 0.05}}, {"FOS.offset": (0, 0.05)}),
        ({"VFA": {}, "FOS_TAC": {}}, {}, {}),
    ],
)
def test_offsets_are_estimated_whatever_is_listed(sensors, estimate, expected):
    plant = titrating(**sensors).updated(estimate={"parameters": [], **estimate})
    found = build_estimation_model(plant, ao.Readings.merge()).parameters
    assert {one.name: (one.value, round(one.std, 9)) for one in found if one.listed} == expected


def test_a_titrated_prior_needs_a_titrator():
    with pytest.raises(ao.InputError, match=r"prior\.state: FOS .* no sensor measures FOS"):
        ao.example_plant().updated(prior={"state": {"FOS": {"value": 2, "std": 0.2}}})


def test_a_titration_of_zero_or_of_an_error_code_is_set_aside():
    plant, days = titrating(FOS={}), np.arange(4.0)
    readings = ao.Readings.of(len(plant.sensors) - 1, days, days, np.array([2.0, 0.0, 999.0, 2.2]))
    assert screen_readings(plant, readings).quality.tolist() == [
        Quality.GOOD,
        Quality.ZERO,
        Quality.IMPOSSIBLE,
        Quality.GOOD,
    ]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["collocation", "ukf-smoother", "pinn", "fused"])
def test_the_offset_is_not_taken_for_acids_and_alarms_are_the_titrators(check, twin, method):
    table, truth = check.table if method == "fused" else check.estimates[method].table, twin.truth
    assert (table["VFA"] - truth["VFA"]).abs().mean() < (truth["FOS"] - truth["VFA"]).mean() / 4
    assert ((table[RATIO] - truth[RATIO]).abs() < 3 * table[f"{RATIO}_std"]).all()
    assert table[f"{RATIO}_std"].max() < 0.02  # acids and offset are each less certain than their sum
    assert table["alarm_probability"].min() > 0.95 and table["FOS_TAC"].max() < check.limit


@pytest.mark.slow
def test_the_report_summary_and_plot_say_whose_ratio_they_show(check):
    fit = check.estimates["collocation"]
    assert f"titrator would show is {check[RATIO].iloc[-1]:.2f}" in check.page()
    assert (
        RATIO in console.describe_estimate(fit).splitlines()[1]
        and "titrator" in console.describe_estimate(fit).splitlines()[1]
    )
    assert fit.plot().axes[0].get_title("left") == "Titrated FOS/TAC"


@pytest.mark.slow
def test_a_table_without_titrated_columns_is_still_checked_and_fused(check, plant, twin):
    table = check.estimates["collocation"].table.drop(columns=["FOS", RATIO])
    mixed = ao.reconcile(plant, twin.log, {"table": table, "fit": check.estimates["ukf-smoother"]})
    assert mixed[RATIO].to_numpy() == pytest.approx(check.estimates["ukf-smoother"][RATIO].to_numpy())
    assert "titrator would show" in mixed.page()


@pytest.mark.slow
@pytest.mark.parametrize("kind", [ao.UKF, ao.MHE])
def test_a_run_and_its_forecast_are_in_the_titrators_terms(kind, plant, twin, tmp_path):
    limit = float(twin.truth[RATIO].iloc[30])
    kind(limit=limit).start(plant, plant.read_log(twin.table.iloc[:30])).save(tmp_path / "run")
    now = ao.resume(tmp_path / "run").step(twin.table.index[30], {"FOS": 1000 * twin.truth["FOS"].iloc[30]})
    assert now[RATIO] == pytest.approx(limit, abs=0.02) and now["FOS_TAC"] < limit - 0.1
    assert (
        now.alarm_probability == now["alarm_probability"] == pytest.approx(ndtr((now[RATIO] - limit) / now.std[RATIO]))
    )
    assert f"titrated FOS/TAC {now[RATIO]:.3f}" in console.describe_now(now)
    ahead = now.forecast(days=0.25)
    assert ahead["alarm_probability"].to_numpy() == pytest.approx(ahead.probability(RATIO, limit), abs=0.1)
    assert "Titrated FOS/TAC is likeliest" in console.describe_forecast(ahead)


def test_an_observer_learns_the_offset_as_one_more_unknown(plant, twin):
    pytest.importorskip("torch")
    observer = ao.Observer(max_misfit=99).train(plant, steps=3)
    fit = observer.estimate(plant, twin.log)
    assert fit.parameters.loc["FOS.offset", "prior_std"] == pytest.approx(1000, rel=0.5)
    assert fit["alarm_probability"].to_numpy() == pytest.approx(fit.probability(RATIO, 0.6))
    with pytest.raises(ao.InputError, match=r"pressure_bar of 1\.013"):
        observer.estimate(plant.updated(digester={"pressure_bar": 1.2}), twin.log)


@pytest.mark.slow
def test_a_block_gives_the_titrators_ratio_with_the_fitted_offset(check):
    fit, m = check.estimates["collocation"], pyo.ConcreteModel()
    m.tank = ao.Snapshot.of(fit).block(t=0.01)
    assert pyo.value(m.tank.output[RATIO]) == pytest.approx(fit[RATIO].iloc[-1], rel=0.01)
