"""The built-in IPOPT as a solver in Pyomo's `SolverFactory`."""

import logging
import time
from collections.abc import Mapping
from typing import Any, Self

import casadi as ca
import numpy as np
import pyomo.environ as pyo
from pyomo.common.collections import Bunch, ComponentMap
from pyomo.core.base.PyomoModel import ModelSolutions
from pyomo.core.base.suffix import SuffixFinder, active_export_suffix_generator, active_import_suffix_generator
from pyomo.core.expr.symbol_map import SymbolMap
from pyomo.opt import Solution, SolutionStatus, SolverResults, SolverStatus, TerminationCondition

from adm1opt.core.dae import Array
from adm1opt.errors import InputError
from adm1opt.nlp.ipopt import Options, Outcome, arguments, ipopt, profile, run
from adm1opt.nlp.program import Program
from adm1opt.runtime import focused

NAME = "adm1opt.ipopt"
_HELD = 1e-8  # how closely what no variable can change must meet its bounds
_INFEASIBLE = "infeasible problem detected"
_ENDINGS = {
    _INFEASIBLE: TerminationCondition.infeasible,
    "diverging iterates": TerminationCondition.unbounded,
    "maximum iterations exceeded": TerminationCondition.maxIterations,
    "maximum walltime exceeded": TerminationCondition.maxTimeLimit,
    "maximum cputime exceeded": TerminationCondition.maxTimeLimit,
}
_log = logging.getLogger("adm1opt")


@pyo.SolverFactory.register(NAME, doc="IPOPT in this process, from the casadi wheel")
class Ipopt:
    """Solves a Pyomo model or block as `SolverFactory("ipopt")` does, but a failed solve leaves the model alone.

    It fills the suffixes `dual`, `ipopt_zL_out` and `ipopt_zU_out`, and reads `scaling_factor`, `dual`, `ipopt_zL_in`
    and `ipopt_zU_in`.
    """

    name = NAME

    def __init__(self, options: Options | None = None) -> None:
        self.options = Bunch(**(options or {}))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def available(self, exception_flag: bool = False) -> bool:
        return bool(ca.has_nlpsol("ipopt"))

    def license_is_valid(self) -> bool:
        return True

    def solve(
        self,
        model: Any,
        *,
        tee: bool = False,
        options: Options | None = None,
        timelimit: float | None = None,
        logfile: str | None = None,
        load_solutions: bool = True,
        symbolic_solver_labels: bool = False,
        keepfiles: bool = False,
    ) -> Any:
        """The last two arguments are those of solvers that write files, and change nothing."""
        started = time.perf_counter()
        chosen = {**profile("general"), "print_level": 5 * tee, **self.options, **(options or {})}
        chosen = {name: _as_typed(own) for name, own in chosen.items()}
        chosen |= {} if timelimit is None else {"max_wall_time": float(timelimit)}
        chosen |= {} if logfile is None else {"output_file": str(logfile), "file_print_level": 5}
        if chosen.get("nlp_scaling_method") == "user-scaling":
            chosen["nlp_scaling_method"] = "none"  # the factors are applied here, in any case
        with focused():
            program = Program(model, frozen=True)
            outcome, solution = _solved(model, program, chosen, started)
            results = _results(model, program, outcome, solution)
            if not outcome.converged:
                _log.warning(f"IPOPT found no solution of {model.name} ({outcome.status}), so its values are unchanged")
            elif load_solutions:
                getattr(model, "solutions", ModelSolutions(model)).load_from(results)
        return results


def _as_typed(option: Any) -> Any:
    """An executable takes every option as text."""
    try:
        return float(option) if isinstance(option, str) else option
    except ValueError:
        return option


def _solved(model: Any, program: Program, options: Options, started: float) -> tuple[Outcome, dict[str, Array]]:
    """The solution is `x` with its multipliers, in the model's units and with CasADi's signs."""
    given = {name: np.array(values, dtype=float) for name, values in arguments(program).items()}
    if broken := _broken(program, given):
        return Outcome(False, f"{_INFEASIBLE}: {broken}", 0, time.perf_counter() - started), {}
    if not program.variables:
        nothing = {"x": np.zeros(0), "lam_x": np.zeros(0), "lam_g": np.zeros(len(program.constraints))}
        return Outcome(True, "solve succeeded", 0, time.perf_counter() - started), nothing

    x, g, (f,) = _factors(model, program)
    exported = dict(active_export_suffix_generator(model))
    lower, upper, duals = (
        -program.sense * np.array([exported.get(name, ComponentMap()).get(item, 0.0) for item in items])
        for name, items in (
            ("ipopt_zL_in", program.variables),
            ("ipopt_zU_in", program.variables),
            ("dual", program.constraints),
        )
    )
    given |= {"lam_x0": lower + upper, "lam_g0": duals}
    sizes = {"x0": x, "lbx": x, "ubx": x, "lbg": g, "ubg": g, "lam_x0": f / x, "lam_g0": f / g}
    solver = ipopt(_scaled(program.functions, x, g, f), options)
    outcome, found = run(solver, {name: own * sizes.get(name, 1.0) for name, own in given.items()}, started)
    solution = {name: found[name].full().ravel() / sizes[f"{name}0"] for name in ("x", "lam_x", "lam_g")}
    return outcome, solution | {"x": solution["x"].clip(given["lbx"], given["ubx"])}


