"""Scoring every suspect at every time, in one pass of a filter and its smoother."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from adm1opt.arrays import Array
from adm1opt.digester.system import get_plant
from adm1opt.digester.unknowns import NOISE_SCALES, build_estimation_model
from adm1opt.errors import SolverError
from adm1opt.inference.adaptive_noise import NoisePolicy
from adm1opt.inference.gaussian import Gaussian, PriorComponent
from adm1opt.inference.kalman import SigmaPointFilter, StepResult, make_failure
from adm1opt.inference.problem import Problem
from adm1opt.inference.rts import score_jumps
from adm1opt.reconciliation.suspects import FaultHypothesis, directions, lacking, suspects_of


class Jump(NamedTuple):
    """A suspect, by its position, that jumps by the logarithm `size` at the start of a step.

    `evidence` is the logarithm of the readings' density if it jumps at all, times the prior chance of that.
    `span` is the steps between which it jumps, nine times in ten.
    """

    suspect: int
    step: int
    size: float
    evidence: float
    span: tuple[int, int]


class Pass(NamedTuple):
    """A filter's way through a log.

    Attributes:
        null_evidence: the log density of the readings, without any further jump.
        jumps: the likeliest one of each suspect.
        sigmas: each reading's distance from its prediction, with the jump that was tried.
    """

    null_evidence: float
    jumps: list[Jump]
    sigmas: Array

    @property
    def evidence(self) -> float:
        return max(self.null_evidence, *(jump.evidence for jump in self.jumps))


@dataclass(frozen=True, eq=False)
class JumpTest:
    """Tries jumps on a plant's problem."""

    problem: Problem

    @cached_property
    def suspects(self) -> list[FaultHypothesis]:
        return suspects_of(self.problem)

    def passes(self, past: PriorComponent, known: tuple[Jump, ...], tried: Jump | None = None) -> list[Pass]:
        """At ever greater roughness, for as long as that pays. None if the model cannot follow the readings.

        The `known` jumps are taken as fact. Scores are linear, and exact only near the `tried` one.
        """
        try:
            return NoisePolicy(NOISE_SCALES, adaptive=True).try_scales(partial(self._pass, past, known, tried))
        except SolverError:
            return []

    def _pass(
        self, past: PriorComponent, known: tuple[Jump, ...], tried: Jump | None, rough: float, price: float
    ) -> Pass:
        problem, extra = self.problem, lacking(self.problem, self.suspects)
        model = build_estimation_model(get_plant(problem), problem.readings, rough, extra)
        forward, along = SigmaPointFilter(model, for_smoother=True), directions(model, self.suspects)
        pinned = np.log([one.value for one in extra]), np.diag([one.std for one in extra])
        prior, guide = (
            Gaussian(np.append(b.mean, pinned[0]), block_diag(b.factor, pinned[1]))
            for b in (past.prior, past.linearisation)
        )
        track, sigmas = forward.initial_state(prior, problem.start, problem.used, guide), []

        def moved(belief: Gaussian, made: tuple[Jump | None, ...], step: int) -> Gaussian:
            for jump in made:
                if jump and jump.step == step:
                    shift = np.pad(jump.size * along[:, jump.suspect], (0, len(belief.mean) - len(along)))
                    belief = replace(belief, mean=belief.mean + shift)
            return belief

        def stages() -> Iterator[StepResult]:
            nonlocal track
            for k, step in enumerate(problem.iterate_steps()):
                assert track.linearisation
                track = replace(
                    track,
                    belief=moved(track.belief, known, k),
                    linearisation=moved(track.linearisation, (*known, tried), k),
                )
                if (stage := forward.step(track, step)) is None:
                    raise make_failure(problem, step)
                track = stage.state
                sigmas.append(stage.sigmas)
                yield stage

        score, information = score_jumps(forward, prior, stages(), along)
        evidence, found = track.evidence - price, []
        for j, suspect in enumerate(self.suspects):
            odds, sizes = suspect.odds(score[:, j], information[:, j])
            step, summed = int(odds.argmax()), np.logaddexp.accumulate(odds)
            first, last = np.searchsorted(summed, summed[-1] + np.log([0.05, 0.95])).tolist()
            span = min(first, step), max(last, step)
            found.append(Jump(j, step, float(sizes[step]), evidence + float(summed[-1]), span))
        return Pass(evidence, found, np.concatenate(sigmas))
