from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import expm
from scipy.stats import multivariate_normal

from adm1opt.dae.data import Quality
from adm1opt.inference import rts
from adm1opt.inference.gaussian import Gaussian
from adm1opt.inference.kalman import SigmaPointFilter
from adm1opt.inference.rts import smooth
from adm1opt.inference.unscented import sigma_points


def exact_posterior(problem):
    """Condition the joint Gaussian of the two tanks' whole path in one go. Columns: 1, then standard normals."""
    grid, readings, steps = problem.grid, problem.used, problem.steps
    system = np.zeros((5, 5))  # a, b, leak, u, ∫b
    system[0, [0, 2, 3]], system[1, :2], system[4, 1] = (-0.8, 1, 1), (0.8, -0.3), 1
    now = np.zeros((5, 8 + 3 * len(grid)))
    now[:3, 0], now[:3, 1:4] = problem.prior.mean, problem.prior.factor
    path = [now.copy()]
    for k, width in enumerate(np.diff(grid)):
        now[:3, 8 + 3 * k : 11 + 3 * k] = np.diag(problem.model.process_noise_std * np.sqrt(width))
        now[3] = 0
        now[3, [0, 4 + steps.record[k, 0]]] = steps.values[k, 0] * np.array([1, steps.rel_std[k, 0]])
        now = expm(system * width) @ now
        path.append(now.copy())
    path = np.array(path)
    first, last = path[np.searchsorted(grid, readings.start)], path[np.searchsorted(grid, readings.end)]
    seen = np.where((readings.sensor == 1)[:, None], last[:, 4] - first[:, 4], last[:, 0] + last[:, 1])
    spread = seen[:, 1:] @ seen[:, 1:].T + np.diag(np.array([0.1, 0.05, 0.2])[readings.sensor] ** 2)
    gain = np.linalg.solve(spread, seen[:, 1:]).T
    mean, covariance = gain @ (readings.value - seen[:, 0]), np.eye(len(gain)) - gain @ seen[:, 1:]
    factors = path[:, :3, 1:]
    evidence = multivariate_normal(seen[:, 0], spread).logpdf(readings.value)
    return path[:, :3, 0] + factors @ mean, factors @ covariance @ factors.swapaxes(1, 2), evidence


@pytest.mark.parametrize("options", [{}, {"noise": 0.2}, {"drift": 0.1, "noise": 0.05}, {"rel_std": 0.1}])
def test_the_smoother_is_exact_on_a_linear_model(linear_problem, options):
    problem = linear_problem(**options)
    first = smooth(problem)
    # About the reported controls, a lognormal error is the exact solution's normal one.
    about = replace(first[0], points=first[0].points + 1, errors=0 * first[0].errors)
    mean, covariance, evidence = exact_posterior(problem)
    for trajectory, spread in [smooth(problem, about)] + ([] if "rel_std" in options else [first]):
        assert trajectory.points == pytest.approx(mean, abs=2e-4)
        assert spread.points == pytest.approx(covariance, abs=2e-6)
        assert spread.outputs[:, 2] ** 2 == pytest.approx(covariance[1:, :2, :2].sum(axis=(1, 2)), abs=2e-6)
    forward = SigmaPointFilter(problem.model)
    *_, last = forward.run(problem, about)
    assert last.state.evidence == pytest.approx(evidence, abs=0.02)


def test_a_reading_that_is_set_aside_has_no_effect(linear_problem):
    problem = linear_problem(noise=0.1)
    readings, wild = problem.readings, np.arange(len(problem.readings)) == 3
    flagged = replace(readings, value=readings.value + 100 * wild, quality=np.where(wild, Quality.SPIKE, Quality.GOOD))
    with_flag, without = (smooth(replace(problem, readings=r))[0].points for r in (flagged, readings[~wild]))
    assert (with_flag == without).all()


def test_two_updates_at_one_time_both_count():
    belief, row = Gaussian(np.zeros(1), np.eye(1)), np.zeros(1, dtype=int)
    for _ in range(2):
        belief = belief.condition(row, np.ones(1), np.ones(1))[0]
    assert (belief.mean[0], belief.variance[0]) == pytest.approx((2 / 3, 1 / 3))


@settings(max_examples=30)
@given(seed=st.integers(0, 10**6), radius=st.floats(0.01, 5))
def test_sigma_points_keep_a_gaussian_at_any_radius(seed, radius):
    rng = np.random.default_rng(seed)
    belief = Gaussian(rng.normal(size=4), rng.normal(size=(4, 7))).add_noise(rng.uniform(size=4))
    points = sigma_points(belief.mean, belief.factor, radius)
    again = Gaussian(points.mean(axis=0), (points[1:5] - points[5:]).T / (2 * radius))
    assert again.mean == pytest.approx(belief.mean, abs=1e-9)
    assert again.covariance == pytest.approx(belief.covariance, abs=1e-9)


@pytest.mark.parametrize("segment_bytes", [1, 2000])
def test_filtering_again_from_checkpoints_changes_nothing(linear_problem, monkeypatch, segment_bytes):
    problem = linear_problem(noise=0.1, rel_std=0.1)
    whole, spread = smooth(problem)
    steps = []
    take = SigmaPointFilter.step
    monkeypatch.setattr(SigmaPointFilter, "step", lambda *arguments: steps.append(1) or take(*arguments))
    monkeypatch.setattr(rts, "_SEGMENT_BYTES", segment_bytes)
    monkeypatch.setattr(rts, "_KEPT_SEGMENTS", 1)
    again, spread_again = smooth(problem)
    assert len(problem.grid) < len(steps) < 2 * len(problem.grid)
    assert (again.points == whole.points).all()
    assert (spread_again.points == spread.points).all()
