"""What estimators need to know about the modelled system, besides its equations.

`System` is the one place where knowledge of a particular kind of plant enters inference. Its defaults suit a user's own
DAE. The digester overrides them in `adm1opt.digester.system`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from adm1opt.arguments import check_mapping, check_number, check_type
from adm1opt.arrays import Array, Float
from adm1opt.dae.data import Readings, Schedule
from adm1opt.errors import InputError, check_names
from adm1opt.inference.model import Model
from adm1opt.inference.noise import Upset

MAX_FORECAST_DAYS = 366
RowValues = Float[Array, "rows"]


@dataclass(frozen=True)
class Channel:
    """What a value in a row means, for one control or instrument.

    Attributes:
        stamp: whether the row's time is the "start" or the "end" of the value's period.
        period: that period in days. Without one, it runs to the neighbouring row.
        averaged: for an instrument, whether it has a period at all.
        is_amount: whether the value is a total over its period, and not a rate.
        rel_std: for a control, the relative error of a reported value.
        is_feed: for a control, whether it can be unknown. If not, its last value holds.
        logged: for a control, whether rows report it at all.
        is_metered: for an amount, whether it is unknown until it is reported, where a dose would be none.
    """

    stamp: str = "start"
    period: float | None = None
    averaged: bool = False
    is_amount: bool = False
    rel_std: float = 0.0
    is_feed: bool = True
    logged: bool = True
    is_metered: bool = False


@dataclass(frozen=True, eq=False)
class System:
    """The facts about a system that its `Model` does not hold.

    Attributes:
        controls, sensors: what a row's value means, for each control and for each instrument that rows report.
        states: the outputs that describe the system's state. Covariances are about these by default.
        blocks: groups of coordinates and outputs, by name, that a filter may be told to correct.
        key_outputs: the outputs that a plot shows by default.
        source: what messages call the data.
        missing_codes: the numbers that stand for a missing value in a row.
    """

    controls: Mapping[str, Channel]
    sensors: Mapping[str, Channel]
    states: tuple[str, ...]
    blocks: Mapping[str, tuple[str, ...]]
    key_outputs: tuple[str, ...]
    source: str = "the problem"
    missing_codes: tuple[float, ...] = ()

    @classmethod
    def from_model(cls, model: Model, rel_std: Float[Array, "controls"]) -> Self:
        """Describe a system of which only the model is known, and the relative error of its reported controls.

        A control holds from its row on, an averaged reading covers the time since the row before, and each coordinate
        is a block.
        """
        controls = {name: Channel(rel_std=float(std)) for name, std in zip(model.controls, rel_std, strict=True)}
        sensors = {sensor.name: Channel("end", averaged=sensor.averaged) for sensor in model.instruments}
        blocks = {name: (name,) for name in model.dae.coordinates}
        return cls(controls, sensors, model.output_names, blocks, model.output_names)

    def without_data(self) -> Self:
        """Return the system for a problem that has other times than these data, such as a forecast."""
        return self

    def describe(self, name: str) -> str:
        """Return the title of a quantity in a plot."""
        return name

    def describe_upset(self, model: Model, upset: Upset) -> str:
        """Return an upset as a clause in plain words."""
        is_factor = model.logarithmic[model.point_names.index(upset.entry)]
        change = f"a factor of {np.exp(upset.size):.2g}" if is_factor else f"{upset.size:+.2g}"
        return f"{upset.cause}: {upset.entry} changed by about {change}"

    def label_rows(self, days: Float[Array, "rows"]) -> pd.Index | None:
        """Return the times of a result's rows as the data spelled them, if those are at hand."""
        return None

    def expand_rows(self, table: pd.DataFrame, causal: bool) -> pd.DataFrame | Iterator[pd.DataFrame]:
        """Return a result table with a row for each row of the data, if some of those were pooled."""
        return table

    def compute_indicators(self, schedule: Schedule, days: RowValues, values: pd.DataFrame) -> dict[str, RowValues]:
        """Return further columns of a result table, which follow from the controls and the estimated outputs."""
        return {}

    def compute_feed_columns(self, estimated: Mapping[str, tuple[RowValues, RowValues]]) -> dict[str, RowValues]:
        """Return the last columns of a result table, from each control's and parameter's value and variance."""
        return {}

    def with_parameters(self, values: Mapping[str, float]) -> Any:
        """Return the system's own description with fitted values of its parameters."""
        raise InputError("this estimate is not of a plant")

    def convert_controls(self, values: Float[Array, "controls"], history: Schedule) -> Float[Array, "controls"]:
        """Check a row's controls, and return them in the model's units. NaN stands for an empty cell."""
        return values

    def screen(self, readings: Readings) -> Readings:
        """Return the readings with the faults marked that each shows by itself, or beside the ones before it."""
        return readings

    def add_assumptions(self, readings: Readings, times: RowValues, schedule: Schedule) -> Readings:
        """Return the readings with what is only assumed: further ones at some rows, or further errors.

        A second call adds nothing.
        """
        return readings

    def screen_from(self, readings: Readings, day: float) -> float:
        """Return the day after which readings must be kept, for `screen` to judge those that come after `day`."""
        return day

    def plan_controls(
        self, history: Schedule, starts: RowValues, zero: pd.Timestamp | None, plan: Any, feed: Any, days: Any
    ) -> tuple[float, Schedule, RowValues]:
        """Work out what drives a forecast, from the arguments of `Estimate.forecast`.

        Args:
            history: the controls of the estimate.
            starts: the days from which the forecast may start. The first is the last row's.
            zero: the date and time of day 0, if there is one.

        Returns:
            The day on which the forecast starts, its controls, and the days of its rows.
        """
        start = float(starts[-1])
        if plan is None:
            check_names(check_mapping(feed, "feed"), history.names, "control in feed:")
            values = [check_number(feed[name], f"feed of {name}") if name in feed else np.nan for name in history.names]
            rel_std = [channel.rel_std for channel in self.controls.values()]
            return start, history.with_values(start, np.inf, np.array(values), rel_std), start + list_hours(days)
        plan = check_schedule(check_type(plan, "plan", Schedule), history.names)
        if not (plan.edges[-1] > start and np.isfinite(plan.edges[-1])):
            raise InputError(f"the plan should end on a day after the estimate, which ends on day {start:g}")
        return start, history.extend(plan), plan.edges[plan.edges >= start]


def list_hours(days: float) -> Float[Array, "hours"]:
    """Return every whole hour from 0 to the end of a forecast of so many days, in days."""
    if not (isinstance(days, Real) and 0 < days <= MAX_FORECAST_DAYS):
        raise InputError(f"days should be a number above 0 and at most {MAX_FORECAST_DAYS}, not {days!r}")
    return np.arange(np.ceil(24 * days) + 1) / 24


def check_schedule(schedule: Schedule, controls: tuple[str, ...]) -> Schedule:
    """Return a schedule of exactly these controls, in their order, or raise `InputError`."""
    schedule = schedule.validate()
    check_names(schedule.names, controls, "control in the schedule:")
    if missing := [name for name in controls if name not in schedule.names]:
        raise InputError(f"the schedule lacks the control {missing[0]}")
    return schedule.select(controls)
