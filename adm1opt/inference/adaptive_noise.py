"""Adaptive noise: how much the states may wander, and the readings scatter, judged from the readings themselves.

A whole record chooses its process noise by maximum likelihood, and a filter by watching its innovations. Mehra (1972,
Approaches to adaptive filtering, IEEE Trans. Autom. Control 17) describes both. The thresholds are ours, from twins.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol, Self, TypeVar

import numpy as np

from adm1opt.arguments import check_array, check_entries, check_flag, check_items
from adm1opt.arrays import Array, Float, Int
from adm1opt.errors import InputError, SolverError

_PENALTY = 3.0  # The gain in log evidence that each larger scale must bring.
# The share of a moving average that is kept from one reading of a sensor to its next.
_MEMORY = 0.95
_LONG_MEMORY = 0.97
_BIAS_SIGMAS = 4.5  # A sensor whose mean innovation is this significant counts as biased.
_LOST_SIGMAS = 5.0  # A filter whose innovations have this RMS has lost track.
_CALM_DAYS = 20.0  # After this long without a bias, the process noise goes down a level.
_MAX_INFLATION = 4.0
# Inflation sets in between these mean squares of the innovations. Chance seldom passes the first.
_ONSET = 1.6
_FULL = 2.2


class _HasEvidence(Protocol):
    @property
    def evidence(self) -> float: ...


Fit = TypeVar("Fit", bound=_HasEvidence)


@dataclass(frozen=True)
class NoisePolicy:
    """How far estimators may doubt a model's process noise and its readings.

    Attributes:
        scales: increasing factors on the process noise. The model has the first, and an adaptive estimator moves to a
            later one where the readings demand it.
        exempt: the entries of the point whose noise is never scaled.
        adaptive: whether estimators choose among the scales, set spikes aside, and widen their bands for a sensor that
            they keep missing. If not, they take the noise and every reading as stated, though MHE's `robust` holds.

    Raises:
        InputError: if the scales are not positive and increasing.

    Example:
        >>> ao.NoisePolicy(scales=(1, 10, 100), adaptive=True).scales
        (1.0, 10.0, 100.0)
    """

    scales: tuple[float, ...] = (1.0,)
    exempt: tuple[str, ...] = ()
    adaptive: bool = False

    def __post_init__(self) -> None:
        scales = check_array(self.scales, "scales").ravel()
        check_entries(np.diff(scales, prepend=0) > 0, scales, "scales", "above 0 and above the scale before it")
        adaptive = check_flag(self.adaptive, "adaptive")
        if not len(scales) or (len(scales) > 1 and not adaptive):
            raise InputError("scales should be one factor or, with adaptive=True, one or more")
        vars(self).update(scales=tuple(scales.tolist()), exempt=check_items(self.exempt, "exempt", str))

    def start_at(self, scale: float) -> Self:
        """Return this policy with `scale` as its first, followed by those of its scales that are larger."""
        return replace(self, scales=(scale, *(larger for larger in self.scales if larger > scale)))

    def try_scales(self, run: Callable[[float, float], Fit]) -> list[Fit]:
        """Run a filter at ever larger scales, until its evidence falls.

        Noise that a real plant needs would throw away much of what the log of a well-modelled one says. So each larger
        scale pays a penalty.

        Args:
            run: takes a scale and its penalty, and returns a result whose log `evidence` has the penalty subtracted.

        Returns:
            The results of the runs that did not fail.

        Raises:
            SolverError: if every run failed.
        """
        results: list[Fit] = []
        for level, scale in enumerate(self.scales):
            try:
                results.append(run(scale, _PENALTY * level))
            except SolverError:
                if not results and scale == self.scales[-1]:
                    raise
            if len(results) > 1 and results[-1].evidence < results[-2].evidence:
                break
        return results


def inflation_factor(mean_square: Float[Array, "sensors"]) -> Float[Array, "sensors"]:
    """Return the factor on the error of predictions whose normalised innovations have this mean square."""
    share = ((mean_square - _ONSET) / (_FULL - _ONSET)).clip(0, 1)
    return np.sqrt(1 + share * (mean_square - 1)).clip(max=_MAX_INFLATION)


def overall_inflation(factors: Float[Array, "sensors"]) -> float:
    """Return the factor on the states' bands, from that of each sensor.

    If all errors were larger alike, the estimate would be the same. So only the bands widen, and no reading counts for
    less: a filter that heeds its readings less when it misses them falls ever further behind.
    """
    return float(np.sqrt(np.mean(factors**2))) if len(factors) else 1.0


@dataclass(frozen=True)
class InnovationMonitor:
    """Exponentially weighted moving averages of each sensor's normalised innovations.

    The process noise goes up a level when a sensor keeps to one side of its predictions, and down after a calm spell.

    Attributes:
        level: the position of the present scale in the noise policy.
        bias: the moving average of the innovations, scaled to be standard normal while the model holds.
        misfit: the moving average of their squares.
        since: the day of the last change of level, or of the last bias at the top level.
        scatter: like `misfit`, but slower, and little moved by any one reading. It sets the inflation.
    """

    level: int
    bias: Float[Array, "sensors"]
    misfit: Float[Array, "sensors"]
    since: float
    scatter: Float[Array, "sensors"] | float = 1.0

    @classmethod
    def initial(cls, sensors: int, time: float) -> Self:
        """Make a monitor that has seen no reading."""
        return cls(0, np.zeros(sensors), np.zeros(sensors), time)

    @property
    def lost(self) -> bool:
        """Whether the filter has ceased to follow a sensor."""
        return bool((self.misfit > _LOST_SIGMAS**2).any())

    @property
    def inflation(self) -> Float[Array, "sensors"]:
        """The factor on the error of each sensor's predictions."""
        return inflation_factor(np.full_like(self.bias, self.scatter))

    def update(
        self, time: float, sensors: Int[Array, "n"], sigmas: Float[Array, "n"], levels: int
    ) -> tuple[Self, Int[Array, "k"]]:
        """Return the monitor after some sensors' normalised innovations, and the sensors that are now biased."""
        bias = self.bias.copy()
        bias[sensors] = _MEMORY * bias[sensors] + np.sqrt(1 - _MEMORY**2) * sigmas
        misfit = self.misfit.copy()
        misfit[sensors] = _MEMORY * misfit[sensors] + (1 - _MEMORY) * sigmas**2
        scatter = np.full_like(bias, self.scatter)
        scatter[sensors] += (1 - _LONG_MEMORY) * (np.minimum(sigmas**2, 9 * scatter[sensors]) - scatter[sensors])
        monitor = type(self)(self.level, bias, misfit, self.since, scatter.clip(min=1e-2))
        if len(biased := np.flatnonzero(np.abs(bias) > _BIAS_SIGMAS)):
            monitor = replace(monitor, level=min(self.level + 1, levels - 1), bias=0 * bias, since=time)
        elif self.level and time > self.since + _CALM_DAYS:
            monitor = replace(monitor, level=self.level - 1, since=time)
        return monitor, biased
