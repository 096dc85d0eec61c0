"""The built-in IPOPT as a solver in Pyomo's `SolverFactory`."""

import logging
import re
import shlex
import time
from collections.abc import Mapping, Sequence
from typing import Any, Self

import casadi as ca
import numpy as np
import pyomo.environ as pyo
from pyomo.common.collections import Bunch, ComponentMap
from pyomo.common.config import ConfigDict
from pyomo.core.base.PyomoModel import ModelSolutions
from pyomo.core.base.suffix import SuffixFinder, active_export_suffix_generator, active_import_suffix_generator
from pyomo.core.expr.symbol_map import SymbolMap
from pyomo.opt import Solution, SolutionStatus, SolverResults, SolverStatus, TerminationCondition
from pyomo.repn.plugins.nl_writer import NLWriter

from adm1opt.arguments import check_items, check_number, check_type
from adm1opt.arrays import Array
from adm1opt.errors import InputError, SolverError, check_names
from adm1opt.files import StrPath
from adm1opt.nlp.ipopt import (
    Options,
    Outcome,
    arguments,
    check_options,
    ipopt,
    profile,
    read_version,
    run,
    translate_options,
)
from adm1opt.nlp.program import Program
from adm1opt.runtime import single_threaded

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
_IMPORTED = ("dual", "ipopt_zL_out", "ipopt_zU_out")
_FILE_ARGUMENTS = ("keepfiles", "solnfile", "solver_io", "use_signal_handling")
_log = logging.getLogger("adm1opt")


@pyo.SolverFactory.register(NAME, doc="IPOPT in this process, from the casadi wheel")
class Ipopt:
    """Solves a Pyomo model or block as `SolverFactory("ipopt")` does, but a failed solve leaves the model alone.

    It fills the suffixes `dual`, `ipopt_zL_out` and `ipopt_zU_out`, and reads `scaling_factor`, `dual`, `ipopt_zL_in`
    and `ipopt_zU_in`.
    """

    name = NAME

    def __init__(
        self, options: Options | None = None, *, writer_config: Mapping[str, Any] | None = None, solver_io: Any = None
    ) -> None:
        self.options = Bunch(**check_options({} if options is None else options))
        self.config = ConfigDict()
        self.config.declare("writer_config", _configure_writer(NLWriter.CONFIG, writer_config or {}))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def available(self, exception_flag: bool = False) -> bool:
        return bool(ca.has_nlpsol("ipopt"))

    def license_is_valid(self) -> bool:
        return True

    def version(self) -> tuple[int, ...]:
        """Give IPOPT's version, such as (3, 14, 11, 0)."""
        return read_version()

    def set_options(self, options: Options | str) -> None:
        """Add options for every later solve, from a dict or from a text such as "tol=1e-6 max_iter=50"."""
        self.options.update(_split_options(options) if isinstance(options, str) else check_options(options))

    def solve(
        self,
        model: Any,
        *,
        tee: bool = False,
        options: Options | None = None,
        options_string: str = "",
        solver_options: Options | None = None,
        timelimit: float | None = None,
        logfile: StrPath | None = None,
        load_solutions: bool = True,
        suffixes: Sequence[str] | None = None,
        report_timing: bool = False,
        raise_exception_on_nonoptimal_result: bool = False,
        writer_config: Mapping[str, Any] | None = None,
        **file_options: Any,
    ) -> Any:
        """Solve a model, and return Pyomo's `SolverResults`.

        Args:
            options, options_string, solver_options: IPOPT options for this solve alone.
            timelimit: in seconds.
            suffixes: names or regular expressions of those that the results hold, besides the model's own.
            writer_config, file_options: the arguments of Pyomo's NL writer and of solvers that use files. No file is
                written, so only `scale_model` has an effect: False leaves the scaling factors to "user-scaling".

        Raises:
            InputError: the model or an argument is not one that IPOPT can take.
            SolverError: there is no solution, and `raise_exception_on_nonoptimal_result` is set.
        """
        started = time.perf_counter()
        given = {name: value for name, value in file_options.items() if name not in _FILE_ARGUMENTS}
        writer = _configure_writer(self.config.writer_config, {**given, **(writer_config or {})})
        chosen = {**profile("general"), "print_level": 5 if tee else 0}
        for layer in (self.options, solver_options or {}, options or {}, _split_options(options_string)):
            chosen |= translate_options(check_options(layer))
        if timelimit is not None:
            chosen["max_wall_time"] = check_number(timelimit, "timelimit", above=0, infinite=True)
        if logfile is not None:
            chosen |= {"output_file": str(logfile), "file_print_level": 5}
        user_scaling = chosen.get("nlp_scaling_method") == "user-scaling"
        if user_scaling:
            chosen["nlp_scaling_method"] = "none"  # The factors are applied here instead.
        patterns = check_items(suffixes or (), "suffixes", str)

        with single_threaded():
            program = Program(model, frozen=True)
            outcome, solution = _solved(model, program, chosen, user_scaling or writer.scale_model, started)
            results = _results(model, program, outcome, solution, patterns)
            if not outcome.converged:
                message = f"IPOPT found no solution of {model.name} ({outcome.status}), so its values are unchanged"
                if raise_exception_on_nonoptimal_result:
                    raise SolverError(message)
                _log.warning(message)
            elif load_solutions:
                getattr(model, "solutions", ModelSolutions(model)).load_from(results)
        if report_timing:
            print(f"      {time.perf_counter() - started:6.2f} seconds required for solver")
        return results


def _configure_writer(defaults: ConfigDict, given: Mapping[str, Any]) -> ConfigDict:
    """Check settings as Pyomo's NL writer would, and lay them over the `defaults`."""
    check_names(given, list(defaults), "argument")
    try:
        return defaults({**defaults.value(), **given})
    except ValueError as error:
        raise InputError(" ".join(str(error).split())) from error


def _split_options(text: str) -> Options:
    pairs = [word.partition("=") for word in shlex.split(check_type(text, "options_string", str))]
    if not all(name and value for name, _, value in pairs):
        raise InputError(f"options as a text should read like 'tol=1e-6 max_iter=50', not {text!r:.60}")
    return {name: value for name, _, value in pairs}


def _solved(
    model: Any, program: Program, options: Options, scale: bool, started: float
) -> tuple[Outcome, dict[str, Array]]:
    """The solution is `x` with its multipliers, in the model's units and with CasADi's signs."""
    given = {name: np.array(values, dtype=float) for name, values in arguments(program).items()}
    if broken := _broken(program, given):
        return Outcome(False, f"{_INFEASIBLE}: {broken}", 0, time.perf_counter() - started), {}
    if not program.variables:
        nothing = {"x": np.zeros(0), "lam_x": np.zeros(0), "lam_g": np.zeros(len(program.constraints))}
        return Outcome(True, "solve succeeded", 0, time.perf_counter() - started), nothing

    x, g, (f,) = _factors(model, program, scale)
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


def _factors(model: Any, program: Program, scale: bool) -> list[Array]:
    """The scaling factors of the variables, the constraints and the objective."""
    groups = program.variables, program.constraints, [program.objective]
    suffixes = model.component_objects(pyo.Suffix, active=True)
    if not (scale and any(suffix.local_name == "scaling_factor" for suffix in suffixes)):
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


def _results(
    model: Any, program: Program, outcome: Outcome, found: Mapping[str, Array], suffixes: Sequence[str]
) -> Any:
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

    solution, symbols = Solution(), SymbolMap()
    wanted = {name for name, _ in active_import_suffix_generator(model)}
    wanted |= {name for name in _IMPORTED for pattern in suffixes if re.match(pattern, name)}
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
