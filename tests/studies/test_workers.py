"""A job that kills its worker fails alone."""

import logging
import os
import time

import pytest

from adm1opt.runtime import silent
from adm1opt.studies import workers


@pytest.fixture
def deadly(monkeypatch, tmp_path):
    """Job 1 ends its process, as the kernel does when memory runs out. Every other leaves a mark when it is done."""

    def run(job):
        time.sleep(0.1)
        if job == 1:
            os._exit(1)
        if job == 4:
            raise ValueError("an ordinary failure")
        with (tmp_path / str(job)).open("a") as file:
            file.write("x")
        return {"job": job}

    monkeypatch.setattr(workers, "run_job", run)
    return tmp_path


@pytest.mark.slow
def test_a_local_worker_that_dies_costs_one_job(deadly):
    outcomes = dict(workers.run_locally(range(5), 2))
    assert type(outcomes.pop(1)).__name__ == "TerminatedWorkerError" and isinstance(outcomes.pop(4), ValueError)
    assert outcomes == {job: {"job": job} for job in (0, 2, 3)}
    assert [path.read_text() for path in deadly.iterdir()] == ["x"] * 3


@pytest.mark.slow
@pytest.mark.parametrize("threads", [1, 2])
def test_a_dask_worker_that_dies_costs_one_job(deadly, threads):
    dask = pytest.importorskip("dask")
    distributed = pytest.importorskip("distributed")
    quiet = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 1}),
        distributed.LocalCluster(n_workers=1, threads_per_worker=threads, **quiet) as cluster,
    ):
        outcomes = dict(workers.run_on_cluster(range(5), cluster, silent))
    assert isinstance(outcomes.pop(1), distributed.KilledWorker) and isinstance(outcomes.pop(4), ValueError)
    assert outcomes == {job: {"job": job} for job in (0, 2, 3)}
