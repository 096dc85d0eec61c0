"""A log as estimators see it: inputs that hold over intervals, and readings that are events. Time is in days."""

from dataclasses import dataclass, fields, replace
from enum import IntEnum
from typing import Self

import numpy as np

from adm1opt.core.dae import Array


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

    def total(self, times: Array) -> Array:
        """(times, inputs): the integral of each input from the first edge."""
        amounts = self.values * np.diff(self.edges)[:, None]
        rows = np.clip(np.searchsorted(self.edges, times, side="right") - 1, 0, len(self.values) - 1)
        return (np.cumsum(amounts, axis=0) - amounts)[rows] + self.values[rows] * (times - self.edges[rows])[:, None]

    def opening(self, days: float) -> Array:
        """(inputs,): the mean over the first `days`, or over the whole schedule if that is shorter."""
        span = min(days, self.edges[-1] - self.edges[0])
        return self.total(np.array([self.edges[0] + span]))[0] / span


class Quality(IntEnum):
    """Whether estimators may use a reading."""

    GOOD = 0
    SET_ASIDE = 1


@dataclass(frozen=True)
class Readings:
    """One entry per reading, in the order of `end`.

    Attributes:
        sensor: the position of its sensor in the plant or model.
        start, end: the period over which it is a mean. They are equal for a spot reading.
        arrival: when it became known.
        value: in the sensor's own unit.
        quality: a `Quality`.
    """

    sensor: Array
    start: Array
    end: Array
    arrival: Array
    value: Array
    quality: Array

    def __len__(self) -> int:
        return len(self.value)

    def __getitem__(self, which: Array | slice) -> Self:
        return type(self)(*(getattr(self, column.name)[which] for column in fields(self)))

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
