"""Bring each method's result into one form, and measure the distance between two in units of their uncertainty.

Results are compared as *levels*: the logarithm of each positive quantity, and the plain value of any other.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import Self

import numpy as np
import pandas as pd

from adm1opt.adm1da.forms import KINETIC
from adm1opt.adm1da.gas_store import STORE_OUTPUTS
from adm1opt.adm1da.quantities import QUANTITIES
from adm1opt.adm1da.species import PARTICULATE, STRONG_IONS
from adm1opt.arrays import Array, Bool, Float
from adm1opt.dae.names import get_local_name, qualify
from adm1opt.digester.model import find_tanks, list_reported
from adm1opt.errors import InputError
from adm1opt.inference.estimate import Estimate
from adm1opt.logs.remarks import describe_row, refuse_cells
from adm1opt.logs.sheets import Source
from adm1opt.logs.tables import Table, read_tables
from adm1opt.plant.plant import Plant
from adm1opt.schema.columns import LogFormat

TRACE = 1e-30  # It stands in for zero under a logarithm.
# Methods differ by this much through their discretisation alone: as a share, or in these quantities' own units.
_RELATIVE_FLOOR = 0.01
_ABSOLUTE_FLOORS = {"pH": 0.01, **dict.fromkeys(STRONG_IONS, 1e-4)}
_SOLIDS_FLOOR = 0.01  # In kg COD/m³. A solid that no feed brings is a trace, and traces may differ many times over.
# Two results differ if a quantity is so many standard deviations apart in this share of the rows, or for these days.
_MAX_SIGMAS = 3.0
_LASTING_SHARE = 0.2
_LASTING_DAYS = 3.0


@dataclass(frozen=True, eq=False)
class MethodResult:
    """One method's result. `table` has at least the columns that are compared, and `fit` is there if it came as one."""

    name: str
    table: pd.DataFrame = field(repr=False)
    fit: Estimate | None = field(default=None, repr=False)

    @property
    def is_causal(self) -> bool:
        """Whether each row rests only on the readings up to it."""
        if "causal" in self.table:
            return bool(self.table["causal"].any())
        return any(column.endswith("_predicted") for column in self.table.columns)

    @cached_property
    def levels(self) -> pd.DataFrame:
        """The levels of the quantities that are compared."""
        return tabulate_levels(self.table)

    @cached_property
    def std(self) -> pd.DataFrame:
        """The standard deviations of the levels. One that is missing or impossible is NaN, and never zero."""
        names = self.levels.columns
        is_log = mark_logarithms(names)
        std = self.table.reindex(columns=names + "_std").to_numpy(dtype=float)
        stated = np.isfinite(std) & np.where(is_log, std > 0, std >= 0)
        relative = np.arcsinh(std / self.table[names].to_numpy().clip(min=TRACE))
        return pd.DataFrame(np.where(is_log, relative, std), self.table.index, names).where(stated)

    def select_times(self, times: pd.DatetimeIndex) -> Self:
        """Return the result at those of `times` that it has. Times with a zone and without have none in common."""
        index = pd.DatetimeIndex(self.table.index)
        if index.equals(times):
            return self
        if (index.tz is None) != (times.tz is None):
            return replace(self, table=self.table.iloc[:0], fit=None)
        table = self.table.tz_convert(times.tz) if times.tz else self.table
        return replace(self, table=table.loc[times[times.isin(table.index)]], fit=None)


def read_result_table(source: Source, plant: Plant) -> pd.DataFrame:
    """Read a result table by the rules for logs, or raise `InputError` if it lacks a usable value of any state."""
    compared = list_reported(plant.all_tanks)
    optional = [qualify(tank, name) for tank in plant.all_tanks for name in (*QUANTITIES, "temperature_c", "V_liquid")]
    optional += [
        *compared,
        *plant.sensor_outputs.values(),
        *STORE_OUTPUTS,
        *(f"{name}_estimated" for name in plant.rates),
    ]
    optional += [f"{name}{suffix}" for name in plant.sensors for suffix in ("_predicted", ".wander")]
    optional += [*(f"{name}_std" for name in optional), "causal"]
    form = LogFormat(zone=plant.log.zone)
    tables, name = read_tables([source], form, compared, optional, (None, None))
    if len(tables) > 1:
        raise InputError(f"{name}: has {len(tables)} tables, but a result is one")
    present = [column for column in dict.fromkeys(optional) if column in tables[0].columns]
    table = Table.from_tables(read_tables([source], form, present, (), (None, None))[0])
    for column, positive in zip(compared, mark_logarithms(compared), strict=True):
        values = table.values[column]
        if values.hasnans:
            raise InputError(f"{describe_row(values.index[values.isna()][0])}: {column} is empty")
        refuse_cells(values, positive & (values <= 0).to_numpy(), "is not above 0, as any estimate of it is")
    return table.values.set_axis(table.times.rename("time"))


