"""What was understood of a plant's log, before anything is estimated."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from adm1opt.adm1da.feedstock import YIELDS
from adm1opt.adm1da.species import UNITS
from adm1opt.dae.data import Quality, Readings
from adm1opt.digester.unit_checks import Operation, mean_flow, measured, mistakes
from adm1opt.logs.log import Log
from adm1opt.logs.remarks import Fate, Remarks
from adm1opt.logs.sheets import whole_sheet
from adm1opt.plant.plant import Plant
from adm1opt.plant.screening import screen_readings
from adm1opt.schema.units import format_duration
from adm1opt.times import to_microseconds

_MOST_OF_USUAL = 1.4  # the yield of gas if all degradable COD became gas with half methane
_MOST_TABLES = 4  # with the same columns that are accounted for one by one


@dataclass(frozen=True, eq=False, repr=False)
class Inspection:
    """Print it for an overview.

    Attributes:
        tables: for each table, or series of like ones, what became of its rows, and the columns that are not used.
        notes: what was left out, or had to be interpreted.
        feeds, conditions, sensors: what each column was taken for, and its level.
        set_aside: the `sensor`, `value` and `reason` of each reading that is plainly faulty, by time.
        mistakes: what cannot be. With any of these, no estimator starts.
    """

    overview: list[str]
    tables: pd.DataFrame
    notes: list[str]
    feeds: pd.DataFrame
    conditions: pd.DataFrame
    sensors: pd.DataFrame
    set_aside: pd.DataFrame
    mistakes: list[str]

    def __repr__(self) -> str:
        tables = (table for table in (self.feeds, self.conditions, self.sensors) if len(table))
        shown = (
            table.reset_index().to_string(index=False, float_format="{:.4g}".format, na_rep="") for table in tables
        )
        parts = ["\n".join(self.overview), "\n".join(_account(self.tables)), *shown, "\n".join(self.notes)]
        return "\n\n".join(filter(None, parts))


def check(plant: Plant, log: Log) -> Inspection:
    """Show how a log was read, which readings are plainly faulty, and whether a unit is likely wrong."""
    readings, names = screen_readings(plant, log.readings, hindsight=True), np.array([*plant.sensors], dtype=object)
    aside = readings[readings.quality != Quality.GOOD]
    times = pd.Index(log.times[0] + pd.to_timedelta(to_microseconds(aside.start), "us"), name="time")
    set_aside = pd.DataFrame({"sensor": names[aside.sensor], "value": aside.value, "reason": aside.reasons}, times)
    means, count = log.feed.initial_mean(np.inf), len(plant.feeds)

    feeds = [
        (
            name,
            feed.source.name if feed.logged else "",
            _read_as(feed.unit, feed.is_amount, feed.counter),
            *_count_cells(log, feed.source.name),
            mean * feed.density / 1000,
        )
        for (name, feed), mean in zip(plant.feeds.items(), means[:count], strict=True)
    ]
    conditions = [
        (
            name,
            own.source.name,
            _count_cells(log, own.source.name)[0],
            log.skipped(name),
            *((np.array([np.min(held), np.median(held), np.max(held)]) - own.shift) / own.gain),
        )
        for (name, own), held in zip(plant.conditions.items(), log.feed.values.T[count:], strict=True)
    ]
    seen, sensors = measured(plant, readings[readings.quality == Quality.GOOD]), []
    for j, (name, sensor) in enumerate(plant.sensors.items()):
        own, levels = readings[readings.sensor == j], np.quantile(seen.get(name, [np.nan]), [0, 0.5, 1])
        kind = sensor.measures + ", averaged" * sensor.averaged
        sensors.append(
            (name, sensor.source.name, kind, len(own), np.sum(aside.sensor == j), *levels, UNITS[sensor.measures])
        )
    return Inspection(
        _overview(plant, log, readings[readings.quality == Quality.GOOD]),
        _tables(log.remarks),
        log.notes,
        _table(feeds, "feed", "column", "read as", "values", "empty", "mean t/d"),
        _table(conditions, "condition", "column", "values", "skipped", "lowest", "median", "highest"),
        _table(sensors, "sensor", "column", "measures", "readings", "set aside", "lowest", "median", "highest", "in"),
        set_aside,
        list(mistakes(plant, log, readings)),
    )


def _overview(plant: Plant, log: Log, good: Readings) -> list[str]:
    (flow, load, days), volume = Operation.of(plant, log), plant.digester.liquid_volume_m3
    spacing = f", mostly {format_duration(pd.Series(log.times).diff().median())} apart" if days else ""
    first, last = (time.isoformat() for time in log.times[[0, -1]])
    lines = [f"{log.source}: {len(log.times):,} times from {first} to {last}{spacing}"]
    if log.gaps:
        lines.append(
            f"The feed is unknown in {len(log.gaps)} gap(s), the first from {log.gaps[0][0]} to {log.gaps[0][1]}"
        )
    lines.append(
        f"Retention time {volume / flow:.3g} d, at {load / volume:.3g} kg of degradable COD/(m³·d)"
        if flow
        else "No feed"
    )
    for j, (name, sensor) in enumerate(plant.sensors.items()):
        if load and (usual := YIELDS.get(sensor.measures)) and len(read := good[good.sensor == j]):
            found = mean_flow(plant, name, read, 1.0) / load
            lines.append(f"{name} gives {found:.2g} m³ from each kg of that; about {usual:g} is usual")
            if found > _MOST_OF_USUAL * usual:
                lines.append("  That is more than COD can give, unless the tank lives on feed from before the log")
    return lines


def _count_cells(log: Log, column: str) -> tuple[int, int]:
    """How many of a column's cells have a value, and how many have none."""
    cells = log.cells(column)
    return int(cells.count()), int(cells.isna().sum())


def _tables(remarks: Remarks) -> pd.DataFrame:
    """The rows of each table by their fate. More than a few tables with the same spare columns are added up."""
    series, spare, counted = defaultdict(list), defaultdict[str, list[str]](list), Counter[tuple[str, Fate]]()
    for table, unused in remarks.unused.items():
        spare[whole_sheet(table)] += unused
    for (table, fate), count in remarks.rows.items():
        counted[whole_sheet(table), fate] += count
    for name, headings in spare.items():
        series[tuple(dict.fromkeys(headings))].append(name)
    rows = []
    for unused, names in series.items():
        for group in [names] if len(names) > _MOST_TABLES else [[name] for name in names]:
            counts = [sum(counted[name, fate] for name in group) for fate in Fate]
            rows.append((group[0] + f" and {len(group) - 1} more" * (len(group) > 1), *counts, unused))
    return _table(rows, "table", *map(str, Fate), "unused columns")


def _account(tables: pd.DataFrame) -> Iterator[str]:
    for name, (*counts, unused) in zip(tables.index, tables.to_numpy(), strict=True):
        fates = ", ".join(f"{count:,} {fate}" for fate, count in zip(Fate, counts, strict=True) if count)
        yield f"{name} has {sum(counts):,} rows" + f": {fates}" * bool(fates)
        if unused:
            listed = ", ".join(map(repr, unused))
            yield textwrap.fill(f"Columns not used: {listed}", 120, initial_indent="  ", subsequent_indent="    ")


def _read_as(unit: str, is_amount: bool, counter: bool | None) -> str:
    return f"{'a count' if counter else 'doses' if is_amount else 'a rate'} in {unit}"


def _table(rows: list[Any], *columns: str) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=list(columns)).set_index(columns[0])
