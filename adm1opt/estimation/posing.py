"""From a plant and its log to an estimation problem, with nothing left for the user to tune."""

from dataclasses import replace
from functools import partial

import numpy as np

from adm1opt.core.forms import QUASI_STEADY, SLOW_AMMONIA
from adm1opt.core.parameters import KINETICS_STD
from adm1opt.errors import InputError, SolverError
from adm1opt.estimation.past import Past
from adm1opt.estimation.prior import prior_about
from adm1opt.estimation.problem import Problem
from adm1opt.estimation.search import search
from adm1opt.estimation.smoothing import smooth
from adm1opt.plant.events import Readings
from adm1opt.plant.log import Log
from adm1opt.plant.plant import Plant
from adm1opt.progress import Progress, silent
from adm1opt.simulation.digester import digester_model
from adm1opt.simulation.model import Instrument, Model, Parameter

MOST_TIMES, MOST_DAYS = 40_000, 2_000

_TRACE = 1e-6  # kg COD/(m³·d)
_LEAD = 1 / 24  # days before the first row at which the prior applies, so that fast states have relaxed by then
_OPENING = 60.0  # days of the log that may shape the prior
# PyADM1ODE always runs the kinetic form, whose ammonia lags. Left out, that lag is mistaken for slower kinetics.
_FORMS = {"conservative": QUASI_STEADY, "pyadm1ode": SLOW_AMMONIA}
# Random walks after one day, for a model that is all but right. The ions' are small because each drives out CO₂.
_WALK = 3e-4
_ION_WALKS = {"sum_IC": 2e-5, "sum_IN": 2e-5, "S_an": 5e-6, "S_cat": 1e-8}
_ROUGHNESS = (1.0, 8.0, 64.0)  # the factors on those walks from which the readings choose
_CONVINCING = 3.0  # the gain in log evidence that a rougher model must bring
_STD = {"strength": 0.2, "gain": 0.1}
_OFFSET_NOISES = 5.0  # an offset's prior, in units of its sensor's noise


def pose(plant: Plant, log: Log, progress: Progress = silent) -> Problem:
    """The problem of estimating `plant` from `log`."""
    _check(plant, log)
    model, readings = estimation_model(plant, log), _with_known_state(plant, log.readings)
    days = min(_OPENING, log.feed.edges[-1])
    past = Past.before(plant, model, log.feed, days)
    draw = search(past, log.feed, readings, days, partial(progress, "finding the digester's past"))
    prior, likely = prior_about(past, draw)
    trial = Problem(model, likely, log.feed, readings, -_LEAD, log.days, None, plant, log)
    return replace(_roughened(trial, plant, log, progress), prior=prior)


def _roughened(trial: Problem, plant: Plant, log: Log, progress: Progress) -> Problem:
    """The problem with the random walks that the readings make most probable, and a guess from its smoother.

    Walks that a real plant needs would throw away much of what a well-modelled one's log says.
    """
    best, evidence = None, -np.inf
    for attempt, roughness in enumerate(_ROUGHNESS, 1):
        problem = replace(trial, model=estimation_model(plant, log, roughness))
        try:
            smoothed = smooth(problem, advance=partial(progress, f"following the readings, pass {attempt}"))
        except SolverError:
            if best is None and attempt == len(_ROUGHNESS):
                raise
            continue
        if smoothed.evidence < evidence + _CONVINCING:
            break
        best, evidence = replace(problem, guess=smoothed.trajectory), smoothed.evidence
    return best or trial


def _check(plant: Plant, log: Log) -> None:
    if (log.feed.names, log.sensors) != (tuple(plant.feeds), tuple(plant.sensors)):
        raise InputError(f"{log.source}: was read for other feeds or sensors than those of {plant.source}")
    if not len(log.readings):
        raise InputError(
            f"{log.source}: has no readings of any sensor in {plant.source}, so there is nothing to estimate from"
        )
    if len(log.days) > MOST_TIMES or log.days[-1] > MOST_DAYS:
        raise InputError(
            f"{log.source}: has {len(log.days):,} times over {log.days[-1]:,.0f} days; one estimate takes at most "
            f"{MOST_TIMES:,} and {MOST_DAYS:,}. Choose a part with start and end"
        )


def estimation_model(plant: Plant, log: Log, roughness: float = 1.0) -> Model:
    """The plant's digester with the unknowns that its file names."""
    form = _FORMS[plant.digester.convention]
    sensors = digester_model(plant, form).instruments
    drift = roughness * _WALK if plant.estimate.drift is None else plant.estimate.drift

    def unknown(name: str) -> Parameter:
        owner, _, kind = name.rpartition(".")
        value, stated = plant.value(name), plant.estimate.std.get(name)
        if kind == "offset":
            j = list(plant.sensors).index(owner)
            seen = np.abs(log.readings.value[log.readings.sensor == j])
            noise = float(sensors[j].noise(seen).mean()) if len(seen) else 1.0
            return Parameter(name, value, stated or _OFFSET_NOISES * noise, positive=False)
        return Parameter(name, value, stated or _STD.get(kind, KINETICS_STD), 0.0 if kind == "gain" else drift)

    known = (Instrument(f"prior.state.{name}", name, k.std, k.rel_std) for name, k in plant.prior.state.items())
    return replace(
        digester_model(plant, form, tuple(map(unknown, plant.estimate.parameters)), _TRACE),
        instruments=(*sensors, *known),
        noise={name: roughness * _ION_WALKS.get(name, _WALK) for name in form.states},
    )


def _with_known_state(plant: Plant, readings: Readings) -> Readings:
    """What the plant file knows of the first state is one more reading of each quantity."""
    first, known = np.zeros(1), enumerate(plant.prior.state.values(), len(plant.sensors))
    return Readings.merge(readings, *(Readings.of(j, first, first, np.array([k.value])) for j, k in known))
