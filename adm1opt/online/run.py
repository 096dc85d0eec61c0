"""An estimator beside a plant: one call per sample."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Self

import numpy as np
import pandas as pd

from adm1opt.dae.data import WEEK, Quality
from adm1opt.digester.setup import FIRST_LOOK, LEAD
from adm1opt.errors import InputError
from adm1opt.files import StrPath
from adm1opt.inference.kalman import Incident
from adm1opt.inference.problem import Problem
from adm1opt.logs.log import Log
from adm1opt.online.checkpoint import Checkpoint, RunConfig, RunHistory
from adm1opt.online.journal import Journal, Row, revised
from adm1opt.online.now import Now
from adm1opt.online.outset import tracking_model
from adm1opt.online.protocol import OnlineMethod, State
from adm1opt.plant.plant import Plant
from adm1opt.plant.screening import needed_from, screen_readings
from adm1opt.runtime import single_threaded
from adm1opt.schema.units import parse_days
from adm1opt.times import Moment, days_since, decode_time, encode_time, parse_time

_MOST_PAUSE = 366  # days between two rows; a longer one is a mistyped date


class Run:
    """Takes one row at a time. Get one from an estimator's `start`, or from `resume`.

    Whatever is given goes into a journal. The estimator is then taken back to before the earliest time that this
    changes, and run forward again. So the order in which values arrive does not matter.
    A call that raises leaves the run as it was.
    """

    def __init__(self, held: Checkpoint) -> None:
        self.plant, self._tracker, self._basis, self._done = held.plant, held.tracker, held.basis, held.done
        self.first, self.kept = decode_time(held.basis.first, held.basis.zone), held.kept
        self._model = tracking_model(held.plant, held.basis.opening)
        self._follow = held.tracker.follower(held.plant, self._model)

    @classmethod
    def start(
        cls, tracker: OnlineMethod, plant: Plant, log: Log, late: str | timedelta, rows: int | None = None
    ) -> Self:
        """After all of a log, or after so many of its `rows`."""
        limit = parse_days(late, "late")
        with single_threaded():
            problem, state = tracker.begin(plant, log, pool=False)
        journal = Journal.after(plant, problem.schedule, problem.readings, problem.times)
        done, opening = RunHistory(journal, (state,), ()), problem.readings[problem.readings.end <= FIRST_LOOK]
        run = cls(
            Checkpoint(tracker, plant, RunConfig(*encode_time(log.times[0]), limit, opening, problem.prior), done)
        )
        run._redo(replace(journal, times=journal.times[:rows]), 0.0)
        return run

    def save(self, path: StrPath) -> None:
        """Write a checkpoint for `resume`. The file is replaced only once the new one is whole."""
        Checkpoint(self._tracker, self.plant, self._basis, self._done, self.kept).write(path)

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

        What is left out or NaN is an empty cell: a rate holds, and no dose is given. A feed of None, or of a
        `[log] missing` code, is unknown.
        `feed` also takes "temperature" and "FEED.content", if the plant logs them.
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
            needed = self._done.states[0].looks_back_to
            journal = journal.since(needed, self._done.journal.readings.end.min(initial=needed) - WEEK)
            yield self.now

    def _clock(self, day: float) -> pd.Timestamp:
        return self._problem(self._done.journal).to_times(np.array([day]))[0]

    def _check_pause(self, day: float, name: str) -> None:
        if day > self._done.journal.times[-1] + _MOST_PAUSE:
            raise InputError(f"{name} is more than {_MOST_PAUSE:.0f} days after the last row, {self.now.time}")

    def _day(self, time: Moment, name: str) -> float:
        return days_since(self.first, parse_time(time, self.first.tz, name))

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
        reports, journal = [], replace(journal, readings=screen_readings(self.plant, journal.readings))
        with single_threaded():
            for state, report in self._follow(self._problem(journal), states[-1], now):
                if state.time > before:
                    reports.append(report)
                if rows[np.searchsorted(rows, state.time)] == state.time:
                    states = _thinned([*states, state], now - self._basis.late)
                if state.time == now:
                    break
        aside = journal.readings[journal.readings.end > before]
        aside = aside[~np.isin(aside.quality, (Quality.GOOD, Quality.REPEATED))]
        names, needed = list(self.plant.sensors), states[0].looks_back_to
        noted = [
            Incident(now, "fault", f"{names[j]} was set aside: {why}")
            for j, why in zip(aside.sensor, aside.reasons, strict=True)
        ]
        reports[-1] = replace(reports[-1], incidents=[*reports[-1].incidents, *noted])
        self._done = RunHistory(
            journal.since(needed, needed_from(journal.readings, needed)), tuple(states), tuple(reports)
        )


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
