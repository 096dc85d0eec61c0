"""One candidate in one world, and the record that it leaves."""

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
from adm1opt.errors import InputError, SolverError
from adm1opt.inference.estimate import Estimate
from adm1opt.plant.resample import expand_rows
from adm1opt.provenance import read_provenance
from adm1opt.runtime import single_threaded
from adm1opt.studies.baselines import BASELINES
from adm1opt.studies.candidates import Candidate
from adm1opt.studies.setups import Setup
from adm1opt.twins.score import count_alarms, coverage, fos_tac_rmse, nrmse
from adm1opt.twins.world import World

FORMAT = 1
SCORED = list(REPORTED)
_PICTURED = 250  # rows that an example keeps, at least
_ONE_AT_A_TIME = threading.Lock()  # a cluster's workers may have threads, and the compiled model is shared

Record = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Job:
    """All that a worker needs. An `example` keeps its course, for the report. `source` is the code that it expects."""

    setup: Setup
    candidate: Candidate
    seed: int
    example: bool
    source: str

    @cached_property
    def key(self) -> str:
        """Jobs with the same key give the same figures."""
        made = FORMAT, self.source, read_provenance()["versions"]
        content = *made, self.setup.described(), self.candidate[:2], self.seed, self.example
        return hashlib.sha256(to_json(content)).hexdigest()[:24]


def run(job: Job) -> Record:
    """A solver's failure is a result. Any other error is raised."""
    if read_provenance()["source"] != job.source:
        raise OtherCode("a worker has another version of adm1opt than this machine; install the same one there")
    record: Record = {"format": FORMAT, "provenance": read_provenance()}
    with _ONE_AT_A_TIME:
        try:
            with single_threaded():
                world, plant = job.setup.world(job.seed), job.setup.told
                log = plant.read_log(job.setup.table(job.seed))
            record["world"], started = (
                hashlib.sha256(world.truth.to_numpy().tobytes()).hexdigest()[:12],
                time.thread_time(),
            )
            if job.candidate.estimator is None:
                with single_threaded():
                    table = BASELINES[job.candidate.method](plant, log, world.truth)
                return record | _scored(table, world.truth, job.setup.limit, time.thread_time() - started)
            fit = job.candidate.estimator.estimate(plant, log)
            table = pd.concat(expand_rows(fit.table, log, hold=fit.innovations is not None))
            record |= _scored(table, world.truth, job.setup.limit, time.thread_time() - started)
        except SolverError as error:
            return record | failure(error)
    record["figures"] |= {
        "coverage": coverage(table, world.truth, 2),
        "coverage_1sigma": coverage(table, world.truth, 1),
    }
    if fit.innovations is not None:
        record["figures"]["NIS"] = float(fit["NIS"].sum() / max(fit["NIS_count"].sum(), 1))
    return record | ({"example": _example(fit, world)} if job.example else {})


class OtherCode(InputError):
    """Ends a study, since its results would not compare."""


def failure(error: BaseException) -> Record:
    return {"error": f"{type(error).__name__}: {' '.join(str(error).split())[:500]}"}


def _scored(table: pd.DataFrame, truth: pd.DataFrame, limit: float, seconds: float) -> Record:
    table, moving = table.reindex(columns=SCORED), truth["transient"].to_numpy() == 1
    late = np.arange(len(truth)) >= len(truth) // 2
    periods = {"all": np.ones(len(truth), bool), "transient": moving, "steady": ~moving, "second half": late}
    errors = {period: nrmse(table[rows], truth, SCORED).tolist() for period, rows in periods.items()}
    record: Record = {"nrmse": errors, "figures": {"seconds": seconds}}
    if table["FOS_TAC"].notna().all():
        record["figures"]["fos_tac_rmse"], record["alarms"] = (
            fos_tac_rmse(table, truth),
            count_alarms(table, truth, limit).tolist(),
        )
    return record


def _example(fit: Estimate, world: World) -> Record:
    rows, names = slice(None, None, max(len(fit.times) // _PICTURED, 1)), [*STATES, "FOS_TAC"]
    readings = fit.readings if fit.innovations is None else fit.innovations.rename(columns={"predicted": "fitted"})
    thinning = (readings.groupby("sensor")["value"].transform("size") // (3 * _PICTURED)).clip(lower=1).to_numpy()
    tables = {
        "table": fit.table[[*names, *(f"{name}_std" for name in names)]].iloc[rows],
        "truth": world.truth.loc[fit.times, names].iloc[rows],
        "readings": readings.loc[
            readings.groupby("sensor").cumcount().to_numpy() % thinning == 0, ["sensor", "value", "fitted"]
        ],
        "parameters": fit.parameters[["value", "std", "prior", "prior_std"]].assign(truth=world.kinetics),
    }
    return {name: _stored(table) for name, table in tables.items()}


def _stored(table: pd.DataFrame) -> dict[str, Any]:
    return {"index": table.index.astype(str).tolist(), "data": table.to_dict("list")}
