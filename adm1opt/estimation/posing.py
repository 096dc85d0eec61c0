"""From a plant and its log to an estimation problem, with nothing left for the user to tune."""

from dataclasses import replace
from functools import partial

import numpy as np

from adm1opt.errors import EmptyLog, InputError, SolverError
from adm1opt.estimation.explanations import explain
from adm1opt.estimation.filtering import Filter
from adm1opt.estimation.gaussian import Gaussian
from adm1opt.estimation.plausibility import check_log
from adm1opt.estimation.problem import Problem
from adm1opt.estimation.smoothing import reported, smooth
from adm1opt.estimation.unknowns import ROUGHNESS, estimation_model, with_known_state
from adm1opt.plant.events import Quality
from adm1opt.plant.log import Log
from adm1opt.plant.plant import Plant
from adm1opt.plant.pooling import Events, pooled
from adm1opt.plant.screening import screened
from adm1opt.progress import Progress, silent
from adm1opt.simulation.model import Model

MOST_TIMES, MOST_DAYS = 40_000, 2_000
LEAD = 1 / 24  # days before the first row at which the prior applies, so that fast states have relaxed by then
FIRST_LOOK = 1.0  # days of the log that may shape a causal estimator's first prior

OPENING = 60.0  # days of the log that may shape a whole-record estimator's prior
CONVINCING = 3.0  # the gain in log evidence that a rougher model must bring
_UNKNOWN = Gaussian(np.zeros(0), np.zeros((0, 0)))


def outline(plant: Plant, log: Log, roughness: float = 1.0, days: float = np.inf, *, pool: bool = True) -> Problem:
    """The problem of estimating `plant` from `log`, as yet without a prior.

    Its model may look at the first `days`. Unless that is all of them, no reading is judged by a later one.
    """
    check_log(plant, log)
    events = Events(log.days, log.feed, screened(plant, log.readings, hindsight=days == np.inf))
    times, schedule, readings = pooled(plant, events) if pool else events
    check_size(log.source, len(times), times[-1])
    if not (readings.quality == Quality.GOOD).any():
        raise EmptyLog(f"{log.source}: has no reading that can be right; see adm1opt check")
    readings = with_known_state(plant, readings)
    model = estimation_model(plant, readings[readings.end <= days], roughness)
    return Problem(model, _UNKNOWN, schedule, readings, -LEAD, times, None, plant, log, log.times[0])


def explained(plant: Plant, log: Log, progress: Progress = silent) -> Problem:
    """For whole-record estimators: the problem with its spikes set aside, and with its `pasts`."""
    problem, days = outline(plant, log), min(OPENING, log.feed.edges[-1])
    readings = problem.readings
    for attempt in range(2):
        found = explain(problem, days, partial(progress, "finding the digester's past"))
        prior, likely = found[0].beliefs
        trial = replace(problem, prior=likely, readings=readings)
        model, spikes = _roughened(trial, plant, progress)
        problem = replace(trial, model=model, prior=prior, readings=trial.readings.without(spikes))
        if attempt or not spikes:  # otherwise they may have misled the search
            break
    return replace(problem, pasts=tuple(found))


def guessed(problem: Problem, progress: Progress = silent) -> Problem:
    """An `explained` problem, with a smoother's trajectory from its best past as the guess."""
    guess, _ = smooth(replace(problem, prior=problem.pasts[0].beliefs[1]), advance=partial(progress, "smoothing"))
    return replace(problem, guess=guess)


def _roughened(trial: Problem, plant: Plant, progress: Progress) -> tuple[Model, list[int]]:
    """The model with the random walks that the readings make most probable, and the readings that it finds spikes.

    Walks that a real plant needs would throw away much of what a well-modelled one's log says.
    """
    best: tuple[Model, list[int]] | None = None
    most = -np.inf
    for attempt, roughness in enumerate(ROUGHNESS, 1):
        model, spikes = estimation_model(plant, trial.readings, roughness), []
        forward = Filter(model, skip_spikes=True)
        stages = forward.stages(trial, forward.begin(trial.prior, trial.start, trial.used))
        try:
            for stage in reported(stages, trial, partial(progress, f"following the readings, pass {attempt}")):
                spikes += stage.step.due[stage.held].tolist()
        except SolverError as error:
            failure = error
            continue
        if stage.track.evidence < most + CONVINCING:
            break
        best, most = (model, spikes), stage.track.evidence
    if best is None:
        raise failure
    return best


def check_size(source: str, times: int, days: float) -> None:
    if times > MOST_TIMES or days > MOST_DAYS:
        raise InputError(
            f"{source}: has {times:,} times over {days:,.0f} days; one estimate takes at most "
            f"{MOST_TIMES:,} and {MOST_DAYS:,}. Choose a part with start and end"
        )
