"""The built-in IPOPT as a solver in Pyomo's `SolverFactory`."""

import logging
import re
import shlex
import time
from collections import defaultdict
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
from adm1opt.arrays import Array, Float
from adm1opt.errors import InputError, SolverError, check_names
from adm1opt.files import StrPath
from adm1opt.nlp.ipopt import (
    Options,
    SolveOutcome,
    check_options,
    make_nlpsol,
    read_profile,
    read_version,
    run_nlpsol,
    translate_options,
)
from adm1opt.nlp.program import Program
from adm1opt.runtime import single_threaded

_NAME = "adm1opt.ipopt"
_TOLERANCE = 1e-8  # within which fixed variables, and constraints without a free variable, must meet their bounds
_INFEASIBLE = "infeasible problem detected"
_TERMINATIONS = {
    _INFEASIBLE: TerminationCondition.infeasible,
    "diverging iterates": TerminationCondition.unbounded,
    "maximum iterations exceeded": TerminationCondition.maxIterations,
    "maximum walltime exceeded": TerminationCondition.maxTimeLimit,
    "maximum cputime exceeded": TerminationCondition.maxTimeLimit,
}
_RESULT_SUFFIXES = ("dual", "ipopt_zL_out", "ipopt_zU_out")
_FILE_ARGUMENTS = ("keepfiles", "solnfile", "solver_io", "use_signal_handling")

_Vectors = dict[str, Float[Array, "_"]]  # a solver's arguments or results, under CasADi's names


@pyo.SolverFactory.register(_NAME, doc="IPOPT in this process, from the casadi wheel")
class Ipopt:
    """The IPOPT inside the CasADi wheel, as the Pyomo solver "adm1opt.ipopt".

    It solves a model or block as `SolverFactory("ipopt")` does, but needs no executable, and a failed solve leaves the
    model alone. It fills the suffixes `dual`, `ipopt_zL_out` and `ipopt_zU_out`, and reads `scaling_factor`, `dual`,
    `ipopt_zL_in` and `ipopt_zU_in`.

    Args:
        options: IPOPT options for every solve.
        writer_config: Settings of Pyomo's NL writer for every solve; see `solve`.
        solver_io: Ignored. Pyomo's other solvers take it.

    Attributes:
        name: The solver's name in `SolverFactory`.
        options: The options for every solve, which can be set as items or as attributes.
        config: Pyomo's `ConfigDict`, which holds `writer_config`.

    Raises:
        InputError: An option is no number or text, or the NL writer would refuse a setting.

    Example:
        >>> import pyomo.environ as pyo
        >>> m = pyo.ConcreteModel()
        >>> m.x = pyo.Var(bounds=(0, 2))
        >>> m.cost = pyo.Objective(expr=(m.x - 3) ** 2)
        >>> pyo.check_optimal_termination(ao.Ipopt().solve(m))
        True
        >>> round(m.x.value, 3)
        2.0
    """

    name = _NAME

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
        """Tell whether this build of CasADi has IPOPT. It never raises, whatever `exception_flag` says."""
        return bool(ca.has_nlpsol("ipopt"))

    def license_is_valid(self) -> bool:
        """Return True, since IPOPT needs no licence key."""
        return True

    def version(self) -> tuple[int, ...]:
        """Return IPOPT's version, such as (3, 14, 11, 0)."""
        return read_version()

    def set_options(self, options: Options | str) -> None:
        """Add options for every later solve.

        Args:
            options: A dict, or a text such as "tol=1e-6 max_iter=50".

        Raises:
            InputError: They are not pairs of a name and a number or a text.
        """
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
        """Solve a model from its present values. If there is no solution, log a warning and leave them unchanged.

        Args:
            model: A Pyomo model or block, with continuous variables and at most one active objective.
            tee: Whether IPOPT prints its progress.
            options: IPOPT options for this solve alone.
            options_string: The same as a text, such as "tol=1e-6 max_iter=50". It overrides `options`.
            solver_options: The same under the name that Pyomo's newer solvers use. `options` overrides it.
            timelimit: The longest wall time, in seconds.
            logfile: A file for IPOPT's log.
            load_solutions: Whether the solution is written into the model, or only into the results.
            suffixes: Names or regular expressions of the suffixes that the results hold, besides the model's own.
            report_timing: Whether the time of the solve is printed.
            raise_exception_on_nonoptimal_result: Whether a failed solve raises instead of warning.
            writer_config: Settings of Pyomo's NL writer. No file is written, so only `scale_model` has an effect: if it
                is False, scaling factors apply only with the option `nlp_scaling_method="user-scaling"`.
            **file_options: Those settings as keywords, and the arguments of solvers that use files, which are ignored.

        Returns:
            Pyomo's `SolverResults`. Its `solver` has the `termination_condition`, `message`, `iterations` and `time`.

        Raises:
            InputError: The model or an argument is not one that IPOPT can take.
            SolverError: There is no solution, and `raise_exception_on_nonoptimal_result` is set.
        """
        started = time.perf_counter()
        keywords = {name: value for name, value in file_options.items() if name not in _FILE_ARGUMENTS}
        scale = _configure_writer(self.config.writer_config, {**keywords, **(writer_config or {})}).scale_model
        merged = {**read_profile("general"), "print_level": 5 if tee else 0}
        for layer in (self.options, solver_options or {}, options or {}, _split_options(options_string)):
            merged |= translate_options(check_options(layer))
        if timelimit is not None:
            merged["max_wall_time"] = check_number(timelimit, "timelimit", above=0, infinite=True)
        if logfile is not None:
            merged |= {"output_file": str(logfile), "file_print_level": 5}
        if merged.get("nlp_scaling_method") == "user-scaling":
            merged["nlp_scaling_method"] = "none"  # The factors are applied here instead.
            scale = True
        patterns = check_items(suffixes or (), "suffixes", str)

        with single_threaded():
            program = Program(model, frozen=True)
            outcome, solution = _solve_program(model, program, merged, scale)
            results = _make_results(program, outcome, time.perf_counter() - started)
            if outcome.converged:
                _attach_solution(results, model, program, solution, patterns)
                if load_solutions:
                    getattr(model, "solutions", ModelSolutions(model)).load_from(results)
            else:
                message = f"IPOPT found no solution of {model.name} ({outcome.status}), so its values are unchanged"
                if raise_exception_on_nonoptimal_result:
                    raise SolverError(message)
                logging.getLogger("adm1opt").warning(message)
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


