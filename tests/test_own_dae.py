"""A user's own DAE goes through all that a digester does. The main one is ADM1-R3, from the example."""

import runpy
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import adm1opt as ao

EXAMPLE = Path(__file__).parent.parent / "examples/adm1_r3.py"
TRUE_KINETICS = {"k_ch": 0.32, "k_m_ac": 0.31}
HIDDEN = ["S_ac", "X_ch", "q_gas"]
METHODS = ["UKF", "UKFSmoother", "Collocation", "MHE", "PINN"]


def make_estimator(name, **settings):
    if name == "PINN":
        pytest.importorskip("torch")
    return getattr(ao, name)(**settings)


@pytest.fixture(scope="module")
def r3():
    return SimpleNamespace(**runpy.run_path(EXAMPLE))


@pytest.fixture(scope="module")
def twin(r3):
    return r3.make_twin(TRUE_KINETICS, seed=1)


@pytest.fixture(scope="module")
def filtered(twin):
    return ao.UKF().solve(twin[0])


def test_the_model_meets_the_published_reference_run(r3):
    """Weinrich and Nelles (2021) give these figures, which were interpolated between their solver's steps."""
    found = r3.simulate(r3.KINETICS, [0, 20, 29, 49, 69, 100])
    assert found["q_gas"].to_numpy() == pytest.approx([81.51, 134.59, 137.29, 82.25, 46.80, 81.38], rel=5e-4)
    assert found["pH"].to_numpy() == pytest.approx([7.3310, 7.3120, 7.3063, 7.3256, 7.3489, 7.3331], abs=4e-4)
    assert found["S_ac"].to_numpy() == pytest.approx([0.0495, 0.1077, 0.1014, 0.0454, 0.0259, 0.0512], abs=6e-5)
    assert found.iloc[0][list(r3.START)].to_dict() == pytest.approx(r3.START, rel=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_each_estimator_beats_the_open_loop_model_and_finds_the_kinetics(r3, twin, method):
    problem, truth = twin
    fit = make_estimator(method).solve(problem)
    open_loop = r3.simulate(r3.KINETICS, problem.times)
    errors = (fit.values - truth)[HIDDEN]
    assert ((errors**2).mean() < 0.3**2 * ((open_loop - truth)[HIDDEN] ** 2).mean()).all()
    assert 0.3 < ((errors / fit.std[HIDDEN]) ** 2).mean(axis=None) ** 0.5 < 1.5
    found = fit.parameters
    assert ((found["value"] - pd.Series(TRUE_KINETICS)).abs() < 2.5 * found["std"]).all() and found["informed"].all()


def test_a_forecast_follows_the_truth_under_a_plan_or_the_schedule(r3, twin, filtered):
    ahead = filtered.forecast(days=2)
    assert ahead.times[[0, -1]].tolist() == [16, 18] and len(ahead.times) == 49
    truth = r3.simulate(TRUE_KINETICS, ahead.times.to_numpy())
    assert (((ahead.values - truth) / ahead.std)[HIDDEN].abs() < 2.5).all(axis=None)
    assert (ahead.std / ahead.values)[HIDDEN].max(axis=None) < 0.1

    plan = ao.Schedule.exact(["feed"], edges=[16, 17, 18], values=[16, 16])
    planned = filtered.forecast(plan)
    assert planned.times.tolist() == [16, 17, 18] and planned["q_gas"].iloc[-1] > 1.2 * ahead["q_gas"].iloc[-1]
    constant = filtered.forecast(feed={"feed": 16}, days=2)
    assert constant["q_gas"].iloc[-1] == pytest.approx(planned["q_gas"].iloc[-1], rel=0.01)


def test_the_alarm_is_the_models_own(twin):
    fit = ao.UKF().solve(twin[0])
    assert fit.alarm_quantity == "S_ac" and fit["alarm_probability"].equals(fit.probability("S_ac", above=0.2))
    calm, overloaded = (fit.forecast(feed={"feed": rate}, days=3)["alarm_probability"].iloc[-1] for rate in (4, 16))
    assert calm < 0.01 and overloaded > 0.99


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"feed": {"fed": 1}}, "did you mean 'feed'"),
        ({"feed": {"feed": "much"}}, "should be a finite number"),
        ({"days": 0}, "days should be"),
        ({"plan": "plan.csv"}, "Schedule"),
        ({"plan": ao.Schedule.exact(["feed"], [0, 5], [1])}, "after the estimate"),
        ({"plan": ao.Schedule.exact(["other"], [16, 17], [1])}, "unknown control"),
    ],
)
def test_a_bad_forecast_is_refused(filtered, arguments, cause):
    with pytest.raises(ao.InputError, match=cause):
        filtered.forecast(**arguments)


