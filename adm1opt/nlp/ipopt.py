"""IPOPT for Pyomo models, either as the build inside the CasADi wheel or as an executable."""

import os
import re
import shutil
import sysconfig
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from numbers import Real
from pathlib import Path
from typing import Any

import casadi as ca
import pyomo.environ as pyo
from pyomo.common.errors import ApplicationError

from adm1opt.arguments import check_mapping
from adm1opt.errors import InputError
from adm1opt.files import read_shipped
from adm1opt.nlp.program import Program, update_substituted
from adm1opt.runtime import refresh_libraries, single_threaded

Options = Mapping[str, float | int | str]
_CONVERGED = ("Solve_Succeeded", "Solved_To_Acceptable_Level", "Feasible_Point_Found")
# The executable's AMPL interface has a few options of its own. Two are other names, and two are about its files.
_ALIASES = {"outlev": "print_level", "maxit": "max_iter"}
_AMPL_ONLY = ("halt_on_ampl_error", "wantsol")
# CasADi prints nothing, and derives nothing that IPOPT does not ask for.
_CASADI_OPTIONS = {"print_time": False, "show_eval_warnings": False, "no_nlp_grad": True, "calc_lam_p": False}


@dataclass(frozen=True)
class SolveOutcome:
    """How a solve went.

    Attributes:
        converged: Whether it found a solution. Only then are the model's variables changed.
        status: The solver's reason for stopping, in words.
        iterations: The number of iterations.
        seconds: The wall time.
    """

    converged: bool
    status: str
    iterations: int = 0
    seconds: float = 0.0


class BuiltInSolver:
    """A solver that runs in this process. Build it once, and solve again after values, bounds or parameters change.

    The variables of the constraints in `substitute` (see `Program`) are neither read nor written.
    """

    def __init__(self, model: Any, substitute: Sequence[Any] = ()) -> None:
        self._program = Program(model, substitute)
        self._solvers: dict[tuple[Any, ...], ca.Function] = {}

    def solve(self, options: Options) -> SolveOutcome:
        """Solve from the model's present values, and write the solution into it if there is one."""
        started = time.perf_counter()
        key = tuple(options.items())
        if key not in self._solvers:
            self._solvers[key] = make_nlpsol(self._program.functions, options)
        outcome, solution = run_nlpsol(self._solvers[key], self._program.read_arguments())
        if outcome.converged:
            for variable, value in zip(self._program.variables, solution["x"].nonzeros(), strict=True):
                variable.set_value(value, skip_validation=True)
        return replace(outcome, seconds=time.perf_counter() - started)


class ExecutableSolver:
    """A solver that passes an NL file to a `program` with IPOPT's options, such as `ipopt` or `pounce`.

    It substitutes nothing, so the variables of the `definitions` get a starting value before each solve.
    """

    def __init__(self, model: Any, program: str, definitions: Sequence[Any] = ()) -> None:
        self._model = model
        self._path = find_executable(program)
        self._definitions = definitions

    def solve(self, options: Options) -> SolveOutcome:
        """Solve from the model's present values, and write the solution into it if there is one."""
        started = time.perf_counter()
        update_substituted(self._definitions)
        solver = pyo.SolverFactory("ipopt", executable=self._path)
        with tempfile.TemporaryDirectory() as scratch:
            log = Path(scratch, "solver.log")
            try:
                results = solver.solve(self._model, options=dict(options), load_solutions=False, logfile=str(log))
            except ApplicationError as error:
                return SolveOutcome(False, str(error), 0, time.perf_counter() - started)
            iterations = re.search(r"Number of Iterations\W*(\d+)", log.read_text(errors="replace"))
        converged = pyo.check_optimal_termination(results)
        if converged:
            self._model.solutions.load_from(results)
        status = str(results.solver.termination_condition)
        return SolveOutcome(converged, status, int(iterations[1]) if iterations else 0, time.perf_counter() - started)


def make_solver(model: Any, program: str | None, definitions: Sequence[Any] = ()) -> BuiltInSolver | ExecutableSolver:
    """Return a solver with the executable `program` or, if that is None, with the built-in IPOPT."""
    return ExecutableSolver(model, program, definitions) if program else BuiltInSolver(model, definitions)


def solve_with_rescue(solver: BuiltInSolver | ExecutableSolver, first: str, options: Options) -> list[SolveOutcome]:
    """Solve with the profile `first` and, if that fails, with "rescue". `options` override both."""
    outcome = solver.solve({**read_profile(first), **options})
    return [outcome] if outcome.converged else [outcome, solver.solve({**read_profile("rescue"), **options})]


def find_executable(program: str) -> str:
    """Return the path of a solver that is on the PATH, or beside this Python, where pip puts one."""
    if not isinstance(program, str | os.PathLike):
        raise InputError(f"solver should be the name or path of an executable, not {program!r:.60}")
    program = os.fspath(program)
    if path := shutil.which(program) or shutil.which(program, path=sysconfig.get_path("scripts")):
        return path
    hint = '; install it with: pip install "adm1opt[pounce]"' if program == "pounce" else ""
    raise InputError(f"the solver {program!r} is not an executable file, and is not on the PATH{hint}")


def read_profile(name: str) -> Options:
    """Return a named set of options from `solvers/ipopt.toml`."""
    profiles = read_shipped("solvers", "ipopt")
    return profiles["common"] | profiles[name]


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
    translated: dict[str, Any] = {}
    for key, value in options.items():
        name = key.removeprefix("OF_")
        name = _ALIASES.get(name, name)
        if name not in _AMPL_ONLY:
            try:
                translated[name] = float(value)
            except (TypeError, ValueError):
                translated[name] = str(value)
    return translated


def make_nlpsol(functions: Mapping[str, ca.Function], options: Options) -> ca.Function:
    """Return CasADi's IPOPT for a program's `functions`. It prints nothing unless the options ask for it."""
    settings = {**functions, **_CASADI_OPTIONS, "ipopt": {"print_level": 0, "sb": "yes", **translate_options(options)}}
    try:
        solver = ca.nlpsol("ipopt", "ipopt", settings.pop("nlp"), settings)
    except RuntimeError as error:
        raise InputError(f"IPOPT refuses its options: {str(error).splitlines()[-1].split(': ', 1)[-1]}") from error
    refresh_libraries()
    return solver


def run_nlpsol(solver: ca.Function, arguments: Mapping[str, Any]) -> tuple[SolveOutcome, dict[str, ca.DM]]:
    """Run CasADi's IPOPT, and return the outcome, without its time, and the last iterate."""
    with single_threaded():
        solution = solver(**arguments)
    statistics = solver.stats()
    status = statistics["return_status"]
    if status == "NonIpopt_Exception_Thrown":  # This is how CasADi passes on a Ctrl-C.
        raise KeyboardInterrupt
    return SolveOutcome(status in _CONVERGED, status.replace("_", " ").lower(), statistics["iter_count"]), solution


@cache
def read_version() -> tuple[int, ...]:
    """Read the built-in IPOPT's version from the log of a small solve, since CasADi has no call for it."""
    x = ca.SX.sym("x")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        log = Path(scratch, "solver.log")
        make_nlpsol({"nlp": {"x": x, "f": x**2}}, {"output_file": str(log), "file_print_level": 5})()
        (version,) = re.findall(r"Ipopt version ([\d.]*\d)", log.read_text())
    return (*map(int, version.split(".")), 0)[:4]  # Pyomo's solvers give four numbers.