def _broken(program: Program, given: dict[str, Array]) -> str | None:
    """What no solver could put right. Constraints without a free variable are opened: IPOPT would count them."""
    for v in program.fixed:
        if (v.has_lb() and v.value < v.lb - _HELD) or (v.has_ub() and v.value > v.ub + _HELD):
            return f"{v.name} is fixed outside its bounds"
    idle = np.ones(len(program.constraints), bool)
    idle[program.functions["jac_g"].sparsity_out(1).row()] = False
    held = given["lbg"] <= given["ubg"]
    if idle.any():
        level = program.functions["nlp"](given["x0"], given["p"])[1].full().ravel()
        slack = _HELD * (1 + np.abs(level))
        held &= ~idle | ((level >= given["lbg"] - slack) & (level <= given["ubg"] + slack))
        given["lbg"][idle], given["ubg"][idle] = -np.inf, np.inf
    pairs = zip((*program.constraints, *program.variables), (*held, *(given["lbx"] <= given["ubx"])), strict=True)
    return next((f"{item.name} cannot be met" for item, fine in pairs if not fine), None)


def _factors(model: Any, program: Program) -> list[Array]:
    """The scaling factors of the variables, the constraints and the objective."""
    groups = program.variables, program.constraints, [program.objective]
    if not any(own.local_name == "scaling_factor" for own in model.component_objects(pyo.Suffix, active=True)):
        return [np.ones(len(group)) for group in groups]
    finder = SuffixFinder("scaling_factor", 1.0, model)
    factors = [np.array([1.0 if item is None else finder.find(item) for item in group], float) for group in groups]
    for group, own in zip(groups, factors, strict=True):
        for i in np.flatnonzero(~((own > 0) & (own < np.inf))):
            raise InputError(f"the scaling factor of {group[i].name} should be above 0, not {own[i]}")
    return factors


def _scaled(functions: Mapping[str, ca.Function], x: Array, g: Array, f: float) -> Mapping[str, ca.Function]:
    """The program in which variables, constraints and objective are multiplied by these factors."""
    if (np.concatenate([x, g, [f]]) == 1).all():
        return functions
    z, p = ca.MX.sym("x", len(x)), ca.MX.sym("p", functions["nlp"].numel_in(1))
    lam_f, lam_g = ca.MX.sym("lam_f"), ca.MX.sym("lam_g", len(g))
    back, rows = ca.diag(ca.DM(1 / x)), ca.diag(ca.DM(g))
    at = back @ z, p
    (cost, body), (level, gradient), (held, jacobian) = (functions[name](*at) for name in ("nlp", "grad_f", "jac_g"))
    hessian = functions["hess_lag"](*at, f * lam_f, rows @ lam_g)
    return {
        "nlp": ca.Function("nlp", [z, p], [f * cost, rows @ body], ["x", "p"], ["f", "g"]),
        "grad_f": ca.Function("grad_f", [z, p], [f * level, f * back @ gradient]),
        "jac_g": ca.Function("jac_g", [z, p], [rows @ held, rows @ jacobian @ back]),
        "hess_lag": ca.Function("hess_lag", [z, p, lam_f, lam_g], [back @ hessian @ back]),
    }


def _results(model: Any, program: Program, outcome: Outcome, found: Mapping[str, Array]) -> Any:
    results = SolverResults()
    told = {"name": NAME, "message": outcome.status, "time": outcome.seconds, "iterations": outcome.iterations}
    ending = _ENDINGS.get(outcome.status.partition(":")[0], TerminationCondition.solverFailure)
    told["termination_condition"] = TerminationCondition.optimal if outcome.converged else ending
    told["status"] = SolverStatus.ok if outcome.converged else SolverStatus.warning
    for key, value in told.items():
        setattr(results.solver, key, value)
    results.problem.number_of_variables = len(program.variables)
    results.problem.number_of_constraints = len(program.constraints)
    if not outcome.converged:
        return results

    solution, symbols, wanted = Solution(), SymbolMap(), dict(active_import_suffix_generator(model))
    solution.status, solution._cuid, results._smap = SolutionStatus.optimal, False, symbols
    for i, (variable, value, pull) in enumerate(zip(program.variables, found["x"], found["lam_x"], strict=True)):
        symbols.addSymbol(variable, f"v{i}")
        solution.variable[f"v{i}"] = {"Value": float(value)}
        for name, bounded, own in (("L", variable.has_lb(), min(pull, 0)), ("U", variable.has_ub(), max(pull, 0))):
            if bounded and f"ipopt_z{name}_out" in wanted:
                solution.variable[f"v{i}"][f"ipopt_z{name}_out"] = -program.sense * float(own)
    for i, (row, pull) in enumerate(zip(program.constraints, found["lam_g"], strict=True)) if "dual" in wanted else ():
        symbols.addSymbol(row, f"c{i}")
        solution.constraint[f"c{i}"] = {"Dual": -program.sense * float(pull)}
    results.solution.insert(solution)
    return results
