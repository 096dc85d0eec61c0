"""The log against the model, whatever any estimator says: which jumps, if any, explain the readings far better.

A fault bends the search for the digester's past, and so hides from a filter that starts there. The likeliest few are
therefore undone in turn, and each gets a search and a filter of its own.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from adm1opt.dae.data import Quality
from adm1opt.digester.setup import get_default_initialiser
from adm1opt.errors import SolverError
from adm1opt.inference.gaussian import PriorComponent
from adm1opt.inference.initialiser import RECORD_DAYS
from adm1opt.inference.problem import Problem
from adm1opt.inference.robust import find_outliers
from adm1opt.reconciliation.glr import Jump, JumpTest, Pass
from adm1opt.reconciliation.suspects import LARGEST, FaultHypothesis
from adm1opt.runtime import Progress, silent

PROVEN = 3.0  # the log odds at which a jump counts as found
_SUSPICIOUS, _STEPPED = 1.0, -1.5  # those at which it is tried; the second for a step in a feed's record
_PLAIN = 50.0  # those beyond which no other past could explain it away
_RIVAL = 3.0  # how far behind the best another suspect is still named
_NEARLY = 0.8  # the share of the best suspect's log odds that earns another a trial
_SHORTLIST, _MOST_FAULTS = 3, 3
_REFINEMENTS, _SETTLED = 3, 0.15  # a jump is tried again until its size changes by less than this share


class Fault(NamedTuple):
    """A suspect has been `factor` times what the model took it for, from `day` on.

    That day very likely lies within `span`. The `rivals` would do nearly as well.
    """

    suspect: FaultHypothesis
    day: float
    span: tuple[float, float]
    factor: float
    odds: float
    rivals: tuple[FaultHypothesis, ...]


@dataclass(frozen=True)
class Audit:
    """What was found, and the filter's `innovations` once that is allowed for: `sensor` and `sigmas` by time.

    Those are NaN if no filter could follow the readings.
    """

    faults: tuple[Fault, ...]
    innovations: pd.DataFrame
    set_aside: pd.DataFrame


class _Trial(NamedTuple):
    jump: Jump
    past: PriorComponent
    passes: list[Pass]


def audit(problem: Problem, progress: Progress = silent) -> Audit:
    """Of an `explained` problem."""
    # A filter takes the first readings after a jump for spikes too. Only those that their neighbours disown are.
    every = problem.readings
    heard, disowned = every.quality <= Quality.UNUSED, np.zeros(len(every), bool)
    disowned[heard] = find_outliers(problem.model, every[heard])
    problem = replace(problem, readings=every.with_quality(heard & ~disowned, Quality.GOOD))
    hearing, faults = JumpTest(problem), list[Fault]()
    known: tuple[Jump, ...] = ()
    progress("checking the log against the model", None)
    assert problem.mixture
    past, passes = problem.mixture.components[0], hearing.passes(problem.mixture.components[0], known)
    while len(faults) < _MOST_FAULTS and (shortlist := _shortlist(hearing, passes)):
        progress("trying likely faults", None)
        trials = [trial for jump in shortlist if (trial := _tried(hearing, past, known, jump))]
        if not trials:
            break
        best, *rest = sorted(trials, key=lambda trial: -trial.jump.evidence)
        innocent = max(one.null_evidence for one in (*passes, *(one for trial in trials for one in trial.passes)))
        if PROVEN < best.jump.evidence - innocent < _PLAIN:
            others = (one for other in problem.mixture.components[1:] for one in hearing.passes(other, known))
            innocent = max([innocent, *(one.null_evidence for one in others)])
        if (odds := best.jump.evidence - innocent) < PROVEN:
            break
        close = (hearing.suspects[t.jump.suspect] for t in rest if t.jump.evidence > best.jump.evidence - _RIVAL)
        rivals = tuple(other for other in close if other.names != hearing.suspects[best.jump.suspect].names)
        day, first, last = problem.grid[[best.jump.step, *best.jump.span]].clip(min=0).tolist()
        faults.append(
            Fault(hearing.suspects[best.jump.suspect], day, (first, last), float(np.exp(best.jump.size)), odds, rivals)
        )
        past, known = best.past, (*known, best.jump)
        passes = hearing.passes(past, known) or passes
    names, last = (
        np.array([s.name for s in problem.model.instruments]),
        max(passes, key=lambda one: one.null_evidence, default=None),
    )
    used, aside = problem.used, problem.readings[~np.isin(problem.readings.quality, (Quality.GOOD, Quality.REPEATED))]
    innovations = pd.DataFrame(
        {"sensor": names[used.sensor], "sigmas": last.sigmas if last else np.nan}, problem.to_times(used.start)
    )
    listed = pd.DataFrame({"sensor": names[aside.sensor], "reason": aside.reasons}, problem.to_times(aside.start))
    return Audit(tuple(faults), innovations, listed)


def _shortlist(hearing: JumpTest, passes: list[Pass]) -> list[Jump]:
    """The jumps that are worth a trial. Each suspect is heard at the roughness that suits it."""
    if not passes:
        return []
    innocent = max(one.null_evidence for one in passes)
    each = (max(own, key=lambda jump: jump.evidence) for own in zip(*(one.jumps for one in passes), strict=True))
    ranked = sorted(each, key=lambda jump: -jump.evidence)
    least = innocent + max(_SUSPICIOUS, _NEARLY * (ranked[0].evidence - innocent) - _RIVAL)
    leading = [jump for jump in ranked if jump.evidence > least][:_SHORTLIST]
    stepped = [jump for jump in ranked if hearing.suspects[jump.suspect].steps is not None][:1]
    return list(dict.fromkeys(leading + [jump for jump in stepped if jump.evidence > innocent + _STEPPED]))


def _tried(hearing: JumpTest, past: PriorComponent, known: tuple[Jump, ...], jump: Jump) -> _Trial | None:
    """The same suspect's jump, as a filter judges it that is linearised where the jump has happened."""
    problem, jump = hearing.problem, jump._replace(size=float(np.clip(jump.size, -LARGEST, LARGEST)))
    days = min(RECORD_DAYS, problem.schedule.edges[-1])
    if hearing.suspects[jump.suspect].kind != "model" and problem.grid[jump.step] < days:
        with suppress(SolverError):
            past = get_default_initialiser(problem.system).refine(_undone(hearing, (*known, jump)), days, {}).best
    for _ in range(_REFINEMENTS):
        if not (passes := hearing.passes(past, known, jump)):
            return None
        before, jump = jump, max((one.jumps[jump.suspect] for one in passes), key=lambda own: own.evidence)
        if abs(jump.size / before.size - 1) < _SETTLED or abs(jump.size) > LARGEST:
            break
    return _Trial(jump, past, passes)


def _undone(hearing: JumpTest, made: tuple[Jump, ...]) -> Problem:
    """The problem whose log has been put right."""
    problem = hearing.problem
    readings, feed, sensors = problem.readings, problem.schedule, np.array([s.name for s in problem.model.instruments])
    for jump in made:
        suspect, day = hearing.suspects[jump.suspect], problem.grid[jump.step]
        if suspect.kind == "sensor":
            wrong = np.isin(sensors[readings.sensor], suspect.names) & (readings.end > day)
            readings = replace(readings, value=readings.value * np.exp(-jump.size * wrong))
        elif suspect.kind == "feed":
            feed = feed.regrid(np.union1d(feed.edges, max(day, 0.0)))
            wrong = np.outer(feed.edges[:-1] >= day, np.isin(feed.names, suspect.names))
            feed = replace(feed, values=feed.values * np.exp(jump.size * wrong))
    return replace(problem, readings=readings, schedule=feed)
