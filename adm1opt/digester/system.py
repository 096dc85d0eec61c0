"""What estimators need to know about a digester and its log, besides the equations."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, Self

import numpy as np
import pandas as pd

from adm1opt.adm1da.gas_store import SUNLIT_STORE
from adm1opt.adm1da.quantities import get_unit
from adm1opt.adm1da.species import BASE_OF, BLOCKS, get_plain_name
from adm1opt.arrays import Array, Float
from adm1opt.dae.data import Readings, Schedule
from adm1opt.dae.names import get_local_name, get_unit_name, qualify
from adm1opt.digester.indicators import compute_indicators
from adm1opt.digester.plans import plan_feed
from adm1opt.digester.store_readings import with_assumed_levels, with_timing_errors
from adm1opt.digester.upsets import describe_upset
from adm1opt.errors import InputError
from adm1opt.inference.model import Model
from adm1opt.inference.noise import Upset
from adm1opt.inference.problem import Problem
from adm1opt.inference.system import Channel, RowValues, System
from adm1opt.logs.blanks import is_noise
from adm1opt.logs.log import Log
from adm1opt.logs.numbers import parse_missing_codes
from adm1opt.logs.state import list_states
from adm1opt.plant.plant import Plant
from adm1opt.plant.resample import expand_rows
from adm1opt.plant.screening import find_history_start, screen_readings
from adm1opt.plant.tables import STORE_LEVEL

_MAX_TURNOVER = 100  # No feed's rate can be this many liquid volumes a day.
# What a filter corrects along with a state: its base, and the coordinates that stand for it.
_COMPANIONS = {
    **{pair: (base,) for pair, base in BASE_OF.items()},
    **{"S_IC": ("S_hco3", "S_co2"), "S_IN": ("S_nh3", "sum_IN"), "p_h2": ("h2_per_co2",), "p_ch4": ("ch4_per_co2",)},
}
_BLOCKS = {
    block: (*states, *(other for state in states for other in _COMPANIONS.get(state, ())))
    for block, states in BLOCKS.items()
}


def make_title(name: str) -> str:
    """Return the title of one of ADM1da's quantities in a plot, with its unit."""
    words = get_plain_name(name)
    title = words[0].upper() + words[1:]
    if words == name:
        title = f"{get_local_name(name)} in {tank}" if (tank := get_unit_name(name)) else name
    return f"{title} ({unit})" if (unit := get_unit(name)) else title


def _list_key_outputs(plant: Plant) -> tuple[str, ...]:
    """Return what a plot shows by default: each tank's FOS/TAC, the gas, and more of the first that is not sour."""
    first = (qualify(next(iter(plant.alarms)), name) for name in ("pH", "S_ac", "S_pro", "X_ac"))
    return (*plant.alarms.values(), "Q_gas", *([STORE_LEVEL] if plant.gas_store else ()), *first)


