"""The square-root unscented Kalman filter and its smoother. `adm1opt.inference.kalman` has the method's sources."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Literal

from adm1opt.arguments import check_choice, check_flag, check_items, check_number, setting
from adm1opt.dae.data import GAP_REL_STD
from adm1opt.digester.unknowns import ModelBuilder, build_estimation_model, build_plain_model
from adm1opt.errors import check_names
from adm1opt.estimators.base import Estimator, OnlineEstimator
from adm1opt.inference.bank_report import iterate_reports
from adm1opt.inference.causal import StepReport
from adm1opt.inference.estimate import Estimate
from adm1opt.inference.gaussian_sum import FilterBank
from adm1opt.inference.initialiser import find_mixture
from adm1opt.inference.kalman import Incident, SigmaPointFilter, StepResult
from adm1opt.inference.model import Model
from adm1opt.inference.problem import Problem
from adm1opt.inference.rts import smooth_backward, stack_backward
from adm1opt.inference.system import System
from adm1opt.inference.unscented import UNSCENTED, SigmaPointRule
from adm1opt.online.protocol import StepIterator


@dataclass(frozen=True)
class _Unscented(Estimator):
    """The settings that the filter and the smoother share."""

    blocks: Sequence[str] | None = setting(None, check_items, kind=str)
    feed: Literal["reported", "known"] = setting("reported", check_choice, choices=("reported", "known"))
    radius: float = setting(UNSCENTED.radius, check_number, least=0.01, most=10)

    @property
    def build_model(self) -> ModelBuilder:
        """Blocks are groups of states, so they need the model whose coordinates are those states."""
        return build_estimation_model if self.blocks is None else build_plain_model

    def _make_filter(self, model: Model, system: System, **options: bool) -> SigmaPointFilter:
        open_loop: frozenset[str] = frozenset()
        if self.blocks is not None:
            check_names(self.blocks, system.blocks, "block")
            corrected = {name for block in self.blocks for name in system.blocks[block]}
            members = (name for block in system.blocks.values() for name in block)
            open_loop = frozenset({*model.dae.coordinates, *members} - corrected)
        return SigmaPointFilter(model, SigmaPointRule(self.radius, curved=True), open_loop=open_loop, **options)

    def _with_feed_errors(self, problem: Problem) -> Problem:
        """Return a problem without the errors of its reported controls, if those count as known."""
        if self.feed == "reported":
            return problem
        stated = problem.schedule.rel_std
        return problem.replace(schedule=replace(problem.schedule, rel_std=stated * (stated >= GAP_REL_STD)))


@dataclass(frozen=True)
class UKF(_Unscented, OnlineEstimator):
    """The unscented Kalman filter, which estimates states and parameters causally: over a log, or sample by sample.

    For a plant it is a Gaussian-sum filter over how far the plant file is right and over what may have gone wrong.

    Attributes:
        blocks: the blocks of states that readings may correct. The others run open-loop. By default all are corrected.
        feed: "reported" gives each logged value its stated error, and "known" gives it none. Gaps are always estimated.
        radius: the distance of the sigma points from the mean, in standard deviations.
        thorough: whether the prior is found anew more often in the first weeks.
        limit, max_misfit, initialiser, progress: as for every `Estimator`.

    Raises:
        InputError: if a setting is out of its range.

    Example:
        >>> fit = ao.UKF().estimate(plant, log)
        >>> fit.statistics["status"]
        'filtered'
    """

    thorough: bool = setting(False, check_flag)

    method: ClassVar[str] = "ukf"

    def initial_state(self, problem: Problem) -> tuple[Problem, FilterBank]:
        self._make_filter(problem.model, problem.system)  # This checks the blocks.
        return problem, FilterBank.from_problem(problem, self.thorough)

    def make_iterator(self, model: Model, system: System, live: bool) -> StepIterator:
        kalman = self._make_filter(model, system, robust=True)
        find_prior = partial(find_mixture, self._get_initialiser(system))
        return lambda problem, bank, _: iterate_reports(kalman, self._with_feed_errors(problem), bank, find_prior)

    def _solve(self, problem: Problem) -> Estimate:
        return super()._solve(self._with_feed_errors(problem))

    def _summarise(self, problem: Problem, last: FilterBank, reports: Sequence[StepReport]) -> dict[str, Any]:
        return super()._summarise(problem, last, reports) | {"evidence": last.hypotheses[0].state.evidence}


@dataclass(frozen=True)
class UKFSmoother(_Unscented):
    """The unscented Rauch–Tung–Striebel smoother, which estimates each row from the whole log.

    It filters forward and smooths back under the most probable hypothesis about the whole record.
    The method is that of Särkkä (2008, Unscented Rauch–Tung–Striebel smoother, IEEE Trans. Autom. Control 53).

    Attributes:
        blocks, feed, radius: as for `UKF`.
        limit, max_misfit, initialiser, progress: as for every `Estimator`.

    Raises:
        InputError: if a setting is out of its range.

    Example:
        >>> fit = ao.UKFSmoother().estimate(plant, log)
        >>> fit.statistics["status"]
        'smoothed'
    """

    method: ClassVar[str] = "ukf-smoother"

    def _solve(self, problem: Problem) -> Estimate:
        kalman = self._make_filter(problem.model, problem.system, for_smoother=True)
        problem = self._with_feed_errors(problem)
        incidents: list[Incident] = []
        evidence = 0.0

        def watch(result: StepResult, done: float) -> None:
            nonlocal evidence
            evidence = result.state.evidence
            incidents.extend(kalman.list_incidents(result))
            self.progress("smoothing", done)

        smoothed = stack_backward(problem, smooth_backward(kalman, problem, watch=watch))
        statistics = {"status": "smoothed", "steps": len(problem.grid) - 1, "evidence": evidence}
        return self._make_estimate(problem, *smoothed, statistics, incidents)
