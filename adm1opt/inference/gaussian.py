"""Gaussians in square-root form. No covariance is ever formed and subtracted, so none can lose its definiteness."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import lapack

from adm1opt.arguments import check_array, check_entries
from adm1opt.arrays import Array
from adm1opt.errors import InputError

_ROUNDING = 1e-6  # how far a correlation may be from a valid one
_NONE = np.zeros(0, dtype=int)


class Update(NamedTuple):
    """A Gaussian after some readings.

    Attributes:
        gain: a matrix K such that the covariance has shrunk by K·Kᵀ.
        nis, density: the readings' normalised innovation squared, and their log density.
    """

    belief: "Gaussian"
    gain: Array
    nis: float
    density: float


@dataclass(frozen=True)
class Gaussian:
    """`mean + factor @ e` for a standard normal `e`. The factor may have any number of columns."""

    mean: Array
    factor: Array

    @classmethod
    def of(cls, mean: Array, covariance: Array) -> Self:
        """Make a Gaussian from its (n,) mean and (n, n) covariance. An entry with a variance of zero is known exactly.

        Raises:
            InputError: the shapes differ, or the covariance is not symmetric and positive semidefinite.
        """
        mean = _check_mean(mean)
        covariance = check_array(covariance, "covariance")
        if len(mean) == covariance.size == 1:
            covariance = covariance.reshape(1, 1)
        if covariance.shape != (len(mean), len(mean)):
            raise InputError(
                f"covariance should have the shape {(len(mean), len(mean))}, not {covariance.shape}; "
                "for independent entries, give np.diag(variances)"
            )
        check_entries(covariance.diagonal() >= 0, covariance.diagonal(), "the covariance's diagonal", "0 or more")
        std = np.sqrt(covariance.diagonal())
        rounding = _ROUNDING * np.outer(std, std)
        check_entries(np.abs(covariance - covariance.T) <= rounding, covariance, "covariance", "symmetric")
        factor, singular = lapack.dpotrf(covariance, lower=True)
        if singular:
            factor = cls.nearest(mean, covariance).factor * (std > 0)[:, None]
            if (np.abs(factor @ factor.T - covariance) > rounding).any():
                raise InputError("covariance should be positive semidefinite, but has a negative eigenvalue")
        return cls(mean, np.ascontiguousarray(factor))

    def validate(self) -> Self:
        """Return this Gaussian as arrays of floats, or raise `InputError`. A filter makes too many to check each."""
        mean, factor = _check_mean(self.mean), check_array(self.factor, "factor")
        if factor.ndim != 2 or len(factor) != len(mean):
            raise InputError(f"factor should be a matrix with {len(mean)} rows, but has the shape {factor.shape}")
        return type(self)(mean, factor)

    @classmethod
    def nearest(cls, mean: Array, covariance: Array) -> Self:
        """As `of`, for a covariance that rounding may have left singular. Each entry keeps its own precision."""
        std = np.sqrt(covariance.diagonal().clip(min=1e-300))
        variances, axes = np.linalg.eigh((covariance / np.outer(std, std)).clip(-1, 1))
        return cls(mean, std[:, None] * axes * np.sqrt(variances.clip(min=0)))

    @classmethod
    def collapse(cls, parts: Sequence[Self], weights: Array) -> Self:
        """The Gaussian with the mean and covariance of a mixture."""
        if len(parts) == 1:
            return parts[0]
        mean = weights @ np.array([part.mean for part in parts])
        columns = (np.column_stack([part.factor, part.mean - mean]) for part in parts)
        return cls(mean, np.hstack([np.sqrt(weight) * own for weight, own in zip(weights, columns, strict=True)]))

    @property
    def covariance(self) -> Array:
        return self.factor @ self.factor.T

    @property
    def variance(self) -> Array:
        return np.einsum("ij,ij->i", self.factor, self.factor)

    def __getitem__(self, rows: Array | slice) -> Self:
        return type(self)(self.mean[rows], self.factor[rows])

    def add_noise(self, std: Array) -> Self:
        """With independent noise added to each entry, and a lower-triangular factor."""
        size = len(self.mean)
        upper = lapack.dtpqrt(0, min(size, 16), np.diag(std).T, self.factor.T)[0]
        return type(self)(self.mean, upper.T)

    def triangularise(self) -> Self:
        """The same Gaussian, with a square, lower-triangular factor."""
        return self.add_noise(np.zeros(len(self.mean)))

    def pad(self, count: int) -> Self:
        """With `count` more entries, which are exactly zero."""
        return type(self)(np.pad(self.mean, (0, count)), np.pad(self.factor, ((0, count), (0, 0))))

    def condition(self, rows: Array, values: Array, std: Array, withheld: Array = _NONE) -> Update:
        """Condition on independent noisy readings of some entries (Andrews' update).

        The entries `withheld` keep their mean and their covariance among themselves (Schmidt's update).
        """
        if not len(rows):
            return Update(self, np.zeros((len(self.mean), 0)), 0.0, 0.0)
        seen = self[rows]
        spread = seen.add_noise(std).factor
        spread = spread * np.sign(spread.diagonal())
        whitened = lower_solve(spread, np.column_stack([values - seen.mean, seen.factor]))
        innovation, gain = whitened[:, 0], self.factor @ whitened[:, 1:].T
        mean = self.mean + gain @ innovation
        factor = self.factor - gain @ lower_solve(spread + np.diag(std), seen.factor)
        if len(withheld):
            unused = np.zeros_like(gain)
            mean[withheld], unused[withheld] = self.mean[withheld], gain[withheld]
            factor = np.hstack([factor, unused])
        nis = float(innovation @ innovation)
        return Update(
            Gaussian(mean, factor), gain, nis, -nis / 2 - np.log(np.sqrt(2 * np.pi) * spread.diagonal()).sum()
        )


def _check_mean(mean: Array) -> Array:
    mean = np.atleast_1d(check_array(mean, "mean"))
    if mean.ndim != 1:
        raise InputError(f"mean should be a vector, but has the shape {mean.shape}")
    return mean


def lower_solve(lower: Array, right: Array) -> Array:
    return lapack.dtrtrs(lower.T, right, lower=0, trans=1)[0]


def sigma_points(centre: Array, factor: Array, radius: float) -> Array:
    """The centre, then a point `radius` standard deviations along each column, then their mirror images."""
    return centre + radius * np.vstack([np.zeros(len(centre)), factor.T, -factor.T])


def first_differences(images: Array, radius: float) -> Array:
    """From a function's values at `sigma_points`: its change per standard deviation along each column."""
    count = len(images) // 2
    return (images[1 : count + 1] - images[count + 1 :]).T / (2 * radius)


def second_differences(images: Array, radius: float) -> tuple[Array, Array]:
    """From the same values: the unscented mean less the centre's value, and a factor of what `slopes` leaves out.

    This is the scaled transform with β = α², whose covariance is the spread about the centre's value. So no weight in
    it is negative, at any radius, and there is no downdate that could fail.
    """
    count = len(images) // 2
    halves = (images[1 : count + 1] + images[count + 1 :]).T / 2 - images[:1].T
    return halves.sum(axis=1) / radius**2, halves / radius
