"""The built-in IPOPT as a Pyomo solver: suffixes, scaling, warm starts and failures."""

import shutil

import pyomo.environ as pyo
import pytest

import adm1opt as ao


@pytest.fixture
def solver():
    return pyo.SolverFactory(ao.Ipopt.name)


def make_model(sense=1):
    """Return a model at whose optimum the sum, a lower bound and an upper bound are active."""
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(4), bounds=(0, 2), initialize=1)
    m.total = pyo.Param(initialize=3, mutable=True)
    m.sum = pyo.Constraint(expr=sum(m.x.values()) <= m.total)
    m.tie = pyo.Constraint(expr=m.x[2] * m.x[3] == 0.2)
    m.cost = pyo.Objective(expr=sense * sum((m.x[i] - a) ** 2 for i, a in enumerate((-1, 5, 2, 1))), sense=sense)
    m.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT_EXPORT)
    m.ipopt_zL_out, m.ipopt_zU_out = pyo.Suffix(direction=pyo.Suffix.IMPORT), pyo.Suffix(direction=pyo.Suffix.IMPORT)
    return m


def read_solution(m):
    return [
        *m.x.extract_values().values(),
        m.dual[m.sum],
        m.dual[m.tie],
        m.ipopt_zL_out[m.x[0]],
        m.ipopt_zU_out[m.x[1]],
    ]


@pytest.mark.parametrize("sense", [1, -1])
def test_a_dual_is_the_objectives_slope(solver, sense):
    m = make_model(sense)
    pyo.assert_optimal_termination(solver.solve(m))
    cost, dual = m.cost(), m.dual[m.sum]
    m.total = 3.0001
    solver.solve(m)
    assert dual == pytest.approx((m.cost() - cost) / 1e-4, rel=1e-2) and abs(dual) > 0.1


@pytest.mark.skipif(not shutil.which("ipopt"), reason="ipopt is not installed")
@pytest.mark.parametrize("sense", [1, -1])
def test_suffixes_are_the_executables(solver, sense):
    ours, theirs = make_model(sense), make_model(sense)
    solver.solve(ours)
    pyo.SolverFactory("ipopt").solve(theirs)
    assert read_solution(ours) == pytest.approx(read_solution(theirs), abs=1e-5)


def test_scaling_changes_no_answer(solver):
    plain, scaled = make_model(), make_model()
    scaled.scaling_factor = pyo.Suffix(direction=pyo.Suffix.EXPORT)
    for item, factor in ((scaled.x, 30), (scaled.x[2], 0.1), (scaled.tie, 7), (scaled.cost, 50)):
        scaled.scaling_factor[item] = factor
    solver.solve(plain)
    solver.solve(scaled, options={"nlp_scaling_method": "user-scaling"})
    assert read_solution(scaled) == pytest.approx(read_solution(plain), abs=1e-5)
    scaled.scaling_factor[scaled.tie] = 0
    with pytest.raises(ao.InputError, match="tie"):
        solver.solve(scaled)


def test_scaling_lets_a_tiny_equation_count(solver):
    m = pyo.ConcreteModel()
    m.part = pyo.Block()
    m.part.x = pyo.Var(initialize=5e-7)
    m.part.root = pyo.Constraint(expr=m.part.x**2 == 4e-14)
    m.part.scaling_factor = pyo.Suffix(direction=pyo.Suffix.EXPORT)
    m.part.scaling_factor[m.part.x], m.part.scaling_factor[m.part.root] = 1e7, 1e14
    solver.solve(m)
    assert m.part.x.value == pytest.approx(2e-7, rel=1e-6, abs=0)


def test_a_warm_start_takes_fewer_iterations(solver):
    m = make_model()
    cold = solver.solve(m).solver.iterations
    for side in "LU":
        m.add_component(f"ipopt_z{side}_in", pyo.Suffix(direction=pyo.Suffix.EXPORT))
        m.component(f"ipopt_z{side}_in").update(m.component(f"ipopt_z{side}_out"))
    solver.options.warm_start_init_point, solver.options["mu_init"] = "yes", 1e-9
    pushes = {"warm_start_bound_push": 1e-10, "warm_start_mult_bound_push": 1e-10, "warm_start_slack_bound_push": 1e-10}
    assert solver.solve(m, options=pushes).solver.iterations <= 2 < cold


def test_a_square_block_with_fixed_variables_and_units(solver):
    m = pyo.ConcreteModel()
    m.off, m.part = pyo.Var(initialize=0, bounds=(0, 1)), pyo.Block()
    m.off.fix()
    m.part.y = pyo.Var(units=pyo.units.m)
    m.part.row = pyo.Constraint(expr=m.part.y == (2 + pyo.sqrt(m.off)) * pyo.units.m)
    m.part.idle = pyo.Constraint(expr=m.off == 0)
    assert pyo.check_optimal_termination(solver.solve(m.part)) and m.part.y.value == pytest.approx(2)
    m.off.fix(0.5)
    assert "part.idle cannot be met" in solver.solve(m).solver.message
    m.off.fix(3, skip_validation=True)
    assert "off is fixed outside" in solver.solve(m).solver.message


def test_a_failure_is_reported_and_changes_nothing(solver, caplog):
    m = make_model()
    assert solver.solve(m, options={"max_iter": 1}).solver.termination_condition == "maxIterations"
    m.total = 0.1
    assert solver.solve(m).solver.termination_condition == "infeasible"
    assert [v.value for v in m.x.values()] == [1] * 4 and "unchanged" in caplog.text


def test_loading_later_and_printing(solver, capfd):
    m = make_model()
    results = solver.solve(m, load_solutions=False, tee=True)
    assert m.x[1].value == 1 and "Optimal Solution Found" in capfd.readouterr().out
    m.solutions.load_from(results)
    assert m.x[1].value == pytest.approx(2)


def test_what_ipopt_would_ignore_is_refused(solver):
    m = make_model()
    m.choice = pyo.SOSConstraint(var=m.x, sos=1)
    with pytest.raises(ao.InputError, match="active SOSConstraint choice"):
        solver.solve(m)


def test_what_an_nl_file_would_simplify_away_or_nest_deeply_is_solved(solver):
    m = pyo.ConcreteModel()
    m.x, m.off, m.p = pyo.Var(initialize=0), pyo.Var(initialize=0), pyo.Param(initialize=1, mutable=True)
    m.off.fix()
    m.chain = pyo.Expression(range(1500))
    for i in m.chain:
        m.chain[i] = pyo.sin(m.chain[i - 1]) if i else m.x
    m.cost = pyo.Objective(
        expr=m.x**2 - m.x**m.p + (m.x * m.off) ** 0.6 + m.off * pyo.log(m.off) + 1e-9 * m.chain[1499]
    )
    assert pyo.check_optimal_termination(solver.solve(m, options={"max_iter": "50"})) and m.x() == pytest.approx(0.5)
    with pytest.raises(ao.InputError, match="abstract"):
        solver.solve(pyo.AbstractModel())
