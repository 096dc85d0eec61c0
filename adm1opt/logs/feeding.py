"""Turn logged rates, doses and conditions into one schedule. Times are instants."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from adm1opt.arrays import Array, Bool, Float, Int
from adm1opt.dae.data import GAP_REL_STD, WEEK, Schedule
from adm1opt.errors import EmptyLog, InputError
from adm1opt.logs.blanks import NEGATIVE_CAUSE, interpret_cells
from adm1opt.logs.counters import is_counter, read_counter
from adm1opt.logs.numbers import UNKNOWN
from adm1opt.logs.periods import LONG_STEP, find_periods, has_recurring_pauses, is_regular, regularity, usual_steps
from adm1opt.logs.remarks import Remarks
from adm1opt.logs.tables import Table, join_column
from adm1opt.schema.conditions import Condition
from adm1opt.schema.equipment import Engine
from adm1opt.schema.sections import RateSection
from adm1opt.times import MICROSECONDS_PER_DAY, to_days

Controls = Mapping[str, RateSection | Condition]

_FAR_FUTURE = np.iinfo(np.int64).max // 4  # small enough that differences do not overflow
# A table of only doses and changes needs this many rows, and this share of usual steps, to be taken as regular.
_MIN_REGULAR_ROWS = 8
_MIN_REGULARITY = 0.9


class _Spans(NamedTuple):
    """Stretches of time, which may overlap. The starts and the ends are each sorted."""

    starts: Int[Array, "spans"]
    ends: Int[Array, "spans"]

    def select(self, selected: Bool[Array, "spans"]) -> "_Spans":
        """Return the selected spans."""
        return _Spans(self.starts[selected], self.ends[selected])

    def cover(self, times: Int[Array, "times"]) -> Bool[Array, "times"]:
        """Tell which times lie in a span."""
        return np.searchsorted(self.starts, times, "right") > np.searchsorted(self.ends, times, "right")


class _LoggedFeed(NamedTuple):
    """What a table says about one feed.

    Attributes:
        spans: Where each dose is fed, or each rate holds.
        flows: The flow over each of these spans, in m³/d.
        periods: The periods of the rows that have a value.
        recorded: Where the table lists all that was fed.
        unknown: Where the table says that the feed is not known.
        end: The end of the last row's period.
    """

    spans: _Spans
    flows: Float[Array, "spans"]
    periods: _Spans
    recorded: _Spans
    unknown: _Spans
    end: int


class _StepFunction(NamedTuple):
    """One control's value from each start to the next, and whether it is known. Each step has an error of its own."""

    starts: Int[Array, "steps"]
    values: Float[Array, "steps"]
    known: Bool[Array, "steps"]

    def locate(self, times: Int[Array, "times"]) -> Int[Array, "times"]:
        """Return the step in which each time lies."""
        return np.searchsorted(self.starts, times, "right") - 1


def build_schedule(
    controls: Controls, tables: Sequence[Table], first: int, last: int, source: str, remarks: Remarks
) -> tuple[Schedule, Int[Array, "gaps 2"]]:
    """Return the schedule from `first` to at least `last`, and the start and end of each gap up to `last`.

    Raises:
        EmptyLog: If a logged feed has no value in that time. The message begins with `source`.
    """
    logged = {
        name: _read_feed(feed, join_column(feed.source.name, tables), controls, remarks)
        for name, feed in controls.items()
        if isinstance(feed, RateSection) and feed.logged
    }
    end = max([last, *(feed.end for feed in logged.values())])
    if end <= first:
        end = first + MICROSECONDS_PER_DAY
    functions = []
    for name, control in controls.items():
        if isinstance(control, Condition):
            functions.append(_hold_condition(control, join_column(control.source.name, tables), first, end))
        elif control.logged:
            flow = _sum_flows(logged[name], control.is_amount, first, end)
            if not flow.known.any():
                key = "gaps = false" if control.is_amount else 'blank = "zero"'
                advice = f"if none was fed, set {key} on it"
                raise EmptyLog(f"{source}: feed {name!r} has no value for the time in use; {advice}")
            functions.append(_fill_gaps(flow, end))
        else:
            days = np.arange(first, end, MICROSECONDS_PER_DAY)
            usual = np.full(len(days), (control.usual or 0.0) * control.to_model)
            functions.append(_StepFunction(days, usual, np.zeros(len(days), bool)))

    edges = _merge_times(np.array([end]), *(function.starts for function in functions))
    steps = np.column_stack([function.locate(edges[:-1]) for function in functions])
    values = np.column_stack([function.values[steps[:, i]] for i, function in enumerate(functions)])
    known = np.column_stack([function.known[steps[:, i]] for i, function in enumerate(functions)])
    rel_std = np.maximum([control.rel_std for control in controls.values()], np.where(known, 0.0, GAP_REL_STD))
    in_gap = ~known[:, [control.logged for control in controls.values()]].all(axis=1)
    gaps = edges[np.diff(in_gap, prepend=False, append=False)].reshape(-1, 2)
    schedule = Schedule(tuple(controls), to_days(edges - first), values, rel_std, steps)
    return schedule, np.minimum(gaps[gaps[:, 0] < last], last)


