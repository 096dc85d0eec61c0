"""A Gaussian-sum filter: a filter for each hypothesis about the prior and the jumps, weighted by how well it predicts.

The method is that of Alspach and Sorenson (1972, IEEE Trans. Autom. Control 17). Hypotheses branch when a jump becomes
likely, and those with the same recent causes are merged, as in the generalised pseudo-Bayesian filter (Bar-Shalom, Li
and Kirubarajan 2001, Estimation with Applications to Tracking and Navigation, section 11.6).

A filter that starts wide settles on what its first linearisations suggest, and cannot take that back. So on a few days
of the first weeks the initialiser is asked again, and a new bank goes through the record from its start.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self, TypeVar

import numpy as np

from adm1opt.arrays import Array, Float
from adm1opt.errors import SolverError
from adm1opt.inference.gaussian import Gaussian, GaussianMixture, PriorComponent
from adm1opt.inference.hypothesis import MIN_WEIGHT, Anchor, Hypothesis, HypothesisStep, Outcome
from adm1opt.inference.kalman import MAX_INTERVAL, FilterState, Incident, SigmaPointFilter, StepResult, make_failure
from adm1opt.inference.noise import EVENT_DAYS, Noise
from adm1opt.inference.problem import Problem, Step
from adm1opt.inference.robust import is_lost, update_misfit

PriorFinder = Callable[[Problem, float], GaussianMixture]  # It gives the prior from the readings up to a day.
Result = TypeVar("Result")

REINITIALISATION_DAYS = (1.0, 4.0, 16.0)
_THOROUGH_DAYS = (2.0, 8.0)  # A thorough bank is reinitialised on these days too.
_MAX_FILTERS = 8
_PRIOR_MARGIN = 12.0  # The best filter from each component of the prior is kept while its log weight is this near.


@dataclass(frozen=True)
class FilterBank:
    """The hypotheses at one time, the most probable first.

    Attributes:
        anchored: the day of their anchors.
        misfit: for each instrument, a moving average of its squared normalised innovations.
        initialised_until: the last day that the initialiser has seen. It is infinite if it is not to be asked again.
        thorough: whether it is asked more often.
    """

    time: float
    anchored: float
    hypotheses: tuple[Hypothesis, ...]
    misfit: Float[Array, "instruments"]
    initialised_until: float = np.inf
    thorough: bool = False

    @classmethod
    def from_problem(cls, problem: Problem, thorough: bool = False) -> Self:
        """Make the bank at the start of a problem that has a mixture.

        Its filters begin with the noise that the problem has `learned`, or else with their components'.
        """
        model = problem.model
        mixture = problem.mixture
        assert mixture
        start = problem.start

        def get_noise(component: PriorComponent) -> Noise:
            stated = replace(model.stated_noise, process_std=component.noise_scale * model.process_noise_std)
            variance = component.unread.variance if component.unread else None
            return replace(problem.learned or stated, prior_variance=variance)

        hypotheses = tuple(
            Hypothesis.from_state(
                model,
                component.label,
                start,
                FilterState.from_prior(component.prior, model, component.log_weight),
                get_noise(component),
            )
            for component in mixture.components
        )
        until = min(mixture.until, problem.times[-1]) if mixture.until > -np.inf else np.inf
        return cls(start, start, hypotheses, np.zeros(len(model.instruments)), until, thorough)

    @property
    def weights(self) -> Float[Array, "hypotheses"]:
        """The probability of each hypothesis."""
        return evidence_weights([hypothesis.log_weight for hypothesis in self.hypotheses])

    @property
    def log_evidence(self) -> float:
        """The log density of the readings so far, over all hypotheses."""
        return float(np.logaddexp.reduce([hypothesis.log_weight for hypothesis in self.hypotheses]))

    @property
    def lost(self) -> bool:
        """Whether no hypothesis follows one of the sensors any more, or explains why not."""
        return is_lost(self.misfit)

    @property
    def next_reinitialisation(self) -> float:
        """The day on which the initialiser is next asked. It is infinite if that will not happen."""
        days = (*REINITIALISATION_DAYS, *(_THOROUGH_DAYS if self.thorough else ()))
        return min((day for day in days if day > self.initialised_until), default=np.inf)

    @property
    def looks_back_to(self) -> float:
        """The earliest day whose data it may still need."""
        return -np.inf if self.next_reinitialisation < np.inf else self.anchored


@dataclass(frozen=True)
class BankStep:
    """One step of a bank.

    Attributes:
        bank: the bank after it.
        priors, prior_weights: each earlier hypothesis's step without a jump, and its weight before the readings.
        factors: on each instrument's stated noise, before the readings.
        outcomes: the hypotheses after the readings and before any were merged, the most probable first.
    """

    bank: FilterBank
    priors: list[StepResult]
    prior_weights: Float[Array, "priors"]
    factors: Float[Array, "instruments"]
    outcomes: list[Outcome]
    incidents: list[Incident]

    @property
    def step(self) -> Step:
        """The problem's step."""
        return self.priors[0].step

    @cached_property
    def weights(self) -> Float[Array, "outcomes"]:
        """The probability of each outcome."""
        return evidence_weights([outcome.hypothesis.log_weight for outcome in self.outcomes])

    @property
    def predicted(self) -> Gaussian:
        """The bank's belief after the step, before its readings."""
        return Gaussian.collapse([result.predicted for result in self.priors], self.prior_weights)

    def collapse_updates(self) -> Gaussian:
        """Return the bank's belief about all entries after the readings."""
        return Gaussian.collapse([outcome.result.updated for outcome in self.outcomes], self.weights)

    @property
    def updated(self) -> Gaussian:
        """Its belief about the reported entries after the readings."""
        return Gaussian.collapse([outcome.belief for outcome in self.outcomes], self.weights)


