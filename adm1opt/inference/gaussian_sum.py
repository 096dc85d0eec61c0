"""A Gaussian-sum filter: one filter for each component of the prior, weighted by how well each predicts.

The method is that of Alspach and Sorenson (1972, IEEE Trans. Autom. Control 17). A filter that starts wide settles on
what its first linearisations suggest, and cannot take that back. So on a few days of the first weeks the initialiser
is asked again, and new filters go through the record from its start to join the others.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from adm1opt.arrays import Array, Float
from adm1opt.dae.data import GAP_REL_STD, Readings, Schedule
from adm1opt.errors import SolverError
from adm1opt.inference.adaptive_noise import overall_inflation
from adm1opt.inference.causal import StepReport
from adm1opt.inference.gaussian import Gaussian, PriorComponent
from adm1opt.inference.initialiser import Initialiser
from adm1opt.inference.kalman import FilterState, Incident, SigmaPointFilter, StepResult, make_failure
from adm1opt.inference.problem import Problem
from adm1opt.times import round_to_microseconds

REINITIALISATION_DAYS = (1.0, 4.0, 16.0)
COLLAPSE_DAY = 24.0  # From this day on, the filters are one.
_MAX_FILTERS = 4
_THOROUGH_DAYS = (2.0, 8.0)  # A thorough bank is reinitialised on these days too, and keeps more filters.
_THOROUGH_MAX_FILTERS = 6
_MARGIN = 15.0  # A filter whose log evidence is this far behind the best is dropped.
# Weights are tempered, since linearisation alone changes a filter's log evidence by a few units.
_TEMPERATURE = 2.5


@dataclass(frozen=True)
class Hypothesis:
    """One filter of a bank: its state, and the `label` and `latent` belief of the component that it started from."""

    state: FilterState
    label: str = ""
    latent: Gaussian | None = None

    @classmethod
    def from_component(
        cls, kalman: SigmaPointFilter, problem: Problem, component: PriorComponent, until: float
    ) -> Self:
        """Start a filter at a problem's start, from a component that was found from the readings up to `until`."""
        prior, linearisation = component.beliefs
        state = kalman.initial_state(prior, problem.start, problem.used[problem.used.end <= until], linearisation)
        return cls(state, component.label, component.latent)


@dataclass(frozen=True)
class FilterBank:
    """The filters at one time, the most probable first.

    Attributes:
        initialised_until: the last day that the initialiser has seen. Until then, filters keep their linearisations.
        thorough: whether each reinitialisation starts afresh, and not only near the filters that are left.
    """

    time: float
    hypotheses: tuple[Hypothesis, ...]
    initialised_until: float = np.inf
    thorough: bool = False

    @classmethod
    def from_problem(cls, kalman: SigmaPointFilter, problem: Problem, thorough: bool = False) -> Self:
        """Make the bank at the start of a problem that has been initialised."""
        assert problem.mixture
        until = problem.mixture.until
        components = problem.mixture.select_plausible(_MARGIN)
        hypotheses = tuple(Hypothesis.from_component(kalman, problem, component, until) for component in components)
        return cls(problem.start, hypotheses, min(until, problem.times[-1]), thorough)

    @property
    def next_reinitialisation(self) -> float:
        """The day on which the initialiser is next asked. It is infinite if that will not happen."""
        days = (*REINITIALISATION_DAYS, *(_THOROUGH_DAYS if self.thorough else ())) if self.hypotheses[0].latent else ()
        return min((day for day in days if day > self.initialised_until), default=np.inf)

    @property
    def looks_back_to(self) -> float:
        """The earliest day whose data it may still need."""
        return -np.inf if self.next_reinitialisation < np.inf else self.time


@dataclass(frozen=True)
class BankStep:
    """One step of a bank: the bank after it, each filter's result, and their weights before its readings."""

    bank: FilterBank
    results: list[StepResult]
    weights: Float[Array, "filters"]
    incidents: list[Incident]

    @property
    def predicted(self) -> Gaussian:
        """The bank's belief after the step, before its readings."""
        return Gaussian.collapse([result.predicted for result in self.results], self.weights)


def evidence_weights(evidences: Sequence[float]) -> Float[Array, "filters"]:
    """Return the weights of filters that have these log evidences."""
    odds = np.exp(np.subtract(evidences, max(evidences)) / _TEMPERATURE)
    return odds / odds.sum()


def failure_incident(day: float) -> Incident:
    """Describe a filter that was dropped because it failed."""
    return Incident(day, "dropped", "a hypothesis about the past could not be integrated")


def run_bank(
    kalman: SigmaPointFilter, initialiser: Initialiser, problem: Problem, bank: FilterBank
) -> Iterator[BankStep]:
    """Filter a problem from the bank's time on. It must have the data from `bank.looks_back_to` on.

    Raises:
        SolverError: if no filter can be integrated through a step.
    """
    for step in problem.cut_before(bank.time).iterate_steps():
        alive = [(old, result) for old in bank.hypotheses if (result := kalman.step(old.state, step))]
        if not alive:
            raise make_failure(problem, step)
        incidents = list(alive[0][1].incidents)
        if len(alive) < len(bank.hypotheses):
            incidents.append(failure_incident(step.end))
        weights = evidence_weights([old.state.evidence for old, _ in alive])

        is_due = step.end >= bank.next_reinitialisation
        bank = replace(bank, time=step.end, hypotheses=tuple(replace(old, state=new.state) for old, new in alive))
        bank = _prune(_reinitialise(kalman, initialiser, problem, bank) if is_due else bank)
        yield BankStep(bank, [result for _, result in alive], weights, incidents)


