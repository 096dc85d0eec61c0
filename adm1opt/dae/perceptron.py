"""Multilayer perceptrons as plain arrays, and their fit by Levenberg–Marquardt."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve
from scipy.special import expit

from adm1opt.arrays import Array

# Under OMLT's names.
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "linear": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": expit,
    "softplus": lambda x: np.logaddexp(x, 0),
    "tanh": np.tanh,
}
_TRIES = 12


class Layer(NamedTuple):
    """`activation(x @ weights + bias)`."""

    weights: Array
    bias: Array
    activation: str = "linear"

    def __call__(self, x: Array) -> Array:
        return ACTIVATIONS[self.activation](x @ self.weights + self.bias)


@dataclass(frozen=True, eq=False)
class Perceptron:
    """Dense layers in a row. Its `flat` weights are each layer's, row by row, and then that layer's bias."""

    layers: tuple[Layer, ...]

    @classmethod
    def draw(cls, sizes: Sequence[int], rng: np.random.Generator) -> Self:
        """With tanh units between the first and the last of the `sizes`."""
        layers = [Layer(rng.normal(0, a**-0.5, (a, b)), rng.normal(0, 0.5, b), "tanh") for a, b in pairwise(sizes)]
        return cls((*layers[:-1], Layer(0.1 * layers[-1].weights, 0.1 * layers[-1].bias)))

    def __call__(self, x: Array) -> Array:
        for layer in self.layers:
            x = layer(x)
        return x

    @property
    def flat(self) -> Array:
        return np.concatenate([own.ravel() for layer in self.layers for own in layer[:2]])

    def with_flat(self, flat: Array) -> Self:
        ends = np.cumsum([layer.weights.size + layer.bias.size for layer in self.layers])
        tables = (own.reshape(-1, len(old.bias)) for own, old in zip(np.split(flat, ends), self.layers, strict=False))
        return type(self)(tuple(Layer(t[:-1], t[-1], old[2]) for t, old in zip(tables, self.layers, strict=True)))

    def gradients(self, x: Array, seeds: Array, precision: type = np.float64) -> Array:
        """(rows, flat): of each row's outputs times its `seeds`, summed. For a network that was `drawn`."""
        inputs = [x]
        for layer in self.layers[:-1]:
            inputs.append(layer(inputs[-1]))
        found: Array = np.empty((len(x), end := len(self.flat)), precision)
        for layer, entering in zip(self.layers[::-1], inputs[::-1], strict=True):
            padded: Array = np.column_stack([entering, np.ones(len(x))]).astype(precision)
            place = found[:, (end := end - (size := padded.shape[1] * seeds.shape[1])) : end + size]
            np.multiply(padded[:, :, None], seeds.astype(precision)[:, None], out=place.reshape(*padded.shape, -1))
            seeds = (seeds @ layer.weights.T) * (1 - entering**2)
        return found


def marquardt_step(
    weights: Array, residuals: Array, jacobian: Array, cost: Callable[[Array], float], damping: float
) -> tuple[Array, float]:
    """Weights of a lower `cost`, which is a sum of squares, and the next damping. Failing that, the same weights."""
    curvature, slope, before = (jacobian.T @ jacobian).astype(float), residuals @ jacobian, cost(weights)
    size = np.trace(curvature) / len(weights)
    for _ in range(_TRIES):
        try:
            factor = cho_factor(curvature + damping * size * np.eye(len(weights)), check_finite=False)
        except LinAlgError:
            damping *= 4
            continue
        if cost(stepped := weights - cho_solve(factor, slope, check_finite=False)) < before:
            return stepped, max(damping / 2, 1e-14)
        damping *= 4
    return weights, min(damping, 1e6)
