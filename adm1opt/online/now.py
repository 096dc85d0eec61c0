"""A run's latest estimate, labelled by name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from adm1opt.dae.data import Readings
from adm1opt.errors import InputError
from adm1opt.inference.causal import Solve, StepReport, make_causal_columns, tabulate_innovations
from adm1opt.inference.estimate import Estimate
from adm1opt.inference.problem import INSTANT, Problem


@dataclass(frozen=True, eq=False)
class Now:
    """The estimate after a run's last row. `now[name]` is a cell of the row that a result table would have.

    Get one from `Run.step` or `Run.now`. Each part is worked out when it is first asked for.
    """

    _method: str = field(repr=False)
    _make_problem: Callable[[], Problem] = field(repr=False)
    _reports: tuple[StepReport, ...] = field(repr=False)  # Those since the row before.
    _limit: float = field(repr=False)

    def __repr__(self) -> str:
        parts = [self.time.isoformat() if isinstance(self.time, pd.Timestamp) else f"day {self.time:g}"]
        if name := self.estimate.alarm_quantity:
            parts.append(f"{name}={self[name]:.3g} ± {self.std[name]:.2g}")
        return f"Now({', '.join([*parts, self.solve.status] if self.solve else parts)})"

    def __getitem__(self, name: str) -> Any:
        return float(self.values[name]) if name in self.values else self.estimate[name].item()

    @cached_property
    def estimate(self) -> Estimate:
        """The same as an `Estimate` of one row."""
        last = self._reports[-1]
        model = self._problem.model
        return Estimate(
            self._method,
            self._problem.replace(
                start=last.time - INSTANT, times=np.array([last.time]), readings=Readings.merge(), learned=last.noise
            ),
            *model.stack_moments([last.moments] * 2),
            statistics={},
            limit=self._limit,
            events=[incident for report in self._reports for incident in report.incidents],
            extra_columns=make_causal_columns(model, [self._reports]),
            findings=last.findings,
        )

    @cached_property
    def time(self) -> Any:
        """The row's time: a `Timestamp` or, for a problem that has no dates, its day."""
        return self.estimate.times[0]

    @cached_property
    def values(self) -> pd.Series:
        """Every state and output, each in its own unit."""
        return self.estimate.values.iloc[0]

    @cached_property
    def std(self) -> pd.Series:
        """The standard deviations of `values`."""
        return self.estimate.std.iloc[0]

    @property
    def row(self) -> pd.Series:
        """The whole row of the result table."""
        return self.estimate.table.iloc[0]

    @property
    def parameters(self) -> pd.DataFrame:
        """The estimated parameters, as in `Estimate.parameters`."""
        return self.estimate.parameters

    @property
    def alarm_probability(self) -> float:
        """The probability that FOS/TAC, or the `alarm` of a user's own model, is above its limit.

        Of several tanks, it is the highest.
        """
        if not (alarms := self._problem.model.alarms):
            raise InputError("this model has no alarm; give the Model an alarm and an alarm_limit")
        return max(float(self.estimate.probability(name, above=self._limit).iloc[0]) for name in alarms)

    @property
    def nis(self) -> float:
        """The normalised innovation squared. It should be about the number of `innovations` that were used."""
        return sum(report.nis for report in self._reports)

    @cached_property
    def innovations(self) -> pd.DataFrame:
        """Each reading that has ended since the row before, beside its prediction."""
        return tabulate_innovations(self._problem, self._reports)

    @property
    def incidents(self) -> pd.DataFrame:
        """What the estimator has had to deal with since the row before."""
        return self.estimate.incidents

    @property
    def upsets(self) -> pd.DataFrame:
        """What may be going wrong now, the likeliest first, as in `Estimate.upsets`."""
        return self.estimate.upsets

    @property
    def lost(self) -> bool:
        """Whether the estimate has ceased to follow a sensor, and should not be believed."""
        return self._reports[-1].lost

    @property
    def solve(self) -> Solve | None:
        """From moving-horizon estimation, this row's `status`, `iterations`, `seconds` and `window`."""
        return self._reports[-1].solve

    def forecast(
        self, plan: Any = None, *, feed: Mapping[str, float] | None = None, days: float | None = None
    ) -> Estimate:
        """Forecast what will happen after this row.

        Args:
            plan, feed, days: as for `Estimate.forecast`.

        Returns:
            The forecast, as an estimate.

        Raises:
            InputError, SolverError: as for `Estimate.forecast`.
        """
        return self.estimate.forecast(plan, feed=feed, days=days)

    @cached_property
    def _problem(self) -> Problem:
        return self._make_problem()
