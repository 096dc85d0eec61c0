"""The moving-horizon estimator, as users set it up."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from typing import Any, ClassVar

from adm1opt.adm1da.analyses import CRITICAL_FOS_TAC
from adm1opt.archive import Record, Schema
from adm1opt.arguments import check_count, check_flag, check_number, check_type
from adm1opt.errors import InputError, SolverError
from adm1opt.estimators.base import check_settings
from adm1opt.estimators.collocation.bounds import Bounds, check_bounded, check_bounds
from adm1opt.estimators.mhe.horizon import Horizon, MheState, WindowSolver
from adm1opt.estimators.mhe.window import ArrivalCost, Window, WindowShape
from adm1opt.inference.causal import make_causal_estimate
from adm1opt.inference.estimate import Estimate
from adm1opt.inference.gaussian_sum import FilterBank
from adm1opt.inference.kalman import SigmaPointFilter
from adm1opt.inference.model import Model
from adm1opt.inference.problem import Problem
from adm1opt.logs.log import Log
from adm1opt.nlp.ipopt import Options, check_options, find_executable
from adm1opt.online.outset import collected, first_look, tracking_filter
from adm1opt.online.protocol import LATE, UNSAVED, StepIterator
from adm1opt.online.run import Run
from adm1opt.plant.plant import Plant
from adm1opt.runtime import Progress, silent, single_threaded
from adm1opt.schema.units import format_duration, parse_days, parse_span

MOST_ELEMENTS = 200
_EVERY = "1h"
_PER_DOSING_DAY = 6  # further elements, since they start short after a dose


@dataclass(frozen=True)
class MHE:
    """Estimates states and parameters causally, by solving the collocation model over the latest stretch of the log.

    Attributes:
        horizon: the window's length.
        element: its longest finite element.
        every: the time between solves. By default an hour or, with bounds or constraints, every row.
        bounds: (low, high) for states, outputs and parameters by name, with None for an open side.
        constraints: is called once with the Pyomo model, and adds to it.
        robust: whether readings far from their prediction count less, or not at all.
        max_iterations: of IPOPT, in a solve and again in its rescue.
        max_seconds: for a solve and its rescue together. It applies beside a plant only, so that a log's run repeats.
        solver, options: as for `Collocation`.
        thorough, limit, max_misfit: as for `UKF`.
    """

    horizon: str | timedelta = "1d"
    element: str | timedelta = "6h"
    every: str | timedelta | None = None
    bounds: Bounds = field(default_factory=dict)
    constraints: Callable[[Any], object] | None = field(default=None, metadata=UNSAVED)
    robust: bool = True
    thorough: bool = True
    max_iterations: int = 60
    max_seconds: float = 10.0
    solver: str | None = field(default=None, metadata=UNSAVED)
    options: Options | None = field(default=None, metadata=UNSAVED)
    limit: float = CRITICAL_FOS_TAC
    max_misfit: float = 5.0
    progress: Progress = silent

    method: ClassVar[str] = "mhe"
    records: ClassVar[Schema] = (
        Record("Moving", MheState, "bank window due correction"),
        Record("Window", Window, "edges steps readings points errors logs", doubts="noise_inflation"),
        Record("Edge", ArrivalCost, "time belief ends"),
    )

    def __post_init__(self) -> None:
        for name in ("horizon", "element", "every")[: 2 + (self.every is not None)]:
            object.__setattr__(self, name, format_duration(parse_span(getattr(self, name), name)))
        object.__setattr__(self, "bounds", check_bounds(self.bounds))
        if self._shape(None).count > MOST_ELEMENTS:
            raise InputError(f"a horizon of {self.horizon} has over {MOST_ELEMENTS} elements of {self.element}")
        if not (self.constraints is None or callable(self.constraints)):
            raise InputError("constraints should be a function that takes the Pyomo model and adds to it")
        if self.solver is not None:
            find_executable(self.solver)
        vars(self).update(
            check_settings(self),
            robust=check_flag(self.robust, "robust"),
            thorough=check_flag(self.thorough, "thorough"),
            max_iterations=check_count(self.max_iterations, "max_iterations", least=1),
            max_seconds=check_number(self.max_seconds, "max_seconds", above=0, infinite=True),
            options=None if self.options is None else check_options(self.options),
        )

    def estimate(self, plant: Plant, log: Log) -> Estimate:
        """Each row from the rows up to it. Only the prior looks ahead, at the first day."""
        with single_threaded():
            return self._estimated(*self.begin(plant, log))

    def solve(self, problem: Problem) -> Estimate:
        """As `estimate`, for a problem about any model, from its own prior."""
        check_type(problem, "problem", Problem)
        with single_threaded():
            bank = FilterBank.from_prior(self._filter(problem.plant, problem.model), problem)
            return self._estimated(problem, MheState(bank))

    def start(self, plant: Plant, log: Log, *, late: str | timedelta = LATE) -> Run:
        """Go through a log of at least one row, and wait for more. A reading may come up to `late` after its time."""
        return Run.start(self, plant, log, late)

    def begin(self, plant: Plant, log: Log, pool: bool = True) -> tuple[Problem, MheState]:
        """The problem of a log, and the state before its first row."""
        problem, found, days = first_look(plant, log, pool, self.progress)
        return problem, MheState(FilterBank.of(self._filter(plant, problem.model), problem, found, days, self.thorough))

    def follower(self, plant: Plant | None, model: Model) -> StepIterator:
        return self._horizon(plant, model, {"max_wall_time": min(self.max_seconds / 2, 1e9)})

    def _horizon(self, plant: Plant | None, model: Model, clock: Options) -> Horizon:
        check_bounded(model, self.bounds)
        options = {"max_iter": self.max_iterations, **clock, **(self.options or {})}
        window = WindowSolver(self.bounds, self.constraints, self.solver, options)
        return Horizon(self._filter(plant, model), self._shape(plant), self._every(), window)

    def _filter(self, plant: Plant | None, model: Model) -> SigmaPointFilter:
        return replace(tracking_filter(plant, model), skip_spikes=self.robust, robust=self.robust)

    def _shape(self, plant: Plant | None) -> WindowShape:
        horizon, longest = parse_days(self.horizon, "horizon"), parse_days(self.element, "element")
        dosed = bool(plant and any(feed.is_amount for feed in plant.feeds.values()))
        count = math.ceil(horizon / longest - 1e-9) + 1 + dosed * math.ceil(_PER_DOSING_DAY * horizon)
        return WindowShape(horizon, min(longest, horizon), min(count, MOST_ELEMENTS) if dosed else count)

    def _every(self) -> float:
        if self.every is None:
            return 0.0 if self.bounds or self.constraints else parse_days(_EVERY, "every")
        return parse_days(self.every, "every")

    def _estimated(self, problem: Problem, state: MheState) -> Estimate:
        followed = self._horizon(problem.plant, problem.model, {})(problem, state, -math.inf)
        _, reports = collected(followed, problem, partial(self.progress, "moving the horizon"))
        solves = [report.solve for report in reports if report.solve and report.solve.window]
        counts = Counter(solve.status for solve in solves)
        if counts["predicted"] == len(solves):
            cause = next(one.detail for report in reports for one in report.incidents if one.kind == "unsolved")
            raise SolverError(
                f"{problem.source}: no window could be solved: {cause.partition(',')[0]}.\n"
                "Check that bounds and constraints can be met, and the limit on iterations."
            )
        statistics = {
            "status": "moved",
            "solves": len(solves),
            "rescued": counts["rescued"],
            "failed": counts["predicted"],
            "iterations": sum(solve.iterations for solve in solves),
            "seconds": sum(solve.seconds for solve in solves),
        }
        return make_causal_estimate(self.method, problem, reports, statistics, self.limit).check_fit(self.max_misfit)