def list_compared(table: pd.DataFrame) -> list[str]:
    """Return the columns of a result that are compared. A gas store's are not, since they follow from the gas."""
    return list_reported(find_tanks(table.columns))


def mark_logarithms(names: Iterable[str]) -> Bool[Array, "names"]:
    """Return which of some quantities are compared as logarithms."""
    return np.array([get_local_name(name) in KINETIC.positive for name in names])


def to_levels(values: Float[Array, "... names"], names: Iterable[str]) -> Float[Array, "... names"]:
    """Return the values with the logarithm in place of each positive quantity."""
    return np.where(mark_logarithms(names), np.log(values.clip(min=TRACE)), values)


def tabulate_levels(table: pd.DataFrame) -> pd.DataFrame:
    """Return the levels of the columns that are compared."""
    names = list_compared(table)
    return pd.DataFrame(to_levels(table[names].to_numpy(dtype=float), names), table.index, names)


def compute_floors(levels: pd.DataFrame) -> Float[Array, "compared"]:
    """Return, for each quantity, the difference in its level that is too small to matter."""
    names = list(map(get_local_name, levels.columns))
    is_log = mark_logarithms(names)
    relative = _RELATIVE_FLOOR * np.where(is_log, 1.0, np.sqrt((levels**2).mean())) + TRACE
    relative += np.isin(names, PARTICULATE) * _SOLIDS_FLOOR / np.exp(levels.mean().where(is_log, 0))
    return np.array(list(map(_ABSOLUTE_FLOORS.get, names, relative)))


@dataclass(frozen=True, eq=False)
class Distance:
    """How far two results are apart.

    Attributes:
        sigmas: the difference of their levels over its standard deviation, by time and quantity.
    """

    sigmas: pd.DataFrame

    @classmethod
    def from_levels(cls, levels: pd.DataFrame, other: pd.DataFrame, variance: pd.DataFrame | float) -> Self:
        """Measure the distance between two tables of levels, whose difference has this `variance`."""
        return cls((levels - other) / (variance + compute_floors(levels) ** 2) ** 0.5)

    @cached_property
    def lasting(self) -> pd.Series:
        """The distance that each quantity exceeds in a fifth of the rows or for three days, the greatest first."""
        days = (self.sigmas.index[-1] - self.sigmas.index[0]) / pd.Timedelta(days=1)
        share = min(_LASTING_SHARE, _LASTING_DAYS / max(days, 1.0))
        return self.sigmas.abs().fillna(np.inf).quantile(1 - share, interpolation="lower").sort_values(ascending=False)

    @property
    def far(self) -> list[str]:
        """The quantities in which the two differ, the furthest first."""
        return list(self.lasting.index[self.lasting > _MAX_SIGMAS])

    @property
    def since(self) -> pd.Timestamp:
        """When the furthest quantity began to differ. It takes two near rows to outweigh a far one."""
        sigmas = self.sigmas[self.lasting.index[0]].abs()
        return sigmas.index[find_onset(np.where(sigmas <= _MAX_SIGMAS, -0.5, 1.0))]


Distances = Mapping[tuple[str, str], Distance]


def measure_distances(results: Iterable[MethodResult]) -> Distances:
    """Return the distance of each pair that has times in common, and some uncertainty to measure by.

    The errors of two methods are correlated, and mostly alike, so the sum of their variances errs towards agreement.
    """
    distances = {}
    for first, second in combinations(results, 2):
        times = first.table.index.intersection(second.table.index)
        if first.is_causal != second.is_causal:  # Only in the last third have both seen much the same readings.
            times = times[2 * len(times) // 3 :]
        if len(times) and any(result.std.notna().any(axis=None) for result in (first, second)):
            variance = sum(result.std.loc[times].fillna(0) ** 2 for result in (first, second))
            distance = Distance.from_levels(first.levels.loc[times], second.levels.loc[times], variance)
            distances[first.name, second.name] = distance
    return distances


def find_odd_method(distances: Distances) -> str | None:
    """Return the method without which all others, at least two, agree. Return None unless there is just one such."""
    names = {name for pair in distances for name in pair}
    common = names.intersection(*(pair for pair, distance in distances.items() if distance.far))
    return common.pop() if len(common) == 1 and len(names) > 2 else None


def find_onset(excess: Float[Array, "rows"]) -> int:
    """Return where the stretch with the greatest sum begins, as the CUSUM of Page (1954, Biometrika 41) dates it."""
    sums = np.append(0.0, np.cumsum(excess))
    end = int((sums - np.minimum.accumulate(sums)).argmax())
    return int(sums[: max(end, 1)].argmin())