def _solve_program(model: Any, program: Program, options: Options, scale: bool) -> tuple[SolveOutcome, _Vectors]:
    """Return the outcome, and `x` with its multipliers `lam_x` and `lam_g`, in the model's units and CasADi's signs."""
    arguments = {name: np.array(values, dtype=float) for name, values in program.read_arguments().items()}
    if cause := _presolve(program, arguments):
        return SolveOutcome(False, f"{_INFEASIBLE}: {cause}"), {}
    if not program.variables:
        nothing = {"x": np.zeros(0), "lam_x": np.zeros(0), "lam_g": np.zeros(len(program.constraints))}
        return SolveOutcome(True, "solve succeeded"), nothing

    exported = defaultdict(ComponentMap, active_export_suffix_generator(model))

    def read_multipliers(suffix: str, items: list[Any]) -> Float[Array, "items"]:
        return -program.sense * np.array([exported[suffix].get(item, 0.0) for item in items], float)

    arguments["lam_x0"] = read_multipliers("ipopt_zL_in", program.variables)
    arguments["lam_x0"] += read_multipliers("ipopt_zU_in", program.variables)
    arguments["lam_g0"] = read_multipliers("dual", program.constraints)

    scale = scale and any(s.local_name == "scaling_factor" for s in model.component_objects(pyo.Suffix, active=True))
    finder = SuffixFinder("scaling_factor", 1.0, model) if scale else None
    x = _read_scaling(finder, program.variables)
    g = _read_scaling(finder, program.constraints)
    (f,) = _read_scaling(finder, [program.objective])
    factors = {"x0": x, "lbx": x, "ubx": x, "lbg": g, "ubg": g, "lam_x0": f / x, "lam_g0": f / g, "p": 1.0}
    solver = make_nlpsol(_scale_functions(program.functions, x, g, f), options)
    outcome, scaled = run_nlpsol(solver, {name: values * factors[name] for name, values in arguments.items()})
    solution = {name: scaled[name].full().ravel() / factors[f"{name}0"] for name in ("x", "lam_x", "lam_g")}
    return outcome, solution | {"x": solution["x"].clip(arguments["lbx"], arguments["ubx"])}


def _presolve(program: Program, arguments: _Vectors) -> str | None:
    """Return why the program is plainly infeasible, or None.

    Constraints without a free variable are checked here, and then lose their bounds in `arguments`, since IPOPT would
    count them against the degrees of freedom.
    """
    for v in program.fixed:
        if (v.has_lb() and v.value < v.lb - _TOLERANCE) or (v.has_ub() and v.value > v.ub + _TOLERANCE):
            return f"{v.name} is fixed outside its bounds"
    lower = arguments["lbg"]
    upper = arguments["ubg"]
    feasible = lower <= upper
    constant = np.ones(len(lower), bool)
    constant[program.functions["jac_g"].sparsity_out(1).row()] = False
    if constant.any():
        g = program.functions["nlp"](arguments["x0"], arguments["p"])[1].full().ravel()
        slack = _TOLERANCE * (1 + np.abs(g))
        feasible &= ~constant | ((g >= lower - slack) & (g <= upper + slack))
        lower[constant] = -np.inf
        upper[constant] = np.inf
    feasible = np.append(feasible, arguments["lbx"] <= arguments["ubx"])
    if feasible.all():
        return None
    return f"{(program.constraints + program.variables)[feasible.argmin()].name} cannot be met"


