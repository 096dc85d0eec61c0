"""An estimator beside a plant, which takes one sample in each call."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any, Self

import numpy as np

from adm1opt.arguments import check_number, check_type
from adm1opt.dae.data import WEEK, Quality
from adm1opt.digester.system import get_plant
from adm1opt.errors import InputError
from adm1opt.files import StrPath
from adm1opt.inference.initialiser import CAUSAL_DAYS
from adm1opt.inference.kalman import Incident
from adm1opt.inference.problem import Problem
from adm1opt.logs.log import Log
from adm1opt.online.checkpoint import Checkpoint, RunConfig, RunHistory
from adm1opt.online.journal import Journal, Row
from adm1opt.online.now import Now
from adm1opt.online.protocol import EstimatorState, OnlineMethod
from adm1opt.plant.plant import Plant
from adm1opt.runtime import single_threaded
from adm1opt.schema.units import parse_days
from adm1opt.times import Moment, days_since, decode_time, encode_time, parse_time

_MAX_PAUSE = 366  # The days between two rows. A longer pause is a mistyped date.


class Run:
    """A causal estimator that takes one row at a time. Get one from an estimator's `start`, or from `resume`.

    Whatever is given goes into a journal. The estimator is then taken back to before the earliest time that this
    changes, and run forward again, so the order in which values arrive does not matter. A call that raises leaves the
    run as it was. Times are dates or, for a problem that has no `zero`, days.

    Attributes:
        first: the time of day 0, which for a plant is its first row. It is None for a problem that has no dates.
        retained: the latest rows of the files that `follow` reads.

    Example:
        >>> run = ao.UKF().start(plant, log)
        >>> now = run.step(log.times[-1] + pd.Timedelta("1h"), readings={"pH": 7.5}, feed={"maize": 15})
        >>> now.lost
        False
        >>> run.save("run.npz")
        >>> ao.resume("run.npz").now.time == now.time
        True
    """

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._setup = checkpoint
        self._system = checkpoint.system
        self._config = config = checkpoint.config
        self._history = checkpoint.history
        self._iterate = checkpoint.estimator.make_iterator(checkpoint.model, checkpoint.system, live=True)
        self.first = None if config.first is None else decode_time(config.first, config.zone)
        self.retained = checkpoint.retained

    @classmethod
    def from_problem(
        cls, estimator: OnlineMethod, problem: Problem, late: str | timedelta, rows: int | None = None
    ) -> Self:
        """Start a run that has been through all of a problem's times, or through so many `rows` of them."""
        late_days = parse_days(late, "late")
        if problem.times[0] < 0:
            raise InputError(f"a run counts its days from 0 on, but this problem has the time {problem.times[0]:g}")
        with single_threaded():
            problem, state = estimator.initial_state(estimator.initialise(problem))
        system = problem.system.without_data()
        journal = Journal.from_data(system, problem.schedule, problem.readings, problem.times)
        first, zone = (None, None) if problem.zero is None else encode_time(problem.zero)
        opening = problem.readings[problem.readings.end <= CAUSAL_DAYS]
        config = RunConfig(first, zone, late_days, opening, problem.prior, problem.start)
        run = cls(Checkpoint(estimator, problem.model, system, config, RunHistory(journal, (state,), ())))
        run._rerun(replace(journal, times=journal.times[:rows], start=problem.start), problem.start)
        return run

    @property
    def plant(self) -> Plant:
        """The plant that is being estimated."""
        return get_plant(self._make_problem(self._history.journal))

    @property
    def earliest(self) -> Any:
        """The time to which the run can go back for a late value."""
        return self._to_time(self._history.states[0].time)

    @property
    def now(self) -> Now:
        """The estimate after the last row."""
        make_problem = partial(self._make_problem, self._history.journal, complete=True)
        return Now(self._setup.estimator.method, make_problem, self._history.reports, self._setup.estimator.limit)

    def step(self, time: Moment | float, readings: Row | None = None, feed: Row | None = None) -> Now:
        """Take a row. A value that is left out or NaN is an empty cell: a rate holds, and no dose is given.

        Args:
            time: the row's time. It may repeat, but not go back.
            readings: any of the sensors by name, each in its own unit.
            feed: any of the feeds or controls by name, each in its own unit. None, or a `[log] missing` code, means
                that one is unknown. It also takes "temperature" and "FEED.content", if the plant logs them.

        Returns:
            The estimate after the row.

        Raises:
            InputError: if the time is before the last row, a name is unknown, or a value cannot be.
            SolverError: if the model cannot follow the row.
        """
        if (day := self._to_day(time, "time")) < self._last_day:
            raise InputError(f"time {time} is before the last row, {self.now.time}; give such readings to add_late")
        self._check_pause(day, f"time {time}")
        row = {} if readings is None else readings, {} if feed is None else feed
        self._rerun(*self._history.journal.with_row(self._system, day, *row))
        return self.now

    def add_late(self, drawn_at: Moment | float, readings: Row) -> Now:
        """Take readings of an earlier time. The estimate becomes what it would be if they had come at once.

        Args:
            drawn_at: the time of the sample.
            readings: any of the sensors by name, each in its own unit.

        Returns:
            The estimate after the last row.

        Raises:
            InputError: if the time is after the last row, or further back than the run's `late` allows.
            SolverError: if the model cannot follow the readings.
        """
        day = self._to_day(drawn_at, "drawn_at")
        earliest = max(self._last_day - self._config.late, np.nextafter(self._config.start, np.inf), 0)
        if not earliest <= day <= self._last_day:
            limits = f"from {self._to_time(earliest)} to {self.now.time}"
            raise InputError(f"drawn_at {drawn_at} should lie {limits}; see `late` in start")
        self._rerun(*self._history.journal.with_late(self._system, day, {} if readings is None else readings))
        return self.now

    def catch_up(self, log: Log) -> Iterator[Now]:
        """Take a plant's log that has grown.

        From its first row on, the log takes the place of what the run was told. So a value that has been added to an
        earlier row, or corrected there, counts as a late one.

        Args:
            log: the log, from `plant.read_log`.

        Yields:
            The estimate at each of its rows after the last one so far.

        Raises:
            InputError: if the log ends before the run's last row.
            SolverError: if the model cannot follow a row.
        """
        first = self._to_day(check_type(log, "log", Log).times[0], f"{log.source}: its time")
        last = self._last_day
        if self._to_day(log.times[-1], "time") < last:
            raise InputError(
                f"{log.source}: ends at {log.times[-1]}, but the run has had rows up to {self.now.time}.\n"
                "It cannot take rows back: if those were misdated, start a new run."
            )
        journal, since = self._history.journal.with_log(self._system, log, first, self._history.states[0].time)
        if since < last:
            self._rerun(journal.cut_after(last), since)
        for day in journal.times[journal.times > last].tolist():
            self._check_pause(day, f"{log.source}: the row at {self._to_time(day)}")
            self._rerun(journal.cut_after(day), day)
            needed = self._history.states[0].looks_back_to
            journal = journal.trim(needed, self._history.journal.readings.end.min(initial=needed) - WEEK)
            yield self.now

    def save(self, path: StrPath) -> None:
        """Write a checkpoint, from which `resume` goes on.

        Args:
            path: the file. An old one is replaced only once the new one is whole.

        Raises:
            InputError: if the file cannot be written.
        """
        replace(self._setup, history=self._history, retained=self.retained).write(path)

    @property
    def _last_day(self) -> float:
        return self._history.journal.times[-1]

    def _to_time(self, day: float) -> Any:
        return self._make_problem(self._history.journal).to_times(np.array([day]))[0]

    def _to_day(self, time: Any, name: str) -> float:
        if self.first is None:
            return check_number(time, f"{name}, in days,")
        return days_since(self.first, parse_time(time, self.first.tz, name))

    def _check_pause(self, day: float, name: str) -> None:
        if day > self._last_day + _MAX_PAUSE:
            raise InputError(f"{name} is more than {_MAX_PAUSE} days after the last row, {self.now.time}")

    def _make_problem(self, journal: Journal, complete: bool = False) -> Problem:
        schedule = journal.complete_schedule(self._system) if complete else journal.feeder.schedule
        data = schedule, journal.readings, self._config.start, journal.times
        return Problem(self._setup.model, self._config.prior, *data, zero=self.first, system=self._system, trusted=True)

    def _rerun(self, journal: Journal, since: float) -> None:
        """Bring the estimate up to the journal's last row, given that the states up to the day `since` still hold."""
        rows = journal.times
        now = rows[-1]
        before = rows[-2] if len(rows) > 1 else self._config.start
        states = [state for state in self._history.states if state.time <= min(since, before)]
        if not states:
            raise InputError(f"a period that begins {now - since:.3g} days ago is too long; see `late` in start")
        readings = self._system.add_assumptions(journal.readings, rows, journal.feeder.schedule)
        journal = replace(journal, readings=self._system.screen(readings))
        reports = []
        with single_threaded():
            for state, report in self._iterate(self._make_problem(journal), states[-1], now):
                assert state.time > states[-1].time, "an estimator must skip the steps up to its state's time"
                if state.time > before:
                    reports.append(report)
                if rows[np.searchsorted(rows, state.time)] == state.time:
                    states = _thin_states([*states, state], now - self._config.late)
                if state.time == now:
                    break
        new = journal.readings[journal.readings.end > before]
        faulty = new[~np.isin(new.quality, (Quality.GOOD, Quality.REPEATED))]
        faults = [
            Incident(now, "fault", f"{self._setup.model.instrument_names[j]} was set aside: {reason}")
            for j, reason in zip(faulty.sensor, faulty.reasons, strict=True)
        ]
        reports[-1] = replace(reports[-1], incidents=[*reports[-1].incidents, *faults])
        needed = states[0].looks_back_to
        journal = journal.trim(needed, self._system.screen_from(journal.readings, needed))
        self._history = RunHistory(journal, tuple(states), tuple(reports))


def _thin_states(states: list[EstimatorState], horizon: float) -> list[EstimatorState]:
    """Keep so many states that going back costs at most twice the way, and only one before the day `horizon`."""
    while len(states) > 2 and states[1].time < horizon:
        del states[0]
    for i in range(len(states) - 3, 0, -1):
        if states[i + 1].time - states[i - 1].time <= states[-1].time - states[i + 1].time:
            del states[i]
    return states
