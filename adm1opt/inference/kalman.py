"""A square-root sigma-point Kalman filter, as a pure function from one state to the next.

It follows van der Merwe and Wan (2001, The square-root unscented Kalman filter for state and parameter estimation,
Proc. ICASSP). While the belief is too wide for its own sigma points, the model is linearised over a narrower one, as in
García-Fernández et al. (2015, Posterior linearization filter, IEEE Trans. Signal Process. 63).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from adm1opt.arrays import Array, Bool, Float, Int
from adm1opt.dae.data import SPIKE_SIGMAS, Readings
from adm1opt.errors import SolverError
from adm1opt.inference.adaptive_noise import InnovationMonitor
from adm1opt.inference.gaussian import Gaussian, Update
from adm1opt.inference.layout import Moments, Trajectory
from adm1opt.inference.model import Model
from adm1opt.inference.problem import Problem, Step
from adm1opt.inference.robust import InnovationGate
from adm1opt.inference.unscented import EKF, SigmaPointRule, statistical_linearisation

_JITTER = 1e-7  # Each entry gets this share of its own spread as noise, which keeps factors invertible.
_MAX_SHIFT = 1.5  # Of a logarithm in one update. Beyond it, a linear update says little about where the truth lies.
_TRUST_RADIUS = 4.0  # How far a logarithm may be from that of the linearisation.
_REPORTED_INFLATION = 1.2


class Incident(NamedTuple):
    """Something that an estimator had to deal with: its day, a word for its kind, and a sentence."""

    day: float
    kind: str
    detail: str


def spike_incident(day: float, sensor: str, sigmas: float) -> Incident:
    """Describe a reading that was rejected."""
    return Incident(day, "spike", f"{sensor} was {abs(sigmas):.0f} sigma from its prediction, and was set aside")


def inflation_incident(day: float, sensor: str) -> Incident:
    """Describe a sensor for whose sake the bands are widened."""
    return Incident(day, "widened", f"{sensor} is missed by more than expected, so the bands are widened")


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
        linearisation: a narrower belief on which the sigma points are placed, while `belief` is too wide for them.
        record: the counts of the reported controls that those errors belong to.
        y_guess: the DAE's variables near the mean.
        evidence: the log density of all readings so far.
    """

    belief: Gaussian
    linearisation: Gaussian | None
    record: Int[Array, "controls"]
    y_guess: Float[Array, "variables"] | None
    gate: InnovationGate
    monitor: InnovationMonitor
    evidence: float = 0.0


@dataclass(frozen=True)
class StepResult:
    """One step of a filter.

    Attributes:
        state: the filter's state after it.
        carried, start: the belief that went into it, before and after its process noise.
        predicted, update: the belief after it, before and after its readings.
        sigmas: the normalised innovation of each reading that was due.
        rejected: which of those are spikes.
        inflation: the factor by which earlier misses have widened each sensor's predictions.
        noise_inflation: the factor that the robust loss has put on each reading's noise.
    """

    step: Step
    state: FilterState
    carried: Gaussian
    start: Gaussian
    predicted: Gaussian
    update: Update
    sigmas: Float[Array, "due"]
    rejected: Bool[Array, "due"]
    inflation: Float[Array, "sensors"]
    noise_inflation: Float[Array, "due"]
    incidents: list[Incident]


