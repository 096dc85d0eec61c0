"""Run one candidate in one world, and make the record of that run."""

import hashlib
import threading
import time
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pydantic_core import to_json

from adm1opt.adm1da.species import REPORTED, STATES
from adm1opt.dae.names import qualify
from adm1opt.digester.model import find_tanks
from adm1opt.errors import InputError, SolverError
from adm1opt.inference.estimate import Estimate
from adm1opt.plant.resample import expand_rows
from adm1opt.provenance import read_provenance
from adm1opt.runtime import single_threaded
from adm1opt.studies.candidates import BASELINES, Candidate
from adm1opt.studies.setup import Setup
from adm1opt.twins.score import count_alarms, coverage, fos_tac_rmse, nrmse, split_tanks
from adm1opt.twins.world import World

FORMAT = 1
SCORED = list(REPORTED)
PERIODS = ("all", "transient", "steady", "second half")
_MIN_EXAMPLE_ROWS = 250  # An example is thinned to no fewer rows, and to three times as many readings of a sensor.
_LOCK = threading.Lock()  # A cluster's workers may have threads, and the compiled model is shared.

# What a run leaves, as it is stored. Beside `format`, `provenance` and a digest of its `world`, it has either an
# `error`, or `nrmse` by period, `figures`, and perhaps the counts of `alarms` and an `example`.
RunRecord = dict[str, Any]


class VersionMismatch(InputError):
    """A worker runs other code than the study. That ends the study, since its results would not compare."""


@dataclass(frozen=True, eq=False)
class Job:
    """All that a worker needs for one run.

    Attributes:
        is_example: whether the record keeps the run's tables, for the report.
        source: the digest of the code that the worker must have.
    """

    setup: Setup
    candidate: Candidate
    seed: int
    is_example: bool
    source: str

    @cached_property
    def key(self) -> str:
        """The name of its record. Jobs with the same key give the same figures."""
        code = FORMAT, self.source, read_provenance()["versions"]
        content = self.setup.to_dict(), (self.candidate.method, self.candidate.settings), self.seed, self.is_example
        return hashlib.sha256(to_json(code + content)).hexdigest()[:24]


def run_job(job: Job) -> RunRecord:
    """Run a job. A solver's failure is a result and goes into the record, while any other error is raised."""
    if read_provenance()["source"] != job.source:
        raise VersionMismatch("a worker has another version of adm1opt than this machine; install the same one there")
    record: RunRecord = {"format": FORMAT, "provenance": read_provenance()}
    try:
        with _LOCK:
            with single_threaded():
                world = job.setup.draw_world(job.seed)
            record["world"] = hashlib.sha256(world.truth.to_numpy().tobytes()).hexdigest()[:12]
            return record | _run_candidate(job, world)
    except SolverError as error:
        return record | record_failure(error)


def record_failure(error: BaseException) -> RunRecord:
    """Return the record of a run that failed."""
    return {"error": f"{type(error).__name__}: {' '.join(str(error).split())[:500]}"}


def _run_candidate(job: Job, world: World) -> RunRecord:
    plant = job.setup.assumed
    truth = world.truth
    log = plant.read_log(job.setup.draw_log(job.seed))
    started = time.thread_time()
    if job.candidate.estimator is None:
        with single_threaded():
            table = BASELINES[job.candidate.method](plant, log, truth)
        return _score(table, truth, job.setup.limit, time.thread_time() - started)
    fit = job.candidate.estimator.estimate(plant, log)
    table = pd.concat(expand_rows(fit.table, log, hold=fit.innovations is not None))
    record = _score(table, truth, job.setup.limit, time.thread_time() - started)
    for key, sigmas in (("coverage", 2), ("coverage_1sigma", 1)):
        record["figures"][key] = float(np.mean([coverage(*pair, sigmas) for pair in split_tanks(table, truth)]))
    if fit.innovations is not None:
        record["figures"]["NIS"] = float(fit["NIS"].sum() / max(fit["NIS_count"].sum(), 1))
    if job.is_example:
        record["example"] = _make_example(fit, world)
    return record


def _score(table: pd.DataFrame, truth: pd.DataFrame, limit: float, seconds: float) -> RunRecord:
    """Return the figures that estimators and baselines both have. Each is a mean over the plant's tanks."""
    pairs = [(found.reindex(columns=SCORED), true) for found, true in split_tanks(table, truth)]
    transient = truth["transient"].to_numpy() == 1
    periods = zip(PERIODS, (slice(None), transient, ~transient, slice(len(truth) // 2, None)), strict=True)
    errors = {
        period: np.mean([nrmse(found.iloc[rows], true, SCORED) for found, true in pairs], axis=0).tolist()
        for period, rows in periods
    }
    record: RunRecord = {"nrmse": errors, "figures": {"seconds": seconds}}
    if not any(found["FOS_TAC"].hasnans for found, _ in pairs):
        record["figures"]["fos_tac_rmse"] = float(np.mean([fos_tac_rmse(*pair) for pair in pairs]))
        record["alarms"] = np.sum([count_alarms(*pair, limit) for pair in pairs], axis=0).tolist()
    return record


def _make_example(fit: Estimate, world: World) -> dict[str, Any]:
    """Return the tables that the report draws, thinned and in plain lists."""
    stride = max(len(fit.times) // _MIN_EXAMPLE_ROWS, 1)
    names = [qualify(tank, name) for tank in find_tanks(fit.values.columns) for name in (*STATES, "FOS_TAC")]
    readings = fit.readings if fit.innovations is None else fit.innovations.rename(columns={"predicted": "fitted"})
    by_sensor = readings.groupby("sensor")["value"]
    kept = by_sensor.cumcount() % (by_sensor.transform("size") // (3 * _MIN_EXAMPLE_ROWS)).clip(lower=1) == 0
    tables = {
        "table": fit.table[[*names, *(f"{name}_std" for name in names)]].iloc[::stride],
        "truth": world.truth.loc[fit.times, names].iloc[::stride],
        "readings": readings.loc[kept, ["sensor", "value", "fitted"]],
        "parameters": fit.parameters[["value", "std", "prior", "prior_std"]].assign(truth=world.kinetics),
    }
    return {name: {"index": t.index.astype(str).tolist(), "data": t.to_dict("list")} for name, t in tables.items()}
