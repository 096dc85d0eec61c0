"""Run a study, and keep each finished run so that an interrupted study resumes."""

import json
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from adm1opt.errors import InputError
from adm1opt.files import StrPath, make_folder, write_json
from adm1opt.provenance import read_provenance
from adm1opt.runtime import Progress, silent
from adm1opt.studies.design import Study
from adm1opt.studies.jobs import FORMAT, Job, RunRecord, VersionMismatch, record_failure
from adm1opt.studies.result import FILES, FOLDER, StudyResult
from adm1opt.studies.workers import run_locally, run_on_cluster


def study(
    design: Study | Mapping[str, Any] | StrPath,
    out: StrPath | None = None,
    *,
    workers: int | None = None,
    cluster: Any = None,
    progress: Progress = silent,
) -> StudyResult:
    """Run every candidate and baseline of a study in each of its simulated worlds.

    Args:
        design: the study, the path of its file, or tables that are shaped like that file.
        out: the folder for the results. Runs that it holds already are not made again.
        workers: the number of local processes. By default there is one for each core.
        cluster: a Dask client, cluster or scheduler's address, to use instead.
        progress: a function that is told the stage of the work, and the share of it that is done or None.

    Returns:
        The runs' figures as tables. A run that fails is recorded there, and the others go on.

    Raises:
        InputError: if the study or an argument is malformed, a file that is no earlier study's is in the way, or the
            cluster does not answer or has another version of adm1opt.

    Example:
        >>> result = ao.study({"preset": "realistic", "seeds": 1, "days": 1, "candidates": {"ukf": {}}}, workers=1)
        >>> print(result.summary["kind"].iloc[0], result.summary["failed"].sum())
        causal 0
    """
    if not isinstance(design, Study):
        design = Study.from_dict(design) if isinstance(design, Mapping) else Study.load(design)
    if workers is not None and (cluster is not None or not isinstance(workers, int) or workers < 1):
        raise InputError("workers should be a whole number from 1 on, and does not apply to a cluster")
    store = None
    if out:
        FOLDER.check(out, FILES)
        store = make_folder(Path(out, "runs"))
    source = read_provenance()["source"]
    jobs = {
        (point.label, name, seed): Job(point.setup, candidate, seed, seed == design.seeds[0], source)
        for seed in design.seeds
        for point in design.points
        for name, candidate in point.candidates.items()
    }
    distinct = {job.key: job for job in jobs.values()}
    records = {key: record for key in distinct if store and (record := _read_record(store / f"{key}.json"))}
    resumed = len(records)
    waiting = [job for key, job in distinct.items() if key not in records]
    progress("running the study", resumed / len(distinct))
    outcomes = run_locally(waiting, workers) if cluster is None else run_on_cluster(waiting, cluster, progress)
    with closing(outcomes):
        for job, outcome in outcomes:
            if isinstance(outcome, VersionMismatch | KeyboardInterrupt):
                raise outcome
            if isinstance(outcome, BaseException):  # It may be the machine's doing, so the next start tries again.
                outcome = record_failure(outcome)
            elif store:
                write_json(outcome, store / f"{job.key}.json")
            records[job.key] = outcome
            progress("running the study", len(records) / len(distinct))
    result = StudyResult(design, {place: records[job.key] for place, job in jobs.items()}, resumed)
    if out:
        progress("writing the report", None)
        result.save(out)
    return result


def _read_record(path: Path) -> RunRecord | None:
    """Return the record of a finished run, or None if it is missing or damaged."""
    with suppress(OSError, ValueError, RecursionError):
        record = json.loads(path.read_bytes())
        if isinstance(record, dict) and record.get("format") == FORMAT and record.keys() & {"error", "nrmse"}:
            return record
    return None
