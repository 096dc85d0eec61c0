"""How equations are stated, so that one text serves NumPy, torch, Pyomo and CasADi."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from adm1opt.arguments import check_distinct, check_function, check_mapping, check_number
from adm1opt.errors import InputError, check_names

Scalar = Any  # a float, or a back end's array, tensor or symbol
Values = Mapping[str, Scalar]


def _unnamed(name: str, value: Scalar) -> Scalar:
    return value


@dataclass(frozen=True)
class Ops:
    """All that equations may use besides arithmetic. Each function must also take a plain float.

    Attributes:
        ramp: max(0, x), which a back end may round off.
        share: marks a term that several equations use, for back ends that would otherwise copy it.
    """

    exp: Callable[[Scalar], Scalar]
    log: Callable[[Scalar], Scalar]
    ramp: Callable[[Scalar], Scalar]
    tanh: Callable[[Scalar], Scalar]
    share: Callable[[str, Scalar], Scalar] = _unnamed


NUMPY = Ops(exp=np.exp, log=np.log, ramp=lambda x: np.maximum(x, 0.0), tanh=np.tanh)


class Equations(NamedTuple):
    """A system at one instant: each state's time derivative, one residual per algebraic variable, and the outputs."""

    rates: Values
    residuals: Values = MappingProxyType({})
    outputs: Values = MappingProxyType({})


@dataclass(frozen=True, eq=False)
class Dae:
    """A semi-explicit DAE of index 1, with time in days.

    Attributes:
        states: the differential variables.
        inputs: whatever else the equations read. These stay variable in the compiled step.
        equations: takes states, algebraic variables and inputs by name.
        algebraics: the algebraic variables, each with a first guess.
        positive: the variables and outputs that estimators treat as logarithms.
        floors: for a variable, the size below which its error is judged absolutely (1e-3 if not named). An input
            may have one too, for a model that makes a variable of it.
        stand_ins: for a state, the algebraic variable that replaces it in Gaussian beliefs.
        step_limits: for a variable that Newton's method solves for, the most that one iteration may change it.

    Raises:
        InputError: if a name is given twice, or a key names no variable. The equations are checked on first use.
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
            object.__setattr__(self, key, kind(names))
        if not self.states:
            raise InputError("a Dae needs at least one state")
        check_function(self.equations, "a Dae's equations")
        self._check_numbers("algebraics", self.algebraics, above=None)
        check_distinct((*self.variables, *self.inputs), "a Dae's states, algebraics and inputs")
        self._check_numbers("floors", (*self.variables, *self.inputs), above=0)
        self._check_numbers("step_limits", self.variables, above=0)
        check_mapping(self.stand_ins, "a Dae's stand_ins")
        check_names(self.stand_ins, self.states, "state in stand_ins")
        check_names(self.stand_ins.values(), self.algebraics, "algebraic variable in stand_ins")
        if len(set(self.stand_ins.values())) < len(self.stand_ins):
            raise InputError("in a Dae's stand_ins, each state needs an algebraic variable of its own")

    def evaluate(self, values: Values, ops: Ops) -> Equations:
        """Return the equations at `values`, after checking that they fit this DAE's names.

        Raises:
            InputError: if they read an unknown name, or lack a rate or a residual, or give one too many.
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

    @property
    def variables(self) -> tuple[str, ...]:
        return (*self.states, *self.algebraics)

    @property
    def coordinates(self) -> tuple[str, ...]:
        """The variables that a Gaussian belief is about. The algebraic equations give the others."""
        return tuple(self.stand_ins.get(name, name) for name in self.states)
