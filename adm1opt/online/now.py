"""A run's latest estimate, labelled by name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from adm1opt.dae.data import Readings
from adm1opt.inference.causal import Solve, StepReport, causal_columns, innovations
from adm1opt.inference.estimate import Estimate
from adm1opt.inference.problem import INSTANT, Problem, stack_moments
from adm1opt.logs.log import Log
from adm1opt.logs.sheets import Source


@dataclass(frozen=True, eq=False)
class Now:
    """The estimate after a run's last row. `now[name]` is a cell of the row that a result table would have."""

    _method: str = field(repr=False)
    _posed: Callable[[], Problem] = field(repr=False)
    _reports: list[StepReport] = field(repr=False)  # since the row before
    _limit: float = field(repr=False)

    def __repr__(self) -> str:
        status = f", {self.solve.status}" if self.solve else ""
        ratio = self.estimate.alarm_quantity
        return f"Now({self.time.isoformat()}, {ratio}={self[ratio]:.3g} ± {self.std[ratio]:.2g}{status})"

    def __getitem__(self, name: str) -> Any:
        return float(self.values[name]) if name in self.values else self.estimate[name].item()

    @cached_property
    def time(self) -> pd.Timestamp:
        return self.estimate.times[0]

    @cached_property
    def values(self) -> pd.Series:
        """Every state and output."""
        return self.estimate.values.iloc[0]

    @cached_property
    def std(self) -> pd.Series:
        """Their standard deviations."""
        return self.estimate.std.iloc[0]

    @property
    def row(self) -> pd.Series:
        """The whole row."""
        return self.estimate.table.iloc[0]

    @property
    def parameters(self) -> pd.DataFrame:
        return self.estimate.parameters

    @property
    def alarm_probability(self) -> float:
        """That FOS/TAC is above the limit. Where the plant titrates, that is the titrator's FOS/TAC."""
        return float(self.estimate.probability(self.estimate.alarm_quantity, above=self._limit).iloc[0])

    @property
    def nis(self) -> float:
        """The normalised innovation squared. It should be about the number of used `innovations`."""
        return sum(report.nis for report in self._reports)

    @cached_property
    def innovations(self) -> pd.DataFrame:
        """Each reading that ended since the row before, beside its prediction."""
        return innovations(self._problem, self._reports)

    @property
    def incidents(self) -> pd.DataFrame:
        """What the estimator has had to deal with since the row before."""
        return self.estimate.incidents

    @property
    def lost(self) -> bool:
        """Whether the estimate has ceased to follow a sensor, and should not be believed."""
        return self._reports[-1].lost

    @property
    def solve(self) -> Solve | None:
        """From moving-horizon estimation: this row's `status`, `iterations`, `seconds` and `window`."""
        return self._reports[-1].solve

    def forecast(
        self, plan: Log | Source | None = None, *, feed: Mapping[str, float] | None = None, days: float | None = None
    ) -> Estimate:
        """As `Estimate.forecast`."""
        return self.estimate.forecast(plan, feed=feed, days=days)

    @cached_property
    def _problem(self) -> Problem:
        return self._posed()

    @cached_property
    def estimate(self) -> Estimate:
        """The same as an `Estimate` of one row."""
        last, model = self._reports[-1], self._problem.model
        row = replace(self._problem, start=last.time - INSTANT, times=np.array([last.time]), readings=Readings.merge())
        incidents = [incident for report in self._reports for incident in report.incidents]
        path, columns = stack_moments(model, [last.moments] * 2), causal_columns(model, [self._reports])
        return Estimate(
            self._method, row, *path, {}, self._limit, incidents, columns, process_noise_std=last.process_noise_std
        )
