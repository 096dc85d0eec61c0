"""The square-root unscented Kalman filter, and its smoother."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Any, ClassVar, Literal

from adm1opt.core.analyses import CRITICAL_FOS_TAC
from adm1opt.errors import InputError, SolverError
from adm1opt.estimation.estimate import Estimate, check_limit
from adm1opt.estimation.explanations import Explanation, explain
from adm1opt.estimation.filtering import Filter, Incident, Stage, Track
from adm1opt.estimation.gaussian import Gaussian
from adm1opt.estimation.posing import FIRST_LOOK, explained, outline
from adm1opt.estimation.problem import Moments, Problem, gathered
from adm1opt.estimation.residuals import require_fit, require_witness
from adm1opt.estimation.restlessness import Restlessness
from adm1opt.estimation.smoothing import backward, reported
from adm1opt.estimation.spikes import SpikeGate
from adm1opt.estimation.unknowns import ROUGHNESS, estimation_model, walks
from adm1opt.estimation.unscented import UNSCENTED, Rule
from adm1opt.filters.bank import Bank, Hypothesis, rounds, weights_of
from adm1opt.filters.blocks import open_loop
from adm1opt.filters.reporting import report
from adm1opt.online.report import Report, causal_estimate
from adm1opt.online.run import Run
from adm1opt.plant.events import GAP_REL_STD, Readings
from adm1opt.plant.log import Log
from adm1opt.plant.plant import Plant
from adm1opt.progress import Progress, silent
from adm1opt.runtime import focused
from adm1opt.simulation.model import Model

_FIRST_GENERATIONS = 2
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
        if self.feed not in ("reported", "known"):
            raise InputError(f"feed should be 'reported' or 'known', not {self.feed!r}")
        if not 0.01 <= self.radius <= 10:
            raise InputError(f"radius should be between 0.01 and 10, not {self.radius}")
        check_limit(self.limit)
        if self.blocks is not None:
            object.__setattr__(self, "blocks", (self.blocks,) if isinstance(self.blocks, str) else tuple(self.blocks))

    def _filter(self, problem: Problem, roughness: Sequence[float]) -> Filter:
        """Only a plant's filter doubts its readings and its process noise. Another problem is taken at its word."""
        plant, model = problem.plant, problem.model
        levels = walks(plant, model, roughness) if plant else None
        rest = open_loop(model, self.blocks, bool(plant))
        return Filter(model, Rule(self.radius, curved=True), bool(plant), levels, rest)

    def _as_fed(self, problem: Problem) -> Problem:
        if self.feed == "reported":
            return problem
        stated = problem.schedule.rel_std
        return replace(problem, schedule=replace(problem.schedule, rel_std=stated * (stated >= GAP_REL_STD)))

    def _open_loop_start(self, forward: Filter, problem: Problem, best: Explanation) -> Track:
        """States that no reading may correct start where the first search has put them, and keep the prior's spread."""
        prior, likely = best.beliefs
        return forward.begin(Gaussian(likely.mean, prior.factor), problem.start, problem.used[:0], likely)

    def _checked(self, estimate: Estimate) -> Estimate:
        readings = estimate.readings
        if estimate.innovations is not None:
            # A filter's path has not yet seen the average that it is held against. Its innovations allow for that.
            used = estimate.innovations.query("used")
            surprise = (used["sigmas"] ** 2).groupby(used["sensor"]).mean() ** 0.5
            readings = readings[readings["sensor"].isin(surprise.index[surprise > self.max_misfit])]
        require_fit(readings, self.max_misfit, estimate.problem.source, once=math.inf)
        require_witness(estimate.values, estimate.problem)
        return estimate


