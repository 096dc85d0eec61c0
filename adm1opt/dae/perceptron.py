"""The multilayer perceptron. Its one forward pass serves NumPy, torch, CasADi, Pyomo and ONNX."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from adm1opt.arrays import Array, Float
from adm1opt.dae.equations import NUMPY, Ops, Scalar
from adm1opt.errors import InputError


def _softplus(x: Scalar, ops: Ops) -> Scalar:
    shift = ops.ramp(x)  # It cancels, and only keeps the exponentials from overflowing.
    return shift + ops.log(ops.exp(-shift) + ops.exp(x - shift))


# The keys are OMLT's names.
ACTIVATIONS: dict[str, Callable[[Scalar, Ops], Scalar]] = {
    "linear": lambda x, ops: x,
    "relu": lambda x, ops: ops.ramp(x),
    "sigmoid": lambda x, ops: (1 + ops.tanh(x / 2)) / 2,
    "softplus": _softplus,
    "tanh": lambda x, ops: ops.tanh(x),
}


class Layer(NamedTuple):
    """A dense layer: `activation(x @ weights + bias)`."""

    weights: Float[Array, "inputs units"]
    bias: Float[Array, "units"]
    activation: str = "linear"

    def __call__(self, x: Scalar, ops: Ops = NUMPY) -> Scalar:
        """Return the units' values for rows of inputs, in the back end of `ops`."""
        return ACTIVATIONS[self.activation](x @ self.weights + self.bias, ops)


@dataclass(frozen=True, eq=False)
class Perceptron:
    """A sequence of dense layers.

    As one vector, its weights go layer by layer and unit by unit, with each unit's bias first. Plant files store a
    `Network`'s weights in that order.
    """

    layers: tuple[Layer, ...]

    @classmethod
    def from_vector(cls, sizes: Sequence[int], weights: Float[Array, "weights"]) -> Self:
        """Make a perceptron with tanh units between its inputs and its linear outputs. `sizes` counts all three."""
        layers = []
        for inputs, units in pairwise(sizes):
            table = weights[: units * (1 + inputs)].reshape(units, -1)
            weights = weights[table.size :]
            layers.append(Layer(table[:, 1:].T, table[:, 0], "tanh" if len(weights) else "linear"))
        return cls(tuple(layers))

    def __call__(self, x: Scalar, ops: Ops = NUMPY) -> Scalar:
        """Return the outputs for rows of inputs, in the back end of `ops`."""
        for layer in self.layers:
            x = layer(x, ops)
        return x

    def backpropagate(
        self, x: Float[Array, "rows inputs"], slopes: Float[Array, "rows outputs"]
    ) -> Float[Array, "rows weights"]:
        """Return the gradient of each row's `outputs @ slopes` by the weights that `from_vector` was given.

        It is in float32, which is accurate enough for a step of training and makes that faster.
        """
        values = [x]
        for layer in self.layers[:-1]:
            values.append(layer(values[-1]))
        end = sum(layer.weights.size + layer.bias.size for layer in self.layers)
        gradient = np.empty((len(x), end), np.float32)
        for layer, inputs in zip(self.layers[::-1], values[::-1], strict=True):
            start = end - layer.weights.size - layer.bias.size
            padded = np.column_stack([np.ones(len(x)), inputs]).astype(np.float32)
            block = gradient[:, start:end].reshape(*slopes.shape, -1)
            np.multiply(slopes.astype(np.float32)[:, :, None], padded[:, None], out=block)
            slopes = (slopes @ layer.weights.T) * (1 - inputs**2)
            end = start
        return gradient


def count_weights(hidden: Sequence[int], inputs: int, outputs: int, limit: int) -> int:
    """Return a perceptron's number of weights. Raise `InputError` if `hidden` holds no widths, or exceeds `limit`."""
    if not (isinstance(hidden, list | tuple) and all(isinstance(width, int) and width > 0 for width in hidden)):
        raise InputError(f"hidden should be the widths of the hidden layers, such as (8, 8), not {hidden!r:.60}")
    count = sum((a + 1) * b for a, b in pairwise([inputs, *hidden, outputs]))
    if count > limit:
        raise InputError(f"hidden layers of {hidden} have {count:,} weights, and the limit is {limit:,}")
    return count


def vectorise_ops(ops: Ops) -> Ops:
    """Return the functions of a back end of scalars, such as Pyomo, for NumPy arrays of those scalars."""
    return Ops(*(np.frompyfunc(function, 1, 1) for function in (ops.exp, ops.log, ops.ramp, ops.tanh)))