def split_at(problem, day):
    """Return the problem up to a day, and the later rows as the arguments of `Run.step`."""
    readings = problem.readings
    names = np.array(problem.model.instrument_names)[readings.sensor]
    rows = [
        (
            time,
            dict(zip(names[readings.end == time], readings.value[readings.end == time], strict=True)),
            dict(zip(problem.model.controls, problem.schedule.regrid(np.array([time, np.inf])).values[0], strict=True)),
        )
        for time in problem.times[problem.times > day]
    ]
    known = problem.schedule.regrid(np.array([0, day]))
    return replace(
        problem, times=problem.times[problem.times <= day], readings=readings[readings.end <= day], schedule=known
    ), rows


@pytest.mark.parametrize("method", ["UKF", "MHE"])
def test_a_run_with_a_checkpoint_and_a_late_value_equals_the_whole_record(twin, method, tmp_path):
    problem = twin[0]
    estimator = make_estimator(method)
    first, rows = split_at(problem, 9)
    run = estimator.start(first)
    late = rows[5][0], {"biogas": rows[5][1].pop("biogas")}
    for row in rows[:8]:  # The feed doubles on day 10.
        run.step(*row)
    run.save(tmp_path / "run")
    run = ao.resume(tmp_path / "run", model=problem.model)
    run.add_late(*late)
    for row in rows[8:12]:
        now = run.step(*row)
    whole = estimator.solve(problem)
    assert now.time == 12 and repr(now).startswith("Now(day 12, S_ac=")
    assert ((now.values - whole.values.loc[12]) / whole.std.loc[12]).abs().max() < 1e-3
    assert now.forecast(days=1).times[-1] == 13


def test_a_checkpoint_needs_its_own_model_again(twin, tmp_path, linear_problem):
    run = ao.UKF().start(split_at(twin[0], 1)[0])
    run.save(path := tmp_path / "run")
    with pytest.raises(ao.InputError, match="no file holds a model of your own"):
        ao.resume(path)
    with pytest.raises(ao.InputError, match="not those of the model: only one of them has"):
        ao.resume(path, model=linear_problem().model)
    with pytest.raises(ao.InputError, match="their order differs"):
        ao.resume(path, model=replace(twin[0].model, instruments=twin[0].model.instruments[::-1]))
    with pytest.raises(ao.InputError, match="in days"):
        run.step("2026-01-01")
    with pytest.raises(ao.InputError, match="of a plant"):
        run.plant  # noqa: B018


def test_a_run_takes_dates_negative_controls_and_averages(linear_problem):
    problem = linear_problem(noise=0.1)
    sensors = [replace(sensor, averaged=sensor.name == "mean") for sensor in problem.model.instruments]
    zero = pd.Timestamp("2026-03-01")
    problem = replace(problem, model=replace(problem.model, instruments=sensors), zero=zero)
    run = ao.UKF().start(problem)
    run.step("2026-03-05", feed={"u": -2.0})
    now = run.step("2026-03-05T12:00", {"mean": 3.5})

    schedule = problem.schedule.extend(ao.Schedule.exact(["u"], [4, 5], [-2.0]))
    readings = ao.Readings.merge(problem.readings, ao.Readings.of(1, [4], [4.5], [3.5]))
    whole = ao.UKF().solve(replace(problem, schedule=schedule, readings=readings, times=[*problem.times, 4.5]))
    assert now.time == whole.times[-1] and now.values.to_numpy() == pytest.approx(whole.values.iloc[-1], rel=1e-9)


def test_the_result_is_written_and_plotted(filtered, tmp_path):
    filtered.to_csv(tmp_path / "out.csv")
    written = pd.read_csv(tmp_path / "out.csv", index_col="time")
    assert written.index.equals(filtered.times) and written["pH"].to_numpy() == pytest.approx(filtered["pH"])
    assert [axes.get_title("left") for axes in filtered.plot(["pH", "q_gas"]).axes] == ["pH", "q_gas"]


