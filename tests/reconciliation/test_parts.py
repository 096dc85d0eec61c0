import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from adm1opt.reconciliation.checks import assess_residuals, select_failures
from adm1opt.reconciliation.comparison import find_onset
from adm1opt.reconciliation.fusion import intersect
from adm1opt.reconciliation.result import make_file_names

seeds = st.integers(0, 10_000)


@given(seeds)
def test_the_weights_minimise_the_determinant(seed):
    stds = np.exp(np.random.default_rng(seed).normal(size=(3, 1, 8)))
    found = intersect(np.zeros((3, 1, 8)), stds)

    def log_det(weights):
        return -np.log(weights @ stds[:, 0] ** -2).sum()

    simplex = {"bounds": [(1e-9, 1)] * 3, "constraints": {"type": "eq", "fun": lambda w: w.sum() - 1}}
    assert found.weights.sum() == pytest.approx(1)
    assert 2 * np.log(found.std).sum() == pytest.approx(minimize(log_det, np.ones(3) / 3, **simplex).fun, abs=0.02)


@given(seeds)
def test_a_fusion_lies_between_its_inputs_and_is_no_surer_than_the_surest(seed):
    rng = np.random.default_rng(seed)
    means = rng.normal(size=(3, 4, 5))
    stds = np.exp(rng.normal(size=(3, 4, 5)))
    found = intersect(means, stds)
    assert found.mean == pytest.approx(found.mean.clip(means.min(axis=0), means.max(axis=0)))
    assert (found.std >= 0.999 * stds.min(axis=0)).all()
    twice = intersect(means[[0, 0]], stds[[0, 0]])
    assert twice.mean == pytest.approx(means[0]) and twice.std == pytest.approx(stds[0])


def make_residuals(sigmas):
    return pd.DataFrame({"sensor": "s", "sigmas": sigmas}, pd.date_range("2026", periods=len(sigmas), freq="h"))


@given(seeds, st.integers(1, 3000))
def test_white_noise_passes(seed, count):
    assert select_failures(assess_residuals(make_residuals(np.random.default_rng(seed).normal(size=count)))).empty


@pytest.mark.parametrize(("gain", "shift", "failed"), [(3, 0, "small"), (0.7, 1.0, "white")])
def test_scatter_and_bias_fail_from_when_they_begin(gain, shift, failed):
    sigmas = np.random.default_rng(1).normal(size=400)
    sigmas[200:] = gain * sigmas[200:] + shift
    row = assess_residuals(table := make_residuals(sigmas)).iloc[0]
    assert {key for key in ("small", "white") if not row[key]} == {failed}
    assert abs(row["since"] - table.index[200]) < pd.Timedelta(hours=24)


def test_a_pattern_far_below_the_stated_error_passes():
    row = assess_residuals(make_residuals(0.1 * np.sin(np.arange(500) / 30))).iloc[0]
    assert row["whiteness"] < 1e-6 and row["white"]


def test_onset_is_the_start_of_the_worst_stretch():
    assert find_onset(np.array([1, -5, 1, -0.5, 2, -9, 1.0])) == 2


def test_every_method_gets_a_plain_file_of_its_own():
    files = make_file_names(["ukf", "UKF", "../up", "reconciled", "<b>", "///"])
    assert list(files.values()) == ["ukf.csv", "UKF_.csv", "up.csv", "reconciled_.csv", "b.csv", "method.csv"]
