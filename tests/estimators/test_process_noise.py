"""Every estimator puts process noise on the DAE's coordinates, also where a stand-in takes a state's place."""

from dataclasses import replace

import numpy as np
import pytest
from oracles import kalman, linear_in_feed_errors

import adm1opt as ao

# The point (a, z, leak) of the model with a stand-in, from the point (a, b, leak) of the plain one.
TO_STAND_IN = np.array([[1, 0, 0], [2, 5, 1.5], [0, 0, 1]])


def with_stand_in(problem):
    """The same tanks, in which z = 2a + 5b + 1.5·leak stands in for b and gets its process noise."""
    dae = problem.model.dae

    def equations(v, ops):
        found = dae.equations(v, ops)
        return found._replace(residuals={**found.residuals, "z": v["z"] - 2 * v["a"] - 5 * v["b"] - 1.5 * v["leak"]})

    wider = replace(dae, equations=equations, algebraics={**dae.algebraics, "z": 0.0}, stand_ins={"b": "z"})
    prior = ao.Gaussian(TO_STAND_IN @ problem.prior.mean, TO_STAND_IN @ problem.prior.factor)
    return replace(problem, model=replace(problem.model, dae=wider), prior=prior)


def solve_oracle(problem):
    """The filtered and the smoothed means of the two tanks, with the noise of z carried over to b."""
    noise = np.linalg.solve(TO_STAND_IN, np.diag(problem.model.process_noise_std))
    (filtered, _), (smoothed, _), _ = kalman(linear_in_feed_errors(problem), noise_factor=noise)
    return filtered[:, :2], smoothed[:, :2]


def tanks(fit):
    return fit.values[["a", "b"]].to_numpy()


def test_whole_record_estimators_agree_with_the_oracle(linear_problem):
    plain = linear_problem(noise=0.3)
    problem, (filtered, smoothed) = with_stand_in(plain), solve_oracle(plain)
    collocated = ao.Collocation(element="3h", max_misfit=99).transcribe(problem).solve()
    _, (with_noise_on_states, _), _ = kalman(linear_in_feed_errors(plain))
    assert np.abs(with_noise_on_states[:, :2] - smoothed).max() > 0.1
    assert tanks(ao.UKF(max_misfit=99).solve(problem)) == pytest.approx(filtered, abs=2e-4)
    assert tanks(ao.UKFSmoother(max_misfit=99).solve(problem)) == pytest.approx(smoothed, abs=2e-4)
    assert tanks(collocated) == pytest.approx(smoothed, abs=1e-2)


@pytest.mark.parametrize("drift", [0.0, 0.2])
def test_the_moving_horizon_agrees_with_the_oracle(linear_problem, drift):
    plain = linear_problem(noise=0.3, drift=drift)
    fit = ao.MHE(element="3h", robust=False, max_misfit=99).solve(with_stand_in(plain))
    assert tanks(fit) == pytest.approx(solve_oracle(plain)[0], abs=1e-2)


@pytest.mark.parametrize("positive", [(), ("x",), ("z",), ("x", "z")], ids=str)
def test_a_curved_stand_in_gets_the_noise_under_either_name(positive):
    def equations(v, ops):
        return ao.Equations({"x": -0.2 * v["x"]}, {"z": v["z"] - v["x"] ** 2}, {"level": v["x"]})

    dae = ao.Dae(("x",), (), equations, {"z": 100.0}, frozenset(positive), stand_ins={"x": "z"})
    days = np.arange(1, 9) / 4
    readings = ao.Readings.of(0, days, days, 10 * np.exp(-0.2 * days) + 0.15 * (days > 1))
    prior, noise = (ao.Gaussian.of(np.log(100), 1e-4), 0.01) if "z" in positive else (ao.Gaussian.of(100, 1), 1.0)
    model = ao.Model(dae, instruments=(ao.Instrument("y", "level", 0.05),), noise={"x": noise})
    problem = ao.Problem(model, prior, ao.Schedule.exact((), [0, 9], np.zeros((1, 0))), readings, 0.0, days)
    collocated = ao.Collocation(element="3h").transcribe(replace(problem, model=replace(model, noise={"z": noise})))
    assert collocated.solve()["level"].to_numpy() == pytest.approx(ao.UKFSmoother().solve(problem)["level"], abs=2e-3)
    with pytest.raises(ao.InputError, match="both x and its stand-in z"):
        replace(model, noise={"x": noise, "z": noise})
