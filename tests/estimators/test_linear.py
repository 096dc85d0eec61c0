"""The filter and smoother against a textbook Kalman filter."""

from dataclasses import replace

import numpy as np
import pytest
from oracles import kalman, linear_in_feed_errors

import adm1opt as ao


@pytest.mark.parametrize("noise", [{}, {"noise": 0.2, "drift": 0.1, "rel_std": 0.3}], ids=["quiet", "noisy"])
@pytest.mark.parametrize(
    "options",
    [{}, {"radius": 0.05}, {"radius": 3}, {"feed": "known"}, {"blocks": ["a"]}, {"blocks": "b", "feed": "known"}],
    ids=str,
)
def test_both_are_exact_under_every_option(linear_problem, noise, options):
    problem = linear_in_feed_errors(linear_problem(**noise))
    open_loop = [i for i, name in enumerate("ab") if name not in options.get("blocks", "ab")]
    filtered, smoothed, nis = kalman(problem, "feed" in options, open_loop)
    forward, both = (
        ao.UKF(**options, max_misfit=99).solve(problem),
        ao.UKFSmoother(**options, max_misfit=99).solve(problem),
    )
    for fit, (means, covariances) in ((forward, filtered), (both, smoothed)):
        assert fit.trajectory.points[1:] == pytest.approx(means, abs=2e-4)
        # Between a smoothed state and an open-loop one, the backward pass only approximates the covariance.
        held = np.isin(range(3), open_loop) & (fit is both)
        exact = held[:, None] == held
        assert fit.uncertainty.points[1:, exact] == pytest.approx(covariances[:, exact], abs=1e-5)
        assert fit.values[["a", "b"]].to_numpy() == pytest.approx(means[:, :2], abs=2e-4)
        assert fit.std["b"].to_numpy() ** 2 == pytest.approx(covariances[:, 1, 1], abs=1e-5)
    assert forward["NIS"].to_numpy() == pytest.approx(nis, rel=2e-3, abs=1e-3)


def test_a_prediction_uses_every_earlier_row_and_not_its_own(linear_problem):
    problem = linear_in_feed_errors(linear_problem(noise=0.1))
    fit = ao.UKF().solve(problem)
    (means, covariances), *_ = kalman(replace(problem, readings=problem.readings[problem.readings.end < 2]))
    row, k = fit.table.loc[2.0], list(problem.times).index(2.0)
    assert row["spot_predicted"] == pytest.approx(means[k, :2].sum(), abs=1e-4)
    assert row["spot_predicted_std"] ** 2 == pytest.approx(covariances[k, :2, :2].sum() + 0.1**2, rel=1e-3)
    assert row["NIS_count"] == 3


def test_a_mistyped_block_is_refused(linear_problem):
    with pytest.raises(ao.InputError, match="unknown block 'aa'; did you mean 'a'"):
        ao.UKF(blocks=["aa"]).solve(linear_problem())
