"""An estimator beside a plant: one call per sample."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from datetime import timedelta
from functools import partial
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import pandas as pd

from adm1opt.errors import InputError
from adm1opt.estimation.gaussian import Gaussian
from adm1opt.estimation.posing import FIRST_LOOK, LEAD
from adm1opt.estimation.problem import Problem
from adm1opt.files import StrPath
from adm1opt.online import checkpoint
from adm1opt.online.journal import Journal, Row
from adm1opt.online.now import Now
from adm1opt.online.report import Report
from adm1opt.plant.events import Readings
from adm1opt.plant.log import Log
from adm1opt.plant.plant import Plant
from adm1opt.plant.times import Moment, days_since, moment
from adm1opt.plant.units import span
from adm1opt.runtime import focused
from adm1opt.simulation.model import Model

_MOST_PAUSE = 366  # days between two rows; a longer one is a mistyped date


class State(Protocol):
    """All that an estimator carries from one time to the next. It never changes, and holds only plain data."""

    @property
    def time(self) -> float: ...

    @property
    def looks_back_to(self) -> float:
        """The earliest time whose rows it may still need."""


class Tracker(Protocol):
    """A causal estimator, as a run needs it: a dataclass of plain settings."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    method: ClassVar[str]
    stored: ClassVar[tuple[type, ...]]  # the classes that its states are made of

    @property
    def limit(self) -> float: ...

    def model(self, plant: Plant, opening: Readings) -> Model: ...

    def begin(self, plant: Plant, log: Log) -> tuple[Problem, Any]: ...

    def follow(self, problem: Problem, state: Any) -> Iterator[tuple[Any, Report]]: ...


@dataclass(frozen=True)
class Basis:
    """What is settled when a run starts.

    Attributes:
        first, zone: the first row's time in ISO 8601, and the name of its time zone if it has one.
        late: the days that a reading may be late.
        opening: the readings by which the model was chosen.
    """

    first: str
    zone: str | None
    late: float
    opening: Readings
    prior: Gaussian


@dataclass(frozen=True)
class Done:
    """What a run has done.

    Attributes:
        states: at some of the rows: the last, ever fewer before it, and one from before any late reading can be.
        reports: since the row before the last.
    """

    journal: Journal
    states: tuple[Any, ...]
    reports: tuple[Report, ...]


