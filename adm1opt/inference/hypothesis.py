"""One hypothesis about what has happened: a filter with its noise and its events, and the jumps that might add to them.

A jump begins as a candidate, which is linear and costs little. Once it is as likely as no jump, it gets a filter of its
own, and is then followed however large it is.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from adm1opt.arrays import Array, Float
from adm1opt.inference.gaussian import Gaussian
from adm1opt.inference.jump_search import Proposal, search_jumps
from adm1opt.inference.jumps import JumpCandidates, Posterior, get_cause_priors
from adm1opt.inference.kalman import MAX_MOVE, FilterState, Jump, SigmaPointFilter, StepResult
from adm1opt.inference.model import Model
from adm1opt.inference.noise import AFTERMATH_SHARE, Event, Noise
from adm1opt.inference.noise_levels import Levels, initial_covariance, learn_levels
from adm1opt.inference.problem import Step
from adm1opt.inference.robust import judge_outliers

MIN_WEIGHT = 1e-3  # Less probable hypotheses are not followed.
_MAX_BRANCHES = 3  # The jumps that get a filter in one step.
_MIN_SHOWN = 0.023  # A candidate that is less probable lies outside any 2σ band.


class Suspicion(NamedTuple):
    """A jump that may have happened, and its probability."""

    event: Event
    probability: float


def make_event(model: Model, cause: int, onset: float, found: float, size: float) -> Event:
    """Make the event of a jump, with its aftermath."""
    jumped = model.noise_policy.causes[cause]
    aftermath = tuple(
        (model.point_names.index(entry), float(AFTERMATH_SHARE * worth * size / jumped.size) ** 2)
        for entry, worth in ((jumped.entry, jumped.size), *jumped.unsettles)
    )
    return Event(cause, int(model.cause_entries[cause]), float(onset), found, float(size), aftermath)


class Anchor(NamedTuple):
    """A filter's state and its candidates after its last readings. The steps since then can be gone through again."""

    state: FilterState
    candidates: JumpCandidates


@dataclass(frozen=True)
class Hypothesis:
    """A filter, and what it assumes.

    Attributes:
        label: that of the prior's component from which it descends.
        state, candidates: the filter's state, and the jumps that it has not taken as fact.
        noise, levels: its noise and events, and the covariance of what it has learned of that noise.
        anchor: the same after its last readings.
        log_odds: of any of the candidates against none.
    """

    label: str
    state: FilterState
    candidates: JumpCandidates
    noise: Noise
    levels: Levels
    anchor: Anchor
    log_odds: float = -np.inf

    @classmethod
    def from_state(
        cls, model: Model, label: str, time: float, state: FilterState, noise: Noise, levels: Levels | None = None
    ) -> Self:
        """Make a hypothesis that has no candidates yet."""
        candidates = JumpCandidates.initial(model, time, len(state.belief.mean))
        levels = initial_covariance(model) if levels is None else levels
        return cls(label, state, candidates, noise, levels, Anchor(state, candidates))

    @property
    def log_weight(self) -> float:
        """The logarithm of its probability, with or without one of its candidates, but for a constant."""
        return self.state.evidence + float(np.logaddexp(0, self.log_odds))

    def reweigh(self, log_weight: float) -> Self:
        """Return it with another `log_weight`."""
        change = log_weight - self.log_weight
        state, anchored = (replace(old, evidence=old.evidence + change) for old in (self.state, self.anchor.state))
        return replace(self, state=state, anchor=self.anchor._replace(state=anchored))


class Outcome(NamedTuple):
    """A hypothesis after a step.

    Attributes:
        result: its filter's step.
        belief: about the reported entries, with the candidates that are probable enough to show.
        suspicions: those candidates.
    """

    hypothesis: Hypothesis
    result: StepResult
    belief: Gaussian
    suspicions: Sequence[Suspicion] = ()

    @property
    def sigmas(self) -> Float[Array, "due"]:
        """Each reading's innovation, over what its instrument's stated noise would explain."""
        residuals = self.result.residuals
        return -residuals.mean / np.sqrt(residuals.variance + 1)