def evidence_weights(log_weights: Sequence[float]) -> Float[Array, "filters"]:
    """Return weights that add up to one, from their logarithms but for a constant."""
    odds = np.exp(np.subtract(log_weights, max(log_weights)))
    return odds / odds.sum()


def failure_incident(day: float) -> Incident:
    """Describe a filter that was dropped because it failed."""
    return Incident(day, "dropped", "a hypothesis could not be integrated")


def run_bank(
    kalman: SigmaPointFilter, problem: Problem, bank: FilterBank, find_prior: PriorFinder | None = None
) -> Iterator[BankStep]:
    """Filter a problem from the bank's time on. It must have the data from `bank.looks_back_to` on.

    Without `find_prior`, the bank is never reinitialised.

    Raises:
        SolverError: if no filter can be integrated through a step.
    """
    steps: list[Step] = []
    for step in problem.cut_before(bank.anchored).iterate_steps():
        steps = [*(earlier for earlier in steps if earlier.end > bank.anchored), step]
        if step.end <= bank.time:
            continue
        if (done := _advance(kalman, bank, steps)) is None:
            raise make_failure(problem, step)
        if find_prior and step.end >= bank.next_reinitialisation:
            done = replace(done, bank=replace(done.bank, initialised_until=step.end))
            restart = partial(_restart, kalman, problem, done, find_prior)
            noise = done.bank.hypotheses[0].noise
            with suppress(SolverError):
                done = choose_opening(restart, noise, step.end, lambda again: again.bank.log_evidence)
        bank = done.bank
        yield done


def choose_opening(
    follow: Callable[[float], Result], noise: Noise, last: float, get_evidence: Callable[[Result], float]
) -> Result:
    """Follow a record from a new prior, which is fitted either up to the day `last` or up to the first upset.

    An initialiser knows no upsets, and would bend the prior to explain one. But what looks like an upset may also be
    the error of a poor prior. So both openings are tried, and the evidence of the readings chooses.

    Args:
        follow: fits the prior up to a day, and goes through the record with it.
        noise: what a filter has found so far. Its events of the first day do not count: they leave no opening.

    Raises:
        SolverError: if neither can be followed.
    """
    onsets = sorted(event.onset for event in noise.events)
    results, errors = [], []
    for until in [last, *(onset for onset in onsets if REINITIALISATION_DAYS[0] < onset < last)][:2]:
        try:
            results.append(follow(until))
        except SolverError as error:
            errors.append(error)
    if not results:
        raise errors[0]
    return max(results, key=get_evidence)


