"""Moving-horizon estimation, one step at a time: a filter carries the arrival cost, and IPOPT solves the window."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from adm1opt.collocation.reuse import WindowSolver
from adm1opt.collocation.window import Shape, Window
from adm1opt.core.dae import Array
from adm1opt.estimation.bank import Bank, Round, rounds
from adm1opt.estimation.filtering import Filter, Incident
from adm1opt.estimation.gaussian import Gaussian
from adm1opt.estimation.problem import Moments, Problem
from adm1opt.online.report import Report, Solve
from adm1opt.online.reporting import report

_NEWS = 0.1  # a change in a logarithm, by one step's readings, that the last solve no longer speaks for
_PUNCTUAL = 0.9  # a row that comes this share of `every` after a solve gets the next one, so that jitter skips none


@dataclass(frozen=True)
class Moving:
    """All that moving-horizon estimation carries from one step to the next.

    Attributes:
        window: None where it has to fill again.
        due: the time from which a row is solved for.
        correction: what the last solve added to the filter's mean. None if that solve failed.
    """

    bank: Bank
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

    forward: Filter
    shape: Shape
    every: float
    solver: WindowSolver

    def __call__(self, problem: Problem, state: Moving, wanted: float) -> Iterator[tuple[Moving, Report]]:
        """The arrival cost takes nothing from the solves, so those that no wanted report rests on are left out."""
        forward, model, rows = self.forward, self.forward.model, problem.times
        for done in rounds(forward, problem, state.bank):
            told, searched = report(forward, problem, done), done.bank.explained != state.bank.explained
            window = (state.window or Window.opened(model, done)).after(model, done, self.shape)
            state, is_row = replace(state, bank=done.bank, window=window), _among(told.time, rows)
            update = done.stages[0].update.belief.mean - done.stages[0].predicted.mean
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

    def _solved(self, state: Moving, window: Window, done: Round, told: Report) -> tuple[Moving, Report]:
        started, model = time.perf_counter(), self.forward.model
        with np.errstate(all="ignore"):
            case = window.case(model, told.walks, self.shape.count)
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

    def _carried(self, state: Moving, done: Round, told: Report) -> Report:
        """Without a solve: the filter's estimate with the last correction or, lacking that, its prediction."""
        if state.correction is not None:
            return replace(told, moments=_corrected(told.moments, state.correction), solve=Solve("filtered"))
        predicted = Gaussian.mixture([stage.predicted for stage in done.stages], done.weights)
        return replace(told, moments=self.forward.moments(predicted), solve=Solve("predicted"))


def _corrected(moments: Moments, correction: Array) -> Moments:
    """The filter's spread is about its mean, and the wider about another value. A variance at most doubles."""
    growth = 1 + np.minimum(correction**2 / (moments.variance + 1e-300), 1)
    wider = np.sqrt(growth[: len(moments.covariance)])
    return Moments(moments.mean + correction, moments.variance * growth, moments.covariance * np.outer(wider, wider))


def _among(time: float, times: Array) -> bool:
    return bool(times[min(int(np.searchsorted(times, time)), len(times) - 1)] == time)
