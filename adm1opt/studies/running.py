"""Run a study, and keep each finished run so that an interrupted one resumes."""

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
from adm1opt.studies.result import FILES, FOLDER, StudyResult
from adm1opt.studies.runs import FORMAT, Job, OtherCode, Record, failure
from adm1opt.studies.workers import locally, on_cluster


def study(
    design: Study | Mapping[str, Any] | StrPath,
    out: StrPath | None = None,
    *,
    workers: int | None = None,
    cluster: Any = None,
    progress: Progress = silent,
) -> StudyResult:
    """Run every candidate and baseline in every world of a study file, or of tables shaped like one.

    Args:
        out: the folder for the results. Runs that it holds already are not made again.
        workers: local processes. By default, one for each core.
        cluster: a Dask client, cluster or scheduler's address, to use instead.
    """
    if not isinstance(design, Study):
        design = Study.from_dict(design) if isinstance(design, Mapping) else Study.load(design)
    if workers is not None and (cluster is not None or not isinstance(workers, int) or workers < 1):
        raise InputError("workers should be a whole number from 1 on, and does not apply to a cluster")
    if out:
        FOLDER.check(out, FILES)
    jobs = {
        (point.label, name, seed): Job(
            point.setup, candidate, seed, seed == design.seeds[0], read_provenance()["source"]
        )
        for seed in design.seeds
        for point in design.points
        for name, candidate in point.candidates.items()
    }
    store, distinct = make_folder(Path(out, "runs")) if out else None, {job.key: job for job in jobs.values()}
    records = {key: record for key in distinct if store and (record := _kept(store / f"{key}.json"))}
    waiting, resumed = [job for key, job in distinct.items() if key not in records], len(records)
    progress("running the study", resumed / len(distinct))
    with closing(locally(waiting, workers) if cluster is None else on_cluster(waiting, cluster, progress)) as outcomes:
        for job, outcome in outcomes:
            if isinstance(outcome, OtherCode | KeyboardInterrupt):
                raise outcome
            # A crash may be the machine's doing, so it is not kept, and the next start tries again.
            records[job.key] = failure(outcome) if isinstance(outcome, BaseException) else outcome
            if store and not isinstance(outcome, BaseException):
                write_json(outcome, store / f"{job.key}.json")
            progress("running the study", len(records) / len(distinct))
    result = StudyResult(design, {place: records[job.key] for place, job in jobs.items()}, resumed)
    if out:
        progress("writing the report", None)
        result.save(out)
    return result


def _kept(path: Path) -> Record | None:
    """A damaged record is as good as none."""
    with suppress(OSError, ValueError, RecursionError):
        record = json.loads(path.read_bytes())
        if isinstance(record, dict) and record.get("format") == FORMAT and record.keys() & {"error", "nrmse"}:
            return record
    return None