def _read_scaling(finder: SuffixFinder | None, items: list[Any]) -> Float[Array, "items"]:
    """Return the scaling factors of Pyomo objects, which are 1 without a `finder`."""
    factors = np.array([1.0 if finder is None or item is None else finder.find(item) for item in items], float)
    valid = (factors > 0) & (factors < np.inf)
    if not valid.all():
        i = valid.argmin()
        raise InputError(f"the scaling factor of {items[i].name} should be above 0, not {factors[i]}")
    return factors


def _scale_functions(
    functions: dict[str, ca.Function], x: Float[Array, "variables"], g: Float[Array, "constraints"], f: float
) -> dict[str, ca.Function]:
    """Return the functions of the program whose variables, constraints and objective are multiplied by these."""
    if (np.concatenate([x, g, [f]]) == 1).all():
        return functions
    scaled_x, p, lam_f, lam_g = functions["hess_lag"].mx_in()
    columns = ca.diag(ca.DM(1 / x))
    rows = ca.diag(ca.DM(g))
    point = (columns @ scaled_x, p)
    scaled = {}
    cost, bodies = functions["nlp"](*point)
    scaled["nlp"] = ca.Function("nlp", [scaled_x, p], [f * cost, rows @ bodies], ["x", "p"], ["f", "g"])
    cost, gradient = functions["grad_f"](*point)
    scaled["grad_f"] = ca.Function("grad_f", [scaled_x, p], [f * cost, f * columns @ gradient])
    bodies, jacobian = functions["jac_g"](*point)
    scaled["jac_g"] = ca.Function("jac_g", [scaled_x, p], [rows @ bodies, rows @ jacobian @ columns])
    hessian = functions["hess_lag"](*point, f * lam_f, rows @ lam_g)
    scaled["hess_lag"] = ca.Function("hess_lag", [scaled_x, p, lam_f, lam_g], [columns @ hessian @ columns])
    return scaled


def _make_results(program: Program, outcome: SolveOutcome, seconds: float) -> SolverResults:
    """Return Pyomo's account of a solve, as yet without the solution."""
    results = SolverResults()
    results.problem.number_of_variables = len(program.variables)
    results.problem.number_of_constraints = len(program.constraints)
    solver = results.solver
    solver.name = _NAME
    solver.message = outcome.status
    solver.time = seconds
    solver.iterations = outcome.iterations
    failure = _TERMINATIONS.get(outcome.status.partition(":")[0], TerminationCondition.solverFailure)
    solver.termination_condition = TerminationCondition.optimal if outcome.converged else failure
    solver.status = SolverStatus.ok if outcome.converged else SolverStatus.warning
    return results


def _attach_solution(results: Any, model: Any, program: Program, found: _Vectors, patterns: Sequence[str]) -> None:
    """Add the values to `results`, and the multipliers that the model's suffixes or the `patterns` ask for."""
    wanted = {name for name, _ in active_import_suffix_generator(model)}
    wanted |= {name for name in _RESULT_SUFFIXES for pattern in patterns if re.match(pattern, name)}
    solution = Solution()
    solution.status = SolutionStatus.optimal
    solution._cuid = False  # Entries are named by the symbol map, and not by Pyomo's component identifiers.
    results._smap = SymbolMap()
    for i, variable in enumerate(program.variables):
        results._smap.addSymbol(variable, f"v{i}")
        entry = {"Value": float(found["x"][i])}
        if "ipopt_zL_out" in wanted and variable.has_lb():
            entry["ipopt_zL_out"] = -program.sense * float(min(found["lam_x"][i], 0))
        if "ipopt_zU_out" in wanted and variable.has_ub():
            entry["ipopt_zU_out"] = -program.sense * float(max(found["lam_x"][i], 0))
        solution.variable[f"v{i}"] = entry
    if "dual" in wanted:
        for i, row in enumerate(program.constraints):
            results._smap.addSymbol(row, f"c{i}")
            solution.constraint[f"c{i}"] = {"Dual": -program.sense * float(found["lam_g"][i])}
    results.solution.insert(solution)
