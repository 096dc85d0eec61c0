"""A study's candidates: estimators with their settings, and baselines that show what one would know without any."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import fields
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple, get_args, get_type_hints

import numpy as np
import pandas as pd
from pydantic import TypeAdapter
from scipy.spatial.distance import cdist

from adm1opt.adm1da.species import TITRATOR_OUTPUTS
from adm1opt.arrays import Array, Float
from adm1opt.dae.names import qualify_keys, select_unit
from adm1opt.digester.history_prior import FeedHistoryPrior
from adm1opt.digester.model import find_highest_fos_tac
from adm1opt.digester.simulate import simulate_outputs
from adm1opt.digester.unknowns import build_plain_model
from adm1opt.errors import SolverError, check_names
from adm1opt.estimators.registry import ONLINE, check_method, get_estimator_class
from adm1opt.inference.model import Model
from adm1opt.integrate.integrator import get_rtol
from adm1opt.logs.log import Log
from adm1opt.plant.plant import Plant
from adm1opt.schema.documents import prefix_errors
from adm1opt.schema.units import parse_duration

TRUE_START = "hold the true initial state"
# A study file cannot give settings that could run code, that the study itself gives, or that act only beside a plant.
_WITHHELD = ("initialiser", "constraints", "limit", "max_seconds", "options", "progress", "solver", "tell")
_DRAWS = 144  # The baselines' prior draws so many pasts.
_HEALTHY_SHARE = 0.3  # It keeps this share, since operators keep their plants healthy and drawn pasts do not.


class Candidate(NamedTuple):
    """An estimator or a baseline.

    Attributes:
        method, settings: what the study file says. They tell it from any other candidate.
        estimator: None for a baseline.
    """

    method: str
    settings: dict[str, Any]
    estimator: Any = None

    @property
    def kind(self) -> str:
        """Its entry in the tables' column `kind`."""
        return "baseline" if self.estimator is None else "causal" if self.method in ONLINE else "whole record"


def make_candidates(tables: dict[str, dict[str, Any]], limit: float, folder: Path) -> dict[str, Candidate]:
    """Make the candidates of a study file by name, followed by the baselines. Networks are read from `folder`."""
    candidates = {}
    for name, table in tables.items():
        with prefix_errors(f"candidates.{name}"):
            if name in BASELINES or not re.match(r"[^\s=+\-@]", name):
                raise ValueError("a name cannot be a baseline's, be blank, or begin like a spreadsheet formula")
            candidates[name] = _make_candidate({"method": name} | table, limit, folder)
    return candidates | {name: Candidate(name, {}) for name in BASELINES}


def _make_candidate(table: dict[str, Any], limit: float, folder: Path) -> Candidate:
    method = check_method(str(table.pop("method")).strip().lower())
    estimator: Any = get_estimator_class(method)
    check_names(
        table, [field.name for field in fields(estimator) if field.name not in _WITHHELD], f"setting of {method}"
    )
    arguments = {}
    for key, value in table.items():
        with prefix_errors(key):
            if key == "network":
                path = folder / str(value)
                arguments[key] = estimator.load(path).network
                table[key] = hashlib.sha256(path.read_bytes()).hexdigest()
            elif timedelta in get_args(hint := get_type_hints(estimator)[key]):
                arguments[key] = parse_duration(value)
            else:
                arguments[key] = TypeAdapter(hint).validate_python(value)
    return Candidate(method, table, estimator(**arguments, limit=limit))


def hold_prior(plant: Plant, log: Log, truth: pd.DataFrame) -> pd.DataFrame:
    """Return the prior state in every row."""
    model, y = _find_prior_state(plant, log)
    first = model.integrator.outputs(y, model.inputs(log.feed.values[:1], model.nominal))
    return pd.DataFrame(first.repeat(len(log.times), 0), log.times, list(model.output_names))


def simulate_open_loop(plant: Plant, log: Log, truth: pd.DataFrame) -> pd.DataFrame:
    """Simulate the model under the logged feed, from the prior state and with the plant file's kinetics."""
    model, y = _find_prior_state(plant, log)
    outputs = simulate_outputs(model, y, model.nominal, log.feed, log.days, get_rtol("simulation"))
    if not np.isfinite(outputs).all():
        raise SolverError("the model cannot be simulated under this feed")
    return pd.DataFrame(outputs, log.times, list(model.output_names))


def hold_readings(plant: Plant, log: Log, truth: pd.DataFrame) -> pd.DataFrame:
    """Return the latest reading of each measured quantity, from its first sensor, and no other column."""
    columns: dict[str, Any] = {}
    for j, name in enumerate(plant.sensors):
        if len(readings := log.readings[log.readings.sensor == j]):
            latest = readings.value[(np.searchsorted(readings.arrival, log.days, "right") - 1).clip(min=0)]
            columns.setdefault(plant.sensor_outputs[name], plant.to_quantity(name, latest))
    for tank in plant.all_tanks:
        read = select_unit(tank, columns)
        # Without an estimator, a titrator's figures are taken for those of the true acids.
        for titrated, true in zip(TITRATOR_OUTPUTS, ("VFA", "FOS_TAC"), strict=True):
            if titrated in read:
                read.setdefault(true, read[titrated])
        if {"VFA", "TAC"} <= read.keys():
            read.setdefault("FOS_TAC", read["VFA"] / read["TAC"])
        columns |= qualify_keys(tank, read)
    return pd.DataFrame(columns, log.times)


def hold_true_start(plant: Plant, log: Log, truth: pd.DataFrame) -> pd.DataFrame:
    """Return the truth's first row throughout. No plant has this baseline: it shows how much there is to follow."""
    return truth.iloc[[0] * len(truth)].set_axis(truth.index)


BASELINES: dict[str, Callable[[Plant, Log, pd.DataFrame], pd.DataFrame]] = {
    "hold the prior": hold_prior,
    "open-loop model": simulate_open_loop,
    "raw sensor": hold_readings,
    TRUE_START: hold_true_start,
}


def _find_prior_state(plant: Plant, log: Log) -> tuple[Model, Float[Array, "1 variables"]]:
    """Return the model, and the medoid of the healthier digesters that the first day's feed suggests.

    No reading is used, and the kinetics are the plant file's.
    """
    model = build_plain_model(plant, log.readings)
    prior = FeedHistoryPrior.from_log(plant, model, log.feed, 1.0)
    with np.errstate(all="ignore"):
        y = prior(np.random.default_rng(0).normal(size=(_DRAWS, prior.size)), np.tile(model.nominal, (_DRAWS, 1)))
    if not len(y := y[np.isfinite(y).all(axis=1)]):
        raise SolverError("no digester can be simulated under this feed")
    outputs = model.integrator.outputs(y, model.inputs(log.feed.values[[0] * len(y)], model.nominal))
    fos_tac = find_highest_fos_tac(model, outputs)
    y = y[fos_tac <= np.quantile(fos_tac, _HEALTHY_SHARE)]
    points = model.encode(y, np.tile(model.nominal, (len(y), 1)))
    return model, y[[cdist(points, points, "cityblock").sum(axis=1).argmin()]]