@dataclass(frozen=True, eq=False)
class SigmaPointFilter:
    """A filter for one model.

    Attributes:
        rule: where the sigma points lie. The default makes it an extended Kalman filter.
        gated: whether it rejects spikes.
        robust: whether a reading that is short of being a spike counts the less the further off it is.
        adaptive: whether it moves among the model's levels of process noise, and widens the predictions of a sensor
            that it keeps missing.
        open_loop: the coordinates and outputs that readings must not correct. Their uncertainty still counts.
        for_smoother: whether beliefs end with the standard normal variables that their step began from.
    """

    model: Model
    rule: SigmaPointRule = EKF
    gated: bool = False
    robust: bool = False
    adaptive: bool = False
    open_loop: frozenset[str] = frozenset()
    for_smoother: bool = False

    @cached_property
    def open_rows(self) -> Int[Array, "open"]:
        """The entries of a belief that readings must not correct."""
        names = (*self.model.point_names, *[""] * len(self.model.controls), *self.model.output_names)
        return np.flatnonzero([name in self.open_loop for name in names])

    @cached_property
    def levels(self) -> Float[Array, "levels point"]:
        """The levels of process noise among which it moves."""
        return self.model.process_noise_levels[: None if self.adaptive else 1]

    def initial_state(
        self, prior: Gaussian, time: float, known: Readings, linearisation: Gaussian | None = None
    ) -> FilterState:
        """Return the state at `time` from beliefs about the point. The gate may count the `known` readings at once."""
        controls = len(self.model.controls)
        gate = InnovationGate.initial(known, len(self.model.instruments))
        monitor = InnovationMonitor.initial(len(self.model.instruments), time)
        if linearisation:
            prior = self._clip_to_trust_region(prior, linearisation)
            linearisation = linearisation.pad(controls)
        return FilterState(prior.pad(controls), linearisation, np.full(controls, -1), None, gate, monitor)

    def run(self, problem: Problem, state: FilterState, around: Trajectory | None = None) -> Iterator[StepResult]:
        """Filter a problem from its start, with the sigma points `around` a trajectory if one is given.

        Raises:
            SolverError: if a step cannot be integrated.
        """
        for k, step in enumerate(problem.iterate_steps()):
            centre = None if around is None else np.concatenate([around.points[k], around.errors[k]])
            if (result := self.step(state, step, centre)) is None:
                raise make_failure(problem, step)
            yield result
            state = result.state

    def get_moments(self, belief: Gaussian) -> Moments:
        """Return what an estimate keeps of a belief after a step."""
        reported = belief[self.model.layout.reported]
        return Moments(reported.mean.copy(), reported.variance, belief[self.model.layout.point].covariance)

    def step(self, state: FilterState, step: Step, centre: Float[Array, "carried"] | None = None) -> StepResult | None:
        """Predict through a step, and update with its readings. Return None if it cannot be integrated."""
        carried, start = self._add_process_noise(state.belief, state, step)
        about = self._add_process_noise(state.linearisation, state, step)[1] if state.linearisation else start
        if centre is not None:
            about = Gaussian(np.concatenate([centre, start.mean[len(centre) :]]), start.factor)
        if (transition := statistical_linearisation(self.model, step, about, self.rule, state.y_guess)) is None:
            return None
        predicted = transition(start)
        if self.for_smoother:
            normals = np.eye(len(start.mean), predicted.factor.shape[1])
            predicted = Gaussian(np.pad(predicted.mean, (0, len(normals))), np.vstack([predicted.factor, normals]))

        # The linearisation knows more than a wide belief, so it is the one that judges the readings.
        judge = transition(about) if state.linearisation else predicted
        due = step.readings[step.due]
        rows = step.find_read_rows(self.model.layout)
        expected = judge[rows]
        noise = self.model.reading_std(due, expected.mean)
        std = np.sqrt(expected.variance + noise**2)
        sigmas = (due.value - expected.mean) / std
        inflation = state.monitor.inflation if self.adaptive else np.ones(len(self.model.instruments))
        gated = sigmas / inflation[due.sensor] if self.gated else np.zeros(len(due))
        gate, rejected, softening = state.gate.update(step.end, due.sensor, gated, self.robust)
        noise_inflation = np.sqrt(1 + (softening**2 - 1) * (std / noise) ** 2)

        used = ~rejected
        noise = (noise * noise_inflation)[used]
        update, tempering = self._update_tempered(judge, rows[used], due.value[used], noise)
        kept = step.find_carried_rows(self.model.layout)
        linearisation = None
        if state.linearisation:
            narrow = update.belief
            update = predicted.condition(rows[used], due.value[used], tempering * noise, self.open_rows)
            update = update._replace(belief=self._clip_to_trust_region(update.belief, narrow))
            linearisation = narrow[kept]
        monitor, biased = state.monitor.update(step.end, due.sensor[used], sigmas[used], len(self.levels))

        # So that no model gains by missing a reading, a spike counts as if on the gate's edge, and the rest in full.
        spikes = np.sum(SPIKE_SIGMAS**2 / 2 + np.log(np.sqrt(2 * np.pi) * std[rejected]))
        softened = np.sum((1 - softening**-2.0) * sigmas**2 / 2 - np.log(softening))
        evidence = state.evidence + update.density - spikes - softened
        after = FilterState(
            update.belief[kept], linearisation, step.record, transition.y_guess, gate, monitor, evidence
        )

        names = self.model.instrument_names
        incidents = self._describe_update(step.end, transition.radius, tempering)
        incidents += [spike_incident(step.end, names[due.sensor[i]], sigmas[i]) for i in np.flatnonzero(rejected)]
        if self.adaptive:
            incidents += self._describe_adaptation(step.end, state.monitor, monitor, biased)
        return StepResult(
            step, after, carried, start, predicted, update, sigmas, rejected, inflation, noise_inflation, incidents
        )

    def _add_process_noise(self, belief: Gaussian, state: FilterState, step: Step) -> tuple[Gaussian, Gaussian]:
        """Return a belief without the errors of controls that are reported anew, and then with the step's noise."""
        layout = self.model.layout
        renewed = np.flatnonzero(step.record != state.record)
        rows = layout.errors.start + renewed
        carried = Gaussian(belief.mean.copy(), belief.factor.copy())
        carried.mean[rows] = carried.factor[rows] = 0
        noise = _JITTER * np.sqrt(carried.variance) + 1e-150
        noise[layout.point] = np.hypot(noise[layout.point], self.levels[state.monitor.level] * np.sqrt(step.width))
        noise[rows] += step.rel_std[renewed]
        return carried, carried.add_noise(noise)

    def _update_tempered(
        self, belief: Gaussian, rows: Int[Array, "n"], values: Float[Array, "n"], noise: Float[Array, "n"]
    ) -> tuple[Update, float]:
        """Return an update, and the factor by which the readings' noise was raised to keep it within `_MAX_SHIFT`."""
        tempering = 1.0
        logs = np.flatnonzero(self.model.logarithmic)
        while True:
            update = belief.condition(rows, values, tempering * noise, self.open_rows)
            if self.rule is EKF or not (np.abs(update.belief.mean[logs] - belief.mean[logs]) > _MAX_SHIFT).any():
                return update, tempering
            tempering *= 1.5

    def _clip_to_trust_region(self, belief: Gaussian, linearisation: Gaussian) -> Gaussian:
        """Draw a mean back towards the linearisation, far from which it is not physically possible.

        A smoother reports no such mean, and needs it as it is.
        """
        if self.for_smoother:
            return belief
        away = belief.mean - linearisation.mean
        excess = np.abs(away[np.flatnonzero(self.model.logarithmic)]).max(initial=0) / _TRUST_RADIUS
        return Gaussian(linearisation.mean + away / excess, belief.factor) if excess > 1 else belief

    def _describe_update(self, day: float, radius: float, tempering: float) -> list[Incident]:
        found = {}
        if radius < self.rule.radius:
            found["narrowed"] = f"sigma points would integrate only within {radius:.2g} standard deviations"
        if tempering > 1:
            found["tempered"] = f"readings far from the prediction were given {tempering:.2g} times their noise"
        return [Incident(day, kind, detail) for kind, detail in found.items()]

    def _describe_adaptation(
        self, day: float, before: InnovationMonitor, after: InnovationMonitor, biased: Int[Array, "k"]
    ) -> list[Incident]:
        names = self.model.instrument_names
        found = []
        if len(biased):
            kind = "loosened" if after.level > before.level else "biased"
            found.append(
                Incident(day, kind, f"{', '.join(names[j] for j in biased)} kept to one side of the prediction")
            )
        widened = np.flatnonzero((before.inflation < _REPORTED_INFLATION) & (after.inflation >= _REPORTED_INFLATION))
        return found + [inflation_incident(day, names[j]) for j in widened]
