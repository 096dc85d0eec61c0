"""A problem that is put together by hand gives the right numbers, or is refused with the cause."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import adm1opt as ao


def filling(v, ops):
    return ao.Equations({"x": v["a"] - v["b"] * v["x"]}, outputs={"x": v["x"]})


def exact(days):
    return 5 + 5 * np.exp(-np.asarray(days))


def read(days, values=None):
    return ao.Readings.of(0, days, days, exact(days) if values is None else values)


def schedule(names=("a", "b"), edges=(0, 9), values=((5, 1),)):
    return ao.Schedule.exact(names, edges, values)


DAE = ao.Dae(("x",), ("a", "b"), filling)
SENSOR = ao.Instrument("y", "x", 0.05)
MODEL = ao.Model(DAE, ("a", "b"), instruments=(SENSOR,))
DAYS = np.arange(1, 9) / 4
PROBLEM = ao.Problem(MODEL, ao.Gaussian.of([10], [[1]]), schedule(), read(DAYS), 0, DAYS)
SOLVERS = {
    "filter": ao.UKF().solve,
    "smoother": ao.UKFSmoother().solve,
    "collocation": lambda problem: ao.Collocation(element="3h").transcribe(problem).solve(),
    "mhe": ao.MHE(element="3h").solve,
}
each_solver = pytest.mark.parametrize("solve", SOLVERS.values(), ids=SOLVERS)


@each_solver
@pytest.mark.parametrize("start", [0, 45_000.5])
def test_the_start_may_be_among_the_times(solve, start):
    readings = read(start + DAYS, exact(DAYS))
    fit = solve(replace(PROBLEM, start=start, readings=readings, times=start + np.append(0, DAYS)))
    assert fit["x"].index[0] == start and fit["x"].to_numpy() == pytest.approx(exact([0, *DAYS]), abs=2e-3)


@each_solver
@pytest.mark.parametrize("times", [DAYS, [0, 1], 0], ids=["later", "both", "alone"])
def test_a_reading_at_the_start_counts(solve, times):
    fit = solve(replace(PROBLEM, prior=ao.Gaussian.of(5, 25), readings=read(0, 10), times=times))
    assert fit["x"].to_numpy() == pytest.approx(exact(times), abs=2e-3)
    assert fit.std["x"].to_numpy() == pytest.approx(0.05 * np.exp(-np.array(times)), rel=1e-2)


@each_solver
def test_the_start_is_among_the_times_of_a_model_that_wanders(solve):
    drifting = ao.Parameter("b", 1.0, 0.1, drift=0.05)
    model = ao.Model(DAE, ("a",), (drifting,), (SENSOR,), noise={"x": 0.1})
    days, prior = np.append(0, DAYS), ao.Gaussian.of([9.5, 0], np.diag([1, 0.01]))
    fit = solve(ao.Problem(model, prior, schedule("a", values=[5]), read(days), 0, days))
    assert fit["x"].to_numpy() == pytest.approx(exact(days), abs=1e-2) and not fit.statistics.get("failed")


@each_solver
def test_times_that_differ_by_rounding_do_no_harm(solve):
    fit = solve(replace(PROBLEM, readings=read(np.arange(1, 11) * 0.1), times=np.arange(1, 11) / 10))
    assert fit["x"].to_numpy() == pytest.approx(exact(fit.times), abs=2e-3)


@each_solver
def test_a_first_state_may_be_known_exactly(solve):
    fit = solve(replace(PROBLEM, prior=ao.Gaussian.of([10], [[0]]), readings=read(DAYS, exact(DAYS) + 0.05)))
    assert fit["x"].to_numpy() == pytest.approx(exact(DAYS), abs=2e-3) and fit.std["x"].max() < 1e-6


@each_solver
def test_the_schedules_columns_go_by_name(solve):
    fit = solve(replace(PROBLEM, schedule=schedule(("b", "a"), values=[[1, 5]]), readings=read([])))
    assert fit["x"].to_numpy() == pytest.approx(exact(DAYS), abs=2e-3)


@each_solver
def test_a_model_without_instruments_is_simulated(solve):
    fit = solve(replace(PROBLEM, model=replace(MODEL, instruments=()), readings=ao.Readings.merge()))
    assert fit["x"].to_numpy() == pytest.approx(exact(DAYS), abs=2e-3)


def test_a_table_gives_its_columns_by_name():
    assert schedule(values=pd.DataFrame({"b": [1], "a": [5]})).values.tolist() == [[5, 1]]


@given(st.permutations(range(8)), st.permutations(range(8)))
def test_the_order_of_readings_and_times_does_not_matter(readings, times):
    shuffled = replace(PROBLEM, readings=read(DAYS[readings]), times=DAYS[times].tolist())
    assert (shuffled.times == DAYS).all() and (shuffled.readings.end == DAYS).all()
    assert (shuffled.readings.value == exact(DAYS)).all()


def test_checking_twice_changes_nothing():
    once = replace(PROBLEM, times=[0, 1])
    assert -1e-9 < once.start == replace(once).start < 0


@given(st.integers(1, 6), st.integers(0, 8), st.integers(0, 99))
def test_any_semidefinite_covariance_is_kept(size, rank, seed):
    rng = np.random.default_rng(seed)
    factor = rng.normal(size=(size, rank)) * 10.0 ** rng.integers(-6, 6, (size, 1))
    std = np.linalg.norm(factor, axis=1)
    error = ao.Gaussian.of(np.zeros(size), factor @ factor.T).covariance - factor @ factor.T
    assert (np.abs(error) <= 1e-9 * np.outer(std, std)).all()


def with_model(**changes):
    return replace(PROBLEM, model=replace(MODEL, **changes))


def fed_stand_in(v, ops):
    return filling(v, ops)._replace(residuals={"z": v["z"] - v["x"] - v["a"]})


MISTAKES = {
    "value of the parameter k should be above 0": lambda: ao.Parameter("k", 0.0, 1.0),
    "value of the parameter k should be a finite number, not '1'": lambda: ao.Parameter("k", "1", 1.0),
    "std of the parameter k": lambda: ao.Parameter("k", 1.0, -1.0),
    "drift of the parameter k": lambda: ao.Parameter("k", 1.0, 1.0, np.nan),
    "positive of the parameter k": lambda: ao.Parameter("k", 1.0, 1.0, positive="no"),
    "rel_std of the instrument y": lambda: ao.Instrument("y", "x", rel_std=-0.1),
    "gain of the instrument y": lambda: ao.Instrument("y", "x", gain=np.inf),
    "unknown state in noise 'X'; did you mean 'x'": lambda: replace(MODEL, noise={"X": 1}),
    "noise of x": lambda: replace(MODEL, noise={"x": -1}),
    "noise should be a dict": lambda: replace(MODEL, noise=0.1),
    "controls should be a list or tuple": lambda: replace(MODEL, controls={"a", "b"}),
    "each of parameters should be of the type Parameter": lambda: ao.Model(DAE, ("a", "b"), (SENSOR,)),
    "'y' is named twice": lambda: replace(MODEL, instruments=(SENSOR, SENSOR)),
    "'a' is named twice": lambda: replace(MODEL, parameters=(ao.Parameter("a", 1, 1),)),
    "'x' is named twice": lambda: replace(MODEL, parameters=(ao.Parameter("x", 1, 1),)),
    "needs 'b'": lambda: with_model(controls=("a",)),
    "needs 'A'.*did you mean 'a'": lambda: with_model(bind=lambda u, p: {"a": u["A"], "b": 1}),
    "did you mean 'y.gain'": lambda: with_model(parameters=(ao.Parameter("y.gian", 1, 1),)),
    "unknown output.*'X'": lambda: with_model(instruments=(ao.Instrument("y", "X", 0.1),)),
    "y on day 0.25 would have no error": lambda: with_model(instruments=(ao.Instrument("y", "x"),)),
    "z cannot stand in for x": lambda: with_model(
        dae=replace(DAE, equations=fed_stand_in, algebraics={"z": 0}, stand_ins={"x": "z"})
    ),
    r"covariance should have the shape \(2, 2\)": lambda: ao.Gaussian.of([1, 2], [1, 1]),
    r"covariance\[0, 1\] should be symmetric": lambda: ao.Gaussian.of([1, 2], [[1, 0.5], [0, 1]]),
    "negative eigenvalue": lambda: ao.Gaussian.of([1, 2], [[1, 2], [2, 1]]),
    "diagonal": lambda: ao.Gaussian.of([1], [[-1]]),
    r"mean\[1\] should be finite": lambda: ao.Gaussian.of([1, np.nan], np.eye(2)),
    "factor should be a matrix": lambda: replace(PROBLEM, prior=ao.Gaussian([1], [1])),
    "has 2 entries, and the model needs 1, for x": lambda: replace(PROBLEM, prior=ao.Gaussian.of([1, 2], np.eye(2))),
    "should be a logarithm": lambda: replace(
        with_model(dae=replace(DAE, positive={"x"})), prior=ao.Gaussian.of(1000, 1)
    ),
    r"edges\[2\] should be a time after": lambda: schedule(edges=[0, 2, 1], values=np.ones((2, 2))),
    r"values.*should have the shape \(1, 2\)": lambda: schedule(values=np.ones((2, 2))),
    r"values\[0, 1\] should be finite": lambda: schedule(values=[[1, np.nan]]),
    "rel_std.*0 or more": lambda: replace(PROBLEM, schedule=replace(schedule(), rel_std=-0.1)),
    "record.*whole number": lambda: replace(PROBLEM, schedule=replace(schedule(), record=-1)),
    "whose record it shares": lambda: replace(
        PROBLEM, schedule=replace(schedule(edges=[0, 1, 2], values=1), rel_std=[[0, 0], [0.1, 0]])
    ),
    "unknown control.*'A'": lambda: replace(PROBLEM, schedule=schedule(("A", "b"))),
    "lacks the control b": lambda: replace(PROBLEM, schedule=schedule("a", values=5)),
    r"start should have the shape \(2,\)": lambda: read(DAYS, [1, 2]),
    "position of its instrument": lambda: ao.Readings.of("y", DAYS, DAYS, DAYS),
    r"sensor\[0\] should be a position": lambda: replace(PROBLEM, readings=ao.Readings.of(1, DAYS, DAYS, DAYS)),
    r"value\[1\] should be finite": lambda: replace(PROBLEM, readings=read([1, 2], [1, np.nan])),
    "at or before its end": lambda: replace(PROBLEM, readings=ao.Readings.of(0, 2, 1, 5)),
    "begins on day -1, before the start": lambda: replace(PROBLEM, readings=ao.Readings.of(0, -1, 1, 5)),
    r"times\[0\] should be at or after the start": lambda: replace(PROBLEM, start=1),
    "one or more days": lambda: replace(PROBLEM, times=[]),
    "in days, should be plain numbers": lambda: replace(PROBLEM, times=pd.date_range("2024", periods=3)),
    "is its time in days": lambda: replace(PROBLEM, times=[1.7e9]),
    "start should be a finite number": lambda: replace(PROBLEM, start=np.nan),
    "readings should be of the type Readings": lambda: replace(PROBLEM, readings=[read(DAYS)]),
    "problem should be of the type Problem": lambda: ao.UKF().solve(MODEL),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises(ao.InputError, match=message):
        MISTAKES[message]()
