"""From logged rates and doses to a schedule of flows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from adm1opt.arrays import Array
from adm1opt.dae.data import GAP_REL_STD, WEEK, Schedule
from adm1opt.errors import EmptyLog, InputError
from adm1opt.logs.blanks import interpret_cells
from adm1opt.logs.counters import counted, is_counter
from adm1opt.logs.numbers import UNKNOWN
from adm1opt.logs.periods import pauses_by_habit, regularity, row_periods, usual_steps
from adm1opt.logs.remarks import Remarks
from adm1opt.logs.tables import Table
from adm1opt.schema.conditions import Condition
from adm1opt.schema.sections import Feed
from adm1opt.times import DAY, to_days, to_instants

_EVER = np.iinfo(np.int64).max // 4


class _Spans(NamedTuple):
    """Stretches of time, which may overlap. Starts and ends are each sorted."""

    starts: Array
    ends: Array

    def passed(self, times: Array) -> tuple[Array, Array]:
        """How many have begun, and how many have ended, by each time."""
        return np.searchsorted(self.starts, times, "right"), np.searchsorted(self.ends, times, "right")

    def select(self, which: Array) -> "_Spans":
        return _Spans(self.starts[which], self.ends[which])

    def cover(self, times: Array) -> Array:
        return np.greater(*self.passed(times))


@dataclass(frozen=True)
class _Report:
    """What a table says about one feed.

    Attributes:
        flows: m³/d over each of `spans`.
        periods: of the rows with a value.
        unknown: where the table says that the feed is not known.
        watched: where nothing was fed that is not listed.
        until: the end of the last row's period.
    """

    spans: _Spans
    flows: Array
    periods: _Spans
    unknown: _Spans
    watched: _Spans
    until: int
    is_amount: bool


class _Course(NamedTuple):
    """One feed's flow from each start to the next. Every start begins a record."""

    starts: Array
    flows: Array
    known: Array


def schedule(
    controls: Mapping[str, Feed | Condition],
    tables: Sequence[Table],
    first: int,
    last: int,
    source: str,
    remarks: Remarks,
) -> tuple[Schedule, Array]:
    """The feeding from `first` to at least `last`, and the (start, end) instants of the gaps up to `last`."""
    feeds = {name: feed for name, feed in controls.items() if isinstance(feed, Feed)}
    logged = {name: feed for name, feed in feeds.items() if feed.logged}
    reports = {n: _report(f, Table.carrying(f.source.name, tables), controls, remarks) for n, f in logged.items()}
    end = max([last, *(report.until for report in reports.values())])
    end = end if end > first else first + DAY
    courses = [
        _with_gaps_filled(_known_somewhere(_course(reports[name], first, end), name, feed, source), end)
        if feed.logged
        else _guessed(feed, first, end)
        for name, feed in feeds.items()
    ]
    courses += [_held(own, tables, first, end) for own in controls.values() if isinstance(own, Condition)]
    edges = _union(np.array([end]), *(course.starts for course in courses))
    records = [np.searchsorted(course.starts, edges[:-1], "right") - 1 for course in courses]
    flows = np.column_stack([course.flows[rows] for course, rows in zip(courses, records, strict=True)])
    known = np.column_stack([course.known[rows] for course, rows in zip(courses, records, strict=True)])
    stated = np.array([own.rel_std for own in controls.values()])
    rel_std = np.where(known, stated, np.maximum(stated, GAP_REL_STD))
    missing = ~known[:, [own.logged for own in controls.values()]].all(axis=1)
    gaps = edges[np.flatnonzero(np.diff(missing, prepend=False, append=False))].reshape(-1, 2)
    feeding = Schedule(tuple(controls), to_days(edges - first), flows, rel_std, np.column_stack(records))
    return feeding, np.minimum(gaps[gaps[:, 0] < last], last)


def _known_somewhere(course: _Course, name: str, feed: Feed, source: str) -> _Course:
    if not course.known.any():
        key = "gaps = false" if feed.is_amount else 'blank = "zero"'
        raise EmptyLog(f"{source}: feed {name!r} has no value for the time in use; if none was fed, set {key} on it")
    return course


def _guessed(feed: Feed, first: int, end: int) -> _Course:
    """A feed that is not logged: its usual rate, with a record for each day."""
    starts = np.arange(first, end, DAY)
    return _Course(starts, np.full(len(starts), (feed.usual or 0.0) * feed.to_m3), np.zeros(len(starts), bool))


def _held(condition: Condition, tables: Sequence[Table], first: int, end: int) -> _Course:
    table = Table.carrying(condition.source.name, tables)
    cells = table.values[condition.source.name]
    values, telling = condition.converted(cells.to_numpy()), cells[cells > 0]
    if len(telling) > 2 and np.isnan(condition.converted(telling.to_numpy())).mean() > 0.5:
        low, high = ((limit - condition.shift) / condition.gain for limit in condition.possible)
        raise InputError(
            f"{telling.index[0][0]}: {condition.column} is about {telling.median():.4g}, but the plant file allows "
            f"{low:.3g} to {high:.3g}; check its unit there"
        )
    times, values = to_instants(table.times)[~np.isnan(values)], values[~np.isnan(values)]
    if condition.stamp == "end" and len(times):
        times = np.append(first, times[:-1])
    starts = _union(np.array([first]), times[times < end])
    held = np.append(condition.rest, values)[np.searchsorted(times, starts, "right")]
    return _Course(starts, held, np.ones(len(starts), bool))