@dataclass(frozen=True)
class UKF(_Unscented):
    """Estimates states and parameters causally: over a log, or one sample at a time."""

    method: ClassVar[str] = "ukf"
    stored: ClassVar[tuple[type, ...]] = (Bank, Hypothesis, Restlessness, SpikeGate, Track)

    def estimate(self, plant: Plant, log: Log) -> Estimate:
        """Each row from the rows up to it. Only the prior looks ahead, at the first day."""
        with focused():
            return self._estimated(*self.begin(plant, log))

    def solve(self, problem: Problem) -> Estimate:
        """As `estimate`, for a problem about any model, from its own prior."""
        with focused():
            return self._estimated(problem, self._from_prior(problem))

    def start(self, plant: Plant, log: Log, *, late: str | timedelta = "14d") -> Run:
        """Go through a log of at least one row, and wait for more. A reading may come up to `late` after its time."""
        return Run.start(self, plant, log, late)

    def model(self, plant: Plant, opening: Readings) -> Model:
        return estimation_model(plant, opening, ROUGHNESS[1])

    def begin(self, plant: Plant, log: Log) -> tuple[Problem, Bank]:
        """The problem of a log, and the bank before its first row."""
        problem = outline(plant, log, ROUGHNESS[1], FIRST_LOOK)
        forward, days = self._filter(problem, ROUGHNESS[1:]), min(FIRST_LOOK, problem.schedule.edges[-1])
        found = explain(problem, days, partial(self.progress, "finding the digester's past"), _FIRST_GENERATIONS)
        problem = replace(problem, prior=found[0].beliefs[0])
        if forward.open_loop:
            return problem, Bank(problem.start, (Hypothesis(self._open_loop_start(forward, problem, found[0])),), days)
        return problem, Bank.of(forward, problem, found, days)

    def follow(self, problem: Problem, bank: Bank) -> Iterator[tuple[Bank, Report]]:
        """The bank and its report after each step from the bank's time on."""
        forward, problem = self._filter(problem, ROUGHNESS[1:]), self._as_fed(problem)
        for done in rounds(forward, problem, bank):
            yield done.bank, report(forward, problem, done)

    def _from_prior(self, problem: Problem) -> Bank:
        track = self._filter(problem, ROUGHNESS[1:]).begin(problem.prior, problem.start, problem.used[:0])
        return Bank(problem.start, (Hypothesis(track),))

    def _estimated(self, problem: Problem, bank: Bank) -> Estimate:
        reports, statistics = [], {"status": "filtered", "steps": len(problem.grid) - 1}
        for last, one in self.follow(problem, bank):
            reports.append(one)
            statistics["evidence"] = last.hypotheses[0].track.evidence
            self.progress("filtering", (len(reports) + 1) / len(problem.grid))
        return self._checked(causal_estimate(self.method, self._as_fed(problem), reports, statistics, self.limit))


@dataclass(frozen=True)
class UKFSmoother(_Unscented):
    """Estimates states and parameters from a whole log: the filter forward, then Rauch–Tung–Striebel back."""

    def estimate(self, plant: Plant, log: Log) -> Estimate:
        """Each row from all rows."""
        with focused():
            problem, found = explained(plant, log, self.progress)
            forward = replace(self._filter(problem, ()), walks=None, skip_spikes=False)
            if forward.open_loop:
                return self._smoothed(forward, problem, [self._open_loop_start(forward, problem, found[0])])
            rivals = (one.beliefs for one in found if one.implausibility < found[0].implausibility + _RIVAL)
            tracks = [forward.begin(prior, problem.start, problem.used, likely) for prior, likely in rivals]
            return self._smoothed(forward, problem, tracks)

    def solve(self, problem: Problem) -> Estimate:
        """As `estimate`, for a problem about any model, from its own prior."""
        with focused():
            forward = replace(self._filter(problem, ()), walks=None, skip_spikes=False)
            return self._smoothed(forward, problem, [forward.begin(problem.prior, problem.start, problem.used)])

    def _smoothed(self, forward: Filter, problem: Problem, tracks: list[Track]) -> Estimate:
        forward, problem = replace(forward, linked=True), self._as_fed(problem)
        passes: list[tuple[float, list[Moments], list[Incident]]] = []
        dropped = []
        for track in tracks:
            try:
                passes.append(self._pass(forward, problem, track))
            except SolverError:
                if track is tracks[-1] and not passes:
                    raise
                dropped.append(Incident(0.0, "dropped", "a hypothesis about the past could not be integrated"))
        evidences, paths, incidents = zip(*sorted(passes, key=lambda one: -one[0]), strict=True)
        path = [Moments.mixture(at, weights_of(list(evidences))) for at in zip(*paths, strict=True)]
        statistics: dict[str, Any] = {"status": "smoothed", "steps": len(path) - 1, "evidence": evidences[0]}
        trajectory, spread = gathered(problem.model, path)
        return self._checked(
            Estimate("ukf-smoother", problem, trajectory, spread, statistics, self.limit, dropped + incidents[0])
        )

    def _pass(self, forward: Filter, problem: Problem, track: Track) -> tuple[float, list[Moments], list[Incident]]:
        evidence, incidents = 0.0, []

        def watched() -> Iterator[Stage]:
            nonlocal evidence
            for stage in reported(forward.stages(problem, track), problem, partial(self.progress, "smoothing")):
                evidence = stage.track.evidence
                incidents.extend(stage.incidents)
                yield stage

        path = backward(forward, track.belief[: forward.layout.errors], watched())
        return evidence, path, incidents
