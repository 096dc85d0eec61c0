"""Whole-record estimation: the most probable trajectory by IPOPT, and the Laplace approximation about it."""

import time
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Any

from adm1opt.adm1da.analyses import CRITICAL_FOS_TAC
from adm1opt.arguments import check_type
from adm1opt.digester.setup import explained, with_initial_guess
from adm1opt.errors import InputError, SolverError
from adm1opt.estimators.base import check_settings
from adm1opt.estimators.collocation.discretised import DiscretisedProblem
from adm1opt.estimators.collocation.guess import trajectory_from
from adm1opt.estimators.collocation.transcription import Transcription
from adm1opt.inference.estimate import Estimate
from adm1opt.inference.mesh import Mesh
from adm1opt.inference.problem import Problem
from adm1opt.inference.rts import smooth
from adm1opt.logs.log import Log
from adm1opt.nlp.ipopt import Options, attempts, check_options, find_executable, solver_for
from adm1opt.nlp.program import define
from adm1opt.plant.plant import Plant
from adm1opt.runtime import Progress, silent, single_threaded
from adm1opt.schema.units import parse_days, parse_span

MOST_ELEMENTS = 10_000


@dataclass(frozen=True)
class Collocation:
    """Estimates states and parameters from a whole log at once.

    Attributes:
        element: the longest finite element. Elements are shorter where the feed changes.
        solver: the name or path of an `ipopt` or `pounce` executable, to use in place of the built-in IPOPT.
        options: IPOPT options, laid over the shipped profiles.
        max_misfit: a fit fails if it misses a sensor by more standard deviations than this, RMS, or once by twice that.
        limit: the FOS/TAC whose exceedance is reported as `alarm_probability`.
    """

    element: str | timedelta = "12h"
    solver: str | None = None
    options: Options | None = None
    max_misfit: float = 5.0
    limit: float = CRITICAL_FOS_TAC
    progress: Progress = silent

    def __post_init__(self) -> None:
        if self.solver is not None:
            find_executable(self.solver)
        parse_span(self.element, "element")
        options = None if self.options is None else check_options(self.options)
        vars(self).update(check_settings(self), options=options)

    def estimate(self, plant: Plant, log: Log, guess: Any = None) -> Estimate:
        """Raises `SolverError` rather than return anything but a converged fit.

        IPOPT starts from a smoother's trajectory, or else from a `guess`: another estimate, or an exported PINN.
        """
        return self.build(plant, log, guess).solve()

    def conclude(self, problem: Problem) -> Estimate:
        """As `estimate`, for a log that has been `explained` already."""
        return self._built(problem).solve()

    def build(self, plant: Plant, log: Log, guess: Any = None) -> "CollocationModel":
        """The Pyomo model, at its starting guess and not yet solved."""
        with single_threaded():
            problem = explained(plant, log, self.progress)
            return (
                self._built(problem)
                if guess is None
                else self.transcribe(replace(problem, guess=trajectory_from(problem, guess)))
            )

    def _built(self, problem: Problem) -> "CollocationModel":
        with single_threaded():
            return self.transcribe(with_initial_guess(problem, self.progress))

    def transcribe(self, problem: Problem) -> "CollocationModel":
        """As `build`, for a problem about any model."""
        check_type(problem, "problem", Problem)
        with single_threaded():
            case = self.discretise(problem)
            self.progress("building the Pyomo model", None)
            return CollocationModel(self, Transcription(case))

    def discretise(self, problem: Problem) -> DiscretisedProblem:
        """A problem on the mesh that suits it."""
        guess = problem.guess or smooth(problem)[0]
        mesh = Mesh.from_schedule(
            problem.steps, parse_days(self.element, "element"), guess.points[:, problem.model.logarithmic]
        )
        if len(mesh) > MOST_ELEMENTS:
            raise InputError(
                f"{problem.source}: needs {len(mesh):,} elements to follow its feed; one estimate takes at most "
                f"{MOST_ELEMENTS:,}. Choose a part with start and end"
            )
        return DiscretisedProblem.from_problem(problem, mesh, guess)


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
        """Solve the model as it now stands, from its present values."""
        settings, problem = self.settings, self.transcription.discretised.problem
        with single_threaded():
            statistics = self._optimise()
            trajectory = self.transcription.trajectory()
            _, spread = smooth(problem, trajectory, partial(settings.progress, "working out the uncertainty"))
        estimate = Estimate("collocation", problem, trajectory, problem.inflate(spread), statistics, settings.limit)
        return estimate.check_fit(settings.max_misfit, once=2 * settings.max_misfit)

    def _optimise(self) -> dict[str, Any]:
        settings, started, transcription = self.settings, time.perf_counter(), self.transcription
        settings.progress("solving with IPOPT", None)
        solver = solver_for(self.pyomo, settings.solver, transcription.definitions)
        outcomes = attempts(solver, "warm", settings.options or {})
        if not outcomes[-1].converged:
            raise SolverError(
                f"{transcription.discretised.problem.source}: IPOPT found no estimate ({outcomes[-1].status}).\n"
                "The model may be far from the readings: check the units of feeds and sensors, and the volume."
            )
        define(transcription.definitions)
        return {
            "status": outcomes[-1].status,
            "profile": "warm" if len(outcomes) == 1 else "rescue",
            "iterations": sum(outcome.iterations for outcome in outcomes),
            "objective": self.pyomo.objective(),
            "elements": len(transcription.discretised.mesh),
            "seconds": time.perf_counter() - started,
        }
