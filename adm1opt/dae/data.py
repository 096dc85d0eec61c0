"""The data of an estimation problem: inputs that hold over intervals, and readings. Time is in days."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from typing import Any, Self

import numpy as np

from adm1opt.arguments import check_array, check_count, check_distinct, check_entries, check_items
from adm1opt.arrays import Array, Bool, Float, Int, Shaped
from adm1opt.errors import InputError, check_names

GAP_REL_STD = 0.5  # The relative error of an input on a day for which none is reported.
SPIKE_SIGMAS = 7.0  # A reading that is this many standard deviations from what is expected may be a spike.
WEEK = 7.0
_UNSET: Any = None


@dataclass(frozen=True)
class Schedule:
    """Piecewise-constant inputs. The first and last intervals also hold before and after the edges.

    The constructor checks nothing, since an online step makes many schedules. A `Problem` calls `validate`.

    Attributes:
        names: the inputs' names.
        edges: the times between the intervals, in days and strictly increasing.
        values: each input in each interval, in its own unit.
        rel_std: the relative error of each value.
        record: a count of the reported values. Neighbouring intervals with the same count share one error.

    Example:
        >>> schedule = ao.Schedule.exact(("feed",), edges=[0, 2, 5], values=[1.0, 3.0])
        >>> schedule.integrate(np.array([5.0]))
        array([[11.]])
    """

    names: tuple[str, ...]
    edges: Float[Array, "n+1"]
    values: Float[Array, "n inputs"]
    rel_std: Float[Array, "n inputs"]
    record: Int[Array, "n inputs"]

    @classmethod
    def exact(cls, names: tuple[str, ...], edges: Float[Array, "n+1"], values: Float[Array, "n inputs"]) -> Self:
        """Make a schedule of inputs that are known without error.

        Args:
            names: the inputs' names.
            edges: the times between the intervals, in days.
            values: each input in each interval, in its own unit.

        Returns:
            The schedule.

        Raises:
            InputError: if the edges do not increase, or the values do not fit them.
        """
        return cls(names, edges, values, np.zeros(()), np.zeros(())).validate()

    def validate(self) -> Self:
        """Return this schedule as arrays of the right shapes, or raise `InputError`."""
        names = check_items(self.names, "the schedule's names", str)
        check_distinct(names, "the schedule's names")
        edges = check_array(self.edges, "the schedule's edges", finite=False)
        if edges.ndim != 1 or len(edges) < 2:
            raise InputError(f"the schedule's edges should be two or more times, but have the shape {edges.shape}")
        rising = np.append(np.isfinite(edges[0]), edges[1:] > edges[:-1])
        check_entries(rising, edges, "the schedule's edges", "a time after the edge before it")

        def check_table(name: str) -> Float[Array, "n inputs"]:
            table = getattr(self, name)
            if hasattr(table, "columns"):
                check_names(names, list(map(str, table.columns)), f"column of the schedule's {name}")
                table = table[list(names)]
            array = check_array(table, f"the schedule's {name}")
            shape = (len(edges) - 1, len(names))
            if array.ndim == 1 and min(shape) <= 1 and array.size == math.prod(shape):
                array = array.reshape(shape)
            return check_array(array, f"the schedule's {name}, with a row for each interval between edges,", shape)

        values, rel_std, record = map(check_table, ("values", "rel_std", "record"))
        check_entries(rel_std >= 0, rel_std, "the schedule's rel_std", "0 or more")
        check_entries((record >= 0) & (record % 1 == 0), record, "the schedule's record", "a whole number from 0 on")
        same_error = (np.diff(record, axis=0, prepend=-1) != 0) | (np.diff(rel_std, axis=0, prepend=0) == 0)
        check_entries(same_error, rel_std, "the schedule's rel_std", "that of the row before, whose record it shares")
        return type(self)(names, edges, values, rel_std, record.astype(int))

    def select(self, names: Iterable[str]) -> Self:
        """Return the schedule of some of the inputs, in the order of `names`."""
        order = [self.names.index(name) for name in names]
        return type(self)(tuple(names), self.edges, *(table[:, order] for table in self._tables))

    def regrid(self, edges: Float[Array, "edges"]) -> Self:
        """Return the schedule between other edges, in days. They must include each of its edges within their range."""
        rows = self._find_intervals(edges[:-1])
        return type(self)(self.names, edges, *(table[rows] for table in self._tables))

    def integrate(self, times: Float[Array, "times"]) -> Float[Array, "times inputs"]:
        """Return each input's integral from the first edge to each of `times`, in its unit times days."""
        amounts = self.values * np.diff(self.edges)[:, None]
        rows = self._find_intervals(times)
        before = np.cumsum(np.vstack([0 * amounts[:1], amounts[:-1]]), axis=0)
        return before[rows] + self.values[rows] * (times - self.edges[rows])[:, None]

    def average(self, start: Float[Array, "n"], end: Float[Array, "n"]) -> Float[Array, "n inputs"]:
        """Return each input's mean over some periods, which are given in days."""
        means = (self.integrate(end) - self.integrate(start)) / (end - start)[:, None]
        return means.clip(min=self.values.min(axis=0, initial=0))  # Rounding must not make a flow negative.

    def initial_mean(self, days: float) -> Float[Array, "inputs"]:
        """Return the mean over the first `days`, or over the whole schedule if that is shorter."""
        return self.average(self.edges[:1], np.minimum(self.edges[:1] + days, self.edges[-1]))[0]

    def recent_mean(self, now: float, days: float = WEEK) -> Float[Array, "inputs"]:
        """Return the mean over the `days` up to the day `now`, or over as many of them as the schedule has."""
        since = max(now - days, self.edges[0])
        return self.average(np.array([since]), np.array([now]))[0] if since < now else self.values[0]

    def with_values(
        self, start: float, end: float, values: Float[Array, "inputs"], rel_std: Any, adding: bool = False
    ) -> Self:
        """Return this schedule with newly reported values.

        Args:
            start, end: the days between which they hold. The end may be infinite.
            values: in each input's unit. NaN leaves an input as it is.
            rel_std: their relative error, for all or for each.
            adding: whether they are doses, or corrections of doses, that add to the present values.

        Returns:
            A schedule with further edges at `start` and `end`.
        """
        if not (given := ~np.isnan(values)).any():
            return self
        starts = np.union1d(self.edges[:-1], [time for time in (start, end) if time < np.inf])
        new = self.regrid(np.append(starts, max(self.edges[-1], np.nextafter(starts[-1], np.inf))))
        cells = ((starts >= start) & (starts < end))[:, None] & given
        return replace(
            new,
            values=np.where(cells, (values + new.values).clip(min=0) if adding else values, new.values),
            rel_std=np.where(cells, rel_std, new.rel_std),
            record=np.where(cells, new.record.max(axis=0) + 1, new.record),
        )

    def extend(self, later: Self) -> Self:
        """Return a schedule that is this one until the first edge of `later`, and `later` from there on."""
        count = np.searchsorted(self.edges[:-1], later.edges[0])
        later = replace(later, record=later.record + self.record.max(axis=0) + 1)
        tables = (np.vstack([old[:count], new]) for old, new in zip(self._tables, later._tables, strict=True))
        return type(self)(later.names, np.append(self.edges[:count], later.edges), *tables)

    @property
    def _tables(self) -> tuple[Float[Array, "n inputs"], ...]:
        return self.values, self.rel_std, self.record

    def _find_intervals(self, times: Float[Array, "times"]) -> Int[Array, "times"]:
        return np.clip(np.searchsorted(self.edges, times, side="right") - 1, 0, len(self.values) - 1)


