import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import adm1opt as ao
from adm1opt.inference.mesh import InputErrors, Mesh


def hourly(values, record=None):
    values = np.array(values, dtype=float)[:, None]
    record = np.arange(len(values)) if record is None else record
    return ao.Schedule(("u",), np.arange(len(values) + 1) / 24, values, np.full(values.shape, 0.1), record[:, None])


def test_noise_does_not_break_elements_but_a_pulse_does():
    feed = np.random.default_rng(0).normal(1, 0.05, 240)
    assert len(Mesh.from_schedule(hourly(feed), 0.5)) < 30
    feed[101] += 24
    hours = np.round(Mesh.from_schedule(hourly(feed), 0.5).edges * 24)
    assert {101, 102, 103} <= set(hours)
    assert np.diff(hours).max() == 12


@settings(max_examples=30)
@given(seed=st.integers(0, 10**6))
def test_means_are_exact_for_quadratics(seed):
    rng = np.random.default_rng(seed)
    mesh = Mesh.from_schedule(hourly(rng.choice([0, 1, 1, 1, 1, 9], 72)), rng.uniform(0.05, 1))
    start, end = np.sort(rng.choice(mesh.grid, (2, 20)), axis=0)
    expected = (start**2 + start * end + end**2) / 3
    assert mesh.weigh_periods(start, end) @ mesh.nodes**2 == pytest.approx(expected, abs=1e-7)


def test_errors_pool_within_an_element_and_last_across_elements():
    mesh = Mesh(np.arange(49) / 24, np.arange(0, 49, 4))
    each_hour = InputErrors.from_schedule(hourly(np.full(48, 2)), 0, mesh, first_std=1)
    assert each_hour.std == pytest.approx([1, 0.1 / 3**0.5, *[0.1 / 2] * 11])  # the first value is a group of its own
    each_day = InputErrors.from_schedule(hourly(np.full(48, 2), np.arange(48) // 24), 0, mesh, first_std=1)
    assert each_day.std == pytest.approx([1, *[0] * 6, 0.1, *[0] * 5])
    assert each_day.parts == pytest.approx({(k, 7 * (k // 6)): 2 for k in range(12)})