def _restart(
    kalman: SigmaPointFilter, problem: Problem, done: BankStep, find_prior: PriorFinder, until: float
) -> BankStep:
    """Return a step as a bank takes it that has gone through the record from a prior that was fitted `until` a day.

    The step keeps the predictions that were made for it, since the new prior has seen its readings.
    """
    bank = FilterBank.from_problem(problem.replace(mixture=find_prior(problem, until)), done.bank.thorough)
    bank = replace(bank, initialised_until=done.bank.initialised_until)
    again = next(again for again in run_bank(kalman, problem, bank) if again.bank.time >= done.bank.time)
    return replace(done, bank=again.bank, outcomes=again.outcomes)


def _advance(kalman: SigmaPointFilter, bank: FilterBank, steps: Sequence[Step]) -> BankStep | None:
    """Take the last of the steps since the bank's anchors. Return None if no filter can be integrated through it."""
    step = steps[-1]
    anchors = bool(len(step.due)) or step.end > bank.anchored + MAX_INTERVAL
    alive = [
        HypothesisStep(kalman, old, steps, result, anchors)
        for old in bank.hypotheses
        if (result := kalman.step(old.state, step, old.noise))
    ]
    if not alive:
        return None
    least = max(each.log_weight for each in alive) + np.log(MIN_WEIGHT)
    outcomes = [outcome for each in alive for outcome in (each.go_on(), *each.branch(least))]
    outcomes.sort(key=lambda outcome: -outcome.hypothesis.log_weight)

    best = outcomes[0]
    sensors = step.due_readings.sensor
    residuals = best.result.residuals
    squares = residuals.mean**2 / (residuals.variance + best.hypothesis.noise.factors[sensors] ** 2)
    misfit = update_misfit(bank.misfit, sensors, squares, best.result.robust.used)

    hypotheses = [outcome.hypothesis for outcome in outcomes]
    if anchors:
        hypotheses = _prune(_merge(hypotheses, step.end))
    anchored = step.end if anchors else bank.anchored
    new = replace(bank, time=step.end, anchored=anchored, hypotheses=tuple(hypotheses), misfit=misfit)
    weights = evidence_weights([each.old.log_weight for each in alive])
    incidents = [failure_incident(step.end)] * (len(alive) < len(bank.hypotheses))
    return BankStep(new, [each.first for each in alive], weights, alive[0].old.noise.factors, outcomes, incidents)


def _merge(ranked: Sequence[Hypothesis], day: float) -> list[Hypothesis]:
    """Merge the hypotheses that have the same label and the same recent causes into the most probable of them."""
    groups = defaultdict(list)
    for hypothesis in ranked:
        causes = frozenset(event.cause for event in hypothesis.noise.events if day < event.found + EVENT_DAYS)
        groups[hypothesis.label, causes].append(hypothesis)
    merged = []
    for best, *others in groups.values():
        if others := [other for other in others if other.log_weight > best.log_weight + np.log(MIN_WEIGHT)]:
            log_weights = [each.log_weight for each in (best, *others)]
            belief = Gaussian.collapse([each.state.belief for each in (best, *others)], evidence_weights(log_weights))
            state = replace(best.state, belief=belief)
            best = replace(best, state=state, anchor=Anchor(state, best.candidates))
            best = best.reweigh(float(np.logaddexp.reduce(log_weights)))
        merged.append(best)
    return sorted(merged, key=lambda hypothesis: -hypothesis.log_weight)


def _prune(ranked: Sequence[Hypothesis]) -> list[Hypothesis]:
    """Keep the most probable hypotheses, and the best of each label unless it is far behind."""
    top = ranked[0].log_weight
    leaders = {hypothesis.label: hypothesis for hypothesis in reversed(ranked)}
    return [
        hypothesis
        for place, hypothesis in enumerate(ranked)
        if (place < _MAX_FILTERS and hypothesis.log_weight > top + np.log(MIN_WEIGHT))
        or (hypothesis is leaders[hypothesis.label] and hypothesis.log_weight > top - _PRIOR_MARGIN)
    ]
