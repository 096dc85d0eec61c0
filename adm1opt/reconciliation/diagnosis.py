"""Test the log against the model, apart from any estimator: which jumps, if any, explain the readings far better?

A fault bends the search for the digester's past, and so hides from a filter that starts there. The likeliest jumps of
the GLR test are therefore undone in the log, one at a time, and each gets a search and a filter of its own. This search
and its thresholds are heuristics of our own, from twins.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pandas as pd

from adm1opt.dae.data import Quality
from adm1opt.digester.setup import get_default_initialiser
from adm1opt.errors import SolverError
from adm1opt.inference.gaussian import PriorComponent
from adm1opt.inference.initialiser import RECORD_DAYS, find_last_day
from adm1opt.inference.problem import Problem
from adm1opt.inference.robust import find_outliers
from adm1opt.reconciliation.glr import MAX_JUMP, FaultHypothesis, FilterPass, Jump, JumpTest
from adm1opt.runtime import Progress, silent

# These are log odds of a jump against none.
_MIN_REPORTED = 3.0  # About 20 to 1.
_MIN_REFINED = 1.0
_MIN_REFINED_RECORD_STEP = -1.5
_CERTAIN = 50.0  # Beyond this, no other past could explain a jump away.
_RIVAL_MARGIN = 3.0  # A hypothesis that is less far behind the best one is named too.
_SHORTLIST_SHARE = 0.8  # A jump is refined if it has about this share of the best one's log odds.
_MAX_SHORTLIST = 3
_MAX_FAULTS = 3
_MAX_REFINEMENTS = 3
_SIZE_TOLERANCE = 0.15  # A jump is refined until its size changes by less than this share.

_by_evidence = attrgetter("evidence")


class Fault(NamedTuple):
    """A jump that was found: from `day` on, something has been `factor` times what the model took it for.

    Attributes:
        span: the days between which it began, nine times in ten.
        log_odds: its log odds against no jump.
        rivals: the hypotheses that would fit nearly as well.
    """

    hypothesis: FaultHypothesis
    day: float
    span: tuple[float, float]
    factor: float
    log_odds: float
    rivals: tuple[FaultHypothesis, ...]


@dataclass(frozen=True)
class Diagnosis:
    """What is wrong between a log and the model.

    Attributes:
        faults: the jumps, in the order in which they were found.
        innovations: a filter's `sensor` and `sigmas` by time, once the faults are allowed for. The `sigmas` are NaN if
            no filter could follow the readings.
        set_aside: the `sensor` and `reason` of each faulty reading, by time.
    """

    faults: tuple[Fault, ...]
    innovations: pd.DataFrame
    set_aside: pd.DataFrame


class _RefinedJump(NamedTuple):
    """A jump, with the prior that suits it and the passes that scored it."""

    jump: Jump
    start: PriorComponent
    passes: list[FilterPass]


def diagnose_log(problem: Problem, progress: Progress = silent) -> Diagnosis:
    """Search an initialised problem's log for faults."""
    # A filter takes the first readings after a jump for spikes too. Only those unlike their neighbours stay aside.
    usable = problem.readings.quality <= Quality.UNUSED
    usable[usable.copy()] = ~find_outliers(problem.model, problem.readings[usable])
    problem = problem.replace(readings=problem.readings.with_quality(usable, Quality.GOOD))
    faults, passes = _find_faults(problem, progress)
    sigmas = max(passes, key=attrgetter("null_evidence")).sigmas if passes else np.nan
    names = np.array(problem.model.instrument_names)
    used = problem.used
    aside = problem.readings[~np.isin(problem.readings.quality, (Quality.GOOD, Quality.REPEATED))]
    return Diagnosis(
        tuple(faults),
        pd.DataFrame({"sensor": names[used.sensor], "sigmas": sigmas}, problem.to_times(used.start)),
        pd.DataFrame({"sensor": names[aside.sensor], "reason": aside.reasons}, problem.to_times(aside.start)),
    )