@pytest.mark.parametrize("method", ["UKF", "UKFSmoother"])
def test_a_noise_policy_that_expects_outliers_sets_a_spike_aside(twin, method):
    problem, truth = twin
    spike = np.arange(len(problem.readings)) == np.flatnonzero(problem.readings.sensor == 0)[50]
    problem = replace(problem, readings=replace(problem.readings, value=problem.readings.value * (1 + spike)))
    policy = ao.NoisePolicy(outliers=0.003)
    trusting = make_estimator(method, max_misfit=99).solve(problem)
    doubting = make_estimator(method).solve(replace(problem, model=replace(problem.model, noise_policy=policy)))
    assert trusting.set_aside.empty and doubting.set_aside.index.tolist() == [truth.index[50]]
    errors = [(fit["q_gas"] - truth["q_gas"]).abs().iloc[50] for fit in (doubting, trusting)]
    assert errors[0] < 0.5 * errors[1]


def cooling(v, ops):
    return ao.Equations({"T": v.get("heat", 0.0) - v.get("k", 0.5) * (v["T"] - 290)}, outputs={"T": v["T"]})


@pytest.mark.parametrize("inputs", [(), ("k",), ("heat",)], ids=["alone", "a parameter", "a negative control"])
def test_the_pinn_agrees_with_the_smoother_on_a_state_that_is_large_and_not_positive(inputs):
    controls = [name for name in inputs if name == "heat"]
    parameters = [ao.Parameter(name, 0.3, 1.0) for name in inputs if name == "k"]
    model = ao.Model(ao.Dae(["T"], inputs, cooling), controls, parameters, [ao.Instrument("probe", "T", 0.5)])
    days = np.arange(1, 25) / 4
    final = 290 - 20 * len(controls)
    readings = np.random.default_rng(0).normal(final + (380 - final) * np.exp(-0.5 * days), 0.5)
    prior = ao.Gaussian.of([300, *np.log([0.3] * len(parameters))], np.diag([100.0, *[1] * len(parameters)]) ** 2)
    schedule = ao.Schedule.exact(controls, [0, 6], np.full((1, len(controls)), -10.0))
    problem = ao.Problem(model, prior, schedule, ao.Readings.of(0, days, days, readings), 0, days)
    fit = make_estimator("PINN").solve(problem)
    exact = ao.Collocation().solve(problem)
    assert ((fit["T"] - exact["T"]).abs() < 0.5).all() and (
        fit["T"] - (final + (380 - final) * np.exp(-0.5 * days))
    ).abs().max() < 0.7
    assert fit.at([2.0])["T"].item() == pytest.approx(fit["T"].loc[2.0])


@pytest.mark.slow
def test_the_example_runs(capsys):
    runpy.run_path(EXAMPLE, run_name="__main__")
    assert "After a restart: Now(day 16.5" in capsys.readouterr().out


def _tank(v, ops):
    return ao.Equations(rates={"c": v["feed"] - v["k"] * v["c"]}, outputs={"c": v["c"], "one": 1.0})


TANK = ao.Dae(("c",), ("feed", "k"), _tank, positive={"c"})
QUARTERS = np.arange(1, 21) / 4


def make_tank(days=QUARTERS, start=0.0, averaged=False, zero=None, **settings):
    """Return the problem of a tank that goes from 1 to 2, with k = 0.5."""
    probe = ao.Instrument("probe", "c", std=0.02, averaged=averaged)
    model = ao.Model(TANK, ["feed"], [ao.Parameter("k", 0.45, std=1)], [probe], **settings)
    begins = np.append(0, days[:-1]) if averaged else days
    values = 2 - np.exp(-0.25 * (begins + days)) + np.random.default_rng(0).normal(0, 0.02, len(days))
    prior = ao.Gaussian.of(np.log([1.1, 0.45]), np.diag([0.01, 1.0]) ** 2)
    schedule = ao.Schedule.exact(["feed"], [start, start + days[-1]], [1.0])
    readings = ao.Readings.of(0, start + begins, start + days, values)
    return ao.Problem(model, prior, schedule, readings, start, start + days, zero=zero)


@pytest.mark.parametrize("method", METHODS)
def test_a_known_parameter_stays_and_the_rest_of_the_prior_still_counts(method):
    problem = replace(make_tank(), prior=ao.Gaussian.of(np.log([1.03, 0.5]), np.diag([0.01, 0]) ** 2))
    fit = make_estimator(method).solve(problem)
    assert fit.parameters.loc["k", ["value", "narrowing"]].tolist() == pytest.approx([0.5, 1], abs=1e-4)
    exact = ao.UKFSmoother().solve(problem)
    row = -1 if method in ("UKF", "MHE") else 0
    assert fit["c"].iloc[row] == pytest.approx(exact["c"].iloc[row], abs=0.005)


