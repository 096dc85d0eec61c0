"""The square-root unscented Kalman filter, and its smoother."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Any, ClassVar, Literal

from adm1opt.adm1da.analyses import CRITICAL_FOS_TAC
from adm1opt.archive import Schema
from adm1opt.arguments import check_flag, check_items, check_number, check_type
from adm1opt.dae.data import GAP_REL_STD
from adm1opt.digester.blocks import open_loop
from adm1opt.digester.history_search import PriorComponent
from adm1opt.digester.setup import explained
from adm1opt.errors import InputError, SolverError
from adm1opt.estimators.base import check_settings
from adm1opt.inference.causal import StepReport, make_causal_estimate
from adm1opt.inference.estimate import Estimate
from adm1opt.inference.gaussian import Gaussian
from adm1opt.inference.gaussian_sum import FilterBank, Hypothesis, dropped, evidence_weights, run_bank
from adm1opt.inference.kalman import FilterState, Incident, SigmaPointFilter, StepResult
from adm1opt.inference.model import Model
from adm1opt.inference.problem import Moments, Problem, stack_moments
from adm1opt.inference.reporting import report
from adm1opt.inference.rts import report_progress, smooth_backward
from adm1opt.inference.unscented import UNSCENTED, SigmaPointRule
from adm1opt.logs.log import Log
from adm1opt.online.outset import collected, first_look, tracking_filter
from adm1opt.online.protocol import LATE, StepIterator
from adm1opt.online.run import Run
from adm1opt.plant.plant import Plant
from adm1opt.runtime import Progress, silent, single_threaded

_RIVAL = 5.0  # log evidence behind the best explanation, within which the smoother follows another one too


@dataclass(frozen=True)
class _Unscented:
    """The settings that filter and smoother share.

    Attributes:
        blocks: the blocks of states that readings may correct. The others run open-loop. By default, all.
        feed: "reported" gives each logged value its stated error, and "known" none. Gaps are estimated either way.
        limit: the FOS/TAC whose exceedance is reported as `alarm_probability`.
        radius: of the sigma points, in standard deviations.
        max_misfit: a run fails if it misses a sensor by more standard deviations than this, RMS.
    """

    blocks: Sequence[str] | None = None
    feed: Literal["reported", "known"] = "reported"
    limit: float = CRITICAL_FOS_TAC
    radius: float = UNSCENTED.radius
    max_misfit: float = 5.0
    progress: Progress = silent

    def __post_init__(self) -> None:
        if not (isinstance(self.feed, str) and self.feed in ("reported", "known")):
            raise InputError(f"feed should be 'reported' or 'known', not {self.feed!r}")
        radius = check_number(self.radius, "radius")
        if not 0.01 <= radius <= 10:
            raise InputError(f"radius should be between 0.01 and 10, not {radius}")
        blocks = None if self.blocks is None else check_items(self.blocks, "blocks", str)
        vars(self).update(check_settings(self), radius=radius, blocks=blocks)

    def _open_loop(self, plant: Plant | None, model: Model) -> frozenset[str]:
        return open_loop(model, self.blocks, bool(plant))

    def _as_fed(self, problem: Problem) -> Problem:
        if self.feed == "reported":
            return problem
        stated = problem.schedule.rel_std
        return replace(problem, schedule=replace(problem.schedule, rel_std=stated * (stated >= GAP_REL_STD)))

    def _open_loop_start(self, forward: SigmaPointFilter, problem: Problem, best: PriorComponent) -> FilterState:
        """States that no reading may correct start where the first search has put them, and keep the prior's spread."""
        prior, likely = best.beliefs
        return forward.initial_state(Gaussian(likely.mean, prior.factor), problem.start, problem.used[:0], likely)


