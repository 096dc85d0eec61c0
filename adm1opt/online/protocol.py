"""What a run needs of a causal estimator."""

from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Protocol

from adm1opt.archive import Schema
from adm1opt.inference.causal import StepReport
from adm1opt.inference.model import Model
from adm1opt.inference.problem import Problem
from adm1opt.logs.log import Log
from adm1opt.plant.plant import Plant

LATE = "14d"
# Marks a setting that can run code. A checkpoint holds only its name, and `resume` must be given it again.
UNSAVED = {"unsaved": True}
# From a problem, a state, and the time from which estimates are wanted: the state and the report after each step.
StepIterator = Callable[[Problem, Any, float], Iterator[tuple[Any, StepReport]]]


class State(Protocol):
    """All that an estimator carries from one time to the next. It never changes, and holds only plain data."""

    @property
    def time(self) -> float: ...

    @property
    def looks_back_to(self) -> float:
        """The earliest time whose rows it may still need."""


class OnlineMethod(Protocol):
    """A causal estimator, as a run needs it: a dataclass of plain settings."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    method: ClassVar[str]
    records: ClassVar[Schema]  # the classes that its states are made of

    @property
    def limit(self) -> float: ...

    def begin(self, plant: Plant, log: Log, pool: bool = True) -> tuple[Problem, Any]: ...

    def follower(self, plant: Plant | None, model: Model) -> StepIterator: ...
