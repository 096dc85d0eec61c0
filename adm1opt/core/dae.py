"""How equations are stated, so that one text serves NumPy, torch, Pyomo and CasADi."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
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
        floors: for a variable, the size below which its error is judged absolutely (1e-3 if not named).
        stand_ins: for a state, the algebraic variable that replaces it in Gaussian beliefs.
    """

    states: tuple[str, ...]
    inputs: tuple[str, ...]
    equations: Callable[[Values, Ops], Equations]
    algebraics: Mapping[str, float] = field(default_factory=dict)
    positive: frozenset[str] = frozenset()
    floors: Mapping[str, float] = field(default_factory=dict)
    stand_ins: Mapping[str, str] = field(default_factory=dict)

    @property
    def variables(self) -> tuple[str, ...]:
        return (*self.states, *self.algebraics)

    @property
    def coordinates(self) -> tuple[str, ...]:
        """The variables that a Gaussian belief is about. The algebraic equations give the others."""
        return tuple(self.stand_ins.get(name, name) for name in self.states)