def _reinitialise(kalman: SigmaPointFilter, initialiser: Initialiser, problem: Problem, bank: FilterBank) -> FilterBank:
    """Add filters that start from a new prior and have caught up with the bank. Those that fail are left out."""
    previous = {} if bank.thorough else {old.label: old.latent for old in reversed(bank.hypotheses) if old.latent}
    hypotheses = list(bank.hypotheses)
    with suppress(SolverError):
        for component in initialiser.refine(problem, bank.time, previous).components:
            with suppress(SolverError):
                new = Hypothesis.from_component(kalman, problem, component, bank.time)
                result = next(result for result in kalman.run(problem, new.state) if result.step.end >= bank.time)
                hypotheses.append(replace(new, state=result.state))
    return replace(bank, hypotheses=tuple(hypotheses), initialised_until=bank.time)


def _prune(bank: FilterBank) -> FilterBank:
    """Keep the best filters, drop linearisations that have run out, and merge the filters on `COLLAPSE_DAY`."""
    ranked = sorted(bank.hypotheses, key=lambda hypothesis: -hypothesis.state.evidence)
    best, *others = ranked[: _THOROUGH_MAX_FILTERS if bank.thorough else _MAX_FILTERS]
    kept = [best, *(other for other in others if other.state.evidence > best.state.evidence - _MARGIN)]
    if bank.time >= bank.initialised_until:
        kept = [replace(old, state=replace(old.state, linearisation=None)) for old in kept]
    if bank.time >= COLLAPSE_DAY and len(kept) > 1:
        weights = evidence_weights([old.state.evidence for old in kept])
        belief = Gaussian.collapse([old.state.belief for old in kept], weights)
        kept = [replace(kept[0], state=replace(kept[0].state, belief=belief))]
    return replace(bank, hypotheses=tuple(kept))


def make_report(kalman: SigmaPointFilter, problem: Problem, done: BankStep) -> StepReport:
    """Return the bank's estimate after a step, and how the step's readings compared with its predictions."""
    model = kalman.model
    best = done.results[0]
    step = best.step
    weights = evidence_weights([result.state.evidence for result in done.results])
    updated = Gaussian.collapse([result.update.belief[model.layout.reported] for result in done.results], weights)
    if (factor := overall_inflation(best.inflation)) > 1:
        updated = replace(updated, factor=factor * updated.factor)

    belief = done.predicted
    due = step.readings[step.due]
    rows = step.find_read_rows(model.layout)
    used = ~best.rejected
    noise = model.reading_std(due, belief.mean[rows])
    innovations = belief.mean[rows], np.sqrt(belief[rows].variance + noise**2) * best.inflation[due.sensor]
    nis = belief[rows[used]].condition(np.arange(used.sum()), due.value[used], noise[used]).nis

    # An average that is stamped at the start of its period ends here, but belongs to an earlier row. So this row's
    # predictions may use it.
    earlier = due.arrival < step.end
    known = earlier & used
    belief = belief.condition(rows[known], due.value[known], noise[known], kalman.open_rows).belief
    sensors = np.arange(len(model.instruments))
    predicted_rows = model.layout.predictions.start + sensors
    predicted_rows[due.sensor[~earlier]] = rows[~earlier]
    expected = np.array([belief.mean[predicted_rows], belief[predicted_rows].variance])
    if model.has_averages:
        begun = step.readings[step.readings.start == step.end]
        if len(coming := begun[(begun.arrival == step.end) & (begun.end > step.end)]):
            state = replace(best.state, belief=belief[model.layout.carried], linearisation=None)
            expected[:, coming.sensor] = _predict_averages(kalman, problem, step.end, state, coming)
    expected[1] = np.hypot(np.sqrt(expected[1]), model.instrument_std(sensors, expected[0])) * best.inflation

    return StepReport(
        step.end,
        kalman.get_moments(updated),
        expected,
        due,
        innovations,
        used,
        nis,
        best.state.monitor.lost,
        kalman.levels[best.state.monitor.level],
        done.incidents,
        inflation=best.inflation[due.sensor],
    )


def _predict_averages(
    kalman: SigmaPointFilter, problem: Problem, now: float, state: FilterState, coming: Readings
) -> Float[Array, "2 coming"]:
    """Return the means and variances of averages whose period begins now, without using them or any later row."""
    found = np.empty((2, len(coming)))
    schedule = _extrapolate_controls(problem, now)
    for end in np.unique(coming.end):
        ending = coming.end == end
        ahead = problem.replace(schedule=schedule, readings=coming[ending], start=now, times=np.zeros(0))
        *_, last = kalman.run(ahead, state)
        predicted = last.predicted[last.step.find_read_rows(kalman.model.layout)]
        found[:, ending] = predicted.mean, predicted.variance
    return found


def _extrapolate_controls(problem: Problem, now: float) -> Schedule:
    """Return the controls of the next two rows, as far as the row at `now` tells them.

    A rate holds, and a dose lasts as long as the last row did. What no row has told yet is unknown.
    """
    schedule = problem.schedule
    row = int(np.searchsorted(problem.times, now))
    spacing = np.diff(problem.times[max(row - 1, 0) :][:2]).sum() or schedule.edges[-1] - now
    ahead = schedule.regrid(now + np.array([0, 1e-9, 2e-9]))
    channels = problem.system.controls.values()
    from_now = [channel.stamp == "start" for channel in channels]
    known = np.array([from_now, [channel.stamp == "start" and not channel.is_amount for channel in channels]], bool)
    return Schedule(
        schedule.names,
        round_to_microseconds(now + spacing * np.arange(3)),
        np.where(known, ahead.values, schedule.recent_mean(now)),
        np.where(~known & np.array([channel.is_feed for channel in channels], bool), GAP_REL_STD, ahead.rel_std),
        np.where(known, ahead.record, -2),
    )
