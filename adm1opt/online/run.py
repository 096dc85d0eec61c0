"""An estimator beside a plant: one call per sample."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from datetime import timedelta
from functools import partial
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import pandas as pd

from adm1opt.archive import Archive
from adm1opt.errors import InputError
from adm1opt.estimation.filtering import Incident
from adm1opt.estimation.gaussian import Gaussian
from adm1opt.estimation.posing import FIRST_LOOK, LEAD
from adm1opt.estimation.problem import Moments, Problem
from adm1opt.files import StrPath
from adm1opt.online.feeder import Feeder
from adm1opt.online.journal import Journal, Row
from adm1opt.online.now import Now
from adm1opt.online.report import Report, Solve
from adm1opt.online.revision import revised
from adm1opt.online.tracking import tracking_model
from adm1opt.plant.events import Readings, Schedule
from adm1opt.plant.growing import Kept
from adm1opt.plant.log import Log
from adm1opt.plant.plant import Plant
from adm1opt.plant.times import Moment, days_since, moment, restored_time, stored_time
from adm1opt.plant.units import span
from adm1opt.runtime import focused
from adm1opt.simulation.model import Model

LATE = "14d"
# Marks a setting that can run code. A checkpoint holds only its name, and `resume` must be given it again.
UNSAVED = {"unsaved": True}
# From a problem, a state, and the time from which estimates are wanted: the state and the report after each step.
Follower = Callable[[Problem, Any, float], Iterator[tuple[Any, Report]]]

_CHECKPOINT = Archive("checkpoint", 1)
_STORED = (Feeder, Gaussian, Incident, Journal, Kept, Moments, Readings, Report, Schedule, Solve)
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

    def begin(self, plant: Plant, log: Log) -> tuple[Problem, Any]: ...

    def follower(self, plant: Plant | None, model: Model) -> Follower: ...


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
        self._model, self.first = tracking_model(plant, basis.opening), restored_time(basis.first, basis.zone)
        self.kept: tuple[Kept, ...] = ()  # rows of files that are being followed
        self._follow = tracker.follower(plant, self._model)

    @classmethod
    def start(cls, tracker: Tracker, plant: Plant, log: Log, late: str | timedelta, rows: int | None = None) -> Self:
        """After all of a log, or after so many of its `rows`."""
        limit = span(late, "late") / timedelta(days=1)
        with focused():
            problem, state = tracker.begin(plant, log)
        journal = Journal.after(plant, problem.schedule, problem.readings, problem.times)
        done, opening = Done(journal, (state,), ()), problem.readings[problem.readings.end <= FIRST_LOOK]
        run = cls(tracker, plant, Basis(*stored_time(log.times[0]), limit, opening, problem.prior), done)
        run._redo(replace(journal, times=journal.times[:rows]), 0.0)
        return run

    @classmethod
    def load(cls, path: StrPath, trackers: Callable[[str], Any], unsaved: Mapping[str, Any]) -> Self:
        """From a checkpoint. `trackers` gives a method's class, and `unsaved` are the settings that no file holds."""
        with _CHECKPOINT.opened(path, lambda method: (Basis, Done, *_STORED, *trackers(method).stored)) as saved:
            kind = trackers(saved["method"])
            for name in unsaved.keys() - _unsaved(kind):
                raise InputError(f"{path}: resume takes no {name} for {kind.method}")
            for name in set(saved.get("unsaved", ())) - unsaved.keys():
                raise InputError(
                    f"{path}: its run had {name}, which no file holds; give the same again, or None to `resume`"
                )
            tracker = kind(**saved["settings"], **{name: unsaved.get(name) for name in _unsaved(kind)})
            plant = Plant.from_dict(saved["plant"], source=str(path))
            run = cls(tracker, plant, saved["basis"], saved["done"])
            run.kept = saved.get("kept", ())
            return run

    @classmethod
    def load_as(cls, path: StrPath, tracker: Tracker, plant: Plant, late: str | timedelta, advice: str) -> Self:
        """From a checkpoint that must be of this estimator and plant. `advice` ends the message if it is not."""

        def same(method: str) -> type:
            if method != tracker.method:
                raise InputError(f"{path}: is of a run with the method {method}; {advice}")
            return type(tracker)

        old = cls.load(path, same, {name: own for name in _unsaved(tracker) if (own := getattr(tracker, name))})
        was, given = _settings(old._tracker) | {"plant": old.plant}, _settings(tracker) | {"plant": plant}
        for name in (name for name in was if was[name] != given[name] and not name.startswith("max_")):
            raise InputError(f"{path}: is of a run with another {name}; {advice}")
        run = cls(tracker, plant, replace(old._basis, late=span(late, "late") / timedelta(days=1)), old._done)
        run.kept = old.kept
        return run

    def save(self, path: StrPath) -> None:
        """Write a checkpoint for `resume`. The file is replaced only once the new one is whole."""
        tracker = self._tracker
        settings = {"settings": _settings(tracker), "unsaved": [n for n in _unsaved(tracker) if getattr(tracker, n)]}
        content = {"plant": self.plant.to_dict(), "basis": self._basis, "done": self._done, "kept": self.kept}
        _CHECKPOINT.write(path, {"method": tracker.method} | settings | content)

    @property
    def earliest(self) -> pd.Timestamp:
        """The time to which it can go back for a late value."""
        return self._clock(self._done.states[0].time)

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
        self._check_pause(day, f"time {time}")
        self._redo(*self._done.journal.with_row(self.plant, day, _given(readings), _given(feed)))
        return self.now

    def add_late(self, drawn_at: Moment, readings: Row) -> Now:
        """Take readings of an earlier time. The estimate becomes what it would be had they come at once."""
        day, last = self._day(drawn_at, "drawn_at"), self._done.journal.times[-1]
        if not max(last - self._basis.late, 0) <= day <= last:
            earliest = self._clock(max(last - self._basis.late, 0))
            raise InputError(f"drawn_at {drawn_at} should lie from {earliest} to {self.now.time}; see `late` in start")
        self._redo(*self._done.journal.with_late(self.plant, day, _given(readings)))
        return self.now

    def catch_up(self, log: Log) -> Iterator[Now]:
        """Take a log that has grown, and give the estimate at each of its rows after the last one so far.

        From its first row on, the log takes the place of what the run was told. So a value that has been added to an
        earlier row, or corrected there, counts as a late one.
        """
        first, last = self._day(log.times[0], f"{log.source}: its time"), self._done.journal.times[-1]
        if self._day(log.times[-1], "time") < last:
            raise InputError(
                f"{log.source}: ends at {log.times[-1]}, but the run has had rows up to {self.now.time}.\n"
                "It cannot take rows back: if those were misdated, start a new run."
            )
        journal, since = revised(self._done.journal, self.plant, log, first, self._done.states[0].time)
        if since < last:
            self._redo(journal.up_to(last), since)
        for day in journal.times[journal.times > last].tolist():
            self._check_pause(day, f"{log.source}: the row at {self._clock(day)}")
            self._redo(journal.up_to(day), day)
            journal = journal.since(self._done.states[0].looks_back_to)
            yield self.now

    def _clock(self, day: float) -> pd.Timestamp:
        return self._problem(self._done.journal).clock(np.array([day]))[0]

    def _check_pause(self, day: float, name: str) -> None:
        if day > self._done.journal.times[-1] + _MOST_PAUSE:
            raise InputError(f"{name} is more than {_MOST_PAUSE:.0f} days after the last row, {self.now.time}")

    def _day(self, time: Moment, name: str) -> float:
        return days_since(self.first, moment(time, self.first.tz, name))

    def _problem(self, journal: Journal, provisional: bool = False) -> Problem:
        schedule = journal.provisional(self.plant) if provisional else journal.feeder.schedule
        events = schedule, journal.readings, -LEAD, journal.times
        return Problem(self._model, self._basis.prior, *events, plant=self.plant, zero=self.first)

    def _redo(self, journal: Journal, since: float) -> None:
        """Bring the estimate up to the journal's last row, given that the states up to `since` still hold."""
        rows, now = journal.times, journal.times[-1]
        before = rows[-2] if len(rows) > 1 else -LEAD
        states = [state for state in self._done.states if state.time <= min(since, before)]
        if not states:
            raise InputError(f"a period that begins {now - since:.3g} days ago is too long; see `late` in start")
        reports = []
        with focused():
            for state, report in self._follow(self._problem(journal), states[-1], now):
                if state.time > before:
                    reports.append(report)
                if rows[np.searchsorted(rows, state.time)] == state.time:
                    states = _thinned([*states, state], now - self._basis.late)
                if state.time == now:
                    break
        self._done = Done(journal.since(states[0].looks_back_to), tuple(states), tuple(reports))


def _unsaved(tracker: Any) -> list[str]:
    return [setting.name for setting in fields(tracker) if setting.metadata == UNSAVED]


def _settings(tracker: Tracker) -> dict[str, Any]:
    """Those that a checkpoint holds."""
    names = {setting.name for setting in fields(tracker) if setting.compare} - {"progress", *_unsaved(tracker)}
    return {name: getattr(tracker, name) for name in sorted(names)}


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
