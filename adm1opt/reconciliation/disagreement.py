"""Methods against each other, in units of their uncertainty."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from adm1opt.arrays import Array
from adm1opt.reconciliation.witness import MethodResult, floors

FAR = 3.0  # standard deviations
_LASTING = 0.2  # the share of the rows in which a quantity must be that far off
_LASTING_DAYS = 3.0  # or, in a long log, the days


@dataclass(frozen=True, eq=False)
class Distance:
    """`sigmas` is one course less another over their joint uncertainty, by time and quantity."""

    sigmas: pd.DataFrame

    @classmethod
    def between(cls, first: MethodResult, second: MethodResult) -> Self:
        """Their errors are correlated, and mostly alike. So the sum of the variances errs towards agreement.

        A causal estimate is held against a whole-record one only towards the end, when both have seen much the same.
        """
        times = first.level.index.intersection(second.level.index)
        times = times if first.causal == second.causal else times[2 * len(times) // 3 :]
        variance = sum(one.spread.loc[times].fillna(0) ** 2 for one in (first, second))
        return cls.of(first.level.loc[times], second.level.loc[times], variance)

    @classmethod
    def of(cls, level: pd.DataFrame, other: pd.DataFrame, variance: pd.DataFrame | float) -> Self:
        return cls((level - other) / (variance + floors(level) ** 2) ** 0.5)

    @cached_property
    def lasting(self) -> pd.Series:
        """For each quantity, the distance that it exceeds for a good while; the greatest first."""
        days = (self.sigmas.index[-1] - self.sigmas.index[0]) / pd.Timedelta(days=1)
        share = min(_LASTING, _LASTING_DAYS / max(days, 1.0))
        return self.sigmas.abs().fillna(np.inf).quantile(1 - share, interpolation="lower").sort_values(ascending=False)

    @property
    def far(self) -> list[str]:
        return list(self.lasting.index[self.lasting > FAR])

    @property
    def since(self) -> pd.Timestamp:
        """When the quantity that is furthest off began to be."""
        sigmas = self.sigmas[self.lasting.index[0]].abs()
        return sigmas.index[onset(np.where(sigmas <= FAR, -0.5, 1.0))]


def onset(excess: Array) -> int:
    """Where the stretch with the greatest sum begins."""
    before = np.concatenate([[0.0], np.cumsum(excess)])
    end = int((before - np.minimum.accumulate(before)).argmax())
    return int(before[: max(end, 1)].argmin())


def odd_one(pairs: Mapping[tuple[str, str], Distance]) -> str | None:
    """The method without which all others, at least two, agree; if there is just one such."""
    names = dict.fromkeys(name for pair in pairs for name in pair)
    common = set(names).intersection(*(pair for pair, distance in pairs.items() if distance.far))
    return common.pop() if len(common) == 1 and len(names) > 2 else None
