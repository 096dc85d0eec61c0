"""The square-root unscented Kalman filter and its smoother. `adm1opt.inference.kalman` has the method's sources."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple

from adm1opt.arguments import check_choice, check_flag, check_items, check_number, setting
from adm1opt.dae.data import GAP_REL_STD
from adm1opt.errors import SolverError, check_names
from adm1opt.estimators.base import Estimator, OnlineEstimator
from adm1opt.inference.causal import StepReport
from adm1opt.inference.estimate import Estimate
from adm1opt.inference.gaussian import Gaussian, GaussianMixture, PriorComponent
from adm1opt.inference.gaussian_sum import FilterBank, evidence_weights, failure_incident, make_report, run_bank
from adm1opt.inference.kalman import Incident, SigmaPointFilter, StepResult
from adm1opt.inference.layout import Moments
from adm1opt.inference.model import Model
from adm1opt.inference.problem import Problem
from adm1opt.inference.rts import report_progress, smooth_backward
from adm1opt.inference.system import System
from adm1opt.inference.unscented import UNSCENTED, SigmaPointRule
from adm1opt.online.protocol import StepIterator

_MARGIN = 5.0  # The smoother follows each component of the prior whose log evidence is within this of the best.


@dataclass(frozen=True)
class _Unscented(Estimator):
    """The settings that the filter and the smoother share."""

    blocks: Sequence[str] | None = setting(None, check_items, kind=str)
    feed: Literal["reported", "known"] = setting("reported", check_choice, choices=("reported", "known"))
    radius: float = setting(UNSCENTED.radius, check_number, least=0.01, most=10)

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

    def _with_open_loop_start(self, problem: Problem, kalman: SigmaPointFilter) -> Problem:
        """If some states run open-loop, return a problem that starts them where the initialiser has put them.

        No reading can correct them later. They keep the prior's spread, and the prior is not refined.
        """
        assert problem.mixture
        best = problem.mixture.best
        if not kalman.open_loop:
            return problem
        start = PriorComponent(lambda: (Gaussian(best.linearisation.mean, best.prior.factor), best.beliefs[1]))
        return problem.replace(mixture=GaussianMixture([start], problem.mixture.until))


@dataclass(frozen=True)
class UKF(_Unscented, OnlineEstimator):
    """The unscented Kalman filter, which estimates states and parameters causally: over a log, or sample by sample.

    For a plant it is a Gaussian-sum filter during the first weeks, with adaptive process noise and an innovation gate.

    Attributes:
        blocks: the blocks of states that readings may correct. The others run open-loop. By default all are corrected.
        feed: "reported" gives each logged value its stated error, and "known" gives it none. Gaps are always estimated.
        radius: the distance of the sigma points from the mean, in standard deviations.
        thorough: whether the prior is refined more often in the first weeks, and afresh each time.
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
        kalman = self._make_filter(problem.model, problem.system)
        return problem, FilterBank.from_problem(kalman, self._with_open_loop_start(problem, kalman), self.thorough)

    def make_iterator(self, model: Model, system: System, live: bool) -> StepIterator:
        kalman = self._make_filter(
            model, system, gated=model.noise_policy.adaptive, adaptive=model.noise_policy.adaptive
        )

        def iterate(problem: Problem, bank: FilterBank, wanted: float) -> Iterator[tuple[FilterBank, StepReport]]:
            problem = self._with_feed_errors(problem)
            for done in run_bank(kalman, self._get_initialiser(system), problem, bank):
                yield done.bank, make_report(kalman, problem, done)

        return iterate

    def _solve(self, problem: Problem) -> Estimate:
        return super()._solve(self._with_feed_errors(problem))

    def _summarise(self, problem: Problem, last: FilterBank, reports: Sequence[StepReport]) -> dict[str, Any]:
        return super()._summarise(problem, last, reports) | {"evidence": last.hypotheses[0].state.evidence}


class _SmootherPass(NamedTuple):
    """The smoother's result from one component of the prior."""

    evidence: float
    path: list[Moments]
    incidents: list[Incident]


@dataclass(frozen=True)
class UKFSmoother(_Unscented):
    """The unscented Rauch–Tung–Striebel smoother, which estimates each row from the whole log.

    It filters forward and smooths back from each plausible component of the prior, and weighs them by their evidence.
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
        kalman = self._make_filter(problem.model, problem.system)
        problem = self._with_feed_errors(problem)
        mixture = self._with_open_loop_start(problem, kalman).mixture
        assert mixture
        components = mixture.select_plausible(_MARGIN)
        passes = []
        for component in components:
            try:
                passes.append(self._smooth(kalman, problem, component))
            except SolverError:
                if component is components[-1] and not passes:
                    raise
        evidences, paths, incidents = zip(*sorted(passes, key=lambda done: -done.evidence), strict=True)
        weights = evidence_weights(evidences)
        path = [Moments.collapse(parts, weights) for parts in zip(*paths, strict=True)]
        trajectory, uncertainty = problem.model.stack_moments(path)
        statistics = {"status": "smoothed", "steps": len(path) - 1, "evidence": evidences[0]}
        events = [failure_incident(0.0)] * (len(components) - len(passes)) + incidents[0]
        return self._make_estimate(problem, trajectory, uncertainty, statistics, events)

    def _smooth(self, kalman: SigmaPointFilter, problem: Problem, component: PriorComponent) -> _SmootherPass:
        prior, linearisation = component.beliefs
        state = kalman.initial_state(prior, problem.start, problem.used, linearisation)
        prior = state.belief[problem.model.layout.point]  # Its mean has been drawn into the trust region.
        kalman = replace(kalman, for_smoother=True)
        incidents: list[Incident] = []

        def filter_forward() -> Iterator[StepResult]:
            nonlocal state
            for result in report_progress(kalman.run(problem, state), problem, partial(self.progress, "smoothing")):
                state = result.state
                incidents.extend(result.incidents)
                yield result

        path = smooth_backward(kalman, prior, filter_forward())
        return _SmootherPass(state.evidence, path, incidents)
