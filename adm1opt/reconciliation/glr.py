"""The generalised likelihood ratio (GLR) test for a lasting jump in a sensor's gain, a feed or a kinetic constant.

It follows Willsky and Jones (1976, A generalized likelihood ratio approach to the detection and estimation of jumps in
linear systems, IEEE Trans. Autom. Control 21). One pass of a filter and its smoother scores every hypothesis at every
time. Where they maximise over the jump's size and time, we integrate over a prior for both. Those priors are our own.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import block_diag

from adm1opt.adm1da.parameters import KINETICS
from adm1opt.adm1da.species import GAS_FLOWS
from adm1opt.arrays import Array, Float
from adm1opt.dae.data import Schedule
from adm1opt.digester.system import get_plant
from adm1opt.digester.unknowns import build_estimation_model
from adm1opt.errors import SolverError
from adm1opt.inference.gaussian import Gaussian, PriorComponent
from adm1opt.inference.kalman import SigmaPointFilter, StepResult, make_failure
from adm1opt.inference.model import Parameter
from adm1opt.inference.problem import Problem
from adm1opt.inference.rts import score_jumps

# A jump's size is the logarithm of a factor. These are the standard deviations of its prior.
_SENSOR_STD = 0.3
_PH_STD = 0.05
_FEED_STD = 0.5
_RECORD_STEP_STD = 0.1
_KINETICS_STD = 1.0
# Smaller jumps are within what any plant does.
_MIN_FEED_JUMP = 0.15
_MIN_KINETICS_JUMP = 0.4
MAX_JUMP = 2.0  # No larger jump is put into the model. A larger step in a record is a feed that starts or stops.
_START_CHANCE = 0.1  # The chance that a fault was there all along.
_STEP_RATIO = 3.0  # A step in a feed's record is so many times its noise, and the changes around it.
_PINNED_STD = 1e-3  # The uncertainty of a parameter that is in the model only so that it can jump.

ByStep = Float[Array, "steps"]


@dataclass(frozen=True, eq=False)
class FaultHypothesis:
    """Something that may have jumped.

    Attributes:
        kind: the cause that a finding would name.
        names: the sensors, feeds or kinetic constants that jump together.
        parameters: the model's names for their factors.
        std: the prior standard deviation of the jump's size.
        min_size: the smallest size that matters.
        record_steps: the size of each sudden change in a feed's record, and zero elsewhere. If it is given, the
            hypothesis is that one of those changes never reached the digester, which fixes both a time and a size.
        log_prior: the logarithm of its prior probability among all hypotheses.
    """

    kind: Literal["sensor", "feed", "model"]
    names: tuple[str, ...]
    parameters: tuple[str, ...]
    std: float
    min_size: float
    record_steps: ByStep | None = None
    log_prior: float = 0.0

    def find_jump(self, score: ByStep, information: ByStep, null_evidence: float) -> "Jump":
        """Return the likeliest jump, from what `score_jumps` gives and the log evidence without any jump."""
        if self.record_steps is None:
            mean = np.zeros(1)
            chance = np.full(len(score), (1 - _START_CHANCE) / len(score))
            chance[0] = _START_CHANCE
        else:
            mean = -self.record_steps
            chance = (mean != 0) / np.count_nonzero(mean)
        precision = information + self.std**-2
        sizes = (score + mean / self.std**2) / precision
        log_ratio = (precision * sizes**2 - (mean / self.std) ** 2 - np.log(precision * self.std**2)) / 2
        with np.errstate(divide="ignore"):
            log_odds = log_ratio + self.log_prior + np.log(chance * (np.abs(sizes) >= self.min_size))
        step = int(log_odds.argmax())
        summed = np.logaddexp.accumulate(log_odds)
        first, last = np.searchsorted(summed, summed[-1] + np.log([0.05, 0.95])).tolist()
        span = min(first, step), max(last, step)
        return Jump(self, step, float(sizes[step]), null_evidence + float(summed[-1]), span)


class Jump(NamedTuple):
    """A jump of `size` in the logarithm of a hypothesis's parameters, at the start of `step`.

    Attributes:
        evidence: the logarithm of the readings' density if it jumps at any time, times the prior chance of that.
        span: the steps between which it jumps, nine times in ten.
    """

    hypothesis: FaultHypothesis
    step: int
    size: float
    evidence: float
    span: tuple[int, int]


class FilterPass(NamedTuple):
    """One pass of the test through a log.

    Attributes:
        null_evidence: the log density of the readings, without any further jump.
        jumps: the likeliest jump under each hypothesis.
        sigmas: each reading's normalised innovation.
    """

    null_evidence: float
    jumps: dict[FaultHypothesis, Jump]
    sigmas: Float[Array, "readings"]

    @property
    def evidence(self) -> float:
        """The greatest log evidence, with or without a jump. The level of process noise is chosen by it."""
        return max(self.null_evidence, *(jump.evidence for jump in self.jumps.values()))


class JumpTest:
    """The test on one plant's problem. Parameters that may jump, but that it holds fixed, are added as pinned ones."""

    def __init__(self, problem: Problem) -> None:
        plant = get_plant(problem)
        self.problem = problem
        self.hypotheses = list_hypotheses(problem)
        names = dict.fromkeys(name for hypothesis in self.hypotheses for name in hypothesis.parameters)
        self._pinned = [
            Parameter(name, plant.value(name), _PINNED_STD)
            for name in names
            if name not in problem.model.parameter_names
        ]
        self._model = build_estimation_model(plant, problem.readings, extra=self._pinned)
        self._directions = {h: np.isin(self._model.point_names, h.parameters).astype(float) for h in self.hypotheses}

    def run(self, start: PriorComponent, known: Sequence[Jump], *tried: Jump) -> list[FilterPass]:
        """Run the test at ever more process noise, for as long as the evidence rises.

        Args:
            start: the prior.
            known: the jumps that are taken as fact.
            tried: a jump at which the filter is linearised. Scores are linear, and so exact only near it.

        Returns:
            A pass for each level of noise, or none if the model cannot follow the readings.
        """
        try:
            return self._model.noise_policy.try_scales(partial(self._run_pass, start, known, [*known, *tried]))
        except SolverError:
            return []

    def _run_pass(
        self, start: PriorComponent, known: Sequence[Jump], linearised: Sequence[Jump], scale: float, penalty: float
    ) -> FilterPass:
        problem = self.problem
        kalman = SigmaPointFilter(self._model.with_noise_scale(scale), for_smoother=True)
        prior = self._append_pinned(start.prior)
        state = kalman.initial_state(prior, problem.start, problem.used, self._append_pinned(start.linearisation))
        sigmas = []

        def iterate_results() -> Iterator[StepResult]:
            nonlocal state
            for k, step in enumerate(problem.iterate_steps()):
                assert state.linearisation
                belief = self._apply_jumps(state.belief, known, k)
                linearisation = self._apply_jumps(state.linearisation, linearised, k)
                if (result := kalman.step(replace(state, belief=belief, linearisation=linearisation), step)) is None:
                    raise make_failure(problem, step)
                state = result.state
                sigmas.append(result.sigmas)
                yield result

        directions = np.column_stack(list(self._directions.values()))
        score, information = score_jumps(kalman, prior, iterate_results(), directions)
        evidence = state.evidence - penalty
        jumps = {h: h.find_jump(score[:, j], information[:, j], evidence) for j, h in enumerate(self.hypotheses)}
        return FilterPass(evidence, jumps, np.concatenate(sigmas))

    def _append_pinned(self, belief: Gaussian) -> Gaussian:
        mean = np.append(belief.mean, np.log([parameter.value for parameter in self._pinned]))
        return Gaussian(mean, block_diag(belief.factor, _PINNED_STD * np.eye(len(self._pinned))))

    def _apply_jumps(self, belief: Gaussian, jumps: Sequence[Jump], step: int) -> Gaussian:
        for jump in jumps:
            if jump.step == step:
                shift = jump.size * self._directions[jump.hypothesis]
                belief = replace(belief, mean=belief.mean + np.pad(shift, (0, len(belief.mean) - len(shift))))
        return belief


