"""From a plant and its log to an estimation problem, with nothing left for the user to tune."""

from dataclasses import replace

import numpy as np

from adm1opt.core.forms import QUASI_STEADY
from adm1opt.core.parameters import KINETICS_STD
from adm1opt.errors import InputError
from adm1opt.estimation.past import Past
from adm1opt.estimation.prior import prior_about
from adm1opt.estimation.problem import Problem
from adm1opt.estimation.search import search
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
# Random walks, after one day.
_DRIFT = 0.002
_NOISE = dict.fromkeys(QUASI_STEADY.states, 0.002) | {"sum_IC": 3e-4, "sum_IN": 3e-4, "S_an": 5e-5, "S_cat": 1e-7}
_STD = {"strength": 0.2, "gain": 0.1}
_OFFSET_NOISES = 5.0  # an offset's prior, in units of its sensor's noise


def pose(plant: Plant, log: Log, progress: Progress = silent) -> Problem:
    """The problem of estimating `plant` from `log`."""
    _check(plant, log)
    model, readings = _with_known_state(plant, estimation_model(plant, log), log.readings)
    days = min(_OPENING, log.feed.edges[-1])
    past = Past.before(plant, model, log.feed, days)
    draw = search(past, log.feed, readings, days, lambda done: progress("finding the digester's past", done))
    prior, likely = prior_about(past, draw)
    return Problem(model, prior, log.feed, readings, -_LEAD, log.days, likely, plant, log)


def _check(plant: Plant, log: Log) -> None:
    if (log.feed.names, log.sensors) != (tuple(plant.feeds), tuple(plant.sensors)):
        raise InputError(f"{log.source}: was read for other feeds or sensors than those of {plant.source}")
    if not len(log.readings):
        raise InputError(f"{log.source}: has no readings of any sensor in {plant.source}, so there is nothing to estimate from")
    if len(log.days) > MOST_TIMES or log.days[-1] > MOST_DAYS:
        raise InputError(
            f"{log.source}: has {len(log.days):,} times over {log.days[-1]:,.0f} days; one estimate takes at most "
            f"{MOST_TIMES:,} and {MOST_DAYS:,}. Choose a part with start and end"
        )


def estimation_model(plant: Plant, log: Log) -> Model:
    """The plant's digester with the unknowns that its file names."""
    fixed = digester_model(plant, QUASI_STEADY)
    drift = _DRIFT if plant.estimate.drift is None else plant.estimate.drift

    def unknown(name: str) -> Parameter:
        owner, _, kind = name.rpartition(".")
        if kind == "offset":
            j = list(plant.sensors).index(owner)
            seen = log.readings.value[log.readings.sensor == j]
            noise = float(fixed.instruments[j].noise(np.abs(seen).mean() if len(seen) else np.ones(())))
            return Parameter(name, plant.value(name), plant.estimate.std.get(name, _OFFSET_NOISES * noise), positive=False)
        std = plant.estimate.std.get(name, _STD.get(kind, KINETICS_STD))
        return Parameter(name, plant.value(name), std, 0.0 if kind == "gain" else drift)

    return replace(digester_model(plant, QUASI_STEADY, tuple(map(unknown, plant.estimate.parameters)), _TRACE), noise=_NOISE)


def _with_known_state(plant: Plant, model: Model, readings: Readings) -> tuple[Model, Readings]:
    """What the plant file knows of the first state is one more reading of each quantity."""
    known, first = plant.prior.state, np.zeros(1)
    instruments = tuple(Instrument(f"prior.state.{name}", name, k.std, k.rel_std) for name, k in known.items())
    extra = (Readings.of(j, first, first, np.array([k.value])) for j, k in enumerate(known.values(), len(model.instruments)))
    return replace(model, instruments=model.instruments + instruments), Readings.merge(readings, *extra)
