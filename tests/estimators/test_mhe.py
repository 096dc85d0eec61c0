from dataclasses import replace

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import assert_honest_bands, kalman, linear_in_feed_errors

import adm1opt as ao
from adm1opt.estimators.collocation.discretised import _condense
from adm1opt.estimators.mhe import horizon as reuse
from adm1opt.nlp import ipopt

HOUR = pd.Timedelta("1h")


def give(run, table):
    return [run.step(time, row[list(run.plant.sensors)], row[list(run.plant.feeds)]) for time, row in table.iterrows()]


def sigmas_apart(now, row):
    """The most that any state differs from a result row's, in that row's standard deviations."""
    states = [name for name in ao.STATES if name != "S_cat"]
    return max(abs(now[name] - row[name]) / row[f"{name}_std"] for name in states)


@pytest.fixture(scope="module")
def short_twin():
    """The bounds on windows, warm starts and the second row are those of this one twin, so its pressure is stated."""
    plant = ao.example_plant()
    pressure = 1.013 - 0.0084147 * np.exp(0.054 * plant.digester.temperature_c)
    return ao.twin(plant.updated(digester={"pressure_bar": pressure}), "low_high", seed=3, days=6)


@pytest.fixture(scope="module")
def short_filtered(short_twin):
    return ao.UKF().estimate(short_twin.plant, short_twin.log)


@pytest.fixture(scope="module")
def table(short_twin):
    return short_twin.table.iloc[:60]


@pytest.fixture(scope="module")
def fit(short_twin, table):
    return ao.MHE("12h", "6h").estimate(short_twin.plant, short_twin.plant.read_log(table))


@pytest.fixture(scope="module")
def saved(short_twin, table, tmp_path_factory):
    path = tmp_path_factory.mktemp("mhe") / "checkpoint"
    ao.MHE(pd.Timedelta("12h"), "6h").start(short_twin.plant, short_twin.plant.read_log(table.iloc[:30])).save(path)
    return path


def in_log_feed(problem):
    """`linear_in_feed_errors`, for Pyomo's variables as well as CasADi's."""
    problem = linear_in_feed_errors(problem)

    def bind(controls, parameters):
        is_pyomo = hasattr(controls["u"], "is_expression_type")
        return {"u": pyo.log(controls["u"]), **parameters} if is_pyomo else problem.model.bind(controls, parameters)

    return replace(problem, model=replace(problem.model, bind=bind))


@pytest.mark.parametrize("noise", [{}, {"noise": 0.2, "drift": 0.1, "rel_std": 0.3}], ids=["quiet", "noisy"])
@pytest.mark.parametrize("length", ["3h", "9h", "30h"])
def test_a_linear_model_gives_the_kalman_filter(linear_problem, noise, length):
    """Daily means, and feed values with one error a day, reach across the window's start."""
    problem = in_log_feed(linear_problem(**noise))
    (means, covariances), *_ = kalman(problem)
    fit = ao.MHE(length, "3h", robust=False, max_misfit=99).solve(problem)
    assert (fit["status"] == "solved").all() and fit.solves["window"].max() == pd.Timedelta(length) / HOUR / 24 + 1 / 8
    assert fit.uncertainty.points[1:] == pytest.approx(covariances, abs=1e-5)
    # While the window fills, its random walks take shorter steps than the oracle's.
    full = (fit.solves["window"] == fit.solves["window"].max()).to_numpy() | (not noise)
    assert fit.trajectory.points[1:][full] == pytest.approx(means[full], abs=2e-4)
    assert fit.trajectory.points[1:] == pytest.approx(means, abs=2e-2)


@given(st.integers(0, 2**32), st.integers(0, 40))
def test_condensed_readings_cost_what_the_readings_do(seed, count):
    rng = np.random.default_rng(seed)
    weights, targets, sensor = rng.normal(size=(count, 5)), rng.normal(size=count), rng.integers(0, 3, count)
    owner, matrix, wanted = _condense(weights, targets, sensor, 3)
    gaps = []
    for shown in rng.normal(size=(2, 3, 5)):
        condensed = (matrix.toarray() * shown[owner]).sum(axis=1) - wanted
        gaps.append(np.sum(((weights * shown[sensor]).sum(axis=1) - targets) ** 2) - condensed @ condensed)
    assert gaps[0] == pytest.approx(gaps[1], abs=1e-9)


