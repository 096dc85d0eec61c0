"""IPOPT for Pyomo models: the build inside the CasADi wheel, or an executable."""

import os
import re
import shutil
import sysconfig
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from numbers import Real
from pathlib import Path
from typing import Any

import casadi as ca
import numpy as np
import pyomo.environ as pyo
from pyomo.common.errors import ApplicationError

from adm1opt.arguments import check_mapping
from adm1opt.errors import InputError
from adm1opt.files import read_shipped
from adm1opt.nlp.program import Program, define
from adm1opt.runtime import refresh_libraries, single_threaded

Options = Mapping[str, float | int | str]
_SOLVED = ("Solve_Succeeded", "Solved_To_Acceptable_Level", "Feasible_Point_Found")
# The executable's AMPL interface has a few options of its own. Two are other names, and two are about its files.
_ALIASES = {"outlev": "print_level", "maxit": "max_iter"}
_AMPL_ONLY = ("halt_on_ampl_error", "wantsol")


@dataclass(frozen=True)
class Outcome:
    """How a solve went. The model's variables are changed only if it `converged`."""

    converged: bool
    status: str
    iterations: int
    seconds: float


def profile(name: str) -> Options:
    """A set of IPOPT options from `solvers/ipopt.toml`."""
    profiles = read_shipped("solvers", "ipopt")
    return {**profiles["common"], **profiles[name]}


def check_options(options: Any) -> Options:
    """Return IPOPT options as a dict, after checking that each is a name with a number or a text."""
    checked = check_mapping(options, "options")
    for name, value in checked.items():
        if not (isinstance(name, str) and isinstance(value, Real | str | os.PathLike)):
            raise InputError(f"the IPOPT option {name!r:.60} should be a number or a text, not {value!r:.60}")
    return checked


def translate_options(options: Options) -> dict[str, Any]:
    """Turn options as Pyomo passes them to the executable into those of the library.

    The executable takes every value as text, and Pyomo marks those for the options file with the prefix `OF_`.
    """
    translated = {}
    for name, value in options.items():
        plain = name.removeprefix("OF_")
        if plain not in _AMPL_ONLY:
            translated[_ALIASES.get(plain, plain)] = _parse_option(value)
    return translated


def _parse_option(value: Any) -> float | str:
    try:
        return float(value)
    except (TypeError, ValueError):
        return str(value)


@cache
def read_version() -> tuple[int, ...]:
    """Read the built-in IPOPT's version from the log of a small solve, since CasADi has no call for it."""
    x = ca.SX.sym("x")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        log = Path(scratch, "solver.log")
        options = {"print_level": 0, "sb": "yes", "output_file": str(log), "file_print_level": 5}
        ca.nlpsol("version", "ipopt", {"x": x, "f": x**2}, {"print_time": False, "ipopt": options})()
        (version,) = re.findall(r"Ipopt version ([\d.]*\d)", log.read_text())
    return (*map(int, version.split(".")), 0)[:4]  # Pyomo's solvers give four numbers.


class BuiltIn:
    """Solves a model in this process. Build it once, and solve again after values, bounds or parameters change.

    Substituted variables are neither read nor written; `define` brings them up to date.
    """

    def __init__(self, model: Any, substitute: Sequence[Any] = ()) -> None:
        self._program = Program(model, substitute)
        self._solvers: dict[tuple[Any, ...], ca.Function] = {}

    def solve(self, options: Options) -> Outcome:
        started, program = time.perf_counter(), self._program
        if (key := tuple(options.items())) not in self._solvers:
            self._solvers[key] = ipopt(program.functions, options)
        outcome, solution = run(self._solvers[key], arguments(program), started)
        if outcome.converged:
            for variable, value in zip(program.variables, solution["x"].nonzeros(), strict=True):
                variable.set_value(value, skip_validation=True)
        return outcome


