"""From a plant and its log to an estimation problem, with nothing left for the user to tune."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from adm1opt.arguments import check_type
from adm1opt.arrays import Array
from adm1opt.dae.data import Quality
from adm1opt.digester.history_search import explain
from adm1opt.digester.unit_checks import check_log
from adm1opt.digester.unknowns import NOISE_SCALES, build_estimation_model, with_known_state
from adm1opt.errors import EmptyLog, InputError, SolverError
from adm1opt.inference.adaptive_noise import inflation_factor
from adm1opt.inference.gaussian import Gaussian
from adm1opt.inference.kalman import SigmaPointFilter
from adm1opt.inference.model import Model
from adm1opt.inference.problem import Problem
from adm1opt.inference.rts import report_progress, smooth
from adm1opt.logs.log import Log
from adm1opt.plant.plant import Plant
from adm1opt.plant.resample import Events, pool_rows
from adm1opt.plant.screening import screen_readings
from adm1opt.runtime import Progress, silent

MAX_TIMES, MAX_DAYS = 40_000, 2_000
LEAD = 1 / 24  # days before the first row at which the prior applies, so that fast states have relaxed by then
FIRST_LOOK = 1.0  # days of the log that may shape a causal estimator's first prior

OPENING = 60.0  # days of the log that may shape a whole-record estimator's prior
CONVINCING = 3.0  # the gain in log evidence that a rougher model must bring
_ASSUMED = 20
_UNKNOWN = Gaussian(np.zeros(0), np.zeros((0, 0)))


def build_problem(
    plant: Plant, log: Log, roughness: float = 1.0, days: float = np.inf, *, pool: bool = True
) -> Problem:
    """The problem of estimating `plant` from `log`, as yet without a prior.

    Its model may look at the first `days`. Unless that is all of them, no reading is judged by a later one.
    """
    check_type(plant, "plant", Plant)
    check_type(log, "log, which plant.read_log gives,", Log)
    events = Events(log.days, log.feed, screen_readings(plant, log.readings, hindsight=days == np.inf))
    check_log(plant, log, events.readings)
    times, schedule, readings = pool_rows(plant, events) if pool else events
    check_size(log.source, len(times), times[-1])
    if not (readings.quality == Quality.GOOD).any():
        raise EmptyLog(f"{log.source}: has no reading that can be right; see adm1opt check")
    readings = with_known_state(plant, readings)
    model = build_estimation_model(plant, readings[readings.end <= days], roughness)
    return Problem(model, _UNKNOWN, schedule, readings, -LEAD, times, None, plant, log, log.times[0])


def explained(plant: Plant, log: Log, progress: Progress = silent) -> Problem:
    """For whole-record estimators: the problem with its spikes set aside, and with its `pasts`."""
    problem, days = build_problem(plant, log), min(OPENING, log.feed.edges[-1])
    readings = problem.readings
    for attempt in range(2):
        found = explain(problem, days, partial(progress, "finding the digester's past"))
        prior, likely = found[0].beliefs
        trial = replace(problem, prior=likely, readings=readings)
        model, _, spikes, factors = _roughened(trial, plant, progress)
        wider = {sensor.name: own for sensor, own in zip(model.instruments, factors.tolist(), strict=True) if own > 1}
        problem = replace(trial, model=model, prior=prior, readings=trial.readings.set_aside(spikes), inflation=wider)
        if attempt or not spikes:  # otherwise they may have misled the search
            break
    return replace(problem, pasts=tuple(found))


def with_initial_guess(problem: Problem, progress: Progress = silent) -> Problem:
    """An `explained` problem, with a smoother's trajectory from its best past as the guess."""
    guess, _ = smooth(replace(problem, prior=problem.pasts[0].beliefs[1]), advance=partial(progress, "smoothing"))
    return replace(problem, guess=guess)


def _roughened(trial: Problem, plant: Plant, progress: Progress) -> "_Pass":
    """The pass with the random walks that the readings make most probable.

    Walks that a real plant needs would throw away much of what a well-modelled one's log says.
    """
    best: _Pass | None = None
    for attempt, roughness in enumerate(NOISE_SCALES, 1):
        model = build_estimation_model(plant, trial.readings, roughness)
        try:
            tried = _filtered(trial, model, partial(progress, f"following the readings, pass {attempt}"))
        except SolverError as error:
            failure = error
            continue
        if best and tried.evidence < best.evidence + CONVINCING:
            break
        best = tried
    if best is None:
        raise failure
    return best


class _Pass(NamedTuple):
    """`widening` is what each sensor's innovations ask for."""

    model: Model
    evidence: float
    spikes: list[int]
    widening: Array


def _filtered(trial: Problem, model: Model, advance: Callable[[float], None]) -> _Pass:
    forward, spikes, sigmas = SigmaPointFilter(model, skip_spikes=True), [], []
    for stage in report_progress(
        forward.run(trial, forward.initial_state(trial.prior, trial.start, trial.used)), trial, advance
    ):
        spikes += stage.step.due[stage.rejected].tolist()
        sigmas.append(stage.sigmas * ~stage.rejected)
    # Each sensor starts with some readings that were just as stated, so that a few by chance widen nothing.
    squares, counts = (
        np.bincount(trial.used.sensor, own, len(model.instruments)) for own in (np.concatenate(sigmas) ** 2, None)
    )
    return _Pass(model, stage.state.evidence, spikes, inflation_factor((squares + _ASSUMED) / (counts + _ASSUMED)))


def check_size(source: str, times: int, days: float) -> None:
    if times > MAX_TIMES or days > MAX_DAYS:
        raise InputError(
            f"{source}: has {times:,} times over {days:,.0f} days; one estimate takes at most "
            f"{MAX_TIMES:,} and {MAX_DAYS:,}. Choose a part with start and end"
        )
