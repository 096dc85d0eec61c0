"""A log as estimators see it: inputs that hold over intervals, and readings that are events. Time is in days."""

from dataclasses import dataclass, fields, replace
from enum import IntEnum
from typing import Any, Self

import numpy as np

from adm1opt.core.dae import Array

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
        return cls(names, edges, values, np.zeros(values.shape), np.zeros(values.shape, dtype=int))

    def on(self, edges: Array) -> Self:
        """The schedule between other edges, which must include all of its own that lie within them."""
        rows = np.clip(np.searchsorted(self.edges, edges[:-1], side="right") - 1, 0, len(self.values) - 1)
        return replace(
            self, edges=edges, values=self.values[rows], rel_std=self.rel_std[rows], record=self.record[rows]
        )

    def first(self, count: int) -> Self:
        """Of the first `count` inputs."""
        columns = (own[:, :count] for own in (self.values, self.rel_std, self.record))
        return type(self)(self.names[:count], self.edges, *columns)

    def total(self, times: Array) -> Array:
        """(times, inputs): the integral of each input from the first edge."""
        amounts = self.values * np.diff(self.edges)[:, None]
        rows = np.clip(np.searchsorted(self.edges, times, side="right") - 1, 0, len(self.values) - 1)
        before = np.cumsum(np.vstack([0 * amounts[:1], amounts[:-1]]), axis=0)
        return before[rows] + self.values[rows] * (times - self.edges[rows])[:, None]

    def opening(self, days: float) -> Array:
        """(inputs,): the mean over the first `days`, or over the whole schedule if that is shorter."""
        span = min(days, self.edges[-1] - self.edges[0])
        return self.total(np.array([self.edges[0] + span]))[0] / span

    def recent(self, now: float, days: float = WEEK) -> Array:
        """(inputs,): the mean over the `days` up to `now`, or over as many as there are."""
        if (since := max(now - days, self.edges[0])) >= now:
            return self.values[0]
        return np.diff(self.total(np.array([since, now])), axis=0)[0].clip(min=0) / (now - since)

    def changed(self, start: float, end: float, values: Array, rel_std: Array | float, adding: bool = False) -> Self:
        """With newly reported `values` from `start` to `end`, which may be infinite. NaN leaves an input as it is."""
        if not (given := ~np.isnan(values)).any():
            return self
        starts = np.union1d(self.edges[:-1], [time for time in (start, end) if time < np.inf])
        new = self.on(np.append(starts, max(self.edges[-1], np.nextafter(starts[-1], np.inf))))
        cells = ((starts >= start) & (starts < end))[:, None] & given
        return replace(
            new,
            values=np.where(cells, (values + adding * new.values).clip(min=0), new.values),
            rel_std=np.where(cells, rel_std, new.rel_std),
            record=np.where(cells, new.record.max(axis=0) + 1, new.record),
        )

    def then(self, later: Self) -> Self:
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
    def unaffected(self) -> Array:
        """The last time whose estimate does not depend on each: an average's start, and just before a spot reading."""
        return np.where(self.start == self.end, np.nextafter(self.start, -np.inf), self.start)

    @property
    def reasons(self) -> Array:
        """Why each was set aside, in words."""
        return np.array(_REASONS, dtype=object)[self.quality]

    def without(self, positions: Array | list[int], quality: Quality = Quality.SPIKE) -> Self:
        """With those at `positions` among the good ones set aside."""
        return self.flagged(np.flatnonzero(self.quality == Quality.GOOD)[positions], quality)

    def flagged(self, which: Array, quality: Quality) -> Self:
        changed = self.quality.copy()
        changed[which] = quality
        return replace(self, quality=changed)

    def noise(self, sensors: Array) -> Array:
        """Each one's standard deviation, given that of its sensor."""
        return np.hypot(self.scale * sensors, self.slack)

    @classmethod
    def of(cls, sensor: int, start: Array, end: Array, value: Array) -> Self:
        """Good readings of one sensor, each known as soon as its period ends."""
        return cls(np.full(len(value), sensor), start, end, end, value, np.full(len(value), Quality.GOOD))

    @classmethod
    def merge(cls, *parts: Self) -> Self:
        """All of `parts`, in order."""
        every = (cls.of(0, np.empty(0), np.empty(0), np.empty(0)), *parts)
        merged = cls(*(np.concatenate([getattr(part, column.name) for part in every]) for column in fields(cls)))
        return merged[np.lexsort((merged.sensor, merged.end))]