def ipopt(functions: Mapping[str, ca.Function], options: Options) -> ca.Function:
    """The solver of a program's `functions`. Unless the options say otherwise, it prints nothing."""
    derivatives = dict(functions)
    chosen = {"print_level": 0, "sb": "yes", **translate_options(options)}
    quiet = {"print_time": False, "show_eval_warnings": False, "ipopt": chosen}
    unneeded = {"no_nlp_grad": True, "calc_lam_p": False}
    try:
        solver = ca.nlpsol("ipopt", "ipopt", derivatives.pop("nlp"), derivatives | quiet | unneeded)
    except RuntimeError as error:
        raise InputError(f"IPOPT refuses its options: {str(error).splitlines()[-1].split(': ', 1)[-1]}") from error
    refresh_libraries()
    return solver


def arguments(program: Program) -> dict[str, Any]:
    """What a solver takes, from the model as it now stands."""
    lbx, ubx = _limits([(v.value, v.value) if v.fixed else v.bounds for v in program.variables])
    lbg, ubg = _limits([row.to_bounded_expression(evaluate_bounds=True)[::2] for row in program.constraints])
    start = [v.value or 0.0 for v in program.variables]
    return {"x0": start, "p": program.numbers(), "lbx": lbx, "ubx": ubx, "lbg": lbg, "ubg": ubg}


def run(solver: ca.Function, given: Mapping[str, Any], started: float) -> tuple[Outcome, dict[str, ca.DM]]:
    with single_threaded():
        solution = solver(**given)
    statistics = solver.stats()
    if (status := statistics["return_status"]) == "NonIpopt_Exception_Thrown":  # how CasADi passes on a Ctrl-C
        raise KeyboardInterrupt
    converged, words = status in _SOLVED, status.replace("_", " ").lower()
    return Outcome(converged, words, statistics["iter_count"], time.perf_counter() - started), solution


def _limits(pairs: list[tuple[float | None, float | None]]) -> tuple[list[float], list[float]]:
    return [-np.inf if low is None else low for low, _ in pairs], [np.inf if up is None else up for _, up in pairs]


class Executable:
    """Solves a model through an NL file, with a program that takes IPOPT's options: `ipopt` or `pounce`."""

    def __init__(self, model: Any, program: str, definitions: Sequence[Any] = ()) -> None:
        self._model, self._path, self._definitions = model, find_executable(program), definitions

    def solve(self, options: Options) -> Outcome:
        started = time.perf_counter()
        define(self._definitions)
        solver = pyo.SolverFactory("ipopt", executable=self._path)
        with tempfile.TemporaryDirectory() as scratch:
            log = Path(scratch, "solver.log")
            try:
                results = solver.solve(self._model, options=dict(options), load_solutions=False, logfile=str(log))
            except ApplicationError as error:
                return Outcome(False, str(error), 0, time.perf_counter() - started)
            counted = re.search(r"Number of Iterations\W*(\d+)", log.read_text(errors="replace"))
        if converged := pyo.check_optimal_termination(results):
            self._model.solutions.load_from(results)
        status = str(results.solver.termination_condition)
        return Outcome(converged, status, int(counted[1]) if counted else 0, time.perf_counter() - started)


def solver_for(model: Any, program: str | None, definitions: Sequence[Any] = ()) -> BuiltIn | Executable:
    """The named executable or, without one, the built-in IPOPT."""
    return Executable(model, program, definitions) if program else BuiltIn(model, definitions)


def attempts(solver: BuiltIn | Executable, first: str, options: Options) -> list[Outcome]:
    """Solve with the profile `first` and, if that fails, with "rescue". `options` are laid over both."""
    outcomes = [solver.solve({**profile(first), **options})]
    return outcomes if outcomes[0].converged else [*outcomes, solver.solve({**profile("rescue"), **options})]


def find_executable(program: str) -> str:
    """The path of a solver on the PATH, or beside this Python where pip puts one."""
    if not isinstance(program, str | os.PathLike):
        raise InputError(f"solver should be the name or path of an executable, not {program!r:.60}")
    program = os.fspath(program)
    if path := shutil.which(program) or shutil.which(program, path=sysconfig.get_path("scripts")):
        return path
    hint = '; install it with: pip install "adm1opt[pounce]"' * (program == "pounce")
    raise InputError(f"the solver {program!r} is not an executable file, and is not on the PATH{hint}")
