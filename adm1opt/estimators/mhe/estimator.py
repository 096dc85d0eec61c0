"""The moving-horizon estimator, as users set it up."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Any, ClassVar

from adm1opt.archive import Record, Schema
from adm1opt.arguments import check_count, check_flag, check_function, check_number, check_type, setting
from adm1opt.errors import InputError, SolverError
from adm1opt.estimators.base import OnlineEstimator, check_duration
from adm1opt.estimators.collocation.bounds import Bounds, check_bounded, check_bounds
from adm1opt.estimators.collocation.estimator import options_setting, solver_setting
from adm1opt.estimators.mhe.horizon import MheState, MovingHorizon, WindowSolver
from adm1opt.estimators.mhe.window import ArrivalCost, Window, WindowShape
from adm1opt.inference.causal import StepReport
from adm1opt.inference.gaussian_sum import FilterBank
from adm1opt.inference.initialiser import find_mixture
from adm1opt.inference.kalman import SigmaPointFilter
from adm1opt.inference.model import Model
from adm1opt.inference.noise import USUAL_OUTLIERS
from adm1opt.inference.problem import Problem
from adm1opt.inference.system import System
from adm1opt.inference.unscented import UNSCENTED
from adm1opt.nlp.ipopt import Options
from adm1opt.online.protocol import StepIterator
from adm1opt.schema.units import parse_days

MAX_ELEMENTS = 200
_EVERY = "1h"
_ELEMENTS_A_DOSING_DAY = 6  # Elements start short after a dose, so a window with doses needs these further ones.


@dataclass(frozen=True)
class MHE(OnlineEstimator):
    """Moving-horizon estimation, which solves the collocation model over the latest stretch of the log.

    The method is that of Rao, Rawlings and Mayne (2003, IEEE Trans. Autom. Control 48). Its arrival cost comes from an
    unscented filter, as in Qu and Hahn (2009, J. Process Control 19).

    Attributes:
        horizon: the window's length, such as "1d".
        element: its longest finite element.
        every: the time between solves. By default it is an hour or, with bounds or constraints, every row.
        bounds: (low, high) for states, outputs and parameters by name, each in its own unit. None is an open side.
        constraints: a function that is called once with the Pyomo model, and adds to it.
        robust: whether outliers are allowed for, even in a model whose noise policy expects none.
        thorough: as for `UKF`.
        max_iterations: of IPOPT, in a solve and again in its rescue.
        max_seconds: for a solve and its rescue together. It applies only in a run, so that a log's estimate repeats.
        solver, options: as for `Collocation`.
        limit, max_misfit, initialiser, progress: as for every `Estimator`.

    Raises:
        InputError: if a setting is out of its range, or the horizon has too many elements.

    Example:
        >>> fit = ao.MHE(horizon="12h", every="12h", bounds={"acetate": (None, 3.0)}).estimate(plant, log)
        >>> fit.statistics["failed"]
        0
    """

    horizon: str | timedelta = setting("1d", check_duration)
    element: str | timedelta = setting("6h", check_duration)
    every: str | timedelta | None = setting(None, check_duration)
    bounds: Bounds = setting({}, check_bounds)
    constraints: Callable[[Any], object] | None = setting(None, check_function, runs_code=True)
    robust: bool = setting(True, check_flag)
    thorough: bool = setting(False, check_flag)
    max_iterations: int = setting(60, check_count, least=1)
    max_seconds: float = setting(10.0, check_number, above=0, infinite=True)
    solver: str | None = solver_setting()
    options: Options | None = options_setting()

    method: ClassVar[str] = "mhe"
    activity: ClassVar[str] = "moving the horizon"
    records: ClassVar[Schema] = (
        Record("Moving", MheState, "bank window due correction"),
        Record("MovingWindow", Window, "edges steps readings points errors logs"),
        Record("Window", lambda **_: None, "edges steps readings doubts points errors logs"),  # It fills again.
        Record("Edge", ArrivalCost, "time belief ends"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self._make_shape(has_doses=False).elements > MAX_ELEMENTS:
            raise InputError(f"a horizon of {self.horizon} has over {MAX_ELEMENTS} elements of {self.element}")

    def initialise(self, problem: Problem) -> Problem:
        check_bounded(check_type(problem, "problem", Problem).model, self.bounds)
        return super().initialise(problem)

    def initial_state(self, problem: Problem) -> tuple[Problem, MheState]:
        return problem, MheState(FilterBank.from_problem(problem, self.thorough))

    def make_iterator(self, model: Model, system: System, live: bool) -> StepIterator:
        clock = {"max_wall_time": min(self.max_seconds / 2, 1e9)} if live else {}
        options = {"max_iter": self.max_iterations, **clock, **(self.options or {})}
        solver = WindowSolver(self.bounds, self.constraints, self.solver, options)
        shape = self._make_shape(any(system.controls[name].is_amount for name in model.resolved_controls))
        at_every_row = self.every is None and (self.bounds or self.constraints)
        every = 0.0 if at_every_row else parse_days(self.every or _EVERY, "every")
        if self.robust and not model.noise_policy.outliers:
            model = replace(model, noise_policy=replace(model.noise_policy, outliers=USUAL_OUTLIERS))
        kalman = SigmaPointFilter(model, UNSCENTED, self.robust)
        return MovingHorizon(kalman, partial(find_mixture, self._get_initialiser(system)), shape, every, solver)

    def _make_shape(self, has_doses: bool) -> WindowShape:
        horizon = parse_days(self.horizon, "horizon")
        longest = parse_days(self.element, "element")
        elements = math.ceil(horizon / longest - 1e-9) + 1
        if has_doses:
            elements = min(elements + math.ceil(_ELEMENTS_A_DOSING_DAY * horizon), MAX_ELEMENTS)
        return WindowShape(horizon, min(longest, horizon), elements)

    def _summarise(self, problem: Problem, last: MheState, reports: Sequence[StepReport]) -> dict[str, Any]:
        solves = [report.solve for report in reports if report.solve and report.solve.window]
        counts = Counter(solve.status for solve in solves)
        if counts["predicted"] == len(solves):
            cause = next(event.detail for report in reports for event in report.incidents if event.kind == "unsolved")
            raise SolverError(
                f"{problem.source}: no window could be solved: {cause.partition(',')[0]}.\n"
                "Check that bounds and constraints can be met, and the limit on iterations."
            )
        return {
            "status": "moved",
            "solves": len(solves),
            "rescued": counts["rescued"],
            "failed": counts["predicted"],
            "iterations": sum(solve.iterations for solve in solves),
            "seconds": sum(solve.seconds for solve in solves),
        }
