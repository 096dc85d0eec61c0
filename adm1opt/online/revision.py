"""A log that has grown or been corrected, laid over the rows that a run has had."""

from dataclasses import replace

import numpy as np

from adm1opt.core.dae import Array
from adm1opt.online.journal import Journal
from adm1opt.plant.events import Readings, Schedule
from adm1opt.plant.log import Log
from adm1opt.plant.plant import Plant
from adm1opt.plant.times import on_ticks


def revised(journal: Journal, plant: Plant, log: Log, first: float, earliest: float) -> tuple[Journal, float]:
    """The journal with a log's rows in place of its own, and the time up to which earlier estimates still hold.

    Args:
        first: the day of the log's first row. What the journal has from before it is kept, as for a file begun anew.
        earliest: the day before which nothing may change.
    """
    last, old, logged = journal.times[-1], journal.readings, log.readings
    times = {name: on_ticks(getattr(logged, name) + first) for name in ("start", "end", "arrival")}
    new, cut = replace(logged, **times), max(np.nextafter(first, -np.inf), earliest, np.nextafter(0.0, -1))
    settled = (old.unaffected < cut) | (old.sensor >= len(plant.sensors))
    new = new[new.unaffected >= cut]
    read = min((entry[0] for entry in _entries(old[~settled], last) ^ _entries(new, last)), default=last)

    feed = replace(log.feed, edges=on_ticks(log.feed.edges + first))
    feed, fed = _spliced(journal.feeder.schedule, feed, max(first, earliest, 0.0), last)
    days = on_ticks(log.days + first)
    rows = np.union1d(journal.times, days[days >= journal.times[0]])
    return Journal.after(plant, feed, Readings.merge(old[settled], new), rows), min(read, fed)


def _entries(readings: Readings, last: float) -> set[tuple[float, ...]]:
    """Of the readings that bear on the estimate at `last`."""
    own = readings[readings.unaffected < last]
    return set(map(tuple, np.column_stack([own.unaffected, own.end, own.sensor, own.value]).tolist()))


def _spliced(old: Schedule, new: Schedule, at: float, last: float) -> tuple[Schedule, float]:
    """`old` until `at` and then `new`, and the first time before `last` at which that is not `old`."""
    later = new.on(_from(at, new.edges))
    joined = old.then(later)
    if at > last:
        return joined, last
    # A filter knows a reported value by its count, so the counts must go on as they were.
    own = joined.edges[:-1, None] >= at
    shift = joined.record[-len(later.record)] - old.on(_from(at, old.edges)).record[0]
    joined = replace(joined, record=joined.record - own * shift)
    edges = np.union1d(joined.edges, old.edges)
    edges = np.append(edges[edges < last], last)
    a, b = old.on(edges), joined.on(edges)
    differs = (~np.isclose(a.values, b.values, 1e-9, 0) | (a.rel_std != b.rel_std) | (a.record != b.record)).any(axis=1)
    return joined, edges[np.append(differs, True).argmax()]


def _from(time: float, edges: Array) -> Array:
    return np.concatenate([[time], edges[:-1][edges[:-1] > time], [max(edges[-1], np.nextafter(time, np.inf))]])
