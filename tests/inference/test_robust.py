"""The innovation gate, the median filter and adaptive noise, each on its own."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import adm1opt as ao
from adm1opt.inference.adaptive_noise import InnovationMonitor
from adm1opt.inference.robust import InnovationGate, find_outliers

SENSOR = np.zeros(1, dtype=int)


def pass_through_gate(sigmas, known=0, robust=False):
    """Return whether each of one sensor's hourly innovations is rejected, and the factor on its noise."""
    gate = InnovationGate.initial(ao.Readings.of(0, *np.zeros((3, known))), sensors=1)
    found = []
    for hour, value in enumerate(sigmas):
        gate, rejected, factor = gate.update(hour / 24, SENSOR, np.array([value], float), robust)
        found.append((rejected.item(), factor.item()))
    return [list(column) for column in zip(*found, strict=True)]


def test_the_gate_rejects_two_in_a_row_and_then_believes_the_sensor():
    rejected, _ = pass_through_gate([0, 9, -9, 9, 9, 0, 9, 6.9], known=20)
    assert rejected == [False, True, True, False, False, False, True, False]


def test_the_gate_rejects_nothing_of_a_sensor_with_few_readings_unless_it_is_robust():
    assert pass_through_gate([0, 0, 0, 50, 50])[0] == [False] * 5
    assert pass_through_gate([0, 0, 0, 50, 50], robust=True)[0] == [False, False, False, True, False]


def test_the_robust_factor_begins_at_the_knee():
    assert pass_through_gate([3, 4, 6], known=20, robust=True)[1] == [1, 1, 2.25]
    assert pass_through_gate([3, 4, 6], known=20)[1] == [1, 1, 1]


@given(seed=st.integers(0, 10**6), place=st.integers(0, 59))
def test_the_median_filter_finds_a_spike_but_not_a_step(linear_problem, seed, place):
    days = np.arange(60.0)
    values = np.random.default_rng(seed).normal(0, 0.1, 60) + 5 * (days >= 30)
    model = linear_problem().model
    assert not find_outliers(model, ao.Readings.of(0, days, days, values)).any()
    values[place] += 50
    found = np.flatnonzero(find_outliers(model, ao.Readings.of(0, days, days, values)))
    assert place in found and np.abs(found - place).max() <= 2  # Beside the step, a spike moves its neighbours' median.


def monitor_innovations(sigmas, levels=3):
    """Return a monitor after each of one sensor's daily innovations."""
    monitors = [InnovationMonitor.initial(1, 0.0)]
    for day, value in enumerate(sigmas, 1):
        monitors.append(monitors[-1].update(day, SENSOR, np.array([value]), levels)[0])
    return monitors[1:]


def test_honest_innovations_change_nothing():
    monitors = monitor_innovations(np.random.default_rng(0).normal(size=500))
    assert {(monitor.level, monitor.lost) for monitor in monitors} == {(0, False)}
    assert np.mean([monitor.inflation.item() == 1 for monitor in monitors]) > 0.95


def test_a_bias_raises_the_process_noise_until_it_has_been_gone_for_twenty_days():
    levels = [monitor.level for monitor in monitor_innovations([2.0] * 9 + [0.0] * 25)]
    assert levels == [0] * 8 + [1] * 21 + [0] * 5


def test_scatter_inflates_the_bands_by_its_own_size_and_too_much_of_it_is_lost():
    signs = (-1) ** np.arange(300)
    assert monitor_innovations(3.0 * signs)[-1].inflation.item() == pytest.approx(3, rel=0.01)
    assert [monitor_innovations(size * signs)[-1].lost for size in (4.9, 5.1)] == [False, True]


@pytest.mark.parametrize(
    ("evidences", "tried", "chosen"),
    [
        ([0, 2.9, 99], [1, 8], 1),
        ([0, 3.1, 6.0], [1, 8, 64], 8),
        ([None, 0, 9], [8, 64], 64),
        ([0, None, 7], [1, 64], 64),
    ],
)
def test_a_larger_scale_must_pay_for_itself(evidences, tried, chosen):
    def run(scale, penalty):
        if (evidence := evidences[(1, 8, 64).index(scale)]) is None:
            raise ao.SolverError
        return SimpleNamespace(scale=scale, evidence=evidence - penalty)

    results = ao.NoisePolicy((1, 8, 64), adaptive=True).try_scales(run)
    assert [result.scale for result in results] == tried
    assert max(results, key=lambda result: result.evidence).scale == chosen


@pytest.mark.parametrize(
    "settings", [{"scales": (1, 8)}, {"scales": ()}, {"scales": (8, 1), "adaptive": True}, {"scales": 0}]
)
def test_a_bad_noise_policy_is_refused(settings):
    with pytest.raises(ao.InputError, match="scales"):
        ao.NoisePolicy(**settings)
