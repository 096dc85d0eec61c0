"""One method's result as reconciliation sees it, whether it is an `Estimate` or a result table."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from adm1opt.adm1da.forms import KINETIC
from adm1opt.adm1da.species import REPORTED, STRONG_IONS, UNITS
from adm1opt.arrays import Array
from adm1opt.errors import InputError
from adm1opt.inference.estimate import Estimate
from adm1opt.logs.remarks import describe_row, refuse_cells
from adm1opt.logs.sheets import Source
from adm1opt.logs.tables import Table, read_tables
from adm1opt.plant.plant import Plant
from adm1opt.schema.columns import LogFormat

COMPARED = list(REPORTED)
LOGARITHMIC = np.array([name in KINETIC.positive for name in COMPARED])
# Methods differ by this much through their discretisation alone: as a share, or in these quantities' own units.
_FLOOR, _FLOORS = 0.01, {"pH": 0.01, **dict.fromkeys(STRONG_IONS, 1e-4)}
_TRACE = 1e-30


@dataclass(frozen=True, eq=False)
class MethodResult:
    """A named result. `table` has at least the `COMPARED` columns, and `fit` is there if it came as an `Estimate`."""

    name: str
    table: pd.DataFrame = field(repr=False)
    fit: Estimate | None = field(default=None, repr=False)

    @classmethod
    def of(cls, name: str, result: Estimate | Source, plant: Plant) -> Self:
        if isinstance(result, Estimate):
            if result.method == "forecast":
                raise InputError(f"{name}: a forecast has no readings to be checked against")
            return cls(name, result.table, result)
        return cls(name, _read_result(result, plant))

    @property
    def causal(self) -> bool:
        if "causal" in self.table:
            return bool(self.table["causal"].any())
        return any(column.endswith("_predicted") for column in self.table.columns)

    @cached_property
    def level(self) -> pd.DataFrame:
        """The `COMPARED` quantities, the positive ones as logarithms."""
        return levels(self.table)

    @cached_property
    def spread(self) -> pd.DataFrame:
        """The standard deviations of `level`. One that is missing, or cannot be, is NaN and never zero."""
        std = self.table.reindex(columns=[f"{name}_std" for name in COMPARED]).to_numpy(dtype=float)
        stated = np.isfinite(std) & np.where(LOGARITHMIC, std > 0, std >= 0)
        relative = np.arcsinh(std / self.table[COMPARED].to_numpy().clip(min=_TRACE))
        return pd.DataFrame(np.where(LOGARITHMIC, relative, std), self.table.index, COMPARED).where(stated)

    def at(self, times: pd.DatetimeIndex) -> Self:
        """At those of `times` that it has. Times with a zone and times without have none in common."""
        own = pd.DatetimeIndex(self.table.index)
        if own.equals(times):
            return self
        if (own.tz is None) != (times.tz is None):
            return replace(self, table=self.table.iloc[:0].set_axis(times[:0]), fit=None)
        table = self.table.tz_convert(times.tz) if times.tz else self.table
        return replace(self, table=table.loc[times[times.isin(table.index)]], fit=None)


def levels(values: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(as_levels(values[COMPARED].to_numpy(dtype=float)), values.index, COMPARED)


def as_levels(values: Array) -> Array:
    """Of (..., `COMPARED`)."""
    return np.where(LOGARITHMIC, np.log(values.clip(min=_TRACE)), values)


def floors(level: pd.DataFrame) -> Array:
    """For each quantity, the difference in `level` that is too small to matter."""
    sizes = np.where(LOGARITHMIC, 1.0, np.sqrt((level**2).mean()))
    return np.array([_FLOORS.get(name, _FLOOR * size + _TRACE) for name, size in zip(COMPARED, sizes, strict=True)])


def _read_result(source: Source, plant: Plant) -> pd.DataFrame:
    """A result table, by the rules for logs."""
    further = [*UNITS, *(f"{name}_estimated" for name in plant.feeds), *(f"{s}_predicted" for s in plant.sensors)]
    further += ["temperature_c", *(f"{name}.wander" for name in plant.sensors)]
    further += [*(f"{name}_std" for name in further), "causal"]
    form, everything = LogFormat(zone=plant.log.zone), (None, None)
    tables, name = read_tables([source], form, COMPARED, further, everything)
    if len(tables) > 1:
        raise InputError(f"{name}: has {len(tables)} tables, but a result is one")
    present = [column for column in dict.fromkeys(further) if column in tables[0].columns]
    table = Table.from_tables(read_tables([source], form, present, (), everything)[0])
    for column, positive in zip(COMPARED, LOGARITHMIC, strict=True):
        values = table.values[column]
        for label in values.index[values.isna()][:1]:
            raise InputError(f"{describe_row(label)}: {column} is empty")
        refuse_cells(values, positive & (values <= 0).to_numpy(), "is not above 0, as any estimate of it is")
    return table.values.set_axis(table.times.rename("time"))