def _read_feed(feed: RateSection, table: Table, controls: Controls, remarks: Remarks) -> _LoggedFeed:
    times = table.instants
    cells = table.values[feed.source.name]
    if feed.is_amount and is_counter(cells, feed.counter, trust_rises=False):
        remarks.reject_cells(cells, cells.to_numpy() < 0, NEGATIVE_CAUSE)
        starts, ends, amounts, _ = read_counter(cells.mask(cells < 0), times, is_steady=False)
        spans = _Spans(starts, ends)
        flows = amounts * feed.to_model / to_days(ends - starts)
        return _LoggedFeed(spans, flows, spans, spans, _Spans(starts[:0], ends[:0]), times.max(initial=-_FAR_FUTURE))

    in_table = [control for control in controls.values() if control.logged and control.source.name in table.values]
    feeds = [control for control in in_table if isinstance(control, RateSection)]
    has_sensors = bool(table.columns - {control.source.name for control in in_table})
    values, unknown = interpret_cells(feed, table, feeds, remarks)
    has_gaps = _is_kept_regularly(table, feeds, has_sensors) if feed.gaps is None else feed.gaps
    rows = _Spans(*find_periods(times, feed.stamp, has_gaps))
    all_periods = _Spans(*find_periods(times, feed.stamp, has_gaps, feed.period))
    given = values > 0 if feed.is_amount else ~np.isnan(values) | unknown
    recorded = rows if has_gaps else _Spans(np.array([-_FAR_FUTURE]), np.array([_FAR_FUTURE]))
    if has_gaps and isinstance(feed, Engine) and feed.is_metered and feed.period:
        recorded = all_periods.select(~np.isnan(values))
    periods = all_periods.select(given)
    flows = np.nan_to_num(values[given]) * feed.to_model
    if feed.is_amount:
        spans = periods
        flows /= to_days(periods.ends - periods.starts)
    elif feed.stamp == "start":
        spans = _Spans(times[given], np.append(times[given], _FAR_FUTURE)[1:])
    else:
        spans = _Spans(np.append(periods.starts[:1], times[given][:-1]), times[given])
    return _LoggedFeed(
        spans,
        flows,
        periods,
        recorded,
        unknown=rows.select(unknown) if feed.is_amount else spans.select(unknown[given]),
        end=all_periods.ends.max(initial=-_FAR_FUTURE),
    )


def _is_kept_regularly(table: Table, feeds: Sequence[RateSection], has_sensors: bool) -> bool:
    """Tell whether rows come by the clock, so that missing ones are a gap, and not only with a dose or a change."""
    times = table.instants
    if not len(times):
        return True
    dosed = np.zeros(len(times), bool)
    changed = np.zeros(len(times), bool)
    for feed in feeds:
        values = table.values[feed.source.name].to_numpy()
        if feed.is_amount:
            dosed |= (values > 0) | table.find_marked(feed.source.name, UNKNOWN)
        else:
            given = ~np.isnan(values)
            changed[given] |= np.diff(values[given], prepend=np.nan) != 0
    if dosed.all() and has_recurring_pauses(times):
        return False
    if has_sensors or not (dosed | changed).all():
        return is_regular(times)
    is_steady = len(times) >= _MIN_REGULAR_ROWS and regularity(times) >= _MIN_REGULARITY
    return is_steady and np.median(usual_steps(times)) < LONG_STEP * MICROSECONDS_PER_DAY