def _find_faults(problem: Problem, progress: Progress) -> tuple[list[Fault], list[FilterPass]]:
    """Find one fault after another. Return them, and the last passes, which allow for them."""
    progress("checking the log against the model", None)
    assert problem.mixture
    start, *other_starts = problem.mixture.components
    test = JumpTest(problem)
    known: list[Jump] = []
    faults: list[Fault] = []
    passes = test.run(start, known)
    while passes and len(faults) < _MAX_FAULTS and (shortlist := _make_shortlist(passes)):
        progress("trying likely faults", None)
        refined = [found for jump in shortlist if (found := _refine_jump(test, start, known, jump))]
        if not refined:
            break
        (jump, start, _), *rest = sorted(refined, key=lambda found: -found.jump.evidence)
        log_odds = jump.evidence - _max_null_evidence([passes, *(found.passes for found in refined)])
        if _MIN_REPORTED < log_odds < _CERTAIN:
            log_odds = min(log_odds, jump.evidence - _max_null_evidence(test.run(s, known) for s in other_starts))
        if log_odds < _MIN_REPORTED:
            break
        rivals = tuple(
            other.hypothesis
            for other, _, _ in rest
            if other.evidence > jump.evidence - _RIVAL_MARGIN and other.hypothesis.names != jump.hypothesis.names
        )
        day, first, last = problem.grid[[jump.step, *jump.span]].clip(min=0).tolist()
        faults.append(Fault(jump.hypothesis, day, (first, last), float(np.exp(jump.size)), log_odds, rivals))
        known.append(jump)
        passes = test.run(start, known) or passes
    return faults, passes


def _max_null_evidence(runs: Iterable[list[FilterPass]]) -> float:
    return max((each.null_evidence for passes in runs for each in passes), default=-np.inf)


def _find_best_jump(passes: list[FilterPass], hypothesis: FaultHypothesis) -> Jump:
    """Return a hypothesis's jump at the level of process noise that suits it best."""
    return max((each.jumps[hypothesis] for each in passes), key=_by_evidence)


def _make_shortlist(passes: list[FilterPass]) -> list[Jump]:
    """Return the jumps that are worth refining: the leading ones, and the best at a step in a feed's record."""
    null = _max_null_evidence([passes])
    ranked = sorted((_find_best_jump(passes, h) for h in passes[0].jumps), key=_by_evidence, reverse=True)
    threshold = null + max(_MIN_REFINED, _SHORTLIST_SHARE * (ranked[0].evidence - null) - _RIVAL_MARGIN)
    leading = [jump for jump in ranked if jump.evidence > threshold]
    plausible = [jump for jump in ranked if jump.evidence > null + _MIN_REFINED_RECORD_STEP]
    stepped = [jump for jump in plausible if jump.hypothesis.record_steps is not None]
    return list(dict.fromkeys(leading[:_MAX_SHORTLIST] + stepped[:1]))


def _refine_jump(test: JumpTest, start: PriorComponent, known: list[Jump], jump: Jump) -> _RefinedJump | None:
    """Score a jump anew, from a prior that allows for it, with a filter that is linearised where it has happened."""
    problem = test.problem
    jump = jump._replace(size=float(np.clip(jump.size, -MAX_JUMP, MAX_JUMP)))
    days = find_last_day(problem, RECORD_DAYS)
    if jump.hypothesis.kind != "model" and problem.grid[jump.step] < days:
        with suppress(SolverError):
            start = get_default_initialiser(problem.system).refine(_undo_jumps(problem, [*known, jump]), days, {}).best
    for _ in range(_MAX_REFINEMENTS):
        if not (passes := test.run(start, known, jump)):
            return None
        size = jump.size
        jump = _find_best_jump(passes, jump.hypothesis)
        if abs(jump.size / size - 1) < _SIZE_TOLERANCE or abs(jump.size) > MAX_JUMP:
            break
    return _RefinedJump(jump, start, passes)


def _undo_jumps(problem: Problem, jumps: list[Jump]) -> Problem:
    """Return the problem with its readings and feeds corrected for some jumps."""
    readings = problem.readings
    feed = problem.schedule
    for hypothesis, step, size, _, _ in jumps:
        day = problem.grid[step]
        if hypothesis.kind == "sensor":
            wrong = np.isin(problem.model.instrument_names, hypothesis.names)[readings.sensor] & (readings.end > day)
            readings = replace(readings, value=readings.value * np.exp(-size * wrong))
        elif hypothesis.kind == "feed":
            feed = feed.regrid(np.union1d(feed.edges, max(day, 0.0)))
            wrong = np.outer(feed.edges[:-1] >= day, np.isin(feed.names, hypothesis.names))
            feed = replace(feed, values=feed.values * np.exp(size * wrong))
    return problem.replace(readings=readings, schedule=feed)