def test_every_row_is_solved_from_the_first_on(fit, short_twin, short_filtered):
    assert (fit["status"] == "solved").all() and (fit["iterations"] == fit.solves["iterations"]).all()
    assert fit.statistics["solves"] == 60 and fit.solves["seconds"].min() > 0 and "seconds" not in fit.table
    assert fit.solves["window"].iloc[0] < 0.05 and fit.solves["window"].iloc[24:44].between(0.5, 0.75).all()
    ours, filters = (ao.score([(one.table.iloc[:60], short_twin.truth)]) for one in (fit, short_filtered))
    assert ours["overall"] < 1.3 * filters["overall"]
    assert_honest_bands([(fit.table, short_twin.truth)])
    assert not np.allclose(fit["S_ac"], short_filtered["S_ac"].iloc[:60], rtol=1e-3)


def test_steps_equal_the_whole_log_and_build_one_model(saved, table, fit, monkeypatch):
    built, make = [], reuse.Transcription
    monkeypatch.setattr(reuse, "Transcription", lambda case: built.append(case) or make(case))
    nows = give(ao.resume(saved), table.iloc[30:])
    assert max(sigmas_apart(now, fit.table.loc[now.time]) for now in nows) < 0.01 and len(built) == 1
    assert nows[-1].solve.status == nows[-1]["status"] == "solved" and "solved" in repr(nows[-1])


def test_a_resumed_run_equals_an_unbroken_one(saved, table, tmp_path):
    unbroken = ao.resume(saved)
    give(unbroken, table.iloc[30:34])
    unbroken.save(tmp_path / "checkpoint")
    first, second = (give(run, table.iloc[34:38])[-1] for run in (unbroken, ao.resume(tmp_path / "checkpoint")))
    pd.testing.assert_series_equal(first.row, second.row, check_exact=True)


@pytest.mark.slow
@pytest.mark.parametrize("row", [31, 57], ids=["before the window", "within it"])
def test_a_late_value_lands_where_it_was_drawn(saved, table, fit, row):
    run, held_back = ao.resume(saved), table.copy()
    sensors = list(run.plant.sensors)
    held_back.loc[table.index[row], sensors] = np.nan
    without = give(run, held_back.iloc[30:])[-1]
    now = run.add_late(table.index[row], table[sensors].iloc[row].to_dict())
    assert sigmas_apart(now, fit.table.iloc[-1]) < 0.25 * sigmas_apart(without, fit.table.iloc[-1])


@pytest.mark.slow
def test_between_solves_the_filter_carries_the_estimate(short_twin, table, fit):
    sparse = ao.MHE("12h", "6h", every="6h").estimate(short_twin.plant, short_twin.plant.read_log(table))
    assert "".join(sparse["status"].str[0]).count("sfffff") >= 3
    apart = pd.Series([sigmas_apart(sparse.table.loc[time], fit.table.loc[time]) for time in fit.times], fit.times)
    solved, filtered = (apart[sparse["status"] == status] for status in ("solved", "filtered"))
    assert solved.max() < 0.01 < filtered.median() < 0.5


@pytest.mark.slow
@pytest.mark.parametrize(("row", "sensor", "value"), [(9, "biogas", 0.0), (40, "pH", 14.0)])
def test_one_wild_reading_does_not_move_the_estimate(short_twin, table, row, sensor, value):
    fits = []
    for cell in (value, np.nan):
        changed = table.iloc[:44].copy()
        changed.loc[table.index[row], sensor] = cell
        fits.append(ao.MHE("12h", "6h", "4h").estimate(short_twin.plant, short_twin.plant.read_log(changed)))
    assert fits[0].set_aside["value"].tolist() == [value]
    assert ((fits[0].values - fits[1].values) / fits[1].std).drop(columns="S_cat").abs().max(axis=None) < 0.1


