"""Moving-horizon estimation, one step at a time: a filter carries the arrival cost, and IPOPT solves the window."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from pyomo.core.base.component import Component

from adm1opt.arrays import Array, Float
from adm1opt.estimators.collocation.bounds import Bounds, add_bounds
from adm1opt.estimators.collocation.discretised import DiscretisedProblem
from adm1opt.estimators.collocation.transcription import Transcription
from adm1opt.estimators.mhe.window import Window, WindowShape
from adm1opt.inference.bank_report import make_report
from adm1opt.inference.causal import Solve, StepReport
from adm1opt.inference.gaussian_sum import BankStep, FilterBank, PriorFinder, run_bank
from adm1opt.inference.kalman import Incident, SigmaPointFilter
from adm1opt.inference.layout import Moments, Trajectory, apply_log
from adm1opt.inference.problem import Problem
from adm1opt.nlp.ipopt import BuiltInSolver, ExecutableSolver, Options, SolveOutcome, make_solver, solve_with_rescue
from adm1opt.nlp.program import list_structure

_MAX_UPDATE = 0.1  # If one step's readings change a logarithm by more, the last solve is out of date.
_PUNCTUALITY = 0.9  # A row that comes this share of `every` after a solve gets the next one, so that jitter skips none.


@dataclass
class WindowSolver:
    """Builds the Pyomo model for the first window, and loads every later window into it.

    Attributes:
        constraints: the user's function, which may keep the model and change it between solves.
        program, options: the executable, if not the built-in IPOPT, and what is laid over its profiles.
    """

    bounds: Bounds
    constraints: Callable[[Any], object] | None
    program: str | None
    options: Options
    _transcription: Transcription | None = None
    _solver: BuiltInSolver | ExecutableSolver | None = None
    _structure: list[Any] = field(default_factory=list)

    def solve(self, discretised: DiscretisedProblem) -> tuple[list[SolveOutcome], Trajectory | None]:
        """Solve a window. Return how each attempt went, and the solution if there is one."""
        self._transcription = transcription = self._transcription or self._build(discretised)
        transcription.load(discretised)
        now = list_structure(transcription.pyomo, transcription.definitions) if self.constraints else []
        if self._solver is None or [*map(id, now)] != [*map(id, self._structure)]:
            self._solver = make_solver(transcription.pyomo, self.program, transcription.definitions)
            self._structure = now
        outcomes = solve_with_rescue(self._solver, "shifted", self.options)
        solution = transcription.get_trajectory() if outcomes[-1].converged else None
        return outcomes, solution if solution and np.isfinite(solution.outputs[-1]).all() else None

    def _build(self, discretised: DiscretisedProblem) -> Transcription:
        transcription = Transcription(discretised)
        add_bounds(transcription.pyomo, transcription.model, self.bounds)
        returned = self.constraints(transcription.pyomo) if self.constraints else None
        if isinstance(returned, Component) and returned.parent_block() is None:
            transcription.pyomo.returned = returned
        return transcription


@dataclass(frozen=True)
class MheState:
    """All that moving-horizon estimation carries from one step to the next.

    Attributes:
        window: it is None where it has to fill again.
        due: the day from which a row is solved for.
        correction: what the last solve added to the filter's mean. It is None if that solve failed.
    """

    bank: FilterBank
    window: Window | None = None
    due: float = -np.inf
    correction: Float[Array, "reported"] | None = None

    @property
    def time(self) -> float:
        """The day that it has reached."""
        return self.bank.time

    @property
    def looks_back_to(self) -> float:
        """The earliest day whose data it may still need."""
        return self.bank.looks_back_to


@dataclass(frozen=True)
class MovingHorizon:
    """A `StepIterator` that filters a problem, and solves its window `every` so many days."""

    kalman: SigmaPointFilter
    find_prior: PriorFinder
    shape: WindowShape
    every: float
    solver: WindowSolver

    def __call__(self, problem: Problem, state: MheState, wanted: float) -> Iterator[tuple[MheState, StepReport]]:
        """The arrival cost takes nothing from the solves, so those that no wanted report rests on are left out."""
        model = problem.model
        rows = set(problem.times[problem.times > state.time].tolist())
        for done in run_bank(self.kalman, problem, state.bank, self.find_prior):
            report = make_report(self.kalman, problem, done)
            if _identify_leader(done.bank) != _identify_leader(state.bank):
                # The arrival costs come from another account of the past, so the window has to fill again.
                state = replace(state, window=None, due=-np.inf, correction=0 * report.moments.mean)
            window = (state.window or Window.from_step(model, done)).advance(model, done, self.shape)
            state = replace(state, bank=done.bank, window=window)
            best = done.outcomes[0].result
            update = (best.updated.mean - best.predicted.mean)[model.layout.point]
            if (np.abs(update[model.logarithmic]) > _MAX_UPDATE).any():
                state = replace(state, due=-np.inf)
            if report.time in rows and report.time >= state.due:
                state = replace(state, due=report.time + _PUNCTUALITY * self.every, correction=None)
                if state.due >= wanted:
                    state, report = self._solve_window(problem, state, window, done, report)
            if report.solve is None:
                report = self._report_unsolved(state, done, report)
            yield state, report

    def _solve_window(
        self, problem: Problem, state: MheState, window: Window, done: BankStep, report: StepReport
    ) -> tuple[MheState, StepReport]:
        started = time.perf_counter()
        with np.errstate(all="ignore"):
            discretised = window.discretise(problem.replace(learned=report.noise), self.shape.elements)
            outcomes, solution = self.solver.solve(discretised)
        effort = sum(outcome.iterations for outcome in outcomes), time.perf_counter() - started, window.days
        if solution is None:
            detail = f"IPOPT ended with '{outcomes[-1].status}', so this is a prediction"
            incidents = [*report.incidents, Incident(report.time, "unsolved", detail)]
            report = replace(self._report_unsolved(state, done, report), incidents=incidents)
            return replace(state, due=-np.inf), replace(report, solve=Solve("predicted", *effort))
        outputs = apply_log(solution.outputs[-1], problem.model.positive_outputs)
        correction = np.concatenate([solution.points[-1], solution.errors[-1], outputs]) - report.moments.mean
        state = replace(state, window=window.with_solution(discretised.mesh.grid, solution), correction=correction)
        solve = Solve("solved" if len(outcomes) == 1 else "rescued", *effort)
        return state, replace(report, moments=_correct(report.moments, correction), solve=solve)

    def _report_unsolved(self, state: MheState, done: BankStep, report: StepReport) -> StepReport:
        """Report the filter's estimate with the last solve's correction or, if there is none, its prediction."""
        if state.correction is None:
            return replace(report, moments=self.kalman.get_moments(done.predicted), solve=Solve("predicted"))
        return replace(report, moments=_correct(report.moments, state.correction), solve=Solve("filtered"))


def _identify_leader(bank: FilterBank) -> tuple[Any, ...]:
    """Return what tells the most probable hypothesis from others, and from those of another prior."""
    return bank.initialised_until, bank.hypotheses[0].label, bank.hypotheses[0].noise.events


def _correct(moments: Moments, correction: Float[Array, "reported"]) -> Moments:
    """Move the filter's mean. Its mean squared error about the new value is larger, but is at most doubled here."""
    growth = 1 + np.minimum(correction**2 / (moments.variance + 1e-300), 1)
    wider = np.sqrt(growth[: len(moments.covariance)])
    return Moments(moments.mean + correction, moments.variance * growth, moments.covariance * np.outer(wider, wider))
