"""What one would know without any estimator."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from adm1opt.adm1da.species import TITRATOR_OUTPUTS
from adm1opt.arrays import Array
from adm1opt.digester.history_prior import HISTORY_CLASSES, FeedHistoryPrior
from adm1opt.digester.simulate import simulate_outputs
from adm1opt.digester.unknowns import build_estimation_model
from adm1opt.errors import SolverError
from adm1opt.inference.model import Model
from adm1opt.integrate.integrator import get_rtol
from adm1opt.logs.log import Log
from adm1opt.plant.plant import Plant

_DRAWS = 48  # of each kind of past
_HEALTHIER = 0.3  # the share of them that is kept: operators keep their plants healthy, and drawn pasts do not
TRUE_START = "hold the true initial state"


def hold_prior(plant: Plant, log: Log, truth: pd.DataFrame) -> pd.DataFrame:
    model, y = _prior(plant, log)
    first = model.integrator.outputs(y, model.inputs(log.feed.values[:1], model.nominal))
    return pd.DataFrame(first.repeat(len(log.times), 0), log.times, list(model.integrator.output_names))


def open_loop(plant: Plant, log: Log, truth: pd.DataFrame) -> pd.DataFrame:
    """The model under the logged feed, from the prior and with the plant file's kinetics."""
    model, y = _prior(plant, log)
    outputs = simulate_outputs(model, y, model.nominal, log.feed, log.days, get_rtol("simulation"))
    if not np.isfinite(outputs).all():
        raise SolverError("the model cannot be simulated under this feed")
    return pd.DataFrame(outputs, log.times, list(model.integrator.output_names))


def raw_sensor(plant: Plant, log: Log, truth: pd.DataFrame) -> pd.DataFrame:
    """The latest reading of whatever is measured, and no other column."""
    columns = {}
    for j, (name, sensor) in reversed(list(enumerate(plant.sensors.items()))):
        if len(own := log.readings[log.readings.sensor == j]):
            latest = own.value[(np.searchsorted(own.arrival, log.days, "right") - 1).clip(min=0)]
            columns[sensor.measures] = plant.to_quantity(name, latest)
    # Without an estimator, a titrator's figures are taken for those of the true acids.
    for titrated, true in zip(TITRATOR_OUTPUTS, ("VFA", "FOS_TAC"), strict=True):
        if titrated in columns:
            columns.setdefault(true, columns[titrated])
    if {"VFA", "TAC"} <= columns.keys():
        columns.setdefault("FOS_TAC", columns["VFA"] / columns["TAC"])
    return pd.DataFrame(columns, log.times)


def hold_true_start(plant: Plant, log: Log, truth: pd.DataFrame) -> pd.DataFrame:
    """The one baseline that sees the truth. It shows how much there is to follow."""
    return truth.iloc[[0] * len(truth)].set_axis(truth.index)


BASELINES: dict[str, Callable[[Plant, Log, pd.DataFrame], pd.DataFrame]] = {
    "hold the prior": hold_prior,
    "open-loop model": open_loop,
    "raw sensor": raw_sensor,
    TRUE_START: hold_true_start,
}


def _prior(plant: Plant, log: Log) -> tuple[Model, Array]:
    """The most central of the healthier digesters that the first day's feed suggests. It takes no reading."""
    model, rng, grown = build_estimation_model(plant, log.readings), np.random.default_rng(0), []
    for kind in HISTORY_CLASSES.values():
        past = FeedHistoryPrior.from_log(plant, model, kind, log.feed, 1.0)
        draws = rng.normal(size=(_DRAWS, past.size)) * (np.arange(past.size) >= len(model.parameters))
        with np.errstate(all="ignore"):
            grown.append(past(draws, get_rtol("history"))[0])
    y = np.vstack(grown)
    if not len(y := y[np.isfinite(y).all(axis=1)]):
        raise SolverError("no digester can be simulated under this feed")
    solver, inputs = model.integrator, model.inputs(log.feed.values[[0] * len(y)], model.nominal)
    sourness = solver.outputs(y, inputs)[:, solver.output_names.index("FOS_TAC")]
    y = y[sourness <= np.quantile(sourness, _HEALTHIER)]
    points = model.encode(y, np.tile(model.nominal, (len(y), 1)))
    return model, y[[cdist(points, points, "cityblock").sum(axis=1).argmin()]]
