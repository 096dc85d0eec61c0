"""Where jobs run: on the local cores, or on a Dask cluster. A worker that dies costs only the job that it had."""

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
from adm1opt.studies.runs import Job, Record, run

Outcomes = Generator[tuple[Job, Record | BaseException], None, None]
_CONNECT_SECONDS = 10


def locally(jobs: Sequence[Job], workers: int | None) -> Outcomes:
    """Each worker is a pool of its own, since a pool that loses a process fails all that it holds."""
    waiting, running = list(reversed(jobs)), dict[Any, tuple[Job, Any]]()
    pools = [_pool() for _ in range(min(workers or loky.cpu_count(), len(jobs)))]
    idle = list(pools)
    try:
        while waiting or running:
            while waiting and idle:
                job, pool = waiting.pop(), idle.pop()
                running[pool.submit(run, job)] = job, pool
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                job, pool = running.pop(future)
                if isinstance(future.exception(), loky.BrokenProcessPool):
                    pools.append(pool := _pool())
                idle.append(pool)
                yield job, future.exception() or future.result()
    finally:
        for pool in pools:
            pool.shutdown(kill_workers=bool(running))


def on_cluster(jobs: Sequence[Job], cluster: Any, progress: Progress) -> Outcomes:
    """`cluster` is a Dask client, a cluster, or its scheduler's address."""
    require_extra("dask", "a cluster", "distributed")
    import distributed

    with ExitStack() as stack:
        client = cluster
        if not isinstance(cluster, distributed.Client):
            try:
                client = stack.enter_context(
                    distributed.Client(cluster, timeout=_CONNECT_SECONDS, set_as_default=False)
                )
            except (OSError, TypeError, ValueError) as error:
                raise InputError(
                    f"cluster {cluster}: no Dask scheduler answers: {str(error).splitlines()[0]}"
                ) from None
        if not client.nthreads():
            progress("waiting for the cluster's workers", None)
        # When a worker dies, Dask blames every job that it had assigned to it. Only a job that is run alone can tell.
        blamed = []
        for job, outcome in _submit(jobs, client, cluster):
            if isinstance(outcome, distributed.KilledWorker):
                blamed.append(job)
            else:
                yield job, outcome
        for job in blamed:
            yield from _submit([job], client, cluster)


def _submit(jobs: Sequence[Job], client: Any, cluster: Any) -> Outcomes:
    """Run jobs on a Dask client, and give each outcome as it arrives."""
    import distributed

    futures = {client.submit(run, job, pure=False, priority=-i): job for i, job in enumerate(jobs)}
    try:
        for future in distributed.as_completed(futures, loop=client.loop):
            try:
                outcome = future.exception() or future.result()
            except Exception as error:  # The worker may die before its result has been fetched.
                if future.cancelled():
                    raise InputError(
                        f"cluster {cluster}: has dropped the runs that were left; start the study again"
                    ) from error
                outcome = error
            job = futures.pop(future)
            future.release()  # Dask would otherwise run the job again if the worker that holds its result died.
            yield job, outcome
    finally:
        client.cancel(list(futures))


def _pool() -> Any:
    leak = {"LOKY_MAX_MEMORY_LEAK_SIZE": "4e9"}  # loky would take the import of torch for one, and warn
    return loky.ProcessPoolExecutor(1, initializer=_end_with, initargs=(os.getpid(),), env=leak)


def _end_with(parent: int) -> None:
    """A worker whose study was killed would hold a core for nothing."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    if os.getppid() == parent:  # on Windows a launcher may stand between them
        threading.Thread(target=watch, daemon=True).start()
