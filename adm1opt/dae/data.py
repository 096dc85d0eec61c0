"""A log as estimators see it: inputs that hold over intervals, and readings that are events. Time is in days."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from typing import Any, Self

import numpy as np

from adm1opt.arguments import check_array, check_count, check_distinct, check_entries, check_items
from adm1opt.arrays import Array
from adm1opt.errors import InputError, check_names

GAP_REL_STD = 0.5  # the error of a feed on a day for which none is logged
WEEK = 7.0
SPIKE_SIGMAS = 7.0
_UNSET: Any = None


@dataclass(frozen=True)
class Schedule:
    """Piecewise-constant inputs. The first and last intervals also hold before and after the edges.

    Attributes:
        edges: (n + 1,) strictly increasing.
        values: (n, inputs).
        rel_std: (n, inputs), the relative error of each value.
        record: (n, inputs), a count of reported values. Neighbours with the same count share one error.
    """

    names: tuple[str, ...]
    edges: Array
    values: Array
    rel_std: Array
    record: Array

    @classmethod
    def exact(cls, names: tuple[str, ...], edges: Array, values: Array) -> Self:
        """Inputs that are known without error."""
        return cls(names, edges, values, np.zeros(()), np.zeros(())).validate()

    def validate(self) -> Self:
        """Return this schedule as arrays of the right shapes, or raise `InputError`.

        The constructor checks nothing, since an online step makes many schedules. A `Problem` calls this.
        """
        names = check_items(self.names, "the schedule's names", str)
        check_distinct(names, "the schedule's names")
        edges = check_array(self.edges, "the schedule's edges", finite=False)
        if edges.ndim != 1 or len(edges) < 2:
            raise InputError(f"the schedule's edges should be two or more times, but have the shape {edges.shape}")
        rising = np.append(np.isfinite(edges[0]), edges[1:] > edges[:-1])
        check_entries(rising, edges, "the schedule's edges", "a time after the edge before it")

        def check_table(table: Any, name: str) -> Array:
            if hasattr(table, "columns"):
                check_names(names, list(map(str, table.columns)), f"column of the schedule's {name}")
                table = table[list(names)]
            array = check_array(table, f"the schedule's {name}")
            shape = (len(edges) - 1, len(names))
            if array.ndim == 1 and min(shape) <= 1 and array.size == math.prod(shape):
                array = array.reshape(shape)
            return check_array(array, f"the schedule's {name}, with a row for each interval between edges,", shape)

        values = check_table(self.values, "values")
        rel_std = check_table(self.rel_std, "rel_std")
        record = check_table(self.record, "record")
        check_entries(rel_std >= 0, rel_std, "the schedule's rel_std", "0 or more")
        check_entries((record >= 0) & (record % 1 == 0), record, "the schedule's record", "a whole number from 0 on")
        same_error = (np.diff(record, axis=0, prepend=-1) != 0) | (np.diff(rel_std, axis=0, prepend=0) == 0)
        check_entries(same_error, rel_std, "the schedule's rel_std", "that of the row before, whose record it shares")
        return type(self)(names, edges, values, rel_std, record.astype(int))

    def select(self, names: Sequence[str]) -> Self:
        """Return the schedule of some of the inputs, in the order of `names`."""
        order = [self.names.index(name) for name in names]
        return type(self)(
            tuple(names), self.edges, self.values[:, order], self.rel_std[:, order], self.record[:, order]
        )

    def regrid(self, edges: Array) -> Self:
        """The schedule between other edges, which must include all of its own that lie within them."""
        rows = np.clip(np.searchsorted(self.edges, edges[:-1], side="right") - 1, 0, len(self.values) - 1)
        return replace(
            self, edges=edges, values=self.values[rows], rel_std=self.rel_std[rows], record=self.record[rows]
        )

    def first(self, count: int) -> Self:
        """Of the first `count` inputs."""
        columns = (own[:, :count] for own in (self.values, self.rel_std, self.record))
        return type(self)(self.names[:count], self.edges, *columns)

    def integrate(self, times: Array) -> Array:
        """(times, inputs): the integral of each input from the first edge."""
        amounts = self.values * np.diff(self.edges)[:, None]
        rows = np.clip(np.searchsorted(self.edges, times, side="right") - 1, 0, len(self.values) - 1)
        before = np.cumsum(np.vstack([0 * amounts[:1], amounts[:-1]]), axis=0)
        return before[rows] + self.values[rows] * (times - self.edges[rows])[:, None]

    def initial_mean(self, days: float) -> Array:
        """(inputs,): the mean over the first `days`, or over the whole schedule if that is shorter."""
        span = min(days, self.edges[-1] - self.edges[0])
        return self.integrate(np.array([self.edges[0] + span]))[0] / span

    def recent_mean(self, now: float, days: float = WEEK) -> Array:
        """(inputs,): the mean over the `days` up to `now`, or over as many as there are."""
        if (since := max(now - days, self.edges[0])) >= now:
            return self.values[0]
        return np.diff(self.integrate(np.array([since, now])), axis=0)[0].clip(min=0) / (now - since)

    def with_values(
        self, start: float, end: float, values: Array, rel_std: Array | float, adding: bool = False
    ) -> Self:
        """With newly reported `values` from `start` to `end`, which may be infinite. NaN leaves an input as it is."""
        if not (given := ~np.isnan(values)).any():
            return self
        starts = np.union1d(self.edges[:-1], [time for time in (start, end) if time < np.inf])
        new = self.regrid(np.append(starts, max(self.edges[-1], np.nextafter(starts[-1], np.inf))))
        cells = ((starts >= start) & (starts < end))[:, None] & given
        return replace(
            new,
            values=np.where(cells, (values + adding * new.values).clip(min=0), new.values),
            rel_std=np.where(cells, rel_std, new.rel_std),
            record=np.where(cells, new.record.max(axis=0) + 1, new.record),
        )

    def extend(self, later: Self) -> Self:
        """This schedule until the first edge of a later one, and from there on that one."""
        count = np.searchsorted(self.edges[:-1], later.edges[0])
        return replace(
            later,
            edges=np.append(self.edges[:count], later.edges),
            values=np.vstack([self.values[:count], later.values]),
            rel_std=np.vstack([self.rel_std[:count], later.rel_std]),
            record=np.vstack([self.record[:count], later.record + self.record.max(axis=0) + 1]),
        )


class Quality(IntEnum):
    """Whether a reading is used and, if not, why. An estimator finds the first two faults, and screening the rest."""

    GOOD = 0
    SPIKE = 1
    UNUSED = 2
    WILD = 3
    IMPOSSIBLE = 4
    ZERO = 5
    STUCK = 6
    CODE = 7
    AIR = 8
    REPEATED = 9


_REASONS = (
    *("", "spike", "across two windows", "spike", "impossible value"),
    *("reads zero", "stuck", "error code", "air in the analyser", "carried forward"),
)


@dataclass(frozen=True)
class Readings:
    """One entry per reading, in the order of `end`.

    Attributes:
        sensor: the position of its sensor in the plant or model.
        start, end: the period over which it is a mean. They are equal for a spot reading.
        arrival: the time of the row, or of the call, that reported it.
        value: in the sensor's own unit.
        quality: a `Quality`.
        scale, slack: its error is the sensor's times `scale`, with `slack` added in quadrature.
    """

    sensor: Array
    start: Array
    end: Array
    arrival: Array
    value: Array
    quality: Array
    scale: Array = _UNSET
    slack: Array = _UNSET

    def __post_init__(self) -> None:
        for name, usual in (("scale", 1.0), ("slack", 0.0)):
            if getattr(self, name) is _UNSET:
                object.__setattr__(self, name, np.full(len(self.value), usual))

    def __len__(self) -> int:
        return len(self.value)

    def __getitem__(self, which: Array | slice) -> Self:
        return type(self)(*(getattr(self, column.name)[which] for column in fields(self)))

    @property
    def last_unaffected(self) -> Array:
        """The last time whose estimate does not depend on each: an average's start, and just before a spot reading."""
        return np.where(self.start == self.end, np.nextafter(self.start, -np.inf), self.start)

    @property
    def reasons(self) -> Array:
        """Why each was set aside, in words."""
        return np.array(_REASONS, dtype=object)[self.quality]

    def set_aside(self, positions: Array | list[int], quality: Quality = Quality.SPIKE) -> Self:
        """With those at `positions` among the good ones set aside."""
        return self.with_quality(np.flatnonzero(self.quality == Quality.GOOD)[positions], quality)

    def with_quality(self, which: Array, quality: Quality) -> Self:
        changed = self.quality.copy()
        changed[which] = quality
        return replace(self, quality=changed)

    def combine_std(self, sensors: Array) -> Array:
        """Each one's standard deviation, given that of its sensor."""
        return np.hypot(self.scale * sensors, self.slack)

    @classmethod
    def of(cls, sensor: int, start: Array, end: Array, value: Array) -> Self:
        """Good readings of one sensor, each known as soon as its period ends."""
        value = np.atleast_1d(check_array(value, "the readings' value", finite=False))
        if value.ndim != 1:
            raise InputError(f"the readings' value should be a vector, but has the shape {value.shape}")
        start = check_array(start, "the readings' start", value.shape)
        end = check_array(end, "the readings' end", value.shape)
        sensors = np.full(len(value), check_count(sensor, "sensor, the position of its instrument,"))
        return cls(sensors, start, end, end, value, np.full(len(value), Quality.GOOD))

    def validate(self, sensors: int) -> Self:
        """Return these readings as arrays in the order of `end`, or raise `InputError`.

        The constructor checks nothing, since a filter makes new readings at every step. A `Problem` calls this.

        Args:
            sensors: how many instruments there are.
        """
        columns = {}
        for column in fields(self):
            given, name = getattr(self, column.name), f"the readings' {column.name}"
            columns[column.name] = check_array(given, name, (len(self),), finite=column.name != "value")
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

    @classmethod
    def merge(cls, *parts: Self) -> Self:
        """All of `parts`, in order."""
        whole, real = np.empty(0, dtype=int), np.empty(0)
        every = (cls(whole, real, real, real, real, whole), *check_items(parts, "the parts to merge", Readings))
        merged = cls(*(np.concatenate([getattr(part, column.name) for part in every]) for column in fields(cls)))
        return merged[np.lexsort((merged.sensor, merged.end))]