def _is_regular(table: Table, feeds: Sequence[Feed], has_sensors: bool) -> bool:
    """Whether rows come by the clock, so that missing ones are a gap, and not only with a dose or a change."""
    times = to_instants(table.times)
    dosed, changed = np.zeros((2, len(times)), bool)
    for feed in feeds:
        values = table.values[feed.source.name].to_numpy()
        if feed.is_amount:
            dosed |= (values > 0) | table.marked(feed.source.name, UNKNOWN)
        else:
            given = ~np.isnan(values)
            changed[given] |= np.diff(values[given], prepend=np.nan) != 0
    if dosed.all() and pauses_by_habit(times):
        return False
    if has_sensors or not (dosed | changed).all():
        return regularity(times) > 0.5
    return len(times) > 7 and regularity(times) >= 0.9 and np.median(usual_steps(times)) < 1.5 * DAY


def _report(feed: Feed, table: Table, controls: Mapping[str, Feed | Condition], remarks: Remarks) -> _Report:
    times, cells = to_instants(table.times), table.values[feed.source.name]
    if feed.is_amount and is_counter(cells, feed.counter, obvious=False):
        remarks.reject_cells(cells, (cells < 0).to_numpy(), "is negative, which a feed cannot be")
        starts, ends, amounts, _ = counted(table.select(~(cells < 0).to_numpy()), feed.source.name, steady=False)
        spans, until = _Spans(starts, ends), times.max(initial=-_EVER)
        flows = amounts * feed.to_m3 / to_days(ends - starts)
        return _Report(spans, flows, spans, _Spans(starts[:0], ends[:0]), spans, until, True)
    beside = [entry for entry in controls.values() if entry.logged and entry.source.name in table.values]
    feeds = [entry for entry in beside if isinstance(entry, Feed)]
    has_sensors = bool(table.columns - {entry.source.name for entry in beside})
    values, unknown = interpret_cells(feed, table, feeds, remarks)
    gaps = (not len(times) or _is_regular(table, feeds, has_sensors)) if feed.gaps is None else feed.gaps
    given = values > 0 if feed.is_amount else ~np.isnan(values) | unknown
    starts, ends = row_periods(times, feed.stamp, gaps, feed.period)
    rows = _Spans(*row_periods(times, feed.stamp, gaps))
    spans = periods = _Spans(starts[given], ends[given])
    flows = np.nan_to_num(values[given]) * feed.to_m3
    if feed.is_amount:
        flows = flows / to_days(periods.ends - periods.starts)
    elif feed.stamp == "start":
        spans = _Spans(times[given], np.append(times[given], _EVER)[1:])
    else:
        spans = _Spans(np.append(periods.starts[:1], times[given][:-1]), times[given])
    lost = rows.select(unknown) if feed.is_amount else spans.select(unknown[given])
    watched = rows if gaps else _Spans(np.array([-_EVER]), np.array([_EVER]))
    return _Report(spans, flows, periods, lost, watched, ends.max(initial=-_EVER), feed.is_amount)


def _course(report: _Report, first: int, end: int) -> _Course:
    starts = _union(np.array([first]), *report.spans, *report.periods, *report.unknown, *report.watched)
    starts = starts[(starts >= first) & (starts < end)]
    begun, ended = report.spans.passed(starts)
    running = np.append(0, np.cumsum(report.flows))
    # Overlapping doses add up. A lone value is taken as it is, free of the running sum's rounding.
    flows = np.where(begun == ended + 1, np.append(0, report.flows)[begun], running[begun] - running[ended])
    known = (report.watched.cover(starts) | report.periods.cover(starts)) & (report.is_amount | (begun > ended))
    known &= ~report.unknown.cover(starts)
    new = np.diff(np.where(known, begun + ended, -1), prepend=-2) != 0
    return _Course(starts[new], flows[new], known[new])


def _with_gaps_filled(course: _Course, end: int) -> _Course:
    """Give each gap the mean of the known week before it, or else after it, with a record for each day."""
    starts, flows, known = course
    ends = np.append(starts[1:], end)
    days = to_days(ends - starts) * known
    clock, fed = np.append(0, np.cumsum(days)), np.append(0, np.cumsum(days * flows))
    until = np.where(clock[:-1] > 0, clock[:-1], min(WEEK, clock[-1]))
    since = np.maximum(until - WEEK, 0)
    means = (np.interp(until, clock, fed) - np.interp(since, clock, fed)) / (until - since)
    daily = [np.arange(start, stop, DAY) for start, stop in zip(starts[~known], ends[~known], strict=True)]
    finer = _union(starts, *daily)
    rows = np.searchsorted(starts, finer, "right") - 1
    return _Course(finer, np.where(known, flows, means)[rows], known[rows])


def _union(*times: Array) -> Array:
    """The distinct times, sorted. A stable sort merges sorted runs, which is much faster than `np.unique`."""
    merged = np.sort(np.concatenate(times), kind="stable")
    return merged[np.append(True, np.diff(merged) > 0)]
