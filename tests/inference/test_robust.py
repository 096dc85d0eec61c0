"""Outliers, jumps and learned noise levels, on models so small that the right answer is known."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import adm1opt as ao
from adm1opt.inference.instrument import standardise
from adm1opt.inference.jumps import JumpCandidates
from adm1opt.inference.kalman import SigmaPointFilter
from adm1opt.inference.noise import Event
from adm1opt.inference.robust import is_lost, update_misfit, update_robustly

NOTHING = np.zeros(0, int)


def judge(residuals, shared_std):
    """Return which readings are used, if each has a noise of one and all share an uncertain prediction."""
    count = len(residuals)
    belief = ao.Gaussian(np.array(residuals, float), np.full((count, 1), shared_std))
    return update_robustly(belief, np.arange(count), np.ones(count), np.full(count, 0.003), NOTHING).used.tolist()


def test_a_reading_is_judged_by_the_prediction_and_by_the_other_readings():
    assert judge([3.0], 0.0) == [True] and judge([6.0], 0.0) == [False]
    assert judge([30.0, 30.5, 29.0], 20.0) == [True, True, True]
    assert judge([30.0, 0.5, 29.0], 20.0) == [True, False, True]


def test_an_estimate_is_lost_after_many_outliers_and_not_after_one():
    misfit = np.zeros(1)
    lost = []
    for _ in range(10):
        misfit = update_misfit(misfit, np.zeros(1, int), np.array([1e6]), np.zeros(1, bool))
        lost.append(is_lost(misfit))
    assert not any(lost[:3]) and lost[-1]


@given(st.floats(1e-3, 1e3), st.floats(1.1, 50))
def test_a_relative_error_belongs_to_the_true_value(read, ratio):
    predicted = np.array([[read * ratio], [read / ratio]])
    high, low = standardise(predicted, np.array([read]), np.array([read]), np.zeros(1), np.array([0.1]))[0][:, 0]
    assert high == pytest.approx(np.log(ratio) / 0.1, rel=1e-2) and low == pytest.approx(-high, rel=0.05)


@pytest.mark.parametrize("size", [-0.7, 0.4])
def test_a_candidate_has_the_evidence_of_a_filter_that_knows_its_jump(linear_problem, size, monkeypatch):
    monkeypatch.setattr("adm1opt.inference.noise._SIZE_ERROR", 0.0)
    problem = linear_problem(noise=0.05, drift=0.05)
    model = replace(problem.model, noise_policy=ao.NoisePolicy([ao.Cause("leak", "leak", 1.0, 0.1)]))
    problem = problem.replace(model=model)
    kalman = SigmaPointFilter(model)
    candidates = JumpCandidates.initial(model, 0.0, len(problem.prior.mean) + 1)
    for result in kalman.run(problem):
        candidates = candidates.predict(model, result)
        candidates = candidates.update(
            result.robust.update, candidates.whiten(result.robust.update, result.residual_rows)
        )
        candidates = candidates.select_rows(result.step.find_carried_rows(model.layout))
    period = 12
    event = Event(0, 2, candidates.onsets[period, 0], 4.0, size)
    *_, knowing = kalman.run(problem.replace(learned=replace(model.stated_noise, events=(event,))))
    expected = candidates.score[period, 0] * size - candidates.information[period, 0] * size**2 / 2
    assert abs(expected) > 1 and knowing.state.evidence - result.state.evidence == pytest.approx(expected, rel=1e-3)


def _tank(v, ops):
    return ao.Equations({"level": v["inflow"] - v["level"]}, {}, {"level": v["level"]})


TANK = ao.Dae(("level",), ("inflow",), _tank)
DAYS = np.arange(1, 241) / 8


def estimate_tank(inflow, change=lambda readings: readings, seed=1, noise=0.05, estimator=ao.UKF):
    """Estimate a tank with two gauges, whose `inflow` has a value in each step. A burst or a gauge may be at fault."""
    level = [1.0]
    for flow in inflow:
        level.append(flow + (level[-1] - flow) * np.exp(-1 / 8))
    read = change(np.random.default_rng(seed).normal(level[1:], noise, (2, len(DAYS))))
    parameters = (
        ao.Parameter("inflow", 1.0, 0.1, 0.01, positive=False),
        ao.Parameter("a.offset", 0, 0.01, 1e-3, False),
    )
    causes = (ao.Cause("inflow", "burst", 1.0, 0.01), ao.Cause("a.offset", "gauge", 1.0, 0.01, subject="a"))
    policy = ao.NoisePolicy(causes, outliers=0.003, adaptive=True)
    instruments = tuple(ao.Instrument(name, "level", 0.05) for name in "ab")
    model = ao.Model(TANK, (), parameters, instruments, noise_policy=policy)
    prior = ao.Gaussian(np.array([1.0, 1.0, 0.0]), np.diag([0.1, 0.1, 0.01]))
    readings = ao.Readings.merge(*(ao.Readings.of(j, DAYS, DAYS, values) for j, values in enumerate(read)))
    schedule = ao.Schedule.exact((), np.array([0.0, 30.0]), np.zeros((1, 0)))
    fit = estimator().solve(ao.Problem(model, prior, schedule, readings, 0.0, DAYS))
    return fit, np.abs(fit["level"] - level[1:]) / fit.std["level"]


@pytest.mark.parametrize("estimator", [ao.UKF, ao.UKFSmoother, ao.Collocation])
@pytest.mark.parametrize("cause", ["burst", "gauge"])
def test_two_gauges_that_jump_are_news_and_one_is_at_fault(cause, estimator):
    late = DAYS > 20
    burst = cause == "burst"
    fit, sigmas = estimate_tank(
        1 + 2 * late * burst, lambda read: read + np.outer([not burst, 0], late), estimator=estimator
    )
    (found,) = fit.upsets.query("probability > 0.5").itertuples()
    assert (found.cause, found.Index) == (cause, pytest.approx(20, abs=0.3)) and found.probability > 0.99
    assert fit["upset"].iloc[-1] == cause and (sigmas < 2).mean() > 0.85 and len(fit.set_aside) <= 1


@pytest.mark.parametrize("estimator", [ao.UKF, ao.UKFSmoother])
def test_a_spike_is_set_aside_and_leaves_no_upset(estimator):
    fit, sigmas = estimate_tank(np.ones(240), lambda read: read + np.outer([3, 0], DAYS == 15), estimator=estimator)
    assert fit.set_aside.index.tolist() == [15] and fit.upsets.query("probability > 0.5").empty and sigmas.max() < 4


def test_a_trusted_reading_can_be_an_outlier_only_if_another_of_its_output_contradicts_it(linear_problem):
    model = replace(linear_problem().model, noise_policy=ao.NoisePolicy((), 0.003, ["spot", "mean", "again"]))
    for again, expected in ((3.5, [0, 0, 0]), (6.0, [0.003, 0, 0.003])):
        readings = ao.Readings.merge(*(ao.Readings.of(j, [1.0], [1.0], [v]) for j, v in enumerate([3.0, 9.0, again])))
        assert model.get_outlier_chances(readings).tolist() == expected


@pytest.mark.parametrize(("noise", "factor"), [(0.02, 1), (0.05, 1), (0.15, 3)])
def test_the_noise_of_a_sensor_is_learned_but_never_below_what_is_stated(noise, factor):
    fit, sigmas = estimate_tank(np.ones(240), noise=noise)
    assert fit.problem.noise.factors == pytest.approx([factor] * 2, rel=0.2) and (sigmas < 2).mean() > 0.85


def test_the_drift_of_a_cause_is_learned():
    walk = np.cumsum(np.random.default_rng(1).normal(0, 0.1 / 8**0.5, 240))
    fit, sigmas = estimate_tank(1 + walk)
    assert 0.05 < fit.problem.noise.process_std[1] < 0.2 and (sigmas < 2).mean() > 0.8


@pytest.mark.parametrize(
    ("make", "word"),
    [
        (lambda: ao.NoisePolicy(outliers=0.9), "outliers"),
        (lambda: ao.NoisePolicy(["leak"]), "causes"),
        (lambda: ao.Cause("k", "poison", size=0, rate=1), "size"),
        (lambda: ao.Cause("k", "poison", size=1, rate=-1), "rate"),
        (lambda: ao.Cause("k", "poison", size=1, rate=1, level_std=0), "level_std"),
        (lambda: ao.Parameter("k", 1.0, 0.1, least=0.5), "least"),
    ],
)
def test_a_bad_setting_of_the_noise_is_refused(make, word):
    with pytest.raises(ao.InputError, match=word):
        make()
