"""Keep up with log files that grow, unattended."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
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
from adm1opt.schema.units import parse_days, parse_span
from adm1opt.times import Moment

_SAVE_SECONDS = 30.0  # between checkpoints, while there is a backlog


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
) -> Iterator[Now]:
    """Append an estimate to `out` for each row of growing log files, and yield it. Call it again to resume.

    Args:
        checkpoint: by default `out` with `.checkpoint` added to its name.
        start: where a new run begins. A resumed one goes on from where it was.
        interval: between looks at the files.
        once: end when the rows that are there have been done.
        tell: gets a sentence whenever the run has to wait, to leave something out, or to interpret a cell.
    """
    paths, saved = [Path(log) for log in logs], Path(checkpoint or f"{out}.checkpoint")
    pause = parse_span(interval, "interval").total_seconds()
    check_outputs([Path(out), saved], paths)
    with _alone(Path(out)):
        keeper = _Keeper(CsvAppender(Path(out)), saved)
        run, before = keeper.resumed(estimator, plant, late), None
        told: set[str] = set()
        for _ in _changes(paths, None if once else pause):
            try:
                done = run.now.time if run else None
                look = LogSnapshot.at(plant, paths, run.first if run else start, run.kept if run else (), done)
                log = look.log()
                for key in [key for key in log.remarks.notes if key not in told]:
                    tell(log.remarks.notes[key])
                told = set(log.remarks.notes)
                run = run or keeper.begun(Run.start(estimator, plant, log, late, rows=1))
                for message in _remarks(run, look, before, paths if once else paths[1:]):
                    tell(message)
                run.kept = look.kept(run.earliest - timedelta(days=WEEK))
                yield from keeper.recorded(run, run.catch_up(log))
                before = look
            except InputError as error:
                # Once it is under way, a file that is being rewritten must not end the run.
                if once or not (before or isinstance(error, EmptyLog)):
                    raise
                tell(f"{error}\nWaiting for the file to change.")


@dataclass(frozen=True)
class _Keeper:
    """Rows reach the disk before the checkpoint does. After a kill, those in between are worked out but not written."""

    ledger: CsvAppender
    saved: Path

    def resumed(self, estimator: OnlineMethod, plant: Plant, late: str | timedelta) -> Run | None:
        out, saved = self.ledger.path, self.saved
        afresh = f"remove {out} and {saved} to start again, or choose other names"
        if not saved.exists():
            if not self.ledger.empty:
                raise InputError(f"{out}: exists, but its checkpoint {saved} does not; remove it, or name another")
            return None
        run = Run(Checkpoint.read_for(saved, estimator, plant, parse_days(late, "late"), afresh))
        if not (run.now.time == run.first or self.ledger.reaches(run.now)):
            raise InputError(f"{out}: lacks rows up to {run.now.time.isoformat()}, where {saved} is; {afresh}")
        return run

    def begun(self, run: Run) -> Run:
        """The checkpoint comes first, so that a result without one is never ours."""
        run.save(self.saved)
        return run

    def recorded(self, run: Run, nows: Iterator[Now]) -> Iterator[Now]:
        if self.ledger.add(now := run.now):
            yield now
        due = time.monotonic() + _SAVE_SECONDS
        for now in nows:
            if self.ledger.add(now):
                yield now
            if time.monotonic() > due:
                self._save(run)
                due = time.monotonic() + _SAVE_SECONDS
        self._save(run)

    def _save(self, run: Run) -> None:
        self.ledger.sync()
        run.save(self.saved)


def _remarks(run: Run, look: LogSnapshot, before: LogSnapshot | None, resting: Sequence[Path]) -> Iterator[str]:
    """What is left out or held back. No further writing is expected to the `resting` files for now."""
    source = look.rows.source
    if before and (count := look.news(before, run.earliest)):
        yield f"{source}: {count} new or changed value(s) from before {run.earliest} come too late, and are left out"
    if look.doubtful:
        yield f"{source}: the row at {look.doubtful} follows a long pause; waiting for further rows to bear it out"
    for path in (path for path in resting if path.suffix.lower() not in (".xlsx", ".xlsm", ".parquet", ".pq")):
        with suppress(OSError), path.open("rb") as file:
            file.seek(-1, 2)
            if file.read() not in b"\n\r\0":
                yield f"{path}: its last line has no line end, so it is waited for"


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
