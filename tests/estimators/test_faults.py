"""What breaks a plain unscented filter, on models small enough to say what should happen."""

from dataclasses import replace

import numpy as np
import pytest

import adm1opt as ao

# Below zero the rate is not a number.
ROOT = ao.Dae(("x",), (), lambda v, ops: ao.Equations({"x": 1 - v["x"] ** 0.5}, outputs={"x": v["x"]}))
STILL = ao.Dae(("x",), (), lambda v, ops: ao.Equations({"x": 0 * v["x"]}, outputs={"x": v["x"]}))


def problem(dae, mean, std, values, noise=0.01):
    times = np.arange(1.0, len(values) + 1) / 8
    model = ao.Model(dae, instruments=(ao.Instrument("meter", "x", noise),))
    schedule = ao.Schedule.exact((), np.array([0.0, 9.0]), np.zeros((1, 0)))
    readings = ao.Readings.of(0, times, times, np.array(values, dtype=float))
    return ao.Problem(model, ao.Gaussian.of([mean], np.array([[std**2]])), schedule, readings, 0.0, times)


@pytest.mark.parametrize("estimator", [ao.UKF(), ao.UKFSmoother()], ids=["filter", "smoother"])
def test_a_sigma_point_that_will_not_integrate_is_drawn_in_and_recorded(estimator):
    fit = estimator.solve(problem(ROOT, 1.2, 5.0, [1] * 8))
    assert fit.incidents["kind"].tolist() == ["narrowed"] and fit.incidents.index[0] == 1 / 8
    assert fit["x"].iloc[-1] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("estimator", [ao.UKF(), ao.UKFSmoother()], ids=["filter", "smoother"])
def test_a_belief_that_cannot_be_integrated_at_all_is_a_failure(estimator):
    with pytest.raises(ao.SolverError, match="cannot follow"):
        estimator.solve(problem(ROOT, -1.0, 0.1, [1] * 8))


def test_a_reading_far_above_a_positive_state_does_not_throw_it_off():
    fit = ao.UKF(max_misfit=1e9).solve(problem(replace(STILL, positive=frozenset("x")), 0.0, 1.0, [40] * 12, noise=1))
    assert fit["x"].max() < 60 and fit["x"].iloc[-1] == pytest.approx(40, rel=0.05)


def test_a_variance_survives_shrinking_by_twenty_orders():
    """Where a covariance is updated by subtraction, or a factor by downdates, this leaves zero or less."""
    fit = ao.UKF().solve(problem(STILL, 0.0, 1e5, [0] * 4, noise=1e-5))
    assert fit.std["x"].to_numpy() == pytest.approx(1e-5 / np.sqrt([1, 2, 3, 4]), rel=1e-4)


@pytest.mark.parametrize("radius", [0.01, 1, 10])
def test_the_radius_leaves_a_variance_alone(radius):
    unread = problem(STILL, 3.0, 2.0, [0] * 4)
    fit = ao.UKF(radius=radius).solve(replace(unread, readings=unread.readings[:0]))
    assert fit.std["x"].to_numpy() == pytest.approx(2)


def test_the_mean_of_a_square_is_not_the_square_of_the_mean():
    square = replace(STILL, equations=lambda v, ops: ao.Equations({"x": 0 * v["x"]}, outputs={"x": v["x"] ** 2}))
    fit = ao.UKF().solve(problem(square, 1.0, 0.5, [1], noise=1e4))
    assert fit["x"].iloc[0] == pytest.approx(1.25)


def test_readings_that_no_state_can_give_mark_their_rows_and_fail_the_run():
    contradicted = problem(STILL, 0.0, 1.0, [0] * 10 + [1] * 10)
    assert ao.UKF(max_misfit=1e3).solve(contradicted)["lost"].tolist() == [0] * 10 + [1] * 10
    with pytest.raises(ao.SolverError, match="misses meter"):
        ao.UKF().solve(contradicted)


@pytest.mark.parametrize("options", [{"radius": 0}, {"feed": "exact"}, {"limit": -1}], ids=str)
def test_impossible_settings_are_refused(options):
    with pytest.raises(ao.InputError, match=next(iter(options))):
        ao.UKF(**options)
