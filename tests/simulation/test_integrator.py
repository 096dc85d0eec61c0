import shutil
import subprocess
import sys
from functools import partial

import casadi as ca
import numpy as np
import pytest

import adm1opt as ao
from adm1opt.simulation import kernel
from adm1opt.simulation.integrator import Integrator
from adm1opt.simulation.rosenbrock import rodas4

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


def test_settling_solves_the_algebraic_equations():
    settled = Integrator(SQUARE).settle(np.array([[1.5, 1.0], [np.nan, 1.0]]), np.zeros((2, 1)))
    assert settled[0] == pytest.approx([1.5, 2.25]) and np.isnan(settled[1]).all()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ADM1OPT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def scaling(factor):
    x = ca.SX.sym("x")
    return ca.Function("scaling", [x], [factor * x])


def test_a_kernel_is_built_once_and_again_when_it_changes(cache, monkeypatch):
    if kernel.compiled(scaling(3)).class_name() != "External":
        pytest.skip("no C compiler")
    assert float(kernel.compiled(scaling(4))(2)) == 8
    monkeypatch.setenv("CC", "no-such-compiler")
    assert kernel.compiled(scaling(3)).class_name() == "External"
    assert len(list(cache.glob("*-*"))) == 2
    assert cache.stat().st_mode & 0o077 == 0


def test_a_damaged_library_is_never_loaded(cache):
    if kernel.compiled(scaling(5)).class_name() != "External":
        pytest.skip("no C compiler")
    (library,) = cache.glob("*-*")
    whole = library.read_bytes()
    library.unlink()
    library.write_bytes(whole[:100])
    assert float(kernel.compiled(scaling(5))(2)) == 10
    assert library.read_bytes() == whole


def test_jobs_that_start_at_once_compile_once(cache, tmp_path, monkeypatch):
    if not shutil.which("cc") or sys.platform == "win32":
        pytest.skip("no C compiler, or no shell")
    counting = tmp_path / "counting"
    counting.write_text(f'#!/bin/sh\necho >> "{tmp_path}/runs"\nsleep 1\nexec cc "$@"\n')
    counting.chmod(0o700)
    monkeypatch.setenv("CC", str(counting))
    code = "import casadi as ca; from adm1opt.simulation.kernel import compiled; x = ca.SX.sym('x')\n"
    code += "f = compiled(ca.Function('f', [x], [7 * x])); print(f.class_name(), f(2))"
    jobs = [subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) for _ in range(3)]
    assert [job.communicate()[0] for job in jobs] == ["External 14\n"] * 3
    assert (tmp_path / "runs").read_text() == "\n"


def test_an_unusable_cache_folder_does_no_harm(cache):
    cache.write_text("a file, not a folder")
    assert float(kernel.compiled(scaling(6))(2)) == 12


@pytest.mark.parametrize("rows", [0, 1, 8, 13])
def test_vector_lanes_give_exactly_the_interpreters_results(rows):
    x, p = ca.SX.sym("x", 2), ca.SX.sym("p")
    branches = ca.if_else(ca.logic_and(x[0] < p, x[1] <= 0), ca.fmax(ca.log(x[0]), p), ca.fmin(ca.fabs(x[1]), ca.inf))
    results = ca.vertcat(branches, ca.exp(x[0]) / (1 + x[1] ** 2), ca.fabs(p) ** -0.25, -2 * p, 1.5, x[0])
    function = ca.Function("mixed", [x, p], [results])
    if kernel.compiled(function).class_name() != "External":
        pytest.skip("no C compiler")
    evaluate, arguments = kernel.batched(function), np.hsplit(np.random.default_rng(rows).normal(size=(rows, 3)), [2])
    assert not isinstance(evaluate, partial), "the scalar code was used"
    assert np.array_equal(evaluate(*arguments), kernel.call(function, *arguments), equal_nan=True)


def test_code_that_cannot_be_widened_runs_row_by_row():
    x, p = ca.SX.sym("x"), ca.SX.sym("p")
    evaluate = kernel.batched(ca.Function("signed", [x, p], [ca.sign(x) * p]))
    assert evaluate(np.array([[-2.0], [3.0]]), np.array([[5.0], [7.0]])).tolist() == [[-5], [7]]
