"""Learned terms: functions with weights, in the same plain arithmetic as the equations that they enter."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from typing import Any, ClassVar, Literal, Self

import numpy as np

from adm1opt.arrays import Array, Float
from adm1opt.dae.equations import NUMPY, Dae, Equations, Ops, Scalar, Values
from adm1opt.dae.perceptron import Perceptron, count_weights, vectorise_ops
from adm1opt.errors import InputError

MAX_WEIGHTS = 500  # Each weight enters the equations at every collocation point.


@dataclass(frozen=True)
class Term(ABC):
    """The base of everything that can be learned in a model.

    A subclass is a frozen dataclass of numbers and names, so that a plant file can hold it. It needs `value`, and also
    `begun` if it draws its own first weights.

    Attributes:
        inputs: the names of the quantities that it depends on.
        weights: the numbers that training changes. A term without any has not been trained.
        ranges: the (low, high) of each input in the first training, in the input's unit.
        decay: the precision of each weight's normal prior about zero. It belongs to the class.

    Raises:
        InputError: if a weight is not finite, or the ranges do not match the inputs.
    """

    kinds: ClassVar[dict[str, type["Term"]]] = {}  # Every subclass, by its `kind` in a plant file.
    decay: ClassVar[float] = 0.0

    inputs: tuple[str, ...] = ()
    weights: tuple[float, ...] = ()
    ranges: tuple[tuple[float, float], ...] = ()

    def __init_subclass__(cls) -> None:
        Term.kinds[cls.__name__.lower()] = cls

    def __post_init__(self) -> None:
        inputs = (self.inputs,) if isinstance(self.inputs, str) else tuple(self.inputs)
        vars(self).update({name: _freeze(value) for name, value in vars(self).items()}, inputs=inputs)
        if not np.isfinite(np.array(self.weights, dtype=float)).all() or len(self.ranges) not in (0, len(inputs)):
            raise InputError("a term's weights should be finite, and it should have a range for each input")

    @abstractmethod
    def value(self, x: Sequence[Scalar], weights: Sequence[Scalar], ops: Ops) -> Scalar:
        """Compute the term in plain arithmetic.

        Args:
            x: the inputs in their order, in their own units.
            weights: the weights to use in place of the term's own. In training they are symbols.
            ops: the functions of the back end that the inputs and weights belong to.

        Returns:
            The term's value.
        """

    def begun(self, y: Float[Array, "rows"], rng: np.random.Generator) -> Self:
        """Draw the weights that training starts from. The term has its `ranges` by then.

        Args:
            y: rough values of what the term is to give.
            rng: the source of random numbers.

        Returns:
            A copy with those weights.

        Raises:
            InputError: unless a subclass says how to draw them.
        """
        raise InputError(f"a {type(self).__name__} needs weights to start from")

    def __call__(self, values: Any, ops: Ops = NUMPY) -> Scalar:
        """Evaluate the trained term.

        Args:
            values: the inputs by name, such as a table's columns, in their own units.
            ops: the functions of the back end that they belong to.

        Returns:
            The term's value, in the shape of the inputs.

        Raises:
            InputError: if the term has no weights.
        """
        if not self.weights:
            raise InputError("this term has not been trained")
        return self.value([values[name] for name in self.inputs], self.weights, ops)

    def with_ranges(self, x: Float[Array, "rows inputs"]) -> Self:
        """Return a copy whose `ranges` are those of the rows `x`."""
        return replace(self, ranges=tuple(zip(x.min(axis=0).tolist(), x.max(axis=0).tolist(), strict=True)))

    def with_weights(self, weights: Sequence[float] | Float[Array, "weights"], x: Float[Array, "rows inputs"]) -> Self:
        """Return a copy with weights that were trained on the rows `x`. It keeps any ranges that it has."""
        return replace(self if self.ranges else self.with_ranges(x), weights=tuple(map(float, weights)))


def _freeze(item: Any) -> Any:
    """Turn nested lists and arrays into tuples, so that a term can be hashed."""
    return tuple(map(_freeze, item)) if isinstance(item, list | tuple | np.ndarray) else item


@dataclass(frozen=True)
class Network(Term):
    """A tanh perceptron as a term. Its inputs are scaled by their ranges, and each weight has a standard normal prior.

    Attributes:
        inputs, weights, ranges: as for every `Term`.
        hidden: the widths of the hidden layers.
        positive: whether it learns the logarithm of its value.
        logarithmic: whether it takes the logarithms of its inputs, which suits levels that act by powers.
        offset, factor: the value, or its logarithm, is `offset + factor × output`. The first training sets both.

    Raises:
        InputError: if it has no input or over 500 weights, if the weights do not fit the layers, or if a logarithmic
            input reaches 0.

    Example:
        >>> ao.Network(["propionate", "pH"], hidden=(3,)).inputs
        ('propionate', 'pH')
    """

    decay: ClassVar[float] = 1.0  # At a tenth of this, a log's noise bends the term enough to spoil forecasts.

    hidden: tuple[int, ...] = (6,)
    positive: bool = False
    logarithmic: bool = False
    offset: float = 0.0
    factor: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        count = count_weights(self.hidden, len(self.inputs), 1, MAX_WEIGHTS)
        if not self.inputs or (self.weights and not (self.ranges and len(self.weights) == count)):
            raise InputError(f"a network needs inputs and, once trained, their ranges and {count} weights")
        for name, (low, _) in zip(self.inputs, self.ranges, strict=False):
            if self.logarithmic and not low > 0:
                raise InputError(f"a logarithmic network needs inputs above 0, and {name} reaches {low:g}")

    def value(self, x: Sequence[Scalar], weights: Sequence[Scalar], ops: Ops) -> Scalar:
        ranges = self.ranges
        if self.logarithmic:
            x = list(map(ops.log, x))
            ranges = np.log(ranges).tolist()
        scaled = ((u - (a + b) / 2) * (2 / (b - a) if b > a else 0) for u, (a, b) in zip(x, ranges, strict=True))
        perceptron = Perceptron.from_vector((len(x), *self.hidden, 1), np.fromiter(weights, object))
        y = self.offset + self.factor * perceptron(np.fromiter(scaled, object), vectorise_ops(ops))[0]
        return ops.exp(y) if self.positive else y

    def begun(self, y: Float[Array, "rows"], rng: np.random.Generator) -> Self:
        y = np.log(y) if self.positive else y
        sizes = pairwise((len(self.inputs), *self.hidden, 1))
        # The last layer's weights are small, so that the network starts near the mean.
        weights = np.concatenate([rng.normal(0, 1 / (a if b > 1 else 10 * a) ** 0.5, (a + 1) * b) for a, b in sizes])
        spread = max(y.std(), 0.1 if self.positive else 0.1 * abs(y.mean())) or 1.0
        return replace(self, weights=tuple(weights.tolist()), offset=float(y.mean()), factor=float(spread))


Shape = Literal["root", "linear", "square", "saturation", "inhibition"]
# For each shape, its value at x with the constant K, and how it is printed.
SHAPES: dict[Shape, tuple[Callable[[Scalar, Scalar], Scalar], str]] = {
    "root": (lambda x, K: x**0.5, "√{x}"),
    "linear": (lambda x, K: x, "{x}"),
    "square": (lambda x, K: x * x, "{x}²"),
    "saturation": (lambda x, K: x / (K + x), "{x}/({K} + {x})"),
    "inhibition": (lambda x, K: K / (K + x), "{K}/({K} + {x})"),
}
WITH_CONSTANT: tuple[Shape, ...] = ("saturation", "inhibition")
Factor = tuple[Shape, str, Scalar]  # A shape, its input, and its constant K or else 0.


@dataclass(frozen=True)
class Formula(Term):
    """A sum of products of simple shapes, such as Monod's saturation. It prints as a formula.

    Attributes:
        inputs, ranges: as for every `Term`.
        weights: for each product its coefficient, and then the logarithm of the constant of each of its shapes that has
            one. Those are "saturation" and "inhibition".
        products: for each product its (shape, input) pairs. The other shapes are "root", "linear" and "square". An
            empty product is a constant.

    Raises:
        InputError: if a shape or an input is unknown, or the weights do not fit the products.

    Example:
        >>> print(ao.Formula(["S"], [0.2, np.log(1.5)], products=[[("saturation", "S")]]))
        0.2 · S/(1.5 + S)
    """

    products: tuple[tuple[tuple[Shape, str], ...], ...] = ((),)

    def __post_init__(self) -> None:
        super().__post_init__()
        pairs = [pair for product in self.products for pair in product]
        if not all(len(pair) == 2 and pair[0] in SHAPES and pair[1] in self.inputs for pair in pairs):
            raise InputError(f"each part of a formula should be one of {', '.join(SHAPES)}, and one of its inputs")
        count = len(self.products) + sum(shape in WITH_CONSTANT for shape, _ in pairs)
        if len(self.weights) != count:
            raise InputError(f"this formula needs {count} weights")

    @classmethod
    def constant(cls, guess: float) -> Self:
        """Make a term that is an unknown parameter.

        Args:
            guess: the value that training starts from.

        Returns:
            A formula without inputs. Its one weight is the parameter.
        """
        return cls(weights=(guess,))

    def value(self, x: Sequence[Scalar], weights: Sequence[Scalar], ops: Ops) -> Scalar:
        inputs = dict(zip(self.inputs, x, strict=True))
        return sum(
            math.prod((SHAPES[shape][0](inputs[name], K) for shape, name, K in factors), start=coefficient)
            for coefficient, factors in self._unpack(weights, ops)
        )

    def __str__(self) -> str:
        digits = ".3g" if len(self.products) == 1 else ".6g"  # In a sum, the leading digits may cancel.
        products = []
        for coefficient, factors in self._unpack(self.weights, NUMPY):
            shapes = [SHAPES[shape][1].format(x=name, K=format(K, digits)) for shape, name, K in factors]
            products.append(" · ".join([format(coefficient, digits), *shapes]))
        return " + ".join(products).replace("+ -", "− ")

    def _unpack(self, weights: Sequence[Scalar], ops: Ops) -> list[tuple[Scalar, list[Factor]]]:
        """Return each product's coefficient and factors."""
        rest = iter(weights)
        return [
            (next(rest), [(shape, name, ops.exp(next(rest)) if shape in WITH_CONSTANT else 0) for shape, name in pairs])
            for pairs in self.products
        ]