class Run:
    """Takes one row at a time. Get one from an estimator's `start`, or from `resume`.

    Whatever is given goes into a journal. The estimator is then taken back to before the earliest time that this
    changes, and run forward again. So the order in which values arrive does not matter.
    A call that raises leaves the run as it was.
    """

    def __init__(self, tracker: Tracker, plant: Plant, basis: Basis, done: Done) -> None:
        self.plant, self._tracker, self._basis, self._done = plant, tracker, basis, done
        self._model, first = tracker.model(plant, basis.opening), pd.Timestamp(basis.first)
        self._zero = first.tz_convert(basis.zone) if basis.zone else first

    @classmethod
    def start(cls, tracker: Tracker, plant: Plant, log: Log, late: str | timedelta) -> Self:
        limit = span(late, "late") / timedelta(days=1)
        with focused():
            problem, state = tracker.begin(plant, log)
        journal = Journal.after(plant, problem.schedule, problem.readings, problem.times)
        zone = str(log.times.tz) if log.times.tz and log.times.tz.utcoffset(None) is None else None
        done, opening = Done(journal, (state,), ()), problem.readings[problem.readings.end <= FIRST_LOOK]
        run = cls(tracker, plant, Basis(log.times[0].isoformat(), zone, limit, opening, problem.prior), done)
        run._redo(journal, 0.0)
        return run

    @classmethod
    def load(cls, path: StrPath, trackers: dict[str, Any]) -> Self:
        """From a checkpoint of any of `trackers`, which are estimator classes by method."""
        classes = (Basis, Done, *(own for tracker in trackers.values() for own in tracker.stored))
        with checkpoint.opened(path, classes) as saved:
            tracker = trackers[saved["method"]](**saved["settings"])
            plant = Plant.from_dict(saved["plant"], source=str(path))
            return cls(tracker, plant, saved["basis"], saved["done"])

    def save(self, path: StrPath) -> None:
        """Write a checkpoint for `resume`. The file is replaced only once the new one is whole."""
        settings = {f.name: getattr(self._tracker, f.name) for f in fields(self._tracker) if f.name != "progress"}
        content = {"method": self._tracker.method, "settings": settings, "plant": self.plant.to_dict()}
        checkpoint.write(path, content | {"basis": self._basis, "done": self._done})

    @property
    def now(self) -> Now:
        """The estimate after the last row."""
        return Now(
            self._tracker.method,
            partial(self._problem, self._done.journal, True),
            list(self._done.reports),
            self._tracker.limit,
        )

    def step(self, time: Moment, readings: Row | None = None, feed: Row | None = None) -> Now:
        """Take a row: any of the sensors and feeds by name, in their own units. `time` may repeat, but not go back.

        What is left out or NaN is an empty cell: a rate holds, and no dose is given. A feed of None is unknown.
        """
        day, last = self._day(time, "time"), self._done.journal.times[-1]
        if day < last:
            raise InputError(f"time {time} is before the last row, {self.now.time}; give such readings to add_late")
        if day > last + _MOST_PAUSE:
            raise InputError(f"time {time} is more than {_MOST_PAUSE:.0f} days after the last row, {self.now.time}")
        self._redo(*self._done.journal.with_row(self.plant, day, _given(readings), _given(feed)))
        return self.now

    def add_late(self, drawn_at: Moment, readings: Row) -> Now:
        """Take readings of an earlier time. The estimate becomes what it would be had they come at once."""
        day, last = self._day(drawn_at, "drawn_at"), self._done.journal.times[-1]
        if not max(last - self._basis.late, 0) <= day <= last:
            earliest = self._problem(self._done.journal).clock(np.array([max(last - self._basis.late, 0)]))[0]
            raise InputError(f"drawn_at {drawn_at} should lie from {earliest} to {self.now.time}; see `late` in start")
        self._redo(*self._done.journal.with_late(self.plant, day, _given(readings)))
        return self.now

    def _day(self, time: Moment, name: str) -> float:
        return days_since(self._zero, moment(time, self._zero.tz, name))

    def _problem(self, journal: Journal, provisional: bool = False) -> Problem:
        schedule = journal.provisional(self.plant) if provisional else journal.feeder.schedule
        events = schedule, journal.readings, -LEAD, journal.times
        return Problem(self._model, self._basis.prior, *events, plant=self.plant, zero=self._zero)

    def _redo(self, journal: Journal, since: float) -> None:
        """Bring the estimate up to the journal's last row, given that the states up to `since` still hold."""
        rows, now = journal.times, journal.times[-1]
        before = rows[-2] if len(rows) > 1 else -LEAD
        states = [state for state in self._done.states if state.time <= min(since, before)]
        if not states:
            raise InputError(f"a period that begins {now - since:.3g} days ago is too long; see `late` in start")
        reports = []
        with focused():
            for state, report in self._tracker.follow(self._problem(journal), states[-1]):
                if state.time > before:
                    reports.append(report)
                if rows[np.searchsorted(rows, state.time)] == state.time:
                    states = _thinned([*states, state], now - self._basis.late)
                if state.time == now:
                    break
        self._done = Done(journal.since(states[0].looks_back_to), tuple(states), tuple(reports))


def _given(row: Row | None) -> Row:
    return {} if row is None else row


def _thinned(states: list[State], horizon: float) -> list[State]:
    """Keep so many that going back costs at most twice the way, and none but one before the `horizon`."""
    while len(states) > 2 and states[1].time < horizon:
        del states[0]
    for i in range(len(states) - 3, 0, -1):
        if states[i + 1].time - states[i - 1].time <= states[-1].time - states[i + 1].time:
            del states[i]
    return states
