"""Whole-record estimation: the most probable trajectory by IPOPT, and the Laplace approximation about it."""

import time
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any, ClassVar

from adm1opt.arguments import setting
from adm1opt.digester.setup import with_guess_from
from adm1opt.errors import InputError, SolverError
from adm1opt.estimators.base import Estimator, attach_attempt, check_duration
from adm1opt.estimators.collocation.discretised import DiscretisedProblem
from adm1opt.estimators.collocation.transcription import Transcription
from adm1opt.inference.estimate import Estimate
from adm1opt.inference.initialiser import with_initial_guess
from adm1opt.inference.mesh import Mesh
from adm1opt.inference.problem import Problem
from adm1opt.inference.rts import smooth
from adm1opt.logs.log import Log
from adm1opt.nlp.ipopt import Options, check_options, find_executable, make_solver, read_profile, solve_with_rescue
from adm1opt.nlp.program import update_substituted
from adm1opt.plant.plant import Plant
from adm1opt.runtime import single_threaded
from adm1opt.schema.units import parse_days

MAX_ELEMENTS = 10_000


def solver_setting() -> Any:
    """Declare the setting `solver`: the name or path of an executable, which must exist."""
    return setting(None, lambda program, _: find_executable(program) and program, runs_code=True)


def options_setting() -> Any:
    """Declare the setting `options`. IPOPT's options can name a library to load, so they count as code."""
    return setting(None, lambda options, _: check_options(options), runs_code=True)


@dataclass(frozen=True)
class Collocation(Estimator):
    """Estimates states and parameters from a whole log at once, by full-information estimation.

    IPOPT (Wächter and Biegler 2006, Math. Program. 106) finds the most probable trajectory of a Pyomo.DAE model, and an
    extended smoother about it gives the uncertainty.

    Attributes:
        element: the longest finite element, such as "12h". Elements are shorter where the feed changes.
        solver: the name or path of an `ipopt` or `pounce` executable, to use in place of the built-in IPOPT.
        options: IPOPT options, which are laid over the shipped profiles.
        limit, max_misfit, initialiser, progress: as for every `Estimator`. A fit also fails if it misses one of
            a laboratory's values by twice `max_misfit`.

    Raises:
        InputError: if a setting is out of its range, or the solver is not found.

    Example:
        >>> built = ao.Collocation().build(plant, log)
        >>> built.pyomo.name
        'collocation'
        >>> built.solve().statistics["profile"]
        'warm'
    """

    element: str | timedelta = setting("12h", check_duration)
    solver: str | None = solver_setting()
    options: Options | None = options_setting()

    method: ClassVar[str] = "collocation"

    def estimate(self, plant: Plant, log: Log, guess: Any = None) -> Estimate:
        """Estimate a plant's states and parameters from its log.

        Args:
            plant: the plant.
            log: its feeds and readings, from `plant.read_log`.
            guess: where IPOPT starts: another estimate, or an exported PINN. By default it is a smoother's trajectory.

        Returns:
            The estimate at each time of the log.

        Raises:
            InputError: if the log cannot be of this plant, is too long, or is not covered by the guess.
            SolverError: if IPOPT does not converge, or its solution misses the readings.
        """
        return self.build(plant, log, guess).solve()

    def build(self, plant: Plant, log: Log, guess: Any = None) -> "CollocationModel":
        """Build a plant's Pyomo model, which may be changed before it is solved.

        Args:
            plant, log, guess: as for `estimate`.

        Returns:
            The model at its starting guess.

        Raises:
            InputError, SolverError: as for `estimate`, short of the solve itself.
        """
        problem = self.setup(plant, log)
        return self.transcribe(problem if guess is None else with_guess_from(problem, guess))

    def transcribe(self, problem: Problem) -> "CollocationModel":
        """Build the Pyomo model of a problem about any model.

        Args:
            problem: the model with its prior, its controls and its readings.

        Returns:
            The Pyomo model at its starting guess.

        Raises:
            InputError: if the problem needs too many elements.
            SolverError: if the model cannot follow the readings.
        """
        with single_threaded():
            return self._transcribe(self.initialise(problem))

    def _transcribe(self, problem: Problem) -> "CollocationModel":
        discretised = discretise(with_initial_guess(problem, self.progress), parse_days(self.element, "element"))
        self.progress("building the Pyomo model", None)
        return CollocationModel(self, Transcription(discretised))

    def _solve(self, problem: Problem) -> Estimate:
        return self._transcribe(problem)._solve()


def discretise(problem: Problem, longest: float) -> DiscretisedProblem:
    """Put a problem that has a guess on the mesh that suits it, with elements of up to `longest` days."""
    assert problem.guess
    logs = problem.guess.points[:, problem.model.logarithmic]
    mesh = Mesh.from_schedule(
        problem.steps.select(problem.model.resolved_controls),
        longest,
        logs,
        [event.onset for event in problem.noise.events],
    )
    if len(mesh) > MAX_ELEMENTS:
        raise InputError(
            f"{problem.source}: needs {len(mesh):,} elements to follow its feed; one estimate takes at most "
            f"{MAX_ELEMENTS:,}. Choose a part with start and end"
        )
    return DiscretisedProblem.from_problem(problem, mesh, problem.guess)


@dataclass(frozen=True)
class CollocationModel:
    """A Pyomo.DAE model that users may change before, and between, solves."""

    settings: Collocation
    transcription: Transcription

    @property
    def pyomo(self) -> Any:
        """The `ConcreteModel`. `docs/pyomo.md` lists its components."""
        return self.transcription.pyomo

    def solve(self) -> Estimate:
        """Solve the model as it now stands, from its present values.

        Returns:
            The estimate. Its standard deviations take no credit for constraints that were added.

        Raises:
            SolverError: if IPOPT does not converge, or its solution misses the readings.
        """
        with single_threaded(), attach_attempt(self.transcription.discretised.problem, self.settings.limit):
            return self._solve()

    def _solve(self) -> Estimate:
        settings = self.settings
        problem = self.transcription.discretised.problem
        statistics = self._optimise()
        trajectory = self.transcription.get_trajectory()
        _, uncertainty = smooth(problem, trajectory, partial(settings.progress, "working out the uncertainty"))
        return settings._make_estimate(problem, trajectory, uncertainty, statistics, once=2 * settings.max_misfit)

    def _optimise(self) -> dict[str, Any]:
        started = time.perf_counter()
        transcription = self.transcription
        self.settings.progress("solving with IPOPT", None)
        options = self.settings.options or {}
        get_solver = partial(make_solver, self.pyomo, self.settings.solver, transcription.definitions)
        outcomes = solve_with_rescue(get_solver(), "warm", options)
        if not outcomes[-1].converged and transcription.model.noise_policy.causes:
            # Where anything may be upset, readings leave much open, and Newton's steps can lead far from any solution.
            with transcription.hold_near_start():
                outcomes.append(get_solver().solve({**read_profile("warm"), **options}))
        if not outcomes[-1].converged:
            raise SolverError(
                f"{transcription.discretised.problem.source}: IPOPT found no estimate ({outcomes[-1].status}).\n"
                "The model may be far from the readings: check the units of feeds and sensors, and the volume."
            )
        update_substituted(transcription.definitions)
        return {
            "status": outcomes[-1].status,
            "profile": ("warm", "rescue", "held")[len(outcomes) - 1],
            "iterations": sum(outcome.iterations for outcome in outcomes),
            "objective": self.pyomo.objective(),
            "elements": len(transcription.discretised.mesh),
            "seconds": time.perf_counter() - started,
        }
