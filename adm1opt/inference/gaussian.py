"""Gaussians in square-root form, and mixtures of them.

No covariance is ever formed and then subtracted from, so none can lose its definiteness.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import lapack

from adm1opt.arguments import check_array, check_entries
from adm1opt.arrays import Array, Float, Int
from adm1opt.errors import InputError, SolverError

_ROUNDING = 1e-6  # How far a correlation may be from a valid one.
_NO_ROWS = np.zeros(0, dtype=int)


class Update(NamedTuple):
    """The result of conditioning a Gaussian on some readings.

    Attributes:
        belief: the conditioned Gaussian.
        gain: a matrix K such that the covariance has shrunk by K·Kᵀ.
        root: a lower-triangular factor of the readings' predicted covariance.
        innovation: their differences from their predictions, whitened by that factor.
    """

    belief: "Gaussian"
    gain: Float[Array, "n readings"]
    root: Float[Array, "readings readings"]
    innovation: Float[Array, "readings"]

    @property
    def nis(self) -> float:
        """The readings' normalised innovation squared."""
        return float(self.innovation @ self.innovation)

    @property
    def density(self) -> float:
        """The logarithm of the readings' density."""
        return -self.nis / 2 - float(np.log(np.sqrt(2 * np.pi) * self.root.diagonal()).sum())


