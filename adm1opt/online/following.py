"""Keep up with log files that grow, unattended."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from filelock import FileLock, Timeout

from adm1opt.errors import EmptyLog, InputError
from adm1opt.files import StrPath, check_outputs
from adm1opt.online.ledger import Ledger
from adm1opt.online.now import Now
from adm1opt.online.run import LATE, Run, Tracker
from adm1opt.plant.log import Log
from adm1opt.plant.plant import Plant
from adm1opt.plant.sheets import Growing
from adm1opt.plant.times import Moment
from adm1opt.plant.units import span

_SAVE_SECONDS = 30.0  # between checkpoints, while there is a backlog


def follow(
    estimator: Tracker,
    plant: Plant,
    *logs: StrPath,
    out: StrPath,
    checkpoint: StrPath | None = None,
    start: Moment = None,
    late: str | timedelta = LATE,
    interval: str | timedelta = "1s",
    once: bool = False,
    tell: Callable[[str], None] = lambda message: None,
) -> Iterator[Now]:
    """Append an estimate to `out` for each row of growing log files, and yield it. Call it again to resume.

    Args:
        checkpoint: by default `out` with `.checkpoint` added to its name.
        interval: between looks at the files.
        once: end when the rows that are there have been done.
        tell: gets a sentence whenever the run has to wait, or to leave something out.
    """
    paths, saved = [Path(log) for log in logs], Path(checkpoint or f"{out}.checkpoint")
    pause = span(interval, "interval").total_seconds()
    check_outputs([Path(out), saved], paths)
    with _alone(Path(out)):
        ledger = Ledger(Path(out))
        run, before = _resumed(estimator, plant, saved, ledger, late), None
        for _ in _changes(paths, None if once else pause):
            try:
                log = plant.read_log(*map(Growing, paths), start=start).paced()
                if run is None:
                    run = Run.start(estimator, plant, log, late, rows=1)
                    run.save(saved)
                if before and (count := run.too_late(log) - run.too_late(before)) > 0:
                    tell(f"{log.source}: {count} new reading(s) are more than {late} late, and are left out")
                before = log
                yield from _recorded(run, log, ledger, saved)
            except InputError as error:
                # Once it is under way, a file that is being rewritten, or has a mistyped cell, must not end the run.
                if once or not (before or isinstance(error, EmptyLog)):
                    raise
                tell(f"{error}\nWaiting for the file to change.")


def _recorded(run: Run, log: Log, ledger: Ledger, saved: Path) -> Iterator[Now]:
    """Rows reach the disk before the checkpoint does. After a kill, those in between are worked out but not written."""
    if ledger.add(now := run.now):
        yield now
    last_saved, due = now.time, time.monotonic() + _SAVE_SECONDS
    for now in run.catch_up(log):
        if ledger.add(now):
            yield now
        if time.monotonic() > due:
            ledger.sync()
            run.save(saved)
            last_saved, due = now.time, time.monotonic() + _SAVE_SECONDS
    if now.time != last_saved:
        ledger.sync()
        run.save(saved)


def _resumed(estimator: Tracker, plant: Plant, saved: Path, ledger: Ledger, late: str | timedelta) -> Run | None:
    afresh = f"remove {ledger.path} and {saved} to start again, or choose other names"
    if not saved.exists():
        if not ledger.empty:
            raise InputError(f"{ledger.path}: exists, but its checkpoint {saved} does not; remove it, or name another")
        return None
    run = Run.load_as(saved, estimator, plant, late, afresh)
    if not (run.is_new or ledger.reaches(run.now)):
        raise InputError(f"{ledger.path}: lacks rows up to {run.now.time.isoformat()}, where {saved} is; {afresh}")
    return run


def _changes(paths: Sequence[Path], pause: float | None) -> Iterator[None]:
    """At once, and then whenever a file has changed. Without a `pause`, only at once."""
    seen = None
    while True:
        if (stamps := [_stamp(path) for path in paths]) != seen:
            seen = stamps
            yield
        if pause is None:
            return
        time.sleep(pause)


def _stamp(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError:  # reading it will say why
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns


@contextmanager
def _alone(out: Path) -> Iterator[None]:
    """The system lifts the lock when its process ends, however that happens."""
    target = out.resolve()
    try:
        held = FileLock(target.with_name(f".{target.name}.lock")).acquire(blocking=False)
    except Timeout:
        raise InputError(f"{out}: another run is writing it") from None
    with held:
        yield
