"""A square-root sigma-point Kalman filter, as pure functions from one state to the next.

It follows van der Merwe and Wan (2001, The square-root unscented Kalman filter for state and parameter estimation,
Proc. ICASSP). Where readings move the belief far, the steps since the readings before are linearised anew where the
belief has gone, as in García-Fernández et al. (2015, Posterior linearization filter, IEEE Trans. Signal Process. 63).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, count, islice
from typing import NamedTuple

import numpy as np

from adm1opt.arrays import Array, Float, Int
from adm1opt.errors import SolverError
from adm1opt.inference.gaussian import Gaussian, lower_solve
from adm1opt.inference.layout import Moments, Trajectory
from adm1opt.inference.model import Model
from adm1opt.inference.noise import Noise
from adm1opt.inference.problem import Problem, Step
from adm1opt.inference.robust import RobustUpdate, update_robustly
from adm1opt.inference.unscented import EKF, AffineMap, SigmaPointRule, statistical_linearisation

Carried = Float[Array, "carried"]

MAX_INTERVAL = 8.0  # In days. No longer stretch without readings is linearised anew.
_JITTER = 1e-7  # Each entry gets this share of its own spread as noise, which keeps factors invertible.
_TOLERANCE = 0.5  # An update may end so far from its linearisation, in any logarithm.
MAX_MOVE = 1.0  # A linearisation moves no logarithm further than this at once.
_MAX_ITERATIONS = 8


class Incident(NamedTuple):
    """Something that an estimator had to deal with: its day, a word for its kind, and a sentence."""

    day: float
    kind: str
    detail: str


def spike_incident(day: float, sensor: str, sigmas: float) -> Incident:
    """Describe a reading that was taken for an outlier."""
    return Incident(day, "spike", f"{sensor} was {abs(sigmas):.0f} sigma from the estimate, and was set aside")


def make_failure(problem: Problem, step: Step) -> SolverError:
    """Make the error for a step through which the model cannot be integrated."""
    return SolverError(
        f"{problem.source}: the model cannot follow the readings past day {max(step.start, 0):.2f}; "
        "check them there, and the units of feeds and sensors"
    )


@dataclass(frozen=True)
class FilterState:
    """All that a filter carries from one step to the next.

    Attributes:
        belief: about the point, the controls' errors and the unfinished running means.
        record: the counts of the reported controls that those errors belong to.
        y_guess: the DAE's variables near the mean.
        evidence: the log density of all readings so far.
    """

    belief: Gaussian
    record: Int[Array, "controls"]
    y_guess: Float[Array, "variables"] | None = None
    evidence: float = 0.0

    @classmethod
    def from_prior(cls, prior: Gaussian, model: Model, evidence: float = 0.0) -> "FilterState":
        """Make the first state from a belief about the point."""
        return cls(prior.pad(len(model.controls)), np.full(len(model.controls), -1), None, evidence)


class Jump(NamedTuple):
    """A change of unknown size along a `direction`, at the start of one of some steps. The size is Gaussian.

    The first linearisation takes it to be the `guess`.
    """

    step: int
    direction: Carried
    mean: float
    std: float
    guess: float = 0.0


@dataclass(frozen=True)
class StepResult:
    """One step of a filter.

    Attributes:
        state: the filter's state after it.
        carried, start: the belief that went into it, before and after its process noise.
        renewed: the errors in those beliefs whose controls are reported anew, and so forget the past.
        noise: the standard deviations of that process noise.
        transition: the step as an affine map.
        predicted, robust: the belief after it, before and after its readings.
        residual_rows: the entries of those that hold the readings' residuals.
        size: what the readings say of the size of a `Jump`, if there was one.
    """

    step: Step
    state: FilterState
    carried: Gaussian
    start: Gaussian
    renewed: Int[Array, "renewed"]
    noise: Carried
    transition: AffineMap
    predicted: Gaussian
    robust: RobustUpdate
    residual_rows: Int[Array, "due"]
    size: float = 0.0

    @property
    def residuals(self) -> Gaussian:
        """By how much the predictions exceed the readings, in units of each one's stated noise."""
        return self.predicted[self.residual_rows]

    @property
    def updated(self) -> Gaussian:
        """The belief after the step and its readings."""
        return self.robust.update.belief

    def carry(self, changes: Float[Array, "carried ..."]) -> Float[Array, "after ..."]:
        """Return what some small changes of the belief before the step have become after it."""
        changes = changes.copy()
        changes[self.renewed] = 0
        return self.transition.carry(changes)


class _Shots(NamedTuple):
    """A path on which steps are linearised: what it adds to the mean at each step's start, and the size of its jump."""

    shifts: Sequence[Carried | float]
    size: float