@dataclass(frozen=True)
class HypothesisStep:
    """One step of a hypothesis.

    Attributes:
        steps: those since its anchor. The last is the present one.
        first: its filter's result, without any jump and as first linearised.
        anchors: whether the step ends with a new anchor.
    """

    kalman: SigmaPointFilter
    old: Hypothesis
    steps: Sequence[Step]
    first: StepResult
    anchors: bool

    def go_on(self) -> Outcome:
        """Return the hypothesis after the step, without the jumps that `branch` gives filters of their own."""
        model = self.kalman.model
        old = self.old
        result = self._result
        noise, levels = old.noise, old.levels
        if len(result.step.due) and model.noise_policy.adaptive:
            days = result.step.end - self.steps[0].start
            sensors = result.step.due_readings.sensor
            learned = self.first.robust.plain, sensors, self._predicted, self._effects
            noise, levels = learn_levels(model, noise, levels, days, *learned)

        candidates, posterior = self._updated
        # The candidates' odds are against the first linearisation. What a better one has gained must not count twice.
        gained = max(result.state.evidence - self.first.state.evidence, 0.0)
        if self._proposals or gained:
            candidates = replace(candidates, log_prior=candidates.log_prior - gained)
            candidates = candidates.without([proposal.place[2] for proposal in self._proposals])
            posterior = candidates.infer(get_cause_priors(model))
        log_odds = posterior.by_cause
        total = float(np.logaddexp.reduce(log_odds, initial=-np.inf))
        belief, suspicions = self._show(result, candidates, posterior, np.exp(log_odds - np.logaddexp(0, total)))
        candidates = candidates.select_rows(result.step.find_carried_rows(model.layout))
        anchor = old.anchor
        if self.anchors:
            candidates = candidates.thin(posterior)
            anchor = Anchor(result.state, candidates)
        new = Hypothesis(old.label, result.state, candidates, noise, levels, anchor, total)
        return Outcome(new, result, belief, suspicions)

    def branch(self, least: float) -> list[Outcome]:
        """Return a hypothesis for each jump that has become likely, unless its log weight would be below `least`."""
        proposed = (p for p in (*self._proposals, *self._search()) if self.first.state.evidence + p.log_odds > least)
        outcomes = [outcome for proposal in proposed if (outcome := self._follow(proposal))]
        return outcomes or [outcome for proposal in self._list_state_jumps() if (outcome := self._follow(proposal))]

    @property
    def log_weight(self) -> float:
        """The log weight after the step, by what the linear candidates say."""
        return self.first.state.evidence + float(np.logaddexp.reduce(self._updated[1].by_cause, initial=0))

    @cached_property
    def _result(self) -> StepResult:
        """The step without any jump, linearised anew if its update has gone far."""
        old = self.old
        if not (len(self.first.step.due) and self.kalman.is_far(self.first)):
            return self.first
        iterated = self.kalman.iterate(old.anchor.state, self.steps, old.noise)
        return iterated[-1] if iterated else self.kalman.damp(old.state, self.first, old.noise)

    @cached_property
    def _predicted(self) -> JumpCandidates:
        return self.old.candidates.predict(self.kalman.model, self.first)

    @cached_property
    def _effects(self) -> Float[Array, "due periods causes"]:
        """What each candidate would add to the innovation of all readings, outliers or not."""
        return self._predicted.whiten(self.first.robust.plain, self.first.residual_rows)

    @cached_property
    def _updated(self) -> tuple[JumpCandidates, Posterior]:
        """The candidates after the readings that were used."""
        update, _, used, _ = self.first.robust
        effects = self._effects if used.all() else self._predicted.whiten(update, self.first.residual_rows[used])
        candidates = self._predicted.update(update, effects) if used.any() else self._predicted
        return candidates, candidates.infer(get_cause_priors(self.kalman.model))

    @cached_property
    def _before(self) -> Posterior:
        """The candidates' odds and sizes before the readings, whatever their signs."""
        return self._predicted.infer(get_cause_priors(self.kalman.model), signed=False)

    @cached_property
    def _proposals(self) -> list[Proposal]:
        """The candidates that have become as likely as no jump."""
        if not len(self.first.residual_rows) or self.kalman.open_loop:
            return []
        posterior = self._updated[1]
        log_odds = posterior.by_cause
        places = (posterior.find_best(cause) for cause in np.flatnonzero(log_odds > 0).tolist())
        return _choose([Proposal(at, log_odds[at[2]], log_odds[at[2]] - posterior.log_odds[at]) for at in places])

    def _search(self) -> list[Proposal]:
        """Return the jumps that may explain the outliers. Candidates get no credit for those, so these cannot wait."""
        model = self.kalman.model
        if self.first.robust.used.all() or self.kalman.open_loop or not any(c.rate for c in model.noise_policy.causes):
            return []
        linear = self._predicted.update(self.first.robust.plain, self._effects).infer(get_cause_priors(model))
        state, candidates = self.old.anchor
        found = search_jumps(
            model, state.belief.mean, candidates, self.steps, self.old.noise, self.first, self._before, linear
        )
        return _choose(found)

    def _list_state_jumps(self) -> list[Proposal]:
        """Return the widest jump of each state in the last step, if the update still misses a trusted reading by far.

        Such a reading is never an outlier, so it starts no search. These jumps let the estimate reach it, even where
        other readings must then be outliers.
        """
        model = self.kalman.model
        result = self._result
        sensors = result.step.due_readings.sensor
        misses = result.updated.mean[result.residual_rows] / self.old.noise.factors[sensors]
        chances = model.noise_policy.outliers * (model.outlier_chances[sensors] == 0) * result.robust.used
        if self.kalman.open_loop or not (judge_outliers(misses, chances)[0] > 0).any():
            return []
        scales, periods, _ = self._before.std.shape
        causes = enumerate(model.noise_policy.causes)
        states = [i for i, cause in causes if cause.rate and cause.entry in model.dae.coordinates]
        return [Proposal((scales - 1, periods - 1, cause), 0.0, 0.0) for cause in states]

    def _follow(self, proposal: Proposal) -> Outcome | None:
        """Go through the steps since the anchor again with a jump. One that is to explain outliers must use them."""
        model = self.kalman.model
        old = self.old
        _, period, cause = place = proposal.place
        before = self._before
        located = old.anchor.candidates.locate(model, period, cause)
        jump = Jump(*located, before.mean[place], before.std[place], proposal.size)
        kalman = replace(self.kalman, robust=False) if proposal.size else self.kalman
        if (results := kalman.iterate(old.anchor.state, self.steps, old.noise, jump)) is None:
            return None
        result = results[-1]
        sign = get_cause_priors(model).weigh_sign(np.array(result.size > 0))[cause]
        log_odds = float(before.log_odds[place] + proposal.log_count + sign)
        state = replace(result.state, evidence=result.state.evidence + log_odds)
        event = make_event(model, cause, self._predicted.onsets[period, cause], result.step.end, result.size)
        # A system that has jumped is no longer taken to be quieter than its model states.
        process_std = np.maximum(old.noise.process_std, model.process_noise_std)
        noise = replace(old.noise, process_std=process_std, events=(*old.noise.events, event))
        new = Hypothesis.from_state(model, old.label, result.step.end, state, noise, old.levels)
        return Outcome(new, result, result.updated[model.layout.reported])

    def _show(
        self, result: StepResult, candidates: JumpCandidates, posterior: Posterior, chances: Float[Array, "causes"]
    ) -> tuple[Gaussian, list[Suspicion]]:
        """Return the belief about the reported entries with the likelier candidates in it, and those candidates."""
        model = self.kalman.model
        belief = result.updated[model.layout.reported]
        if self.kalman.open_loop or not len(causes := np.flatnonzero(chances > _MIN_SHOWN)):
            return belief, []
        places = tuple(np.array([posterior.find_best(cause) for cause in causes.tolist()]).T)
        signatures = candidates.signatures[model.layout.reported, *places[1:]]
        # A candidate is linear, and so is shown no further than a linearisation holds.
        logs = np.concatenate([model.logarithmic, np.ones(len(model.controls), bool), model.positive_outputs])
        reach = np.abs(signatures[logs]).max(axis=0, initial=0) * np.hypot(
            posterior.mean[places], posterior.std[places]
        )
        signatures = signatures / np.maximum(reach / MAX_MOVE, 1)
        shifts = signatures * posterior.mean[places]
        weights = chances[causes]
        shift = shifts @ weights
        columns = (shifts - shift[:, None]) * weights**0.5, signatures * posterior.std[places] * weights**0.5
        factor = np.column_stack([belief.factor, *columns, shift * max(1 - weights.sum(), 0) ** 0.5])
        found = zip(causes.tolist(), candidates.onsets[places[1:]], posterior.mean[places], weights, strict=True)
        suspicions = [
            Suspicion(make_event(model, cause, onset, result.step.end, size), weight)
            for cause, onset, size, weight in found
        ]
        return Gaussian(belief.mean + shift, factor), suspicions


def _choose(proposals: list[Proposal]) -> list[Proposal]:
    return sorted(proposals, key=lambda proposal: -proposal.log_odds)[:_MAX_BRANCHES]
