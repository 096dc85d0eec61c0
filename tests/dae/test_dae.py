from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import adm1opt as ao
from adm1opt.integrate.integrator import Integrator


def outflow(v, ops):
    return ao.Equations({"x": -v["q"] / v["k"]}, {"q": v["q"] - v["k"] * v["x"]}, {"level": v["x"]})


def buffered(v, ops):
    """A weak acid with `x` of a strong base, whose titration curve is flat on both sides of its root."""
    H = ops.exp(-np.log(10) * v["pH"])
    return ao.Equations({"x": 0 * v["x"]}, {"pH": v["x"] + H - 1e-14 / H - 0.1 / (1 + H / 1e-5)})


TANK = ao.Dae(("x",), ("k",), outflow, {"q": 0.0})
SOLVERS = {
    "tank": Integrator(TANK),
    "free": Integrator(ao.Dae(("x",), (), buffered, {"pH": 7.0})),
    "limited": Integrator(ao.Dae(("x",), (), buffered, {"pH": 7.0}, step_limits={"pH": 0.4})),
}


@given(k=st.floats(-1e9, 1e9))
def test_an_algebraic_variable_is_found_however_far_it_is_from_its_guess(k):
    assert SOLVERS["tank"].solve_algebraic(np.array([[10.0, 0.0]]), np.array([[k]]))[0] == pytest.approx([10, 10 * k])


@pytest.mark.parametrize("name", ["free", "limited"])
def test_a_users_own_ph_is_found_from_any_guess(name):
    y = np.array([(base, pH) for base in (0.0, 0.01, 0.05, 0.09, 0.0999, 0.11) for pH in (2.0, 4.0, 7.0, 9.0, 12.0)])
    none = np.zeros((len(y), 0))
    found = SOLVERS[name].solve_algebraic(y, none)
    assert np.abs(SOLVERS[name].rhs(found, none)).max() < 1e-10
    assert found[10:15, 1] == pytest.approx(5.0, abs=1e-3)


def test_a_filter_runs_a_model_whose_flow_is_far_from_its_guess():
    days = np.arange(1, 9) / 4
    model = ao.Model(TANK, ("k",), instruments=(ao.Instrument("y", "level", 0.05),))
    schedule = ao.Schedule.exact(("k",), np.array([0.0, 9.0]), np.array([[20.0]]))
    readings = ao.Readings.of(0, days, days, 10 * np.exp(-days))
    fit = ao.UKF().solve(ao.Problem(model, ao.Gaussian.of([10.0], np.eye(1)), schedule, readings, 0.0, days))
    assert fit["level"].to_numpy() == pytest.approx(10 * np.exp(-days), rel=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"states": ("x", "x")}, "'x' is named twice"),
        ({"inputs": ("k", "q")}, "'q' is named twice"),
        ({"states": "x"}, "states should be a collection"),
        ({"states": ()}, "at least one state"),
        ({"equations": None}, "should be a function"),
        ({"algebraics": ("q",)}, "algebraics should be a dict"),
        ({"algebraics": {"q": np.nan}}, "'q' should be a finite number"),
        ({"floors": {"X": 1.0}}, "unknown variable in floors 'X'; did you mean 'x'"),
        ({"floors": {"x": 0}}, "above 0"),
        ({"step_limits": {"k": 1.0}}, "unknown variable in step_limits 'k'"),
        ({"step_limits": {"q": "1"}}, "above 0"),
        ({"stand_ins": {"q": "x"}}, "unknown state in stand_ins 'q'"),
        ({"stand_ins": {"x": "k"}}, "unknown algebraic variable in stand_ins 'k'"),
        ({"states": ("x", "y"), "stand_ins": {"x": "q", "y": "q"}}, "of its own"),
        ({"positive": {"Level"}}, "in positive 'Level'; did you mean 'level'"),
        ({"states": ("x", "y")}, "no rate for 'y'"),
        ({"algebraics": {"q": 0.0, "z": 0.0}}, "no residual for 'z'"),
        ({"algebraics": {}, "inputs": ("k", "q")}, "unknown variable with a residual 'q'"),
        ({"inputs": ()}, "read 'k'"),
        ({"equations": lambda v, ops: {"x": 0}}, "should return Equations, not dict"),
    ],
)
def test_a_malformed_dae_is_refused(change, message):
    with pytest.raises(ao.InputError, match=message):
        Integrator(replace(TANK, **change))
