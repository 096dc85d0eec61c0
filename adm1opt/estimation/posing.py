"""From a plant and its log to an estimation problem, with nothing left for the user to tune."""

from dataclasses import replace
from functools import partial

import numpy as np

from adm1opt.errors import InputError, SolverError
from adm1opt.estimation.past import Past
from adm1opt.estimation.prior import prior_about
from adm1opt.estimation.problem import Problem
from adm1opt.estimation.search import search
from adm1opt.estimation.smoothing import Smoothed, smooth
from adm1opt.estimation.unknowns import estimation_model, with_known_state
from adm1opt.plant.events import Quality, Readings
from adm1opt.plant.log import Log
from adm1opt.plant.plant import Plant
from adm1opt.progress import Progress, silent

MOST_TIMES, MOST_DAYS = 40_000, 2_000

_LEAST_RETENTION = 0.5  # days
_LEAD = 1 / 24  # days before the first row at which the prior applies, so that fast states have relaxed by then
_OPENING = 60.0  # days of the log that may shape the prior
_ROUGHNESS = (1.0, 8.0, 64.0)  # the factors on the random walks from which the readings choose
_CONVINCING = 3.0  # the gain in log evidence that a rougher model must bring


def pose(plant: Plant, log: Log, progress: Progress = silent) -> Problem:
    """The problem of estimating `plant` from `log`, with spikes set aside."""
    _check(plant, log)
    readings = with_known_state(plant, log.readings)
    problem = _posed(plant, log, readings, readings, progress)
    if len(problem.used) < np.sum(readings.quality == Quality.GOOD):  # the spikes may have misled the search
        problem = _posed(plant, log, readings, problem.used, progress)
    return problem


def _posed(plant: Plant, log: Log, readings: Readings, trusted: Readings, progress: Progress) -> Problem:
    days = min(_OPENING, log.feed.edges[-1])
    past = Past.before(plant, estimation_model(plant, readings), log.feed, days)
    trusted = trusted[trusted.quality == Quality.GOOD]
    draw = search(past, log.feed, trusted, days, partial(progress, "finding the digester's past"))
    prior, likely = prior_about(past, draw)

    trial = Problem(past.model, likely, log.feed, readings, -_LEAD, log.days, None, plant, log)
    problem, smoothed = _roughened(trial, plant, progress)
    quality = readings.quality.copy()
    quality[np.flatnonzero(quality == Quality.GOOD)[smoothed.spikes]] = Quality.SET_ASIDE
    return replace(problem, prior=prior, readings=replace(readings, quality=quality), guess=smoothed.trajectory)


def _roughened(trial: Problem, plant: Plant, progress: Progress) -> tuple[Problem, Smoothed]:
    """The problem with the random walks that the readings make most probable, and its smoother's result.

    Walks that a real plant needs would throw away much of what a well-modelled one's log says.
    """
    best: tuple[Problem, Smoothed] | None = None
    for attempt, roughness in enumerate(_ROUGHNESS, 1):
        problem = replace(trial, model=estimation_model(plant, trial.readings, roughness))
        advance = partial(progress, f"following the readings, pass {attempt}")
        try:
            smoothed = smooth(problem, advance=advance, skip_spikes=True)
        except SolverError as error:
            failure = error
            continue
        if best and smoothed.evidence < best[1].evidence + _CONVINCING:
            break
        best = problem, smoothed
    if best is None:
        raise failure
    return best


def _check(plant: Plant, log: Log) -> None:
    if (log.feed.names, log.sensors) != (tuple(plant.feeds), tuple(plant.sensors)):
        raise InputError(f"{log.source}: was read for other feeds or sensors than those of {plant.source}")
    if not len(log.readings):
        raise InputError(f"{log.source}: has no readings of any sensor in {plant.source} to estimate from")
    if len(log.days) > MOST_TIMES or log.days[-1] > MOST_DAYS:
        raise InputError(
            f"{log.source}: has {len(log.days):,} times over {log.days[-1]:,.0f} days; one estimate takes at most "
            f"{MOST_TIMES:,} and {MOST_DAYS:,}. Choose a part with start and end"
        )
    flow, volume = log.feed.opening(np.inf).sum(), plant.digester.liquid_volume_m3
    if flow * _LEAST_RETENTION > volume and log.days[-1] >= 1:
        raise InputError(
            f"{log.source}: feeds {flow:.4g} m³/d into {volume:.4g} m³, which no methanogen survives; "
            f"check the feeds' units in {plant.source}"
        )
