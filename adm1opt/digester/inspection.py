"""`check`: an account of how a plant's log was read, before anything is estimated."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from adm1opt.adm1da.feedstock import GAS_YIELDS
from adm1opt.adm1da.quantities import QUANTITIES
from adm1opt.dae.data import Quality, Readings
from adm1opt.digester.unit_checks import MeanFeed, convert_readings, find_mistakes, mean_flow
from adm1opt.logs.log import Log
from adm1opt.logs.remarks import Remarks, RowStatus
from adm1opt.logs.sheets import strip_table_number
from adm1opt.plant.plant import Plant
from adm1opt.plant.screening import screen_readings
from adm1opt.schema.sections import RateSection
from adm1opt.schema.units import format_duration
from adm1opt.times import to_microseconds

_COMPLETE_YIELD_RATIO = 1.4  # to the usual yield, if all degradable COD became gas that is half methane
_RATE_COLUMNS = ("column", "read as", "values", "empty")
_MAX_LISTED_TABLES = 4  # more tables with the same unused columns are added up


@dataclass(frozen=True, eq=False, repr=False)
class Inspection:
    """What `check` found. Print it for an overview.

    Attributes:
        overview: sentences on the log's span, its gaps, the retention time and the gas yield.
        tables: for each table, or series of like ones, what became of its rows, and the columns that are not used.
        notes: what was left out, or had to be interpreted.
        feeds: each feed's column, how it was read, its numbers of filled and empty cells, and its mean in t/d.
        equipment: the same for each stream, engine and flare.
        conditions: each logged temperature's, level's or content's column, its numbers of values, and its range.
        sensors: each sensor's column, quantity and numbers of readings, and its range in the model's unit.
        set_aside: the `sensor`, `value` and `reason` of each reading that is plainly faulty, by time.
        mistakes: the likely mistakes in units. With any of these, no estimator starts.
    """

    overview: list[str]
    tables: pd.DataFrame
    notes: list[str]
    feeds: pd.DataFrame
    equipment: pd.DataFrame
    conditions: pd.DataFrame
    sensors: pd.DataFrame
    set_aside: pd.DataFrame
    mistakes: list[str]

    def __repr__(self) -> str:
        columns = (
            table.reset_index().to_string(index=False, float_format="{:.4g}".format, na_rep="")
            for table in (self.feeds, self.equipment, self.conditions, self.sensors)
            if len(table)
        )
        parts = ["\n".join(self.overview), "\n".join(_describe_tables(self.tables)), *columns, "\n".join(self.notes)]
        return "\n\n".join(filter(None, parts))


def check(plant: Plant, log: Log) -> Inspection:
    """Show how a log was read, which readings are plainly faulty, and whether a unit is likely wrong.

    Args:
        plant: the plant.
        log: its log, from `plant.read_log`.

    Returns:
        The findings, which print as an overview. A likely mistake raises no error here, but is listed in `mistakes`.

    Example:
        >>> found = ao.check(plant, log)
        >>> found.mistakes
        []
        >>> found.feeds.loc["maize", "read as"]
        'a rate in t/d'
    """
    readings = screen_readings(plant, log.readings, hindsight=True)
    is_good = readings.quality == Quality.GOOD
    aside = readings[~is_good]
    names = np.array([*plant.sensors], dtype=object)
    times = pd.Index(log.times[0] + pd.to_timedelta(to_microseconds(aside.start), "us"), name="time")
    return Inspection(
        overview=list(_summarise(plant, log, readings[is_good])),
        tables=_tabulate_rows(log.remarks),
        notes=log.notes,
        feeds=_tabulate_feeds(plant, log),
        equipment=_tabulate_equipment(plant, log),
        conditions=_tabulate_conditions(plant, log),
        sensors=_tabulate_sensors(plant, readings),
        set_aside=pd.DataFrame({"sensor": names[aside.sensor], "value": aside.value, "reason": aside.reasons}, times),
        mistakes=find_mistakes(plant, log, readings),
    )


def _summarise(plant: Plant, log: Log, good: Readings) -> Iterator[str]:
    """Yield the sentences of the overview."""
    flow, load, days = MeanFeed.from_log(plant, log)
    volume = plant.liquid_volume_m3
    span = f"from {log.times[0].isoformat()} to {log.times[-1].isoformat()}"
    spacing = f", mostly {format_duration(pd.Series(log.times).diff().median())} apart" if days else ""
    yield f"{log.source}: {len(log.times):,} times {span}{spacing}"
    if log.gaps:
        yield f"The feed is unknown in {len(log.gaps)} gap(s), the first from {log.gaps[0][0]} to {log.gaps[0][1]}"
    if flow:
        yield f"Retention time {volume / flow:.3g} d, at {load / volume:.3g} kg of degradable COD/(m³·d)"
    else:
        yield "No feed"
    for j, name in enumerate(plant.sensors):
        if load and (usual := GAS_YIELDS.get(plant.sensor_outputs[name])) and (gas := good[good.sensor == j]):
            gas_yield = mean_flow(plant, name, gas, quantile=1.0) / load
            yield f"{name} gives {gas_yield:.2g} m³ from each kg of that; about {usual:g} is usual"
            if gas_yield > _COMPLETE_YIELD_RATIO * usual:
                yield "  That is more than COD can give, unless the tank lives on feed from before the log"


def _tabulate_feeds(plant: Plant, log: Log) -> pd.DataFrame:
    rows = [
        (*_describe_rate(name, feed, log), flow * feed.density / 1000)
        for (name, feed), flow in zip(plant.feeds.items(), log.feed.initial_mean(np.inf), strict=False)
    ]
    return _build_table(rows, "feed", *_RATE_COLUMNS, "mean t/d")


def _tabulate_equipment(plant: Plant, log: Log) -> pd.DataFrame:
    rows = [
        (*_describe_rate(name, rate, log), mean, "kW" if name in plant.engines else "m3/d")
        for (name, rate), mean in zip(plant.rates.items(), log.feed.initial_mean(np.inf), strict=False)
        if name not in plant.feeds
    ]
    return _build_table(rows, "equipment", *_RATE_COLUMNS, "mean", "in")


def _describe_rate(name: str, rate: RateSection, log: Log) -> tuple[Any, ...]:
    kind = "a count" if rate.counter else "doses" if rate.is_amount else "a rate"
    cells = log.cells(rate.source.name)
    return name, rate.source.name if rate.logged else "", f"{kind} in {rate.unit}", cells.count(), cells.isna().sum()


def _tabulate_conditions(plant: Plant, log: Log) -> pd.DataFrame:
    rows = []
    for (name, condition), values in zip(plant.conditions.items(), log.feed.values.T[len(plant.rates) :], strict=True):
        column = condition.source.name
        levels = (np.quantile(values, [0, 0.5, 1]) - condition.shift) / condition.gain
        rows.append((name, column, log.cells(column).count(), log.count_skipped(name), *levels))
    return _build_table(rows, "condition", "column", "values", "skipped", "lowest", "median", "highest")


def _tabulate_sensors(plant: Plant, readings: Readings) -> pd.DataFrame:
    good = convert_readings(plant, readings, readings.quality == Quality.GOOD)
    rows = []
    for j, (name, sensor) in enumerate(plant.sensors.items()):
        kind = plant.sensor_outputs[name] + (", averaged" if sensor.averaged else "")
        is_faulty = readings.quality[readings.sensor == j] != Quality.GOOD
        levels = np.quantile(good.get(name, [np.nan]), [0, 0.5, 1])
        rows.append(
            (name, sensor.source.name, kind, len(is_faulty), is_faulty.sum(), *levels, QUANTITIES[sensor.measures].unit)
        )
    return _build_table(
        rows, "sensor", "column", "measures", "readings", "set aside", "lowest", "median", "highest", "in"
    )


def _tabulate_rows(remarks: Remarks) -> pd.DataFrame:
    """Count each sheet's rows by what became of them, and list its unused columns."""
    unused = defaultdict[str, list[str]](list)
    for table, headings in remarks.unused_headings.items():
        unused[strip_table_number(table)] += headings
    counts = Counter[tuple[str, RowStatus]]()
    for (table, outcome), count in remarks.row_counts.items():
        counts[strip_table_number(table), outcome] += count
    alike = defaultdict(list)
    for sheet in unused:
        alike[tuple(dict.fromkeys(unused[sheet]))].append(sheet)
    rows = []
    for columns, sheets in alike.items():
        for group in [sheets] if len(sheets) > _MAX_LISTED_TABLES else [[sheet] for sheet in sheets]:
            label = f"{group[0]} and {len(group) - 1} more" if len(group) > 1 else group[0]
            rows.append((label, *(sum(counts[sheet, outcome] for sheet in group) for outcome in RowStatus), columns))
    return _build_table(rows, "table", *map(str, RowStatus), "unused columns")


def _describe_tables(tables: pd.DataFrame) -> Iterator[str]:
    for name, *counts, unused in tables.itertuples():
        outcomes = ", ".join(f"{count:,} {outcome}" for outcome, count in zip(RowStatus, counts, strict=True) if count)
        yield f"{name} has {sum(counts):,} rows: {outcomes}".removesuffix(": ")
        if unused:
            listed = ", ".join(map(repr, unused))
            yield textwrap.fill(f"Columns not used: {listed}", 120, initial_indent="  ", subsequent_indent="    ")


def _build_table(rows: list[Any], *columns: str) -> pd.DataFrame:
    """Return rows as a table whose first column is its index."""
    return pd.DataFrame(rows, columns=list(columns)).set_index(columns[0])