@pytest.mark.parametrize("method", METHODS)
def test_an_initialiser_counts_on_a_problem_that_was_solved_before(method):
    problem = make_tank()
    other = ao.FixedPrior(ao.Gaussian.of(np.log([1.1, 0.48]), np.diag([0.01, 1e-4]) ** 2))
    wide = ao.UKFSmoother(initialiser=ao.FixedPrior(problem.prior)).solve(problem).problem
    assert make_estimator(method, initialiser=other).solve(wide).parameters["value"]["k"] == pytest.approx(0.48, 1e-3)


def test_a_changed_problem_forgets_what_was_found_for_the_old_one():
    solved = ao.Collocation().solve(make_tank()).problem
    shorter = replace(solved, times=solved.times[:8], readings=solved.readings[:8])
    assert shorter.mixture is shorter.guess is None
    fresh = ao.Collocation().solve(make_tank(QUARTERS[:8]))
    assert ao.Collocation().solve(shorter)["c"].to_numpy() == pytest.approx(fresh["c"].to_numpy())


class Opening(ao.Initialiser):
    """An initialiser from public names alone, which takes the state from the first reading."""

    def __call__(self, problem, until, progress=None):
        first = problem.readings[problem.readings.end <= until].value[0]
        return ao.Gaussian.of(np.log([first, 0.45]), np.diag([0.2, 1.0]) ** 2)


@pytest.mark.parametrize("method", ["UKF", "Collocation"])
def test_an_initialiser_may_return_a_gaussian_and_sees_the_first_day_of_a_late_start(method):
    fit = make_estimator(method, initialiser=Opening()).solve(make_tank(start=100))
    assert fit.problem.prior.variance[0] == pytest.approx(0.04)
    assert fit.parameters["value"]["k"] == pytest.approx(0.5, abs=0.02)


def test_a_late_average_of_the_first_row_counts():
    problem = make_tank(averaged=True)
    run = ao.UKF().start(replace(problem, readings=problem.readings[1:]))
    now = run.add_late(0.25, {"probe": problem.readings.value[0]})
    assert now["c"] == pytest.approx(ao.UKF().solve(problem)["c"].iloc[-1], rel=1e-9)


@pytest.mark.parametrize("zero", ["2026-01-01", np.datetime64("2026-01-01"), pd.Timestamp("2026-01-01", tz="CET")])
@pytest.mark.parametrize("rows_a_day", [7, 11])
def test_a_run_takes_its_own_times_back(zero, rows_a_day):
    run = ao.UKF().start(make_tank(np.arange(1, 21) / rows_a_day, zero=zero))
    time = run.now.time
    assert run.step(time).time == run.add_late(time, {"probe": 1.7}).time == time


def test_a_checkpoint_refuses_a_model_with_other_logarithms(tmp_path):
    problem = make_tank()
    ao.UKF().start(problem).save(tmp_path / "run")
    with pytest.raises(ao.InputError, match=r"logarithms .* only one of them has c"):
        ao.resume(tmp_path / "run", model=replace(problem.model, dae=replace(TANK, positive=set())))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: make_tank(alarm="c"), "needs an alarm_limit"),
        (lambda: make_tank(alarm_limit=1), "alarm, the output"),
        (lambda: make_tank(alarm="c", alarm_limit=0), "above 0"),
        (lambda: make_tank(zero="soon"), "zero 'soon' is not a time"),
        (lambda: ao.FixedPrior(np.zeros(2)), "prior should be of the type Gaussian"),
        (lambda: ao.NoisePolicy(adaptive="no"), "True or False"),
        (lambda: ao.EnsembleStart(members=3), "members"),
    ],
)
def test_a_mistake_in_a_setting_is_named(make, cause):
    with pytest.raises(ao.InputError, match=cause):
        make()


def test_a_pinn_takes_a_constant_output_and_a_state_that_wanders():
    problem = make_tank(noise={"c": 0.1})
    walk = np.exp(0.05 * np.random.default_rng(3).normal(size=20).cumsum())
    model = replace(problem.model, instruments=[*problem.model.instruments, ao.Instrument("idle", "one", std=0.1)])
    readings = ao.Readings.merge(
        replace(problem.readings, value=problem.readings.value * walk), ao.Readings.of(1, 1, 1, 1)
    )
    problem = replace(problem, model=model, readings=readings)
    fit = make_estimator("PINN").solve(problem)
    assert fit.gap["c"] > 4
    assert fit["c"].to_numpy() == pytest.approx(ao.UKFSmoother().solve(problem)["c"].to_numpy(), rel=0.05)