@dataclass(frozen=True, eq=False)
class SigmaPointFilter:
    """A filter for one model.

    Attributes:
        rule: where the sigma points lie. The default makes it an extended Kalman filter.
        robust: whether it allows for the outliers that the model's noise policy expects.
        open_loop: the coordinates and outputs that readings must not correct. Their uncertainty still counts.
        for_smoother: whether beliefs end with the standard normal variables that their step began from.
    """

    model: Model
    rule: SigmaPointRule = EKF
    robust: bool = False
    open_loop: frozenset[str] = frozenset()
    for_smoother: bool = False

    @cached_property
    def open_rows(self) -> Int[Array, "open"]:
        """The entries of a belief that readings must not correct."""
        names = (*self.model.point_names, *[""] * len(self.model.controls), *self.model.output_names)
        return np.flatnonzero([name in self.open_loop for name in names])

    def run(self, problem: Problem, around: Trajectory | None = None) -> Iterator[StepResult]:
        """Filter a problem from its prior and with its noise, linearised `around` a trajectory if one is given.

        Raises:
            SolverError: if a step cannot be integrated.
        """
        state = FilterState.from_prior(problem.prior, self.model)
        return chain.from_iterable(self.run_intervals(problem, around, 0, state))

    def run_intervals(
        self, problem: Problem, around: Trajectory | None, first: int, state: FilterState
    ) -> Iterator[list[StepResult]]:
        """Do as `run` does from the step numbered `first`, and yield the steps from one reading to the next together.

        A run that is taken up again where an interval ended goes on exactly as it did.
        """
        anchor = state
        interval: list[StepResult] = []
        for k, step in islice(enumerate(problem.iterate_steps()), first, None):
            centre = None if around is None else np.concatenate([around.points[k], around.errors[k]])
            if (result := self.step(state, step, problem.noise, centre)) is None:
                raise make_failure(problem, step)
            interval.append(result)
            if len(step.due) or step.end > interval[0].step.start + MAX_INTERVAL:
                if around is None and self.is_far(result):
                    steps = [done.step for done in interval]
                    interval = self.iterate(anchor, steps, problem.noise) or [
                        *interval[:-1],
                        self.damp(state, result, problem.noise),
                    ]
                yield interval
                anchor = (result := interval[-1]).state
                interval = []
            state = result.state
        if interval:
            yield interval

    def get_moments(self, belief: Gaussian) -> Moments:
        """Return what an estimate keeps of a belief after a step."""
        reported = belief[self.model.layout.reported]
        return Moments(reported.mean.copy(), reported.variance, belief[self.model.layout.point].covariance)

    def step(
        self, state: FilterState, step: Step, noise: Noise, centre: Float[Array, "_"] | None = None
    ) -> StepResult | None:
        """Predict through a step, and update with its readings. Return None if it cannot be integrated.

        The sigma points lie about the mean or, as far as it has entries, about a `centre`.
        """
        layout = self.model.layout
        renewed = layout.errors.start + np.flatnonzero(step.record != state.record)
        carried = Gaussian(state.belief.mean.copy(), state.belief.factor.copy())
        carried.mean[renewed] = carried.factor[renewed] = 0
        shift, walk = noise.get_step(step.start, step.end)
        carried.mean[layout.point] += shift
        std = _JITTER * np.sqrt(carried.variance) + 1e-150
        std[layout.point] = np.hypot(std[layout.point], walk)
        std[renewed] += step.rel_std[renewed - layout.errors.start]
        about = start = carried.add_noise(std)
        if centre is not None:
            about = Gaussian(np.concatenate([centre, start.mean[len(centre) :]]), start.factor)
        if (transition := statistical_linearisation(self.model, step, about, self.rule, state.y_guess)) is None:
            return None
        predicted = transition(start.mean)
        if self.for_smoother:
            normals = np.eye(len(start.mean), predicted.factor.shape[1])
            predicted = Gaussian(np.pad(predicted.mean, (0, len(normals))), np.vstack([predicted.factor, normals]))
        after, robust = self._update(state, step, noise, transition, predicted)
        rows = step.find_residual_rows(layout)
        return StepResult(step, after, carried, start, renewed, std, transition, predicted, robust, rows)

    def list_incidents(self, result: StepResult) -> list[Incident]:
        """Return what a step had to deal with, besides its outliers."""
        detail = f"sigma points would integrate only within {result.transition.radius:.2g} standard deviations"
        return [Incident(result.step.end, "narrowed", detail)] if result.transition.radius < self.rule.radius else []

    def is_far(self, result: StepResult, tolerance: float = _TOLERANCE) -> bool:
        """Return whether an update has left the region in which its step was linearised."""
        logs = np.flatnonzero(self.model.logarithmic)
        away = result.updated.mean[logs] - result.transition.mean[logs]
        return not self.open_loop and bool((np.abs(away) > tolerance).any())

    def iterate(
        self, state: FilterState, steps: Sequence[Step], noise: Noise, jump: Jump | None = None
    ) -> list[StepResult] | None:
        """Filter steps of which only the last has readings, linearised on the path that those readings make likeliest.

        That path is found by Gauss–Newton iterations, with single shooting. Return None if they do not converge.
        Those that it takes to reach the size of a large jump do not count.
        """
        shots = _Shots([0.0] * len(steps), jump.guess if jump else 0.0)
        reach = np.abs(jump.direction[np.flatnonzero(self.model.logarithmic)]).max(initial=0) if jump else 0.0
        for done in count():
            if done >= _MAX_ITERATIONS + reach * abs(shots.size) / MAX_MOVE:
                break
            if (results := self._shoot(state, steps, noise, jump, shots)) is None:
                return None
            if not self.is_far(results[-1]) and abs(results[-1].size - shots.size) <= abs(results[-1].size) / 3:
                return results
            shots = self._aim(results, reach, shots)
        return None

    def damp(self, before: FilterState, result: StepResult, noise: Noise) -> StepResult:
        """Return a step whose iterations have failed, with so much noise on its readings that its update stays near.

        A linear update that goes far would end at a state that cannot exist. The evidence gains nothing by this noise.
        """
        evidence = result.state.evidence
        for factor in 2.0 ** np.arange(1, 12):
            if not self.is_far(result, MAX_MOVE):
                break
            wider = replace(noise, factors=factor * noise.factors)
            after, robust = self._update(before, result.step, wider, result.transition, result.predicted)
            result = replace(result, state=replace(after, evidence=min(evidence, after.evidence)), robust=robust)
        return result

    def _update(
        self, before: FilterState, step: Step, noise: Noise, transition: AffineMap, predicted: Gaussian
    ) -> tuple[FilterState, RobustUpdate]:
        layout = self.model.layout
        sensors = step.due_readings.sensor
        chances = self.model.get_outlier_chances(step.due_readings) * self.robust
        rows = step.find_residual_rows(layout)
        robust = update_robustly(predicted, rows, noise.factors[sensors], chances, self.open_rows)
        evidence = before.evidence + robust.density - float(np.log(transition.units).sum())
        belief = robust.update.belief[step.find_carried_rows(layout)]
        return FilterState(belief, step.record, transition.y_guess, evidence), robust

    def _shoot(
        self, state: FilterState, steps: Sequence[Step], noise: Noise, jump: Jump | None, shots: _Shots
    ) -> list[StepResult] | None:
        """Go through the steps once. The jump's direction is carried apart, since it is too wide for sigma points."""
        layout = self.model.layout
        results: list[StepResult] = []
        centre = state.belief.mean.copy()
        signature = np.zeros(len(centre))
        for k, step in enumerate(steps):
            if k:
                kept = steps[k - 1].find_carried_rows(layout)
                state = results[-1].state
                centre = results[-1].transition.mean[kept]
                signature = results[-1].carry(signature)[kept]
            if jump and k == jump.step:
                signature[: len(jump.direction)] = jump.direction
                centre += signature * shots.size
            centre[layout.errors] *= step.record == state.record
            centre[layout.point] += noise.get_step(step.start, step.end)[0]
            if (result := self.step(state, step, noise, centre + shots.shifts[k])) is None:
                return None
            results.append(result)
        return [*results[:-1], self._add_jump(state, results[-1], noise, jump, signature)] if jump else results

    def _add_jump(
        self, before: FilterState, result: StepResult, noise: Noise, jump: Jump, signature: Carried
    ) -> StepResult:
        """Return a step anew, with a jump that has this signature at its start."""

        def add(belief: Gaussian, direction: Float[Array, "_"]) -> Gaussian:
            return Gaussian(belief.mean + jump.mean * direction, np.column_stack([belief.factor, jump.std * direction]))

        reached = result.carry(signature)
        predicted = add(result.predicted, reached)
        after, robust = self._update(before, result.step, noise, result.transition, predicted)
        effect = lower_solve(robust.update.root, reached[result.residual_rows[robust.used]])
        size = float(jump.mean + jump.std**2 * effect @ robust.update.innovation)
        carried = add(result.carried, np.where(np.isin(np.arange(len(signature)), result.renewed), 0, signature))
        return replace(result, state=after, carried=carried, predicted=predicted, robust=robust, size=size)

    def _aim(self, results: Sequence[StepResult], reach: float, shots: _Shots) -> _Shots:
        """Return the next path. Its shifts are the smoothed disturbances, which the adjoint recursion gives.

        A jump of size one moves no logarithm further than `reach`.
        """
        layout = self.model.layout
        last = results[-1]
        rows = last.residual_rows[last.robust.used]
        gradient = lower_solve(last.robust.update.root, last.robust.update.innovation, transposed=True)
        shifts = []
        for result, earlier in zip(results[::-1], [*results[-2::-1], None], strict=True):
            gradient = result.transition.pull_back(rows, gradient)
            if earlier:
                shifts.append(result.noise**2 * gradient)
                gradient[result.renewed] = 0
                rows = earlier.step.find_carried_rows(layout)
            else:
                shifts.append(result.start.factor @ (gradient @ result.start.factor))
        moves = [new - shift for new, shift in zip(shifts[::-1], shots.shifts, strict=True)]
        growth = last.size - shots.size
        logs = np.flatnonzero(self.model.logarithmic)
        longest = max(abs(growth) * reach, *(np.abs(move[logs]).max(initial=0) for move in moves))
        share = MAX_MOVE / max(longest, MAX_MOVE)
        return _Shots([a + share * b for a, b in zip(shots.shifts, moves, strict=True)], shots.size + share * growth)