def evaluate_terms(
    dae: Dae, terms: Mapping[str, Term], v: Values, ops: Ops, weights: Mapping[str, Sequence[Scalar]] | None = None
) -> Values:
    """Return the terms that give some of a DAE's inputs, by default with their own weights.

    A term may take the other quantities in `v`, and any output of the DAE that depends on no term.
    """
    if any(name not in v for term in terms.values() for name in term.inputs):
        v = {**dae.equations({**v, **dict.fromkeys(terms, 1.0)}, replace(ops, share=NUMPY.share)).outputs, **v}
    return {
        name: term.value([v[key] for key in term.inputs], weights[name] if weights else term.weights, ops)
        for name, term in terms.items()
    }


@cache
def with_factors(form: Dae, factors: tuple[tuple[str, Term], ...]) -> Dae:
    """Return a DAE whose inputs `f_PROCESS` are given by trained terms, held at 0 or above, and are also outputs."""
    terms = {f"f_{process}": term for process, term in factors}

    def equations(v: Values, ops: Ops) -> Equations:
        learned = {name: ops.share(name, ops.ramp(x)) for name, x in evaluate_terms(form, terms, v, ops).items()}
        rates, residuals, outputs = form.equations({**v, **learned}, ops)
        return Equations(rates, residuals, {**outputs, **learned})

    return replace(form, equations=equations, inputs=tuple(name for name in form.inputs if name not in terms))