def list_hypotheses(problem: Problem) -> list[FaultHypothesis]:
    """Return a hypothesis for each sensor, feed and kinetic constant, and for all gas meters or all feeds at once."""
    plant = get_plant(problem)
    found = []
    relative_std = {}
    for j, name in enumerate(plant.sensors):
        if (values := problem.used.value[problem.used.sensor == j]).any():
            level = np.abs(values).mean()
            relative_std[name] = float(problem.model.instruments[j].noise(level) / level)
    gas_meters = [name for name in relative_std if plant.sensors[name].measures in GAS_FLOWS]
    for names in _list_groups(list(relative_std), gas_meters):
        std = _PH_STD if plant.sensors[names[0]].measures == "pH" else _SENSOR_STD
        gains = tuple(f"{name}.gain" for name in names)
        found.append(FaultHypothesis("sensor", names, gains, std, min(relative_std[name] for name in names)))

    fed = [name for name, flows in zip(plant.feeds, problem.steps.values.T, strict=False) if flows.any()]
    for names in _list_groups(fed, fed):
        flow = FaultHypothesis("feed", names, tuple(f"{name}.level" for name in names), _FEED_STD, _MIN_FEED_JUMP)
        found.append(flow)
        # A drifting strength takes up a richer substrate, and a jump in the flow does not look quite like one.
        if set(strengths := tuple(f"{name}.strength" for name in names)) <= set(plant.drifts):
            found.append(replace(flow, parameters=strengths))
        if (steps := find_record_steps(problem.steps.select(names))).any():
            found.append(replace(flow, std=_RECORD_STEP_STD, record_steps=steps))
    found += [FaultHypothesis("model", (name,), (name,), _KINETICS_STD, _MIN_KINETICS_JUMP) for name in KINETICS]

    # Each family is equally likely, and so is each hypothesis within its family.
    families = [(hypothesis.kind, hypothesis.record_steps is None) for hypothesis in found]
    return [
        replace(hypothesis, log_prior=-np.log(len(set(families)) * families.count(family)))
        for hypothesis, family in zip(found, families, strict=True)
    ]


def _list_groups(each: list[str], together: list[str]) -> list[tuple[str, ...]]:
    singles: list[tuple[str, ...]] = [(name,) for name in each]
    return [*singles, tuple(together)] if len(together) > 1 else singles


def find_record_steps(feeds: Schedule) -> ByStep:
    """Return the logarithm of each sudden change in the sum of some feeds, and zero elsewhere.

    Such a change is far larger than the record's noise, and than the changes just before and after it. So a ramp has
    none. Pauses between doses do not count.
    """
    flows = feeds.values.sum(axis=1)
    steps = np.zeros(len(flows))
    if len(fed := np.flatnonzero(flows)) > 1:
        changes = np.diff(np.log(flows[fed]))
        around = sliding_window_view(np.pad(np.abs(changes), 2), 5)[:, [0, 1, 3, 4]].mean(axis=1)
        noise = np.sqrt(2) * feeds.rel_std[fed[1:]].min(axis=1)
        threshold = np.maximum(_STEP_RATIO * np.maximum(noise, around), _MIN_FEED_JUMP)
        steps[fed[1:]] = np.where((threshold < np.abs(changes)) & (np.abs(changes) < MAX_JUMP), changes, 0)
    return steps