def test_a_reading_pulls_until_it_is_more_likely_an_outlier_than_not(linear_problem):
    problem = linear_problem(noise=0.2)
    problem = replace(problem, readings=problem.readings[problem.readings.sensor == 0])

    def pull(sigmas, robust=True):
        value = np.append(problem.readings.value[:-1], expected["predicted"] + sigmas * expected["std"])
        moved = replace(problem, readings=replace(problem.readings, value=value))
        return ao.MHE("6h", "3h", robust=robust, max_misfit=99).solve(moved)["sum"].iloc[-1] - expected["predicted"]

    expected = ao.MHE("6h", "3h", max_misfit=99).solve(problem).innovations.iloc[-1]
    assert pull(4) > pull(3) > 0.01 > max(abs(pull(5)), abs(pull(30))) and pull(30, robust=False) > 5 * pull(3)


@pytest.mark.slow
def test_bounds_and_constraints_hold_at_every_row(short_twin, table, fit):
    cap, rate = 0.7 * fit["S_ac"].iloc[24:40].min(), 1.1 * fit.parameter_paths["k_dec_ac"].max()

    def floor(m):
        m.floor = pyo.Constraint(m.t, rule=lambda m, t: m.output["S_I", t] >= 1.2 * fit["S_I"].max())

    held = ao.MHE("12h", "6h", bounds={"S_ac": (0, cap), "k_dec_ac": (rate, None)}, constraints=floor)
    held = held.estimate(short_twin.plant, short_twin.plant.read_log(table.iloc[:40]))
    assert (held["status"] == "solved").all() and held["S_ac"].max() == pytest.approx(cap, rel=2e-3)
    assert held.parameter_paths["k_dec_ac"].min() == pytest.approx(rate, rel=2e-3)
    assert held["S_I"].min() == pytest.approx(1.2 * fit["S_I"].max(), rel=2e-3)


@pytest.mark.slow
def test_the_model_may_be_changed_between_steps(saved, table):
    kept = []

    def returned(m):
        kept.append(m)
        return pyo.Constraint(m.t, rule=lambda m, t: m.output["S_I", t] <= 0.01)

    run = ao.resume(saved, constraints=returned)
    (held,) = give(run, table.iloc[30:31])
    kept[0].returned.deactivate()
    (free,) = give(run, table.iloc[31:32])
    kept[0].x["S_I", kept[0].t.last()].setub(0.5)
    (bounded,) = give(run, table.iloc[32:33])
    assert held["S_I"] < 0.0101 < free["S_I"] and bounded["S_I"] < 0.6 * free["S_I"]
    assert bounded["S_I"] == pytest.approx(0.5 * kept[0].scale["S_I"].value, rel=1e-3)


def test_a_wild_second_reading_is_set_aside_beside_a_plant(short_twin, table):
    run = ao.MHE("6h").start(short_twin.plant, short_twin.plant.read_log(table.iloc[:1]))
    assert give(run, table.iloc[1:2].assign(pH=9.0))[0].incidents["kind"].tolist() == ["spike"]


def test_a_fixed_variable_stays_fixed(linear_problem):
    fit = ao.MHE("6h", "3h", constraints=lambda m: m.theta["leak", 0].fix(0.25), max_misfit=99).solve(linear_problem())
    assert fit.parameter_paths["leak"].to_numpy() == pytest.approx(0.25, abs=1e-12)


def test_a_checkpoint_never_holds_what_could_run(saved, table, tmp_path):
    def cap(m):
        m.cap = pyo.Constraint(m.t, rule=lambda m, t: m.output["S_I", t] <= 0.01)

    run = ao.resume(saved, constraints=cap, options={"max_iter": 77})
    run.save(path := tmp_path / "checkpoint")
    assert b'max_iter"' not in path.read_bytes()
    with pytest.raises(ao.InputError, match="its run had constraints"):
        ao.resume(path, options=None)
    with pytest.raises(ao.InputError, match="takes no horizon"):
        ao.resume(path, horizon="1d")
    assert give(ao.resume(path, constraints=cap, options=None), table.iloc[30:31])[0]["S_I"] < 0.0101


