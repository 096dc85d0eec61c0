"""How equations are stated, so that one text serves NumPy, torch, Pyomo and CasADi."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from adm1opt.arguments import check_distinct, check_function, check_mapping, check_number
from adm1opt.errors import InputError, check_names

Scalar = Any  # A float, or a back end's array, tensor or symbol.
Values = Mapping[str, Scalar]


@dataclass(frozen=True)
class Ops:
    """The functions that equations may use besides arithmetic. Each must also take a plain float.

    Attributes:
        ramp: max(0, x), which a back end may round off.
        share: names a term that several equations use, for back ends that would otherwise copy it.
    """

    exp: Callable[[Scalar], Scalar]
    log: Callable[[Scalar], Scalar]
    ramp: Callable[[Scalar], Scalar]
    tanh: Callable[[Scalar], Scalar]
    share: Callable[[str, Scalar], Scalar] = lambda name, value: value


NUMPY = Ops(exp=np.exp, log=np.log, ramp=lambda x: np.maximum(x, 0.0), tanh=np.tanh)


def round_ramp(x: Scalar, width: float) -> Scalar:
    """Return max(0, x), rounded off over a `width`, in plain arithmetic."""
    return (x + (x**2 + width**2) ** 0.5) / 2


class Equations(NamedTuple):
    """The value of a DAE's equations at one instant.

    Attributes:
        rates: each state's time derivative, in its unit per day.
        residuals: for each algebraic variable, an expression that must be zero.
        outputs: the quantities that instruments read and that results show, by name.
    """

    rates: Values
    residuals: Values = MappingProxyType({})
    outputs: Values = MappingProxyType({})


@dataclass(frozen=True, eq=False)
class Dae:
    """A semi-explicit differential-algebraic system of index 1, with time in days.

    Attributes:
        states: the names of the differential variables.
        inputs: the names of everything else that the equations read: controls, parameters and constants.
        equations: a function of the variables and inputs by name, and of `ops`, that returns `Equations`. It is plain
            arithmetic with `ops.exp`, `ops.log`, `ops.tanh` and `ops.ramp`.
        algebraics: the algebraic variables, each with a first guess.
        positive: the variables and outputs that estimators treat as logarithms.
        floors: for a variable, the size below which its error is judged absolutely, in its own unit (by default 1e-3).
            An input may have one too, for a model that makes a variable of it.
        stand_ins: for a state, the algebraic variable that replaces it as a coordinate of Gaussian beliefs.
        step_limits: for a variable that Newton's method solves for, the most that one iteration may change it.

    Raises:
        InputError: if a name is given twice, or a key names no variable. The equations are checked on first use.

    Example:
        >>> def tank(v, ops):
        ...     return ao.Equations(rates={"c": v["feed"] - v["k"] * v["c"]}, outputs={"c": v["c"]})
        >>> ao.Dae(states=("c",), inputs=("feed", "k"), equations=tank).variables
        ('c',)
    """

    states: tuple[str, ...]
    inputs: tuple[str, ...]
    equations: Callable[[Values, Ops], Equations]
    algebraics: Mapping[str, float] = field(default_factory=dict)
    positive: frozenset[str] = frozenset()
    floors: Mapping[str, float] = field(default_factory=dict)
    stand_ins: Mapping[str, str] = field(default_factory=dict)
    step_limits: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for key, kind in (("states", tuple), ("inputs", tuple), ("positive", frozenset)):
            if isinstance(names := getattr(self, key), str):
                raise InputError(f"a Dae's {key} should be a collection of names, such as ({names!r},)")
            vars(self)[key] = kind(names)
        if not self.states:
            raise InputError("a Dae needs at least one state")
        check_function(self.equations, "a Dae's equations")
        self._check_numbers("algebraics", self.algebraics, above=None)
        check_distinct((*self.variables, *self.inputs), "a Dae's states, algebraics and inputs")
        self._check_numbers("floors", (*self.variables, *self.inputs), above=0)
        self._check_numbers("step_limits", self.variables, above=0)
        check_names(check_mapping(self.stand_ins, "a Dae's stand_ins"), self.states, "state in stand_ins")
        check_names(self.stand_ins.values(), self.algebraics, "algebraic variable in stand_ins")
        if len(set(self.stand_ins.values())) < len(self.stand_ins):
            raise InputError("in a Dae's stand_ins, each state needs an algebraic variable of its own")

    @property
    def variables(self) -> tuple[str, ...]:
        """The states, and then the algebraic variables."""
        return (*self.states, *self.algebraics)

    @property
    def coordinates(self) -> tuple[str, ...]:
        """The variables that a Gaussian belief is about. The algebraic equations give the others."""
        return tuple(self.stand_ins.get(name, name) for name in self.states)

    def evaluate(self, values: Values, ops: Ops) -> Equations:
        """Evaluate the equations, and check that they fit this DAE's names.

        Args:
            values: the variables and inputs by name, in their own units.
            ops: the functions of the back end that the values belong to.

        Returns:
            The rates, residuals and outputs.

        Raises:
            InputError: if the equations read an unknown name, or lack a rate or a residual, or give one too many.
        """
        try:
            found = self.equations(values, ops)
        except KeyError as error:
            raise InputError(
                f"a Dae's equations read {error}, which is none of its states, algebraics or inputs"
            ) from error
        if not isinstance(found, Equations):
            raise InputError(f"a Dae's equations should return Equations, not {type(found).__name__}")
        for kind, given, names in (("rate", found.rates, self.states), ("residual", found.residuals, self.algebraics)):
            if lacking := [name for name in names if name not in given]:
                raise InputError(f"a Dae's equations give no {kind} for {lacking[0]!r}")
            check_names(given, names, f"variable with a {kind}")
        check_names(sorted(self.positive), (*self.variables, *found.outputs), "variable or output in positive")
        return found

    def _check_numbers(self, key: str, known: Collection[str], above: float | None) -> None:
        numbers = check_mapping(getattr(self, key), f"a Dae's {key}")
        check_names(numbers, known, f"variable in {key}")
        for name, number in numbers.items():
            check_number(number, f"in a Dae's {key}, {name!r}", above=above)


class ExplicitForm(NamedTuple):
    """A solution of a DAE's algebraic equations in closed form, which spares a neural network from learning them.

    Attributes:
        solved: the variables that follow from the others.
        quasi_steady: fast states that are best given as a factor on the value at which they would settle.
        solve: gives both kinds from the inputs and the other variables.
    """

    solved: tuple[str, ...]
    quasi_steady: tuple[str, ...]
    solve: Callable[[Values, Ops], Values]
