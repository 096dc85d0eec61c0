"""Plants that are not as their files say, or that go wrong: what is followed, what is named, and what is shown."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import adm1opt as ao
from adm1opt.adm1da.species import BLOCKS
from adm1opt.inference.findings import conclude
from adm1opt.inference.gaussian_sum import choose_opening
from adm1opt.inference.noise import Upset

pytestmark = pytest.mark.usefixtures("quick_start")
PLANT = ao.example_plant().updated(sensors={"VFA": {"rel_std": 0.08}, "TAC": {"rel_std": 0.03}})
WEEKLY = {"VFA": "7d", "TAC": "7d"}
slow = pytest.mark.slow


def estimate(estimator, plant, table):
    return estimator().estimate(plant, plant.read_log(table))


@pytest.fixture(scope="module")
def daily():
    """A healthy digester with daily rows of gas and pH."""
    plant = PLANT.updated(sensors=dict.fromkeys(("methane", "TS", "VFA", "TAC")))
    return ao.twin(plant, "stable_low", 1, days=12, step="24h")


@pytest.fixture(scope="module")
def crashed(daily):
    table = daily.table.copy()
    table.loc[table.index[-2:], "pH"] = 4.9
    table.loc[table.index[-2:], "biogas"] /= 4
    return table


@pytest.mark.parametrize(
    "estimator", [ao.UKF, pytest.param(ao.MHE, marks=slow), pytest.param(ao.Collocation, marks=slow)]
)
def test_a_crash_that_two_sensors_show_is_followed(daily, crashed, estimator):
    fit = estimate(estimator, daily.plant, crashed)
    assert fit.set_aside.empty and fit["pH"].iloc[-1] < 5.3 and fit["alarm_probability"].iloc[-1] > 0.95
    assert fit["upset"].iloc[-1] in ("load", "buffer") and fit["upset_probability"].iloc[-1] > 0.5


@pytest.mark.slow
def test_the_report_of_a_crash_opens_with_the_condition(daily, crashed, tmp_path):
    check = ao.reconcile({"ukf": estimate(ao.UKF, daily.plant, crashed)})
    check.save(tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert not check.agree and 0 < page.index("The digester is overloaded") < page.index("log does not show")


def test_a_surprise_that_a_new_linearisation_explains_is_no_upset():
    """The reading is 2.5 sigma off in the logarithms of five rates, and far more along their first tangent."""
    rates = "abcde"

    def equations(v, ops):
        return ao.Equations({"x": -v["x"]}, outputs={"product": v["a"] * v["b"] * v["c"] * v["d"] * v["e"]})

    policy = ao.NoisePolicy([ao.Cause(name, name, size=1.0, rate=1e-3) for name in rates])
    parameters = [ao.Parameter(name, 1.0, std=0.5) for name in rates]
    probe = ao.Instrument("probe", "product", std=0.1)
    model = ao.Model(ao.Dae(("x",), tuple(rates), equations), [], parameters, [probe], noise_policy=policy)
    day = np.ones(1)
    schedule = ao.Schedule.exact((), np.array([0.0, 1]), np.zeros((1, 0)))
    prior = ao.Gaussian.of(np.zeros(6), np.eye(6) / 4)
    fit = ao.UKF().solve(ao.Problem(model, prior, schedule, ao.Readings.of(0, day, day, 16 * day), 0.0, day))
    assert fit["product"].iloc[-1] == pytest.approx(16, rel=0.2) and fit["upset_probability"].iloc[-1] < 0.1


def test_a_probe_that_falls_alone_raises_no_alarm(daily, crashed):
    fit = estimate(ao.UKF, daily.plant, crashed.assign(biogas=daily.table["biogas"]))
    assert fit["pH"].iloc[-1] > 7 and fit["alarm_probability"].iloc[-1] < 0.5
    assert fit.upsets.iloc[-1][["cause", "subject"]].tolist() == ["sensor", "pH"]


@pytest.mark.parametrize(
    ("quantity", "factor", "share", "estimator"),
    [
        ("VFA", 30, 0.9, ao.UKF),
        *(pytest.param(*case, 0.9, ao.UKF, marks=slow) for case in (("VFA", 0.05), ("acetate", 0.02))),
        *(pytest.param("VFA", 30, 0.9, other, marks=slow) for other in (ao.MHE, ao.Collocation)),
        # The pH and the gas contradict these.
        pytest.param("TAC", 0.5, 0.8, ao.UKF, marks=slow),
        pytest.param("NH4_N", 2, 1 / 3, ao.UKF, marks=slow),
    ],
)
def test_a_laboratory_value_counts_however_far_it_is(quantity, factor, share, estimator):
    plant = ao.example_plant().updated(sensors={"lab": {"measures": quantity, "rel_std": 0.05}})
    table = ao.twin(plant, "usual", 1, days=6, step="6h", every={"lab": "2d"}).table
    table.loc[table.index[-1], "lab"] *= factor
    fit = estimate(estimator, plant, table)
    assert "lab" not in set(fit.set_aside["sensor"])
    assert abs(np.log(fit[quantity].iloc[-1] / table["lab"].iloc[-1])) < (1 - share) * abs(np.log(factor))


def test_a_laboratory_value_that_its_duplicate_contradicts_is_set_aside():
    plant = ao.example_plant().updated(sensors={name: {"measures": "TAC", "rel_std": 0.03} for name in ("one", "two")})
    twin = ao.twin(plant, "usual", 1, days=4, step="12h")
    table = twin.table.copy()
    table.loc[table.index[-1], "two"] /= 2
    fit = estimate(ao.UKF, plant, table)
    assert fit.set_aside["sensor"].tolist() == ["two"]
    assert fit["TAC"].iloc[-1] == pytest.approx(twin.truth["TAC"].iloc[-1], rel=0.1)


@slow
@pytest.mark.parametrize(
    ("kind", "estimator"),
    [
        *((kind, ao.UKF) for kind in ("inhibition", "load", "nitrogen", "stronger_feed", "sensor")),
        *((kind, ao.Collocation) for kind in ("inhibition", "nitrogen", "sensor")),
    ],
)
def test_an_upset_is_followed_and_named(kind, estimator):
    twin = ao.twin(PLANT, "usual", 11, days=28, step="3h", every=WEEKLY, upset=kind)
    fit = estimator().estimate(twin.plant, twin.log)
    figures = ao.score([(fit.table, twin.truth)])
    assert figures["event_coverage"] > 80 and figures["falsely_calm"] == 0
    onset = fit.upsets.query("probability > 0.5 and cause == @twin.upset.cause").index[0]
    assert (onset - fit.times[0]) / pd.Timedelta(days=1) == pytest.approx(twin.upset.day, abs=2.5)


def read_noisily(plant, feed, truth):
    rng = np.random.default_rng(0)
    exact = {name: truth[f"{name}_predicted"] for name in plant.sensors}
    noise = {name: np.hypot(sensor.std, sensor.rel_std * exact[name]) for name, sensor in plant.sensors.items()}
    return feed.assign(**{name: rng.normal(exact[name], noise[name]) for name in exact})


@slow
def test_a_crash_by_an_unlogged_dose_of_sugar_is_followed():
    plant = ao.example_plant()
    dosed = plant.updated(feeds={"syrup": {"substrate": {"adm1": {"S_su": 900}}, "unit": "m3/d"}})
    feed = ao.twin(plant, "usual", 1, days=8, step="2h").table[list(plant.feeds)] / 2
    syrup = np.where(np.isin(np.arange(len(feed)), [60, 61]), 95.0, 0.0)
    steady = ao.simulate(plant, plant.read_log(feed.iloc[:2], sensors=False)).iloc[0]
    truth = ao.simulate(dosed, dosed.read_log(feed.assign(syrup=syrup), sensors=False), steady)
    fit = estimate(ao.UKF, plant, read_noisily(plant, feed, truth))
    assert truth["Q_gas"].max() > 5 * truth["Q_gas"].iloc[0]
    assert fit["pH"].iloc[-12:].to_numpy() == pytest.approx(truth["pH"].iloc[-12:], abs=0.1)
    assert fit["upset"].iloc[61:].eq("load").all() and fit["alarm_probability"].iloc[-1] > 0.95


def test_a_record_that_no_filter_gets_through_leaves_the_rows_before():
    dae = ao.Dae(("c",), ("u",), lambda v, ops: ao.Equations({"c": v["u"] * v["c"] ** 2}, outputs={"c": v["c"]}))
    policy = ao.NoisePolicy(outliers=0.003)
    model = ao.Model(dae, ["u"], instruments=[ao.Instrument("probe", "c", std=0.1)], noise_policy=policy)
    days = np.arange(1.0, 7)
    schedule = ao.Schedule.exact(("u",), np.array([0.0, 4, 6]), np.array([[0.0], [5.0]]))  # It explodes after day 4.
    readings = ao.Readings.of(0, days, days, np.ones(6))
    problem = ao.Problem(model, ao.Gaussian.of(np.ones(1), np.eye(1) / 100), schedule, readings, 0.0, days)
    with pytest.raises(ao.SolverError, match="cannot follow") as failure:
        ao.Collocation().solve(problem)
    assert list(failure.value.attempt.times) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("onsets", "evidence", "chosen"),
    [
        ([], {16: 0}, 16),
        ([9, 5], {16: 0, 5: 1}, 5),
        ([9, 5], {16: 1, 5: 0}, 16),
        ([0.5, 9], {9: 0}, 9),  # The whole opening cannot be followed, and the first day is too short for a prior.
    ],
)
def test_the_evidence_chooses_between_all_readings_and_those_before_the_first_upset(onsets, evidence, chosen):
    noise = SimpleNamespace(events=[SimpleNamespace(onset=onset) for onset in onsets])

    def follow(until):
        if until not in evidence:
            raise ao.SolverError("no luck")
        return until

    assert choose_opening(follow, noise, 16, evidence.get) == chosen


def test_a_snapshot_keeps_the_carbon_of_its_feed(hourly):
    _, fit = hourly
    assert ao.Snapshot.of(fit).plant.digester.feed_carbon == fit.parameter_paths["feed_carbon"].iloc[-1] != 0


def test_an_upset_that_later_readings_refute_is_not_reported():
    upset = Upset("inhibition", "", 3.0, 17.0, 0.99, "methanogen_activity", -1.0)
    assert conclude([(3.0, [upset]), (4.0, []), (10.0, [])]) == []
    assert conclude([(3.0, [upset]), (16.0, [upset]), (18.0, [])]) == [upset]


@slow
def test_a_snapshot_in_an_overload_goes_on_as_the_forecast_does():
    twin = ao.twin(ao.example_plant(), "usual", seed=2, days=5, upset="load")
    fit = ao.UKF().estimate(twin.plant, twin.log)
    now, ahead = ao.Snapshot.of(fit), fit.forecast(days=1)
    plan = pd.DataFrame(now.feed, pd.date_range(now.time, periods=25, freq="1h", name="time"))
    plant = now.plant.with_plain_log().updated(feeds={name: {"column": name} for name in now.feed})
    simulated = ao.simulate(plant, plant.read_log(plan, sensors=False), initial=now.state).iloc[-1]
    for name in ("Q_ch4", "CH4", "FOS_TAC"):
        assert abs(simulated[name] - ahead[name].iloc[-1]) < ahead.std[name].iloc[-1]


@slow
def test_estimates_of_other_unknowns_can_be_reconciled():
    twin = ao.twin(ao.example_plant(), "usual", seed=1, days=2, step="3h")
    plain = ao.UKF(blocks=list(BLOCKS)).estimate(twin.plant, twin.log)
    done = ao.reconcile(twin.plant, twin.log, {"plain": plain, "smoother": ao.UKFSmoother(blocks=list(BLOCKS))})
    assert done.estimates["smoother"].problem.model.point_names == plain.problem.model.point_names


@pytest.mark.slow
@pytest.mark.parametrize(
    "estimator", [ao.UKF, *(pytest.param(e, marks=slow) for e in (ao.UKFSmoother, ao.Collocation))]
)
def test_a_meter_that_fails_early_does_not_bend_the_prior(estimator):
    twin = ao.twin(ao.example_plant(), "low_high", seed=4, days=5, step="2h")
    twin.table.loc["2026-01-08":, "biogas"] *= 1.3
    fit = estimate(estimator, twin.plant, twin.table)
    assert fit["Q_gas"].iloc[-1] == pytest.approx(twin.truth["Q_gas"].iloc[-1], rel=0.08)


@slow
def test_errors_that_last_for_hours_are_not_taken_for_acids():
    twin = ao.twin(ao.example_plant(), "stable_low", seed=2, days=20)
    table = twin.table.copy()
    swing = np.sin(2 * np.pi * np.arange(len(table)) / 40)
    table["biogas"] *= 1 + 0.2 * swing
    table["methane"] += 4 * np.roll(swing, 7)
    fit = estimate(ao.UKF, twin.plant, table)
    assert twin.truth["FOS_TAC"].max() < 0.3 and fit["alarm_probability"].iloc[-96:].max() < 0.5
    assert np.corrcoef(fit.parameter_paths["biogas.short_wander"].iloc[-240:], swing[-240:])[0, 1] > 0.8


@slow
def test_the_default_unknowns_cover_a_mismatched_plant_far_better_than_its_kinetics_alone():
    twins = [ao.twin(PLANT, "usual", seed, days=20, step="4h", every=WEEKLY, mismatch=True) for seed in range(4)]
    sure = {"estimate": {"parameters": ["kinetics"], "upsets": False}}
    by_default, listed = (
        ao.score((ao.UKF(max_misfit=99).estimate(t.plant.updated(**change), t.log).table, t.truth) for t in twins)
        for change in ({}, sure)
    )
    assert by_default["coverage"] > listed["coverage"] + 15 and by_default["overall"] < listed["overall"]


@pytest.fixture(scope="module")
def hourly():
    twin = ao.twin(PLANT, "stable_low", 0, days=2)
    return twin, ao.UKF().estimate(twin.plant, twin.log)


def test_a_jump_in_a_gas_meter_is_found_with_its_time_and_size(hourly):
    twin, _ = hourly
    table = twin.table.copy()
    table.loc[table.index[30] :, "biogas"] *= 1.3
    fit = estimate(ao.UKF, twin.plant, table)
    (found,) = fit.upsets.query("probability > 0.5").itertuples()
    assert (found.cause, found.subject) == ("sensor", "biogas") and "too high" in found.text
    assert abs(found.Index - table.index[30]) <= pd.Timedelta(hours=1)
    ahead = fit.forecast(days=0.25).table.iloc[1]
    assert ahead["biogas_predicted"] * 24 / ahead["Q_gas"] == pytest.approx(1.3, abs=0.1)
    assert int(found.text.split("%")[0].split()[-1]) == pytest.approx(30, abs=10)


def test_the_bands_the_covariance_the_samples_and_the_forecast_are_one_belief(hourly):
    twin, fit = hourly
    names = ["FOS_TAC", "VFA", "TAC", "pH", "X_ac"]
    std = fit.std[names].iloc[-1].to_numpy()
    drawn = fit.sample(3000)[names]
    ahead = fit.forecast(feed=twin.table[list(twin.plant.feeds)].iloc[-1].to_dict(), days=1)
    assert np.diag(fit.covariance(names=names)) ** 0.5 == pytest.approx(std, rel=1e-6)
    assert drawn.std().to_numpy() == pytest.approx(std, rel=0.2)
    assert (np.abs(drawn.mean() - fit.values[names].iloc[-1]) < 0.3 * std).all()
    assert ahead.std[names].iloc[0].to_numpy() == pytest.approx(std, rel=0.25)
    pd.testing.assert_frame_equal(fit.sample(5, seed=1), fit.sample(5, seed=1))


@pytest.mark.slow
def test_a_running_plant_gets_a_page_with_its_condition_and_its_feed(daily, crashed, tmp_path):
    log, results, page = (tmp_path / name for name in ("log.csv", "results.csv", "status.html"))
    pages = []
    for rows in (-2, None):
        crashed.iloc[:rows].to_csv(log)
        *_, now = ao.follow(ao.UKF(), daily.plant, log, out=results, checkpoint=tmp_path / "run.npz", once=True)
        ao.report_status(now, results, page)
        pages.append(page.read_text(encoding="utf-8"))
    assert ["The digester is overloaded" in text for text in pages] == [False, True] and "Feed" in pages[0]
    with pytest.raises(ao.InputError, match=r"log\.csv"):
        ao.report_status(now, log, page)
