"""What a run needs of a causal estimator. `adm1opt.estimators.base.OnlineEstimator` provides it."""

from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Protocol

from adm1opt.archive import Schema
from adm1opt.inference.causal import StepReport
from adm1opt.inference.model import Model
from adm1opt.inference.problem import Problem
from adm1opt.inference.system import System
from adm1opt.logs.log import Log
from adm1opt.plant.plant import Plant

LATE = "14d"  # By default, a reading may come this long after its time.
# It takes a problem, a state, and the day from which estimates are wanted, and yields the state and the report after
# each further step.
StepIterator = Callable[[Problem, Any, float], Iterator[tuple[Any, StepReport]]]


class EstimatorState(Protocol):
    """All that an estimator carries from one time to the next. It never changes, and holds only plain data."""

    @property
    def time(self) -> float:
        """The day that it has reached."""

    @property
    def looks_back_to(self) -> float:
        """The earliest day whose rows it may still need."""


class OnlineMethod(Protocol):
    """A causal estimator as a run sees it. `OnlineEstimator` describes each member."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    method: ClassVar[str]
    records: ClassVar[Schema]

    @property
    def limit(self) -> float: ...

    def setup(self, plant: Plant, log: Log, pool: bool = True) -> Problem: ...

    def initialise(self, problem: Problem) -> Problem: ...

    def initial_state(self, problem: Problem) -> tuple[Problem, Any]: ...

    def make_iterator(self, model: Model, system: System, live: bool) -> StepIterator: ...