@dataclass(frozen=True)
class UKF(_Unscented):
    """Estimates states and parameters causally: over a log, or one sample at a time.

    Attributes:
        thorough: whether the first weeks' searches for the past are more frequent, and each made afresh.
    """

    thorough: bool = False

    method: ClassVar[str] = "ukf"
    records: ClassVar[Schema] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(thorough=check_flag(self.thorough, "thorough"))

    def estimate(self, plant: Plant, log: Log) -> Estimate:
        """Each row from the rows up to it. Only the prior looks ahead, at the first day."""
        with single_threaded():
            return self._estimated(*self.begin(plant, log))

    def solve(self, problem: Problem) -> Estimate:
        """As `estimate`, for a problem about any model, from its own prior."""
        check_type(problem, "problem", Problem)
        with single_threaded():
            return self._estimated(problem, FilterBank.from_prior(self._filter(problem.plant, problem.model), problem))

    def start(self, plant: Plant, log: Log, *, late: str | timedelta = LATE) -> Run:
        """Go through a log of at least one row, and wait for more. A reading may come up to `late` after its time."""
        return Run.start(self, plant, log, late)

    def begin(self, plant: Plant, log: Log, pool: bool = True) -> tuple[Problem, FilterBank]:
        """The problem of a log, and the bank before its first row."""
        problem, found, days = first_look(plant, log, pool, self.progress)
        forward = self._filter(plant, problem.model)
        if forward.open_loop:
            return problem, FilterBank(
                problem.start, (Hypothesis(self._open_loop_start(forward, problem, found[0])),), days
            )
        return problem, FilterBank.of(forward, problem, found, days, self.thorough)

    def follower(self, plant: Plant | None, model: Model) -> StepIterator:
        forward = self._filter(plant, model)

        def follow(problem: Problem, bank: FilterBank, wanted: float) -> Iterator[tuple[FilterBank, StepReport]]:
            fed = self._as_fed(problem)
            return ((done.bank, report(forward, fed, done)) for done in run_bank(forward, fed, bank))

        return follow

    def _filter(self, plant: Plant | None, model: Model) -> SigmaPointFilter:
        rule, rest = SigmaPointRule(self.radius, curved=True), self._open_loop(plant, model)
        return replace(tracking_filter(plant, model), rule=rule, open_loop=rest)

    def _estimated(self, problem: Problem, bank: FilterBank) -> Estimate:
        followed = self.follower(problem.plant, problem.model)(problem, bank, -math.inf)
        last, reports = collected(followed, problem, partial(self.progress, "filtering"))
        statistics = {"status": "filtered", "steps": len(reports), "evidence": last.hypotheses[0].state.evidence}
        fit = make_causal_estimate(self.method, self._as_fed(problem), reports, statistics, self.limit)
        return fit.check_fit(self.max_misfit)


@dataclass(frozen=True)
class UKFSmoother(_Unscented):
    """Estimates states and parameters from a whole log: the filter forward, then Rauch–Tung–Striebel back."""

    def estimate(self, plant: Plant, log: Log) -> Estimate:
        """Each row from all rows."""
        with single_threaded():
            return self.conclude(explained(plant, log, self.progress))

    def conclude(self, problem: Problem) -> Estimate:
        """As `estimate`, for a log that has been `explained` already."""
        with single_threaded():
            forward, found = self._filter(problem), problem.pasts
            if forward.open_loop:
                return self._smoothed(forward, problem, [self._open_loop_start(forward, problem, found[0])])
            rivals = (one.beliefs for one in found if one.neg_log_evidence < found[0].neg_log_evidence + _RIVAL)
            tracks = [forward.initial_state(prior, problem.start, problem.used, likely) for prior, likely in rivals]
            return self._smoothed(forward, problem, tracks)

    def solve(self, problem: Problem) -> Estimate:
        """As `estimate`, for a problem about any model, from its own prior."""
        check_type(problem, "problem", Problem)
        with single_threaded():
            forward = self._filter(problem)
            return self._smoothed(forward, problem, [forward.initial_state(problem.prior, problem.start, problem.used)])

    def _filter(self, problem: Problem) -> SigmaPointFilter:
        rest = self._open_loop(problem.plant, problem.model)
        return SigmaPointFilter(problem.model, SigmaPointRule(self.radius, curved=True), open_loop=rest)

    def _smoothed(self, forward: SigmaPointFilter, problem: Problem, tracks: list[FilterState]) -> Estimate:
        forward, problem = replace(forward, for_smoother=True), self._as_fed(problem)
        passes: list[tuple[float, list[Moments], list[Incident]]] = []
        lost = []
        for track in tracks:
            try:
                passes.append(self._pass(forward, problem, track))
            except SolverError:
                if track is tracks[-1] and not passes:
                    raise
                lost.append(dropped(0.0))
        evidences, paths, incidents = zip(*sorted(passes, key=lambda one: -one[0]), strict=True)
        path = [Moments.collapse(at, evidence_weights(list(evidences))) for at in zip(*paths, strict=True)]
        statistics: dict[str, Any] = {"status": "smoothed", "steps": len(path) - 1, "evidence": evidences[0]}
        trajectory, spread = stack_moments(problem.model, path)
        fit = Estimate(
            "ukf-smoother", problem, trajectory, problem.inflate(spread), statistics, self.limit, lost + incidents[0]
        )
        return fit.check_fit(self.max_misfit)

    def _pass(
        self, forward: SigmaPointFilter, problem: Problem, track: FilterState
    ) -> tuple[float, list[Moments], list[Incident]]:
        evidence, incidents = 0.0, []

        def watched() -> Iterator[StepResult]:
            nonlocal evidence
            for stage in report_progress(forward.run(problem, track), problem, partial(self.progress, "smoothing")):
                evidence = stage.state.evidence
                incidents.extend(stage.incidents)
                yield stage

        path = smooth_backward(forward, track.belief[: forward.layout.errors], watched())
        return evidence, path, incidents
