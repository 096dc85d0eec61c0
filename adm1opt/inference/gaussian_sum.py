"""Filters side by side, one for each explanation of a plant's past, weighed by how well each predicts.

A filter that starts wide settles on what its first linearisations suggest, and cannot take that back. So now and then,
as the log grows, the pasts are searched again, and new filters go through the log from its start to join the others.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from adm1opt.arrays import Array
from adm1opt.digester.history_search import PriorComponent, revise
from adm1opt.digester.setup import LEAD
from adm1opt.errors import SolverError
from adm1opt.inference.gaussian import Gaussian
from adm1opt.inference.kalman import FilterState, Incident, SigmaPointFilter, StepResult
from adm1opt.inference.problem import Problem, iterate_steps

REVIEWS = (1.0, 4.0, 16.0)  # days
COLLAPSE_DAY = 24.0  # the day on which the filters become one
_MOST = 4
_THOROUGH_REVIEWS, _THOROUGH_MOST = (2.0, 8.0), 6  # further reviews, and the hypotheses that are then kept
_NEGLIGIBLE = 15.0  # log evidence behind the best
# Two filters of one and the same past differ by a few units of log evidence, through linearisation alone.
_DOUBT = 2.5


@dataclass(frozen=True)
class Hypothesis:
    """A filter's track, and the explanation that it started from."""

    state: FilterState
    kind: str = ""
    draw: Gaussian | None = None


@dataclass(frozen=True)
class FilterBank:
    """The hypotheses at one time, the most probable first.

    Attributes:
        explained: the days of the log that the latest search has seen. Until then its filters keep their guides.
        thorough: whether each review searches every kind of past afresh, and not only near those that are left.
    """

    time: float
    hypotheses: tuple[Hypothesis, ...]
    explained: float = np.inf
    thorough: bool = False

    @classmethod
    def of(
        cls,
        forward: SigmaPointFilter,
        problem: Problem,
        found: list[PriorComponent],
        days: float,
        thorough: bool = False,
    ) -> Self:
        """Before a plant's first row, from the explanations of its first `days`."""
        known, hypotheses = problem.used[problem.used.end <= days], []
        for one in found:
            if one.neg_log_evidence < found[0].neg_log_evidence + _NEGLIGIBLE:
                prior, likely = one.beliefs
                hypotheses.append(Hypothesis(forward.initial_state(prior, -LEAD, known, likely), one.kind, one.draw))
        return cls(-LEAD, tuple(hypotheses), min(days, problem.times[-1]), thorough)

    @classmethod
    def from_prior(cls, forward: SigmaPointFilter, problem: Problem) -> Self:
        """One filter, before a problem's start."""
        return cls(problem.start, (Hypothesis(forward.initial_state(problem.prior, problem.start, problem.used[:0])),))

    @property
    def next_reinitialisation(self) -> float:
        """The day of the next search."""
        days = REVIEWS + _THOROUGH_REVIEWS * self.thorough
        return min((day for day in days if day > self.explained and self.hypotheses[0].draw), default=np.inf)

    @property
    def looks_back_to(self) -> float:
        return -np.inf if self.next_reinitialisation < np.inf else self.time


@dataclass(frozen=True)
class BankStep:
    """One step of a bank: each filter's stage, and their weights before its readings."""

    bank: FilterBank
    results: list[StepResult]
    weights: Array
    incidents: list[Incident]


def evidence_weights(evidences: list[float]) -> Array:
    odds = np.exp(np.subtract(evidences, max(evidences)) / _DOUBT)
    return odds / odds.sum()


def dropped(day: float) -> Incident:
    return Incident(day, "dropped", "a hypothesis about the past could not be integrated")


def run_bank(forward: SigmaPointFilter, problem: Problem, bank: FilterBank) -> Iterator[BankStep]:
    """Follow a problem from the bank's time. Until the last review, it must reach back to the log's start."""
    for step in iterate_steps(problem.cut_before(bank.time)):
        tried = [(one, forward.step(one.state, step)) for one in bank.hypotheses]
        if not (alive := [(one, stage) for one, stage in tried if stage]):
            raise forward.make_failure(problem, step)
        incidents = list(alive[0][1].incidents)
        if len(alive) < len(tried):
            incidents.append(dropped(step.end))
        before = evidence_weights([one.state.evidence for one, _ in alive])

        hypotheses, explained = [replace(one, state=stage.state) for one, stage in alive], bank.explained
        if step.end >= bank.next_reinitialisation:
            earlier, explained = {one.kind: one.draw for one in reversed(hypotheses) if one.draw}, step.end
            hypotheses += _reviewed(forward, problem, revise(problem, explained, earlier, bank.thorough), explained)
        if step.end >= explained:
            hypotheses = [replace(one, state=replace(one.state, linearisation=None)) for one in hypotheses]
        kept = _thinned(hypotheses, _THOROUGH_MOST if bank.thorough else _MOST, merge=step.end >= COLLAPSE_DAY)
        bank = FilterBank(step.end, kept, explained, bank.thorough)
        yield BankStep(bank, [stage for _, stage in alive], before, incidents)


def _reviewed(forward: SigmaPointFilter, problem: Problem, found: list[PriorComponent], day: float) -> list[Hypothesis]:
    """New hypotheses at `day`."""
    fresh = []
    for one in found:
        try:
            (hypothesis,) = FilterBank.of(forward, problem, [one], day).hypotheses
            stage = next(stage for stage in forward.run(problem, hypothesis.state) if stage.step.end >= day)
        except SolverError:
            continue  # the running filters go on without this rival
        fresh.append(replace(hypothesis, state=stage.state))
    return fresh


def _thinned(hypotheses: list[Hypothesis], most: int, merge: bool) -> tuple[Hypothesis, ...]:
    best, *others = sorted(hypotheses, key=lambda one: -one.state.evidence)[:most]
    kept = (best, *(one for one in others if one.state.evidence > best.state.evidence - _NEGLIGIBLE))
    if not merge or len(kept) == 1:
        return kept
    belief = Gaussian.collapse(
        [one.state.belief for one in kept], evidence_weights([one.state.evidence for one in kept])
    )
    return (replace(best, state=replace(best.state, belief=belief)),)