def test_a_failed_solve_is_rescued_then_predicted_and_the_run_recovers(saved, table, fit, monkeypatch):
    run, shipped, failing = ao.resume(saved), ipopt.read_profile, set()
    hopeless = {"diverging_iterates_tol": 1e-9}
    monkeypatch.setattr(ipopt, "read_profile", lambda name: {**shipped(name), **(hopeless if name in failing else {})})
    nows = []
    for row, profiles in enumerate([{"shifted"}, {"shifted", "rescue"}, {"shifted", "rescue"}, set()], 30):
        failing.clear()
        failing.update(profiles)
        nows += give(run, table.iloc[row : row + 1])
    assert [now["status"] for now in nows] == ["rescued", "predicted", "predicted", "solved"]
    assert [now.incidents["kind"].tolist() for now in nows] == [[], ["unsolved"], ["unsolved"], []]
    (probe,) = (sensor for sensor in nows[1].estimate.problem.model.instruments if sensor.name == "pH")
    shown = probe.read(nows[1].values, nows[1].estimate.parameter_paths.iloc[0])
    assert shown == pytest.approx(nows[1]["pH_predicted"]) and nows[1].std["pH"] > fit.std["pH"][nows[1].time]
    assert all(sigmas_apart(now, fit.table.loc[now.time]) < 0.01 for now in nows[::3])


def test_a_constraint_that_cannot_be_met_for_a_while_gives_marked_rows(linear_problem):
    def impossible_on_day_one(m):
        t = m.t.last()
        m.odd = pyo.Constraint(expr=m.output["a", t] ** 2 <= 1e3 * ((m.day[t] - 1.5) ** 2 - 0.2))

    fit = ao.MHE("6h", "3h", constraints=impossible_on_day_one, max_misfit=99).solve(linear_problem())
    assert ((fit["status"] == "predicted") == (abs(fit.times - 1.5) < 0.4)).all()
    assert fit.statistics["failed"] == 7 == (fit.incidents["kind"] == "unsolved").sum()


def test_only_a_run_beside_a_plant_is_limited_by_time(short_twin, table, linear_problem):
    hasty = ao.MHE("6h", "3h", max_seconds=1e-6, max_misfit=99)
    assert hasty.solve(linear_problem()).statistics["failed"] == 0
    now = hasty.start(short_twin.plant, short_twin.plant.read_log(table.iloc[:1])).now
    assert now.solve.status == "predicted" and "time" in now.incidents["detail"].item()


def test_a_log_in_which_nothing_is_solved_is_no_estimate(short_filtered):
    problem = short_filtered.problem
    first = problem.replace(times=problem.times[:2], readings=problem.readings[problem.readings.end <= 1 / 24])
    with pytest.raises(ao.SolverError, match=r"no window could be solved: .*maximum iterations"):
        ao.MHE(max_iterations=1).solve(first)


@pytest.mark.slow
@pytest.mark.parametrize("program", ["pounce", "ipopt"])
def test_an_executable_finds_the_same_estimate(saved, table, fit, program):
    try:
        run = ao.resume(saved, solver=program)
    except ao.InputError:
        pytest.skip(f"{program} is not installed")
    now = give(run, table.iloc[30:32])[-1]
    assert now["status"] == "solved" and sigmas_apart(now, fit.table.iloc[31]) < 0.01


@pytest.mark.slow
def test_pulses_and_averages_that_overlap():
    feeds = {name: {"unit": "t"} for name in ao.example_plant().feeds}
    plant = ao.example_plant().updated(feeds=feeds, sensors={"biogas": {"averaged": True}})
    twin = ao.twin(plant, "stable_low", seed=2, days=2, step="2h")
    plant = twin.plant.updated(sensors={"TS": {"averaged": True, "period": "8h"}})
    fit = ao.MHE("12h").estimate(plant, plant.read_log(twin.table))
    assert (fit["status"] == "solved").all()
    assert ((fit["Q_gas"] / twin.truth["Q_gas"] - 1).iloc[2:] ** 2).mean() ** 0.5 < 0.03


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"horizon": 24}, "horizon"),
        ({"every": "often"}, "every"),
        ({"horizon": "60d", "element": "1h"}, "over 200 elements"),
        ({"bounds": {"acetate": 3}}, r"should be \(low, high\)"),
        ({"bounds": {"acetate": (3, 1)}}, "no room"),
        ({"bounds": {"acetat": (0, 1)}}, "did you mean 'acetate'"),
        ({"bounds": {"acetate": (None, 0)}}, "always positive"),
        ({"constraints": [1]}, "a function"),
        ({"max_iterations": 0}, "max_iterations should be a whole number from 1 on"),
    ],
)
def test_a_bad_setting_is_named(short_filtered, settings, cause):
    with pytest.raises(ao.InputError, match=cause):
        ao.MHE(**settings).solve(short_filtered.problem)
