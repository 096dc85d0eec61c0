"""Where each quantity lies in the vector that a belief is about, and the arrays in which estimates are kept.

The *point* is the augmented state: the DAE's coordinates, and then the parameters. Whatever is positive enters it as a
logarithm, and so do positive outputs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple, Self

import numpy as np

from adm1opt.arrays import Array, Bool, Float
from adm1opt.dae.equations import Scalar


class Layout(NamedTuple):
    """The parts of a belief after a step, as slices.

    Attributes:
        states, parameters: the DAE's coordinates, and the model's parameters.
        errors: the logarithm of each control's true value over its reported one.
        outputs: the DAE's outputs.
        predictions: what each instrument would read. The running means of averaged readings follow them.
        point: the states and parameters.
        carried: the point and the errors. Between steps, a belief has only these and the unfinished running means.
        reported: those and the outputs, which is what an estimate keeps.
    """

    states: slice
    parameters: slice
    errors: slice
    outputs: slice
    predictions: slice
    point: slice
    carried: slice
    reported: slice

    @classmethod
    def from_sizes(cls, *sizes: int) -> Self:
        """Make the layout for so many states, parameters, controls, outputs and instruments."""
        ends = [0, *accumulate(sizes)]
        return cls(*(slice(start, end) for start, end in pairwise(ends)), *(slice(0, end) for end in ends[2:5]))


class Moments(NamedTuple):
    """A belief at one time: the mean and variance of its reported part, and the covariance of its point."""

    mean: Float[Array, "reported"]
    variance: Float[Array, "reported"]
    covariance: Float[Array, "point point"]

    def without_covariance(self) -> Self:
        """Return the moments with an empty covariance, which is most of their memory."""
        return self._replace(covariance=np.zeros((0, 0)))

    @classmethod
    def collapse(cls, parts: Sequence[Self], weights: Float[Array, "parts"]) -> Self:
        """Return the moments of a mixture."""
        if len(parts) == 1:
            return parts[0]
        means, variances, covariances = map(np.array, zip(*parts, strict=True))
        away = means - weights @ means
        points = away[:, : covariances.shape[1]]
        covariance = np.tensordot(weights, covariances, 1) + (points.T * weights) @ points
        return cls(weights @ means, weights @ (variances + away**2), covariance)


@dataclass(frozen=True)
class Trajectory:
    """A model's path over a problem's grid.

    Attributes:
        points: the point at each time of the grid.
        errors: the logarithm of each step's true controls over the reported ones.
        outputs: the outputs at the end of each step, in their own units.
    """

    points: Float[Array, "steps+1 point"]
    errors: Float[Array, "steps controls"]
    outputs: Float[Array, "steps outputs"]


@dataclass(frozen=True)
class Uncertainty:
    """The uncertainty of a `Trajectory`.

    Attributes:
        points: the covariance of each point.
        errors, outputs: standard deviations. That of a positive output is of its logarithm.
    """

    points: Float[Array, "steps+1 point point"]
    errors: Float[Array, "steps controls"]
    outputs: Float[Array, "steps outputs"]


def apply_log(values: Float[Array, "... n"], positive: Sequence[bool] | Bool[Array, "n"]) -> Float[Array, "... n"]:
    """Return the values with the logarithm in place of each that is `positive`."""
    return np.log(values, out=values.copy(), where=positive)


def undo_log(values: Float[Array, "... n"], positive: Sequence[bool] | Bool[Array, "n"]) -> Float[Array, "... n"]:
    """Return the inverse of `apply_log`."""
    return np.exp(values, out=values.copy(), where=positive)


def apply_shift(value: Float[Array, "..."], shift: Float[Array, "..."], positive: Scalar) -> Float[Array, "..."]:
    """Add a shift to values or, where they are `positive`, to their logarithms."""
    return np.where(positive, value * np.exp(shift * positive), value + shift)