@dataclass(frozen=True)
class Gaussian:
    """The distribution of `mean + factor @ e`, for a standard normal vector `e`.

    Attributes:
        mean: the mean. In a prior, a positive quantity enters as its logarithm.
        factor: a square root of the covariance, with any number of columns.

    Example:
        >>> ao.Gaussian.of([1.0, 2.0], np.diag([4.0, 9.0])).variance
        array([4., 9.])
    """

    mean: Float[Array, "n"]
    factor: Float[Array, "n columns"]

    @classmethod
    def of(cls, mean: Float[Array, "n"], covariance: Float[Array, "n n"]) -> Self:
        """Make a Gaussian from its mean and covariance.

        Args:
            mean: a vector, in any units.
            covariance: a matrix, in the products of those units. An entry with a variance of zero is known exactly.

        Returns:
            The Gaussian.

        Raises:
            InputError: if the shapes differ, or the covariance is not symmetric and positive semidefinite.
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

    @classmethod
    def nearest(cls, mean: Float[Array, "n"], covariance: Float[Array, "n n"]) -> Self:
        """Make a Gaussian from a covariance that rounding may have left indefinite. Each entry keeps its precision."""
        std = np.sqrt(covariance.diagonal().clip(min=1e-300))
        variances, axes = np.linalg.eigh((covariance / np.outer(std, std)).clip(-1, 1))
        return cls(mean, std[:, None] * axes * np.sqrt(variances.clip(min=0)))

    @classmethod
    def collapse(cls, parts: Sequence[Self], weights: Float[Array, "parts"]) -> Self:
        """Return the Gaussian that has the mean and covariance of a mixture."""
        if len(parts) == 1:
            return parts[0]
        mean = weights @ np.array([part.mean for part in parts])
        factors = (np.column_stack([part.factor, part.mean - mean]) for part in parts)
        return cls(mean, np.hstack([np.sqrt(weight) * factor for weight, factor in zip(weights, factors, strict=True)]))

    def validate(self) -> Self:
        """Return this Gaussian as arrays of floats, or raise `InputError`. A filter makes too many to check each."""
        mean = _check_mean(self.mean)
        factor = check_array(self.factor, "factor")
        if factor.ndim != 2 or len(factor) != len(mean):
            raise InputError(f"factor should be a matrix with {len(mean)} rows, but has the shape {factor.shape}")
        return type(self)(mean, factor)

    @property
    def covariance(self) -> Float[Array, "n n"]:
        """The covariance matrix."""
        return self.factor @ self.factor.T

    @property
    def variance(self) -> Float[Array, "n"]:
        """The variance of each entry."""
        return np.einsum("ij,ij->i", self.factor, self.factor)

    def __getitem__(self, rows: Int[Array, "k"] | slice) -> Self:
        return type(self)(self.mean[rows], self.factor[rows])

    def add_noise(self, std: Float[Array, "n"]) -> Self:
        """Return this Gaussian with independent noise added to each entry. Its factor is lower triangular."""
        upper = lapack.dtpqrt(0, min(len(self.mean), 16), np.diag(std).T, self.factor.T)[0]
        return type(self)(self.mean, upper.T)

    def triangularise(self) -> Self:
        """Return the same Gaussian with a square, lower-triangular factor."""
        return self.add_noise(np.zeros(len(self.mean)))

    def pad(self, count: int) -> Self:
        """Return this Gaussian with `count` more entries, which are exactly zero."""
        return type(self)(np.pad(self.mean, (0, count)), np.pad(self.factor, ((0, count), (0, 0))))

    def condition(
        self, rows: Int[Array, "k"], values: Float[Array, "k"], std: Float[Array, "k"], held: Int[Array, "h"] = _NO_ROWS
    ) -> Update:
        """Condition on independent, noisy readings of some entries.

        This is the update of Andrews (1968, A square root formulation of the Kalman covariance equations, AIAA J. 6).

        Args:
            rows: the entries that were read.
            values, std: the readings and their standard deviations, in the entries' units.
            held: entries that keep their mean and their covariance among themselves, as in the Schmidt–Kalman filter.
        """
        if not len(rows):
            return Update(self, np.zeros((len(self.mean), 0)), np.zeros((0, 0)), np.zeros(0))
        seen = self[rows]
        root = seen.add_noise(std).factor
        root = root * np.sign(root.diagonal())
        whitened = lower_solve(root, np.column_stack([values - seen.mean, seen.factor]))
        innovation = whitened[:, 0]
        gain = self.factor @ whitened[:, 1:].T
        mean = self.mean + gain @ innovation
        factor = self.factor - gain @ lower_solve(root + np.diag(std), seen.factor)
        if len(held):
            unused = np.zeros_like(gain)
            unused[held] = gain[held]
            mean[held] = self.mean[held]
            factor = np.hstack([factor, unused])
        return Update(Gaussian(mean, factor), gain, root, innovation)


def _check_mean(mean: Float[Array, "n"]) -> Float[Array, "n"]:
    mean = np.atleast_1d(check_array(mean, "mean"))
    if mean.ndim != 1:
        raise InputError(f"mean should be a vector, but has the shape {mean.shape}")
    return mean


def lower_solve(
    lower: Float[Array, "n n"], right: Float[Array, "n ..."], transposed: bool = False
) -> Float[Array, "n ..."]:
    """Solve a linear system with a lower-triangular matrix or its transpose. Raise `SolverError` if it is singular."""
    if not right.size:
        return np.zeros(right.shape)
    solution, info = lapack.dtrtrs(lower.T, right, lower=0, trans=not transposed)
    if info > 0:
        raise SolverError(f"a covariance is singular: its entry {info - 1} has no uncertainty left")
    return solution


@dataclass(frozen=True)
class PriorComponent:
    """One Gaussian of a prior that has several.

    Attributes:
        prior: the belief about the model's point.
        label: its name.
        log_weight: the logarithm of its weight. See `Initialiser` for what the weights should add up to.
        noise_scale: a factor on the model's process noise, for all entries or for each.
        unread: the belief before any reading, if some have shaped the `prior`.
    """

    prior: Gaussian
    label: str = ""
    log_weight: float = 0.0
    noise_scale: Float[Array, "point"] | float = 1.0
    unread: Gaussian | None = None


class GaussianMixture(NamedTuple):
    """A prior with several components, the most probable first. They were found from the readings up to day `until`."""

    components: Sequence[PriorComponent]
    until: float = -np.inf

    @property
    def best(self) -> PriorComponent:
        """The most probable component."""
        return self.components[0]