class Quality(IntEnum):
    """Whether a reading is used and, if not, why. An estimator finds the first two faults, and screening the rest."""

    GOOD = 0
    SPIKE = 1
    UNUSED = 2
    WILD = 3
    IMPOSSIBLE = 4
    ZERO = 5
    STUCK = 6
    CODE = 7  # Only files of the first release have it.
    AIR = 8
    REPEATED = 9


_REASONS = (
    *("", "spike", "across two windows", "spike", "impossible value"),
    *("reads zero", "stuck", "error code", "air in the analyser", "carried forward"),
)


@dataclass(frozen=True)
class Readings:
    """What the instruments read, with one entry for each reading, in the order of `end`.

    The constructor checks nothing, since a filter makes new readings at every step. A `Problem` calls `validate`.

    Attributes:
        sensor: the position of its instrument in the model.
        start, end: the days between which it is a mean. They are equal for a spot reading.
        arrival: the day of the row, or of the call, that reported it.
        value: in the instrument's own unit.
        quality: a `Quality`. Only good readings are used.
        scale, slack: its error is the instrument's times `scale`, with `slack` added in quadrature.

    Example:
        >>> spot = ao.Readings.of(0, start=[1, 2], end=[1, 2], value=[7.1, 7.2])
        >>> daily_mean = ao.Readings.of(1, start=[0], end=[1], value=[530.0])
        >>> ao.Readings.merge(spot, daily_mean).sensor
        array([0, 1, 0])
    """

    sensor: Int[Array, "n"]
    start: Float[Array, "n"]
    end: Float[Array, "n"]
    arrival: Float[Array, "n"]
    value: Float[Array, "n"]
    quality: Int[Array, "n"]
    scale: Float[Array, "n"] = _UNSET
    slack: Float[Array, "n"] = _UNSET

    def __post_init__(self) -> None:
        for name, default in (("scale", 1.0), ("slack", 0.0)):
            if getattr(self, name) is _UNSET:
                vars(self)[name] = np.full(len(self.value), default)

    def __len__(self) -> int:
        return len(self.value)

    def __getitem__(self, which: Bool[Array, "n"] | Int[Array, "k"] | slice) -> Self:
        return type(self)(*(getattr(self, column.name)[which] for column in fields(self)))

    @classmethod
    def of(cls, sensor: int, start: Float[Array, "n"], end: Float[Array, "n"], value: Float[Array, "n"]) -> Self:
        """Make the good readings of one instrument. Each is known as soon as its period ends.

        Args:
            sensor: the instrument's position in the model.
            start, end: the days between which each reading is a mean. They are equal for a spot reading.
            value: in the instrument's own unit.

        Returns:
            The readings.

        Raises:
            InputError: if the times and values are not vectors of one length.
        """
        value = np.atleast_1d(check_array(value, "the readings' value", finite=False))
        if value.ndim != 1:
            raise InputError(f"the readings' value should be a vector, but has the shape {value.shape}")
        start = check_array(start, "the readings' start", value.shape)
        end = check_array(end, "the readings' end", value.shape)
        sensors = np.full(len(value), check_count(sensor, "sensor, the position of its instrument,"))
        return cls(sensors, start, end, end, value, np.full(len(value), Quality.GOOD))

    @classmethod
    def merge(cls, *parts: Self) -> Self:
        """Join several sets of readings.

        Args:
            parts: the readings to join. There may be none.

        Returns:
            All of them, in the order of their ends.

        Raises:
            InputError: if a part is not `Readings`.
        """
        empty = cls(np.empty(0, int), *np.empty((4, 0)), np.empty(0, int))  # type: ignore[call-arg]
        every = (empty, *check_items(parts, "the parts to merge", Readings))
        merged = cls(*(np.concatenate([getattr(part, column.name) for part in every]) for column in fields(cls)))
        return merged[np.lexsort((merged.sensor, merged.end))]

    @property
    def last_unaffected(self) -> Float[Array, "n"]:
        """The last day whose estimate does not depend on each: an average's start, or just before a spot reading."""
        return np.where(self.start == self.end, np.nextafter(self.start, -np.inf), self.start)

    @property
    def reasons(self) -> Shaped[Array, "n"]:
        """For each reading, the reason why it was set aside, in words. It is empty for a good one."""
        return np.array(_REASONS, dtype=object)[self.quality]

    def set_aside(self, positions: Int[Array, "k"] | list[int], quality: Quality = Quality.SPIKE) -> Self:
        """Return these readings with a `quality` for some that were good. `positions` count the good ones only."""
        return self.with_quality(np.flatnonzero(self.quality == Quality.GOOD)[positions], quality)

    def with_quality(self, which: Bool[Array, "n"] | Int[Array, "k"], quality: Quality) -> Self:
        """Return these readings with another quality for some."""
        changed = self.quality.copy()
        changed[which] = quality
        return replace(self, quality=changed)

    def combine_std(self, instrument_std: Float[Array, "n"]) -> Float[Array, "n"]:
        """Return each reading's standard deviation, given that of its instrument."""
        return np.hypot(self.scale * instrument_std, self.slack)

    def validate(self, sensors: int) -> Self:
        """Return these readings of so many `sensors` as arrays in the order of `end`, or raise `InputError`."""
        columns = {
            name: check_array(given, f"the readings' {name}", (len(self),), finite=name != "value")
            for name, given in vars(self).items()
        }
        quality = columns["quality"]
        rules = {
            "sensor": (np.isin(columns["sensor"], range(sensors)), f"a position among the {sensors} instruments"),
            "quality": (np.isin(quality, list(Quality)), "a Quality"),
            "value": (np.isfinite(columns["value"]) | (quality != Quality.GOOD), "finite or else left out"),
            "start": (columns["start"] <= columns["end"], "at or before its end"),
            "scale": (columns["scale"] >= 0, "0 or more"),
            "slack": (columns["slack"] >= 0, "0 or more"),
        }
        for name, (valid, wanted) in rules.items():
            check_entries(valid, columns[name], f"the readings' {name}", wanted)
        columns |= {"sensor": columns["sensor"].astype(int), "quality": quality.astype(int)}
        return type(self)(**columns)[np.argsort(columns["end"], kind="stable")]