@dataclass(frozen=True, eq=False, kw_only=True)
class DigesterSystem(System):
    """A plant as a `System`, which describes each method. It has a log unless it belongs to a run or a forecast."""

    plant: Plant
    log: Log | None

    @classmethod
    def from_plant(cls, plant: Plant, log: Log | None = None) -> Self:
        """Describe a plant, and the log that it is estimated from."""

        def make_channel(entry: Any, **more: Any) -> Channel:
            period = entry.period / timedelta(days=1) if entry.period else None
            return Channel(entry.stamp, period, is_amount=entry.is_amount, **more)

        metered = [name for name, engine in plant.engines.items() if engine.is_metered]
        controls = {
            name: make_channel(
                entry,
                rel_std=entry.rel_std,
                is_feed=name in plant.rates,
                logged=entry.logged,
                is_metered=name in metered,
            )
            for name, entry in plant.controls.items()
        }
        sensors = {name: make_channel(sensor, averaged=sensor.averaged) for name, sensor in plant.sensors.items()}
        states = tuple(list_states(plant.all_tanks))
        blocks = {key: tuple(qualify(t, n) for t in plant.all_tanks for n in names) for key, names in _BLOCKS.items()}
        if plant.gas_store:
            blocks["methanogenesis"] += SUNLIT_STORE.states
        source = log.source if log else "the run"
        codes = tuple(parse_missing_codes(plant.log))
        return cls(controls, sensors, states, blocks, _list_key_outputs(plant), source, codes, plant=plant, log=log)

    def without_data(self) -> Self:
        return replace(self, log=None, source="the run")

    def describe(self, name: str) -> str:
        return make_title(name)

    def describe_upset(self, model: Model, upset: Upset) -> str:
        return describe_upset(self.plant, model, upset)

    def label_rows(self, days: RowValues) -> pd.Index | None:
        return self.log.times[np.searchsorted(self.log.days, days)] if self.log else None

    def expand_rows(self, table: pd.DataFrame, causal: bool) -> Iterator[pd.DataFrame]:
        return expand_rows(table, self.log, causal)

    def compute_indicators(self, schedule: Schedule, days: RowValues, values: pd.DataFrame) -> dict[str, RowValues]:
        return compute_indicators(self.plant, schedule, days, values["Q_ch4"].to_numpy())

    def compute_feed_columns(self, estimated: Mapping[str, tuple[RowValues, RowValues]]) -> dict[str, RowValues]:
        """Return each feed's, stream's, engine's and flare's true rate up to each row, in its own unit."""
        columns = {}
        for name, feed in self.plant.rates.items():
            flow, variance = estimated[name]
            level, level_variance = estimated.get(f"{name}.level", (feed.level, 0.0))
            columns[f"{name}_estimated"] = rate = flow * level / feed.to_model
            # The two errors are added as if they were independent, so this is too wide if anything.
            columns[f"{name}_estimated_std"] = rate * np.sinh(np.sqrt(variance + level_variance))
        return columns

    def with_parameters(self, values: Mapping[str, float]) -> Plant:
        return self.plant.with_values(values)

    def convert_controls(self, values: Float[Array, "controls"], history: Schedule) -> Float[Array, "controls"]:
        """Return the rates in the model's units, and then the conditions. As in a log, one just below zero is zero."""
        plant = self.plant
        cells, conditions = np.split(values, [len(plant.rates)])
        volumes = cells * [rate.to_model for rate in plant.rates.values()]
        if (volumes < 0).any():
            flows = history.select(plant.rates).values
            is_amount = [rate.is_amount for rate in plant.rates.values()]
            typical = np.where(is_amount, flows * np.diff(history.edges)[:, None], flows).max(axis=0)
            volumes[(volumes < 0) & is_noise(volumes, typical, typical[: len(plant.feeds)].max())] = 0.0
        for (name, rate), cell, volume in zip(plant.rates.items(), cells, volumes, strict=True):
            if volume < 0 or volume > plant.liquid_volume_m3 * (
                1 if rate.is_amount and name in plant.feeds else _MAX_TURNOVER
            ):
                raise InputError(f"feed {name!r} cannot be {cell:g} {rate.unit}")
            if not (rate.logged or np.isnan(cell)):
                raise InputError(f"feed {name!r} has logged = false in {plant.source}, so it takes no value")
        pairs = zip(plant.conditions.values(), conditions, strict=True)
        return np.append(volumes, [condition.convert(cell) for condition, cell in pairs])

    def screen(self, readings: Readings) -> Readings:
        return screen_readings(self.plant, readings)

    def add_assumptions(self, readings: Readings, times: RowValues, schedule: Schedule) -> Readings:
        return with_assumed_levels(self.plant, with_timing_errors(self.plant, readings, schedule), times)

    def screen_from(self, readings: Readings, day: float) -> float:
        return find_history_start(readings, day)

    def plan_controls(
        self, history: Schedule, starts: RowValues, zero: pd.Timestamp | None, plan: Any, feed: Any, days: Any
    ) -> tuple[float, Schedule, RowValues]:
        assert zero
        return plan_feed(self.plant, history, starts, zero, plan, feed, days)


def get_plant(problem: Problem) -> Plant:
    """Return the plant that a problem is about, or raise `InputError` if it is about another model."""
    if not isinstance(problem.system, DigesterSystem):
        raise InputError("this needs the problem or the estimate of a plant, not that of another model")
    return problem.system.plant


def get_log(problem: Problem) -> Log | None:
    """Return the log that a problem was built from, if it has one."""
    return problem.system.log if isinstance(problem.system, DigesterSystem) else None
