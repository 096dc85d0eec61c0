import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adm1opt.inference.least_squares import minimise_multistart
from adm1opt.inference.observation import interpolate_rows, observation_matrix


@given(seed=st.integers(0, 10**6))
def test_means_of_a_piecewise_linear_function_are_exact(seed):
    rng = np.random.default_rng(seed)
    edges = np.cumsum(rng.uniform(0.01, 1, 12))
    values = rng.normal(size=12)
    start, end = np.sort(rng.choice([*edges, *rng.uniform(edges[0], edges[-1], 12)], (2, 30)), axis=0)
    expected = []
    for low, high in zip(start, end, strict=True):
        times = np.union1d([low, high], edges[(edges > low) & (edges < high)])
        heights = np.interp(times, edges, values)
        expected.append(np.trapezoid(heights, times) / (high - low) if high > low else heights[0])
    assert observation_matrix(edges, start, end) @ values == pytest.approx(expected, abs=1e-9)
    assert interpolate_rows(end, edges, values[:, None])[:, 0] == pytest.approx(np.interp(end, edges, values))


def test_the_part_of_a_period_before_the_mesh_adds_nothing():
    assert observation_matrix(np.array([0.0, 1, 2]), np.array([-3.0]), np.array([1.0])).sum() == pytest.approx(0.25)


class Squares:
    """A plain sum of squares of a function of the unknowns."""

    def __init__(self, function):
        self.residuals = function

    def misfit(self, residuals):
        return np.nan_to_num(0.5 * (residuals**2).sum(axis=-1), nan=np.inf)

    def weights(self, residuals):
        return np.ones_like(residuals)


def test_levenberg_marquardt_gives_a_linear_models_posterior_and_evidence():
    rng = np.random.default_rng(0)
    matrix, readings = rng.normal(0, 3, (8, 3)), rng.normal(size=8)
    best = minimise_multistart(Squares(lambda x: x @ matrix.T - readings), rng.normal(size=(20, 3)), [(3, 2), (1, 10)])
    covariance = np.linalg.inv(matrix.T @ matrix + np.eye(3))
    assert best.posterior.mean == pytest.approx(covariance @ matrix.T @ readings, abs=0.02)
    assert best.posterior.covariance == pytest.approx(covariance)
    marginal = matrix @ matrix.T + np.eye(8)
    exact = -0.5 * (readings @ np.linalg.solve(marginal, readings) + np.linalg.slogdet(marginal)[1])
    assert best.log_evidence == pytest.approx(exact, abs=0.05)


def test_several_starts_find_the_better_of_two_minima_and_none_is_no_answer():
    two_roots = Squares(lambda x: 20 * (x - 0.5) * (x + 2))
    assert minimise_multistart(two_roots, np.array([[-2.0], [1.5]]), [(2, 10)]).x == pytest.approx(0.5, abs=0.01)
    assert minimise_multistart(Squares(lambda x: np.nan * x), np.zeros((3, 1)), [(2, 2)]) is None
