"""Run jobs on the local cores, or on a Dask cluster. A worker that dies costs only the job that it had."""

import os
import threading
import time
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import ExitStack
from typing import Any

import loky

from adm1opt.errors import InputError, require_extra
from adm1opt.runtime import Progress
from adm1opt.studies.jobs import Job, RunRecord, run_job

Outcomes = Generator[tuple[Job, RunRecord | BaseException], None, None]
_CONNECT_SECONDS = 10


def run_locally(jobs: Sequence[Job], workers: int | None) -> Outcomes:
    """Run jobs in so many processes, and yield each with its record or its error as it ends.

    Each worker is a pool of its own, since a pool that loses a process fails all that it holds.
    """
    waiting = list(reversed(jobs))
    pools = [_start_pool() for _ in range(min(workers or loky.cpu_count(), len(jobs)))]
    idle = list(pools)
    running: dict[Any, tuple[Job, Any]] = {}
    try:
        while waiting or running:
            while waiting and idle:
                job = waiting.pop()
                pool = idle.pop()
                running[pool.submit(run_job, job)] = job, pool
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                job, pool = running.pop(future)
                if isinstance(future.exception(), loky.BrokenProcessPool):
                    pools.append(pool := _start_pool())
                idle.append(pool)
                yield job, future.exception() or future.result()
    finally:
        for pool in pools:
            pool.shutdown(kill_workers=bool(running))


def _start_pool() -> Any:
    environment = {"LOKY_MAX_MEMORY_LEAK_SIZE": "4e9"}  # loky would take the import of torch for a leak, and warn.
    return loky.ProcessPoolExecutor(1, initializer=_exit_with_parent, initargs=(os.getpid(),), env=environment)


def _exit_with_parent(parent: int) -> None:
    """Have this worker exit when its study is killed, so that it does not hold a core for nothing."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    if os.getppid() == parent:  # On Windows a launcher may stand between them.
        threading.Thread(target=watch, daemon=True).start()


def run_on_cluster(jobs: Sequence[Job], cluster: Any, progress: Progress) -> Outcomes:
    """Run jobs as `run_locally` does, but on a Dask client, a cluster, or the scheduler at an address."""
    require_extra("dask", "a cluster", "distributed")
    from distributed import Client, KilledWorker

    with ExitStack() as stack:
        client = cluster
        if not isinstance(cluster, Client):
            try:
                client = stack.enter_context(Client(cluster, timeout=_CONNECT_SECONDS, set_as_default=False))
            except (OSError, TypeError, ValueError) as error:
                reason = str(error).splitlines()[0]
                raise InputError(f"cluster {cluster}: no Dask scheduler answers: {reason}") from None
        if not client.nthreads():
            progress("waiting for the cluster's workers", None)
        # When a worker dies, Dask fails every job that it had assigned to it. Only a run alone shows the cause.
        killed = []
        for job, outcome in _submit(jobs, client, cluster):
            if isinstance(outcome, KilledWorker):
                killed.append(job)
            else:
                yield job, outcome
        for job in killed:
            yield from _submit([job], client, cluster)


def _submit(jobs: Sequence[Job], client: Any, cluster: Any) -> Outcomes:
    """Run jobs on a Dask client, and yield each outcome as it arrives."""
    from distributed import as_completed

    futures = {client.submit(run_job, job, pure=False, priority=-i): job for i, job in enumerate(jobs)}
    try:
        for future in as_completed(futures, loop=client.loop):
            try:
                outcome = future.exception() or future.result()
            except Exception as error:  # The worker may die before its result has been fetched.
                if future.cancelled():
                    message = f"cluster {cluster}: has dropped the runs that were left; start the study again"
                    raise InputError(message) from error
                outcome = error
            job = futures.pop(future)
            future.release()  # Dask would otherwise run the job again if the worker that holds its result died.
            yield job, outcome
    finally:
        client.cancel(list(futures))
