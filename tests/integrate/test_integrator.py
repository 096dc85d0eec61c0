"""The integrator on a DAE whose solution is known."""

import casadi as ca
import numpy as np
import pytest

import adm1opt as ao
from adm1opt.integrate.integrator import Integrator
from adm1opt.integrate.rosenbrock import rodas4

# x' = u·x², through an algebraic variable: x = 1/(1/x0 − u·t).
SQUARE = ao.Dae(
    ("x",), ("u",), lambda v, ops: ao.Equations({"x": v["u"] * v["z"]}, {"z": v["z"] - v["x"] ** 2}), {"z": 1.0}
)


def run(solver, u, widths, rtol=1e-8):
    u = np.array(u, dtype=float)
    return solver.integrate(np.ones((len(u), 2)), u[..., None], np.array(widths), rtol)[..., 0]


def test_the_step_is_of_fourth_order_on_a_dae():
    y, h = ca.SX.sym("y", 2), ca.SX.sym("h")
    step = ca.Function(
        "step", [y, h], [rodas4(lambda p: ca.vertcat(-p[1], ca.exp(p[1]) - ca.exp(p[0] ** 2)), y, h, 1)[0]]
    )
    errors = [abs(float(step.fold(n)([1, 1], 1 / n)[0]) - 0.5) for n in (16, 32, 64)]
    assert np.log2(np.divide(errors[:-1], errors[1:])) == pytest.approx([4, 4], abs=0.4)


@pytest.mark.parametrize("rtol", [1e-3, 1e-6, 1e-9])
def test_the_error_follows_the_tolerance(rtol):
    assert run(Integrator(SQUARE), [[0.9, -5]], [1, 2], rtol)[0] == pytest.approx([10, 1 / 10.1], rel=10 * rtol)


def test_a_member_that_blows_up_fails_alone():
    ends = run(Integrator(SQUARE), [[0.5, 2, -1], [-1, -1, -1]], [1, 1, 1])
    assert ends[0, 0] == pytest.approx(2) and np.isnan(ends[0, 1:]).all()
    assert ends[1] == pytest.approx([1 / 2, 1 / 3, 1 / 4])


def test_a_lone_run_equals_the_same_run_in_a_batch():
    u, widths = np.random.default_rng(0).uniform(-3, 0.1, (2, 500)), np.full(500, 0.1)
    solver = Integrator(SQUARE)
    assert (run(solver, u[:1], widths) == run(solver, u, widths)[:1]).all()


def test_the_algebraic_equations_are_solved_row_by_row():
    solved = Integrator(SQUARE).solve_algebraic(np.array([[1.5, 1.0], [np.nan, 1.0]]), np.zeros((2, 1)))
    assert solved[0] == pytest.approx([1.5, 2.25]) and np.isnan(solved[1]).all()
