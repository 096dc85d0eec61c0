"""Following log files as they grow, unattended."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from itertools import chain
from pathlib import Path

from filelock import FileLock, Timeout

from adm1opt.dae.data import WEEK
from adm1opt.errors import EmptyLog, InputError
from adm1opt.files import StrPath, check_outputs
from adm1opt.online.checkpoint import Checkpoint
from adm1opt.online.csv_appender import CsvAppender
from adm1opt.online.now import Now
from adm1opt.online.protocol import LATE, OnlineMethod
from adm1opt.online.run import Run
from adm1opt.plant.plant import Plant
from adm1opt.plant.tail import LogSnapshot
from adm1opt.schema.units import parse_days, parse_duration_argument
from adm1opt.times import Moment

_SAVE_SECONDS = 30.0  # The time between checkpoints while there is a backlog.


def follow(
    estimator: OnlineMethod,
    plant: Plant,
    *logs: StrPath,
    out: StrPath,
    checkpoint: StrPath | None = None,
    start: Moment = None,
    late: str | timedelta = LATE,
    interval: str | timedelta = "1s",
    once: bool = False,
    tell: Callable[[str], None] = lambda message: None,
    caught_up: Callable[[Now], None] = lambda now: None,
) -> Iterator[Now]:
    """Append an estimate to a CSV file for each row of some growing log files. Call it again to resume.

    Args:
        estimator: a causal one: `UKF`, `MHE` or `Observer`.
        plant: the plant.
        logs: its log files.
        out: the CSV file of results.
        checkpoint: the run's checkpoint file. By default it is `out` with `.checkpoint` added to its name.
        start: the time at which a new run begins. A resumed one goes on from where it was.
        late: how long after its time a reading may still come, such as "14d".
        interval: the time between looks at the files, such as "1s".
        once: whether to end when the rows that are there have been done.
        tell: gets a sentence whenever the run has to wait, to leave something out, or to interpret a cell.
        caught_up: gets the latest estimate whenever all rows so far have been written, as for `report_status`.

    Yields:
        The estimate of each row that is written.

    Raises:
        InputError: if a file is wrong at the start, another run is writing `out`, or the checkpoint is of another
            plant or estimator. Later faults of the logs are told, and waited out.
        SolverError: if the model cannot follow a row.

    Example:
        >>> len(list(ao.follow(ao.UKF(), plant, "log.csv", out="state.csv", once=True)))
        49
    """
    paths = [Path(log) for log in logs]
    saved = Path(checkpoint or f"{out}.checkpoint")
    pause = parse_duration_argument(interval, "interval").total_seconds()
    check_outputs([Path(out), saved], paths)
    with _lock(Path(out)):
        results = CsvAppender(Path(out))
        run = _resume(results, saved, estimator, plant, late)
        before = None
        known_notes: set[str] = set()
        for _ in _wait_for_changes(paths, None if once else pause):
            try:
                position = (run.first, run.retained, run.now.time) if run else (start, (), None)
                snapshot = LogSnapshot.from_files(plant, paths, *position)
                log = snapshot.to_log()
                for note in [note for key, note in log.remarks.notes.items() if key not in known_notes]:
                    tell(note)
                known_notes = set(log.remarks.notes)
                if run is None:
                    run = Run.from_problem(estimator, estimator.setup(plant, log, pool=False), late, rows=1)
                    run.save(saved)  # The checkpoint comes first, so that a result without one is never ours.
                for message in _list_warnings(run, snapshot, before, paths if once else paths[1:]):
                    tell(message)
                run.retained = snapshot.retain_rows(run.earliest - timedelta(days=WEEK))
                yield from _record(run, chain([run.now], run.catch_up(log)), results, saved)
                caught_up(run.now)
                before = snapshot
            except InputError as error:
                # Once the run is under way, a file that is being rewritten must not end it.
                if once or not (before or isinstance(error, EmptyLog)):
                    raise
                tell(f"{error}\nWaiting for the file to change.")


def _resume(
    results: CsvAppender, saved: Path, estimator: OnlineMethod, plant: Plant, late: str | timedelta
) -> Run | None:
    """Return the run that wrote the results so far, or None if there are neither results nor a checkpoint."""
    out = results.path
    if not saved.exists():
        if not results.empty:
            raise InputError(f"{out}: exists, but its checkpoint {saved} does not; remove it, or name another")
        return None
    advice = f"remove {out} and {saved} to start again, or choose other names"
    run = Run(Checkpoint.read_matching(saved, estimator, plant, parse_days(late, "late"), advice))
    if not (run.now.time == run.first or results.has_row(run.now)):
        raise InputError(f"{out}: lacks rows up to {run.now.time.isoformat()}, where {saved} is; {advice}")
    return run


def _record(run: Run, estimates: Iterator[Now], results: CsvAppender, saved: Path) -> Iterator[Now]:
    """Write and yield each estimate that is new, and save the run now and then.

    Rows reach the disk before the checkpoint does. After a kill, those in between are worked out again but not written.
    """
    due = time.monotonic() + _SAVE_SECONDS
    for now in chain(estimates, [None]):
        if now and results.append(now):
            yield now
        if now is None or time.monotonic() > due:
            results.sync()
            run.save(saved)
            due = time.monotonic() + _SAVE_SECONDS


def _list_warnings(run: Run, snapshot: LogSnapshot, before: LogSnapshot | None, idle: Sequence[Path]) -> Iterator[str]:
    """Say what is left out or held back. No further writing to the `idle` files is expected for now."""
    source = snapshot.rows.source
    if before and (count := snapshot.count_changes(before, run.earliest)):
        yield f"{source}: {count} new or changed value(s) from before {run.earliest} come too late, and are left out"
    if held := snapshot.held_back_from:
        yield f"{source}: the row at {held} follows a long pause; waiting for further rows to bear it out"
    for path in (path for path in idle if path.suffix.lower() not in (".xlsx", ".xlsm", ".parquet", ".pq")):
        with suppress(OSError), path.open("rb") as file:
            file.seek(-1, 2)
            if file.read() not in b"\n\r\0":
                yield f"{path}: its last line has no line end, so it is waited for"


def _wait_for_changes(paths: Sequence[Path], pause: float | None) -> Iterator[None]:
    """Yield at once, and then whenever a file has changed. Without a `pause` between looks, yield only once."""
    seen = None
    while True:
        if (signatures := [_read_signature(path) for path in paths]) != seen:
            seen = signatures
            yield
        if pause is None:
            return
        time.sleep(pause)


def _read_signature(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError:  # Reading the file will say what is wrong.
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns


@contextmanager
def _lock(out: Path) -> Iterator[None]:
    """Keep other runs from writing a file. The system lifts the lock when the process ends, however that happens."""
    target = out.resolve()
    try:
        held = FileLock(target.with_name(f".{target.name}.lock")).acquire(blocking=False)
    except Timeout:
        raise InputError(f"{out}: another run is writing it") from None
    with held:
        yield
