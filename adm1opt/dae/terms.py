"""Learned terms: functions with weights, in the same plain arithmetic as the equations that they enter."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from typing import Any, ClassVar, Literal, Self

import numpy as np

from adm1opt.arrays import Array
from adm1opt.dae.equations import NUMPY, Dae, Equations, Ops, Scalar, Values
from adm1opt.errors import InputError

MOST_WEIGHTS = 500  # each enters every collocation point


@dataclass(frozen=True)
class Term(ABC):
    """What a learner must be. A subclass is a frozen dataclass of numbers and names, so a plant file can hold it.

    Attributes:
        inputs: the names of the quantities that it depends on.
        weights: what training changes. A term without any has yet to be `begun`.
        ranges: (low, high) of each input in training.
    """

    kinds: ClassVar[dict[str, type["Term"]]] = {}
    decay: ClassVar[float] = 0.0  # the precision of a prior about zero on each weight

    inputs: tuple[str, ...] = ()
    weights: tuple[float, ...] = ()
    ranges: tuple[tuple[float, float], ...] = ()

    def __init_subclass__(cls) -> None:
        Term.kinds[cls.__name__.lower()] = cls

    def __post_init__(self) -> None:
        inputs = (self.inputs,) if isinstance(self.inputs, str) else self.inputs
        vars(self).update({name: _frozen(own) for name, own in vars(self).items()}, inputs=tuple(inputs))
        if not np.isfinite(np.array(self.weights, dtype=float)).all() or len(self.ranges) not in (0, len(inputs)):
            raise InputError("a term's weights should be finite, and it should have a range for each input")

    @abstractmethod
    def value(self, x: Sequence[Scalar], weights: Sequence[Scalar], ops: Ops) -> Scalar:
        """At the inputs `x`, with these weights in place of its own."""

    def begun(self, y: Array, rng: np.random.Generator) -> Self:
        """With first weights, for targets like `y` within its `ranges`."""
        raise InputError(f"a {type(self).__name__} needs weights to start from")

    def __call__(self, values: Any, ops: Ops = NUMPY) -> Scalar:
        """At inputs by name, such as a table's columns."""
        if not self.weights:
            raise InputError("this term has not been trained")
        return self.value([values[name] for name in self.inputs], self.weights, ops)

    def within(self, x: Array) -> Self:
        """With the ranges of (rows, inputs)."""
        return replace(self, ranges=tuple(zip(x.min(axis=0).tolist(), x.max(axis=0).tolist(), strict=True)))

    def trained(self, weights: Sequence[float] | Array, x: Array) -> Self:
        """With other weights, which were found at the inputs `x`."""
        return replace(self if self.ranges else self.within(x), weights=tuple(map(float, weights)))


def _frozen(item: Any) -> Any:
    return tuple(map(_frozen, item)) if isinstance(item, list | tuple | np.ndarray) else item


@dataclass(frozen=True)
class Network(Term):
    """A tanh network of inputs scaled by their ranges. It gives `offset + factor × net`.

    Attributes:
        positive: whether it gives e to that power.
        logarithmic: whether it takes its inputs' logarithms, which suits levels that act by powers.
    """

    decay: ClassVar[float] = 1.0  # at a tenth of this, a log's noise bends the term enough to spoil forecasts

    hidden: tuple[int, ...] = (6,)
    positive: bool = False
    logarithmic: bool = False
    offset: float = 0.0
    factor: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        count = count_weights(self.hidden, len(self.inputs), 1, MOST_WEIGHTS)
        if not self.inputs or (self.weights and not (self.ranges and len(self.weights) == count)):
            raise InputError(f"a network needs inputs and, once trained, their ranges and {count} weights")
        for name, (low, _) in zip(self.inputs, self.ranges, strict=False) if self.logarithmic else ():
            if not low > 0:
                raise InputError(f"a logarithmic network needs inputs above 0, and {name} reaches {low:g}")

    def value(self, x: Sequence[Scalar], weights: Sequence[Scalar], ops: Ops) -> Scalar:
        left, ranges = iter(weights), np.log(self.ranges).tolist() if self.logarithmic else self.ranges
        x = [ops.log(own) for own in x] if self.logarithmic else x
        x = [(own - (a + b) / 2) * (2 / (b - a) if b > a else 0) for own, (a, b) in zip(x, ranges, strict=True)]
        for depth, width in enumerate((*self.hidden, 1)):
            x = [sum((next(left) * own for own in x), next(left)) for _ in range(width)]
            x = [ops.tanh(own) for own in x] if depth < len(self.hidden) else x
        y = self.offset + self.factor * x[0]
        return ops.exp(y) if self.positive else y

    def begun(self, y: Array, rng: np.random.Generator) -> Self:
        y = np.log(y) if self.positive else y
        sizes = pairwise((len(self.inputs), *self.hidden, 1))
        weights = np.concatenate([rng.normal(0, 1 / (a if b > 1 else 10 * a) ** 0.5, (a + 1) * b) for a, b in sizes])
        spread = max(y.std(), 0.1 if self.positive else 0.1 * abs(y.mean())) or 1.0
        return replace(self, weights=tuple(weights.tolist()), offset=float(y.mean()), factor=float(spread))


