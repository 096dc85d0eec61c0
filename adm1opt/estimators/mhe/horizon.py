"""Moving-horizon estimation, one step at a time: a filter carries the arrival cost, and IPOPT solves the window."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pyomo.core.base.component import Component

from adm1opt.arrays import Array
from adm1opt.estimators.collocation.bounds import Bounds, add_bounds
from adm1opt.estimators.collocation.discretised import DiscretisedProblem
from adm1opt.estimators.collocation.transcription import Transcription
from adm1opt.estimators.mhe.window import Window, WindowShape
from adm1opt.inference.causal import Solve, StepReport
from adm1opt.inference.gaussian import Gaussian
from adm1opt.inference.gaussian_sum import BankStep, FilterBank, run_bank
from adm1opt.inference.kalman import Incident, SigmaPointFilter
from adm1opt.inference.problem import Moments, Problem, Trajectory
from adm1opt.inference.reporting import report
from adm1opt.nlp.ipopt import BuiltIn, Executable, Options, Outcome, attempts, solver_for
from adm1opt.nlp.program import structure

_NEWS = 0.1  # a change in a logarithm, by one step's readings, that the last solve no longer speaks for
_PUNCTUAL = 0.9  # a row that comes this share of `every` after a solve gets the next one, so that jitter skips none


@dataclass(frozen=True)
class MheState:
    """All that moving-horizon estimation carries from one step to the next.

    Attributes:
        window: None where it has to fill again.
        due: the time from which a row is solved for.
        correction: what the last solve added to the filter's mean. None if that solve failed.
    """

    bank: FilterBank
    window: Window | None = None
    due: float = -np.inf
    correction: Array | None = None

    @property
    def time(self) -> float:
        return self.bank.time

    @property
    def looks_back_to(self) -> float:
        return self.bank.looks_back_to


@dataclass(frozen=True)
class Horizon:
    """Follows a problem, and solves its window `every` so many days."""

    forward: SigmaPointFilter
    shape: WindowShape
    every: float
    solver: "WindowSolver"

    def __call__(self, problem: Problem, state: MheState, wanted: float) -> Iterator[tuple[MheState, StepReport]]:
        """The arrival cost takes nothing from the solves, so those that no wanted report rests on are left out."""
        forward, model, rows = self.forward, self.forward.model, problem.times
        for done in run_bank(forward, problem, state.bank):
            told, searched = report(forward, problem, done), done.bank.explained != state.bank.explained
            window = (state.window or Window.opened(model, done)).after(model, done, self.shape)
            state, is_row = replace(state, bank=done.bank, window=window), _among(told.time, rows)
            update = done.results[0].update.belief.mean - done.results[0].predicted.mean
            if (np.abs(update[np.flatnonzero(model.logarithmic)]) > _NEWS).any():
                state = replace(state, due=-np.inf)
            if is_row and told.time >= state.due:
                state = replace(state, due=told.time + _PUNCTUAL * self.every, correction=None)
                if state.due >= wanted:
                    state, told = self._solved(state, window, done, told)
            if told.solve is None:
                told = self._carried(state, done, told)
            # A search brings new hypotheses, which the beliefs at the window's edges know nothing of.
            state = replace(state, window=None, due=-np.inf) if searched else state
            yield state, told

    def _solved(self, state: MheState, window: Window, done: BankStep, told: StepReport) -> tuple[MheState, StepReport]:
        started, model = time.perf_counter(), self.forward.model
        with np.errstate(all="ignore"):
            case = window.case(model, told.process_noise_std, self.shape.count)
            outcomes, solution = self.solver.solve(case)
        effort = sum(outcome.iterations for outcome in outcomes), time.perf_counter() - started, window.days
        if solution is None:
            failure = Incident(
                told.time, "unsolved", f"IPOPT ended with '{outcomes[-1].status}', so this is a prediction"
            )
            told = replace(self._carried(state, done, told), incidents=[*told.incidents, failure])
            return replace(state, due=-np.inf), replace(told, solve=Solve("predicted", *effort))
        outputs = solution.outputs[-1]
        logs = np.log(outputs, out=outputs.copy(), where=model.positive_outputs)
        mean = np.concatenate([solution.points[-1], solution.errors[-1], logs])
        correction = mean - told.moments.mean
        state = replace(state, window=window.along(case.mesh.grid, solution), correction=correction)
        solve = Solve("solved" if len(outcomes) == 1 else "rescued", *effort)
        return state, replace(told, moments=_corrected(told.moments, correction), solve=solve)

    def _carried(self, state: MheState, done: BankStep, told: StepReport) -> StepReport:
        """Without a solve: the filter's estimate with the last correction or, lacking that, its prediction."""
        if state.correction is not None:
            return replace(told, moments=_corrected(told.moments, state.correction), solve=Solve("filtered"))
        predicted = Gaussian.collapse([stage.predicted for stage in done.results], done.weights)
        return replace(told, moments=self.forward.moments(predicted), solve=Solve("predicted"))


def _corrected(moments: Moments, correction: Array) -> Moments:
    """The filter's spread is about its mean, and the wider about another value. A variance at most doubles."""
    growth = 1 + np.minimum(correction**2 / (moments.variance + 1e-300), 1)
    wider = np.sqrt(growth[: len(moments.covariance)])
    return Moments(moments.mean + correction, moments.variance * growth, moments.covariance * np.outer(wider, wider))


def _among(time: float, times: Array) -> bool:
    return bool(times[min(int(np.searchsorted(times, time)), len(times) - 1)] == time)


# One Pyomo model for all the windows of a run.


class WindowSolver:
    """Builds the model for the first window, and loads every later one into it.

    Args:
        constraints: the user's, which may keep the model and change it between solves.
        program, options: the executable, if not the built-in IPOPT, and what is laid over its profiles.
    """

    def __init__(
        self, bounds: Bounds, constraints: Callable[[Any], object] | None, program: str | None, options: Options
    ) -> None:
        self._bounds, self._constraints, self._program, self._options = bounds, constraints, program, options
        self._transcription: Transcription | None = None
        self._solver: BuiltIn | Executable | None = None
        self._structure: list[Any] = []

    def solve(self, case: DiscretisedProblem) -> tuple[list[Outcome], Trajectory | None]:
        """How each attempt went, and the solution if there is one."""
        self._transcription = transcription = self._transcription or self._built(case)
        transcription.load(case)
        m, definitions = transcription.pyomo, transcription.definitions
        now = structure(m, definitions) if self._constraints else []
        if self._solver is None or [*map(id, now)] != [*map(id, self._structure)]:
            self._solver, self._structure = solver_for(m, self._program, definitions), now
        outcomes = attempts(self._solver, "shifted", self._options)
        solution = transcription.trajectory() if outcomes[-1].converged else None
        return outcomes, solution if solution and np.isfinite(solution.outputs[-1]).all() else None

    def _built(self, case: DiscretisedProblem) -> Transcription:
        transcription = Transcription(case)
        add_bounds(transcription.pyomo, case.problem.model, self._bounds)
        returned = self._constraints(transcription.pyomo) if self._constraints else None
        if isinstance(returned, Component) and returned.parent_block() is None:
            transcription.pyomo.returned = returned
        return transcription
