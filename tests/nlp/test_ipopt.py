"""The built-in IPOPT and the executables, and the derivatives that the built-in one gets."""

import sys

import numpy as np
import pyomo.environ as pyo
import pytest
from pyomo.core.expr.calculus.derivatives import differentiate
from threadpoolctl import threadpool_info

import adm1opt as ao
from adm1opt.nlp.ipopt import BuiltInSolver, ExecutableSolver, read_profile
from adm1opt.nlp.program import Program, update_substituted
from adm1opt.runtime import single_threaded


def hock_schittkowski_71():
    m = pyo.ConcreteModel()
    x = m.x = pyo.Var(range(4), bounds=(1, 5), initialize=dict(enumerate([1, 5, 5, 1])))
    m.floor = pyo.Param(initialize=25, mutable=True)
    m.cost = pyo.Objective(expr=x[0] * x[3] * (x[0] + x[1] + x[2]) + x[2])
    m.product = pyo.Constraint(expr=pyo.prod(x.values()) / m.floor >= 1)
    m.sphere = pyo.Constraint(expr=sum(v**2 for v in x.values()) == 40)
    return m


@pytest.fixture(params=[None, "pounce", "ipopt"])
def solver(request, monkeypatch):
    # The executable's OpenMP threads wait for each other on a busy machine, which makes a small solve take seconds.
    monkeypatch.setenv("OMP_NUM_THREADS", "1")

    def make(model):
        try:
            return ExecutableSolver(model, request.param) if request.param else BuiltInSolver(model)
        except ao.InputError:
            pytest.skip(f"{request.param} is not installed")

    return make


def test_the_published_optimum(solver):
    m = hock_schittkowski_71()
    outcome = solver(m).solve(read_profile("rescue"))
    assert outcome.converged and outcome.iterations > 0
    assert [v.value for v in m.x.values()] == pytest.approx([1, 4.743, 3.82115, 1.379408], abs=1e-4)


@pytest.mark.parametrize("name", ["warm", "shifted"])
def test_every_solver_takes_every_profile(solver, name):
    assert solver(hock_schittkowski_71()).solve(read_profile(name)).converged


def test_ipopts_own_blas_is_held_to_one_thread():
    BuiltInSolver(hock_schittkowski_71()).solve(read_profile("warm"))
    with single_threaded():
        threads = [pool["num_threads"] for pool in threadpool_info() if "casadi" in pool["filepath"]]
    assert threads == [1] or sys.platform != "linux"


def test_a_failed_solve_leaves_the_model_alone(solver):
    m = hock_schittkowski_71()
    m.floor = 1000
    assert not solver(m).solve(read_profile("rescue")).converged
    assert [v.value for v in m.x.values()] == [1, 5, 5, 1]


def test_parameters_bounds_and_fixing_need_no_rebuild():
    m = hock_schittkowski_71()
    solver = BuiltInSolver(m)
    m.floor = 40
    m.x[1].fix(4.0)
    m.x[0].setlb(1.5)
    assert solver.solve(read_profile("rescue")).converged
    assert m.x[1].value == 4 and m.x[0].value == pytest.approx(1.5, abs=1e-5)
    assert pyo.value(pyo.prod(m.x.values())) >= 40 - 1e-4


def test_maximising_with_a_substituted_variable():
    m = pyo.ConcreteModel()
    m.a, m.b = pyo.Var(initialize=0), pyo.Var()
    m.b_from_a = pyo.Constraint(expr=m.b == pyo.exp(m.a))
    m.gain = pyo.Objective(expr=3 * m.a - m.b, sense=pyo.maximize)
    assert BuiltInSolver(m, [m.b_from_a]).solve(read_profile("warm")).converged
    update_substituted([m.b_from_a])
    assert m.b.value == pytest.approx(3, abs=1e-5)
    m.b.setub(2)  # a bounded variable cannot be substituted
    assert BuiltInSolver(m, [m.b_from_a]).solve(read_profile("rescue")).converged
    assert m.a.value == pytest.approx(np.log(2), abs=1e-5)


def test_derivatives_match_pyomos_own():
    m, rng = pyo.ConcreteModel(), np.random.default_rng(0)
    x = m.x = pyo.Var(range(6), initialize=dict(enumerate(rng.uniform(0.2, 0.9, 6))))
    m.p = pyo.Param(initialize=1.5, mutable=True)
    m.shared = pyo.Expression(range(5), rule=lambda m, i: pyo.exp(x[i] * x[i + 1]) / (i + 2.5))
    m.rows = pyo.Constraint(
        range(5), rule=lambda m, i: m.shared[i] ** m.p - pyo.log(m.shared[i] + x[0]) * pyo.sqrt(x[5 - i]) <= 9
    )
    m.cost = pyo.Objective(expr=sum(pyo.sin(x[i] - i * x[0]) ** 2 for i in range(6)) - x[1] / x[2] + 4)
    program = Program(m)
    variables, weights = program.variables, rng.normal(size=5)
    point = [v.value for v in variables], [pyo.value(p) for p in program.parameters]

    def gradient(expression):
        return differentiate(expression, wrt_list=variables, mode="reverse_symbolic")

    lagrangian = 0.7 * m.cost.expr + sum(w * row.body for w, row in zip(weights, program.constraints, strict=True))
    hessian = [[pyo.value(entry) for entry in gradient(slope)] for slope in gradient(lagrangian)]
    jacobian = [[pyo.value(entry) for entry in gradient(row.body)] for row in program.constraints]
    assert program.functions["hess_lag"](*point, 0.7, weights).full() == pytest.approx(np.triu(hessian))
    assert program.functions["jac_g"](*point)[1].full() == pytest.approx(np.array(jacobian))
    assert float(program.functions["grad_f"](*point)[0]) == pytest.approx(m.cost())


def test_branches_and_kinks_evaluate_as_in_pyomo():
    m = pyo.ConcreteModel()
    x = m.x = pyo.Var(range(2), initialize={0: -2.0, 1: 3.0})
    m.cost = pyo.Objective(expr=abs(x[0]) * pyo.Expr_if(x[0] <= x[1], x[1], 7) + pyo.Expr_if(x[0] == 1, 100, -x[0]))
    program = Program(m)
    assert float(program.functions["nlp"]([v.value for v in program.variables], program.parameters)[0]) == 8


def test_what_cannot_be_solved_is_named():
    m = hock_schittkowski_71()
    m.outside = pyo.ExternalFunction(lambda a: a)
    m.extra = pyo.Constraint(expr=m.outside(m.x[0]) <= 3)
    with pytest.raises(ao.InputError, match="ExternalFunction"):
        BuiltInSolver(m)
    with pytest.raises(ao.InputError, match="no-such-solver"):
        ExecutableSolver(m, "no-such-solver")


def test_a_mistyped_option_is_named():
    with pytest.raises(ao.InputError, match="max_itr"):
        BuiltInSolver(hock_schittkowski_71()).solve({"max_itr": 3})


def test_an_integer_variable_is_refused():
    m = hock_schittkowski_71()
    m.x[2].domain = pyo.Integers
    with pytest.raises(ao.InputError, match=r"x\[2\]"):
        BuiltInSolver(m)
