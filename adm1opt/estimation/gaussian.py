"""Gaussians in square-root form. No covariance is ever formed and subtracted, so none can lose its definiteness."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import lapack

from adm1opt.core.dae import Array


@dataclass(frozen=True)
class Gaussian:
    """`mean + factor @ e` for a standard normal `e`. The factor may have any number of columns."""

    mean: Array
    factor: Array

    @classmethod
    def of(cls, mean: Array, covariance: Array) -> Self:
        return cls(np.asarray(mean, dtype=float), np.linalg.cholesky(covariance))

    @property
    def covariance(self) -> Array:
        return self.factor @ self.factor.T

    @property
    def variance(self) -> Array:
        return np.einsum("ij,ij->i", self.factor, self.factor)

    def __getitem__(self, rows: Array | slice) -> Self:
        return type(self)(self.mean[rows], self.factor[rows])

    def widened(self, std: Array) -> Self:
        """With independent noise added to each entry, and a lower-triangular factor."""
        size = len(self.mean)
        upper = lapack.dtpqrt(0, min(size, 16), np.diag(std).T, self.factor.T)[0]
        return type(self)(self.mean, upper.T)

    def triangular(self) -> Self:
        """The same Gaussian, with a square, lower-triangular factor."""
        return self.widened(np.zeros(len(self.mean)))

    def given(self, rows: Array, values: Array, std: Array) -> tuple[Self, Array, float]:
        """Condition on independent noisy readings of some entries (Andrews' update).

        Returns:
            The new Gaussian; a matrix K such that the covariance has shrunk by K·Kᵀ; and the readings' log density.
        """
        seen = self.factor[rows]
        spread = self[rows].widened(std).factor
        spread = spread * np.sign(np.diag(spread))
        whitened = lower_solve(spread, np.column_stack([values - self.mean[rows], seen]))
        innovation, gain = whitened[:, 0], self.factor @ whitened[:, 1:].T
        factor = self.factor - gain @ lower_solve(spread + np.diag(std), seen)
        density = -0.5 * innovation @ innovation - np.log(np.sqrt(2 * np.pi) * np.diag(spread)).sum()
        return type(self)(self.mean + gain @ innovation, factor), gain, density


def lower_solve(lower: Array, right: Array) -> Array:
    return lapack.dtrtrs(lower.T, right, lower=0, trans=1)[0]


def sigma_points(centre: Array, factor: Array, radius: float) -> Array:
    """The centre, then a point `radius` standard deviations along each column, then their mirror images."""
    return centre + radius * np.vstack([np.zeros(len(centre)), factor.T, -factor.T])


def slopes(images: Array, radius: float) -> Array:
    """From a function's values at `sigma_points`: its change per standard deviation along each column."""
    count = len(images) // 2
    return (images[1 : count + 1] - images[count + 1 :]).T / (2 * radius)