def _sum_flows(feed: _LoggedFeed, is_amount: bool, first: int, end: int) -> _StepFunction:
    """Return a feed's flow from `first` to `end`. Overlapping doses add up."""
    starts = _merge_times(np.array([first]), *feed.spans, *feed.periods, *feed.unknown, *feed.recorded)
    starts = starts[(starts >= first) & (starts < end)]
    begun = np.searchsorted(feed.spans.starts, starts, "right")
    ended = np.searchsorted(feed.spans.ends, starts, "right")
    flows = np.append(0, feed.flows)
    total = np.cumsum(flows)
    # A lone value is taken as it is, free of the running total's rounding.
    values = np.where(begun == ended + 1, flows[begun], total[begun] - total[ended])
    known = (feed.recorded.cover(starts) | feed.periods.cover(starts)) & ~feed.unknown.cover(starts)
    if not is_amount:
        known &= begun > ended  # No dose means that nothing was fed, but no rate means nothing.
    # A step lasts until a span begins or ends, so that each reported value has one error.
    is_new = np.diff(np.where(known, begun + ended, -1), prepend=-2) != 0
    return _StepFunction(starts[is_new], values[is_new], known[is_new])


def _fill_gaps(flow: _StepFunction, end: int) -> _StepFunction:
    """Give each gap the mean of the seven known days before it, or else after it, with a step for each day."""
    starts, values, known = flow
    ends = np.append(starts[1:], end)
    days = np.where(known, to_days(ends - starts), 0.0)
    known_days = np.append(0, np.cumsum(days))  # a clock that stands still in the gaps
    volume = np.append(0, np.cumsum(days * values))
    until = np.where(known_days[:-1] > 0, known_days[:-1], min(WEEK, known_days[-1]))
    since = np.maximum(until - WEEK, 0)
    means = (np.interp(until, known_days, volume) - np.interp(since, known_days, volume)) / (until - since)
    starts = _merge_times(
        starts, *(np.arange(starts[gap], ends[gap], MICROSECONDS_PER_DAY) for gap in np.flatnonzero(~known))
    )
    steps = flow.locate(starts)
    return _StepFunction(starts, np.where(known, values, means)[steps], known[steps])


def _hold_condition(condition: Condition, table: Table, first: int, end: int) -> _StepFunction:
    """Hold each possible value of a condition until the next. If most are impossible, the unit must be wrong."""
    cells = table.values[condition.source.name]
    values = condition.convert(cells.to_numpy())
    possible = ~np.isnan(values)
    positive = cells[cells > 0]  # Zeros and negative codes say nothing of the unit.
    if len(positive) > 2 and possible[cells > 0].mean() < 0.5:
        low, high = (np.array(condition.limits) - condition.shift) / condition.gain
        raise InputError(
            f"{positive.index[0][0]}: {condition.column} is about {positive.median():.4g}, but the plant file allows "
            f"{low:.3g} to {high:.3g}; check its unit there"
        )
    times = table.instants[possible]
    if condition.stamp == "end":
        times = np.append(first, times)[:-1]
    starts = _merge_times(np.array([first]), times[times < end])
    values = values[possible]
    if condition.is_level and len(values) > 2:
        values[1:-1] = np.median([values[:-2], values[1:-1], values[2:]], axis=0)
    before = values[0] if condition.backfills and len(values) else condition.default
    held = np.append(before, values)[np.searchsorted(times, starts, "right")]
    return _StepFunction(starts, held, np.ones(len(starts), bool))


def _merge_times(*times: Int[Array, "_"]) -> Int[Array, "times"]:
    """Return the distinct times, sorted. A stable sort merges sorted runs, which is much faster than `np.unique`."""
    merged = np.sort(np.concatenate(times), kind="stable")
    return merged[np.append(True, np.diff(merged) > 0)]