def count_weights(hidden: Sequence[int], inputs: int, outputs: int, most: int) -> int:
    """Of a perceptron. It refuses widths that are none, or give more than `most`."""
    if not (isinstance(hidden, list | tuple) and all(isinstance(own, int) and own > 0 for own in hidden)):
        raise InputError(f"hidden should be the widths of the hidden layers, such as (8, 8), not {hidden!r:.60}")
    if (count := sum((a + 1) * b for a, b in pairwise([inputs, *hidden, outputs]))) > most:
        raise InputError(f"hidden layers of {hidden} have {count:,} weights, and the limit is {most:,}")
    return count


Shape = Literal["root", "linear", "square", "saturation", "inhibition"]
# shape: (its value at x with the constant K, how it is written)
SHAPES: dict[Shape, tuple[Any, str]] = {
    "root": (lambda x, K: x**0.5, "√{x}"),
    "linear": (lambda x, K: x, "{x}"),
    "square": (lambda x, K: x * x, "{x}²"),
    "saturation": (lambda x, K: x / (K + x), "{x}/({K} + {x})"),
    "inhibition": (lambda x, K: K / (K + x), "{K}/({K} + {x})"),
}
WITH_CONSTANT = ("saturation", "inhibition")


@dataclass(frozen=True)
class Formula(Term):
    """A sum of `products`, each of (shape, input) pairs. One empty product is an unknown constant.

    Its weights are each product's coefficient, followed by the logarithm of the constant of each shape that has one.
    """

    products: tuple[tuple[tuple[Shape, str], ...], ...] = ((),)

    def __post_init__(self) -> None:
        super().__post_init__()
        pairs = [pair for product in self.products for pair in product]
        if not all(len(pair) == 2 and pair[0] in SHAPES and pair[1] in self.inputs for pair in pairs):
            raise InputError(f"each part of a formula should be one of {', '.join(SHAPES)}, and one of its inputs")
        if len(self.weights) != (count := len(self.products) + sum(shape in WITH_CONSTANT for shape, _ in pairs)):
            raise InputError(f"this formula needs {count} weights")

    @classmethod
    def constant(cls, guess: float) -> Self:
        return cls(weights=(guess,))

    def value(self, x: Sequence[Scalar], weights: Sequence[Scalar], ops: Ops) -> Scalar:
        named = dict(zip(self.inputs, x, strict=True))
        parts = self._parts(weights, ops)
        return sum(math.prod((SHAPES[shape][0](named[n], K) for shape, n, K in own), start=c) for c, own in parts)

    def __str__(self) -> str:
        parts = self._parts(self.weights, NUMPY)
        digits = ".3g" if len(parts) == 1 else ".6g"  # in a sum, the leading ones may cancel
        words = (
            [f"{c:{digits}}", *(SHAPES[shape][1].format(x=n, K=f"{K:{digits}}") for shape, n, K in own)]
            for c, own in parts
        )
        return " + ".join(map(" · ".join, words)).replace("+ -", "− ")

    def _parts(self, weights: Sequence[Scalar], ops: Ops) -> list[tuple[Scalar, list[tuple[Shape, str, Scalar]]]]:
        left = iter(weights)
        return [
            (next(left), [(shape, name, ops.exp(next(left)) if shape in WITH_CONSTANT else 0) for shape, name in own])
            for own in self.products
        ]


def evaluate_terms(
    dae: Dae, terms: Mapping[str, Term], weights: Mapping[str, Sequence[Scalar]], v: Values, ops: Ops
) -> Values:
    """Terms that give some of a DAE's inputs. They may depend on those of its outputs that do not depend on them."""
    known = v
    if any(name not in v for term in terms.values() for name in term.inputs):
        unshared = replace(ops, share=NUMPY.share)
        known = {**dae.equations({**v, **dict.fromkeys(terms, 1.0)}, unshared).outputs, **v}
    return {name: term.value([known[own] for own in term.inputs], weights[name], ops) for name, term in terms.items()}


@cache
def with_factors(form: Dae, factors: tuple[tuple[str, Term], ...]) -> Dae:
    """With the inputs `f_PROCESS` given by trained terms, and shown among the outputs."""
    terms = {f"f_{process}": term for process, term in factors}
    weights = {name: term.weights for name, term in terms.items()}

    def equations(v: Values, ops: Ops) -> Equations:
        own = {name: ops.share(name, ops.ramp(x)) for name, x in evaluate_terms(form, terms, weights, v, ops).items()}
        rates, residuals, outputs = form.equations({**v, **own}, ops)
        return Equations(rates, residuals, {**outputs, **own})

    return replace(form, equations=equations, inputs=tuple(name for name in form.inputs if name not in terms))
